"""The `Operator` for top-k queries: it keeps the `QuerySet`, and a `SmallGroup` or a `GroupState` for each group."""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.algorithm cimport find
from libcpp.pair cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.matching.sizes cimport index_bytes
from thsub_engine._core.operators.base cimport Inputs, Operator, has_gaps, keep_complete
from thsub_engine._core.operators.topk.buffer cimport (
    QueryBuffer, check_buffer, chunks_of, clear_threshold, count_chunks, write_ranks,
)
from thsub_engine._core.operators.topk.group_state cimport GroupState, StepScratch
from thsub_engine._core.operators.topk.listed_group cimport (
    GroupLister, ListedGroup, answer_listed_group, list_query, step_listed_group, unlist_query,
)
from thsub_engine._core.operators.topk.order cimport TopKEntry, beats, insert_sorted, prefetch_entries
from thsub_engine._core.operators.topk.query_index cimport (
    QueryIndex, add_to_index, find_queries, is_selective, rebuild_index, remove_from_index,
)
from thsub_engine._core.operators.topk.query_set cimport (
    QuerySet, SetColumn, TopKQuery, accepts, qindex_t, refresh_columns, score_row, set_filter_of, ties_of,
)
from thsub_engine._core.operators.topk.query_tree cimport check_query_tree
from thsub_engine._core.operators.topk.row_index cimport (
    BUFFERED, add_rows, check_tree, free_tree, list_rows, row_ref_t, slot_of,
)
from thsub_engine._core.operators.topk.selective cimport forget_selective, guess_selective
from thsub_engine._core.operators.topk.sizes cimport shared_bytes, state_bytes
from thsub_engine._core.operators.topk.small_group cimport (
    INLINE_ROWS, SMALL_GROUP_ROWS, SmallGroup, answer_small_group, check_small_group, clear_small_group,
    fill_small_group, list_slots, step_small_group,
)
from thsub_engine._core.operators.topk.step cimport fill_new_buffer, run_step
from thsub_engine._core.store.conditions cimport Conditions
from thsub_engine._core.types cimport NEVER, Change, Codes, Output, RowFacts, Step, query_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.row_order cimport RowOrder
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MOST_FOR_SMALL = 32  # queries, with which a group may be a `SmallGroup`


cdef cppclass TopKGroup:
    GroupState* state   # NULL while the group has few rows and few queries
    SmallGroup small    # its rows, until then
    ListedGroup* listed  # or, if not NULL, this has them


cdef class TopKOperator(Operator):
    """Answers any number of top-k queries over the same ranked and range-tested columns.

    `ranked_positions[j]` is where the j-th range-tested column is among the ranked ones, or -1. Unless `shows_scores`,
    the one ranked column is the first of `order_by`, and its score serves only to find rows.
    """

    cdef QuerySet queries
    cdef StepScratch scratch
    cdef GroupLister lister     # used only with `per`
    cdef Array[TopKGroup] by_group
    cdef unordered_map[query_t, qindex_t] q_of
    cdef list conditions        # by q; owns the queries' clauses
    cdef Py_ssize_t states      # how many groups have a `GroupState`
    cdef GroupState* idle       # an emptied one, with its buffers, for the next new group (1.2x, short-lived groups)
    cdef bint shows_scores
    cdef bint half_done         # a failed allocation has left some state inconsistent

    def __init__(self, Inputs inputs not None, list ranked_positions not None, bint shows_scores=True):
        super().__init__(inputs)
        self.conditions, self.shows_scores = [], shows_scores
        self.scratch.queries = self.lister.queries = &self.queries
        self.queries.facts, self.queries.ties = inputs.facts, &inputs.order
        self.queries.columns.assign(inputs.ranked.begin(), inputs.ranked.end())
        self.queries.ranked = inputs.ranked.size()
        for j, position in enumerate(ranked_positions):
            self.queries.range_columns.push_back(self.queries.columns.size() if position < 0 else position)
            if position < 0:
                self.queries.columns.push_back(inputs.range_tested.at(j))
        self.queries.values.resize(self.queries.columns.size())

    def __dealloc__(self):
        cdef size_t group
        for group in range(self.by_group.size()):
            _free_state(self.by_group[group].state)
            del self.by_group[group].listed
        _free_state(self.idle)

    def __sizeof__(self):
        cdef size_t group, size = shared_bytes(&self.queries, &self.scratch) + state_bytes(self.idle, &self.queries)
        for group in range(self.by_group.size()):
            size += state_bytes(self.by_group[group].state, &self.queries)
            if self.by_group[group].listed != NULL:
                size += sizeof(ListedGroup) + bytes_of(self.by_group[group].listed.rows)
            size += bytes_of(self.by_group[group].small.spilled)
        size += bytes_of(self.by_group, self.q_of, self.lister.handles) + index_bytes(&self.lister.index)
        return Operator.__sizeof__(self) + size

    def add(self, query_t query, int32_t k, list weights not None, Conditions conditions):
        """Register a query. `conditions` starts with one range for each range-tested column, in order.

        After a MemoryError the query is not registered, and the rows must be loaded again.
        """
        cdef TopKQuery member = TopKQuery(query, k, _least_spare_rows(k, self.facts), 0, NULL)
        if conditions is not None:
            member.clauses, member.clause_count = conditions.clauses.data(), conditions.clauses.size()
        if len(weights) != self.queries.ranked or <size_t>member.clause_count < self.queries.range_columns.size():
            raise ValueError("a query needs a weight for each ranked column and a range for each range-tested one")
        self._append_query(&member, weights, conditions)
        if k > self.queries.deepest.k:
            self.queries.deepest = member
        try:
            self._add_buffers_everywhere()
        except MemoryError:
            self.remove(query)
            raise

    def remove(self, query_t query):
        """Drop a query. The last one moves to its position."""
        cdef qindex_t q = self.q_of.at(query)
        cdef Py_ssize_t column, ranked = self.queries.ranked, last = self.queries.members.size() - 1
        cdef size_t group
        if self.half_done:
            self.clear()
        for group in range(self.by_group.size() if self.states else 0):
            if self.by_group[group].state != NULL:
                _remove_buffer(self.by_group[group].state, q)
        if self.idle != NULL:
            _remove_buffer(self.idle, q)
        _count_set_user(&self.queries, self.queries.set_filters[q].column, -1)
        self.queries.conditioned -= self.queries.members[q].clause_count > 0
        if self.inputs.grouping != NULL:
            unlist_query(&self.lister, q)
        self.q_of[self.queries.members[last].id] = q
        self.queries.members[q] = self.queries.members[last]
        self.queries.set_filters[q] = self.queries.set_filters[last]
        self.conditions[q] = self.conditions[last]
        for column in range(ranked):
            self.queries.weights[q * ranked + column] = self.queries.weights[last * ranked + column]
        self.queries.first_query_version += q == 0
        self._truncate_queries(query, last)

    def found_by(self, query_t query):
        """How rows find a query: by its "conditions" in some group, else by its "threshold", or None if by no index."""
        cdef size_t group
        cdef GroupState* state
        cdef bint has_index = False
        for group in range(self.by_group.size()):
            state = self.by_group[group].state
            if self.by_group[group].listed != NULL:
                return "conditions"
            if state != NULL and state.index != NULL:
                if is_selective(state.index, self.q_of.at(query)):
                    return "conditions"
                has_index = True
        return "threshold" if has_index else None

    def check(self):
        """Assert every invariant, by brute force."""
        cdef size_t number
        cdef TopKGroup* group
        refresh_columns(&self.queries)
        assert self.q_of.size() == self.queries.members.size() == <size_t>len(self.conditions), "a query is lost"
        for number in range(self.tallies.size()):
            group = &self.by_group[number]
            held = group.small.size if group.state == NULL else group.state.rows.count
            held += 0 if group.listed == NULL else group.listed.rows.size()
            assert held <= self.tallies[number].rows, "a group holds a departed row"
            assert held == self.tallies[number].rows or has_gaps(self.inputs.range_tested), "a group has lost a row"
            if group.state != NULL:
                _check_state(group.state, &self.queries)
            check_small_group(&group.small, &self.queries)
        if self.idle != NULL:
            _check_state(self.idle, &self.queries)

    cdef int open_group(self, int32_t group) except -1 nogil:
        if <size_t>group >= self.by_group.size():
            self.by_group.resize(group + 1)
        return 0

    cdef void close_group(self, int32_t group) noexcept nogil:
        self._drop_state(&self.by_group[group])
        clear_small_group(&self.by_group[group].small)
        _drop_list(&self.by_group[group])

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef size_t removed = out.removed.size(), added = out.added.size()
        refresh_columns(&self.queries)
        self.half_done = True
        if has_gaps(self.inputs.range_tested):
            self._step_complete_rows(&self.by_group[group], step, out)
        else:
            self._step(&self.by_group[group], step, out)
        self.half_done = False
        if not self.shows_scores:
            _erase_scores(out.removed, removed)
            _erase_scores(out.added, added)
        return 0

    cdef void expect_group(self, int32_t group, int depth) noexcept nogil:
        cdef TopKGroup* record = &self.by_group[group]
        if depth == 0:
            prefetch(record)
            prefetch(&record.small.inline_rows[INLINE_ROWS - 1])
        elif record.state != NULL:
            _prefetch_state(record.state, depth)
        elif depth == 1:
            prefetch_entries(record.small.spilled.data(), record.small.spilled.size())

    cdef void clear(self) noexcept nogil:
        Operator.clear(self)
        _free_state(self.idle)
        self.idle = NULL
        self.half_done = False

    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil:
        cdef GroupState* state = self.by_group[group].state
        cdef qindex_t q = self.q_of.at(query)
        cdef size_t added = out.added.size()
        if state != NULL:
            write_ranks(&state.buffers[q], 0, state.buffers[q].published, query, out.added)
        elif self.by_group[group].listed != NULL:
            refresh_columns(&self.queries)
            answer_listed_group(self.by_group[group].listed, &self.lister, q, out)
        else:
            refresh_columns(&self.queries)
            answer_small_group(&self.by_group[group].small, &self.queries, q, out)
        if not self.shows_scores:
            _erase_scores(out.added, added)
        return 0

    cdef int _append_query(self, const TopKQuery* query, list weights, Conditions conditions) except -1:
        cdef qindex_t q = self.queries.members.size()
        try:
            self.conditions.append(conditions)
            self.q_of.insert(pair[query_t, qindex_t](query.id, q))
            self.queries.members.push_back(query[0])
            self.queries.set_filters.push_back(set_filter_of(query))
            for weight in weights:
                self.queries.weights.push_back(weight)
            _count_set_user(&self.queries, self.queries.set_filters[q].column, 1)
            if self.inputs.grouping != NULL:
                list_query(&self.lister, q)
        except BaseException:
            self._truncate_queries(query.id, q)
            raise
        self.queries.conditioned += query.clause_count > 0
        return 0

    cdef int _truncate_queries(self, query_t removed, Py_ssize_t remaining) except -1:
        self.q_of.erase(removed)
        self.queries.members.resize(remaining)
        self.queries.set_filters.resize(remaining)
        self.queries.weights.resize(remaining * self.queries.ranked)
        del self.conditions[remaining:]
        return 0

    cdef int _add_buffers_everywhere(self) except -1:
        cdef size_t group
        refresh_columns(&self.queries)
        self.half_done = True
        for group in range(self.by_group.size() if self.states else 0):
            if self.by_group[group].state != NULL:
                _add_buffers(self.by_group[group].state, &self.scratch)
        if self.idle != NULL:
            _add_buffers(self.idle, &self.scratch)
        self.half_done = False
        return 0

    cdef int _step_complete_rows(self, TopKGroup* group, const Step* step, Output* out) except -1 nogil:
        """Step without the rows that lack a range-tested value, which no present or future query accepts."""
        cdef vector[slot_t] arrivals, departures
        cdef Step complete = step[0]
        keep_complete(self.inputs.range_tested, &complete, arrivals, departures, NULL)
        return self._step(group, &complete, out)

    cdef inline int _step(self, TopKGroup* group, const Step* step, Output* out) except -1 nogil:
        if group.state == NULL:
            if group.listed == NULL and self._is_small(group.small.size + step.arrived - step.departed):
                return step_small_group(&group.small, &self.queries, step, out)
            if self._make_list(group) and step_listed_group(group.listed, &self.lister, step, out):
                return 0
            self._promote(group, step.now)
        run_step(group.state, &self.scratch, step, out)
        if group.state.rows.count < SMALL_GROUP_ROWS:
            self._demote(group)
        return 0

    cdef inline bint _is_small(self, Py_ssize_t rows) noexcept nogil:
        """Whether a `SmallGroup` suits so many rows. Each query after the first ranks them all in each step."""
        cdef Py_ssize_t count = self.queries.members.size()
        cdef Py_ssize_t most = sized(SMALL_GROUP_ROWS if count == 1 else SMALL_GROUP_ROWS // 2, 3)
        return rows <= most and count <= sized(MOST_FOR_SMALL, 4)

    cdef bint _make_list(self, TopKGroup* group) except -1 nogil:
        """Make a small group a `ListedGroup` if that suits the queries, and return whether it is one."""
        cdef slot_t slots[SMALL_GROUP_ROWS]
        cdef Py_ssize_t count
        cdef bint suits = self.inputs.grouping != NULL and self.queries.conditioned > sized(MOST_FOR_SMALL, 4)
        if group.listed == NULL and suits:
            group.listed = new ListedGroup()
            count = list_slots(&group.small, slots)
            group.listed.rows.insert(group.listed.rows.end(), &slots[0], &slots[0] + count)
            clear_small_group(&group.small)
        return group.listed != NULL

    cdef int _promote(self, TopKGroup* group, int64_t now) except -1 nogil:
        """Move a small or listed group's rows to a `GroupState`."""
        cdef slot_t slots[SMALL_GROUP_ROWS]
        cdef Py_ssize_t count = list_slots(&group.small, slots)
        if self.idle != NULL and count == 0 and (group.listed == NULL or group.listed.rows.empty()):
            group.state = self.idle
            self.idle = NULL
        else:
            group.state = new GroupState()
            group.state.tracks_expiry = self.facts.windowed and not self.facts.keyed
        group.state.now = now
        self.states += 1
        if count:
            _sort_by_tie_break(slots, count, self.facts)
            add_rows(&group.state.rows, slots, count)
        if group.listed != NULL and not group.listed.rows.empty():
            add_rows(&group.state.rows, group.listed.rows.data(), group.listed.rows.size())
        clear_small_group(&group.small)
        _drop_list(group)
        return _add_buffers(group.state, &self.scratch)

    cdef int _demote(self, TopKGroup* group) except -1 nogil:
        """Take the `GroupState` from a group that is empty, or would still be small with twice its rows."""
        cdef vector[row_ref_t] refs
        cdef slot_t slots[SMALL_GROUP_ROWS]
        cdef size_t i
        if self._is_small(2 * group.state.rows.count):
            list_rows(&group.state.rows, &self.queries, refs)
            for i in range(refs.size()):
                slots[i] = slot_of(refs[i])
            fill_small_group(&group.small, &self.queries, slots, refs.size())
            self._drop_state(group)
        elif group.state.rows.count == 0 and self.idle == NULL:
            self.idle = group.state
            group.state = NULL
            self.states -= 1
        return 0

    cdef void _drop_state(self, TopKGroup* group) noexcept nogil:
        self.states -= group.state != NULL
        _free_state(group.state)
        group.state = NULL


cdef inline void _drop_list(TopKGroup* group) noexcept nogil:
    del group.listed
    group.listed = NULL


cdef inline void _erase_scores(vector[Change]& changes, size_t start) noexcept nogil:
    cdef size_t i
    for i in range(start, changes.size()):
        changes[i].score = NAN


cdef int32_t _least_spare_rows(int32_t k, const RowFacts* facts) noexcept:
    """Return how many rows beyond k a buffer keeps at least.

    Its size wanders by about sqrt(k) as rows come and go, so three times that makes refills rare. A further k / 2 pays
    for a refill's pass over k rows.
    """
    if not (facts.keyed or facts.windowed):  # no row ever departs
        return 1
    return sized(k // 2 + <Py_ssize_t>(3 * sqrt(k)) + 3, 2)


cdef void _sort_by_tie_break(slot_t* slots, Py_ssize_t count, const RowFacts* facts) noexcept nogil:
    """Sort rows into about the order of their departure, which spares the queue tombstones (1.2x, groups of 60)."""
    cdef TopKEntry entries[SMALL_GROUP_ROWS]
    cdef RowOrder by_tie_break
    cdef Py_ssize_t i
    by_tie_break.facts = facts
    for i in range(count):
        insert_sorted(entries, i, TopKEntry(0, slots[i], 0), &by_tie_break)
    for i in range(count):
        slots[i] = entries[i].slot


cdef int _count_set_user(QuerySet* queries, const Codes* column, int change) except -1:
    """Add `change` to the users of a column in `set_columns`, which lists only those that have some."""
    cdef size_t i = 0
    if column == NULL:
        return 0
    while i < queries.set_columns.size() and queries.set_columns[i].codes != column:
        i += 1
    if i == queries.set_columns.size():
        queries.set_columns.push_back(SetColumn(column, 0))
    queries.set_columns[i].users += change
    if queries.set_columns[i].users == 0:
        queries.set_columns.erase(queries.set_columns.begin() + i)
    return 0


cdef inline Py_ssize_t _most_unindexed() noexcept nogil:
    """Up to this many queries are quicker without a `QueryIndex` (1.2x, 4 queries; 1.7x, one in 1,000 groups)."""
    return sized(6, 2)


cdef int _add_buffers(GroupState* state, StepScratch* scratch) except -1 nogil:
    """Give a filled buffer to each query that lacks one."""
    cdef const QuerySet* queries = scratch.queries
    cdef qindex_t q
    for q in range(<qindex_t>state.buffers.size(), <qindex_t>queries.members.size()):
        state.buffers.resize(q + 1)
        state.buffers[q].next_expiry = NEVER
        clear_threshold(&state.buffers[q])
        if state.rows.count:
            fill_new_buffer(state, scratch, q)
        if state.index != NULL:
            add_to_index(state.index, queries, q, state.buffers[q].threshold.score)
            guess_selective(state.index, queries, q)
    if state.index == NULL and <Py_ssize_t>state.buffers.size() > _most_unindexed():
        state.index = new QueryIndex()
        rebuild_index(state.index, queries, state.buffers.data(), &state.rows)
        for q in range(<qindex_t>state.buffers.size()):
            guess_selective(state.index, queries, q)
    return 0


cdef void _remove_buffer(GroupState* state, qindex_t q) noexcept nogil:
    if <size_t>q + 1 < state.buffers.size():
        state.buffers[q] = move(state.buffers.back())
    state.buffers.pop_back()
    if 2 * <Py_ssize_t>state.buffers.size() <= _most_unindexed():
        del state.index
        state.index = NULL
    elif state.index != NULL:
        remove_from_index(state.index, q)
        forget_selective(state.index, q, state.buffers.size())


cdef void _free_state(GroupState* state) noexcept nogil:
    if state != NULL:
        free_tree(&state.rows.tree)
        del state.index
        del state


cdef inline void _prefetch_state(const GroupState* state, int depth) noexcept nogil:
    """Prefetch the state itself at depth 1, and then what a step first reads through it."""
    if depth == 1:
        prefetch(state)
        prefetch(&state.rows.tombstones)
        prefetch(&state.tracks_expiry)
    else:
        prefetch(&state.buffers.data().threshold)
        prefetch(&state.buffers.data().chunks)
        prefetch(state.rows.queue.data() + state.rows.head)
        prefetch(state.rows.queue.data() + state.rows.queue.size())


cdef int _check_state(GroupState* state, const QuerySet* queries) except -1:
    cdef vector[row_ref_t] refs
    cdef qindex_t q
    assert state.buffers.size() == queries.members.size(), "a query has no buffer"
    list_rows(&state.rows, queries, refs)
    assert <Py_ssize_t>refs.size() == state.rows.count, "the row index miscounts its rows"
    check_tree(&state.rows.tree, queries)
    if state.index != NULL:
        check_query_tree(&state.index.tree)
    for q in range(<qindex_t>state.buffers.size()):
        check_buffer(&state.buffers[q], queries.members[q].k, ties_of(queries))
        assert _buffered_scores(state, queries, q) == _expected_scores(state, queries, q, refs), "a buffer is wrong"
    return 0


cdef dict _buffered_scores(GroupState* state, const QuerySet* queries, qindex_t q):
    """The scores in a buffer, by slot. Also checks their expiries."""
    cdef QueryBuffer* buffer = &state.buffers[q]
    cdef dict scores = {}
    cdef Py_ssize_t number
    cdef TopKEntry entry
    for number in range(count_chunks(buffer)):
        for entry in chunks_of(buffer)[number]:
            scores[entry.slot] = entry.score
            if state.tracks_expiry:
                assert entry.expiry == <uint32_t>queries.facts.expiry[entry.slot], "an entry has the wrong expiry"
                assert buffer.next_expiry <= queries.facts.expiry[entry.slot], "a buffer's next expiry is too late"
    return scores


cdef dict _expected_scores(GroupState* state, const QuerySet* queries, qindex_t q, vector[row_ref_t]& refs):
    """The scores that a buffer should hold, by slot. Also checks that each row's departure would reach the query."""
    cdef dict scores = {}
    cdef row_ref_t ref
    cdef slot_t slot
    cdef double score
    cdef qindex_t* end
    for ref in refs:
        slot = slot_of(ref)
        score = score_row(queries, q, slot)
        if beats(score, slot, state.buffers[q].threshold, ties_of(queries)) and accepts(&queries.members[q], slot):
            scores[slot] = score
            assert ref & BUFFERED, "a buffered row is not marked"
            if state.index != NULL and not is_selective(state.index, q):
                end = state.index.found.data() + find_queries(state.index, queries, slot)
                assert find(state.index.found.data(), end, q) != end, "the index misses a query"
    return scores
