"""`TieBreaker`: orders groups by their first `by` column, as queries do: integers, then text, then missing."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport NAN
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


@cython.final
cdef class TieBreaker:
    def __init__(self, GroupNumbering numbering not None, str name not None):
        self.numbering, self.position = numbering, [(<ByColumn>column).name for column in numbering.columns].index(name)
        self.column = numbering.columns[self.position]

    cdef bint can_order(self) noexcept:
        """Whether the column, and conditions on it, have had only integers and plain text. The rest needs that."""
        return self.column.examples.size == 0 and not self.column.coded.dictionary.had_non_text

    cdef int drop_later(self, const group_t* groups, double* scores, Py_ssize_t count, double tied, last) except -1:
        """Among the groups that score `tied`, give NaN to those whose value comes after this integer or text."""
        cdef Dictionary dictionary = self.column.coded.dictionary
        cdef bint is_text = type(last) is str
        cdef int64_t whole = 0 if is_text else last
        cdef Py_ssize_t i, found = 0
        cdef bint is_later
        self.codes.resize(count)
        cdef code_t* codes = self.codes.data()
        for i in range(count):
            codes[found] = groups[i]
            found += scores[i] == tied
        self.numbering.to_codes(codes, found, self.position)
        for i in range(count if found else 0):
            if scores[i] == tied:
                if codes[0] == MISSING_CODE:
                    is_later = True
                elif dictionary.entries[codes[0]].form == WHOLE:
                    is_later = not is_text and dictionary.entries[codes[0]].word > whole
                else:
                    is_later = not is_text or _precedes(<PyObject*>last, _text_of(dictionary, codes[0]))
                scores[i] = NAN if is_later else tied
                codes += 1
        return 0

    cdef object nth_value(self, vector[group_t]& groups, Py_ssize_t n):
        """Return the n-th of these groups' values, counted from 1. `groups` is overwritten."""
        cdef Dictionary dictionary = self.column.coded.dictionary
        cdef vector[int64_t] wholes
        cdef vector[PyObject*] texts
        cdef code_t code
        self.numbering.to_codes(groups.data(), groups.size(), self.position)
        for code in groups:
            if code == MISSING_CODE:
                continue
            if dictionary.entries[code].form == WHOLE:
                wholes.push_back(dictionary.entries[code].word)
            else:
                texts.push_back(_text_of(dictionary, code))
        if n <= <Py_ssize_t>wholes.size():
            nth_element(wholes.begin(), wholes.begin() + (n - 1), wholes.end())
            return wholes[n - 1]
        n -= wholes.size()
        if n > <Py_ssize_t>texts.size():
            return None
        nth_element(texts.begin(), texts.begin() + (n - 1), texts.end(), _precedes)
        return <object>texts[n - 1]


cdef inline PyObject* _text_of(Dictionary dictionary, code_t code) noexcept:
    return PySequence_Fast_ITEMS(dictionary.objects)[code]


cdef inline cpp_bool _precedes(PyObject* one, PyObject* other) noexcept nogil:
    return PyUnicode_Compare(one, other) < 0
