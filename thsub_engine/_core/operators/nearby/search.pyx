"""Finds a query's rows in a tree of rows, reading the most promising node first.

A lane is passed over if it cannot meet the query's radius, ranges or tags, or if its *corner*, which is the best value
of each operand that a row under it can have, would not enter the buffer.
"""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport lower_bound, pop_heap, push_heap, sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.buffer cimport count_dominators, list_published, offer, orient
from thsub_engine._core.operators.nearby.features cimport absolute_margin, clamped, position_of, relative_margin
from thsub_engine._core.operators.nearby.query cimport BAND, RANKED, Buffer, Query, is_range, needed_bits, takes
from thsub_engine._core.operators.nearby.row_index cimport RowIndex
from thsub_engine._core.operators.nearby.rtree cimport (
    NO_NODE, Node, have_bits, highs, lows, node_at, node_t, overlap, prefetch_node, squared_gaps,
)
from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.types cimport Change, Output, slot_t
from thsub_engine._core.util.distance cimport MOST_AXES, arc_of, earth_radius
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.score cimport score_point
from thsub_engine._core.util.simd cimport LANES, IntLanes, both, lane_bits, store_floats

cdef double NEARLY_FLAT = 50        # km of chord; up to this it is within 3 parts in a million of its arc
cdef double MAYBE_CLAMPED = 1e11    # a distance, with its margin, from which a coordinate may have been clamped


cdef struct Search:
    Query* query
    Buffer* buffer          # that takes the rows; or NULL, and then `slots` does
    vector[slot_t]* slots
    uint64_t bits           # that a row needs
    float origin[MOST_AXES]
    double absolute         # the margins of a distance
    double relative


cdef int refill(RowIndex* index, node_t root, Query* query, Buffer* buffer, size_t widest, Output* out) except -1 nogil:
    index.published.clear()
    list_published(query, buffer, index.published)
    buffer.rows.clear()
    buffer.points.clear()
    buffer.is_cut = buffer.has_lost_a_row = False
    _search(index, root, query, buffer, NULL, widest)
    return _match_published(buffer, index.published, out)


cdef int list_taken(RowIndex* index, node_t root, Query* query, vector[slot_t]& slots) except -1 nogil:
    return _search(index, root, query, NULL, &slots, 0)


cdef inline cpp_bool _by_slot(const Change& one, const Change& other) noexcept nogil:
    return one.slot < other.slot


cdef int _match_published(Buffer* buffer, vector[Change]& published, Output* out) except -1 nogil:
    """Mark the buffer's rows that were published before, and report the other published rows as removed."""
    cdef Change* end = published.data() + published.size()
    cdef Change* found
    cdef size_t i
    sort(published.data(), end, _by_slot)
    for i in range(buffer.rows.size()):
        found = lower_bound(published.data(), end, Change(0, buffer.rows[i].slot, 0), _by_slot)
        if found != end and found.slot == buffer.rows[i].slot:
            buffer.rows[i].is_published, found.query = True, -1
    for i in range(published.size()):
        if published[i].query >= 0:
            out.removed.push_back(published[i])
    return 0


cdef int _search(
    RowIndex* index, node_t root, Query* query, Buffer* buffer, vector[slot_t]* slots, size_t widest
) except -1 nogil:
    cdef Search search
    cdef pair[double, node_t] best
    if root == NO_NODE:
        return 0
    search.buffer, search.slots = buffer, slots
    _prepare(index, query, &search)
    index.heap.clear()
    _read_node(index, &search, node_at(&index.forest, root))
    while not index.heap.empty():
        pop_heap(index.heap.begin(), index.heap.end())
        best = index.heap.back()
        index.heap.pop_back()
        if buffer != NULL and (buffer.rows.size() > widest if query.form == BAND else _is_beaten(buffer, best.first)):
            break
        _read_node(index, &search, node_at(&index.forest, best.second))
    return 0


cdef inline bint _is_beaten(const Buffer* buffer, double score) noexcept nogil:
    return buffer.is_cut and score < buffer.threshold


cdef int _prepare(RowIndex* index, Query* query, Search* search) except -1 nogil:
    cdef int32_t i, axes = index.forest.axes, first_bounded = axes + index.features.weighed.size()
    search.query, search.bits = query, needed_bits(index.features, query)
    search.absolute, search.relative = absolute_margin(&query.origin), relative_margin(index.features)
    for i in range(axes):
        search.origin[i] = clamped(query.origin.point[i])
    index.positions.clear()
    for i in range(<int32_t>query.operands.size()):
        index.positions.push_back(axes + position_of(index.features.weighed, query.operands[i].column))
    for i in range(query.clause_count):
        index.positions.push_back(first_bounded + position_of(index.features.bounded, query.clauses[i].numbers))
    return 0


cdef int _read_node(RowIndex* index, Search* search, const Node* node) except -1 nogil:
    """Take a leaf's promising rows, or put an inner node's promising children on the heap."""
    cdef float gaps[LANES]
    cdef double nearest, promise
    cdef uint32_t lanes = _lanes_that_may_meet(index, search, node)
    cdef int lane
    store_floats(gaps, squared_gaps(&index.forest, node, search.origin))
    while lanes:
        lane, lanes = trailing_zeros(lanes), lanes & lanes - 1
        nearest = _least_distance(index, search, gaps[lane])
        if nearest > search.query.farthest or not _is_promising(index, search, node, lane, nearest, &promise):
            continue
        if node.is_leaf:
            _take_row(search, node.ids[lane])
        else:
            index.heap.push_back(pair[double, node_t](promise, node.ids[lane]))
            push_heap(index.heap.begin(), index.heap.end())
            prefetch_node(&index.forest, node.ids[lane], 0)
    return 0


cdef inline int _take_row(Search* search, slot_t slot) except -1 nogil:
    cdef double values[MOST_AXES]
    if not takes(search.query, slot, values):
        return 0
    if search.buffer == NULL:
        search.slots.push_back(slot)
    else:
        offer(search.query, search.buffer, slot, values, 0, NULL)  # no row is published, so none is reported
    return 0


cdef inline uint32_t _lanes_that_may_meet(RowIndex* index, Search* search, const Node* node) noexcept nogil:
    cdef IntLanes passes = have_bits(node, search.bits)
    cdef const Clause* clause
    cdef int32_t i, at
    for i in range(search.query.clause_count):
        clause, at = search.query.clauses + i, index.positions[search.query.operands.size() + i]
        if is_range(clause):
            passes = both(passes, overlap(lows(node, at), highs(&index.forest, node, at), clause.low, clause.high))
    return node.used & lane_bits(passes)


cdef inline bint _is_promising(
    RowIndex* index, Search* search, const Node* node, int lane, double nearest, double* promise
) noexcept nogil:
    """Whether a lane's corner would enter the buffer. Its promise is its score, or for a band its nearness."""
    cdef double corner[MOST_AXES]
    cdef Query* query = search.query
    cdef int32_t j, at
    promise[0] = -nearest
    if search.buffer == NULL:
        return True
    for j in range(<int32_t>query.operands.size()):
        at = index.positions[j]
        if query.operands[j].column != NULL and query.weights[j] > 0:
            corner[j] = _raised(highs(&index.forest, node, at)[lane])
        elif query.operands[j].column != NULL:
            corner[j] = -_raised(-lows(node, at)[lane])
        elif query.weights[j] > 0:
            corner[j] = _greatest_distance(index, search, node, lane) if j == query.own else INFINITY
        else:
            corner[j] = nearest if j == query.own else 0
    if query.form == RANKED:
        promise[0] = score_point(query.weights.data(), query.weights.size(), corner)
        promise[0] = INFINITY if isnan(promise[0]) else promise[0]
        return not _is_beaten(search.buffer, promise[0])
    orient(query, corner)
    return count_dominators(query, search.buffer, corner) < query.k


cdef inline double _raised(float rounded) noexcept nogil:
    """A number that is at least any that rounds to this float32."""
    cdef double value = max(rounded, <float>-FLT_MAX)
    return value + fabs(value) * 2.0**-23 + FLT_MIN


cdef inline double _least_distance(RowIndex* index, const Search* search, float squared_gap) noexcept nogil:
    cdef double chord = max((sqrt(<double>squared_gap) - search.absolute) * (1 - search.relative), 0.0)
    return arc_of(min(chord, 2 * earth_radius())) if index.features.places.is_geo and chord > NEARLY_FLAT else chord


cdef double _greatest_distance(RowIndex* index, const Search* search, const Node* node, int lane) noexcept nogil:
    cdef double centre, gap, total = 0
    cdef int axis
    for axis in range(index.forest.axes):
        centre = search.origin[axis]
        gap = max(centre - lows(node, axis)[lane], highs(&index.forest, node, axis)[lane] - centre)
        total += gap * gap
    cdef double chord = (sqrt(total) + search.absolute) * (1 + search.relative)
    if index.features.places.is_geo:
        return min(arc_of(min(chord, 2 * earth_radius())), search.query.farthest)
    return min(chord if chord < MAYBE_CLAMPED else INFINITY, search.query.farthest)
