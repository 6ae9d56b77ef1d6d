"""The operator that all top-k and dominance queries with distances over the same columns share.

It has one index of the rows, and one of the queries. A step finds each row's queries and edits their buffers, and then
searches the rows for each buffer that has too few. A new query is *pending* until the next step or answer, so that many
are indexed at once.
"""

import sys

cimport cython
from cpython.ref cimport PyObject
from cython.operator cimport dereference, preincrement
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport sort
from libcpp.map cimport map as ordered_map
from libcpp.pair cimport pair
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.operators.nearby.buffer cimport list_published, needs_search, offer, publish, withdraw
from thsub_engine._core.operators.nearby.checks cimport check_buffer, check_local
from thsub_engine._core.operators.nearby.features cimport Features, prefetch_features, row_width
from thsub_engine._core.operators.nearby.group_indexes cimport QueryIndexes, count_hits, drop_index, index_for
from thsub_engine._core.operators.nearby.local cimport LocalOperator
from thsub_engine._core.operators.nearby.query cimport (
    BAND, LOCAL, NO_GROUP, RANKED, UNUSED, Buffer, Query, buffer_of, count_uses, prefetch_parts, prefetch_query, takes,
)
from thsub_engine._core.operators.nearby.query_index cimport (
    Hit, QueryIndex, check_index, find_queries, follow_buffer, index_all, index_query, unindex_query,
)
from thsub_engine._core.operators.nearby.row_index cimport RowIndex, check_rows, edit_rows, rebuild_rows, reindex_rows
from thsub_engine._core.operators.nearby.rtree cimport NO_NODE, prefetch_leaf, reset_forest
from thsub_engine._core.operators.nearby.search cimport list_taken, refill
from thsub_engine._core.store.conditions cimport Conditions
from thsub_engine._core.store.places cimport DistanceFrom, PlaceColumn, operand_of
from thsub_engine._core.types cimport Change, Output, Step, query_t, slot_t
from thsub_engine._core.util.distance cimport MOST_AXES
from thsub_engine._core.util.memory cimport clear_and_cap, release, reset
from thsub_engine._core.util.netting cimport net_changes
from thsub_engine._core.util.platform cimport AHEAD
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, entry, erase, forget_all, insert
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    LEAST_BULK = 256        # arrivals and departures, for which the trees are built and searched afresh;
    QUERIES_PER_BULK_ROW = 32  # and one for so many queries
    WIDEST_IN_CIRCLE = 48   # rows of a band, from which a `LocalOperator` keeps it
    WIDEST_ANYWHERE = 128   # the same without a radius, or the square root of all rows if that is more
    ROWS_AHEAD = 2          # between a prefetch and a search of the queries
    HITS_AT_ONCE = 256      # enough for their cache misses to overlap
    MOST_WAITING_HITS = 1 << 14  # of arrivals, while departures are applied
    KEPT_HITS = 1 << 10
    KEPT_SCRATCH = 64       # rows for a `LocalOperator`

ctypedef ordered_map[int32_t, Buffer].iterator BufferIterator


cdef struct Touched:
    int32_t number
    Buffer* buffer


@cython.final
cdef class NearbyOperator(Operator):
    cdef PlaceColumn places
    cdef Features features
    cdef RowIndex rows
    cdef QueryIndexes indexes
    cdef vector[Query] queries      # by *number*
    cdef list owners                # by number: what keeps alive all that the query points to
    cdef list spare_numbers
    cdef SlotMap number_of          # by the query's id
    cdef vector[int32_t] pending    # numbers; some may have left since
    cdef bint needs_indexing        # `indexes` must be built afresh
    cdef int64_t now                # the last step's

    # Scratch for one step.
    cdef bint is_bulk               # it has more rows than the operator had
    cdef QueryIndex* index          # of the queries, for the group at hand
    cdef int64_t hits               # that it has found
    cdef vector[Hit] leaving        # departures that may be in a buffer
    cdef vector[Hit] entering       # arrivals that may enter one
    cdef vector[Touched] touched    # one group's buffers that have changed
    cdef vector[int32_t] locals     # queries with rows for their `LocalOperator`, or that need loading; with repeats

    def __init__(self, Inputs inputs not None, PlaceColumn places not None):
        super().__init__(inputs)
        self.places, self.owners, self.spare_numbers, self.number_of.words = places, [], [], 1
        self.features.places = &places.view
        self.indexes.all.resize(1)
        self.rows.features = self.indexes.all[0].features = &self.features
        self.indexes.all[0].group = NO_GROUP
        forget_all(&self.number_of)
        self.clear()

    def add(
        self, query_t id, int32_t k, DistanceFrom own not None, tuple ring, Conditions conditions,
        tuple ranked not None, weights, bint shows_scores, Inputs order, LocalOperator local,
    ):
        """Register a query, which ranks by the columns and distances of `ranked`, and is indexed by the distance `own`.

        `ring` is the least and the greatest of that distance, or None. A top-k has an `order` if columns or distances
        decide its ties. A dominance query has a `local` operator that it is not yet in, and a `k` of 0 if it needs that
        from the start.
        """
        cdef Query query
        reset(query)
        query.id, query.k, query.is_pending, query.shows_scores = id, k, True, shows_scores
        query.form = RANKED if local is None else BAND if k else LOCAL
        query.origin, query.own = own.origin, ranked.index(own) if own in ranked else -1
        query.has_ring, query.farthest = ring is not None, INFINITY
        if query.has_ring:
            query.nearest, query.farthest = ring
        query.spare = sized(2 + k // 4 + <int32_t>(2 * sqrt(k)), 1) if self.facts.keyed or self.facts.windowed else 1
        query.order, query.local = &(order or self.inputs).order, <PyObject*>local
        if conditions is not None:
            query.clauses, query.clause_count = conditions.clauses.data(), conditions.clauses.size()
        for source, weight in zip(ranked, weights, strict=True):
            query.operands.push_back(operand_of(source))
            query.weights.push_back(weight)
        if local is not None:
            local.add(id)
        _register(self, &query, (own, conditions, ranked, order, local))

    def remove(self, query_t id):
        cdef int32_t number = entry(&self.number_of, id)[0]
        cdef Query* query = &self.queries[number]
        cdef size_t i
        if not (query.is_pending or self.needs_indexing):
            self.needs_indexing = True  # in case this fails
            for i in range(self.indexes.all.size()):
                if self.indexes.all[i].features != NULL:
                    unindex_query(&self.indexes.all[i], number)
            self.needs_indexing = False
        count_uses(&self.features, query, -1)
        erase(&self.number_of, id)
        reset(query[0])
        self.owners[number] = None
        self.spare_numbers.append(number)

    def __sizeof__(self):
        cdef size_t number, size = bytes_of(self.rows.forest.cells, self.rows.forest.leaf_of.cells, self.rows.roots)
        size += bytes_of(self.indexes.all, self.indexes.hits, self.queries, self.number_of.cells)
        for number in range(self.indexes.all.size()):
            size += bytes_of(self.indexes.all[number].forest.cells, self.indexes.all[number].forest.leaf_of.cells)
        for number in range(self.queries.size()):
            size += _bytes_of_query(&self.queries[number])
        return Operator.__sizeof__(self) + size

    def check(self):
        """Assert every invariant, by brute force."""
        cdef Output unread
        cdef vector[slot_t] slots, every_slot
        cdef size_t group, number
        _catch_up(self, &unread)
        for number in range(self.indexes.all.size()):
            if self.indexes.all[number].features != NULL:
                check_index(&self.indexes.all[number], self.queries)
        for group in range(self.tallies.size()):
            check_rows(&self.rows, group, slots)
            assert <int32_t>slots.size() == self.tallies[group].rows, "a tree has lost or kept a row"
            for number in range(self.queries.size()):
                if self.queries[number].form in (RANKED, BAND):
                    check_buffer(&self.queries[number], _find_buffer(self, &self.queries[number], group), slots)
            every_slot.insert(every_slot.end(), slots.begin(), slots.end())
        for number in range(self.queries.size()):
            if self.queries[number].form == LOCAL:
                check_local(&self.queries[number], every_slot)

    cdef int open_group(self, int32_t group) except -1 nogil:
        if <size_t>group >= self.rows.roots.size():
            self.rows.roots.resize(group + 1, NO_NODE)
        return 0

    cdef void close_group(self, int32_t group) noexcept nogil:
        drop_index(&self.indexes, group)

    cdef void clear(self) noexcept nogil:
        cdef size_t number
        Operator.clear(self)
        reset_forest(&self.rows.forest, self.features.places.width, row_width(&self.features))
        release(self.rows.roots)
        self.leaving.clear()
        self.entering.clear()
        self.touched.clear()
        self.locals.clear()
        self.features.have_changed = self.needs_indexing = True
        for number in range(self.queries.size()):
            _forget_rows(&self.queries[number])

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        cdef size_t removed = out.removed.size(), added = out.added.size()
        _catch_up(self, out)
        self.now, self.is_bulk = step.now, step.arrived + step.departed > self.rows.forest.leaf_of.count
        adapt(&self.rows.forest.leaf_of, self.rows.forest.leaf_of.count + step.arrived, self.facts.capacity)
        Operator.run(self, step, out)
        if not self.locals.empty() and _run_locals(self, step, out):
            _net_from(out, removed, added)
        if self.rows.forest.leaf_of.count == 0:
            reset_forest(&self.rows.forest, self.features.places.width, row_width(&self.features))
        return 0

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef Py_ssize_t moves = step.arrived + step.departed
        if self.is_bulk and moves >= max(sized(LEAST_BULK, 6), self.number_of.count // QUERIES_PER_BULK_ROW):
            rebuild_rows(&self.rows, group, self.tallies[group].rows, step, out)
            return _search_all(self, group, out)
        if step.departed:  # for a single upsert, whose cache misses then overlap those of the queries
            prefetch_features(&self.features, step.departures[0])
            prefetch_leaf(&self.rows.forest, step.departures[0])
        self.index, self.hits = index_for(&self.indexes, group), 0
        _dispatch(self, group, step, out)
        edit_rows(&self.rows, group, step, out)
        _settle_touched(self, group, out)
        if self.inputs.grouping != NULL and self.index.group == NO_GROUP:
            count_hits(&self.indexes, group, self.hits, self.queries)
        return 0

    cdef int answer(self, query_t id, Output* out) except -1 nogil:
        _catch_up(self, out)
        return _list_answer(&self.queries[entry(&self.number_of, id)[0]], out.added)


cdef int _register(NearbyOperator op, Query* query, tuple owner) except -1:
    if not op.spare_numbers:
        op.queries.resize(len(op.owners) + 1)
        op.owners.append(None)
        op.spare_numbers.append(len(op.owners) - 1)
    cdef int32_t number = op.spare_numbers.pop()
    op.pending.push_back(number)
    op.owners[number] = owner
    count_uses(&op.features, query, 1)
    insert(&op.number_of, query.id)[0] = number
    op.queries[number] = move(query[0])
    return 0


cdef size_t _bytes_of_query(Query* query) except? 0:
    cdef size_t size = bytes_of(query.operands, query.weights, query.buffer.rows, query.buffer.points, query.by_group)
    cdef BufferIterator at = query.by_group.begin()
    while at != query.by_group.end():
        size += bytes_of(dereference(at).second.rows, dereference(at).second.points)
        preincrement(at)
    return size + (sys.getsizeof(<object>query.local) if query.form in (BAND, LOCAL) else 0)


# Buffers


cdef inline Buffer* _find_buffer(NearbyOperator op, Query* query, int32_t group) noexcept nogil:
    return buffer_of(query, NO_GROUP if op.inputs.grouping == NULL else group)


cdef inline Buffer* _open_buffer(NearbyOperator op, Query* query, int32_t group) except NULL nogil:
    cdef Buffer* buffer = _find_buffer(op, query, group)
    return buffer if buffer != NULL else _new_buffer(query, group)


cdef Buffer* _new_buffer(Query* query, int32_t group) except NULL nogil:
    cdef pair[int32_t, Buffer] empty
    empty.first = group
    return &dereference(query.by_group.insert(empty).first).second


cdef inline int _touch(NearbyOperator op, int32_t number, Buffer* buffer) except -1 nogil:
    if not buffer.is_touched:
        op.touched.push_back(Touched(number, buffer))
        buffer.is_touched = True
    return 0


cdef inline size_t _widest_band(NearbyOperator op, const Query* query) noexcept nogil:
    """A band is searched for again whenever it loses a row, which costs more the wider it is."""
    if query.farthest < INFINITY:
        return sized(WIDEST_IN_CIRCLE, 5)
    return sized(max(<Py_ssize_t>WIDEST_ANYWHERE, <Py_ssize_t>sqrt(op.rows.forest.leaf_of.count)), 5)


cdef inline int _note_if_wide(NearbyOperator op, int32_t number, Buffer* buffer) except -1 nogil:
    cdef Query* query = &op.queries[number]
    if query.form == BAND and buffer.rows.size() > _widest_band(op, query):
        query.needs_loading = True
        op.locals.push_back(number)
    return 0


cdef int _settle(
    NearbyOperator op, int32_t number, int32_t group, Buffer* buffer, bint searches, Output* out
) except -1 nogil:
    """Refill a buffer if `searches`, and report the change in its answer."""
    cdef Query* query = &op.queries[number]
    buffer.is_touched = False
    if searches and not query.needs_loading:
        refill(&op.rows, op.rows.roots[group], query, buffer, _widest_band(op, query), out)
        _note_if_wide(op, number, buffer)
    if not query.needs_loading:
        publish(query, buffer, out)
    if buffer.rows.empty() and buffer != &query.buffer:
        query.by_group.erase(group)
    return 0


cdef int _search_one(NearbyOperator op, int32_t number, int32_t group, Output* out) except -1 nogil:
    cdef Query* query = &op.queries[number]
    if query.form == LOCAL and not query.needs_loading:
        query.needs_loading = True
        op.locals.push_back(number)
    if query.form != UNUSED and not query.needs_loading:
        _settle(op, number, group, _open_buffer(op, query, group), True, out)
    return 0


cdef int _search_all(NearbyOperator op, int32_t group, Output* out) except -1 nogil:
    cdef size_t number
    for number in range(op.queries.size()):
        _search_one(op, number, group, out)
    op.needs_indexing |= op.inputs.grouping == NULL  # every threshold has moved
    drop_index(&op.indexes, group)
    return 0


cdef int _list_answer(Query* query, vector[Change]& changes) except -1 nogil:
    """Append the answer as it was last reported."""
    cdef BufferIterator at = query.by_group.begin()
    cdef Output answer
    if query.form == LOCAL:
        (<LocalOperator>query.local).answer(query.id, &answer)
        changes.insert(changes.end(), answer.added.begin(), answer.added.end())
    while at != query.by_group.end():
        list_published(query, &dereference(at).second, changes)
        preincrement(at)
    return list_published(query, &query.buffer, changes)


cdef void _forget_rows(Query* query) noexcept nogil:
    reset(query.buffer)
    query.by_group.clear()
    query.arrivals.clear()
    query.departures.clear()
    query.needs_loading = False
    if query.form == LOCAL:
        (<LocalOperator>query.local).clear()


# A step


cdef int _dispatch(NearbyOperator op, int32_t group, const Step* step, Output* out) except -1 nogil:
    """Take the departures out of the buffers, and then offer them the arrivals.

    An arrival is looked up just after the departure in its position, which in an upsert has read the same nodes.
    """
    cdef Py_ssize_t i, found = 0
    cdef size_t block = sized(HITS_AT_ONCE, 2), most = sized(MOST_WAITING_HITS, 6)
    for i in range(step.departed):
        if i + ROWS_AHEAD < step.departed:
            prefetch_features(&op.features, step.departures[i + ROWS_AHEAD])
        if i + ROWS_AHEAD < step.arrived:
            prefetch_features(&op.features, step.arrivals[i + ROWS_AHEAD])
        find_queries(op.index, step.departures[i], op.leaving)
        if found < step.arrived and op.entering.size() < most:
            find_queries(op.index, step.arrivals[found], op.entering)
            found += 1
        if op.leaving.size() >= block:
            _apply_hits(op, group, op.leaving, False, out)
    _apply_hits(op, group, op.leaving, False, out)
    for i in range(found, step.arrived):
        if op.entering.size() >= block:
            _apply_hits(op, group, op.entering, True, out)
        find_queries(op.index, step.arrivals[i], op.entering)
    return _apply_hits(op, group, op.entering, True, out)


cdef int _apply_hits(NearbyOperator op, int32_t group, vector[Hit]& hits, bint arrive, Output* out) except -1 nogil:
    """Apply and clear them. The queries do not fit in cache, so each is prefetched, and then what it points to."""
    cdef Py_ssize_t i, count = hits.size()
    for i in range(-2 * AHEAD if count else 0, count):
        if i + 2 * AHEAD < count:
            prefetch_query(&op.queries[hits[i + 2 * AHEAD].number])
        if 0 <= i + AHEAD < count:
            prefetch_parts(&op.queries[hits[i + AHEAD].number], arrive)
        if i >= 0 and arrive:
            _arrive(op, hits[i].number, group, hits[i].slot, out)
        elif i >= 0:
            _depart(op, hits[i].number, group, hits[i].slot, out)
    op.hits += count
    clear_and_cap(hits, KEPT_HITS)
    return 0


cdef inline int _depart(NearbyOperator op, int32_t number, int32_t group, slot_t slot, Output* out) except -1 nogil:
    cdef Query* query = &op.queries[number]
    if query.form == LOCAL:
        return _enqueue(op, number, query.departures, slot)
    cdef Buffer* buffer = _find_buffer(op, query, group)
    return _touch(op, number, buffer) if buffer != NULL and withdraw(query, buffer, slot, out) else 0


cdef inline int _arrive(NearbyOperator op, int32_t number, int32_t group, slot_t slot, Output* out) except -1 nogil:
    cdef double values[MOST_AXES]
    cdef Query* query = &op.queries[number]
    if query.needs_loading or not takes(query, slot, values):
        return 0
    if query.form == LOCAL:
        return _enqueue(op, number, query.arrivals, slot)
    cdef Buffer* buffer = _open_buffer(op, query, group)
    cdef double threshold = buffer.threshold if buffer.is_cut else NAN
    if offer(query, buffer, slot, values, query.spare, out) or buffer.rows.empty():
        _touch(op, number, buffer)
        _note_if_wide(op, number, buffer)
        if buffer.is_cut and buffer.threshold != threshold:
            follow_buffer(op.index, query, number)
    return 0


cdef inline int _enqueue(NearbyOperator op, int32_t number, vector[slot_t]& slots, slot_t slot) except -1 nogil:
    if slots.empty():
        op.locals.push_back(number)
    slots.push_back(slot)
    return 0


cdef int _settle_touched(NearbyOperator op, int32_t group, Output* out) except -1 nogil:
    cdef Touched touched
    cdef bint searches
    cdef size_t i
    for i in range(op.touched.size()):
        if i + AHEAD < op.touched.size():
            prefetch_parts(&op.queries[op.touched[i + AHEAD].number], False)
        touched = op.touched[i]
        searches = needs_search(&op.queries[touched.number], touched.buffer)
        _settle(op, touched.number, group, touched.buffer, searches, out)
        if searches or op.queries[touched.number].form == BAND:
            follow_buffer(op.index, &op.queries[touched.number], touched.number)
    op.touched.clear()
    return 0


cdef int _catch_up(NearbyOperator op, Output* out) except -1 nogil:
    """Bring the indexes up to date with the queries. Only skipped rows are written. If it fails, it can run again."""
    cdef bint indexes_all = op.needs_indexing or op.features.have_changed
    cdef int32_t number
    cdef size_t i
    if not indexes_all and op.pending.empty():
        return 0
    indexes_all |= 2 * <Py_ssize_t>op.pending.size() > op.number_of.count
    op.needs_indexing = True
    if op.features.have_changed:
        reindex_rows(&op.rows, op.facts.capacity, out)
        op.features.have_changed = False
    for number in op.pending:
        if op.queries[number].is_pending:
            _start_query(op, number)
            op.queries[number].is_pending = False
            for i in range(0 if indexes_all else op.indexes.all.size()):
                if op.indexes.all[i].features != NULL:
                    index_query(&op.indexes.all[i], &op.queries[number], number)
    if indexes_all:
        op.indexes.all.resize(1)
        index_all(&op.indexes.all[0], op.queries)
    release(op.pending)
    op.needs_indexing = False
    return 0


cdef int _start_query(NearbyOperator op, int32_t number) except -1 nogil:
    cdef Query* query = &op.queries[number]
    cdef Output unread
    cdef size_t group
    _forget_rows(query)
    for group in range(op.rows.roots.size()):
        if op.rows.roots[group] != NO_NODE:
            _search_one(op, number, group, &unread)
    op.locals.clear()
    return _load_local(op, query, &unread) if query.needs_loading else 0


# Queries with a `LocalOperator`


cdef bint _run_locals(NearbyOperator op, const Step* step, Output* out) except -1 nogil:
    """Give each its rows of the step, or load it. Returns whether any was loaded, so that the output needs netting."""
    cdef Step own = step[0]
    cdef bint has_loaded = False
    cdef Query* query
    cdef int32_t number
    for number in op.locals:
        query = &op.queries[number]
        if query.needs_loading:
            has_loaded = True
            _load_local(op, query, out)
            _drop_pivots(op, number)
        elif not (query.arrivals.empty() and query.departures.empty()):
            own.arrivals, own.arrived = query.arrivals.data(), query.arrivals.size()
            own.departures, own.departed = query.departures.data(), query.departures.size()
            (<LocalOperator>query.local).run(&own, out)
            clear_and_cap(query.arrivals, KEPT_SCRATCH)
            clear_and_cap(query.departures, KEPT_SCRATCH)
    op.locals.clear()
    return has_loaded


cdef int _drop_pivots(NearbyOperator op, int32_t number) except -1 nogil:
    cdef size_t i
    for i in range(op.indexes.all.size()):
        if op.indexes.all[i].features != NULL:
            follow_buffer(&op.indexes.all[i], &op.queries[number], number)
    return 0


cdef int _load_local(NearbyOperator op, Query* query, Output* out) except -1 nogil:
    """Give a query's operator every row that it takes. Its old answer is written as removed, and its new as added."""
    cdef vector[slot_t] slots
    cdef Output unread
    cdef int32_t root
    _list_answer(query, out.removed)
    query.form = LOCAL
    _forget_rows(query)
    for root in op.rows.roots:
        list_taken(&op.rows, root, query, slots)
    sort(slots.begin(), slots.end())
    cdef Step load = Step(op.now, slots.data(), slots.size(), NULL, 0, True, not op.facts.windowed, NULL)
    unread.dominance_tests = 0
    (<LocalOperator>query.local).run(&load, &unread)
    return _list_answer(query, out.added)


cdef int _net_from(Output* out, size_t first_removed, size_t first_added) except -1 nogil:
    """Net this operator's part of the output."""
    cdef Output own
    own.removed.assign(out.removed.begin() + first_removed, out.removed.end())
    own.added.assign(out.added.begin() + first_added, out.added.end())
    net_changes(own.removed, own.added)
    out.removed.resize(first_removed)
    out.added.resize(first_added)
    out.removed.insert(out.removed.end(), own.removed.begin(), own.removed.end())
    out.added.insert(out.added.end(), own.added.begin(), own.added.end())
    return 0
