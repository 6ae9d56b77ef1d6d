from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.matching.bounds cimport Bound, TestedColumn
from thsub_engine._core.types cimport slot_t


# A list of conditions, as a tree is built from it.
cdef struct Box:
    Bound* bounds       # in order of key
    int32_t count
    int32_t handle      # what a search reports


# The nodes of any number of trees, which do not change once built.
cdef cppclass BoxForest:
    vector[uint32_t] words      # a node is named by where it starts here
    vector[double] origins      # by column: what is subtracted from a number before it is rounded to float32


cdef int place_bounds(BoxForest* forest, vector[Bound]& bounds, Py_ssize_t columns) except -1 nogil
cdef int32_t build_boxes(BoxForest* forest, Box* boxes, Py_ssize_t count, int32_t level) except -1 nogil
cdef int search_boxes(
    BoxForest* forest, const TestedColumn* columns, slot_t slot, vector[int32_t]& nodes, vector[int32_t]& handles
) except -1 nogil
