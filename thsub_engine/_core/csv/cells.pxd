from libcpp.string cimport string
from libcpp.vector cimport vector


cdef class TextCells:
    cdef string data  # every cell's UTF-8, each followed by a NUL, at which any scan for digits stops
    cdef vector[size_t] starts  # where each cell starts, and last where the next would
    cdef bint trim  # drop the white space around each cell
    cdef object numbers_read  # what `numbers` returned, once it has

    cdef int append(self, const char* start, const char* stop) except -1
    cdef int resize(self, size_t count) except -1


cdef inline bint is_space(char letter) noexcept:
    """Whether this is one of the ASCII characters that `str.strip` removes."""
    return 9 <= letter <= 13 or 28 <= letter <= 32
