# A column of some rows, as one byte for each. Codes run from 1 and never fall as values get worse, so a lower code
# proves a better value. Equal codes prove nothing.

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t, uint8_t

from thsub_engine._core.pareto.bits cimport float_bits

cdef enum:
    SAMPLE = 32


# The range of some values, oriented so that smaller is better.
cdef struct Span:
    double best
    double worst


cdef struct Ruler:
    double origin  # finite, and as stored
    double scale   # finite, and negative for a column to maximise


cdef inline uint8_t code_of(Ruler ruler, double value) noexcept nogil:
    """The floats from 256 to 512 have their whole part in one byte, and a clamp of integers vectorises everywhere."""
    cdef int32_t bits = float_bits(<float>((value - ruler.origin) * ruler.scale) + <float>256)
    return min(max(bits, float_bits(257)), float_bits(511)) >> 15


cdef inline Span span_of(const double* values, Py_ssize_t count, Py_ssize_t step, double sign) noexcept nogil:
    cdef Span span = Span(INFINITY, -INFINITY)
    cdef Py_ssize_t i
    for i in range(count):
        span = Span(min(span.best, values[i * step] * sign), max(span.worst, values[i * step] * sign))
    return span


cdef inline Ruler make_ruler(const double* sample, double sign, Span whole) noexcept nogil:
    """Spend the codes on the bulk of the values and on their better tail, where the rows that matter are."""
    cdef Span part, bulk = Span(-INFINITY, INFINITY)  # what each quarter of the sample covers: about the middle half
    cdef double reach, best = whole.best, worst = whole.worst
    cdef Py_ssize_t quarter
    cdef Ruler ruler
    for quarter in range(4):
        part = span_of(sample + quarter, SAMPLE // 4, 4, sign)
        bulk = Span(max(bulk.best, part.best), min(bulk.worst, part.worst))
    if bulk.worst > bulk.best:
        best = max(best, bulk.best - 16 * (bulk.worst - bulk.best))
        reach = max(8 * (bulk.best - best), (bulk.worst - best) / 4)  # shorter where the best values are crowded
        worst = min(worst, bulk.worst + (bulk.worst - bulk.best), best + reach if bulk.best > best else INFINITY)
    ruler = Ruler((best - (worst - best) / 8) * sign, 224 / (worst - best) * sign)
    return ruler if isfinite(ruler.origin) and isfinite(ruler.scale) and ruler.scale != 0 else Ruler(0, sign)
