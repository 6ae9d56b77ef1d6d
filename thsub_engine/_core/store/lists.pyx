"""Derived columns with several values for a row: the elements of the list, set, tuple or array in its cell.

A cell that is no list counts as a list of itself. A query reads these columns only once its column has held a list.
"""

from collections import deque

import numpy as np

from thsub_engine._core.store.derived import narrow_key

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport KEPT_SCRATCH, Derived, RangeColumn, ValueColumn
from thsub_engine._core.store.dictionary cimport HASHED
from thsub_engine._core.table.column cimport Cells, new_cells, tag_at, value_at
from thsub_engine._core.table.scalars cimport FLOAT16_TAG, FLOAT32_TAG, OBJECT_TAG, REAL
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece

cdef object ARRAY = np.ndarray
cdef tuple OTHER_LISTS = (list, set, frozenset, deque, type({}.keys()))


cdef inline bint _is_list(value, bint with_tuples) except -1:
    if type(value) is list:
        return True
    if type(value) is str or type(value) is int or type(value) is float:
        return False
    if isinstance(value, tuple):
        return with_tuples
    return value.ndim > 0 if isinstance(value, ARRAY) else isinstance(value, OTHER_LISTS)


cdef object elements_of(cell, bint for_conditions):
    """Return a list of a cell's elements, or None if it is no list. Lists within it are opened too.

    For conditions a tuple is opened as well, and each tuple and frozenset is also listed whole.
    """
    if not _is_list(cell, for_conditions):
        return None
    if type(cell) is list:
        for item in <list>cell:
            if _is_list(item, for_conditions):
                break
        else:
            return cell
    cdef list elements = [], unopened = [cell]
    cdef dict opened = {}  # by id, since a list may hold itself
    while unopened:
        value = unopened.pop()
        if id(value) in opened:
            continue
        opened[id(value)] = value
        if for_conditions and isinstance(value, (tuple, frozenset)):
            elements.append(value)
        for item in _items(value):
            (unopened if _is_list(item, for_conditions) else elements).append(item)
    return elements


cdef object _items(value):
    """An array's items as Python's own values, unless that would lose their width or their unit."""
    if not isinstance(value, ARRAY):
        return value
    flat = value.compressed() if hasattr(value, "mask") else np.asarray(value).ravel()
    return flat if flat.dtype.kind in "Mm" or flat.dtype.char in "ef" else flat.tolist()


cdef inline object _elements_at(Cells cells, Py_ssize_t i, bint for_conditions):
    return elements_of(cells.objects[i], for_conditions) if tag_at(cells, i) == OBJECT_TAG else None


@cython.final
cdef class CodeListColumn(ValueColumn):
    """The distinct dictionary codes of each cell's elements, and their signature.

    `for_conditions`, missing elements are left out, and a float32 or float16 also has the code of its `narrow_key`.
    Otherwise a tuple is one value, and a missing element has MISSING_CODE.
    """

    def __init__(self, str name not None, bint for_conditions):
        self.name, self.for_conditions, self.element = name, for_conditions, new_cells()
        self.lists.is_exact = True

    def __sizeof__(self):
        return ValueColumn.__sizeof__(self) + bytes_of(self.long_rows, self.staged_rows, self.signatures)

    cdef code_t pin(self, key) except -1:
        cdef code_t code = ValueColumn.pin(self, key)
        self.lists.is_exact &= code < SIGNATURE_BITS
        return code

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        self.staged_signatures.resize(batch.size)
        for i in range(batch.size):
            elements = None if cells is None else _elements_at(cells, i, self.for_conditions)
            if elements is not None:
                _acquire_elements(self, elements)
            elif cells is None or not _acquire_cell(self, cells, i):
                self.unsorted.push_back(MISSING_CODE)
            _keep_distinct(self, i)
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        if self.has_long_rows:
            self.long_rows.resize(capacity)
            self.lists.long_rows = self.long_rows.data()
        self.signatures.resize(capacity)
        self.lists.signatures = self.signatures.data()
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        cdef Py_ssize_t i
        for i in range(piece.count):
            self.signatures[piece.slots[i]], self.staged_signatures[start + i] = self.staged_signatures[start + i], 0
        for i in range(min(piece.count, <Py_ssize_t>self.staged_rows.size() - start)):
            self.long_rows[piece.slots[i]].swap(self.staged_rows[start + i])

    cdef int unstage(self, Py_ssize_t committed) except -1:
        cdef size_t i
        cdef uint64_t nothing = 0
        _release(self, &self.unsorted, &nothing)
        for i in range(committed, self.staged_signatures.size()):
            _release(self, &self.staged_rows[i] if i < self.staged_rows.size() else NULL, &self.staged_signatures[i])
        clear_and_cap(self.staged_signatures, KEPT_SCRATCH)
        clear_and_cap(self.staged_rows, KEPT_SCRATCH)
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        cdef Py_ssize_t i
        for i in range(count):
            if i + AHEAD < count:
                prefetch(&self.signatures[slots[i + AHEAD]])
            _release(self, &self.long_rows[slots[i]] if self.has_long_rows else NULL, &self.signatures[slots[i]])
        return 0


cdef int _acquire_elements(CodeListColumn column, list elements) except -1:
    for element in elements:
        if type(element) is str:
            column.unsorted.push_back(MISSING_CODE)  # first, so that a failure loses no reference
            column.unsorted[column.unsorted.size() - 1] = column.dictionary.code_of(
                HASHED, hash(element), element, True
            )
        else:
            column.element.hold(element)
            if not _acquire_cell(column, column.element, 0) and not column.for_conditions:
                column.unsorted.push_back(MISSING_CODE)
    return 0


cdef bint _acquire_cell(CodeListColumn column, Cells cells, Py_ssize_t i) except -1:
    """Add the codes of one value to `unsorted`. Return False if it is missing."""
    cdef uint8_t tag = tag_at(cells, i)
    if column.unsorted.capacity() < column.unsorted.size() + 2:
        column.unsorted.reserve(2 * column.unsorted.size() + 2)
    cdef code_t code = column.dictionary.code_of_cell(cells, i, True)
    if code == MISSING_CODE:
        return False
    column.unsorted.push_back(code)
    if column.for_conditions and (tag == FLOAT32_TAG or tag == FLOAT16_TAG):
        column.unsorted.push_back(column.pin(narrow_key(32 if tag == FLOAT32_TAG else 16, value_at(cells, i))))
    return True


cdef int _keep_distinct(CodeListColumn column, Py_ssize_t i) except -1:
    """Move the codes of `unsorted` into staged row `i`, and release those that are repeated."""
    cdef uint64_t signature = 0, seen = 0
    cdef code_t code, greatest = MISSING_CODE
    for code in column.unsorted:
        signature, greatest = signature | code_bit(code), max(greatest, code)
    if greatest >= SIGNATURE_BITS:
        _keep_long_row(column, i)
    else:
        for code in column.unsorted:
            if seen & code_bit(code):
                column.dictionary.release(code)
            seen |= code_bit(code)
    column.staged_signatures[i] = signature
    column.lists.is_exact &= greatest < SIGNATURE_BITS
    column.unsorted.clear()
    return 0


cdef int _keep_long_row(CodeListColumn column, Py_ssize_t i) except -1:
    cdef code_t code
    if not column.has_long_rows:
        column.long_rows.resize(column.signatures.size())
        column.has_long_rows, column.lists.long_rows = True, column.long_rows.data()
    column.staged_rows.resize(i + 1)
    cdef vector[code_t]* row = &column.staged_rows[i]
    row.reserve(column.unsorted.size())
    sort(column.unsorted.begin(), column.unsorted.end())
    for code in column.unsorted:
        if not row.empty() and row.back() == code:
            column.dictionary.release(code)
        else:
            row.push_back(code)
    return 0


cdef int _release(CodeListColumn column, vector[code_t]* long_row, uint64_t* signature) except -1:
    """Release a row's codes, and leave it empty."""
    cdef code_t codes[SIGNATURE_BITS]
    cdef code_t code
    if long_row == NULL or long_row.empty():
        for code in codes[:list_codes(signature[0], codes)]:
            column.dictionary.release(code)
    else:
        for code in long_row[0]:
            column.dictionary.release(code)
        clear_and_cap(long_row[0], 0)
    signature[0] = 0
    return 0


@cython.final
cdef class NumberListColumn(Derived):
    """What a `Range` tests of each cell: those of its elements that a `RangeColumn` of this domain compares."""

    def __init__(self, str name not None, int domain):
        self.name, self.has_work_to_undo = name, True
        self.converter = RangeColumn(name, domain, domain & 1 << REAL)

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.rows, self.staged_rows)

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Cells flat = new_cells()
        cdef vector[Py_ssize_t] ends
        cdef vector[uint8_t] is_list
        self.staged_rows.resize(batch.size)
        for i in range(batch.size):
            elements = None if cells is None else _elements_at(cells, i, True)
            if elements is not None:
                for element in <list>elements:
                    flat.append(element)
            elif cells is None:
                flat.append(None)
            else:
                flat.pad(flat.size + 1)
                flat.copy_cell(flat.size - 1, cells, i)
            ends.push_back(flat.size)
            is_list.push_back(elements is not None)
        self.converter.stage(flat, new_table({}, 0, flat.size), None)
        for i in range(batch.size):
            _keep_numbers(self.converter, ends[i - 1] if i else 0, ends[i], is_list[i], self.staged_rows[i])
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        self.rows.resize(capacity)
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        cdef Py_ssize_t i
        for i in range(piece.count):
            self.rows[piece.slots[i]].swap(self.staged_rows[start + i])

    cdef int unstage(self, Py_ssize_t committed) except -1:
        clear_and_cap(self.staged_rows, KEPT_SCRATCH)
        return self.converter.unstage(0)

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        cdef Py_ssize_t i
        for i in range(count):
            clear_and_cap(self.rows[slots[i]], 0)
        return 0


cdef int _keep_numbers(
    RangeColumn converter, Py_ssize_t start, Py_ssize_t stop, bint is_list, vector[ExactNumber]& row
) except -1:
    cdef Py_ssize_t i
    for i in range(start, stop):
        if converter.staged[i] == converter.staged[i] or not is_list:
            row.push_back(ExactNumber(converter.staged[i], converter.staged_rests[i]))
    return 0
