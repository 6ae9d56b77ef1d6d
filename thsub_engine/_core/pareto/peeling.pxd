from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points

cdef enum:
    MOST_PEELED = 2048


# Sets `rows`, in order, to the skyline and returns 1; or returns 0, with some other rows left in too.
cdef int peel(Points points, vector[int32_t]& rows, int64_t* tests) except -1 nogil
