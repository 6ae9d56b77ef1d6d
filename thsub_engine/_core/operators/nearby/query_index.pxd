from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.features cimport Features
from thsub_engine._core.operators.nearby.pivot cimport Estimate
from thsub_engine._core.operators.nearby.query cimport Query
from thsub_engine._core.operators.nearby.rtree cimport RForest, node_t
from thsub_engine._core.types cimport slot_t


# Queries of about the same radius. In one tree, a few large circles would make most lanes as large.
cdef struct QueryTree:
    int size_class
    bint has_bands  # and otherwise, top-k queries and those with a `LocalOperator`
    node_t root


cdef struct Hit:
    int32_t number  # of a query
    slot_t slot


# Finds the queries whose buffers a row may enter or be in. Its ids are their positions in the operator's list.
cdef cppclass QueryIndex:
    Features* features
    int32_t group           # whose thresholds and pivots it has; or NO_GROUP, which has none under `per`
    RForest forest
    vector[QueryTree] trees
    vector[float] values    # scratch: one row's or query's features
    vector[node_t] nodes    # scratch: those that a search has reached
    vector[Estimate] estimates  # scratch


# Indexes afresh all the queries that are in use.
cdef int index_all(QueryIndex* index, vector[Query]& queries) except -1 nogil
cdef int index_query(QueryIndex* index, Query* query, int32_t number) except -1 nogil
cdef int unindex_query(QueryIndex* index, int32_t number) except -1 nogil
# Brings the index up to date with the threshold or pivot of the query's buffer.
cdef int follow_buffer(QueryIndex* index, Query* query, int32_t number) except -1 nogil
# Appends every query that takes the row and whose threshold or pivot it reaches, and a few others.
cdef int find_queries(QueryIndex* index, slot_t slot, vector[Hit]& hits) except -1 nogil
cdef int check_index(QueryIndex* index, vector[Query]& queries) except -1
