# simd.h, as Cython sees it. That file says what each function does.

from libc.stdint cimport uint32_t

cdef enum:
    LANES = 16  # numbers in a FloatLanes, an IntLanes or a CacheLine


cdef extern from "util/simd.h" namespace "thsub" nogil:
    enum:
        ROWS_AT_ONCE
        INTS_PER_WORD
        INT_PEAK

    ctypedef struct CacheLine:
        float lanes[LANES]

    cdef cppclass FloatLanes:
        pass

    cdef cppclass IntLanes:
        pass

    FloatLanes load_floats(const float* lanes)
    FloatLanes plus(FloatLanes lanes, float term)
    FloatLanes times(FloatLanes one, FloatLanes other)
    FloatLanes add_products(FloatLanes total, FloatLanes lanes, float factor)
    uint32_t lanes_at_least(FloatLanes lanes, float least)
    FloatLanes all_floats(float value)
    FloatLanes sum_of(FloatLanes one, FloatLanes other)
    FloatLanes minus(FloatLanes one, FloatLanes other)
    FloatLanes greater(FloatLanes one, FloatLanes other)
    void store_floats(float* lanes, FloatLanes floats)

    IntLanes at_most(FloatLanes one, FloatLanes other)
    IntLanes has_bits(IntLanes lanes, uint32_t bits)
    IntLanes both(IntLanes one, IntLanes other)
    uint32_t lane_bits(IntLanes flags)

    bint has_dot_product()
    IntLanes zero_ints()
    IntLanes load_ints(const uint32_t* lanes)
    IntLanes to_ints(FloatLanes lanes, float limit)
    IntLanes add_dots(IntLanes total, IntLanes lanes, const uint32_t* word)
    IntLanes shift_in_signs(IntLanes bits, IntLanes sums)
    IntLanes shift_in_signs(IntLanes bits, FloatLanes sums)
    uint32_t store_complement(uint32_t* lanes, IntLanes bits, int shift, uint32_t mask)
