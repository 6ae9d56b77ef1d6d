from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.pareto.dominance cimport Points


# Sets counts[i] to the number of points that dominate point i, or to k if that is less, and returns 1. If the rank
# index would be quicker, it gives up and returns 0, and some counts are too low.
cdef int count_by_bins(Points points, int32_t k, int32_t* counts, int64_t* tests) except -1 nogil
