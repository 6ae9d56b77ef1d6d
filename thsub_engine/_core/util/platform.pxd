# Single instructions that Cython cannot spell.

from libc.stdint cimport uint64_t

cdef extern from "util/platform.h" nogil:
    # Starts to load this address into the cache. Any address is safe.
    void prefetch "thsub::prefetch"(const void* address)
    # Neither may be given 0.
    int trailing_zeros "__builtin_ctzll"(uint64_t bits)
    int leading_zeros "__builtin_clzll"(uint64_t bits)


cdef enum:
    AHEAD = 8       # how many rows early to prefetch, so that cache misses overlap
    FAR_AHEAD = 32  # the same, in a loop that does little for each row


cdef inline bint is_position(Py_ssize_t i, Py_ssize_t count) noexcept nogil:
    """Whether 0 <= i < count. A loop that prefetches starts below 0, so that its first rows are prefetched too."""
    return <size_t>i < <size_t>count


cdef inline int bit_length(uint64_t bits) noexcept nogil:
    return 64 - leading_zeros(bits) if bits else 0
