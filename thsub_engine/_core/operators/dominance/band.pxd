# The k-skyband of one group's rows, kept current.
#
# Equal rows share a point. A point is a *shield* if its rows and their dominators number k or more, for then nothing
# that it dominates is in the band. The rules:
#   - The points are the rows that no shield dominates. Each knows exactly how many rows dominate it.
#   - Every other row is in the forest under a shield, its witness, and is tested again only if that shield falls.
#   - Or it has been dropped, because k rows that dominate it are sure to stay as long as it does.
# With k = 1 every point is a shield, and the points are the skyline.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.pointset cimport PointSet
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport Step, slot_t


cdef cppclass Point:
    vector[slot_t] rows  # a row's node has -2 - position in `before`, and its index here in `after`
    int64_t until        # rows under this shield that expire by then can be dropped
    int32_t dominators
    slot_t bearer        # the one of `rows` that may have children
    # These are the operator's own, and are 0 in a new point.
    int32_t announced    # how many of the first rows are in the answer
    int32_t score
    uint8_t standing
    uint8_t precision


cdef cppclass Band:
    PointSet index        # the shields are marked
    vector[Point] points  # by position; a vacant one has no rows
    int32_t favourite     # a position at which there may be a shield that dominates many rows
    int64_t retests       # beyond those that the rows' moves have paid for


# Takes a step, after which the group has `rows` rows. Sets the workspace's `stirred`, `withdrawn` and `touched`.
cdef int step_band(Band* band, Workspace* space, const Step* step, Py_ssize_t rows) except -1 nogil
# Gives back memory if most points have gone, which moves the rest.
cdef int tidy_band(Band* band, Workspace* space) except -1 nogil
# Returns how many rows of the forest are this band's.
cdef Py_ssize_t check_band(Band* band, Workspace* space) except -1


cdef inline bint in_band(const Point* point, const Workspace* space) noexcept nogil:
    return point.dominators < space.k and not point.rows.empty()
