"""Reads a Parquet file, or a folder of parts, a batch of rows at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.reading.blocks import (
    FAR,
    CellBlock,
    ListElements,
    RowLayout,
    Values,
    exact_numbers,
    locate,
    output_names,
    to_objects,
)
from thsub_engine.cli.reading.settings import WantedColumns
from thsub_engine.cli.reading.stream import InputStream
from thsub_engine.windows import TIME_UNITS

BATCH_ROWS = 32_768
READ_ERRORS: Final = (pa.ArrowException, OSError, UnicodeError, OverflowError)
PLAIN_NUMBERS: Final = (pa.float64(), pa.int64(), pa.int32(), pa.int16(), pa.int8())
LIST_TYPES: Final = (pa.LargeListType, pa.FixedSizeListType, pa.ListType)
NULL_PARTITION: Final = "__HIVE_DEFAULT_PARTITION__"


def parquet_blocks(stream: InputStream, wanted: WantedColumns) -> Iterator[CellBlock]:
    if stream.path is None or (stream.path.exists() and stream.is_pipe):
        raise InputError("Parquet is read from a file, not from a pipe")
    folder = stream.path.resolve() if stream.path.is_dir() else None
    paths = _parts(folder, stream.parts) if folder else [stream.path]
    first, taken = None, 0
    for number, path in enumerate(paths):
        name = f"the part {short_repr(path.name)}" if folder else "this"
        with path.open("rb") as raw, _explained(name):
            part = _ParquetPart(raw, _partition(path.relative_to(folder)) if folder else {}, wanted)
            first = first or part.layout
            if part.layout != first:
                raise InputError(f"{name} has other columns or types than {short_repr(paths[0].name)}")
            for block, share in part.blocks():
                stream.done = (number + share) / len(paths)
                block.locations += taken
                taken += len(block.locations)
                yield block


def _parts(folder: Path, known: list[str]) -> list[Path]:
    """List a folder's files: the `known` ones in their order, and then new ones by name, which are added to those."""
    if (folder / "_delta_log").exists():
        raise InputError("this is a Delta table, whose folder also holds deleted rows; export it as Parquet")
    # As in Spark, names such as _SUCCESS and .part-0.crc are not data.
    files = (path for path in folder.rglob("*") if path.is_file())
    found = {str(path) for path in files if not any(name[0] in "._" for name in path.relative_to(folder).parts)}
    if not found:
        raise InputError("this directory holds no Parquet files")
    known += sorted(found.difference(known), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [Path(name) for name in known if name in found]


def _partition(path: Path) -> dict[str, str | None]:
    """The columns that folders such as `city=Oslo` give to the parts in them."""
    pairs = (map(unquote, name.split("=", 1)) for name in path.parent.parts if "=" in name)
    return {name: None if value == NULL_PARTITION else value for name, value in pairs}


@contextmanager
def _explained(name: str = "this") -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error


class _ParquetPart:
    """One file. INT96 times are read twice: nanoseconds wrap around outside 1678 to 2261, and microseconds round."""

    def __init__(self, raw: Any, partition: dict[str, str | None], wanted: WantedColumns) -> None:
        self._fine, self._coarse = (
            ParquetFile(raw, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit=unit)
            for unit in ("ns", "us")
        )
        schema = self._coarse.schema_arrow
        self._partition = {name: value for name, value in partition.items() if name not in schema.names}
        header = [*schema.names, *self._partition]
        # Where there is no column of its name, a name with dots is a path into the column that it starts with.
        paths = [name for name in wanted.names if "." in name and locate(name, header) is None]
        self._paths = {name: name.split(".") for name in paths if locate(name.split(".")[0], header) is not None}
        positions = {name: _position(name, header) for name in wanted.names if name not in self._paths}
        names = output_names(header, positions)
        for path, steps in self._paths.items():
            positions[path] = _position(steps[0], header)
            steps[0] = names[positions[path]]
        types = dict(zip(names, schema.types, strict=False))
        self.layout = RowLayout(
            "parquet",
            names,
            in_utc=tuple(name for name, kind in types.items() if pa.types.is_timestamp(kind) and kind.tz),
            durations=tuple((name, kind.unit) for name, kind in types.items() if pa.types.is_duration(kind)),
        )
        self._names, self._chosen, self._wanted = names, None, wanted.cells
        if wanted.only is not None and (at := positions[wanted.only]) < len(schema):
            self._names, self._chosen, self._partition = (names[at],), [header[at]], {}

    def blocks(self) -> Iterator[tuple[CellBlock, float]]:
        """Yield each block, with the share of the file that ends with it. Rows are numbered from 1 in each."""
        metadata = self._coarse.metadata
        rows = sum(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))  # a footer may say 0
        coarse, fine = (
            file.iter_batches(BATCH_ROWS, columns=self._chosen, use_threads=False)
            for file in (self._coarse, self._fine)
        )
        has_int96, taken = self._coarse.schema_arrow != self._fine.schema_arrow, 0
        for batch in coarse:
            constants = [pa.repeat(pa.scalar(value, pa.string()), len(batch)) for value in self._partition.values()]
            columns = dict(zip(self._names, map(_decoded, batch.columns + constants), strict=True))
            far = {}
            for name, column in zip(self._names, next(fine).columns if has_int96 else (), strict=False):
                if pa.types.is_timestamp(column.type) and column.type != columns[name].type:
                    far[name], columns[name] = _far_times(columns[name]), column
            taken += len(batch)
            yield self._block(columns, far, len(batch)), taken / max(rows, taken, 1)

    def _block(self, columns: dict[str, Any], far: dict[str, Any], count: int) -> CellBlock:
        named = {name: _at_path(columns, self._paths.get(name, [name])) for name in self._wanted}
        block = _block_of(self.layout, named, far, np.arange(1, count + 1))
        return replace(block, carried=partial(_carried, columns, far))


def _block_of(layout: RowLayout, columns: dict[str, Any], far: dict[str, Any], locations: Values) -> CellBlock:
    named = {name: _in_seconds(_decoded(column)) for name, column in columns.items()}
    plain = {name: column for name, column in named.items() if column.type in PLAIN_NUMBERS}
    listed = [name for name, column in named.items() if _is_list(column.type)]
    return CellBlock(
        layout,
        cache(lambda name, trim: _cells(name, named[name], far.get(name), trim)),
        locations,
        dict,
        unit="row",
        typed=frozenset(name for name, column in named.items() if _is_number(column.type)),
        numbers=exact_numbers({name: _array(column.cast(pa.float64(), safe=False)) for name, column in plain.items()}),
        lists={name: cache(partial(_elements, layout, name, named[name], locations)) for name in listed},
        given=lambda name: _values(named[name]) if _is_kept(named[name].type) else None,
    )


def _at_path(columns: dict[str, Any], steps: list[str]) -> Any:
    """Follow a path from a column into its structs and maps."""
    column = columns[steps[0]]
    for step in steps[1:]:
        names = [field.name for field in column.type] if pa.types.is_struct(column.type) else []
        if pa.types.is_map(column.type) and column.type.key_type in (pa.string(), pa.large_string()):
            column = pc.map_lookup(column, pa.scalar(step, column.type.key_type), "last")
        elif step in names:
            column = pc.struct_field(column, [names.index(step)])
        else:
            path = ".".join(steps)
            raise InputError(f"there is no column {short_repr(path)}{did_you_mean(step, names)}", column=path)
    return column


def _elements(layout: RowLayout, name: str, lists: Any, locations: Values) -> ListElements:
    sizes = _array(pc.list_value_length(lists).cast(pa.float64()))
    counts = np.nan_to_num(sizes).astype(np.int64)
    block = _block_of(layout, {name: pc.list_flatten(lists)}, {}, locations.repeat(counts))
    return ListElements(block, counts, ~np.isnan(sizes))


def _position(name: str, header: list[str]) -> int:
    if (at := locate(name, header)) is None:
        raise InputError(f"there is no column {short_repr(name)}{did_you_mean(name, header)}", column=name)
    return at


def _decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _far_times(microseconds: Any) -> Any:
    """Keep the times that nanoseconds cannot hold, and make the others null."""
    is_far = pc.greater(pc.abs(microseconds.cast(pa.int64())), 2**63 // 1000)
    return pc.if_else(is_far, microseconds, pa.scalar(None, microseconds.type))


def _in_seconds(column: Any) -> Any:
    if not pa.types.is_duration(column.type):
        return column
    counts = column.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(counts, TIME_UNITS["s"] / TIME_UNITS[column.type.unit])


def seconds_of(counts: list[str | None], unit: str, *, as_text: bool) -> Values:
    """Convert a carried duration, as a named column is converted."""
    seconds = _in_seconds(pa.array(counts, pa.string()).cast(pa.int64()).cast(pa.duration(unit)))
    return to_objects(_text(seconds).to_pylist()) if as_text else np.array(seconds.to_pylist(), np.float64)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_list(kind: Any) -> bool:
    return isinstance(kind, LIST_TYPES) and not pa.types.is_map(kind)


def _is_kept(kind: Any) -> bool:
    """Whether values of this type are written as they are, and not as text."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _cells(name: str, column: Any, far: Any, trim: bool) -> TextCells:
    """Turn a named column into text, so that one set of rules converts every format."""
    if pa.types.is_nested(column.type):
        problem = "which only --where and --group-by can use" if _is_list(column.type) else "which a query cannot use"
        raise InputError(f"the column {short_repr(name)} holds {column.type}, {problem}", column=name)
    if not len(column):
        return TextCells([], trim)
    with _explained():
        if isinstance(column.type, pa.BaseExtensionType) or "binary" in str(column.type):
            return TextCells(map(_opaque_text, column.to_pylist()), trim)
        texts = _text(column) if far is None else pc.coalesce(_text(far), _text(column))
    if texts.null_count:
        return TextCells([text or "" for text in texts.to_pylist()], trim)
    # Arrow's own buffers make a keyed top-k in a time window 1.4 times as fast.
    return TextCells.cut(np.frombuffer(texts.buffers()[2], np.uint8), _buffer(texts, np.int64, len(texts) + 1), trim)


def _opaque_text(value: object) -> str:
    """Spell a UUID or bytes. Some writers store text as bytes."""
    try:
        return value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
    except UnicodeError:
        return str(_plain(value))


def _text(column: Any) -> Any:
    if not (pa.types.is_timestamp(column.type) and column.type.tz):
        return column.cast(pa.large_string())
    texts = column.cast(pa.timestamp(column.type.unit)).cast(pa.large_string())
    return pc.utf8_replace_slice(texts, start=2**30, stop=2**30, replacement="Z")  # appends it


def _buffer(column: Any, dtype: Any, count: int) -> Values:
    """View a column's values or offsets. Arrow's own conversions would import pandas, which is slow."""
    return np.frombuffer(column.buffers()[1], dtype)[column.offset : column.offset + count]


def _array(column: Any) -> Values:
    """Turn float64 or times into an array, with NaN or NaT for null."""
    dtype = np.dtype(np.float64 if column.type == pa.float64() else f"datetime64[{column.type.unit}]")
    values = _buffer(column, dtype, len(column))
    if not column.null_count:
        return values
    return np.where(np.from_dlpack(column.is_null().cast(pa.int8())), np.array(None, dtype), values)


def _carried(columns: dict[str, Any], far: dict[str, Any]) -> dict[str, Values]:
    with _explained():
        carried = {f" {name}": _values(column) for name, column in columns.items()}
    return carried | {name + FAR: _array(column) for name, column in far.items()}


def _values(column: Any) -> Values:
    """Turn a column into values that JSON and a checkpoint can hold."""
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
        return to_objects(column.to_pylist())
    return to_objects([_plain(value) for value in column.to_pylist()])


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, str | int | float) else str(value)
