"""A k-d tree of rows, with a bounding box at each node. It keeps slots only: the values stay in the store.

Rows are ordered on an axis by value and then by place, so equal rows divide evenly, and a departing row is found by
its values with no map from slots. A subtree that grows lopsided, as under a trend, is built again. A box may be
larger than its rows need, until a search meets it and calls `tighten`.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libcpp.algorithm cimport nth_element
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t

cdef enum:
    SAMPLE = 15     # rows from which a split is chosen
    LOPSIDED = 8    # a child must hold one in this many of its parent's rows


cdef int plant(RowTree* tree, const Roster* roster, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    """Add rows, in amortised O(log^2 n) each. The tickets are left in another order."""
    if tree.root == NULL:
        return _build(&tree.root, NULL, roster, tickets, count)
    return _insert(tree, &tree.root, roster, tickets, count)


cdef int uproot(RowTree* tree, const Roster* roster, slot_t slot) except -1 nogil:
    """Drop a row. Returns its USED bit, or NOT_FOUND."""
    cdef Node* leaf = tree.root
    while not is_leaf(leaf):
        leaf = leaf.children[_goes_second(leaf, roster.values[leaf.axis], roster.facts.tie_break, slot)]
    cdef ticket_t* tickets = tickets_of(leaf, roster)
    cdef int32_t i, found = 0
    for i in range(leaf.count):
        found += (i + 1) * (slot_of(tickets[i]) == slot)
    if found == 0:
        return NOT_FOUND
    cdef int used = tickets[found - 1] & USED
    tickets[found - 1] = tickets[leaf.count - 1]
    leaf.loose = True
    cdef Node* node = leaf
    while node != NULL:
        node.count -= 1
        node = node.parent
    if leaf.count == 0:
        _drop_leaf(tree, leaf)
    elif leaf.parent != NULL and 2 * leaf.parent.count <= _leaf_limit(roster):
        _rebuild(tree, _link_to(tree, leaf.parent), roster, NULL, 0)
    return used


cdef void tighten(Node* leaf, const Roster* roster) noexcept nogil:
    _measure(leaf, roster)
    cdef Node* node = leaf.parent
    while node != NULL and _enclose_children(node, roster):
        node = node.parent


cdef int gather(const Node* node, const Roster* roster, vector[ticket_t]& tickets) except -1 nogil:
    if is_leaf(node):
        tickets.insert(tickets.end(), tickets_of(node, roster), tickets_of(node, roster) + node.count)
        return 0
    gather(node.children[0], roster, tickets)
    return gather(node.children[1], roster, tickets)


cdef slot_t nth_in_tree(const Node* node, const Roster* roster, Py_ssize_t n) noexcept nogil:
    while not is_leaf(node):
        if n < node.children[0].count:
            node = node.children[0]
        else:
            n -= node.children[0].count
            node = node.children[1]
    return slot_of(tickets_of(node, roster)[n])


cdef void free_tree(RowTree* tree) noexcept nogil:
    _free(tree.root)
    _free(tree.unfinished)
    tree.root = tree.unfinished = NULL


cdef int check_tree(const RowTree* tree, const Roster* roster) except -1:
    assert tree.unfinished == NULL, "a subtree was left unfinished"
    return 0 if tree.root == NULL else _check(tree.root, NULL, roster)


cdef inline Py_ssize_t _leaf_limit(const Roster* roster) noexcept nogil:
    """Wider boxes are shared by more rows, which keeps the bytes for a row level."""
    return sized(64 + 8 * roster.values.size(), 4)


cdef inline bint _goes_second(
    const Node* node, const double* values, const int64_t* places, slot_t slot
) noexcept nogil:
    if values[slot] == node.split:
        return places[slot] >= node.split_place
    return values[slot] > node.split


cdef Py_ssize_t _partition(const Node* node, const Roster* roster, ticket_t* tickets, Py_ssize_t count) noexcept nogil:
    """Move the first child's rows to the front, and count them."""
    cdef const double* values = roster.values[node.axis]
    cdef Py_ssize_t i, firsts = 0
    cdef ticket_t ticket
    for i in range(count):
        ticket = tickets[i]
        tickets[i] = tickets[firsts]
        tickets[firsts] = ticket
        firsts += 1 - _goes_second(node, values, roster.facts.tie_break, slot_of(ticket))
    return firsts


cdef int _insert(RowTree* tree, Node** link, const Roster* roster, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef Node* node = link[0]
    cdef Py_ssize_t i, firsts, total = node.count + count
    if count == 0:
        return 0
    if is_leaf(node):
        if total > node.room:
            return _rebuild(tree, link, roster, tickets, count)
        for i in range(count):
            tickets_of(node, roster)[node.count + i] = tickets[i]
        _enclose_rows(node, roster, tickets, count)
    else:
        firsts = _partition(node, roster, tickets, count)
        if LOPSIDED * min(node.children[0].count + firsts, node.children[1].count + count - firsts) < total:
            return _rebuild(tree, link, roster, tickets, count)
        _insert(tree, &node.children[0], roster, tickets, firsts)
        _insert(tree, &node.children[1], roster, tickets + firsts, count - firsts)
        _enclose_children(node, roster)
    node.count = total
    return 0


cdef int _rebuild(RowTree* tree, Node** link, const Roster* roster, ticket_t* more, Py_ssize_t count) except -1 nogil:
    """Replace a subtree by a balanced one of its rows and `count` more."""
    cdef vector[ticket_t] tickets
    tickets.reserve(link[0].count + count)
    gather(link[0], roster, tickets)
    tickets.insert(tickets.end(), more, more + count)
    _build(&tree.unfinished, link[0].parent, roster, tickets.data(), tickets.size())
    _free(link[0])
    link[0] = tree.unfinished
    tree.unfinished = NULL
    return 0


cdef int _build(Node** link, Node* parent, const Roster* roster, ticket_t* tickets, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t i, firsts, limit = _leaf_limit(roster)
    cdef Node* node = _new_node(parent, roster, min(count + limit // 6, limit) if count <= limit else 0)
    link[0] = node
    node.count = count
    if count <= limit:
        for i in range(count):
            tickets_of(node, roster)[i] = tickets[i]
        _measure(node, roster)
        return 0
    _choose_split(node, roster, tickets, count)
    firsts = _partition(node, roster, tickets, count)
    _build(&node.children[0], node, roster, tickets, firsts)
    _build(&node.children[1], node, roster, tickets + firsts, count - firsts)
    _enclose_children(node, roster)
    return 0


cdef void _choose_split(Node* node, const Roster* roster, const ticket_t* tickets, Py_ssize_t count) noexcept nogil:
    """The median of a sample, on the next axis along which the sample varies."""
    cdef pair[double, int64_t] sample[SAMPLE]
    cdef Py_ssize_t i, _, size = min(count, <Py_ssize_t>SAMPLE), stride = count // size
    cdef uint64_t jitter
    cdef bint varies = False
    cdef slot_t slot
    node.axis = -1 if node.parent == NULL else node.parent.axis
    for _ in range(<Py_ssize_t>roster.values.size()):
        node.axis = (node.axis + 1) % roster.values.size()
        for i in range(size):
            jitter = (<uint64_t>(count + i) * 0x9E3779B97F4A7C15ULL) >> 32
            slot = slot_of(tickets[i * count // size + <Py_ssize_t>(jitter * stride >> 32)])
            sample[i].first, sample[i].second = roster.values[node.axis][slot], roster.facts.tie_break[slot]
            varies |= sample[i].first != sample[0].first
        if varies:
            break
    nth_element(&sample[0], &sample[0] + size // 2, &sample[0] + size)
    node.split, node.split_place = sample[size // 2].first, sample[size // 2].second


cdef Node* _new_node(Node* parent, const Roster* roster, Py_ssize_t room) except NULL nogil:
    cdef Node* node = <Node*>malloc(sizeof(Node) + roster.values.size() * sizeof(Extent) + room * sizeof(ticket_t))
    if node == NULL:
        with gil:
            raise MemoryError
    node.children[0] = node.children[1] = NULL
    node.parent, node.room = parent, room
    _empty_box(node, roster)
    return node


cdef void _free(Node* node) noexcept nogil:
    if node != NULL:
        _free(node.children[0])
        _free(node.children[1])
        free(node)


cdef inline Node** _link_to(RowTree* tree, const Node* node) noexcept nogil:
    return &tree.root if node.parent == NULL else &node.parent.children[node.parent.children[1] == node]


cdef void _drop_leaf(RowTree* tree, Node* leaf) noexcept nogil:
    """Its sibling takes their parent's place."""
    cdef Node* parent = leaf.parent
    cdef Node* sibling
    if parent == NULL:
        tree.root = NULL
    else:
        sibling = parent.children[parent.children[0] == leaf]
        sibling.parent = parent.parent
        _link_to(tree, parent)[0] = sibling
        free(parent)
    free(leaf)


cdef inline void _empty_box(Node* node, const Roster* roster) noexcept nogil:
    cdef size_t axis
    for axis in range(roster.values.size()):
        box_of(node)[axis] = Extent(INFINITY, -INFINITY)
    node.first_place = INT64_MAX
    node.loose = False


cdef void _measure(Node* leaf, const Roster* roster) noexcept nogil:
    _empty_box(leaf, roster)
    _enclose_rows(leaf, roster, tickets_of(leaf, roster), leaf.count)


cdef void _enclose_rows(Node* leaf, const Roster* roster, const ticket_t* tickets, Py_ssize_t count) noexcept nogil:
    cdef size_t axis
    cdef Py_ssize_t i
    cdef Extent extent
    cdef double value
    cdef int64_t first_place = leaf.first_place
    for axis in range(roster.values.size()):
        extent = box_of(leaf)[axis]
        for i in range(count):
            value = roster.values[axis][slot_of(tickets[i])]
            extent = Extent(min(extent.low, value), max(extent.high, value))
        box_of(leaf)[axis] = extent
    for i in range(count):
        first_place = min(first_place, roster.facts.tie_break[slot_of(tickets[i])])
    leaf.first_place = first_place


cdef bint _enclose_children(Node* node, const Roster* roster) noexcept nogil:
    """Returns whether the node's bounds changed."""
    cdef const Extent* first = box_of(node.children[0])
    cdef const Extent* second = box_of(node.children[1])
    cdef Extent* box = box_of(node)
    cdef Extent both
    cdef int64_t first_place = min(node.children[0].first_place, node.children[1].first_place)
    cdef bint changed = first_place != node.first_place
    cdef size_t axis
    node.first_place = first_place
    for axis in range(roster.values.size()):
        both = Extent(min(first[axis].low, second[axis].low), max(first[axis].high, second[axis].high))
        changed |= (both.low != box[axis].low) | (both.high != box[axis].high)
        box[axis] = both
    return changed


cdef int _check(const Node* node, const Node* parent, const Roster* roster) except -1:
    cdef Py_ssize_t i
    assert node.parent == parent and node.count > 0, "a node is empty or has the wrong parent"
    if is_leaf(node):
        assert node.count <= node.room, "a leaf overflows"
        for i in range(node.count):
            _check_row(node, roster, slot_of(tickets_of(node, roster)[i]))
        return 0
    assert node.count == node.children[0].count + node.children[1].count, "a node miscounts its rows"
    _check(node.children[0], node, roster)
    return _check(node.children[1], node, roster)


cdef int _check_row(const Node* node, const Roster* roster, slot_t slot) except -1:
    cdef size_t axis
    cdef const Node* parent
    while node != NULL:
        for axis in range(roster.values.size()):
            assert box_of(node)[axis].low <= roster.values[axis][slot] <= box_of(node)[axis].high, "a row is unboxed"
        assert node.first_place <= roster.facts.tie_break[slot], "a row is ahead of its node's first place"
        parent = node.parent
        if parent != NULL:
            side = _goes_second(parent, roster.values[parent.axis], roster.facts.tie_break, slot)
            assert parent.children[<int>side] == node, "a row is on the wrong side of a split"
        node = parent
    return 0
