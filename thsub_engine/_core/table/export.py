"""A table as a pandas frame or an Arrow table, with each library's own types for nulls and zones."""

from __future__ import annotations

from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.table import scalars
from thsub_engine._core.table.arrays import Typed
from thsub_engine._core.util.extras import require

if TYPE_CHECKING:
    from thsub_engine._core.table.table import Table


def _typed(table: Table, name: str) -> Typed | None:
    """The column, if its values other than None are all of one NumPy type."""
    types, choices, words, _ = table.select([name]).parts()[name]
    present = [(dtype, zone) for dtype, zone in types if dtype != "null"]
    if len(present) != 1 or words is None:
        return None
    dtype, zone = np.dtype(present[0][0]), present[0][1]
    nulls = None if choices is None else choices == types.index(("null", None))
    words = words if nulls is None else np.where(nulls, 0, words)
    if dtype.kind in "Mm":
        # pandas and Arrow have no unit coarser than a second, but for dates.
        is_coarse = np.datetime_data(dtype)[0] in ("W", "D", "h", "m") and dtype != "datetime64[D]"
        return Typed(words.view(dtype).astype(f"{dtype.kind}8[s]" if is_coarse else dtype), nulls, zone)
    return Typed((words.view(np.float64) if dtype.kind == "f" else words).astype(dtype), nulls)


def to_pandas(table: Table) -> Any:
    pandas = require("pandas", "pandas")

    def column(name: str) -> Any:
        typed = _typed(table, name)
        if typed is None:
            series = pandas.Series(table[name], dtype=table[name].dtype, copy=True)
            would_round = series.dtype == object and any(type(v) is int and abs(v) > 2**53 for v in series)
            return series if would_round else series.infer_objects()
        series = pandas.Series(typed.values, copy=True)
        if typed.zone is not None:
            series = series.dt.tz_localize("UTC").dt.tz_convert(typed.zone)
        if typed.nulls is None:
            return series
        return (series.convert_dtypes() if typed.values.dtype.kind in "iub" else series).mask(typed.nulls)

    return pandas.DataFrame({name: column(name) for name in table.columns}, index=pandas.RangeIndex(len(table)))


def to_arrow(table: Table) -> Any:
    arrow = require("pyarrow", "arrow")

    def column(name: str) -> Any:
        typed = _typed(table, name)
        if typed is not None:
            array = arrow.array(typed.values, mask=typed.nulls)
            return array if typed.zone is None else array.cast(arrow.timestamp(array.type.unit, typed.zone))
        try:
            return _arrow_objects(arrow, table[name])
        except (arrow.ArrowException, OverflowError, TypeError) as error:
            message = f"column {short_repr(name)} has values that no one Arrow type holds; leave it out with `select`"
            raise InputError(message, column=name) from error

    return arrow.table({name: column(name) for name in table.columns})


def _arrow_objects(arrow: Any, values: Any) -> Any:
    """Left to itself, Arrow would round times and give them all the type of the first."""
    kinds = set(map(type, values)) - {type(None)} if values.dtype == object else set()
    if kinds == {int} and any(value and value >= 2**63 for value in values):
        return arrow.array(values, arrow.uint64())
    if kinds <= {str, int, float, bool} or kinds == {date}:
        return arrow.array(values, from_pandas=True)
    measures = [scalars.measure(value) for value in values]
    families = {family for family, _ in measures} - {0}
    if not families & {scalars.INSTANTS, scalars.ZONED_INSTANTS, scalars.DURATIONS}:
        return arrow.array(values, from_pandas=True)
    if len(families) > 1:
        raise TypeError("times are mixed with values of another kind")
    unit, grain = ("ns", 1) if any(size and size % 1000 for _, size in measures) else ("us", 1000)
    zones = {getattr(value, "tzinfo", None) for value in values} - {None}
    kind = arrow.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC" if zones else None)
    counts = [None if size is None else size // grain for _, size in measures]
    return arrow.array(counts, arrow.duration(unit) if families == {scalars.DURATIONS} else kind)
