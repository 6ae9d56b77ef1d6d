"""Chooses, for each query of a group, whether rows find it by its threshold or by its conditions.

A query that few rows satisfy has a low threshold or none, so the tree of thresholds finds it for nearly every row. Such
a query is *selective*: it counts in that tree as unbeatable, and a `ConditionIndex` finds it instead.

Of R arrivals, let T be tried on a query and H be taken. The index in use passes T / R of all rows, and the other one
would pass about (H + 1) / T. A query changes sides when that halves its cost. The choice decides only the speed.
"""

from libc.math cimport INFINITY
from libc.stdint cimport UINT16_MAX, int32_t

from thsub_engine._core.matching.condition_index cimport NO_HANDLE, add_conjunction, remove_conjunction
from thsub_engine._core.operators.topk.buffer cimport QueryBuffer
from thsub_engine._core.operators.topk.query_index cimport QueryIndex, is_selective, update_threshold
from thsub_engine._core.operators.topk.query_set cimport QuerySet, TopKQuery, qindex_t, smallest_set
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MANY_QUERIES = 64       # with fewer, the tree's signatures and filters are enough for sets
    FIRST_REVIEW = 8        # misses for each query; it doubles with each review
    MOST_DOUBLINGS = 7
    LEAST_TRIES = 8         # of a query that changes sides


cdef int guess_selective(QueryIndex* index, const QuerySet* queries, qindex_t q) except -1 nogil:
    """Take a new query for selective if it has a set, since the rows that its `SetFilter` stops are never counted."""
    if <Py_ssize_t>queries.members.size() >= sized(MANY_QUERIES, 4) and smallest_set(&queries.members[q]) != NULL:
        _make_selective(index, queries, q)
    return 0


cdef void forget_selective(QueryIndex* index, qindex_t q, qindex_t last) noexcept nogil:
    """Follow the removal of a query, whose position the last one takes."""
    if is_selective(index, q):
        remove_conjunction(&index.selective, index.handles[q])
        index.handles[q] = NO_HANDLE
    if is_selective(index, last):
        index.selective.conjunctions[index.handles[last]].tag = q
        index.handles[q] = index.handles[last]
        index.handles[last] = NO_HANDLE


cdef int review_selective(QueryIndex* index, const QuerySet* queries, QueryBuffer* buffers) except -1 nogil:
    """Move queries to their better sides, if enough tries have missed to pay for a pass over them all."""
    cdef Py_ssize_t count = queries.members.size()
    cdef qindex_t q
    if index.misses < count * (sized(FIRST_REVIEW, 1) << index.reviews):
        return 0
    for q in range(count):
        if queries.members[q].clause_count and _suits_other_side(&buffers[q], index.arrivals):
            if is_selective(index, q):
                _make_ordinary(index, queries, q, buffers[q].threshold.score)
            else:
                _make_selective(index, queries, q)
        buffers[q].tries = buffers[q].taken = 0
    index.misses = index.arrivals = 0
    index.reviews += index.reviews < sized(MOST_DOUBLINGS, 1)
    return 0


cdef inline bint _suits_other_side(const QueryBuffer* buffer, double arrivals) noexcept nogil:
    cdef double tries = buffer.tries, other_share = (buffer.taken + 1) / max(tries, 1.0)
    if buffer.tries == UINT16_MAX:  # the count stopped, so all that is known is how many were taken
        return 4 * other_share < 1
    return tries >= sized(LEAST_TRIES, 1) and tries > sized(2, 0) * other_share * arrivals


cdef int _make_selective(QueryIndex* index, const QuerySet* queries, qindex_t q) except -1 nogil:
    cdef const TopKQuery* query = &queries.members[q]
    if index.handles.size() <= <size_t>q:
        index.handles.resize(q + 1, NO_HANDLE)
    cdef int32_t handle = add_conjunction(&index.selective, query.clauses, query.clause_count, q)
    update_threshold(index, queries, q, q, INFINITY)
    index.handles[q] = handle
    return 0


cdef void _make_ordinary(QueryIndex* index, const QuerySet* queries, qindex_t q, double threshold) noexcept nogil:
    remove_conjunction(&index.selective, index.handles[q])
    index.handles[q] = NO_HANDLE
    update_threshold(index, queries, q, q, threshold)
    index.rejected_ties.version += 1  # the cached rows were not tried on it
