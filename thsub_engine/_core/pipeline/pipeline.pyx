"""`Pipeline`: holds the store, timeline, router and change log, and takes the calls that change them.

A push is planned, which raises every error and changes nothing, and then committed in chunks. Only Ctrl-C or a
failed allocation can cut a commit short. The next call then finishes the step that was under way, on rebuilt
operators if need be, and returns all changes that are pending.
"""

from thsub_engine._core.errors import InputError
from thsub_engine._core.rejection import GoodRows

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.change_log cimport ChangeLog
from thsub_engine._core.output.changes cimport Changes, changes_in
from thsub_engine._core.pipeline.batches cimport find_keys, push_batch, push_good_rows, rehearse_batch
from thsub_engine._core.pipeline.calls cimport begin_call, finish_call, shrink_if_sparse
from thsub_engine._core.pipeline.steps cimport copy_out, run_due_steps, run_step
from thsub_engine._core.routing.router cimport Router
from thsub_engine._core.routing.spans cimport SpanRouter, SpanSet
from thsub_engine._core.store.derived cimport PairColumn, ValueColumn
from thsub_engine._core.store.row_writer cimport RowWriter
from thsub_engine._core.store.store cimport SKIPPED, Store
from thsub_engine._core.table.one_row cimport OneRow
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NO_SLOT, Output, Step, code_t, slot_t
from thsub_engine._core.util.lock cimport EngineLock, leave
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.window.clock cimport BY_TIME, NO_WINDOW, Clock
from thsub_engine._core.window.feed cimport Feed
from thsub_engine._core.window.keyed cimport live_slot_of, prefetch_holder
from thsub_engine._core.window.merger cimport RowMerger
from thsub_engine._core.window.timeline cimport Timeline

cdef enum:
    KEPT_OUTPUT = 1 << 17  # changes, of room that is kept from one step to the next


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

    def __init__(
        self, Clock clock not None, tuple key not None, declared, Py_ssize_t max_rows, tuple feed_columns=None
    ):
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
        begin_call(self)
        return self

    def __exit__(self, *error):
        leave(self.lock)

    def push(self, Table batch not None, list deleted=None, bint rehearse=False, list rejected=None):
        """Delete some keys and take a batch. With `rehearse`, only raise what that would.

        `rejected` lists the rows that have been dropped from the batch already, as `Changes.rejected` does.
        """
        begin_call(self)
        try:
            if batch.size == 1 and len(self.key) == 1:
                prefetch_holder(self.timeline, batch.column(self.key[0]))
            if self.skips_errors:
                return push_good_rows(self, GoodRows(batch, rejected), deleted, rehearse, None)
            return push_batch(self, batch, deleted, rehearse, None)
        finally:
            leave(self.lock)

    def update(self, Table batch not None, add, list rejected=None):
        """Take a batch, with each row merged into its key's. The columns that `add` names are added."""
        cdef tuple names = self.merger.checked_names(add)
        with self:
            if self.skips_errors:
                return push_good_rows(self, GoodRows(batch, rejected), None, False, names)
            return push_batch(self, batch, None, False, names)

    def merged(self, Table batch not None, add):
        """Raise what `update` would, and return the rows that it would store. It changes nothing."""
        cdef tuple names = self.merger.checked_names(add)
        with self:
            return rehearse_batch(self, batch, names, False)

    def forget(self, before):
        """Drop the versions, less than `before`, of the keys that have no row."""
        if self.change_feed is None or self.change_feed.version is None:
            raise InputError("forget() drops the versions of deleted keys; make the engine with version=")
        with self:
            self.change_feed.forget(before)
            shrink_if_sparse(self)

    def evict(self, list keys not None):
        """Remove the live rows of these keys, and leave their waiting ones."""
        cdef vector[code_t] codes
        with self:
            find_keys(self, keys, codes)
            self.is_cut_short = self.damaged = True
            self.timeline.delete(codes, True)
            run_step(self)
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

    cdef ChangeBuffer blank_buffer(self):
        """Return a buffer to copy for a call in which no row of the stream is logged or late."""
        cdef ChangeBuffer blank
        if self.blank is None or self.store.columns.has_changed:
            blank = ChangeBuffer(self.clock, self.key)
            blank.take(self.log, self.timeline.late, self.timeline.retired)
            self.blank, self.nothing, self.store.columns.has_changed = blank, None, False
        return self.blank

    cdef Changes hand_over(self):
        """Return all pending changes, and forget them."""
        copy_out(self)
        if self.change_buffer is not None or self.overdue is not None:
            changes = _pending(self)
            PyErr_CheckSignals()  # now, or Ctrl-C would strike as the call returns, and the changes be lost
            self.change_buffer = self.overdue = None
            return changes
        if self.nothing is None or self.blank is None or self.store.columns.has_changed:
            change_buffer = self.blank_buffer().empty_copy()
            if self.groups is not None:
                self.groups.flush(self, change_buffer)
            self.nothing = changes_in(change_buffer)
        return self.nothing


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


cdef Changes _follow_clock(Pipeline pipeline):
    """Run the steps of the windows that `advance` or `finish` has closed, or of the rows that have expired."""
    pipeline.blank = None
    pipeline.is_cut_short = pipeline.damaged = True
    if pipeline.change_feed is not None:
        pipeline.change_feed.expire()
        run_step(pipeline)
    if pipeline.groups is not None:
        run_due_steps(pipeline)
    else:
        with nogil:
            run_due_steps(pipeline)
    pipeline.is_cut_short = pipeline.damaged = False
    return finish_call(pipeline)
