from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.bits cimport double_bits
from thsub_engine._core.pareto.buffers cimport Buffer


# Rows in order of their keys. Rows with equal keys stay in rising order.
cdef cppclass Sorted:
    Buffer[uint64_t] keys       # by row; the input
    Buffer[uint64_t] entries    # by position; read with `row_at`
    Buffer[uint8_t] tied        # by position: whether the key equals the one before
    Buffer[uint64_t] spare


cdef inline uint64_t key_of(double value) noexcept nogil:
    """An integer that orders as the number does. Adding zero turns -0.0 into 0.0."""
    cdef uint64_t bits = double_bits(value + 0.0)
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | 1ULL << 63)


cdef inline Py_ssize_t row_at(const Sorted* order, Py_ssize_t position) noexcept nogil:
    return <uint32_t>order.entries[position]


cdef int sort_by_keys(Sorted* order) except -1 nogil
cdef int sort_by_column(Points points, int column, double sign, Sorted* order) except -1 nogil
cdef int sort_by_all_columns(Points points, Sorted* order) except -1 nogil
cdef void search_keys(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, Py_ssize_t count, uint64_t* found
) noexcept nogil
