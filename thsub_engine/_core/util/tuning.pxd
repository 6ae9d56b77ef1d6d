cdef bint shrunk


cdef inline Py_ssize_t sized(Py_ssize_t normal, Py_ssize_t tiny) noexcept nogil:
    return tiny if shrunk else normal
