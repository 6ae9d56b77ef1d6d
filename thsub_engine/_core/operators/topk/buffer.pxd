from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.entries cimport Entry, prefetch_entries
from thsub_engine._core.operators.topk.roster cimport Query, Rank
from thsub_engine._core.types cimport Change, Output, query_t, slot_t

ctypedef vector[Entry] Run


cdef cppclass Buffer:
    Rank bar                # the buffer holds exactly the query's rows that outrank this
    int64_t due             # on a board that is dated, no entry expires sooner
    int32_t inbox           # one more than the number of its inbox in this step, or 0
    int32_t size
    int32_t published       # so many of the first entries are in the answer as the subscriber knows it
    Run only_run            # the entries, best first
    vector[Run] runs        # instead, if they are many; none is empty


# Says which entries depart: those whose slot is marked, or without `marks` those that have expired.
cdef struct Departures:
    int64_t now
    const uint8_t* marks    # for `span` slots from `low`, and then a 0 that stands for every other slot
    slot_t low
    size_t span


cdef inline void remove_bar(Buffer* buffer) noexcept nogil:
    buffer.bar = Rank(-INFINITY, INT64_MAX)


cdef inline bint has_bar(const Buffer* buffer) noexcept nogil:
    return buffer.bar.place != INT64_MAX


cdef inline Run* runs_of(Buffer* buffer) noexcept nogil:
    return &buffer.only_run if buffer.runs.empty() else buffer.runs.data()


cdef inline Py_ssize_t count_runs(const Buffer* buffer) noexcept nogil:
    return max(<Py_ssize_t>buffer.runs.size(), 1)


cdef inline void prefetch_buffer(const Buffer* buffer) noexcept nogil:
    prefetch_entries(buffer.only_run.data(), buffer.only_run.size())


cdef const Entry* entry_at(Buffer* buffer, Py_ssize_t rank) noexcept nogil
cdef int erase(Buffer* buffer, const Entry* row, const int64_t* places) except -1 nogil
cdef int purge(Buffer* buffer, const Departures* departures, query_t query, Output* out) except -1 nogil
cdef int absorb(
    Buffer* buffer, const Entry* newcomers, Py_ssize_t count, const Query* query, const int64_t* places, Output* out
) except -1 nogil
cdef int trim(Buffer* buffer, Py_ssize_t size, const int64_t* places) except -1 nogil
cdef int write_ranks(
    Buffer* buffer, Py_ssize_t start, Py_ssize_t stop, query_t query, vector[Change]& changes
) except -1 nogil
cdef int check_buffer(Buffer* buffer, Py_ssize_t k, const int64_t* places) except -1
