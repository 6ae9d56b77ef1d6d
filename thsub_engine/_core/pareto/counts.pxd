from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.index cimport Index
from thsub_engine._core.pareto.ranks cimport Ranked


# Sets counts[i] to the number of `points` that probe i dominates.
cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil

# Sets counts[i] to the number of `points` that dominate probe i, or to `limit` if that is less.
cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil

# The parts of those two. With a `sign` of -1, larger is better.
cdef bint scans_are_quicker(Py_ssize_t probes, Py_ssize_t points) noexcept nogil
cdef void count_by_scans(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) noexcept nogil
cdef int index_for(
    Points probes, Points points, double sign, Ranked* ranked_probes, Ranked* ranked_points, Index* index
) except -1 nogil
