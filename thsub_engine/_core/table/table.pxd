cimport cython


@cython.final
cdef class Table:
    cdef dict cells         # name -> Cells, in order; tables may share it
    cdef Py_ssize_t start   # the table is these rows of the cells
    cdef Py_ssize_t size

    cpdef Table rebased(self)


cdef Table new_table(dict cells, Py_ssize_t start, Py_ssize_t size)
cdef Table stacked(list tables)
