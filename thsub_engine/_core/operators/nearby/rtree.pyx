"""Builds and edits the trees that rtree.pxd describes. An edit touches one path, so none makes a pause."""

from libc.math cimport INFINITY, isnan
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.algorithm cimport nth_element
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.simd cimport LANES, FloatLanes, all_floats, at_most, lane_bits, load_floats, store_floats
from thsub_engine._core.util.slot_map cimport entry, erase, forget_all, insert
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 32         # entries by which a built tree's split is chosen
    EDITS_TO_TIGHTEN = 8  # a leaf's bounds are measured again after so many

ctypedef pair[float, int32_t] Keyed  # a sort key, and an entry's position or a lane


cdef inline int _capacity() noexcept nogil:
    return sized(LANES, 4)


cdef inline int _built_fill() noexcept nogil:
    """The lanes that a built node uses, which leaves room for some inserts."""
    return sized(13, 3)


cdef inline int _count(const Node* node) noexcept nogil:
    cdef int lane, count = 0
    for lane in range(LANES):
        count += node.used >> lane & 1
    return count


cdef inline int _lane_of(const Node* node, int32_t id) noexcept nogil:
    cdef uint32_t rest = node.used
    while rest & rest - 1 and node.ids[trailing_zeros(rest)] != id:
        rest &= rest - 1
    return trailing_zeros(rest)


cdef inline void _set_bits(Node* node, int lane, uint64_t bits) noexcept nogil:
    node.low_bits[lane], node.high_bits[lane] = <uint32_t>bits, bits >> 32


cdef void reset_forest(RForest* forest, int axes, int features) noexcept nogil:
    forest.cells.release()
    forest.axes, forest.features, forest.leaf_of.words = axes, features, 1
    forest.first_free[0] = forest.first_free[1] = NO_NODE
    forget_all(&forest.leaf_of)


cdef node_t _new_node(RForest* forest, bint is_leaf) except -1 nogil:
    """Make an empty node. It may move all the others."""
    cdef node_t number = forest.first_free[is_leaf]
    if number == NO_NODE:
        number = forest.cells.size() // LANES
        forest.cells.resize(forest.cells.size() + LANES * (HEADER_LINES + forest.features * (2 - is_leaf)))
    else:
        forest.first_free[is_leaf] = node_at(forest, number).parent
    cdef Node* node = node_at(forest, number)
    node.parent, node.used, node.edits, node.is_leaf = NO_NODE, 0, 0, is_leaf
    return number


cdef inline void _free_node(RForest* forest, node_t number) noexcept nogil:
    cdef Node* node = node_at(forest, number)
    node.parent, forest.first_free[node.is_leaf] = forest.first_free[node.is_leaf], number


cdef inline int _take_lane(Node* node, int32_t id) noexcept nogil:
    cdef int lane = trailing_zeros(~node.used)
    node.used |= 1U << lane
    node.ids[lane] = id
    return lane


cdef int _put_entry(RForest* forest, node_t leaf, int32_t id, const float* features, uint64_t bits) except -1 nogil:
    insert(&forest.leaf_of, id)[0] = leaf
    cdef Node* node = node_at(forest, leaf)
    cdef int feature, lane = _take_lane(node, id)
    for feature in range(forest.features):
        lows(node, feature)[lane] = features[feature]
    _set_bits(node, lane, bits)
    return 0


cdef void _put_child(RForest* forest, node_t parent, node_t child) noexcept nogil:
    _take_lane(node_at(forest, parent), child)
    node_at(forest, child).parent = parent
    _measure(forest, child)


cdef void _measure(RForest* forest, node_t number) noexcept nogil:
    """Make a node's bounds in its parent as tight as its own lanes allow."""
    cdef Node* node = node_at(forest, number)
    cdef Node* parent = node_at(forest, node.parent)
    cdef int feature, lane, own = _lane_of(parent, number)
    cdef float least, most
    cdef uint64_t bits = 0
    cdef uint32_t rest
    for feature in range(forest.features):
        least, most, rest = INFINITY, -INFINITY, node.used
        while rest:
            lane, rest = trailing_zeros(rest), rest & rest - 1
            least = lows(node, feature)[lane] if lows(node, feature)[lane] < least else least
            most = highs(forest, node, feature)[lane] if highs(forest, node, feature)[lane] > most else most
        lows(parent, feature)[own], highs(forest, parent, feature)[own] = least, most
    for lane in range(LANES):
        bits |= bits_at(node, lane) if node.used >> lane & 1 else 0
    _set_bits(parent, own, bits)
    node.edits = 0


cdef void _tighten(RForest* forest, node_t number) noexcept nogil:
    while node_at(forest, number).parent != NO_NODE:
        _measure(forest, number)
        number = node_at(forest, number).parent


cdef inline void _count_edit(RForest* forest, node_t leaf) noexcept nogil:
    cdef Node* node = node_at(forest, leaf)
    node.edits += node.parent != NO_NODE
    if node.edits >= sized(EDITS_TO_TIGHTEN, 2):
        _tighten(forest, leaf)


cdef inline bint _widen(RForest* forest, Node* node, int lane, int feature, float value) noexcept nogil:
    """Make an inner node's lane take in a value, and return whether that changed it."""
    cdef float* low = lows(node, feature) + lane
    cdef float* high = highs(forest, node, feature) + lane
    if not (value < low[0] or value > high[0]):
        return False
    low[0], high[0] = min(low[0], value), max(high[0], value)
    return True


# Building


cdef node_t build_tree(RForest* forest, Entries& entries) except -2 nogil:
    cdef vector[Keyed] order
    cdef size_t i
    order.resize(entries.ids.size())
    for i in range(order.size()):
        order[i].second = i
    return NO_NODE if order.empty() else _build(forest, entries, order.data(), order.size())


cdef node_t _build(RForest* forest, Entries& entries, Keyed* order, Py_ssize_t count) except -1 nogil:
    cdef node_t number = _new_node(forest, count <= _built_fill())
    cdef Py_ssize_t i, at, under_each = _built_fill()
    if count <= _built_fill():
        for i in range(count):
            at = order[i].second
            _put_entry(forest, number, entries.ids[at], &entries.features[at * forest.features], entries.bits[at])
        return number
    while under_each * _built_fill() < count:
        under_each *= _built_fill()
    _build_children(forest, entries, order, count, (count + under_each - 1) // under_each, number)
    return number


cdef int _build_children(
    RForest* forest, Entries& entries, Keyed* order, Py_ssize_t count, Py_ssize_t children, node_t parent
) except -1 nogil:
    """Share the entries evenly among so many new children, by cuts across their widest axis."""
    cdef Py_ssize_t first = count * (children // 2) // children
    cdef node_t child
    if children == 1:
        child = _build(forest, entries, order, count)
        _put_child(forest, parent, child)
        return 0
    _cut(forest, entries.features.data(), forest.features, 1, order, count, first)
    _build_children(forest, entries, order, first, children // 2, parent)
    return _build_children(forest, entries, order + first, count - first, children - children // 2, parent)


cdef void _cut(
    RForest* forest, const float* values, Py_ssize_t by_entry, Py_ssize_t by_feature, Keyed* order, Py_ssize_t count,
    Py_ssize_t first,
) noexcept nogil:
    """Bring to the front the `first` entries along the widest axis, or at one place, along a feature that varies."""
    cdef Py_ssize_t i, feature, widest = 0
    cdef float value, least, most, width = 0
    for feature in range(forest.features):
        if feature >= forest.axes and width > 0:
            break
        least, most, i = INFINITY, -INFINITY, 0
        while i < count:
            value = values[order[i].second * by_entry + feature * by_feature]
            least, most, i = min(least, value), max(most, value), i + 1 + count // SAMPLE
        if most - least > width:
            widest, width = feature, most - least
    for i in range(count):
        value = values[order[i].second * by_entry + widest * by_feature]
        order[i].first = 0 if isnan(value) else value
    nth_element(order, order + first, order + count)


cdef node_t root_above(RForest* forest, int32_t id) noexcept nogil:
    cdef node_t number = entry(&forest.leaf_of, id)[0]
    while node_at(forest, number).parent != NO_NODE:
        number = node_at(forest, number).parent
    return number


cdef void drop_tree(RForest* forest, node_t root) noexcept nogil:
    if root == NO_NODE:
        return
    cdef Node* node = node_at(forest, root)
    cdef int lane
    for lane in range(LANES):
        if node.used >> lane & 1 and node.is_leaf:
            erase(&forest.leaf_of, node.ids[lane])
        elif node.used >> lane & 1:
            drop_tree(forest, node.ids[lane])
    _free_node(forest, root)


cdef int list_ids(RForest* forest, node_t root, vector[slot_t]& ids) except -1 nogil:
    if root == NO_NODE:
        return 0
    cdef Node* node = node_at(forest, root)
    cdef int lane
    for lane in range(LANES):
        if node.used >> lane & 1 and node.is_leaf:
            ids.push_back(node.ids[lane])
        elif node.used >> lane & 1:
            list_ids(forest, node.ids[lane], ids)
    return 0


# Editing


cdef int insert_entry(RForest* forest, node_t* root, int32_t id, const float* features, uint64_t bits) except -1 nogil:
    if root[0] == NO_NODE:
        root[0] = _new_node(forest, True)
    cdef node_t leaf = _descend(forest, root[0], features, bits)
    while _is_full(node_at(forest, leaf)):
        _split(forest, root, leaf)
        leaf = _descend(forest, root[0], features, bits)
    return _put_entry(forest, leaf, id, features, bits)


cdef inline bint _is_full(const Node* node) noexcept nogil:
    return node.used == (1U << _capacity()) - 1


cdef node_t _descend(RForest* forest, node_t number, const float* features, uint64_t bits) noexcept nogil:
    """Find the leaf for a new entry, and widen the lanes on the way."""
    cdef Node* node = node_at(forest, number)
    cdef int feature, lane
    while not node.is_leaf:
        lane = _nearest_lane(forest, node, features)
        number = node.ids[lane]
        prefetch_node(forest, number, forest.features)
        for feature in range(forest.features):
            _widen(forest, node, lane, feature, features[feature])
        _set_bits(node, lane, bits_at(node, lane) | bits)
        node = node_at(forest, number)
    return number


cdef inline int _nearest_lane(RForest* forest, const Node* node, const float* point) noexcept nogil:
    """The lane whose box is nearest to a point. Of several that hold it, the smallest, so that large ones drain."""
    cdef float gaps[LANES]
    cdef uint32_t rest = node.used
    cdef int lane, best = trailing_zeros(rest)
    store_floats(gaps, squared_gaps(forest, node, point))
    rest &= rest - 1
    while rest:
        lane, rest = trailing_zeros(rest), rest & rest - 1
        if gaps[lane] == gaps[best] and _girth(forest, node, lane) < _girth(forest, node, best):
            best = lane
        best = lane if gaps[lane] < gaps[best] else best
    return best


cdef inline float _girth(RForest* forest, const Node* node, int lane) noexcept nogil:
    cdef float total = 0
    cdef int axis
    for axis in range(forest.axes):
        total += highs(forest, node, axis)[lane] - lows(node, axis)[lane]
    return total


cdef int _split(RForest* forest, node_t* root, node_t number) except -1 nogil:
    """Move half of a full node's lanes to a new one beside it."""
    cdef Keyed order[LANES]
    cdef int i
    if node_at(forest, number).parent == NO_NODE:
        root[0] = _new_node(forest, False)
        _put_child(forest, root[0], number)
    elif _is_full(node_at(forest, node_at(forest, number).parent)):
        _split(forest, root, node_at(forest, number).parent)
    cdef node_t sibling = _new_node(forest, node_at(forest, number).is_leaf)
    cdef Node* node = node_at(forest, number)
    for i in range(_capacity()):
        order[i].second = i
    _cut(forest, lows(node, 0), 1, LANES, order, _capacity(), _capacity() // 2)
    for i in range(_capacity() // 2):
        _move_lane(forest, node, order[i].second, sibling)
    _measure(forest, number)
    _put_child(forest, node.parent, sibling)
    return 0


cdef void _move_lane(RForest* forest, Node* source, int lane, node_t number) noexcept nogil:
    cdef Node* target = node_at(forest, number)
    cdef int line, own = _take_lane(target, source.ids[lane])
    for line in range(forest.features * (2 - source.is_leaf)):
        lows(target, line)[own] = lows(source, line)[lane]
    _set_bits(target, own, bits_at(source, lane))
    source.used &= ~(1U << lane)
    if source.is_leaf:
        entry(&forest.leaf_of, source.ids[lane])[0] = number
    else:
        node_at(forest, source.ids[lane]).parent = number


cdef int erase_entry(RForest* forest, node_t* root, int32_t id) except -1 nogil:
    cdef node_t leaf = entry(&forest.leaf_of, id)[0]
    cdef Node* node = node_at(forest, leaf)
    erase(&forest.leaf_of, id)
    node.used &= ~(1U << _lane_of(node, id))
    if _count(node) < (1 if node.parent == NO_NODE else sized(4, 2)):
        return _dissolve(forest, root, leaf)
    _count_edit(forest, leaf)
    return 0


cdef int _dissolve(RForest* forest, node_t* root, node_t leaf) except -1 nogil:
    """Take out a leaf that is nearly empty, and insert its entries again."""
    cdef Node* node = node_at(forest, leaf)
    cdef Entries left
    cdef int feature, lane
    cdef size_t i
    for lane in range(LANES):
        if node.used >> lane & 1:
            left.ids.push_back(node.ids[lane])
            left.bits.push_back(bits_at(node, lane))
            for feature in range(forest.features):
                left.features.push_back(lows(node, feature)[lane])
            erase(&forest.leaf_of, node.ids[lane])
    _detach(forest, root, leaf)
    for i in range(left.ids.size()):
        insert_entry(forest, root, left.ids[i], &left.features[i * forest.features], left.bits[i])
    return 0


cdef void _detach(RForest* forest, node_t* root, node_t number) noexcept nogil:
    """Free a node. If that leaves its parent one child, the child takes the parent's place."""
    cdef node_t above = node_at(forest, number).parent
    _free_node(forest, number)
    if above == NO_NODE:
        root[0] = NO_NODE
        return
    cdef Node* parent = node_at(forest, above)
    parent.used &= ~(1U << _lane_of(parent, number))
    if _count(parent) > 1:
        _tighten(forest, above)
        return
    cdef node_t child = parent.ids[trailing_zeros(parent.used)]
    node_at(forest, child).parent = parent.parent
    if parent.parent == NO_NODE:
        root[0] = child
    else:
        node_at(forest, parent.parent).ids[_lane_of(node_at(forest, parent.parent), above)] = child
    _free_node(forest, above)
    _tighten(forest, child)


cdef bint replace_entry(RForest* forest, int32_t old, int32_t id, const float* features, uint64_t bits) except -1 nogil:
    cdef node_t leaf = entry(&forest.leaf_of, old)[0]
    cdef Node* node = node_at(forest, leaf)
    cdef int feature, lane = _lane_of(node, old)
    for feature in range(forest.axes):
        if lows(node, feature)[lane] != features[feature]:
            return False
    insert(&forest.leaf_of, id)[0] = leaf
    erase(&forest.leaf_of, old)
    node.ids[lane] = id
    for feature in range(forest.axes, forest.features):
        _write_feature(forest, leaf, lane, feature, features[feature])
    if bits != bits_at(node, lane):
        _set_bits(node, lane, bits)
        _tighten(forest, leaf)
    _count_edit(forest, leaf)
    return True


cdef void set_features(RForest* forest, int32_t id, int first, int count, const float* values) noexcept nogil:
    cdef node_t leaf = entry(&forest.leaf_of, id)[0]
    cdef int i, lane = _lane_of(node_at(forest, leaf), id)
    cdef bint has_changed = False
    for i in range(count):
        if lows(node_at(forest, leaf), first + i)[lane] != values[i]:
            _write_feature(forest, leaf, lane, first + i, values[i])
            has_changed = True
    if has_changed:
        _count_edit(forest, leaf)


cdef inline void _write_feature(RForest* forest, node_t number, int lane, int feature, float value) noexcept nogil:
    """Write to a leaf's lane, and widen the lanes above, unless another entry of the leaf shows that they hold it."""
    cdef Node* node = node_at(forest, number)
    cdef FloatLanes old = load_floats(lows(node, feature)), new = all_floats(value)
    cdef Node* parent
    lows(node, feature)[lane] = value
    if node.used & lane_bits(at_most(old, new)) and node.used & lane_bits(at_most(new, old)):
        return
    while node.parent != NO_NODE:
        parent = node_at(forest, node.parent)
        if not _widen(forest, parent, _lane_of(parent, number), feature, value):
            break
        number, node = node.parent, parent


# Checking


cdef int check_tree(RForest* forest, node_t root, Entries& entries) except -1:
    cdef vector[slot_t] ids
    cdef size_t i
    list_ids(forest, root, ids)
    assert sorted(ids) == sorted(entries.ids), "a tree has lost or kept an entry"
    for i in range(entries.ids.size()):
        _check_path(forest, root, entries.ids[i], &entries.features[i * forest.features], entries.bits[i])
    return 0


cdef int _check_path(RForest* forest, node_t root, int32_t id, const float* features, uint64_t bits) except -1:
    cdef node_t number = entry(&forest.leaf_of, id)[0]
    cdef Node* node
    cdef int feature, lane
    while number != NO_NODE:
        node = node_at(forest, number)
        lane = _lane_of(node, id)
        assert node.ids[lane] == id, "a link is broken"
        assert not bits & ~bits_at(node, lane), "a lane lacks a bit"
        for feature in range(forest.features):
            if not isnan(features[feature]):
                assert lows(node, feature)[lane] <= features[feature] <= highs(forest, node, feature)[lane], "a bound"
        id, number = number, node.parent
    assert id == root, "an entry is in another tree"
    return 0
