cimport cython
from libc.stdint cimport int64_t

from thsub_engine._core.table.scalars cimport Family, wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.window.clock cimport Clock


# The span's start at some step, in terms of the rows' expiries in the window.
cdef struct SpanStart:
    int64_t expired     # the rows with an expiry up to this are before it
    int64_t until       # the first later step with another start


@cython.final
cdef class Span:
    cdef Clock clock
    cdef wide length            # in ticks; 0 for a calendar's period
    cdef object periods         # of a calendar, or None
    cdef int64_t shift          # (size - length) // slide
    cdef wide cut               # how far each start lies within the times of one expiry; mostly 0

    # Times whose periods are known to suit the window.
    cdef wide checked_low, checked_high
    cdef Family checked_family

    cdef int find_start(self, int64_t step, SpanStart* start) except -1 nogil
    cdef bint is_before_cut(self, wide time) noexcept nogil
    cdef int check_times(self, Table batch, Family family) except -1
    cdef object start_at(self, int64_t step)
