"""Converts between `Cells` and NumPy arrays."""

from collections.abc import Sized

import numpy as np

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_New
from cpython.ref cimport Py_INCREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcpy

from thsub_engine._core.table.column cimport (
    Cells, family_bits, new_cells, prefetch_elements, read_cell, tag_at, text_cells, value_at, word_cells,
)
from thsub_engine._core.table.examples cimport widened
from thsub_engine._core.table.scalars cimport (
    BOOL_TAG,
    FLOAT_TAG,
    INT_TAG,
    INTEGER,
    MISSING,
    NO_TAG,
    NONE_TAG,
    OBJECT_TAG,
    REAL,
    TEXT,
    Reading,
    as_real,
    box,
    dtype_of,
    kinds,
    tag_for,
    wide,
    zone_of,
)
from thsub_engine._core.util.platform cimport AHEAD, FAR_AHEAD, is_position, prefetch

cnp.import_array()

cdef int64_t NO_WORDS  # what an empty array points to


@cython.final
cdef class FrameColumn:
    """A column of a data frame: its values as an array or a list, with what NumPy cannot say of them.

    `nulls` is a mask, and `zone` that of date-times given in UTC. For `frame_type` and `example`, see `Cells`.
    """

    cdef readonly object values, nulls, zone, frame_type, example

    def __init__(self, values, nulls=None, zone=None, frame_type=None, example=None):
        self.values, self.nulls, self.zone, self.frame_type, self.example = values, nulls, zone, frame_type, example


def is_known_zone(str zone not None, str unit not None):
    """Whether a `FrameColumn` can stand for date-times in this zone."""
    return tag_for(np.dtype(f"datetime64[{unit}]"), zone) != OBJECT_TAG


cdef Cells cells_of(column, bint borrow):
    """Convert a 1-D array, a `FrameColumn` or any iterable. With `borrow`, the cells may share the array's memory."""
    if type(column) is cnp.ndarray:
        return _from_array(column, None, borrow)
    if isinstance(column, cnp.ndarray):
        nulls = np.ma.getmaskarray(column) if hasattr(column, "mask") and column.dtype.names is None else None
        column = FrameColumn(np.asarray(column), nulls)
    if not isinstance(column, FrameColumn):
        return _from_values(column)
    cdef FrameColumn given = column
    cdef Cells cells
    if isinstance(given.values, list):
        cells = _from_list(given.values)
    else:
        cells = _from_array(given.values, given.zone, borrow and given.nulls is None)
    if given.nulls is not None:
        _set_nulls(cells, given.nulls)
    cells.frame_type = given.frame_type
    if cells.example is None:
        cells.example = given.example
    return cells


cdef Cells _from_values(values):
    cdef Cells cells = new_cells()
    cdef bint has_length = type(values) is list or isinstance(values, Sized)
    cdef Py_ssize_t most = len(values) if has_length else limits.MAX_ITERATOR_ROWS
    for value in values:
        if cells.size == most:
            raise limits.iterator_too_long()
        cells.append(value)
    return cells


cdef Cells _from_list(list values):
    """Convert a list that nothing will change. If it is all text, the cells keep it."""
    cdef PyObject** items = PySequence_Fast_ITEMS(values)
    cdef Py_ssize_t i
    for i in range(len(values)):
        if type(<object>items[i]) is not str:
            return _from_values(values)
    return text_cells(values) if values else new_cells()


cdef Cells _from_objects(cnp.ndarray array):
    """Convert an array of objects. If it is all text, one prefetching pass lists it, which gains over 50%."""
    cdef Py_ssize_t i, size = cnp.PyArray_DIM(array, 0), stride = cnp.PyArray_STRIDE(array, 0)
    cdef char* first = <char*>cnp.PyArray_DATA(array)
    cdef PyObject* value
    if size == 0 or not cnp.PyArray_ISALIGNED(array):
        return _from_values(array.tolist())
    cdef list texts = PyList_New(size)
    cdef PyObject** items = PySequence_Fast_ITEMS(texts)
    for i in range(size):
        if i + FAR_AHEAD < size:
            prefetch((<PyObject**>(first + (i + FAR_AHEAD) * stride))[0])
        value = (<PyObject**>(first + i * stride))[0]
        if value == NULL or type(<object>value) is not str:
            texts = None
            return _from_any_objects(array)
        Py_INCREF(<object>value)
        items[i] = value
    return text_cells(texts)


cdef Cells _from_any_objects(cnp.ndarray array):
    cdef Cells cells = new_cells()
    cdef Py_ssize_t i, size = cnp.PyArray_DIM(array, 0)
    for i in range(-2 * AHEAD, size):
        if i + 2 * AHEAD < size:
            prefetch(_object_at(array, i + 2 * AHEAD))
        if is_position(i + AHEAD, size):
            prefetch_elements(_object_at(array, i + AHEAD))
        if i >= 0:
            value = <object>_object_at(array, i)
            cells.append(value)
    return cells


cdef inline PyObject* _object_at(cnp.ndarray array, Py_ssize_t i) noexcept:
    cdef PyObject* value = (<PyObject**>cnp.PyArray_GETPTR1(array, i))[0]
    return <PyObject*>None if value == NULL else value


cdef Cells _from_array(cnp.ndarray array, zone, bint borrow):
    cdef int number = cnp.PyArray_TYPE(array), tag
    if cnp.PyArray_NDIM(array) == 0:
        raise InputError(f"a column is the single value {short_repr(array)}; give one row to push_one(), or in a list")
    if cnp.PyArray_NDIM(array) > 1:
        return _from_values(np.array(array))
    if cnp.PyArray_ISCARRAY_RO(array) and (number == cnp.NPY_FLOAT64 or number == cnp.NPY_INT64):
        return _from_words(array, FLOAT_TAG if number == cnp.NPY_FLOAT64 else INT_TAG, borrow)
    if number == cnp.NPY_OBJECT:
        return _from_objects(array)
    native = array.dtype.newbyteorder("=") if array.dtype.byteorder in "<>" else array.dtype
    tag = tag_for(native, zone)
    if tag == OBJECT_TAG or (native == np.uint64 and len(array) and array.max() > INT64_MAX):
        return _from_values(array if native.kind in "Mm" else array.tolist())
    wanted = native if kinds[tag].nanoseconds else np.float64 if kinds[tag].family == REAL else np.int64
    return _from_words(np.require(array, wanted, ["C", "A"]), tag, borrow)


cdef Cells _from_words(cnp.ndarray array, uint8_t tag, bint borrow):
    cdef Py_ssize_t size = cnp.PyArray_DIM(array, 0)
    cdef Cells cells
    if borrow:
        cells = new_cells()
        cells.words, cells.lender, cells.tag, cells.size = <int64_t*>cnp.PyArray_DATA(array), array, tag, size
    else:
        cells = word_cells(tag, size)
        memcpy(cells.words, cnp.PyArray_DATA(array), 8 * size)
    _note_families(cells, False)
    return cells


cdef int _note_families(Cells cells, bint all_cells) except -1:
    """Set `families`. Unless `all_cells`, the first value that is present stands for the rest."""
    cdef Py_ssize_t i
    cdef Reading reading
    cells.families = 0
    for i in range(cells.size):
        read_cell(cells, i, &reading)
        if reading.family != MISSING:
            cells.families |= family_bits(cells, i, reading.family)
            if not all_cells:
                break
    return 0


cdef int _set_nulls(Cells cells, nulls) except -1:
    cdef const int64_t[::1] rows = np.flatnonzero(nulls)
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        cells.put(rows[i], NONE_TAG, 0)
    return _note_families(cells, cells.objects is not None)


cdef uint8_t _common_tag(Cells cells, Py_ssize_t start, Py_ssize_t stop) noexcept:
    """Return the tag that all these cells have, or NO_TAG if they differ."""
    cdef Py_ssize_t i
    cdef bint same = True
    if cells.tags.empty():
        return NONE_TAG if cells.tag == NO_TAG else cells.tag
    if start == stop:
        return cells.tag
    for i in range(start, stop):
        same &= cells.tags[i] == cells.tags[start]
    return cells.tags[start] if same else NO_TAG


cdef object array_of(Cells cells, Py_ssize_t start, Py_ssize_t stop):
    """Return a read-only array, of objects where no dtype holds every value exactly."""
    cdef uint8_t tag = _common_tag(cells, start, stop)
    cdef cnp.ndarray array
    if tag == FLOAT_TAG or tag == INT_TAG:
        return _view(cells, start, stop, cnp.NPY_FLOAT64 if tag == FLOAT_TAG else cnp.NPY_INT64)
    if tag == OBJECT_TAG:
        return _view(cells, start, stop, cnp.NPY_OBJECT)
    if tag == NO_TAG:
        array = _mixed(cells, start, stop)
    elif tag == NONE_TAG or zone_of(tag) is not None:
        array = _objects(cells, start, stop)
    elif kinds[tag].nanoseconds:
        array = _view(cells, start, stop, cnp.NPY_INT64).view(dtype_of(tag))
    else:
        array = _view(cells, start, stop, cnp.NPY_FLOAT64 if kinds[tag].family == REAL else cnp.NPY_INT64)
        array = array.astype(dtype_of(tag))
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef cnp.ndarray _view(Cells cells, Py_ssize_t start, Py_ssize_t stop, int number):
    """View the words, or the list of objects, as an array. A table's cells never change, so neither moves."""
    cdef cnp.npy_intp size = stop - start
    cdef void* first = &NO_WORDS
    if size and number == cnp.NPY_OBJECT:
        first = PySequence_Fast_ITEMS(cells.objects) + start
    elif size:
        first = cells.words + start
    cdef cnp.ndarray array = <cnp.ndarray>cnp.PyArray_SimpleNewFromData(1, &size, number, first)
    cnp.set_array_base(array, cells)
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef cnp.ndarray _objects(Cells cells, Py_ssize_t start, Py_ssize_t stop):
    cdef cnp.npy_intp i, size = stop - start
    cdef cnp.ndarray array = cnp.PyArray_SimpleNew(1, &size, cnp.NPY_OBJECT)  # filled with NULL
    cdef PyObject** items = <PyObject**>cnp.PyArray_DATA(array)
    for i in range(size):
        value = value_at(cells, start + i)
        Py_INCREF(value)
        items[i] = <PyObject*>value
    return array


cdef cnp.ndarray _mixed(Cells cells, Py_ssize_t start, Py_ssize_t stop):
    """Convert cells of several tags: to int64 or float64 if they are all numbers that it holds, or else to objects."""
    cdef Py_ssize_t i
    cdef bint any_real = False, exact = True
    cdef uint8_t tag
    for i in range(start, stop):
        tag = cells.tags[i]
        if kinds[tag].family == REAL:
            any_real = True
        elif kinds[tag].family == INTEGER and tag != BOOL_TAG:
            exact &= <wide><double>cells.words[i] == cells.words[i]
        else:
            return _objects(cells, start, stop)
    if not any_real:
        return _view(cells, start, stop, cnp.NPY_INT64)
    if not exact:
        return _objects(cells, start, stop)
    cdef cnp.ndarray array = np.empty(stop - start)
    cdef double* reals = <double*>cnp.PyArray_DATA(array)
    for i in range(start, stop):
        reals[i - start] = as_real(cells.words[i]) if kinds[cells.tags[i]].family == REAL else <double>cells.words[i]
    return array


cdef tuple parts_of(Cells cells, Py_ssize_t start, Py_ssize_t stop):
    """Return `(types, choices, words, objects)`, as `Table.parts` describes them."""
    cdef uint8_t tag = _common_tag(cells, start, stop)
    cdef Py_ssize_t i
    cdef uint8_t[::1] tags
    choices, present = None, [tag]
    if tag == NO_TAG:
        tags = np.empty(stop - start, np.uint8)
        for i in range(start, stop):
            tags[i - start] = tag_at(cells, i)
        present, choices = np.unique(tags, return_inverse=True)
        present, choices = present.tolist(), choices.astype(np.uint8)
    words = _view(cells, start, stop, cnp.NPY_INT64) if max(present) > OBJECT_TAG else None
    objects = cells.objects[start:stop] if OBJECT_TAG in present and cells.objects is not None else None
    return [_description(tag) for tag in present], choices, words, objects


cdef tuple type_of(Cells cells):
    """Return `(types, examples, frame_type)`, as `Table.type_of` describes them."""
    cdef int tag
    tags = [tag for tag in range(OBJECT_TAG, NO_TAG) if cells.past_tags.test(tag) or tag == cells.tag]
    examples = [box(tag, 1) for tag in tags if tag != OBJECT_TAG]  # 1, so that a time shows its unit
    examples += [""] * bool(cells.families & 1 << TEXT) + [cells.example] * (cells.example is not None)
    return [_description(tag) for tag in tags], examples, cells.frame_type


cdef tuple _description(uint8_t tag):
    return "null" if tag == NONE_TAG else dtype_of(tag).name, zone_of(tag)


cdef int _described_tag(name, zone) except -1:
    if name == "null" or name == "object":
        return NONE_TAG if name == "null" else OBJECT_TAG
    cdef int tag = tag_for(np.dtype(name), zone)
    if tag == OBJECT_TAG:
        raise ValueError(f"a column cannot be of type {name!r} in zone {zone!r}")
    return tag


cdef Cells cells_from_parts(Py_ssize_t size, descriptions, choices, words, objects):
    """The reverse of `parts_of`."""
    cdef Py_ssize_t i
    cdef const uint8_t[::1] tags
    present = [_described_tag(name, zone) for name, zone in descriptions]
    needed = (choices, len(present) > 1), (words, max(present) > OBJECT_TAG), (objects, OBJECT_TAG in present)
    for part, is_needed in needed:
        if size < 0 or (is_needed and size and (part is None or len(part) != size)):
            raise ValueError("the parts of a column differ in length")
    cdef Cells cells = new_cells()
    if size and max(present) > OBJECT_TAG:
        words = np.require(words, np.int64, ["C", "A"]).reshape(size)
        cells = _from_words(words, INT_TAG, not words.flags.writeable)
    cells.tag, cells.size = present[0], size
    if size and len(present) > 1:
        tags = np.array(present, np.uint8)[choices]
        cells.tags.assign(&tags[0], &tags[0] + size)
    if size and OBJECT_TAG in present:
        cells.objects = [objects[i] if tag_at(cells, i) == OBJECT_TAG else None for i in range(size)]
        for value in cells.objects:
            if type(value) is not str:
                cells.example = widened(cells.example, value)
    for tag in present:
        cells.past_tags.set(tag)
    _note_families(cells, len(present) > 1 or cells.objects is not None)
    return cells
