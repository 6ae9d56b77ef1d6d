"""Ranks and checks the rows of a table as an engine would, for callers that have no engine."""

import numpy as np

from thsub_engine._core.errors import short_repr

from thsub_engine._core.store.derived cimport MICROSECONDS, NEAREST, Precision, RankColumn
from thsub_engine._core.store.families cimport merged_families
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.paths cimport with_paths
from thsub_engine._core.table.scalars cimport BEGAN_WITH_TEXT_BIT
from thsub_engine._core.table.sparse cimport values_of
from thsub_engine._core.table.table cimport Table


def points_of(Table rows not None, columns, Precision precision=NEAREST):
    """Return an array of shape (rows, columns), with NaN where a value is missing or is not a number."""
    rows = with_paths(rows, columns)
    result = np.empty((rows.size, len(columns)))
    cdef double[:, ::1] points = result
    cdef Py_ssize_t j
    for j, name in enumerate(columns if rows.size else ()):
        _convert(rows, RankColumn(name, precision), &points[0, j], points.shape[1])
    return result


def rank_values(Table rows not None, str name not None):
    """Return one column's values for dominance, with NaN where they are missing. Raise for any that cannot rank."""
    result = np.empty(rows.size)
    cdef double[::1] values = result
    if rows.size:
        _convert(rows, RankColumn(name, MICROSECONDS, lambda: "the query"), &values[0], 1)
    return result


def families_after(Table rows not None, dict families not None):
    """Return what the columns will have held once they have taken these rows."""
    cdef dict cells = rows.rebased().cells
    return families | {name: merged_families(families.get(name, 0), values_of(cells[name])) for name in cells}


def check_ranked(Table rows not None, dict rankers not None, dict families not None):
    """Raise what a push would. `rankers` maps (column, precision) to a query's name; `families` includes the rows."""
    for (name, precision), query in rankers.items():
        if name in rows.cells and not families[name] & BEGAN_WITH_TEXT_BIT:
            _convert(rows, RankColumn(name, precision, lambda: f"query {short_repr(query)}"), NULL, 0)


cdef int _convert(Table rows, RankColumn column, double* values, Py_ssize_t stride) except -1:
    """Stage the column, and copy its values out unless `values` is NULL."""
    cdef Table batch = rows.select([column.name] if column.name in rows.cells else []).filled()
    cdef Py_ssize_t i
    column.stage(<Cells>batch.cells.get(column.name), batch, {})
    for i in range(rows.size if values != NULL else 0):
        values[i * stride] = column.staged[i]
    return 0
