"""`Cells`: a column that gives every value back as it came. Batches, the store and tables are all made of these.

A cell is a 64-bit word or a Python object, with a tag that says how to read it. Words, objects and tags are each
allocated only once some cell needs them, so a column of floats costs 8 bytes a row.
"""

import numpy as np

from thsub_engine._core.table.objects import detached

cimport cython
from cpython.datetime cimport PyDateTime_CheckExact, PyDateTime_DATE_GET_FOLD, datetime_tzinfo, import_datetime
from cpython.list cimport PyList_New
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t
from libcpp.algorithm cimport fill_n

from thsub_engine._core.table.examples cimport widened
from thsub_engine._core.table.objects_size cimport bytes_of_objects
from thsub_engine._core.table.scalars cimport (
    BOOL_TAG,
    DATETIME_TAG,
    FLOAT16_TAG,
    FLOAT32_TAG,
    FLOAT_TAG,
    INSTANT,
    INT_TAG,
    INTEGER,
    MISSING,
    NO_TAG,
    NONE_TAG,
    OBJECT_TAG,
    REAL,
    TEXT,
    UNHASHABLE,
    ZONED,
    Reading,
    as_word,
    read_object,
    wall_microseconds,
)
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.memory cimport add_references, set_collected
from thsub_engine._core.util.platform cimport AHEAD, FAR_AHEAD, prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece

cdef enum:
    FIRST_WORDS = 16  # of room, in a column that is appended to

import_datetime()

cdef object NUMPY_FLOAT = np.float64, NUMPY_FLOAT32 = np.float32, NUMPY_FLOAT16 = np.float16, NUMPY_TEXT = np.str_
cdef frozenset NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQd")


@cython.final
@cython.freelist(16)
cdef class Cells:
    def __cinit__(self):
        self.tag = NO_TAG

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.owned, self.tags) + bytes_of_objects(self.objects)

    cdef int append(self, value) except -1:
        """Add a Python value, as a word if one holds it exactly. Containers are copied."""
        cdef int overflow
        cdef int64_t word
        cdef double real
        if type(value) is float:
            real = value
            self.families |= <int>(real == real) << REAL
            return self.append_word(FLOAT_TAG, as_word(real))
        if type(value) is str:
            self.families |= 1 << TEXT
            return _append_object(self, value)
        if type(value) is int or type(value) is bool:
            word = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow:
                self.families |= 1 << INTEGER
                return self.append_word(INT_TAG if type(value) is int else BOOL_TAG, word)
        elif value is None:
            return self.pad(self.size + 1)
        elif type(value) is list and _is_all_text(value):
            return _append_texts(self, value)
        elif type(value) is dict and _is_flat(value):
            return _append_flat(self, value)
        elif PyDateTime_CheckExact(value) and datetime_tzinfo(value) is None and not PyDateTime_DATE_GET_FOLD(value):
            self.families |= 1 << INSTANT
            return self.append_word(DATETIME_TAG, wall_microseconds(value))
        elif type(value) is NUMPY_FLOAT:
            return self.append(<double>value)
        elif type(value) is NUMPY_FLOAT32 or type(value) is NUMPY_FLOAT16:  # conditions go by the width
            real = value
            self.append_word(FLOAT32_TAG if type(value) is NUMPY_FLOAT32 else FLOAT16_TAG, as_word(real))
            self.families |= family_bits(self, self.size - 1, REAL if real == real else MISSING)
            return 0
        elif type(value) in NUMPY_NUMBERS or type(value) is NUMPY_TEXT:
            return self.append(value.item())
        cdef Reading reading
        read_object(value, &reading)
        if reading.family == UNHASHABLE:
            value = detached(value)
        if reading.family != MISSING:
            self.example = widened(self.example, value)
        _append_object(self, value)
        self.families |= family_bits(self, self.size - 1, reading.family)
        return 0

    cdef int hold(self, value) except -1:
        """Replace all cells with this one value. Overwriting a number or text in place gains 17% on `push_one`."""
        cdef double real
        cdef int overflow
        if self.size == 1 and self.tag == INT_TAG and type(value) is int:
            self.words[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow:
                return 0
        if self.size == 1 and self.tag == FLOAT_TAG and type(value) is float:
            real = value
            self.words[0], self.families = as_word(real), <int>(real == real) << REAL
        elif self.size == 1 and self.tag == OBJECT_TAG and type(value) is str:
            self.objects[0], self.families = value, 1 << TEXT
        else:
            self.owned.clear()
            self.tags.clear()
            self.past_tags.reset()
            self.words = NULL
            self.objects, self.size, self.tag, self.families, self.example = None, 0, NO_TAG, 0, None
            self.append(value)
        return 0

    cdef int append_word(self, uint8_t tag, int64_t word) except -1:
        if self.words == NULL:
            self.owned.reserve(max(self.size + 1, <Py_ssize_t>FIRST_WORDS))
            self.owned.resize(self.size)
        self.owned.push_back(word)
        self.words = self.owned.data()
        if self.objects is not None:
            self.objects.append(None)
        return _append_tag(self, tag)

    cdef int pad(self, Py_ssize_t size) except -1:
        """Append None until there are `size` cells."""
        cdef Py_ssize_t i, first = self.size
        if size > first:
            _allow_tag(self, NONE_TAG)
            self.resize(size)
            if not self.tags.empty():
                for i in range(first, size):
                    self.tags[i] = NONE_TAG
        return 0

    cdef int resize(self, Py_ssize_t size) except -1:
        """Grow or shrink. New cells must be written before they are read."""
        if self.words != NULL:
            _own_words(self, size)
        if not self.tags.empty():
            self.tags.resize(size)
        if self.objects is not None:
            if size < len(self.objects):
                del self.objects[size:]
            else:
                self.objects.extend(_nones(size - len(self.objects)))
        self.size = size
        return 0

    cdef int accept(self, Cells source) except -1:
        """Allocate all that copying cells from `source` can need. None stands for a column of None."""
        if source is None:
            return _allow_tag(self, NONE_TAG)
        if source.words != NULL and self.words == NULL:
            _own_words(self, self.size)
        if source.objects is not None and self.objects is None:
            self.objects = _nones(self.size)
        _allow_tag(self, source.tag)
        if not source.tags.empty() and self.tags.empty():
            self.tags.resize(self.size, self.tag)
        return 0

    cdef bint widen_type(self, Cells source) except -1:
        """Make this column's type cover that of `source`. Return whether it changed."""
        cdef TagSet tags = self.past_tags | source.past_tags
        tags.set(source.tag)
        cdef bint changed = tags != self.past_tags or source.families & ~self.families
        self.past_tags, self.families = tags, self.families | source.families
        if source.example is not None and source.example is not self.example:
            example = source.example if self.example is None else widened(self.example, source.example)
            self.example, changed = example, changed or example is not self.example
        if source.frame_type is not None and source.frame_type is not self.frame_type:
            self.frame_type, changed = source.frame_type, True
        return changed

    cdef int gather(self, Cells source, const slot_t* slots, Py_ssize_t count) except -1:
        """Append the cells of `source` at `slots`."""
        cdef Py_ssize_t i, start = self.size
        cdef int64_t* words
        cdef const int64_t* source_words = source.words
        self.widen_type(source)
        if start == 0:
            self.tag = NO_TAG
        self.resize(start + count)
        self.accept(source)
        if not self.tags.empty():
            for i in range(count):
                self.tags[start + i] = tag_at(source, slots[i])
        if source_words != NULL:
            words = self.words + start
            for i in range(count):
                words[i] = source_words[slots[i]]
        return 0 if source.objects is None else _gather_objects(self.objects, start, source.objects, slots, count)

    cdef int copy_cell(self, Py_ssize_t at, Cells source, Py_ssize_t i) except -1:
        """Overwrite one cell with cell `i` of `source`."""
        cdef slot_t slot = at
        self.widen_type(source)
        self.accept(source)
        return fill_slots(self, source, i, Piece(&slot, 1, False))

    cdef int put(self, Py_ssize_t at, uint8_t tag, int64_t word) except -1:
        """Overwrite one cell with a word, or with None."""
        _allow_tag(self, tag)
        if not self.tags.empty():
            self.tags[at] = tag
        if self.objects is not None:
            self.objects[at] = None
        if tag != NONE_TAG:
            if self.words == NULL:
                _own_words(self, self.size)
            self.words[at] = word
        return 0

    cdef int drop_objects(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Release the objects in these cells. Prefetching them gains 14% on upserts of rows with text."""
        cdef PyObject** items = PySequence_Fast_ITEMS(self.objects)
        cdef PyObject* old
        cdef Py_ssize_t i
        cdef bint has_lists = self.families & 1 << UNHASHABLE
        add_references(<PyObject*>None, count)
        for i in range(min(count, <Py_ssize_t>FAR_AHEAD)):
            prefetch(items[slots[i]])
        for i in range(count):
            if i + FAR_AHEAD < count:
                prefetch(items[slots[i + FAR_AHEAD]])
            if has_lists and i + AHEAD < count:
                prefetch_elements(items[slots[i + AHEAD]])
            old, items[slots[i]] = items[slots[i]], <PyObject*>None
            Py_XDECREF(old)
        return 0


cdef Cells new_cells():
    return Cells.__new__(Cells)


cdef Cells empty_like(Cells source):
    """Make a column with the type of `source`, and no cells."""
    cdef Cells cells = new_cells()
    cells.widen_type(source)
    return cells


cdef Cells word_cells(uint8_t tag, Py_ssize_t size):
    """Make a column of `size` words, for the caller to fill."""
    cdef Cells cells = new_cells()
    _own_words(cells, size)
    cells.tag, cells.size = tag, size
    return cells


cdef Cells text_cells(list texts):
    """Make a column that keeps this list of strings, which nothing else may change."""
    cdef Cells cells = new_cells()
    cells.objects, cells.tag, cells.size, cells.families = texts, OBJECT_TAG, len(texts), 1 << TEXT
    return cells


cdef int scatter_objects(list by_slot, Piece piece, list values, Py_ssize_t start) except -1:
    """Copy objects into slots. Most slots hold None, whose references are counted once for all."""
    cdef PyObject** items = PySequence_Fast_ITEMS(by_slot)
    cdef PyObject** source = PySequence_Fast_ITEMS(values) + start
    cdef Py_ssize_t i, vacant = 0
    for i in range(piece.count):
        if i + FAR_AHEAD < piece.count:
            prefetch(source[i + FAR_AHEAD])
        vacant += _replace(items + piece.slots[i], source[i])
    add_references(<PyObject*>None, -vacant)
    return 0


cdef int _gather_objects(list into, Py_ssize_t start, list by_slot, const slot_t* slots, Py_ssize_t count) except -1:
    cdef PyObject** items = PySequence_Fast_ITEMS(into) + start
    cdef PyObject** source = PySequence_Fast_ITEMS(by_slot)
    cdef Py_ssize_t i, vacant = 0
    for i in range(count):
        if i + FAR_AHEAD < count:
            prefetch(source + slots[i + FAR_AHEAD])
            prefetch(source[slots[i + FAR_AHEAD // 2]])
        vacant += _replace(items + i, source[slots[i]])
    add_references(<PyObject*>None, -vacant)
    return 0


cdef inline bint _replace(PyObject** item, PyObject* value) noexcept:
    """Overwrite a list's item. Return True if it was None, whose reference is then the caller's to give up."""
    cdef PyObject* old = item[0]
    Py_INCREF(<object>value)
    item[0] = value
    if old != <PyObject*>None:
        Py_XDECREF(old)
    return old == <PyObject*>None


cdef inline list _nones(Py_ssize_t count):
    """`[None] * count`, which Cython would count one reference at a time."""
    cdef list items = PyList_New(count)
    fill_n(PySequence_Fast_ITEMS(items), count, <PyObject*>None)
    add_references(<PyObject*>None, count)
    return items


cdef int _own_words(Cells cells, Py_ssize_t size) except -1:
    if size == 0:
        cells.owned.reserve(1)  # so that `words` is not NULL
    cells.owned.resize(size)
    cells.words = cells.owned.data()
    return 0


cdef int _allow_tag(Cells cells, uint8_t tag) except -1:
    """Prepare for a cell with this tag: if it differs from the others', every cell gets a tag of its own."""
    cells.past_tags.set(cells.tag)
    cells.past_tags.set(tag)
    if cells.tag == NO_TAG or cells.size == 0:
        cells.tag = tag
    elif tag != cells.tag and cells.tags.empty():
        cells.tags.resize(cells.size, cells.tag)
    return 0


cdef inline int _append_tag(Cells cells, uint8_t tag) except -1:
    if tag != cells.tag or cells.size == 0:
        _allow_tag(cells, tag)
    if not cells.tags.empty():
        cells.tags.push_back(tag)
    cells.size += 1
    return 0


cdef int _append_object(Cells cells, value) except -1:
    if cells.objects is None:
        cells.objects = _nones(cells.size)
    cells.objects.append(value)
    if cells.words != NULL:
        cells.owned.push_back(0)
        cells.words = cells.owned.data()
    return _append_tag(cells, OBJECT_TAG)


cdef inline bint _is_all_text(list items) noexcept:
    for item in items:
        if type(item) is not str:
            return False
    return True


cdef int _append_texts(Cells cells, list texts) except -1:
    """Add a copy of a list of strings, such as tags, with no call into Python."""
    cdef list copy = texts[:]
    set_collected(copy, False)
    if type(cells.example) is not list or not cells.example:
        cells.example = widened(cells.example, copy)
    cells.families |= 1 << UNHASHABLE
    return _append_object(cells, copy)


cdef inline bint _is_flat(dict fields) except -1:
    for item in fields.values():
        if not (type(item) is float or type(item) is str or type(item) is int or type(item) is bool or item is None):
            return False
    return True


cdef int _append_flat(Cells cells, dict fields) except -1:
    """Add a copy of a dict of numbers and text, with no call into Python. A push of such rows gains 2 times."""
    cells.example = widened(cells.example, fields)
    cells.families |= 1 << UNHASHABLE
    return _append_object(cells, fields.copy())


cdef bint same_value(Cells left, Py_ssize_t i, Cells right, Py_ssize_t j) except -1:
    """Compare two cells as Python does, except that missing equals missing. Objects whose `==` raises differ."""
    cdef uint8_t tag = tag_at(left, i)
    cdef Reading first, second
    if tag == tag_at(right, j):
        if tag == NONE_TAG:
            return True
        if left.objects[i] is right.objects[j] if tag == OBJECT_TAG else left.words[i] == right.words[j]:
            return True
    read_cell(left, i, &first)
    read_cell(right, j, &second)
    if first.family == MISSING or second.family == MISSING:
        return first.family == second.family
    # Python would take the two folds of a zoned time for equal.
    if first.family == second.family and (first.family == ZONED or tag != OBJECT_TAG != tag_at(right, j)):
        return first.real == second.real if first.family == REAL else first.whole == second.whole
    one, other = value_at(left, i), value_at(right, j)
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    try:
        return bool(one == other)
    except (TypeError, ValueError, RecursionError):
        return False
