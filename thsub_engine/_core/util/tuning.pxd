cdef bint shrunk


cdef inline Py_ssize_t sized(Py_ssize_t normal, Py_ssize_t tiny) noexcept nogil:
    """A block size or cut-off: `normal`, or `tiny` while a test has called `shrink`."""
    return tiny if shrunk else normal
