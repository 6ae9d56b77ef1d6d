"""The operator that all top-k queries over the same rows and columns share. Its parts are in `ranking/`.

A group is a *handful* while it has few rows and few queries, and a *board* otherwise.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libcpp.pair cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Conditions
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.operators.base cimport Inputs, Operator, has_gaps, keep_complete
from thsub_engine._core.operators.topk.board cimport Board, Desk, expect_board
from thsub_engine._core.operators.topk.buffer cimport Buffer, write_ranks
from thsub_engine._core.operators.topk.entries cimport Entry, insert_sorted, prefetch_entries
from thsub_engine._core.operators.topk.handful cimport (
    HANDFUL,
    INLINE,
    Handful,
    answer_handful,
    check_handful,
    empty_handful,
    fill_handful,
    list_slots,
    step_handful,
)
from thsub_engine._core.operators.topk.roster cimport (
    Query,
    Roster,
    SetColumn,
    refresh,
    seat_t,
    sieve_of,
)
from thsub_engine._core.operators.topk.row_index cimport add_rows, list_rows
from thsub_engine._core.operators.topk.row_tree cimport slot_of, ticket_t
from thsub_engine._core.operators.topk.settling cimport check_board, free_board, seat_queries, step_board, unseat_query
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport Codes, Output, RowFacts, Step, query_t, slot_t


cdef cppclass Group:
    Board* board
    Handful handful  # its rows, if it has no board


cdef class TopKOperator(Operator):
    """`twins[j]` is the position among the ranked columns of the j-th bounded column, or -1."""

    cdef Roster roster
    cdef Desk desk
    cdef vector[Group] states                   # by group
    cdef unordered_map[query_t, seat_t] seats
    cdef list conditions                        # by seat; owns the queries' clauses
    cdef Board* idle                            # has no rows; saves seating every query when a group opens again
    cdef Py_ssize_t boards                      # groups that have one
    cdef bint half_done                         # a failed allocation has left a board in disorder

    def __init__(self, Inputs inputs not None, list twins not None):
        super().__init__(inputs)
        self.conditions = []
        self.desk.roster = &self.roster
        self.roster.facts = inputs.facts
        self.roster.axes.assign(inputs.ranked.begin(), inputs.ranked.end())
        self.roster.ranked = inputs.ranked.size()
        for j, twin in enumerate(twins):
            self.roster.range_axes.push_back(self.roster.axes.size() if twin < 0 else twin)
            if twin < 0:
                self.roster.axes.push_back(inputs.bounded.at(j))
        self.roster.values.resize(self.roster.axes.size())

    def __dealloc__(self):
        cdef size_t group
        for group in range(self.states.size()):
            free_board(self.states[group].board)
        free_board(self.idle)

    def add(self, query_t query, int32_t k, list weights not None, Conditions conditions):
        """Register a query. `conditions` starts with one range for each bounded column, in order.

        After a MemoryError the query is not registered, and the rows must be loaded again.
        """
        cdef Query entry = Query(query, k, _spare_rows(k, self.facts), 0, NULL)
        if conditions is not None:
            entry.clauses, entry.clause_count = conditions.clauses.data(), conditions.clauses.size()
        if len(weights) != self.roster.ranked or <size_t>entry.clause_count < self.roster.range_axes.size():
            raise ValueError("a query needs a weight for each ranked column and a range for each bounded one")
        self._enrol(&entry, weights, conditions)
        if k > self.roster.greatest.k:
            self.roster.greatest = entry
        try:
            self._seat_everywhere()
        except MemoryError:
            self.remove(query)
            raise

    def remove(self, query_t query):
        cdef seat_t seat = self.seats.at(query)
        cdef Py_ssize_t axis, ranked = self.roster.ranked, last = self.roster.queries.size() - 1
        cdef size_t group
        if self.half_done:
            self.clear()
        for group in range(self.states.size() if self.boards else 0):
            if self.states[group].board != NULL:
                unseat_query(self.states[group].board, seat)
        if self.idle != NULL:
            unseat_query(self.idle, seat)
        _count_set_user(&self.roster, self.roster.sieves[seat].column, -1)
        self.seats[self.roster.queries[last].id] = seat
        self.roster.queries[seat] = self.roster.queries[last]
        self.roster.sieves[seat] = self.roster.sieves[last]
        self.conditions[seat] = self.conditions[last]
        for axis in range(ranked):
            self.roster.weights[seat * ranked + axis] = self.roster.weights[last * ranked + axis]
        self.roster.reseatings += seat == 0
        self._forget(query, last)

    def check(self):
        """Assert every invariant, by brute force."""
        cdef size_t group
        cdef Group* state
        refresh(&self.roster)
        assert self.seats.size() == self.roster.queries.size() == <size_t>len(self.conditions), "a seat is lost"
        for group in range(self.tallies.size()):
            state = &self.states[group]
            held = state.handful.size if state.board == NULL else state.board.rows.count
            assert held <= self.tallies[group].rows, "a group holds a departed row"
            assert held == self.tallies[group].rows or has_gaps(self.inputs.bounded), "a group has lost a row"
            if state.board != NULL:
                check_board(state.board, &self.roster)
            check_handful(&state.handful, &self.roster)
        if self.idle != NULL:
            check_board(self.idle, &self.roster)

    cdef int open_group(self, int32_t group) except -1 nogil:
        if <size_t>group >= self.states.size():
            self.states.resize(group + 1)
        return 0

    cdef void close_group(self, int32_t group) noexcept nogil:
        self._drop_board(&self.states[group])
        empty_handful(&self.states[group].handful)

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        refresh(&self.roster)
        self.half_done = True
        if has_gaps(self.inputs.bounded):
            self._step_complete_rows(&self.states[group], step, out)
        else:
            self._step(&self.states[group], step, out)
        self.half_done = False
        return 0

    cdef void expect_group(self, int32_t group, int depth) noexcept nogil:
        cdef Group* state = &self.states[group]
        if depth == 0:
            prefetch(state)
            prefetch(&state.handful.inline_rows[INLINE - 1])
        elif state.board != NULL:
            expect_board(state.board, depth == 1)
        elif depth == 1:
            prefetch_entries(state.handful.spilled.data(), state.handful.spilled.size())

    cdef void clear(self) noexcept nogil:
        Operator.clear(self)
        free_board(self.idle)
        self.idle = NULL
        self.half_done = False

    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil:
        cdef Group* state = &self.states[group]
        cdef seat_t seat = self.seats.at(query)
        cdef Buffer* buffer
        if state.board != NULL:
            buffer = &state.board.buffers[seat]
            return write_ranks(buffer, 0, buffer.published, query, out.added)
        refresh(&self.roster)
        return answer_handful(&state.handful, &self.roster, seat, out)

    cdef int _enrol(self, const Query* query, list weights, Conditions conditions) except -1:
        cdef seat_t seat = self.roster.queries.size()
        try:
            self.conditions.append(conditions)
            self.seats.insert(pair[query_t, seat_t](query.id, seat))
            self.roster.queries.push_back(query[0])
            self.roster.sieves.push_back(sieve_of(query))
            for weight in weights:
                self.roster.weights.push_back(weight)
            _count_set_user(&self.roster, self.roster.sieves[seat].column, 1)
        except BaseException:
            self._forget(query.id, seat)
            raise
        return 0

    cdef int _forget(self, query_t query, Py_ssize_t remaining) except -1:
        self.seats.erase(query)
        self.roster.queries.resize(remaining)
        self.roster.sieves.resize(remaining)
        self.roster.weights.resize(remaining * self.roster.ranked)
        del self.conditions[remaining:]
        return 0

    cdef int _seat_everywhere(self) except -1:
        cdef size_t group
        refresh(&self.roster)
        self.half_done = True
        for group in range(self.states.size() if self.boards else 0):
            if self.states[group].board != NULL:
                seat_queries(self.states[group].board, &self.desk)
        if self.idle != NULL:
            seat_queries(self.idle, &self.desk)
        self.half_done = False
        return 0

    cdef int _step_complete_rows(self, Group* state, const Step* step, Output* out) except -1 nogil:
        """A row that lacks a range's value satisfies no query that the operator has or may get."""
        cdef vector[slot_t] arrivals, departures
        cdef Step complete = step[0]
        keep_complete(self.inputs.bounded, step.arrivals, step.arrived, arrivals, NULL)
        keep_complete(self.inputs.bounded, step.departures, step.departed, departures, NULL)
        complete.arrivals, complete.arrived = arrivals.data(), arrivals.size()
        complete.departures, complete.departed = departures.data(), departures.size()
        return self._step(state, &complete, out)

    cdef inline int _step(self, Group* state, const Step* step, Output* out) except -1 nogil:
        if state.board == NULL:
            if self._is_handful(state.handful.size + step.arrived - step.departed):
                return step_handful(&state.handful, &self.roster, step, out)
            self._make_board(state, step.now)
        step_board(state.board, &self.desk, step, out)
        if state.board.rows.count < HANDFUL:
            self._reduce(state)
        return 0

    cdef inline bint _is_handful(self, Py_ssize_t rows) noexcept nogil:
        cdef Py_ssize_t queries = self.roster.queries.size()
        return rows <= sized(HANDFUL if queries == 1 else HANDFUL // 2, 3) and queries <= sized(32, 4)

    cdef int _make_board(self, Group* state, int64_t now) except -1 nogil:
        cdef slot_t slots[HANDFUL]
        cdef Py_ssize_t count = list_slots(&state.handful, slots)
        if self.idle != NULL and count == 0:
            state.board = self.idle
            self.idle = NULL
        else:
            state.board = new Board()
            state.board.dated = self.facts.windowed and not self.facts.keyed
        state.board.now = now
        self.boards += 1
        if count:
            _sort_by_place(slots, count, self.facts.tie_break)
            add_rows(&state.board.rows, slots, count)
        empty_handful(&state.handful)
        return seat_queries(state.board, &self.desk)

    cdef int _reduce(self, Group* state) except -1 nogil:
        """Take the board from a group that no longer needs one."""
        cdef vector[ticket_t] tickets
        cdef slot_t slots[HANDFUL]
        cdef size_t i
        if self._is_handful(2 * state.board.rows.count):
            list_rows(&state.board.rows, &self.roster, tickets)
            for i in range(tickets.size()):
                slots[i] = slot_of(tickets[i])
            fill_handful(&state.handful, &self.roster, slots, tickets.size())
            self._drop_board(state)
        elif state.board.rows.count == 0 and self.idle == NULL:
            self.idle = state.board
            state.board = NULL
            self.boards -= 1
        return 0

    cdef void _drop_board(self, Group* state) noexcept nogil:
        self.boards -= state.board != NULL
        free_board(state.board)
        state.board = NULL


cdef int32_t _spare_rows(int32_t k, const RowFacts* facts) noexcept:
    """Enough that chance seldom uses them up, and that a refill, which passes over k rows, is paid for."""
    if not (facts.keyed or facts.windowed):
        return 1
    return sized(k // 2 + <Py_ssize_t>(3 * sqrt(k)) + 3, 2)


cdef void _sort_by_place(slot_t* slots, Py_ssize_t count, const int64_t* places) noexcept nogil:
    """That is about the order in which they will depart, which is what the row index is quickest at."""
    cdef Entry ties[HANDFUL]
    cdef Py_ssize_t i
    for i in range(count):
        insert_sorted(ties, i, Entry(0, slots[i], 0), places)
    for i in range(count):
        slots[i] = ties[i].slot


cdef int _count_set_user(Roster* roster, const Codes* column, int change) except -1:
    cdef size_t i = 0
    if column == NULL:
        return 0
    while i < roster.set_columns.size() and roster.set_columns[i].codes != column:
        i += 1
    if i == roster.set_columns.size():
        roster.set_columns.push_back(SetColumn(column, 0))
    roster.set_columns[i].users += change
    if roster.set_columns[i].users == 0:
        roster.set_columns.erase(roster.set_columns.begin() + i)
    return 0
