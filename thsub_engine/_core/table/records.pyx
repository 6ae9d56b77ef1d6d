"""Reads rows that come one by one, as mappings, dataclasses, named tuples or plain sequences, into columns."""

import dataclasses
from collections.abc import Sequence, Sized
from functools import lru_cache

import numpy as np

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX
from libcpp.numeric cimport iota

from thsub_engine._core.table.column cimport new_cells
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse

cdef enum:
    ROWS_BETWEEN_SIGNALS = 1 << 16  # how often Ctrl-C is looked for


cdef Py_ssize_t read_rows(rows, tuple declared, Py_ssize_t most, dict columns) except -1:
    """Fill `columns` with the rows' fields, or only the declared ones. Return the number of rows."""
    # Nearly all rows repeat the last one's names. Looking them up by position gains 64% on a batch of dicts.
    cdef list last_names = [], last_columns = []
    cdef Py_ssize_t size = 0, values = 0, position
    cdef Py_ssize_t most_rows = most, most_values = INT64_MAX
    cdef SparseCells column
    if type(rows) is not list and not isinstance(rows, Sized):
        most_rows, most_values = min(most, <Py_ssize_t>limits.MAX_ITERATOR_ROWS), limits.MAX_ITERATOR_VALUES
    elif len(rows) > most:
        raise limits.too_many_rows(most)
    for name in declared or ():
        columns[name] = new_sparse(new_cells())
    for row in rows:
        if type(row) is not dict:
            row = as_dict(row, size, declared)
        values += len(<dict>row)
        if size == most_rows or values > most_values:
            raise limits.too_many_rows(most) if size == most else limits.iterator_too_long()
        position = 0
        for name, value in (<dict>row).items():
            if position == len(last_names):
                last_names.append(name)
                last_columns.append(_column_for(columns, name, declared is None))
            elif last_names[position] is not name:
                last_names[position], last_columns[position] = name, _column_for(columns, name, declared is None)
            column = <SparseCells>last_columns[position]
            position += 1
            if column is not None:
                if column.values.size != size:  # the rows are listed only once one has lacked the field
                    _list_rows(column)
                    column.rows.push_back(size)
                column.values.append(value)
        size += 1
        if size % ROWS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
    for name, column in list(columns.items()):
        if column.values.size == size:
            columns[name] = column.values
        else:
            _list_rows(column)
    return size


cdef inline int _list_rows(SparseCells column) except -1:
    if column.rows.empty():
        column.rows.resize(column.values.size)
        iota(column.rows.begin(), column.rows.end(), 0)
    return 0


cdef object _column_for(dict columns, name, bint may_add):
    column = columns.get(name)
    if column is None and may_add:
        if len(columns) >= limits.MAX_COLUMNS + len(limits.OUTPUT_NAMES):
            raise limits.too_many_columns(name)
        columns[name] = column = new_sparse(new_cells())
    return column


@lru_cache(256)
def _fields_of(kind):
    """Return the names of a dataclass's or named tuple's fields, or None."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple(kind._fields)
    return tuple([field.name for field in dataclasses.fields(kind)]) if dataclasses.is_dataclass(kind) else None


cpdef dict as_dict(row, Py_ssize_t position, tuple columns):
    """Convert one row of any form. `columns` names the values of a plain sequence, and `position` is for errors."""
    if type(row) is not tuple and type(row) is not list:
        if (names := _fields_of(type(row))) is not None:
            return _named(names, row, position) if isinstance(row, tuple) else {n: getattr(row, n) for n in names}
        if hasattr(row, "keys"):
            return dict(row)
        if isinstance(row, np.void) and row.dtype.names:
            return {name: row[name] for name in row.dtype.names}
        is_array = isinstance(row, np.ndarray) and row.ndim == 1
        if isinstance(row, (str, bytes)) or not (is_array or isinstance(row, Sequence)):
            advice = "give a dict, a dataclass or a named tuple"
            raise InputError(f"row {position} is {short_repr(row)}; {advice}", position)
    if columns is None:
        raise InputError(f"row {position} has no column names; give a dict, or make the engine with columns=", position)
    return _named(columns, row, position)


cdef dict _named(tuple names, row, Py_ssize_t position):
    cdef Py_ssize_t i
    cdef tuple values = tuple(row) if len(row) == len(names) else ()
    if len(values) != len(names):
        raise InputError(f"row {position} has {len(row)} values, and columns= names {len(names)}", position)
    return {names[i]: values[i] for i in range(len(names))}
