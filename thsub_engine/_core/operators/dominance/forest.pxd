# Trees of rows, by slot, in which every row is dominated by its parent or equals it.
#
# A row's children form a doubly linked list. The first child's `previous` is the last child, and the last child's
# `next` is ~parent, so a row can be unlinked in constant time with three words for each row.

from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport NO_SLOT, slot_t
from thsub_engine._core.util.slot_map cimport SlotMap, entry, insert

cdef enum:
    NODE_WORDS = 3           # the size of a `ForestNode`, for the slot map
    CHILD_BITS = 0x7FFFFFFF  # of `children`


cdef struct ForestNode:
    int32_t previous    # a sibling; in a row of a band's point, -2 - the point's position (-1 marks an absent slot)
    int32_t next        # a sibling or ~parent; in a row of a point, its index among the point's rows
    uint32_t children   # the first child plus one, and in the top bit whether some child may equal this row


cdef inline ForestNode* node_of(SlotMap* forest, slot_t slot) noexcept nogil:
    return <ForestNode*>entry(forest, slot)


cdef inline slot_t first_child(const ForestNode* node) noexcept nogil:
    return <slot_t>(node.children & CHILD_BITS) - 1


cdef inline bint may_have_equal_child(const ForestNode* node) noexcept nogil:
    return node.children >> 31


cdef inline void set_first_child(ForestNode* node, slot_t child) noexcept nogil:
    node.children = 0 if child == NO_SLOT else (node.children >> 31 << 31) | <uint32_t>(child + 1)


cdef inline int add_root(SlotMap* forest, slot_t slot) except -1 nogil:
    """Add a row as a root with no children."""
    (<ForestNode*>insert(forest, slot))[0] = ForestNode(0, 0, 0)
    return 0


cdef inline void prepend_children(SlotMap* forest, slot_t parent, slot_t first, slot_t last) noexcept nogil:
    cdef ForestNode* above = node_of(forest, parent)
    cdef slot_t old = first_child(above)
    set_first_child(above, first)
    if old == NO_SLOT:
        node_of(forest, first).previous = last
        node_of(forest, last).next = ~parent
    else:
        node_of(forest, first).previous = node_of(forest, old).previous
        node_of(forest, last).next = old
        node_of(forest, old).previous = last


cdef inline void attach(SlotMap* forest, slot_t parent, slot_t child, bint equal) noexcept nogil:
    """Make `child`, a root, the first child of `parent`. `equal` says that their values may be the same."""
    prepend_children(forest, parent, child, child)
    if equal:
        node_of(forest, parent).children |= <uint32_t>1 << 31


cdef inline void move_children(SlotMap* forest, slot_t source, slot_t target) noexcept nogil:
    """Move all of `source`'s children to `target`, which must dominate them."""
    cdef ForestNode* node = node_of(forest, source)
    cdef slot_t first = first_child(node)
    if first != NO_SLOT:
        node.children = 0
        prepend_children(forest, target, first, node_of(forest, first).previous)


cdef inline int detach_children(SlotMap* forest, slot_t parent, vector[slot_t]& lists) except -1 nogil:
    """Make each child a root. `lists` gets only the first, whose `next` still leads to the others."""
    cdef ForestNode* node = node_of(forest, parent)
    if node.children:
        lists.push_back(first_child(node))
        node.children = 0
    return 0


cdef inline int detach_first_children(
    SlotMap* forest, slot_t parent, Py_ssize_t count, vector[slot_t]& roots
) except -1 nogil:
    """Make roots of up to `count` children, those attached last, and append them to `roots`."""
    cdef slot_t child = first_child(node_of(forest, parent))
    cdef slot_t last = NO_SLOT if child == NO_SLOT else node_of(forest, child).previous
    while child >= 0 and count:
        roots.push_back(child)
        child, count = node_of(forest, child).next, count - 1
    if child >= 0:
        node_of(forest, child).previous = last
    set_first_child(node_of(forest, parent), max(child, <slot_t>NO_SLOT))
    return 0


cdef inline int expand_sibling_lists(SlotMap* forest, vector[slot_t]& lists) except -1 nogil:
    """Append the rest of each list that `detach_children` began. Walking them together overlaps their cache misses."""
    cdef size_t i = 0
    cdef slot_t sibling
    while i < lists.size():
        sibling = node_of(forest, lists[i]).next
        if sibling >= 0:
            lists.push_back(sibling)
        i += 1
    return 0


cdef inline ForestNode* next_in_ring(SlotMap* forest, int32_t link) noexcept nogil:
    """Return the sibling that a `next` word leads to: after the last one, the first."""
    return node_of(forest, link if link >= 0 else first_child(node_of(forest, ~link)))


cdef inline void unlink(SlotMap* forest, slot_t slot) noexcept nogil:
    """Remove a row that has a parent from its tree. Its children move up to that parent."""
    cdef ForestNode* node = node_of(forest, slot)
    cdef slot_t first = first_child(node), last
    cdef ForestNode* previous
    if first != NO_SLOT:
        last = node_of(forest, first).previous
        next_in_ring(forest, node.next).previous = last
        node_of(forest, last).next = node.next
        node.next = first
    next_in_ring(forest, node.next).previous = node.previous
    previous = node_of(forest, node.previous)
    if previous.next >= 0:
        previous.next = node.next
    else:
        set_first_child(node_of(forest, ~previous.next), max(node.next, <slot_t>NO_SLOT))
