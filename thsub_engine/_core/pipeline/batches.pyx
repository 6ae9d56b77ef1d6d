"""Takes a batch: plans it, which raises every error and changes nothing, and then commits it in chunks."""

from thsub_engine._core.errors import InputError, LimitError, absence_advice
from thsub_engine._core.rejection import find_bad_rows, independent_errors, renumbered

from cpython.exc cimport PyErr_CheckSignals
from libcpp.vector cimport vector

from thsub_engine._core.output.changes cimport Changes, with_rejected
from thsub_engine._core.pipeline.calls cimport finish_call
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.pipeline.steps cimport CHUNK_ROWS, admit_chunk, copy_out, run_step
from thsub_engine._core.store.derived cimport ValueColumn, refuse
from thsub_engine._core.store.dictionary cimport UNKNOWN_CODE
from thsub_engine._core.table.column cimport Cells, read_cell
from thsub_engine._core.table.scalars cimport UNHASHABLE, Reading
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport MISSING_CODE, code_t
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.clock cimport NO_WINDOW, ClockState
from thsub_engine._core.window.feed cimport Feed, MarkFamilies, batch_row


cdef Changes push_batch(Pipeline pipeline, Table batch, list deleted, bint rehearse, tuple add):
    """Plan and commit. Unless `add` is None, the batch is an update."""
    cdef vector[code_t] codes
    cdef ClockState state = pipeline.clock.state
    cdef Py_ssize_t written = 0
    cdef dict families = pipeline.store.families
    cdef Table stored = batch
    pipeline.writer.is_planned = False
    if deleted is not None:
        find_keys(pipeline, deleted, codes)
    if pipeline.finished and (batch.size or deleted is None):
        raise InputError("finish() has been called, so this engine takes no more rows; make a new one")
    try:
        if batch.size:
            stored = _rows_to_store(pipeline, batch, add)
            families = _plan(pipeline, batch, stored, &state)
            if pipeline.timeline.held + stored.size > pipeline.max_rows:
                _check_room(pipeline, stored, codes, &state)
        if rehearse:
            return None
        if stored.size and (families is not pipeline.store.families or pipeline.clock.state.pushed == 0):
            if pipeline.review is not None:
                pipeline.review(families)
            pipeline.blank = None
        if stored.size:
            pipeline.store.adopt(stored, families)
        pipeline.clock.state.family = state.family
        pipeline.is_cut_short = True
        if pipeline.rejections is not None:
            pipeline.rejected += len(pipeline.rejections)
        _commit(pipeline, stored, codes, &written)
        pipeline.is_cut_short = False
    finally:
        _unstage(pipeline, written)
    return finish_call(pipeline)


cdef Table rehearse_batch(Pipeline pipeline, Table batch, tuple add, bint goes_on):
    """Plan a batch, but for `max_rows`, and return the rows to store.

    With `goes_on`, the clock and the columns' families are left as they would be after it. The caller restores them.
    """
    cdef ClockState state = pipeline.clock.state
    try:
        stored = _rows_to_store(pipeline, batch, add)
        families = _plan(pipeline, batch, stored, &state)
        if goes_on:
            pipeline.clock.state, pipeline.store.families = state, families
            if pipeline.change_feed is not None:
                pipeline.change_feed.families = pipeline.change_feed.planned
        return stored
    finally:
        _unstage(pipeline, 0)


cdef int find_keys(Pipeline pipeline, list keys, vector[code_t]& codes) except -1:
    """List the dictionary codes of those keys that are known."""
    cdef code_t code
    if keys and pipeline.keys is None:
        raise InputError("rows can be deleted only by key; make the engine with key=")
    for key in keys:
        code = pipeline.keys.find(key)
        if code != UNKNOWN_CODE and code != MISSING_CODE:
            codes.push_back(code)
    return 0


cdef inline int _unstage(Pipeline pipeline, Py_ssize_t written) except -1:
    pipeline.clock.forget_times()
    if pipeline.change_feed is not None:
        pipeline.change_feed.unstage()
    return pipeline.store.unstage(written)


cdef inline Table _rows_to_store(Pipeline pipeline, Table batch, tuple add):
    """Return the batch without the rows that delete, and merged if it is an update."""
    if pipeline.change_feed is not None:
        return _read_feed(pipeline, pipeline.change_feed, batch, add)
    return batch if add is None else pipeline.merger.merge(batch, add, pipeline.one_row)


cdef Table _read_feed(Pipeline pipeline, Feed feed, Table batch, tuple add):
    cdef vector[code_t] deleted
    pipeline.merger.stage_keys(batch)
    for column in pipeline.key_columns:
        _check_keys(column, batch)
    cdef Table merged, stored = feed.read(batch, add)
    feed.place_keys()
    if add is None or not stored.size:
        return stored
    cdef bint sums_expiries = feed.expires is not None and feed.expires in add
    try:
        while True:
            feed.find_stale(deleted)
            merged = pipeline.merger.merge(stored, add, None if sums_expiries else pipeline.one_row)
            if not sums_expiries or feed.read_summed_expiries(merged):
                return merged
    except InputError as error:
        raise _in_pushed_batch(feed, error) from None


def _in_pushed_batch(Feed feed, error):
    """Renumber an error about the rows to store."""
    return error if feed is None or not feed.deletions else renumbered(error, lambda row: batch_row(feed, row))


cdef dict _plan(Pipeline pipeline, Table batch, Table stored, ClockState* state):
    """Stage the rows to store, and raise whatever is wrong with them. Returns the columns' families with them in."""
    if not stored.size:
        return pipeline.store.families
    cdef bint is_reused = stored is pipeline.one_row.batch or stored is pipeline.one_row.whole
    cdef dict families = pipeline.store.match(stored, is_reused)
    if families is not pipeline.store.families and pipeline.replan is not None:
        pipeline.merger.unstage_keys()  # deriving a pair of columns stages both
        pipeline.replan(families)
        if pipeline.change_feed is not None:
            pipeline.merger.stage_keys(batch)
            pipeline.change_feed.place_keys()
    try:
        pipeline.store.stage(stored, families)
    except InputError as error:
        raise _in_pushed_batch(pipeline.change_feed, error) from None
    if pipeline.change_feed is None:
        for column in pipeline.key_columns:
            _check_keys(column, stored)
    pipeline.clock.plan(stored, state)
    if not pipeline.spans.active.empty():
        pipeline.spans.check_times(stored, state.family)
    return families


cdef int _check_room(Pipeline pipeline, Table stored, vector[code_t]& deleted, const ClockState* state) except -1:
    cdef Feed feed = pipeline.change_feed
    held = pipeline.timeline.held_after(stored, state, deleted) if feed is None else feed.held_after(deleted)
    if held > pipeline.max_rows:
        raise LimitError(
            f"this push would leave {held:,} rows held, and max_rows is {pipeline.max_rows:,}; "
            "raise max_rows, use a smaller window, or delete rows"
        )
    return 0


cdef int _check_keys(ValueColumn column, Table batch) except -1:
    cdef Py_ssize_t i
    cdef Cells cells = batch.column(column.name)
    cdef Reading reading
    cdef const code_t* codes = column.staged.data()
    if cells is None:
        advice = absence_advice(column.name, batch.cells)
        raise refuse(batch, 0, column.name, f"is missing: the batch lacks the key's column{advice}")
    for i in range(batch.size):
        if codes[i] == MISSING_CODE:
            raise refuse(batch, i, column.name, "is missing, and every row needs its key")
    if cells.families & 1 << UNHASHABLE:
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            if reading.family == UNHASHABLE:
                raise refuse(batch, i, column.name, "cannot be a key; use text, a number or a tuple of them")
    return 0


cdef int _commit(Pipeline pipeline, Table batch, vector[code_t]& deleted, Py_ssize_t* written) except -1:
    """Delete, then store the batch and run its steps. `written` counts the rows stored, even if this raises."""
    cdef Py_ssize_t start, count, chunk = sized(CHUNK_ROWS, 3)
    cdef bint windowed = pipeline.clock.measure != NO_WINDOW
    if batch.size > chunk and not windowed and pipeline.keys is None:  # every row will stay; 2.6x on 600,000
        pipeline.store.reserve(batch.size)
        pipeline.timeline.arrivals.reserve(batch.size)
    pipeline.damaged = True
    if pipeline.change_feed is not None:
        pipeline.change_feed.begin(deleted)
        if not batch.size:
            pipeline.change_feed.admit(NULL, 0)
    elif not deleted.empty():
        pipeline.timeline.delete(deleted, False)
        if windowed:
            run_step(pipeline)
    while written[0] < batch.size:
        start, count = written[0], min(chunk, batch.size - written[0])
        if start:
            pipeline.damaged = False
            copy_out(pipeline)
            PyErr_CheckSignals()
            pipeline.damaged = True
        pipeline.store.write(start, count, pipeline.clock.state.pushed, pipeline.slots)
        written[0] += count
        admit_chunk(pipeline, start, count)
    if not windowed:
        run_step(pipeline)
    pipeline.damaged = False
    return 0


cdef Changes push_good_rows(Pipeline pipeline, rows, list deleted, bint rehearse, tuple add):
    """Push a `GoodRows`, dropping its bad rows until the rest are taken."""
    cdef bint is_searched = False
    while True:
        pipeline.rejections = rows.rejected or None
        try:
            changes = push_batch(pipeline, rows.batch, deleted, rehearse, add)
            return with_rejected(changes, rows.rejected) if rows.rejected and not rehearse else changes
        except InputError as error:
            if pipeline.finished or pipeline.is_cut_short:
                raise
            if not is_searched:
                is_searched = True
                if _drop_bad_rows(pipeline, rows, add):
                    continue
            if error.row is None:
                raise
            rows.drop({error.row: error})  # it is bad only because of good rows of its key before it
        finally:
            pipeline.rejections = None


cdef bint _drop_bad_rows(Pipeline pipeline, rows, tuple add) except -1:
    """Drop the rows that are bad in themselves, and then those that do not fit their keys' held rows."""
    cdef Py_ssize_t count = len(rows.rejected)
    rows.drop(_find_bad_rows(pipeline, rows.batch, add, True))
    if add is not None:
        rows.drop(independent_errors(rows.batch, pipeline.key, _find_bad_rows(pipeline, rows.batch, add, False)))
    return len(rows.rejected) > count


def _find_bad_rows(Pipeline pipeline, Table batch, tuple add, bint unmerged):
    cdef ClockState state = pipeline.clock.state
    cdef dict families = pipeline.store.families
    cdef Feed feed = pipeline.change_feed
    cdef MarkFamilies marks
    if feed is not None:
        marks = feed.families

    def rehearse(Table rows):
        if unmerged and add:
            pipeline.merger.check_addends(rows, add)
            rows = rows.select([name for name in rows.cells if name not in add])
        rehearse_batch(pipeline, rows, None if unmerged else add, True)

    try:
        return find_bad_rows(batch, rehearse)
    finally:
        pipeline.clock.state, pipeline.store.families = state, families
        if feed is not None:
            feed.families = marks
