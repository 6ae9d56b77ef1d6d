from libc.stdint cimport int32_t
from libcpp.set cimport set as ordered_set
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Counted
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.dominance.band cimport Band
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport Change, Output, Step, query_t, slot_t


cdef struct Scored:
    slot_t slot
    int32_t score  # in a list of all a group's rows, -1 for one that is not in the answer


cdef cppclass Group:
    vector[Scored] listed  # every row, while the group has no band
    int32_t band           # or -1


cdef class DominanceOperator(Operator):
    cdef Workspace space
    cdef ordered_set[query_t] queries
    cdef bint scored                # whether answers have scores
    cdef Py_ssize_t rows            # in all groups
    cdef vector[Group] states       # by group
    cdef vector[Band] bands
    cdef vector[int32_t] spare_bands
    cdef vector[slot_t] slots       # scratch for a listed group
    cdef vector[Counted] solution

    # What a subclass writes. It writes each change once, by `note`, and this class copies it for each query.
    # `solve` sets `solution` to the answer over the rows in `slots`, as rising positions there. It may first take
    # rows that cannot be in the answer out of `slots`.
    cdef int solve(self) except -1 nogil
    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil
    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil
    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1
    # What it may extend.
    cdef int fit_memory(self, Py_ssize_t rows) except -1 nogil
    cdef void free_band(self, int32_t band) noexcept nogil


cdef inline int note(vector[Change]& changes, slot_t slot, double score) except -1 nogil:
    changes.push_back(Change(0, slot, score))
    return 0
