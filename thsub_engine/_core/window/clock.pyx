"""The rules of time: when a window closes, when a row expires, and which rows are late or implausible.

Those that run for each row are inline, in clock.pxd. This file also turns the user's times into ticks, and back.
"""

cimport cython
from libc.math cimport fabs, floor, rint
from libc.stdint cimport INT64_MAX, int64_t

from thsub_engine._core.store.derived cimport refuse
from thsub_engine._core.table.column cimport Cells, new_cells, read_cell, value_at
from thsub_engine._core.table.scalars cimport (
    DATETIME_TAG, FLOAT_TAG, HUGE, INSTANT, INT_TAG, INTEGER, MISSING, NOT_A_TIME, OBJECT_TAG, REAL, TEXT, ZONED,
    Family, Kind, Reading, as_word, floor_divide, kinds, read_iso_text, read_object, tag_for, wide,
)
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.tuning cimport sized

from time import time_ns

import numpy as np

from thsub_engine._core.errors import InputError, LateRowError, absence_advice, short_repr

TICKS_A_UNIT = 1_000_000

cdef enum:
    SECONDS_AHEAD = 86_400      # of the machine's clock that a real time may be; it covers any zone's naive times
    SIZES_AHEAD = 1_000_000     # of the greatest time that a plain number may be
    VERY_LATE_SIZES = 10        # a row later than this suggests that the time which closed the window was wrong
    BLOCK_BITS = 5
    KEPT_TIMES = 1 << 14        # room that is kept from one batch to the next

cdef int64_t TICKS = TICKS_A_UNIT
cdef wide FOREVER = <wide>1 << 120  # longer than any two times are apart
cdef wide NO_TIME = -FOREVER
cdef wide LARGEST_NUMBER = <wide>1 << 90  # whose ticks still fit
cdef str LATE_ADVICE = "Sort the rows by time, or give the window a greater lateness=, or on_late='admit' or 'skip'"
cdef dict ON_LATE = {"raise": RAISE, "admit": ADMIT, "skip": SKIP}
cdef dict FAMILIES = {"none": MISSING, "number": INTEGER, "naive": INSTANT, "zoned": ZONED}
cdef int ZONED_MICROSECONDS = tag_for(np.dtype("datetime64[us]"), "UTC")
cdef int ZONED_NANOSECONDS = tag_for(np.dtype("datetime64[ns]"), "UTC")
cdef int NAIVE_NANOSECONDS = tag_for(np.dtype("datetime64[ns]"), None)


@cython.final
cdef class Clock:
    """A window's durations, in ticks, and how far it has got. No size means no window; no column, a count window."""

    def __init__(
        self, size=None, slide=1, *, column=None, dated=False, offset=0, lateness=0, on_late="raise", max_jump=None,
        ticks_a_second=0,
    ):
        self.measure = NO_WINDOW if size is None else BY_COUNT if column is None else BY_TIME
        size = size or 1
        self.size, self.slide, self.offset, self.lateness = size, slide, offset % slide, lateness
        self.lifetime, self.ticks_a_second, self.machine_limit = size // slide, ticks_a_second, NO_TIME
        if max_jump != "auto":
            self.jump_rule, self.max_jump = ANY_JUMP if max_jump is None else GIVEN_JUMP, max_jump or 0
        elif ticks_a_second:
            self.jump_rule, self.max_jump = MACHINE_CLOCK, SECONDS_AHEAD * ticks_a_second
        else:
            self.jump_rule, self.max_jump = SIZES_JUMP, SIZES_AHEAD * size
        self.column, self.dated, self.on_late = column, dated, ON_LATE[on_late]
        reach = min((INT64_MAX - size // slide - 4) * slide, FOREVER // 4)  # with a few steps to spare for sums
        self.earliest, self.latest = lateness - reach, reach
        self.state = ClockState(0, NO_STEP, NO_TIME, NO_TIME, NO_TIME, NO_TIME, -1, 0, MISSING)
        if self.measure == BY_COUNT:
            self.lateness = -1  # a window closes with its own last row
        if self.measure != BY_TIME:
            self.close_through(&self.state, 0)

    @property
    def closed_window(self):
        """The bounds of the last closed window, or None."""
        bounds = self.bounds(self.state.closed, self.state.pushed)
        return None if bounds[1] is None else bounds

    def to_dict(self):
        """The state, as a checkpoint's JSON holds it."""
        cdef ClockState* state = &self.state
        return {
            "pushed": state.pushed,
            "closed": None if state.closed == NO_STEP else state.closed,
            "greatest": None if state.greatest_row_time == NO_TIME else <object>state.greatest_row_time,
            "horizon": None if state.greatest_time == NO_TIME else <object>state.greatest_time,
            "setter": [state.closed_by_seq, state.closed_by_time],
            "times": {family: name for name, family in FAMILIES.items()}[state.family],
        }

    def restore(self, saved):
        """The reverse of `to_dict`, for a new clock."""
        cdef ClockState* state = &self.state
        times = [NO_TIME if saved[name] is None else saved[name] for name in ("greatest", "horizon")]
        end = None if saved["closed"] is None else saved["closed"] * <object>self.slide + <object>self.offset
        for time in *times, end:
            if time is not None and time != NO_TIME and not -self.latest - self.slide <= time <= self.latest:
                raise ValueError("the clock is out of range")
        if not 0 <= saved["pushed"] < 2**62:
            raise ValueError("the count of rows is out of range")
        state.pushed, state.family = saved["pushed"], FAMILIES[saved["times"]]
        state.greatest_row_time, state.greatest_time = times
        state.closed_by_seq, state.closed_by_time = saved["setter"]
        if end is not None:
            self.close_through(state, end)

    def ticks(self, times):
        """Convert a time to ticks, or a table's times to a list of them. What is no time is an `InputError`."""
        if not isinstance(times, Table):
            return self.ticks_of(times, &self.state)
        cdef Table batch = times.rebased()
        self.read_times(batch, &self.state)
        return [time_of(self, row) for row in range(batch.size)]

    def time_at(self, ticks):
        """The reverse of `ticks`."""
        cdef Cells cells = new_cells()
        self.append_time(cells, ticks)
        return value_at(cells, 0)

    def end_after(self, wide time):
        """The end of the first window that ends after `time`. This and the next four methods count in ticks."""
        return window_end(self, last_step_by(self, time) + 1)

    def first_open_end(self, wide time):
        """The end of the first window that a row at `time` leaves open."""
        return self.end_after(watermark_of(self, time))

    def closes_at(self, wide end):
        """The least time of a row that closes the window with this end."""
        return closing_time(self, end)

    def is_plausible(self, wide time, greatest):
        """Whether `max_jump` allows `time`, given the greatest time or None."""
        return time <= _latest_plausible(self, NO_TIME if greatest is None else <wide>greatest)

    def late_advice(self, wide time, wide closed_end):
        """The end of the message about a late row, when it was a row that closed the window."""
        if closed_end - time <= VERY_LATE_SIZES * self.size:
            return LATE_ADVICE
        return (
            "That is far ahead of this row. If the time that closed the window is wrong, start again without it, and "
            "give the window a max_jump= that refuses such times; otherwise sort the rows by time"
        )

    def close_only_on_advance(self):
        """Make a new clock that of a cluster's node: no row closes a window, or is implausible."""
        self.lateness = self.state.next_close = FOREVER
        self.jump_rule = ANY_JUMP

    cdef int plan(self, Table batch, ClockState* state) except -1:
        """Read the batch's times, move a copy of the state as the batch would, and raise what it would."""
        cdef Py_ssize_t i = 0
        cdef wide time
        if self.measure != BY_TIME:
            state.pushed += batch.size
            if self.measure == BY_COUNT and batch.size:
                accept_time(self, state, state.pushed - 1)
            return 0
        self.read_times(batch, state)
        # Times up to this are plausible for certain. Only one past it makes us read the machine's clock again.
        cdef wide limit = self.machine_limit
        if self.jump_rule != MACHINE_CLOCK and state.greatest_time != NO_TIME:
            limit = _latest_plausible(self, state.greatest_time)
        while True:
            i += accept_blocks(self, state, i, batch.size, NO_TIME, limit + 1)
            if i == batch.size:
                return 0
            time = time_of(self, i)
            state.pushed += 1
            if time < state.closed_end and self.on_late == RAISE:
                raise _late_error(self, batch, i, state)
            if time > limit:
                if time > _latest_plausible(self, state.greatest_time):
                    raise refuse(batch, i, self.column, _why_implausible(self, state))
                limit = _latest_plausible(self, max(time, state.greatest_time))
            accept_time(self, state, time)
            i += 1

    cdef int advance(self, time) except -1:
        """Move the watermark to a time that the user gave."""
        cdef wide ticks = self.ticks_of(time, &self.state)
        self.state.greatest_time = max(self.state.greatest_time, ticks)
        _close_without_row(self, ticks)
        return 0

    cdef bint finish(self) noexcept:
        """Close windows up to the first that covers the last row, and say whether there were any."""
        if self.measure == NO_WINDOW or self.state.greatest_row_time == NO_TIME:
            return False
        return _close_without_row(self, window_end(self, last_step_by(self, self.state.greatest_row_time) + 1))

    cdef void close_through(self, ClockState* state, wide watermark) noexcept nogil:
        """Close each window that ends at or before `watermark`."""
        state.closed = last_step_by(self, watermark)
        state.closed_end = window_end(self, state.closed)
        state.next_close = closing_time(self, state.closed_end + self.slide)

    cdef int read_times(self, Table batch, ClockState* state) except -1:
        """Make the batch's times ready for `time_of`, until `forget_times`."""
        cdef Cells cells = batch.column(self.column)
        self.words = NULL
        self.block_bits = sized(BLOCK_BITS, 1)
        self.blocks.resize(batch.size >> self.block_bits)
        if self.blocks.empty() or not _borrow_words(self, cells, batch.size, state):
            _convert_times(self, cells, batch, state)
        return 0

    cdef void forget_times(self) noexcept:
        self.words = NULL
        clear_and_cap(self.times, KEPT_TIMES)
        clear_and_cap(self.blocks, KEPT_TIMES)

    cdef wide ticks_of(self, time, ClockState* state) except? -1:
        cdef Reading reading
        cdef wide ticks = 0
        read_object(time, &reading)
        if reading.family == TEXT and self.dated:
            read_iso_text(time, &reading)
        if not _to_ticks(self, &reading, state, &ticks):
            raise InputError(f"advance: {short_repr(time)} {_why_unreadable(self, &reading, state)}", None, self.column)
        return ticks

    cdef int append_time(self, Cells cells, wide ticks) except -1:
        """Append a time to a column, in a type that suits all of this window's bounds if there is one."""
        cdef wide grain = 1 if self.measure == BY_COUNT else 1000 if self.dated else TICKS  # 1000: a µs
        cdef wide whole = floor_divide(ticks, grain)
        cdef bint exact = whole * grain == ticks and self.slide % grain == 0 and self.size % grain == 0
        cdef bint zoned = self.state.family == ZONED
        if exact and whole == <int64_t>whole:
            if self.dated:
                return cells.append_word(ZONED_MICROSECONDS if zoned else DATETIME_TAG, <int64_t>whole)
            return cells.append_word(INT_TAG, <int64_t>whole)
        if self.dated and ticks == <int64_t>ticks:
            return cells.append_word(ZONED_NANOSECONDS if zoned else NAIVE_NANOSECONDS, <int64_t>ticks)
        if exact or self.dated:
            return cells.append(whole if exact else ticks)
        return cells.append_word(FLOAT_TAG, as_word(<object>ticks / TICKS_A_UNIT))

    cdef wide end_of(self, int64_t step, int64_t pushed) noexcept:
        """A window's end as deltas give it: a count window that `finish` closed ends at the rows pushed."""
        return min(window_end(self, step), <wide>pushed) if self.measure == BY_COUNT else window_end(self, step)

    cdef bint has_bounds(self, int64_t step) noexcept:
        """False without a window, and before the first one closes."""
        return self.measure != NO_WINDOW and step != (0 if self.measure == BY_COUNT else NO_STEP)

    cdef tuple bounds(self, int64_t step, int64_t pushed):
        """A window's start and end, as the user's values."""
        if not self.has_bounds(step):
            return None, None
        if self.measure == BY_COUNT:
            return <int64_t>(self.slide * step - self.size), <int64_t>self.end_of(step, pushed)
        cdef Cells cells = new_cells()
        self.append_time(cells, window_end(self, step) - self.size)
        self.append_time(cells, self.end_of(step, pushed))
        return value_at(cells, 0), value_at(cells, 1)


cdef bint _close_without_row(Clock clock, wide watermark) noexcept:
    """Close each open window that ends at or before `watermark`, and say whether there were any."""
    if last_step_by(clock, watermark) <= clock.state.closed:
        return False
    clock.state.closed_by_seq = -1
    clock.state.closed_by_time = watermark
    clock.close_through(&clock.state, watermark)
    return True


cdef wide _latest_plausible(Clock clock, wide greatest_time) except? -1:
    """The latest time that the next row may have."""
    if clock.jump_rule == MACHINE_CLOCK:
        clock.machine_limit = <wide>time_ns() * clock.ticks_a_second // 1_000_000_000 + clock.max_jump
        if greatest_time <= clock.machine_limit:
            return clock.machine_limit
        # Only `advance` takes a stream past that limit. It then keeps its own time.
    return FOREVER if clock.jump_rule == ANY_JUMP or greatest_time == NO_TIME else greatest_time + clock.max_jump


cdef str _why_implausible(Clock clock, const ClockState* state):
    advice = "If the gap is real, call advance() first, or give the window a greater max_jump=, or None for no limit"
    if clock.jump_rule == MACHINE_CLOCK and state.greatest_time <= clock.machine_limit:
        return f"is more than a day ahead of this machine's clock; check its year and its unit. {advice}"
    gap = {GIVEN_JUMP: "max_jump", SIZES_JUMP: "a million window sizes", MACHINE_CLOCK: "a day"}[clock.jump_rule]
    greatest = _time_for_message(clock, state.greatest_time, state)
    return f"is more than {gap} past the greatest time so far, {greatest}. {advice}"


cdef object _time_for_message(Clock clock, wide ticks, const ClockState* state):
    """Convert ticks to a time, while a batch is being planned."""
    cdef Family family = clock.state.family
    clock.state.family = state.family  # a first batch's zone is not yet the clock's
    try:
        return clock.time_at(ticks)
    finally:
        clock.state.family = family


cdef bint _borrow_words(Clock clock, Cells cells, Py_ssize_t size, ClockState* state) except -1:
    """Use a column of integers or date-times as it is, if all are valid times. 1.4x against converting it."""
    cdef Py_ssize_t block, rows = 1 << clock.block_bits
    if cells is None or not cells.tags.empty() or cells.tag == OBJECT_TAG:
        return False
    cdef Kind kind = kinds[cells.tag]
    clock.scale = TICKS if kind.family == INTEGER else kind.nanoseconds
    if clock.scale == 0:
        return False
    cdef TimeBounds times, whole = _bounds_of(cells.words + size - rows, rows, clock.scale)
    for block in range(<Py_ssize_t>clock.blocks.size()):
        times = clock.blocks[block] = _bounds_of(cells.words + block * rows, rows, clock.scale)
        whole = TimeBounds(min(whole.least, times.least), max(whole.greatest, times.greatest))
    if whole.least < clock.earliest or whole.least == <wide>NOT_A_TIME * clock.scale or whole.greatest > clock.latest:
        return False
    cdef Reading first
    cdef wide ticks
    read_cell(cells, 0, &first)
    if _to_ticks(clock, &first, state, &ticks):
        clock.words = cells.words
    return clock.words != NULL


cdef inline TimeBounds _bounds_of(const int64_t* words, Py_ssize_t count, int64_t scale) noexcept:
    cdef int64_t least = words[0], greatest = words[0]
    cdef Py_ssize_t i
    for i in range(count):
        least, greatest = min(least, words[i]), max(greatest, words[i])
    return TimeBounds(<wide>least * scale, <wide>greatest * scale)


cdef int _convert_times(Clock clock, Cells cells, Table batch, ClockState* state) except -1:
    cdef Py_ssize_t i, block, rows = 1 << clock.block_bits
    cdef Reading reading
    cdef TimeBounds times
    clock.times.resize(batch.size)
    for i in range(batch.size):
        reading.family = MISSING
        if cells is not None:
            read_cell(cells, i, &reading)
        if reading.family == TEXT and clock.dated:
            read_iso_text(cells.objects[i], &reading)
        if not _to_ticks(clock, &reading, state, &clock.times[i]):
            problem = _why_unreadable(clock, &reading, state)
            if cells is None:
                problem += absence_advice(clock.column, batch.cells)
            raise refuse(batch, i, clock.column, problem)
    for block in range(<Py_ssize_t>clock.blocks.size()):
        times = TimeBounds(FOREVER, NO_TIME)
        for i in range(block * rows, (block + 1) * rows):
            times = TimeBounds(min(times.least, clock.times[i]), max(times.greatest, clock.times[i]))
        clock.blocks[block] = times
    return 0


cdef inline bint _to_ticks(Clock clock, const Reading* reading, ClockState* state, wide* ticks) noexcept:
    """Convert one time and note its family, or return False if it cannot be a time of this window."""
    cdef double whole
    if clock.dated:
        if reading.family != state.family:
            if state.family != MISSING or (reading.family != INSTANT and reading.family != ZONED):
                return False
        elif reading.family == MISSING:
            return False
        ticks[0] = reading.whole
    elif reading.family == INTEGER and -LARGEST_NUMBER < reading.whole < LARGEST_NUMBER:
        ticks[0] = reading.whole * TICKS
    elif reading.family == REAL and fabs(reading.real) < 2.0**90:
        whole = floor(reading.real)
        ticks[0] = <int64_t>rint((reading.real - whole) * TICKS)
        if fabs(whole) < 2.0**62:  # by way of 64 bits: 1.1x on batches of float times
            ticks[0] += <wide><int64_t>whole * TICKS
        else:
            ticks[0] += <wide>whole * TICKS
    else:
        return False
    if not clock.earliest <= ticks[0] <= clock.latest:
        return False
    state.family = reading.family if clock.dated else INTEGER
    return True


cdef str _why_unreadable(Clock clock, const Reading* reading, const ClockState* state):
    cdef bint is_number = REAL <= reading.family <= HUGE
    cdef bint is_instant = reading.family == INSTANT or reading.family == ZONED
    if reading.family == MISSING:
        return "is missing, and a time window needs a time for every row"
    if clock.dated and is_number:
        return "is a number, but the window's durations are not; say what it counts with unit='s', 'ms', 'us' or 'ns'"
    if clock.dated and not is_instant:
        return "is not a date-time; give a datetime, a datetime64 or ISO 8601 text such as '2026-03-04T10:30:00'"
    if clock.dated and state.family != MISSING and state.family != reading.family:
        has, had = ("a zone", "none") if reading.family == ZONED else ("no zone", "one")
        return f"has {has}, and earlier times had {had}; give all times a zone, or none"
    if not clock.dated and not is_number:
        return "is not a number; for date-times, give the window durations such as '10m' and no unit"
    return "is out of range for this window's slide; check its unit"


cdef object _late_error(Clock clock, Table batch, Py_ssize_t row, const ClockState* state):
    end, set_at = [_time_for_message(clock, time, state) for time in (state.closed_end, state.closed_by_time)]
    advice = LATE_ADVICE if state.closed_by_seq < 0 else clock.late_advice(time_of(clock, row), state.closed_end)
    if state.closed_by_seq < 0:
        cause = f"advance({set_at})"
    elif state.closed_by_seq >= clock.state.pushed:
        cause = f"row {state.closed_by_seq - clock.state.pushed} of this batch, at {set_at}"
    else:
        cause = f"the row with _seq {state.closed_by_seq}, at {set_at}"
    error = refuse(batch, row, clock.column, f"is late: the window that ends at {end} was closed by {cause}. {advice}")
    return LateRowError(str(error), row, clock.column)
