"""Drives each row through the store, timeline, router, operators and change log.

A push is planned, which raises every error and changes nothing, and then committed in chunks. Only Ctrl-C or a
failed allocation can cut a commit short. The next call then finishes the step that was under way, on rebuilt
operators if need be, and returns all changes that are pending.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.change_log cimport ChangeLog
from thsub_engine._core.output.changes cimport Changes, changes_in, with_rejected
from thsub_engine._core.output.reasons cimport note_reasons
from thsub_engine._core.routing.router cimport Router
from thsub_engine._core.routing.spans cimport SpanRouter, SpanSet
from thsub_engine._core.store.derived cimport PairColumn, ValueColumn, refuse
from thsub_engine._core.store.dictionary cimport UNKNOWN_CODE
from thsub_engine._core.store.row_writer cimport RowWriter, fits_plan, write_row
from thsub_engine._core.store.store cimport SKIPPED, Store
from thsub_engine._core.table.column cimport Cells, read_cell
from thsub_engine._core.table.one_row cimport OneRow, empty_row, fill_row
from thsub_engine._core.table.records cimport as_dict
from thsub_engine._core.table.scalars cimport UNHASHABLE, Reading
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport MISSING_CODE, NO_SLOT, Output, Step, code_t, slot_t
from thsub_engine._core.util.lock cimport EngineLock, enter, leave
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.clock cimport BY_TIME, NO_WINDOW, Clock, ClockState
from thsub_engine._core.window.feed cimport Feed, MarkFamilies, batch_row
from thsub_engine._core.window.keyed cimport live_slot_of, prefetch_holder
from thsub_engine._core.window.merger cimport RowMerger
from thsub_engine._core.window.timeline cimport Timeline

from thsub_engine._core.errors import InputError, LimitError, did_you_mean
from thsub_engine._core.rejection import GoodRows, find_bad_rows, independent_errors, renumbered

cdef enum:
    CHUNK_ROWS = 4096       # committed at a time, so that a huge batch through a small window needs little memory
    ROWS_WITHOUT_GIL = 128  # fewer keep the GIL, which is 1.2x on `push_one`
    CACHED_ROWS = 1 << 14   # with more, a single row's upsert prefetches
    KEPT_OUTPUT = 1 << 17   # changes, of room that is kept from one step to the next
    SHRINK_FACTOR = 16      # a pipeline is shrunk when it has this many times the room that its rows and queries need,
    SHRUNK_ROOM = 1 << 16   # and this many slots or codes more


cdef class GroupStages:
    """An interface, which pipeline.pxd describes."""

    cdef int log_step(self, Pipeline stream) except -1:
        raise NotImplementedError

    cdef int confirm_step(self) except -1:
        raise NotImplementedError

    cdef int flush(self, Pipeline stream, ChangeBuffer buffer) except -1:
        raise NotImplementedError

    cdef int reload(self, Pipeline stream) except -1:
        raise NotImplementedError


@cython.final
cdef class Pipeline:
    """`with pipeline:` takes the lock. The calls that take rows, keys or time do so themselves."""

    def __init__(self, Clock clock not None, tuple key not None, declared, Py_ssize_t max_rows, tuple feed_columns=None):
        """`feed_columns` has the settings `version`, `deleted` and `expires`, if any of them is given."""
        self.clock, self.key, self.max_rows = clock, key, max_rows
        self.declared = None if declared is None else frozenset(declared)
        self.store = Store(bool(key or feed_columns), clock.measure != NO_WINDOW, declared or ())
        self.key_columns = [self.store.derive(ValueColumn(name)) for name in key]
        for column in self.key_columns:
            self.keys = column if self.keys is None else self.store.derive(PairColumn(self.keys, column))
        self.timeline, self.router, self.log = Timeline(self.store, clock, self.keys), Router(), ChangeLog(self.store)
        self.spans = SpanSet(self.timeline, self.router)
        self.change_feed = feed_columns and Feed(self.timeline, *feed_columns)
        self.merger = RowMerger(self.timeline, key, self.change_feed)
        if self.store.facts.windowed and not key:  # rows leave only as they expire
            self.router.facts = &self.store.facts
        reset_output(&self.output)
        self.lock, self.one_row, self.writer = EngineLock(), OneRow((), None, ()), RowWriter(self.store)

    def __enter__(self):
        _enter(self)
        return self

    def __exit__(self, *error):
        leave(self.lock)

    def push(self, Table batch not None, list deleted=None, bint rehearse=False, list rejected=None):
        """Delete some keys and take a batch. With `rehearse`, only raise what that would.

        `rejected` lists the rows that have been dropped from the batch already, as `Changes.rejected` does.
        """
        _enter(self)
        try:
            if self.skips_errors:
                return _push_good_rows(self, GoodRows(batch, rejected), deleted, rehearse, None)
            return _push(self, batch, deleted, rehearse, None)
        finally:
            leave(self.lock)

    def update(self, Table batch not None, add, list rejected=None):
        """Take a batch, with each row merged into its key's. The columns that `add` names are added."""
        cdef tuple names = self.merger.checked_names(add)
        with self:
            if self.skips_errors:
                return _push_good_rows(self, GoodRows(batch, rejected), None, False, names)
            return _push(self, batch, None, False, names)

    def merged(self, Table batch not None, add):
        """Raise what `update` would, and return the rows that it would store. It changes nothing."""
        cdef tuple names = self.merger.checked_names(add)
        with self:
            return _rehearse(self, batch, names, False)

    def forget(self, before):
        """Drop the versions, less than `before`, of the keys that have no row."""
        if self.change_feed is None or self.change_feed.version is None:
            raise InputError("forget() drops the versions of deleted keys; make the engine with version=")
        with self:
            self.change_feed.forget(before)
            _shrink_if_sparse(self)

    def evict(self, list keys not None):
        """Remove the live rows of these keys, and leave their waiting ones."""
        cdef vector[code_t] codes
        with self:
            _find_keys(self, keys, codes)
            self.is_cut_short = self.damaged = True
            self.timeline.delete(codes, True)
            _run_step(self)
            self.is_cut_short = self.damaged = False
            return self.hand_over()

    def advance(self, time):
        cdef bint expires = self.change_feed is not None and self.change_feed.expires is not None
        if self.clock.measure != BY_TIME and not expires:
            raise InputError("advance() needs a TimeWindow or expires=; other windows close as rows are pushed")
        with self:
            if expires:
                self.change_feed.advance(time)
            else:
                self.clock.advance(time)
            return _follow_clock(self)

    def finish(self):
        with self:
            self.finished = True
            return _follow_clock(self) if self.timeline.held and self.clock.finish() else self.hand_over()

    def undelivered(self):
        """Return the changes that a call cut short has left. The next call still returns them too."""
        cdef Changes changes = self.hand_over()
        self.overdue = changes if changes else None
        return changes

    def mark_damaged(self):
        """Have the operators rebuilt before they are next used."""
        self.is_cut_short = self.damaged = True

    def counts(self):
        """Rows pushed, held, late and skipped, and dominance tests."""
        return self.clock.state.pushed, self.timeline.held, self.late, self.skipped, self.dominance_tests

    cdef slot_t live_slot(self, key) except -2:
        """Return the slot of a key's row in the last closed window, or NO_SLOT. `read_key` has checked the key."""
        return NO_SLOT if self.keys is None else live_slot_of(self.timeline, self.keys.find(key))

    cdef int load(self, list routes, Output* matches) except -1:
        """Load the last closed window, or each route's span of it, into routes whose operators are empty."""
        cdef vector[slot_t] live
        self.timeline.live_rows(live)
        if not live.empty():
            for span, own in self.spans.split(routes).items():
                self.feed(Router(own), span, live, matches)
        return 0

    cdef int feed(self, Router router, SpanRouter span, vector[slot_t]& rows, Output* matches) except -1:
        """Load a window's rows, or a span's, into a router's empty operators. Its matches write to `matches`."""
        cdef Output unread
        cdef vector[slot_t] in_span
        cdef Step step = Step(
            self.timeline.now, rows.data(), rows.size(), NULL, 0,
            True, not self.store.facts.windowed, self.log.announced.data(),
        )
        if span is not None:
            span.rows.select(rows.data(), rows.size(), in_span)
            step.now, step.arrivals, step.arrived = span.rows.start.expired, in_span.data(), in_span.size()
        reset_output(&unread)
        with nogil:
            router.dispatch(&step, matches, &unread)
        self.tally(&unread)
        return 0

    cdef void tally(self, Output* out) noexcept nogil:
        """Add an output's skipped rows and dominance tests to the counters, and clear it."""
        cdef uint8_t* states = self.store.states.data()
        cdef slot_t slot
        for slot in out.skipped:
            self.skipped += states[slot] & SKIPPED == 0
            states[slot] |= SKIPPED
        self.dominance_tests += out.dominance_tests
        reset_output(out)

    cdef Changes hand_over(self):
        """Return all pending changes, and forget them."""
        _flush(self)
        if self.change_buffer is not None or self.overdue is not None:
            changes = _pending(self)
            PyErr_CheckSignals()  # now, or Ctrl-C would strike as the call returns, and the changes be lost
            self.change_buffer = self.overdue = None
            return changes
        if self.nothing is None or self.store.columns.has_changed:
            change_buffer = ChangeBuffer(self.clock, self.key)
            (<ChangeBuffer>change_buffer).take(self.log, self.timeline.late, self.timeline.retired)
            if self.groups is not None:
                self.groups.flush(self, change_buffer)
            self.nothing, self.store.columns.has_changed = changes_in(change_buffer), False
        return self.nothing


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


cdef void reset_output(Output* out) noexcept nogil:
    clear_and_cap(out.removed, KEPT_OUTPUT)
    clear_and_cap(out.added, KEPT_OUTPUT)
    clear_and_cap(out.skipped, KEPT_OUTPUT)
    out.dominance_tests = 0


cdef Changes _pending(Pipeline pipeline):
    if pipeline.change_buffer is None:
        return pipeline.overdue
    cdef Changes fresh = changes_in(pipeline.change_buffer), overdue = pipeline.overdue
    if overdue is None:
        return fresh
    return Changes.of([*overdue, *fresh], Table.concat([overdue.late, fresh.late]))


cdef inline int _enter(Pipeline pipeline, bint takes_one_row=False) except -1:
    """Take the lock, and recover if the last call was cut short."""
    enter(pipeline.lock)
    if pipeline.is_cut_short or not takes_one_row:
        pipeline.took_one_row = pipeline.writer.is_planned = False
    if pipeline.is_cut_short:
        try:
            _recover(pipeline)
        except BaseException:
            leave(pipeline.lock)
            raise
    if not pipeline.spans.active.empty():
        pipeline.spans.follow_store()
    return 0


cdef inline Changes _push_one(Pipeline pipeline, dict row, tuple add):
    """Take one row, through a batch that is reused while the rows have the same fields."""
    _enter(pipeline, True)
    try:
        if pipeline.took_one_row and not pipeline.writer.is_planned and _suits_writer(pipeline):
            pipeline.writer.plan()
        pipeline.took_one_row = False
        while not fill_row(pipeline.one_row, row):
            pipeline.writer.is_planned = False
            pipeline.one_row = OneRow(row, pipeline.declared, pipeline.key)
        if pipeline.one_row.key is not None and pipeline.timeline.held > sized(CACHED_ROWS, 2):
            prefetch_holder(pipeline.timeline, pipeline.one_row.key)
        if fits_plan(pipeline.writer) and pipeline.timeline.held < pipeline.max_rows:
            changes = _push_like_last(pipeline, pipeline.one_row.batch, add)
        else:
            changes = _push(pipeline, pipeline.one_row.batch, None, False, add)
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
    """`_push` for one row whose fields have the types of the last row's, so that only their values can be wrong."""
    cdef ClockState state
    cdef Py_ssize_t written = 0
    cdef Table merged
    cdef bint stages = not pipeline.writer.copies_words
    try:
        if add is not None:
            merged = pipeline.merger.merge(batch, add, pipeline.one_row)
            if merged is not batch:
                return _push(pipeline, merged, None, False, None)
        if stages:
            pipeline.store.stage(batch, pipeline.store.families)
        if pipeline.clock.measure == BY_TIME:
            state = pipeline.clock.state
            pipeline.clock.plan(batch, &state)
        pipeline.is_cut_short = pipeline.damaged = True
        write_row(pipeline.writer, pipeline.clock.state.pushed, pipeline.slots)
        written = 1
        _admit_chunk(pipeline, 0, 1)
        if pipeline.clock.measure == NO_WINDOW:
            _run_step(pipeline)
        pipeline.is_cut_short = pipeline.damaged = False
    finally:
        if stages:
            pipeline.store.unstage(written)
    return _finish_call(pipeline)


cdef Changes _push_good_rows(Pipeline pipeline, rows, list deleted, bint rehearse, tuple add):
    """Push a `GoodRows`, dropping its bad rows until the rest are taken."""
    cdef bint is_searched = False
    while True:
        pipeline.rejections = rows.rejected or None
        try:
            changes = _push(pipeline, rows.batch, deleted, rehearse, add)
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
        _rehearse(pipeline, rows, None if unmerged else add, True)

    try:
        return find_bad_rows(batch, rehearse)
    finally:
        pipeline.clock.state, pipeline.store.families = state, families
        if feed is not None:
            feed.families = marks


cdef Table _rehearse(Pipeline pipeline, Table batch, tuple add, bint goes_on):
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


cdef Changes _push(Pipeline pipeline, Table batch, list deleted, bint rehearse, tuple add):
    """Plan and commit. Unless `add` is None, the batch is an update."""
    cdef vector[code_t] codes
    cdef ClockState state = pipeline.clock.state
    cdef Py_ssize_t written = 0
    cdef dict families = pipeline.store.families
    cdef Table stored = batch
    pipeline.writer.is_planned = False
    if deleted is not None:
        _find_keys(pipeline, deleted, codes)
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
            pipeline.nothing = None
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
    return _finish_call(pipeline)


cdef inline Changes _finish_call(Pipeline pipeline):
    """Return the changes of a call that may have removed rows."""
    _shrink_if_sparse(pipeline)
    return pipeline.hand_over()


cdef inline int _shrink_if_sparse(Pipeline pipeline) except -1:
    cdef Py_ssize_t needed = pipeline.timeline.held, factor = sized(SHRINK_FACTOR, 4)
    cdef Py_ssize_t room = _room(pipeline) - sized(SHRUNK_ROOM, 8)
    if room <= factor * needed or room <= pipeline.kept_room or pipeline.shrink is None:
        return 0
    _flush(pipeline)
    if pipeline.keys is not None:  # deleted keys' versions, and conditions, hold codes too
        needed = max(needed, len(pipeline.keys.dictionary))
    if room > factor * (needed + pipeline.log.listed):
        try:
            pipeline.shrink()
        except MemoryError:
            pass  # nothing has changed, and `kept_room` keeps it from being tried in every call
        pipeline.kept_room = _room(pipeline)
    return 0


cdef inline Py_ssize_t _room(Pipeline pipeline) noexcept:
    """How many slots there are, or key codes if those are more."""
    if pipeline.keys is None:
        return pipeline.store.facts.capacity
    return max(pipeline.store.facts.capacity, <Py_ssize_t>pipeline.keys.dictionary.entries.size())


cdef inline int _unstage(Pipeline pipeline, Py_ssize_t written) except -1:
    pipeline.clock.forget_times()
    if pipeline.change_feed is not None:
        pipeline.change_feed.unstage()
    return pipeline.store.unstage(written)


cdef int _find_keys(Pipeline pipeline, list keys, vector[code_t]& codes) except -1:
    """List the dictionary codes of those keys that are known."""
    cdef code_t code
    if keys and pipeline.keys is None:
        raise InputError("rows can be deleted only by key; make the engine with key=")
    for key in keys:
        code = pipeline.keys.find(key)
        if code != UNKNOWN_CODE and code != MISSING_CODE:
            codes.push_back(code)
    return 0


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
        advice = f" (if it is a data frame's index, call reset_index()){did_you_mean(column.name, batch.cells)}"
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
            _run_step(pipeline)
    while written[0] < batch.size:
        start, count = written[0], min(chunk, batch.size - written[0])
        if start:
            pipeline.damaged = False
            _flush(pipeline)
            PyErr_CheckSignals()
            pipeline.damaged = True
        pipeline.store.write(start, count, pipeline.clock.state.pushed, pipeline.slots)
        written[0] += count
        _admit_chunk(pipeline, start, count)
    if not windowed:
        _run_step(pipeline)
    pipeline.damaged = False
    return 0


cdef inline int _admit_chunk(Pipeline pipeline, Py_ssize_t start, Py_ssize_t count) except -1:
    """Admit the rows that the store has just written, which are the batch's from `start` on."""
    pipeline.timeline.make_room(count)
    if not pipeline.spans.active.empty():
        pipeline.spans.mark(pipeline.slots, start, pipeline.clock.state.pushed)
    if pipeline.change_feed is not None:
        pipeline.change_feed.admit(pipeline.slots.data(), count)
    elif pipeline.clock.measure == NO_WINDOW:
        pipeline.timeline.admit_unwindowed(pipeline.slots.data(), count)
    elif count < ROWS_WITHOUT_GIL or pipeline.groups is not None:  # each step of groups takes the GIL
        _admit(pipeline, start, count)
    else:
        with nogil:
            _admit(pipeline, start, count)
    return 0


cdef inline int _admit(Pipeline pipeline, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
    """Give a chunk to the timeline, and run each step as its window closes."""
    cdef Py_ssize_t done = 0
    while done < count:
        done += pipeline.timeline.admit(pipeline.slots.data() + done, start + done, count - done)
        _run_due_steps(pipeline)
    return 0


cdef inline int _run_due_steps(Pipeline pipeline) except -1 nogil:
    while pipeline.timeline.now < pipeline.clock.state.closed:
        if (not pipeline.spans.active.empty() and pipeline.spans.begin_own_step()) or pipeline.timeline.next_step():
            _run_step(pipeline)
    return 0


cdef inline int _run_step(Pipeline pipeline) except -1 nogil:
    cdef size_t rows = pipeline.timeline.arrivals.size() + pipeline.timeline.departures.size()
    if rows >= (ROWS_WITHOUT_GIL if pipeline.groups is None else CHUNK_ROWS):
        with nogil:
            _log_step(pipeline)
    elif rows or not pipeline.spans.active.empty():
        _log_step(pipeline)
    pipeline.is_logged = True
    pipeline.timeline.finish_step()
    pipeline.is_logged = False
    return 0


cdef inline int _log_step(Pipeline pipeline) except -1 nogil:
    """Give the timeline's step to the operators, and log what they change."""
    cdef Output* out = &pipeline.output
    cdef Step step = Step(
        pipeline.timeline.now,
        pipeline.timeline.arrivals.data(), pipeline.timeline.arrivals.size(),
        pipeline.timeline.departures.data(), pipeline.timeline.departures.size(),
        False, pipeline.timeline.one_expiry, pipeline.log.announced.data(),
    )
    pipeline.router.dispatch(&step, out, out)
    if not pipeline.spans.active.empty():
        pipeline.spans.dispatch(&step, out)
    if pipeline.groups is not None:
        with gil:
            pipeline.groups.log_step(pipeline)
    if not (out.removed.empty() and out.added.empty()):
        pipeline.log.seal(out, step.now, pipeline.clock.state.pushed, pipeline.timeline.retired.size())
        note_reasons(pipeline.log, pipeline.timeline, pipeline.spans)
    if pipeline.groups is not None:
        with gil:
            pipeline.groups.confirm_step()
    if not pipeline.spans.active.empty():
        pipeline.spans.finish_step()
    pipeline.tally(out)
    return 0


cdef Changes _follow_clock(Pipeline pipeline):
    """Run the steps of the windows that `advance` or `finish` has closed, or of the rows that have expired."""
    pipeline.nothing = None
    pipeline.is_cut_short = pipeline.damaged = True
    if pipeline.change_feed is not None:
        pipeline.change_feed.expire()
        _run_step(pipeline)
    if pipeline.groups is not None:
        _run_due_steps(pipeline)
    else:
        with nogil:
            _run_due_steps(pipeline)
    pipeline.is_cut_short = pipeline.damaged = False
    return _finish_call(pipeline)


cdef inline int _flush(Pipeline pipeline) except -1:
    """Copy the logged and late rows out of the store, and then free the slots of retired rows."""
    cdef size_t late = pipeline.timeline.late.size()
    if late or not pipeline.log.steps.empty() or (pipeline.groups is not None and pipeline.groups.has_logged):
        if pipeline.change_buffer is None:
            pipeline.change_buffer = ChangeBuffer.__new__(ChangeBuffer, pipeline.clock, pipeline.key)
        try:
            pipeline.change_buffer.take(pipeline.log, pipeline.timeline.late, pipeline.timeline.retired)
        finally:
            pipeline.late += late - pipeline.timeline.late.size()
    if pipeline.groups is not None:
        pipeline.groups.flush(pipeline, pipeline.change_buffer)
    if not pipeline.timeline.retired.empty():
        pipeline.store.recycle(pipeline.timeline.retired)
    return 0


cdef int _recover(Pipeline pipeline) except -1:
    """Finish what a call that was cut short left undone."""
    if pipeline.is_logged:
        pipeline.timeline.finish_step()
        pipeline.is_logged = False
    if pipeline.damaged:
        pipeline.log.forget_retired()
        pipeline.timeline.rebuild()
        _reload_operators(pipeline)
        if pipeline.groups is not None:
            pipeline.groups.reload(pipeline)
    pipeline.damaged = True
    if pipeline.change_feed is not None:
        pipeline.change_feed.expire()
    _run_step(pipeline)
    _run_due_steps(pipeline)
    pipeline.is_cut_short = pipeline.damaged = False
    return _flush(pipeline)


cdef int _reload_operators(Pipeline pipeline) except -1:
    """Rebuild the operators from the rows that were live before the timeline's step."""
    cdef vector[slot_t] live, before
    cdef vector[uint8_t] is_arrival
    cdef Output unread
    cdef slot_t slot
    cdef SpanRouter span
    before.assign(pipeline.timeline.departures.begin(), pipeline.timeline.departures.end())
    is_arrival.resize(pipeline.store.facts.capacity)
    for slot in pipeline.timeline.arrivals:
        is_arrival[slot] = True
    pipeline.timeline.live_rows(live)
    for slot in live:
        if not is_arrival[slot]:
            before.push_back(slot)
    pipeline.router.clear()
    reset_output(&pipeline.output)
    pipeline.spans.follow_store()
    for span in pipeline.spans.spans:
        span.router.clear()
        pipeline.feed(span.router, span, before, &unread)
    cdef int64_t now = pipeline.timeline.now
    # A loaded row must not have expired already.
    for slot in before:
        pipeline.timeline.now = min(pipeline.timeline.now, pipeline.store.stamps[slot] - 1)
    try:
        return pipeline.feed(pipeline.router, None, before, &unread)
    finally:
        pipeline.timeline.now = now
