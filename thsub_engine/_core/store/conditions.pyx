"""Builds the clauses that conditions.pxd tests."""

from array import array

from thsub_engine._core.store.derived import split_bound

from libc.math cimport INFINITY, fabs, frexp, isinf, ldexp, nearbyint
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport binary_search
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn, RangeColumn
from thsub_engine._core.store.lists cimport (
    SIGNATURE_BITS, CodeListColumn, ExactNumber, NumberListColumn, RowCodes, code_bit, codes_of,
)
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t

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
        cdef Clause clause = _range_of_widths(self, bounds, width, column.marks_widths)
        clause.numbers, clause.negated = &column.view, negated
        self.owned.append(column)
        self.clauses.push_back(clause)

    def add_list_range(self, NumberListColumn column not None, bounds, bint negated):
        """Add a `Range` that any element of a cell may meet."""
        cdef Clause clause = _range_of_widths(self, bounds, 64, column.converter.marks_widths)
        clause.test, clause.number_lists, clause.negated = _has_element_in_range, &column.rows, negated
        self.owned.append(column)
        self.clauses.push_back(clause)

    def add_values(self, CodeColumn column not None, frozenset codes not None, bint negated):
        """Add a set of dictionary codes, which the caller keeps pinned."""
        cdef Clause clause = _blank()
        members = array("i", sorted(codes)).tobytes()
        clause.members, clause.member_count, clause.negated = <const code_t*><const char*>members, len(codes), negated
        if isinstance(column, CodeListColumn):
            clause.test, clause.lists = _has_listed_element, &(<CodeListColumn>column).lists
            for code in codes:
                clause.signature |= code_bit(code)
        else:
            clause.codes = &column.view
        self.owned += column, members
        self.clauses.push_back(clause)

    def add_negation(self, Conditions negated not None):
        """Add a clause that holds unless all of these do."""
        self.add_test(_fails_some, &negated.clauses, negated)

    cdef int add_test(self, RowTest test, const void* data, owner) except -1:
        """Add a clause that a function decides. `owner` keeps `data` alive.

        No index looks into it, so add ranges that it implies too: for a circle, its box.
        """
        cdef Clause clause = _blank()
        clause.test, clause.data = test, data
        self.owned.append(owner)
        self.clauses.push_back(clause)
        return 0


cdef bint _has_listed_element(const Clause* clause, slot_t slot) noexcept nogil:
    cdef uint64_t signature = clause.lists.signatures[slot]
    cdef code_t room[SIGNATURE_BITS]
    cdef RowCodes row
    if signature & clause.signature:
        if clause.lists.is_exact:
            return not clause.negated
        row = codes_of(clause.lists, slot, room)
        if _intersect(row.codes, row.count, clause.members, clause.member_count):
            return not clause.negated
    if not clause.negated or signature != code_bit(MISSING_CODE):
        return clause.negated
    return codes_of(clause.lists, slot, room).codes[0] != MISSING_CODE


cdef bint _intersect(const code_t* one, size_t size, const code_t* other, size_t other_size) noexcept nogil:
    """Whether two sorted lists share a code."""
    cdef size_t i
    if size > other_size:
        return _intersect(other, other_size, one, size)
    for i in range(size):
        if binary_search(other, other + other_size, one[i]):
            return True
    return False


cdef bint _has_element_in_range(const Clause* clause, slot_t slot) noexcept nogil:
    cdef vector[ExactNumber]* row = clause.number_lists.data() + slot
    cdef size_t i
    for i in range(row.size()):
        if pair_in_range(clause, row[0][i].value, &row[0][i].rest):
            return not clause.negated
    return clause.negated and (row.empty() or row.front().value == row.front().value)


cdef bint _fails_some(const Clause* clause, slot_t slot) noexcept nogil:
    cdef vector[Clause]* parts = <vector[Clause]*>clause.data
    return not satisfies_all(parts.data(), parts.size(), slot)


cdef inline Clause _blank() noexcept:
    cdef Clause clause
    memset(&clause, 0, sizeof(clause))
    return clause


cdef Clause _range_of_widths(Conditions owner, bounds, int width, bint marks_widths) except *:
    """Make the clause of a range, without its column."""
    cdef Clause clause = _range(bounds, width, 0)
    cdef Conditions by_width
    if marks_widths:
        by_width = Conditions()
        by_width.clauses.push_back(_range(bounds, 32, FLOAT32_REST))
        by_width.clauses.push_back(_range(bounds, 16, FLOAT16_REST))
        by_width.clauses.push_back(clause)
        owner.owned.append(by_width)
        clause.by_width = by_width.clauses.data()
        clause.low = min(clause.low, clause.by_width[0].low, clause.by_width[1].low)
        clause.high = max(clause.high, clause.by_width[0].high, clause.by_width[1].high)
    return clause


cdef Clause _range(bounds, int width, int32_t mark) except *:
    """Make the clause for values of this width. Those of under 64 bits have `mark` as their rest."""
    cdef Clause clause = _blank()
    clause.low, clause.high, clause.low_rest, clause.high_rest = -INFINITY, INFINITY, INT32_MIN, INT32_MAX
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
