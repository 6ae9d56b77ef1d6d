from libc.stdint cimport int32_t

from thsub_engine._core.pareto.dominance cimport Points


# Sets layers[i] to the length of the longest chain of points that dominate point i.
cdef int find_layers(Points points, int32_t* layers) except -1 nogil
