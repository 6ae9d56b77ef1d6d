from libc.stdint cimport UINT16_MAX

from thsub_engine._core.operators.topk.buffer cimport QueryBuffer
from thsub_engine._core.operators.topk.query_index cimport QueryIndex
from thsub_engine._core.operators.topk.query_set cimport QuerySet, qindex_t


cdef int guess_selective(QueryIndex* index, const QuerySet* queries, qindex_t q) except -1 nogil
cdef void forget_selective(QueryIndex* index, qindex_t q, qindex_t last) noexcept nogil
cdef int review_selective(QueryIndex* index, const QuerySet* queries, QueryBuffer* buffers) except -1 nogil


cdef inline void count_try(QueryIndex* index, QueryBuffer* buffer, bint is_taken) noexcept nogil:
    """Count an arrival that was tried on a query."""
    if buffer.tries < UINT16_MAX:
        buffer.tries += 1
        buffer.taken += is_taken
    index.misses += not is_taken
