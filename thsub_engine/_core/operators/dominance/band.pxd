# The k-skyband of one group's rows, kept current.
#
# Equal rows share a *point*. A point is a *witness* if its rows and their dominators number k or more: whatever it
# dominates then has k dominators, and so is outside the band. Between steps:
#   1. The points are the kept rows that no witness dominates. Each counts the kept rows that dominate it, and is in the
#      band if that is less than k.
#   2. Every other kept row is in the forest below a witness, and is tested again only if that stops being a witness.
# A row is not kept if k rows that expire with it dominate it (see `panes.pyx`). Those k dominate all that it does, so
# a count under k misses no row.
# With k = 1 every point is a witness, and the points are the skyline.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.bitmap_index cimport BitmapIndex
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport Step, slot_t


cdef cppclass BandPoint:
    vector[slot_t] rows  # empty if the position is vacant
    int32_t dominators   # kept rows that dominate the point
    slot_t root          # the one of `rows` that may have children in the forest
    int32_t unnested     # in a large band: how many of the root's first children are yet to be nested
    # The rest is for the operators, and is 0 in a new point.
    int32_t published    # skyband: how many of the first rows have been output as in the answer
    int32_t score        # top-k dominating: the rows that the point dominates, or an upper bound
    uint8_t status       # top-k dominating: how that score is kept; see `dominating.pyx`
    uint8_t precision    # top-k dominating: how tight it is; likewise


# A group's points: those in the band, and those just outside it that no witness dominates.
cdef cppclass Band:
    BitmapIndex index         # the points' values, with the witnesses marked
    vector[BandPoint] points  # by position in the index
    int32_t best_witness      # a position that lately held a witness of many rows; it may be stale
    int64_t excess_retests    # orphans tested again, less an allowance for each arrival; see `_place_orphans`
    bint is_large             # witnesses' children are nested as they come; see `_note_children`


cdef int step_band(Band* band, Workspace* space, const Step* step, Py_ssize_t rows) except -1 nogil
cdef int compact_band(Band* band, Workspace* space) except -1 nogil
cdef Py_ssize_t check_band(Band* band, Workspace* space) except -1


cdef inline bint in_band(const BandPoint* point, const Workspace* space) noexcept nogil:
    return point.dominators < space.k and not point.rows.empty()
