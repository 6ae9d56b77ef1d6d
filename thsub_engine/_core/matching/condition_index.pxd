from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from thsub_engine._core.matching.bounds cimport TestedColumn
from thsub_engine._core.matching.box_tree cimport BoxForest
from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.types cimport slot_t

cdef enum:
    NO_HANDLE = -1


# A list of clauses that must all hold.
cdef struct Conjunction:
    const Clause* clauses
    int32_t count
    int32_t tag             # what a search reports; negative once it is removed
    int64_t last_search     # that found it; a row with several elements may find it through each


# The conjunctions that are left after some inverted lists have been followed.
cdef struct ValueNode:
    int32_t root            # of the tree of those that go no further, or -1
    int32_t first_branch
    int32_t branch_count


# The inverted lists of one node on one column.
cdef struct Branch:
    uint64_t signature      # of the codes that have a list
    int32_t column


# A static index of some conjunctions.
cdef cppclass ConditionTier:
    vector[int32_t] handles
    vector[ValueNode] nodes                     # the root is the first
    vector[Branch] branches
    unordered_map[uint64_t, int32_t] children   # a branch's number and a code -> a node
    BoxForest forest


cdef cppclass ConditionIndex:
    vector[Conjunction] conjunctions            # by handle
    vector[int32_t] free_handles
    vector[ConditionTier] tiers                 # each was built with over twice as many as all after it
    vector[int32_t] unindexed                   # added since the last tier was built, and tested one by one
    vector[TestedColumn] columns
    unordered_map[size_t, int32_t] column_at    # by the column's address
    Py_ssize_t count                            # conjunctions
    Py_ssize_t removed                          # others, whose handles are still listed
    int64_t searches
    int64_t extra_searches                      # of later tiers and removed conjunctions, since the last full merge
    int64_t candidates                          # conjunctions tested, for tests
    vector[int32_t] open_nodes, roots, found    # scratch for a search


# The clauses must stay where they are until the handle is removed.
cdef int32_t add_conjunction(ConditionIndex* index, const Clause* clauses, int32_t count, int32_t tag) except -1 nogil
cdef void remove_conjunction(ConditionIndex* index, int32_t handle) noexcept nogil
cdef int update_tiers(ConditionIndex* index) except -1 nogil
cdef int find_satisfied(ConditionIndex* index, slot_t slot, vector[int32_t]& tags) except -1 nogil
