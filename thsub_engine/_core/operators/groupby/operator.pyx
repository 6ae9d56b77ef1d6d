"""`GroupByOperator`: updates each group's aggregates in place, and lists the groups whose rows must change.

It writes no output. After each step `_core/group_rows.pyx` calls `list_changes`, `rows_of` and `finish_step`.
"""

from sys import getsizeof

cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.operators.groupby.accumulator cimport Accumulator
from thsub_engine._core.operators.groupby.numbering cimport GroupNumbering
from thsub_engine._core.operators.groupby.records cimport (
    CACHED_GROUPS, LINGERS, MOST_SHORTLISTS, PUBLISHED, QUEUED, TOUCHED, GroupRecord, GroupRecords, Members, enqueue,
    group_t,
)
from thsub_engine._core.operators.groupby.shortlist cimport Shortlist
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport Output, Step
from thsub_engine._core.util.memory cimport clear_and_cap, reset
from thsub_engine._core.util.platform cimport FAR_AHEAD, prefetch
from thsub_engine._core.util.sizes cimport bytes_of

cdef enum:
    KEPT_SCRATCH = 1 << 16  # groups or rows, of room that a list keeps from one step to the next


@cython.final
cdef class GroupByOperator(Operator):
    def __init__(self, Inputs inputs not None, GroupNumbering numbering not None, dict accumulators not None):
        cdef Accumulator accumulator
        super().__init__(inputs)
        self.numbering, self.accumulators, self.due, self.shortlists = numbering, accumulators, [], []
        for accumulator in accumulators.values():
            accumulator.facts, accumulator.records = self.facts, &self.records

    @property
    def row_count(self):
        """How many rows the groups have. A row with a list in `by` counts once for each of its groups."""
        cdef Py_ssize_t rows = 0
        cdef size_t group
        for group in range(self.records.by_group.size()):
            rows += self.records.by_group[group].rows
        return rows

    def __sizeof__(self):
        size = bytes_of(self.records.by_group, self.records.touched, self.records.queued, self.lingering)
        size += bytes_of(self.arrivals.groups, self.arrivals.slots, self.departures.groups, self.departures.slots)
        parts = self.numbering, *self.accumulators.values(), *(self.shortlists or ())
        return Operator.__sizeof__(self) + size + sum(map(getsizeof, parts))

    def set_needs(self, list shortlists):
        """Publish only the groups that these shortlists choose, from the next publishing on. None stands for all."""
        self.shortlists = shortlists if shortlists is not None and len(shortlists) <= MOST_SHORTLISTS else None
        self.has_new_needs = True

    @property
    def groups(self):
        """How many groups hold rows."""
        cdef size_t group, count = 0
        for group in range(self.records.by_group.size()):
            count += self.records.by_group[group].rows != 0
        return count

    def check(self):
        """Assert every invariant."""
        cdef GroupRecord record
        cdef Shortlist shortlist
        cdef size_t group
        assert self.records.touched.size() == 0 and self.records.queued.empty(), "a step is not published"
        for group in range(0 if self.has_new_needs else self.records.by_group.size()):
            record = self.records.by_group[group]
            assert record.rows >= 0 and not record.touch, "a record is wrong"
            is_needed = record.rows != 0 and (self.shortlists is None or record.chosen != 0)
            assert record.flags == (PUBLISHED if is_needed else record.flags and PUBLISHED | LINGERS), "a flag is wrong"
        for shortlist in () if self.has_new_needs else self.shortlists or ():
            shortlist.check()

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        cdef Members arrived
        if step.arrived + step.departed == 0:
            return 0
        with gil:
            self.mark_due()
            self.departed = self.numbering.find(step.departures, step.departed, False, &self.departures)
            arrived = self.numbering.find(step.arrivals, step.arrived, True, &self.arrivals)
            _make_room(self)
            _update(self, arrived)
        return 0

    cdef void clear(self) noexcept nogil:
        self.is_cleared = True

    cdef int mark_due(self) except -1:
        """Have the operator's changes published after this step."""
        cdef Accumulator accumulator
        if self.is_cleared:
            reset(self.records)
            self.lingering.clear()
            self.numbering.clear()
            for accumulator in self.accumulators.values():
                accumulator.clear()
                accumulator.extent = 0
            self.departed.count, self.has_new_needs, self.is_cleared = 0, True, False
        if not self.is_due:
            self.due.append(self)
            self.is_due = True
        return 0

    cdef int list_changes(self, vector[group_t]& written, vector[group_t]& erased) except -1:
        """List the groups whose rows must be written, which may find some unchanged, and those to be erased."""
        cdef GroupRecord* record
        cdef group_t group
        _queue_changes(self)
        for group in self.records.queued:
            record = &self.records.by_group[group]
            record.flags &= ~QUEUED
            if record.rows and (self.shortlists is None or record.chosen):
                record.flags = PUBLISHED
                written.push_back(group)
            elif record.rows and record.flags == PUBLISHED:
                record.flags |= LINGERS
                written.push_back(group)
                self.lingering.push_back(group)
            elif record.flags:
                record.flags = 0
                erased.push_back(group)
        clear_and_cap(self.records.queued, KEPT_SCRATCH)
        return 0

    cdef Table rows_of(self, vector[group_t]& groups):
        cdef dict cells = self.numbering.values_of(groups.data(), groups.size())
        for name, accumulator in self.accumulators.items():
            cells[name] = (<Accumulator>accumulator).values_of(groups.data(), groups.size())
        return new_table(cells, 0, groups.size())

    cdef int finish_step(self) except -1:
        cdef GroupRecord* records = self.records.by_group.data()
        cdef const group_t* touched = self.records.touched.data()
        cdef size_t i
        for i in range(self.records.touched.size()):
            records[touched[i]].touch = 0
        if self.records.moves > KEPT_SCRATCH:
            reset(self.records.touched)
            reset(self.arrivals)
            reset(self.departures)
        self.records.touched.resize(0)
        self.records.moves = self.departed.count = 0
        return self.numbering.release()


def set_tie_terms(Operator operator not None, size_t count):
    """Say that the last terms of an operator's order stand for the tie-break, and so do not keep ranks apart."""
    operator.inputs.order.tie_terms = count


cdef int _make_room(GroupByOperator op) except -1:
    cdef Accumulator accumulator
    cdef Py_ssize_t extent = op.numbering.extent()
    if extent > <Py_ssize_t>op.records.by_group.size():
        op.records.by_group.resize(extent)
        for accumulator in op.accumulators.values():
            accumulator.extent = extent
            accumulator.resize()
    return 0


cdef int _update(GroupByOperator op, Members arrived) except -1:
    cdef Accumulator accumulator
    cdef Shortlist shortlist
    op.records.moves += op.departed.count + arrived.count
    _count_rows(&op.records, op.departed, -1, op.shortlists is None)
    _count_rows(&op.records, arrived, 1, op.shortlists is None)
    for accumulator in op.accumulators.values():
        accumulator.update(op.departed, -1)
        accumulator.update(arrived, 1)
    if op.shortlists is not None and not op.has_new_needs:
        for shortlist in op.shortlists:
            shortlist.touch_risen(arrived, op.departed)
    if op.facts.keyed and op.departed.count and op.departed.slots != op.departures.slots.data():
        op.departures.slots.assign(op.departed.slots, op.departed.slots + op.departed.count)  # the route's will go
        op.departed.slots = op.departures.slots.data()
    return 0


cdef inline int _count_rows(GroupRecords* records, Members members, int sign, bint touches_all) except -1 nogil:
    """Count the rows in their groups, and touch the listed groups or else all. No branch depends on a group."""
    cdef Py_ssize_t i, count = records.touched.size()
    cdef Py_ssize_t prefetched = members.count - FAR_AHEAD if records.by_group.size() > CACHED_GROUPS else 0
    records.touched.resize(count + members.count)
    cdef GroupRecord* by_group = records.by_group.data()
    cdef group_t* touched = records.touched.data()
    cdef GroupRecord* record
    cdef int is_new
    for i in range(members.count):
        if i < prefetched:
            prefetch(&by_group[members.groups[i + FAR_AHEAD]])
        record = &by_group[members.groups[i]]
        touched[count] = members.groups[i]
        is_new = (record.listed | touches_all) > record.touch
        count += is_new
        record.rows += sign
        record.touch |= TOUCHED * is_new
    records.touched.resize(count)
    return 0


cdef int _queue_changes(GroupByOperator op) except -1:
    cdef Shortlist shortlist
    cdef group_t group
    cdef size_t i
    for group in op.lingering:
        enqueue(&op.records, group)
    clear_and_cap(op.lingering, KEPT_SCRATCH)
    if op.has_new_needs:
        _apply_needs(op)
    elif op.shortlists is None:
        for i in range(op.records.touched.size()):
            enqueue(&op.records, op.records.touched[i])
    else:
        for shortlist in op.shortlists:
            shortlist.update()
    return 0


cdef int _apply_needs(GroupByOperator op) except -1:
    """Queue every group that has or needs a row."""
    cdef GroupRecord* record
    cdef group_t group
    for group in range(<group_t>op.records.by_group.size()):
        record = &op.records.by_group[group]
        record.listed = record.chosen = 0
        if record.flags or (record.rows and op.shortlists is None):
            enqueue(&op.records, group)
    for number, shortlist in enumerate(op.shortlists or ()):
        (<Shortlist?>shortlist).start(&op.records, number)
    op.has_new_needs = False
    return 0
