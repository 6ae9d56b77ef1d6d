"""Turns rows, deletions and the clock into steps of arrivals and departures.

A row waits until the first window that covers it closes, and is then live until it expires, is replaced or is
deleted. Each slot's state and stamp are the truth; wherever an allocation can fail, the schedules and key tables can be
rebuilt from them.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.algorithm cimport sort, unique
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.window.clock cimport (
    ADMIT, BY_COUNT, BY_TIME, NO_WINDOW, Clock, ClockState, Pane, accept_quiet, accept_time, is_accepted, is_quiet, locate,
    time_of,
)
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.window.keyed cimport (
    chain,
    chain_waiting,
    depart_early,
    drop_waiting,
    look_ahead,
    rows_of,
    take_key,
    turn_over_keys,
    widen_to_keys,
)
from thsub_engine._core.util.slot_ranges cimport Piece, all_equal, before, fill, next_piece, sort_by
from thsub_engine._core.table.scalars cimport wide
from thsub_engine._core.window.expiry_queue cimport ExpiryQueue, first_stamp
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.store.store cimport ARRIVING, EXTRA_STEP, LIVE, PHASE, RETIRED, WAITING, Store, free_count
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NEVER, NO_SLOT, code_t, slot_t


@cython.final
cdef class Timeline:
    def __init__(self, Store store not None, Clock clock not None, CodeColumn keys):
        self.store, self.clock, self.keys, self.now = store, clock, keys, clock.state.closed
        self.one_expiry = clock.measure == NO_WINDOW
        self.waiting, self.live = ExpiryQueue(store), ExpiryQueue(store)
        if keys is not None:
            self.waiting.spots = self.live.spots = &self.spots

    cdef int make_room(self, Py_ssize_t count) except -1:
        """For `count` rows that the store has just written."""
        cdef size_t capacity = self.store.facts.capacity
        _reserve(self.retired, count)
        if self.keys is None:
            return 0
        self.by_key.resize(self.keys.dictionary.entries.size(), KeyRows(NO_SLOT, NO_SLOT))
        self.spots.resize(capacity)
        if self.clock.measure != NO_WINDOW:
            self.links.resize(capacity)
        if self.clock.measure == BY_TIME:
            self.times.resize(capacity)
        return 0

    cdef Py_ssize_t admit(self, const slot_t* slots, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        """Take rows from `start` in the batch, and none after one that closes a window. Returns how many."""
        if self.clock.measure == BY_COUNT:
            return _admit_counted(self, slots, count)
        locate(self.clock, time_of(self.clock, start), &self.pane)
        if is_quiet(self.clock, &self.clock.state, start, start + count, self.pane.low, self.pane.high):
            return _admit_quiet(self, slots, start, count)
        return _admit_timed(self, slots, start, count)

    cdef int place(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Without a window, rows join the step that is being made."""
        cdef Py_ssize_t i
        cdef slot_t slot, holder
        cdef Piece piece = before(slots)
        _reserve(self.arrivals, count)
        if self.keys is None:
            self.arrivals.insert(self.arrivals.end(), <slot_t*>slots, <slot_t*>slots + count)
            while next_piece(&piece, slots + count):
                fill[uint8_t](self.store.states.data(), piece, LIVE)
            self.held += count
            self.clock.state.pushed += count
            return 0
        _reserve(self.departures, count)
        for i in range(count):
            look_ahead(self, slots, i, count, False)
            slot = slots[i]
            holder = rows_of(self, slot).live
            if holder != NO_SLOT and self.store.same_row(holder, slot):
                self.retired.push_back(slot)
            else:
                self.held += 1
                take_key(self, slot, holder)
            self.clock.state.pushed += 1
        return 0

    cdef int delete(self, vector[code_t]& codes, bint spare_waiting) except -1:
        cdef KeyRows* rows
        cdef code_t code
        _reserve(self.departures, codes.size())
        for code in codes:
            if <size_t>code >= self.by_key.size():
                continue
            rows = &self.by_key[code]
            while rows.waiting != NO_SLOT and not spare_waiting:
                _reserve(self.retired, 1)
                drop_waiting(self, rows.waiting)
            if rows.live != NO_SLOT:
                depart_early(self, rows.live)
                rows.live = NO_SLOT
        return 0

    cdef int next_step(self) except -1 nogil:
        """Make the next closed window in which a row moves, if there is one."""
        cdef int64_t step = min(first_stamp(self.waiting), first_stamp(self.live))
        if self.now >= self.clock.state.closed or step > self.clock.state.closed:
            self.now = self.clock.state.closed
            return False
        step = max(step, self.now + 1)
        cdef bint in_order = self.waiting.strays.empty()
        self.is_gathering = True
        self.waiting.take(step, self.arrivals)
        self.live.take(step, self.departures)
        if self.keys is not None:
            _reserve(self.departures, self.arrivals.size())
            _reserve(self.retired, self.arrivals.size())
            _reserve(self.due, self.arrivals.size())
        self.is_gathering = False
        self.now = step
        self.one_expiry = self.keys is None and in_order and _are_one_pane(self.store, self.arrivals)
        if self.keys is None:
            _turn_over(self)
        else:
            turn_over_keys(self)
        if self.one_expiry:
            self.live.push_alike(self.arrivals.data(), self.arrivals.size())
        else:
            self.live.push(self.arrivals.data(), self.arrivals.size())
        return True

    cdef int finish_step(self) except -1 nogil:
        cdef uint8_t* states = self.store.states.data()
        cdef slot_t slot
        if self.departures.size() == 1:
            self.retired.push_back(self.departures[0])
        else:
            self.retired.insert(self.retired.end(), self.departures.begin(), self.departures.end())
        if self.keys is not None:
            for slot in self.arrivals:
                states[slot] &= ~ARRIVING
        clear_and_cap(self.arrivals, KEPT_SCRATCH)
        clear_and_cap(self.departures, KEPT_SCRATCH)
        return 0

    cdef int live_rows(self, vector[slot_t]& slots) except -1 nogil:
        """In order of expiry, or nearly."""
        if self.clock.measure == NO_WINDOW:
            return self.store.slots_in(LIVE, LIVE, slots)
        return self.live.peek(NEVER, slots)

    cdef Py_ssize_t held_after(self, Table batch, const ClockState* state, vector[code_t]& deleted) except -1:
        """How many rows will be held once a planned batch is in. It costs what the batch would move."""
        cdef vector[slot_t] moved
        cdef vector[pair[int64_t, int64_t]] kept    # a key keeps one live row, and one for each step to come
        cdef Py_ssize_t i
        cdef slot_t slot
        cdef Pane pane = Pane(0, 0, 0, False)
        cdef int64_t expiry = NEVER, owner
        self.waiting.peek(state.closed, moved)
        self.live.peek(state.closed, moved)
        if self.keys is not None:
            widen_to_keys(self, moved, deleted)
        gone = set(deleted)
        for slot in moved:
            owner = slot if self.keys is None else self.keys.codes[slot]
            if expiry_of(self, slot) > state.closed and owner not in gone:
                pane.step = self.store.stamps[slot] if self.store.states[slot] & PHASE == WAITING else state.closed
                kept.push_back(pair[int64_t, int64_t](owner, max(pane.step, state.closed)))
        cdef ClockState moving = self.clock.state
        pane.step = 0
        for i in range(batch.size):
            if self.clock.measure != NO_WINDOW:
                if not _simulate(self.clock, &moving, i, &pane):
                    continue
                expiry = pane.step + self.clock.lifetime + pane.lingers
            if expiry > state.closed:
                owner = -1 - i if self.keys is None else self.keys.staged[i]
                kept.push_back(pair[int64_t, int64_t](owner, max(pane.step, state.closed)))
        sort(kept.begin(), kept.end())
        return self.held - moved.size() + (unique(kept.begin(), kept.end()) - kept.begin())

    cdef int restore(self, slot_t slot, Py_ssize_t row, bint waiting) except -1:
        """Stamp a row of a checkpoint, whose times the clock has read. `rebuild` must follow."""
        if self.clock.measure == NO_WINDOW:
            self.store.states[slot] = LIVE
            return 0
        cdef wide time = self.store.seqs[slot]
        if self.clock.measure == BY_TIME:
            time = time_of(self.clock, row)
            if self.keys is not None:
                self.times[slot] = time
        locate(self.clock, time, &self.pane)
        self.store.stamps[slot], self.store.states[slot] = self.pane.step, WAITING | EXTRA_STEP * self.pane.lingers
        if expiry_of(self, slot) <= self.clock.state.closed + waiting:
            raise ValueError("a row has expired")
        if not waiting:
            self.store.stamps[slot], self.store.states[slot] = expiry_of(self, slot), LIVE
        return 0

    cdef int rebuild(self) except -1:
        """Make all else again from the slots' states and stamps."""
        cdef vector[slot_t] waiting, live
        cdef slot_t slot
        self.make_room(0)
        if self.is_gathering:
            self.arrivals.clear()
            self.departures.clear()
            self.is_gathering = False
        self.store.slots_in(LIVE, LIVE, live)
        self.retired.clear()
        if <Py_ssize_t>live.size() + free_count(self.store) < self.store.facts.capacity:
            self.store.slots_in(WAITING, WAITING, waiting)
            self.store.slots_in(RETIRED, RETIRED, self.retired)
        _leave_out(self.retired, self.departures)
        self.held = waiting.size() + live.size()
        self.waiting.clear()
        self.live.clear()
        if self.clock.measure != NO_WINDOW:
            _reschedule(self.store, self.waiting, waiting)
            _reschedule(self.store, self.live, live)
        if self.keys is not None:
            self.by_key.clear()
            self.make_room(0)
            for slot in waiting:
                chain(self, slot)
            for slot in live:
                if rows_of(self, slot).live != NO_SLOT:
                    raise ValueError("two rows of one window have the same key")
                rows_of(self, slot).live = slot
        return 0


cdef inline int _reserve(vector[slot_t]& slots, size_t more) except -1 nogil:
    if slots.size() + more > slots.capacity():
        slots.reserve(2 * slots.size() + more)
    return 0


cdef int _leave_out(vector[slot_t]& slots, vector[slot_t]& others) except -1:
    unwanted = set(others)
    kept = [slot for slot in slots if slot not in unwanted]
    slots.clear()
    for slot in kept:
        slots.push_back(slot)
    return 0


cdef int _reschedule(Store store, ExpiryQueue schedule, vector[slot_t]& slots) except -1:
    sort_by(store.seqs.data(), slots)
    sort_by(store.stamps.data(), slots)
    return schedule.push(slots.data(), slots.size())


cdef inline void _stamp(
    Store store, const slot_t* slots, Py_ssize_t count, int64_t stamp, uint8_t state
) noexcept nogil:
    cdef Piece piece = before(slots)
    while next_piece(&piece, slots + count):
        fill[int64_t](store.stamps.data(), piece, stamp)
        fill[uint8_t](store.states.data(), piece, state)


cdef Py_ssize_t _admit_counted(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef ClockState* state = &timeline.clock.state
    locate(timeline.clock, state.pushed, &timeline.pane)
    if timeline.pane.high - state.pushed < count:
        count = timeline.pane.high - state.pushed
    state.pushed += count
    accept_time(timeline.clock, state, state.pushed - 1)
    _enqueue_pane(timeline, slots, count)
    return count


cdef Py_ssize_t _admit_quiet(
    Timeline timeline, const slot_t* slots, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    cdef ClockState* state = &timeline.clock.state
    cdef Py_ssize_t i
    count = accept_quiet(timeline.clock, state, start, start + count, timeline.pane.low, timeline.pane.high)
    if timeline.keys is not None:
        for i in range(count):
            timeline.times[slots[i]] = time_of(timeline.clock, start + i)
    _enqueue_pane(timeline, slots, count)
    return count


cdef Py_ssize_t _admit_timed(
    Timeline timeline, const slot_t* slots, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    """Row by row, until a quiet block starts."""
    cdef ClockState* state = &timeline.clock.state
    cdef Pane* pane = &timeline.pane
    cdef Py_ssize_t i
    cdef bint joins = True
    cdef wide time
    for i in range(count):
        time = time_of(timeline.clock, start + i)
        locate(timeline.clock, time, pane)
        if time < state.closed_end:
            timeline.late.push_back(slots[i])
            joins = _joins_late(timeline.clock, state, pane)
            if is_accepted(timeline.clock, state, time):
                accept_time(timeline.clock, state, time)
        state.pushed += 1
        if not joins:
            _enqueue(timeline, slots, i)
            timeline.retired.push_back(slots[i])
            return i + 1
        timeline.store.stamps[slots[i]] = pane.step
        timeline.store.states[slots[i]] = WAITING | EXTRA_STEP * pane.lingers
        if timeline.keys is not None:
            timeline.times[slots[i]] = time
        if accept_time(timeline.clock, state, time) or is_quiet(
            timeline.clock, state, start + i + 1, start + count, pane.low, pane.high
        ):
            count = i + 1
            break
    _enqueue(timeline, slots, count)
    return count


cdef inline bint _joins_late(Clock clock, const ClockState* state, const Pane* pane) noexcept nogil:
    return clock.on_late == ADMIT and pane.step + clock.lifetime + pane.lingers > state.closed + 1


cdef bint _simulate(Clock clock, ClockState* state, Py_ssize_t row, Pane* pane) noexcept:
    """Move a copy of the state past one row of the batch, and say whether the row will be held."""
    cdef wide time = state.pushed
    if clock.measure == BY_TIME:
        time = time_of(clock, row)
    state.pushed += 1
    locate(clock, time, pane)
    cdef bint joins = time >= state.closed_end or _joins_late(clock, state, pane)
    if is_accepted(clock, state, time):
        accept_time(clock, state, time)
    return joins


cdef inline int _enqueue(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    timeline.waiting.push(slots, count)
    return _count_in(timeline, slots, count)


cdef inline int _enqueue_pane(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """Stamp and enqueue rows of the timeline's pane."""
    _stamp(timeline.store, slots, count, timeline.pane.step, WAITING | EXTRA_STEP * timeline.pane.lingers)
    timeline.waiting.push_alike(slots, count)
    return _count_in(timeline, slots, count)


cdef inline int _count_in(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    timeline.held += count
    if timeline.keys is None:
        return 0
    _reserve(timeline.retired, count)
    chain_waiting(timeline, slots, count)
    return 0


cdef inline bint _are_one_pane(Store store, vector[slot_t]& slots) noexcept nogil:
    """For waiting rows in order of their stamps."""
    if slots.empty() or store.stamps[slots[0]] != store.stamps[slots.back()]:
        return False
    return all_equal[uint8_t](store.states.data(), slots.data(), slots.size())


cdef inline void _turn_over(Timeline timeline) noexcept nogil:
    cdef const slot_t* slots = timeline.departures.data()
    cdef Piece piece = before(slots)
    cdef slot_t slot
    while next_piece(&piece, slots + timeline.departures.size()):
        fill[uint8_t](timeline.store.states.data(), piece, RETIRED)
    timeline.held -= timeline.departures.size()
    if timeline.one_expiry:
        slots = timeline.arrivals.data()
        _stamp(timeline.store, slots, timeline.arrivals.size(), expiry_of(timeline, slots[0]), LIVE)
        return
    for slot in timeline.arrivals:
        timeline.store.stamps[slot] = expiry_of(timeline, slot)
        timeline.store.states[slot] = LIVE
