"""Columns of pandas, polars and Arrow tables, without the losses of `to_numpy`. Imported when one arrives."""

from typing import Any

import narwhals as nw
import numpy as np

from thsub_engine._core.arrays import Typed, is_known_zone
from thsub_engine._core.errors import InputError, brief
from thsub_engine._core.extras import require


def columns_of(frame: Any, wanted: tuple[str, ...] | None) -> dict[str, Any]:
    if not (nw.dependencies.is_pandas_dataframe(frame) or nw.dependencies.is_polars_dataframe(frame)):
        if not hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "dtype"):
            raise InputError(f"a {type(frame).__name__} is not a table of rows in memory; collect it into a data frame")
        frame = require("pyarrow", "arrow").table(frame)
    names = list(frame.column_names if nw.dependencies.is_pyarrow_table(frame) else frame.columns)
    if len(set(names)) < len(names):
        twice = next(name for i, name in enumerate(names) if name in names[:i])
        raise InputError(f"two columns are named {brief(twice)}; rename or drop one", None, str(twice))
    kept = [name for name in names if wanted is None or name in wanted] or names[:1]
    return {name: column_of(frame[name]) for name in kept}


def column_of(native: Any) -> Any:
    """What `Table.from_columns` takes, for a series or an Arrow array."""
    if isinstance(getattr(native, "dtype", None), np.dtype):
        return native.to_numpy()
    if type(native).__module__.startswith("pyarrow") and not hasattr(native, "chunks"):
        native = require("pyarrow", "arrow").chunked_array([native])
    series = nw.from_native(native, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return list(native)
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        if is_known_zone(dtype.time_zone):
            naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return Typed(naive.to_numpy(), None, dtype.time_zone)
    elif isinstance(dtype, nw.Datetime | nw.Duration):
        return series.to_numpy()
    nulls = series.is_null().to_numpy() if series.null_count() else None
    if dtype == nw.Boolean or dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        filled = series if nulls is None else series.fill_null(False if dtype == nw.Boolean else 0)
        return Typed(filled.to_numpy(), nulls)
    if dtype == nw.String:
        return Typed(series.to_numpy(), nulls)
    values = series.to_list()
    return values if nulls is None else [None if null else value for value, null in zip(values, nulls, strict=True)]
