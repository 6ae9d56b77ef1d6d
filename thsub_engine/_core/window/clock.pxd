# Windows are numbered by step: window s ends at `offset + s * slide`. Times and durations are in ticks, which are
# nanoseconds for date-times and millionths for numbers. In a count window a row's time is its `_seq`.

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.scalars cimport Family, floor_divide, wide
from thsub_engine._core.table.table cimport Table

cdef extern from "<cstdint>":
    const int64_t NO_STEP "INT64_MIN"

cdef enum Measure:
    NO_WINDOW, BY_COUNT, BY_TIME

cdef enum OnLate:
    RAISE, ADMIT, SKIP

# What makes a row's time implausible: being more than `max_jump` ahead of what.
cdef enum JumpRule:
    ANY_JUMP        # nothing does
    GIVEN_JUMP      # the greatest time
    SIZES_JUMP      # the same, with the default `max_jump` for plain numbers
    MACHINE_CLOCK   # the machine's clock, which is the default for real times


# All that changes in a clock. A push is first tried on a copy.
cdef struct ClockState:
    int64_t pushed          # rows so far
    int64_t closed          # the step of the last closed window, or NO_STEP
    wide closed_end         # that window's end; a row before it is late
    wide next_close         # a row at or past this time closes a window
    wide greatest_row_time  # of the rows accepted
    wide greatest_time      # accepted or advanced to
    int64_t closed_by_seq   # the row that closed the last window, or -1 for `advance`
    wide closed_by_time
    Family family           # of the times so far; MISSING before the first


# A range of times whose rows are all in the same windows. A slide has two panes, or one if it divides the size.
cdef struct Pane:
    wide low, high          # `high` is not included
    int64_t entry           # the first step that covers them
    bint has_extra_step     # they are in `lifetime + 1` windows, not `lifetime`


cdef struct TimeBounds:
    wide least, greatest


@cython.final
cdef class Clock:
    cdef Measure measure
    cdef wide size, slide, offset, lateness, max_jump
    cdef int64_t lifetime           # size // slide
    cdef wide earliest, latest      # a time beyond these would overflow a step
    cdef OnLate on_late
    cdef JumpRule jump_rule
    cdef int64_t ticks_a_second     # 0 for plain numbers
    cdef wide machine_limit         # `max_jump` ahead of the machine's clock, when that was last read
    cdef readonly str column        # of the times
    cdef bint dated                 # times are date-times
    cdef ClockState state

    # The times of the batch that is being pushed; see `time_of`.
    cdef const int64_t* words       # the batch's own column, or NULL
    cdef int64_t scale              # ticks in one unit of `words`
    cdef vector[wide] times         # converted, if `words` is NULL
    cdef vector[TimeBounds] blocks  # of each whole block of rows
    cdef int block_bits             # a block has 2^block_bits rows

    cdef int plan(self, Table batch, ClockState* state) except -1
    cdef int advance(self, time) except -1
    cdef bint finish(self) noexcept
    cdef void close_through(self, ClockState* state, wide watermark) noexcept nogil
    cdef int read_times(self, Table batch, ClockState* state) except -1
    cdef void forget_times(self) noexcept
    cdef wide ticks_of(self, time, ClockState* state) except? -1
    cdef int append_time(self, Cells cells, wide ticks) except -1
    cdef wide end_of(self, int64_t step, int64_t pushed) noexcept
    cdef bint has_bounds(self, int64_t step) noexcept
    cdef tuple bounds(self, int64_t step, int64_t pushed)


cdef inline wide window_end(Clock clock, wide step) noexcept nogil:
    return clock.offset + step * clock.slide


cdef inline wide last_step_by(Clock clock, wide time) noexcept nogil:
    """The last step whose window ends at or before `time`."""
    if clock.state.closed == NO_STEP:
        return floor_divide(time - clock.offset, clock.slide)
    # Counted from the last closed window, most times need no division, or one in 64 bits: 1.1x at a slide of one row.
    cdef wide since = time - clock.state.closed_end
    if 0 <= since < 2 * clock.slide:
        return clock.state.closed + (since >= clock.slide)
    return clock.state.closed + floor_divide(since, clock.slide)


cdef inline wide watermark_of(Clock clock, wide time) noexcept nogil:
    """The watermark that a row at `time` sets: each window that ends at or before it closes."""
    return time - clock.lateness


cdef inline wide closing_time(Clock clock, wide end) noexcept nogil:
    """The reverse: the least time of a row that closes the window with this end."""
    return end + clock.lateness


cdef inline int64_t expiry_from(Clock clock, int64_t entry, bint has_extra_step) noexcept nogil:
    """A row's expiry: the first step after its entry that no longer covers it."""
    return entry + clock.lifetime + has_extra_step


cdef inline void find_pane(Clock clock, wide time, Pane* pane) noexcept nogil:
    """Change `pane` to the one that holds `time`."""
    if pane.low <= time < pane.high:  # 1.1x with 20 rows to a slide
        return
    pane.entry = last_step_by(clock, time) + 1
    cdef wide end = window_end(clock, pane.entry)
    cdef wide extra_start = end + clock.slide * clock.lifetime - clock.size  # of window `entry + lifetime`
    pane.has_extra_step = time >= extra_start
    pane.low = extra_start if pane.has_extra_step else end - clock.slide
    pane.high = end if pane.has_extra_step else extra_start


cdef inline wide time_of(Clock clock, Py_ssize_t row) noexcept nogil:
    """The time of a row of the batch."""
    return <wide>clock.words[row] * clock.scale if clock.words != NULL else clock.times[row]


cdef inline bint accept_time(Clock clock, ClockState* state, wide time) noexcept nogil:
    """Move the clock for the row just pushed, and say whether that closed a window. A skipped row moves nothing."""
    if time <= state.greatest_row_time or (time < state.closed_end and clock.on_late != ADMIT):
        return False
    state.greatest_row_time = time
    if time > state.greatest_time:
        state.greatest_time = time
    if time < state.next_close:
        return False
    state.closed_by_seq = state.pushed - 1
    state.closed_by_time = time
    clock.close_through(state, watermark_of(clock, time))
    return True


cdef inline bint can_accept_block(
    Clock clock, const ClockState* state, Py_ssize_t row, Py_ssize_t stop, wide low, wide high
) noexcept nogil:
    """Whether a whole block starts at `row`, with times in [low, high), none of which is late or closes a window."""
    cdef Py_ssize_t block = 1 << clock.block_bits
    if row & (block - 1) or row + block > stop:
        return False
    cdef const TimeBounds* times = &clock.blocks[row >> clock.block_bits]
    return times.least >= max(low, state.closed_end) and times.greatest < min(high, state.next_close)


cdef inline Py_ssize_t accept_blocks(
    Clock clock, ClockState* state, Py_ssize_t start, Py_ssize_t stop, wide low, wide high
) noexcept nogil:
    """Move the clock past such blocks from `start` on, and return how many rows that is. 1.6x on ordered batches."""
    cdef Py_ssize_t row = start
    while can_accept_block(clock, state, row, stop, low, high):
        accept_time(clock, state, clock.blocks[row >> clock.block_bits].greatest)
        row += 1 << clock.block_bits
    state.pushed += row - start
    return row - start
