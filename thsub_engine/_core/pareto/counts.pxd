from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.dominance cimport Points


# Sets counts[i] to the number of `points` that probe i dominates.
cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil

# Sets counts[i] to the number of `points` that dominate probe i, or to `limit` if that is less.
cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil
