"""Reads whole answers, over the last closed window, and logs those of new queries. The caller holds the lock."""

from libc.math cimport isnan
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.output.change_log cimport Line
from thsub_engine._core.pipeline cimport Pipeline, reset_output
from thsub_engine._core.routing.router cimport Route, Router
from thsub_engine._core.table.column cimport Cells, word_cells
from thsub_engine._core.table.scalars cimport FLOAT_TAG, INT_TAG, as_word
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NO_SLOT, Change, Codes, Output, query_t, slot_t
from thsub_engine._core.util.netting cimport net_changes
from thsub_engine._core.util.slot_ranges cimport sort_by


def rows(Pipeline pipeline not None):
    """Return the window's rows, in order of `_seq`."""
    cdef vector[slot_t] slots
    pipeline.timeline.live_rows(slots)
    sort_by(pipeline.store.seqs.data(), slots)
    return pipeline.store.table_of(slots)


def row_of(Pipeline pipeline not None, key):
    """Return a key's row as `rows` has it, or None."""
    cdef vector[slot_t] slots
    slots.push_back(pipeline.live_slot(key))
    return None if slots[0] == NO_SLOT else next(iter(pipeline.store.table_of(slots)))


def result(Pipeline pipeline not None, query_t query, Route route not None, bint scored):
    """Return the answer of a query that is not a sum."""
    cdef Output out
    cdef vector[Line] lines
    cdef vector[slot_t] slots
    cdef size_t i
    _answer(pipeline, query, route, &out)
    pipeline.log.arrange(&out, lines)
    slots.resize(lines.size())
    for i in range(lines.size()):
        slots[i] = lines[i].slot
    cdef Table table = pipeline.store.table_of(slots)
    if scored:
        table.cells["_score"], table.cells["_rank"] = _scores_and_ranks(lines, pipeline.log.groupings[query])
    return table


def announce(Pipeline pipeline not None, list fresh_routes not None, list queries not None):
    """Load the window into new routes, and log each new query's answer, netted against the one that it replaces.

    `queries` holds `(id, route, replaced id, replaced route)`; the last is None for a new name.
    """
    cdef Output out, old
    cdef vector[slot_t] live
    cdef query_t query, replaced
    cdef Route route, replaced_route
    cdef Change change
    reset_output(&out)
    if fresh_routes:
        pipeline.timeline.live_rows(live)
        if not live.empty():
            pipeline.feed(Router(fresh_routes), live, &out)
    for query, route, replaced, replaced_route in queries:
        if route.target is not None:
            route.target.answer(query, &out)
        if replaced_route is None:
            continue
        reset_output(&old)
        _answer(pipeline, replaced, replaced_route, &old)
        for change in old.added:
            if change.slot != NO_SLOT:
                out.removed.push_back(Change(query, change.slot, change.score))
        if not isnan(pipeline.log.reported[replaced]):
            pipeline.log.reported[query] = pipeline.log.reported[replaced]
            out.removed.push_back(Change(query, NO_SLOT, pipeline.log.reported[replaced]))
    if not out.removed.empty():
        net_changes(out.removed, out.added)
    if not (out.removed.empty() and out.added.empty()):
        pipeline.log.seal(&out, pipeline.timeline.now, pipeline.clock.state.pushed, 0)
    pipeline.tally(&out)
    pipeline.nothing = None  # a first sum adds a column


def pending(Pipeline pipeline not None):
    """Hand over the changes that have been logged."""
    return pipeline.hand_over()


def tidy(Pipeline pipeline not None):
    """Free the memory of queries that have left, unless pending changes refer to them."""
    if pipeline.change_buffer is None and pipeline.log.steps.empty():
        pipeline.log.close_gaps()
        pipeline.nothing = None


cdef int _answer(Pipeline pipeline, query_t query, Route route, Output* out) except -1:
    """Write a query's whole answer to `out.added`. A match has no operator, so the window is routed again."""
    cdef vector[slot_t] live
    cdef Operator target = route.target
    reset_output(out)
    if target is not None:
        return target.answer(query, out)
    pipeline.timeline.live_rows(live)
    return pipeline.feed(Router([route]), live, out)


cdef tuple _scores_and_ranks(vector[Line]& lines, const Codes* grouping):
    cdef Cells scores = word_cells(FLOAT_TAG, lines.size()), ranks = word_cells(INT_TAG, lines.size())
    cdef int64_t rank = 0
    cdef size_t i
    for i in range(lines.size()):
        if i and grouping != NULL and grouping.codes[lines[i].slot] != grouping.codes[lines[i - 1].slot]:
            rank = 0
        rank += 1
        scores.words[i], ranks.words[i] = as_word(lines[i].score), rank
    return scores, ranks
