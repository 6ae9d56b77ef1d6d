cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.groupby.numbering cimport GroupNumbering, MemberLists
from thsub_engine._core.operators.groupby.records cimport GroupRecords, Members, group_t
from thsub_engine._core.table.table cimport Table


@cython.final
cdef class GroupByOperator(Operator):
    cdef readonly GroupNumbering numbering
    cdef readonly dict accumulators  # by the aggregate's name
    cdef GroupRecords records
    cdef list shortlists            # None if the queries need every group
    cdef vector[group_t] lingering

    cdef list due                   # shared by a pipeline's operators: those that have changes to publish
    cdef bint is_due                # it is in that list
    cdef bint is_cleared            # its state is yet to be freed, which takes the GIL
    cdef bint has_new_needs         # `shortlists` has changed

    # Of the last step.
    cdef MemberLists arrivals, departures
    cdef Members departed           # its slots are valid only if rows can depart early

    cdef int list_changes(self, vector[group_t]& written, vector[group_t]& erased) except -1
    cdef Table rows_of(self, vector[group_t]& groups)
    cdef int finish_step(self) except -1
    cdef int mark_due(self) except -1
