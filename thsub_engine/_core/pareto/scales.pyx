"""Fits a column's cells to a few of its values. Any fit keeps the order; a good one parts those values."""

from libc.math cimport isfinite
from libcpp.algorithm cimport nth_element

from thsub_engine._core.util.platform cimport bit_length


cdef Scale fit_scale(const double* marks, Py_ssize_t count, Py_ssize_t step, double sign) noexcept nogil:
    """Start at the least finite mark, and put the median half way to the greatest. The marks are oriented."""
    cdef double values[MOST_MARKS]
    cdef Py_ssize_t i, finite = 0
    values[0] = 0
    for i in range(count):
        if isfinite(marks[i * step]):
            values[finite] = marks[i * step]
            finite += 1
    cdef double low = values[0], high = values[0]
    for i in range(finite):
        low, high = min(low, values[i]), max(high, values[i])
    if low == 0:
        low = -0.0  # so that neither zero falls below it
    nth_element(&values[0], &values[0] + finite // 2, &values[0] + finite)
    cdef double extent = min(max(high - low, 1e-24), 1e30)  # well inside a float's range
    cdef double lower = min(values[finite // 2] - low, extent) / extent, near = min(lower, 1 - lower, 0.45)
    cdef double gap = extent * max(near * near / (1 - 2 * near), 1e-6)
    cdef float offset = gap if lower <= 0.5 else gap + extent, direction = 1 if lower <= 0.5 else -1
    cdef int32_t near_end = float_bits(offset), far_end = float_bits(<float>extent * direction + offset)
    cdef int32_t first = min(near_end, far_end), shift = bit_length((max(near_end, far_end) - first) // (CELLS - 4))
    return Scale(sign, low, direction, offset, first - (2 << shift), shift)
