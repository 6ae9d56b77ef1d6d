cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.scalars cimport Family, floor_divide, wide
from thsub_engine._core.table.table cimport Table

cdef extern from "<cstdint>":
    const int64_t NO_STEP "INT64_MIN"


cdef enum Measure:
    NO_WINDOW
    BY_COUNT    # a row's time is its seq
    BY_TIME


cdef enum OnLate:
    RAISE
    ADMIT
    SKIP


# What makes a row's time implausible.
cdef enum JumpRule:
    ANY_JUMP
    GIVEN_JUMP      # more than `max_jump` past the greatest time
    SIZES_JUMP      # the same, with the default for plain numbers
    MACHINE_CLOCK   # the default for real times: more than `max_jump`, a day, ahead of the machine's clock


# All that moves in a clock. Times are in ticks: nanoseconds, or millionths of a number.
cdef struct ClockState:
    int64_t pushed      # rows so far
    int64_t closed      # the step of the last closed window, whose end is offset + closed * slide; or NO_STEP
    wide closed_end     # a row before this is late
    wide next_close     # a row at or past this closes a window
    wide greatest       # time accepted
    wide horizon        # the greatest time accepted or advanced to
    int64_t setter      # the seq of the row that closed the last window, or -1 for `advance`
    wide setter_time
    Family family       # of the times so far; MISSING before the first


# The times that share a first step and an expiry.
cdef struct Pane:
    wide low
    wide high           # not included
    int64_t step
    bint lingers        # expires after lifetime + 1 steps, not lifetime


cdef struct Span:
    wide least
    wide greatest


@cython.final
cdef class Clock:
    cdef Measure measure
    cdef wide size, slide, offset, lateness
    cdef JumpRule jump_rule
    cdef wide max_jump
    cdef int64_t ticks_a_second # 0 for plain numbers
    cdef wide machine_limit     # a day ahead of the machine's clock, when that was last read
    cdef int64_t lifetime       # size // slide
    cdef wide earliest, latest  # times beyond these would overflow a step
    cdef OnLate on_late
    cdef readonly str column
    cdef bint dated             # times are date-times
    cdef ClockState state

    # The times of the batch being pushed; see `time_of`.
    cdef const int64_t* words   # the batch's own, or NULL
    cdef int64_t scale          # ticks in a word
    cdef vector[wide] times     # without `words`
    cdef vector[Span] spans     # of each whole block of rows
    cdef int block_bits

    cdef int read_times(self, Table batch, ClockState* state) except -1
    cdef int plan(self, Table batch, ClockState* state) except -1
    cdef void forget_times(self) noexcept
    cdef wide ticks_of(self, time, ClockState* state) except? -1
    cdef int append_time(self, Cells cells, wide ticks) except -1
    cdef wide end_of(self, int64_t step, int64_t pushed) noexcept
    cdef bint has_bounds(self, int64_t step) noexcept
    cdef tuple bounds(self, int64_t step, int64_t pushed)
    cdef void close_through(self, ClockState* state, wide time) noexcept nogil


cdef inline wide time_of(Clock clock, Py_ssize_t row) noexcept nogil:
    return <wide>clock.words[row] * clock.scale if clock.words != NULL else clock.times[row]


cdef inline bint is_quiet(
    Clock clock, const ClockState* state, Py_ssize_t row, Py_ssize_t stop, wide low, wide high
) noexcept nogil:
    """Whether a whole block starts at `row`, with times in [low, high), none of which is late or closes a window."""
    cdef Py_ssize_t block = 1 << clock.block_bits
    if row & (block - 1) or row + block > stop:
        return False
    cdef const Span* span = &clock.spans[row >> clock.block_bits]
    return span.least >= max(low, state.closed_end) and span.greatest < min(high, state.next_close)


cdef inline Py_ssize_t accept_quiet(
    Clock clock, ClockState* state, Py_ssize_t start, Py_ssize_t stop, wide low, wide high
) noexcept nogil:
    """Move the state past the quiet blocks from `start` on, and return how many rows that is."""
    cdef Py_ssize_t row = start
    while is_quiet(clock, state, row, stop, low, high):
        accept_time(clock, state, clock.spans[row >> clock.block_bits].greatest)
        row += 1 << clock.block_bits
    state.pushed += row - start
    return row - start


cdef inline void locate(Clock clock, wide time, Pane* pane) noexcept nogil:
    if pane.low <= time < pane.high:
        return
    # Measured from the last closed window, the dividend nearly always fits 64 bits.
    cdef int64_t base = clock.state.closed if clock.state.closed != NO_STEP else 0
    cdef wide origin = clock.offset + clock.slide * base
    cdef wide slides = floor_divide(time - origin, clock.slide)
    cdef wide start = origin + slides * clock.slide
    cdef wide turn = start + clock.slide * (clock.lifetime + 1) - clock.size
    pane.step, pane.lingers = base + slides + 1, time >= turn
    if pane.lingers:
        pane.low = turn
        pane.high = start + clock.slide
    else:
        pane.low = start
        pane.high = turn


cdef inline bint is_accepted(Clock clock, const ClockState* state, wide time) noexcept nogil:
    """Whether a row at this time moves the clock."""
    return time >= state.closed_end or clock.on_late == ADMIT


cdef inline bint accept_time(Clock clock, ClockState* state, wide time) noexcept nogil:
    """Move the clock for the row just pushed, and say whether that closed a window."""
    if time > state.greatest:
        state.greatest = time
        if time > state.horizon:
            state.horizon = time
        if time >= state.next_close:
            state.setter = state.pushed - 1
            state.setter_time = time
            clock.close_through(state, time - clock.lateness)
            return True
    return False
