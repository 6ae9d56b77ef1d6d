"""`Span`: where the newest part of a window starts at each step. It holds no rows.

The times with one expiry form a range that is one slide long. A span's start is at the same distance into such a range
at every step: the `cut`. If that is 0, a row's expiry alone says whether it is in the span.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from thsub_engine._core.store.derived cimport refuse
from thsub_engine._core.table.scalars cimport INSTANT, Family, floor_divide, wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.window.clock cimport BY_COUNT, Clock, last_step_by, time_of, window_end


@cython.final
cdef class Span:
    """The last `length` ticks of each window, or else its current period.

    `periods` has `around(ticks, is_naive)`, which gives a period's start and stop, and `fault(ticks, is_naive)`, which
    says why that period does not suit the window.
    """

    def __init__(self, Clock clock not None, wide length=0, periods=None):
        self.clock, self.length, self.periods = clock, length, periods
        self.shift = (clock.size - length) // clock.slide
        self.cut = (clock.size - length) % clock.slide

    def start_before(self, end):
        """The span's start in the window with this end. Both are in ticks, and a count window's end is not clipped."""
        if self.periods is None:
            return end - <object>self.length
        return self.periods.around(end - 1, self.clock.state.family == INSTANT)[0]

    def start(self, int64_t step):
        """The span's start at a step, as deltas give it; None if no window has closed."""
        return self.start_at(step)

    cdef object start_at(self, int64_t step):
        if not self.clock.has_bounds(step):
            return None
        ticks = self.start_before(window_end(self.clock, step))
        return ticks if self.clock.measure == BY_COUNT else self.clock.time_at(ticks)

    cdef int find_start(self, int64_t step, SpanStart* start) except -1 nogil:
        if self.length:
            start[0] = SpanStart(step + self.shift, step + 1)
            return 0
        with gil:
            return _find_period(self, step, start)

    cdef bint is_before_cut(self, wide time) noexcept nogil:
        """Whether a row leaves the span one step before the others of its expiry."""
        cdef wide since = time + self.clock.size - self.clock.offset
        return since - floor_divide(since, self.clock.slide) * self.clock.slide < self.cut

    cdef int check_times(self, Table batch, Family family) except -1:
        """Refuse a row whose period does not suit the window, as where its zone once had another offset.

        The clock has read the batch's times.
        """
        cdef Py_ssize_t row
        cdef wide time
        if self.periods is None:
            return 0
        if family != self.checked_family:
            self.checked_family, self.checked_low, self.checked_high = family, 0, 0
        for row in range(batch.size):
            time = time_of(self.clock, row)
            if not self.checked_low <= time < self.checked_high and not _has_expired(self.clock, time):
                _check_period(self, batch, row, time)
        return 0


cdef int _find_period(Span span, int64_t step, SpanStart* start) except -1:
    cdef wide low, high
    low, high = span.periods.around(window_end(span.clock, step) - 1, span.clock.state.family == INSTANT)
    # A period that holds no row has not been checked, and may start before the window does.
    start.expired = max(last_step_by(span.clock, low + span.clock.size), <wide>step)
    start.until = min(last_step_by(span.clock, high) + 1, <wide>INT64_MAX)
    return 0


cdef inline bint _has_expired(Clock clock, wide time) noexcept:
    return time < clock.state.closed_end - clock.size


cdef int _check_period(Span span, Table batch, Py_ssize_t row, wide time) except -1:
    cdef wide low, high
    if fault := span.periods.fault(time, span.checked_family == INSTANT):
        raise refuse(batch, row, span.clock.column, f"cannot be taken with {fault}")
    low, high = span.periods.around(time, span.checked_family == INSTANT)
    if low == span.checked_high and span.checked_low < span.checked_high:
        low = span.checked_low
    elif high == span.checked_low and span.checked_low < span.checked_high:
        high = span.checked_high
    span.checked_low, span.checked_high = low, high
    return 0
