from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport (
    BEST_TIE, WORST_TIE, SortKey, Ties, TopKEntry, names_rows, prefetch_entries, tie_after,
)
from thsub_engine._core.operators.topk.query_set cimport TopKQuery
from thsub_engine._core.types cimport Change, Output, query_t, slot_t

ctypedef vector[TopKEntry] EntryChunk


cdef cppclass QueryBuffer:
    SortKey threshold           # the buffer holds exactly the query's rows that beat this
    int64_t next_expiry         # in a group that `tracks_expiry`, no entry expires sooner
    int32_t pending             # one more than its position in `StepScratch.pending`, or 0
    int32_t size
    int32_t published           # so many of the first entries are the answer as the subscriber knows it
    uint16_t tries, taken       # arrivals tried on it and taken, since selective.pyx last looked
    EntryChunk only_chunk       # the entries, best first
    vector[EntryChunk] chunks   # instead, if they are many; none is empty


# Tells `purge` which entries depart: those whose slot is marked or, without `marks`, those that have expired.
cdef struct DepartureTest:
    int64_t now
    const uint8_t* marks        # for `span` slots from `low`, and then a 0 that stands for every other slot
    slot_t low
    size_t span


cdef inline void clear_threshold(QueryBuffer* buffer) noexcept nogil:
    """Let every row with a score beat the threshold."""
    buffer.threshold = SortKey(-INFINITY, WORST_TIE)


cdef inline bint has_threshold(const QueryBuffer* buffer) noexcept nogil:
    return buffer.threshold.tie != WORST_TIE


cdef inline EntryChunk* chunks_of(QueryBuffer* buffer) noexcept nogil:
    return &buffer.only_chunk if buffer.chunks.empty() else buffer.chunks.data()


cdef inline Py_ssize_t count_chunks(const QueryBuffer* buffer) noexcept nogil:
    return max(<Py_ssize_t>buffer.chunks.size(), 1)


cdef inline void anchor_threshold(QueryBuffer* buffer, Ties ties) noexcept nogil:
    """Where ties name rows, restate the threshold so that it names the buffer's last row or none.

    The same rows beat it as before. That row's departure is sure to touch the buffer, which is then anchored again.
    """
    cdef const TopKEntry* last
    if names_rows(ties) and has_threshold(buffer):
        last = &chunks_of(buffer)[count_chunks(buffer) - 1].back() if buffer.size else NULL
        if last != NULL and last.score == buffer.threshold.score:
            buffer.threshold.tie = tie_after(last.slot)
        else:
            buffer.threshold.tie = BEST_TIE


cdef inline void prefetch_buffer(const QueryBuffer* buffer) noexcept nogil:
    prefetch_entries(buffer.only_chunk.data(), buffer.only_chunk.size())


cdef int erase_entry(QueryBuffer* buffer, const TopKEntry* row, Ties ties) except -1 nogil
cdef int purge(QueryBuffer* buffer, const DepartureTest* departures, query_t query, Output* out) except -1 nogil
cdef int merge_and_publish(
    QueryBuffer* buffer, const TopKEntry* inserts, Py_ssize_t count, const TopKQuery* query, Ties ties, Output* out
) except -1 nogil
cdef int trim(QueryBuffer* buffer, Py_ssize_t size, Ties ties) except -1 nogil
cdef int write_ranks(
    QueryBuffer* buffer, Py_ssize_t start, Py_ssize_t stop, query_t query, vector[Change]& changes
) except -1 nogil
cdef int check_buffer(QueryBuffer* buffer, Py_ssize_t k, Ties ties) except -1
