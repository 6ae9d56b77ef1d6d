from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.query_set cimport qindex_t
from thsub_engine._core.util.simd cimport LANES, CacheLine

cdef enum:
    NO_LANE = -1


# A node has a SIMD lane for each child. A lane's id, across the tree, is node * LANES + lane.
cdef struct QueryNode:
    int32_t count               # lanes in use, from the first
    bint is_leaf
    int32_t parent_lane         # the id of the lane that summarises this node; NO_LANE for the root
    int32_t untested_batches    # how many more batches descend through it without a test
    int32_t links[LANES]        # by lane: a point's number in a leaf, otherwise a node
    uint64_t signatures[LANES]  # by lane


cdef cppclass QueryTree:
    Py_ssize_t width            # features of a point
    int32_t root
    vector[QueryNode] nodes
    vector[CacheLine] features  # by node, then feature; -inf in a lane that is not in use
    vector[int32_t] leaf_lanes  # by point: the id of its lane
    vector[int32_t] unused      # free nodes


cdef inline float* lanes_of(QueryTree* tree, Py_ssize_t node, Py_ssize_t feature) noexcept nogil:
    """One feature of each child of a node."""
    return <float*>&tree.features[node * tree.width + feature]


cdef int build_tree(QueryTree* tree, const float* points, const uint64_t* signatures, Py_ssize_t count) except -1 nogil
cdef int add_point(QueryTree* tree, const float* point, uint64_t signature) except -1 nogil
cdef void remove_point(QueryTree* tree, qindex_t q) noexcept nogil
cdef void set_feature(QueryTree* tree, qindex_t q, Py_ssize_t feature, float value) noexcept nogil
cdef int check_query_tree(QueryTree* tree) except -1
