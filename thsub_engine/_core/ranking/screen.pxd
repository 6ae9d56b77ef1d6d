from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.ranking.buffer cimport Buffer
from thsub_engine._core.ranking.query_tree cimport QueryTree
from thsub_engine._core.ranking.roster cimport Roster, seat_t
from thsub_engine._core.ranking.row_index cimport RowIndex
from thsub_engine._core.vocabulary cimport slot_t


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


cdef extern from * nogil:
    int leading_zeros "__builtin_clz"(uint32_t bits)

cdef enum:
    BATCH = 32  # the most rows that descend the tree together: a bit for each


# A row that every query turned away on rank alone.
cdef struct Loser:
    uint64_t bits
    int64_t place
    int64_t era


cdef cppclass Screen:
    QueryTree tree
    vector[Frame] frames        # for each ranked axis, then for each range
    Py_ssize_t work             # branches and queries tested since the frames were fitted
    Py_ssize_t patience         # how much of that, for each query, calls for a new fit
    Py_ssize_t edits            # queries added and removed since then
    vector[Loser] losers        # a table by a hash of the values; empty until there is one
    vector[double] loser_values
    int64_t era                 # counts the times that a bar fell, which may let a loser's equals in
    bint backwards              # leaves are read to and fro, so that those read last are still in the cache
    vector[Term] terms          # the rest is scratch, for one row
    vector[int32_t] pending
    vector[Passed] passed
    vector[seat_t] found
    vector[float] factors       # and for a batch: by row, y and then its positive and negative parts
    vector[uint32_t] found_rows  # for each of `found`, the rows that passed


cdef int fit(Screen* screen, const Roster* roster, const Buffer* buffers, RowIndex* rows) except -1 nogil
cdef int add_query(Screen* screen, const Roster* roster, seat_t seat, double bar) except -1 nogil
cdef void remove_query(Screen* screen, seat_t seat) noexcept nogil
cdef void move_bar(Screen* screen, const Roster* roster, seat_t seat, double bar, bint fell) noexcept nogil
cdef Py_ssize_t find_queries(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil
cdef Py_ssize_t find_for_batch(Screen* screen, const Roster* roster, const slot_t* slots, int count) except -1 nogil
cdef int note_loser(Screen* screen, const Roster* roster, slot_t slot) except -1 nogil


cdef inline int highest_bit(uint32_t bits) noexcept nogil:
    return 31 - leading_zeros(bits)


cdef inline bint needs_fit(const Screen* screen) noexcept nogil:
    return screen.work > screen.patience * <Py_ssize_t>screen.tree.homes.size()
