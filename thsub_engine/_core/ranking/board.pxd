# One group's rows, and every query's buffer over them.
#
# The rule: a buffer holds exactly the rows that its query accepts and that outrank its bar, and has k of them unless
# it has no bar. A row therefore concerns only the queries whose bar it clears, coming or going. A bar rises when its
# buffer has twice the spare rows that it needs, and falls when the buffer has too few for an answer.
#
# In a step, `telling` takes the rows to the inboxes of the queries that they concern. `settling` then visits each of
# those buffers once, and has `refill` find more rows for those that are short.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.instructions cimport bit_length
from thsub_engine._core.ranking.buffer cimport Buffer, Departures
from thsub_engine._core.ranking.entries cimport Entry, is_ahead, make_heap, replace_worst
from thsub_engine._core.ranking.factors cimport Factors
from thsub_engine._core.ranking.roster cimport Query, Rank, Roster, seat_t
from thsub_engine._core.ranking.row_index cimport RowIndex
from thsub_engine._core.ranking.screen cimport Screen
from thsub_engine._core.vocabulary cimport Output, slot_t


cdef cppclass Board:
    vector[Buffer] buffers      # by seat
    Screen* screen              # NULL while the queries are few
    RowIndex rows
    int64_t now                 # its last step
    bint dated                  # rows depart only as they expire, and soon enough for a stamp to say when
    float departure_work        # the screen's work for each marked row that departed, when last measured
    float search_work           # about how many rows a refill reads in the tree of rows; 0 if never measured


# The best rows that have been offered to one buffer in this step. Once full, it is a heap.
cdef struct Inbox:
    size_t start            # in `Desk.pool`
    Py_ssize_t size
    Py_ssize_t capacity
    Py_ssize_t room         # the most that it keeps
    seat_t seat
    bint overflowed         # so the bar has risen, perhaps over entries of the buffer
    bint raised             # it is listed in `Desk.raised`


# What the parts of a step share. An operator has one, which serves each of its boards in turn.
cdef cppclass Desk:
    Board* board
    const Roster* roster
    Output* out
    vector[Inbox] inboxes
    vector[Entry] pool          # the first `pooled` belong to inboxes
    size_t pooled
    vector[seat_t] raised       # their bars have risen since the screen was told
    vector[seat_t] short_seats  # their buffers need a refill
    bint sweeps                 # buffers have yet to drop the rows that `departures` names
    Departures departures
    vector[uint8_t] marks       # the rest is scratch
    vector[slot_t] used
    vector[seat_t] seats
    Factors factors


cdef enum:
    FIRST_CAPACITY = 4


cdef inline Py_ssize_t spare_rows(const Board* board, const Query* query) noexcept nogil:
    """A few queries can afford spare rows in proportion to the group, which makes refills rare in any stream."""
    cdef Py_ssize_t share = board.rows.count >> (9 + bit_length(board.buffers.size() >> 2))
    return query.spare + (share if query.spare > 1 else 0)


cdef inline Inbox* inbox_of(Desk* desk, seat_t seat) except NULL nogil:
    """Opens it if need be. A buffer that has one will be settled."""
    cdef Buffer* buffer = &desk.board.buffers[seat]
    cdef const Query* query = &desk.roster.queries[seat]
    if not buffer.inbox:
        desk.inboxes.push_back(Inbox(0, 0, 0, query.k + spare_rows(desk.board, query), seat, False, False))
        buffer.inbox = <int32_t>desk.inboxes.size()
    return &desk.inboxes[buffer.inbox - 1]


cdef inline int offer(Desk* desk, seat_t seat, slot_t slot, double score) except -1 nogil:
    """Take a row that outranks the bar. If the inbox is full, the row that it does not keep becomes the bar."""
    cdef Inbox* inbox = inbox_of(desk, seat)
    if inbox.size == inbox.room:
        return displace(desk, inbox, Entry(score, slot, 0))
    if inbox.size == inbox.capacity:
        enlarge(desk, inbox)
    desk.pool[inbox.start + inbox.size] = Entry(score, slot, 0)
    inbox.size += 1
    return 0


cdef inline int enlarge(Desk* desk, Inbox* inbox) except -1 nogil:
    cdef Py_ssize_t i, capacity = min(max(4 * inbox.capacity, <Py_ssize_t>FIRST_CAPACITY), inbox.room)
    if desk.pool.size() < desk.pooled + capacity:
        desk.pool.resize(desk.pooled + desk.pooled // 2 + capacity)
    for i in range(inbox.size):
        desk.pool[desk.pooled + i] = desk.pool[inbox.start + i]
    inbox.start, inbox.capacity = desk.pooled, capacity
    desk.pooled += capacity
    return 0


cdef inline int displace(Desk* desk, Inbox* inbox, Entry entry) except -1 nogil:
    cdef const int64_t* places = desk.roster.facts.place
    cdef Entry* heap = &desk.pool[inbox.start]
    cdef Entry loser = entry
    if not inbox.overflowed:
        make_heap(heap, inbox.size, places)
    if is_ahead(&entry, heap, places):
        loser = heap[0]
        replace_worst(heap, inbox.size, entry, places)
    desk.board.buffers[inbox.seat].bar = Rank(loser.score, places[loser.slot])
    if not inbox.raised:
        desk.raised.push_back(inbox.seat)
    inbox.overflowed = inbox.raised = True
    return 0
