from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.store.dictionary cimport Dictionary
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.util.slot_ranges cimport Piece
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport Codes, Numbers, code_t, slot_t


cdef class Derived:
    cdef readonly str name          # of the stream's column; None for a pair
    cdef bint has_work_to_undo      # false as long as `unstage` and `release` would do nothing
    cdef Py_ssize_t source          # its place among the store's columns, or -1

    cdef int stage(self, Cells cells, Table batch, dict families) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef int follow(self, Cells stored) except -1
    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept
    cdef int unstage(self, Py_ssize_t committed) except -1
    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1


cdef class NumberColumn(Derived):
    cdef Numbers view
    cdef vector[double] values      # empty while `shared`
    cdef bint may_share             # a float stands for itself here
    cdef bint shared                # the store's own column is all floats, and `view` reads that
    cdef const double* staged       # the batch's own floats, or `converted`
    cdef vector[double] converted


cdef class RankColumn(NumberColumn):
    pass


cdef class RangeColumn(NumberColumn):
    cdef int domain                 # a mask of the families that it compares; all else is NaN
    cdef vector[int32_t] rests
    cdef vector[int32_t] staged_rests   # empty if all are 0


cdef class CodeColumn(Derived):
    cdef Codes view
    cdef readonly Dictionary dictionary
    cdef vector[code_t] codes
    cdef vector[code_t] staged      # each holds a reference

    cdef code_t find(self, key) except -1
    cdef code_t pin(self, key) except -1
    cdef int unpin(self, code_t code) except -1


cdef class ValueColumn(CodeColumn):
    pass


cdef class PairColumn(CodeColumn):
    cdef readonly CodeColumn left
    cdef readonly ValueColumn right


cdef void note_gaps(NumberColumn column, const double* values, Py_ssize_t count) noexcept
cdef object refuse(Table batch, Py_ssize_t row, str name, str problem)
