"""The float64 values by which an engine would rank the rows of a table."""

import numpy as np

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.store.derived cimport RankColumn
from thsub_engine._core.table.table cimport Table


def points_of(Table rows not None, columns):
    """An array with a line for each row and a value for each column: NaN where it is missing or not a number."""
    result = np.empty((rows.size, len(columns)))
    cdef double[:, ::1] points = result
    cdef Py_ssize_t j
    for j, name in enumerate(columns if rows.size else ()):
        _convert(rows, name, None, &points[0, j], points.shape[1])
    return result


def rank_values(Table rows not None, str name not None):
    """One column, with NaN where it is missing. It raises what an engine would."""
    result = np.empty(rows.size)
    cdef double[::1] values = result
    if rows.size:
        _convert(rows, name, {}, &values[0], 1)
    return result


def check_ranked(Table rows not None, columns, dict families not None):
    """Raise what an engine would that ranks by these columns, and whose columns have held these families."""
    for name in rows.cells:
        if name in columns:
            _convert(rows, name, families, NULL, 0)


cdef int _convert(Table rows, name, dict families, double* values, Py_ssize_t stride) except -1:
    """With no `families` anything is accepted, and with no `values` nothing is written."""
    cdef Table alone = rows if rows.start == 0 or name not in rows.cells else rows.select([name]).rebased()
    cdef Cells cells = alone.cells.get(name)
    cdef RankColumn column = RankColumn(name)
    cdef Py_ssize_t i
    if families is not None and cells is not None:
        families = {name: families.get(name, 0) | cells.families}
    column.stage(cells, alone, families)
    for i in range(rows.size if values != NULL else 0):
        values[i * stride] = column.staged[i]
    return 0
