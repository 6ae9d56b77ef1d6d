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

    bint has_dot_product()
    IntLanes zero_ints()
    IntLanes load_ints(const uint32_t* lanes)
    IntLanes to_ints(FloatLanes lanes, float limit)
    IntLanes add_dots(IntLanes total, IntLanes lanes, const uint32_t* word)
    IntLanes shift_in_signs(IntLanes bits, IntLanes sums)
    IntLanes shift_in_signs(IntLanes bits, FloatLanes sums)
    uint32_t store_complement(uint32_t* lanes, IntLanes bits, int shift, uint32_t mask)
