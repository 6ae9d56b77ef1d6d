"""An exact running sum of floats, so that removing a term undoes adding it.

Two floats hold it while it fits in about 106 bits, which makes a sliding sum 2.9x faster. Other terms go to a
fixed-point number that spans the whole range of float64. That is freed as soon as two floats are enough again.
"""

from libc.math cimport INFINITY, NAN, fabs, frexp, isfinite, ldexp
from libc.stdint cimport int64_t

from thsub_engine._core.util.memory cimport release

# `wide` holds LIMBS signed digits of BITS bits, lowest first, and then how many terms are each infinity.
cdef enum:
    MANTISSA_BITS = 53
    BITS = 26  # so that two limbs fit in a float's mantissa
    MASK = (1 << BITS) - 1
    LOWEST = -1074 - 3 * BITS  # the exponent of limb 0, which leaves three limbs under the least float, 2**-1074
    LIMBS = WIDE_CELLS - 2  # enough for 2**32 times the greatest float, and a sign
    POSITIVE_INFINITIES = LIMBS
    NEGATIVE_INFINITIES = LIMBS + 1


cdef int add_wide(ExactSum* total, double term, int sign) except -1 nogil:
    total.wide.resize(WIDE_CELLS)
    if isfinite(term):
        _add_float(total.wide.data(), sign * term)
    else:  # NaN counts as both
        total.wide[POSITIVE_INFINITIES] += 0 if term < 0 else sign
        total.wide[NEGATIVE_INFINITIES] += 0 if term > 0 else sign
    return 0


cdef double rounded_wide(ExactSum* total) noexcept nogil:
    """Round the whole sum, and move as much of it as fits back into the two floats."""
    cdef int64_t* wide = total.wide.data()
    _add_float(wide, total.high)
    _add_float(wide, total.low)
    total.high = total.low = 0
    cdef double nearest = _nearest(wide)
    if wide[POSITIVE_INFINITIES]:
        return NAN if wide[NEGATIVE_INFINITIES] else INFINITY
    if wide[NEGATIVE_INFINITIES]:
        return -INFINITY
    if isfinite(nearest):
        total.high = nearest
        _add_float(wide, -total.high)
        total.low = _nearest(wide)
        _add_float(wide, -total.low)
        if _nearest(wide) == 0:
            release(total.wide)
    return nearest


cdef void clear_sum(ExactSum* total) noexcept nogil:
    total.high = total.low = 0
    release(total.wide)


cdef void _add_float(int64_t* limbs, double term) noexcept nogil:
    """Add a finite float to the three limbs that its mantissa covers, without carrying."""
    cdef int exponent = 0
    cdef int64_t mantissa = <int64_t>ldexp(frexp(fabs(term), &exponent), MANTISSA_BITS)
    cdef int64_t sign = -1 if term < 0 else 1
    cdef int position = exponent - MANTISSA_BITS - LOWEST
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
    """Round to a float. The top four limbs make two exact floats, whose sum rounds once; the rest break ties."""
    cdef int i, top = LIMBS - 1
    cdef bint has_rest = False
    while top > 3 and limbs[top] == 0:
        top -= 1
    for i in range(top - 3):
        has_rest |= limbs[i] != 0
    cdef double upper = limbs[top] << BITS | limbs[top - 1]
    cdef double lower = (limbs[top - 2] << BITS | limbs[top - 3]) + 0.5 * has_rest
    return ldexp(ldexp(upper, 2 * BITS) + lower, LOWEST + (top - 3) * BITS)
