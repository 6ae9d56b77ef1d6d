# The timeline's rules for keys. A key has at most one live row, and a chain (a linked list) of waiting ones.
#
# Nothing here may fail between two changes of state, so the caller reserves room in the timeline's lists.

from libc.stdint cimport int64_t
from libcpp.algorithm cimport sort, unique
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport prefetch_row
from thsub_engine._core.store.derived cimport CodeColumn, NumberColumn
from thsub_engine._core.store.store cimport ARRIVING, LIVE, RETIRED, prefetch_for_same_row
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport NO_SLOT, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.platform cimport AHEAD, is_position, prefetch
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.clock cimport BY_TIME, NO_WINDOW
from thsub_engine._core.window.expiry_queue cimport prefetch_entry
from thsub_engine._core.window.timeline cimport KEPT_SCRATCH, KeyRows, Link, Timeline, expiry_of

cdef enum:
    CACHED_ROWS = 1 << 14  # with more, an upsert prefetches


cdef inline KeyRows* rows_of(Timeline timeline, slot_t slot) noexcept nogil:
    return &timeline.by_key[timeline.keys.codes[slot]]


cdef inline slot_t live_slot_of(Timeline timeline, code_t code) noexcept nogil:
    """Return the slot of a key's live row, or NO_SLOT. The code may be new, or UNKNOWN_CODE."""
    return timeline.by_key[code].live if <size_t>code < timeline.by_key.size() else NO_SLOT


cdef inline void prefetch_keys(
    Timeline timeline, const slot_t* slots, Py_ssize_t i, Py_ssize_t count, bint at_waiting
) noexcept nogil:
    """Prefetch, in stages, the waiting or live rows of the keys that follow `slots[i]`. 1.4x with 400,000 keys."""
    if count > 1 and timeline.held > sized(CACHED_ROWS, 2):
        for i in range(i if i else -4 * AHEAD, i + 1):
            _prefetch_stages(timeline, slots, i, count, at_waiting)


cdef inline void _prefetch_stages(
    Timeline timeline, const slot_t* slots, Py_ssize_t i, Py_ssize_t count, bint at_waiting
) noexcept nogil:
    cdef KeyRows* rows
    cdef slot_t other
    if is_position(i + 4 * AHEAD, count):
        prefetch(&timeline.keys.codes[slots[i + 4 * AHEAD]])
    if is_position(i + 3 * AHEAD, count):
        prefetch(rows_of(timeline, slots[i + 3 * AHEAD]))
    if is_position(i + 2 * AHEAD, count):
        prefetch(&timeline.positions[slots[i + 2 * AHEAD]])
        prefetch(&timeline.store.tie_breaks[slots[i + 2 * AHEAD]])
        rows = rows_of(timeline, slots[i + 2 * AHEAD])
        if (other := rows.waiting if at_waiting else rows.live) != NO_SLOT:
            _prefetch_state(timeline, other, at_waiting)
            if timeline.clock.measure == NO_WINDOW:
                prefetch_for_same_row(timeline.store, other)
    if is_position(i + AHEAD, count) and not at_waiting and timeline.clock.measure != NO_WINDOW:
        if (other := rows_of(timeline, slots[i + AHEAD]).live) != NO_SLOT:
            prefetch_entry(timeline.live, other)


cdef inline int prefetch_holder(Timeline timeline, Cells key) except -1:
    """Prefetch what a single row's upsert will read of its key's live row. 1.35x on `push_one` with 100,000 keys."""
    if key is None or timeline.held <= sized(CACHED_ROWS, 2):
        return 0
    cdef slot_t slot = live_slot_of(timeline, timeline.keys.dictionary.likely_code(key))
    if slot == NO_SLOT:
        return 0
    _prefetch_state(timeline, slot, False)
    for column in timeline.store.derived:
        if isinstance(column, NumberColumn):
            prefetch((<NumberColumn>column).view.values + slot)
        elif isinstance(column, CodeColumn):
            prefetch((<CodeColumn>column).view.codes + slot)
    prefetch_row(timeline.store.columns, slot)
    return 0


cdef inline void _prefetch_state(Timeline timeline, slot_t slot, bint is_chained) noexcept nogil:
    prefetch(&timeline.store.states[slot])
    prefetch(&timeline.store.tie_breaks[slot])
    if timeline.clock.measure != NO_WINDOW:
        prefetch(&timeline.positions[slot])
        prefetch(&timeline.store.stamps[slot])
        prefetch(&timeline.store.seqs[slot])
        if is_chained:
            prefetch(&timeline.links[slot])
    if timeline.clock.measure == BY_TIME:
        prefetch(&timeline.times[slot])


cdef inline bint _is_later(Timeline timeline, slot_t slot, slot_t other) noexcept nogil:
    if timeline.clock.measure == BY_TIME and timeline.times[slot] != timeline.times[other]:
        return timeline.times[slot] > timeline.times[other]
    return timeline.store.seqs[slot] > timeline.store.seqs[other]


cdef inline void chain(Timeline timeline, slot_t slot) noexcept nogil:
    cdef KeyRows* rows = rows_of(timeline, slot)
    timeline.links[slot] = Link(rows.waiting, NO_SLOT)
    if rows.waiting != NO_SLOT:
        timeline.links[rows.waiting].newer = slot
    rows.waiting = slot


cdef inline void _unchain(Timeline timeline, slot_t slot) noexcept nogil:
    cdef Link link = timeline.links[slot]
    if link.older != NO_SLOT:
        timeline.links[link.older].newer = link.newer
    if link.newer != NO_SLOT:
        timeline.links[link.newer].older = link.older
    else:
        rows_of(timeline, slot).waiting = link.older


cdef inline void _retire(Timeline timeline, slot_t slot, vector[slot_t]& into) noexcept nogil:
    into.push_back(slot)
    timeline.store.states[slot] = RETIRED
    timeline.held -= 1


cdef inline void drop_waiting(Timeline timeline, slot_t slot) noexcept nogil:
    timeline.waiting.remove(slot)
    _unchain(timeline, slot)
    _retire(timeline, slot, timeline.retired)


cdef inline void depart_early(Timeline timeline, slot_t slot) noexcept nogil:
    if timeline.clock.measure != NO_WINDOW:
        timeline.live.remove(slot)
    _retire(timeline, slot, timeline.departures)


cdef inline void upsert(Timeline timeline, slot_t slot, slot_t holder) noexcept nogil:
    """Make a row arrive in place of `holder`, its key's live row or NO_SLOT. It keeps the holder's tie-break."""
    cdef int64_t* tie_breaks = timeline.store.tie_breaks.data()
    cdef const int64_t* seqs = timeline.store.seqs.data()
    cdef bint is_windowed = timeline.clock.measure != NO_WINDOW
    tie_breaks[slot] = seqs[slot] if holder == NO_SLOT else tie_breaks[holder]
    if holder != NO_SLOT and timeline.store.states[holder] & ARRIVING:  # no operator has seen the holder
        if is_windowed and tie_breaks[holder] == seqs[holder]:
            tie_breaks[slot] = seqs[slot]  # the key was in no earlier window
        timeline.positions[slot] = timeline.positions[holder]
        timeline.arrivals[timeline.positions[slot]] = slot
        _retire(timeline, holder, timeline.retired)
    else:
        if holder != NO_SLOT and (not is_windowed or timeline.store.stamps[holder] > timeline.now):
            depart_early(timeline, holder)
        timeline.positions[slot] = timeline.arrivals.size()
        timeline.arrivals.push_back(slot)
    timeline.store.states[slot] = LIVE | ARRIVING
    rows_of(timeline, slot).live = slot


cdef inline void withdraw(Timeline timeline, code_t code) noexcept nogil:
    """Take away a key's live row, if any, in an engine without a window. It may have arrived in this step."""
    cdef slot_t slot = timeline.by_key[code].live
    if slot == NO_SLOT:
        return
    timeline.by_key[code].live = NO_SLOT
    if not timeline.store.states[slot] & ARRIVING:
        depart_early(timeline, slot)
        return
    timeline.positions[timeline.arrivals.back()] = timeline.positions[slot]
    timeline.arrivals[timeline.positions[slot]] = timeline.arrivals.back()
    timeline.arrivals.pop_back()
    _retire(timeline, slot, timeline.retired)


cdef inline void apply_keyed_step(Timeline timeline) noexcept nogil:
    """Keep one arrival for each key, and change the states of the step's rows."""
    cdef size_t i, expired = timeline.departures.size()
    cdef slot_t slot, holder
    timeline.entering.swap(timeline.arrivals)
    # Arrivals go first, so that a row inherits its tie-break from one that expires in the same step.
    for i in range(timeline.entering.size()):
        prefetch_keys(timeline, timeline.entering.data(), i, timeline.entering.size(), False)
        slot = timeline.entering[i]
        _unchain(timeline, slot)
        holder = rows_of(timeline, slot).live
        if holder != NO_SLOT and _is_later(timeline, holder, slot):
            _retire(timeline, slot, timeline.retired)
        else:
            timeline.store.stamps[slot] = expiry_of(timeline, slot)
            upsert(timeline, slot, holder)
    for i in range(expired):
        slot = timeline.departures[i]
        timeline.store.states[slot] = RETIRED
        if rows_of(timeline, slot).live == slot:
            rows_of(timeline, slot).live = NO_SLOT
    timeline.held -= expired
    clear_and_cap(timeline.entering, KEPT_SCRATCH)


cdef inline int all_rows_of_keys(Timeline timeline, vector[slot_t]& slots, vector[code_t]& deleted) except -1:
    """Replace `slots` by all held rows of their keys, of the deleted keys and of the batch's keys."""
    cdef vector[code_t] codes
    cdef slot_t slot
    cdef code_t code
    codes.assign(timeline.keys.staged.begin(), timeline.keys.staged.end())
    codes.insert(codes.end(), deleted.begin(), deleted.end())
    for slot in slots:
        codes.push_back(timeline.keys.codes[slot])
    sort(codes.begin(), codes.end())
    codes.erase(unique(codes.begin(), codes.end()), codes.end())
    slots.clear()
    for code in codes:
        if <size_t>code < timeline.by_key.size():
            if timeline.by_key[code].live != NO_SLOT:
                slots.push_back(timeline.by_key[code].live)
            slot = timeline.by_key[code].waiting
            while slot != NO_SLOT:
                slots.push_back(slot)
                slot = timeline.links[slot].older
    return 0


cdef inline void chain_waiting(Timeline timeline, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    """Chain new waiting rows. Of two rows with the same key and entry, drop the earlier: no window holds it."""
    cdef Py_ssize_t i
    cdef slot_t previous
    for i in range(count):
        prefetch_keys(timeline, slots, i, count, True)
        previous = rows_of(timeline, slots[i]).waiting
        chain(timeline, slots[i])
        if previous != NO_SLOT and timeline.store.stamps[previous] == timeline.store.stamps[slots[i]]:
            drop_waiting(timeline, previous if _is_later(timeline, slots[i], previous) else slots[i])
