from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.util.buffer cimport Buffer


# Points with each value replaced by an integer that compares as it does. Column 0 is extra: one more than the sum of
# the others. So a point dominates another exactly if it is lower there and no higher anywhere else.
cdef cppclass RankedPoints:
    Buffer[uint32_t] ranks  # by column, then by position
    Buffer[int32_t] rows    # by position: where the point came from
    int columns             # the points' width, plus one


cdef inline uint32_t* column_of(const RankedPoints* ranked, int column) noexcept nogil:
    return <uint32_t*>ranked.ranks.data() + column * ranked.rows.size()


cdef int rank_points(Points points, RankedPoints* ranked) except -1 nogil
cdef int rank_both(
    Points first, Points second, double sign, RankedPoints* firsts, RankedPoints* seconds
) except -1 nogil
cdef int sort_in_z_order(RankedPoints* ranked) except -1 nogil
cdef int select_points(const RankedPoints* ranked, vector[int32_t]& positions, RankedPoints* chosen) except -1 nogil
