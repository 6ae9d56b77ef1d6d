"""`Min` and `Max` for every group: a monotonic queue where rows only expire, and otherwise a pairing heap.

Both keep their nodes in one pool for all groups, and node 0 stands for none. A node's value is its row's float, negated
for `Min`, so that the greater is always the better.
"""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.operators.groupby.accumulator cimport Accumulator
from thsub_engine._core.operators.groupby.columns cimport ComparedColumn, append_cell
from thsub_engine._core.operators.groupby.records cimport Members, group_t
from thsub_engine._core.table.column cimport Cells, new_cells
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.row_order cimport OrderTerm, RowOrder, compare_terms
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, contains, entry, erase, fetch, forget_all, insert

ctypedef int32_t node_t


cdef struct HeapLinks:
    node_t child        # the first
    node_t same_row     # the row's node in another of its groups


cdef union NodeRest:
    int64_t expiry      # in a queue
    HeapLinks links     # in a heap


cdef struct Node:
    double value
    NodeRest rest
    slot_t slot
    group_t group
    node_t previous     # in a heap, a first child's is its parent
    node_t next         # also links the free nodes


cdef struct Ends:
    node_t best         # the front of a queue, or the root of a heap
    node_t last         # of a queue


@cython.final
cdef class ExtremeAccumulator(Accumulator):
    cdef ComparedColumn column
    cdef double sign
    cdef RowOrder order         # of rows whose floats are equal
    cdef Array[Ends] ends       # by group
    cdef Array[Node] nodes
    cdef node_t first_free
    cdef SlotMap node_of        # by slot, for heaps

    def __init__(self, ComparedColumn column not None, bint is_max):
        self.column, self.sign, self.node_of.words = column, 1 if is_max else -1, 1
        self.order.terms.push_back(OrderTerm(&column.order.view, -1 if is_max else 1, NULL))
        self.direction = <int>self.sign
        self.clear()

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.ends, self.nodes, self.node_of.cells)

    cdef int resize(self) except -1:
        self.ends.resize(self.extent)
        return 0

    cdef int clear(self) except -1:
        self.ends.release()
        self.nodes.release()
        self.first_free = 0
        forget_all(&self.node_of)
        self.nodes.resize(1)
        return 0

    cdef int update(self, Members members, int sign) except -1 nogil:
        cdef const double* values = self.column.order.view.values
        cdef bint uses_heaps = self.facts.keyed
        cdef Py_ssize_t i
        cdef slot_t slot
        if uses_heaps and sign > 0:
            adapt(&self.node_of, self.node_of.count + members.count, self.facts.capacity)
        for i in range(members.count):
            _prefetch_groups(self, members, i, sign > 0 and not uses_heaps)
            slot = members.slots[i]
            if values[slot] != values[slot]:
                continue
            if sign < 0 and uses_heaps:
                _erase_row(self, slot)
            elif sign < 0:
                _expire(self, &self.ends[members.groups[i]], self.facts.expiry[slot])
            elif uses_heaps:
                _insert_row(self, members.groups[i], slot, self.sign * values[slot])
            else:
                _enqueue(self, members.groups[i], slot, self.sign * values[slot])
        return 0

    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1:
        cdef Py_ssize_t i
        cdef node_t best
        for i in range(count):
            best = self.ends[groups[i]].best
            estimates[i] = self.sign * self.nodes[best].value if best else NAN
        return 0

    cdef bint is_exact(self, double estimate) noexcept:
        return self.column.order.view.rests == NULL

    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count):
        cdef Cells cells = new_cells()
        cdef Py_ssize_t i
        for i in range(count):
            if self.ends[groups[i]].best:
                append_cell(cells, self.column.cells, self.nodes[self.ends[groups[i]].best].slot)
            else:
                cells.pad(i + 1)
        return cells


cdef inline void _prefetch_groups(ExtremeAccumulator self, Members members, Py_ssize_t i, bint at_last) noexcept nogil:
    cdef Ends ends
    if i + 2 * AHEAD < members.count:
        prefetch(&self.ends[members.groups[i + 2 * AHEAD]])
        fetch(&self.node_of, members.slots[i + 2 * AHEAD])
        ends = self.ends[members.groups[i + AHEAD]]
        prefetch(&self.nodes[ends.last if at_last else ends.best])


cdef inline bint _beats(ExtremeAccumulator self, const Node* node, double value, slot_t slot) noexcept nogil:
    """Whether a node's value is strictly better than a row's."""
    if node.value != value:
        return node.value > value
    return self.column.order.view.rests != NULL and compare_terms(&self.order, node.slot, slot) < 0


cdef inline node_t _new_node(ExtremeAccumulator self, group_t group, slot_t slot, double value) except -1 nogil:
    cdef node_t number = self.first_free
    if number:
        self.first_free = self.nodes[number].next
    else:
        number = self.nodes.size()
        self.nodes.resize(number + 1)
    cdef Node* node = &self.nodes[number]
    node.value, node.slot, node.group, node.rest.expiry, node.previous, node.next = value, slot, group, 0, 0, 0
    return number


cdef inline void _free_node(ExtremeAccumulator self, node_t number) noexcept nogil:
    self.nodes[number].next, self.first_free = self.first_free, number


# A queue has rising expiries and falling values. A row is left out if one that is as good stays as long.

cdef inline void _link(Node* nodes, Ends* ends, node_t earlier, node_t later) noexcept nogil:
    (&nodes[earlier].next if earlier else &ends.best)[0] = later
    (&nodes[later].previous if later else &ends.last)[0] = earlier


cdef inline int _enqueue(ExtremeAccumulator self, group_t group, slot_t slot, double value) except -1 nogil:
    cdef Ends* ends = &self.ends[group]
    cdef Node* nodes = self.nodes.data()
    cdef int64_t expiry = self.facts.expiry[slot]
    cdef node_t number, earlier = ends.last, later = 0
    while earlier and nodes[earlier].rest.expiry > expiry:  # only for a row that is out of order
        earlier, later = nodes[earlier].previous, earlier
    if later and _beats(self, &nodes[later], value, slot):
        return 0
    if earlier and nodes[earlier].rest.expiry == expiry and _beats(self, &nodes[earlier], value, slot):
        return 0
    while earlier and not _beats(self, &nodes[earlier], value, slot):
        number, earlier = earlier, nodes[earlier].previous
        _free_node(self, number)
    number = _new_node(self, group, slot, value)
    nodes = self.nodes.data()
    nodes[number].rest.expiry = expiry
    _link(nodes, ends, earlier, number)
    _link(nodes, ends, number, later)
    return 0


cdef inline void _expire(ExtremeAccumulator self, Ends* ends, int64_t expiry) noexcept nogil:
    cdef Node* nodes = self.nodes.data()
    cdef node_t number
    while ends.best and nodes[ends.best].rest.expiry <= expiry:
        number = ends.best
        _link(nodes, ends, 0, nodes[number].next)
        _free_node(self, number)


# A pairing heap takes a row in constant time, and gives up any row in amortised logarithmic time.

cdef inline node_t _meld(ExtremeAccumulator self, node_t one, node_t other) noexcept nogil:
    """Join two heaps, and return the root. Its own `previous` and `next` are left to the caller."""
    cdef Node* nodes = self.nodes.data()
    if one == 0 or other == 0:
        return one | other
    if _beats(self, &nodes[other], nodes[one].value, nodes[one].slot):
        one, other = other, one
    cdef node_t sibling = nodes[one].rest.links.child
    nodes[other].previous, nodes[other].next, nodes[sibling].previous = one, sibling, other
    nodes[one].rest.links.child = other
    return one


cdef node_t _meld_siblings(ExtremeAccumulator self, node_t first) noexcept nogil:
    """Join a list of heaps: in pairs from the left, and then those from the right."""
    cdef Node* nodes = self.nodes.data()
    cdef node_t second, rest, pair, pairs = 0, root = 0
    while first:
        second = nodes[first].next
        rest = nodes[second].next if second else 0
        pair = _meld(self, first, second)
        nodes[pair].next = pairs
        pairs, first = pair, rest
    while pairs:
        rest = nodes[pairs].next
        root, pairs = _meld(self, root, pairs), rest
    return root


cdef int _insert_row(ExtremeAccumulator self, group_t group, slot_t slot, double value) except -1 nogil:
    cdef node_t number = _new_node(self, group, slot, value)
    if contains(&self.node_of, slot):
        self.nodes[number].rest.links.same_row = entry(&self.node_of, slot)[0]
        entry(&self.node_of, slot)[0] = number
    else:
        insert(&self.node_of, slot)[0] = number
    self.ends[group].best = _meld(self, self.ends[group].best, number)
    return 0


cdef void _erase_row(ExtremeAccumulator self, slot_t slot) noexcept nogil:
    """Take a row out of all its groups' heaps, unless that has been done."""
    if not contains(&self.node_of, slot):
        return
    cdef node_t number = entry(&self.node_of, slot)[0]
    erase(&self.node_of, slot)
    while number:
        _erase_node(self, number)
        number = self.nodes[number].rest.links.same_row


cdef inline void _erase_node(ExtremeAccumulator self, node_t number) noexcept nogil:
    cdef Node* nodes = self.nodes.data()
    cdef Node* node = &nodes[number]
    cdef Ends* ends = &self.ends[node.group]
    cdef Node* previous = &nodes[node.previous]
    cdef node_t children = _meld_siblings(self, node.rest.links.child)
    if ends.best == number:
        ends.best = children
    else:
        (&previous.rest.links.child if previous.rest.links.child == number else &previous.next)[0] = node.next
        nodes[node.next].previous = node.previous
        ends.best = _meld(self, ends.best, children)
    _free_node(self, number)
