"""`Placement`: decides which of an `AsyncEngine`'s calls are quick enough to run on the event loop.

The way to the engine's thread and back takes as long as some dozens of rows. So a call with a few rows stays on the
loop, unless it may start work in proportion to all the rows held, or such calls have lately been slow.
"""

import dataclasses
from time import perf_counter, thread_time

from thsub_engine._core import limits
from thsub_engine._core.errors import ThsubError

cimport cython

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.table.records cimport as_dict
from thsub_engine._core.window.clock cimport BY_COUNT, BY_TIME, Clock, ClockState

cdef double SLOW = 1e-3  # seconds

cdef enum:
    SMALL_ENGINE = 2000         # rows times queries, with which no call takes long
    SMALL_SLIDE = 256           # rows
    MOST_DOMINANCE_ROWS = 20_000  # with more, a row that leaves a skyline can take long to replace
    FIRST_TRIAL = 8             # quick calls on the thread that must follow a slow one; it doubles if they recur
    LONGEST_TRIAL = 4096
    MOST_CALLS_A_TURN = 32      # on the loop, before other tasks get a turn


@cython.final
cdef class Placement:
    cdef Pipeline pipeline
    cdef tuple columns          # the declared ones, or None
    cdef object queries
    cdef dict types             # by column: those of the values that have been asked about
    cdef bint has_dominance     # some query is, or has been, a skyline or the like
    cdef bint is_untried        # no call has shown yet what the present queries cost
    cdef Py_ssize_t trial
    cdef Py_ssize_t quick_needed  # on the thread, before calls return to the loop
    cdef Py_ssize_t quick_run   # since the last slow call on the loop
    cdef Py_ssize_t turn_calls  # on the loop since other tasks last had a turn
    cdef double turn_seconds
    cdef double turn_start      # in the processor time of the loop's thread
    cdef bint was_delayed       # the last call on the loop took long by the wall clock

    def __init__(self, Pipeline pipeline not None, tuple columns, queries):
        self.pipeline, self.columns, self.queries, self.types, self.trial = pipeline, columns, queries, {}, FIRST_TRIAL

    def note_queries(self, bint has_dominance):
        """Say that queries have been subscribed."""
        self.has_dominance |= has_dominance
        self.is_untried = True

    def is_small(self):
        """Whether even a call that reads every row would be quick."""
        return _is_idle(self) and _is_small(self, 0)

    def suits_loop(self, rows):
        """Whether a call that pushes these few rows, if any, is expected to be quick."""
        cdef bint is_small = _is_small(self, len(rows))
        if not _is_idle(self) or not _is_routine(self, rows, is_small) or self.quick_needed:
            return False
        if is_small:
            return True
        return not (self.is_untried or (self.has_dominance and self.pipeline.timeline.held > MOST_DOMINANCE_ROWS))

    def call_on_loop(self, call, tuple arguments not None):
        """Make a call that `suits_loop`, and note its time."""
        if not self.turn_calls:
            self.turn_start = thread_time()
        cdef double start = perf_counter()
        result = call(*arguments)
        cdef double seconds = perf_counter() - start
        self.turn_calls += 1
        self.turn_seconds += seconds
        self.quick_run += 1
        # A busy machine delays a quick call now and then. Heeding that would halve the speed there.
        if seconds >= SLOW and (self.was_delayed or thread_time() - self.turn_start >= SLOW):
            self.trial = FIRST_TRIAL if self.quick_run > 2 * LONGEST_TRIAL else min(2 * self.trial, LONGEST_TRIAL)
            self.quick_needed, self.quick_run = self.trial, 0
        self.was_delayed = seconds >= SLOW
        return result

    def call_on_thread(self, call):
        """Make a change with few rows that did not suit the loop, and note its time."""
        cdef double start = perf_counter()
        result = call()
        if perf_counter() - start < SLOW:
            self.is_untried = False
            self.quick_needed -= self.quick_needed > 0
        elif self.quick_needed or self.is_untried:  # any other was expected to be slow
            self.quick_needed = self.trial
        return result

    def ends_turn(self, bint has_woken_tasks):
        """Whether other tasks should run now. If so, a new turn starts."""
        if not (has_woken_tasks or self.turn_calls >= MOST_CALLS_A_TURN or self.turn_seconds >= SLOW):
            return False
        self.turn_calls, self.turn_seconds = 0, 0
        return True


cdef inline bint _is_idle(Placement placement) noexcept:
    """False if a call would first wait for another, or finish one that was cut short."""
    return not (placement.pipeline.lock.owner or placement.pipeline.is_cut_short)


cdef inline bint _is_small(Placement placement, Py_ssize_t more_rows) except -1:
    return (placement.pipeline.timeline.held + more_rows) * max(len(placement.queries), 1) <= SMALL_ENGINE


cdef bint _is_routine(Placement placement, rows, bint is_small) except -1:
    """Whether these rows close no large window, and bring no new column or type, which has queries planned again.

    In a small engine it only matters that they are plain rows, since reading others runs the caller's code.
    """
    cdef Clock clock = placement.pipeline.clock
    cdef bint is_routine = True
    for row in rows:
        if type(row) is not dict and not (isinstance(row, (tuple, list)) or dataclasses.is_dataclass(row)):
            return False
        try:
            fields = row if type(row) is dict else as_dict(row, 0, placement.columns)
            is_routine &= _has_known_types(placement, fields) and (is_small or not _closes_by_time(clock, fields))
        except (ThsubError, AttributeError):  # the call will say what is wrong
            return False
    if clock.measure == BY_COUNT and clock.slide > SMALL_SLIDE:
        is_routine &= clock.state.pushed + len(rows) <= clock.state.next_close
    return is_small or is_routine


cdef bint _has_known_types(Placement placement, dict row) except -1:
    cdef bint is_known = True
    for name, value in row.items():
        if (known := placement.types.get(name)) is None:
            if len(placement.types) > limits.MAX_KNOWN_COLUMNS:
                placement.types.clear()
            known = placement.types[name] = set()
        if type(value) not in <set>known:
            (<set>known).add(type(value))
            is_known = False
    return is_known


cdef bint _closes_by_time(Clock clock, dict row) except -1:
    cdef ClockState state = clock.state  # a copy, since reading a time notes its kind
    return clock.measure == BY_TIME and clock.ticks_of(row.get(clock.column), &state) >= state.next_close
