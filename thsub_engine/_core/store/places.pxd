cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport Derived, NumberColumn
from thsub_engine._core.types cimport Numbers
from thsub_engine._core.util.distance cimport Operand, Origin, Places


@cython.final
cdef class PlaceColumn(Derived):
    cdef Places view                    # what distances read
    cdef vector[const Numbers*] views   # of `axes`
    cdef tuple coordinates              # the RangeColumn of each column that a distance names
    cdef tuple axes                     # those again, or for a place on the Earth three columns that this one fills


@cython.final
cdef class DistanceFrom:
    cdef Origin origin
    cdef vector[double] point
    cdef readonly PlaceColumn places
    cdef readonly object name           # the query's `Distance` or `GeoDistance`


cdef inline Operand operand_of(source) except *:
    """The operand that reads a `NumberColumn` or a `DistanceFrom`, which the caller keeps alive."""
    if isinstance(source, DistanceFrom):
        return Operand(NULL, (<DistanceFrom>source).origin)
    return Operand(&(<NumberColumn?>source).view, Origin(NULL, NULL))
