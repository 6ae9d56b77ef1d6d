from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from thsub_engine._core.util.buffer cimport Buffer


# A stable argsort of fewer than 2**32 rows: fill `keys`, call `sort_by_keys`, and read the order with `row_at`.
cdef cppclass Sorted:
    Buffer[uint64_t] keys       # by row; the input
    Buffer[uint64_t] entries    # by position: some bits of the key, above the row
    Buffer[uint8_t] tied        # by position: whether the key equals the one before
    Buffer[uint64_t] spare      # scratch for the radix passes


cdef inline uint64_t key_of(double value) noexcept nogil:
    """Return an integer that orders as `value` does."""
    cdef uint64_t bits
    value += 0.0  # turns -0.0 into 0.0
    memcpy(&bits, &value, sizeof(bits))
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | 1ULL << 63)


cdef inline Py_ssize_t row_at(const Sorted* order, Py_ssize_t position) noexcept nogil:
    return <uint32_t>order.entries[position]


cdef int sort_by_keys(Sorted* order) except -1 nogil
cdef int sort_by_column(
    const double* column, Py_ssize_t count, Py_ssize_t stride, double sign, Sorted* order
) except -1 nogil
cdef int sort_by_all_columns(const double* values, Py_ssize_t count, int width, Sorted* order) except -1 nogil
cdef void search_keys(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, Py_ssize_t count, uint64_t* found
) noexcept nogil
