# Under `per`, a query has a threshold for each group, so the index that all groups share knows none. A group for which
# that index finds many queries gets an index of its own, with its thresholds. Such an index can be dropped at any time.

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.query cimport BAND, Buffer, Query, buffer_of
from thsub_engine._core.operators.nearby.query_index cimport QueryIndex, index_all
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    FEWEST_QUERIES = 32         # a hit for each of fewer costs no more than a search of an index
    HITS_PER_QUERY = 8          # cost about as much as indexing it
    QUERIES_PER_THRESHOLD = 4   # at most, so that an index takes no more memory than the group's buffers


cdef cppclass QueryIndexes:
    Array[QueryIndex] all   # the shared one, and then one for each group, whose `features` is NULL if it is not built
    vector[int64_t] hits    # by group: those of the shared index, since the last attempt to build its own


cdef inline QueryIndex* index_for(QueryIndexes* indexes, int32_t group) noexcept nogil:
    cdef size_t own = group + 1
    return &indexes.all[own if own < indexes.all.size() and indexes.all[own].features != NULL else 0]


cdef inline void drop_index(QueryIndexes* indexes, int32_t group) noexcept nogil:
    if <size_t>group + 1 < indexes.all.size():
        reset(indexes.all[group + 1])


cdef inline int count_hits(QueryIndexes* indexes, int32_t group, int64_t hits, vector[Query]& queries) except -1 nogil:
    """Note a step's hits in the shared index, and build the group's own once they have cost as much as that would."""
    cdef int64_t count = indexes.all[0].forest.leaf_of.count
    if <size_t>group >= indexes.hits.size():
        indexes.hits.resize(group + 1)
    indexes.hits[group] += hits
    if count < sized(FEWEST_QUERIES, 1) or indexes.hits[group] < sized(HITS_PER_QUERY, 1) * count:
        return 0
    indexes.hits[group] = 0
    if QUERIES_PER_THRESHOLD * _count_thresholds(queries, group) < count:
        return 0
    indexes.all.resize(max(indexes.all.size(), <size_t>group + 2))
    indexes.all[group + 1].features, indexes.all[group + 1].group = indexes.all[0].features, group
    return index_all(&indexes.all[group + 1], queries)


cdef inline int64_t _count_thresholds(vector[Query]& queries, int32_t group) noexcept nogil:
    """Count the group's buffers that have a threshold or may have a pivot."""
    cdef const Buffer* buffer
    cdef int64_t count = 0
    cdef size_t i
    for i in range(queries.size()):
        buffer = buffer_of(&queries[i], group)
        count += buffer != NULL and (buffer.is_cut or queries[i].form == BAND)
    return count
