"""Converts a table to a pandas frame or an Arrow table, with each library's own types for nulls and zones.

A column takes the type of the whole stream's column, so that all tables of one stream have one schema. Only where no
one type holds all of the stream's values does it take the type of its own.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import date, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.table import scalars
from thsub_engine._core.table.arrays import FrameColumn
from thsub_engine._core.util.extras import require

if TYPE_CHECKING:
    from thsub_engine._core.table.table import Table

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this size
NULL = "null", None


class Categories(NamedTuple):
    """Marks a column that came as categories. `values` is None if the frame did not fix them."""

    values: Any
    ordered: bool

    def covering(self, values: list[Any]) -> Categories:
        """Return these categories, or if they leave out one of `values`, unfixed ones."""
        if self.values is None or not set(values) - {None} <= set(self.values):
            return Categories(None, False)
        return self


def to_pandas(table: Table) -> Any:
    pandas = require("pandas", "pandas")
    columns = {name: _pandas_column(pandas, table.select([name]).filled(), name) for name in table.columns}
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(table)))


def to_arrow(table: Table) -> Any:
    arrow = require("pyarrow", "arrow")
    return arrow.table({name: _arrow_column(arrow, table.select([name]).filled(), name) for name in table.columns})


def _as_array(table: Table, name: str, wanted: list[tuple[str, str | None]] | None = None) -> FrameColumn | None:
    """Convert the column to the one NumPy type that holds all `wanted` types, by default its own; or return None."""
    types, choices, words, _, _ = table.parts()[name]
    wanted = [own for own in types if own != NULL] if wanted is None else wanted
    dtypes = [np.dtype(dtype) for dtype, _ in wanted]
    kinds = {dtype.kind for dtype in dtypes}
    if not wanted or "O" in kinds or (len(wanted) > 1 and not kinds <= set("iuf")):
        return None
    choices = np.zeros(len(table), np.uint8) if choices is None else choices
    nulls = choices == types.index(NULL) if NULL in types else None
    words = np.zeros(len(table), np.int64) if words is None else words if nulls is None else np.where(nulls, 0, words)
    dtype: np.dtype[Any] = dtypes[0] if len(wanted) == 1 else np.dtype(np.float64 if "f" in kinds else np.int64)
    if dtype.kind in "Mm":
        # pandas and Arrow have no unit coarser than a second, but for dates.
        is_coarse = np.datetime_data(dtype)[0] in ("W", "D", "h", "m") and dtype != "datetime64[D]"
        return FrameColumn(words.view(dtype).astype(f"{dtype.kind}8[s]" if is_coarse else dtype), nulls, wanted[0][1])
    if dtype.kind != "f":
        return FrameColumn(words.astype(dtype), nulls)
    values = words.view(np.float64).astype(dtype) if kinds == {"f"} else words.view(np.float64).copy()
    if kinds != {"f"}:
        is_integer = np.array([not own.startswith("float") for own, _ in types])[choices]
        integers = words[is_integer]
        if ((integers > EXACT_INTEGERS) | (integers < -EXACT_INTEGERS)).any():
            return None
        values[is_integer] = integers
    return FrameColumn(values, nulls)


def _pandas_column(pandas: Any, table: Table, name: str) -> Any:
    types, _, frame_type = table.type_of(name)
    if isinstance(frame_type, Categories):
        with suppress(TypeError):  # a value that cannot be a category was pushed later
            return pandas.Categorical(table.tolist(name), *frame_type.covering(table.tolist(name)))
    column = _as_array(table, name, types) or _as_array(table, name)
    if column is None:
        series = pandas.Series(table[name], dtype=table[name].dtype, copy=True)
        would_round = series.dtype == object and any(type(v) is int and abs(v) > EXACT_INTEGERS for v in series)
        return series if would_round else series.infer_objects()
    series = pandas.Series(column.values)
    if column.zone is not None:
        series = series.dt.tz_localize("UTC").dt.tz_convert(column.zone)
    if column.nulls is None:
        return series
    return (series.convert_dtypes() if column.values.dtype.kind in "iub" else series).mask(column.nulls)


def _arrow_column(arrow: Any, table: Table, name: str) -> Any:
    types, examples, frame_type = table.type_of(name)
    failures = arrow.ArrowException, OverflowError, TypeError, RecursionError
    if isinstance(frame_type, arrow.DataType):
        with suppress(*failures):
            values = table.tolist(name)
            array = arrow.array(values, frame_type)
            if repr(array.to_pylist()) == repr(values):  # Arrow drops what a type has no room for
                return array
    for wanted, first in (types, examples), (None, []):
        try:
            if column := _as_array(table, name, wanted):
                array = arrow.array(column.values, mask=column.nulls)
                array = array if column.zone is None else array.cast(arrow.timestamp(array.type.unit, column.zone))
            else:
                array = _arrow_objects(arrow, first + table.tolist(name))[len(first) :]
            return _arrow_categories(arrow, array, frame_type) if isinstance(frame_type, Categories) else array
        except failures as error:
            cause = error
    message = f"column {short_repr(name)} has values that no one Arrow type holds; leave it out with `select`"
    raise InputError(message, column=name) from cause


def _arrow_categories(arrow: Any, array: Any, categories: Categories) -> Any:
    with suppress(arrow.ArrowException, TypeError):
        if categories.ordered and categories.covering(array.to_pylist()).ordered:
            dictionary = arrow.array(list(categories.values), array.type)
            codes = require("pyarrow.compute", "arrow").index_in(array, dictionary)
            return arrow.DictionaryArray.from_arrays(codes, dictionary, ordered=True)
        return array.dictionary_encode()
    return array


def _arrow_objects(arrow: Any, values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int} and any(value and value >= 2**63 for value in values):
        return arrow.array(values, arrow.uint64())
    if kinds and kinds <= {list, dict}:
        with suppress(arrow.ArrowException):
            return arrow.array(values, from_pandas=True)
        return arrow.array(values, _type_with_maps(arrow, values), from_pandas=True)
    if not (kinds <= {str, int, float, bool} or kinds == {date}):
        measures = [scalars.measure(value) for value in values]
        families = {family for family, _ in measures} - {0}
        if families & {scalars.INSTANTS, scalars.ZONED_INSTANTS, scalars.DURATIONS}:
            return _arrow_times(arrow, values, families, [size for _, size in measures])
    return arrow.array(values, from_pandas=True)


def _type_with_maps(arrow: Any, values: list[Any]) -> Any:
    """Infer a type as Arrow does, except that a list of pairs is a map, which is how Arrow gives maps to Python."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {dict}:
        names = dict.fromkeys(name for value in present for name in value)
        return arrow.struct({name: _type_with_maps(arrow, [value.get(name) for value in present]) for name in names})
    if kinds != {list}:
        return arrow.array(present, from_pandas=True).type
    items = [item for value in present for item in value]
    if items and all(type(item) is tuple and len(item) == 2 for item in items):
        return arrow.map_(*(_type_with_maps(arrow, list(side)) for side in zip(*items, strict=True)))
    return arrow.list_(_type_with_maps(arrow, items))


def _arrow_times(arrow: Any, values: list[Any], families: set[int], nanoseconds: list[Any]) -> Any:
    """Convert times exactly. Left to itself, Arrow would round them and give them all the type of the first."""
    if len(families) > 1:
        raise TypeError("times are mixed with values of another kind")
    unit, grain = ("ns", 1) if any(size and size % 1000 for size in nanoseconds) else ("us", 1000)
    counts = [None if size is None else size // grain for size in nanoseconds]
    if families == {scalars.DURATIONS}:
        return arrow.array(counts, arrow.duration(unit))
    zones = {id(zone): zone for value in values if (zone := getattr(value, "tzinfo", None))}  # some cannot be hashed
    names = {_zone_name(arrow, zone) for zone in zones.values()}
    return arrow.array(counts, arrow.timestamp(unit, names.pop() if len(names) == 1 else "UTC" if names else None))


def _zone_name(arrow: Any, zone: tzinfo) -> str:
    """Return the name by which Arrow knows a zone, or else "UTC", which keeps the instants."""
    with suppress(arrow.ArrowException, LookupError, TypeError, ValueError):
        kind = arrow.timestamp("s", zone)
        arrow.scalar(0, kind).as_py()  # raises if the name is not a zone's
        return str(kind.tz)
    return "UTC"
