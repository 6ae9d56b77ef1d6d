"""One group's rows, and every query's buffer over them.

The rule: a buffer holds exactly the rows that its query accepts and that outrank its bar, and has k of them unless it
has no bar. A row therefore concerns only the queries whose bar it clears, coming or going. A bar rises when its buffer
has twice the spare rows that it needs, and falls when the buffer has too few for an answer.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MIN, uint8_t, uint32_t
from libcpp.algorithm cimport find, max_element, min_element
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.ranking.buffer cimport (
    Buffer,
    Entry,
    check_buffer,
    erase,
    has_bar,
    insert,
    prefetch,
    prefetch_entries,
    publish,
    remove_bar,
    trim,
)
from thsub_engine._core.ranking.query_tree cimport check_query_tree
from thsub_engine._core.ranking.refill cimport refill
from thsub_engine._core.ranking.roster cimport (
    Query,
    Rank,
    Roster,
    Tour,
    accepts,
    advance,
    passes,
    row_outranks,
    score_of,
    seat_t,
    tour_of,
    weights_of,
)
from thsub_engine._core.ranking.row_index cimport add_rows, list_rows, release_memory, remove_row
from thsub_engine._core.ranking.row_tree cimport USED, check_tree, free_tree, slot_of, ticket_t
from thsub_engine._core.ranking.screen cimport (
    BATCH,
    Screen,
    add_query,
    find_for_batch,
    find_queries,
    fit,
    highest_bit,
    move_bar,
    needs_fit,
    note_loser,
    remove_query,
)
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.vocabulary cimport Change, Output, Step, slot_t

cdef enum:
    AHEAD = 6
    BUFFER_COST = 8  # what it costs a sweep to reach a buffer, in entries read

# What a row is to a query, as bits.
cdef enum:
    OUTRANKED = 0
    REFUSED = 2     # by a condition, or for a NaN score
    TAKEN = USED


cdef void free_board(Board* board) noexcept nogil:
    if board != NULL:
        free_tree(&board.rows.tree)
        del board.screen
        del board


cdef int seat_queries(Board* board, const Roster* roster) except -1 nogil:
    """Give a buffer to each query that lacks one. Its first answer counts as published."""
    cdef seat_t seat
    cdef Buffer* buffer
    for seat in range(<seat_t>board.buffers.size(), <seat_t>roster.queries.size()):
        board.buffers.resize(seat + 1)
        buffer = &board.buffers[seat]
        remove_bar(buffer)
        if board.rows.count:
            buffer.bar = Rank(INFINITY, INT64_MIN)
            refill(buffer, roster.queries[seat].k + _spare(board, &roster.queries[seat]), &board.rows, roster, seat)
            publish(buffer, roster.queries[seat].k, roster.queries[seat].id, NULL)
        if board.screen != NULL:
            add_query(board.screen, roster, seat, buffer.bar.score)
    if board.screen == NULL and <Py_ssize_t>board.buffers.size() > _few_queries():
        board.screen = new Screen()
        fit(board.screen, roster, board.buffers.data(), &board.rows)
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


cdef int step_board(Board* board, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef Py_ssize_t i
    if step.departed:
        _take_departures(board, roster, step, out)
    if step.arrived:
        _take_arrivals(board, roster, step, out)
    for i in range(<Py_ssize_t>board.unsettled.size()):
        _look_ahead(board, roster, board.unsettled.data(), i, board.unsettled.size())
        _settle(board, roster, board.unsettled[i], <Output*>NULL if step.loading else out)
    board.unsettled.clear()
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
        check_buffer(&board.buffers[seat], roster.queries[seat].k, roster.facts.place)
        assert _entries(&board.buffers[seat]) == _rows_over_bar(board, roster, seat, tickets), "a buffer is wrong"
    return 0


cdef inline Py_ssize_t _few_queries() noexcept nogil:
    """Up to this many are quicker to try one by one."""
    return sized(6, 2)


cdef inline Py_ssize_t _spare(const Board* board, const Query* query) noexcept nogil:
    """A few queries can afford spare rows in proportion to the group, which makes refills rare in any stream."""
    return query.spare + (board.rows.count >> 9 if board.screen == NULL and query.spare > 1 else 0)


cdef inline bint _suits_batch(const Board* board, const Roster* roster, Py_ssize_t rows) noexcept nogil:
    """Ranges and sets send each row its own way down the tree, so that a batch would share little."""
    return board.screen != NULL and rows >= sized(8, 2) and roster.range_axes.empty() and roster.set_columns.empty()


cdef inline int _take_departures(Board* board, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef Py_ssize_t i
    if _suits_batch(board, roster, step.departed):
        return _take_many_departures(board, roster, step, out)
    for i in range(step.departed):
        if remove_row(&board.rows, roster, step.departures[i]):
            _tell_queries(board, roster, step.departures[i], False, out)
    return 0


cdef int _take_many_departures(Board* board, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef vector[slot_t] used
    cdef Py_ssize_t i, start = 0, work = board.screen.work
    for i in range(step.departed):
        if remove_row(&board.rows, roster, step.departures[i]):
            used.push_back(step.departures[i])
    cdef Py_ssize_t count = used.size()
    if count == 0:
        return 0
    cdef slot_t low = min_element(used.data(), used.data() + count)[0]
    cdef size_t span = max_element(used.data(), used.data() + count)[0] - low + 1
    if _sweep_fits(board, _test_cost(roster) * board.departure_work * count - <double>span / 16):
        board.departure_work *= 0.98  # so that it is measured again some time
        return _sweep(board, roster, used, low, span, out)
    while start < count:
        _tell_batch(board, roster, &used[start], min(count - start, sized(BATCH, 5)), NULL, out)
        start += sized(BATCH, 5)
    board.departure_work = <float>(board.screen.work - work) / count
    return 0


cdef inline Py_ssize_t _test_cost(const Roster* roster) noexcept nogil:
    """About how many entries a sweep reads in the time of one unit of `Screen.work`."""
    return 10 + 2 * roster.ranked


cdef inline bint _sweep_fits(const Board* board, double budget) noexcept nogil:
    cdef size_t seat
    budget -= <double>board.buffers.size() * BUFFER_COST
    for seat in range(board.buffers.size()):
        budget -= board.buffers[seat].size
        if budget < 0:
            return False
    return True


cdef int _sweep(
    Board* board, const Roster* roster, vector[slot_t]& slots, slot_t low, size_t span, Output* out
) except -1 nogil:
    """Drop rows by reading every buffer through. Their slots lie in the `span` that starts at `low`."""
    cdef vector[uint8_t] departs
    cdef vector[Entry] leaving
    cdef seat_t seat, count = board.buffers.size()
    cdef slot_t slot
    cdef Entry entry
    departs.resize(span + 1)  # the last stands for every other slot
    for slot in slots:
        departs[slot - low] = True
    for seat in range(count):
        if seat + 4 < count:
            prefetch(board.buffers[seat + 4].runs.data())
            prefetch_entries(&board.buffers[seat + 2])
        _list_leaving(&board.buffers[seat], departs.data(), low, span, leaving)
        for entry in leaving:
            _leave(board, roster, seat, entry.slot, entry.score, out)
        leaving.clear()
    return 0


cdef inline int _list_leaving(
    const Buffer* buffer, const uint8_t* departs, Py_ssize_t low, size_t span, vector[Entry]& leaving
) except -1 nogil:
    cdef const Entry* entries
    cdef size_t run, i
    for run in range(buffer.runs.size()):
        entries = buffer.runs[run].entries.data()
        for i in range(buffer.runs[run].entries.size()):
            if departs[min(<size_t>(entries[i].slot - low), span)]:
                leaving.push_back(entries[i])
    return 0


cdef inline int _take_arrivals(Board* board, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef ticket_t* tickets = add_rows(&board.rows, step.arrivals, step.arrived)
    cdef Tour tour = tour_of(step.arrived)
    cdef Py_ssize_t i
    while advance(&tour):
        if board.screen != NULL and needs_fit(board.screen):
            fit(board.screen, roster, board.buffers.data(), &board.rows)
        if _suits_batch(board, roster, tour.stop - tour.start):
            _tell_arrivals(board, roster, step.arrivals + tour.start, tour.stop - tour.start, tickets + tour.start, out)
            continue
        for i in range(tour.stop - 1, tour.start - 1, -1):
            tickets[i] |= _tell_queries(board, roster, step.arrivals[i], True, out) & TAKEN
    return 0


cdef int _tell_arrivals(
    Board* board, const Roster* roster, const slot_t* slots, Py_ssize_t count, ticket_t* tickets, Output* out
) except -1 nogil:
    cdef Py_ssize_t start
    while count:
        start = max(count - sized(BATCH, 5), 0)
        _tell_batch(board, roster, slots + start, count - start, tickets + start, out)
        count = start
    return 0


cdef int _tell_batch(
    Board* board, const Roster* roster, const slot_t* slots, Py_ssize_t count, ticket_t* tickets, Output* out
) except -1 nogil:
    """Up to BATCH rows. If they have tickets they arrive, last first; otherwise they depart, in order.

    No bar falls meanwhile, so the queries found at the start are all that the rows can concern.
    """
    cdef Screen* screen = board.screen
    cdef Py_ssize_t i, row, found = find_for_batch(screen, roster, slots, count)
    cdef int outcomes[BATCH]
    cdef int tries[BATCH]
    cdef uint32_t rows
    for row in range(count):
        outcomes[row], tries[row] = OUTRANKED, 0
    for i in range(-AHEAD if found else 0, found):
        _look_ahead(board, roster, screen.found.data(), i, found)
        rows = screen.found_rows[i] if i >= 0 else 0
        while rows:
            row = highest_bit(rows if tickets != NULL else rows & -rows)  # the oldest of a tie is found at once
            rows ^= <uint32_t>1 << row
            outcomes[row] |= _tell(board, roster, screen.found[i], slots[row], tickets != NULL, out)
            tries[row] += 1
    for row in range(count - 1, -1, -1):
        if tickets != NULL:
            tickets[row] |= outcomes[row] & TAKEN
        if tries[row] > 2 and outcomes[row] == OUTRANKED:
            note_loser(screen, roster, slots[row])
    return 0


cdef inline int _tell_queries(
    Board* board, const Roster* roster, slot_t slot, bint arrives, Output* out
) except -1 nogil:
    cdef Screen* screen = board.screen
    cdef Py_ssize_t i, count
    cdef int outcome = OUTRANKED
    if screen == NULL:
        for i in range(<Py_ssize_t>board.buffers.size()):
            outcome |= _tell(board, roster, i, slot, arrives, out)
        return outcome
    cdef Py_ssize_t found = find_queries(screen, roster, slot)
    count = found if roster.set_columns.empty() else _sift(roster, screen.found.data(), found, slot)
    for i in range(-AHEAD if count else 0, count):
        _look_ahead(board, roster, screen.found.data(), i, count)
        if i >= 0:
            outcome |= _tell(board, roster, screen.found[i], slot, arrives, out)
    if count == found > 2 and outcome == OUTRANKED:
        note_loser(screen, roster, slot)
    return outcome


cdef inline Py_ssize_t _sift(const Roster* roster, seat_t* seats, Py_ssize_t count, slot_t slot) noexcept nogil:
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        seats[kept] = seats[i]
        kept += passes(&roster.sieves[seats[i]], slot)
    return kept


cdef inline void _look_ahead(
    Board* board, const Roster* roster, const seat_t* seats, Py_ssize_t i, Py_ssize_t count
) noexcept nogil:
    """Many queries' buffers outgrow the cache. Fetch those soon to be edited, one level of pointers at a time."""
    if i + AHEAD < count:
        prefetch(&board.buffers[seats[i + AHEAD]])
        prefetch(&roster.queries[seats[i + AHEAD]])
        prefetch(weights_of(roster, seats[i + AHEAD]))
    if 0 <= i + AHEAD - 2 < count:
        prefetch(board.buffers[seats[i + AHEAD - 2]].runs.data())
    if 0 <= i + AHEAD - 4 < count:
        prefetch_entries(&board.buffers[seats[i + AHEAD - 4]])


cdef inline int _tell(
    Board* board, const Roster* roster, seat_t seat, slot_t slot, bint arrives, Output* out
) except -1 nogil:
    cdef double score = score_of(roster, weights_of(roster, seat), slot)
    if row_outranks(roster, score, slot, board.buffers[seat].bar):
        if arrives:
            return _enter(board, roster, seat, slot, score, out)
        return _leave(board, roster, seat, slot, score, out)
    if score == score:
        return OUTRANKED
    if arrives and accepts(&roster.queries[seat], slot):
        out.skipped.push_back(slot)
    return REFUSED


cdef int _enter(
    Board* board, const Roster* roster, seat_t seat, slot_t slot, double score, Output* out
) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef Buffer* buffer = &board.buffers[seat]
    cdef Py_ssize_t spare = _spare(board, query)
    if not accepts(query, slot):
        return REFUSED
    if insert(buffer, score, slot, roster.facts.place) or buffer.published < query.k:
        _unsettle(board, seat)
    if buffer.size > query.k + 2 * spare:
        trim(buffer, query.k + spare, roster.facts.place, query.id, out)
        if board.screen != NULL:
            move_bar(board.screen, roster, seat, buffer.bar.score, False)
    return TAKEN


cdef int _leave(
    Board* board, const Roster* roster, seat_t seat, slot_t slot, double score, Output* out
) except -1 nogil:
    if erase(&board.buffers[seat], score, slot, roster.facts.place):
        out.removed.push_back(Change(roster.queries[seat].id, slot, score))
        _unsettle(board, seat)
    return TAKEN


cdef inline int _unsettle(Board* board, seat_t seat) except -1 nogil:
    if not board.buffers[seat].unsettled:
        board.buffers[seat].unsettled = True
        board.unsettled.push_back(seat)
    return 0


cdef int _settle(Board* board, const Roster* roster, seat_t seat, Output* out) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef Buffer* buffer = &board.buffers[seat]
    if buffer.size < query.k and has_bar(buffer):
        refill(buffer, query.k + _spare(board, query), &board.rows, roster, seat)
        if board.screen != NULL:
            move_bar(board.screen, roster, seat, buffer.bar.score, True)
    return publish(buffer, query.k, query.id, out)


cdef dict _entries(const Buffer* buffer):
    cdef dict scores = {}
    cdef size_t run, i
    cdef Entry entry
    for run in range(buffer.runs.size()):
        for i in range(buffer.runs[run].entries.size()):
            entry = buffer.runs[run].entries[i]
            scores[entry.slot] = entry.score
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
