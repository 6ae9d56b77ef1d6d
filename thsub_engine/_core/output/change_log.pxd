cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport Codes, Output, query_t, slot_t
from thsub_engine._core.util.row_order cimport RowOrder, RowToSort
from thsub_engine._core.util.sorting cimport Sorted


# One row that a query's answer has lost or gained.
cdef struct Line:
    uint32_t key    # twice the query's position in the order of subscription, plus 1 if the row is added
    slot_t slot     # NO_SLOT for a sum's value
    double score    # NaN in a query without scores


cdef struct LoggedStep:
    int64_t step        # its number
    int64_t pushed      # rows pushed when its window closed
    Py_ssize_t retired  # how many of the timeline's retired rows had left before it
    Py_ssize_t stop     # its last line, plus 1


@cython.final
cdef class ChangeLog:
    cdef Store store
    cdef ChangeLog parent   # in a log of groups' rows: the stream's log, which has the queries; otherwise None

    # The queries. A position is one in the order of subscription.
    cdef list names                         # by position; only appended to, so that a ChangeBuffer can share it
    cdef list orders                        # by position: what `Delta.order` is
    cdef list spans                         # by position: its `Span`, or None
    cdef bint orders_are_shared             # with a ChangeBuffer, so those two must be copied before one changes
    cdef vector[query_t] queries            # by position; -1 where one has left
    cdef vector[uint32_t] positions         # by query
    cdef vector[const Codes*] groupings     # by query: the codes of its `per`, or NULL
    cdef vector[const RowOrder*] row_orders  # by query: what orders its equal scores, if any column does; or NULL
    cdef vector[double] announced            # by query: the value that a sum last announced, or NaN
    cdef list spare_ids
    cdef Py_ssize_t listed                  # how many queries have a position
    cdef Py_ssize_t grouped                 # how many have a grouping
    cdef Py_ssize_t ordered                 # how many have a row order
    cdef bint has_sums                      # a sum has been registered, at any time

    # What has been logged since rows were last copied out.
    cdef vector[Line] lines
    cdef vector[uint8_t] reasons            # by line; see reasons.pxd
    cdef vector[LoggedStep] steps

    # Scratch for sorting.
    cdef Sorted order
    cdef vector[Line] spare_lines
    cdef vector[RowToSort] tied_rows
    cdef vector[uint32_t] starts            # by key: where its next line goes
    cdef vector[int32_t] group_numbers      # by dictionary code; all 0 between uses

    cdef int arrange(self, Output* out, vector[Line]& lines) except -1 nogil
    cdef int seal(self, Output* out, int64_t step, int64_t pushed, Py_ssize_t retired) except -1 nogil
    cdef void forget_retired(self) noexcept
    cdef void clear(self) noexcept nogil
    cdef int close_gaps(self) except -1
