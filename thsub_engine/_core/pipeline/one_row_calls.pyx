"""`push_one` and `update_one`, which reuse one batch, and skip the checks that the row before has passed."""

from thsub_engine._core.errors import InputError
from thsub_engine._core.rejection import renumbered

from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.pipeline.batches cimport push_batch
from thsub_engine._core.pipeline.calls cimport begin_call, finish_call
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.pipeline.steps cimport admit_chunk, has_rows_to_copy, run_step
from thsub_engine._core.store.row_writer cimport fits_plan, recycle_row, write_row
from thsub_engine._core.table.one_row cimport OneRow, empty_row, fill_row
from thsub_engine._core.table.records cimport as_dict
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.util.lock cimport leave
from thsub_engine._core.window.clock cimport BY_TIME, NO_WINDOW, ClockState
from thsub_engine._core.window.keyed cimport prefetch_holder
from thsub_engine._core.window.single_steps cimport begin_own_step, makes_own_step


cdef class OneRowCalls:
    """The base class of `Engine`, with its calls that take one row. As Python methods they would cost 10% more."""

    cdef readonly Pipeline _pipeline
    cdef readonly tuple _columns

    def __init__(self, Pipeline pipeline not None, tuple columns):
        self._pipeline, self._columns = pipeline, columns

    def push_one(self, row):
        """Take one row."""
        if self._started().skips_errors:
            return self._push_if_good(row, None)
        return _push_one(self._pipeline, self._as_dict(row), None)

    def update_one(self, row, add=()):
        """Take one row, as `update` does."""
        cdef tuple names = self._started().merger.checked_names(add)
        if self._pipeline.skips_errors:
            return self._push_if_good(row, names)
        return _push_one(self._pipeline, self._as_dict(row), names)

    cdef Changes _push_if_good(self, row, tuple add):
        try:
            return _push_one(self._pipeline, self._as_dict(row), add)
        except InputError as error:
            return self._pipeline.push(Table(), None, False, [(0, renumbered(error, int, 0))])

    cdef inline Pipeline _started(self):
        if self._pipeline is None:
            raise TypeError("Engine.__init__ has not been called")
        return self._pipeline

    cdef inline dict _as_dict(self, row):
        return <dict>row if type(row) is dict else as_dict(row, 0, self._columns)


cdef inline Changes _push_one(Pipeline pipeline, dict row, tuple add):
    """Take one row, through a batch that is reused while the rows have the same fields."""
    begin_call(pipeline, True)
    try:
        if pipeline.took_one_row and not pipeline.writer.is_planned and _suits_writer(pipeline):
            pipeline.writer.plan()
        pipeline.took_one_row = False
        while not fill_row(pipeline.one_row, row):
            pipeline.writer.is_planned = False
            pipeline.one_row = OneRow(row, pipeline.declared, pipeline.key)
        prefetch_holder(pipeline.timeline, pipeline.one_row.key)
        if fits_plan(pipeline.writer) and pipeline.timeline.held < pipeline.max_rows:
            changes = _push_like_last(pipeline, pipeline.one_row.batch, add)
        else:
            changes = push_batch(pipeline, pipeline.one_row.batch, None, False, add)
        pipeline.took_one_row = True
        return changes
    finally:
        if pipeline.one_row.has_objects:
            empty_row(pipeline.one_row)
        leave(pipeline.lock)


cdef inline bint _suits_writer(Pipeline pipeline) noexcept:
    if pipeline.change_feed is not None or not pipeline.spans.active.empty():
        return False
    return pipeline.store.columns.batch is pipeline.one_row.batch


cdef inline Changes _push_like_last(Pipeline pipeline, Table batch, tuple add):
    """`push_batch` for a row whose fields have the last row's types, so that only their values can be wrong."""
    cdef ClockState state
    cdef Py_ssize_t written = 0
    cdef Table merged
    cdef bint stages = not pipeline.writer.copies_words
    try:
        if add is not None:
            merged = pipeline.merger.merge(batch, add, pipeline.one_row)
            if merged is not batch:
                return push_batch(pipeline, merged, None, False, None)
        if stages:
            pipeline.store.stage(batch, pipeline.store.families)
        if pipeline.clock.measure == BY_TIME:
            state = pipeline.clock.state
            pipeline.clock.plan(batch, &state)
        pipeline.is_cut_short = pipeline.damaged = True
        write_row(pipeline.writer, pipeline.clock.state.pushed, pipeline.slots)
        written = 1
        if makes_own_step(pipeline.timeline):
            begin_own_step(pipeline.timeline, pipeline.slots[0])
            run_step(pipeline)
        else:
            admit_chunk(pipeline, 0, 1)
            if pipeline.clock.measure == NO_WINDOW:
                run_step(pipeline)
        pipeline.is_cut_short = pipeline.damaged = False
    finally:
        if stages:
            pipeline.store.unstage(written)
    if not has_rows_to_copy(pipeline):
        recycle_row(pipeline.writer, pipeline.timeline.retired)
    return finish_call(pipeline)
