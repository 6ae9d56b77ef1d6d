# machine.h, as Cython sees it.

from libc.stdint cimport int32_t, uint32_t

cdef enum:
    LANES = 16      # numbers in Sums or Wholes
    ABREAST = 8     # in Doubles


cdef extern from "util/simd.h" namespace "thsub" nogil:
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

    cdef cppclass Doubles:
        pass

    Doubles zero_doubles()
    Doubles doubles_at(const double* eight)
    Doubles doubles_of(const double* column, const int32_t* slots)
    Doubles add_weighted(Doubles total, Doubles values, double weight)
    void store_doubles(double* eight, Doubles doubles)

    Sums sums_at(const float* lanes)
    Sums plus(Sums sums, float term)
    Sums times(Sums one, Sums other)
    Sums add_products(Sums total, Sums lanes, float factor)
    uint32_t lanes_at_least(Sums sums, float floor)
    bint has_dots()
    Wholes wholes_at(const uint32_t* lanes)
    Wholes wholes_within(Sums sums, float limit)
    Wholes add_dots(Wholes total, Wholes lanes, const uint32_t* word)
    Wholes no_marks()
    Wholes shift_in_signs(Wholes marks, Wholes sums)
    Wholes shift_in_signs(Wholes marks, Sums sums)
    uint32_t store_unmarked(uint32_t* lanes, Wholes marks, int shift, uint32_t mask)
