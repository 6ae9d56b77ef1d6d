"""Finds THSUB's dominating queries: those whose area no other query's area covers.

A query's area is the points, of values >= 0, whose score reaches its threshold. Scores are the engine's, rounding
included, and "a covers b" is claimed only when it is sure:

    a's threshold is <= 0, so its area is everything; or
    a has no lower weight and no higher threshold, since rounding keeps order; or
    on each axis a's intercept (threshold / weight) is nearer, by more than rounding can undo, or b has none.

Each query that does not dominate remembers one that covers it, and is tested again only when either of them changes.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    UNPLACED = -1  # in place of a cover: the query is being changed, or its index is free

cdef double MODERATE = 1e120  # products of numbers between this and its inverse neither overflow nor underflow


cdef struct QueryArea:
    double threshold
    bint is_moderate  # the threshold, and the weights that are not zero, are of `MODERATE` size
    int cover         # the index of a query that covers it, which is its own if it dominates


@cython.final
cdef class DominatingQueries:
    """A set of queries, each with a hashable name, finite weights >= 0 and a threshold that is not NaN.

    A change returns `(promoted, demoted)`: the queries that now dominate and did not, and the reverse. Of equal
    queries the one that already dominates stays, or else the first given.
    """

    cdef Py_ssize_t width
    cdef dict index_of                  # by name
    cdef list names                     # by index, as are the next two
    cdef vector[QueryArea] areas
    cdef vector[double] weights         # `width` for each query
    cdef list free_indexes
    cdef vector[int] dominating_indexes
    cdef dict dominated_before          # by index, for the queries that the current call has promoted or demoted

    def __cinit__(self, Py_ssize_t width):
        self.width, self.index_of, self.names, self.free_indexes, self.dominated_before = width, {}, [], [], {}

    def put(self, queries, weights, thresholds):
        """Add or replace queries, whose names must differ. `weights` has a row for each."""
        cdef list names = list(queries)
        cdef const double[:, ::1] rows = np.ascontiguousarray(weights, np.float64).reshape(len(names), self.width)
        cdef const double[::1] levels = np.ascontiguousarray(thresholds, np.float64).reshape(len(names))
        cdef Py_ssize_t i, j, index
        uncovered = self._unplace([self.index_of[name] for name in names if name in self.index_of])
        indexes = [self._index_for(name) for name in names]
        for i, index in enumerate(indexes):
            self.areas[index] = _area(&rows[i, 0], levels[i], self.width)
            for j in range(self.width):
                self.weights[index * self.width + j] = rows[i, j]
        # Those that dominated go first, so that no equal query takes over from them.
        return self._place_all([*self.dominated_before, *uncovered, *indexes])

    def remove(self, queries):
        """Remove held queries. Those that dominated count as demoted."""
        indexes = [self.index_of[name] for name in queries]
        changes = self._place_all(self._unplace(indexes))
        for index in indexes:
            del self.index_of[self.names[index]]
        self.free_indexes += indexes
        return changes

    def is_covered(self, const double[::1] weights not None, double threshold):
        """Whether a held query would cover this one, which is not added."""
        if weights.shape[0] != self.width:
            raise ValueError("there must be one weight for each column")
        cdef QueryArea area = _area(&weights[0], threshold, self.width)
        return self._find_cover(&area, &weights[0]) != UNPLACED

    def cover_of(self, query):
        """A dominating query that covers a held one: itself, if it dominates."""
        cdef int index = self.index_of[query]
        while self.areas[index].cover != index:
            index = self.areas[index].cover
        return self.names[index]

    cdef int _index_for(self, name) except -1:
        if name not in self.index_of:
            if not self.free_indexes:
                self.weights.resize((len(self.names) + 1) * self.width)
                self.areas.push_back(QueryArea(0, False, UNPLACED))
                self.free_indexes.append(len(self.names))
                self.names.append(None)
            self.index_of[name] = self.free_indexes.pop()
            self.names[self.index_of[name]] = name
        return self.index_of[name]

    cdef list _unplace(self, list indexes):
        """Take queries out, and with them those that they were the covers of. Return the latter."""
        cdef int index, cover
        cdef list uncovered = []
        for index in indexes:
            self._set_cover(index, UNPLACED)
        for index in range(<int>self.areas.size() if indexes else 0):
            cover = self.areas[index].cover
            if cover != UNPLACED and self.areas[cover].cover == UNPLACED:
                uncovered.append(index)
        for index in uncovered:
            self.areas[index].cover = UNPLACED
        return uncovered

    cdef tuple _place_all(self, list indexes):
        """Place queries in turn, and return the promoted and the demoted of the whole call."""
        cdef int index
        for index in indexes:
            if self.areas[index].cover == UNPLACED:
                self._place(index)
        promoted, demoted = [], []
        for index, before in self.dominated_before.items():
            if before != (self.areas[index].cover == index):
                (demoted if before else promoted).append(self.names[index])
        self.dominated_before.clear()
        return promoted, demoted

    cdef int _place(self, int index) except -1:
        """Give a query a cover; or, if it has none, let it dominate and demote those that it covers."""
        cdef const QueryArea* area = &self.areas[index]
        cdef int other, cover = self._find_cover(area, self._weights(index))
        cdef vector[int] covered
        if cover == UNPLACED:
            cover = index
            for other in self.dominating_indexes:
                if _covers(area, self._weights(index), &self.areas[other], self._weights(other), self.width):
                    covered.push_back(other)
        for other in covered:
            self._set_cover(other, index)
        return self._set_cover(index, cover)

    cdef int _set_cover(self, int index, int cover) except -1:
        cdef bint dominated = self.areas[index].cover == index
        cdef size_t at = 0
        self.areas[index].cover = cover
        if dominated:
            while self.dominating_indexes[at] != index:
                at += 1
            self.dominating_indexes.erase(self.dominating_indexes.begin() + at)
        if cover == index:
            self.dominating_indexes.push_back(index)
        if dominated or cover == index:
            self.dominated_before.setdefault(index, dominated)
        return 0

    cdef int _find_cover(self, const QueryArea* area, const double* weights) noexcept:
        cdef int other
        for other in self.dominating_indexes:
            if _covers(&self.areas[other], self._weights(other), area, weights, self.width):
                return other
        return UNPLACED

    cdef inline const double* _weights(self, int index) noexcept:
        return self.weights.data() + index * self.width


cdef QueryArea _area(const double* weights, double threshold, Py_ssize_t width) noexcept:
    cdef bint is_moderate = 1 / MODERATE < threshold < MODERATE
    cdef Py_ssize_t j
    for j in range(width):
        is_moderate &= weights[j] == 0 or 1 / MODERATE < weights[j] < MODERATE
    return QueryArea(threshold, is_moderate, UNPLACED)


cdef inline bint _covers(
    const QueryArea* a, const double* a_weights, const QueryArea* b, const double* b_weights, Py_ssize_t width
) noexcept:
    # Each of two scores is off by at most `width` half-epsilons, and this test by three.
    cdef double margin = 1 + (width + 4) * DBL_EPSILON
    cdef bint no_less = a.threshold <= b.threshold, nearer = a.is_moderate and b.is_moderate
    cdef Py_ssize_t j
    for j in range(width):
        no_less &= a_weights[j] >= b_weights[j]
        nearer &= a_weights[j] * b.threshold >= b_weights[j] * a.threshold * margin
    return a.threshold <= 0 or no_less or nearer
