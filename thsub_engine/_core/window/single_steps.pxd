# The timeline's short way for a count window that slides by one row, without a key. Each row then makes a step of its
# own, and so never waits. With `RowWriter`'s copying of words, it gains 1.6x on `push_one`.

from libc.stdint cimport int64_t

from thsub_engine._core.store.store cimport LIVE, RETIRED
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.window.clock cimport BY_COUNT, ClockState, accept_time, expiry_from
from thsub_engine._core.window.timeline cimport Timeline


cdef inline bint makes_own_step(Timeline timeline) noexcept:
    """Whether the next row will close the next window, and be its only arrival."""
    return timeline.clock.measure == BY_COUNT and timeline.clock.slide == 1 and timeline.keys is None


cdef inline int begin_own_step(Timeline timeline, slot_t slot) except -1:
    """Do as `admit` and then `next_step` would, for such a row."""
    cdef ClockState* state = &timeline.clock.state
    cdef int64_t step = state.closed + 1
    cdef slot_t departure
    timeline.is_gathering = True
    timeline.arrivals.push_back(slot)
    timeline.live.take(step, timeline.departures)
    timeline.is_gathering = False
    state.pushed += 1
    accept_time(timeline.clock, state, state.pushed - 1)
    timeline.now, timeline.one_expiry = step, True
    for departure in timeline.departures:
        timeline.store.states[departure] = RETIRED
    timeline.held += 1 - timeline.departures.size()
    timeline.store.stamps[slot], timeline.store.states[slot] = expiry_from(timeline.clock, step, False), LIVE
    return timeline.live.push_same_stamp(&slot, 1)
