from libc.stdint cimport int32_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.features cimport Features
from thsub_engine._core.operators.nearby.rtree cimport RForest, node_t
from thsub_engine._core.types cimport Change, Output, Step, slot_t


# A tree of rows for each group. Its ids are slots.
cdef cppclass RowIndex:
    Features* features
    RForest forest
    vector[node_t] roots                # by group
    vector[float] values                # scratch: one row's features

    # Scratch for search.pyx.
    vector[pair[double, node_t]] heap   # of the nodes that it has yet to read, by promise
    vector[int32_t] positions           # among the features: of the query's operands, and then of its clauses
    vector[Change] published            # what a buffer had before


# These three note in `out` each row that lacks a value that some query ranks by.
cdef int edit_rows(RowIndex* index, int32_t group, const Step* step, Output* out) except -1 nogil
# As `edit_rows`, for a step that is large beside the group's `rows` before it.
cdef int rebuild_rows(RowIndex* index, int32_t group, Py_ssize_t rows, const Step* step, Output* out) except -1 nogil
# Builds all trees for the columns that queries now use. If it fails, it can be called again.
cdef int reindex_rows(RowIndex* index, Py_ssize_t capacity, Output* out) except -1 nogil
# Asserts that a group's tree is right, and lists its rows.
cdef int check_rows(RowIndex* index, int32_t group, vector[slot_t]& slots) except -1
