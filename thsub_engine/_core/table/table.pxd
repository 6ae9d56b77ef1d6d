cimport cython

from thsub_engine._core.table.column cimport Cells


@cython.final
cdef class Table:
    cdef dict cells         # name -> Cells or SparseCells, in order; tables may share it. To read one, use `column`
    cdef Py_ssize_t start   # the table is `size` rows of the cells, from this one on
    cdef Py_ssize_t size

    cdef Cells column(self, name)
    cpdef Table rebased(self)


cdef Table new_table(dict cells, Py_ssize_t start, Py_ssize_t size)
cdef Table stacked(list tables)
