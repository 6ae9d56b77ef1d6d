"""Runs an ordinary operator on distances, by giving it a small store of its own.

That store has only the rows that reach this operator, in *local* slots, with a column for each ranked value. So a query
with a radius costs in proportion to the rows in its circle.
"""

import sys

cimport cython
from cpython.ref cimport PyObject
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.store.places cimport operand_of
from thsub_engine._core.types cimport Change, Numbers, Output, Step, query_t, slot_t
from thsub_engine._core.util.distance cimport MOST_AXES, value_of
from thsub_engine._core.util.memory cimport clear_and_cap, release
from thsub_engine._core.util.row_order cimport OrderTerm
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport adapt, contains, entry, erase, forget_all, insert

cdef enum:
    KEPT_SCRATCH = 64  # rows; few, since there may be an operator for each of many queries
    LEAST_CAPACITY = 8


@cython.final
cdef class LocalOperator(Operator):
    """`ranked` lists columns and distances. `make` takes their local copies as `Inputs`, and returns the operator."""

    def __init__(self, Inputs inputs not None, ranked, make):
        cdef Inputs local = Inputs.__new__(Inputs)
        cdef size_t j
        super().__init__(inputs)
        self.sources, self.local_of.words = tuple(ranked), 1
        for source in self.sources:
            self.operands.push_back(operand_of(source))
        self.values.resize(self.operands.size())
        self.columns.resize(self.operands.size())
        self.local_facts = inputs.facts[0]
        self.local_facts.is_early = NULL
        local.facts = local.order.facts = &self.local_facts
        local.grouping = &self.grouping if inputs.grouping != NULL else NULL
        for j in range(self.columns.size()):
            local.ranked.push_back(&self.columns[j])
        self.ties.resize(inputs.order.terms.size())
        for j in range(self.ties.size()):
            local.order.terms.push_back(OrderTerm(&self.ties[j].view, inputs.order.terms[j].sign, NULL))
        self.inner = make(local)
        self.clear()

    def add(self, query_t query):
        self.inner.add(query)

    def remove(self, query_t query):
        self.inner.remove(query)

    def __sizeof__(self):
        size = bytes_of(self.local_of.cells, self.store_slots, self.values, self.tie_breaks, self.expiries, self.codes)
        return Operator.__sizeof__(self) + size + bytes_of(self.free) + sys.getsizeof(self.inner)

    def check(self):
        """Assert every invariant."""
        cdef slot_t local
        cdef size_t j
        held = set(range(self.store_slots.size())).difference(self.free)
        assert len(held) == self.local_of.count, "the rows are miscounted"
        for local in held:
            assert entry(&self.local_of, self.store_slots[local])[0] == local, "a row has lost its local slot"
            for j in range(self.operands.size()):
                assert self.values[j][local] == value_of(&self.operands[j], self.store_slots[local]), "a copy is stale"
        self.inner.check()

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        """Take a step. A departure that never arrived here is ignored."""
        cdef Step local = step[0]
        cdef size_t removed = out.removed.size(), added = out.added.size()
        _take_departures(self, step)
        _take_arrivals(self, step)
        local.arrivals, local.arrived = self.arrivals.data(), self.arrivals.size()
        local.departures, local.departed = self.departures.data(), self.departures.size()
        self.inner.run(&local, out)
        _name_store_slots(self, out.removed, removed)
        _name_store_slots(self, out.added, added)
        self.free.insert(self.free.end(), self.departures.begin(), self.departures.end())
        clear_and_cap(self.arrivals, KEPT_SCRATCH)
        clear_and_cap(self.departures, KEPT_SCRATCH)
        return 0

    cdef int answer(self, query_t query, Output* out) except -1 nogil:
        cdef size_t added = out.added.size()
        self.inner.answer(query, out)
        _name_store_slots(self, out.added, added)
        return 0

    cdef void clear(self) noexcept nogil:
        self.inner.clear()
        forget_all(&self.local_of)
        self.store_slots.clear()
        self.local_facts.capacity = 0
        release(self.free)
        release(self.arrivals)
        release(self.departures)


cdef int _take_departures(LocalOperator op, const Step* step) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(step.departed):
        if contains(&op.local_of, step.departures[i]):
            op.departures.push_back(entry(&op.local_of, step.departures[i])[0])
            erase(&op.local_of, step.departures[i])
    return 0


cdef int _take_arrivals(LocalOperator op, const Step* step) except -1 nogil:
    """Copy in the arrivals, none of which lacks a ranked value."""
    cdef double point[MOST_AXES]
    cdef Py_ssize_t i
    cdef size_t j
    cdef slot_t slot, local
    adapt(&op.local_of, op.local_of.count + step.arrived, op.facts.capacity)
    _make_room(op, step.arrived)
    for i in range(step.arrived):
        slot = step.arrivals[i]
        for j in range(op.operands.size()):
            point[j] = value_of(&op.operands[j], slot)
        local = op.free.back()
        op.free.pop_back()
        insert(&op.local_of, slot)[0] = local
        _copy_row(op, slot, local, point)
        op.arrivals.push_back(local)
    return 0


cdef inline void _copy_row(LocalOperator op, slot_t slot, slot_t local, const double* point) noexcept nogil:
    cdef const Numbers* column
    cdef size_t j
    op.store_slots[local] = slot
    op.tie_breaks[local], op.expiries[local] = op.facts.tie_break[slot], op.facts.expiry[slot]
    if op.inputs.grouping != NULL:
        op.codes[local] = op.inputs.grouping.codes[slot]
    for j in range(op.operands.size()):
        op.values[j][local] = point[j]
    for j in range(op.ties.size()):
        column = op.inputs.order.terms[j].column
        op.ties[j].values[local] = column.values[slot]
        op.ties[j].rests[local] = 0 if column.rests == NULL else column.rests[slot]
        op.ties[j].texts[local] = <PyObject*>NULL if column.texts == NULL else column.texts[slot]


cdef int _make_room(LocalOperator op, size_t count) except -1 nogil:
    """Grow until this many local slots are free."""
    cdef size_t j, old = op.store_slots.size()
    if op.free.size() >= count:
        return 0
    cdef size_t capacity = old + max(count - op.free.size(), <size_t>LEAST_CAPACITY)
    op.tie_breaks.resize(capacity)
    op.expiries.resize(capacity)
    op.codes.resize(capacity if op.inputs.grouping != NULL else 0)
    for j in range(op.values.size()):
        op.values[j].resize(capacity)
        op.columns[j].values = op.values[j].data()
    for j in range(op.ties.size()):
        _grow_ties(&op.ties[j], capacity)
    op.store_slots.resize(capacity)
    for j in range(capacity - old):
        op.free.push_back(capacity - 1 - j)
    op.local_facts.tie_break, op.local_facts.expiry = op.tie_breaks.data(), op.expiries.data()
    op.local_facts.capacity, op.grouping.codes = capacity, op.codes.data()
    return 0


cdef int _grow_ties(TieColumn* column, size_t capacity) except -1 nogil:
    column.values.resize(capacity)
    column.rests.resize(capacity)
    column.texts.resize(capacity)
    column.view = Numbers(column.values.data(), column.rests.data(), column.texts.data(), True)
    return 0


cdef void _name_store_slots(LocalOperator op, vector[Change]& changes, size_t start) noexcept nogil:
    cdef size_t i
    for i in range(start, changes.size()):
        changes[i].slot = op.store_slots[changes[i].slot]
