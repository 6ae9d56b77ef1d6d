"""The test of query_index.pyx for many rows at once, without ranges and sets (2x, 8 columns).

The rows descend the tree together, so each node is read once for several of them. With many columns the inner nodes
prune little, and the work is a product of the rows and the queries. From five columns on it is therefore *quantized*:
rounded to small integers, of which a processor multiplies two to four times as many at once (1.3x, 8 columns; 1.9x,
16). docs/internals/top-k.md proves that the margin for that rounding suffices.
"""

from libc.math cimport INFINITY, fabsf
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy

from thsub_engine._core.operators.topk.query_index cimport QueryIndex, Scaling, float_margin, max_norm, scaled
from thsub_engine._core.operators.topk.query_set cimport QuerySet
from thsub_engine._core.operators.topk.query_tree cimport QueryNode, QueryTree, lanes_of
from thsub_engine._core.operators.topk.tie_cache cimport repeats_rejected_tie
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.simd cimport (
    INTS_PER_WORD, INT_PEAK, LANES, ROWS_AT_ONCE, FloatLanes, IntLanes, add_dots, add_products, has_dot_product,
    load_floats, load_ints, plus, shift_in_signs, store_complement, times, to_ints, zero_ints,
)
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    WORD_ROWS = 32              # rows whose results share a 32-bit word
    BATCH_WORDS = 8             # BATCH_ROWS / WORD_ROWS
    FLUSH_PAIRS = 1024          # pairs gathered before the handler is called
    BACKOFF = 15                # batches for which a kind of test is left out, once it has not paid
    FALSE_POSITIVE_COST = 32    # in what quantizing saves on one term of one row in one node
    MAX_INT_BIAS = 1 << 29      # more than any quantized dot product, which is at most 128 * 2047 ** 2

cdef float ROUNDING = 0.51      # the error of rounding to an integer, with room for the errors of float32
cdef bint HAS_DOT_PRODUCT = has_dot_product()


cdef struct BatchDescent:
    QueryIndex* index
    BatchTerms* terms
    Py_ssize_t quantize_from    # so many rows in one node pay for quantizing it
    Py_ssize_t quantized_tests  # of one row in one node
    pair_handler_t handler
    void* context
    Py_ssize_t found            # pairs given to the handler
    Py_ssize_t false_positives  # among those
    Py_ssize_t gathered         # pairs not yet given to it
    CandidatePair pairs[FLUSH_PAIRS + BATCH_ROWS * LANES]


# Which rows passed which lanes of a node, for each WORD_ROWS rows.
cdef struct PassedRows:
    uint32_t lanes[BATCH_WORDS]         # a bit for each lane that any of them passed
    uint32_t rows[BATCH_WORDS][LANES]   # a bit for each row that passed the lane


cdef struct QuantizedNode:
    IntLanes biases             # with the margin added
    const uint32_t* words       # the other features: by word, then by lane


cdef Py_ssize_t find_pairs(
    QueryIndex* index, const QuerySet* queries, const RowBatch* batch, BatchTerms* terms, pair_handler_t handler,
    void* context,
) except -1 nogil:
    """Give the handler every pair of a row and a query that it may enter or score NaN in, and count them."""
    cdef uint8_t rows[BATCH_ROWS + ROWS_AT_ONCE]
    cdef Py_ssize_t row, count = 0
    cdef BatchDescent descent
    for row in range(batch.count):
        rows[count] = batch.count - 1 - row if batch.newest_first else row
        count += not repeats_rejected_tie(&index.rejected_ties, queries, batch.slots[rows[count]])
    if count == 0:
        return 0
    _scale_rows(terms, index.scalings.data(), queries, batch)
    cdef bint quantize = HAS_DOT_PRODUCT and terms.scale and queries.ranked >= sized(5, 1) and not index.float_batches
    descent.index, descent.terms, descent.handler, descent.context = index, terms, handler, context
    descent.quantize_from = sized(8, 3) if quantize else BATCH_ROWS + 1
    descent.quantized_tests = descent.found = descent.false_positives = descent.gathered = 0
    _descend(&descent, index.tree.root, rows, count)
    _flush_pairs(&descent)
    index.float_batches -= index.float_batches > 0
    cdef Py_ssize_t saved = descent.quantized_tests * queries.ranked
    if saved and FALSE_POSITIVE_COST * descent.false_positives > saved:  # (1.7x, rare outliers)
        index.float_batches = sized(BACKOFF, 1)
    index.work += descent.found
    return descent.found


cdef int _descend(BatchDescent* descent, int32_t number, uint8_t* rows, Py_ssize_t count) except -1 nogil:
    """Take some rows of the batch through a subtree. `rows` has room to pad them to a multiple of ROWS_AT_ONCE."""
    cdef QueryNode* node = &descent.index.tree.nodes[number]
    cdef Py_ssize_t i
    for i in range(ROWS_AT_ONCE):
        rows[count + i] = rows[0]
    if node.is_leaf:
        return _test_leaf(descent, number, rows, count)
    if node.untested_batches == 0:
        return _test_inner(descent, number, rows, count)
    node.untested_batches -= 1
    for i in range(node.count):
        _descend(descent, node.links[i], rows, count)
    return 0


cdef inline int _test_inner(
    BatchDescent* descent, int32_t number, const uint8_t* rows, Py_ssize_t count
) except -1 nogil:
    """Send each row on to the children whose lanes it passes."""
    cdef QueryNode* node = &descent.index.tree.nodes[number]
    cdef uint8_t chosen[BATCH_ROWS + ROWS_AT_ONCE]
    cdef PassedRows passed
    cdef Py_ssize_t word, lane, size, pruned = node.count * count
    cdef uint32_t bits, lanes = _test_rows(descent, number, False, rows, count, &passed)
    while lanes:
        lane, size = trailing_zeros(lanes), 0
        lanes &= lanes - 1
        for word in range((count + WORD_ROWS - 1) // WORD_ROWS):
            bits = passed.rows[word][lane]
            while bits:
                chosen[size] = rows[word * WORD_ROWS + trailing_zeros(bits)]
                size += 1
                bits &= bits - 1
        pruned -= size
        _descend(descent, node.links[lane], chosen, size)
    # The test pays if it spares a row 6 leaves, or half a larger subtree. If not, skip it a while (1.2x, 16 columns).
    if pruned < (6 * count if descent.index.tree.nodes[node.links[0]].is_leaf else count // 2):
        node.untested_batches = sized(BACKOFF, 1) if count >= sized(WORD_ROWS, 2) else 0
    return 0


cdef inline int _test_leaf(
    BatchDescent* descent, int32_t number, const uint8_t* rows, Py_ssize_t count
) except -1 nogil:
    """Gather a pair for each lane that each row passes."""
    cdef const int32_t* points = descent.index.tree.nodes[number].links
    cdef PassedRows passed
    cdef uint32_t bits, lanes
    cdef Py_ssize_t word, lane, gathered = descent.gathered
    if not _test_rows(descent, number, True, rows, count, &passed):
        return 0
    for word in range((count + WORD_ROWS - 1) // WORD_ROWS):
        lanes = passed.lanes[word]
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            bits = passed.rows[word][lane]
            while bits:
                descent.pairs[gathered] = CandidatePair(points[lane], rows[word * WORD_ROWS + trailing_zeros(bits)])
                gathered += 1
                bits &= bits - 1
    descent.gathered = gathered
    return _flush_pairs(descent) if gathered >= FLUSH_PAIRS else 0


cdef inline int _flush_pairs(BatchDescent* descent) except -1 nogil:
    descent.false_positives += descent.handler(descent.context, descent.pairs, descent.gathered)
    descent.found += descent.gathered
    descent.gathered = 0
    return 0


cdef inline int _test_rows(
    BatchDescent* descent, int32_t number, bint is_leaf, const uint8_t* rows, Py_ssize_t count, PassedRows* passed
) except -1 nogil:
    """Test rows against one node. Returns a bit for each lane that any row passed."""
    cdef const float* features = lanes_of(&descent.index.tree, number, 0)
    cdef bint quantize = count >= descent.quantize_from
    cdef const TermMatrix* matrix = _matrix_for(descent.terms, is_leaf, quantize)
    cdef uint32_t row_mask, any_passed = 0, in_use = (1U << descent.index.tree.nodes[number].count) - 1
    cdef Py_ssize_t word, size, unshifted
    cdef IntLanes failed
    cdef QuantizedNode quantized
    if quantize:
        _quantize_node(descent.terms, descent.index, number, matrix, &quantized)
        descent.quantized_tests += count
    for word in range((count + WORD_ROWS - 1) // WORD_ROWS):
        size = min(count - word * WORD_ROWS, <Py_ssize_t>WORD_ROWS)
        if quantize:
            failed = _test_in_ints(descent.terms, matrix, &quantized, rows + word * WORD_ROWS, size)
        else:
            failed = _test_in_floats(descent.terms, matrix, features, is_leaf, rows + word * WORD_ROWS, size)
        unshifted, row_mask = (WORD_ROWS - size) // ROWS_AT_ONCE * ROWS_AT_ONCE, <uint32_t>-1 >> (WORD_ROWS - size)
        passed.lanes[word] = in_use & store_complement(passed.rows[word], failed, unshifted, row_mask)
        any_passed |= passed.lanes[word]
    descent.index.work += 1 + (count // 6 if quantize else count // 2)  # in tests of a single row
    return any_passed


cdef inline IntLanes _test_in_floats(
    const BatchTerms* terms, const TermMatrix* matrix, const float* features, bint is_leaf, const uint8_t* rows,
    int count,
) noexcept nogil:
    """Shift a bit into each lane for each row, set if `u . y + bias + margin` is negative. A leaf's -u is not read."""
    cdef Py_ssize_t i, term, done = 0, stride = 2 * LANES if is_leaf else LANES
    cdef const float* values
    cdef FloatLanes sums[ROWS_AT_ONCE]
    cdef FloatLanes lanes
    cdef IntLanes failed = zero_ints()
    while done < count:
        lanes = load_floats(features + 2 * terms.for_leaves.count * LANES)
        values = matrix.floats.data()
        for i in range(ROWS_AT_ONCE):
            sums[i] = plus(lanes, terms.margins[rows[done + i]])
        for term in range(matrix.count):
            lanes = load_floats(features + term * stride)
            for i in range(ROWS_AT_ONCE):
                sums[i] = add_products(sums[i], lanes, values[rows[done + i]])
            values += terms.rows
        for i in range(ROWS_AT_ONCE):
            failed = shift_in_signs(failed, sums[i])
        done += ROWS_AT_ONCE
    return failed


cdef inline IntLanes _test_in_ints(
    const BatchTerms* terms, const TermMatrix* matrix, const QuantizedNode* node, const uint8_t* rows, int count
) noexcept nogil:
    """`_test_in_floats`, quantized."""
    cdef Py_ssize_t i, word, done = 0
    cdef const uint32_t* values
    cdef IntLanes sums[ROWS_AT_ONCE]
    cdef IntLanes lanes, failed = zero_ints()
    while done < count:
        values = matrix.quantized.data()
        for i in range(ROWS_AT_ONCE):
            sums[i] = node.biases
        for word in range(_count_words(matrix)):
            lanes = load_ints(node.words + word * LANES)
            for i in range(ROWS_AT_ONCE):
                sums[i] = add_dots(sums[i], lanes, values + rows[done + i])
            values += terms.rows
        for i in range(ROWS_AT_ONCE):
            failed = shift_in_signs(failed, sums[i])
        done += ROWS_AT_ONCE
    return failed


# The rows' terms


cdef int _scale_rows(
    BatchTerms* terms, const Scaling* scalings, const QuerySet* queries, const RowBatch* batch
) except -1 nogil:
    """Write each row's y and margin, and drop the other matrices of the last batch."""
    cdef Py_ssize_t column, row, count = batch.count
    cdef const double* source
    cdef float* values
    cdef Scaling scaling
    terms.rows, terms.for_leaves.count, terms.for_inner.count = count, queries.ranked, 2 * queries.ranked
    terms.for_leaves.quantized.clear()
    terms.for_inner.quantized.clear()
    terms.for_inner.floats.clear()
    terms.for_leaves.floats.resize(queries.ranked * count)
    terms.margins.resize(count)
    for column in range(queries.ranked):
        scaling, source, values = scalings[column], queries.values[column], &terms.for_leaves.floats[column * count]
        for row in range(count):
            values[row] = <float>scaled(&scaling, source[batch.slots[row]])
    _set_margins(terms)
    return 0


cdef void _set_margins(BatchTerms* terms) noexcept nogil:
    """Set the margins, norm and scale. An extreme row gets y = 0 and an infinite margin, so it passes every test."""
    cdef Py_ssize_t column, row, rows = terms.rows, ranked = terms.for_leaves.count
    cdef float* values = terms.for_leaves.floats.data()
    cdef float* margins = terms.margins.data()
    cdef float peaks[BATCH_ROWS]
    cdef float norms[BATCH_ROWS]
    for row in range(rows):
        peaks[row] = norms[row] = 0
    for column in range(ranked):
        _add_magnitudes(values + column * rows, rows, peaks, norms)
    for row in range(rows):
        margins[row] = float_margin(norms[row], ranked)
    terms.norm = _greatest(norms, rows)
    if terms.norm < max_norm():
        terms.scale = INT_PEAK / max(_greatest(peaks, rows), <float>1e-10)  # finite even if all rows are at the origin
        return
    terms.scale = 0
    for row in range(rows):
        if not norms[row] < max_norm():
            margins[row] = INFINITY
            for column in range(ranked):
                values[column * rows + row] = 0


cdef inline void _add_magnitudes(const float* values, Py_ssize_t count, float* peaks, float* sums) noexcept nogil:
    """Fold each |value| into its own running maximum and sum."""
    cdef Py_ssize_t i
    cdef float size
    for i in range(count):
        size = fabsf(values[i])
        peaks[i] = size if size > peaks[i] else peaks[i]
        sums[i] += size


cdef inline float _greatest(const float* sizes, Py_ssize_t count) noexcept nogil:
    """The greatest of some floats that are not negative. It compares their bits, which the compiler can vectorise."""
    cdef uint32_t bits, greatest = 0
    cdef Py_ssize_t i
    cdef float size
    for i in range(count):
        memcpy(&bits, sizes + i, sizeof(bits))
        greatest = max(greatest, bits)
    memcpy(&size, &greatest, sizeof(size))
    return size


cdef inline const TermMatrix* _matrix_for(BatchTerms* terms, bint is_leaf, bint quantize) except NULL nogil:
    cdef TermMatrix* matrix = &terms.for_leaves if is_leaf else &terms.for_inner
    if matrix.floats.empty():
        _split_signs(terms)
    if quantize and matrix.quantized.empty():
        _quantize_terms(matrix, terms.rows, terms.scale)
    return matrix


cdef int _split_signs(BatchTerms* terms) except -1 nogil:
    """Fill `for_inner`. Rows tested together must read the same features, so each has a 0 for one of u and -u."""
    cdef Py_ssize_t column, row, rows = terms.rows
    terms.for_inner.floats.resize(terms.for_inner.count * rows)
    cdef const float* values = terms.for_leaves.floats.data()
    cdef float* parts = terms.for_inner.floats.data()
    cdef float positive
    for column in range(terms.for_leaves.count):
        for row in range(rows):
            positive = max(values[column * rows + row], <float>0)
            parts[2 * column * rows + row] = positive
            parts[(2 * column + 1) * rows + row] = positive - values[column * rows + row]
    return 0


# Quantizing


cdef inline Py_ssize_t _count_words(const TermMatrix* matrix) noexcept nogil:
    return (matrix.count + INTS_PER_WORD - 1) // INTS_PER_WORD


cdef int _quantize_terms(TermMatrix* matrix, Py_ssize_t rows, float scale) except -1 nogil:
    cdef Py_ssize_t term
    matrix.quantized.resize(_count_words(matrix) * rows)
    for term in range(matrix.count):
        _pack(&matrix.floats[term * rows], rows, scale, term, &matrix.quantized[term // INTS_PER_WORD * rows])
    return 0


cdef int _quantize_node(
    const BatchTerms* terms, QueryIndex* index, int32_t number, const TermMatrix* matrix, QuantizedNode* node
) except -1 nogil:
    """Quantize a node for this batch. The index caches all but the biases, which move with the thresholds."""
    cdef Py_ssize_t lines = 2 + _count_words(matrix)
    if index.quantized_ends.empty():
        index.quantized.clear()
        index.quantized_ends.resize(index.tree.nodes.size())
    if index.quantized_ends[number] == 0:
        index.quantized.resize(index.quantized.size() + lines)
        index.quantized_ends[number] = index.quantized.size()
        _quantize_features(&index.tree, number, matrix.count, index.quantized[index.quantized.size() - lines].lanes)
    cdef const float* cached = index.quantized[index.quantized_ends[number] - lines].lanes
    cdef FloatLanes biases = load_floats(lanes_of(&index.tree, number, 2 * terms.for_leaves.count))
    cdef FloatLanes margins = plus(load_floats(cached + LANES), ROUNDING * terms.scale * terms.norm)
    node.biases = to_ints(add_products(margins, times(biases, load_floats(cached)), terms.scale), MAX_INT_BIAS)
    node.words = <const uint32_t*>(cached + 2 * LANES)
    return 0


cdef void _quantize_features(QueryTree* tree, int32_t number, Py_ssize_t terms, float* cached) noexcept nogil:
    """Write a line of gains, a line of margins, and the words. A lane's gain takes its largest feature to INT_PEAK."""
    cdef Py_ssize_t term, lane, count = tree.nodes[number].count, step = 2 if tree.nodes[number].is_leaf else 1
    cdef uint32_t words[LANES]
    cdef float peaks[LANES]
    cdef float sums[LANES]
    cdef float gained[LANES]
    for lane in range(LANES):
        peaks[lane], sums[lane], words[lane] = <float>1e-3, 0, 0  # not 0: extreme weights have u = 0
    for term in range(terms):
        _add_magnitudes(lanes_of(tree, number, term * step), count, peaks, sums)
    for lane in range(count):
        cached[lane] = INT_PEAK / peaks[lane]
        cached[LANES + lane] = ROUNDING * (cached[lane] * sums[lane] + terms + 4)  # the 4 covers truncating the bias
    for term in range(terms):
        for lane in range(count):
            gained[lane] = lanes_of(tree, number, term * step)[lane] * cached[lane]
        _pack(gained, count, 1, term, words)
        memcpy(cached + (2 + term // INTS_PER_WORD) * LANES, words, sizeof(words))


cdef inline void _pack(
    const float* values, Py_ssize_t count, float scale, Py_ssize_t term, uint32_t* words
) noexcept nogil:
    """Round each value * scale to the nearest integer, and put it in the term's part of its word."""
    cdef uint32_t rounded, bits = 32 // INTS_PER_WORD, shift = term % INTS_PER_WORD * bits, earlier = (1U << shift) - 1
    cdef Py_ssize_t i
    for i in range(count):
        # The offset makes it positive, so that the cast rounds down.
        rounded = <int32_t>(values[i] * scale + <float>(INT_PEAK + 1.5)) - (INT_PEAK + 1)
        words[i] = (words[i] & earlier) | (rounded & ((1U << bits) - 1)) << shift
