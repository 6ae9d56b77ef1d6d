from libc.stdint cimport int32_t
from libcpp.set cimport set as ordered_set
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.dominance.band cimport Band
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.pareto.dominance cimport RowWithCount
from thsub_engine._core.types cimport Change, Output, Step, query_t, slot_t
from thsub_engine._core.util.array cimport Array


cdef struct ListedRow:
    slot_t slot
    int32_t score  # 0 in a skyband; -1 if the row is not in the answer


cdef cppclass DominanceGroup:
    vector[ListedRow] listed  # every row, in order of arrival, while the group has no band
    int32_t band              # an index into `bands`, or -1


cdef class DominanceOperator(Operator):
    cdef Workspace space
    cdef ordered_set[query_t] queries       # all equal, so they have one answer
    cdef bint scored                        # whether answers have scores
    cdef Py_ssize_t rows                    # in all groups
    cdef Array[DominanceGroup] states       # by group
    cdef Array[Band] bands
    cdef vector[int32_t] spare_bands        # those of `bands` that no group uses
    cdef vector[slot_t] slots               # the input of `solve`
    cdef vector[RowWithCount] solution      # its output

    # What a subclass implements. It writes each change once, by `add_change`; this class copies it for each query.
    # For a listed group, `solve` sets `solution` to the answer over the rows in `slots`, as rising positions there.
    # It may first remove from `slots` rows that cannot be in the answer.
    cdef int solve(self) except -1 nogil
    # For a group with a band: apply a step that leaves it `rows` rows; append its answer; assert its invariants.
    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil
    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil
    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1
    # What it may extend.
    cdef int fit_memory(self, Py_ssize_t rows) except -1 nogil
    cdef void free_band(self, int32_t band) noexcept nogil


cdef inline int add_change(vector[Change]& changes, slot_t slot, double score) except -1 nogil:
    changes.push_back(Change(0, slot, score))
    return 0
