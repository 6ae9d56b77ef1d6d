from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.matching.condition_index cimport ConditionIndex
from thsub_engine._core.operators.topk.order cimport TopKEntry
from thsub_engine._core.operators.topk.query_set cimport QuerySet, qindex_t
from thsub_engine._core.types cimport Output, Step, slot_t


cdef cppclass ListedGroup:
    vector[slot_t] rows
    int64_t work                    # rows that its steps have read


# What all the listed groups of an operator share.
cdef cppclass GroupLister:
    const QuerySet* queries
    ConditionIndex index            # of every query, tagged with q
    vector[int32_t] handles         # in it, by q
    vector[int32_t] touched         # the queries that accept some row of the step
    vector[slot_t] departures       # the step's, rising
    vector[TopKEntry] entries       # one query's rows


cdef int list_query(GroupLister* lister, qindex_t q) except -1 nogil
cdef void unlist_query(GroupLister* lister, qindex_t q) noexcept nogil
cdef bint step_listed_group(ListedGroup* group, GroupLister* lister, const Step* step, Output* out) except -1 nogil
cdef int answer_listed_group(ListedGroup* group, GroupLister* lister, qindex_t q, Output* out) except -1 nogil
