"""Takes a step's rows to the queries whose bars they clear.

An arrival goes to each one's inbox. A departure is erased from each one's buffer, unless it is cheaper to have the
buffers sweep out all of the step's departures as they are settled. No bar falls meanwhile.
"""

from libc.stdint cimport int32_t
from libcpp.algorithm cimport max_element, min_element

from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.operators.topk.batch cimport Batch, Pair, add_stretch, full_batch, screen_batch
from thsub_engine._core.operators.topk.board cimport Board, Desk, inbox_of, offer, spare_rows
from thsub_engine._core.operators.topk.buffer cimport Departures, erase, prefetch_buffer
from thsub_engine._core.operators.topk.entries cimport Entry
from thsub_engine._core.operators.topk.factors cimport BATCH
from thsub_engine._core.operators.topk.losers cimport note_loser
from thsub_engine._core.operators.topk.roster cimport (
    Roster,
    accepts,
    is_plain,
    passes,
    row_outranks,
    score_of,
    score_rows,
    seat_t,
    weights_of,
)
from thsub_engine._core.operators.topk.row_index cimport add_rows, remove_rows
from thsub_engine._core.operators.topk.row_tree cimport USED, ticket_t
from thsub_engine._core.operators.topk.screen cimport Screen, find_queries, fit, move_bar, needs_fit
from thsub_engine._core.operators.topk.tour cimport STRETCH, Tour, advance, tour_of
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport Change, slot_t

cdef enum:
    AHEAD = 6
    BUFFER_COST = 16    # what it costs a sweep to reach a buffer, in entries read
    ROW_COST = 128      # about the least that it costs to tell a departure, in entries or dates read
    CROWDED = 8         # a batch is, if one in so many of its pairs of row and query pass the screen

# What a row is to a query, as bits.
cdef enum:
    OUTSCORED = 0
    REFUSED = 2     # by a condition, or for a NaN score
    TIED = 4        # and behind in place
    TAKEN = USED


cdef struct Telling:
    Desk* desk
    bint arrives
    Batch batch
    int32_t outcomes[BATCH]


cdef int tell_departures(Desk* desk, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Board* board = desk.board
    cdef slot_t slot
    cdef Tour tour
    remove_rows(&board.rows, desk.roster, slots, count, desk.used)
    if desk.used.empty():
        return 0
    if board.dated and _dates_suit(desk, count):
        desk.sweeps, desk.departures = True, Departures(board.now, NULL, 0, 0)
    elif _suits_batch(desk, desk.used.size()):
        _tell_many_departures(desk)
    elif board.screen == NULL:
        tour = tour_of(desk.used.size(), STRETCH)
        while advance(&tour):
            _tell_few_queries(desk, &desk.used[tour.start], NULL, tour.stop - tour.start)
    else:
        for slot in desk.used:
            _tell_queries(desk, slot, False)
    return 0


cdef int tell_arrivals(Desk* desk, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef ticket_t* tickets = add_rows(&desk.board.rows, slots, count)
    cdef seat_t seat
    if count == 1 and desk.board.screen == NULL:
        for seat in range(<seat_t>desk.board.buffers.size()):
            tickets[0] |= _tell(desk, seat, slots[0], True) & TAKEN
    elif _suits_batch(desk, count):
        _tell_many_arrivals(desk, tickets, count)
    else:
        _tell_each_arrival(desk, slots, tickets, count)
    return 0


cdef int _tell_each_arrival(Desk* desk, const slot_t* slots, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef Tour tour = tour_of(count, STRETCH)
    cdef Py_ssize_t i
    while advance(&tour):
        if desk.board.screen == NULL:
            _tell_few_queries(desk, slots + tour.start, tickets + tour.start, tour.stop - tour.start)
            continue
        _update_screen(desk)
        for i in range(tour.stop - 1, tour.start - 1, -1):
            tickets[i] |= _tell_queries(desk, slots[i], True) & TAKEN
    return 0


cdef inline bint _suits_batch(const Desk* desk, Py_ssize_t rows) noexcept nogil:
    """Ranges and sets send each row its own way down the tree, so that a batch would share little."""
    return desk.board.screen != NULL and is_plain(desk.roster) and rows >= sized(8, 2)


cdef inline bint _dates_suit(const Desk* desk, Py_ssize_t departed) noexcept nogil:
    """Sweeping by date reads every buffer's date, and every entry of those that are due."""
    cdef const Board* board = desk.board
    cdef Py_ssize_t deepest = min(desk.roster.greatest.k + spare_rows(board, &desk.roster.greatest), board.rows.count)
    cdef Py_ssize_t budget = sized(ROW_COST, 8) * desk.used.size()
    cdef bint many_are_due = sized(ROW_COST // 2, 1) * deepest * departed >= board.rows.count
    return deepest <= budget and (many_are_due or <Py_ssize_t>board.buffers.size() <= budget)


cdef int _tell_many_departures(Desk* desk) except -1 nogil:
    cdef Board* board = desk.board
    cdef Py_ssize_t row, start = 0, count = desk.used.size(), work = board.screen.work
    cdef slot_t low = min_element(desk.used.data(), desk.used.data() + count)[0]
    cdef size_t span = max_element(desk.used.data(), desk.used.data() + count)[0] - low + 1
    cdef Telling telling
    if _sweep_fits(board, _test_cost(desk.roster) * board.departure_work * count - <double>span / 16):
        board.departure_work *= 0.98  # so that it is measured again some time
        return _mark_departures(desk, low, span)
    telling.desk, telling.arrives, telling.batch.newest_first = desk, False, False
    while start < count:
        telling.batch.count = min(count - start, full_batch())
        for row in range(telling.batch.count):
            telling.batch.slots[row] = desk.used[start + row]
        start += telling.batch.count
        _tell_batch(&telling)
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


cdef int _mark_departures(Desk* desk, slot_t low, size_t span) except -1 nogil:
    cdef slot_t slot
    desk.marks.clear()
    desk.marks.resize(span + 1)
    for slot in desk.used:
        desk.marks[slot - low] = True
    desk.sweeps, desk.departures = True, Departures(desk.board.now, desk.marks.data(), low, span)
    return 0


cdef int _tell_many_arrivals(Desk* desk, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    """Batches stay small while many rows pass, so that the screen keeps up with the bars."""
    cdef Tour tour = tour_of(count, STRETCH)
    cdef Py_ssize_t passed, wanted = 1
    cdef bint crowded
    cdef Telling telling
    telling.desk, telling.arrives, telling.batch.newest_first = desk, True, True
    while count:
        telling.batch.count = 0
        while telling.batch.count < wanted and advance(&tour):
            add_stretch(&telling.batch, tickets + tour.start, tour.stop - tour.start)
        count -= telling.batch.count
        _update_screen(desk)
        passed = _tell_batch(&telling)
        crowded = CROWDED * passed > telling.batch.count * <Py_ssize_t>desk.board.buffers.size()
        wanted = 1 if crowded else BATCH - STRETCH + 1
    return 0


cdef inline int _update_screen(Desk* desk) except -1 nogil:
    cdef Board* board = desk.board
    cdef seat_t seat
    for seat in desk.raised:
        inbox_of(desk, seat).raised = False
        move_bar(board.screen, desk.roster, seat, seat, board.buffers[seat].bar.score)
    desk.raised.clear()
    return fit(board.screen, desk.roster, board.buffers.data(), &board.rows) if needs_fit(board.screen) else 0


cdef Py_ssize_t _tell_batch(Telling* telling) except -1 nogil:
    """Returns how many pairs of row and query passed the screen."""
    cdef Desk* desk = telling.desk
    cdef Screen* screen = desk.board.screen
    cdef Py_ssize_t row, passed
    for row in range(telling.batch.count):
        telling.outcomes[row] = OUTSCORED
    passed = screen_batch(screen, desk.roster, &telling.batch, &desk.factors, _tell_pairs, telling)
    for row in range(telling.batch.count - 1 if passed else -1, -1, -1):
        if telling.arrives:
            telling.batch.tickets[row][0] |= telling.outcomes[row] & TAKEN
        if telling.arrives and telling.outcomes[row] == TIED:
            note_loser(&screen.losers, desk.roster, telling.batch.slots[row])
    return passed


cdef int _tell_pairs(void* context, const Pair* pairs, Py_ssize_t count) except -1 nogil:
    cdef Telling* telling = <Telling*>context
    cdef Desk* desk = telling.desk
    cdef Py_ssize_t i, row
    cdef int outcome, vain = 0
    for i in range(count):
        if i + AHEAD < count:
            _look_ahead(desk, pairs[i + AHEAD].point)
        if not telling.arrives and i + AHEAD // 2 < count:
            prefetch_buffer(&desk.board.buffers[pairs[i + AHEAD // 2].point])
        row = pairs[i].row
        outcome = _tell(desk, pairs[i].point, telling.batch.slots[row], telling.arrives)
        telling.outcomes[row] |= outcome
        vain += outcome == OUTSCORED
    return vain


cdef inline int _tell_few_queries(
    Desk* desk, const slot_t* slots, ticket_t* tickets, Py_ssize_t count
) except -1 nogil:
    """Up to STRETCH rows. They arrive if they have tickets, and otherwise depart."""
    cdef double scores[STRETCH]
    cdef int outcome
    cdef double bar
    cdef Py_ssize_t i, under
    cdef seat_t seat
    for seat in range(<seat_t>desk.board.buffers.size()):
        score_rows(desk.roster, weights_of(desk.roster, seat), slots, count, scores)
        bar, under = desk.board.buffers[seat].bar.score, 0
        for i in range(count):
            under += scores[i] < bar
        for i in range(count - 1 if under < count else -1, -1, -1):
            if not scores[i] < bar:
                outcome = _judge(desk, seat, slots[i], scores[i], tickets != NULL)
                if tickets != NULL:
                    tickets[i] |= outcome & TAKEN
    return 0


cdef inline int _tell_queries(Desk* desk, slot_t slot, bint arrives) except -1 nogil:
    cdef Screen* screen = desk.board.screen
    cdef Py_ssize_t i, count
    cdef int outcome = OUTSCORED
    cdef Py_ssize_t found = find_queries(screen, desk.roster, slot)
    cdef seat_t* seats = screen.found.data()
    count = found if desk.roster.set_columns.empty() else _sift(desk.roster, seats, found, slot)
    for i in range(-AHEAD if count else 0, count):
        if i + AHEAD < count:
            _look_ahead(desk, seats[i + AHEAD])
        if not arrives and 0 <= i + AHEAD // 2 < count:
            prefetch_buffer(&desk.board.buffers[seats[i + AHEAD // 2]])
        if i >= 0:
            outcome |= _tell(desk, seats[i], slot, arrives)
    if arrives and count == found > 2 and outcome == TIED:
        note_loser(&screen.losers, desk.roster, slot)
    return outcome


cdef inline Py_ssize_t _sift(const Roster* roster, seat_t* seats, Py_ssize_t count, slot_t slot) noexcept nogil:
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        seats[kept] = seats[i]
        kept += passes(&roster.sieves[seats[i]], slot)
    return kept


cdef inline void _look_ahead(const Desk* desk, seat_t seat) noexcept nogil:
    """Many queries outgrow the cache."""
    prefetch(&desk.board.buffers[seat].bar)
    prefetch(&desk.board.buffers[seat].only_run)
    prefetch(&desk.roster.queries[seat])
    prefetch(weights_of(desk.roster, seat))


cdef inline int _tell(Desk* desk, seat_t seat, slot_t slot, bint arrives) except -1 nogil:
    return _judge(desk, seat, slot, score_of(desk.roster, weights_of(desk.roster, seat), slot), arrives)


cdef inline int _judge(Desk* desk, seat_t seat, slot_t slot, double score, bint arrives) except -1 nogil:
    if row_outranks(desk.roster, score, slot, desk.board.buffers[seat].bar):
        if not arrives:
            return _leave(desk, seat, Entry(score, slot, 0))
        if not accepts(&desk.roster.queries[seat], slot):
            return REFUSED
        offer(desk, seat, slot, score)
        return TAKEN
    if score == score:
        return TIED if score == desk.board.buffers[seat].bar.score else OUTSCORED
    if arrives and accepts(&desk.roster.queries[seat], slot):
        desk.out.skipped.push_back(slot)
    return REFUSED


cdef int _leave(Desk* desk, seat_t seat, Entry row) except -1 nogil:
    if erase(&desk.board.buffers[seat], &row, desk.roster.facts.tie_break):
        desk.out.removed.push_back(Change(desk.roster.queries[seat].id, row.slot, row.score))
        inbox_of(desk, seat)
    return TAKEN
