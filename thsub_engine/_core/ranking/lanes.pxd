# machine.h, as Cython sees it.

from libc.stdint cimport uint32_t

cdef enum:
    LANES = 16


cdef extern from "ranking/machine.h" namespace "thsub" nogil:
    enum:
        TOGETHER
        PACKED
        PEAK

    ctypedef struct Line:
        float lanes[LANES]

    cdef cppclass Sums:
        pass

    cdef cppclass Wholes:
        pass

    Sums sums_at(const float* lanes)
    Sums plus(Sums sums, float term)
    Sums add_products(Sums total, Sums lanes, float factor)
    uint32_t lanes_at_least(Sums sums, float floor)
    bint has_dots()
    Wholes wholes_at(const uint32_t* lanes)
    Wholes add_dots(Wholes total, Wholes lanes, const uint32_t* word)
    Wholes no_marks()
    Wholes shift_in_signs(Wholes marks, Wholes sums)
    Wholes shift_in_signs(Wholes marks, Sums sums)
    uint32_t store_unmarked(uint32_t* lanes, Wholes marks, int shift, uint32_t mask)
