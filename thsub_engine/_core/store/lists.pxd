cimport cython
from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport Derived, RangeColumn, ValueColumn
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport trailing_zeros

cdef enum:
    SIGNATURE_BITS = 64


# What clauses and operators read of a CodeListColumn. It stays at one address, but its arrays move between steps.
#
# Most rows of tags have only codes under SIGNATURE_BITS. Such a row keeps just its signature, which saves 70 bytes.
cdef struct CodeLists:
    vector[code_t]* long_rows   # by slot: the codes of any other row; NULL until there is one
    const uint64_t* signatures  # by slot: the `code_bit` of each of the row's codes
    bint is_exact               # no code of a row or query has reached SIGNATURE_BITS, so each has a bit of its own


# A row's codes, distinct and rising. A missing value is the one code MISSING_CODE.
cdef struct RowCodes:
    const code_t* codes
    Py_ssize_t count
    uint64_t signature


# A number as the pair that conditions.pxd compares.
cdef struct ExactNumber:
    double value
    int32_t rest


cdef inline uint64_t code_bit(code_t code) noexcept nogil:
    return <uint64_t>1 << (code & (SIGNATURE_BITS - 1))


cdef inline RowCodes codes_of(const CodeLists* lists, slot_t slot, code_t* room) noexcept nogil:
    """Read a row's codes. They may be written to `room`, which holds SIGNATURE_BITS."""
    cdef uint64_t signature = lists.signatures[slot]
    if lists.long_rows != NULL and not lists.long_rows[slot].empty():
        return RowCodes(lists.long_rows[slot].data(), lists.long_rows[slot].size(), signature)
    return RowCodes(room, list_codes(signature, room), signature)


cdef inline Py_ssize_t list_codes(uint64_t signature, code_t* codes) noexcept nogil:
    """Write the codes of a row that keeps just its signature, and return how many there are."""
    cdef Py_ssize_t count = 0
    while signature:
        codes[count] = trailing_zeros(signature)
        count, signature = count + 1, signature & signature - 1
    return count


@cython.final
cdef class CodeListColumn(ValueColumn):
    cdef CodeLists lists
    cdef bint for_conditions
    cdef bint has_long_rows
    cdef Array[vector[code_t]] long_rows        # by slot; a row holds a reference to each code, from staging on
    cdef Array[uint64_t] signatures             # by slot
    cdef vector[vector[code_t]] staged_rows     # by row of the batch, up to its last long one
    cdef vector[uint64_t] staged_signatures     # by row of the batch
    cdef vector[code_t] unsorted                # of the row being staged
    cdef Cells element                          # the one being coded


@cython.final
cdef class NumberListColumn(Derived):
    cdef RangeColumn converter                  # stages the elements of all of a batch's cells
    cdef Array[vector[ExactNumber]] rows        # by slot; one NaN for a cell that is no list and cannot be compared
    cdef vector[vector[ExactNumber]] staged_rows


cdef object elements_of(cell, bint for_conditions)
