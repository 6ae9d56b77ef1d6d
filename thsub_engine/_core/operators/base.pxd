from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport Codes, Numbers, Output, RowFacts, Step, code_t, query_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.row_order cimport RowOrder
from thsub_engine._core.util.slot_map cimport SlotMap


# The columns that an operator reads.
cdef class Inputs:
    cdef const RowFacts* facts
    cdef vector[const Numbers*] ranked   # a row that lacks one of these never reaches `step_group`
    cdef vector[const Numbers*] range_tested  # by the operator's own queries; these may hold NaN
    cdef const Codes* grouping           # or NULL, for one group
    cdef const Codes* keys               # or NULL, in an engine without a key
    cdef RowOrder order                  # decides between equal scores
    cdef object owners                   # keeps all of those alive


cdef struct GroupTally:
    code_t code              # the group's dictionary code in `Inputs.grouping`
    int32_t rows             # 0 if the group is closed
    int32_t arrived          # the next three are scratch for `_sort_by_group`
    int32_t departed
    int32_t cursor           # where the group's next row goes in `Operator.sorted_slots`


cdef class Operator:
    cdef Inputs inputs
    cdef const RowFacts* facts           # these two repeat `inputs`, to save a load
    cdef vector[const Numbers*] ranked
    cdef Array[GroupTally] tallies       # by group
    cdef Array[int32_t] closed_groups    # free to use again
    cdef SlotMap group_of                # by dictionary code
    cdef code_t greatest_code            # so far; it sizes `group_of`
    cdef vector[int32_t] row_groups      # scratch: the group of each row of the step,
    cdef vector[int32_t] touched_groups  # those groups, each once,
    cdef vector[slot_t] sorted_slots     # and the rows, by group

    # A subclass overrides these, or `answer` in place of `answer_group`.
    # Groups are small numbers, used again once closed. Without `per` there is only
    # group 0. A group is opened before its first step, and closed after the step that takes its last row.
    cdef int open_group(self, int32_t group) except -1 nogil
    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil
    cdef void close_group(self, int32_t group) noexcept nogil
    cdef int answer_group(self, int32_t group, query_t query, Output* out) except -1 nogil
    # It may override this.
    cdef void expect_group(self, int32_t group, int depth) noexcept nogil

    # The pipeline calls these.
    cdef int run(self, const Step* step, Output* out) except -1 nogil
    cdef int answer(self, query_t query, Output* out) except -1 nogil
    cdef void clear(self) noexcept nogil


cdef int keep_complete(
    vector[const Numbers*]& columns, Step* step, vector[slot_t]& arrivals, vector[slot_t]& departures,
    vector[slot_t]* skipped,
) except -1 nogil


cdef inline bint has_gaps(vector[const Numbers*]& columns) noexcept nogil:
    """Whether any of the columns may have a missing value."""
    cdef size_t j
    for j in range(columns.size()):
        if columns[j].has_gaps:
            return True
    return False
