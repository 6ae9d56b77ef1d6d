cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport slot_t


@cython.final
cdef class SparseCells:
    cdef vector[slot_t] rows    # that have the field, rising
    cdef Cells values           # one for each of those

    cdef int extend(self, Py_ssize_t row, Cells source, Py_ssize_t i) except -1
    cdef Py_ssize_t rank(self, Py_ssize_t row) noexcept
    cdef Cells spread(self, Py_ssize_t start, Py_ssize_t stop)
    cdef object value_of(self, Py_ssize_t row)


cdef SparseCells new_sparse(Cells values)
# Each of these takes a `Cells` or a `SparseCells`.
cdef Cells values_of(column)
cdef object rows_at(column, const slot_t* rows, Py_ssize_t count)
cdef object rows_between(column, Py_ssize_t start, Py_ssize_t stop)
cdef object stacked_column(list parts, Py_ssize_t size)
