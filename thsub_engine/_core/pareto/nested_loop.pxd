from libc.stdint cimport uint8_t

from thsub_engine._core.pareto.dominance cimport Points


# Sets on_front[i] to whether no point dominates point i: by SFS if `presorted`, and otherwise by BNL.
cdef int classic_skyline(Points points, bint presorted, uint8_t* on_front) except -1 nogil
