# A query's `where`, as tests on derived columns.
#
# float64 cannot hold every integer or nanosecond, so a number is a pair: the nearest float64, and twice
# the rest. Pairs compare in that order. An open bound is a closed one whose rest is moved by one.

from libc.stdint cimport int32_t
from libcpp.algorithm cimport binary_search
from libcpp.vector cimport vector

from thsub_engine._core.types cimport MISSING_CODE, Codes, Numbers, code_t, slot_t


cdef struct Clause:
    const Numbers* numbers  # the column of a range, or NULL
    const Codes* codes      # the column of a set of values, or NULL
    double low              # every value in the range is in [low, high]; either may be infinite
    double high
    int32_t low_rest
    int32_t high_rest
    const code_t* members   # sorted
    int32_t member_count
    bint negated


cdef inline bint in_range(const Clause* clause, double value, slot_t slot) noexcept nogil:
    if not ((value >= clause.low) & (value <= clause.high)):
        return False
    if value == clause.low and clause.numbers.rests[slot] < clause.low_rest:
        return False
    return value != clause.high or clause.numbers.rests[slot] <= clause.high_rest


cdef inline bint satisfies(const Clause* clause, slot_t slot) noexcept nogil:
    cdef double value
    cdef code_t code
    if clause.numbers != NULL:
        value = clause.numbers.values[slot]
        return in_range(clause, value, slot) != clause.negated and value == value
    code = clause.codes.codes[slot]
    if code == MISSING_CODE:
        return False
    return binary_search(clause.members, clause.members + clause.member_count, code) != clause.negated


cdef inline bint satisfies_all(const Clause* clauses, Py_ssize_t count, slot_t slot) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not satisfies(&clauses[i], slot):
            return False
    return True


# Owns its clauses, and keeps their columns and members' codes alive. It does not change once it is in use.
cdef class Conditions:
    cdef vector[Clause] clauses
    cdef list owned
