# Single instructions that Cython cannot spell.

from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    // GCC drops a call to a function that only prefetches, unless it has the empty asm.
    static inline void thsub_prefetch(const void* address) {
        __builtin_prefetch(address);
        __asm__ volatile("");
    }
    """
    void prefetch "thsub_prefetch"(const void* address)
    # Neither may be given 0.
    int trailing_zeros "__builtin_ctzll"(uint64_t bits)
    int leading_zeros "__builtin_clzll"(uint64_t bits)


cdef enum:
    AHEAD = 8  # how many rows early to ask for memory, so that cache misses overlap


cdef inline int bit_length(uint64_t bits) noexcept nogil:
    return 64 - leading_zeros(bits) if bits else 0
