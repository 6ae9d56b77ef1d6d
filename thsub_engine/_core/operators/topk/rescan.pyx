"""Refills all short buffers in one pass, which takes every row through a screen of just their queries."""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.batch cimport Batch, Pair, add_stretch, full_batch, screen_batch
from thsub_engine._core.operators.topk.board cimport Desk, inbox_of, offer_if_lacking
from thsub_engine._core.operators.topk.buffer cimport Buffer
from thsub_engine._core.operators.topk.roster cimport Rank, Roster, score_of, seat_t, weights_of
from thsub_engine._core.operators.topk.row_index cimport RowIndex, queued, sweep_queue
from thsub_engine._core.operators.topk.row_tree cimport Node, is_leaf, ticket_t, tickets_of
from thsub_engine._core.operators.topk.screen cimport Screen, move_bar, narrow
from thsub_engine._core.operators.topk.tour cimport Tour, advance, tour_of


cdef struct Stretch:
    ticket_t* tickets
    Py_ssize_t count


cdef cppclass Pass:
    Desk* desk
    Screen screen               # its points are positions in `short_seats`, as are the inboxes' numbers
    const Rank* old_bars
    Batch batch
    Py_ssize_t pairs            # that have passed the screen


cdef Py_ssize_t rescan_rows(Desk* desk, const Rank* old_bars) except -1 nogil:
    """Returns how many pairs of row and query passed the screen."""
    cdef Pass* state = new Pass()
    try:
        state.desk, state.old_bars, state.batch.newest_first = desk, old_bars, False
        _run_pass(state)
        return state.pairs
    finally:
        del state


cdef int _run_pass(Pass* state) except -1 nogil:
    """Buffers run short together when the best rows are the oldest, so those go first, and set high bars."""
    cdef Desk* desk = state.desk
    cdef vector[Stretch] stretches
    narrow(&state.screen, desk.board.screen, desk.roster, desk.board.buffers.data(), desk.short_seats)
    _list_stretches(&desk.board.rows, desk.roster, stretches)
    cdef Py_ssize_t oldest = stretches.size() // 8
    _screen_stretches(state, stretches.data(), oldest)
    return _screen_stretches(state, stretches.data() + oldest, stretches.size() - oldest)


cdef int _screen_stretches(Pass* state, const Stretch* stretches, Py_ssize_t count) except -1 nogil:
    cdef Desk* desk = state.desk
    cdef Tour tour = tour_of(count, 1)
    cdef bint more = advance(&tour)
    while more:
        state.batch.count = 0
        while more and state.batch.count + stretches[tour.start].count <= full_batch():
            add_stretch(&state.batch, stretches[tour.start].tickets, stretches[tour.start].count)
            more = advance(&tour)
        state.pairs += screen_batch(&state.screen, desk.roster, &state.batch, &desk.factors, _take_pairs, state)
        _update_bars(state)
    return 0


cdef int _list_stretches(RowIndex* rows, const Roster* roster, vector[Stretch]& stretches) except -1 nogil:
    sweep_queue(rows)
    if rows.tree.root != NULL:
        _cut_leaves(rows.tree.root, roster, stretches)
    return _cut(rows.queue.data() + rows.head, queued(rows), stretches)


cdef int _cut_leaves(const Node* node, const Roster* roster, vector[Stretch]& stretches) except -1 nogil:
    if is_leaf(node):
        return _cut(tickets_of(node, roster), node.count, stretches)
    _cut_leaves(node.children[0], roster, stretches)
    return _cut_leaves(node.children[1], roster, stretches)


cdef int _cut(ticket_t* tickets, Py_ssize_t count, vector[Stretch]& stretches) except -1 nogil:
    while count > 0:
        stretches.push_back(Stretch(tickets, min(count, full_batch())))
        tickets += full_batch()
        count -= full_batch()
    return 0


cdef int _take_pairs(void* context, const Pair* pairs, Py_ssize_t count) except -1 nogil:
    cdef Pass* state = <Pass*>context
    cdef const Roster* roster = state.desk.roster
    cdef Py_ssize_t i
    cdef seat_t seat
    cdef double score
    for i in range(count):
        seat = state.desk.short_seats[pairs[i].point]
        score = score_of(roster, weights_of(roster, seat), state.batch.slots[pairs[i].row])
        offer_if_lacking(state.desk, seat, state.old_bars[pairs[i].point], score, state.batch.tickets[pairs[i].row])
    return 0


cdef int _update_bars(Pass* state) except -1 nogil:
    cdef Desk* desk = state.desk
    cdef const Buffer* buffer
    cdef seat_t seat
    for seat in desk.raised:
        buffer = &desk.board.buffers[seat]
        inbox_of(desk, seat).raised = False
        move_bar(&state.screen, desk.roster, <int32_t>(buffer.inbox - 1), seat, buffer.bar.score)
    desk.raised.clear()
    return 0
