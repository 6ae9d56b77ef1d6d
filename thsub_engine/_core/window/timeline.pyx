"""Turns rows, deletions and the clock into steps of arrivals and departures.

A row waits until the first window that covers it closes, and is then live until it expires, is replaced or is deleted.
Its stamp is its entry while it waits, and its expiry while it is live. The store's states and stamps are the primary
record: wherever an allocation can fail, the queues and the table of keys can be rebuilt from them.
"""

from sys import getsizeof

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.algorithm cimport sort, unique
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.store cimport ARRIVING, EXTRA_STEP, LIVE, PHASE, RETIRED, WAITING, Store
from thsub_engine._core.table.scalars cimport wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NEVER, NO_SLOT, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece, all_equal, before, fill, next_piece, sort_by
from thsub_engine._core.window.clock cimport (
    ADMIT, BY_COUNT, BY_TIME, NO_WINDOW, Clock, ClockState, Pane, accept_blocks, accept_time, can_accept_block,
    expiry_from, find_pane, time_of,
)
from thsub_engine._core.window.expiry_queue cimport ExpiryQueue, first_stamp
from thsub_engine._core.window.keyed cimport (
    all_rows_of_keys, apply_keyed_step, chain, chain_waiting, depart_early, drop_waiting, prefetch_keys, rows_of, upsert
)


@cython.final
cdef class Timeline:
    def __init__(self, Store store not None, Clock clock not None, CodeColumn keys):
        self.store, self.clock, self.keys, self.now = store, clock, keys, clock.state.closed
        self.one_expiry = clock.measure == NO_WINDOW
        self.waiting, self.live = ExpiryQueue(store), ExpiryQueue(store)
        if keys is not None:
            self.waiting.positions = self.live.positions = &self.positions

    def __sizeof__(self):
        lists = bytes_of(self.arrivals, self.departures, self.retired, self.late, self.entering)
        tables = bytes_of(self.by_key, self.links, self.positions, self.times, self.has_expired)
        return object.__sizeof__(self) + lists + tables + getsizeof(self.waiting) + getsizeof(self.live)

    cdef int make_room(self, Py_ssize_t count) except -1:
        """Grow the lists and tables for `count` rows that the store has just written."""
        cdef size_t capacity = self.store.facts.capacity
        reserve_slots(self.retired, count)
        if self.keys is None:
            return 0
        self.by_key.resize(self.keys.dictionary.entries.size(), KeyRows(NO_SLOT, NO_SLOT))
        self.positions.resize(capacity)
        if self.clock.measure != NO_WINDOW:
            self.links.resize(capacity)
        if self.clock.measure == BY_TIME:
            self.times.resize(capacity)
        return 0

    cdef Py_ssize_t admit(self, const slot_t* slots, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        """Make some rows wait, from row `start` of the batch, and return how many. Only the last may close a window."""
        if self.clock.measure == BY_COUNT:
            return _admit_counted(self, slots, count)
        find_pane(self.clock, time_of(self.clock, start), &self.pane)
        if can_accept_block(self.clock, &self.clock.state, start, start + count, self.pane.low, self.pane.high):
            return _admit_blocks(self, slots, start, count)
        return _admit_rows(self, slots, start, count)

    cdef int admit_unwindowed(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Add rows to the current step, in an engine without a window."""
        cdef Py_ssize_t i
        cdef slot_t slot, holder
        cdef Piece piece = before(slots)
        reserve_slots(self.arrivals, count)
        if self.keys is None:
            self.arrivals.insert(self.arrivals.end(), <slot_t*>slots, <slot_t*>slots + count)
            while next_piece(&piece, slots + count):
                fill[uint8_t](self.store.states.data(), piece, LIVE)
            self.held += count
            self.clock.state.pushed += count
            return 0
        reserve_slots(self.departures, count)
        for i in range(count):
            prefetch_keys(self, slots, i, count, False)
            slot = slots[i]
            holder = rows_of(self, slot).live
            if holder != NO_SLOT and self.store.same_row(holder, slot):
                self.retired.push_back(slot)
            else:
                self.held += 1
                upsert(self, slot, holder)
            self.clock.state.pushed += 1
        return 0

    cdef int delete(self, vector[code_t]& codes, bint keep_waiting) except -1:
        """Add these keys' live rows to the current step's departures, and drop their waiting rows."""
        cdef KeyRows* rows
        cdef code_t code
        reserve_slots(self.departures, codes.size())
        for code in codes:
            if <size_t>code >= self.by_key.size():
                continue
            rows = &self.by_key[code]
            while rows.waiting != NO_SLOT and not keep_waiting:
                reserve_slots(self.retired, 1)
                drop_waiting(self, rows.waiting)
            if rows.live != NO_SLOT:
                depart_early(self, rows.live)
                rows.live = NO_SLOT
        return 0

    cdef int next_step(self) except -1 nogil:
        """Begin the step of the next closed window in which a row enters or leaves; False if there is none."""
        cdef int64_t step = min(first_stamp(self.waiting), first_stamp(self.live))
        if self.now >= self.clock.state.closed or step > self.clock.state.closed:
            self.now = self.clock.state.closed
            return False
        step = max(step, self.now + 1)  # a late row's entry has passed
        cdef bint in_order = self.waiting.out_of_order.empty()
        self.is_gathering = True
        self.waiting.take(step, self.arrivals)
        self.live.take(step, self.departures)
        if self.keys is not None:
            reserve_slots(self.departures, self.arrivals.size())
            reserve_slots(self.retired, self.arrivals.size())
            reserve_slots(self.entering, self.arrivals.size())
        self.is_gathering = False
        self.now = step
        # Knowing this, we and the operators need not read each row's expiry: 1.15x at a slide of 1,000 rows.
        self.one_expiry = self.keys is None and in_order and _are_one_pane(self.store, self.arrivals)
        if self.keys is None:
            _apply_step(self)
        else:
            apply_keyed_step(self)
        if self.one_expiry:
            self.live.push_same_stamp(self.arrivals.data(), self.arrivals.size())
        else:
            self.live.push(self.arrivals.data(), self.arrivals.size())
        return True

    cdef int finish_step(self) except -1 nogil:
        """End the current step, once the operators have seen it."""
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
        """List the rows of the last closed window, roughly in order of expiry."""
        if self.clock.measure == NO_WINDOW:
            return self.store.slots_in(LIVE, LIVE, slots)
        return self.live.peek(NEVER, slots)

    cdef Py_ssize_t held_after(self, Table batch, const ClockState* state, vector[code_t]& deleted) except -1:
        """Count the rows that will be held once a planned batch has moved the clock to `state`.

        Only the rows that the batch can affect are counted anew. A key holds one live row, and one for each step to
        come, so those are the distinct pairs of a key and an entry. Without keys, each row stands for its own.
        """
        cdef vector[slot_t] affected
        cdef vector[pair[int64_t, int64_t]] kept
        cdef Py_ssize_t i
        cdef slot_t slot
        cdef Pane pane = Pane(0, 0, 0, False)
        cdef int64_t key, entry
        cdef ClockState moving = self.clock.state
        self.waiting.peek(state.closed, affected)
        self.live.peek(state.closed, affected)
        if self.keys is not None:
            all_rows_of_keys(self, affected, deleted)
        gone = set(deleted)
        for slot in affected:
            key = slot if self.keys is None else self.keys.codes[slot]
            if expiry_of(self, slot) > state.closed and key not in gone:
                entry = self.store.stamps[slot] if self.store.states[slot] & PHASE == WAITING else state.closed
                kept.push_back(pair[int64_t, int64_t](key, max(entry, state.closed)))
        for i in range(batch.size):
            if self.clock.measure == NO_WINDOW or _will_be_held(self.clock, &moving, i, &pane, state.closed):
                key = -1 - i if self.keys is None else self.keys.staged[i]
                kept.push_back(pair[int64_t, int64_t](key, max(pane.entry, state.closed)))
        sort(kept.begin(), kept.end())
        return self.held - affected.size() + (unique(kept.begin(), kept.end()) - kept.begin())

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
        find_pane(self.clock, time, &self.pane)
        self.store.stamps[slot], self.store.states[slot] = self.pane.entry, _waiting_state(&self.pane)
        if expiry_of(self, slot) <= self.clock.state.closed + waiting:
            raise ValueError("a row has expired")
        if not waiting:
            self.store.stamps[slot], self.store.states[slot] = expiry_of(self, slot), LIVE
        return 0

    cdef int rebuild(self) except -1:
        """Rebuild the queues, the table of keys and the count of rows from the slots' states and stamps."""
        cdef vector[slot_t] waiting, live, retired
        cdef slot_t slot
        self.make_room(0)
        if self.is_gathering:
            self.arrivals.clear()
            self.departures.clear()
            self.is_gathering = False
        self.store.slots_in(LIVE, LIVE, live)
        self.store.slots_in(WAITING, WAITING, waiting)
        self.store.slots_in(RETIRED, RETIRED, retired)
        departing = set(self.departures)  # `finish_step` will retire these
        self.retired.clear()
        for slot in retired:
            if slot not in departing:
                self.retired.push_back(slot)
        self.held = waiting.size() + live.size()
        self.waiting.clear()
        self.live.clear()
        if self.clock.measure != NO_WINDOW:
            _refill(self.store, self.waiting, waiting)
            _refill(self.store, self.live, live)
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


cdef int _refill(Store store, ExpiryQueue queue, vector[slot_t]& slots) except -1:
    sort_by(store.seqs.data(), slots)
    sort_by(store.stamps.data(), slots)
    return queue.push(slots.data(), slots.size())


cdef inline void _stamp(Store store, const slot_t* slots, size_t count, int64_t stamp, uint8_t state) noexcept nogil:
    cdef Piece piece = before(slots)
    while next_piece(&piece, slots + count):
        fill[int64_t](store.stamps.data(), piece, stamp)
        fill[uint8_t](store.states.data(), piece, state)


cdef Py_ssize_t _admit_counted(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """Admit a count window's rows, as far as the end of their pane."""
    cdef ClockState* state = &timeline.clock.state
    find_pane(timeline.clock, state.pushed, &timeline.pane)
    count = min(<wide>count, timeline.pane.high - state.pushed)
    state.pushed += count
    accept_time(timeline.clock, state, state.pushed - 1)
    _enqueue_pane(timeline, slots, count)
    return count


cdef Py_ssize_t _admit_blocks(
    Timeline timeline, const slot_t* slots, Py_ssize_t start, Py_ssize_t count
) except -1 nogil:
    cdef ClockState* state = &timeline.clock.state
    cdef Py_ssize_t i
    count = accept_blocks(timeline.clock, state, start, start + count, timeline.pane.low, timeline.pane.high)
    if timeline.keys is not None:
        for i in range(count):
            timeline.times[slots[i]] = time_of(timeline.clock, start + i)
    _enqueue_pane(timeline, slots, count)
    return count


cdef Py_ssize_t _admit_rows(Timeline timeline, const slot_t* slots, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
    """Admit rows one by one, until one is dropped or closes a window, or a whole block can be accepted."""
    cdef ClockState* state = &timeline.clock.state
    cdef Pane* pane = &timeline.pane
    cdef Py_ssize_t i
    cdef wide time
    for i in range(count):
        time = time_of(timeline.clock, start + i)
        find_pane(timeline.clock, time, pane)
        if time < state.closed_end:
            timeline.late.push_back(slots[i])
            if _is_dropped(timeline.clock, state, time, pane):
                state.pushed += 1
                accept_time(timeline.clock, state, time)
                _enqueue(timeline, slots, i)
                timeline.retired.push_back(slots[i])
                return i + 1
        state.pushed += 1
        timeline.store.stamps[slots[i]] = pane.entry
        timeline.store.states[slots[i]] = _waiting_state(pane)
        if timeline.keys is not None:
            timeline.times[slots[i]] = time
        if accept_time(timeline.clock, state, time) or can_accept_block(
            timeline.clock, state, start + i + 1, start + count, pane.low, pane.high
        ):
            count = i + 1
            break
    _enqueue(timeline, slots, count)
    return count


cdef inline bint _is_dropped(Clock clock, const ClockState* state, wide time, const Pane* pane) noexcept nogil:
    """Whether a row is late and joins no window: it is skipped, or has expired by the next one."""
    return time < state.closed_end and (
        clock.on_late != ADMIT or expiry_from(clock, pane.entry, pane.has_extra_step) <= state.closed + 1
    )


cdef inline uint8_t _waiting_state(const Pane* pane) noexcept nogil:
    return WAITING | EXTRA_STEP * pane.has_extra_step


cdef bint _will_be_held(Clock clock, ClockState* state, Py_ssize_t row, Pane* pane, int64_t step) noexcept:
    """Move a copy of the state past one row of the batch, and say whether the row is still held after `step`."""
    cdef wide time = time_of(clock, row) if clock.measure == BY_TIME else <wide>state.pushed
    state.pushed += 1
    find_pane(clock, time, pane)
    cdef bint is_dropped = _is_dropped(clock, state, time, pane)
    accept_time(clock, state, time)
    return not is_dropped and expiry_from(clock, pane.entry, pane.has_extra_step) > step


cdef inline int _enqueue(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    timeline.waiting.push(slots, count)
    return _hold(timeline, slots, count)


cdef inline int _enqueue_pane(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """Stamp and enqueue rows of the timeline's pane."""
    _stamp(timeline.store, slots, count, timeline.pane.entry, _waiting_state(&timeline.pane))
    timeline.waiting.push_same_stamp(slots, count)
    return _hold(timeline, slots, count)


cdef inline int _hold(Timeline timeline, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    timeline.held += count
    if timeline.keys is None:
        return 0
    reserve_slots(timeline.retired, count)
    chain_waiting(timeline, slots, count)
    return 0


cdef inline bint _are_one_pane(Store store, vector[slot_t]& slots) noexcept nogil:
    """Whether these waiting rows, which are in order of entry, are all of one pane."""
    if slots.empty() or store.stamps[slots[0]] != store.stamps[slots.back()]:
        return False
    return all_equal[uint8_t](store.states.data(), slots.data(), slots.size())


cdef inline void _apply_step(Timeline timeline) noexcept nogil:
    """Retire the departures, and make the arrivals live."""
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
