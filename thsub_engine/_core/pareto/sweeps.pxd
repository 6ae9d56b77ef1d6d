from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.pareto.dominance cimport Points


# Each sets counts[i] to the number of points that dominate point i, or to k (here 1) if that is less.
cdef int sweep_plane(Points points, Py_ssize_t k, int32_t* counts, int64_t* tests) except -1 nogil
cdef int sweep_space(Points points, int32_t* counts, int64_t* tests) except -1 nogil
