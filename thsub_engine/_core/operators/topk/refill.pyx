"""Lowers the thresholds of underfull buffers, and finds the rows between each old threshold and the new one.

There are two ways, and a group measures what each costs it:

- A *search* serves one query. It goes best-first through the k-d tree, and then scans the queue.
- A *rescan* serves all of them, in one pass that takes every row through an index of just those queries. It wins when
  many columns keep the k-d tree from pruning (8x, 12 drifting columns), and loses with few (1.5x slower, 4 columns).
"""

from libc.math cimport INFINITY, ldexp, log
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport pop_heap, push_heap
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.batch cimport CandidatePair, RowBatch, add_block, find_pairs, full_batch
from thsub_engine._core.operators.topk.block_order cimport BLOCK_ROWS, BlockOrder, block_order, next_block
from thsub_engine._core.operators.topk.buffer cimport QueryBuffer, clear_threshold
from thsub_engine._core.operators.topk.group_state cimport GroupState, StepScratch, offer, pending_of, spare_rows
from thsub_engine._core.operators.topk.order cimport SortKey, Ties, beats, key_beats
from thsub_engine._core.operators.topk.query_index cimport QueryIndex, build_subindex, update_threshold
from thsub_engine._core.operators.topk.query_set cimport (
    MAX_RANKED, QuerySet, TopKQuery, accepts, has_ranges_or_sets, qindex_t, score_row, score_rows, ties_of, weights_of,
)
from thsub_engine._core.operators.topk.row_index cimport (
    BUFFERED, BoxSide, RowIndex, RowNode, box_of, compact_queue, is_leaf, prepare_search, queued, record_scans,
    refs_of, row_ref_t, scans_often, slot_of, tighten,
)
from thsub_engine._core.operators.topk.tie_cache cimport repeats_rejected_tie
from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.score cimport score_point
from thsub_engine._core.util.tuning cimport sized

# Work is counted in rows that a search scores.
cdef enum:
    NODE_WORK = 4           # of bounding a node of the k-d tree
    OFFER_WORK = 5          # of offering a row to a query
    QUERIES_PER_WORK = 64   # a rescan tests a row against so many queries for one unit
    RETRY_WORK = 1000       # for each row: what rescans may cost before a search is tried again

cdef enum:
    FIRST_BATCH = 16        # rows, of a rescan


# A node yet to search.
cdef struct OpenNode:
    SortKey bound   # no row of the node ranks before this
    RowNode* node
    Ties ties       # here because a heap's comparison has no other argument


cdef struct RowSearch:
    StepScratch* scratch
    const QuerySet* queries
    qindex_t q
    const QueryBuffer* buffer
    SortKey old_threshold
    Py_ssize_t work
    double limits[MAX_RANKED]   # by ranked column: the best value that the query's range allows


cdef struct RefBlock:
    row_ref_t* refs
    Py_ssize_t count


cdef cppclass Rescan:
    StepScratch* scratch
    QueryIndex index                # its points are positions in `underfull`, and so in `pending`
    vector[SortKey] old_thresholds  # by point
    RowBatch batch


cdef int refill(StepScratch* scratch, bint may_guess) except -1 nogil:
    """Give each underfull query pending inserts, in order, with its next best rows. A guess may find too few."""
    cdef Rescan* rescan
    cdef SortKey old_threshold
    cdef qindex_t q
    if not _suits_rescan(scratch):
        for q in scratch.underfull:
            old_threshold = scratch.group.buffers[q].threshold
            _lower_threshold(scratch, q, 1, may_guess)
            _search(scratch, q, old_threshold)
        return 0
    rescan = new Rescan()
    try:
        rescan.scratch = scratch
        for q in scratch.underfull:
            rescan.old_thresholds.push_back(scratch.group.buffers[q].threshold)
            _lower_threshold(scratch, q, 2, may_guess)  # a rescan is dear, so it takes twice the spare rows
        _record_rescan(scratch.group, scratch.underfull.size(), _run_rescan(rescan))
    finally:
        del rescan
    return 0


cdef inline int _lower_threshold(StepScratch* scratch, qindex_t q, int spare_factor, bint may_guess) except -1 nogil:
    """Lower the threshold to a guess, or clear it. `offer` raises it again as rows are found."""
    cdef QueryBuffer* buffer = &scratch.group.buffers[q]
    cdef const TopKQuery* query = &scratch.queries.members[q]
    cdef Py_ssize_t wanted = query.k + spare_factor * spare_rows(scratch.group, query)
    cdef double guess = _guess_threshold(buffer, wanted) if may_guess else -INFINITY
    pending_of(scratch, q).limit = wanted - buffer.size
    if -INFINITY < guess < buffer.threshold.score:
        buffer.threshold.score = guess
    else:
        clear_threshold(buffer)
    return 0


cdef inline double _guess_threshold(const QueryBuffer* buffer, Py_ssize_t wanted) noexcept nogil:
    """Estimate the score that `wanted` rows beat, so that fewer are offered in vain (1.4x, falling scores).

    It fits an exponential tail to the buffer's scores, if there are five, and goes 1.5 times as far down as that says.
    """
    cdef Py_ssize_t i, count = buffer.only_chunk.size()
    cdef double excess = 0
    if count < sized(5, 1):
        return -INFINITY
    for i in range(count):
        excess += buffer.only_chunk[i].score - buffer.threshold.score
    return buffer.threshold.score - 1.5 * excess / count * log(<double>wanted / count)


cdef inline int _offer_if_missing(
    StepScratch* scratch, qindex_t q, SortKey old_threshold, double score, row_ref_t* ref
) except -1 nogil:
    """Offer a row that beats the new threshold but not the old. Those that beat the old are in the buffer."""
    cdef slot_t slot = slot_of(ref[0])
    cdef Ties ties = ties_of(scratch.queries)
    if (
        beats(score, slot, scratch.group.buffers[q].threshold, ties)
        and not beats(score, slot, old_threshold, ties)
        and accepts(&scratch.queries.members[q], slot)
    ):
        ref[0] |= BUFFERED
        offer(scratch, q, slot, score)
    return 0


# Choosing between searches and a rescan


cdef bint _suits_rescan(StepScratch* scratch) noexcept nogil:
    cdef GroupState* group = scratch.group
    cdef RowIndex* rows = &group.rows
    cdef Py_ssize_t count = scratch.underfull.size()
    if group.index == NULL or has_ranges_or_sets(scratch.queries) or count < 2:
        return False
    if queued(rows) and repeats_rejected_tie(&group.index.rejected_ties, scratch.queries, slot_of(rows.queue.back())):
        return False  # rows tie with thresholds, and only a search prunes by tie-break (1.15x, equal rows)
    if group.search_work == 0:  # in uniform data a search reads about 32 rows for each corner of a box
        group.search_work = min(ldexp(sized(32, 4), scratch.queries.ranked), rows.count + 1.0)
    if _rescan_work(group, count) < count * <double>(group.search_work + (0 if scans_often(rows) else queued(rows))):
        return True
    group.rescan_work *= 0.98  # so that it is measured again some time
    return False


cdef inline double _rescan_work(const GroupState* group, Py_ssize_t count) noexcept nogil:
    """Estimate the work of a rescan for `count` queries. Putting a row in a batch costs 1.5."""
    return (1.5 + <double>count / QUERIES_PER_WORK) * group.rows.count + count * group.rescan_work


cdef void _record_rescan(GroupState* group, Py_ssize_t count, Py_ssize_t pairs) noexcept nogil:
    group.rescan_work = <double>OFFER_WORK * pairs / count
    cdef double scans = _rescan_work(group, count) / (group.rows.count + 1)
    group.search_work /= 1 + scans / RETRY_WORK
    record_scans(&group.rows, scans)


# A search


cdef int _search(StepScratch* scratch, qindex_t q, SortKey old_threshold) except -1 nogil:
    cdef GroupState* group = scratch.group
    cdef RowSearch search
    search.scratch, search.queries, search.q, search.work = scratch, scratch.queries, q, 0
    search.buffer, search.old_threshold = &group.buffers[q], old_threshold
    prepare_search(&group.rows, scratch.queries)
    if group.rows.tree.root != NULL:
        _set_limits(&search)
        _search_tree(&search, group.rows.tree.root)
        group.search_work += (search.work - group.search_work) / 16  # a moving average
    return _scan(&search, group.rows.queue.data() + group.rows.head, queued(&group.rows))


cdef void _set_limits(RowSearch* search) noexcept nogil:
    """Let a range on a ranked column tighten the bounds of boxes (1.5x, such ranges on falling scores)."""
    cdef const double* weights = weights_of(search.queries, search.q)
    cdef const Clause* clause
    cdef Py_ssize_t column
    cdef size_t i
    for column in range(search.queries.ranked):
        search.limits[column] = INFINITY if weights[column] > 0 else -INFINITY
    for i in range(search.queries.range_columns.size()):
        column, clause = search.queries.range_columns[i], &search.queries.members[search.q].clauses[i]
        if column < search.queries.ranked:
            search.limits[column] = clause.high if weights[column] > 0 else clause.low


cdef int _search_tree(RowSearch* search, RowNode* root) except -1 nogil:
    """Scan leaves in order of their bounds, until no node's bound beats the rising threshold."""
    cdef vector[OpenNode] heap
    cdef RowNode* node
    heap.reserve(64)  # enough for most searches
    _push_node(search, root, heap)
    while not heap.empty() and key_beats(heap[0].bound, search.buffer.threshold, heap[0].ties):
        node = heap[0].node
        pop_heap(heap.begin(), heap.end(), _is_searched_later)
        heap.pop_back()
        if is_leaf(node):
            if node.loose:
                tighten(node, search.queries)
            _scan(search, refs_of(node, search.queries), node.count)
        else:
            search.work += 2 * NODE_WORK
            _push_node(search, node.children[0], heap)
            _push_node(search, node.children[1], heap)
    return 0


cdef inline cpp_bool _is_searched_later(const OpenNode& one, const OpenNode& other) noexcept nogil:
    return key_beats(other.bound, one.bound, one.ties)


cdef inline int _push_node(const RowSearch* search, RowNode* node, vector[OpenNode]& heap) except -1 nogil:
    """Add a node to the heap, unless none of its rows can be in range and beat the threshold."""
    if not _meets_ranges(search, box_of(node)):
        return 0
    cdef OpenNode opened
    opened.bound = SortKey(_best_score(search, box_of(node)), node.best_tie)
    opened.node, opened.ties = node, ties_of(search.queries)
    if key_beats(opened.bound, search.buffer.threshold, opened.ties):
        heap.push_back(opened)
        push_heap(heap.begin(), heap.end(), _is_searched_later)
    return 0


cdef inline bint _meets_ranges(const RowSearch* search, const BoxSide* box) noexcept nogil:
    cdef const Clause* clauses = search.queries.members[search.q].clauses
    cdef const BoxSide* side
    cdef size_t i
    for i in range(search.queries.range_columns.size()):
        side = &box[search.queries.range_columns[i]]
        if clauses[i].low > side.high or clauses[i].high < side.low:
            return False
    return True


cdef inline double _best_score(const RowSearch* search, const BoxSide* box) noexcept nogil:
    """Score the box's best corner. Rounding is monotonic, so no row in the box scores higher, even in the last bit."""
    cdef const double* weights = weights_of(search.queries, search.q)
    cdef double corner[MAX_RANKED]
    cdef Py_ssize_t column
    for column in range(search.queries.ranked):
        if weights[column] > 0:
            corner[column] = min(box[column].high, search.limits[column])
        else:
            corner[column] = max(box[column].low, search.limits[column])
    cdef double bound = score_point(weights, search.queries.ranked, corner)
    return bound if bound == bound else INFINITY


cdef int _scan(RowSearch* search, row_ref_t* refs, Py_ssize_t count) except -1 nogil:
    cdef BlockOrder order = block_order(count, BLOCK_ROWS)
    while next_block(&order):
        _scan_block(search, refs + order.start, order.stop - order.start)
    return 0


cdef inline int _scan_block(RowSearch* search, row_ref_t* refs, Py_ssize_t count) except -1 nogil:
    cdef slot_t slots[BLOCK_ROWS]
    cdef double scores[BLOCK_ROWS]
    cdef int between[BLOCK_ROWS]
    cdef double low = search.buffer.threshold.score, high = search.old_threshold.score
    cdef Py_ssize_t i, found = 0
    for i in range(count):
        slots[i] = slot_of(refs[i])
    score_rows(search.queries, search.q, slots, count, scores)
    for i in range(count):
        between[found] = i
        found += (scores[i] >= low) & (scores[i] <= high)
    search.work += count + OFFER_WORK * found
    for i in range(found):
        _offer_if_missing(search.scratch, search.q, search.old_threshold, scores[between[i]], refs + between[i])
    return 0


# A rescan


cdef Py_ssize_t _run_rescan(Rescan* rescan) except -1 nogil:
    """Take all rows through the index in batches. Returns how many pairs of row and query it found.

    The first batches are small, since nearly every row beats a threshold that has just been lowered.
    """
    cdef StepScratch* scratch = rescan.scratch
    cdef GroupState* group = scratch.group
    cdef vector[RefBlock] blocks
    cdef Py_ssize_t count, pairs = 0, most = sized(FIRST_BATCH, 1)
    build_subindex(&rescan.index, group.index, scratch.queries, group.buffers.data(), scratch.underfull)
    compact_queue(&group.rows)
    if group.rows.tree.root != NULL:
        _list_leaf_blocks(group.rows.tree.root, scratch.queries, blocks)
    _list_blocks(group.rows.queue.data() + group.rows.head, queued(&group.rows), blocks)
    cdef BlockOrder order = block_order(blocks.size(), 1)
    cdef RefBlock* block
    cdef bint more = next_block(&order)
    while more:
        rescan.batch.count = 0
        while more and rescan.batch.count < most:
            block = &blocks[order.start]
            count = min(block.count, most - rescan.batch.count)
            add_block(&rescan.batch, block.refs, count)
            block.refs, block.count = block.refs + count, block.count - count
            more = block.count or next_block(&order)
        pairs += find_pairs(&rescan.index, scratch.queries, &rescan.batch, &scratch.terms, _offer_pairs, rescan)
        _update_subindex(rescan)
        most = min(2 * most, full_batch())
    return pairs


cdef int _list_leaf_blocks(const RowNode* node, const QuerySet* queries, vector[RefBlock]& blocks) except -1 nogil:
    if is_leaf(node):
        return _list_blocks(refs_of(node, queries), node.count, blocks)
    _list_leaf_blocks(node.children[0], queries, blocks)
    return _list_leaf_blocks(node.children[1], queries, blocks)


cdef int _list_blocks(row_ref_t* refs, Py_ssize_t count, vector[RefBlock]& blocks) except -1 nogil:
    """Cut rows into blocks that each fit in a batch."""
    while count > 0:
        blocks.push_back(RefBlock(refs, min(count, full_batch())))
        refs += full_batch()
        count -= full_batch()
    return 0


cdef int _offer_pairs(void* context, const CandidatePair* pairs, Py_ssize_t count) except -1 nogil:
    """The `pair_handler_t` of a `Rescan`."""
    cdef Rescan* rescan = <Rescan*>context
    cdef StepScratch* scratch = rescan.scratch
    cdef Py_ssize_t i
    cdef qindex_t q
    cdef double score
    for i in range(count):
        q = scratch.underfull[pairs[i].point]
        score = score_row(scratch.queries, q, rescan.batch.slots[pairs[i].row])
        _offer_if_missing(scratch, q, rescan.old_thresholds[pairs[i].point], score, rescan.batch.refs[pairs[i].row])
    return 0


cdef int _update_subindex(Rescan* rescan) except -1 nogil:
    cdef StepScratch* scratch = rescan.scratch
    cdef const QueryBuffer* buffer
    cdef qindex_t q
    for q in scratch.raised:
        buffer = &scratch.group.buffers[q]
        pending_of(scratch, q).raised = False
        update_threshold(&rescan.index, scratch.queries, buffer.pending - 1, q, buffer.threshold.score)
    scratch.raised.clear()
    return 0
