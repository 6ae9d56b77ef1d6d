from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.types cimport slot_t

# Twice a row's slot, plus USED if the row may have entered some buffer. No query need hear that another row departs.
ctypedef uint32_t ticket_t

cdef enum:
    USED = 1
    NOT_FOUND = 2


cdef inline ticket_t ticket_of(slot_t slot) noexcept nogil:
    return <ticket_t>slot << 1


cdef inline slot_t slot_of(ticket_t ticket) noexcept nogil:
    return ticket >> 1


cdef struct Extent:
    double low
    double high


# In memory a node is followed by an Extent for each axis, and a leaf then by its tickets.
cdef struct Node:
    Node* children[2]       # NULL in a leaf
    double split            # rows before (split, split_place) on `axis` are in the first child
    int64_t split_place
    int32_t axis
    int32_t count           # rows at or under the node
    int32_t room            # tickets that a leaf has memory for
    bint loose              # a leaf that has lost rows since its box was measured
    Node* parent
    int64_t first_place     # no row here has a lower place


cdef inline Extent* box_of(const Node* node) noexcept nogil:
    return <Extent*>(node + 1)


cdef inline ticket_t* tickets_of(const Node* leaf, const Roster* roster) noexcept nogil:
    return <ticket_t*>(box_of(leaf) + roster.values.size())


cdef inline bint is_leaf(const Node* node) noexcept nogil:
    return node.children[0] == NULL


cdef struct RowTree:
    Node* root              # NULL if there are no rows
    Node* unfinished        # a subtree being built, so that a failed allocation leaks nothing


cdef int plant(RowTree* tree, const Roster* roster, ticket_t* tickets, Py_ssize_t count) except -1 nogil
cdef int uproot(RowTree* tree, const Roster* roster, slot_t slot) except -1 nogil
cdef void tighten(Node* leaf, const Roster* roster) noexcept nogil
cdef int gather(const Node* node, const Roster* roster, vector[ticket_t]& tickets) except -1 nogil
cdef slot_t nth_in_tree(const Node* node, const Roster* roster, Py_ssize_t n) noexcept nogil
cdef void free_tree(RowTree* tree) noexcept nogil
cdef int check_tree(const RowTree* tree, const Roster* roster) except -1
