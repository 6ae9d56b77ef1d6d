"""The dominating queries (Udomlamlert, Hara and Nishio): those whose area no other query's area covers.

A query's area is the points, of values >= 0, whose score reaches its threshold. Scores are the engine's, rounding
included, and "a covers b" is claimed only when it is sure:

    a's threshold is <= 0, so its area is everything; or
    a has no lower weight and no higher threshold, since rounding keeps order; or
    on each axis a's intercept is nearer, by more than rounding can undo, or b has none.

Of equal queries the one that already dominates stays, or else the first given. The dominating queries lie in leaves
with bounding boxes, by their rounded intercepts; these only choose which pairs to test. Each other query is chained
to one that covers it, and is looked at again only when it changes or that one shrinks or leaves.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t, uint8_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, SCAN, dominates, scan_dominated, scan_dominators
from thsub_engine._core.util.tuning cimport sized

import numpy as np

from thsub_engine._core.errors import LimitError, QueryError, short_repr

cdef enum:
    NOBODY = -1

cdef double FAR = 1e300       # stands for every intercept beyond it, and for none
cdef double ORDINARY = 1e120  # products of numbers between this and its inverse neither overflow nor underflow


cdef cppclass Entry:
    double threshold
    bint ordinary            # the threshold and the weights that are not zero are of ordinary size
    int32_t cover            # itself if it dominates; NOBODY while it is being placed, and in a free slot
    int32_t leaf             # if it dominates
    int32_t position         # in that leaf, or among its cover's dependents
    vector[int32_t] dependents


cdef cppclass Leaf:
    vector[int32_t] slots
    vector[double] intercepts  # by column, SCAN apart


@cython.final
cdef class DominatingQueries:
    """Each change returns `(promoted, demoted)`: the queries that now dominate and did not, and the reverse.

    A removed query that dominated is among the demoted. Bind the promoted before unbinding the demoted. A query
    is any hashable name. Bad input changes nothing.
    """

    cdef int width
    cdef dict slot_of
    cdef list names                 # by slot
    cdef list free_slots
    cdef vector[Entry] entries      # by slot
    cdef vector[double] weights     # by slot, `width` each
    cdef vector[Leaf] leaves
    cdef vector[double] boxes       # by leaf: `width` least intercepts, then as many greatest
    cdef dict dominated_before      # slot -> whether it dominated, for those whose standing this call has touched

    def __cinit__(self, Py_ssize_t columns):
        if not 1 <= columns <= MAX_WIDTH:
            raise LimitError(f"queries rank by 1 to {MAX_WIDTH} columns, not {columns}")
        self.width, self.slot_of, self.names, self.free_slots, self.dominated_before = columns, {}, [], [], {}

    def put(self, queries, weights, thresholds):
        """Add queries, or replace those that are held. `weights` has a row for each."""
        queries = _distinct(queries)
        cdef const double[:, ::1] rows = _checked_weights(weights, queries, self.width)
        cdef const double[::1] levels = _checked_thresholds(thresholds, queries)
        cdef vector[int32_t] slots
        for query in queries:
            slots.push_back(self._slot_for(query))
        return self._change(slots, rows, levels)

    def remove(self, queries):
        queries = _distinct(queries)
        cdef vector[int32_t] orphans, slots
        cdef int32_t slot
        for query in queries:
            slots.push_back(self._slot(query))
        for slot in slots:
            self._lift(slot)
        for slot in slots:
            self._orphan(slot, orphans)
        for slot in orphans:
            self._place(slot, NOBODY)
        changes = self._report()
        for query in queries:
            slot = self.slot_of.pop(query)
            self.names[slot] = None
            self.free_slots.append(slot)
        return changes

    def dominating(self):
        """The dominating queries, in no set order."""
        return [self.names[slot] for slot in self._members()]

    def cover_of(self, query):
        """A dominating query that covers a held one: itself, if it dominates."""
        return self.names[self.entries[self._slot(query)].cover]

    def covering(self, weights, threshold):
        """A dominating query that would cover this one, which is not added; or None."""
        cdef const double[:, ::1] row = _checked_weights([weights], ["new"], self.width)
        cdef Entry entry
        _describe(&entry, &row[0, 0], _checked_thresholds([threshold], ["new"])[0], self.width)
        cdef int32_t cover = self._find_cover(&entry, &row[0, 0])
        return None if cover == NOBODY else self.names[cover]

    def __len__(self):
        return len(self.slot_of)

    def check(self):
        """Assert the invariants, for tests."""
        cdef vector[int32_t] members = self._members()
        cdef int32_t slot, other
        cdef Entry* entry
        for slot in self.slot_of.values():
            entry = &self.entries[slot]
            assert entry.cover != NOBODY and self.entries[entry.cover].cover == entry.cover, "a cover is covered"
            if entry.cover == slot:
                assert self.leaves[entry.leaf].slots[entry.position] == slot, "a query is not in its leaf"
                for other in members:
                    assert other == slot or not self._covers(other, slot), "a dominating query is covered"
            else:
                assert self.entries[entry.cover].dependents[entry.position] == slot, "a chain is broken"
        assert sum([1 + self.entries[slot].dependents.size() for slot in members]) == len(self), "a query is lost"

    cdef int32_t _slot(self, query) except -1:
        if query not in self.slot_of:
            raise QueryError(f"query {short_repr(query)} is not held; put it first")
        return self.slot_of[query]

    cdef int32_t _slot_for(self, query) except -1:
        if query not in self.slot_of:
            if not self.free_slots:
                self.weights.resize((len(self.names) + 1) * self.width)
                self.entries.resize(len(self.names) + 1)
                self.entries.back().cover = NOBODY
                self.free_slots.append(len(self.names))
                self.names.append(None)
            self.slot_of[query] = self.free_slots.pop()
            self.names[self.slot_of[query]] = query
        return self.slot_of[query]

    cdef inline double* _weights(self, int32_t slot) noexcept:
        return self.weights.data() + <size_t>slot * self.width

    cdef inline bint _covers(self, int32_t a, int32_t b) noexcept:
        return _covers(&self.entries[a], self._weights(a), &self.entries[b], self._weights(b), self.width)

    cdef vector[int32_t] _members(self):
        cdef vector[int32_t] slots
        cdef size_t leaf
        for leaf in range(self.leaves.size()):
            slots.insert(slots.end(), self.leaves[leaf].slots.begin(), self.leaves[leaf].slots.end())
        return slots

    # Changes

    cdef tuple _change(self, vector[int32_t]& slots, const double[:, ::1] rows, const double[::1] levels):
        """Lift all that change, and place them again: first those that dominated, so that they keep their seats."""
        cdef vector[pair[int32_t, int32_t]] seated, others, orphans  # each with the cover to try first
        cdef pair[int32_t, int32_t] waiting
        cdef vector[int32_t] shrunk, dependents
        cdef const double* weights
        cdef int32_t slot, cover, dependent
        cdef size_t i
        cdef int j
        cdef Entry new
        for i in range(slots.size()):
            slot, cover = slots[i], self.entries[slots[i]].cover
            weights = &rows[i, 0]
            _describe(&new, weights, levels[i], self.width)
            if cover != slot:
                others.push_back(pair[int32_t, int32_t](slot, cover))
            else:
                seated.push_back(pair[int32_t, int32_t](slot, NOBODY))
                if not _covers(&new, weights, &self.entries[slot], self._weights(slot), self.width):
                    shrunk.push_back(slot)
            self._lift(slot)
            for j in range(self.width):
                self._weights(slot)[j] = weights[j]
            _describe(&self.entries[slot], weights, levels[i], self.width)
        for slot in shrunk:
            dependents.clear()
            self._orphan(slot, dependents)
            for dependent in dependents:
                orphans.push_back(pair[int32_t, int32_t](dependent, slot))
        seated.insert(seated.end(), orphans.begin(), orphans.end())
        seated.insert(seated.end(), others.begin(), others.end())
        for waiting in seated:
            self._place(waiting.first, waiting.second)
        return self._report()

    cdef tuple _report(self):
        cdef int32_t slot
        promoted, demoted = [], []
        for slot, before in self.dominated_before.items():
            if before != (self.entries[slot].cover == slot):
                (demoted if before else promoted).append(self.names[slot])
        self.dominated_before.clear()
        return promoted, demoted

    cdef int _lift(self, int32_t slot) except -1:
        """Take a query out of its leaf or chain. It keeps its dependents."""
        cdef Entry* entry = &self.entries[slot]
        cdef vector[int32_t]* chain
        if entry.cover == slot:
            self.dominated_before.setdefault(slot, True)
            self._leave_leaf(slot)
        elif entry.cover != NOBODY:
            chain = &self.entries[entry.cover].dependents
            chain[0][entry.position] = chain.back()
            self.entries[chain.back()].position = entry.position
            chain.pop_back()
        entry.cover = NOBODY
        return 0

    cdef int _orphan(self, int32_t slot, vector[int32_t]& orphans) except -1:
        cdef vector[int32_t] dependents
        dependents.swap(self.entries[slot].dependents)
        for slot in dependents:
            self.entries[slot].cover = NOBODY
            orphans.push_back(slot)
        return 0

    cdef int _place(self, int32_t slot, int32_t cover) except -1:
        """Chain a lifted query to a cover, trying the given one first; or let it dominate."""
        cdef int32_t other
        if cover == NOBODY or self.entries[cover].cover != cover or not self._covers(cover, slot):
            cover = self._find_cover(&self.entries[slot], self._weights(slot))
        if cover != NOBODY:
            return self._chain(slot, cover)
        for other in self._find_covered(slot):
            self._lift(other)
            self._chain(other, slot)
        self.dominated_before.setdefault(slot, False)
        self.entries[slot].cover = slot
        return self._join_leaf(slot)

    cdef int _chain(self, int32_t slot, int32_t cover) except -1:
        """What covers a query covers its dependents too."""
        cdef vector[int32_t] moving
        self._orphan(slot, moving)
        moving.push_back(slot)
        for slot in moving:
            self.entries[slot].cover, self.entries[slot].position = cover, self.entries[cover].dependents.size()
            self.entries[cover].dependents.push_back(slot)
        return 0

    # The leaves

    cdef inline double* _box(self, size_t leaf) noexcept:
        return self.boxes.data() + 2 * self.width * leaf

    cdef int32_t _find_cover(self, const Entry* entry, const double* weights) noexcept:
        cdef double[MAX_WIDTH] point
        cdef uint8_t[SCAN] hits
        cdef size_t at, i
        cdef int32_t other
        cdef Leaf* leaf
        _intercepts(entry, weights, self.width, point)
        point[0] = nextafter(point[0], INFINITY)  # dominance is strict, and equals must be found too
        for at in range(self.leaves.size()):
            leaf = &self.leaves[at]
            if not dominates(self._box(at), point, self.width):
                continue
            if scan_dominators(leaf.intercepts.data(), SCAN, leaf.slots.size(), point, self.width, hits):
                for i in range(leaf.slots.size()):
                    other = leaf.slots[i]
                    if hits[i] and _covers(&self.entries[other], self._weights(other), entry, weights, self.width):
                        return other
        return NOBODY

    cdef vector[int32_t] _find_covered(self, int32_t slot):
        cdef vector[int32_t] covered
        cdef double[MAX_WIDTH] point
        cdef uint8_t[SCAN] hits
        cdef size_t at, i
        cdef Leaf* leaf
        _intercepts(&self.entries[slot], self._weights(slot), self.width, point)
        point[0] = nextafter(point[0], -INFINITY)
        for at in range(self.leaves.size()):
            leaf = &self.leaves[at]
            if not dominates(point, self._box(at) + self.width, self.width):
                continue
            if scan_dominated(leaf.intercepts.data(), SCAN, leaf.slots.size(), point, self.width, hits):
                for i in range(leaf.slots.size()):
                    if hits[i] and self._covers(slot, leaf.slots[i]):
                        covered.push_back(leaf.slots[i])
        return covered

    cdef int _join_leaf(self, int32_t slot) except -1:
        """Join the leaf whose box is nearest, and halve it if it is then full."""
        cdef double[MAX_WIDTH] point
        cdef double gap, least = INFINITY
        cdef size_t at, nearest = 0
        cdef const double* box
        cdef int j
        _intercepts(&self.entries[slot], self._weights(slot), self.width, point)
        if self.leaves.empty():
            self._add_leaf()
        for at in range(self.leaves.size()):
            box, gap = self._box(at), 0
            for j in range(self.width):
                gap += max(box[j] - point[j], point[j] - box[self.width + j], 0.0)
            if gap < least:
                least, nearest = gap, at
                if gap == 0:
                    break
        self._append(nearest, slot)
        if <Py_ssize_t>self.leaves[nearest].slots.size() == sized(SCAN, 4):
            self._halve(nearest)
        return 0

    cdef int _add_leaf(self) except -1:
        self.boxes.resize(self.boxes.size() + 2 * self.width)
        self.leaves.resize(self.leaves.size() + 1)
        self.leaves.back().intercepts.resize(SCAN * self.width)
        return 0

    cdef int _append(self, size_t at, int32_t slot) except -1:
        cdef double[MAX_WIDTH] point
        cdef double* box = self._box(at)
        cdef size_t row = self.leaves[at].slots.size()
        cdef int j
        _intercepts(&self.entries[slot], self._weights(slot), self.width, point)
        for j in range(self.width):
            self.leaves[at].intercepts[j * SCAN + row] = point[j]
            box[j] = min(box[j], point[j]) if row else point[j]
            box[self.width + j] = max(box[self.width + j], point[j]) if row else point[j]
        self.leaves[at].slots.push_back(slot)
        self.entries[slot].leaf, self.entries[slot].position = at, row
        return 0

    cdef int _halve(self, size_t at) except -1:
        """Split at the median of the column in which the box is widest for its size."""
        cdef vector[pair[double, int32_t]] order
        cdef const double* low = self._box(at)
        cdef const double* high = low + self.width
        cdef int j, widest = 0
        cdef size_t i
        for j in range(self.width):
            if high[j] * low[widest] > high[widest] * low[j] or high[widest] == low[widest]:
                widest = j
        for i in range(self.leaves[at].slots.size()):
            order.push_back(
                pair[double, int32_t](self.leaves[at].intercepts[widest * SCAN + i], self.leaves[at].slots[i])
            )
        sort(order.begin(), order.end())
        self._add_leaf()
        self.leaves[at].slots.clear()
        for i in range(order.size()):
            self._append(at if 2 * i < order.size() else self.leaves.size() - 1, order[i].second)
        return 0

    cdef int _leave_leaf(self, int32_t slot) except -1:
        """The leaf is written again, which keeps its box tight. The last leaf takes an empty one's place."""
        cdef size_t at = self.entries[slot].leaf, last = self.leaves.size() - 1
        cdef vector[int32_t] staying = self.leaves[at].slots
        cdef bint emptied = staying.size() == 1
        cdef int32_t other
        if emptied:
            staying = self.leaves[last].slots
        self.leaves[at].slots.clear()
        for other in staying:
            if other != slot:
                self._append(at, other)
        if emptied:
            self.leaves.pop_back()
            self.boxes.resize(2 * self.width * last)
        return 0


cdef void _describe(Entry* entry, const double* weights, double threshold, int width) noexcept:
    cdef int j
    entry.threshold, entry.ordinary = threshold, 1 / ORDINARY < threshold < ORDINARY
    for j in range(width):
        entry.ordinary &= weights[j] == 0 or 1 / ORDINARY < weights[j] < ORDINARY


cdef bint _covers(const Entry* a, const double* a_weights, const Entry* b, const double* b_weights, int width) noexcept:
    # Each of two scores is off by at most `width` half-epsilons, and this test by three.
    cdef double margin = 1 + (width + 4) * DBL_EPSILON
    cdef bint no_less = a.threshold <= b.threshold, nearer = a.ordinary and b.ordinary
    cdef int j
    for j in range(width):
        no_less &= a_weights[j] >= b_weights[j]
        nearer &= a_weights[j] * b.threshold >= b_weights[j] * a.threshold * margin
    return a.threshold <= 0 or no_less or nearer


cdef inline void _intercepts(const Entry* entry, const double* weights, int width, double* point) noexcept:
    """If a covers b, none of a's is above b's."""
    cdef int j
    for j in range(width):
        point[j] = 0 if entry.threshold <= 0 else FAR if weights[j] == 0 else min(entry.threshold / weights[j], FAR)


cdef list _distinct(queries):
    cdef list names = queries.tolist() if isinstance(queries, np.ndarray) else list(queries)
    if len(set(names)) < len(names):
        raise QueryError("a query is named twice in one call; give each once")
    return names


cdef _checked_weights(weights, list queries, int width):
    rows = np.ascontiguousarray(weights, np.float64) if queries else np.empty((0, width))
    if rows.shape != (len(queries), width):
        raise QueryError(f"weights have shape {rows.shape}, and must have {(len(queries), width)}")
    for row in np.flatnonzero(~((rows >= 0) & (rows < INFINITY)).all(axis=1))[:1]:
        raise QueryError(
            f"query {short_repr(queries[row])} has weights {short_repr(rows[row].tolist())}; intercepts need finite weights >= 0"
        )
    return rows


cdef _checked_thresholds(thresholds, list queries):
    levels = np.ascontiguousarray(thresholds, np.float64)
    if levels.shape != (len(queries),):
        raise QueryError(f"thresholds have shape {levels.shape}, and must have {(len(queries),)}")
    for row in np.flatnonzero(np.isnan(levels))[:1]:
        raise QueryError(f"query {short_repr(queries[row])} has a NaN threshold; use -inf while it has fewer than k rows")
    return levels
