"""The index of queries: R-trees over their origins, whose lanes also bound their radii, ranges, tags and thresholds.

A top-k's weights are divided by their *norm*. A row then reaches the threshold only if

    bias + sum of (weight * value) over the columns  >=  nearness * distance

A query's features are its origin, the three below, a weight for each weighed column, and the two ends of each bounded
column. Last come those of a band's pivot: its squared distance, and for each weighed column, a value that a row may be
under and one that it may be over. Its bits are those that it does not need.

docs/internals/distances.md proves the margins.
"""

from libc.math cimport INFINITY, fabs, ilogb, isnan, sin
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.features cimport (
    Features, absolute_margin, clamped, describe_row, largest_feature, position_of, relative_margin, row_width,
)
from thsub_engine._core.operators.nearby.pivot cimport find_pivot
from thsub_engine._core.operators.nearby.query cimport (
    BAND, RANKED, UNUSED, Buffer, Query, buffer_of, is_range, needed_bits,
)
from thsub_engine._core.operators.nearby.rtree cimport (
    NO_NODE, Entries, Node, RForest, build_tree, check_tree, erase_entry, have_bits, highs, insert_entry, lows, node_at,
    node_t, overlap, prefetch_node, reset_forest, root_above, set_features, squared_gaps,
)
from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.distance cimport MOST_AXES, arc_of, earth_radius
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.simd cimport (
    FloatLanes, IntLanes, all_floats, at_most, both, greater, lane_bits, load_floats, minus, sum_of, times,
)
from thsub_engine._core.util.slot_map cimport adapt

# The features after the origin.
cdef enum:
    SQUARED_RADIUS
    SQUARED_NEARNESS
    BIAS
    FIRST_WEIGHT

# Size classes, besides those that count a radius's powers of 8.
cdef enum:
    NO_RADIUS = 1000
    NO_BOUND = 1001  # no radius and no threshold either

cdef enum:
    PREFETCHED_FEATURES = 10

cdef double TAME_NORM = 1e50    # within this factor of 1, no score of a row that is tested overflows
cdef double LEAST_BIAS = -1e30  # below minus any sum of a tested row's terms
cdef float TINY = 1e-18         # covers every underflow, and has a square that does not underflow


# Describing a query


cdef inline int _first_of_pivot(const Features* features) noexcept nogil:
    return row_width(features) + FIRST_WEIGHT + features.bounded.size()


cdef inline int _pivot_width(const Features* features) noexcept nogil:
    return 1 + 2 * features.weighed.size()


cdef double _norm(Query* query) noexcept nogil:
    """The size of a top-k's weights, or 0 if the index cannot bound its score."""
    cdef double columns = 0, own = 0
    cdef int32_t j
    if query.form != RANKED:
        return 0
    for j in range(<int32_t>query.operands.size()):
        if query.operands[j].column != NULL:
            columns += fabs(query.weights[j])
        elif query.weights[j] > 0:
            return 0
        elif j == query.own:
            own = -query.weights[j]
    cdef double norm = columns or own
    return norm if 1 / TAME_NORM < norm < TAME_NORM else 0


cdef inline double _nearness(Query* query, double norm) noexcept nogil:
    """What a unit of distance takes from the score. It may be understated, so that its square fits a float32."""
    cdef double nearness = -query.weights[query.own] / norm if norm and query.own >= 0 else 0
    return min(nearness, largest_feature()) if nearness > TINY else 0


cdef float _bias(const Features* features, Query* query, const Buffer* buffer) noexcept nogil:
    cdef double norm = _norm(query) if buffer != NULL and buffer.is_cut else 0
    if not norm:
        return INFINITY
    cdef double bias = max(-buffer.threshold / norm, LEAST_BIAS)
    cdef double shift = _nearness(query, norm) * absolute_margin(&query.origin)
    return bias + shift + (fabs(bias) + shift) * relative_margin(features) + TINY


cdef double _reach(const Features* features, Query* query, double farthest) noexcept nogil:
    """A bound on the float32 distance through space to any row that is no farther than this."""
    cdef double radius = max(farthest, 0.0), diameter = 2 * earth_radius()
    if features.places.is_geo and radius < arc_of(diameter):
        radius = diameter * sin(radius / diameter)
    return (radius + absolute_margin(&query.origin)) * (1 + relative_margin(features))


cdef int _describe(QueryIndex* index, Query* query) except -1 nogil:
    """Write a query's features to `index.values`."""
    cdef Features* features = index.features
    cdef float* values = index.values.data()
    cdef double norm = _norm(query), reach = _reach(features, query, query.farthest)
    cdef double nearness = _nearness(query, norm) * (1 - 2 * relative_margin(features))
    cdef size_t j
    for j in range(<size_t>features.places.width):
        values[j] = clamped(query.origin.point[j])
    values += features.places.width
    values[SQUARED_RADIUS], values[SQUARED_NEARNESS] = reach * reach, nearness * nearness
    values[BIAS] = _bias(features, query, buffer_of(query, index.group))
    values += FIRST_WEIGHT
    for j in range(features.weighed.size()):
        values[j] = 0
    for j in range(query.operands.size() if norm else 0):
        if query.operands[j].column != NULL:
            values[position_of(features.weighed, query.operands[j].column)] += query.weights[j] / norm
    _describe_ranges(features, query, values + features.weighed.size())
    return _describe_pivot(index, query, &index.values[_first_of_pivot(features)])


cdef int _describe_pivot(QueryIndex* index, Query* query, float* values) except -1 nogil:
    """A query with no pivot, or with an operand that the index does not know, lets rows pass at any distance."""
    cdef double pivot[MOST_AXES]
    cdef Buffer* buffer = buffer_of(query, index.group) if query.form == BAND and not query.needs_loading else NULL
    cdef double reach = 0
    cdef int32_t j, at
    values[0] = INFINITY
    for j in range(<int32_t>index.features.weighed.size()):
        values[1 + 2 * j], values[2 + 2 * j] = -INFINITY, INFINITY
    if buffer == NULL or not find_pivot(query, buffer, index.estimates, pivot):
        return 0
    for j in range(<int32_t>query.operands.size()):
        if query.operands[j].column != NULL:
            at = 1 + 2 * position_of(index.features.weighed, query.operands[j].column)
            values[at + (query.weights[j] > 0)] = -query.weights[j] * pivot[j]
        elif j == query.own and query.weights[j] < 0:
            reach = _reach(index.features, query, pivot[j])
        else:
            return 0
    values[0] = reach * reach
    return 0


cdef void _describe_ranges(Features* features, Query* query, float* ends) noexcept nogil:
    cdef const Clause* clause
    cdef size_t i, at
    for i in range(features.bounded.size()):
        ends[2 * i], ends[2 * i + 1] = -INFINITY, INFINITY
    for i in range(<size_t>query.clause_count):
        clause = query.clauses + i
        if is_range(clause):
            at = 2 * position_of(features.bounded, clause.numbers)
            ends[at], ends[at + 1] = max(ends[at], <float>clause.low), min(ends[at + 1], <float>clause.high)


# Editing


cdef int32_t _tree_for(QueryIndex* index, Query* query) except -1 nogil:
    cdef double reach = _reach(index.features, query, query.farthest)
    cdef int size_class = ilogb(reach) // 3 if reach < largest_feature() else NO_RADIUS if _norm(query) else NO_BOUND
    cdef bint has_bands = query.form == BAND
    cdef size_t i
    for i in range(index.trees.size()):
        if index.trees[i].size_class == size_class and index.trees[i].has_bands == has_bands:
            return i
    index.trees.push_back(QueryTree(size_class, has_bands, NO_NODE))
    return index.trees.size() - 1


cdef int index_all(QueryIndex* index, vector[Query]& queries) except -1 nogil:
    cdef vector[Entries] by_tree
    cdef size_t i, tree
    cdef int width = _first_of_pivot(index.features) + _pivot_width(index.features)
    reset_forest(&index.forest, index.features.places.width, width)
    adapt(&index.forest.leaf_of, queries.size(), queries.size())
    index.values.resize(index.forest.features)
    index.trees.clear()
    for i in range(queries.size()):
        if queries[i].form != UNUSED:
            tree = _tree_for(index, &queries[i])
            by_tree.resize(index.trees.size())
            _list_entry(index, &queries[i], i, &by_tree[tree])
    for i in range(index.trees.size()):
        index.trees[i].root = build_tree(&index.forest, by_tree[i])
    return 0


cdef int _list_entry(QueryIndex* index, Query* query, int32_t number, Entries* entries) except -1 nogil:
    _describe(index, query)
    entries.ids.push_back(number)
    entries.bits.push_back(~needed_bits(index.features, query))
    entries.features.insert(entries.features.end(), index.values.begin(), index.values.end())
    return 0


cdef int index_query(QueryIndex* index, Query* query, int32_t number) except -1 nogil:
    cdef int32_t tree = _tree_for(index, query)
    cdef uint64_t bits = ~needed_bits(index.features, query)
    _describe(index, query)
    return insert_entry(&index.forest, &index.trees[tree].root, number, index.values.data(), bits)


cdef size_t _tree_of(QueryIndex* index, int32_t number) noexcept nogil:
    cdef node_t root = root_above(&index.forest, number)
    cdef size_t tree = 0
    while index.trees[tree].root != root:
        tree += 1
    return tree


cdef int unindex_query(QueryIndex* index, int32_t number) except -1 nogil:
    return erase_entry(&index.forest, &index.trees[_tree_of(index, number)].root, number)


cdef int follow_buffer(QueryIndex* index, Query* query, int32_t number) except -1 nogil:
    cdef float* values = index.values.data()
    if query.form == RANKED:
        values[0] = _bias(index.features, query, buffer_of(query, index.group))
        set_features(&index.forest, number, index.forest.axes + BIAS, 1, values)
    else:
        _describe_pivot(index, query, values)
        set_features(&index.forest, number, _first_of_pivot(index.features), _pivot_width(index.features), values)
    return 0


cdef int check_index(QueryIndex* index, vector[Query]& queries) except -1:
    cdef vector[Entries] by_tree
    cdef size_t i
    by_tree.resize(index.trees.size())
    for i in range(queries.size()):
        if queries[i].form != UNUSED:
            _list_entry(index, &queries[i], i, &by_tree[_tree_of(index, i)])
    for i in range(index.trees.size()):
        check_tree(&index.forest, index.trees[i].root, by_tree[i])
    return 0


# Searching


cdef int find_queries(QueryIndex* index, slot_t slot, vector[Hit]& hits) except -1 nogil:
    cdef uint64_t absent = ~describe_row(index.features, slot, index.values.data())
    cdef bint is_tame = _settle_missing(index.features, index.values.data() + index.forest.axes)
    _search_trees(index, slot, absent, is_tame, False, hits)
    return _search_trees(index, slot, absent, is_tame, True, hits)


cdef inline int _search_trees(
    QueryIndex* index, slot_t slot, uint64_t absent, bint is_tame, bint has_bands, vector[Hit]& hits
) except -1 nogil:
    """Search the trees of one kind level by level, so that the cache misses of a level's nodes overlap."""
    cdef const Node* node
    cdef uint32_t lanes
    cdef int32_t id
    cdef size_t i
    index.nodes.clear()
    for i in range(index.trees.size()):
        if index.trees[i].root != NO_NODE and index.trees[i].has_bands == has_bands:
            index.nodes.push_back(index.trees[i].root)
    i = 0
    while i < index.nodes.size():
        node, i = node_at(&index.forest, index.nodes[i]), i + 1
        lanes = _passing_lanes(index, node, absent, is_tame, has_bands)
        while lanes:
            id, lanes = node.ids[trailing_zeros(lanes)], lanes & lanes - 1
            if node.is_leaf:
                hits.push_back(Hit(id, slot))
            else:
                index.nodes.push_back(id)
                prefetch_node(&index.forest, id, min(index.forest.features, <int>PREFETCHED_FEATURES))
    return 0


cdef inline bint _settle_missing(const Features* features, float* values) noexcept nogil:
    """Replace a row's missing values by ones that pass the queries that ignore them. Say if its score can be tested."""
    cdef bint is_tame = True
    cdef size_t j
    for j in range(features.weighed.size()):
        values[j] = 0 if isnan(values[j]) else values[j]
        is_tame &= fabs(values[j]) <= largest_feature()
    values += features.weighed.size()
    for j in range(features.bounded.size()):
        values[j] = -INFINITY if isnan(values[j]) else values[j]
    return is_tame


cdef inline uint32_t _passing_lanes(
    QueryIndex* index, const Node* node, uint64_t absent, bint is_tame, bint has_bands
) noexcept nogil:
    cdef const RForest* forest = &index.forest
    cdef const float* row = index.values.data()
    cdef int j, at, weighed = index.features.weighed.size()
    cdef FloatLanes gaps = squared_gaps(forest, node, row)
    cdef IntLanes passes = at_most(gaps, load_floats(highs(forest, node, forest.axes + SQUARED_RADIUS)))
    cdef float value
    passes = both(passes, have_bits(node, absent))
    if not node.used & lane_bits(passes):
        return 0
    if is_tame and not has_bands:
        passes = both(passes, _reach_threshold(index, node, gaps))
    for j in range(<int>index.features.bounded.size()):
        at, value = forest.axes + FIRST_WEIGHT + weighed + 2 * j, row[forest.axes + weighed + j]
        passes = both(passes, overlap(lows(node, at), highs(forest, node, at + 1), value, value))
    cdef uint32_t lanes = node.used & lane_bits(passes)
    return lanes & _reach_pivot(index, node, gaps) if has_bands else lanes


cdef inline uint32_t _reach_pivot(QueryIndex* index, const Node* node, FloatLanes gaps) noexcept nogil:
    cdef int j, at = _first_of_pivot(index.features)
    cdef uint32_t lanes = lane_bits(at_most(gaps, load_floats(highs(&index.forest, node, at))))
    cdef FloatLanes value
    for j in range(<int>index.features.weighed.size()):
        value = all_floats(index.values[index.forest.axes + j])
        lanes |= lane_bits(at_most(value, load_floats(highs(&index.forest, node, at + 1 + 2 * j))))
        lanes |= lane_bits(at_most(load_floats(lows(node, at + 2 + 2 * j)), value))
    return lanes


cdef inline IntLanes _reach_threshold(QueryIndex* index, const Node* node, FloatLanes gaps) noexcept nogil:
    cdef int j, at, axes = index.forest.axes
    cdef FloatLanes term, zero = all_floats(0), margin = all_floats(relative_margin(index.features))
    cdef FloatLanes slack = load_floats(highs(&index.forest, node, axes + BIAS))
    cdef float value
    for j in range(<int>index.features.weighed.size()):
        at, value = axes + FIRST_WEIGHT + j, index.values[axes + j]
        term = times(load_floats(lows(node, at) if value < 0 else highs(&index.forest, node, at)), all_floats(value))
        slack = sum_of(slack, sum_of(term, times(margin, greater(term, minus(zero, term)))))
    term = times(load_floats(lows(node, axes + SQUARED_NEARNESS)), gaps)
    return both(at_most(zero, slack), at_most(term, times(slack, slack)))
