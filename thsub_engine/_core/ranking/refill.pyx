"""Finds the best rows that a buffer lacks, by a best-first search of the row index.

A box's bound is the score of its best corner, summed in the same order as a row's. Rounding never reverses an order, so
no row in the box scores higher, to the last bit, and ties can be pruned by place.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libcpp.algorithm cimport pop_heap, push_heap
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.conditions cimport Clause
from thsub_engine._core.ranking.buffer cimport Buffer, insert, remove_bar, trim
from thsub_engine._core.ranking.roster cimport (
    STRETCH,
    Query,
    Rank,
    Roster,
    Tour,
    accepts,
    advance,
    outranks,
    row_outranks,
    score_rows,
    seat_t,
    tour_of,
    weights_of,
)
from thsub_engine._core.ranking.row_index cimport RowIndex, prepare_search, queued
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
from thsub_engine._core.vocabulary cimport slot_t

cdef enum:
    MAX_RANKED = 64  # limits.MAX_RANKED_COLUMNS
    OVERFILL = 4     # a trim reads a place from the store, so it waits for this many rows

# A node yet to search, as (bound, (-first place, address)): the greatest is the most promising.
ctypedef pair[double, pair[int64_t, size_t]] Lead


cdef struct Search:
    const Roster* roster
    const Query* query
    const double* weights
    Buffer* buffer
    Py_ssize_t size
    Rank old_bar                # rows that outrank it are in the buffer already
    double limits[MAX_RANKED]   # by ranked axis: the best value that the query's range allows


cdef int refill(Buffer* buffer, Py_ssize_t size, RowIndex* rows, const Roster* roster, seat_t seat) except -1 nogil:
    """Lower the bar until the buffer has `size` rows, or all that the query accepts."""
    cdef Search search
    search.roster, search.weights = roster, weights_of(roster, seat)
    search.query = &roster.queries[seat]
    search.buffer, search.size, search.old_bar = buffer, size, buffer.bar
    remove_bar(buffer)
    prepare_search(rows, roster)
    if rows.tree.root != NULL:
        _set_limits(&search)
        _search_tree(&search, rows.tree.root)
    return _scan(&search, rows.queue.data() + rows.head, queued(rows))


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
    cdef Tour tour = tour_of(count)
    while advance(&tour):
        _scan_stretch(search, tickets + tour.start, tour.stop - tour.start)
    return 0


cdef inline int _scan_stretch(Search* search, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef const Roster* roster = search.roster
    cdef Buffer* buffer = search.buffer
    cdef slot_t slots[STRETCH]
    cdef double scores[STRETCH]
    cdef int hopeful[STRETCH]
    cdef Py_ssize_t i, n, hopes = 0
    for i in range(count):
        slots[i] = slot_of(tickets[i])
    score_rows(roster, search.weights, slots, count, scores)
    for i in range(count):
        hopeful[hopes] = i
        hopes += (scores[i] >= buffer.bar.score) & (scores[i] <= search.old_bar.score)
    for n in range(hopes):
        i = hopeful[n]
        if _is_wanted(search, scores[i], slots[i]):
            tickets[i] |= USED
            insert(buffer, scores[i], slots[i], roster.facts.place)
            if buffer.size > search.size + OVERFILL:
                trim(buffer, search.size, roster.facts.place, search.query.id, NULL)
    return trim(buffer, search.size, roster.facts.place, search.query.id, NULL)


cdef inline bint _is_wanted(const Search* search, double score, slot_t slot) noexcept nogil:
    return (
        row_outranks(search.roster, score, slot, search.buffer.bar)
        and not row_outranks(search.roster, score, slot, search.old_bar)
        and accepts(search.query, slot)
    )
