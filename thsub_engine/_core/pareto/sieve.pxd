from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.dominance cimport Points
from thsub_engine._core.pareto.views cimport View

cdef enum:
    MOST_PIVOTS = 64


# Sets `rows` to those of the view, in order, less most of those that a pivot dominates. A row with a NaN may go or stay.
cdef int sift(View view, Points pivots, vector[int32_t]& rows, int64_t* tests) except -1 nogil
