cdef Py_ssize_t sized(Py_ssize_t normal, Py_ssize_t tiny) noexcept nogil
