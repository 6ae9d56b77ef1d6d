"""Chooses skyline points that are spread over the front, by farthest-first traversal.

The points lie in Z-order under a binary tree of bounding boxes, so a choice visits only the points that may be nearer
to it than to any earlier choice. Distances are Euclidean, and kept as squares.
"""

from libc.math cimport INFINITY, isfinite, isinf
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, RowWithCount
from thsub_engine._core.pareto.ranks cimport RankedPoints, rank_points, sort_in_z_order
from thsub_engine._core.pareto.skyband cimport find_skyband_in
from thsub_engine._core.pareto.views cimport ArrayView, PointSubset, gather, points_of
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns
from thsub_engine._core.util.threads cimport check_interrupt
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    LEAF_POINTS = 32
    CHOSEN = -1         # in place of a distance


# Node 1 is the root, the children of node i are 2i and 2i + 1, and the second half of the nodes are the leaves.
cdef cppclass FrontTree:
    PointSubset front           # the distinct skyline points, scaled
    int width
    Py_ssize_t leaf_points
    vector[double] distances    # by point: to the nearest chosen point; one more, always CHOSEN, stands for no point
    vector[int32_t] farthest    # by node: its point with the greatest distance
    vector[double] lows         # by node and column: the bounding box, with `highs`
    vector[double] highs


cdef int find_representatives(ArrayView view, Py_ssize_t k, vector[int32_t]& rows) except -1 nogil:
    cdef FrontTree tree
    _find_distinct_front(view, tree.front)
    if tree.front.rows.empty():
        return 0
    tree.width = view.width
    _scale(tree.front, view.width)
    _build(&tree)
    cdef int32_t point = _nearest_to_ideal(&tree)
    for _ in range(min(k, <Py_ssize_t>tree.front.rows.size())):
        rows.push_back(tree.front.rows[point])
        tree.distances[point] = CHOSEN
        _update(&tree, 1, _values(&tree, point))
        point = tree.farthest[1]
        check_interrupt()
    return 0


cdef int _find_distinct_front(ArrayView view, PointSubset& front) except -1 nogil:
    """Set `front` to the skyline in Z-order, with only the first of equal rows."""
    cdef vector[RowWithCount] band
    cdef RankedPoints ranked
    cdef PointSubset skyline
    cdef int64_t tests = 0
    cdef Sorted order
    cdef size_t i
    find_skyband_in(view, 1, band, &tests)
    for i in range(band.size()):
        skyline.rows.push_back(band[i].row)
    gather(view, skyline)
    sort_by_all_columns(skyline.values.data(), band.size(), view.width, &order)
    skyline.rows.clear()
    for i in range(band.size()):
        if not order.tied[i]:
            skyline.rows.push_back(band[row_at(&order, i)].row)
    gather(view, skyline)
    rank_points(points_of(skyline, view.width), &ranked)
    sort_in_z_order(&ranked)
    for i in range(skyline.rows.size()):
        front.rows.push_back(skyline.rows[ranked.rows[i]])
    return gather(view, front)


cdef void _scale(PointSubset& front, int width) noexcept nogil:
    """Scale each column's finite values to 0-1, or to 0 if they are equal. The infinities become 0 and 1."""
    cdef double low, high, value, factor
    cdef double* column
    cdef size_t i
    cdef int j
    for j in range(width):
        column, low, high = front.values.data() + j, INFINITY, -INFINITY
        for i in range(front.rows.size()):
            if isfinite(column[i * width]):
                low, high = min(low, column[i * width]), max(high, column[i * width])
        factor = 0.5 if isinf(high - low) else 1  # so that the range does not overflow
        for i in range(front.rows.size()):
            value = column[i * width]
            if isinf(value) or low == high:
                column[i * width] = value == INFINITY
            else:
                column[i * width] = (value * factor - low * factor) / (high * factor - low * factor)


cdef int _build(FrontTree* tree) except -1 nogil:
    cdef Py_ssize_t point, node, at, count = tree.front.rows.size()
    cdef int j, width = tree.width
    tree.leaf_points = sized(LEAF_POINTS, 2)
    cdef Py_ssize_t leaves = 1LL << bit_length((count - 1) // tree.leaf_points)
    tree.distances.resize(count, INFINITY)
    tree.distances.push_back(CHOSEN)
    tree.farthest.resize(2 * leaves, count)
    tree.lows.resize(2 * leaves * width, INFINITY)
    tree.highs.resize(2 * leaves * width, -INFINITY)
    for point in range(count):
        node = leaves + point // tree.leaf_points
        tree.farthest[node] = point
        for j in range(width):
            at = node * width + j
            tree.lows[at] = min(tree.lows[at], _values(tree, point)[j])
            tree.highs[at] = max(tree.highs[at], _values(tree, point)[j])
    for node in range(leaves - 1, 0, -1):
        tree.farthest[node] = tree.farthest[2 * node]
        for j in range(width):
            at = 2 * node * width + j
            tree.lows[node * width + j] = min(tree.lows[at], tree.lows[at + width])
            tree.highs[node * width + j] = max(tree.highs[at], tree.highs[at + width])
    return 0


cdef inline const double* _values(FrontTree* tree, Py_ssize_t point) noexcept nogil:
    return tree.front.values.data() + point * tree.width


cdef inline double _distance(const double* point, const double* lows, const double* highs, int width) noexcept nogil:
    """Return the squared distance to a box. A point is a box too, and rounding never puts it nearer than its own."""
    cdef double gap, total = 0
    cdef int j
    for j in range(width):
        gap = point[j] - min(max(point[j], lows[j]), highs[j])
        total += gap * gap
    return total


cdef int32_t _nearest_to_ideal(FrontTree* tree) noexcept nogil:
    cdef double ideal[MAX_WIDTH]
    cdef double distance, least = INFINITY
    cdef int32_t point, best = 0
    cdef int j
    for j in range(tree.width):
        ideal[j] = 0
    for point in range(<int32_t>tree.front.rows.size()):
        distance = _distance(ideal, _values(tree, point), _values(tree, point), tree.width)
        if distance < least or (distance == least and tree.front.rows[point] < tree.front.rows[best]):
            best, least = point, distance
    return best


cdef inline int32_t _farther(FrontTree* tree, int32_t a, int32_t b) noexcept nogil:
    """Return the point with the greater distance, or else with the lower row."""
    if tree.distances[a] == tree.distances[b] != CHOSEN:
        return a if tree.front.rows[a] < tree.front.rows[b] else b
    return a if tree.distances[a] > tree.distances[b] else b


cdef void _update(FrontTree* tree, Py_ssize_t node, const double* chosen) noexcept nogil:
    """Lower the distances under `node` for a newly chosen point, and find the farthest again."""
    cdef Py_ssize_t point, leaf = node - tree.farthest.size() // 2, count = tree.front.rows.size()
    cdef double gap = _distance(chosen, &tree.lows[node * tree.width], &tree.highs[node * tree.width], tree.width)
    if gap > 0 and gap >= tree.distances[tree.farthest[node]]:  # at 0 the node may hold the chosen point itself
        return
    if leaf < 0:
        _update(tree, 2 * node, chosen)
        _update(tree, 2 * node + 1, chosen)
        tree.farthest[node] = _farther(tree, tree.farthest[2 * node], tree.farthest[2 * node + 1])
        return
    tree.farthest[node] = count
    for point in range(leaf * tree.leaf_points, min((leaf + 1) * tree.leaf_points, count)):
        gap = _distance(chosen, _values(tree, point), _values(tree, point), tree.width)
        tree.distances[point] = min(tree.distances[point], gap)
        tree.farthest[node] = _farther(tree, tree.farthest[node], point)
