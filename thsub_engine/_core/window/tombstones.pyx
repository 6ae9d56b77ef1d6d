"""`Tombstones`: the keys that have no row but still have a version.

Such a key's dictionary code is pinned, so that its version stays where a live key's is. If the key comes back, the pin
stays until `forget` meets it.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn, PairColumn
from thsub_engine._core.store.dictionary cimport FRACTIONAL, WHOLE, CodeEntry
from thsub_engine._core.table.column cimport Cells, new_cells
from thsub_engine._core.table.scalars cimport DURATION, FLOAT_TAG, INT_TAG, ZONED, tag_for, wide
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport MISSING_CODE, code_t
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.window.marks cimport NO_MARK, least_mark, pop_mark, push_mark, reserve_marks


@cython.final
cdef class Tombstones:
    def __init__(self, CodeColumn keys not None):
        self.keys = keys

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.is_pinned, self.pinned)

    cdef int make_room(self, size_t count) except -1:
        """Allocate all that `count` calls of `add` can need."""
        self.is_pinned.resize(self.marks.size())
        return reserve_marks(self.pinned, count)

    cdef void add(self, code_t code) noexcept:
        """Note that a key is gone."""
        self.marks[0][code].version |= GONE
        if not self.is_pinned[code]:
            self.is_pinned[code] = True
            _pin(self.keys, code)
            push_mark(self.pinned, self.marks[0][code].version, code)

    cdef int forget(self, wide before) except -1:
        """Drop the tombstones whose versions are less than `before`."""
        cdef code_t code
        cdef wide* version
        while least_mark(self.pinned) < before:
            code = pop_mark(self.pinned)
            version = &self.marks[0][code].version
            if version[0] & GONE:
                if version[0] >= before:  # it has been deleted again since
                    push_mark(self.pinned, version[0], code)
                    continue
                version[0] = NO_MARK
            self.is_pinned[code] = False
            self.keys.unpin(code)
        return 0

    cdef tuple export(self):
        """Return a table of the keys, and an array with the upper and lower half of each one's version."""
        cdef vector[code_t] codes
        cdef size_t i
        cdef wide version
        for i in range(self.is_pinned.size()):
            if self.is_pinned[i] and self.marks[0][i].version & GONE:
                codes.push_back(i)
        cdef int64_t[:, ::1] halves = np.empty((codes.size(), 2), np.int64)
        for i in range(codes.size()):
            version = self.marks[0][codes[i]].version - GONE
            halves[i, 0], halves[i, 1] = <int64_t>(version >> 64), <int64_t>version
        return new_table(_key_columns(self.keys, codes), 0, codes.size()), np.asarray(halves)

    cdef int restore(self, Table keys, versions) except -1:
        """Take what `export` gave, while those keys are staged."""
        cdef const int64_t[:, :] halves = versions
        cdef Py_ssize_t i
        cdef code_t code
        if halves.shape[0] != keys.size or halves.shape[1] != 2:
            raise ValueError("the deleted keys and their versions differ in number")
        self.make_room(keys.size)
        for i in range(keys.size):
            code = self.keys.staged[i]
            if code == MISSING_CODE or self.marks[0][code].version != NO_MARK:
                raise ValueError("a deleted key is missing, listed twice or held")
            self.marks[0][code].version = halves[i, 0] * (<wide>1 << 64) + <unsigned long long>halves[i, 1]
            self.add(code)
        return 0


cdef void _pin(CodeColumn column, code_t code) noexcept:
    """Do what `column.unpin(code)` undoes."""
    cdef CodeEntry* entry = &column.dictionary.entries[code]
    entry.references += 1
    if type(column) is PairColumn:
        _pin((<PairColumn>column).left, entry.word >> 32)
        _pin((<PairColumn>column).right, <code_t>entry.word)


cdef dict _key_columns(CodeColumn column, vector[code_t]& codes):
    """Return, for each column of the key, values that have these codes."""
    cdef vector[code_t] left, right
    cdef code_t code
    if type(column) is not PairColumn:
        return {column.name: _values(column, codes)}
    for code in codes:
        left.push_back(column.dictionary.entries[code].word >> 32)
        right.push_back(<code_t>column.dictionary.entries[code].word)
    return _key_columns((<PairColumn>column).left, left) | _key_columns((<PairColumn>column).right, right)


cdef Cells _values(CodeColumn column, vector[code_t]& codes):
    cdef Cells cells = new_cells()
    cdef CodeEntry entry
    cdef code_t code
    for code in codes:
        entry = column.dictionary.entries[code]
        if entry.form == WHOLE or entry.form == FRACTIONAL:
            cells.append_word(INT_TAG if entry.form == WHOLE else FLOAT_TAG, entry.word)
        elif type(value := column.dictionary.objects[code]) is tuple and value and type(value[0]) is object:
            _append_time(cells, value[1], value[2])  # the dictionary's stand-in for a time
        else:
            cells.append(value)
    return cells


cdef int _append_time(Cells cells, int family, nanoseconds) except -1:
    unit, size = ("s", 10**9) if nanoseconds % 10**9 == 0 else ("us", 1000) if nanoseconds % 1000 == 0 else ("ns", 1)
    dtype = np.dtype(f"{'m' if family == DURATION else 'M'}8[{unit}]")
    return cells.append_word(tag_for(dtype, "UTC" if family == ZONED else None), nanoseconds // size)
