from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.matching.condition_index cimport NO_HANDLE, ConditionIndex
from thsub_engine._core.operators.topk.buffer cimport QueryBuffer
from thsub_engine._core.operators.topk.query_set cimport QuerySet, qindex_t
from thsub_engine._core.operators.topk.query_tree cimport QueryTree
from thsub_engine._core.operators.topk.row_index cimport RowIndex
from thsub_engine._core.operators.topk.tie_cache cimport RejectedTieCache
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.simd cimport CacheLine
from thsub_engine._core.util.tuning cimport sized


# Maps a column's values to numbers near zero, in the same order: (value - origin) * scale.
cdef struct Scaling:
    double origin
    double scale


# One term of a row's test: a feature of the queries, and the row's number to multiply or compare it with.
cdef struct RowTerm:
    int32_t offset      # where the feature's lanes start in a node
    float value


cdef struct PassedLanes:
    int32_t node
    uint32_t lanes      # a bit for each


cdef cppclass QueryIndex:
    QueryTree tree
    vector[Scaling] scalings        # for each ranked column, then for each range
    Py_ssize_t work                 # nodes tested and queries found since the last rebuild
    Py_ssize_t rebuild_work         # how much of that, for each query, calls for the next
    Py_ssize_t edits                # queries added and removed since the last rebuild
    RejectedTieCache rejected_ties
    Py_ssize_t float_batches        # how many more batches are not to be quantized
    vector[CacheLine] quantized     # the features of some nodes, as batch.pyx quantizes them
    vector[int32_t] quantized_ends  # by node: where those end, or 0; emptied by any change of queries
    vector[qindex_t] found          # the result of `find_queries`
    vector[RowTerm] terms           # its scratch: the row's terms,
    vector[int32_t] frontier        # the nodes of one level to test,
    vector[PassedLanes] passed      # and those that passed

    # For selective.pyx.
    ConditionIndex selective        # of the queries that rows find by their conditions, tagged with q
    vector[int32_t] handles         # in it, by q; NO_HANDLE, or past the end, for any other query
    vector[int32_t] satisfied       # the result of its search
    Py_ssize_t arrivals, misses     # since the last review: rows, and tries that took no row
    int reviews


cdef int rebuild_index(
    QueryIndex* index, const QuerySet* queries, const QueryBuffer* buffers, RowIndex* rows
) except -1 nogil
cdef int build_subindex(
    QueryIndex* part, const QueryIndex* whole, const QuerySet* queries, const QueryBuffer* buffers,
    vector[qindex_t]& chosen,
) except -1 nogil
cdef int add_to_index(QueryIndex* index, const QuerySet* queries, qindex_t q, double threshold) except -1 nogil
cdef void remove_from_index(QueryIndex* index, qindex_t q) noexcept nogil
cdef void update_threshold(
    QueryIndex* index, const QuerySet* queries, int32_t point, qindex_t q, double threshold
) noexcept nogil
cdef Py_ssize_t find_queries(QueryIndex* index, const QuerySet* queries, slot_t slot) noexcept nogil


cdef inline bint is_selective(const QueryIndex* index, qindex_t q) noexcept nogil:
    return <size_t>q < index.handles.size() and index.handles[q] != NO_HANDLE


cdef inline double scaled(const Scaling* scaling, double value) noexcept nogil:
    return (value - scaling.origin) * scaling.scale


cdef inline float max_norm() noexcept nogil:
    """The limit on a row's norm, the sum of its |y|. A row at or over it is extreme: its score might overflow."""
    return <float>1e30


cdef inline float float_margin(float size, Py_ssize_t ranked) noexcept nogil:
    """Four times the most that a float32 test can lose from terms of this total size, and 1e-30 for underflows."""
    return size * <float>((ranked + 4) / 4194304.0) + <float>1e-30  # 2 ** 22


cdef inline bint needs_rebuild(const QueryIndex* index) noexcept nogil:
    """Whether tests have cost many times what a rebuild does. Its sampling costs about as much as 64 queries."""
    return index.work > index.rebuild_work * (<Py_ssize_t>index.tree.leaf_lanes.size() + sized(64, 0))
