"""Follows a name such as "offer.price" into the mappings and structs in a table's cells.

A row that has a column of that very name keeps its value. Otherwise the path starts from the shortest column that
begins it, and takes at each level the shortest key that goes on with it. So keys may have dots too.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from thsub_engine._core.table.column cimport Cells, new_cells, tag_at
from thsub_engine._core.table.scalars cimport OBJECT_TAG
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse, values_of
from thsub_engine._core.table.table cimport Table, new_table

cdef enum:
    MOST_DOTS = 32  # a name with more is only a column's

cdef object ABSENT = object()
cdef object STRUCT = np.void


cpdef bint is_path(name) except -1:
    return isinstance(name, str) and "." in <str>name and (<str>name).count(".") <= MOST_DOTS


cpdef list sources_of(str name):
    """Return the columns from which a name may get its values: those that begin it, and itself."""
    parts = name.split(".") if is_path(name) else [name]
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


@lru_cache(maxsize=1024)
def _parsed(str name):
    """Return a name's parts, and the columns that begin it if it is a path. Keeping them gains 20% on `push_one`."""
    return name.split("."), [source for source in sources_of(name) if source != name]


cpdef Table with_paths(Table table, names):
    """Return the table with a column for each of these names that is a path into some row. It may be the same table."""
    cdef dict found = {}
    for name in names:
        if is_path(name) and (roots := _roots(table, name)):
            table = table.rebased()
            column = _followed(table, name, roots)
            if column is not None:
                found[name] = column
    return new_table(table.cells | found, 0, table.size) if found else table


cdef list _roots(Table table, str name):
    """List the columns that begin the path and may hold mappings, each with the position of the path's next part."""
    cdef list roots = [], sources = _parsed(name)[1]
    cdef Py_ssize_t count
    for count in range(1, len(sources) + 1):
        column = table.cells.get(sources[count - 1])
        if column is not None and values_of(column).families & MAPPINGS:
            roots.append((sources[count - 1], count))
    return roots


cdef object _followed(Table table, str name, list roots):
    """Return the path's column, which is sparse if some rows lack it; or None if it leads nowhere in any."""
    cdef list parts = _parsed(name)[0], starts = [(table.column(root), at) for root, at in roots]
    cdef SparseCells column = new_sparse(new_cells())
    cdef Py_ssize_t row, own_at, followed = 0
    own = table.cells.get(name)
    if type(own) is Cells:
        return None
    for row in range(table.size):
        own_at = 0 if own is None else (<SparseCells>own).rank(row)
        if own is not None and (<SparseCells>own).rank(row + 1) > own_at:
            column.extend(row, values_of(own), own_at)
        elif (value := _value_in(starts, row, parts)) is not ABSENT:
            column.values.append(value)
            column.rows.push_back(row)
            followed += 1
    if not followed:
        return None
    return column.values if column.values.size == table.size else column


cdef object _value_in(list starts, Py_ssize_t row, list parts):
    cdef Cells cells
    for cells, at in starts:
        if tag_at(cells, row) == OBJECT_TAG and (value := _descend(cells.objects[row], parts, at)) is not ABSENT:
            return value
    return ABSENT


cdef object _descend(value, list parts, Py_ssize_t at):
    while at < len(parts) and value is not ABSENT:
        holder, key = value, parts[at]
        value, at = _field(holder, key), at + 1
        while value is ABSENT and at < len(parts):
            key = f"{key}.{parts[at]}"
            value, at = _field(holder, key), at + 1
    return value


cdef inline object _field(holder, key):
    if type(holder) is dict:
        return (<dict>holder).get(key, ABSENT)
    if type(holder) is list:  # Arrow gives a map as a list of pairs
        for entry in <list>holder:
            if type(entry) is tuple and len(entry) == 2 and type(entry[0]) is str and entry[0] == key:
                return entry[1]
    elif isinstance(holder, Mapping):
        return holder.get(key, ABSENT)
    elif type(holder) is STRUCT and key in (holder.dtype.names or ()):
        return holder[key]
    return ABSENT
