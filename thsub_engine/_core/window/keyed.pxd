# The timeline's rules for keys: a key has one live row, and a chain of waiting ones.
#
# Nothing here may fail between two changes of state, so the caller reserves room in the timeline's lists.

from libc.stdint cimport int64_t
from libcpp.algorithm cimport sort, unique
from libcpp.vector cimport vector

from thsub_engine._core.window.clock cimport BY_TIME, NO_WINDOW
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.window.expiry_queue cimport fetch_entry
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.store.store cimport ARRIVING, LIVE, RETIRED, fetch_telling_cell
from thsub_engine._core.window.timeline cimport KEPT_SCRATCH, KeyRows, Link, Timeline, expiry_of
from thsub_engine._core.types cimport NO_SLOT, code_t, slot_t


cdef inline KeyRows* rows_of(Timeline timeline, slot_t slot) noexcept nogil:
    return &timeline.by_key[timeline.keys.codes[slot]]


cdef inline void look_ahead(
    Timeline timeline, const slot_t* slots, Py_ssize_t i, Py_ssize_t count, bint at_waiting
) noexcept nogil:
    """Ask for what is known of the rows that later ones will meet under their keys."""
    if i + 4 * AHEAD >= count:
        return
    prefetch(&timeline.keys.codes[slots[i + 4 * AHEAD]])
    prefetch(rows_of(timeline, slots[i + 3 * AHEAD]))
    cdef KeyRows* rows = rows_of(timeline, slots[i + 2 * AHEAD])
    cdef slot_t other = rows.waiting if at_waiting else rows.live
    if other != NO_SLOT:
        _fetch_facts(timeline, other, at_waiting)
        if timeline.clock.measure == NO_WINDOW:
            fetch_telling_cell(timeline.store, other)
    other = rows_of(timeline, slots[i + AHEAD]).live
    if other != NO_SLOT and not at_waiting and timeline.clock.measure != NO_WINDOW:
        fetch_entry(timeline.live, other)


cdef inline void _fetch_facts(Timeline timeline, slot_t slot, bint is_chained) noexcept nogil:
    prefetch(&timeline.store.states[slot])
    prefetch(&timeline.store.tie_breaks[slot])
    if timeline.clock.measure != NO_WINDOW:
        prefetch(&timeline.spots[slot])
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


cdef inline void take_key(Timeline timeline, slot_t slot, slot_t holder) noexcept nogil:
    """The row arrives, in place of its key's live row if there is one."""
    cdef int64_t* places = timeline.store.tie_breaks.data()
    cdef const int64_t* seqs = timeline.store.seqs.data()
    cdef bint is_windowed = timeline.clock.measure != NO_WINDOW
    places[slot] = seqs[slot] if holder == NO_SLOT else places[holder]
    if holder != NO_SLOT and timeline.store.states[holder] & ARRIVING:
        if is_windowed and places[holder] == seqs[holder]:
            places[slot] = seqs[slot]  # the key was in no earlier window
        timeline.spots[slot] = timeline.spots[holder]
        timeline.arrivals[timeline.spots[slot]] = slot
        _retire(timeline, holder, timeline.retired)
    else:
        if holder != NO_SLOT and (not is_windowed or timeline.store.stamps[holder] > timeline.now):
            depart_early(timeline, holder)
        timeline.spots[slot] = timeline.arrivals.size()
        timeline.arrivals.push_back(slot)
    timeline.store.states[slot] = LIVE | ARRIVING
    rows_of(timeline, slot).live = slot


cdef inline void turn_over_keys(Timeline timeline) noexcept nogil:
    """Arrivals go first, so that a row inherits its place from one that expires in the same step."""
    cdef size_t i, expired = timeline.departures.size()
    cdef slot_t slot, holder
    timeline.due.swap(timeline.arrivals)
    for i in range(timeline.due.size()):
        look_ahead(timeline, timeline.due.data(), i, timeline.due.size(), False)
        slot = timeline.due[i]
        _unchain(timeline, slot)
        holder = rows_of(timeline, slot).live
        if holder != NO_SLOT and _is_later(timeline, holder, slot):
            _retire(timeline, slot, timeline.retired)
        else:
            timeline.store.stamps[slot] = expiry_of(timeline, slot)
            take_key(timeline, slot, holder)
    for i in range(expired):
        if i + 2 * AHEAD < expired:
            prefetch(&timeline.keys.codes[timeline.departures[i + 2 * AHEAD]])
            prefetch(rows_of(timeline, timeline.departures[i + AHEAD]))
        slot = timeline.departures[i]
        timeline.store.states[slot] = RETIRED
        if rows_of(timeline, slot).live == slot:
            rows_of(timeline, slot).live = NO_SLOT
    timeline.held -= expired
    clear_and_cap(timeline.due, KEPT_SCRATCH)


cdef inline int widen_to_keys(Timeline timeline, vector[slot_t]& slots, vector[code_t]& deleted) except -1:
    """Replace these rows by all rows of their keys, of the deleted keys and of the staged ones."""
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
    """Of a key's rows for one step only the latest is ever seen, so a busy key need not pile up."""
    cdef Py_ssize_t i
    cdef slot_t rival
    for i in range(count):
        look_ahead(timeline, slots, i, count, True)
        rival = rows_of(timeline, slots[i]).waiting
        chain(timeline, slots[i])
        if rival != NO_SLOT and timeline.store.stamps[rival] == timeline.store.stamps[slots[i]]:
            drop_waiting(timeline, rival if _is_later(timeline, slots[i], rival) else slots[i])
