from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cdef enum:
    WIDE_CELLS = 88  # the size of `ExactSum.wide`, unless it is empty


# A sum without rounding error: exactly `high + low + wide`.
cdef cppclass ExactSum:
    double high           # the running float sum
    double low            # the rounding errors of `high`
    vector[int64_t] wide  # a fixed-point number for what two floats cannot hold; nearly always empty


cdef int add_wide(ExactSum* total, double term, int sign) except -1 nogil
cdef double rounded_wide(ExactSum* total) noexcept nogil
cdef void clear_sum(ExactSum* total) noexcept nogil


cdef inline double rounding_error(double total, double a, double b) noexcept nogil:
    """Exactly `a + b - total`, where `total` is their float sum (Knuth's TwoSum). Not finite after an overflow."""
    cdef double b_part = total - a
    return (a - (total - b_part)) + (b - b_part)


cdef inline int add_term(ExactSum* total, double term, int sign) except -1 nogil:
    """Add a term (sign 1), or remove one that was added (sign -1)."""
    cdef double signed_term = term if sign > 0 else -term
    cdef double high = total.high + signed_term
    cdef double carried = rounding_error(high, total.high, signed_term)
    cdef double low = total.low + carried
    if rounding_error(low, total.low, carried) != 0:
        return add_wide(total, term, sign)
    total.high, total.low = high, low
    return 0


cdef inline double rounded(ExactSum* total) noexcept nogil:
    """The nearest float, or NaN with both infinities. Call it once in 2**36 terms, or a limb may overflow."""
    return total.high + total.low if total.wide.empty() else rounded_wide(total)
