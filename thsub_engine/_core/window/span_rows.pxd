cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport RowFacts, Step, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.window.span cimport Span, SpanStart
from thsub_engine._core.window.timeline cimport Timeline


@cython.final
cdef class SpanRows:
    cdef readonly Span span
    cdef Timeline timeline
    cdef Store store
    cdef RowFacts facts             # the store's, as the span's operators must see them
    cdef bint departs_early         # operators cannot tell from a row's expiry when it leaves the span
    cdef Array[uint8_t] is_early    # by slot: its time is before the span's cut; empty if the cut is 0

    cdef SpanStart start            # after the last finished step
    cdef SpanStart next_start       # after the step that is being run
    cdef uint64_t cursor            # an index in the live queue's `in_order`, plus `dropped`; the span is from there on

    cdef vector[slot_t] arrivals, departures  # scratch for a step

    cdef void follow_store(self) noexcept nogil
    cdef int mark(self, const slot_t* slots, Py_ssize_t start, Py_ssize_t count, int64_t first_seq) except -1
    cdef int narrow(self, Step* step) except -1 nogil
    cdef void finish_step(self) noexcept nogil
    cdef int64_t next_departure(self) noexcept nogil
    cdef int select(self, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil


cdef inline int64_t expiry_in(SpanRows rows, slot_t slot) noexcept nogil:
    """The expiry by which the span goes, for a row that is live or departs in this step."""
    return rows.store.stamps[slot] - (0 if rows.is_early.empty() else rows.is_early[slot])


cdef inline bint is_after(SpanRows rows, slot_t slot, int64_t expired) noexcept nogil:
    """Whether such a row is at or after a start of the span."""
    return expiry_in(rows, slot) > expired
