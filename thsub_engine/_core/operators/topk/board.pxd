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

from thsub_engine._core.util.platform cimport bit_length, prefetch
from thsub_engine._core.operators.topk.buffer cimport Buffer, Departures
from thsub_engine._core.operators.topk.entries cimport Entry, are_few, insert_sorted, is_ahead, make_heap, sift, sort_entries
from thsub_engine._core.operators.topk.factors cimport Factors
from thsub_engine._core.operators.topk.roster cimport Query, Rank, Roster, accepts, row_outranks, seat_t
from thsub_engine._core.operators.topk.row_index cimport RowIndex
from thsub_engine._core.operators.topk.row_tree cimport USED, slot_of, ticket_t
from thsub_engine._core.operators.topk.screen cimport Screen
from thsub_engine._core.types cimport Output, slot_t


cdef cppclass Board:
    vector[Buffer] buffers      # by seat
    Screen* screen              # NULL while the queries are few
    RowIndex rows
    int64_t now                 # its last step
    bint dated                  # rows depart only as they expire, and soon enough for a stamp to say when
    float departure_work        # the screen's work for each marked row that departed, when last measured
    float search_work           # what refilling one buffer from the tree of rows has cost; 0 if never measured
    float pass_work             # what one buffer has added to a pass over the rows, by the rows that it was offered


# The best rows that have been offered to one buffer in this step. Once it overflows, it is sorted or a heap.
cdef struct Inbox:
    size_t start            # in `Desk.pool`
    Py_ssize_t size
    Py_ssize_t capacity
    Py_ssize_t room         # the most that it keeps
    seat_t seat
    bint is_sorted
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
    bint guesses                # a refill may stop at a bar that it guesses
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


cdef inline void expect_board(const Board* board, bint itself) noexcept nogil:
    """Start fetching a board, or else what a step will first read through it."""
    if itself:
        prefetch(board)
        prefetch(&board.rows.gone)
        prefetch(&board.dated)
    else:
        prefetch(&board.buffers.data().bar)
        prefetch(&board.buffers.data().runs)
        prefetch(board.rows.queue.data() + board.rows.head)
        prefetch(board.rows.queue.data() + board.rows.queue.size())


cdef inline Inbox* inbox_of(Desk* desk, seat_t seat) except NULL nogil:
    """Opens it if need be. A buffer that has one will be settled."""
    cdef Buffer* buffer = &desk.board.buffers[seat]
    cdef const Query* query = &desk.roster.queries[seat]
    cdef Py_ssize_t room
    if not buffer.inbox:
        room = query.k + spare_rows(desk.board, query)
        desk.inboxes.push_back(Inbox(0, 0, 0, room, seat, False, False, False))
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


cdef inline int offer_if_lacking(Desk* desk, seat_t seat, Rank old_bar, double score, ticket_t* ticket) except -1 nogil:
    """For a refill. Rows that outrank the old bar are in the buffer already."""
    cdef slot_t slot = slot_of(ticket[0])
    if (
        row_outranks(desk.roster, score, slot, desk.board.buffers[seat].bar)
        and not row_outranks(desk.roster, score, slot, old_bar)
        and accepts(&desk.roster.queries[seat], slot)
    ):
        ticket[0] |= USED
        offer(desk, seat, slot, score)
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
    cdef const int64_t* places = desk.roster.facts.tie_break
    cdef Entry* entries = &desk.pool[inbox.start]
    if not inbox.overflowed:
        inbox.is_sorted = are_few(inbox.size)
        if inbox.is_sorted:
            sort_entries(entries, inbox.size, places)
        else:
            make_heap(entries, inbox.size, places)
    cdef Entry loser = entries[inbox.size - 1 if inbox.is_sorted else 0]
    if is_ahead(&loser, &entry, places):
        loser = entry
    elif inbox.is_sorted:
        insert_sorted(entries, inbox.size - 1, entry, places)
    else:
        sift(entries, inbox.size, 0, entry, places)
    desk.board.buffers[inbox.seat].bar = Rank(loser.score, places[loser.slot])
    if not inbox.raised:
        desk.raised.push_back(inbox.seat)
    inbox.overflowed = inbox.raised = True
    return 0
