"""Asserts what must hold of a pipeline between calls. For tests."""

from libcpp.vector cimport vector

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.columns cimport StoredColumn
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.store cimport ARRIVING, FREE, LIVE, PHASE, RETIRED, WAITING, Store
from thsub_engine._core.types cimport MISSING_CODE, NEVER, NO_SLOT, slot_t
from thsub_engine._core.window.clock cimport NO_WINDOW
from thsub_engine._core.window.expiry_queue cimport ExpiryQueue
from thsub_engine._core.window.timeline cimport Timeline


def check(Pipeline pipeline not None):
    cdef Timeline timeline = pipeline.timeline
    cdef Store store = pipeline.store
    phases = {phase: set() for phase in (FREE, WAITING, LIVE, RETIRED)}
    for slot in range(store.facts.capacity):
        assert not store.states[slot] & ARRIVING
        phases[store.states[slot] & PHASE].add(slot)
    assert timeline.arrivals.empty() and timeline.departures.empty()
    assert sorted([slot for slot in store.free][store.first_free:]) == sorted(phases[FREE])
    assert sorted(timeline.retired) == sorted(phases[RETIRED])
    assert timeline.held == len(phases[WAITING]) + len(phases[LIVE])
    assert all([store.stamps[slot] > timeline.now for slot in phases[LIVE]]), "a live row has expired"
    if pipeline.clock.measure != NO_WINDOW:
        _check_queue(timeline.waiting, phases[WAITING])
        _check_queue(timeline.live, phases[LIVE])
    if timeline.keys is not None:
        _check_keys(timeline, phases[WAITING], phases[LIVE])
    _check_columns(store, phases[FREE])
    for router in pipeline.spans.routers():
        for target in router.operators():
            target.check()


cdef int _check_queue(ExpiryQueue queue, set expected) except -1:
    cdef vector[slot_t] slots
    queue.peek(NEVER, slots)
    assert sorted(slots) == sorted(expected)
    queued = [slot for slot in queue.in_order][queue.head:]
    assert queued.count(NO_SLOT) == <Py_ssize_t>queue.holes and queued[:1] != [NO_SLOT]
    stamps = [queue.store.stamps[slot] for slot in queued if slot != NO_SLOT]
    assert stamps == sorted(stamps)
    return 0


cdef int _check_keys(Timeline timeline, set waiting, set live) except -1:
    cdef size_t code
    cdef slot_t slot
    holders, chained = [], []
    for code in range(timeline.by_key.size()):
        slot = timeline.by_key[code].live
        if slot != NO_SLOT:
            assert <size_t>timeline.keys.codes[slot] == code
            holders.append(slot)
        slot = timeline.by_key[code].waiting
        while slot != NO_SLOT:
            assert <size_t>timeline.keys.codes[slot] == code
            chained.append(slot)
            slot = timeline.links[slot].older
    assert sorted(holders) == sorted(live) and sorted(chained) == sorted(waiting)
    assert len({timeline.store.tie_breaks[slot] for slot in live}) == len(live), "two rows share a tie-break"
    return 0


cdef int _check_columns(Store store, set free) except -1:
    cdef CodeColumn coded
    cdef StoredColumn stored
    store.schema()  # counts the rows
    held = [slot for slot in range(store.facts.capacity) if slot not in free]
    for stored in store.columns.by_name.values():
        if stored.is_rare:
            assert stored.holders == sum([stored in store.columns.rare_cells.get(slot, ()) for slot in held])
        elif stored.has.size():
            assert stored.holders == sum([stored.has[slot] for slot in held])
        objects = stored.cells.objects
        assert objects is None or all([objects[slot] is None for slot in free]), "a free slot holds an object"
    for column in store.derived:
        if isinstance(column, CodeColumn) and not (<CodeColumn>column).codes.empty():  # one of lists has no `codes`
            coded, uses = column, {}
            for slot in range(store.facts.capacity):
                if slot not in free and coded.codes[slot] != MISSING_CODE:
                    uses[coded.codes[slot]] = uses.get(coded.codes[slot], 0) + 1
            assert all([coded.dictionary.entries[code].references >= count for code, count in uses.items()])
    return 0
