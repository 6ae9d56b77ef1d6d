"""The base class of operators. It leaves out rows that lack a ranked value, and splits a step into groups.

An operator knows a row's values, tie-break and expiry, and no window, name or Python object. Besides the four
methods that base.pxd lists, a subclass has these, called with the GIL:

    add(query, ...)   registers a query; the operator may already hold rows
    remove(query)     drops one
    check()           asserts the operator's invariants, for tests

After a step that failed, every group is closed and the rows are loaded again, so `close_group` must cope with a
group in any state, and with one that is already closed. Two operators may run at once on different threads.
"""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn, NumberColumn
from thsub_engine._core.store.places cimport DistanceFrom
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport Numbers, Output, Step, code_t, query_t, slot_t
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.row_order cimport OrderTerm
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport adapt, contains, entry, erase, fetch, forget_all, insert
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.span_rows cimport SpanRows

cdef enum:
    LEAST_SCRATCH = 4096    # rows of scratch that are kept between steps, and 8 more for each group,
    MOST_SCRATCH = 1 << 15  # up to this
    DEPTHS = 3              # of `expect_group`
    GROUPS_PER_DEPTH = 3    # groups stepped between one depth and the next


cdef class Inputs:
    """The columns that one operator reads, of a store or of a span's rows in it.

    `order` lists columns and distances, each with whether it descends.
    """

    def __init__(self, store not None, ranked, range_tested, CodeColumn grouping, CodeColumn keys, order=()):
        cdef NumberColumn column
        self.facts = &(<SpanRows>store).facts if isinstance(store, SpanRows) else &(<Store?>store).facts
        self.owners, self.order.facts = (store, *ranked, *range_tested, grouping, keys, *order), self.facts
        for source, descends in order:
            self.order.terms.push_back(_order_term(source, -1 if descends else 1))
        for column in ranked:
            self.ranked.push_back(&column.view)
        for column in range_tested:
            self.range_tested.push_back(&column.view)
        self.grouping = &grouping.view if grouping is not None else NULL
        self.keys = &keys.view if keys is not None else NULL


cdef OrderTerm _order_term(source, int sign) except *:
    if isinstance(source, DistanceFrom):
        return OrderTerm(NULL, sign, &(<DistanceFrom>source).origin)
    return OrderTerm(&(<NumberColumn?>source).view, sign, NULL)


cdef class Operator:
    """Keeps the answers of some queries current, for each group of rows."""

    def __init__(self, Inputs inputs not None):
        self.inputs = inputs
        self.facts = inputs.facts
        self.ranked.assign(inputs.ranked.begin(), inputs.ranked.end())
        self.group_of.words = 1
        forget_all(&self.group_of)

    def __sizeof__(self):
        scratch = bytes_of(self.row_groups, self.touched_groups, self.sorted_slots)
        return object.__sizeof__(self) + bytes_of(self.tallies, self.closed_groups, self.group_of.cells) + scratch

    cdef int open_group(self, int32_t group) except -1 nogil:
        """Make empty state for `group`, which is at most one past every group so far."""
        raise NotImplementedError

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        """Take the group's part of a step, and write the net change of each query's answer."""
        raise NotImplementedError

    cdef void close_group(self, int32_t group) noexcept nogil:
        """Free the group's memory."""

    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil:
        """Write the group's current answer to `out.added`."""
        raise NotImplementedError

    cdef void expect_group(self, int32_t group, int depth) noexcept nogil:
        """Prefetch a group that will soon be stepped: at depth 0 its record, then what that points to."""

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        """Take a step, and write the net change of each query's answer."""
        cdef Step complete = step[0]
        cdef vector[slot_t] arrivals, departures
        if has_gaps(self.ranked):
            keep_complete(self.ranked, &complete, arrivals, departures, &out.skipped)
        if complete.arrived + complete.departed == 0:
            return 0
        if self.inputs.grouping != NULL:
            return _run_groups(self, &complete, out)
        if self.tallies.empty() or self.tallies[0].rows == 0:
            _find_group(self, 0)
        return _run_group(self, 0, &complete, out)

    cdef int answer(self, query_t query, Output* out) except -1 nogil:
        """Write a query's current answer, over all groups, to `out.added`."""
        cdef size_t group
        for group in range(self.tallies.size()):
            if self.tallies[group].rows:
                self.answer_group(group, query, out)
        return 0

    cdef void clear(self) noexcept nogil:
        """Forget every row, and keep the queries."""
        cdef size_t group
        for group in range(self.tallies.size()):
            self.close_group(group)
        self.tallies.clear()
        self.closed_groups.clear()
        forget_all(&self.group_of)

    @property
    def groups(self):
        """How many groups hold rows."""
        return self.group_of.count


cdef int keep_complete(
    vector[const Numbers*]& columns, Step* step, vector[slot_t]& arrivals, vector[slot_t]& departures,
    vector[slot_t]* skipped,
) except -1 nogil:
    """Narrow a step to the rows that have a value in all these columns. The two empty vectors get to own its lists.

    The other arrivals are appended to `skipped`, unless it is NULL.
    """
    _list_complete(columns, step.arrivals, step.arrived, arrivals, skipped)
    _list_complete(columns, step.departures, step.departed, departures, NULL)
    step.arrivals, step.arrived = arrivals.data(), arrivals.size()
    step.departures, step.departed = departures.data(), departures.size()
    return 0


cdef int _list_complete(
    vector[const Numbers*]& columns, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept, vector[slot_t]* rest
) except -1 nogil:
    cdef Py_ssize_t i
    cdef size_t j
    cdef bint complete
    cdef double value
    kept.reserve(count)
    for i in range(count):
        complete = True
        for j in range(columns.size()):
            value = columns[j].values[slots[i]]
            complete &= value == value
        if complete:
            kept.push_back(slots[i])
        elif rest != NULL:
            rest.push_back(slots[i])
    return 0


cdef inline int32_t _find_group(Operator op, code_t code) except -1 nogil:
    """The group of this code, opened if need be."""
    return entry(&op.group_of, code)[0] if contains(&op.group_of, code) else _open_group(op, code)


cdef int32_t _open_group(Operator op, code_t code) except -1 nogil:
    cdef int32_t group
    op.greatest_code = max(op.greatest_code, code)
    adapt(&op.group_of, op.group_of.count + 1, op.greatest_code + 1)
    if op.closed_groups.empty():
        group = op.tallies.size()
        # Reserve first, so that no failure can leave an open group without a tally.
        op.tallies.reserve(op.tallies.capacity() if <size_t>group < op.tallies.capacity() else 2 * group + 1)
        op.open_group(group)
        op.tallies.push_back(GroupTally(code, 0, 0, 0, 0))
    else:
        group = op.closed_groups.back()
        op.closed_groups.pop_back()
        op.open_group(group)
        op.tallies[group].code = code
    insert(&op.group_of, code)[0] = group
    return group


cdef int _run_group(Operator op, int32_t group, const Step* step, Output* out) except -1 nogil:
    op.step_group(group, step, out)
    op.tallies[group].rows += step.arrived - step.departed
    if op.tallies[group].rows == 0:
        op.close_group(group)
        erase(&op.group_of, op.tallies[group].code)
        op.closed_groups.push_back(group)
    return 0


cdef int _run_groups(Operator op, const Step* step, Output* out) except -1 nogil:
    # Many groups do not fit in cache, so prefetch the next ones (1.9x, top-k in 5,000 groups of 60 rows).
    cdef bint prefetches = <Py_ssize_t>op.tallies.size() > sized(512, 2)
    cdef GroupTally* tally
    cdef Step part = step[0]
    cdef Py_ssize_t i
    _sort_by_group(op, step, prefetches)
    for i in range(<Py_ssize_t>op.touched_groups.size()):
        if prefetches:
            _prefetch_groups(op, i)
        tally = &op.tallies[op.touched_groups[i]]
        part.arrived, part.departed = tally.arrived, tally.departed
        part.departures = op.sorted_slots.data() + tally.cursor - part.departed
        part.arrivals = part.departures - part.arrived
        tally.arrived = tally.departed = 0
        _run_group(op, op.touched_groups[i], &part, out)
    if step.arrived + step.departed > min(<Py_ssize_t>MOST_SCRATCH, LEAST_SCRATCH + 8 * <Py_ssize_t>op.tallies.size()):
        release(op.row_groups)
        release(op.touched_groups)
        release(op.sorted_slots)
    return 0


cdef inline void _prefetch_groups(Operator op, size_t current) noexcept nogil:
    cdef size_t ahead
    cdef int depth
    for depth in range(DEPTHS):
        ahead = current + (DEPTHS - depth) * GROUPS_PER_DEPTH
        if ahead < op.touched_groups.size():
            prefetch(&op.tallies[op.touched_groups[ahead]])
            op.expect_group(op.touched_groups[ahead], depth)


cdef int _sort_by_group(Operator op, const Step* step, bint prefetches) except -1 nogil:
    """Sort the step's rows by group into `sorted_slots`. It is a stable counting sort, with arrivals first."""
    cdef Py_ssize_t i, start = 0, total = step.arrived + step.departed
    cdef GroupTally* tally
    cdef int32_t group
    op.row_groups.resize(total)
    op.sorted_slots.resize(total)
    op.touched_groups.resize(total)
    cdef int32_t* touched = op.touched_groups.data()
    cdef int32_t* groups = op.row_groups.data()
    cdef slot_t* sorted_slots = op.sorted_slots.data()
    _find_groups(op, step.arrivals, step.arrived, groups, prefetches)
    _find_groups(op, step.departures, step.departed, groups + step.arrived, prefetches)
    cdef GroupTally* tallies = op.tallies.data()
    for i in range(total):
        if prefetches and i + 2 * AHEAD < total:
            prefetch(&tallies[groups[i + 2 * AHEAD]])
        tally = &tallies[groups[i]]
        touched[0] = groups[i]
        touched += tally.arrived + tally.departed == 0  # a branch here could not be predicted
        (&tally.arrived if i < step.arrived else &tally.departed)[0] += 1
    op.touched_groups.resize(touched - op.touched_groups.data())
    for group in op.touched_groups:
        tallies[group].cursor = start
        start += tallies[group].arrived + tallies[group].departed
    for i in range(total):
        tally = &tallies[groups[i]]
        sorted_slots[tally.cursor] = step.arrivals[i] if i < step.arrived else step.departures[i - step.arrived]
        tally.cursor += 1
    return 0


cdef inline int _find_groups(
    Operator op, const slot_t* slots, Py_ssize_t count, int32_t* groups, bint prefetches
) except -1 nogil:
    """Write each row's group. The codes are gathered first, so that their lookups can be prefetched."""
    cdef const code_t* codes = op.inputs.grouping.codes
    cdef Py_ssize_t i
    for i in range(count):
        groups[i] = codes[slots[i]]
    for i in range(count):
        if prefetches and i + 2 * AHEAD < count:
            fetch(&op.group_of, groups[i + 2 * AHEAD])
        groups[i] = _find_group(op, groups[i])
    return 0
