"""`TieBreaker`: orders groups by their first `by` column, as queries do: integers, then text, then missing."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.columns cimport ByColumn
from thsub_engine._core.operators.groupby.numbering cimport GroupNumbering
from thsub_engine._core.operators.groupby.records cimport group_t
from thsub_engine._core.store.dictionary cimport WHOLE, Dictionary
from thsub_engine._core.types cimport MISSING_CODE, code_t

cdef extern from "Python.h":
    int PyUnicode_Compare(PyObject* one, PyObject* other) noexcept nogil


cdef struct ByValue:
    int64_t whole
    PyObject* text  # NULL for an integer


@cython.final
cdef class TieBreaker:
    def __init__(self, GroupNumbering numbering not None, str name not None):
        self.numbering, self.position = numbering, [(<ByColumn>column).name for column in numbering.columns].index(name)
        self.column = numbering.columns[self.position]

    cdef bint can_order(self) noexcept:
        """Whether the column has had only integers and text. The other methods need that."""
        return self.column.examples.size == 0

    cdef bint is_within(self, group_t group, last) except -1:
        """Whether a group's value is this integer or text, or comes before it."""
        cdef code_t code = self.numbering.code_at(group, self.position)
        cdef ByValue limit = ByValue(0, <PyObject*>last) if type(last) is str else ByValue(last, NULL)
        return code != MISSING_CODE and not _precedes(limit, _value_of(self.column.coded.dictionary, code))

    cdef object nth_value(self, vector[group_t]& groups, Py_ssize_t n):
        """Return the n-th of these groups' values, counted from 1."""
        cdef vector[ByValue] values
        cdef group_t group
        for group in groups:
            if (code := self.numbering.code_at(group, self.position)) != MISSING_CODE:
                values.push_back(_value_of(self.column.coded.dictionary, code))
        if <Py_ssize_t>values.size() < n:
            return None
        nth_element(values.begin(), values.begin() + (n - 1), values.end(), _precedes)
        if values[n - 1].text == NULL:
            return values[n - 1].whole
        return <object>values[n - 1].text


cdef inline ByValue _value_of(Dictionary dictionary, code_t code) noexcept:
    if dictionary.entries[code].form == WHOLE:
        return ByValue(dictionary.entries[code].word, NULL)
    return ByValue(0, PySequence_Fast_ITEMS(dictionary.objects)[code])


cdef inline cpp_bool _precedes(const ByValue& one, const ByValue& other) noexcept nogil:
    if one.text == NULL or other.text == NULL:
        return one.text == NULL and (other.text != NULL or one.whole < other.whole)
    return PyUnicode_Compare(one.text, other.text) < 0
