"""Takes one group through a step, and restores the invariant of group_state.pxd.

1. Dispatch. Each departure is erased from the buffers whose threshold it beats, unless it is cheaper to leave the
   buffers to purge themselves. Each arrival joins the pending inserts of the queries whose threshold it beats.
2. Apply. Each touched buffer is visited once: it is purged, merged with its inserts, and trimmed if it is too long.
3. Refill. Buffers left with fewer than k rows get more. Only here does a threshold fall.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.algorithm cimport max_element, min_element

from thsub_engine._core.matching.condition_index cimport find_satisfied, update_tiers
from thsub_engine._core.operators.topk.batch cimport (
    BATCH_ROWS, CandidatePair, RowBatch, add_block, find_pairs, full_batch,
)
from thsub_engine._core.operators.topk.block_order cimport BLOCK_ROWS, BlockOrder, block_order, next_block
from thsub_engine._core.operators.topk.buffer cimport (
    DepartureTest, QueryBuffer, anchor_threshold, erase_entry, has_threshold, merge_and_publish, prefetch_buffer, purge,
    trim,
)
from thsub_engine._core.operators.topk.group_state cimport (
    GroupState, PendingInserts, StepScratch, offer, pending_of, spare_rows,
)
from thsub_engine._core.operators.topk.order cimport BEST_TIE, SortKey, Ties, TopKEntry, beats, sort_entries, tie_after
from thsub_engine._core.operators.topk.query_index cimport (
    QueryIndex, find_queries, is_selective, needs_rebuild, rebuild_index, update_threshold,
)
from thsub_engine._core.operators.topk.query_set cimport (
    QuerySet, TopKQuery, accepts, has_ranges_or_sets, passes_set_filter, qindex_t, score_row, score_rows, ties_of,
    weights_of,
)
from thsub_engine._core.operators.topk.refill cimport refill
from thsub_engine._core.operators.topk.row_index cimport (
    BUFFERED, add_rows, remove_rows, row_ref_t, shrink_queue, slot_of,
)
from thsub_engine._core.operators.topk.selective cimport count_try, review_selective
from thsub_engine._core.operators.topk.tie_cache cimport cache_rejected_tie, forget_rejected_ties
from thsub_engine._core.types cimport NEVER, Change, Output, Step, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap, release
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    DISPATCH_AHEAD = 6      # queries between a prefetch and its use
    APPLY_AHEAD = 3
    BUFFER_COST = 16        # of reaching a buffer to purge it, in entries scanned
    DEPARTURE_COST = 128    # the least cost of dispatching one departure, in entries scanned
    MARKS_PER_ENTRY = 16    # marks cleared in the time of scanning one entry
    KEPT_SCRATCH = 256      # items of scratch that are kept between steps, and 8 more for each query

# The outcome of trying a row on a query. A row's outcomes over several queries are or-ed together.
cdef enum:
    OUTSCORED = 0
    TAKEN = BUFFERED        # so that it can be or-ed into the row's reference
    REFUSED = 2             # by a condition, or for a NaN score
    LOST_TIE = 4


cdef struct BatchDispatch:
    StepScratch* scratch
    bint arrives            # otherwise the rows depart
    RowBatch batch
    int32_t outcomes[BATCH_ROWS]


cdef int run_step(GroupState* group, StepScratch* scratch, const Step* step, Output* out) except -1 nogil:
    """Take in the step's rows, and write the net change of each answer."""
    _begin(scratch, group, out)
    group.now = step.now
    if step.departed:
        _dispatch_departures(scratch, step.departures, step.departed)
    if step.arrived:
        _dispatch_arrivals(scratch, step.arrivals, step.arrived)
    if scratch.purges or not scratch.pending.empty():
        _apply_all(scratch, <Output*>NULL if step.loading else out)
        _release_scratch(scratch)
    return shrink_queue(&group.rows)


cdef int fill_new_buffer(GroupState* group, StepScratch* scratch, qindex_t q) except -1 nogil:
    """Find a new query's best rows. Its first answer counts as published."""
    _begin(scratch, group, NULL)
    group.buffers[q].threshold = SortKey(INFINITY, BEST_TIE)  # no row beats it, so the empty buffer is right
    scratch.underfull.push_back(q)
    refill(scratch, False)
    _merge_pending(scratch, &scratch.pending[0], NULL)
    anchor_threshold(&group.buffers[q], ties_of(scratch.queries))
    _release_scratch(scratch)
    return 0


cdef inline void _begin(StepScratch* scratch, GroupState* group, Output* out) noexcept nogil:
    scratch.group, scratch.out, scratch.purges = group, out, False
    _clear_pending(scratch)
    scratch.underfull.clear()


cdef inline void _clear_pending(StepScratch* scratch) noexcept nogil:
    scratch.pending.clear()
    scratch.raised.clear()
    scratch.pooled = 0


cdef inline void _release_scratch(StepScratch* scratch) noexcept nogil:
    """Free what an unusually large step needed. Each array may keep the same number of bytes."""
    cdef size_t kept = KEPT_SCRATCH + 8 * scratch.queries.members.size()
    if scratch.pool.size() > kept:
        release(scratch.pool)
    clear_and_cap(scratch.marks, kept * sizeof(TopKEntry))
    clear_and_cap(scratch.departures, kept * sizeof(TopKEntry) // sizeof(slot_t))


# Dispatch: choosing how


cdef int _dispatch_departures(StepScratch* scratch, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef GroupState* group = scratch.group
    cdef slot_t slot
    cdef BlockOrder order
    if group.index != NULL:
        forget_rejected_ties(&group.index.rejected_ties, scratch.queries, slots, count)
    remove_rows(&group.rows, scratch.queries, slots, count, scratch.departures)
    if scratch.departures.empty():
        return 0
    if group.tracks_expiry and _suits_expiry_purge(scratch, count):
        scratch.purges, scratch.departure_test = True, DepartureTest(group.now, NULL, 0, 0)
    elif _suits_batches(scratch, scratch.departures.size()):
        _dispatch_many_departures(scratch)
    elif group.index == NULL:
        order = block_order(scratch.departures.size(), BLOCK_ROWS)
        while next_block(&order):
            _try_block_on_all(scratch, &scratch.departures[order.start], NULL, order.stop - order.start)
    else:
        update_tiers(&group.index.selective)
        for slot in scratch.departures:
            _try_row_by_index(scratch, slot, False)
    return 0


cdef int _dispatch_arrivals(StepScratch* scratch, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef row_ref_t* refs = add_rows(&scratch.group.rows, slots, count)
    cdef qindex_t q
    if count == 1 and scratch.group.index == NULL:  # (1.1x, one query with a slide of 1)
        for q in range(<qindex_t>scratch.group.buffers.size()):
            refs[0] |= _try_row(scratch, q, slots[0], True) & TAKEN
        return 0
    if _suits_batches(scratch, count):
        return _dispatch_many_arrivals(scratch, refs, count)
    cdef BlockOrder order = block_order(count, BLOCK_ROWS)
    while next_block(&order):
        if scratch.group.index == NULL:
            _try_block_on_all(scratch, slots + order.start, refs + order.start, order.stop - order.start)
            continue
        _update_index(scratch)
        _try_arrivals_by_index(scratch, refs + order.start, order.stop - order.start)
    return 0


cdef inline bint _suits_batches(const StepScratch* scratch, Py_ssize_t rows) noexcept nogil:
    """Whether to search the index for many rows at once. Ranges and sets would send each row its own way."""
    if scratch.group.index == NULL or scratch.group.index.selective.count:
        return False
    return not has_ranges_or_sets(scratch.queries) and rows >= sized(8, 2)


cdef inline bint _suits_expiry_purge(const StepScratch* scratch, Py_ssize_t departed) noexcept nogil:
    """Whether purging expired entries is cheaper than dispatching the departures (1.14x, 1,000 queries).

    A purge reads every buffer's `next_expiry`, and every entry of those that are due. Done always, it would be 17
    times slower at k = 10,000 with a slide of 1.
    """
    cdef const GroupState* group = scratch.group
    cdef const TopKQuery* deepest = &scratch.queries.deepest
    cdef Py_ssize_t longest = min(deepest.k + spare_rows(group, deepest), group.rows.count)
    cdef Py_ssize_t budget = sized(DEPARTURE_COST, 8) * scratch.departures.size()
    cdef bint many_are_due = sized(DEPARTURE_COST // 2, 1) * longest * departed >= group.rows.count
    if group.index != NULL and 2 * group.index.selective.count > <Py_ssize_t>group.buffers.size():
        # Most buffers are nearly empty (1.6x, 100,000 sets), and a departure visits about what the last row did.
        many_are_due, budget = False, budget * (1 + group.index.satisfied.size())
    return longest <= budget and (many_are_due or <Py_ssize_t>group.buffers.size() <= budget)


cdef int _dispatch_many_departures(StepScratch* scratch) except -1 nogil:
    """Dispatch the departures in batches, or mark their slots for a purge (1.3x, upserts with 8 columns)."""
    cdef GroupState* group = scratch.group
    cdef const slot_t* slots = scratch.departures.data()
    cdef Py_ssize_t row, start = 0, count = scratch.departures.size(), work = group.index.work
    cdef slot_t low = min_element(scratch.departures.data(), scratch.departures.data() + count)[0]
    cdef size_t span = max_element(scratch.departures.data(), scratch.departures.data() + count)[0] - low + 1
    cdef Py_ssize_t work_cost = 10 + 2 * scratch.queries.ranked  # of a unit of `QueryIndex.work`, in entries scanned
    cdef BatchDispatch dispatch
    if _purge_costs_under(group, work_cost * group.departure_work * count - <double>span / MARKS_PER_ENTRY):
        group.departure_work *= 0.98  # so that it is measured again some time
        return _mark_departures(scratch, low, span)
    dispatch.scratch, dispatch.arrives, dispatch.batch.newest_first = scratch, False, False
    while start < count:
        dispatch.batch.count = min(count - start, full_batch())
        for row in range(dispatch.batch.count):
            dispatch.batch.slots[row] = slots[start + row]
        start += dispatch.batch.count
        _try_batch_by_index(&dispatch)
    group.departure_work = <float>(group.index.work - work) / count
    return 0


cdef inline bint _purge_costs_under(const GroupState* group, double budget) noexcept nogil:
    cdef size_t q
    budget -= <double>group.buffers.size() * BUFFER_COST
    for q in range(group.buffers.size()):
        budget -= group.buffers[q].size
        if budget < 0:
            return False
    return True


cdef int _mark_departures(StepScratch* scratch, slot_t low, size_t span) except -1 nogil:
    cdef slot_t slot
    scratch.marks.clear()
    scratch.marks.resize(span + 1)
    for slot in scratch.departures:
        scratch.marks[slot - low] = True
    scratch.purges, scratch.departure_test = True, DepartureTest(scratch.group.now, scratch.marks.data(), low, span)
    return 0


cdef int _dispatch_many_arrivals(StepScratch* scratch, row_ref_t* refs, Py_ssize_t count) except -1 nogil:
    """Dispatch arrivals in batches. The newest block goes alone, to raise thresholds first (2.8x, rising scores)."""
    cdef BlockOrder order = block_order(count, BLOCK_ROWS)
    cdef Py_ssize_t most = BLOCK_ROWS
    cdef BatchDispatch dispatch
    dispatch.scratch, dispatch.arrives, dispatch.batch.newest_first = scratch, True, True
    while count:
        _update_index(scratch)
        if scratch.group.index.selective.count and next_block(&order):  # a review has just found some
            _try_arrivals_by_index(scratch, refs + order.start, order.stop - order.start)
            count -= order.stop - order.start
            continue
        dispatch.batch.count = 0
        while dispatch.batch.count + BLOCK_ROWS <= most and next_block(&order):
            add_block(&dispatch.batch, refs + order.start, order.stop - order.start)
        count -= dispatch.batch.count
        scratch.group.index.arrivals += dispatch.batch.count
        _try_batch_by_index(&dispatch)
        most = BATCH_ROWS
    return 0


cdef inline int _update_index(StepScratch* scratch) except -1 nogil:
    """Copy risen thresholds to the index. Until then it has lower ones, and only finds too many queries."""
    cdef GroupState* group = scratch.group
    cdef qindex_t q
    for q in scratch.raised:
        pending_of(scratch, q).raised = False
        update_threshold(group.index, scratch.queries, q, q, group.buffers[q].threshold.score)
    scratch.raised.clear()
    if scratch.queries.conditioned:
        review_selective(group.index, scratch.queries, group.buffers.data())
        update_tiers(&group.index.selective)
    if needs_rebuild(group.index):
        rebuild_index(group.index, scratch.queries, group.buffers.data(), &group.rows)
    return 0


# Dispatch: trying rows on queries


cdef inline int _try_scored_row(
    StepScratch* scratch, qindex_t q, slot_t slot, double score, bint arrives
) except -1 nogil:
    """Offer an arrival to a query, or erase a departure from its buffer, if the row beats the threshold."""
    if beats(score, slot, scratch.group.buffers[q].threshold, ties_of(scratch.queries)):
        if not arrives:
            return _erase_departure(scratch, q, TopKEntry(score, slot, 0))
        if not accepts(&scratch.queries.members[q], slot):
            return REFUSED
        offer(scratch, q, slot, score)
        return TAKEN
    if score == score:
        return LOST_TIE if score == scratch.group.buffers[q].threshold.score else OUTSCORED
    if arrives and accepts(&scratch.queries.members[q], slot):
        scratch.out.skipped.push_back(slot)
    return REFUSED


cdef inline int _try_row(StepScratch* scratch, qindex_t q, slot_t slot, bint arrives) except -1 nogil:
    return _try_scored_row(scratch, q, slot, score_row(scratch.queries, q, slot), arrives)


cdef int _erase_departure(StepScratch* scratch, qindex_t q, TopKEntry row) except -1 nogil:
    if erase_entry(&scratch.group.buffers[q], &row, ties_of(scratch.queries)):
        scratch.out.removed.push_back(Change(scratch.queries.members[q].id, row.slot, row.score))
        pending_of(scratch, q)  # so that the answer is made up to k again
    elif scratch.group.buffers[q].threshold.tie == tie_after(row.slot):
        pending_of(scratch, q)  # so that the threshold is anchored again
    return TAKEN


cdef inline int _try_block_on_all(
    StepScratch* scratch, const slot_t* slots, row_ref_t* refs, Py_ssize_t count
) except -1 nogil:
    """Try a block on every query, scoring it at once (2x, 4 queries). The rows depart if `refs` is NULL."""
    cdef double scores[BLOCK_ROWS]
    cdef double threshold
    cdef int outcome
    cdef Py_ssize_t i, under
    cdef qindex_t q
    for q in range(<qindex_t>scratch.group.buffers.size()):
        score_rows(scratch.queries, q, slots, count, scores)
        threshold, under = scratch.group.buffers[q].threshold.score, 0
        for i in range(count):
            under += scores[i] < threshold
        if under == count:
            continue
        for i in range(count - 1, -1, -1):
            if not scores[i] < threshold:  # a NaN score must be counted as skipped
                outcome = _try_scored_row(scratch, q, slots[i], scores[i], refs != NULL)
                if refs != NULL:
                    refs[i] |= outcome & TAKEN
    return 0


cdef inline int _try_arrivals_by_index(StepScratch* scratch, row_ref_t* refs, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t i
    scratch.group.index.arrivals += count
    for i in range(count - 1, -1, -1):
        refs[i] |= _try_row_by_index(scratch, slot_of(refs[i]), True) & TAKEN
    return 0


cdef inline int _try_row_by_index(StepScratch* scratch, slot_t slot, bint arrives) except -1 nogil:
    """Try a row on the queries that its score finds, and on those that its conditions do. Returns its outcomes."""
    cdef QueryIndex* index = scratch.group.index
    cdef int outcomes = OUTSCORED
    if index.selective.count < <Py_ssize_t>scratch.group.buffers.size():
        outcomes = _try_row_by_score(scratch, slot, arrives)
    if index.selective.count:
        index.satisfied.clear()
        find_satisfied(&index.selective, slot, index.satisfied)
        outcomes |= _try_candidates(scratch, index.satisfied.data(), index.satisfied.size(), slot, arrives)
    return outcomes


cdef inline int _try_row_by_score(StepScratch* scratch, slot_t slot, bint arrives) except -1 nogil:
    cdef QueryIndex* index = scratch.group.index
    cdef Py_ssize_t count, found = find_queries(index, scratch.queries, slot)
    cdef qindex_t* candidates = index.found.data()
    if index.selective.count:
        found = _drop_selective(index, candidates, found)
    count = found if scratch.queries.set_columns.empty() else _filter_by_sets(scratch.queries, candidates, found, slot)
    cdef int outcomes = _try_candidates(scratch, candidates, count, slot, arrives)
    # Cache a row that lost ties with over two queries, unless a set filter kept it from one that may take its equal.
    if arrives and outcomes == LOST_TIE and count == found and found > 2:
        cache_rejected_tie(&index.rejected_ties, scratch.queries, slot)
    return outcomes


cdef inline int _try_candidates(
    StepScratch* scratch, const qindex_t* candidates, Py_ssize_t count, slot_t slot, bint arrives
) except -1 nogil:
    cdef Py_ssize_t i
    cdef int outcome, outcomes = OUTSCORED
    for i in range(-DISPATCH_AHEAD if count else 0, count):
        if i + DISPATCH_AHEAD < count:
            _prefetch_query(scratch, candidates[i + DISPATCH_AHEAD])
        if not arrives and 0 <= i + DISPATCH_AHEAD // 2 < count:
            prefetch_buffer(&scratch.group.buffers[candidates[i + DISPATCH_AHEAD // 2]])
        if i >= 0:
            outcome = _try_row(scratch, candidates[i], slot, arrives)
            outcomes |= outcome
            if arrives and scratch.queries.conditioned:
                count_try(scratch.group.index, &scratch.group.buffers[candidates[i]], outcome == TAKEN)
    return outcomes


cdef inline Py_ssize_t _drop_selective(const QueryIndex* index, qindex_t* candidates, Py_ssize_t count) noexcept nogil:
    """Keep the candidates that are not selective, and count them. Only extreme rows and weights find any that are."""
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        candidates[kept] = candidates[i]
        kept += not is_selective(index, candidates[i])
    return kept


cdef inline Py_ssize_t _filter_by_sets(
    const QuerySet* queries, qindex_t* candidates, Py_ssize_t count, slot_t slot
) noexcept nogil:
    """Keep the candidates whose `SetFilter` the row passes, and count them (1.9x, 5,000 sets of 20 values)."""
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        candidates[kept] = candidates[i]
        kept += passes_set_filter(&queries.set_filters[candidates[i]], slot)
    return kept


cdef int _try_batch_by_index(BatchDispatch* dispatch) except -1 nogil:
    """Try each row of a batch on the queries that the index finds for it."""
    cdef StepScratch* scratch = dispatch.scratch
    cdef QueryIndex* index = scratch.group.index
    cdef Py_ssize_t row, found
    for row in range(dispatch.batch.count):
        dispatch.outcomes[row] = OUTSCORED
    found = find_pairs(index, scratch.queries, &dispatch.batch, &scratch.terms, _try_pairs, dispatch)
    if found and dispatch.arrives:
        for row in range(dispatch.batch.count):
            dispatch.batch.refs[row][0] |= dispatch.outcomes[row] & TAKEN
            if dispatch.outcomes[row] == LOST_TIE:
                cache_rejected_tie(&index.rejected_ties, scratch.queries, dispatch.batch.slots[row])
    return 0


cdef int _try_pairs(void* context, const CandidatePair* pairs, Py_ssize_t count) except -1 nogil:
    """The `pair_handler_t` of a `BatchDispatch`."""
    cdef BatchDispatch* dispatch = <BatchDispatch*>context
    cdef StepScratch* scratch = dispatch.scratch
    cdef Py_ssize_t i
    cdef int outcome, false_positives = 0
    for i in range(count):
        if i + DISPATCH_AHEAD < count:
            _prefetch_query(scratch, pairs[i + DISPATCH_AHEAD].point)
        if not dispatch.arrives and i + DISPATCH_AHEAD // 2 < count:
            prefetch_buffer(&scratch.group.buffers[pairs[i + DISPATCH_AHEAD // 2].point])
        outcome = _try_row(scratch, pairs[i].point, dispatch.batch.slots[pairs[i].row], dispatch.arrives)
        dispatch.outcomes[pairs[i].row] |= outcome
        false_positives += outcome == OUTSCORED
        if dispatch.arrives and scratch.queries.conditioned:
            count_try(scratch.group.index, &scratch.group.buffers[pairs[i].point], outcome == TAKEN)
    return false_positives


cdef inline void _prefetch_query(const StepScratch* scratch, qindex_t q) noexcept nogil:
    """Prefetch what trying a row reads, which does not fit in cache for many queries (1.3x, 10,000 with upserts)."""
    prefetch(&scratch.group.buffers[q].threshold)
    prefetch(&scratch.group.buffers[q].only_chunk)
    prefetch(&scratch.queries.members[q])
    prefetch(weights_of(scratch.queries, q))


# Apply and refill


cdef inline int _apply_all(StepScratch* scratch, Output* out) except -1 nogil:
    """Visit the touched buffers, prefetching the next (1.26x, 5,000 queries), and then refill the underfull."""
    cdef QueryBuffer* buffers = scratch.group.buffers.data()
    cdef Py_ssize_t i, count = _list_touched(scratch)
    cdef const qindex_t* touched = scratch.touched.data()
    for i in range(count):
        if i + 2 * APPLY_AHEAD < count:
            prefetch(&buffers[touched[i + 2 * APPLY_AHEAD]].threshold)
            prefetch(&buffers[touched[i + 2 * APPLY_AHEAD]].chunks)
            prefetch(&scratch.queries.members[touched[i + 2 * APPLY_AHEAD]])
            prefetch(scratch.pending.data() + max(buffers[touched[i + 2 * APPLY_AHEAD]].pending - 1, 0))
        if i + APPLY_AHEAD < count:
            prefetch_buffer(&buffers[touched[i + APPLY_AHEAD]])
            if buffers[touched[i + APPLY_AHEAD]].pending:
                prefetch(scratch.pool.data() + scratch.pending[buffers[touched[i + APPLY_AHEAD]].pending - 1].start)
        _apply(scratch, touched[i], out)
    if not scratch.underfull.empty():
        _refill_all(scratch, True, out)
    if not scratch.underfull.empty():  # a guessed threshold was too high
        _refill_all(scratch, False, out)
    return 0


cdef inline Py_ssize_t _list_touched(StepScratch* scratch) except -1 nogil:
    """List the buffers that have pending inserts or need a purge, and count them."""
    cdef const QueryBuffer* buffers = scratch.group.buffers.data()
    cdef size_t i, count = 0, total = scratch.group.buffers.size()
    if scratch.touched.size() < total:
        scratch.touched.resize(total)
    if not scratch.purges:
        for i in range(scratch.pending.size()):
            scratch.touched[i] = scratch.pending[i].q
        return scratch.pending.size()
    cdef int64_t due = _purge_due(scratch)
    for i in range(total):
        scratch.touched[count] = i
        count += (buffers[i].pending != 0) | (buffers[i].next_expiry <= due)
    return count


cdef inline int64_t _purge_due(const StepScratch* scratch) noexcept nogil:
    """The latest `next_expiry` of a buffer that must be purged. Marked rows may be in any buffer."""
    return scratch.group.now if scratch.departure_test.marks == NULL else NEVER


cdef inline int _apply(StepScratch* scratch, qindex_t q, Output* out) except -1 nogil:
    """Bring one buffer up to date, and write the change of its answer."""
    cdef const TopKQuery* query = &scratch.queries.members[q]
    cdef QueryBuffer* buffer = &scratch.group.buffers[q]
    cdef PendingInserts* pending = &scratch.pending[buffer.pending - 1] if buffer.pending else NULL
    cdef Py_ssize_t spare = spare_rows(scratch.group, query)
    if scratch.purges and buffer.next_expiry <= _purge_due(scratch):
        purge(buffer, &scratch.departure_test, query.id, scratch.out)
    if pending != NULL:
        _merge_pending(scratch, pending, out)
        if pending.overflowed or buffer.size > query.k + 2 * spare:
            trim(buffer, query.k + spare, ties_of(scratch.queries))
            _index_threshold(scratch, q, False)
    elif buffer.published < query.k:
        merge_and_publish(buffer, NULL, 0, query, ties_of(scratch.queries), out)
    return _finish_buffer(scratch, q)


cdef int _refill_all(StepScratch* scratch, bint may_guess, Output* out) except -1 nogil:
    """Refill the underfull buffers, and list those that still are. Without a guess, none is."""
    cdef size_t i
    _clear_pending(scratch)
    refill(scratch, may_guess)
    scratch.underfull.clear()
    for i in range(scratch.pending.size()):
        _merge_pending(scratch, &scratch.pending[i], out)
        _index_threshold(scratch, scratch.pending[i].q, True)
        _finish_buffer(scratch, scratch.pending[i].q)
    return 0


cdef inline int _finish_buffer(StepScratch* scratch, qindex_t q) except -1 nogil:
    """Anchor a buffer that has changed, and list it for a refill if it is underfull."""
    anchor_threshold(&scratch.group.buffers[q], ties_of(scratch.queries))
    if scratch.group.buffers[q].size < scratch.queries.members[q].k and has_threshold(&scratch.group.buffers[q]):
        scratch.underfull.push_back(q)
    return 0


cdef inline void _index_threshold(StepScratch* scratch, qindex_t q, bint fell) noexcept nogil:
    """Copy a query's threshold to the index. One that fell may let in a row that once lost a tie."""
    if scratch.group.index != NULL:
        update_threshold(scratch.group.index, scratch.queries, q, q, scratch.group.buffers[q].threshold.score)
        scratch.group.index.rejected_ties.version += fell


cdef inline int _merge_pending(StepScratch* scratch, const PendingInserts* pending, Output* out) except -1 nogil:
    cdef QueryBuffer* buffer = &scratch.group.buffers[pending.q]
    cdef TopKEntry* entries = scratch.pool.data() + pending.start
    cdef Ties ties = ties_of(scratch.queries)
    buffer.pending = 0
    if not pending.is_sorted:
        sort_entries(entries, pending.size, ties)
    if scratch.group.tracks_expiry:
        _copy_expiries(scratch.group, buffer, entries, pending.size, scratch.queries.facts.expiry)
    return merge_and_publish(buffer, entries, pending.size, &scratch.queries.members[pending.q], ties, out)


cdef inline void _copy_expiries(
    GroupState* group, QueryBuffer* buffer, TopKEntry* entries, Py_ssize_t count, const int64_t* expiries
) noexcept nogil:
    cdef uint64_t lifetimes = 0
    cdef int64_t expiry
    cdef Py_ssize_t i
    for i in range(count):
        expiry = expiries[entries[i].slot]
        entries[i].expiry = <uint32_t>expiry
        buffer.next_expiry = min(buffer.next_expiry, expiry)
        lifetimes |= <uint64_t>expiry - <uint64_t>group.now
    if lifetimes >= <uint64_t>sized(1 << 30, 32):  # an expiry minus a later `now` might not fit an int32
        group.tracks_expiry = False
