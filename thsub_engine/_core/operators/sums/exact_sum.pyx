"""A running sum from which terms can be taken out again without a trace.

Two floats hold it while it fits in about 106 bits. A term that does not fit goes to a fixed-point number that spans
the whole range of float64, and infinities are counted. That number is freed as soon as two floats will do again.
"""

from libc.math cimport INFINITY, NAN, fabs, frexp, isfinite, ldexp
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

# `wide` is LIMBS signed digits, lowest first, and then the counts of each infinity.
cdef enum:
    BITS = 26  # so that two limbs fit in a float
    MASK = (1 << BITS) - 1
    LOWEST = -1074 - 3 * BITS  # the exponent of limb 0, which leaves three limbs under the least float
    LIMBS = 86  # enough for 2**32 times the greatest float, and a sign
    POSITIVE_INFINITIES = LIMBS
    NEGATIVE_INFINITIES = LIMBS + 1
    CELLS = LIMBS + 2


cdef int add_wide(ExactSum* total, double term, int sign) except -1 nogil:
    total.wide.resize(CELLS)
    if isfinite(term):
        _deposit(total.wide.data(), sign * term)
    else:  # NaN counts as both
        total.wide[POSITIVE_INFINITIES] += 0 if term < 0 else sign
        total.wide[NEGATIVE_INFINITIES] += 0 if term > 0 else sign
    return 0


cdef double settle_wide(ExactSum* total) noexcept nogil:
    cdef int64_t* wide = total.wide.data()
    _deposit(wide, total.high)
    _deposit(wide, total.low)
    total.high = total.low = 0
    cdef double nearest = _nearest(wide)
    if wide[POSITIVE_INFINITIES]:
        return NAN if wide[NEGATIVE_INFINITIES] else INFINITY
    if wide[NEGATIVE_INFINITIES]:
        return -INFINITY
    if isfinite(nearest):
        total.high = nearest
        _deposit(wide, -total.high)
        total.low = _nearest(wide)
        _deposit(wide, -total.low)
        if _nearest(wide) == 0:
            _free(total.wide)
    return nearest


cdef void reset(ExactSum* total) noexcept nogil:
    total.high = total.low = 0
    _free(total.wide)


cdef inline void _free(vector[int64_t]& wide) noexcept nogil:
    cdef vector[int64_t] nothing
    wide.swap(nothing)


cdef void _deposit(int64_t* limbs, double term) noexcept nogil:
    cdef int exponent = 0
    cdef int64_t mantissa = <int64_t>ldexp(frexp(fabs(term), &exponent), 53)
    cdef int64_t sign = -1 if term < 0 else 1
    cdef int position = exponent - 53 - LOWEST
    cdef int limb = position // BITS, shift = position % BITS
    limbs[limb] += sign * ((mantissa & (MASK >> shift)) << shift)
    mantissa >>= BITS - shift
    limbs[limb + 1] += sign * (mantissa & MASK)
    limbs[limb + 2] += sign * (mantissa >> BITS)


cdef void _carry(int64_t* limbs) noexcept nogil:
    """Bring every limb but the highest, which takes the sign, between 0 and MASK."""
    cdef int i
    for i in range(LIMBS - 1):
        limbs[i + 1] += limbs[i] >> BITS
        limbs[i] &= MASK


cdef double _nearest(int64_t* limbs) noexcept nogil:
    cdef int64_t negated[LIMBS]
    cdef int i
    _carry(limbs)
    if limbs[LIMBS - 1] >= 0:
        return _nearest_unsigned(limbs)
    for i in range(LIMBS):
        negated[i] = -limbs[i]
    _carry(negated)
    return -_nearest_unsigned(negated)


cdef double _nearest_unsigned(const int64_t* limbs) noexcept nogil:
    """The highest four limbs make two exact floats, so adding them rounds once. Lower limbs only break a tie."""
    cdef int i, top = LIMBS - 1
    cdef bint more = False
    while top > 3 and limbs[top] == 0:
        top -= 1
    for i in range(top - 3):
        more |= limbs[i] != 0
    cdef double upper = limbs[top] << BITS | limbs[top - 1]
    cdef double lower = (limbs[top - 2] << BITS | limbs[top - 3]) + 0.5 * more
    return ldexp(ldexp(upper, 2 * BITS) + lower, LOWEST + (top - 3) * BITS)
