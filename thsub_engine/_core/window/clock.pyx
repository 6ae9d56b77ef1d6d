"""Counts and times: which windows cover a row, which have closed, and which rows are late."""

from thsub_engine._core.errors import InputError, LateRowError, short_repr

cimport cython
from libc.math cimport fabs, floor, rint
from libc.stdint cimport INT64_MAX, int64_t

from thsub_engine._core.table.column cimport Cells, new_cells, read_cell, value_at
from thsub_engine._core.store.derived cimport refuse
from thsub_engine._core.table.scalars cimport (
    DATETIME_TAG,
    FLOAT_TAG,
    HUGE,
    INSTANT,
    INT_TAG,
    INTEGER,
    MISSING,
    NOT_A_TIME,
    OBJECT_TAG,
    REAL,
    TEXT,
    ZONED,
    Family,
    Kind,
    Reading,
    as_word,
    floor_divide,
    kinds,
    read_iso_text,
    read_object,
    tag_for,
    wide,
)
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.util.tuning cimport sized

from time import time_ns

import numpy as np

TICKS_A_UNIT = 1_000_000

cdef enum:
    SECONDS_AHEAD = 86_400      # of the machine's clock that a real time may be; it covers any zone's naive times
    SIZES_AHEAD = 1_000_000     # of the greatest time that a plain number may be
    VERY_LATE_SIZES = 10        # a row later than this suggests that the time which set the clock was wrong

cdef int64_t TICKS = TICKS_A_UNIT
cdef wide LONG_AGO = -(<wide>1 << 120)
cdef wide LARGEST_NUMBER = <wide>1 << 90
cdef dict ON_LATE = {"raise": RAISE, "admit": ADMIT, "skip": SKIP}
cdef str LATE_ADVICE = "Sort the rows by time, or give the window a greater lateness=, or on_late='admit' or 'skip'"
cdef dict FAMILIES = {"none": MISSING, "number": INTEGER, "naive": INSTANT, "zoned": ZONED}
cdef int ZONED_MICROSECONDS = tag_for(np.dtype("datetime64[us]"), "UTC")
cdef int ZONED_NANOSECONDS = tag_for(np.dtype("datetime64[ns]"), "UTC")
cdef int NAIVE_NANOSECONDS = tag_for(np.dtype("datetime64[ns]"), None)


@cython.final
cdef class Clock:
    """With no size there is no window; with no column it counts rows. Durations are in ticks."""

    def __init__(
        self, size=None, slide=1, *, column=None, dated=False, offset=0, lateness=0, on_late="raise", max_jump=None,
        ticks_a_second=0,
    ):
        self.measure = NO_WINDOW if size is None else BY_COUNT if column is None else BY_TIME
        size = size or 1
        self.size, self.slide, self.offset, self.lateness = size, slide, offset % slide, lateness
        self.lifetime, self.ticks_a_second, self.machine_limit = size // slide, ticks_a_second, LONG_AGO
        if max_jump != "auto":
            self.jump_rule, self.max_jump = ANY_JUMP if max_jump is None else GIVEN_JUMP, max_jump or 0
        elif ticks_a_second:
            self.jump_rule, self.max_jump = MACHINE_CLOCK, SECONDS_AHEAD * ticks_a_second
        else:
            self.jump_rule, self.max_jump = SIZES_JUMP, SIZES_AHEAD * size
        self.column, self.dated, self.on_late = column, dated, ON_LATE[on_late]
        reach = min((INT64_MAX - size // slide - 4) * slide, 2**118)
        self.earliest, self.latest = lateness - reach, reach
        self.state = ClockState(0, NO_STEP, LONG_AGO, LONG_AGO, LONG_AGO, LONG_AGO, -1, 0, MISSING)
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
        """All that moves, as JSON can hold it."""
        cdef ClockState* state = &self.state
        return {
            "pushed": state.pushed,
            "closed": None if state.closed == NO_STEP else state.closed,
            "greatest": None if state.greatest == LONG_AGO else <object>state.greatest,
            "horizon": None if state.horizon == LONG_AGO else <object>state.horizon,
            "setter": [state.setter, state.setter_time],
            "times": {family: name for name, family in FAMILIES.items()}[state.family],
        }

    def restore(self, saved):
        cdef ClockState* state = &self.state
        times = [LONG_AGO if saved[name] is None else saved[name] for name in ("greatest", "horizon")]
        end = None if saved["closed"] is None else saved["closed"] * <object>self.slide + <object>self.offset
        for time in *times, end:
            if time is not None and time != LONG_AGO and not -self.latest - self.slide <= time <= self.latest:
                raise ValueError("the clock is out of range")
        if not 0 <= saved["pushed"] < 2**62:
            raise ValueError("the count of rows is out of range")
        state.pushed, state.family = saved["pushed"], FAMILIES[saved["times"]]
        state.greatest, state.horizon = times
        state.setter, state.setter_time = saved["setter"]
        if end is not None:
            self.close_through(state, end)

    def ticks(self, times):
        """A time, or a list for a table's time column, in ticks. They are checked as `advance` and `push` do."""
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
        return self.offset + (floor_divide(time - self.offset, self.slide) + 1) * self.slide

    def first_open_end(self, wide greatest):
        """The end of the first window that a row at time `greatest` leaves open."""
        return self.end_after(greatest - self.lateness)

    def closes_at(self, wide end):
        """The least time of a row that closes the window with this end."""
        return end + self.lateness

    def is_plausible(self, wide time, greatest):
        """Whether `max_jump` allows `time`, given the greatest time accepted or advanced to, or None."""
        if greatest is None:
            return self.jump_rule != MACHINE_CLOCK or time <= _latest_plausible(self, LONG_AGO)
        return time <= _latest_plausible(self, greatest)

    def late_advice(self, wide time, wide closed_end):
        """The end of the message about a late row, when it was a row that closed the window."""
        if closed_end - time <= VERY_LATE_SIZES * self.size:
            return LATE_ADVICE
        return (
            "That is far ahead of this row. If the time that closed the window is wrong, start again without it, and "
            "give the window a max_jump= that refuses such times; otherwise sort the rows by time"
        )

    cdef void close_through(self, ClockState* state, wide time) noexcept nogil:
        """Close each window that ends at or before `time`."""
        cdef wide step
        if state.closed != NO_STEP and time < state.closed_end + 2 * self.slide:
            step = state.closed + (time >= state.closed_end + self.slide)
        else:
            step = floor_divide(time - self.offset, self.slide)
        state.closed = step
        state.closed_end = self.offset + step * self.slide
        state.next_close = state.closed_end + self.slide + self.lateness

    cdef int read_times(self, Table batch, ClockState* state) except -1:
        cdef Cells cells = batch.cells.get(self.column)
        self.words = NULL
        self.block_bits = sized(5, 1)
        self.spans.resize(batch.size >> self.block_bits)
        if self.spans.empty() or not _borrow_words(self, cells, batch.size, state):
            _convert_times(self, cells, batch, state)
        return 0

    cdef void forget_times(self) noexcept:
        self.words = NULL
        clear_and_cap(self.times, 1 << 14)
        clear_and_cap(self.spans, 1 << 14)

    cdef wide ticks_of(self, time, ClockState* state) except? -1:
        cdef Reading reading
        cdef wide ticks = 0
        read_object(time, &reading)
        if reading.family == TEXT and self.dated:
            read_iso_text(time, &reading)
        if not _to_ticks(self, &reading, state, &ticks):
            raise InputError(f"advance: {short_repr(time)} {_problem(self, &reading, state)}", None, self.column)
        return ticks

    cdef int plan(self, Table batch, ClockState* state) except -1:
        """Move a copy of the state as the batch would, and raise what it would."""
        cdef Py_ssize_t i = 0
        cdef wide time
        if self.measure != BY_TIME:
            state.pushed += batch.size
            if self.measure == BY_COUNT and batch.size:
                accept_time(self, state, state.pushed - 1)
            return 0
        self.read_times(batch, state)
        cdef wide limit = self.machine_limit  # plausible for certain; worked out anew for a time past it
        if self.jump_rule != MACHINE_CLOCK:
            limit = _latest_plausible(self, state.horizon)
        while True:
            i += accept_quiet(self, state, i, batch.size, LONG_AGO, limit + 1)
            if i == batch.size:
                return 0
            time = time_of(self, i)
            state.pushed += 1
            if time < state.closed_end and self.on_late == RAISE:
                raise _late(self, batch, i, state)
            if time > limit:
                limit = _latest_plausible(self, state.horizon)
                if time > limit and (state.horizon != LONG_AGO or self.jump_rule == MACHINE_CLOCK):
                    raise refuse(batch, i, self.column, _why_implausible(self, state))
            if is_accepted(self, state, time):
                accept_time(self, state, time)
            i += 1

    cdef int append_time(self, Cells cells, wide ticks) except -1:
        """Window bounds all get one type where one holds them."""
        cdef wide grain = 1 if self.measure == BY_COUNT else 1000 if self.dated else TICKS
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
        cdef wide end = self.offset + self.slide * step
        if self.measure == BY_COUNT and end > pushed:
            return pushed
        return end

    cdef bint has_bounds(self, int64_t step) noexcept:
        """False without a window, and before the first one closes."""
        return self.measure != NO_WINDOW and step != (0 if self.measure == BY_COUNT else NO_STEP)

    cdef tuple bounds(self, int64_t step, int64_t pushed):
        if not self.has_bounds(step):
            return None, None
        if self.measure == BY_COUNT:
            return <int64_t>(self.slide * step - self.size), <int64_t>self.end_of(step, pushed)
        cdef Cells cells = new_cells()
        self.append_time(cells, self.offset + self.slide * step - self.size)
        self.append_time(cells, self.end_of(step, pushed))
        return value_at(cells, 0), value_at(cells, 1)


cdef wide _latest_plausible(Clock clock, wide greatest) except? -1:
    """The latest time that the next row may have, given the greatest time accepted or advanced to."""
    if clock.jump_rule == ANY_JUMP:
        return -LONG_AGO
    if clock.jump_rule == MACHINE_CLOCK:
        clock.machine_limit = <wide>time_ns() * clock.ticks_a_second // 1_000_000_000 + clock.max_jump
        if greatest <= clock.machine_limit:
            return clock.machine_limit
        # Only `advance` takes a stream past that limit. It then keeps its own time.
    return greatest + clock.max_jump


cdef str _why_implausible(Clock clock, const ClockState* state):
    advice = "If the gap is real, call advance() first, or give the window a greater max_jump=, or None for no limit"
    if clock.jump_rule == MACHINE_CLOCK and state.horizon <= clock.machine_limit:
        return f"is more than a day ahead of this machine's clock; check its year and its unit. {advice}"
    gap = {GIVEN_JUMP: "max_jump", SIZES_JUMP: "a million window sizes", MACHINE_CLOCK: "a day"}[clock.jump_rule]
    return f"is more than {gap} past the greatest time so far, {_shown(clock, state.horizon, state)}. {advice}"


cdef object _shown(Clock clock, wide ticks, const ClockState* state):
    """A time for a message about a batch that is being planned."""
    cdef Family family = clock.state.family
    clock.state.family = state.family  # a first batch's zone is not yet the clock's
    try:
        return clock.time_at(ticks)
    finally:
        clock.state.family = family


cdef bint _borrow_words(Clock clock, Cells cells, Py_ssize_t size, ClockState* state) except -1:
    """Read a column of whole numbers or date-times where it lies, if all of them are good times."""
    cdef Py_ssize_t block, rows = 1 << clock.block_bits
    if cells is None or not cells.tags.empty() or cells.tag == OBJECT_TAG:
        return False
    cdef Kind kind = kinds[cells.tag]
    clock.scale = TICKS if kind.family == INTEGER else kind.nanoseconds
    if clock.scale == 0:
        return False
    cdef Span span, whole = _span_of(cells.words + size - rows, rows, clock.scale)
    for block in range(<Py_ssize_t>clock.spans.size()):
        span = clock.spans[block] = _span_of(cells.words + block * rows, rows, clock.scale)
        whole = Span(min(whole.least, span.least), max(whole.greatest, span.greatest))
    if whole.least < clock.earliest or whole.least == <wide>NOT_A_TIME * clock.scale or whole.greatest > clock.latest:
        return False
    cdef Reading first
    cdef wide ticks
    read_cell(cells, 0, &first)
    if _to_ticks(clock, &first, state, &ticks):
        clock.words = cells.words
    return clock.words != NULL


cdef inline Span _span_of(const int64_t* words, Py_ssize_t count, int64_t scale) noexcept:
    cdef int64_t least = words[0], greatest = words[0]
    cdef Py_ssize_t i
    for i in range(count):
        least, greatest = min(least, words[i]), max(greatest, words[i])
    return Span(<wide>least * scale, <wide>greatest * scale)


cdef int _convert_times(Clock clock, Cells cells, Table batch, ClockState* state) except -1:
    cdef Py_ssize_t i, block, rows = 1 << clock.block_bits
    cdef Reading reading
    cdef Span span
    clock.times.resize(batch.size)
    for i in range(batch.size):
        reading.family = MISSING
        if cells is not None:
            read_cell(cells, i, &reading)
        if reading.family == TEXT and clock.dated:
            read_iso_text(cells.objects[i], &reading)
        if not _to_ticks(clock, &reading, state, &clock.times[i]):
            raise refuse(batch, i, clock.column, _problem(clock, &reading, state))
    for block in range(<Py_ssize_t>clock.spans.size()):
        span = Span(-LONG_AGO, LONG_AGO)
        for i in range(block * rows, (block + 1) * rows):
            span = Span(min(span.least, clock.times[i]), max(span.greatest, clock.times[i]))
        clock.spans[block] = span
    return 0


cdef inline bint _to_ticks(Clock clock, const Reading* reading, ClockState* state, wide* ticks) noexcept:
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
        if fabs(whole) < 2.0**62:
            ticks[0] += <wide><int64_t>whole * TICKS
        else:
            ticks[0] += <wide>whole * TICKS
    else:
        return False
    if not clock.earliest <= ticks[0] <= clock.latest:
        return False
    state.family = reading.family if clock.dated else INTEGER
    return True


cdef str _problem(Clock clock, const Reading* reading, const ClockState* state):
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


cdef object _late(Clock clock, Table batch, Py_ssize_t row, const ClockState* state):
    end, set_at = _shown(clock, state.closed_end, state), _shown(clock, state.setter_time, state)
    advice = LATE_ADVICE if state.setter < 0 else clock.late_advice(time_of(clock, row), state.closed_end)
    if state.setter < 0:
        cause = f"advance({set_at})"
    elif state.setter >= clock.state.pushed:
        cause = f"row {state.setter - clock.state.pushed} of this batch, at {set_at}"
    else:
        cause = f"the row with _seq {state.setter}, at {set_at}"
    error = refuse(batch, row, clock.column, f"is late: the window that ends at {end} was closed by {cause}. {advice}")
    return LateRowError(str(error), row, clock.column)
