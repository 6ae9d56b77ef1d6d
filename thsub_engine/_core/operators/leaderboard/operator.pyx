"""Keeps each group's rows in a rank tree, and reads answers, ranks and pages from it.

An answer is a prefix of the tree, so a query keeps no state: a step compares the prefix before it with that after.
"""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t
from libcpp.algorithm cimport binary_search, sort
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.operators.leaderboard.rank_tree cimport (
    AFTER_ROW, AFTER_TIED_ROWS, BEFORE_TIED_ROWS, NO_NODE, RankedRow, check_tree, count_rows, erase_row, exact_score,
    insert_row, is_within, list_range, node_t, position_of_bound, position_of_row, ranked_row, row_at,
)
from thsub_engine._core.store.places cimport DistanceFrom
from thsub_engine._core.types cimport NO_SLOT, Change, Output, Step, code_t, query_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.platform cimport AHEAD
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport adapt, contains, entry, fetch, forget_all

cdef enum:
    KEPT_SCRATCH = 1 << 12  # rows; a larger list is freed after its step


@cython.final
cdef class LeaderboardOperator(Operator):
    """The leaderboards that have one order. Unless `shows_scores`, the score is only the first `order_by` column.

    `weights` are those of the ranked columns, and then of the `distances`.
    """

    def __init__(self, Inputs inputs not None, list weights not None, bint shows_scores, distances=()):
        super().__init__(inputs)
        self.shows_scores, self.distances = shows_scores, tuple(distances)
        for distance in self.distances:
            self.forest.origins.push_back((<DistanceFrom?>distance).origin)
        self.forest.order, self.forest.leaf_of.words = &inputs.order, 1
        for weight in weights:
            self.forest.weights.push_back(weight)
        self.forest.columns.resize(self.ranked.size())
        self.clear()

    def add(self, query_t query, int32_t k, bint shares_ranks):
        self.queries.push_back(LeaderboardQuery(query, k, shares_ranks, 0, RankedRow(0, 0)))

    def remove(self, query_t query):
        self.queries.erase(self.queries.begin() + (self._find_query(query) - self.queries.data()))

    def check(self):
        """Assert every invariant."""
        cdef vector[slot_t] slots
        cdef Py_ssize_t i, rows = 0
        cdef node_t root
        self._refresh_columns()
        for root in self.roots:
            rows += 0 if root == NO_NODE else check_tree(&self.forest, root, NO_NODE)
            slots.clear()
            list_range(&self.forest, root, 0, count_rows(&self.forest, root), slots)
            for i in range(1, <Py_ssize_t>slots.size()):
                row, before = ranked_row(&self.forest, slots[i]), ranked_row(&self.forest, slots[i - 1])
                assert not is_within(&self.forest, row, before, AFTER_ROW), "rows are out of order"
        assert rows == self.forest.leaf_of.count, "a row is in no tree"

    def __sizeof__(self):
        cdef size_t i, size = bytes_of(self.forest.nodes, self.forest.leaf_of.cells, self.roots, self.queries)
        for i in range(self.forest.nodes.size()):
            size += bytes_of(self.forest.nodes[i].entries, self.forest.nodes[i].children)
        return Operator.__sizeof__(self) + size + bytes_of(self.arrivals, self.departures)

    cdef int open_group(self, int32_t group) except -1 nogil:
        if <size_t>group >= self.roots.size():
            self.roots.resize(group + 1, NO_NODE)
        return 0

    cdef void clear(self) noexcept nogil:
        Operator.clear(self)
        self.roots.release()
        self.forest.nodes.release()
        forget_all(&self.forest.leaf_of)
        self.forest.first_free = NO_NODE

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef node_t* root = &self.roots[group]
        cdef size_t q, queries = 0 if step.loading else self.queries.size()
        self._refresh_columns()
        for q in range(queries):
            self._note_old_answer(&self.queries[q], root[0])
        self._erase_departures(root, step)
        self._insert_arrivals(root, step, out)
        for q in range(queries):
            self._write_change(&self.queries[q], root[0], out)
        clear_and_cap(self.arrivals, KEPT_SCRATCH)
        clear_and_cap(self.departures, KEPT_SCRATCH)
        return 0

    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil:
        self._refresh_columns()
        cdef Py_ssize_t size = self._answer_size(self._find_query(query), self.roots[group])
        return self._write_range(query, self.roots[group], 0, size, out.added)

    cdef Py_ssize_t locate(self, slot_t slot, node_t* root) noexcept:
        """Return a row's position and find its group's tree, or return -1 if the row takes no part."""
        if slot == NO_SLOT or not contains(&self.forest.leaf_of, slot):
            return -1
        return position_of_row(&self.forest, slot, root)

    cdef node_t tree_of(self, code_t group) noexcept:
        """Return the tree of the group with this dictionary code, or NO_NODE."""
        return self.roots[entry(&self.group_of, group)[0]] if contains(&self.group_of, group) else NO_NODE

    cdef Py_ssize_t shared_rank(self, node_t root, slot_t slot) noexcept:
        """Return the rank that a row shares with those that equal it in score and `order_by`."""
        self._refresh_columns()
        return 1 + position_of_bound(&self.forest, root, ranked_row(&self.forest, slot), BEFORE_TIED_ROWS)

    cdef int write_page(self, node_t root, Py_ssize_t start, Py_ssize_t stop, vector[Change]& rows) except -1:
        """Append the rows at these positions, with their scores."""
        self._refresh_columns()
        return self._write_range(0, root, start, stop, rows)

    cdef inline void _refresh_columns(self) noexcept nogil:
        """Read the columns' addresses again, since the store may have moved them."""
        cdef size_t i
        for i in range(self.ranked.size()):
            self.forest.columns[i] = self.ranked[i].values

    cdef LeaderboardQuery* _find_query(self, query_t query) noexcept nogil:
        cdef LeaderboardQuery* found = self.queries.data()
        while found.id != query:
            found += 1
        return found

    cdef inline Py_ssize_t _answer_size(self, const LeaderboardQuery* query, node_t root) noexcept nogil:
        cdef Py_ssize_t rows = count_rows(&self.forest, root)
        if rows <= query.k or not query.shares_ranks:
            return min(rows, <Py_ssize_t>query.k)
        return position_of_bound(&self.forest, root, row_at(&self.forest, root, query.k - 1), AFTER_TIED_ROWS)

    cdef inline void _note_old_answer(self, LeaderboardQuery* query, node_t root) noexcept nogil:
        query.old_size = self._answer_size(query, root)
        if query.old_size:
            query.old_last = row_at(&self.forest, root, query.old_size - 1)

    cdef inline int _erase_departures(self, node_t* root, const Step* step) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(step.departed):
            if i + AHEAD < step.departed:
                fetch(&self.forest.leaf_of, step.departures[i + AHEAD])
            if contains(&self.forest.leaf_of, step.departures[i]):
                self.departures.push_back(ranked_row(&self.forest, step.departures[i]))
                erase_row(&self.forest, root, step.departures[i])
        return 0

    cdef inline int _insert_arrivals(self, node_t* root, const Step* step, Output* out) except -1 nogil:
        cdef RankedRow row
        cdef Py_ssize_t i
        adapt(&self.forest.leaf_of, self.forest.leaf_of.count + step.arrived, self.facts.capacity)
        for i in range(step.arrived):
            row = ranked_row(&self.forest, step.arrivals[i])
            if row.rough_score != row.rough_score:
                out.skipped.push_back(row.slot)
                continue
            insert_row(&self.forest, root, row)
            if not step.loading:
                self.arrivals.push_back(row)
        return 0

    cdef inline int _write_change(self, const LeaderboardQuery* query, node_t root, Output* out) except -1 nogil:
        """Write the difference between the old answer, which ended at `old_last`, and the new one."""
        cdef Py_ssize_t size = self._answer_size(query, root), staying = query.old_size
        cdef vector[slot_t] entering, pushed_out
        cdef RankedRow row
        cdef slot_t slot
        if query.old_size:
            for row in self.departures:
                if is_within(&self.forest, row, query.old_last, AFTER_ROW):
                    out.removed.push_back(self._change(query.id, row.slot))
                    staying -= 1
            for row in self.arrivals:
                if is_within(&self.forest, row, query.old_last, AFTER_ROW):
                    entering.push_back(row.slot)
        # The tree now begins with the rows that stay and those that enter. The answer is that, made longer or shorter.
        cdef Py_ssize_t prefix = staying + entering.size()
        if size > prefix:
            self._write_range(query.id, root, prefix, size, out.added)
        elif size < prefix:
            list_range(&self.forest, root, size, prefix, pushed_out)
            sort(pushed_out.begin(), pushed_out.end())
            sort(entering.begin(), entering.end())
        for slot in entering:
            if not binary_search(pushed_out.begin(), pushed_out.end(), slot):
                out.added.push_back(self._change(query.id, slot))
        for slot in pushed_out:
            if not binary_search(entering.begin(), entering.end(), slot):
                out.removed.push_back(self._change(query.id, slot))
        return 0

    cdef int _write_range(
        self, query_t query, node_t root, Py_ssize_t start, Py_ssize_t stop, vector[Change]& changes
    ) except -1 nogil:
        cdef vector[slot_t] slots
        cdef slot_t slot
        list_range(&self.forest, root, start, stop, slots)
        for slot in slots:
            changes.push_back(self._change(query, slot))
        return 0

    cdef inline Change _change(self, query_t query, slot_t slot) noexcept nogil:
        return Change(query, slot, exact_score(&self.forest, slot) if self.shows_scores else NAN)
