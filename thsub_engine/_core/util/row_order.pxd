# The order of rows whose scores are equal: by each `order_by` column in turn, and then by tie-break.
#
# This is the one rule for ties. Every operator that ranks, and the change log, compare rows through it.

from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t
from libc.string cimport memcmp
from libcpp.vector cimport vector

from thsub_engine._core.types cimport Numbers, RowFacts, slot_t
from thsub_engine._core.util.distance cimport Origin

# These only read a string that the store keeps alive, so they need no GIL.
cdef extern from "Python.h" nogil:
    Py_ssize_t text_length "PyUnicode_GET_LENGTH"(PyObject* text)
    int text_kind "PyUnicode_KIND"(PyObject* text)
    void* text_data "PyUnicode_DATA"(PyObject* text)
    uint32_t read_code_point "PyUnicode_READ"(int kind, void* data, Py_ssize_t at)
    int ONE_BYTE_KIND "PyUnicode_1BYTE_KIND"


cdef struct OrderTerm:
    const Numbers* column   # of an `OrderColumn`; or NULL, to order by the distance from `origin`
    int sign                # 1 if ascending, -1 if descending
    const Origin* origin


cdef cppclass RowOrder:
    const RowFacts* facts
    vector[OrderTerm] terms
    size_t tie_terms        # so many of the last terms stand for the tie-break: the `by` columns of groups' rows


cdef struct RowToSort:
    slot_t slot
    const RowOrder* order   # here because a sort's comparison has no other argument


# Sorts rows of one score, best first.
cdef void sort_ties(vector[RowToSort]& rows) noexcept nogil
# `compare_ties` as a call, for loops that seldom need it. Inlined, it slowed top-k queries with no ties by about 3%.
cdef int compare_ties_by_call(const RowOrder* order, slot_t row, slot_t other) noexcept nogil
# `distance_to` as a call, which keeps the comparison of columns small.
cdef double distance_by_call(const Origin* origin, slot_t slot) noexcept nogil


cdef inline int compare_ties(const RowOrder* order, slot_t row, slot_t other) noexcept nogil:
    """Negative if `row` ranks first, and positive if `other` does. Only a row and its own upsert can be equal."""
    cdef int sign = compare_first_terms(order, order.terms.size(), row, other)
    if sign:
        return sign
    return (order.facts.tie_break[row] > order.facts.tie_break[other]) - (
        order.facts.tie_break[row] < order.facts.tie_break[other]
    )


cdef inline int compare_terms(const RowOrder* order, slot_t row, slot_t other) noexcept nogil:
    """`compare_ties` short of the tie-break."""
    return compare_first_terms(order, order.terms.size() - order.tie_terms, row, other)


cdef inline int compare_first_terms(const RowOrder* order, size_t count, slot_t row, slot_t other) noexcept nogil:
    """Compare by so many terms. A missing value comes last in either direction."""
    cdef const Numbers* column
    cdef double one, two
    cdef int sign
    cdef size_t i
    for i in range(count):
        column = order.terms[i].column
        if column != NULL:
            one, two = column.values[row], column.values[other]
        else:
            one, two = distance_by_call(order.terms[i].origin, row), distance_by_call(order.terms[i].origin, other)
        if one == two:
            if column == NULL or column.rests == NULL:
                continue
            sign = _compare_equal_floats(column, row, other) * order.terms[i].sign
        elif one == one and two == two:
            return order.terms[i].sign * (2 * (one > two) - 1)
        else:
            sign = (two == two) - (one == one)
        if sign:
            return sign
    return 0


cdef inline int _compare_equal_floats(const Numbers* column, slot_t row, slot_t other) noexcept nogil:
    """Compare what the floats lost; see store/order_column.pyx."""
    if column.rests[row] != column.rests[other]:
        return 1 if column.rests[row] > column.rests[other] else -1
    return _compare_texts(column.texts[row], column.texts[other]) if column.rests[row] & 1 else 0


cdef inline int _compare_texts(PyObject* one, PyObject* two) noexcept nogil:
    """Compare two `str`s by code point."""
    if one == two:
        return 0
    cdef Py_ssize_t i, shorter = min(text_length(one), text_length(two))
    cdef int sign, first_kind = text_kind(one), second_kind = text_kind(two)
    cdef uint32_t first, second
    if first_kind == second_kind == ONE_BYTE_KIND:
        sign = memcmp(text_data(one), text_data(two), shorter)
        if sign:
            return 1 if sign > 0 else -1
    else:
        for i in range(shorter):
            first = read_code_point(first_kind, text_data(one), i)
            second = read_code_point(second_kind, text_data(two), i)
            if first != second:
                return 1 if first > second else -1
    return (text_length(one) > text_length(two)) - (text_length(one) < text_length(two))
