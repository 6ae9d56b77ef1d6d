"""The base of the skyband and top-k dominating operators: their queries, their columns, and two forms of a group.

A group starts as a plain list of its rows, and a one-shot kernel solves it afresh at each step. That is quickest while
it is tiny, or while each step replaces most of it. At the first step that is neither, it gets a `Band` for good.
"""

from libc.math cimport NAN
from libcpp.algorithm cimport binary_search, sort

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.operators.dominance.band cimport check_band
from thsub_engine._core.operators.dominance.forest cimport NODE_WORDS
from thsub_engine._core.operators.dominance.workspace cimport OrientedColumn
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.memory cimport clear_and_cap, reset
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport adapt, forget_all
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    NO_BAND = -1
    NOT_IN_ANSWER = -1
    MAX_LISTED = 16             # rows; gain: 1.6x to 2.8x with 5,000 groups of 4
    MANY_GROUPS = 1024
    MAX_LISTED_AMONG_MANY = 64  # a band is as quick, but takes 29 bytes a row more in groups of 30
    ROWS_PER_FOREST_ROW = 64    # see `fit_memory`


cdef class DominanceOperator(Operator):
    """Keeps each group as a list or as a band, and leaves the answer over either to a subclass."""

    def __init__(self, Inputs inputs not None, Py_ssize_t k, maximize):
        Operator.__init__(self, inputs)
        if k < 1 or not 1 <= len(maximize) == <Py_ssize_t>self.ranked.size() <= MAX_WIDTH:
            raise ValueError(f"need k >= 1, and one direction for each of 1 to {MAX_WIDTH} ranked columns")
        self.space.facts, self.space.k, self.space.width = self.facts, k, len(maximize)
        if not inputs.order.terms.empty():
            self.space.order = &inputs.order
        self.space.forest.words = NODE_WORDS
        for greater_is_better in maximize:
            self.space.columns.push_back(OrientedColumn(NULL, -1 if greater_is_better else 1))

    def add(self, query_t query):
        self.queries.insert(query)

    def remove(self, query_t query):
        self.queries.erase(query)

    def check(self):
        """Assert every invariant, for tests."""
        cdef Py_ssize_t rows = 0, in_forest = 0
        cdef size_t group
        cdef DominanceGroup* state
        _refresh_columns(self)
        for group in range(self.tallies.size()):
            state = &self.states[group]
            rows += self.tallies[group].rows
            if state.band == NO_BAND:
                assert <Py_ssize_t>state.listed.size() == self.tallies[group].rows, "a list has lost or kept a row"
            else:
                in_forest += check_band(&self.bands[state.band], &self.space)
                self.check_banded(state.band, self.tallies[group].rows)
        assert rows == self.rows, "the rows are miscounted"
        assert in_forest == self.space.forest.count, "a row of the forest is under no point"

    def __sizeof__(self):
        cdef size_t i, size = bytes_of(self.space.forest.cells, self.queries, self.states, self.bands, self.spare_bands)
        size += bytes_of(self.space.withdrawn, self.space.touched, self.space.leaving, self.space.orphans)
        for i in range(self.states.size()):
            size += bytes_of(self.states[i].listed)
        for i in range(self.bands.size()):
            size += _band_bytes(&self.bands[i])
        return Operator.__sizeof__(self) + size + bytes_of(self.slots, self.solution, self.space.loaded)

    cdef int solve(self) except -1 nogil:
        raise NotImplementedError

    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil:
        raise NotImplementedError

    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil:
        raise NotImplementedError

    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1:
        raise NotImplementedError

    cdef int fit_memory(self, Py_ssize_t rows) except -1 nogil:
        """Resize the tables that are indexed by slot, for this many rows."""
        if not self.facts.keyed or self.facts.is_early != NULL:
            # Most rows may have been dropped, and a tiny table is quick to scan. Gain: 1.13x.
            rows = min(rows, sized(ROWS_PER_FOREST_ROW, 2) * self.space.forest.count)
        return adapt(&self.space.forest, rows, self.facts.capacity)

    cdef void free_band(self, int32_t band) noexcept nogil:
        reset(self.bands[band])

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        cdef size_t removed = out.removed.size(), added = out.added.size()
        _refresh_columns(self)
        self.space.tests = 0
        if not self.bands.empty():
            self.fit_memory(self.rows + step.arrived - step.departed // 2)
        Operator.run(self, step, out)
        out.dominance_tests += self.space.tests
        _copy_for_queries(self, out.removed, removed)
        _copy_for_queries(self, out.added, added)
        _trim_scratch(self, step.arrived + step.departed)
        return 0

    cdef void clear(self) noexcept nogil:
        Operator.clear(self)
        for band in range(self.bands.size()):
            self.free_band(band)
        self.states.clear()
        self.bands.clear()
        self.spare_bands.clear()
        self.rows = 0
        forget_all(&self.space.forest)

    cdef int open_group(self, int32_t group) except -1 nogil:
        if <size_t>group == self.states.size():
            self.states.resize(group + 1)
        self.states[group].band = NO_BAND
        return 0

    cdef void close_group(self, int32_t group) noexcept nogil:
        cdef DominanceGroup* state = &self.states[group]
        reset(state.listed)
        if state.band != NO_BAND:
            self.free_band(state.band)
            self.spare_bands.push_back(state.band)  # `_take_band` has reserved the room
            state.band = NO_BAND

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef DominanceGroup* state = &self.states[group]
        cdef Py_ssize_t rows = self.tallies[group].rows + step.arrived - step.departed
        self.rows += step.arrived - step.departed
        if state.band == NO_BAND:
            if _suits_a_list(self, step, rows):
                return _step_listed(self, state.listed, step, out)
            _start_band(self, state, step)
        return self.step_banded(state.band, step, rows, out)

    cdef void expect_group(self, int32_t group, int depth) noexcept nogil:
        """Prefetch a group's state, and then what it points to. Gain: 1.17x with 20,000 groups."""
        cdef DominanceGroup* state = &self.states[group]
        if depth == 0:
            prefetch(state)
        elif depth == 1:
            prefetch(<void*>state.listed.data() if state.band == NO_BAND else <void*>&self.bands[state.band])

    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil:
        cdef DominanceGroup* state = &self.states[group]
        cdef size_t i, start = out.added.size()
        if state.band != NO_BAND:
            self.answer_banded(state.band, out.added)
        for i in range(state.listed.size()):
            _output_listed(self, out.added, state.listed[i])
        for i in range(start, out.added.size()):
            out.added[i].query = query
        return 0


cdef inline void _refresh_columns(DominanceOperator op) noexcept nogil:
    """Refresh the columns' addresses, which change when the store grows."""
    cdef int j
    for j in range(op.space.width):
        op.space.columns[j].values = op.ranked[j].values


cdef inline int _copy_for_queries(DominanceOperator op, vector[Change]& changes, size_t start) except -1 nogil:
    """Give each query its own copy of the changes from `start` on."""
    cdef size_t i, count = changes.size() - start, at = start
    cdef query_t query
    if count == 0:
        return 0
    changes.resize(start + count * op.queries.size())
    for query in op.queries:
        for i in range(count):
            changes[at + i] = Change(query, changes[start + i].slot, changes[start + i].score)
        at += count
    return 0


cdef inline void _trim_scratch(DominanceOperator op, Py_ssize_t moves) noexcept nogil:
    """Free the scratch that is large beside both the rows held and the size of the step."""
    cdef size_t most = 128 + op.rows // 64 + min(moves, op.rows // 8)
    clear_and_cap(op.space.loaded, most * op.space.width)
    clear_and_cap(op.space.leaving, most)
    clear_and_cap(op.space.orphans, most)
    clear_and_cap(op.space.withdrawn, most)
    clear_and_cap(op.space.touched, most)
    clear_and_cap(op.slots, most)
    clear_and_cap(op.solution, most)


cdef inline bint _suits_a_list(DominanceOperator op, const Step* step, Py_ssize_t rows) noexcept nogil:
    """Whether solving the group afresh is likely to be cheaper than keeping a band."""
    cdef bint many = <Py_ssize_t>op.states.size() > sized(MANY_GROUPS, 8)
    if rows <= (sized(MAX_LISTED_AMONG_MANY, 4) if many else sized(MAX_LISTED, 2)):
        return True
    if 3 * step.arrived > 2 * rows:  # most rows are new; gain: up to 2x in a tumbling window
        return True
    # In a band, about k / rows of the arrivals and departures change a point, and each of those is compared with about
    # k points. Gain: 3.6x with k = 1,000 in a window of 4,000.
    cdef double share = min(1.0, <double>op.space.k / max(rows, 1))
    return (step.arrived + step.departed) * share * share > sized(4, 16)


cdef int _step_listed(DominanceOperator op, vector[ListedRow]& listed, const Step* step, Output* out) except -1 nogil:
    """Apply a step to a listed group, and solve it again if its answer may have changed."""
    cdef size_t i, old, removed = out.removed.size()
    _remove_listed(op, listed, step, out)
    # A row outside a skyband stays outside while all of the band's rows stay. Gain: 1.6x for groups of 40.
    cdef bint outsiders_matter = op.scored or out.removed.size() > removed
    old = listed.size()
    listed.resize(old + step.arrived)
    for i in range(<size_t>step.arrived):
        listed[old + i] = ListedRow(step.arrivals[i], NOT_IN_ANSWER)
    if listed.capacity() > 4 * listed.size() + 8:
        listed.shrink_to_fit()
    if step.arrived or (outsiders_matter and old):
        _copy_slots(listed, 0 if outsiders_matter else old, op.slots)
        op.solve()
        _take_solution(op, listed, out)
    return 0


cdef int _take_solution(DominanceOperator op, vector[ListedRow]& listed, Output* out) except -1 nogil:
    """Store the new answer in the list, and output how it differs from the old."""
    cdef size_t i, found = 0
    cdef int32_t score
    for i in range(listed.size()):
        score = NOT_IN_ANSWER
        if found < op.solution.size() and op.slots[op.solution[found].row] == listed[i].slot:
            score = op.solution[found].count if op.scored else 0
            found += 1
        if score != listed[i].score:
            _output_listed(op, out.removed, listed[i])
            listed[i].score = score
            _output_listed(op, out.added, listed[i])
    return 0


cdef int _remove_listed(DominanceOperator op, vector[ListedRow]& listed, const Step* step, Output* out) except -1 nogil:
    """Remove the departures from the list, and output those that were in the answer."""
    cdef size_t i, kept = 0
    cdef Py_ssize_t gone = 0
    if step.departed == 0:
        return 0
    cdef bint in_order = _leave_in_order(listed, step)  # which saves a sort; gain: 2.2x in a tumbling window
    if not in_order:
        op.slots.assign(step.departures, step.departures + step.departed)
        sort(op.slots.begin(), op.slots.end())
    for i in range(listed.size()):
        if gone < step.departed and (
            listed[i].slot == step.departures[gone] if in_order
            else binary_search(op.slots.begin(), op.slots.end(), listed[i].slot)
        ):
            gone += 1
            _output_listed(op, out.removed, listed[i])
        else:
            listed[kept] = listed[i]
            kept += 1
    listed.resize(kept)
    return 0


cdef inline bint _leave_in_order(vector[ListedRow]& listed, const Step* step) noexcept nogil:
    """Whether the departures are in the order of the list."""
    cdef Py_ssize_t gone = 0
    cdef size_t i
    for i in range(listed.size()):
        gone += listed[i].slot == step.departures[gone]
        if gone == step.departed:
            return True
    return False


cdef inline int _output_listed(DominanceOperator op, vector[Change]& changes, ListedRow row) except -1 nogil:
    if row.score != NOT_IN_ANSWER:
        add_change(changes, row.slot, <double>row.score if op.scored else NAN)
    return 0


cdef int _copy_slots(vector[ListedRow]& listed, size_t settled, vector[slot_t]& slots) except -1 nogil:
    """Set `slots` to the list's rows, but of the first `settled` only those in the answer."""
    cdef size_t i, count = 0
    slots.resize(listed.size())
    for i in range(listed.size()):
        slots[count] = listed[i].slot
        count += (i >= settled) | (listed[i].score != NOT_IN_ANSWER)
    slots.resize(count)
    return 0


cdef int _start_band(DominanceOperator op, DominanceGroup* state, const Step* step) except -1 nogil:
    """Load a new band with the rows that the group had before this step. Their answer has been output already."""
    cdef vector[ListedRow] listed
    cdef Step load = step[0]
    cdef Output unread
    state.band = _take_band(op)
    listed.swap(state.listed)
    _copy_slots(listed, 0, op.slots)
    load.arrivals, load.arrived, load.departed = op.slots.data(), op.slots.size(), 0
    load.one_expiry = not op.facts.windowed
    op.fit_memory(op.rows)
    return op.step_banded(state.band, &load, load.arrived, &unread)


cdef int32_t _take_band(DominanceOperator op) except -1 nogil:
    cdef int32_t band = op.bands.size()
    if op.spare_bands.empty():
        op.bands.resize(band + 1)
        op.spare_bands.reserve(op.bands.capacity())
    else:
        band = op.spare_bands.back()
        op.spare_bands.pop_back()
    return band


cdef size_t _band_bytes(Band* band) noexcept:
    cdef size_t i, size = bytes_of(band.points, band.index.values, band.index.alive, band.index.marked)
    for i in range(band.points.size()):
        size += bytes_of(band.points[i].rows)
    return size + bytes_of(band.index.vacant, band.index.cuts, band.index.bitmaps)
