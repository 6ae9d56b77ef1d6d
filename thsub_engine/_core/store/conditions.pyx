"""Builds the clauses that conditions.pxd tests."""

from array import array

from thsub_engine._core.store.derived import split_bound

from libc.math cimport INFINITY, fabs, frexp, isinf, ldexp, nearbyint
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t

from thsub_engine._core.store.derived cimport CodeColumn, RangeColumn
from thsub_engine._core.types cimport code_t

cdef enum:
    FLOAT16_DIGITS = 11  # binary
    FLOAT16_LEAST_EXPONENT = -24  # of its last digit
    FLOAT16_GREATEST = 65504


cdef class Conditions:
    """Clauses that must all hold. They do not change once they are in use."""

    def __cinit__(self):
        self.owned = []

    def add_range(self, RangeColumn column not None, bounds, int width, bint negated):
        """Add a `Range`. Its bounds are rounded to `width` bits, or to each value's width if the column marks it."""
        cdef Clause clause = _range(column, bounds, width, 0)
        cdef Conditions by_width
        if column.marks_widths:
            by_width = Conditions()
            by_width.clauses.push_back(_range(column, bounds, 32, FLOAT32_REST))
            by_width.clauses.push_back(_range(column, bounds, 16, FLOAT16_REST))
            by_width.clauses.push_back(clause)
            self.owned.append(by_width)
            clause.by_width = by_width.clauses.data()
            clause.low = min(clause.low, clause.by_width[0].low, clause.by_width[1].low)
            clause.high = max(clause.high, clause.by_width[0].high, clause.by_width[1].high)
        clause.negated = negated
        self.owned.append(column)
        self.clauses.push_back(clause)

    def add_values(self, CodeColumn column not None, frozenset codes not None, bint negated):
        """Add a set of dictionary codes, which the caller keeps pinned."""
        members = array("i", sorted(codes)).tobytes()
        self.owned += column, members
        self.clauses.push_back(
            Clause(NULL, &column.view, 0, 0, 0, 0, NULL, <const code_t*><const char*>members, len(codes), negated)
        )


cdef Clause _range(RangeColumn column, bounds, int width, int32_t mark) except *:
    """Make the clause for values of this width. Those of under 64 bits have `mark` as their rest."""
    cdef Clause clause = Clause(&column.view, NULL, -INFINITY, INFINITY, INT32_MIN, INT32_MAX, NULL, NULL, 0, False)
    if bounds.low is not None:
        clause.low, clause.low_rest = split_bound(bounds.low)
        if width < 64:
            clause.low, clause.low_rest = rounded_to(width, clause.low), mark
        clause.low_rest += bounds.closed in ("right", "neither")
    if bounds.high is not None:
        clause.high, clause.high_rest = split_bound(bounds.high)
        if width < 64:
            clause.high, clause.high_rest = rounded_to(width, clause.high), mark
        clause.high_rest -= bounds.closed in ("left", "neither")
    return clause


cdef double rounded_to(int width, double value) noexcept nogil:
    """Return the nearest float of 32 or 16 bits, or the value itself if it is too large for that."""
    cdef int exponent = 0
    if width == 32:
        return value if isinf(<float>value) else <float>value
    frexp(value, &exponent)
    exponent = max(exponent - FLOAT16_DIGITS, FLOAT16_LEAST_EXPONENT)
    cdef double rounded = ldexp(nearbyint(ldexp(value, -exponent)), exponent)
    return value if fabs(rounded) > FLOAT16_GREATEST else rounded


def rounded_number(int width, number):
    """Return `rounded_to` for a number of any type."""
    return rounded_to(width, split_bound(number)[0])
