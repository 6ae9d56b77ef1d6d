"""`RecordDecoder`: reads what `RecordEncoder` wrote. Any other bytes give records or an error, and never a crash."""

import numpy as np

from thsub_engine._core import limits

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_GET_LENGTH
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from thsub_engine._core.journal.codes cimport (
    BYTES_CODE, DICT_CODE, FALSE_CODE, FLOAT_CODE, INT_CODE, LIST_CODE, MOST_DEPTH, NONE_CODE, OBJECT_CODE, PACKED_CODE,
    TABLE_CODE, TEXT_CODE, TRUE_CODE, TUPLE_CODE,
)
from thsub_engine._core.table.column cimport Cells, family_bits, new_cells, read_cell, word_cells
from thsub_engine._core.table.scalars cimport MISSING, NO_TAG, NONE_TAG, OBJECT_TAG, TEXT, Reading, as_real, tag_for
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport slot_t

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    RECENT_TEXTS = 1 << 12  # remembered, so that the rows with one name or category share an object for it
    SHORT_TEXT = 32         # bytes

# A name must be one of these before NumPy parses it, since it accepts unsafe ones.
cdef frozenset WORD_TYPES = frozenset(
    [np.dtype(code).name for code in "?bBhHiIqQefd"]
    + [f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in "W D h m s ms us ns".split()]
)


@cython.final
cdef class RecordDecoder:
    """`join(kind, parts)` and `unpack(data)` are the reverses of the encoder's two functions."""

    cdef object join, unpack
    cdef list recent_texts
    cdef dict tags          # by the name of a type
    cdef const uint8_t* at  # the next byte
    cdef size_t left

    def __init__(self, join, unpack):
        self.join, self.unpack, self.recent_texts = join, unpack, [""] * RECENT_TEXTS
        self.tags = {"null": NONE_TAG, "object": OBJECT_TAG}

    def decode(self, const uint8_t[::1] data not None):
        """Return the records in these bytes, each as a list of fields."""
        cdef list records = []
        if data.shape[0]:
            self.at, self.left = &data[0], data.shape[0]
            while self.left:
                records.append([_field(self) for _ in range(_length(self))])
        return records


cdef inline const uint8_t* _raw(RecordDecoder decoder, uint64_t count) except NULL:
    if count > decoder.left:
        raise ValueError("a record is cut short")
    decoder.at, decoder.left = decoder.at + count, decoder.left - count
    return decoder.at - count


cdef inline uint64_t _count(RecordDecoder decoder) except? 0:
    cdef uint64_t count = 0
    cdef uint8_t byte
    cdef int shift
    for shift in range(0, 64, 7):
        byte = _raw(decoder, 1)[0]
        count |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return count
    raise ValueError("a number is too long")


cdef inline Py_ssize_t _length(RecordDecoder decoder) except -1:
    """Read a number of things that follow, each of which takes a byte or more."""
    cdef uint64_t count = _count(decoder)
    if count > decoder.left:
        raise ValueError("a record is cut short")
    return count


cdef inline int64_t _word(RecordDecoder decoder) except? -1:
    cdef int64_t word
    memcpy(&word, _raw(decoder, sizeof(word)), sizeof(word))
    return word


cdef bytes _bytes(RecordDecoder decoder):
    cdef Py_ssize_t length = _length(decoder)
    return PyBytes_FromStringAndSize(<const char*>_raw(decoder, length), length)


cdef object _text(RecordDecoder decoder):
    cdef Py_ssize_t i, length = _length(decoder)
    cdef const uint8_t* data = _raw(decoder, length)
    cdef uint32_t place = 0
    if length > SHORT_TEXT:
        return PyUnicode_DecodeUTF8(<const char*>data, length, "surrogatepass")
    for i in range(length):
        place = place * 31 + data[i]
    text = decoder.recent_texts[place % RECENT_TEXTS]
    cdef bint has_length = PyUnicode_IS_ASCII(text) and PyUnicode_GET_LENGTH(text) == length
    if not has_length or memcmp(PyUnicode_DATA(text), data, length):
        text = PyUnicode_DecodeUTF8(<const char*>data, length, "surrogatepass")
        decoder.recent_texts[place % RECENT_TEXTS] = text
    return text


cdef object _field(RecordDecoder decoder):
    cdef uint8_t code = _raw(decoder, 1)[0]
    if code == TABLE_CODE:
        return _table(decoder)
    return _packed(decoder) if code == PACKED_CODE else _value(decoder, code, 0)


cdef object _packed(RecordDecoder decoder):
    cdef bint is_single = _count(decoder) != 0
    values = decoder.unpack(_bytes(decoder))
    if is_single:
        (values,) = values
    return values


cdef object _value(RecordDecoder decoder, uint8_t code, int depth):
    cdef uint64_t count
    if code == TEXT_CODE:
        return _text(decoder)
    if code == NONE_CODE:
        return None
    if code == FALSE_CODE or code == TRUE_CODE:
        return code == TRUE_CODE
    if code == INT_CODE:
        count = _count(decoder)
        return <int64_t>((count >> 1) ^ (0 - (count & 1)))
    if code == FLOAT_CODE:
        return as_real(_word(decoder))
    if code == BYTES_CODE:
        return _bytes(decoder)
    if code == LIST_CODE:
        return _parts(decoder, depth)
    if code == TUPLE_CODE:
        return tuple(_parts(decoder, depth))
    if code == DICT_CODE:
        return _paired(_parts(decoder, depth))
    if code == OBJECT_CODE:
        kind = _text(decoder)
        return decoder.join(kind, _parts(decoder, depth))
    raise ValueError("a value has an unknown code")


cdef list _parts(RecordDecoder decoder, int depth):
    if depth == MOST_DEPTH:
        raise ValueError("values are nested too deeply")
    return [_value(decoder, _raw(decoder, 1)[0], depth + 1) for _ in range(_length(decoder))]


cdef dict _paired(list parts):
    cdef Py_ssize_t i
    if len(parts) % 2:
        raise ValueError("a key has no value")
    return {parts[i]: parts[i + 1] for i in range(0, len(parts), 2)}


cdef Table _table(RecordDecoder decoder):
    cdef uint64_t size = _count(decoder), listed
    cdef dict columns = {}
    if size > <uint64_t>limits.MAX_ROWS:
        raise ValueError("a table has too many rows")
    for _ in range(_length(decoder)):
        name, listed = _text(decoder), _count(decoder)
        columns[name] = _sparse(decoder, listed - 1, size) if listed else _cells(decoder, size)
    return new_table(columns, 0, size)


cdef SparseCells _sparse(RecordDecoder decoder, uint64_t count, uint64_t size):
    cdef SparseCells sparse = new_sparse(None)
    cdef slot_t row, last = -1
    for _ in range(count):
        memcpy(&row, _raw(decoder, sizeof(row)), sizeof(row))
        if not last < row < <int64_t>size:
            raise ValueError("the rows that have a field are not listed in order")
        sparse.rows.push_back(row)
        last = row
    sparse.values = _cells(decoder, count)
    return sparse


cdef Cells _cells(RecordDecoder decoder, Py_ssize_t size):
    cdef vector[uint8_t] types
    cdef Cells cells
    for _ in range(_length(decoder)):
        types.push_back(_tag(decoder))
    if types.size() != 1:
        return _mixed_cells(decoder, size, types)
    if types[0] > OBJECT_TAG:
        return _word_cells(decoder, size, types[0])
    if types[0] == OBJECT_TAG:
        return _object_cells(_objects(decoder, size))
    cells = new_cells()
    cells.pad(size)
    return cells


cdef Cells _word_cells(RecordDecoder decoder, Py_ssize_t size, uint8_t tag):
    cdef const uint8_t* words = _raw(decoder, size * sizeof(int64_t))
    cdef Cells cells = word_cells(tag, size)
    cdef Py_ssize_t i
    memcpy(cells.words, words, size * sizeof(int64_t))
    for i in range(size):
        if _note_family(cells, i):
            break
    return cells


cdef Cells _object_cells(list values):
    cdef Cells cells = new_cells()
    if values and all([type(value) is str for value in values]):
        cells.objects, cells.tag, cells.size, cells.families = values, OBJECT_TAG, len(values), 1 << TEXT
    else:
        for value in values:
            cells.append(value)
    return cells


cdef Cells _mixed_cells(RecordDecoder decoder, Py_ssize_t size, vector[uint8_t]& types):
    cdef const uint8_t* choices = _raw(decoder, size)
    cdef Py_ssize_t i, word_count = 0, object_count = 0
    cdef int64_t word
    cdef Cells cells = new_cells()
    for i in range(size):
        if choices[i] >= types.size():
            raise ValueError("a cell has no type")
        word_count += types[choices[i]] > OBJECT_TAG
        object_count += types[choices[i]] == OBJECT_TAG
    cdef const uint8_t* words = _raw(decoder, word_count * sizeof(word))
    objects = iter(_objects(decoder, object_count) if object_count else ())
    for i in range(size):
        if types[choices[i]] > OBJECT_TAG:
            memcpy(&word, words, sizeof(word))
            words += sizeof(word)
            cells.append_word(types[choices[i]], word)
            _note_family(cells, i)
        else:
            cells.append(next(objects) if types[choices[i]] == OBJECT_TAG else None)
    return cells


cdef list _objects(RecordDecoder decoder, Py_ssize_t count):
    cdef uint8_t code = _raw(decoder, 1)[0]
    values = _packed(decoder) if code == PACKED_CODE else _value(decoder, code, 0)
    if type(values) is not list or len(values) != count:
        raise ValueError("a column has the wrong number of objects")
    return values


cdef inline bint _note_family(Cells cells, Py_ssize_t i) except -1:
    """Add a cell's family to its column's, and return whether it has a value."""
    cdef Reading reading
    read_cell(cells, i, &reading)
    cells.families |= family_bits(cells, i, reading.family)
    return reading.family != MISSING


cdef uint8_t _tag(RecordDecoder decoder) except NO_TAG:
    described = _text(decoder)
    if (tag := decoder.tags.get(described)) is None:
        name, _, zone = described.partition(" ")
        if name not in WORD_TYPES or (tag := tag_for(np.dtype(name), zone or None)) == OBJECT_TAG:
            raise ValueError(f"a column cannot be of type {described!r:.80}")
        decoder.tags[described] = tag
    return tag
