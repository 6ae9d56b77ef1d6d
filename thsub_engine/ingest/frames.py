"""Reads pandas, polars and Arrow tables, without the losses of `to_numpy`. It is imported only when one arrives."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.table.arrays import FrameColumn, is_known_zone
from thsub_engine._core.table.arrow_text import texts_of
from thsub_engine._core.table.export import Categories
from thsub_engine._core.table.list_cells import split_lists
from thsub_engine._core.table.paths import sources_of
from thsub_engine._core.table.table import Table
from thsub_engine._core.util.extras import require

ARROW_TEXT = "string", "large_string"
PLAIN_FIELDS = *ARROW_TEXT, "int64", "double", "String", "Int64", "Float64"  # as Arrow and polars name them
FEW_ROWS = 500  # converting this many costs less than a call to a frame library: `evaluate` gains 39%


class DataFrameReader:
    """Reads chosen columns or rows of a pandas, polars or Arrow table, or of anything else with an Arrow stream."""

    def __init__(self, native: Any) -> None:
        if not (nw.dependencies.is_pandas_dataframe(native) or nw.dependencies.is_polars_dataframe(native)):
            if not hasattr(native, "__arrow_c_stream__") or hasattr(native, "dtype"):
                raise InputError(f"a {type(native).__name__} is not a table of rows; collect it into a data frame")
            if not nw.dependencies.is_pyarrow_table(native):
                native = _read_stream(native)
        self._native = native
        self._read: dict[str, Any] = {}
        self.columns = names = tuple(
            native.column_names if nw.dependencies.is_pyarrow_table(native) else native.columns
        )
        if len(set(names)) < len(names):
            twice = next(name for i, name in enumerate(names) if name in names[:i])
            raise InputError(f"two columns are named {short_repr(twice)}; rename or drop one", None, str(twice))

    def arrays(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """Return these columns, or all, as `Table.from_columns` takes them."""
        return {name: column_of(self._column(name)) for name in (self.columns if names is None else names)}

    def select(self, names: Sequence[str], borrow: bool = True) -> Table:
        # With no name, one column is read all the same, since the rows still count.
        return Table.from_columns(self.arrays(names or self.columns[:1]), borrow).select(names)

    def take(self, positions: NDArray[np.int64]) -> Table:
        if len(self._native) <= FEW_ROWS:
            return self.select(self.columns).take(positions)
        return Table.from_columns({name: column_of(self._column(name), positions) for name in self.columns}, True)

    def open_field(self, path: str) -> bool:
        """Let `select` take a path as a column if it leads through structs to plain values, and say whether it does.

        No struct then becomes a dict, which makes `evaluate` of a path about 25 times as fast.
        """
        root, *keys = path.split(".")
        if not keys or [source for source in sources_of(path) if source in self.columns] != [root]:
            return False
        column = _unpacked(self._column(root))
        for key in keys:
            if (column := _field(column, key)) is None:
                return False
        series = nw.from_native(column, series_only=True)
        kind = column.dtype if nw.dependencies.is_polars_series(column) else column.type
        if str(kind) not in PLAIN_FIELDS or series.null_count() == len(series):
            return False
        self._read[path] = column
        return True

    def _column(self, name: str) -> Any:
        """Return a column, out of its pandas series if that says no more. Each call to pandas takes microseconds."""
        if name not in self._read:
            column = self._native[name]
            dtype: Any = getattr(column, "dtype", None)
            if isinstance(dtype, np.dtype):
                column = column.to_numpy()
            elif getattr(dtype, "storage", None) == "pyarrow" and dtype.name in ("str", "string"):
                column = column.array.__arrow_array__()
            self._read[name] = column
        return self._read[name]


def _field(structs: Any, key: str) -> Any:
    """Return one field of a column of structs; or None if there is none, or dots in the names leave a doubt."""
    if nw.dependencies.is_polars_series(structs):
        names = [field.name for field in getattr(structs.dtype, "fields", ())]
    else:
        is_struct = nw.dependencies.is_pyarrow_chunked_array(structs) and str(structs.type).startswith("struct<")
        names = [field.name for field in structs.type] if is_struct else []
    if names.count(key) != 1 or any("." in name for name in names):
        return None
    if nw.dependencies.is_polars_series(structs):
        return structs.struct.field(key)
    return require("pyarrow.compute", "arrow").struct_field(structs, names.index(key))


def _read_stream(source: Any) -> Any:
    """Collect an Arrow stream into a table. A reader may be endless, so it has the limits of an iterator."""
    arrow = require("pyarrow", "arrow")
    if not isinstance(source, arrow.RecordBatchReader):
        return arrow.table(source)
    batches, rows = [], 0
    for batch in source:
        batches.append(batch)
        rows += max(batch.num_rows, 1)
        if rows > limits.MAX_ITERATOR_ROWS or rows * batch.num_columns > limits.MAX_ITERATOR_VALUES:
            raise limits.iterator_too_long()
    return arrow.Table.from_batches(batches, source.schema)


def column_of(native: Any, positions: NDArray[np.int64] | None = None) -> Any:
    """Convert a series or an Arrow array, or some of its rows, to what `Table.from_columns` takes."""
    if isinstance(native, np.ndarray) and positions is not None:
        return native.take(positions)
    if positions is None and (plain := _plain_array(native)) is not None:
        return plain
    values = _values(native, positions)
    frame_type = _frame_type(native)
    if frame_type is None:
        return values
    if isinstance(values, FrameColumn):
        return FrameColumn(values.values, values.nulls, values.zone, frame_type, values.example)
    return FrameColumn(values, frame_type=frame_type)


def _frame_type(native: Any) -> Any:
    """Return the part of a column's type that its values do not show: its categories, or a nested Arrow type."""
    if nw.dependencies.is_polars_series(native):
        if (name := type(native.dtype).__name__) == "Enum":
            return Categories(native.dtype.categories.to_list(), True)  # type: ignore[attr-defined]
        return Categories(None, False) if name == "Categorical" else None
    dtype: Any = getattr(native, "dtype", None)
    if hasattr(dtype, "categories"):
        return Categories(dtype.categories, bool(dtype.ordered))
    kind = getattr(dtype, "pyarrow_dtype", getattr(native, "type", None))
    if kind is None or not hasattr(kind, "num_fields"):
        return None
    if hasattr(kind, "ordered"):
        first = getattr(native, "chunks", None) or [native]
        values = first[0].dictionary.to_pylist() if kind.ordered and hasattr(first[0], "dictionary") else None
        return Categories(values, values is not None)
    return kind if hasattr(kind, "precision") or (kind.num_fields and not hasattr(kind, "run_end_type")) else None


def _values(native: Any, positions: NDArray[np.int64] | None) -> Any:
    native = _unpacked(native)
    if nw.dependencies.is_pyarrow_chunked_array(native) and str(native.type) in ARROW_TEXT:
        return FrameColumn(texts_of(native, positions), example="")
    native = native if positions is None else _taken(native, positions)
    if (plain := _plain_array(native)) is not None:
        return plain
    if nw.dependencies.is_polars_series(native) and str(native.dtype) == "String":
        return FrameColumn(native.to_numpy(), example="")
    if (lists := _plain_lists(native)) is not None:
        return lists
    series = nw.from_native(native, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return list(native)
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        if is_known_zone(dtype.time_zone, dtype.time_unit):
            naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return FrameColumn(naive.to_numpy(), None, dtype.time_zone)
    elif isinstance(dtype, nw.Datetime | nw.Duration):
        return series.to_numpy()
    nulls = series.is_null().to_numpy() if series.null_count() else None
    if dtype == nw.Boolean or dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        filled = series if nulls is None else series.fill_null(False if dtype == nw.Boolean else 0)
        return FrameColumn(filled.to_numpy(), nulls)
    if dtype == nw.Date:
        return FrameColumn(series.to_numpy().astype("datetime64[D]"), nulls)
    if dtype == nw.String:
        return FrameColumn(native.to_numpy(), nulls, example="")  # narwhals would pad all text to the longest
    values = series.to_list()
    return values if nulls is None else [None if null else value for value, null in zip(values, nulls, strict=True)]


def _unpacked(native: Any) -> Any:
    """Convert Arrow data, in pandas too, to a chunked array of a type that Arrow's kernels take. Leave the rest."""
    if getattr(getattr(native, "dtype", None), "storage", None) == "pyarrow":
        native = getattr(native, "array", native).__arrow_array__()
    if not type(native).__module__.startswith("pyarrow"):
        return native
    arrow = require("pyarrow", "arrow")
    if arrow.types.is_run_end_encoded(native.type):
        native = require("pyarrow.compute", "arrow").run_end_decode(native)
    if arrow.types.is_dictionary(native.type) and str(native.type.value_type) in (*ARROW_TEXT, "string_view"):
        native = native.cast(arrow.dictionary(native.type.index_type, arrow.large_string())).cast(arrow.large_string())
    if plain := {"string_view": "large_string", "binary_view": "large_binary"}.get(str(native.type)):
        native = native.cast(plain)
    return native if hasattr(native, "chunks") else arrow.chunked_array([native])


def _plain_lists(native: Any) -> list[Any] | None:
    """Convert a long column of lists of text or numbers, or return None for any other. A push of tags gains 2 times."""
    if nw.dependencies.is_polars_series(native) and len(native) > FEW_ROWS:
        dtype: Any = native.dtype
        if type(dtype).__name__ != "List" or str(dtype.inner) not in ("String", "Int64", "Int32", "Float64"):
            return None
        lengths = native.list.len().cast(int).fill_null(-1)
        filled = native.filter(lengths > 0)
        elements = filled.explode().to_list() if len(filled) else []
    elif nw.dependencies.is_pyarrow_chunked_array(native) and len(native) > FEW_ROWS:
        kind = str(native.type.value_type) if str(native.type).startswith(("list<", "large_list<")) else None
        if kind not in (*ARROW_TEXT, "int64", "int32", "double"):
            return None
        compute = require("pyarrow.compute", "arrow")
        lengths, flat = compute.list_value_length(native).cast("int64").fill_null(-1), compute.list_flatten(native)
        elements = texts_of(flat) if kind in ARROW_TEXT else flat.to_pylist()
    else:
        return None
    return split_lists(elements, np.ascontiguousarray(lengths.to_numpy()))


def _taken(native: Any, positions: NDArray[np.int64]) -> Any:
    if nw.dependencies.is_polars_series(native):
        return native.gather(positions)
    if nw.dependencies.is_pyarrow_chunked_array(native) and native.type.num_fields:
        return [native[position].as_py() for position in positions]  # a nested type may hold views
    return native.take(positions)


def _plain_array(native: Any) -> Any:
    """Return the column as it is or as an array if that loses nothing, or else None.

    For a small frame of numbers this is 3 times as fast as narwhals.
    """
    if isinstance(native, list | np.ndarray):
        return native
    if isinstance(getattr(native, "dtype", None), np.dtype):
        return native.to_numpy()
    if nw.dependencies.is_polars_series(native):
        is_plain = str(native.dtype) in ("Float64", "Int64") and not native.null_count()
    else:
        is_arrow = nw.dependencies.is_pyarrow_chunked_array(native)
        is_plain = is_arrow and str(native.type) in ("double", "int64") and not native.null_count
    return native.to_numpy() if is_plain else None
