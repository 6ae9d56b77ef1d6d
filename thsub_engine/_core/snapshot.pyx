"""A pipeline's rows, clock and counters, out and back in. The caller holds the pipeline's lock."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.column cimport Cells
from thsub_engine._core.clock cimport BY_TIME
from thsub_engine._core.pipeline cimport Pipeline
from thsub_engine._core.store cimport LIVE, PHASE, SKIPPED, WAITING, Store
from thsub_engine._core.table cimport Table, new_table
from thsub_engine._core.vocabulary cimport MISSING_CODE, slot_t

cdef enum:
    IS_WAITING = 1
    WAS_SKIPPED = 2


def take(Pipeline pipeline not None):
    """Returns `(rows, places, flags, facts)`.

    `rows` is a table of every held row in order of `_seq`. `places` (int64) and `flags` (uint8: 1 if the row is
    waiting, 2 if it was counted as skipped) go with it. JSON can hold `facts`.
    """
    cdef Store store = pipeline.store
    cdef vector[slot_t] slots
    cdef size_t i
    cdef uint8_t state
    store.slots_in(WAITING, LIVE, slots)
    store.sort_by(store.seqs.data(), slots)
    cdef int64_t[::1] places = np.empty(slots.size(), np.int64)
    cdef uint8_t[::1] flags = np.empty(slots.size(), np.uint8)
    for i in range(slots.size()):
        state = store.states[slots[i]]
        places[i] = store.facts.place[slots[i]] if state & PHASE == LIVE else store.seqs[slots[i]]
        flags[i] = IS_WAITING * (state & PHASE == WAITING) + WAS_SKIPPED * (state & SKIPPED != 0)
    facts = {
        "clock": pipeline.clock.state(),
        "columns": {name: [(<Cells>cells).since, store.families[name]] for name, cells in store.columns.items()},
        "finished": pipeline.finished,
        "late": pipeline.late,
        "skipped": pipeline.skipped,
        "dominance_tests": pipeline.dominance_tests,
    }
    return store.table_of(slots), np.asarray(places), np.asarray(flags), facts


def restore(Pipeline pipeline not None, Table rows not None, const int64_t[:] places, const uint8_t[:] flags, facts):
    """Put what `take` gave into a new pipeline with no queries. What does not fit together is a ValueError."""
    cdef Store store = pipeline.store
    cdef const int64_t[:] seqs = rows["_seq"] if rows.size else np.empty(0, np.int64)
    cdef Py_ssize_t i, written = 0
    cdef slot_t slot
    cdef Table batch = new_table({name: rows.cells[name] for name in facts["columns"]}, 0, rows.size)
    pipeline.clock.restore(facts["clock"])
    pipeline.timeline.now = pipeline.clock.hands.closed
    _check_numbering(np.asarray(seqs), np.asarray(places), len(flags), pipeline.clock.hands.pushed)
    if rows.start or rows.size > pipeline.max_rows:
        raise ValueError("there are more rows than the engine may hold")
    if rows.size and pipeline.clock.measure == BY_TIME:
        pipeline.clock.read_times(batch, &pipeline.clock.hands)
    try:
        store.stage(batch, None)
        store.adopt(batch, store.families_with(batch), 0)
        store.write(batch, 0, rows.size, 0, pipeline.slots)
        written = rows.size
    finally:
        store.unstage(written)
    for name, (since, families) in facts["columns"].items():
        (<Cells>store.columns[name]).since, store.families[name] = since, families | store.families[name]
    pipeline.timeline.make_room(0)
    for i in range(rows.size):
        slot = pipeline.slots[i]
        store.seqs[slot] = seqs[i]
        if pipeline.keys is not None:
            store.places[slot] = places[i]
            if pipeline.keys.codes[slot] == MISSING_CODE:
                raise ValueError("a row has no key")
        pipeline.timeline.restore(slot, i, flags[i] & IS_WAITING)
        store.states[slot] |= SKIPPED * (flags[i] & WAS_SKIPPED != 0)
    pipeline.slots.clear()
    pipeline.slots.shrink_to_fit()
    pipeline.timeline.rebuild()
    pipeline.finished = facts["finished"]
    restore_counts(pipeline, facts)


def restore_counts(Pipeline pipeline not None, facts):
    """Subscribing again does dominance tests that the saved engine had counted."""
    pipeline.late, pipeline.skipped = facts["late"], facts["skipped"]
    pipeline.dominance_tests = facts["dominance_tests"]


def _check_numbering(seqs, places, flags, pushed):
    if not len(seqs) == len(places) == flags:
        raise ValueError("the rows, places and flags differ in length")
    if len(seqs) and not (0 <= seqs[0] and seqs[len(seqs) - 1] < pushed and (np.diff(seqs) > 0).all()):
        raise ValueError("the rows are not numbered in order")
    if len(seqs) and (places.max() >= pushed or places.min() < 0 or (np.diff(np.sort(places)) == 0).any()):
        raise ValueError("the rows' places in ties are not distinct row numbers")
