"""The float64 values by which an engine would rank the rows of a table."""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.column cimport Cells, new_cells
from thsub_engine._core.derived cimport RankColumn
from thsub_engine._core.table cimport Table, new_table

import numpy as np


def points_of(Table rows not None, columns):
    """An array with a line for each row and a value for each column: NaN where it is missing or not a number."""
    result = np.empty((rows.size, len(columns)))
    cdef double[:, ::1] points = result
    cdef RankColumn column
    cdef Table alone
    cdef Py_ssize_t i, j
    for j, name in enumerate(columns if rows.size else ()):
        column, alone = RankColumn(name), _alone(rows, name)
        column.stage(alone.cells.get(name), alone, None)
        for i in range(rows.size):
            points[i, j] = column.staged[i]
    return result


def check_ranked(Table rows not None, columns, dict families not None):
    """Raise what an engine would that ranks by these columns, and whose columns have held these families."""
    cdef Cells cells
    cdef Table alone
    for name, cells in rows.cells.items():
        if name in columns:
            alone = _alone(rows, name)
            RankColumn(name).stage(alone.cells[name], alone, {name: families.get(name, 0) | cells.families})


cdef Table _alone(Table rows, name):
    """The table, or at least this column of it, with its first row in the first cell."""
    cdef vector[int32_t] places
    cdef Py_ssize_t i
    if rows.start == 0 or name not in rows.cells:
        return rows
    for i in range(rows.size):
        places.push_back(rows.start + i)
    cdef Cells cells = new_cells()
    cells.gather(<Cells>rows.cells[name], places.data(), rows.size)
    return new_table({name: cells}, 0, rows.size)
