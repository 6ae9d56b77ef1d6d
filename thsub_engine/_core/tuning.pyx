"""One switch that shrinks every block size and cut-off, so that small test inputs reach the deep paths."""

cdef bint shrunk = False


cdef Py_ssize_t sized(Py_ssize_t normal, Py_ssize_t tiny) noexcept nogil:
    return tiny if shrunk else normal


def shrink(bint on):
    """Set the switch. It must not change while an engine or index is in use."""
    global shrunk
    shrunk = on
