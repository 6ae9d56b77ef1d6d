from thsub_engine._core.table.column cimport Cells


cdef Cells cells_of(column, bint borrow)
cdef object array_of(Cells cells, Py_ssize_t start, Py_ssize_t stop)
cdef tuple parts_of(Cells cells, Py_ssize_t start, Py_ssize_t stop)
cdef tuple type_of(Cells cells)
cdef Cells cells_from_parts(Py_ssize_t size, descriptions, choices, words, objects)
