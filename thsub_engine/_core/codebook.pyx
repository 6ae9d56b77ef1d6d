"""Reference-counted codes for the values of a key, group or category. Values compare as in Python."""

cimport cython
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.column cimport Cells, read_cell, tag_at, value_at
from thsub_engine._core.scalars cimport (
    DURATION,
    INSTANT,
    INT_TAG,
    INTEGER,
    MISSING,
    OBJECT_TAG,
    REAL,
    UNHASHABLE,
    Reading,
    as_word,
)
from thsub_engine._core.vocabulary cimport MISSING_CODE, code_t

cdef object A_TIME = object()
cdef object AN_UNHASHABLE = object()


@cython.final
cdef class Codebook:
    def __cinit__(self):
        self.buckets.resize(8)
        self.shift = 61
        self.entries.resize(1)
        self.objects = []

    def __len__(self):
        return self.entries.size() - self.unused.size() - 1

    cdef code_t code_of(self, Form form, int64_t word, value, bint acquire) except -1:
        """With `acquire`, the value gets a code if it has none, and the caller must release it."""
        cdef size_t mask = self.buckets.size() - 1, at = _home(self, word)
        cdef Bucket* bucket = &self.buckets[at]
        while bucket.code != MISSING_CODE:
            if bucket.word == word and bucket.form == form:
                if form != HASHED or PyObject_RichCompareBool(self.objects[bucket.code], value, Py_EQ):
                    self.entries[bucket.code].references += acquire
                    return bucket.code
            at = (at + 1) & mask
            bucket = &self.buckets[at]
        return _add(self, form, word, value) if acquire else UNKNOWN_CODE

    cdef code_t code_of_cell(self, Cells cells, Py_ssize_t i, bint acquire) except -1:
        cdef Reading reading
        if tag_at(cells, i) == INT_TAG:
            return self.code_of(WHOLE, cells.words[i], None, acquire)
        if tag_at(cells, i) == OBJECT_TAG and type(cells.objects[i]) is str:
            return self.code_of(HASHED, hash(cells.objects[i]), cells.objects[i], acquire)
        read_cell(cells, i, &reading)
        if reading.family == MISSING:
            return MISSING_CODE
        if reading.family == INTEGER and reading.whole == <int64_t>reading.whole:
            return self.code_of(WHOLE, <int64_t>reading.whole, None, acquire)
        if reading.family == REAL and -2.0**63 <= reading.real < 2.0**63:
            if reading.real == <double><int64_t>reading.real:
                return self.code_of(WHOLE, <int64_t>reading.real, None, acquire)
            return self.code_of(FRACTIONAL, as_word(reading.real), None, acquire)
        if INSTANT <= reading.family <= DURATION:
            value = A_TIME, <int>reading.family, reading.whole
        else:
            value = AN_UNHASHABLE if reading.family == UNHASHABLE else value_at(cells, i)
        return self.code_of(HASHED, hash(value), value, acquire)

    cdef int release(self, code_t code) except -1:
        if code == MISSING_CODE:
            return 0
        self.entries[code].references -= 1
        if self.entries[code].references == 0:
            _vacate(self, code)
            self.unused.push_back(code)
            if code < len(self.objects):
                self.objects[code] = None
        return 0


cdef inline size_t _home(Codebook book, int64_t word) noexcept:
    cdef uint64_t mixed = <uint64_t>word * 0x9E3779B97F4A7C15ULL
    return ((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> book.shift


cdef inline void _place(Codebook book, Bucket bucket) noexcept:
    cdef size_t at = _home(book, bucket.word)
    while book.buckets[at].code != MISSING_CODE:
        at = (at + 1) & (book.buckets.size() - 1)
    book.buckets[at] = bucket


cdef int _double(Codebook book) except -1:
    cdef vector[Bucket] old
    old.resize(2 * book.buckets.size())
    book.unused.reserve(book.buckets.size())  # so that `release` never allocates
    old.swap(book.buckets)
    book.shift -= 1
    for bucket in old:
        if bucket.code != MISSING_CODE:
            _place(book, bucket)
    return 0


cdef code_t _add(Codebook book, Form form, int64_t word, value) except -1:
    if book.unused.empty():
        if 2 * book.entries.size() > book.buckets.size():
            _double(book)
        book.entries.push_back(Entry(0, 0))
        book.unused.push_back(book.entries.size() - 1)
    cdef code_t code = book.unused.back()
    if form == HASHED:
        while len(book.objects) <= code:
            book.objects.append(None)
        book.objects[code] = value
    book.unused.pop_back()
    book.entries[code] = Entry(word, 1)
    _place(book, Bucket(word, code, form))
    return code


cdef void _vacate(Codebook book, code_t code) noexcept:
    """Empty the code's bucket, and move later ones back so that no probe stops short."""
    cdef size_t mask = book.buckets.size() - 1, hole = _home(book, book.entries[code].word), at
    while book.buckets[hole].code != code:
        hole = (hole + 1) & mask
    at = (hole + 1) & mask
    while book.buckets[at].code != MISSING_CODE:
        if (at - _home(book, book.buckets[at].word)) & mask >= (at - hole) & mask:
            book.buckets[hole] = book.buckets[at]
            hole = at
        at = (at + 1) & mask
    book.buckets[hole].code = MISSING_CODE
