// Vectors of sixteen 32-bit numbers, each held in four SIMD registers, which Cython cannot spell.
#pragma once
#include <cstdint>
#include <cstring>
#ifdef __aarch64__
#include <arm_neon.h>
#ifndef __ARM_FEATURE_DOTPROD
#include <sys/auxv.h>
#endif
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace thsub {

// Memory for one such vector.
struct alignas(64) CacheLine {
    float lanes[16];
};

typedef float Floats __attribute__((vector_size(16)));
typedef uint32_t Words __attribute__((vector_size(16)));

struct FloatLanes {
    Floats a, b, c, d;
};

struct IntLanes {
    Words a, b, c, d;
};

// ROWS_AT_ONCE: how many vectors of sums fit in the registers, beside their inputs.
// INTS_PER_WORD: how many small signed integers, none further from zero than INT_PEAK, are packed in 32 bits.
// add_dot: adds to each lane of `total` the dot product of that lane's word and `word`. It needs has_dot_product().
#ifdef __aarch64__
constexpr int ROWS_AT_ONCE = 4, INTS_PER_WORD = 4, INT_PEAK = 127;

#ifdef __ARM_FEATURE_DOTPROD
static inline bool has_dot_product() { return true; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    return (Words)vdotq_s32((int32x4_t)total, (int8x16_t)lanes, (int8x16_t)vld1q_dup_u32(word));
}
#else
static inline bool has_dot_product() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    float bits;  // so that it is loaded straight into a vector register
    std::memcpy(&bits, word, sizeof bits);
    __asm__(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(total) : "w"(lanes), "w"(bits));
    return total;
}
#endif
#else
constexpr int ROWS_AT_ONCE = 2, INTS_PER_WORD = 2, INT_PEAK = 2047;

#ifdef __SSE2__
static inline bool has_dot_product() { return true; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    return total + (Words)_mm_madd_epi16((__m128i)lanes, _mm_set1_epi32(*word));
}
#else
static inline bool has_dot_product() { return false; }

static inline Words add_dot(Words, Words, const uint32_t*) { __builtin_trap(); }
#endif
#endif

template <class Vector> static inline Vector load(const void* address) {
    Vector numbers;
    std::memcpy(&numbers, address, sizeof numbers);
    return numbers;
}

static inline FloatLanes load_floats(const float* at) {
    return {load<Floats>(at), load<Floats>(at + 4), load<Floats>(at + 8), load<Floats>(at + 12)};
}

static inline IntLanes load_ints(const uint32_t* at) {
    return {load<Words>(at), load<Words>(at + 4), load<Words>(at + 8), load<Words>(at + 12)};
}

static inline IntLanes add_dots(IntLanes total, IntLanes lanes, const uint32_t* word) {
    return {add_dot(total.a, lanes.a, word), add_dot(total.b, lanes.b, word), add_dot(total.c, lanes.c, word),
            add_dot(total.d, lanes.d, word)};
}

static inline FloatLanes plus(FloatLanes sums, float term) {
    return {sums.a + term, sums.b + term, sums.c + term, sums.d + term};
}

static inline FloatLanes times(FloatLanes one, FloatLanes other) {
    return {one.a * other.a, one.b * other.b, one.c * other.c, one.d * other.d};
}

static inline Words to_int(Floats floats, float limit) {
    typedef int32_t Signed __attribute__((vector_size(16)));
    floats = floats > -limit ? floats : Floats{} - limit;
    return (Words)__builtin_convertvector(floats < limit ? floats : Floats{} + limit, Signed);
}

// Rounds towards zero, to integers no further from it than `limit`.
static inline IntLanes to_ints(FloatLanes sums, float limit) {
    return {to_int(sums.a, limit), to_int(sums.b, limit), to_int(sums.c, limit),
            to_int(sums.d, limit)};
}

// total + floats * factor. It is fused on some machines, so it may serve a test with a margin, but never a score.
static inline Floats add_product(Floats total, Floats floats, float factor) {
#ifdef __aarch64__
    return vfmaq_n_f32(total, floats, factor);
#else
    return total + floats * factor;
#endif
}

static inline FloatLanes add_products(FloatLanes total, FloatLanes lanes, float factor) {
    return {add_product(total.a, lanes.a, factor), add_product(total.b, lanes.b, factor),
            add_product(total.c, lanes.c, factor), add_product(total.d, lanes.d, factor)};
}

// Returns a bit for each lane, which must be all ones or all zeros.
template <class Flags> static inline uint32_t lane_bits(Flags a, Flags b, Flags c, Flags d) {
    const Flags bit = {1, 2, 4, 8};
    Flags bits = (a & bit) | (b & bit << 4) | (c & bit << 8) | (d & bit << 12);
    bits |= Flags{bits[2], bits[3], bits[0], bits[1]};
    return bits[0] | bits[1];
}

// Returns a bit for each lane that is at least `least`. A NaN is not.
static inline uint32_t lanes_at_least(FloatLanes sums, float least) {
    return lane_bits(sums.a >= least, sums.b >= least, sums.c >= least, sums.d >= least);
}

static inline Words shift_in_sign(Words bits, Words sums) {
#ifdef __aarch64__
    return vsriq_n_u32(sums, bits, 1);
#else
    return bits >> 1 | (sums & 0x80000000);
#endif
}

// Shifts each lane of `bits` down by one, and puts the sign of that lane of `sums` on top.
template <class Lanes> static inline IntLanes shift_in_signs(IntLanes bits, Lanes sums) {
    return {shift_in_sign(bits.a, (Words)sums.a), shift_in_sign(bits.b, (Words)sums.b),
            shift_in_sign(bits.c, (Words)sums.c), shift_in_sign(bits.d, (Words)sums.d)};
}

static inline IntLanes zero_ints() { return {Words{}, Words{}, Words{}, Words{}}; }

// Writes the complement of each lane, shifted down and masked. Bit i of the result is set if lane i is then not 0.
static inline uint32_t store_complement(uint32_t* lanes, IntLanes bits, int shift, uint32_t mask) {
    const Words a = ~bits.a >> shift & mask, b = ~bits.b >> shift & mask;
    const Words c = ~bits.c >> shift & mask, d = ~bits.d >> shift & mask;
    std::memcpy(lanes, &a, sizeof a);
    std::memcpy(lanes + 4, &b, sizeof b);
    std::memcpy(lanes + 8, &c, sizeof c);
    std::memcpy(lanes + 12, &d, sizeof d);
    return lane_bits(a != 0, b != 0, c != 0, d != 0);
}

}
