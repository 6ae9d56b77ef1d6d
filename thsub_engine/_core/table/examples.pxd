cdef object widened(example, value)
