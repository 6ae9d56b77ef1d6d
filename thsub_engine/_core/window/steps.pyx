"""Turns times into steps for a cluster, where no one engine's clock decides when a window closes.

`greatest` is always the cluster's greatest time, as the user gave it, or None. The caller keeps it.
"""

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport value_at
from thsub_engine._core.table.scalars cimport floor_divide, wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.window.clock cimport (
    ADMIT, NO_STEP, Clock, ClockState, Pane, closing_time, expiry_from, find_pane, last_step_by, time_of, watermark_of,
    window_end,
)

import numpy as np


# Consecutive rows of a batch that have the same three steps.
cdef struct Segment:
    int64_t first_row
    int64_t entry, expiry
    int64_t watermark   # the last step that they allow to close


@cython.final
cdef class Steps:
    cdef Clock clock
    cdef ClockState initial

    def __cinit__(self, Clock clock not None):
        """The clock must be new, and can have no other use."""
        clock.on_late = ADMIT  # the caller decides which rows are late
        self.clock, self.initial = clock, clock.state

    def of_rows(self, Table rows not None, greatest, int64_t closed):
        """Return the set of steps after `closed` in which these rows enter or leave.

        Then, as steps, the greatest of their watermarks, entries and expiries; and the new `greatest`.
        """
        cdef vector[Segment] segments
        cdef Segment segment, most = Segment(0, NO_STEP, NO_STEP, NO_STEP)
        cdef set moves = set()
        greatest = self._split(rows, greatest, segments)
        for segment in segments:
            moves.add(max(segment.entry, closed + 1))  # a late row may join the next window
            moves.add(max(segment.expiry, closed + 1))
            most.entry, most.expiry = max(most.entry, segment.entry), max(most.expiry, segment.expiry)
            most.watermark = max(most.watermark, segment.watermark)
        return moves, most.watermark, most.entry, most.expiry, greatest

    def plan(self, Table rows not None, greatest, int64_t closed, int64_t furthest):
        """Cut a batch into pieces, between which windows must close: from step `closed` on, but none past `furthest`.

        Returns each piece's start, stop and watermark; each row's expiry; the first late row with the step that had
        closed by then, or None; and the new `greatest`. A node knows a late row only by the windows that it has
        closed, so a late row starts a piece if the rows before it close any.
        """
        cdef vector[Segment] segments
        cdef int64_t watermark = NO_STEP, closed_at_start = closed
        cdef Py_ssize_t i, row, first, start = 0
        cdef list pieces = []
        late = None
        greatest = self._split(rows, greatest, segments)
        cdef int64_t[::1] expiries = np.empty(rows.size, np.int64)
        for i in range(<Py_ssize_t>segments.size()):
            first = segments[i].first_row
            if segments[i].entry <= closed:
                late = late or (first, closed)
                if closed > closed_at_start:
                    pieces.append((start, first, watermark))
                    start, closed_at_start = first, closed
            watermark = max(watermark, segments[i].watermark)
            closed = max(closed, min(watermark, furthest))
            for row in range(first, segments[i + 1].first_row if <size_t>i + 1 < segments.size() else rows.size):
                expiries[row] = segments[i].expiry
        pieces.append((start, rows.size, watermark))
        return pieces, expiries.base, late, greatest

    def of_time(self, time, greatest):
        """Return the last step whose window ends at or before `time`, and the new `greatest`."""
        cdef ClockState state = self._state_at(greatest)
        cdef wide ticks = self.clock.ticks_of(time, &state)
        return last_step_by(self.clock, ticks), time if ticks > state.greatest_time else greatest

    def bounds(self, int64_t step, greatest):
        """The start and end of a window."""
        self._state_at(greatest)
        return self.clock.bounds(step, 0)

    def closing_time(self, int64_t step, greatest):
        """A time for `advance` that closes this window and no later one, even if a float cannot hold its end."""
        end = self.bounds(step, greatest)[1]
        if isinstance(end, float):
            return self.clock.time_at(window_end(self.clock, step) + floor_divide(self.clock.slide, 2))
        return end

    def late_advice(self, time, int64_t closed, greatest):
        """The end of the message about a row at `time`, which is late for the window of step `closed`."""
        cdef ClockState state = self._state_at(greatest)
        advice = self.clock.late_advice(self.clock.ticks_of(time, &state), window_end(self.clock, closed))
        return f"The greatest time is {greatest}. {advice}"

    cdef object _split(self, Table rows, greatest, vector[Segment]& segments):
        """Check the times as `push` does, except for lateness; list the segments; and return the new `greatest`."""
        cdef Clock clock = self.clock
        cdef ClockState state = self._state_at(greatest)
        cdef wide time, greatest_ticks = state.greatest_time, low = 0, high = 0  # [low, high): the segment's times
        cdef Pane pane = Pane(0, 0, 0, False)
        cdef int64_t step
        cdef Py_ssize_t i, greatest_row = -1
        rows = rows.rebased()
        clock.plan(rows, &state)
        for i in range(rows.size):
            time = time_of(clock, i)
            if not low <= time < high:
                find_pane(clock, time, &pane)
                step = last_step_by(clock, watermark_of(clock, time))
                segments.push_back(Segment(i, pane.entry, expiry_from(clock, pane.entry, pane.has_extra_step), step))
                low = max(pane.low, closing_time(clock, window_end(clock, step)))
                high = min(pane.high, closing_time(clock, window_end(clock, step + 1)))
            if time > greatest_ticks:
                greatest_ticks, greatest_row = time, i
        clock.forget_times()
        return greatest if greatest_row < 0 else value_at(rows.column(clock.column), greatest_row)

    cdef ClockState _state_at(self, greatest) except *:
        """A new state with this greatest time, from which the clock also learns whether times have zones."""
        cdef ClockState state = self.initial
        if greatest is not None:
            state.greatest_time = self.clock.ticks_of(greatest, &state)
        self.clock.state.family = state.family
        return state
