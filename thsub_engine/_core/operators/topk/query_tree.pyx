"""A balanced tree of points, one for each query, that keeps like points together.

A point is some float features and a bit mask. A branch has sixteen lanes, laid out for vector instructions. A leaf's
lane is a point; any other lane holds the maximum of each feature, and the union of the masks, of the points under it.
Each edit costs O(log n). What the features mean is the business of `screen.pyx`.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libcpp.algorithm cimport fill_n, min_element, nth_element, sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.lanes cimport LANES
from thsub_engine._core.operators.topk.roster cimport seat_t
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 32     # points from which a split is chosen
    FAR = 8         # in grouping points, features count as no further from zero than this

ctypedef pair[float, int32_t] Keyed


cdef struct Points:
    const float* features
    Py_ssize_t point_stride
    Py_ssize_t feature_stride
    const uint64_t* masks


cdef int build_tree(QueryTree* tree, const float* points, const uint64_t* masks, Py_ssize_t count) except -1 nogil:
    """Replace the tree by a packed one of these points, whose seats are their positions."""
    cdef Points source = Points(points, tree.width, 1, masks)
    cdef vector[Keyed] order
    cdef Py_ssize_t seat, reach = 1
    for seat in range(count):
        order.push_back(Keyed(0, seat))
    while reach * _fanout() < count:
        reach *= _fanout()
    tree.branches.clear()
    tree.features.clear()
    tree.unused.clear()
    tree.homes.resize(count)
    tree.root = _new_branch(tree, reach == 1)
    return _fill(tree, tree.root, &source, order.data(), count, reach)


cdef int add_point(QueryTree* tree, const float* point, uint64_t mask) except -1 nogil:
    """Add a point for the next seat."""
    cdef float growth[LANES]
    cdef int32_t lane, branch = tree.root
    if tree.branches[branch].count == _fanout():
        tree.root = _new_branch(tree, False)
        _adopt(tree, tree.root, branch)
        branch = tree.root
    while not tree.branches[branch].is_leaf:
        _measure_growth(tree, branch, point, growth)
        lane = min_element(&growth[0], &growth[0] + tree.branches[branch].count) - &growth[0]
        if tree.branches[tree.branches[branch].links[lane]].count == _fanout():
            _split(tree, tree.branches[branch].links[lane])
            _measure_growth(tree, branch, point, growth)
            if growth[tree.branches[branch].count - 1] < growth[lane]:  # only the two halves are sure to have room
                lane = tree.branches[branch].count - 1
        branch = tree.branches[branch].links[lane]
    tree.homes.push_back(NO_BRANCH)
    _append(tree, branch, tree.homes.size() - 1, point, 1, mask)
    _summarise_upward(tree, branch)
    return 0


cdef void remove_point(QueryTree* tree, seat_t seat) noexcept nogil:
    """Drop a point, which must not be the only one. The last point takes its seat."""
    cdef int32_t home = tree.homes[seat]
    _vacate(tree, home)
    while tree.branches[home // LANES].count == 0:
        tree.unused.push_back(home // LANES)  # `_new_branch` made room
        home = tree.branches[home // LANES].home
        _vacate(tree, home)
    _summarise_upward(tree, home // LANES)
    if <size_t>seat + 1 < tree.homes.size():
        _link(tree, tree.homes.back(), seat)
    tree.homes.pop_back()


cdef void set_feature(QueryTree* tree, seat_t seat, Py_ssize_t feature, float value) noexcept nogil:
    cdef int32_t home = tree.homes[seat]
    cdef float* lanes
    while home != NO_BRANCH:
        lanes = lanes_of(tree, home // LANES, feature)
        if lanes[home % LANES] == value:
            return
        lanes[home % LANES] = value
        value = _greatest(lanes)
        home = tree.branches[home // LANES].home


cdef int check_query_tree(QueryTree* tree) except -1:
    assert tree.branches[tree.root].home == NO_BRANCH, "the root has a parent"
    assert _check(tree, tree.root) == <Py_ssize_t>tree.homes.size(), "the tree lacks a query"
    return 0


cdef inline Py_ssize_t _fanout() noexcept nogil:
    return sized(LANES, 4)


cdef inline float _near(float feature) noexcept nogil:
    return min(max(feature, <float>-FAR), <float>FAR)


cdef inline float _greatest(const float* lanes) noexcept nogil:
    cdef float greatest = lanes[0]
    cdef int lane
    for lane in range(1, LANES):
        greatest = max(greatest, lanes[lane])
    return greatest


cdef uint64_t _union(const Branch* branch) noexcept nogil:
    cdef uint64_t mask = 0
    cdef int lane
    for lane in range(branch.count):
        mask |= branch.masks[lane]
    return mask


cdef int32_t _new_branch(QueryTree* tree, bint is_leaf) except -1 nogil:
    cdef int32_t branch = tree.branches.size()
    if tree.unused.empty():
        tree.features.resize((branch + 1) * tree.width)
        fill_n(lanes_of(tree, branch, 0), tree.width * LANES, <float>-INFINITY)
        tree.branches.resize(branch + 1)
        tree.unused.reserve(tree.branches.capacity())
    else:
        branch = tree.unused.back()
        tree.unused.pop_back()
    tree.branches[branch].is_leaf, tree.branches[branch].home = is_leaf, NO_BRANCH
    return branch


cdef inline void _link(QueryTree* tree, int32_t home, int32_t link) noexcept nogil:
    cdef Branch* branch = &tree.branches[home // LANES]
    branch.links[home % LANES] = link
    if branch.is_leaf:
        tree.homes[link] = home
    else:
        tree.branches[link].home = home


cdef void _write(QueryTree* tree, int32_t home, const float* features, Py_ssize_t stride, uint64_t mask) noexcept nogil:
    cdef Py_ssize_t feature
    for feature in range(tree.width):
        lanes_of(tree, home // LANES, feature)[home % LANES] = features[feature * stride]
    tree.branches[home // LANES].masks[home % LANES] = mask


cdef inline int32_t _claim(QueryTree* tree, int32_t branch, int32_t link) noexcept nogil:
    cdef int32_t home = branch * LANES + tree.branches[branch].count
    tree.branches[branch].count += 1
    _link(tree, home, link)
    return home


cdef void _append(
    QueryTree* tree, int32_t branch, int32_t link, const float* features, Py_ssize_t stride, uint64_t mask
) noexcept nogil:
    _write(tree, _claim(tree, branch, link), features, stride, mask)


cdef void _adopt(QueryTree* tree, int32_t parent, int32_t child) noexcept nogil:
    _claim(tree, parent, child)
    _summarise(tree, child)


cdef void _vacate(QueryTree* tree, int32_t home) noexcept nogil:
    """Free a lane. The branch's last lane moves into it."""
    cdef Branch* branch = &tree.branches[home // LANES]
    cdef int32_t last = branch.count - 1
    cdef Py_ssize_t feature
    if home % LANES != last:
        _write(tree, home, lanes_of(tree, home // LANES, 0) + last, LANES, branch.masks[last])
        _link(tree, home, branch.links[last])
    for feature in range(tree.width):
        lanes_of(tree, home // LANES, feature)[last] = -INFINITY
    branch.count = last


cdef void _summarise(QueryTree* tree, int32_t branch) noexcept nogil:
    """Bring up to date the lane that stands for a branch."""
    cdef int32_t home = tree.branches[branch].home
    cdef Py_ssize_t feature
    for feature in range(tree.width):
        lanes_of(tree, home // LANES, feature)[home % LANES] = _greatest(lanes_of(tree, branch, feature))
    tree.branches[home // LANES].masks[home % LANES] = _union(&tree.branches[branch])


cdef void _summarise_upward(QueryTree* tree, int32_t branch) noexcept nogil:
    while branch != tree.root:
        _summarise(tree, branch)
        branch = tree.branches[branch].home // LANES


cdef void _measure_growth(QueryTree* tree, int32_t branch, const float* point, float* growth) noexcept nogil:
    """By how much each lane would have to rise to cover the point."""
    cdef const float* lanes
    cdef float gap
    cdef Py_ssize_t feature, lane
    for lane in range(LANES):
        growth[lane] = 0
    for feature in range(tree.width):
        lanes = lanes_of(tree, branch, feature)
        for lane in range(LANES):
            gap = _near(point[feature]) - _near(lanes[lane])
            growth[lane] += max(gap, gap * <float>-0.0625)  # room to spare matters less than growth


cdef int _split(QueryTree* tree, int32_t branch) except -1 nogil:
    """Move half of a full branch to a new sibling. Their parent must have a free lane."""
    cdef int32_t sibling = _new_branch(tree, tree.branches[branch].is_leaf)
    cdef Branch* full = &tree.branches[branch]
    cdef Points source = Points(lanes_of(tree, branch, 0), 1, LANES, &full.masks[0])
    cdef Keyed order[LANES]
    cdef int32_t moving[LANES]
    cdef int32_t i, lane, half = full.count // 2
    for lane in range(full.count):
        order[lane].second = lane
    _divide(&source, tree.width, order, full.count, half)
    for i in range(half):
        moving[i] = order[i].second
    sort(&moving[0], &moving[0] + half)
    for i in range(half - 1, -1, -1):  # from the last, so that `_vacate` moves only lanes that stay
        lane = moving[i]
        _append(tree, sibling, full.links[lane], source.features + lane, LANES, full.masks[lane])
        _vacate(tree, branch * LANES + lane)
    _summarise(tree, branch)
    _adopt(tree, full.home // LANES, sibling)
    return 0


cdef int _fill(
    QueryTree* tree, int32_t branch, const Points* source, Keyed* order, Py_ssize_t count, Py_ssize_t reach
) except -1 nogil:
    """Give a branch these points, at most `reach` under each lane."""
    cdef Py_ssize_t i, half
    cdef int32_t child, seat
    if reach == 1:
        for i in range(count):
            seat = order[i].second
            _append(tree, branch, seat, source.features + seat * tree.width, 1, source.masks[seat])
    elif count <= reach:
        child = _new_branch(tree, reach == _fanout())
        _fill(tree, child, source, order, count, reach // _fanout())
        _adopt(tree, branch, child)
    else:
        half = (count + reach - 1) // reach // 2 * reach
        _divide(source, tree.width, order, count, half)
        _fill(tree, branch, source, order, half, reach)
        _fill(tree, branch, source, order + half, count - half, reach)
    return 0


cdef void _divide(
    const Points* source, Py_ssize_t width, Keyed* order, Py_ssize_t count, Py_ssize_t half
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


cdef float _spread(const Points* source, Py_ssize_t feature, const Keyed* order, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, size = min(count, <Py_ssize_t>SAMPLE), stride = count // size
    cdef float value, total = 0, squares = 0, first = _near(_feature(source, order[0].second, feature))
    for i in range(size):
        value = _near(_feature(source, order[i * stride].second, feature)) - first
        total += value
        squares += value * value
    return squares - total * total / size


cdef inline float _feature(const Points* source, Py_ssize_t point, Py_ssize_t feature) noexcept nogil:
    return source.features[point * source.point_stride + feature * source.feature_stride]


cdef Py_ssize_t _check(QueryTree* tree, int32_t number) except -1:
    """Returns how many points are under the branch."""
    cdef const Branch* branch = &tree.branches[number]
    cdef Py_ssize_t lane, feature, points = 0
    cdef int32_t link
    assert 0 < branch.count <= _fanout(), "a branch is empty or overflows"
    for lane in range(branch.count):
        link = branch.links[lane]
        home = tree.homes[link] if branch.is_leaf else tree.branches[link].home
        assert home == number * LANES + lane, "a lane and its link disagree"
        if branch.is_leaf:
            points += 1
            continue
        for feature in range(tree.width):
            assert lanes_of(tree, number, feature)[lane] == _greatest(lanes_of(tree, link, feature)), "a stale feature"
        assert branch.masks[lane] == _union(&tree.branches[link]), "a stale mask"
        points += _check(tree, link)
    return points
