"""Copies a pipeline's rows, clock and counters out for a checkpoint, and restores them. The caller holds its lock."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.columns cimport StoredColumn
from thsub_engine._core.store.families cimport restored_families
from thsub_engine._core.store.store cimport LIVE, PHASE, SKIPPED, WAITING, Store
from thsub_engine._core.table.column cimport new_cells
from thsub_engine._core.table.sparse cimport values_of
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport MISSING_CODE, slot_t
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.slot_ranges cimport sort_by
from thsub_engine._core.window.clock cimport BY_TIME

# The bits of a row's flags. They are part of the file format.
cdef enum:
    IS_WAITING = 1   # for its first window to close
    WAS_SKIPPED = 2  # already counted in `stats().skipped`


def take(Pipeline pipeline not None, bint with_rows=True):
    """Return the held rows in order of `_seq`, their tie-breaks, their flags, and the other state as JSON."""
    cdef Store store = pipeline.store
    cdef vector[slot_t] slots
    if with_rows:
        store.slots_in(WAITING, LIVE, slots)
        sort_by(store.seqs.data(), slots)
    facts = {
        "clock": pipeline.clock.to_dict(),
        "columns": dict(store.families),
        "finished": pipeline.finished,
        "late": pipeline.late,
        "skipped": pipeline.skipped,
        "dominance_tests": pipeline.dominance_tests,
        "rejected": pipeline.rejected,
    }
    return *_rows_in(store, slots), facts


def copy_rows(Pipeline pipeline not None, const slot_t[::1] chosen not None):
    """Return the first three parts of `take` for the rows in these slots, which must be held."""
    cdef vector[slot_t] slots
    if chosen.shape[0]:
        slots.assign(&chosen[0], &chosen[0] + chosen.shape[0])
    return _rows_in(pipeline.store, slots)


cdef tuple _rows_in(Store store, vector[slot_t]& slots):
    cdef size_t i
    cdef uint8_t state
    cdef int64_t[::1] tie_breaks = np.empty(slots.size(), np.int64)
    cdef uint8_t[::1] flags = np.empty(slots.size(), np.uint8)
    for i in range(slots.size()):
        state = store.states[slots[i]]
        tie_breaks[i] = store.facts.tie_break[slots[i]] if state & PHASE == LIVE else store.seqs[slots[i]]
        flags[i] = IS_WAITING * (state & PHASE == WAITING) + WAS_SKIPPED * (state & SKIPPED != 0)
    cdef Table rows = store.table_of(slots)
    for column in store.columns.optional:  # the rows that lack it must still do so after loading
        if (name := (<StoredColumn>column).name) in rows.cells:
            rows.cells[name] = store.columns.column_at(name, slots.data(), slots.size())
    return rows, np.asarray(tie_breaks), np.asarray(flags)


def restore(
    Pipeline pipeline not None, Table rows not None, const int64_t[:] tie_breaks, const uint8_t[:] flags, facts
):
    """Put what `take` gave into a new pipeline with no queries. Inconsistent parts are a ValueError."""
    cdef Store store = pipeline.store
    cdef const int64_t[:] seqs = rows["_seq"] if rows.size else np.empty(0, np.int64)
    cdef Py_ssize_t i, written = 0
    cdef slot_t slot
    cdef Table batch = new_table({name: cells for name, cells in rows.cells.items() if name != "_seq"}, 0, rows.size)
    pipeline.clock.restore(facts["clock"])
    pipeline.timeline.now = pipeline.clock.state.closed
    _check_numbering(seqs, tie_breaks, flags, pipeline.clock.state.pushed)
    if rows.start or rows.size > pipeline.max_rows:
        raise ValueError("there are more rows than the engine may hold")
    if rows.size and pipeline.clock.measure == BY_TIME:
        pipeline.clock.read_times(batch, &pipeline.clock.state)
    try:
        families = dict.fromkeys(facts["columns"], 0) | store.match(batch, False)
        for name, mask in facts["columns"].items():
            families[name] = restored_families(mask, values_of(batch.cells.get(name) or new_cells()))
        store.stage(batch, None)
        store.adopt(batch, families)
        store.write(0, rows.size, 0, pipeline.slots)
        written = rows.size
    finally:
        store.unstage(written)
    pipeline.timeline.make_room(0)
    for i in range(rows.size):
        slot = pipeline.slots[i]
        store.seqs[slot] = seqs[i]
        if store.facts.keyed:
            store.tie_breaks[slot] = tie_breaks[i]
        if pipeline.keys is not None and pipeline.keys.codes[slot] == MISSING_CODE:
            raise ValueError("a row has no key")
        pipeline.timeline.restore(slot, i, flags[i] & IS_WAITING)
        if flags[i] & WAS_SKIPPED:
            store.states[slot] |= SKIPPED
    if pipeline.change_feed is not None and rows.size:
        pipeline.change_feed.restore_rows(batch, pipeline.slots.data())
    release(pipeline.slots)
    pipeline.clock.forget_times()
    pipeline.timeline.rebuild()
    pipeline.finished = facts["finished"]
    restore_counts(pipeline, facts)


def restore_counts(Pipeline pipeline not None, facts):
    """Set the counters. Call it again after subscribing, which repeats work that the saved engine had counted."""
    pipeline.late, pipeline.skipped = facts["late"], facts["skipped"]
    pipeline.dominance_tests, pipeline.rejected = facts["dominance_tests"], facts.get("rejected", 0)


cdef int _check_numbering(
    const int64_t[:] seqs, const int64_t[:] tie_breaks, const uint8_t[:] flags, int64_t pushed
) except -1:
    cdef Py_ssize_t i
    cdef int64_t last = -1
    cdef bint inherited = False  # some row has the tie-break of the row that it replaced
    if not seqs.shape[0] == tie_breaks.shape[0] == flags.shape[0]:
        raise ValueError("the rows, tie-breaks and flags differ in length")
    for i in range(seqs.shape[0]):
        if not (last < seqs[i] < pushed and 0 <= tie_breaks[i] < pushed):
            raise ValueError("the rows are not numbered in order")
        last = seqs[i]
        inherited |= tie_breaks[i] != last
    if inherited and not np.diff(np.sort(tie_breaks)).all():
        raise ValueError("two rows have the same tie-break")
    return 0
