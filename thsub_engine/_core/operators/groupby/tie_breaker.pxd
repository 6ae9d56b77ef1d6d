cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.columns cimport ByColumn
from thsub_engine._core.operators.groupby.numbering cimport GroupNumbering
from thsub_engine._core.operators.groupby.records cimport group_t


@cython.final
cdef class TieBreaker:
    cdef GroupNumbering numbering
    cdef ByColumn column
    cdef Py_ssize_t position  # of that column, in the numbering

    cdef bint can_order(self) noexcept
    cdef bint is_within(self, group_t group, last) except -1
    cdef object nth_value(self, vector[group_t]& groups, Py_ssize_t n)
