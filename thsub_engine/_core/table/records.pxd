cpdef dict as_dict(row, Py_ssize_t position, tuple columns)
cdef Py_ssize_t read_rows(rows, tuple declared, Py_ssize_t most, dict columns) except -1
