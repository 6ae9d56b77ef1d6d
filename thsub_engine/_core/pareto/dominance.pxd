# The dominance test, for pairs and for blocks. Values are never NaN, and are *oriented*: smaller is better.

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    MAX_WIDTH = 64  # columns
    SCAN = 64       # the most rows that one block scan takes


# A dense matrix, not owned. Point i is values[i * width : (i + 1) * width].
cdef struct Points:
    const double* values
    Py_ssize_t count
    int width


cdef struct RowWithCount:
    int32_t row     # a position among the points
    int32_t count   # of its dominators in a skyband; of the points that it dominates in a top k


cdef inline bint dominates(const double* a, const double* b, int width) noexcept nogil:
    """Whether `a` is no worse than `b` in every column, and better in one."""
    cdef bint worse = False, better = False
    cdef int j
    for j in range(width):
        worse |= a[j] > b[j]
        better |= a[j] < b[j]
    return better & (not worse)


cdef inline bint same(const double* a, const double* b, int width) noexcept nogil:
    cdef int j
    for j in range(width):
        if a[j] != b[j]:
            return False
    return True


# A block is up to SCAN rows by column: row i's value in column j is block[j * stride + i].

cdef inline Py_ssize_t scan_dominators(
    const double* block, Py_ssize_t stride, Py_ssize_t rows, const double* point, int width, uint8_t* hits
) noexcept nogil:
    """Count the block's rows that dominate `point`. Unless `hits` is NULL, it gets 1 or 0 for each row."""
    return _scan(block, stride, rows, point, width, hits, True)


cdef inline Py_ssize_t scan_dominated(
    const double* block, Py_ssize_t stride, Py_ssize_t rows, const double* point, int width, uint8_t* hits
) noexcept nogil:
    """Count the block's rows that `point` dominates, and fill `hits` likewise."""
    return _scan(block, stride, rows, point, width, hits, False)


cdef inline Py_ssize_t _scan(
    const double* block, Py_ssize_t stride, Py_ssize_t rows, const double* point, int width, uint8_t* hits, bint upward
) noexcept nogil:
    cdef int64_t below[SCAN]
    cdef int64_t above[SCAN]
    cdef int64_t hit, total = 0
    cdef Py_ssize_t i
    cdef int j
    for i in range(rows):
        below[i] = -<int64_t>(block[i] < point[0])
        above[i] = -<int64_t>(block[i] > point[0])
    for j in range(1, width):
        for i in range(rows):
            below[i] |= -<int64_t>(block[j * stride + i] < point[j])
            above[i] |= -<int64_t>(block[j * stride + i] > point[j])
    for i in range(rows):
        hit = below[i] & ~above[i] if upward else above[i] & ~below[i]
        total -= hit
        if hits != NULL:
            hits[i] = hit & 1
    return total
