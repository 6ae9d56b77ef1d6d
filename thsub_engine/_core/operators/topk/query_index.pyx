"""Finds the few queries whose threshold a row may beat (10x, 1,000 queries). It errs only by finding too many.

Each column is centred and scaled, which takes a row x to y, and `weights . x >= threshold` to `u . y + bias >= 0`,
where u has length 1. A query is a point of a `QueryTree`, with the features

    u[0], -u[0], u[1], -u[1], ...    bias    high[0], -low[0], high[1], -low[1], ...

where `high` and `low` are the scaled ends of its ranges. Each |y[j]| is multiplied by u[j] or -u[j], as its sign says,
so a greater feature can only help a row pass. The same test on the maxima under a node therefore bounds every query
there. It runs in float32, with margins that docs/internals/top-k.md proves sufficient. Rows and weights so extreme that
a score might overflow always pass. This file tests one row; batch.pyx tests many.

The scalings and the shape of the tree decide only the speed. Both are rebuilt now and then, as the data drifts.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.buffer cimport EntryChunk, QueryBuffer
from thsub_engine._core.operators.topk.query_set cimport QuerySet, qindex_t, query_signature, row_signature, weights_of
from thsub_engine._core.operators.topk.query_tree cimport (
    QueryNode, add_point, build_tree, lanes_of, remove_point, set_feature,
)
from thsub_engine._core.operators.topk.row_index cimport RowIndex, sample_rows
from thsub_engine._core.operators.topk.tie_cache cimport repeats_rejected_tie
from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.simd cimport LANES, FloatLanes, add_products, lanes_at_least, load_floats
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 64     # rows or queries that a scaling is fitted to
    TRIMMED = 16    # the lowest and the highest one in so many of them are left out

cdef double MAX_MAGNITUDE = 1e50        # the limit on origins, scales, weights and their inverses
cdef double DOUBLE_MARGIN = 2.0 ** -44  # about four times the relative error of two float64 sums of 64 products


cdef int rebuild_index(
    QueryIndex* index, const QuerySet* queries, const QueryBuffer* buffers, RowIndex* rows
) except -1 nogil:
    """Fit the scalings to the rows and ranges, and build the tree anew, in O(n log n) for n queries."""
    cdef Py_ssize_t width = 2 * (queries.ranked + queries.range_columns.size()) + 1
    cdef qindex_t q, count = queries.members.size()
    cdef vector[float] points
    cdef vector[uint64_t] signatures
    cdef double threshold
    _fit_scalings(index, queries, rows)
    _centre_on_buffers(index, queries, buffers)
    points.resize(count * width)
    for q in range(count):
        threshold = INFINITY if is_selective(index, q) else buffers[q].threshold.score
        _write_features(index, queries, q, threshold, &points[q * width])
        signatures.push_back(query_signature(&queries.members[q]))
    index.tree.width = width
    build_tree(&index.tree, points.data(), signatures.data(), count)
    index.terms.resize(width)
    _size_scratch(index)
    # Back off, doubling up to a limit, while the queries stay the same.
    index.rebuild_work = min(max(2 * index.rebuild_work, _least_rebuild_work()), sized(512, 16))
    index.work = index.edits = 0
    index.rejected_ties.cells.clear()
    index.quantized_ends.clear()
    return 0


cdef int build_subindex(
    QueryIndex* part, const QueryIndex* whole, const QuerySet* queries, const QueryBuffer* buffers,
    vector[qindex_t]& chosen,
) except -1 nogil:
    """Fill an empty index with some queries of another, for batches only. Its points are positions in `chosen`."""
    cdef vector[float] points
    cdef vector[uint64_t] signatures
    cdef size_t i
    part.scalings.insert(part.scalings.end(), whole.scalings.begin(), whole.scalings.end())
    part.tree.width, part.float_batches = whole.tree.width, whole.float_batches
    points.resize(chosen.size() * part.tree.width)
    signatures.resize(chosen.size())
    for i in range(chosen.size()):
        _write_features(part, queries, chosen[i], buffers[chosen[i]].threshold.score, &points[i * part.tree.width])
    return build_tree(&part.tree, points.data(), signatures.data(), chosen.size())


cdef int add_to_index(QueryIndex* index, const QuerySet* queries, qindex_t q, double threshold) except -1 nogil:
    cdef vector[float] point
    point.resize(index.tree.width)
    _write_features(index, queries, q, threshold, point.data())
    add_point(&index.tree, point.data(), query_signature(&queries.members[q]))
    _record_edit(index)
    return _size_scratch(index)


cdef void remove_from_index(QueryIndex* index, qindex_t q) noexcept nogil:
    remove_point(&index.tree, q)
    _record_edit(index)


cdef void update_threshold(
    QueryIndex* index, const QuerySet* queries, int32_t point, qindex_t q, double threshold
) noexcept nogil:
    """Set a query's threshold. Its `point` is `q`, except in a subindex."""
    if not is_selective(index, q):
        set_feature(&index.tree, point, 2 * queries.ranked, _bias(index, queries, weights_of(queries, q), threshold))


cdef inline Py_ssize_t _least_rebuild_work() noexcept nogil:
    return sized(8, 1)


cdef inline void _record_edit(QueryIndex* index) noexcept nogil:
    """Drop what was cached for the old queries, and rebuild soon if half have changed."""
    index.rejected_ties.version += 1
    index.quantized_ends.clear()
    index.edits += 1
    if 2 * index.edits > <Py_ssize_t>index.tree.leaf_lanes.size():
        index.rebuild_work = _least_rebuild_work()


cdef int _size_scratch(QueryIndex* index) except -1 nogil:
    """Make room for any search. `_follow_lanes` may write one past what it counts."""
    index.frontier.resize(index.tree.nodes.size() + 1)
    index.passed.resize(index.tree.nodes.size())
    index.found.resize(index.tree.leaf_lanes.size() + 1)
    return 0


# Testing a row


cdef Py_ssize_t find_queries(QueryIndex* index, const QuerySet* queries, slot_t slot) noexcept nogil:
    """Start `index.found` with every query that the row may enter or score NaN in, and count them."""
    if repeats_rejected_tie(&index.rejected_ties, queries, slot):
        return 0
    cdef uint64_t signature = row_signature(queries, slot)
    cdef float least = _set_terms(index, queries, slot)
    cdef const PassedLanes* passed = index.passed.data()
    cdef Py_ssize_t i, passing, count = 1
    cdef bint at_leaves = False
    cdef int32_t* links
    index.frontier[0] = index.tree.root
    while count and not at_leaves:
        at_leaves = index.tree.nodes[index.frontier[0]].is_leaf
        links = index.found.data() if at_leaves else index.frontier.data()
        if at_leaves:
            _use_signed_terms(index, queries)
        passing = _test_level(index, queries, count, least)
        count = 0
        for i in range(passing):
            count += _follow_lanes(&index.tree.nodes[passed[i].node], passed[i].lanes, signature, links + count)
    index.work += count
    return count


cdef inline float _set_terms(QueryIndex* index, const QuerySet* queries, slot_t slot) noexcept nogil:
    """Write the row's terms. Returns the least `u . y + bias` that passes, which is -inf for an extreme row."""
    cdef RowTerm* terms = index.terms.data()
    cdef Py_ssize_t column, i, ranked = queries.ranked
    cdef double y, norm = 0
    for column in range(ranked):
        y = scaled(&index.scalings[column], queries.values[column][slot])
        terms[column] = RowTerm((2 * column + (y < 0)) * LANES, <float>fabs(y))
        norm += fabs(y)
    for i in range(<Py_ssize_t>queries.range_columns.size()):
        y = scaled(&index.scalings[ranked + i], queries.values[queries.range_columns[i]][slot])
        terms[ranked + 2 * i] = RowTerm((2 * (ranked + i) + 1) * LANES, <float>y)
        terms[ranked + 2 * i + 1] = RowTerm((2 * (ranked + i) + 2) * LANES, <float>-y)
    if <float>norm < max_norm():
        return -float_margin(<float>norm, ranked)
    for column in range(ranked):
        terms[column].value = 0
    return -INFINITY


cdef inline void _use_signed_terms(QueryIndex* index, const QuerySet* queries) noexcept nogil:
    """Multiply u by y in leaves, so that the half that holds -u stays out of cache (1.27x, 20,000 queries)."""
    cdef Py_ssize_t column
    cdef RowTerm* term
    for column in range(queries.ranked):
        term = &index.terms[column]
        term.value *= 1 - 2 * (term.offset // LANES & 1)
        term.offset = 2 * column * LANES


cdef inline Py_ssize_t _test_level(
    QueryIndex* index, const QuerySet* queries, Py_ssize_t count, float least
) noexcept nogil:
    """Test the frontier, and list its nodes that have a passing lane. It is branch-free, so that tests overlap."""
    cdef PassedLanes* passed = index.passed.data()
    cdef Py_ssize_t i, passing = 0
    cdef uint32_t lanes
    for i in range(count):
        lanes = _passing_lanes(index, queries, lanes_of(&index.tree, index.frontier[i], 0), least)
        passed[passing] = PassedLanes(index.frontier[i], lanes)
        passing += lanes != 0
    index.work += count
    return passing


cdef inline uint32_t _passing_lanes(
    const QueryIndex* index, const QuerySet* queries, const float* features, float least
) noexcept nogil:
    """Test the row against one node. Unused lanes fail: their sum is NaN, or -inf against a finite `least`."""
    cdef const RowTerm* term = &index.terms[0]
    cdef FloatLanes sums = load_floats(features + 2 * queries.ranked * LANES)
    cdef Py_ssize_t _
    for _ in range(queries.ranked):
        sums = add_products(sums, load_floats(features + term.offset), term.value)
        term += 1
    cdef uint32_t passing = lanes_at_least(sums, least)
    for _ in range(2 * <Py_ssize_t>queries.range_columns.size()):
        passing &= lanes_at_least(load_floats(features + term.offset), term.value)
        term += 1
    return passing


cdef inline Py_ssize_t _follow_lanes(
    const QueryNode* node, uint32_t lanes, uint64_t signature, int32_t* links
) noexcept nogil:
    """List and count the links of the lanes whose signature meets the row's (1.2x, sets of 2 values in 60)."""
    cdef Py_ssize_t count = 0
    cdef int lane
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        links[count] = node.links[lane]
        count += signature == UINT64_MAX or (node.signatures[lane] & signature) != 0
    return count


# A query's features


cdef void _write_features(
    const QueryIndex* index, const QuerySet* queries, qindex_t q, double threshold, float* point
) noexcept nogil:
    cdef const double* weights = weights_of(queries, q)
    cdef const Clause* clauses = queries.members[q].clauses
    cdef double length = _length(index, queries, weights)
    cdef Py_ssize_t column, i, ranked = queries.ranked
    for column in range(ranked):
        point[2 * column] = weights[column] / index.scalings[column].scale / length if length else 0
        point[2 * column + 1] = -point[2 * column]
    point[2 * ranked] = _bias(index, queries, weights, threshold)
    for i in range(<Py_ssize_t>queries.range_columns.size()):
        point[2 * (ranked + i) + 1] = scaled(&index.scalings[ranked + i], clauses[i].high)
        point[2 * (ranked + i) + 2] = -scaled(&index.scalings[ranked + i], clauses[i].low)


cdef inline double _length(const QueryIndex* index, const QuerySet* queries, const double* weights) noexcept nogil:
    """The Euclidean length of the weights over the scaled columns, or 0 if they are extreme."""
    cdef double part, squares = 0, largest = 0
    cdef Py_ssize_t column
    for column in range(queries.ranked):
        part = weights[column] / index.scalings[column].scale
        squares += part * part
        largest = max(largest, fabs(weights[column]))
    return sqrt(squares) if 1 / MAX_MAGNITUDE < largest < MAX_MAGNITUDE else 0


cdef float _bias(
    const QueryIndex* index, const QuerySet* queries, const double* weights, double threshold
) noexcept nogil:
    """(weights . origin - threshold) / length, with its margins added. Never -inf, which no margin could lift."""
    cdef double part, bias = -threshold, size = fabs(threshold), length = _length(index, queries, weights)
    cdef Py_ssize_t column
    if length == 0:
        return INFINITY
    if not isfinite(threshold):
        return max(-threshold, -2 * max_norm())
    for column in range(queries.ranked):
        part = weights[column] * index.scalings[column].origin
        bias += part
        size += fabs(part)
    bias = max((bias + size * DOUBLE_MARGIN) / length, -2 * max_norm())
    return bias + float_margin(<float>fabs(bias), queries.ranked)


cdef int _fit_scalings(QueryIndex* index, const QuerySet* queries, RowIndex* rows) except -1 nogil:
    """Fit each ranked column to a sample of the rows, and each range to a sample of the queries' bounds."""
    cdef vector[slot_t] slots
    cdef double values[2 * SAMPLE]
    cdef const Clause* clause
    cdef Py_ssize_t i, j, count = queries.members.size(), sampled = min(count, <Py_ssize_t>SAMPLE)
    sample_rows(rows, queries, SAMPLE, slots)
    index.scalings.clear()
    for j in range(queries.ranked):
        for i in range(<Py_ssize_t>slots.size()):
            values[i] = queries.values[j][slots[i]]
        index.scalings.push_back(_scaling_of(values, slots.size()))
    for j in range(<Py_ssize_t>queries.range_columns.size()):
        for i in range(sampled):
            clause = &queries.members[i * count // sampled].clauses[j]
            values[2 * i], values[2 * i + 1] = clause.low, clause.high
        index.scalings.push_back(_scaling_of(values, 2 * sampled))
    return 0


cdef void _centre_on_buffers(QueryIndex* index, const QuerySet* queries, const QueryBuffer* buffers) noexcept nogil:
    """Move the origin to the middle rows of a sample of the buffers (1.17x, 1,000 queries with positive weights).

    A node's bound is looser the further a row is from the origin, and it matters most for rows near the thresholds.
    """
    cdef slot_t slots[SAMPLE]
    cdef double values[SAMPLE]
    cdef const QueryBuffer* buffer
    cdef const EntryChunk* chunk
    cdef Py_ssize_t i, column, found = 0, count = queries.members.size(), sampled = min(count, <Py_ssize_t>SAMPLE)
    for i in range(sampled):
        buffer = &buffers[i * count // sampled]
        if buffer.size:
            chunk = &buffer.only_chunk if buffer.chunks.empty() else &buffer.chunks[buffer.chunks.size() // 2]
            slots[found] = chunk[0][chunk.size() // 2].slot
            found += 1
    for column in range(queries.ranked if found else 0):
        for i in range(found):
            values[i] = queries.values[column][slots[i]]
        index.scalings[column].origin = _scaling_of(values, found).origin


cdef Scaling _scaling_of(double* values, Py_ssize_t size) noexcept nogil:
    """The scaling that puts the values' trimmed mean at 0 and their mean deviation at 1. It reorders them."""
    cdef Py_ssize_t i, count = 0
    cdef double mean = 0, deviation = 0
    for i in range(size):
        values[count] = values[i]
        count += fabs(values[count]) < MAX_MAGNITUDE
    sort(values, values + count)
    values += count // TRIMMED
    count -= count // TRIMMED * 2
    for i in range(count):
        mean += values[i] / count
    for i in range(count):
        deviation += fabs(values[i] - mean) / count
    return Scaling(mean, 1 / deviation if deviation > 1 / MAX_MAGNITUDE and values[0] != values[count - 1] else 1)
