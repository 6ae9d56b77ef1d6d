"""Parquet files, some rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from thsub_engine._core.errors import InputError, brief, nearest
from thsub_engine._core.text_cells import TextCells
from thsub_engine.cli.reading.blocks import Block, Layout, Values, locate, output_names, to_objects
from thsub_engine.cli.reading.settings import Wanted
from thsub_engine.cli.reading.stream import Stream

BATCH_ROWS = 32_768
READ_ERRORS = (pa.ArrowException, OSError, UnicodeError, OverflowError)


def parquet_blocks(stream: Stream, wanted: Wanted) -> Iterator[Block]:
    if stream.path is None or (stream.path.exists() and not stream.is_file):
        raise InputError("Parquet is read from a file, not from a pipe")
    with stream.path.open("rb") as raw:
        try:
            file = ParquetFile(raw, pre_buffer=False, buffer_size=1 << 20)
            header = file.schema_arrow.names
            positions = {name: _position(name, header) for name in wanted.names}
            layout = Layout("parquet", output_names(header, positions))
            chosen = None
            if wanted.only is not None:
                chosen, positions = [header[positions[wanted.only]]], {wanted.only: 0}
            taken = 0
            for batch in file.iter_batches(BATCH_ROWS, columns=chosen, use_threads=False):
                stream.done = (taken + len(batch)) / file.metadata.num_rows
                yield _block(layout, batch, positions, taken)
                taken += len(batch)
        except READ_ERRORS as error:
            raise InputError(f"this cannot be read as Parquet: {error}") from error


def _position(name: str, header: list[str]) -> int:
    if (at := locate(name, header)) is None:
        raise InputError(f"there is no column {brief(name)}{nearest(name, header)}", column=name)
    return at


def _block(layout: Layout, batch: Any, positions: dict[str, int], taken: int) -> Block:
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in batch.columns
    ]
    return Block(
        layout,
        {name: _cells(name, columns[at]) for name, at in positions.items()},
        np.arange(taken + 1, taken + 1 + len(batch)),
        partial(_carried, layout, columns),
        unit="row",
        typed=frozenset(name for name, at in positions.items() if _is_number(columns[at].type)),
    )


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _cells(name: str, column: Any) -> TextCells:
    """A named column as text, so that one set of rules converts every format."""
    if pa.types.is_nested(column.type):
        raise InputError(f"the column {brief(name)} holds {column.type}, which a query cannot use", column=name)
    return TextCells([text or "" for text in _objects(_text(column)).tolist()])


def _text(column: Any) -> Any:
    if not pa.types.is_timestamp(column.type):
        return column.cast(pa.string())
    moments = column.cast(pa.timestamp(column.type.unit)).dictionary_encode()
    shortened = pc.replace_substring_regex(moments.dictionary.cast(pa.string()), r" ([\d:]+)(\.0+$)?", r"T\1")
    texts = pc.replace_substring_regex(shortened, "(.)$", r"\1Z") if column.type.tz else shortened
    return texts.take(moments.indices)


def _carried(layout: Layout, columns: list[Any]) -> dict[str, Values]:
    try:
        return {f" {name}": _values(column) for name, column in zip(layout.names, columns, strict=True)}
    except READ_ERRORS as error:
        raise InputError(f"this cannot be read as Parquet: {error}") from error


def _values(column: Any) -> Values:
    """A column as values that JSON and a checkpoint can hold. `to_numpy` would import pandas, which is slow."""
    kind = column.type
    if pa.types.is_floating(kind) and kind != pa.float64():
        column = column.cast(pa.string()).cast(pa.float64())  # 0.1 in float32 is written 0.1
    elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        column = _text(column)
    if column.type in (pa.float64(), pa.int64()) and not column.null_count:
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
