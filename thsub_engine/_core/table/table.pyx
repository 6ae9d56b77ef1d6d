"""`Table`: the form of every batch on its way in, and of every answer on its way out."""

import numpy as np

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine._core.table import export, render

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t

from thsub_engine._core.table.arrays cimport array_of, cells_from_parts, cells_of, parts_of, type_of
from thsub_engine._core.table.column cimport Cells, same_value, value_at
from thsub_engine._core.table.records cimport read_rows
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse, rows_at, rows_between, stacked_column, values_of

cnp.import_array()

cdef dict NO_CELLS = {}


@cython.final
@cython.freelist(16)
cdef class Table:
    """An immutable set of columns. `table["price"]` is a NumPy array, and iteration gives a dict for each row."""

    def __cinit__(self):
        self.cells = NO_CELLS

    @staticmethod
    def from_columns(columns, bint borrow=False, as_column=None, Py_ssize_t most=limits.MAX_ROWS):
        """Make a table from a mapping of names to arrays or lists. With `borrow` it may share the arrays' memory.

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
    def from_rows(rows, columns=None, Py_ssize_t most=limits.MAX_ROWS):
        """Make a table from rows of any form, with these columns or else all of theirs. An absent field is None."""
        cdef dict cells = {}
        cdef Py_ssize_t size = read_rows(rows, None if columns is None else tuple(columns), most, cells)
        return new_table(cells, 0, size)

    @staticmethod
    def from_parts(Py_ssize_t size, parts):
        """Make a table from what `parts` returned."""
        if size < 0:
            raise ValueError("a table cannot have a negative length")
        return new_table({name: _from_parts(size, *column) for name, column in parts.items()}, 0, size)

    @staticmethod
    def concat(tables):
        """Join the rows of all these tables. A column that one lacks is None there."""
        return stacked([<Table?>table for table in tables if table is not None])

    def parts(self):
        """Return each column without loss, as `(types, choices, words, objects, rows)`.

        `types` lists `(dtype name, zone)` pairs, where the name may also be "null" or "object". If there are
        several, `choices` gives each value's index into them. `words` holds the int64 of each whole number or time
        and the bits of each float as a float64; `objects` holds the rest. If only some rows have the field, `rows`
        lists them, and the other parts cover only those. A part that is not needed is None.
        """
        return {name: _parts(column, self.start, self.start + self.size) for name, column in self.cells.items()}

    def type_of(self, name):
        """Describe the whole column that these rows were taken from, as `(types, examples, frame_type)`.

        `types` is as in `parts`, without "null". `examples` has a value of each. For `frame_type`, see `Cells`.
        """
        return type_of(values_of(_lookup(self, name)))

    def filled(self):
        """Return the same rows, with an explicit None wherever one lacks a field."""
        return new_table({name: self.column(name) for name in self.cells}, 0, self.size)

    cdef Cells column(self, name):
        """Return a cell for each of the table's rows, counted from 0; None if there is no such column."""
        column = self.cells.get(name)
        if type(column) is SparseCells:
            return (<SparseCells>column).spread(self.start, self.start + self.size)
        if column is None or (<Cells>column).size == self.size:
            return <Cells>column
        return rows_between(column, self.start, self.start + self.size)

    @property
    def columns(self):
        return tuple(self.cells)

    def take(self, positions):
        """Copy the rows at these positions, in this slice, or where a mask is true."""
        chosen = np.arange(*positions.indices(self.size)) if isinstance(positions, slice) else np.asarray(positions)
        if chosen.size and chosen.dtype.kind not in "biu":
            raise TypeError(f"positions are whole numbers, not {short_repr(positions)}")
        chosen = np.arange(self.size)[chosen] if chosen.dtype == bool else chosen.astype(np.int64).reshape(-1)
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < self.size:
            raise IndexError(f"a position is outside this table's {self.size} rows")
        cdef const int32_t[::1] rows = np.append(chosen + self.start, 0).astype(np.int32)  # one more, so never empty
        cdef dict taken = {}
        for name, column in self.cells.items():
            taken[name] = rows_at(column, &rows[0], len(chosen))
        return new_table(taken, 0, len(chosen))

    def select(self, names):
        """Keep only these columns, in this order."""
        names = [names] if isinstance(names, str) else names
        return new_table({name: _lookup(self, name) for name in names}, self.start, self.size)

    def beside(self, Table other not None):
        """Join these columns and those of another table of the same length."""
        if other.size != self.size:
            raise ValueError(f"a table of {other.size} rows cannot stand beside one of {self.size}")
        return new_table(self.rebased().cells | other.rebased().cells, 0, self.size)

    cpdef Table rebased(self):
        """Return the same rows in columns that hold no others, so that a row's position is its index in them."""
        for column in self.cells.values():
            if type(column) is Cells:
                is_whole = (<Cells>column).size == self.size
            else:
                is_whole = self.start == 0 and (<SparseCells>column).rank(self.size) == values_of(column).size
            if not is_whole:
                stop = self.start + self.size
                cells = {name: rows_between(own, self.start, stop) for name, own in self.cells.items()}
                return new_table(cells, 0, self.size)
        return self

    def tolist(self, name):
        """Return one column as plain Python values."""
        column = _lookup(self, name)
        cdef Py_ssize_t i
        return [_value(column, i) for i in range(self.start, self.start + self.size)]

    def to_pandas(self):
        return export.to_pandas(self)

    def __arrow_c_stream__(self, requested_schema=None):
        return export.to_arrow(self).__arrow_c_stream__(requested_schema)

    def __len__(self):
        return self.size

    def __getitem__(self, name):
        if not isinstance(name, str):
            advice = "for rows, use take() or list()"
            raise TypeError(f"a table is indexed by a column's name, not {short_repr(name)}; {advice}")
        column = _lookup(self, name)
        if type(column) is Cells:
            return array_of(<Cells>column, self.start, self.start + self.size)
        return array_of(self.column(name), 0, self.size)

    def __contains__(self, item):
        """Look for a column's name, or else for a row."""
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
        for name in self.cells:
            own, others = self.column(name), table.column(name)
            for i in range(self.size):
                if not same_value(own, i, others, i):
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
        cdef dict row = self.cells.copy()  # 20% quicker than inserting the keys
        for name, column in self.cells.items():
            row[name] = _value(column, at)
        return row


cdef Table new_table(dict cells, Py_ssize_t start, Py_ssize_t size):
    cdef Table table = Table.__new__(Table)
    table.cells, table.start, table.size = cells, start, size
    return table


cdef object _lookup(Table table, name):
    column = table.cells.get(name)
    if column is None:
        raise KeyError(f"no column {short_repr(name)}{did_you_mean(name, table.cells)}")
    return column


cdef inline object _value(column, Py_ssize_t row):
    return value_at(<Cells>column, row) if type(column) is Cells else (<SparseCells>column).value_of(row)


cdef inline Py_ssize_t _length(values) except -1:
    """Count the values if that is possible without reading them, or else return 0."""
    if isinstance(values, cnp.ndarray):
        return cnp.PyArray_DIM(values, 0) if cnp.PyArray_NDIM(values) else 0
    return len(values) if hasattr(type(values), "__len__") else 0


cdef tuple _parts(column, Py_ssize_t start, Py_ssize_t stop):
    if type(column) is Cells:
        return *parts_of(column, start, stop), None
    cdef SparseCells sparse = column
    cdef Py_ssize_t i, first = sparse.rank(start), last = sparse.rank(stop)
    rows = np.array([sparse.rows[i] - start for i in range(first, last)], np.int64)
    return *parts_of(sparse.values, first, last), rows


def _from_parts(Py_ssize_t size, types, choices, words, objects, rows=None):
    if rows is None:
        return cells_from_parts(size, types, choices, words, objects)
    if not (np.diff(np.concatenate([[-1], rows, [size]])) > 0).all():
        raise ValueError("the rows that have a field are not listed in order")
    cdef SparseCells sparse = new_sparse(cells_from_parts(len(rows), types, choices, words, objects))
    for row in rows.tolist():
        sparse.rows.push_back(row)
    return sparse


cdef Table stacked(list tables):
    cdef dict parts = {}
    cdef Py_ssize_t size = 0
    cdef Table table
    for table in tables:
        for name, column in table.rebased().cells.items():
            parts.setdefault(name, []).append((size, column))
        size += table.size
    return new_table({name: stacked_column(own, size) for name, own in parts.items()}, 0, size)
