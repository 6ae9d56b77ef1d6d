"""Converts every form of batch to a `Table`, and keys to delete to a list."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine._core.limits import DEFAULT_MAX_ROWS, MAX_ROWS, OUTPUT_NAMES, too_many_rows
from thsub_engine._core.table import scalars
from thsub_engine._core.table.arrays import FrameColumn
from thsub_engine._core.table.table import Table

if TYPE_CHECKING:
    from thsub_engine.ingest.frames import DataFrameReader

Columns = tuple[str, ...] | None
FORMS = "a list of dicts, a mapping of columns, a structured array or a data frame"


def read(rows: Any, columns: Columns = None, borrow: bool = False, most: int = MAX_ROWS) -> Table:
    """Convert a batch to a table, with only `columns` if given. With `borrow` it may share the caller's arrays.

    More than `most` rows is a `LimitError`, raised without reading the rest.
    """
    if type(rows) is dict and columns is None:
        table = Table.from_columns(rows, borrow, _as_column, most)
    else:
        table = _read_any(rows, columns, borrow, most)
    if len(table) > most:
        raise too_many_rows(most)
    return table


def source_of(rows: Any) -> "Table | DataFrameReader":
    """Return something to `select` and `take` the rows from. Of a data frame, only what is asked for is converted."""
    if not _is_frame(rows):
        return read(rows, None, True)
    from thsub_engine.ingest.frames import DataFrameReader

    return DataFrameReader(rows)


def _is_frame(rows: Any) -> bool:
    is_tabular = hasattr(rows, "__arrow_c_stream__") or hasattr(type(rows), "columns")
    return is_tabular and not isinstance(rows, Mapping | Table)


def _read_any(rows: Any, columns: Columns, borrow: bool, most: int) -> Table:
    if type(rows) is list:
        return _read_rows(rows, columns, most)
    if isinstance(rows, Table):
        pushed = [name for name in rows.columns if name not in OUTPUT_NAMES]  # an answer may be pushed as it is
        return rows.select(_declared(pushed, columns)).rebased()
    if isinstance(rows, np.ndarray) and (rows.dtype.names or rows.ndim != 1):
        rows = _array_columns(rows, columns)
    elif _is_frame(rows):
        from thsub_engine.ingest.frames import DataFrameReader

        frame = DataFrameReader(rows)
        return frame.select(_declared(frame.columns, columns), borrow)
    if isinstance(rows, Mapping):
        return _read_columns(rows, columns, borrow, most)
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"{short_repr(rows)} is not a batch of rows; give {FORMS}")
    return _read_rows(rows, columns, most)


def _read_columns(given: Mapping[str, Any], columns: Columns, borrow: bool, most: int) -> Table:
    kept = given if columns is None else {name: given[name] for name in _declared(given, columns)}
    return Table.from_columns(kept, borrow, _as_column, most)


def _declared(names: Collection[str], columns: Columns) -> list[str]:
    """Keep the names that are declared. If none is, all the data would be dropped, so that is an error."""
    kept = [name for name in names if columns is None or name in columns]
    if columns and names and not kept:
        first = next(iter(names))
        problem = f"the batch has none of the declared columns; its first is {short_repr(first)}"
        raise InputError(f"{problem}{did_you_mean(str(first), columns) or '; rename its columns'}")
    return kept


def _read_rows(rows: Iterable[Any], columns: Columns, most: int) -> Table:
    if columns and type(rows) is list and len(rows) <= most and _are_sequences(rows, len(columns)):
        # This gains 25% over making a dict of each row.
        return Table.from_columns({name: [row[i] for row in rows] for i, name in enumerate(columns)})
    return Table.from_rows(rows, columns, most)


def _are_sequences(rows: list[Any], width: int) -> bool:
    """Whether all rows are plain tuples or lists of this length."""
    plain = {tuple, list}
    return set(map(type, rows[:1])) <= plain and set(map(type, rows)) <= plain and set(map(len, rows)) == {width}


def _array_columns(array: np.ndarray[Any, Any], columns: Columns) -> dict[str, Any]:
    if array.dtype.names and array.ndim == 1:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim != 2 or array.dtype.names:
        raise InputError(f"an array of shape {array.shape} is not a batch of rows; give one row to each line")
    if columns is None:
        raise InputError("a 2-D array has no column names; make the engine with columns=")
    if array.shape[1] != len(columns):
        raise InputError(f"the array has {array.shape[1]} columns, and columns= names {len(columns)}")
    plain = np.asarray(array) if isinstance(array, np.matrix) else array
    return {name: plain[:, i] for i, name in enumerate(columns)}


def _as_column(values: Any, name: str) -> Any:
    """Check a column that is neither a list nor a plain array, and convert it if it is a frame library's."""
    if isinstance(values, np.ndarray | FrameColumn):
        return values
    if type(values).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow") and hasattr(values, "__len__"):
        from thsub_engine.ingest import frames

        return frames.column_of(values)
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        problem = f"column {short_repr(name)} is {short_repr(values)}, not a sequence of values"
        raise InputError(f"{problem}; give one row to push_one() or update_one(), or put it in a list", None, name)
    return values


def read_keys(keys: Any, key: tuple[str, ...], listed: bool) -> list[Any]:
    """Check and list the keys for `delete`. If the engine's `key=` was `listed`, a key may be a 1-tuple."""
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"delete takes a list of keys, not {short_repr(keys)}; put a single key in a list")
    if type(keys) not in (list, tuple, set):
        if isinstance(keys, Mapping | Table) or hasattr(type(keys), "columns"):
            raise InputError(f"delete takes a list of keys, not a {type(keys).__name__}; give just the keys in it")
        column = keys if isinstance(keys, Set) else _as_column(keys, "key")
        keys = Table.from_columns({"key": column}, most=DEFAULT_MAX_ROWS).tolist("key")
    return [read_key(value, key, listed) for value in keys]


def read_key(value: Any, key: tuple[str, ...], listed: bool) -> Any:
    """Check one key, as `read_keys` does."""
    is_whole = isinstance(value, tuple) and len(value) == len(key)
    if len(key) > 1 and not is_whole:
        raise InputError(f"{short_repr(value)} is not a key; keys here are tuples like {short_repr(key)}")
    if not isinstance(value, str | int) and scalars.measure(value)[0] == scalars.UNHASHABLES:
        raise InputError(f"{short_repr(value)} cannot be a key; use text, a number or a tuple of them")
    return value[0] if listed and is_whole and len(key) == 1 else value
