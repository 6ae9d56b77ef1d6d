from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.codebook cimport Codebook
from thsub_engine._core.table cimport Table
from thsub_engine._core.vocabulary cimport Codes, Numbers, code_t, slot_t


cdef class Derived:
    cdef int stage(self, Table batch, dict families) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef void commit(self, Py_ssize_t start, const slot_t* slots, Py_ssize_t count) noexcept
    cdef int unstage(self, Py_ssize_t committed) except -1
    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1


cdef class NumberColumn(Derived):
    cdef readonly str name
    cdef Numbers view
    cdef vector[double] values
    cdef const double* staged       # the batch's own floats, or `converted`
    cdef vector[double] converted

    cdef bint stage_plainly(self, Table batch) except -1


cdef class RankColumn(NumberColumn):
    pass


cdef class RangeColumn(NumberColumn):
    cdef int domain                 # a mask of the families that it compares; all else is NaN
    cdef vector[int32_t] rests
    cdef vector[int32_t] staged_rests   # empty if all are 0


cdef class CodeColumn(Derived):
    cdef Codes view
    cdef readonly Codebook book
    cdef vector[code_t] codes
    cdef vector[code_t] staged      # each holds a reference

    cdef code_t find(self, key) except -1
    cdef code_t pin(self, key) except -1
    cdef int unpin(self, code_t code) except -1


cdef class ValueColumn(CodeColumn):
    cdef readonly str name


cdef class PairColumn(CodeColumn):
    cdef readonly CodeColumn left
    cdef readonly ValueColumn right


cdef object refuse(Table batch, Py_ssize_t row, str name, str problem)
