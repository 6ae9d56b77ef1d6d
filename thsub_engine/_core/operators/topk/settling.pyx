"""Takes a board through a step, or a change of queries, and leaves every buffer as the rule in board.pxd says."""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MIN, int64_t, uint32_t, uint64_t
from libcpp.algorithm cimport find
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.operators.topk.board cimport Board, Desk, Inbox, spare_rows
from thsub_engine._core.operators.topk.buffer cimport (
    Buffer,
    absorb,
    check_buffer,
    count_runs,
    has_bar,
    prefetch_buffer,
    purge,
    remove_bar,
    runs_of,
    trim,
)
from thsub_engine._core.operators.topk.entries cimport Entry, sort_entries
from thsub_engine._core.operators.topk.query_tree cimport check_query_tree
from thsub_engine._core.operators.topk.refill cimport refill
from thsub_engine._core.operators.topk.roster cimport Query, Rank, Roster, accepts, row_outranks, score_of, seat_t, weights_of
from thsub_engine._core.operators.topk.row_index cimport list_rows, release_memory
from thsub_engine._core.operators.topk.row_tree cimport USED, check_tree, free_tree, slot_of, ticket_t
from thsub_engine._core.operators.topk.screen cimport Screen, add_query, find_queries, fit, move_bar, remove_query
from thsub_engine._core.operators.topk.telling cimport tell_arrivals, tell_departures
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport NEVER, Output, Step, slot_t

cdef enum:
    AHEAD = 3           # buffers between asking for memory and using it
    SPARSE = 32         # with an inbox for fewer than one seat in so many, the others are not looked at
    KEPT_SCRATCH = 256  # items, and some more for each query


cdef void free_board(Board* board) noexcept nogil:
    if board != NULL:
        free_tree(&board.rows.tree)
        del board.screen
        del board


cdef int seat_queries(Board* board, Desk* desk) except -1 nogil:
    """Give a buffer to each query that lacks one. Its first answer counts as published."""
    cdef const Roster* roster = desk.roster
    cdef seat_t seat
    _open(desk, board, NULL)
    for seat in range(<seat_t>board.buffers.size(), <seat_t>roster.queries.size()):
        board.buffers.resize(seat + 1)
        board.buffers[seat].due = NEVER
        remove_bar(&board.buffers[seat])
        if board.rows.count:
            board.buffers[seat].bar = Rank(INFINITY, INT64_MIN)
            desk.short_seats.push_back(seat)
            refill(desk)
            _merge_inbox(desk, &desk.inboxes[0], NULL)
            _open(desk, board, NULL)
        if board.screen != NULL:
            add_query(board.screen, roster, seat, board.buffers[seat].bar.score)
    if board.screen == NULL and <Py_ssize_t>board.buffers.size() > _few_queries():
        board.screen = new Screen()
        fit(board.screen, roster, board.buffers.data(), &board.rows)
    _tidy(desk)
    return 0


cdef void unseat_query(Board* board, seat_t seat) noexcept nogil:
    """The last query takes the seat."""
    if <size_t>seat + 1 < board.buffers.size():
        board.buffers[seat] = move(board.buffers.back())
    board.buffers.pop_back()
    if 2 * <Py_ssize_t>board.buffers.size() <= _few_queries():
        del board.screen
        board.screen = NULL
    elif board.screen != NULL:
        remove_query(board.screen, seat)


cdef int step_board(Board* board, Desk* desk, const Step* step, Output* out) except -1 nogil:
    _open(desk, board, out)
    board.now = step.now
    if board.buffers.size() == 1 and step.arrived + step.departed > 1:  # likely one group of many, and out of the cache
        prefetch_buffer(&board.buffers[0])
    if step.departed:
        tell_departures(desk, step.departures, step.departed)
    if step.arrived:
        tell_arrivals(desk, step.arrivals, step.arrived)
    if desk.sweeps or not desk.inboxes.empty():
        _settle_all(desk, <Output*>NULL if step.loading else out)
        _tidy(desk)
    return release_memory(&board.rows)


cdef int check_board(Board* board, const Roster* roster) except -1:
    cdef vector[ticket_t] tickets
    cdef seat_t seat
    assert board.buffers.size() == roster.queries.size(), "a query has no buffer"
    list_rows(&board.rows, roster, tickets)
    assert <Py_ssize_t>tickets.size() == board.rows.count, "the row index miscounts its rows"
    check_tree(&board.rows.tree, roster)
    if board.screen != NULL:
        check_query_tree(&board.screen.tree)
    for seat in range(<seat_t>board.buffers.size()):
        check_buffer(&board.buffers[seat], roster.queries[seat].k, roster.facts.tie_break)
        assert _entries(board, roster, seat) == _rows_over_bar(board, roster, seat, tickets), "a buffer is wrong"
    return 0


cdef inline Py_ssize_t _few_queries() noexcept nogil:
    """Up to this many are quicker to try one by one."""
    return sized(6, 2)


cdef inline void _open(Desk* desk, Board* board, Output* out) noexcept nogil:
    desk.board, desk.out, desk.sweeps, desk.guesses = board, out, False, False
    _empty_inboxes(desk)
    desk.short_seats.clear()


cdef inline void _empty_inboxes(Desk* desk) noexcept nogil:
    desk.inboxes.clear()
    desk.raised.clear()
    desk.pooled = 0


cdef inline void _tidy(Desk* desk) noexcept nogil:
    cdef size_t kept = KEPT_SCRATCH + 8 * desk.roster.queries.size()
    if desk.pool.size() > kept:
        clear_and_cap(desk.pool, 0)
    clear_and_cap(desk.marks, 16 * kept)
    clear_and_cap(desk.used, 4 * kept)


cdef inline int _settle_all(Desk* desk, Output* out) except -1 nogil:
    cdef Buffer* buffers = desk.board.buffers.data()
    cdef Py_ssize_t i, count = _list_unsettled(desk)
    cdef const seat_t* seats = desk.seats.data()
    for i in range(count):
        if i + 2 * AHEAD < count:
            prefetch(&buffers[seats[i + 2 * AHEAD]].bar)
            prefetch(&buffers[seats[i + 2 * AHEAD]].runs)
            prefetch(&desk.roster.queries[seats[i + 2 * AHEAD]])
        if i + AHEAD < count:
            prefetch_buffer(&buffers[seats[i + AHEAD]])
            if buffers[seats[i + AHEAD]].inbox:
                prefetch(desk.pool.data() + desk.inboxes[buffers[seats[i + AHEAD]].inbox - 1].start)
        _settle(desk, seats[i], out)
    desk.guesses = True
    while not desk.short_seats.empty():
        _refill_all(desk, out)
        desk.guesses = False
    return 0


cdef inline Py_ssize_t _list_unsettled(Desk* desk) except -1 nogil:
    """In order of seat where that costs little, since memory and the change log both like it."""
    cdef const Buffer* buffers = desk.board.buffers.data()
    cdef size_t i, count = 0, seats = desk.board.buffers.size()
    cdef int64_t due = desk.board.now if desk.sweeps else INT64_MIN
    if desk.seats.size() < seats:
        desk.seats.resize(seats)
    if not desk.sweeps and SPARSE * desk.inboxes.size() < seats:
        for i in range(desk.inboxes.size()):
            desk.seats[i] = desk.inboxes[i].seat
        return desk.inboxes.size()
    if desk.sweeps and desk.departures.marks != NULL:
        due = NEVER
    for i in range(seats):
        desk.seats[count] = i
        count += (buffers[i].inbox != 0) | (buffers[i].due <= due)
    return count


cdef inline int _settle(Desk* desk, seat_t seat, Output* out) except -1 nogil:
    cdef Board* board = desk.board
    cdef const Query* query = &desk.roster.queries[seat]
    cdef Buffer* buffer = &board.buffers[seat]
    cdef Inbox* inbox = &desk.inboxes[buffer.inbox - 1] if buffer.inbox else NULL
    cdef Py_ssize_t spare = spare_rows(board, query)
    if desk.sweeps and (desk.departures.marks != NULL or buffer.due <= board.now):
        purge(buffer, &desk.departures, query.id, desk.out)
    if inbox != NULL:
        _merge_inbox(desk, inbox, out)
        if inbox.overflowed or buffer.size > query.k + 2 * spare:
            trim(buffer, query.k + spare, desk.roster.facts.tie_break)
            _move_bar(desk, seat, False)
    elif buffer.published < query.k:
        absorb(buffer, NULL, 0, query, desk.roster.facts.tie_break, out)
    return _note_if_short(desk, seat)


cdef inline int _note_if_short(Desk* desk, seat_t seat) except -1 nogil:
    if desk.board.buffers[seat].size < desk.roster.queries[seat].k and has_bar(&desk.board.buffers[seat]):
        desk.short_seats.push_back(seat)
    return 0


cdef int _refill_all(Desk* desk, Output* out) except -1 nogil:
    cdef size_t i
    _empty_inboxes(desk)
    refill(desk)
    desk.short_seats.clear()
    for i in range(desk.inboxes.size()):
        _merge_inbox(desk, &desk.inboxes[i], out)
        _move_bar(desk, desk.inboxes[i].seat, True)
        _note_if_short(desk, desk.inboxes[i].seat)
    return 0


cdef inline void _move_bar(Desk* desk, seat_t seat, bint fell) noexcept nogil:
    if desk.board.screen != NULL:
        move_bar(desk.board.screen, desk.roster, seat, seat, desk.board.buffers[seat].bar.score)
        desk.board.screen.losers.era += fell


cdef inline int _merge_inbox(Desk* desk, const Inbox* inbox, Output* out) except -1 nogil:
    cdef Buffer* buffer = &desk.board.buffers[inbox.seat]
    cdef Entry* entries = desk.pool.data() + inbox.start
    cdef const int64_t* places = desk.roster.facts.tie_break
    buffer.inbox = 0
    if not inbox.is_sorted:
        sort_entries(entries, inbox.size, places)
    if desk.board.dated:
        _stamp(desk.board, buffer, entries, inbox.size, desk.roster.facts.expiry)
    return absorb(buffer, entries, inbox.size, &desk.roster.queries[inbox.seat], places, out)


cdef inline void _stamp(
    Board* board, Buffer* buffer, Entry* entries, Py_ssize_t count, const int64_t* expiries
) noexcept nogil:
    cdef uint64_t lives = 0
    cdef int64_t expiry
    cdef Py_ssize_t i
    for i in range(count):
        expiry = expiries[entries[i].slot]
        entries[i].stamp = <uint32_t>expiry
        buffer.due = min(buffer.due, expiry)
        lives |= <uint64_t>expiry - <uint64_t>board.now
    if lives >= <uint64_t>sized(1 << 30, 32):  # the difference of two stamps might not fit an int32
        board.dated = False


cdef dict _entries(Board* board, const Roster* roster, seat_t seat):
    cdef Buffer* buffer = &board.buffers[seat]
    cdef dict scores = {}
    cdef Py_ssize_t number
    cdef Entry entry
    for number in range(count_runs(buffer)):
        for entry in runs_of(buffer)[number]:
            scores[entry.slot] = entry.score
            if board.dated:
                assert entry.stamp == <uint32_t>roster.facts.expiry[entry.slot], "an entry has the wrong stamp"
                assert buffer.due <= roster.facts.expiry[entry.slot], "an entry expires before its buffer is due"
    return scores


cdef dict _rows_over_bar(Board* board, const Roster* roster, seat_t seat, vector[ticket_t]& tickets):
    """Also asserts that the query will hear of each one's departure."""
    cdef dict scores = {}
    cdef ticket_t ticket
    cdef slot_t slot
    cdef double score
    cdef seat_t* end
    for ticket in tickets:
        slot = slot_of(ticket)
        score = score_of(roster, weights_of(roster, seat), slot)
        if row_outranks(roster, score, slot, board.buffers[seat].bar) and accepts(&roster.queries[seat], slot):
            scores[slot] = score
            assert ticket & USED, "a buffered row is not marked"
            if board.screen != NULL:
                end = board.screen.found.data() + find_queries(board.screen, roster, slot)
                assert find(board.screen.found.data(), end, seat) != end, "the screen misses a query"
    return scores
