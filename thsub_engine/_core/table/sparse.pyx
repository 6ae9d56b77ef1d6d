"""`SparseCells`: a column that only some rows have, at a cost that follows their number. It reads as None in the rest.

A table's column is either this or `Cells`. To the store, a row that lacks a field differs from one that has None in it:
a field stays in the output only while some held row has it.
"""

cimport cython
from libcpp.algorithm cimport lower_bound
from libcpp.numeric cimport iota
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, empty_like, new_cells, value_at
from thsub_engine._core.types cimport slot_t


@cython.final
cdef class SparseCells:
    cdef int extend(self, Py_ssize_t row, Cells source, Py_ssize_t i) except -1:
        """Give cell `i` of `source` to a row after all those that have one."""
        cdef slot_t at = i
        self.values.gather(source, &at, 1)
        self.rows.push_back(row)
        return 0

    cdef Py_ssize_t rank(self, Py_ssize_t row) noexcept:
        """Count the rows before this one that have the field."""
        return lower_bound(self.rows.begin(), self.rows.end(), row) - self.rows.begin()

    cdef Cells spread(self, Py_ssize_t start, Py_ssize_t stop):
        """Return a cell for each of these rows."""
        cdef Py_ssize_t i, first = self.rank(start), count = self.rank(stop) - first
        cdef Cells cells = empty_like(self.values), present
        cdef vector[slot_t] sources
        if count:
            present = rows_between(self.values, first, first + count)
            present.pad(count + 1)  # a None for all other rows
            sources.resize(stop - start, count)
            for i in range(count):
                sources[self.rows[first + i] - start] = i
            cells.gather(present, sources.data(), sources.size())
        cells.pad(stop - start)
        return cells

    cdef object value_of(self, Py_ssize_t row):
        cdef size_t i = self.rank(row)
        return value_at(self.values, i) if i < self.rows.size() and self.rows[i] == row else None


cdef SparseCells new_sparse(Cells values):
    """Make a column of these values, for the caller to list their rows."""
    cdef SparseCells sparse = SparseCells.__new__(SparseCells)
    sparse.values = values
    return sparse


cdef Cells values_of(column):
    """Return the cells that a column holds, which also carry its type."""
    return <Cells>column if type(column) is Cells else (<SparseCells?>column).values


cdef object rows_at(column, const slot_t* rows, Py_ssize_t count):
    """Copy these rows of a column."""
    cdef Cells cells
    if type(column) is Cells:
        cells = new_cells()
        cells.gather(<Cells>column, rows, count)
        return cells
    cdef SparseCells source = column
    if source.rows.empty():
        return source
    cdef SparseCells taken = new_sparse(empty_like(source.values))
    cdef size_t found
    cdef Py_ssize_t i
    for i in range(count):
        found = source.rank(rows[i])
        if found < source.rows.size() and source.rows[found] == rows[i]:
            taken.extend(i, source.values, found)
    return taken


cdef object rows_between(column, Py_ssize_t start, Py_ssize_t stop):
    """Copy consecutive rows of a column."""
    cdef vector[slot_t] rows
    rows.resize(stop - start)
    iota(rows.begin(), rows.end(), <slot_t>start)
    return rows_at(column, rows.data(), rows.size())


cdef object stacked_column(list parts, Py_ssize_t size):
    """Join `(first row, column)` pairs, in order of their rows, into one column of `size` rows."""
    cdef SparseCells joined = new_sparse(new_cells())
    cdef vector[slot_t] own
    cdef Py_ssize_t i, first
    cdef Cells values
    for first, column in parts:
        values = values_of(column)
        own.resize(values.size)
        iota(own.begin(), own.end(), 0)
        if values.size:
            joined.values.gather(values, own.data(), own.size())
        joined.values.widen_type(values)
        for i in range(values.size):
            joined.rows.push_back(first + (i if values is column else (<SparseCells>column).rows[i]))
    return joined.values if joined.values.size == size else joined
