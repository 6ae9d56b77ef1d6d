# A query's `where`, as tests on derived columns.
#
# float64 cannot hold every integer or nanosecond, so a number is a pair: the nearest float64, and its rest, which is
# twice what that float lost. Pairs compare in that order. An open bound is a closed one whose rest is moved by one.

from libc.stdint cimport int32_t, uint64_t
from libcpp.algorithm cimport binary_search
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport FLOAT16_REST, FLOAT32_REST
from thsub_engine._core.store.lists cimport CodeLists, ExactNumber
from thsub_engine._core.types cimport MISSING_CODE, Codes, Numbers, code_t, slot_t
from thsub_engine._core.util.array cimport Array

ctypedef bint (*RowTest)(const Clause* clause, slot_t slot) noexcept nogil


# One condition: a range, a set of values, or a test of its own. Exactly one of `numbers`, `codes` and `test` is set.
cdef struct Clause:
    const Numbers* numbers  # the column of a range
    const Codes* codes      # the column of a set of values
    double low              # every value in the range is in [low, high]; either may be infinite
    double high
    int32_t low_rest
    int32_t high_rest
    const Clause* by_width  # if the column mixes widths: the ranges for a float32, a float16 and all else; or NULL
    const code_t* members   # sorted; with MISSING_CODE if None is listed
    int32_t member_count
    bint negated            # it takes the values that are present and not in the range or set
    RowTest test            # decides the whole clause, `negated` included
    const void* data        # what `test` reads
    const CodeLists* lists  # the column, if `test` is that of a set of values on cells that may be lists; or NULL
    uint64_t signature      # with `lists`: the `code_bit` of each member
    Array[vector[ExactNumber]]* number_lists   # the column, if `test` is that of a range on such cells; or NULL


cdef inline bint pair_in_range(const Clause* clause, double value, const int32_t* rest) noexcept nogil:
    """Whether a number is in the range. Its rest is seldom read."""
    if not ((value >= clause.low) & (value <= clause.high)):
        return False
    if clause.by_width != NULL:
        clause = &clause.by_width[0 if rest[0] == FLOAT32_REST else 1 if rest[0] == FLOAT16_REST else 2]
        if value < clause.low or value > clause.high:
            return False
    if value == clause.low and rest[0] < clause.low_rest:
        return False
    return value != clause.high or rest[0] <= clause.high_rest


cdef inline bint satisfies(const Clause* clause, slot_t slot) noexcept nogil:
    cdef double value
    cdef code_t code
    if clause.numbers != NULL:
        value = clause.numbers.values[slot]
        return pair_in_range(clause, value, clause.numbers.rests + slot) != clause.negated and value == value
    if clause.codes == NULL:
        return clause.test(clause, slot)
    code = clause.codes.codes[slot]
    if binary_search(clause.members, clause.members + clause.member_count, code):
        return not clause.negated
    return clause.negated and code != MISSING_CODE


cdef inline bint satisfies_all(const Clause* clauses, Py_ssize_t count, slot_t slot) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not satisfies(&clauses[i], slot):
            return False
    return True


cdef class Conditions:
    cdef vector[Clause] clauses
    cdef list owned         # keeps alive all that the clauses point to

    cdef int add_test(self, RowTest test, const void* data, owner) except -1


cdef double rounded_to(int width, double value) noexcept nogil
