// What Cython cannot spell: alignment, and sixteen numbers held in vector registers.
#pragma once
#include <cstdint>
#include <cstring>
#ifdef __aarch64__
#include <arm_neon.h>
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

struct Marks {
    Words a, b, c, d;
};

// How many Sums the registers hold beside the numbers that feed them.
#ifdef __aarch64__
constexpr int TOGETHER = 4;
#else
constexpr int TOGETHER = 2;
#endif

static inline Floats floats_at(const float* four) {
    Floats floats;
    std::memcpy(&floats, four, sizeof floats);
    return floats;
}

static inline Sums sums_at(const float* lanes) {
    return {floats_at(lanes), floats_at(lanes + 4), floats_at(lanes + 8), floats_at(lanes + 12)};
}

static inline Sums plus(Sums sums, float term) { return {sums.a + term, sums.b + term, sums.c + term, sums.d + term}; }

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

static inline Words shift_in_sign(Words marks, Floats floats) {
#ifdef __aarch64__
    return vsriq_n_u32((Words)floats, marks, 1);
#else
    return marks >> 1 | ((Words)floats & 0x80000000);
#endif
}

// Each lane's sign becomes its highest bit, and the other bits move down.
static inline Marks shift_in_signs(Marks marks, Sums sums) {
    return {shift_in_sign(marks.a, sums.a), shift_in_sign(marks.b, sums.b), shift_in_sign(marks.c, sums.c),
            shift_in_sign(marks.d, sums.d)};
}

static inline Marks no_marks() { return {Words{}, Words{}, Words{}, Words{}}; }

// Writes the complement of each lane, shifted down and masked. Bit i of the result is set if lane i is then not 0.
static inline uint32_t store_unmarked(uint32_t* lanes, Marks marks, int shift, uint32_t mask) {
    const Words a = ~marks.a >> shift & mask, b = ~marks.b >> shift & mask;
    const Words c = ~marks.c >> shift & mask, d = ~marks.d >> shift & mask;
    std::memcpy(lanes, &a, sizeof a);
    std::memcpy(lanes + 4, &b, sizeof b);
    std::memcpy(lanes + 8, &c, sizeof c);
    std::memcpy(lanes + 12, &d, sizeof d);
    return lane_bits(a != 0, b != 0, c != 0, d != 0);
}

}
