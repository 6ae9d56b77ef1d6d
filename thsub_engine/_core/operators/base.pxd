from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.util.slot_map cimport SlotMap
from thsub_engine._core.types cimport Codes, Numbers, Output, RowFacts, Step, code_t, query_t, slot_t


# Where an operator reads its rows. `owners` keeps all of it alive.
cdef class Inputs:
    cdef const RowFacts* facts
    cdef vector[const Numbers*] ranked   # a row that lacks one of these never reaches the operator
    cdef vector[const Numbers*] bounded  # columns that the operator's own queries test with ranges; may hold NaN
    cdef const Codes* grouping           # or NULL, for one group
    cdef const Codes* keys               # or NULL, in an engine without a key
    cdef object owners


cdef struct GroupTally:
    code_t code
    int32_t rows             # 0 if the group is closed
    int32_t arrived          # the next three are scratch for dividing a step
    int32_t departed
    int32_t cursor


cdef class Operator:
    cdef Inputs inputs
    cdef const RowFacts* facts
    cdef vector[const Numbers*] ranked
    cdef vector[GroupTally] tallies      # by group
    cdef vector[int32_t] closed_groups
    cdef SlotMap group_of                # by code
    cdef code_t greatest_code
    cdef vector[int32_t] row_groups, touched_groups  # scratch for dividing a step, as is the next
    cdef vector[int32_t] divided

    # What a subclass writes. Groups are small numbers, used again once closed. Without `per` there is only
    # group 0. A group is opened before its first step, and closed after the step that takes its last row.
    cdef int open_group(self, int32_t group) except -1 nogil
    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil
    cdef void close_group(self, int32_t group) noexcept nogil
    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil
    # What it may write.
    cdef void expect_group(self, int32_t group, int depth) noexcept nogil

    # What the pipeline calls.
    cdef int run(self, const Step* step, Output* out) except -1 nogil
    cdef int answer(self, query_t query, Output* out) except -1 nogil
    cdef void clear(self) noexcept nogil


# Appends the rows that have a value in all these columns to `kept`, and the others to `rest` unless it is NULL.
cdef int keep_complete(
    vector[const Numbers*]& columns, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept, vector[slot_t]* rest
) except -1 nogil


cdef inline bint has_gaps(vector[const Numbers*]& columns) noexcept nogil:
    cdef size_t j
    for j in range(columns.size()):
        if columns[j].has_gaps:
            return True
    return False
