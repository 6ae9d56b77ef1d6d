# What Cython cannot spell: a set of 512 bits held in vector registers, and a few single instructions.

from libc.stdint cimport int32_t, uint64_t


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
        Bits() {}  // so that a vector of these is not filled twice
        Bits(Lanes a, Lanes b, Lanes c, Lanes d) : a(a), b(b), c(c), d(d) {}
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

    uint64_t double_bits "thsub::bits_of<uint64_t, double>"(double)
    int32_t float_bits "thsub::bits_of<int32_t, float>"(float)
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    int leading_zeros "__builtin_clzll"(uint64_t)
    void prefetch "__builtin_prefetch"(const void*)


cdef inline int bit_length(uint64_t x) noexcept nogil:
    return 64 - leading_zeros(x) if x else 0
