"""Reads answers, rows and ranks of the last closed window, and logs new queries' answers. The caller has the lock."""

cimport cython
from libc.math cimport isnan
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.leaderboard.operator cimport LeaderboardOperator
from thsub_engine._core.operators.leaderboard.rank_tree cimport NO_NODE, count_rows, node_t
from thsub_engine._core.output.change_log cimport Line
from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.pipeline.pipeline cimport Pipeline, reset_output
from thsub_engine._core.routing.router cimport Route
from thsub_engine._core.store.columns cimport StoredColumn
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.dictionary cimport UNKNOWN_CODE
from thsub_engine._core.table.column cimport Cells, value_at, word_cells
from thsub_engine._core.table.scalars cimport FLOAT_TAG, INT_TAG, as_word
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NO_SLOT, Change, Codes, Output, code_t, query_t, slot_t
from thsub_engine._core.util.netting cimport net_changes
from thsub_engine._core.util.row_order cimport RowOrder, compare_terms
from thsub_engine._core.util.slot_ranges cimport sort_by

cdef enum:
    MANY_LINES = 1 << 17  # of first answers, whose memory would otherwise stay in the heap among the queries'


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
    if slots[0] == NO_SLOT:
        return None
    if pipeline.store.columns.varies:
        return next(iter(pipeline.store.table_of(slots)))
    cdef StoredColumn column  # without a table, `get` is twice as fast
    cdef dict row = {column.name: value_at(column.cells, slots[0]) for column in pipeline.store.columns.dense}
    row["_seq"] = pipeline.store.seqs[slots[0]]
    return row


def result(
    Pipeline pipeline not None, query_t query, Route route not None, bint ranked, bint scored, bint shares_ranks,
    bytearray tie_breaks,
):
    """Return the answer of a query that is not a sum. Its rows' tie-breaks go to `tie_breaks`, unless that is None."""
    cdef Output out
    cdef vector[Line] lines
    cdef size_t i
    _answer(pipeline, query, route, &out)
    pipeline.log.arrange(&out, lines)
    cdef Table table = _table_of(pipeline, lines, scored)
    for i in range(lines.size() if ranked and tie_breaks is not None else 0):
        tie_breaks += (<char*>&pipeline.store.facts.tie_break[lines[i].slot])[:sizeof(int64_t)]
    if ranked:
        log = pipeline.log if pipeline.log.parent is None else pipeline.log.parent
        table.cells["_rank"] = _ranks(
            lines, log.groupings[query], &route.target.inputs.order if shares_ranks else NULL, 0, 1
        )
    return table


@cython.final
cdef class Standings:
    """Reads a leaderboard's ranks and pages."""

    cdef LeaderboardOperator operator
    cdef CodeColumn grouping
    cdef bint shares_ranks

    def __init__(self, LeaderboardOperator operator not None, CodeColumn grouping, bint shares_ranks):
        self.operator, self.grouping, self.shares_ranks = operator, grouping, shares_ranks

    def rank(self, Pipeline pipeline not None, key):
        cdef node_t tree
        cdef slot_t slot = pipeline.live_slot(key)
        cdef Py_ssize_t position = self.operator.locate(slot, &tree)
        return None if position < 0 else self._rank_of(tree, slot, position)

    def page(self, Pipeline pipeline not None, start, stop, group):
        cdef code_t code = 0 if self.grouping is None else self.grouping.find(group)
        cdef node_t tree = NO_NODE if code == UNKNOWN_CODE else self.operator.tree_of(code)
        start, stop, _ = slice(start, stop).indices(count_rows(&self.operator.forest, tree))
        return self._rows(pipeline, tree, start, stop)

    def around(self, Pipeline pipeline not None, key, Py_ssize_t n):
        cdef node_t tree = NO_NODE
        cdef Py_ssize_t position = self.operator.locate(pipeline.live_slot(key), &tree)
        return self._rows(pipeline, tree, max(position - n, 0), position + n + 1)

    cdef Py_ssize_t _rank_of(self, node_t tree, slot_t slot, Py_ssize_t position) noexcept:
        return self.operator.shared_rank(tree, slot) if self.shares_ranks else position + 1

    cdef Table _rows(self, Pipeline pipeline, node_t tree, Py_ssize_t start, Py_ssize_t stop):
        cdef vector[Change] rows
        cdef vector[Line] lines
        cdef size_t i
        self.operator.write_page(tree, start, stop, rows)
        lines.resize(rows.size())
        for i in range(rows.size()):
            lines[i] = Line(0, rows[i].slot, rows[i].score)
        cdef Table table = _table_of(pipeline, lines, self.operator.shows_scores)
        cdef Py_ssize_t first_rank = 1 if lines.empty() else self._rank_of(tree, lines[0].slot, start)
        table.cells["_rank"] = _ranks(
            lines, NULL, &self.operator.inputs.order if self.shares_ranks else NULL, start, first_rank
        )
        return table


def announce(Pipeline pipeline not None, list fresh_routes not None, list queries not None):
    """Load the window into new routes, and log each new query's answer, netted against the one that it replaces.

    `queries` holds `(id, route, replaced id, replaced route)`; the last is None for a new name.
    """
    cdef Output out, old
    cdef query_t query, replaced
    cdef Route route, replaced_route
    cdef Change change
    reset_output(&out)
    if fresh_routes:
        pipeline.load(fresh_routes, &out)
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
        if not isnan(pipeline.log.announced[replaced]):
            pipeline.log.announced[query] = pipeline.log.announced[replaced]
            out.removed.push_back(Change(query, NO_SLOT, pipeline.log.announced[replaced]))
    if not out.removed.empty():
        net_changes(out.removed, out.added)
    if not (out.removed.empty() and out.added.empty()):
        pipeline.log.seal(&out, pipeline.timeline.now, pipeline.clock.state.pushed, 0)
    pipeline.tally(&out)
    pipeline.blank = None  # a first sum adds a column


def pending(Pipeline pipeline not None):
    """Hand over the changes that have been logged."""
    cdef Changes changes = pipeline.hand_over()
    changes.trims_heap |= changes.change_buffer is not None and changes.change_buffer.size >= MANY_LINES
    return changes


def tidy(Pipeline pipeline not None):
    """Free the memory of queries that have left, unless pending changes refer to them."""
    if pipeline.change_buffer is None and pipeline.log.steps.empty():
        pipeline.log.close_gaps()
        pipeline.blank = None


cdef int _answer(Pipeline pipeline, query_t query, Route route, Output* out) except -1:
    """Write a query's whole answer to `out.added`. A match has no operator, so the window is routed again."""
    cdef Operator target = route.target
    reset_output(out)
    if target is not None:
        return target.answer(query, out)
    return pipeline.load([route], out)


cdef Table _table_of(Pipeline pipeline, vector[Line]& lines, bint scored):
    cdef vector[slot_t] slots
    cdef Cells scores
    cdef size_t i
    slots.resize(lines.size())
    for i in range(lines.size()):
        slots[i] = lines[i].slot
    cdef Table table = pipeline.store.table_of(slots)
    if scored:
        table.cells["_score"] = scores = word_cells(FLOAT_TAG, lines.size())
        for i in range(lines.size()):
            scores.words[i] = as_word(lines[i].score)
    return table


cdef Cells _ranks(vector[Line]& lines, const Codes* grouping, const RowOrder* sharing, int64_t position, int64_t rank):
    """Rank sorted lines, given the first one's position and rank. Rows that are equal under `sharing` share a rank."""
    cdef Cells ranks = word_cells(INT_TAG, lines.size())
    cdef size_t i
    for i in range(lines.size()):
        if i and grouping != NULL and grouping.codes[lines[i].slot] != grouping.codes[lines[i - 1].slot]:
            position, rank = 0, 1
        elif i and (
            sharing == NULL
            or lines[i - 1].score > lines[i].score
            or compare_terms(sharing, lines[i - 1].slot, lines[i].slot)
        ):
            rank = position + 1
        ranks.words[i] = rank
        position += 1
    return ranks
