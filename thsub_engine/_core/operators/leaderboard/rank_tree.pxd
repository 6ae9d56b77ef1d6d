# B-trees that keep rows in rank order and count them, so that a row's position, and the row at a position, take
# O(log n). The trees of all of an operator's groups share one `RankForest`.
#
# A node's entries are rows: a leaf's own, or in a branch the first row under each child. So a tree names only rows that
# it holds, whose values can be read. Each row knows its leaf and each node its parent, so only insertion compares rows.

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.distance cimport MOST_AXES, Origin
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.row_order cimport RowOrder, compare_terms, compare_ties, distance_by_call
from thsub_engine._core.util.score cimport score_point, score_slot
from thsub_engine._core.util.slot_map cimport SlotMap, entry, erase, insert
from thsub_engine._core.util.tuning cimport sized

ctypedef int32_t node_t

cdef enum:
    NO_NODE = -1


cdef struct RankedRow:
    float rough_score   # the score as a float32, which settles most comparisons without reading the row
    slot_t slot


cdef struct Subtree:
    node_t node
    int32_t rows


cdef cppclass RankNode:
    vector[RankedRow] entries   # best first
    vector[Subtree] children    # one for each entry; none in a leaf
    node_t parent               # or NO_NODE; in a free node, the next free one


cdef cppclass RankForest:
    Array[RankNode] nodes
    node_t first_free
    SlotMap leaf_of                 # by slot
    const RowOrder* order
    vector[double] weights
    vector[const double*] columns   # of the first weights; the operator keeps them current
    vector[Origin] origins          # of the distances that have the other weights


# Where a search for a row stops, among the rows that it is compared with.
cdef enum Bound:
    BEFORE_TIED_ROWS    # before all that equal it in score and `order_by`
    AFTER_TIED_ROWS
    AFTER_ROW           # after all that rank before it, or that equal it in tie-break too


cdef inline Py_ssize_t node_capacity() noexcept nogil:
    return sized(64, 4)


cdef inline double exact_score(const RankForest* forest, slot_t slot) noexcept nogil:
    if not forest.origins.empty():
        return _score_with_distances(forest, slot)
    return score_slot(&forest.weights[0], forest.weights.size(), &forest.columns[0], slot)


cdef inline double _score_with_distances(const RankForest* forest, slot_t slot) noexcept nogil:
    cdef double values[MOST_AXES]
    cdef size_t j, columns = forest.columns.size()
    for j in range(forest.weights.size()):
        values[j] = forest.columns[j][slot] if j < columns else distance_by_call(&forest.origins[j - columns], slot)
    return score_point(&forest.weights[0], forest.weights.size(), values)


cdef inline RankedRow ranked_row(const RankForest* forest, slot_t slot) noexcept nogil:
    return RankedRow(<float>exact_score(forest, slot), slot)


cdef inline bint is_within(const RankForest* forest, RankedRow row, RankedRow other, Bound bound) noexcept nogil:
    """Whether `row` comes before that bound of `other`. Rounding never reverses two scores."""
    if row.rough_score != other.rough_score:
        return row.rough_score > other.rough_score
    cdef double score, other_score
    if forest.weights.size() > 1:  # the one column of a score is the order's first term, and compares exactly there
        score, other_score = exact_score(forest, row.slot), exact_score(forest, other.slot)
        if score != other_score:
            return score > other_score
    if bound == AFTER_ROW:
        return compare_ties(forest.order, row.slot, other.slot) <= 0
    return compare_terms(forest.order, row.slot, other.slot) < (bound == AFTER_TIED_ROWS)


cdef inline Py_ssize_t _count_within(
    const RankForest* forest, const RankNode* node, RankedRow row, Bound bound
) noexcept nogil:
    """Count a node's entries before a bound: first by rough score, with no branch, and then by bisecting the ties."""
    cdef const RankedRow* entries = &node.entries[0]
    cdef int32_t i, middle, low = 0, high = 0
    for i in range(<int32_t>node.entries.size()):
        low += entries[i].rough_score > row.rough_score
        high += entries[i].rough_score >= row.rough_score
    middle = high - 1  # a new row is most often the last of its ties, so try that first
    while low < high:
        if is_within(forest, entries[middle], row, bound):
            low = middle + 1
        else:
            high = middle
        middle = (low + high) >> 1
    return low


# Reading


cdef inline Py_ssize_t count_rows(const RankForest* forest, node_t node) noexcept nogil:
    if node == NO_NODE:
        return 0
    if forest.nodes[node].children.empty():
        return forest.nodes[node].entries.size()
    return _rows_before(&forest.nodes[node], forest.nodes[node].children.size())


cdef inline Py_ssize_t position_of_bound(
    const RankForest* forest, node_t root, RankedRow row, Bound bound
) noexcept nogil:
    """Count a tree's rows before a bound of `row`, which need not be in the tree."""
    cdef const RankNode* node
    cdef Py_ssize_t within, position = 0
    while root != NO_NODE:
        node = &forest.nodes[root]
        within = _count_within(forest, node, row, bound)
        if node.children.empty() or within == 0:
            return position + within
        position += _rows_before(node, within - 1)
        root = node.children[within - 1].node
    return position


cdef inline Py_ssize_t position_of_row(RankForest* forest, slot_t slot, node_t* root) noexcept nogil:
    """Count the rows before one that is in a tree, and find that tree's root."""
    cdef node_t node = entry(&forest.leaf_of, slot)[0]
    cdef Py_ssize_t position = _entry_index(&forest.nodes[node], slot)
    cdef const RankNode* parent
    while forest.nodes[node].parent != NO_NODE:
        parent = &forest.nodes[forest.nodes[node].parent]
        position += _rows_before(parent, _child_index(parent, node))
        node = forest.nodes[node].parent
    root[0] = node
    return position


cdef inline RankedRow row_at(const RankForest* forest, node_t root, Py_ssize_t position) noexcept nogil:
    cdef const RankNode* node = &forest.nodes[root]
    cdef const Subtree* child
    while not node.children.empty():
        child = &node.children[0]
        while position >= child.rows:
            position -= child.rows
            child += 1
        node = &forest.nodes[child.node]
    return node.entries[position]


cdef inline int list_range(
    const RankForest* forest, node_t root, Py_ssize_t start, Py_ssize_t stop, vector[slot_t]& slots
) except -1 nogil:
    """Append the rows from position `start` up to `stop`. Either may lie outside the tree."""
    if root == NO_NODE:
        return 0
    cdef const RankNode* node = &forest.nodes[root]
    cdef Py_ssize_t i
    if node.children.empty():
        for i in range(max(start, 0), min(stop, <Py_ssize_t>node.entries.size())):
            slots.push_back(node.entries[i].slot)
    for i in range(<Py_ssize_t>node.children.size()):
        if stop <= max(start, 0):
            break
        if start < node.children[i].rows:
            list_range(forest, node.children[i].node, start, stop, slots)
        start -= node.children[i].rows
        stop -= node.children[i].rows
    return 0


cdef inline Py_ssize_t _rows_before(const RankNode* branch, Py_ssize_t child) noexcept nogil:
    cdef int32_t i, rows = 0
    for i in range(<int32_t>child):
        rows += branch.children[i].rows
    return rows


cdef inline Py_ssize_t _entry_index(const RankNode* node, slot_t slot) noexcept nogil:
    cdef int32_t i, found = 0
    for i in range(<int32_t>node.entries.size()):  # with no early exit, it vectorises
        found += i * (node.entries[i].slot == slot)
    return found


cdef inline Py_ssize_t _child_index(const RankNode* branch, node_t child) noexcept nogil:
    cdef int32_t i, found = 0
    for i in range(<int32_t>branch.children.size()):
        found += i * (branch.children[i].node == child)
    return found


# Changing. After a failed allocation the forest is in disorder, and must be cleared.


cdef inline int insert_row(RankForest* forest, node_t* root, RankedRow row) except -1 nogil:
    """Add a row. Full nodes are split on the way down, so that a parent always has room for one more child."""
    if root[0] == NO_NODE:
        root[0] = _new_node(forest, NO_NODE)
    elif <Py_ssize_t>forest.nodes[root[0]].entries.size() == node_capacity():
        _add_root(forest, root)
    cdef node_t current = root[0]
    cdef RankNode* node = &forest.nodes[current]
    cdef Py_ssize_t at = 0
    while not node.entries.empty():
        at = _count_within(forest, node, row, AFTER_ROW)
        if node.children.empty():
            break
        if <Py_ssize_t>forest.nodes[node.children[max(at - 1, 0)].node].entries.size() == node_capacity():
            _split_child(forest, current, max(at - 1, 0))
        else:
            if at == 0:
                node.entries[0] = row
            node.children[max(at - 1, 0)].rows += 1
            current = node.children[max(at - 1, 0)].node
        node = &forest.nodes[current]
    node.entries.insert(node.entries.begin() + at, row)
    insert(&forest.leaf_of, row.slot)[0] = current
    return 0


cdef inline int erase_row(RankForest* forest, node_t* root, slot_t slot) except -1 nogil:
    """Remove a row that is in the tree. On the way up, empty nodes go and small ones are merged."""
    cdef node_t current = entry(&forest.leaf_of, slot)[0]
    cdef RankNode* node = &forest.nodes[current]
    cdef RankNode* parent
    cdef Py_ssize_t at
    erase(&forest.leaf_of, slot)
    node.entries.erase(node.entries.begin() + _entry_index(node, slot))
    while node.parent != NO_NODE:
        parent = &forest.nodes[node.parent]
        at, current = _child_index(parent, current), node.parent
        parent.children[at].rows -= 1
        if node.entries.empty():
            _drop_child(forest, parent, at)
        else:
            parent.entries[at] = node.entries[0]
            if 2 * <Py_ssize_t>node.entries.size() <= node_capacity():
                _merge_with_neighbour(forest, parent, at)
        node = parent
    if node.entries.empty() or node.children.size() == 1:
        root[0] = NO_NODE if node.entries.empty() else node.children[0].node
        if root[0] != NO_NODE:
            forest.nodes[root[0]].parent = NO_NODE
        _free_node(forest, current)
    return 0


cdef inline int _add_root(RankForest* forest, node_t* root) except -1 nogil:
    cdef node_t above = _new_node(forest, NO_NODE)
    forest.nodes[above].entries.push_back(forest.nodes[root[0]].entries[0])
    forest.nodes[above].children.push_back(Subtree(root[0], count_rows(forest, root[0])))
    forest.nodes[root[0]].parent = above
    root[0] = above
    return 0


cdef inline int _split_child(RankForest* forest, node_t branch, Py_ssize_t at) except -1 nogil:
    """Move the second half of a branch's child to a new child after it."""
    cdef node_t added = _new_node(forest, branch)
    cdef RankNode* parent = &forest.nodes[branch]
    forest.nodes[added].entries.reserve(node_capacity() // 2)
    _move_entries(forest, parent.children[at].node, node_capacity() // 2, added)
    forest.nodes[parent.children[at].node].entries.shrink_to_fit()  # rows that come in order never fill one half again
    cdef Subtree moved = Subtree(added, count_rows(forest, added))
    parent.children[at].rows -= moved.rows
    parent.children.insert(parent.children.begin() + at + 1, moved)
    parent.entries.insert(parent.entries.begin() + at + 1, forest.nodes[added].entries[0])
    return 0


cdef inline int _merge_with_neighbour(RankForest* forest, RankNode* parent, Py_ssize_t at) except -1 nogil:
    """Merge a child with the one before or after it, if that leaves an eighth free, so that no split soon follows."""
    cdef Py_ssize_t first
    for first in range(max(at - 1, 0), min(at + 1, <Py_ssize_t>parent.children.size() - 1)):
        if 8 * (_child_size(forest, parent, first) + _child_size(forest, parent, first + 1)) <= 7 * node_capacity():
            _move_entries(forest, parent.children[first + 1].node, 0, parent.children[first].node)
            parent.children[first].rows += parent.children[first + 1].rows
            _drop_child(forest, parent, first + 1)
            break
    return 0


cdef inline Py_ssize_t _child_size(const RankForest* forest, const RankNode* parent, Py_ssize_t at) noexcept nogil:
    return forest.nodes[parent.children[at].node].entries.size()


cdef inline int _move_entries(RankForest* forest, node_t source, Py_ssize_t start, node_t target) except -1 nogil:
    """Move a node's entries from `start` on to the end of another node."""
    cdef RankNode* giver = &forest.nodes[source]
    cdef RankNode* taker = &forest.nodes[target]
    cdef size_t i
    for i in range(<size_t>start, giver.entries.size()):
        taker.entries.push_back(giver.entries[i])
        if giver.children.empty():
            entry(&forest.leaf_of, giver.entries[i].slot)[0] = target
        else:
            taker.children.push_back(giver.children[i])
            forest.nodes[giver.children[i].node].parent = target
    giver.entries.resize(start)
    giver.children.resize(min(<size_t>start, giver.children.size()))
    return 0


cdef inline void _drop_child(RankForest* forest, RankNode* parent, Py_ssize_t at) noexcept nogil:
    _free_node(forest, parent.children[at].node)
    parent.children.erase(parent.children.begin() + at)
    parent.entries.erase(parent.entries.begin() + at)


cdef inline node_t _new_node(RankForest* forest, node_t parent) except -1 nogil:
    """Return an empty node. Every other node may move."""
    cdef node_t node = forest.first_free
    if node == NO_NODE:
        node = forest.nodes.size()
        forest.nodes.resize(node + 1)
    else:
        forest.first_free = forest.nodes[node].parent
    forest.nodes[node].parent = parent
    return node


cdef inline void _free_node(RankForest* forest, node_t node) noexcept nogil:
    release(forest.nodes[node].entries)
    release(forest.nodes[node].children)
    forest.nodes[node].parent, forest.first_free = forest.first_free, node


cdef inline Py_ssize_t check_tree(RankForest* forest, node_t current, node_t parent) except -1:
    """Assert a subtree's links and counts, and return how many rows it has."""
    cdef RankNode* node = &forest.nodes[current]
    cdef size_t i
    assert node.parent == parent, "a node names the wrong parent"
    assert 0 < <Py_ssize_t>node.entries.size() <= node_capacity(), "a node is empty or too full"
    for i in range(node.entries.size()):
        assert node.entries[i].rough_score == ranked_row(forest, node.entries[i].slot).rough_score, "a stale score"
        if node.children.empty():
            assert entry(&forest.leaf_of, node.entries[i].slot)[0] == current, "a row names the wrong leaf"
        else:
            assert check_tree(forest, node.children[i].node, current) == node.children[i].rows, "a wrong count"
            assert forest.nodes[node.children[i].node].entries[0].slot == node.entries[i].slot, "a wrong first row"
    return count_rows(forest, current)
