"""A table as a pandas frame or an Arrow table, with each library's own types for nulls and zones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thsub_engine._core.arrays import Typed
from thsub_engine._core.errors import InputError, brief
from thsub_engine._core.extras import require

if TYPE_CHECKING:
    from thsub_engine._core.table import Table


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
        return Typed(words.view(dtype), nulls, zone)
    return Typed((words.view(np.float64) if dtype.kind == "f" else words).astype(dtype), nulls)


def to_pandas(table: Table) -> Any:
    pandas = require("pandas", "pandas")

    def column(name: str) -> Any:
        typed = _typed(table, name)
        if typed is None:
            return pandas.Series(table[name], copy=True).infer_objects()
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
            return arrow.array(table[name], from_pandas=True)
        except (arrow.ArrowException, OverflowError) as error:
            message = f"column {brief(name)} has values that no one Arrow type holds; leave it out with `select`"
            raise InputError(message, column=name) from error

    return arrow.table({name: column(name) for name in table.columns})
