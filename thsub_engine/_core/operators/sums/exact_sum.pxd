from libc.stdint cimport int64_t
from libcpp.vector cimport vector


# A sum without rounding error: exactly `high + low + wide`.
cdef cppclass ExactSum:
    double high
    double low
    vector[int64_t] wide  # what two floats cannot hold; nearly always empty


cdef int add_wide(ExactSum* total, double term, int sign) except -1 nogil
cdef double settle_wide(ExactSum* total) noexcept nogil
cdef void reset(ExactSum* total) noexcept nogil


cdef inline double lost_in(double rounded, double a, double b) noexcept nogil:
    """Exactly `a + b - rounded`, where `rounded` is their float sum (Knuth). Not finite after an overflow."""
    cdef double b_part = rounded - a
    return (a - (rounded - b_part)) + (b - b_part)


cdef inline int add_term(ExactSum* total, double term, int sign) except -1 nogil:
    """Put in a term with sign 1, or take it out again with sign -1."""
    cdef double signed_term = term if sign > 0 else -term
    cdef double high = total.high + signed_term
    cdef double carried = lost_in(high, total.high, signed_term)
    cdef double low = total.low + carried
    if lost_in(low, total.low, carried) != 0:
        return add_wide(total, term, sign)
    total.high, total.low = high, low
    return 0


cdef inline double settle(ExactSum* total) noexcept nogil:
    """The nearest float; NaN if both infinities are among the terms. Call it at least once in 2**36 terms."""
    return total.high + total.low if total.wide.empty() else settle_wide(total)
