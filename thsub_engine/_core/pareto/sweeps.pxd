from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.pareto.dominance cimport Points


# Each sets counts[i] to the number of points that dominate point i, or to k if that is less. In 3-D, k is 1.
cdef int sweep_2d(Points points, Py_ssize_t k, int32_t* counts, int64_t* tests) except -1 nogil
cdef int sweep_3d(Points points, int32_t* counts, int64_t* tests) except -1 nogil
