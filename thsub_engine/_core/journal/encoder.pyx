"""`RecordEncoder`: turns a tuple of tables and values into the bytes of one log record.

Ordinary values are written one by one, which takes a hundredth of the time that a checkpoint's encoding needs for one
row. Values that are deep, large or unknown go to that encoding, which stores shared parts once and sets the limits.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.journal.codes cimport (
    BYTES_CODE, DICT_CODE, FALSE_CODE, FLOAT_CODE, INT_CODE, LIST_CODE, MOST_DEPTH, NONE_CODE, OBJECT_CODE, PACKED_CODE,
    TABLE_CODE, TEXT_CODE, TRUE_CODE, TUPLE_CODE,
)
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.scalars cimport NO_TAG, NONE_TAG, OBJECT_TAG, as_word, dtype_of, zone_of
from thsub_engine._core.table.sparse cimport SparseCells, values_of
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.tuning cimport sized

from datetime import datetime

from thsub_engine._core.store.store import check_names

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef enum:
    # A list may take this much, and as much again for each of its values, before it is packed instead.
    BYTES_A_LIST = 1 << 16
    BYTES_A_VALUE = 256
    FIRST_ROOM = 256    # bytes
    LONGEST_COUNT = 10  # bytes

cdef frozenset PLAIN_TYPES = frozenset({str, int, float, bool, datetime})
cdef list type_names = [None] * NO_TAG  # by tag, once it has been met


@cython.final
@cython.internal
@cython.freelist(2)
cdef class Draft:
    """A record that is being written."""

    cdef vector[char] data  # longer than `size`, as a rule
    cdef size_t size
    cdef size_t limit       # past this size, the current list is packed instead
    cdef object split, pack


@cython.final
cdef class RecordEncoder:
    """`split(value)` gives an object's kind and parts, or raises ValueError.

    `pack(values, column, rows)` gives a list's bytes or raises. For a table's values, the last two say where they are.
    """

    cdef object split, pack

    def __init__(self, split, pack):
        self.split, self.pack = split, pack

    def encode(self, *fields):
        cdef Draft draft = Draft.__new__(Draft)
        draft.split, draft.pack = self.split, self.pack
        _put_count(draft, len(fields))
        for field in fields:
            if type(field) is Table:
                _put_table(draft, (<Table>field).rebased())
            elif type(field) is list:
                _put_list(draft, field, None, None)
            else:
                _put_field(draft, field)
        return PyBytes_FromStringAndSize(draft.data.data(), draft.size)


def plain_row(row, frozenset declared):
    """Return a copy of a dict whose fields are all kept and simple, so that it can be logged as it is; or else None."""
    if type(row) is not dict:
        return None
    for name, value in (<dict>row).items():
        if type(name) is not str or (declared is not None and name not in declared):
            return None
        if not (type(value) in PLAIN_TYPES or value is None):
            return None
    return (<dict>row).copy()


cdef inline char* _room(Draft draft, size_t count) except NULL:
    """Return where the next `count` bytes go, without adding them to the size."""
    if draft.size + count >= draft.data.size():
        draft.data.resize(max(draft.size + count + FIRST_ROOM, draft.size + draft.size // 2))
    return draft.data.data() + draft.size


cdef inline int _put_raw(Draft draft, const void* data, size_t count) except -1:
    if count:
        memcpy(_room(draft, count), data, count)
        draft.size += count
    return 0


cdef inline int _put_count(Draft draft, uint64_t count) except -1:
    """Write seven bits to a byte, lowest first. A code is a count of one byte."""
    cdef char* at = _room(draft, LONGEST_COUNT)
    while count >= 0x80:
        at[0] = <char>(count | 0x80)
        at, count = at + 1, count >> 7
    at[0] = <char>count
    draft.size = at + 1 - draft.data.data()
    return 0


cdef inline int _put_bytes(Draft draft, const void* data, size_t count) except -1:
    _put_count(draft, count)
    return _put_raw(draft, data, count)


cdef inline int _put_text(Draft draft, text) except -1:
    if PyUnicode_IS_ASCII(text):
        return _put_bytes(draft, PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))
    cdef bytes data = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass")
    return _put_bytes(draft, <const char*>data, len(data))


cdef int _put_field(Draft draft, value) except -1:
    """Write a field that is no table or list. If it must be packed, it goes in a list of one, as a tuple's items do."""
    cdef size_t start = draft.size
    draft.limit = <size_t>-1 if type(value) is str or type(value) is bytes else start + sized(BYTES_A_LIST, 40)
    if not _try_value(draft, value, 0):
        draft.size = start
        _put_packed(draft, draft.pack([value], None, None), True)
    return 0


cdef int _put_list(Draft draft, list values, name, column) except -1:
    """Write a list, which is a field or the objects of a column."""
    cdef size_t start = draft.size
    draft.limit = start + sized(BYTES_A_LIST, 40) + <size_t>sized(BYTES_A_VALUE, 4) * len(values)
    if not _try_value(draft, values, 0):
        draft.size = start
        _put_packed(draft, draft.pack(values, name, None if column is None else _rows_with_objects(column)), False)
    return 0


cdef int _put_packed(Draft draft, bytes data, bint is_single) except -1:
    _put_count(draft, PACKED_CODE)
    _put_count(draft, is_single)
    return _put_bytes(draft, <const char*>data, len(data))


cdef bint _try_value(Draft draft, value, int depth) except -1:
    """Write a value. Return False if it is too deep, too large or of an unknown type."""
    cdef int overflow
    cdef int64_t word
    if type(value) is str:
        _put_count(draft, TEXT_CODE)
        _put_text(draft, value)
    elif value is None or type(value) is bool:
        _put_count(draft, NONE_CODE if value is None else TRUE_CODE if value is True else FALSE_CODE)
    elif type(value) is float:
        word = as_word(<double>value)
        _put_count(draft, FLOAT_CODE)
        _put_raw(draft, &word, sizeof(word))
    elif type(value) is int:
        word = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return _try_object(draft, value, depth)
        _put_count(draft, INT_CODE)
        _put_count(draft, (<uint64_t>word << 1) ^ <uint64_t>(word >> 63))
    elif type(value) is bytes:
        _put_count(draft, BYTES_CODE)
        _put_bytes(draft, <const char*><bytes>value, len(<bytes>value))
    elif type(value) is list or type(value) is tuple:
        _put_count(draft, LIST_CODE if type(value) is list else TUPLE_CODE)
        return _try_parts(draft, value, depth)
    elif type(value) is dict:
        _put_count(draft, DICT_CODE)
        return _try_parts(draft, [part for pair in (<dict>value).items() for part in pair], depth)
    else:
        return _try_object(draft, value, depth)
    return draft.size <= draft.limit


cdef bint _try_object(Draft draft, value, int depth) except -1:
    try:
        kind, parts = draft.split(value)
    except ValueError:
        return False
    _put_count(draft, OBJECT_CODE)
    _put_text(draft, <str?>kind)
    return _try_parts(draft, parts, depth)


cdef bint _try_parts(Draft draft, parts, int depth) except -1:
    if depth == MOST_DEPTH:
        return False
    _put_count(draft, len(parts))
    for part in parts:
        if not _try_value(draft, part, depth + 1):
            return False
    return draft.size <= draft.limit


cdef int _put_table(Draft draft, Table table) except -1:
    cdef SparseCells sparse
    _put_count(draft, TABLE_CODE)
    _put_count(draft, table.size)
    _put_count(draft, len(table.cells))
    for name, column in table.cells.items():
        if not isinstance(name, str):
            check_names([name])
        _put_text(draft, name)
        if type(column) is SparseCells:
            sparse = column
            _put_count(draft, sparse.rows.size() + 1)
            _put_raw(draft, sparse.rows.data(), sparse.rows.size() * sizeof(slot_t))
        else:
            _put_count(draft, 0)
        _put_cells(draft, name, column)
    return 0


cdef int _put_cells(Draft draft, name, column) except -1:
    cdef Cells cells = values_of(column)
    if not cells.tags.empty() and cells.size:
        return _put_mixed_cells(draft, name, column)
    cdef uint8_t tag = cells.tag if cells.size and cells.tag != NO_TAG else NONE_TAG
    _put_count(draft, 1)
    _put_type(draft, tag)
    if tag == OBJECT_TAG:
        return _put_list(draft, cells.objects, name, column)
    return 0 if tag == NONE_TAG else _put_raw(draft, cells.words, cells.size * sizeof(int64_t))


cdef int _put_mixed_cells(Draft draft, name, column) except -1:
    """Write the types, each cell's choice among them, the words of the cells that have one, and then the objects."""
    cdef Cells cells = values_of(column)
    cdef vector[uint8_t] tags, choice_of  # the second is by tag, and counts from 1
    cdef Py_ssize_t i
    choice_of.resize(NO_TAG + 1)
    for i in range(cells.size):
        if not choice_of[cells.tags[i]]:
            tags.push_back(cells.tags[i])
            choice_of[cells.tags[i]] = tags.size()
    _put_count(draft, tags.size())
    for tag in tags:
        _put_type(draft, tag)
    if tags.size() > 1:
        choices = _room(draft, cells.size)
        for i in range(cells.size):
            choices[i] = choice_of[cells.tags[i]] - 1
        draft.size += cells.size
    for i in range(cells.size):
        if cells.tags[i] > OBJECT_TAG:
            _put_raw(draft, cells.words + i, sizeof(int64_t))
    if choice_of[OBJECT_TAG]:
        _put_list(draft, [cells.objects[i] for i in range(cells.size) if cells.tags[i] == OBJECT_TAG], name, column)
    return 0


cdef int _put_type(Draft draft, uint8_t tag) except -1:
    """Write a type as a checkpoint names it, with its zone after a space."""
    if type_names[tag] is None:
        name = "null" if tag == NONE_TAG else dtype_of(tag).name
        type_names[tag] = name if zone_of(tag) is None else f"{name} {zone_of(tag)}"
    return _put_text(draft, type_names[tag])


cdef list _rows_with_objects(column):
    cdef Cells cells = values_of(column)
    cdef Py_ssize_t i
    return [
        i if cells is column else (<SparseCells>column).rows[i]
        for i in range(cells.size)
        if cells.tags.empty() or cells.tags[i] == OBJECT_TAG
    ]
