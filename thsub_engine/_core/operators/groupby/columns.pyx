"""The derived columns that a `GroupBy` reads: the cells that it aggregates, and the values behind its codes."""

from sys import getsizeof

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.store.order_column import OrderColumn

cimport cython
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF

from thsub_engine._core.store.derived cimport CodeColumn, Derived, refuse
from thsub_engine._core.store.dictionary cimport HASHED, WHOLE, Dictionary
from thsub_engine._core.store.lists cimport SIGNATURE_BITS, CodeListColumn, codes_of, elements_of, list_codes
from thsub_engine._core.table.column cimport Cells, fill_slots, new_cells, read_cell, tag_at, text_cells
from thsub_engine._core.table.scalars cimport (
    BEGAN_WITH_NUMBER_BIT, BEGAN_WITH_TEXT_BIT, BOOL_TAG, DURATION, INSTANT, INT_TAG, INTEGER, OBJECT_TAG, OTHER, TEXT,
    UNHASHABLE, ZONED, Reading, kinds,
)
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t
from thsub_engine._core.util.slot_ranges cimport Piece

cdef enum:
    OBJECTS = 1 << TEXT | 1 << OTHER | 1 << UNHASHABLE
    TIMES = 1 << INSTANT | 1 << ZONED | 1 << DURATION


cdef class CellColumn(Derived):
    """A column's cells as they were pushed. With `refuses`, anything but a number is an error.

    A column that began with text refuses nothing, since the fault is then the query's.
    """

    def __init__(self, str name not None, bint refuses):
        self.name, self.cells, self.has_work_to_undo = name, new_cells(), True
        self.refused = (OBJECTS | TIMES) * refuses
        self.problem = "is not a number, and a GroupBy takes this column's Sum or Mean; push a number"

    def __sizeof__(self):
        return object.__sizeof__(self) + (getsizeof(self.cells) if self.source is None else 0)

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        if cells is not None and cells.families & self.refused and families is not None:
            for i in range(0 if families.get(self.name, 0) & BEGAN_WITH_TEXT_BIT else batch.size):
                read_cell(cells, i, &reading)
                if self.refused & 1 << reading.family:
                    raise refuse(batch, i, self.name, f"{self.problem}, or None if it is missing")
        if batch.size and self.source is None:
            self.cells.accept(cells)
        self.staged = cells
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        return self.cells.resize(capacity) if self.source is None else 0

    cdef int follow(self, Cells stored) except -1:
        """Read the store's cells. If the store is giving them up, they become the copy, and take the staged batch."""
        self.cells = stored
        return 0 if self.staged is None else stored.accept(self.staged)

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        if self.source is None:
            fill_slots(self.cells, self.staged, start, piece)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        self.staged = None
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        if self.source is None and self.cells.objects is not None:
            self.cells.drop_objects(slots, count)
        return 0


@cython.final
cdef class ComparedColumn(CellColumn):
    """A `CellColumn` of numbers or times, with their exact order."""

    def __init__(self, str name not None, bint refuses):
        super().__init__(name, refuses)
        self.order, self.refused = OrderColumn(name, False), OBJECTS * refuses
        self.problem = "is not a number or a time, and a GroupBy takes this column's Min or Max; push one of those"

    def __sizeof__(self):
        return CellColumn.__sizeof__(self) + getsizeof(self.order)

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        CellColumn.stage(self, cells, batch, families)
        return self.order.stage(cells, batch, None)

    cdef int resize(self, Py_ssize_t capacity) except -1:
        CellColumn.resize(self, capacity)
        return self.order.resize(capacity)

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        CellColumn.commit(self, start, piece)
        self.order.commit(start, piece)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        CellColumn.unstage(self, committed)
        return self.order.unstage(committed)

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        CellColumn.release(self, slots, count)
        return self.order.release(slots, count)


@cython.final
cdef class ByColumn(Derived):
    """Turns the codes of a `by` column back into values. It is staged after `coded`.

    The dictionary has integers and text as they were pushed. Of any other value, this keeps an example with its type.
    """

    def __init__(self, CodeColumn coded not None, bint refuses):
        self.name, self.coded, self.refuses, self.examples = coded.name, coded, refuses, new_cells()
        self.has_lists = isinstance(coded, CodeListColumn)

    def __sizeof__(self):
        return object.__sizeof__(self) + getsizeof(self.examples)

    cdef int resize(self, Py_ssize_t capacity) except -1:
        return 0

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef bint is_coded = not self.has_lists and <Py_ssize_t>self.coded.staged.size() == batch.size
        if cells is None or _is_plain(cells):
            return 0
        for i in range(batch.size):
            if not _keep_examples(self, cells, i, is_coded) and self.refuses and families is not None:
                raise refuse(batch, i, self.name, "cannot name a group; use text, a number, a time or a list of those")
        return 0

    cdef Cells values_of(self, const code_t* codes, Py_ssize_t count):
        cdef Dictionary dictionary = self.coded.dictionary
        cdef Py_ssize_t i
        cdef code_t code
        if self.examples.size == 0 and _are_texts(dictionary, codes, count):
            return text_cells(_texts(dictionary, codes, count))
        cdef Cells values = new_cells()
        for i in range(count):
            code = codes[i]
            if code == MISSING_CODE:
                values.pad(i + 1)
            elif code < self.examples.size and dictionary.code_of_cell(self.examples, code, False) == code:
                append_cell(values, self.examples, code)
            elif dictionary.entries[code].form == WHOLE:
                values.append_word(INT_TAG, dictionary.entries[code].word)
                values.families |= 1 << INTEGER
            else:
                values.append(dictionary.objects[code])
        return values


cdef inline bint _are_texts(Dictionary dictionary, const code_t* codes, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(count):
        if dictionary.entries[codes[i]].form != HASHED or type(dictionary.objects[codes[i]]) is not str:
            return False
    return count > 0


cdef inline list _texts(Dictionary dictionary, const code_t* codes, Py_ssize_t count):
    cdef list texts = PyList_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        Py_INCREF(dictionary.objects[codes[i]])
        PyList_SET_ITEM(texts, i, dictionary.objects[codes[i]])
    return texts


@cython.final
cdef class CombinationCheck(Derived):
    """Refuses a row whose lists in these columns have too many combinations. It is staged after them."""

    cdef tuple columns

    def __init__(self, *columns):
        self.columns = columns
        if self._first_excess(False) >= 0:
            raise self._error("a held row", None)

    cdef int resize(self, Py_ssize_t capacity) except -1:
        return 0

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        if (row := self._first_excess(True)) >= 0:
            raise self._error(f"row {row}", row)
        return 0

    cdef Py_ssize_t _first_excess(self, bint is_staged) except -2:
        cdef CodeListColumn column = self.columns[0]
        cdef Py_ssize_t i, count = column.staged_signatures.size() if is_staged else column.signatures.size()
        cdef double combinations, most = limits.MAX_COMBINATIONS
        cdef size_t size, longest
        for i in range(count):
            combinations, longest = 1, 0
            for column in self.columns:
                size = _staged_length(column, i) if is_staged else _held_length(column, i)
                combinations, longest = combinations * size, max(longest, size)
            if combinations > max(most, <double>longest):
                return i
        return -1

    cdef object _error(self, str label, row):
        names = [column.name for column in self.columns]
        problem = f"its lists in {short_repr(names)} would put it in more than {limits.MAX_COMBINATIONS:,} groups"
        return InputError(f"{label}: {problem}; shorten them, or group by fewer", row, names[0])


cdef inline size_t _staged_length(CodeListColumn column, size_t row) noexcept:
    cdef code_t room[SIGNATURE_BITS]
    if row < column.staged_rows.size() and not column.staged_rows[row].empty():
        return column.staged_rows[row].size()
    return list_codes(column.staged_signatures[row], room)


cdef inline size_t _held_length(CodeListColumn column, slot_t slot) noexcept:
    cdef code_t room[SIGNATURE_BITS]
    return codes_of(&column.lists, slot, room).count


cdef inline bint _is_plain(Cells cells) noexcept:
    """Whether the dictionary gives back all of these values."""
    if cells.tags.empty() and kinds[cells.tag].family == INTEGER:
        return cells.tag != BOOL_TAG
    return cells.families & ~(BEGAN_WITH_NUMBER_BIT | BEGAN_WITH_TEXT_BIT) == 1 << TEXT


cdef bint _keep_examples(ByColumn column, Cells cells, Py_ssize_t i, bint is_coded) except -1:
    """Keep a cell's value, or each of its elements. Return False if one cannot be hashed."""
    cdef Cells one = None
    cdef bint can_hash = True
    elements = elements_of(cells.objects[i], False) if column.has_lists and tag_at(cells, i) == OBJECT_TAG else None
    if elements is None:
        return _keep_example(column, cells, i, column.coded.staged[i] if is_coded else MISSING_CODE)
    for element in <list>elements:
        if type(element) is not str:
            one = one or new_cells()
            one.hold(element)
            can_hash &= _keep_example(column, one, 0, MISSING_CODE)
    return can_hash


cdef bint _keep_example(ByColumn column, Cells cells, Py_ssize_t i, code_t code) except -1:
    """The same for one value. Its code is looked up if none is given."""
    cdef Reading reading
    if tag_at(cells, i) == INT_TAG or (tag_at(cells, i) == OBJECT_TAG and type(cells.objects[i]) is str):
        return True
    read_cell(cells, i, &reading)
    code = code or column.coded.dictionary.code_of_cell(cells, i, False)
    if code > MISSING_CODE:
        column.examples.pad(code + 1)
        column.examples.copy_cell(code, cells, i)
    return reading.family != UNHASHABLE
