from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points


# A row that no witness dominates.
cdef struct PointRow:
    int32_t row         # among the rows given
    int32_t dominators
    bint repeats        # it equals the one before it in the list


# Sets `found` to the rows that belong in a band's points, in falling lexicographic order.
cdef int find_point_rows(Points rows, Py_ssize_t k, vector[PointRow]& found, int64_t* tests) except -1 nogil
