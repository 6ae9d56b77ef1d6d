"""`CopiedRows`: rows copied out of the store, from which every table that an engine returns is made."""

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport HAS_RARE, ColumnSet, StoredColumn, prefetch_row
from thsub_engine._core.table.column cimport Cells, empty_like, new_cells, word_cells
from thsub_engine._core.table.scalars cimport INT_TAG, NONE_TAG
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse
from thsub_engine._core.types cimport NO_SLOT, slot_t

cdef enum:
    FEW_ROWS = 8  # too few for the cache misses of one column to overlap


@cython.final
@cython.freelist(4)
cdef class CopiedRows:
    def __cinit__(self):
        self.cells = {}

    cdef int write(
        self, Py_ssize_t start, ColumnSet source, const int64_t* seqs, const slot_t* slots, Py_ssize_t count
    ) except -1:
        """Copy these slots to the rows from `start` on. NO_SLOT gives a row of None, with a `_seq` of -1.

        If it fails, it can be called again.
        """
        cdef Py_ssize_t i, blanks = 0
        cdef StoredColumn column
        cdef Cells cells, numbers = self.cells.get("_seq")
        cdef vector[slot_t] readable
        if count <= FEW_ROWS:
            for i in range(count):
                prefetch_row(source, max(slots[i], 0))
        if numbers is None:
            numbers = word_cells(INT_TAG, count)
        else:
            numbers.resize(start + count)
        cdef int64_t* words = numbers.words + start
        for i in range(count):
            words[i] = seqs[slots[i]] if slots[i] != NO_SLOT else -1
            blanks += slots[i] == NO_SLOT
        for i in range(count if 0 < blanks < count else 0):
            readable.push_back(max(slots[i], 0))
        for column in source.dense:
            cells = _cut_to(self.cells, column.name, start)
            if not blanks:
                cells.gather(column.cells, slots, count)
            elif blanks == count:
                cells.widen_type(column.cells)
                cells.pad(start + count)
            else:
                cells.gather(column.cells, readable.data(), count)
                for i in range(count):
                    if slots[i] == NO_SLOT:
                        cells.put(start + i, NONE_TAG, 0)
        self.cells["_seq"] = numbers
        if start:
            self.cells["_seq"] = self.cells.pop("_seq")  # to come after any new column
            for cells in self.cells.values():
                cells.pad(start + count)  # one that has left the store
        if source.rare_cells:
            _write_rare(self, start, source, slots, count)
        return 0

    cdef dict columns(self, dict schema, bint only_schema):
        """Return the columns of `ColumnSet.held_schema`, and unless `only_schema`, all others that were copied."""
        if schema is None and self.rare is None:
            return self.cells
        if self.sparse is None:
            self.sparse = _sparse_columns(self)
        cdef dict columns = dict(schema or {})
        for copied in self.cells, self.sparse:
            for name, column in (<dict>copied).items():
                if name in columns or schema is None or not only_schema:
                    columns[name] = column
        columns.pop("_seq", None)
        columns["_seq"] = self.cells["_seq"]
        return columns


cdef inline Cells _cut_to(dict cells, name, Py_ssize_t size):
    cdef Cells column = <Cells>cells.get(name)
    if column is None:
        cells[name] = column = new_cells()
    if column.size > size:
        column.resize(size)
    column.pad(size)
    return column


cdef int _write_rare(
    CopiedRows rows, Py_ssize_t start, ColumnSet source, const slot_t* slots, Py_ssize_t count
) except -1:
    cdef Py_ssize_t i
    for i in range(count):
        if slots[i] != NO_SLOT and source.marks[slots[i]] & HAS_RARE:
            rows.rare, rows.sparse = rows.rare or {}, None
            rows.rare[start + i] = (<dict>source.rare_cells[slots[i]]).copy()
    return 0


cdef dict _sparse_columns(CopiedRows rows):
    cdef dict sparse = {}
    cdef StoredColumn column
    for row, cells in (rows.rare or {}).items():
        for column, cell in (<dict>cells).items():
            if column.name in rows.cells:  # it was dense for some of the rows
                (<Cells>rows.cells[column.name]).copy_cell(row, cell, 0)
                continue
            if column.name not in sparse:
                sparse[column.name] = new_sparse(empty_like(column.cells))
            (<SparseCells>sparse[column.name]).extend(row, cell, 0)
    return sparse
