"""A balanced tree of points, one for each query, that keeps similar points together, as an R-tree does.

A point is some float features and a bit signature. A node has up to 16 children, one in each SIMD lane. A leaf's lane
holds a point. Any other lane holds the maximum of each feature, and the union of the signatures, of the points under
it. Each edit costs O(log n). query_index.pyx says what the features mean.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libcpp.algorithm cimport fill_n, min_element, nth_element, sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.query_set cimport qindex_t
from thsub_engine._core.util.simd cimport LANES
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 32     # points from which a split is chosen
    CLAMP = 8       # when points are grouped, a feature counts as no further from zero than this

ctypedef pair[float, int32_t] KeyedPoint  # (one feature, the point)


# Points to read, from an array or from the lanes of a node.
cdef struct PointView:
    const float* features
    Py_ssize_t point_stride     # in floats
    Py_ssize_t feature_stride
    const uint64_t* signatures


cdef int build_tree(QueryTree* tree, const float* points, const uint64_t* signatures, Py_ssize_t count) except -1 nogil:
    """Replace the tree by a packed one of these points, numbered by their positions."""
    cdef PointView source = PointView(points, tree.width, 1, signatures)
    cdef vector[KeyedPoint] order
    cdef Py_ssize_t q, span = 1
    for q in range(count):
        order.push_back(KeyedPoint(0, q))
    while span * _fanout() < count:
        span *= _fanout()
    tree.nodes.clear()
    tree.features.clear()
    tree.unused.clear()
    tree.leaf_lanes.resize(count)
    tree.root = _new_node(tree, span == 1)
    return _build_subtree(tree, tree.root, &source, order.data(), count, span)


cdef int add_point(QueryTree* tree, const float* point, uint64_t signature) except -1 nogil:
    """Add a point, with the next number, under the lanes that it enlarges least. Full nodes on the way are split."""
    cdef float growth[LANES]
    cdef int32_t lane, node = tree.root
    if tree.nodes[node].count == _fanout():
        tree.root = _new_node(tree, False)
        _attach(tree, tree.root, node)
        node = tree.root
    while not tree.nodes[node].is_leaf:
        _measure_growth(tree, node, point, growth)
        lane = min_element(&growth[0], &growth[0] + tree.nodes[node].count) - &growth[0]
        if tree.nodes[tree.nodes[node].links[lane]].count == _fanout():
            _split(tree, tree.nodes[node].links[lane])
            _measure_growth(tree, node, point, growth)
            if growth[tree.nodes[node].count - 1] < growth[lane]:  # only the two halves are sure to have room
                lane = tree.nodes[node].count - 1
        node = tree.nodes[node].links[lane]
    tree.leaf_lanes.push_back(NO_LANE)
    _append(tree, node, tree.leaf_lanes.size() - 1, point, 1, signature)
    _summarise_upward(tree, node)
    return 0


cdef void remove_point(QueryTree* tree, qindex_t q) noexcept nogil:
    """Drop a point, which must not be the only one. The last point takes its number."""
    cdef int32_t lane_id = tree.leaf_lanes[q]
    _free_lane(tree, lane_id)
    while tree.nodes[lane_id // LANES].count == 0:
        tree.unused.push_back(lane_id // LANES)  # `_new_node` made room
        lane_id = tree.nodes[lane_id // LANES].parent_lane
        _free_lane(tree, lane_id)
    _summarise_upward(tree, lane_id // LANES)
    if <size_t>q + 1 < tree.leaf_lanes.size():
        _link(tree, tree.leaf_lanes.back(), q)
    tree.leaf_lanes.pop_back()


cdef void set_feature(QueryTree* tree, qindex_t q, Py_ssize_t feature, float value) noexcept nogil:
    """Change one feature of a point, and the maxima above it."""
    cdef int32_t lane_id = tree.leaf_lanes[q]
    cdef float* lanes
    while lane_id != NO_LANE:
        lanes = lanes_of(tree, lane_id // LANES, feature)
        if lanes[lane_id % LANES] == value:
            return
        lanes[lane_id % LANES] = value
        value = _lane_max(lanes)
        lane_id = tree.nodes[lane_id // LANES].parent_lane


cdef int check_query_tree(QueryTree* tree) except -1:
    assert tree.nodes[tree.root].parent_lane == NO_LANE, "the root has a parent"
    assert _check(tree, tree.root) == <Py_ssize_t>tree.leaf_lanes.size(), "the tree lacks a query"
    return 0


cdef inline Py_ssize_t _fanout() noexcept nogil:
    return sized(LANES, 4)


cdef inline float _clamp(float feature) noexcept nogil:
    return min(max(feature, <float>-CLAMP), <float>CLAMP)


cdef inline float _lane_max(const float* lanes) noexcept nogil:
    cdef float greatest = lanes[0]
    cdef int lane
    for lane in range(1, LANES):
        greatest = max(greatest, lanes[lane])
    return greatest


cdef uint64_t _union(const QueryNode* node) noexcept nogil:
    cdef uint64_t signature = 0
    cdef int lane
    for lane in range(node.count):
        signature |= node.signatures[lane]
    return signature


cdef int32_t _new_node(QueryTree* tree, bint is_leaf) except -1 nogil:
    cdef int32_t node = tree.nodes.size()
    if tree.unused.empty():
        tree.features.resize((node + 1) * tree.width)
        fill_n(lanes_of(tree, node, 0), tree.width * LANES, <float>-INFINITY)
        tree.nodes.resize(node + 1)
        tree.unused.reserve(tree.nodes.capacity())
    else:
        node = tree.unused.back()
        tree.unused.pop_back()
    tree.nodes[node].is_leaf, tree.nodes[node].parent_lane = is_leaf, NO_LANE
    return node


cdef inline void _link(QueryTree* tree, int32_t lane_id, int32_t link) noexcept nogil:
    cdef QueryNode* node = &tree.nodes[lane_id // LANES]
    node.links[lane_id % LANES] = link
    if node.is_leaf:
        tree.leaf_lanes[link] = lane_id
    else:
        tree.nodes[link].parent_lane = lane_id


cdef void _write_lane(
    QueryTree* tree, int32_t lane_id, const float* features, Py_ssize_t stride, uint64_t signature
) noexcept nogil:
    cdef Py_ssize_t feature
    for feature in range(tree.width):
        lanes_of(tree, lane_id // LANES, feature)[lane_id % LANES] = features[feature * stride]
    tree.nodes[lane_id // LANES].signatures[lane_id % LANES] = signature


cdef inline int32_t _take_lane(QueryTree* tree, int32_t node, int32_t link) noexcept nogil:
    """Link a child to a node's next free lane, and return the lane's id."""
    cdef int32_t lane_id = node * LANES + tree.nodes[node].count
    tree.nodes[node].count += 1
    _link(tree, lane_id, link)
    return lane_id


cdef void _append(
    QueryTree* tree, int32_t node, int32_t link, const float* features, Py_ssize_t stride, uint64_t signature
) noexcept nogil:
    _write_lane(tree, _take_lane(tree, node, link), features, stride, signature)


cdef void _attach(QueryTree* tree, int32_t parent, int32_t child) noexcept nogil:
    _take_lane(tree, parent, child)
    _summarise(tree, child)


cdef void _free_lane(QueryTree* tree, int32_t lane_id) noexcept nogil:
    """Free a lane. The node's last lane moves into it."""
    cdef QueryNode* node = &tree.nodes[lane_id // LANES]
    cdef int32_t last = node.count - 1
    cdef Py_ssize_t feature
    if lane_id % LANES != last:
        _write_lane(tree, lane_id, lanes_of(tree, lane_id // LANES, 0) + last, LANES, node.signatures[last])
        _link(tree, lane_id, node.links[last])
    for feature in range(tree.width):
        lanes_of(tree, lane_id // LANES, feature)[last] = -INFINITY
    node.count = last


cdef void _summarise(QueryTree* tree, int32_t node) noexcept nogil:
    """Write a node's maxima and signature to its lane in its parent."""
    cdef int32_t lane_id = tree.nodes[node].parent_lane
    cdef Py_ssize_t feature
    for feature in range(tree.width):
        lanes_of(tree, lane_id // LANES, feature)[lane_id % LANES] = _lane_max(lanes_of(tree, node, feature))
    tree.nodes[lane_id // LANES].signatures[lane_id % LANES] = _union(&tree.nodes[node])


cdef void _summarise_upward(QueryTree* tree, int32_t node) noexcept nogil:
    while node != tree.root:
        _summarise(tree, node)
        node = tree.nodes[node].parent_lane // LANES


cdef void _measure_growth(QueryTree* tree, int32_t node, const float* point, float* growth) noexcept nogil:
    """Measure by how much each lane would have to rise to cover the point."""
    cdef const float* lanes
    cdef float gap
    cdef Py_ssize_t feature, lane
    for lane in range(LANES):
        growth[lane] = 0
    for feature in range(tree.width):
        lanes = lanes_of(tree, node, feature)
        for lane in range(LANES):
            gap = _clamp(point[feature]) - _clamp(lanes[lane])
            growth[lane] += max(gap, gap * <float>-0.0625)  # slack counts a sixteenth as much as growth


cdef int _split(QueryTree* tree, int32_t node) except -1 nogil:
    """Move half of a full node to a new sibling. Their parent must have a free lane."""
    cdef int32_t sibling = _new_node(tree, tree.nodes[node].is_leaf)
    cdef QueryNode* full = &tree.nodes[node]
    cdef PointView source = PointView(lanes_of(tree, node, 0), 1, LANES, &full.signatures[0])
    cdef KeyedPoint order[LANES]
    cdef int32_t moving[LANES]
    cdef int32_t i, lane, half = full.count // 2
    for lane in range(full.count):
        order[lane].second = lane
    _partition(&source, tree.width, order, full.count, half)
    for i in range(half):
        moving[i] = order[i].second
    sort(&moving[0], &moving[0] + half)
    for i in range(half - 1, -1, -1):  # from the last, so that `_free_lane` moves only lanes that stay
        lane = moving[i]
        _append(tree, sibling, full.links[lane], source.features + lane, LANES, full.signatures[lane])
        _free_lane(tree, node * LANES + lane)
    _summarise(tree, node)
    _attach(tree, full.parent_lane // LANES, sibling)
    return 0


cdef int _build_subtree(
    QueryTree* tree, int32_t node, const PointView* source, KeyedPoint* order, Py_ssize_t count, Py_ssize_t span
) except -1 nogil:
    """Give a node these points, at most `span` under each lane."""
    cdef Py_ssize_t i, half
    cdef int32_t child, q
    if span == 1:
        for i in range(count):
            q = order[i].second
            _append(tree, node, q, source.features + q * tree.width, 1, source.signatures[q])
    elif count <= span:
        child = _new_node(tree, span == _fanout())
        _build_subtree(tree, child, source, order, count, span // _fanout())
        _attach(tree, node, child)
    else:
        half = (count + span - 1) // span // 2 * span
        _partition(source, tree.width, order, count, half)
        _build_subtree(tree, node, source, order, half, span)
        _build_subtree(tree, node, source, order + half, count - half, span)
    return 0


cdef void _partition(
    const PointView* source, Py_ssize_t width, KeyedPoint* order, Py_ssize_t count, Py_ssize_t half
) noexcept nogil:
    """Bring to the front the `half` points that are least in the feature that varies most."""
    cdef Py_ssize_t i, feature, widest = 0
    cdef float spread, most = -1
    for feature in range(width):
        spread = _spread(source, feature, order, count)
        if spread > most:
            most, widest = spread, feature
    for i in range(count):
        order[i].first = _feature(source, order[i].second, widest)
    nth_element(order, order + half, order + count)


cdef float _spread(
    const PointView* source, Py_ssize_t feature, const KeyedPoint* order, Py_ssize_t count
) noexcept nogil:
    """The sum of squared deviations of a feature, in a sample of the points."""
    cdef Py_ssize_t i, size = min(count, <Py_ssize_t>SAMPLE), stride = count // size
    cdef float value, total = 0, squares = 0, first = _clamp(_feature(source, order[0].second, feature))
    for i in range(size):
        value = _clamp(_feature(source, order[i * stride].second, feature)) - first
        total += value
        squares += value * value
    return squares - total * total / size


cdef inline float _feature(const PointView* source, Py_ssize_t point, Py_ssize_t feature) noexcept nogil:
    return source.features[point * source.point_stride + feature * source.feature_stride]


cdef Py_ssize_t _check(QueryTree* tree, int32_t number) except -1:
    """Check a subtree, and count its points."""
    cdef const QueryNode* node = &tree.nodes[number]
    cdef Py_ssize_t lane, feature, points = 0
    cdef int32_t link
    assert 0 < node.count <= _fanout(), "a node is empty or overflows"
    for lane in range(node.count):
        link = node.links[lane]
        lane_id = tree.leaf_lanes[link] if node.is_leaf else tree.nodes[link].parent_lane
        assert lane_id == number * LANES + lane, "a lane and its link disagree"
        if node.is_leaf:
            points += 1
            continue
        for feature in range(tree.width):
            assert lanes_of(tree, number, feature)[lane] == _lane_max(lanes_of(tree, link, feature)), "a stale feature"
        assert node.signatures[lane] == _union(&tree.nodes[link]), "a stale signature"
        points += _check(tree, link)
    return points
