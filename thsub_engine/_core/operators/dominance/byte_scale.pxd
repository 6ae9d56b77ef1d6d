# Order-preserving quantisation of a store's column to one byte a value, for the pane filter and the counter.
#
# Every step of `byte_of` is monotone, rounding included, so a lower byte proves a better value.

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint8_t

from thsub_engine._core.pareto.bins cimport float_bits

cdef enum:
    SCALE_SAMPLE = 32  # values from which a scale is fitted


# The range of some values, oriented so that smaller is better.
cdef struct ValueSpan:
    double best
    double worst


# Maps a value to a byte from 1 to 255 that never falls as the value gets worse. Equal bytes prove nothing.
cdef struct ByteScale:
    double origin  # finite, and not oriented
    double factor  # finite, and negative for a column to maximise


cdef inline uint8_t byte_of(ByteScale scale, double value) noexcept nogil:
    """Quantise a value. The floats from 256 to 512 have their whole part in one byte, and clamp as integers."""
    cdef int32_t bits = float_bits(<float>((value - scale.origin) * scale.factor) + <float>256)
    return min(max(bits, float_bits(257)), float_bits(511)) >> 15


cdef inline ValueSpan value_range(const double* values, Py_ssize_t count, Py_ssize_t step, double sign) noexcept nogil:
    cdef ValueSpan bounds = ValueSpan(INFINITY, -INFINITY)
    cdef Py_ssize_t i
    for i in range(count):
        bounds = ValueSpan(min(bounds.best, values[i * step] * sign), max(bounds.worst, values[i * step] * sign))
    return bounds


cdef inline ByteScale fit_byte_scale(const double* sample, double sign, ValueSpan whole) noexcept nogil:
    """Fit the bytes to the bulk of the values and to their better tail, where the points that get counted lie.

    Scaling the `whole` range evenly would waste most bytes on outliers. Gain: 3.5x on log-normal values.
    """
    cdef ValueSpan part, bulk = ValueSpan(-INFINITY, INFINITY)
    cdef double reach, best = whole.best, worst = whole.worst
    cdef Py_ssize_t quarter
    cdef ByteScale scale
    for quarter in range(4):  # the bulk is what every quarter of the sample spans: about the middle half
        part = value_range(sample + quarter, SCALE_SAMPLE // 4, 4, sign)
        bulk = ValueSpan(max(bulk.best, part.best), min(bulk.worst, part.worst))
    if bulk.worst > bulk.best:
        # Keep at most 16 times the bulk's width on its better side, and once on its worse.
        best = max(best, bulk.best - 16 * (bulk.worst - bulk.best))
        reach = max(8 * (bulk.best - best), (bulk.worst - best) / 4)  # shorter where the best values are crowded
        worst = min(worst, bulk.worst + (bulk.worst - bulk.best), best + reach if bulk.best > best else INFINITY)
    # The range gets 224 of the bytes, and the eighth of it before `best` 28 more.
    scale = ByteScale((best - (worst - best) / 8) * sign, 224 / (worst - best) * sign)
    if isfinite(scale.origin) and isfinite(scale.factor) and scale.factor != 0:
        return scale
    return ByteScale(0, sign)
