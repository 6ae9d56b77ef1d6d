"""Parquet files, some rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.reading.blocks import CellBlock, RowLayout, Values, exact_numbers, locate, output_names, to_objects
from thsub_engine.cli.reading.settings import WantedColumns
from thsub_engine.cli.reading.stream import InputStream

BATCH_ROWS = 32_768
READ_ERRORS = (pa.ArrowException, OSError, UnicodeError, OverflowError)
PLAIN_NUMBERS = (pa.float64(), pa.int64(), pa.int32(), pa.int16(), pa.int8())


def parquet_blocks(stream: InputStream, wanted: WantedColumns) -> Iterator[CellBlock]:
    if stream.path is None or (stream.path.exists() and not stream.is_file):
        raise InputError("Parquet is read from a file, not from a pipe")
    with stream.path.open("rb") as raw, _explained():
        file = ParquetFile(raw, pre_buffer=False, buffer_size=1 << 20)
        header = file.schema_arrow.names
        positions = {name: _position(name, header) for name in wanted.names}
        layout = _layout(output_names(header, positions), file.schema_arrow.types)
        chosen = None
        if wanted.only is not None:
            chosen, positions = [header[positions[wanted.only]]], {wanted.only: 0}
        taken = 0
        for batch in file.iter_batches(BATCH_ROWS, columns=chosen, use_threads=False):
            stream.done = (taken + len(batch)) / file.metadata.num_rows
            yield _block(layout, batch, positions, taken)
            taken += len(batch)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"this cannot be read as Parquet: {error}") from error


def _layout(names: tuple[str, ...], kinds: list[Any]) -> RowLayout:
    in_utc = (name for name, kind in zip(names, kinds, strict=True) if pa.types.is_timestamp(kind) and kind.tz)
    return RowLayout("parquet", names, in_utc=tuple(in_utc))


def _position(name: str, header: list[str]) -> int:
    if (at := locate(name, header)) is None:
        raise InputError(f"there is no column {short_repr(name)}{did_you_mean(name, header)}", column=name)
    return at


def _block(layout: RowLayout, batch: Any, positions: dict[str, int], taken: int) -> CellBlock:
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in batch.columns
    ]
    named = {name: columns[at] for name, at in positions.items()}
    plain = {name: column for name, column in named.items() if column.type in PLAIN_NUMBERS}
    return CellBlock(
        layout,
        cache(lambda name: _cells(name, named[name])),
        np.arange(taken + 1, taken + 1 + len(batch)),
        partial(_carried, layout, columns),
        unit="row",
        typed=frozenset(name for name, column in named.items() if _is_number(column.type)),
        numbers=exact_numbers({name: _array(column.cast(pa.float64(), safe=False)) for name, column in plain.items()}),
    )


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _cells(name: str, column: Any) -> TextCells:
    """A named column as text, so that one set of rules converts every format."""
    if pa.types.is_nested(column.type):
        raise InputError(f"the column {short_repr(name)} holds {column.type}, which a query cannot use", column=name)
    with _explained():
        texts = _text(column)
    if texts.null_count:
        return TextCells([text or "" for text in texts.to_pylist()])
    return TextCells.cut(np.frombuffer(texts.buffers()[2], np.uint8), _buffer(texts, np.int64, len(texts) + 1))


def _text(column: Any) -> Any:
    if not (pa.types.is_timestamp(column.type) and column.type.tz):
        return column.cast(pa.large_string())
    texts = column.cast(pa.timestamp(column.type.unit)).cast(pa.large_string())
    return pc.utf8_replace_slice(texts, start=2**30, stop=2**30, replacement="Z")


def _buffer(column: Any, dtype: Any, count: int) -> Values:
    """A column's values or offsets. Arrow's own conversions would import pandas, which is slow."""
    return np.frombuffer(column.buffers()[1], dtype)[column.offset : column.offset + count]


def _array(column: Any) -> Values:
    """Of float64 or of times, with NaN or NaT for null."""
    dtype = np.dtype(np.float64 if column.type == pa.float64() else f"datetime64[{column.type.unit}]")
    values = _buffer(column, dtype, len(column))
    if not column.null_count:
        return values
    return np.where(np.from_dlpack(column.is_null().cast(pa.int8())), np.array(None, dtype), values)


def _carried(layout: RowLayout, columns: list[Any]) -> dict[str, Values]:
    with _explained():
        return {f" {name}": _values(column) for name, column in zip(layout.names, columns, strict=True)}


def _values(column: Any) -> Values:
    """A column as values that JSON and a checkpoint can hold."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        return _array(column)
    if pa.types.is_floating(kind) and kind != pa.float64():
        column = column.cast(pa.string()).cast(pa.float64())  # 0.1 in float32 is written 0.1
    elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        column = _text(column)
    if column.type == pa.float64():
        return _array(column)
    if column.type == pa.int64() and not column.null_count:
        return np.from_dlpack(column)
    if pa.types.is_primitive(column.type) or column.type in (pa.string(), pa.large_string()):
        return _objects(column)
    return to_objects([_plain(value) for value in column.to_pylist()])


def _objects(column: Any) -> Values:
    """Equal values share one object."""
    encoded = column.dictionary_encode(null_encoding="encode")
    positions: Values = np.from_dlpack(encoded.indices)
    return to_objects(encoded.dictionary.to_pylist()).take(positions)


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, str | int | float) else str(value)
