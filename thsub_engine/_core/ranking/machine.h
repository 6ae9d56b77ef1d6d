// What Cython cannot spell: alignment, a vector type, and a prefetch.
#pragma once
#include <cstdint>
#include <cstring>
#ifdef __aarch64__
#include <arm_neon.h>
#endif

// One cache line.
struct alignas(64) float_line_t {
    float lanes[16];
};

// GCC drops a call to a function that only prefetches, unless it has the empty asm.
static inline void prefetch_line(const void* address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

typedef float float_quad_t __attribute__((vector_size(16)));
typedef int32_t int_quad_t __attribute__((vector_size(16)));

static inline float_quad_t quad_at(const float* four) {
    float_quad_t quad;
    std::memcpy(&quad, four, sizeof quad);
    return quad;
}

// Fused on some machines, so it may serve a test with a margin, and never a score.
static inline float_quad_t add_product(float_quad_t total, float_quad_t quad, float factor) {
#ifdef __aarch64__
    return vfmaq_n_f32(total, quad, factor);
#else
    return total + quad * factor;
#endif
}

// Bit i is set if the i-th of the sixteen floats is at least `floor`.
static inline uint32_t quads_at_least(float_quad_t a, float_quad_t b, float_quad_t c, float_quad_t d, float floor) {
    const int_quad_t bit = {1, 2, 4, 8};
    int_quad_t bits = ((a >= floor) & bit) | ((b >= floor) & bit << 4);
    bits |= ((c >= floor) & bit << 8) | ((d >= floor) & bit << 12);
    bits |= int_quad_t{bits[2], bits[3], bits[0], bits[1]};
    return bits[0] | bits[1];
}

// Sets `bits` in each of the four marks whose float is at least `floor`.
static inline void mark_at_least(uint32_t* marks, float_quad_t quad, float floor, uint32_t bits) {
    int_quad_t four;
    std::memcpy(&four, marks, sizeof four);
    four |= (quad >= floor) & static_cast<int32_t>(bits);
    std::memcpy(marks, &four, sizeof four);
}
