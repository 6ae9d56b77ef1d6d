cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.util.sorting cimport Sorted
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport Codes, Output, query_t, slot_t


cdef struct Line:
    uint32_t key    # twice the query's place in the order of subscription, plus 1 if the row is added
    slot_t slot
    double score


# One closed window's lines.
cdef struct Section:
    int64_t step
    int64_t pushed  # rows pushed when it closed
    Py_ssize_t stop


@cython.final
cdef class ChangeLog:
    cdef Store store
    cdef list names                     # by place in the order; only appended to, so `Changes` can share it
    cdef vector[query_t] queries        # by place in the order; -1 where one has left
    cdef vector[uint32_t] orders        # by query: its place in the order
    cdef vector[const Codes*] groupings  # by query, or NULL
    cdef vector[double] reported        # by query: a sum's announced value
    cdef list spare_ids
    cdef Py_ssize_t listed, grouped     # how many queries have a place in the order, and a grouping

    # What has been logged since rows were last copied out.
    cdef vector[Line] lines
    cdef vector[Section] sections
    cdef bint has_sums

    # Scratch for sorting.
    cdef vector[Line] spare_lines
    cdef vector[uint32_t] counts
    cdef Sorted order
    cdef vector[int32_t] group_numbers  # by code; all 0 between uses

    cdef int arrange(self, Output* out, vector[Line]& lines) except -1 nogil
    cdef int seal(self, Output* out, int64_t step, int64_t pushed) except -1 nogil
    cdef void clear(self) noexcept nogil
    cdef int close_gaps(self) except -1
