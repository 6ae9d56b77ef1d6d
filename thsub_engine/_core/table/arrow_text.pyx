"""Turns Arrow's text into Python strings, straight from its buffers. Cells that repeat a value share its string.

It makes `evaluate` 1.4 times as fast, for a `Match` that takes 7% of a million rows with two columns of text.
"""

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_New
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from thsub_engine._core.util.platform cimport prefetch

cdef enum:
    AHEAD = 24          # rows by which a scattered read prefetches
    CACHE_BITS = 10
    TRIAL_ROWS = 2048   # after these, the cache stays on only while a quarter of all rows were found in it
    LAST_ASCII = 127


cdef struct RecentText:
    const uint8_t* start    # NULL if the entry is empty
    Py_ssize_t size
    Py_ssize_t row


def texts_of(chunked, const int64_t[::1] positions=None):
    """Convert a chunked array of type `string` or `large_string`, or some of its rows, to a list. A null is None."""
    if positions is not None and (chunked.num_chunks != 1 or len(positions) == 0):
        chunked, positions = chunked.take(np.asarray(positions)), None
    cdef TextReader reader = TextReader(len(chunked if positions is None else positions))
    chunks = chunked.chunks  # keeps alive what the cache points into
    for chunk in chunks:
        if len(chunk):
            reader.read(chunk, <const int64_t*>NULL if positions is None else &positions[0])
    return reader.texts


@cython.final
@cython.internal
cdef class TextReader:
    cdef list texts
    cdef Py_ssize_t row, repeats
    cdef RecentText recent[1 << CACHE_BITS]
    cdef const uint8_t* offsets     # the chunk's
    cdef bint is_large              # they have 64 bits

    def __init__(self, Py_ssize_t size):
        self.texts = [None] * size

    cdef int read(self, chunk, const int64_t* positions) except -1:
        """Convert a chunk's rows at these positions, or all of them if that is NULL."""
        cdef const uint8_t[::1] valid, offsets, data
        cdef Py_ssize_t i, at, start, stop, first = chunk.offset, size = len(chunk)
        cdef Py_ssize_t count = size if positions == NULL else len(self.texts)
        cdef bint has_nulls = chunk.null_count
        valid, offsets, data = [memoryview(buffer or b"\0").cast("B") for buffer in chunk.buffers()]
        self.offsets, self.is_large = &offsets[0], str(chunk.type) == "large_string"
        for i in range(0 if positions == NULL else count):
            if not 0 <= positions[i] < size:
                raise IndexError(f"a position is outside this array's {size} rows")
        for i in range(count):
            if positions != NULL and i + 2 * AHEAD < count:
                prefetch(self.offsets + ((first + positions[i + 2 * AHEAD]) << (2 + self.is_large)))
                prefetch(&data[0] + self._offset(first + positions[i + AHEAD]))
            at = first + (i if positions == NULL else positions[i])
            if not has_nulls or valid[at // 8] >> (at % 8) & 1:
                start, stop = self._offset(at), self._offset(at + 1)
                if not 0 <= start <= stop <= data.shape[0]:
                    raise ValueError("an Arrow array's offsets lie outside its text")
                self.texts[self.row] = self._text(&data[0] + start, stop - start)
            self.row += 1
        return 0

    cdef inline int64_t _offset(self, Py_ssize_t at) noexcept:
        return (<const int64_t*>self.offsets)[at] if self.is_large else (<const int32_t*>self.offsets)[at]

    cdef inline object _text(self, const uint8_t* start, Py_ssize_t size):
        if self.row > TRIAL_ROWS and 4 * self.repeats < self.row:
            return _decoded(start, size)
        cdef RecentText* recent = &self.recent[_hash(start, size) >> (64 - CACHE_BITS)]
        if recent.start != NULL and recent.size == size and _are_equal(recent.start, start, size):
            self.repeats += 1
            return self.texts[recent.row]
        recent[0] = RecentText(start, size, self.row)
        return _decoded(start, size)


cdef inline uint64_t _ends(const uint8_t* start, Py_ssize_t size) noexcept:
    """A text's first and last four bytes. With its size, they are all of a text of up to eight."""
    cdef uint32_t head = start[0] if size else 0, tail = start[size - 1] << 8 | start[size // 2] if size else 0
    if size >= 4:
        memcpy(&head, start, 4)
        memcpy(&tail, start + size - 4, 4)
    return <uint64_t>head << 32 | tail


cdef inline uint64_t _hash(const uint8_t* start, Py_ssize_t size) noexcept:
    return (_ends(start, size) + size) * 0x9E3779B97F4A7C15ULL  # Fibonacci hashing


cdef inline bint _are_equal(const uint8_t* one, const uint8_t* other, Py_ssize_t size) noexcept:
    return _ends(one, size) == _ends(other, size) if size <= 8 else memcmp(one, other, size) == 0


cdef inline bint _is_ascii(const uint8_t* start, Py_ssize_t size) noexcept:
    cdef uint64_t word, bits = 0
    cdef Py_ssize_t at = 0
    while at + 8 < size:
        memcpy(&word, start + at, 8)
        bits, at = bits | word, at + 8
    at = max(size - 8, 0)
    return (bits | _ends(start + at, size - at)) & 0x8080808080808080ULL == 0


cdef inline object _decoded(const uint8_t* start, Py_ssize_t size):
    if size < 2 or not _is_ascii(start, size):  # Python keeps one string for each of the shortest
        return PyUnicode_DecodeUTF8(<const char*>start, size, NULL)
    text = PyUnicode_New(size, LAST_ASCII)
    memcpy(PyUnicode_DATA(text), start, size)
    return text
