cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.column cimport Cells
from thsub_engine._core.vocabulary cimport code_t

cdef enum:
    UNKNOWN_CODE = -2   # what a look-up gives for a value that has no code


cdef enum Form:
    WHOLE
    FRACTIONAL  # the word is the float's bits
    HASHED      # the word is the object's hash


cdef struct Bucket:
    int64_t word
    code_t code     # MISSING_CODE if the bucket is empty
    int32_t form


cdef struct Entry:
    int64_t word
    uint32_t references


@cython.final
cdef class Codebook:
    cdef vector[Bucket] buckets     # open addressing with linear probing, at most half full
    cdef int shift                  # a hash's top bits choose its bucket
    cdef vector[Entry] entries      # by code
    cdef list objects               # by code, as far as the last that is HASHED
    cdef vector[code_t] unused

    cdef code_t code_of(self, Form form, int64_t word, value, bint acquire) except -1
    cdef code_t code_of_cell(self, Cells cells, Py_ssize_t i, bint acquire) except -1
    cdef int release(self, code_t code) except -1
