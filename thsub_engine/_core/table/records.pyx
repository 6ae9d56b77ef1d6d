"""One row of any form becomes a dict."""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from thsub_engine._core.errors import InputError, short_repr


@lru_cache(256)
def _fields_of(kind):
    """The names of a dataclass's or named tuple's fields, or None."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple(kind._fields)
    return tuple([field.name for field in dataclasses.fields(kind)]) if dataclasses.is_dataclass(kind) else None


cpdef dict as_dict(row, Py_ssize_t position, tuple columns):
    """`columns` names the values of a plain sequence."""
    if type(row) is not tuple and type(row) is not list:
        if (names := _fields_of(type(row))) is not None:
            return _named(names, row, position) if isinstance(row, tuple) else {n: getattr(row, n) for n in names}
        if hasattr(row, "keys"):
            return dict(row)
        if isinstance(row, np.void) and row.dtype.names:
            return {name: row[name] for name in row.dtype.names}
        is_array = isinstance(row, np.ndarray) and row.ndim == 1
        if isinstance(row, (str, bytes)) or not (is_array or isinstance(row, Sequence)):
            raise InputError(f"row {position} is {short_repr(row)}; give a dict, a dataclass or a named tuple", position)
    if columns is None:
        raise InputError(f"row {position} has no column names; give a dict, or make the engine with columns=", position)
    return _named(columns, row, position)


cdef dict _named(tuple names, row, Py_ssize_t position):
    cdef Py_ssize_t i
    cdef tuple values = tuple(row) if len(row) == len(names) else ()
    if len(values) != len(names):
        raise InputError(f"row {position} has {len(row)} values, and columns= names {len(names)}", position)
    return {names[i]: values[i] for i in range(len(names))}
