from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.views cimport ArrayView, PointSubset

cdef enum:
    MAX_GRID_WIDTH = 5  # with more columns a grid has too few boxes along each


# Pivots are points chosen so that whatever one of them dominates can be dropped.
cdef cppclass PivotSet:
    vector[double] values   # as in `Points`
    Py_ssize_t count
    bint lead               # whether the first pivot drops enough rows to be tested on its own, before the others


cdef int keep_strongest(PivotSet& pivots, Points sample, int64_t* tests) except -1 nogil
cdef int filter_by_pivots(ArrayView view, PivotSet& pivots, PointSubset& rest, int64_t* tests) except -1 nogil
cdef int filter_by_grid(Points points, Py_ssize_t k, PointSubset& rest, int64_t* tests) except -1 nogil
