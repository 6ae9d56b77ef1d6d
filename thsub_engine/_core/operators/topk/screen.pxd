from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.buffer cimport Buffer
from thsub_engine._core.operators.topk.lanes cimport Line
from thsub_engine._core.operators.topk.losers cimport Losers
from thsub_engine._core.operators.topk.query_tree cimport QueryTree
from thsub_engine._core.operators.topk.roster cimport Roster, seat_t
from thsub_engine._core.operators.topk.row_index cimport RowIndex
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t

cdef enum:
    SAMPLE = 64  # rows or queries that a frame is fitted to


# Takes a column's values to numbers near zero, in the same order: (value - origin) * zoom.
cdef struct Frame:
    double origin
    double zoom


# One feature of a row's test: where its lanes start in a branch, and the row's number for it.
cdef struct Term:
    int32_t offset
    float value


cdef struct Passed:
    int32_t branch
    uint32_t lanes


cdef cppclass Screen:
    QueryTree tree
    vector[Frame] frames        # for each ranked axis, then for each range
    Py_ssize_t work             # branches and queries tested since the frames were fitted
    Py_ssize_t patience         # how much of that, for each query, calls for a new fit
    Py_ssize_t edits            # queries added and removed since then
    Py_ssize_t fine_batches     # how many more are not to be tested coarsely
    vector[Line] coarse         # the features of some branches, as factors.pyx writes them
    vector[int32_t] coarse_ends  # by branch: where those end, or 0; emptied by any change of queries
    Losers losers
    bint backwards              # leaves are read to and fro, so that those read last are still in the cache
    vector[Term] terms          # the rest is scratch, for one row
    vector[int32_t] pending
    vector[Passed] passed
    vector[seat_t] found


cdef int fit(Screen* screen, const Roster* roster, Buffer* buffers, RowIndex* rows) except -1 nogil
cdef int add_query(Screen* screen, const Roster* roster, seat_t seat, double bar) except -1 nogil
cdef void remove_query(Screen* screen, seat_t seat) noexcept nogil
cdef int narrow(
    Screen* part, const Screen* whole, const Roster* roster, const Buffer* buffers, vector[seat_t]& seats
) except -1 nogil
cdef void move_bar(Screen* screen, const Roster* roster, int32_t point, seat_t seat, double bar) noexcept nogil
cdef Py_ssize_t find_queries(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil


cdef inline double framed(const Frame* frame, double value) noexcept nogil:
    return (value - frame.origin) * frame.zoom


cdef inline float tame_reach() noexcept nogil:
    return <float>1e30


cdef inline bint is_tame(float reach) noexcept nogil:
    """A row's reach is the sum of its distances from the origin."""
    return reach < tame_reach()


cdef inline float margin_of(float size, Py_ssize_t ranked) noexcept nogil:
    """Well over what the float32 roundings and underflows of a test can take from terms of this total size."""
    return size * <float>((ranked + 4) / 4194304.0) + <float>1e-30


cdef inline bint needs_fit(const Screen* screen) noexcept nogil:
    return screen.work > screen.patience * (<Py_ssize_t>screen.tree.homes.size() + sized(SAMPLE, 0))
