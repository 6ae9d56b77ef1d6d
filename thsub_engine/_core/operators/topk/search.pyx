"""Refills one buffer, by a best-first search of the tree of rows and a scan of the queue.

A box's bound is the score of its best corner, summed in the same order as a row's. Rounding never reverses an order, so
no row in the box scores higher, to the last bit, and ties can be pruned by place.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libcpp.algorithm cimport pop_heap, push_heap
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.operators.topk.board cimport Board, Desk, offer_if_lacking
from thsub_engine._core.operators.topk.buffer cimport Buffer
from thsub_engine._core.operators.topk.roster cimport MAX_RANKED, Query, Rank, Roster, outranks, score_rows, seat_t, weights_of
from thsub_engine._core.operators.topk.row_index cimport prepare_search, queued
from thsub_engine._core.operators.topk.row_tree cimport Extent, Node, box_of, is_leaf, slot_of, ticket_t, tickets_of, tighten
from thsub_engine._core.operators.topk.tour cimport STRETCH, Tour, advance, tour_of
from thsub_engine._core.types cimport slot_t

# A node yet to search, as (bound, (-first place, address)): the greatest is the most promising.
ctypedef pair[double, pair[int64_t, size_t]] Lead


cdef struct Search:
    Desk* desk
    const Roster* roster
    seat_t seat
    const Query* query
    const double* weights
    const Buffer* buffer
    Rank old_bar
    Py_ssize_t work
    double limits[MAX_RANKED]   # by ranked axis: the best value that the query's range allows


cdef int search_rows(Desk* desk, seat_t seat, Rank old_bar) except -1 nogil:
    cdef Board* board = desk.board
    cdef Search search
    search.desk, search.roster, search.seat, search.work = desk, desk.roster, seat, 0
    search.query = &desk.roster.queries[seat]
    search.weights = weights_of(desk.roster, seat)
    search.buffer, search.old_bar = &board.buffers[seat], old_bar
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
        offer_if_lacking(search.desk, search.seat, search.old_bar, scores[hopeful[i]], tickets + hopeful[i])
    return 0
