# A column of some rows, as one byte for each. Codes run from 1 and never fall as values get worse, so a lower code
# proves a better value. Equal codes prove nothing.

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint8_t

from thsub_engine._core.pareto.bits cimport float_bits


cdef struct Ruler:
    double least   # of the values that it was made from, as they are stored
    double most
    double origin  # finite
    double scale   # finite, and negative for a column to maximise


cdef inline uint8_t code_of(Ruler ruler, double value) noexcept nogil:
    """The floats from 256 to 512 have their whole part in one byte, and a clamp of integers vectorises everywhere."""
    cdef int32_t bits = float_bits(<float>((value - ruler.origin) * ruler.scale) + <float>256)
    return min(max(bits, float_bits(257)), float_bits(511)) >> 15


cdef inline Ruler make_ruler(const double* values, Py_ssize_t count, double sign) noexcept nogil:
    """`count` is a multiple of 4. The range that all four lanes cover is the bulk; an outlier cannot stretch it."""
    cdef double lows[4]
    cdef double highs[4]
    cdef double low, high, reach
    cdef Py_ssize_t i, lane
    cdef Ruler ruler
    for lane in range(4):
        lows[lane], highs[lane] = INFINITY, -INFINITY
    for i in range(count // 4):
        for lane in range(4):
            lows[lane] = min(lows[lane], values[4 * i + lane])
            highs[lane] = max(highs[lane], values[4 * i + lane])
    ruler.least, low = min(lows[0], lows[1], lows[2], lows[3]), max(lows[0], lows[1], lows[2], lows[3])
    ruler.most, high = max(highs[0], highs[1], highs[2], highs[3]), min(highs[0], highs[1], highs[2], highs[3])
    reach = 2 * (high - low) if high > low else INFINITY
    low, high = max(ruler.least, low - reach), min(ruler.most, high + reach)
    ruler.origin = (low if sign > 0 else high) - sign * (high - low) / 8
    ruler.scale = sign * 224 / (high - low)
    if not (isfinite(ruler.origin) and isfinite(ruler.scale) and ruler.scale != 0):
        ruler.origin, ruler.scale = 0, sign
    return ruler
