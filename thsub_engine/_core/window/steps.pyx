"""A time window's arithmetic for a cluster, in which no one engine's clock decides when a window closes.

A step is the number of a window: its end is `offset + step * slide`. `latest` is always the greatest time so far, as
the user gave it, or None. It fixes whether times have zones, so nothing here has state.
"""

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.window.clock cimport ADMIT, ANY_JUMP, NO_STEP, Clock, ClockState, Pane, locate, time_of
from thsub_engine._core.table.column cimport value_at
from thsub_engine._core.table.scalars cimport floor_divide, wide
from thsub_engine._core.table.table cimport Table

import numpy as np

cdef object FOREVER = 2**120  # ticks: longer than any two times are apart


# Consecutive rows that are alike in their steps.
cdef struct Run:
    int64_t first       # row
    int64_t enters      # the first step that covers them
    int64_t leaves      # the first that no longer does
    int64_t lets_close


def hold_back(Clock clock not None):
    """Make a new engine's clock close windows only in `advance`, and leave `max_jump` to the cluster."""
    cdef wide forever = FOREVER
    clock.lateness, clock.jump_rule = forever, ANY_JUMP
    clock.state.next_close = forever - 2 * clock.latest


@cython.final
cdef class Steps:
    cdef Clock clock
    cdef ClockState start

    def __cinit__(self, Clock clock not None):
        """The clock must be new, and is used up."""
        clock.on_late = ADMIT
        self.clock, self.start = clock, clock.state

    def of_rows(self, Table rows not None, latest, int64_t closed):
        """For a node whose windows have closed as far as `closed`: the set of later steps in which these rows move.

        Then the greatest steps that a row lets close, enters at and leaves at, and the new `latest`.
        """
        cdef vector[Run] runs
        cdef Run run, most = Run(0, NO_STEP, NO_STEP, NO_STEP)
        cdef set moves = set()
        latest = self._read(rows, latest, runs)
        for run in runs:
            moves.add(max(run.enters, closed + 1))  # a late row may join the next window
            moves.add(max(run.leaves, closed + 1))
            most.enters, most.leaves = max(most.enters, run.enters), max(most.leaves, run.leaves)
            most.lets_close = max(most.lets_close, run.lets_close)
        return moves, most.lets_close, most.enters, most.leaves, latest

    def plan(self, Table rows not None, latest, int64_t closed, int64_t furthest):
        """Judge rows one by one, as they let windows close from `closed` on, but none past `furthest`.

        Returns pieces of the rows, as their start, their stop and the last step that they let close; the step in which
        each row leaves; the first late row with the step that had closed by then, or None; and the new `latest`.
        A node judges by the windows closed so far, so a late row starts a piece if more close before it.
        """
        cdef vector[Run] runs
        cdef int64_t reached = NO_STEP, told = closed
        cdef Py_ssize_t i, row, start = 0
        cdef list pieces = []
        late = None
        latest = self._read(rows, latest, runs)
        result = np.empty(rows.size, np.int64)
        cdef int64_t[::1] leaves = result
        for i in range(<Py_ssize_t>runs.size()):
            if runs[i].enters <= closed:
                late = late or (runs[i].first, closed)
                if closed > told:
                    pieces.append((start, runs[i].first, reached))
                    start, told = runs[i].first, closed
            reached = max(reached, runs[i].lets_close)
            closed = max(closed, min(reached, furthest))
            for row in range(runs[i].first, runs[i + 1].first if <size_t>i + 1 < runs.size() else rows.size):
                leaves[row] = runs[i].leaves
        pieces.append((start, rows.size, reached))
        return pieces, result, late, latest

    def of_time(self, time, latest):
        """The last step whose window ends at or before `time`, and the new `latest`."""
        cdef ClockState state = self._hands(latest)
        cdef wide ticks = self.clock.ticks_of(time, &state)
        cdef int64_t step = floor_divide(ticks - self.clock.offset, self.clock.slide)
        return step, time if ticks > state.horizon else latest

    def bounds(self, int64_t step, latest):
        """The start and end of a window."""
        self._hands(latest)
        return self.clock.bounds(step, 0)

    def closing_time(self, int64_t step, latest):
        """A time for `advance` that closes this window and no later one, even if a float cannot hold its end."""
        end = self.bounds(step, latest)[1]
        if isinstance(end, float):
            return self.clock.time_at(self.clock.end_of(step, 0) + floor_divide(self.clock.slide, 2))
        return end

    def late_advice(self, time, int64_t closed, latest):
        """The end of the message about a row at `time`, which is late for the window of step `closed`."""
        cdef ClockState state = self._hands(latest)
        advice = self.clock.late_advice(self.clock.ticks_of(time, &state), self.clock.end_of(closed, 0))
        return f"The greatest time is {latest}. {advice}"

    cdef object _read(self, Table rows, latest, vector[Run]& runs):
        """Returns the new `latest`. The times are checked as by `push`, except for lateness."""
        cdef Clock clock = self.clock
        cdef ClockState state = self._hands(latest)
        cdef wide time, greatest = state.horizon, low = 0, high = 0
        cdef Pane pane = Pane(0, 0, 0, False)
        cdef Py_ssize_t i, setter = -1
        rows = rows.rebased()
        clock.plan(rows, &state)
        for i in range(rows.size):
            time = time_of(clock, i)
            if not low <= time < high:
                locate(clock, time, &pane)
                runs.push_back(Run(i, pane.step, pane.step + clock.lifetime + pane.lingers, pane.step - 1))
                low, high = pane.low, pane.high
                if clock.lateness:
                    runs.back().lets_close = floor_divide(time - clock.lateness - clock.offset, clock.slide)
                    low = max(low, clock.end_of(runs.back().lets_close, 0) + clock.lateness)
                    high = min(high, clock.end_of(runs.back().lets_close + 1, 0) + clock.lateness)
            if time > greatest:
                greatest, setter = time, i
        clock.forget_times()
        return latest if setter < 0 else value_at(rows.cells[clock.column], setter)

    cdef ClockState _hands(self, latest) except *:
        cdef ClockState state = self.start
        if latest is not None:
            state.horizon = self.clock.ticks_of(latest, &state)
        self.clock.state.family = state.family
        return state
