// Vectors of sixteen 32-bit numbers, each held in several SIMD registers, which Cython cannot spell.
#pragma once
#include <cstdint>
#include <cstring>
#ifdef __aarch64__
#include <arm_neon.h>
#ifndef __ARM_FEATURE_DOTPROD
#include <sys/auxv.h>
#endif
#elif defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace thsub {

// Memory for one such vector.
struct alignas(64) CacheLine {
    float lanes[16];
};

// A vector has PARTS registers of PART_LANES numbers. EACH_PART lists an expression in `i` for each of them.
// ROWS_AT_ONCE is how many vectors of sums fit in the registers, beside their inputs.
#ifdef __AVX2__
constexpr int PARTS = 2, PART_LANES = 8;
#define EACH_PART(...) {{ONE_PART(0, __VA_ARGS__), ONE_PART(1, __VA_ARGS__)}}
#else
constexpr int PARTS = 4, PART_LANES = 4;
#define EACH_PART(...) \
    {{ONE_PART(0, __VA_ARGS__), ONE_PART(1, __VA_ARGS__), ONE_PART(2, __VA_ARGS__), ONE_PART(3, __VA_ARGS__)}}
#endif
#define ONE_PART(number, ...) ({ [[maybe_unused]] constexpr int i = number; __VA_ARGS__; })

#if defined(__aarch64__) || defined(__AVX2__)
constexpr int ROWS_AT_ONCE = 4;
#else
constexpr int ROWS_AT_ONCE = 2;
#endif

typedef float Floats __attribute__((vector_size(4 * PART_LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * PART_LANES)));
typedef int32_t Signed __attribute__((vector_size(4 * PART_LANES)));

struct FloatLanes {
    Floats part[PARTS];
};

struct IntLanes {
    Words part[PARTS];
};

// INTS_PER_WORD: how many small signed integers, none further from zero than INT_PEAK, are packed in 32 bits.
// add_dot: adds to each lane of `total` the dot product of that lane's word and `word`. It needs has_dot_product().
#ifdef __aarch64__
constexpr int INTS_PER_WORD = 4, INT_PEAK = 127;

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
constexpr int INTS_PER_WORD = 2, INT_PEAK = 2047;

#ifdef __SSE2__
static inline bool has_dot_product() { return true; }

static inline Words add_dot(Words total, Words lanes, const uint32_t* word) {
#ifdef __AVX2__
    return total + (Words)_mm256_madd_epi16((__m256i)lanes, _mm256_set1_epi32(*word));
#else
    return total + (Words)_mm_madd_epi16((__m128i)lanes, _mm_set1_epi32(*word));
#endif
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

static inline FloatLanes load_floats(const float* at) { return EACH_PART(load<Floats>(at + i * PART_LANES)); }

static inline IntLanes load_ints(const uint32_t* at) { return EACH_PART(load<Words>(at + i * PART_LANES)); }

static inline IntLanes add_dots(IntLanes total, IntLanes lanes, const uint32_t* word) {
    return EACH_PART(add_dot(total.part[i], lanes.part[i], word));
}

static inline FloatLanes plus(FloatLanes sums, float term) { return EACH_PART(sums.part[i] + term); }

static inline FloatLanes times(FloatLanes one, FloatLanes other) { return EACH_PART(one.part[i] * other.part[i]); }

static inline FloatLanes all_floats(float value) { return EACH_PART(value - Floats{}); }

static inline FloatLanes sum_of(FloatLanes one, FloatLanes other) { return EACH_PART(one.part[i] + other.part[i]); }

static inline FloatLanes minus(FloatLanes one, FloatLanes other) { return EACH_PART(one.part[i] - other.part[i]); }

// The greater of each pair, neither of which may be NaN.
static inline FloatLanes greater(FloatLanes one, FloatLanes other) {
#ifdef __aarch64__
    return EACH_PART(vmaxq_f32(one.part[i], other.part[i]));
#else
    return EACH_PART(one.part[i] > other.part[i] ? one.part[i] : other.part[i]);
#endif
}

static inline void store_floats(float* at, FloatLanes floats) { std::memcpy(at, &floats, sizeof floats); }

static inline Words to_int(Floats floats, float limit) {
    floats = floats > -limit ? floats : Floats{} - limit;
    return (Words)__builtin_convertvector(floats < limit ? floats : Floats{} + limit, Signed);
}

// Rounds towards zero, to integers no further from it than `limit`.
static inline IntLanes to_ints(FloatLanes sums, float limit) { return EACH_PART(to_int(sums.part[i], limit)); }

// total + floats * factor. It is fused on some machines, so it may serve a test with a margin, but never a score.
static inline Floats add_product(Floats total, Floats floats, float factor) {
#ifdef __aarch64__
    return vfmaq_n_f32(total, floats, factor);
#else
    return total + floats * factor;
#endif
}

static inline FloatLanes add_products(FloatLanes total, FloatLanes lanes, float factor) {
    return EACH_PART(add_product(total.part[i], lanes.part[i], factor));
}

// Returns a bit for each lane, which must be all ones or all zeros.
static inline uint32_t lane_bits(IntLanes flags) {
#ifdef __AVX2__
    return _mm256_movemask_ps((__m256)flags.part[0]) | _mm256_movemask_ps((__m256)flags.part[1]) << 8;
#else
    const Words bit = {1, 2, 4, 8};
    const IntLanes own = EACH_PART(flags.part[i] & bit << 4 * i);
    Words bits = own.part[0] | own.part[1] | own.part[2] | own.part[3];
    bits |= Words{bits[2], bits[3], bits[0], bits[1]};
    return bits[0] | bits[1];
#endif
}

// Returns a bit for each lane that is at least `least`. A NaN is not.
static inline uint32_t lanes_at_least(FloatLanes sums, float least) {
    return lane_bits(EACH_PART((Words)(sums.part[i] >= least)));
}

// Flags: a lane is all ones where its test holds, and otherwise all zeros.
static inline IntLanes at_most(FloatLanes one, FloatLanes other) {
    return EACH_PART((Words)(one.part[i] <= other.part[i]));
}

static inline IntLanes has_bits(IntLanes lanes, uint32_t bits) {
    return EACH_PART((Words)((bits & ~lanes.part[i]) == 0));
}

static inline IntLanes both(IntLanes one, IntLanes other) { return EACH_PART(one.part[i] & other.part[i]); }

static inline Words shift_in_sign(Words bits, Words sums) {
#ifdef __aarch64__
    return vsriq_n_u32(sums, bits, 1);
#else
    return bits >> 1 | (sums & 0x80000000);
#endif
}

// Shifts each lane of `bits` down by one, and puts the sign of that lane of `sums` on top.
template <class Lanes> static inline IntLanes shift_in_signs(IntLanes bits, Lanes sums) {
    return EACH_PART(shift_in_sign(bits.part[i], (Words)sums.part[i]));
}

static inline IntLanes zero_ints() { return {}; }

static inline Words store(uint32_t* at, Words words) {
    std::memcpy(at, &words, sizeof words);
    return words;
}

// Writes the complement of each lane, shifted down and masked. Bit i of the result is set if lane i is then not 0.
static inline uint32_t store_complement(uint32_t* lanes, IntLanes bits, int shift, uint32_t mask) {
    return lane_bits(EACH_PART((Words)(store(lanes + i * PART_LANES, ~bits.part[i] >> shift & mask) != 0)));
}

#undef EACH_PART
#undef ONE_PART

}
