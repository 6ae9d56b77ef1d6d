# A set of 512 points in vector registers, and the cumulative bitsets that both one-shot indexes are made of.

from libc.stdint cimport uint8_t, uint64_t

from thsub_engine._core.util.platform cimport trailing_zeros

cdef extern from * nogil:
    """
    #include <cstdint>
    #ifdef __aarch64__
    #include <arm_neon.h>
    #endif
    namespace thsub {
    #ifdef __AVX2__
    typedef uint64_t Lanes __attribute__((vector_size(32)));
    #define THSUB_BY_REGISTER(op) {a op o.a, b op o.b}
    #else
    typedef uint64_t Lanes __attribute__((vector_size(16)));
    #define THSUB_BY_REGISTER(op) {a op o.a, b op o.b, c op o.c, d op o.d}
    #endif

    struct alignas(64) Bitset {
        Lanes a, b;
    #ifdef __AVX2__
        bool any() const { Lanes all = a | b; return (all[0] | all[1]) | (all[2] | all[3]); }
    #else
        Lanes c, d;
        bool any() const { Lanes all = (a | b) | (c | d); return all[0] | all[1]; }
    #endif
        Bitset operator&(const Bitset& o) const { return THSUB_BY_REGISTER(&); }
        Bitset operator|(const Bitset& o) const { return THSUB_BY_REGISTER(|); }
        Bitset operator^(const Bitset& o) const { return THSUB_BY_REGISTER(^); }
        void clear() { *this = Bitset{}; }
        uint64_t* words() { return reinterpret_cast<uint64_t*>(this); }
    #ifdef __aarch64__
        static uint8x16_t ones(Lanes x) { return vcntq_u8((uint8x16_t)x); }
        int count() const { return vaddlvq_u8((ones(a) + ones(b)) + (ones(c) + ones(d))); }
    #elif defined(__AVX2__)
        int count() const {
            int total = 0;
            for (int i = 0; i < 4; i++) total += __builtin_popcountll(a[i]) + __builtin_popcountll(b[i]);
            return total;
        }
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
    }
    """
    cdef cppclass Bitset "thsub::Bitset":
        Bitset operator&(const Bitset&) const
        Bitset operator|(const Bitset&) const
        Bitset operator^(const Bitset&) const
        void clear()
        uint64_t* words()
        bint any() const
        int count() const


# Point i is bit i // BITSET_WORDS of word i % BITSET_WORDS, so consecutive points share no word to stall on.
cdef enum:
    BITSET_SIZE = 512
    BITSET_WORDS = 8


# Iterates over a bitset, and clears it as it goes.
cdef struct BitsetIterator:
    uint64_t* words
    uint64_t filled     # a bit for each word that is not zero; 0 at the end


cdef inline BitsetIterator iterate(uint64_t* words) noexcept nogil:
    cdef BitsetIterator members
    cdef int at
    members.words, members.filled = words, 0
    for at in range(BITSET_WORDS):
        members.filled |= <uint64_t>(words[at] != 0) << at
    return members


cdef inline Py_ssize_t next_member(BitsetIterator* members) noexcept nogil:
    """Remove a point from the set and return it. `filled` must not be zero."""
    cdef int at = trailing_zeros(members.filled)
    cdef uint64_t word = members.words[at], rest = word & (word - 1)
    members.words[at] = rest
    members.filled &= members.filled - (rest == 0)
    return trailing_zeros(word) * BITSET_WORDS + at


cdef inline void fill_bitsets(const uint8_t* buckets, Py_ssize_t count, Bitset* below, Py_ssize_t sets) noexcept nogil:
    """Set below[b] to the points whose bucket is less than b, for each b under `sets`."""
    cdef size_t i
    cdef Bitset so_far
    for i in range(<size_t>sets):
        below[i].clear()
    for i in range(<size_t>count):
        below[buckets[i] + 1].words()[i % BITSET_WORDS] |= 1ULL << (i // BITSET_WORDS)
    so_far.clear()
    for i in range(1, <size_t>sets):
        so_far = so_far | below[i]
        below[i] = so_far
