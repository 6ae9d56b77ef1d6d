"""Finds the best rows that short buffers lack: by a best-first search for each, or by screening every row for all.

A box's bound is the score of its best corner, summed in the same order as a row's. Rounding never reverses an order, so
no row in the box scores higher, to the last bit, and ties can be pruned by place. With many columns boxes prune little,
and one pass over the rows is then cheaper for queries that run short together, as they do under a trend.
"""

from libc.math cimport INFINITY, ldexp, log
from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport pop_heap, push_heap
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.conditions cimport Clause
from thsub_engine._core.ranking.batch cimport Batch, Pair, add_stretch, full_batch, screen_batch
from thsub_engine._core.ranking.board cimport Board, Desk, inbox_of, offer, spare_rows
from thsub_engine._core.ranking.buffer cimport Buffer, remove_bar
from thsub_engine._core.ranking.roster cimport (
    MAX_RANKED,
    STRETCH,
    Query,
    Rank,
    Roster,
    Tour,
    accepts,
    advance,
    is_plain,
    outranks,
    row_outranks,
    score_of,
    score_rows,
    seat_t,
    tour_of,
    weights_of,
)
from thsub_engine._core.ranking.row_index cimport RowIndex, note_scans, prepare_search, queued, scans_often, sweep_queue
from thsub_engine._core.ranking.row_tree cimport (
    USED,
    Extent,
    Node,
    box_of,
    is_leaf,
    slot_of,
    ticket_t,
    tickets_of,
    tighten,
)
from thsub_engine._core.ranking.screen cimport Screen, move_bar, narrow
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.vocabulary cimport slot_t

# Work is counted in rows that a search scores.
cdef enum:
    NODE_WORK = 4
    OFFER_WORK = 5
    QUERIES_A_ROW = 24  # a pass screens a row for so many queries with that work
    TRIAL_WORK = 1000   # for each row: what passes may cost before the tree has another chance

# A node yet to search, as (bound, (-first place, address)): the greatest is the most promising.
ctypedef pair[double, pair[int64_t, size_t]] Lead


cdef struct Search:
    Desk* desk
    const Roster* roster
    seat_t seat
    const Query* query
    const double* weights
    const Buffer* buffer
    Rank old_bar                # rows that outrank it are in the buffer already
    Py_ssize_t work
    double limits[MAX_RANKED]   # by ranked axis: the best value that the query's range allows


cdef struct Stretch:
    ticket_t* tickets
    Py_ssize_t count


cdef cppclass Pass:
    Desk* desk
    Screen screen               # of the short buffers' queries
    vector[Rank] old_bars
    Batch batch
    Py_ssize_t pairs            # that have passed the screen


cdef int refill(Desk* desk) except -1 nogil:
    """Lower the bars of `short_seats`, and give each an inbox, in order, with the rows that this lets in.

    Those may be too few, if `desk.guesses`.
    """
    cdef seat_t seat
    if _pass_is_cheaper(desk):
        return _pass_over_rows(desk)
    for seat in desk.short_seats:
        _search(desk, seat)
    return 0


cdef inline int _lower_bar(Desk* desk, seat_t seat, Py_ssize_t spares) except -1 nogil:
    cdef Buffer* buffer = &desk.board.buffers[seat]
    cdef const Query* query = &desk.roster.queries[seat]
    cdef Py_ssize_t wanted = query.k + spares * spare_rows(desk.board, query)
    cdef double guess = _guess_bar(buffer, wanted) if desk.guesses else -INFINITY
    inbox_of(desk, seat).room = wanted - buffer.size
    if -INFINITY < guess < buffer.bar.score:
        buffer.bar.score = guess
    else:
        remove_bar(buffer)
    return 0


cdef inline double _guess_bar(const Buffer* buffer, Py_ssize_t wanted) noexcept nogil:
    """Somewhat under the score that so many rows would clear, if their number grew exponentially as it fell."""
    cdef Py_ssize_t i, count = buffer.only_run.size()
    cdef double excess = 0
    if count < sized(5, 1):
        return -INFINITY
    for i in range(count):
        excess += buffer.only_run[i].score - buffer.bar.score
    return buffer.bar.score - 1.5 * excess / count * log(<double>wanted / count)


cdef inline int _offer_if_wanted(Desk* desk, seat_t seat, Rank old_bar, double score, ticket_t* ticket) except -1 nogil:
    cdef slot_t slot = slot_of(ticket[0])
    if (
        row_outranks(desk.roster, score, slot, desk.board.buffers[seat].bar)
        and not row_outranks(desk.roster, score, slot, old_bar)
        and accepts(&desk.roster.queries[seat], slot)
    ):
        ticket[0] |= USED
        offer(desk, seat, slot, score)
    return 0


# One pass for all

cdef bint _pass_is_cheaper(Desk* desk) noexcept nogil:
    cdef Board* board = desk.board
    cdef Py_ssize_t queries = desk.short_seats.size()
    if board.screen == NULL or not is_plain(desk.roster) or queries < 2:
        return False
    if not board.screen.losers.table.empty():  # rows tie with bars, and only the tree can prune by place
        return False
    if board.search_work == 0:  # in even data, a search reads a leaf or so for each corner of a box
        board.search_work = min(ldexp(sized(32, 4), desk.roster.ranked), board.rows.count + 1.0)
    cdef double search = board.search_work + (0 if scans_often(&board.rows) else queued(&board.rows))
    if _pass_work(board, queries) < queries * search:
        return True
    board.pass_work *= 0.98  # so that it is measured again some time
    return False


cdef inline double _pass_work(const Board* board, Py_ssize_t queries) noexcept nogil:
    return (1.5 + <double>queries / QUERIES_A_ROW) * board.rows.count + queries * board.pass_work


cdef void _note_pass(Board* board, Py_ssize_t queries, Py_ssize_t pairs) noexcept nogil:
    board.pass_work = <double>OFFER_WORK * pairs / queries
    cdef double scans = _pass_work(board, queries) / (board.rows.count + 1)
    board.search_work /= 1 + scans / TRIAL_WORK
    note_scans(&board.rows, scans)


cdef int _pass_over_rows(Desk* desk) except -1 nogil:
    cdef Pass* state = new Pass()
    try:
        state.desk, state.batch.newest_first = desk, False
        _run_pass(state)
        _note_pass(desk.board, desk.short_seats.size(), state.pairs)
    finally:
        del state
    return 0


cdef int _run_pass(Pass* state) except -1 nogil:
    """Buffers run short together when the best rows are the oldest, so those go first, and set high bars."""
    cdef Desk* desk = state.desk
    cdef vector[Stretch] stretches
    cdef seat_t seat
    for seat in desk.short_seats:
        state.old_bars.push_back(desk.board.buffers[seat].bar)
        _lower_bar(desk, seat, 2)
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
        _offer_if_wanted(state.desk, seat, state.old_bars[pairs[i].point], score, state.batch.tickets[pairs[i].row])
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


# A search for one

cdef int _search(Desk* desk, seat_t seat) except -1 nogil:
    cdef Board* board = desk.board
    cdef Search search
    search.desk, search.roster, search.seat, search.work = desk, desk.roster, seat, 0
    search.query = &desk.roster.queries[seat]
    search.weights = weights_of(desk.roster, seat)
    search.buffer, search.old_bar = &board.buffers[seat], board.buffers[seat].bar
    _lower_bar(desk, seat, 1)
    prepare_search(&board.rows, desk.roster)
    if board.rows.tree.root != NULL:
        _set_limits(&search)
        _search_tree(&search, board.rows.tree.root)
        board.search_work += (search.work - board.search_work) / 16
    return _scan(&search, board.rows.queue.data() + board.rows.head, queued(&board.rows))


cdef void _set_limits(Search* search) noexcept nogil:
    cdef const Clause* clause
    cdef Py_ssize_t axis
    cdef size_t i
    for axis in range(search.roster.ranked):
        search.limits[axis] = INFINITY if search.weights[axis] > 0 else -INFINITY
    for i in range(search.roster.range_axes.size()):
        axis, clause = search.roster.range_axes[i], &search.query.clauses[i]
        if axis < search.roster.ranked:
            search.limits[axis] = clause.high if search.weights[axis] > 0 else clause.low


cdef int _search_tree(Search* search, Node* root) except -1 nogil:
    cdef vector[Lead] leads
    cdef Node* node
    leads.reserve(64)
    _consider(search, root, leads)
    while not leads.empty() and outranks(leads[0].first, -leads[0].second.first, search.buffer.bar):
        node = <Node*>leads[0].second.second
        pop_heap(leads.begin(), leads.end())
        leads.pop_back()
        if is_leaf(node):
            if node.loose:
                tighten(node, search.roster)
            _scan(search, tickets_of(node, search.roster), node.count)
        else:
            search.work += 2 * NODE_WORK
            _consider(search, node.children[0], leads)
            _consider(search, node.children[1], leads)
    return 0


cdef inline int _consider(const Search* search, const Node* node, vector[Lead]& leads) except -1 nogil:
    if not _meets_ranges(search, box_of(node)):
        return 0
    cdef double bound = _bound(search, box_of(node))
    if outranks(bound, node.first_place, search.buffer.bar):
        leads.push_back(Lead(bound, pair[int64_t, size_t](-node.first_place, <size_t>node)))
        push_heap(leads.begin(), leads.end())
    return 0


cdef inline bint _meets_ranges(const Search* search, const Extent* box) noexcept nogil:
    cdef const Clause* clause
    cdef const Extent* extent
    cdef size_t i
    for i in range(search.roster.range_axes.size()):
        clause, extent = &search.query.clauses[i], &box[search.roster.range_axes[i]]
        if clause.low > extent.high or clause.high < extent.low:
            return False
    return True


cdef inline double _bound(const Search* search, const Extent* box) noexcept nogil:
    cdef double weight, bound = 0.0
    cdef Py_ssize_t axis
    for axis in range(search.roster.ranked):
        weight = search.weights[axis]
        if weight > 0:
            bound += weight * min(box[axis].high, search.limits[axis])
        else:
            bound += weight * max(box[axis].low, search.limits[axis])
    return bound if bound == bound else INFINITY


cdef int _scan(Search* search, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef Tour tour = tour_of(count, STRETCH)
    while advance(&tour):
        _scan_stretch(search, tickets + tour.start, tour.stop - tour.start)
    return 0


cdef inline int _scan_stretch(Search* search, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef slot_t slots[STRETCH]
    cdef double scores[STRETCH]
    cdef int hopeful[STRETCH]
    cdef double bar = search.buffer.bar.score, old_bar = search.old_bar.score
    cdef Py_ssize_t i, hopes = 0
    for i in range(count):
        slots[i] = slot_of(tickets[i])
    score_rows(search.roster, search.weights, slots, count, scores)
    for i in range(count):
        hopeful[hopes] = i
        hopes += (scores[i] >= bar) & (scores[i] <= old_bar)
    search.work += count + OFFER_WORK * hopes
    for i in range(hopes):
        _offer_if_wanted(search.desk, search.seat, search.old_bar, scores[hopeful[i]], tickets + hopeful[i])
    return 0
