from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.bitset cimport Bitset
from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.ranks cimport RankedPoints
from thsub_engine._core.util.buffer cimport Buffer


# The range of one column in one block. A rank's bucket is (rank - low) >> shift.
cdef struct RankRange:
    uint32_t low
    uint32_t high
    uint32_t shift


cdef cppclass RankIndex:
    const RankedPoints* points  # which must not change while the index is in use
    Py_ssize_t block_rows
    Py_ssize_t blocks
    vector[RankRange] ranges    # by block and column
    Buffer[Bitset] below        # by block, column and b: the block's points whose bucket is less than b


cdef struct CountOptions:
    int32_t limit       # counting stops here
    bint upper_bound    # count every point that may dominate, with no comparison of ranks


# Sets counts[i] to the number of `points` that probe i dominates.
cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil
# Sets counts[i] to the number of `points` that dominate probe i, or to `limit` if that is less.
cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil

# The parts of those two. With a `sign` of -1, larger is better.
cdef bint prefer_scans(Py_ssize_t probes, Py_ssize_t points) noexcept nogil
cdef void count_by_scans(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) noexcept nogil
cdef int rank_and_index(
    Points probes, Points points, double sign, RankedPoints* ranked_probes, RankedPoints* ranked_points,
    RankIndex* index,
) except -1 nogil
cdef int build_index(const RankedPoints* points, RankIndex* index) except -1 nogil
# If the probes are the index's own points, they must be in Z-order.
cdef int count_in_index(
    const RankIndex* index, const RankedPoints* probes, CountOptions options, vector[int32_t]& counts, int64_t* tests
) except -1 nogil
