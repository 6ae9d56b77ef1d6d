from libc.stdint cimport int32_t, uint32_t

from thsub_engine._core.pareto.bits cimport float_bits

cdef enum:
    CELLS = 256
    MOST_MARKS = 64


# Cuts a column into cells with a few vector instructions. Cell 0 is for values under `low`. The others follow the bits
# of a float, which grow as its logarithm does: a small `offset` crowds them at one end, and a large one evens them out.
cdef struct Scale:
    double sign         # orients a value
    double low
    float direction     # -1 if the cells crowd at the high end; cells 1 and up then run backwards
    float offset
    int32_t floor       # the bits at which cell 0 would begin
    int32_t shift


cdef inline uint32_t cell_of(Scale scale, double value) noexcept nogil:
    cdef float excess = <float>(value * scale.sign - scale.low)
    cdef int32_t bits = float_bits(excess * scale.direction + scale.offset)
    bits = min(max(bits, scale.floor + (1 << scale.shift)), scale.floor + ((CELLS - 1) << scale.shift))
    return ((bits - scale.floor) >> scale.shift) & ~(float_bits(excess) >> 31)


cdef inline Py_ssize_t nth_cell(Scale scale, Py_ssize_t n) noexcept nogil:
    """Counting from 1, in rising order of value."""
    return n if scale.direction > 0 else CELLS - n


cdef Scale fit_scale(const double* marks, Py_ssize_t count, Py_ssize_t step, double sign) noexcept nogil
