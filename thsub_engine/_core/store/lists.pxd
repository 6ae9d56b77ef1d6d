cimport cython
from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport Derived, RangeColumn, ValueColumn
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport code_t
from thsub_engine._core.util.array cimport Array

cdef enum:
    SIGNATURE_BITS = 64


# What clauses and operators read of a CodeListColumn. It stays at one address, but its arrays move between steps.
cdef struct CodeLists:
    vector[code_t]* rows        # by slot: distinct and rising; a missing value is the one code MISSING_CODE
    const uint64_t* signatures  # by slot: the `code_bit` of each of those codes
    bint is_exact               # no code of a row or query has reached SIGNATURE_BITS, so each has a bit of its own


# A number as the pair that conditions.pxd compares.
cdef struct ExactNumber:
    double value
    int32_t rest


cdef inline uint64_t code_bit(code_t code) noexcept nogil:
    return <uint64_t>1 << (code & (SIGNATURE_BITS - 1))


@cython.final
cdef class CodeListColumn(ValueColumn):
    cdef CodeLists lists
    cdef bint for_conditions
    cdef Array[vector[code_t]] rows             # by slot; each code holds a reference, as in the next two
    cdef vector[vector[code_t]] staged_rows     # by row of the batch; `commit` leaves them empty
    cdef vector[code_t] unsorted                # of the row being staged
    cdef Array[uint64_t] signatures             # by slot
    cdef Cells element                          # the one being coded


@cython.final
cdef class NumberListColumn(Derived):
    cdef RangeColumn converter                  # stages the elements of all of a batch's cells
    cdef Array[vector[ExactNumber]] rows        # by slot; one NaN for a cell that is no list and cannot be compared
    cdef vector[vector[ExactNumber]] staged_rows


cdef object elements_of(cell, bint for_conditions)
