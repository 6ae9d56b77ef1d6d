"""Runs the queries over groups.

Each `GroupBy` has a second pipeline, keyed by `by` and with no window. After a step of the stream, the rows of the
groups that its operator lists are upserted there or deleted, so every kind of query works over groups unchanged. That
is called *publishing*. The second pipeline's log orders its lines by the stream's log, which knows all queries.
"""

from thsub_engine._core import limits

cimport cython
from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.operator cimport GroupByOperator
from thsub_engine._core.operators.groupby.records cimport Members, group_t
from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.change_log cimport ChangeLog, Line
from thsub_engine._core.output.delta cimport CHANGED, DELETED, EXPIRED
from thsub_engine._core.output.group_changes cimport GroupChanges
from thsub_engine._core.output.reasons cimport reason_for
from thsub_engine._core.pipeline.pipeline cimport GroupStages, Pipeline, reset_output
from thsub_engine._core.store.columns cimport StoredColumn
from thsub_engine._core.store.store cimport RETIRED, WAITING
from thsub_engine._core.table.column cimport empty_like
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport Output, Step, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, contains, entry, erase, forget_all, insert
from thsub_engine._core.window.clock cimport Clock
from thsub_engine._core.window.timeline cimport Timeline

cdef enum:
    KEPT_SCRATCH = 1 << 12  # groups


@cython.final
cdef class GroupRows:
    """The published rows of one `GroupBy`, in `pipeline`."""

    cdef readonly Pipeline pipeline
    cdef GroupByOperator operator
    cdef object serial              # tells its changes from those of any other
    cdef bint is_unflushed          # it is in `GroupSet.unflushed`
    cdef SlotMap key_of             # by published group: its key's code in `pipeline`
    cdef vector[group_t] written, erased  # scratch, as is the next
    cdef vector[code_t] erased_keys

    def __init__(self, GroupByOperator operator not None, tuple by not None, tuple columns not None):
        self.operator, self.pipeline = operator, Pipeline(Clock(), by, columns, limits.MAX_ROWS)
        self.key_of.words = 1
        forget_all(&self.key_of)


@cython.final
cdef class GroupSet(GroupStages):
    """All the `GroupRows` of one pipeline."""

    cdef dict by_operator
    cdef list unflushed     # those that have published since their rows were last copied out
    cdef list sealed        # those that have logged the step under way
    cdef dict blanks        # as in `GroupChanges`; None if that is stale
    cdef Py_ssize_t added   # so far
    cdef public Py_ssize_t queries  # how many read groups

    def __init__(self):
        self.by_operator, self.due, self.unflushed, self.sealed = {}, [], [], []

    def add(self, GroupRows rows not None, ChangeLog log not None):
        """Add the rows of an operator that has had no step yet. `log` is the stream's."""
        rows.serial, rows.operator.due, rows.pipeline.log.parent = self.added, self.due, log
        self.by_operator[rows.operator], self.added, self.blanks = rows, self.added + 1, None

    def remove(self, GroupRows rows not None):
        self.by_operator.pop(rows.operator, None)
        self.blanks = None
        if rows.operator.is_due:
            self.due.remove(rows.operator)

    def settle(self, Pipeline stream not None, operators):
        """Publish for these operators, and for those that have been loaded. No registered answer changes by that."""
        cdef GroupByOperator operator
        stream.nothing = None
        for operator in operators:
            operator.mark_due()
        _publish_due(self, stream, False)

    cdef int log_step(self, Pipeline stream) except -1:
        return _publish_due(self, stream, True)

    cdef int confirm_step(self) except -1:
        self.has_logged |= len(self.sealed) > 0
        del self.sealed[:]
        return 0

    cdef int flush(self, Pipeline stream, ChangeBuffer buffer) except -1:
        cdef GroupRows rows
        cdef GroupChanges changes = None
        if buffer is not None:
            changes = buffer.groups = buffer.groups or GroupChanges.__new__(GroupChanges)
        while self.unflushed:
            rows = self.unflushed[len(self.unflushed) - 1]
            if rows.pipeline.store.columns.has_changed:
                self.blanks, stream.nothing, rows.pipeline.store.columns.has_changed = None, None, False
            _flush(rows, stream, changes)
            rows.is_unflushed = False
            self.unflushed.pop()
        self.has_logged = False
        if not self.by_operator:
            stream.groups = None
        if changes is not None:
            changes.blanks, changes.reads_stream = _blanks(self), stream.log.listed > self.queries
        return 0

    cdef int reload(self, Pipeline stream) except -1:
        cdef GroupRows rows
        while self.sealed:  # that step will be run again
            (<GroupRows>self.sealed.pop()).pipeline.log.steps.pop_back()
        for rows in self.by_operator.values():
            _note_unflushed(self, rows)
            _retire_all(rows)
            rows.operator.mark_due()
        return _publish_due(self, stream, False)


cdef dict _blanks(GroupSet groups):
    cdef GroupRows rows
    cdef StoredColumn column
    cdef dict blanks
    if groups.blanks is None:
        blanks = {}
        for rows in groups.by_operator.values():
            for column in rows.pipeline.store.columns.dense:
                blanks.setdefault(column.name, empty_like(column.cells))
        groups.blanks = blanks
    return groups.blanks


cdef inline int _note_unflushed(GroupSet groups, GroupRows rows) except -1:
    if not rows.is_unflushed:
        groups.unflushed.append(rows)
        rows.is_unflushed = True
    return 0


cdef int _publish_due(GroupSet groups, Pipeline stream, bint is_logged) except -1:
    cdef GroupByOperator operator
    while groups.due:
        operator = groups.due.pop()
        operator.is_due = False
        _publish(groups, groups.by_operator[operator], stream, is_logged)
    return 0


cdef int _publish(GroupSet groups, GroupRows rows, Pipeline stream, bint is_logged) except -1:
    clear_and_cap(rows.written, KEPT_SCRATCH)
    clear_and_cap(rows.erased, KEPT_SCRATCH)
    rows.operator.list_changes(rows.written, rows.erased)
    if not (rows.written.empty() and rows.erased.empty()):
        _note_unflushed(groups, rows)
        _erase(rows)
        _write(rows)
        _run_queries(groups, rows, stream, is_logged)
    return rows.operator.finish_step()


cdef int _erase(GroupRows rows) except -1:
    cdef group_t group
    clear_and_cap(rows.erased_keys, KEPT_SCRATCH)
    for group in rows.erased:
        rows.erased_keys.push_back(entry(&rows.key_of, group)[0])
        erase(&rows.key_of, group)
    return rows.pipeline.timeline.delete(rows.erased_keys, False)


cdef int _write(GroupRows rows) except -1:
    """Upsert the listed groups' rows. The timeline drops those that are unchanged."""
    cdef Pipeline pipeline = rows.pipeline
    cdef Py_ssize_t i, written = 0, count = rows.written.size()
    if count == 0:
        return 0
    cdef Table batch = rows.operator.rows_of(rows.written)
    try:
        families = pipeline.store.match(batch, False)
        pipeline.store.stage(batch, None)
        pipeline.store.adopt(batch, families)
        pipeline.store.write(0, count, pipeline.clock.state.pushed, pipeline.slots)
        written = count
    finally:
        pipeline.store.unstage(written)
    pipeline.timeline.make_room(count)
    pipeline.timeline.admit_unwindowed(pipeline.slots.data(), count)
    adapt(&rows.key_of, rows.key_of.count + count, rows.operator.records.by_group.size())
    for i in range(count):
        if not contains(&rows.key_of, rows.written[i]):
            insert(&rows.key_of, rows.written[i])[0] = pipeline.keys.codes[pipeline.slots[i]]
    clear_and_cap(pipeline.slots, KEPT_SCRATCH)
    return 0


cdef int _run_queries(GroupSet groups, GroupRows rows, Pipeline stream, bint is_logged) except -1:
    cdef Pipeline pipeline = rows.pipeline
    cdef Timeline timeline = pipeline.timeline
    cdef Output* out = &pipeline.output
    cdef Step step = Step(
        timeline.now, timeline.arrivals.data(), timeline.arrivals.size(),
        timeline.departures.data(), timeline.departures.size(), False, True, NULL,
    )
    if step.arrived + step.departed:
        pipeline.router.dispatch(&step, out, out)
    if is_logged and not (out.removed.empty() and out.added.empty()):
        groups.sealed.append(rows)
        try:
            pipeline.log.seal(out, stream.timeline.now, stream.clock.state.pushed, 0)
        except BaseException:
            groups.sealed.pop()
            raise
        _note_reasons(rows, stream.timeline)
    stream.dominance_tests += out.dominance_tests
    reset_output(out)
    return timeline.finish_step()


cdef int _note_reasons(GroupRows rows, Timeline stream) except -1:
    """A group that is gone has expired, unless one of the rows that it lost in this step was deleted or replaced."""
    cdef ChangeLog log = rows.pipeline.log
    cdef size_t i, steps = log.steps.size()
    cdef set deleted = _deleted_keys(rows, stream) if stream.keys is not None and not rows.erased.empty() else None
    cdef Line line
    cdef uint8_t reason
    for i in range(log.steps[steps - 2].stop if steps > 1 else 0, log.lines.size()):
        line = log.lines[i]
        if not line.key & 1:
            reason = reason_for(rows.pipeline.timeline, line.slot)
            if reason == DELETED and not (deleted and rows.pipeline.keys.codes[line.slot] in deleted):
                reason = EXPIRED
            log.reasons[i] = reason
    return 0


cdef set _deleted_keys(GroupRows rows, Timeline stream):
    """Return the keys of the erased groups that have lost a row in this step before its time."""
    cdef Members departed = rows.operator.departed
    cdef Py_ssize_t i
    cdef uint8_t reason
    cdef set groups = set()
    for i in range(departed.count):
        if rows.operator.records.by_group[departed.groups[i]].rows == 0:
            reason = reason_for(stream, departed.slots[i])
            if reason == DELETED or (reason == CHANGED and stream.store.stamps[departed.slots[i]] > stream.now):
                groups.add(departed.groups[i])
    return {rows.erased_keys[i] for i in range(<Py_ssize_t>rows.erased.size()) if rows.erased[i] in groups}


cdef int _flush(GroupRows rows, Pipeline stream, GroupChanges changes) except -1:
    """Copy the logged rows out, and then free the slots of retired rows."""
    cdef Pipeline pipeline = rows.pipeline
    cdef ChangeLog log = pipeline.log
    cdef ChangeBuffer buffer
    if not log.steps.empty():
        if (buffer := changes.buffers.get(rows.serial)) is None:
            buffer = changes.buffers[rows.serial] = ChangeBuffer.__new__(ChangeBuffer, stream.clock, pipeline.key)
        log.names, log.orders, log.spans = stream.log.names, stream.log.orders, stream.log.spans
        stream.log.orders_are_shared = True
        buffer.take(log, pipeline.timeline.late, pipeline.timeline.retired)
    return 0 if pipeline.timeline.retired.empty() else pipeline.store.recycle(pipeline.timeline.retired)


cdef int _retire_all(GroupRows rows) except -1:
    """Retire every published row, in whatever state a failure has left them."""
    cdef Pipeline pipeline = rows.pipeline
    cdef vector[slot_t] slots
    cdef slot_t slot
    pipeline.store.slots_in(WAITING, RETIRED, slots)
    for slot in slots:
        pipeline.store.states[slot] = RETIRED
    pipeline.timeline.arrivals.clear()
    pipeline.timeline.departures.clear()
    pipeline.timeline.rebuild()
    pipeline.router.clear()
    reset_output(&pipeline.output)
    forget_all(&rows.key_of)
    return 0
