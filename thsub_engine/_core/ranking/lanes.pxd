# machine.h, as Cython sees it.

from libc.stdint cimport uint32_t

cdef enum:
    LANES = 16


cdef extern from "ranking/machine.h" namespace "thsub" nogil:
    enum:
        TOGETHER

    ctypedef struct Line:
        float lanes[LANES]

    cdef cppclass Sums:
        pass

    cdef cppclass Marks:
        pass

    Sums sums_at(const float* lanes)
    Sums plus(Sums sums, float term)
    Sums add_products(Sums total, Sums lanes, float factor)
    uint32_t lanes_at_least(Sums sums, float floor)
    Marks no_marks()
    Marks shift_in_signs(Marks marks, Sums sums)
    uint32_t store_unmarked(uint32_t* lanes, Marks marks, int shift, uint32_t mask)
