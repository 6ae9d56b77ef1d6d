"""`Table`: the form of every batch on its way in, and of every answer on its way out."""

import numpy as np

from thsub_engine._core.table import export, render
from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr, did_you_mean

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t

from thsub_engine._core.table.arrays cimport array_of, cells_from_parts, cells_of, parts_of
from thsub_engine._core.table.column cimport Cells, new_cells, same_value, value_at
from thsub_engine._core.table.records cimport as_dict

cnp.import_array()


@cython.final
@cython.freelist(16)
cdef class Table:
    """An immutable set of columns. `table["price"]` is a NumPy array, and iteration gives a dict for each row."""

    def __cinit__(self):
        self.cells = NO_CELLS

    @staticmethod
    def from_columns(columns, bint borrow=False, as_column=None, Py_ssize_t most=limits.MAX_ROWS):
        """A table from a mapping of names to arrays or lists. With `borrow` it may share the arrays' memory.

        `as_column(values, name)` converts columns of any other type. More than `most` rows are refused unread.
        """
        cdef dict cells = {}
        cdef Cells column
        cdef Py_ssize_t size = -1
        for name, values in columns.items():
            if as_column is not None and type(values) is not cnp.ndarray and type(values) is not list:
                values = as_column(values, name)
            if _length(values) > most:
                raise limits.too_many_rows(most)
            cells[name] = column = cells_of(values, borrow)
            if size >= 0 and column.size != size:
                message = f"column {short_repr(name)} has {column.size} values, and the one before it {size}"
                raise InputError(f"{message}; give each column one value for each row", min(size, column.size), name)
            size = column.size
        return new_table(cells, 0, max(size, 0))

    @staticmethod
    def from_rows(rows, columns=None):
        """A table from rows of any form, with the given columns or else all that they have. An absent field is None."""
        cdef tuple names = None if columns is None else tuple(columns)
        cdef dict cells = {name: new_cells() for name in names or ()}
        cdef list last_names = [], last_cells = []  # by place in a row: nearly all rows repeat the last one's
        cdef Py_ssize_t size = 0, place
        cdef Cells column
        for row in rows:
            if type(row) is not dict:
                row = as_dict(row, size, names)
            place = 0
            for name, value in (<dict>row).items():
                if place == len(last_names):
                    last_names.append(name)
                    last_cells.append(_column_for(cells, name, size, columns is None))
                elif last_names[place] is not name:
                    last_names[place], last_cells[place] = name, _column_for(cells, name, size, columns is None)
                column = <Cells>last_cells[place]
                place += 1
                if column is not None:
                    if column.size < size:
                        column.pad(size)
                    column.append(value)
            size += 1
            if size % 65536 == 0:
                PyErr_CheckSignals()
        for column in cells.values():
            column.pad(size)
        return new_table(cells, 0, size)

    @staticmethod
    def from_parts(Py_ssize_t size, parts):
        """The reverse of `parts`."""
        if size < 0:
            raise ValueError("a table cannot have a negative length")
        cells = {}
        for name, (descriptions, choices, words, objects) in parts.items():
            cells[name] = cells_from_parts(size, descriptions, choices, words, objects)
        return new_table(cells, 0, size)

    @staticmethod
    def concat(tables):
        """The rows of all these tables. A column that one lacks is None there."""
        return stacked([<Table?>table for table in tables if table is not None])

    def parts(self):
        """Each column without loss, as `(types, choices, words, objects)`.

        `types` lists `(dtype name, zone)` pairs, where the name may also be "null" or "object". If there are
        several, `choices` gives each row's index into them. `words` holds the int64 of each whole number or time
        and the bits of each float as a float64; `objects` holds the rest. A part that is not needed is None.
        """
        return {name: parts_of(cells, self.start, self.start + self.size) for name, cells in self.cells.items()}

    @property
    def columns(self):
        return tuple(self.cells)

    def take(self, positions):
        """The rows at these positions, in this slice, or where a mask is true."""
        chosen = np.arange(*positions.indices(self.size)) if isinstance(positions, slice) else np.asarray(positions)
        if chosen.size and chosen.dtype.kind not in "biu":
            raise TypeError(f"positions are whole numbers, not {short_repr(positions)}")
        chosen = np.arange(self.size)[chosen] if chosen.dtype == bool else chosen.astype(np.int64).reshape(-1)
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < self.size:
            raise IndexError(f"a position is outside this table's {self.size} rows")
        cdef const int32_t[::1] places = np.append(chosen + self.start, 0).astype(np.int32)
        cdef dict taken = {}
        cdef Cells column
        for name, cells in self.cells.items():
            taken[name] = column = new_cells()
            column.gather(cells, &places[0], len(chosen))
        return new_table(taken, 0, len(chosen))

    def select(self, names):
        """Only these columns, in this order."""
        names = [names] if isinstance(names, str) else names
        return new_table({name: _column(self, name) for name in names}, self.start, self.size)

    def beside(self, Table other not None):
        """These columns and then those of another table of the same length."""
        if other.size != self.size:
            raise ValueError(f"a table of {other.size} rows cannot stand beside one of {self.size}")
        return new_table(self.rebased().cells | other.rebased().cells, 0, self.size)

    cpdef Table rebased(self):
        """The same rows, in cells that hold no others."""
        for cells in self.cells.values():
            if (<Cells>cells).size != self.size:
                return self.take(np.arange(self.size))
        return self

    def tolist(self, name):
        """One column, as plain Python values."""
        cdef Cells column = _column(self, name)
        cdef Py_ssize_t i
        return [value_at(column, i) for i in range(self.start, self.start + self.size)]

    def to_pandas(self):
        return export.to_pandas(self)

    def __arrow_c_stream__(self, requested_schema=None):
        return export.to_arrow(self).__arrow_c_stream__(requested_schema)

    def __len__(self):
        return self.size

    def __getitem__(self, name):
        if not isinstance(name, str):
            raise TypeError(f"a table is indexed by a column's name, not {short_repr(name)}; for rows, use take() or list()")
        return array_of(_column(self, name), self.start, self.start + self.size)

    def __contains__(self, item):
        """A column's name, or else a row."""
        return item in self.cells if isinstance(item, str) else any([row == item for row in self])

    def __iter__(self):
        cdef RowIterator rows = RowIterator.__new__(RowIterator)
        rows.cells, rows.at, rows.stop = self.cells, self.start, self.start + self.size
        return rows

    def __eq__(self, other):
        cdef Py_ssize_t i
        if not isinstance(other, Table):
            return NotImplemented
        cdef Table table = other
        if self.size != table.size or self.cells.keys() != table.cells.keys():
            return False
        for name, cells in self.cells.items():
            for i in range(self.size):
                if not same_value(cells, self.start + i, table.cells[name], table.start + i):
                    return False
        return True

    def __reduce__(self):
        return _unpickle, (self.size, self.parts())

    def __repr__(self):
        return render.as_text(self)

    def _repr_html_(self):
        return render.as_html(self)


def _unpickle(size, parts):
    return Table.from_parts(size, parts)


@cython.final
@cython.internal
@cython.freelist(4)
cdef class RowIterator:
    cdef dict cells
    cdef Py_ssize_t at, stop

    def __iter__(self):
        return self

    def __next__(self):
        cdef Py_ssize_t at = self.at
        if at == self.stop:
            raise StopIteration
        self.at += 1
        cdef dict row = self.cells.copy()  # much quicker than inserting the keys
        for name, cells in self.cells.items():
            row[name] = value_at(<Cells>cells, at)
        return row


cdef dict NO_CELLS = {}
cdef int SPARE_COLUMNS = 6  # for the output's own


cdef Table new_table(dict cells, Py_ssize_t start, Py_ssize_t size):
    cdef Table table = Table.__new__(Table)
    table.cells, table.start, table.size = cells, start, size
    return table


cdef Cells _column(Table table, name):
    cells = table.cells.get(name)
    if cells is None:
        raise KeyError(f"no column {short_repr(name)}{did_you_mean(name, table.cells)}")
    return <Cells>cells


cdef inline Py_ssize_t _length(values) except -1:
    """0 if it cannot be told without reading them."""
    if isinstance(values, cnp.ndarray):
        return cnp.PyArray_DIM(values, 0) if cnp.PyArray_NDIM(values) else 0
    return len(values) if isinstance(values, (list, tuple, range)) else 0


cdef Cells _column_for(dict cells, name, Py_ssize_t row, bint may_add):
    cdef Cells column = <Cells>cells.get(name)
    if column is None and may_add:
        if len(cells) >= limits.MAX_COLUMNS + SPARE_COLUMNS:
            raise limits.too_many_columns(name)
        cells[name] = column = new_cells()
        column.since = row
    return column


cdef Table stacked(list tables):
    cdef dict cells = {}
    cdef Py_ssize_t size = 0
    cdef const int32_t[::1] places
    cdef Cells column
    cdef Table table
    for table in tables:
        places = np.arange(table.start, table.start + table.size + 1, dtype=np.int32)
        for name, source in table.cells.items():
            column = cells.setdefault(name, new_cells())
            if table.size:
                column.pad(size)
                column.gather(source, &places[0], table.size)
        size += table.size
    for column in cells.values():
        column.pad(size)
    return new_table(cells, 0, size)
