cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from thsub_engine._core.store.code_table cimport CodeTable
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.array cimport Array

cdef enum:
    UNKNOWN_CODE = -2   # what a look-up gives for a value that has no code


# How a value is kept in a 64-bit word.
cdef enum Form:
    WHOLE       # the word is the number
    FRACTIONAL  # the word is the float's bits
    HASHED      # the word is the object's hash


cdef struct CodeEntry:
    int64_t word
    uint32_t references     # rows and queries that hold the code
    int32_t form            # a Form


@cython.final
cdef class Dictionary:
    cdef CodeTable table
    cdef Array[CodeEntry] entries   # by code
    cdef list objects               # by code, as far as the last that is HASHED
    cdef bint had_non_text          # some object has not been a plain `str`
    cdef Array[code_t] unused       # codes that have been released

    cdef code_t code_of(self, Form form, int64_t word, value, bint acquire) except -1
    cdef code_t code_of_cell(self, Cells cells, Py_ssize_t i, bint acquire) except -1
    cdef code_t likely_code(self, Cells cells) except -1
    cdef int acquire_words(self, const int64_t* words, Py_ssize_t count, code_t* codes) except -1
    cdef int acquire_objects(self, Cells cells, Py_ssize_t count, code_t* codes) except -1
    cdef int release_all(self, const code_t* codes, const slot_t* slots, Py_ssize_t count) except -1
    cdef int release(self, code_t code) except -1
