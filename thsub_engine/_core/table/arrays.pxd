from libc.stdint cimport uint8_t

from thsub_engine._core.table.column cimport Cells


cdef Cells cells_of(column, bint borrow)
cdef object array_of(Cells cells, Py_ssize_t start, Py_ssize_t stop)
cdef uint8_t common_tag(Cells cells, Py_ssize_t start, Py_ssize_t stop) noexcept
cdef tuple parts_of(Cells cells, Py_ssize_t start, Py_ssize_t stop)
cdef Cells cells_from_parts(Py_ssize_t size, descriptions, choices, words, objects)
