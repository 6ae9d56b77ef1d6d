from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.ranking.roster cimport Rank
from thsub_engine._core.vocabulary cimport Change, Output, query_t, slot_t


cdef extern from "ranking/machine.h" nogil:
    void prefetch "prefetch_line"(const void* address)


cdef struct Entry:
    double score
    slot_t slot
    bint published          # in the answer as the subscriber knows it


cdef cppclass Run:
    vector[Entry] entries   # best first; empty only in an empty buffer
    int32_t published


cdef cppclass Buffer:
    Rank bar                # the buffer holds exactly the query's rows that outrank this
    vector[Run] runs        # best first
    int32_t size
    int32_t published
    bint unsettled          # its first k entries may not be the published ones


cdef inline void remove_bar(Buffer* buffer) noexcept nogil:
    buffer.bar = Rank(-INFINITY, INT64_MAX)


cdef inline bint has_bar(const Buffer* buffer) noexcept nogil:
    return buffer.bar.place != INT64_MAX


cdef inline void prefetch_entries(const Buffer* buffer) noexcept nogil:
    cdef Py_ssize_t line
    if buffer.runs.size() == 1 and buffer.size:
        for line in range(buffer.size // 4 + 1):
            prefetch(&buffer.runs[0].entries[0] + 4 * line)


cdef inline Py_ssize_t count_ahead(
    const Entry* entries, Py_ssize_t count, double score, slot_t slot, const int64_t* places
) noexcept nogil:
    """How many of the sorted entries outrank the row."""
    cdef Py_ssize_t higher = count_higher(entries, count, score)
    if higher == count or entries[higher].score != score or entries[higher].slot == slot:
        return higher
    return higher + bisect(entries + higher, count - higher, score, slot, places)


cdef inline Py_ssize_t count_higher(const Entry* entries, Py_ssize_t count, double score) noexcept nogil:
    """An eight-way search. Its probes do not wait for each other, as a bisection's do."""
    cdef Py_ssize_t i, stride, passed, higher = 0, left = count
    while left > 0:
        stride = left // 8 + 1
        passed = 0
        for i in range(1, 8):
            passed += (i * stride <= left) & (entries[higher + min(i * stride, left) - 1].score > score)
        higher += passed * stride
        left = min(left - passed * stride, stride - 1)
    return higher


cdef inline Py_ssize_t bisect(
    const Entry* entries, Py_ssize_t count, double score, slot_t slot, const int64_t* places
) noexcept nogil:
    cdef const Entry* first = entries
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        first += half * is_ahead(&first[half - 1], score, slot, places)
        count -= half
    return first - entries + is_ahead(first, score, slot, places)


cdef inline bint is_ahead(const Entry* entry, double score, slot_t slot, const int64_t* places) noexcept nogil:
    if entry.score == score:
        return places[entry.slot] < places[slot]
    return entry.score > score


cdef int insert(Buffer* buffer, double score, slot_t slot, const int64_t* places) except -1 nogil
cdef int erase(Buffer* buffer, double score, slot_t slot, const int64_t* places) except -1 nogil
cdef int trim(Buffer* buffer, Py_ssize_t size, const int64_t* places, query_t query, Output* out) except -1 nogil
cdef int publish(Buffer* buffer, Py_ssize_t k, query_t query, Output* out) except -1 nogil
cdef int list_published(const Buffer* buffer, query_t query, vector[Change]& rows) except -1 nogil
cdef int check_buffer(const Buffer* buffer, Py_ssize_t k, const int64_t* places) except -1
