from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.lanes cimport LANES, Line
from thsub_engine._core.operators.topk.roster cimport seat_t

cdef enum:
    NO_BRANCH = -1


cdef struct Branch:
    int32_t count           # lanes in use, from the first
    bint is_leaf
    int32_t home            # the lane that stands for this branch, as branch * LANES + lane; NO_BRANCH for the root
    int32_t rest            # how many more batches pass it untested
    int32_t links[LANES]    # a seat in a leaf, otherwise a branch
    uint64_t masks[LANES]


cdef cppclass QueryTree:
    Py_ssize_t width        # features of a query
    int32_t root
    vector[Branch] branches
    vector[Line] features   # by branch, then feature; -inf in a lane that is not in use
    vector[int32_t] homes   # by seat, as `Branch.home`
    vector[int32_t] unused  # branches


cdef inline float* lanes_of(QueryTree* tree, Py_ssize_t branch, Py_ssize_t feature) noexcept nogil:
    return <float*>&tree.features[branch * tree.width + feature]


cdef int build_tree(QueryTree* tree, const float* points, const uint64_t* masks, Py_ssize_t count) except -1 nogil
cdef int add_point(QueryTree* tree, const float* point, uint64_t mask) except -1 nogil
cdef void remove_point(QueryTree* tree, seat_t seat) noexcept nogil
cdef void set_feature(QueryTree* tree, seat_t seat, Py_ssize_t feature, float value) noexcept nogil
cdef int check_query_tree(QueryTree* tree) except -1
