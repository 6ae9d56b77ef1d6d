cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.types cimport Codes, Numbers, RowFacts, code_t, slot_t
from thsub_engine._core.util.distance cimport Operand
from thsub_engine._core.util.slot_map cimport SlotMap


# The local copy of a column that orders ties. The store keeps its texts alive.
cdef cppclass TieColumn:
    Numbers view
    vector[double] values
    vector[int32_t] rests
    vector[PyObject*] texts


@cython.final
cdef class LocalOperator(Operator):
    cdef Operator inner
    cdef vector[Operand] operands       # what `inner` ranks by, in the store
    cdef object sources                 # keeps those alive
    cdef SlotMap local_of               # by the store's slot

    # By local slot.
    cdef vector[slot_t] store_slots
    cdef vector[vector[double]] values  # for each operand
    cdef vector[TieColumn] ties         # for each term of `inputs.order`
    cdef vector[int64_t] tie_breaks
    cdef vector[int64_t] expiries
    cdef vector[code_t] codes           # of `per`
    cdef vector[slot_t] free

    # The views of those that `inner` reads.
    cdef RowFacts local_facts
    cdef vector[Numbers] columns
    cdef Codes grouping

    cdef vector[slot_t] arrivals        # scratch: a step's local slots
    cdef vector[slot_t] departures
