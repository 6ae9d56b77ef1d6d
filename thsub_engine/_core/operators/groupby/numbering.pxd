cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.records cimport Members, group_t
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.buffer cimport Buffer


# The memory behind a `Members`.
cdef cppclass MemberLists:
    Buffer[group_t] groups
    vector[slot_t] slots


@cython.final
cdef class GroupNumbering:
    cdef list columns                   # a ByColumn for each column of `by`
    cdef CodeColumn shared              # the store's column whose codes are the numbers, or None
    cdef list dictionaries              # by column: codes the pair of the earlier columns' number and its own code
    cdef vector[vector[code_t]] spent   # by column: the references that `release` will give up

    cdef Members find(self, const slot_t* slots, Py_ssize_t count, bint arriving, MemberLists* lists) except *
    cdef Py_ssize_t extent(self) except -1
    cdef int release(self) except -1
    cdef int clear(self) except -1
    cdef int to_codes(self, group_t* groups, Py_ssize_t count, Py_ssize_t position) except -1
    cdef dict values_of(self, const group_t* groups, Py_ssize_t count)
