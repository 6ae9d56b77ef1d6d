cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.columns cimport ByColumn
from thsub_engine._core.operators.groupby.numbering cimport GroupNumbering
from thsub_engine._core.operators.groupby.records cimport group_t
from thsub_engine._core.types cimport code_t


@cython.final
cdef class TieBreaker:
    cdef GroupNumbering numbering
    cdef ByColumn column
    cdef Py_ssize_t position   # of that column, in the numbering
    cdef vector[code_t] codes  # scratch

    cdef bint can_order(self) noexcept
    cdef int drop_later(self, const group_t* groups, double* scores, Py_ssize_t count, double tied, last) except -1
    cdef object nth_value(self, vector[group_t]& groups, Py_ssize_t n)
