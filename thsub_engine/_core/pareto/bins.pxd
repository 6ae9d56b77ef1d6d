# Order-preserving quantisation of a column into 256 bins, in a few vector instructions.
#
# Every step of `bin_of` is monotone, rounding included, so values in different bins compare as their bins do. Values
# in one bin may compare either way. A poor fit therefore costs time, and never a wrong answer.

from libc.math cimport isfinite
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy
from libcpp.algorithm cimport nth_element

from thsub_engine._core.util.platform cimport bit_length

cdef enum:
    BINS = 256
    MAX_BINNING_SAMPLE = 64


# Bin 0 holds the values under `low`. The other bins are the leading bits of a float32, which grow as its logarithm: a
# small `offset` makes the bins narrow at one end, which suits skewed values, and a large one makes them even.
cdef struct Binning:
    double sign         # orients a value
    double low          # the least sampled value, oriented
    float direction     # 1, or -1 if the narrow bins are at the high end; bins 1 and up then run backwards
    float offset
    int32_t floor       # the float's bits at which bin 0 would begin
    int32_t shift       # a bin spans 2**shift consecutive floats


cdef inline int32_t float_bits(float value) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &value, sizeof(bits))
    return bits


cdef inline uint32_t bin_of(Binning binning, double value) noexcept nogil:
    cdef float excess = <float>(value * binning.sign - binning.low)
    cdef int32_t bits = float_bits(excess * binning.direction + binning.offset)
    # Typed, or Cython widens them to long, and the loops that call this do not vectorise.
    cdef int32_t first = binning.floor + (1 << binning.shift), last = binning.floor + ((BINS - 1) << binning.shift)
    bits = min(max(bits, first), last)
    return ((bits - binning.floor) >> binning.shift) & ~(float_bits(excess) >> 31)


cdef inline Py_ssize_t nth_bin(Binning binning, Py_ssize_t n) noexcept nogil:
    """Return the n-th bin in rising order of value, for n from 1."""
    return n if binning.direction > 0 else BINS - n


cdef inline Binning fit_binning(const double* sample, Py_ssize_t count, Py_ssize_t step, double sign) noexcept nogil:
    """Fit bins to a sample of oriented values: they span its finite ones, with the median near the middle bin."""
    cdef double values[MAX_BINNING_SAMPLE]
    cdef Py_ssize_t i, finite = 0
    values[0] = 0
    for i in range(count):
        if isfinite(sample[i * step]):
            values[finite] = sample[i * step]
            finite += 1
    cdef double low = values[0], high = values[0]
    for i in range(finite):
        low, high = min(low, values[i]), max(high, values[i])
    if low == 0:
        low = -0.0  # so that neither zero falls below it
    nth_element(&values[0], &values[0] + finite // 2, &values[0] + finite)
    cdef double extent = min(max(high - low, 1e-24), 1e30)  # well inside a float's range
    # `near` is the share of the extent between the median and the nearer end. With this gap, log(gap + x) is half
    # way up at the median. The cap on `near` keeps the gap finite.
    cdef double lower = min(values[finite // 2] - low, extent) / extent, near = min(lower, 1 - lower, 0.45)
    cdef double gap = extent * max(near * near / (1 - 2 * near), 1e-6)
    cdef float offset = gap if lower <= 0.5 else gap + extent, direction = 1 if lower <= 0.5 else -1
    cdef int32_t near_end = float_bits(offset), far_end = float_bits(<float>extent * direction + offset)
    cdef int32_t first = min(near_end, far_end), shift = bit_length((max(near_end, far_end) - first) // (BINS - 4))
    return Binning(sign, low, direction, offset, first - (2 << shift), shift)  # two spare bins at each end
