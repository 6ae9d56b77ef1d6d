# A forest of rows in which no row is better than its parent in any column.
#
# A row's children are a list. The first child's `before` is the last child, and the last child's `after` is ~parent.

from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.slot_map cimport SlotMap, entry, insert
from thsub_engine._core.types cimport NO_SLOT, slot_t

cdef enum:
    NODE_WORDS = 3
    CHILD_BITS = 0x7FFFFFFF


cdef struct Node:
    int32_t before     # a root has no siblings, and may use these two words; see band.pxd
    int32_t after
    uint32_t children  # the first child plus one, and in the top bit whether some child may equal this row


cdef inline Node* node_of(SlotMap* forest, slot_t slot) noexcept nogil:
    return <Node*>entry(forest, slot)


cdef inline slot_t first_child(const Node* node) noexcept nogil:
    return <slot_t>(node.children & CHILD_BITS) - 1


cdef inline bint may_have_twins(const Node* node) noexcept nogil:
    return node.children >> 31


cdef inline void set_first_child(Node* node, slot_t child) noexcept nogil:
    node.children = 0 if child == NO_SLOT else (node.children >> 31 << 31) | <uint32_t>(child + 1)


cdef inline int plant(SlotMap* forest, slot_t slot) except -1 nogil:
    """Add a row as a root with no children."""
    (<Node*>insert(forest, slot))[0] = Node(0, 0, 0)
    return 0


cdef inline void prepend_children(SlotMap* forest, slot_t parent, slot_t first, slot_t last) noexcept nogil:
    cdef Node* above = node_of(forest, parent)
    cdef slot_t old = first_child(above)
    set_first_child(above, first)
    if old == NO_SLOT:
        node_of(forest, first).before = last
        node_of(forest, last).after = ~parent
    else:
        node_of(forest, first).before = node_of(forest, old).before
        node_of(forest, last).after = old
        node_of(forest, old).before = last


cdef inline void adopt(SlotMap* forest, slot_t parent, slot_t root, bint equal) noexcept nogil:
    prepend_children(forest, parent, root, root)
    if equal:
        node_of(forest, parent).children |= <uint32_t>1 << 31


cdef inline void hand_over(SlotMap* forest, slot_t giver, slot_t taker) noexcept nogil:
    """Move all children, which `taker` must dominate."""
    cdef Node* node = node_of(forest, giver)
    cdef slot_t first = first_child(node)
    if first != NO_SLOT:
        node.children = 0
        prepend_children(forest, taker, first, node_of(forest, first).before)


cdef inline int release(SlotMap* forest, slot_t parent, vector[slot_t]& lists) except -1 nogil:
    """Make each child a root. `lists` gets only the first of them."""
    cdef Node* node = node_of(forest, parent)
    if node.children:
        lists.push_back(first_child(node))
        node.children = 0
    return 0


cdef inline int add_siblings(SlotMap* forest, vector[slot_t]& lists) except -1 nogil:
    """Add the rest of each list that `release` began. The lists are walked together, so their cache misses overlap."""
    cdef size_t i = 0
    cdef slot_t sibling
    while i < lists.size():
        sibling = node_of(forest, lists[i]).after
        if sibling >= 0:
            lists.push_back(sibling)
        i += 1
    return 0


cdef inline Node* next_in_ring(SlotMap* forest, int32_t after) noexcept nogil:
    return node_of(forest, after if after >= 0 else first_child(node_of(forest, ~after)))


cdef inline void fetch_neighbours(SlotMap* forest, slot_t slot) noexcept nogil:
    """Ask for the memory that `cut_out` will need."""
    cdef Node* node = node_of(forest, slot)
    if forest.dense and node.before >= 0:
        prefetch(node_of(forest, node.before))
        prefetch(node_of(forest, node.after if node.after >= 0 else ~node.after))


cdef inline void cut_out(SlotMap* forest, slot_t slot) noexcept nogil:
    """Unlink a row that has a parent. Its children take its place."""
    cdef Node* node = node_of(forest, slot)
    cdef slot_t first = first_child(node), last
    cdef Node* previous
    if first != NO_SLOT:
        last = node_of(forest, first).before
        next_in_ring(forest, node.after).before = last
        node_of(forest, last).after = node.after
        node.after = first
    next_in_ring(forest, node.after).before = node.before
    previous = node_of(forest, node.before)
    if previous.after >= 0:
        previous.after = node.after
    else:
        set_first_child(node_of(forest, ~previous.after), max(node.after, <slot_t>NO_SLOT))
