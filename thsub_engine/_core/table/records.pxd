cpdef dict as_dict(row, Py_ssize_t position, tuple columns)
