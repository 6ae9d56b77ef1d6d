# The memory of a top-k operator's parts, in bytes.

from thsub_engine._core.matching.sizes cimport index_bytes
from thsub_engine._core.operators.topk.group_state cimport GroupState, StepScratch
from thsub_engine._core.operators.topk.query_index cimport QueryIndex
from thsub_engine._core.operators.topk.query_set cimport QuerySet
from thsub_engine._core.operators.topk.row_index cimport BoxSide, RowNode, row_ref_t
from thsub_engine._core.util.sizes cimport bytes_of


cdef inline size_t shared_bytes(QuerySet* queries, StepScratch* scratch) noexcept:
    cdef size_t size = bytes_of(queries.members, queries.set_filters, queries.weights)
    size += bytes_of(scratch.pending, scratch.pool, scratch.raised, scratch.underfull, scratch.touched)
    return size + bytes_of(scratch.departures, scratch.marks)


cdef inline size_t state_bytes(GroupState* state, QuerySet* queries) noexcept:
    if state == NULL:
        return 0
    cdef size_t q, size = sizeof(GroupState) + bytes_of(state.buffers, state.rows.queue, state.rows.tombstones)
    for q in range(state.buffers.size()):
        size += bytes_of(state.buffers[q].only_chunk, state.buffers[q].chunks)
    return size + _tree_bytes(state.rows.tree.root, queries.values.size()) + _index_bytes(state.index)


cdef inline size_t _tree_bytes(const RowNode* node, size_t columns) noexcept:
    if node == NULL:
        return 0
    cdef size_t own = sizeof(RowNode) + columns * sizeof(BoxSide) + node.room * sizeof(row_ref_t)
    return own + _tree_bytes(node.children[0], columns) + _tree_bytes(node.children[1], columns)


cdef inline size_t _index_bytes(QueryIndex* index) noexcept:
    if index == NULL:
        return 0
    cdef size_t size = sizeof(QueryIndex) + bytes_of(index.tree.nodes, index.tree.features, index.tree.leaf_lanes)
    size += bytes_of(index.rejected_ties.cells, index.rejected_ties.values, index.quantized, index.quantized_ends)
    return size + bytes_of(index.found, index.frontier, index.passed, index.handles) + index_bytes(&index.selective)
