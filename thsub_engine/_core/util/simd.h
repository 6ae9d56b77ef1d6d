// What Cython cannot spell: alignment, and cache lines of numbers held in vector registers.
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

// One cache line.
struct alignas(64) Line {
    float lanes[16];
};

typedef float Floats __attribute__((vector_size(16)));
typedef uint32_t Words __attribute__((vector_size(16)));

struct Sums {
    Floats a, b, c, d;
};

struct Wholes {
    Words a, b, c, d;
};

// TOGETHER is how many Sums the registers hold, beside the numbers that feed them. A word holds PACKED integers, of
// sizes up to PEAK, and add_dot adds to each lane the dot product of two such words, if has_dots().
#ifdef __aarch64__
constexpr int TOGETHER = 4, PACKED = 4, PEAK = 127;

#ifdef __ARM_FEATURE_DOTPROD
static inline bool has_dots() { return true; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    return (Words)vdotq_s32((int32x4_t)total, (int8x16_t)lanes, (int8x16_t)vld1q_dup_u32(word));
}
#else
static inline bool has_dots() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    float bits;  // so that it is loaded straight into a vector register
    std::memcpy(&bits, word, sizeof bits);
    __asm__(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(total) : "w"(lanes), "w"(bits));
    return total;
}
#endif
#else
constexpr int TOGETHER = 2, PACKED = 2, PEAK = 2047;

#ifdef __SSE2__
static inline bool has_dots() { return true; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
    return total + (Words)_mm_madd_epi16((__m128i)lanes, _mm_set1_epi32(*word));
}
#else
static inline bool has_dots() { return false; }

static inline Words add_dot(Words, Words, const uint32_t*) { __builtin_trap(); }
#endif
#endif

template <class Vector> static inline Vector vector_at(const void* address) {
    Vector numbers;
    std::memcpy(&numbers, address, sizeof numbers);
    return numbers;
}

typedef double Pair __attribute__((vector_size(16)));

struct Doubles {
    Pair a, b, c, d;
};

static inline Doubles zero_doubles() { return {Pair{}, Pair{}, Pair{}, Pair{}}; }

static inline Doubles doubles_at(const double* at) {
    return {vector_at<Pair>(at), vector_at<Pair>(at + 2), vector_at<Pair>(at + 4), vector_at<Pair>(at + 6)};
}

static inline Doubles doubles_of(const double* column, const int32_t* at) {
    return {Pair{column[at[0]], column[at[1]]}, Pair{column[at[2]], column[at[3]]}, Pair{column[at[4]], column[at[5]]},
            Pair{column[at[6]], column[at[7]]}};
}

// Never fused, so it keeps a score's bits.
static inline Doubles add_weighted(Doubles total, Doubles values, double weight) {
    return {total.a + weight * values.a, total.b + weight * values.b, total.c + weight * values.c,
            total.d + weight * values.d};
}

static inline void store_doubles(double* at, Doubles doubles) {
    std::memcpy(at, &doubles.a, sizeof(Pair));
    std::memcpy(at + 2, &doubles.b, sizeof(Pair));
    std::memcpy(at + 4, &doubles.c, sizeof(Pair));
    std::memcpy(at + 6, &doubles.d, sizeof(Pair));
}

static inline Sums sums_at(const float* at) {
    return {vector_at<Floats>(at), vector_at<Floats>(at + 4), vector_at<Floats>(at + 8), vector_at<Floats>(at + 12)};
}

static inline Wholes wholes_at(const uint32_t* at) {
    return {vector_at<Words>(at), vector_at<Words>(at + 4), vector_at<Words>(at + 8), vector_at<Words>(at + 12)};
}

static inline Wholes add_dots(Wholes total, Wholes lanes, const uint32_t* word) {
    return {add_dot(total.a, lanes.a, word), add_dot(total.b, lanes.b, word), add_dot(total.c, lanes.c, word),
            add_dot(total.d, lanes.d, word)};
}

static inline Sums plus(Sums sums, float term) { return {sums.a + term, sums.b + term, sums.c + term, sums.d + term}; }

static inline Sums times(Sums one, Sums other) {
    return {one.a * other.a, one.b * other.b, one.c * other.c, one.d * other.d};
}

static inline Words whole_within(Floats floats, float limit) {
    typedef int32_t Signed __attribute__((vector_size(16)));
    floats = floats > -limit ? floats : Floats{} - limit;
    return (Words)__builtin_convertvector(floats < limit ? floats : Floats{} + limit, Signed);
}

// Rounds towards zero, to integers no further from it than `limit`.
static inline Wholes wholes_within(Sums sums, float limit) {
    return {whole_within(sums.a, limit), whole_within(sums.b, limit), whole_within(sums.c, limit),
            whole_within(sums.d, limit)};
}

// Fused on some machines, so it may serve a test with a margin, and never a score.
static inline Floats add_product(Floats total, Floats floats, float factor) {
#ifdef __aarch64__
    return vfmaq_n_f32(total, floats, factor);
#else
    return total + floats * factor;
#endif
}

static inline Sums add_products(Sums total, Sums lanes, float factor) {
    return {add_product(total.a, lanes.a, factor), add_product(total.b, lanes.b, factor),
            add_product(total.c, lanes.c, factor), add_product(total.d, lanes.d, factor)};
}

// Bit i is set if lane i is, which must be all ones or all zeros.
template <class Flags> static inline uint32_t lane_bits(Flags a, Flags b, Flags c, Flags d) {
    const Flags bit = {1, 2, 4, 8};
    Flags bits = (a & bit) | (b & bit << 4) | (c & bit << 8) | (d & bit << 12);
    bits |= Flags{bits[2], bits[3], bits[0], bits[1]};
    return bits[0] | bits[1];
}

static inline uint32_t lanes_at_least(Sums sums, float floor) {
    return lane_bits(sums.a >= floor, sums.b >= floor, sums.c >= floor, sums.d >= floor);
}

static inline Words shift_in_sign(Words marks, Words bits) {
#ifdef __aarch64__
    return vsriq_n_u32(bits, marks, 1);
#else
    return marks >> 1 | (bits & 0x80000000);
#endif
}

// Each lane's sign becomes its highest bit, and the other bits move down.
template <class Sixteen> static inline Wholes shift_in_signs(Wholes marks, Sixteen sums) {
    return {shift_in_sign(marks.a, (Words)sums.a), shift_in_sign(marks.b, (Words)sums.b),
            shift_in_sign(marks.c, (Words)sums.c), shift_in_sign(marks.d, (Words)sums.d)};
}

static inline Wholes no_marks() { return {Words{}, Words{}, Words{}, Words{}}; }

// Writes the complement of each lane, shifted down and masked. Bit i of the result is set if lane i is then not 0.
static inline uint32_t store_unmarked(uint32_t* lanes, Wholes marks, int shift, uint32_t mask) {
    const Words a = ~marks.a >> shift & mask, b = ~marks.b >> shift & mask;
    const Words c = ~marks.c >> shift & mask, d = ~marks.d >> shift & mask;
    std::memcpy(lanes, &a, sizeof a);
    std::memcpy(lanes + 4, &b, sizeof b);
    std::memcpy(lanes + 8, &c, sizeof c);
    std::memcpy(lanes + 12, &d, sizeof d);
    return lane_bits(a != 0, b != 0, c != 0, d != 0);
}

}
