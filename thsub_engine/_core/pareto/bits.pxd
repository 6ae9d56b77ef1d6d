# What Cython cannot spell: a set of 512 bits held in vector registers.

from libc.stdint cimport int32_t, uint8_t, uint64_t

from thsub_engine._core.util.platform cimport trailing_zeros


cdef extern from * nogil:
    """
    #include <cstdint>
    #include <cstring>
    #ifdef __aarch64__
    #include <arm_neon.h>
    #endif
    namespace thsub {
    typedef uint64_t Lanes __attribute__((vector_size(16)));

    struct alignas(64) Bits {
        Lanes a, b, c, d;
        Bits operator&(const Bits& o) const { return {a & o.a, b & o.b, c & o.c, d & o.d}; }
        Bits operator|(const Bits& o) const { return {a | o.a, b | o.b, c | o.c, d | o.d}; }
        Bits operator^(const Bits& o) const { return {a ^ o.a, b ^ o.b, c ^ o.c, d ^ o.d}; }
        void clear() { a = b = c = d = Lanes{0, 0}; }
        uint64_t* words() { return reinterpret_cast<uint64_t*>(this); }
        bool any() const { Lanes all = (a | b) | (c | d); return all[0] | all[1]; }
    #ifdef __aarch64__
        static uint8x16_t ones(Lanes x) { return vcntq_u8((uint8x16_t)x); }
        int count() const { return vaddlvq_u8((ones(a) + ones(b)) + (ones(c) + ones(d))); }
    #else
        static Lanes ones(Lanes x) {
            x -= (x >> 1) & 0x5555555555555555;
            x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333);
            return (x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f;
        }
        int count() const {
            Lanes bytes = ones(a) + ones(b) + ones(c) + ones(d);
            uint64_t x = bytes[0] + bytes[1];
            return (((x & 0x00ff00ff00ff00ff) + ((x >> 8) & 0x00ff00ff00ff00ff)) * 0x0001000100010001) >> 48;
        }
    #endif
    };

    template <class To, class From> inline To bits_of(From x) { To y; std::memcpy(&y, &x, sizeof y); return y; }
    }
    """
    cdef cppclass Bits "thsub::Bits":
        Bits operator&(const Bits&) const
        Bits operator|(const Bits&) const
        Bits operator^(const Bits&) const
        void clear()
        uint64_t* words()
        bint any() const
        int count() const

    int32_t float_bits "thsub::bits_of<int32_t, float>"(float)


# Point i of a block is bit i // WORDS of word i % WORDS, so that neighbours do not wait for each other's word.
cdef enum:
    BLOCK = 512
    WORDS = 8


# The members of a set that have not been visited yet.
cdef struct Members:
    uint64_t* words
    uint64_t filled     # a bit for each word that is not zero


cdef inline Members members_of(uint64_t* words) noexcept nogil:
    cdef Members members
    cdef int at
    members.words, members.filled = words, 0
    for at in range(WORDS):
        members.filled |= <uint64_t>(words[at] != 0) << at
    return members


cdef inline Py_ssize_t next_member(Members* members) noexcept nogil:
    """Take one out. `filled` must not be zero."""
    cdef int at = trailing_zeros(members.filled)
    cdef uint64_t word = members.words[at], rest = word & (word - 1)
    members.words[at] = rest
    members.filled &= members.filled - (rest == 0)
    return trailing_zeros(word) * WORDS + at


cdef inline void fill_sets(const uint8_t* buckets, Py_ssize_t count, Bits* below, Py_ssize_t sets) noexcept nogil:
    """Make below[b] the set of the points in the buckets before b."""
    cdef size_t i
    cdef Bits so_far
    for i in range(<size_t>sets):
        below[i].clear()
    for i in range(<size_t>count):
        below[buckets[i] + 1].words()[i % WORDS] |= 1ULL << (i // WORDS)
    so_far.clear()
    for i in range(1, <size_t>sets):
        so_far = so_far | below[i]
        below[i] = so_far
