"""Chooses an input's format: by the option, else by the file's name, else by how it starts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Final

from thsub_engine._core.errors import InputError
from thsub_engine._core.util.extras import require
from thsub_engine.cli.reading.blocks import CellBlock
from thsub_engine.cli.reading.delimited import delimited_blocks
from thsub_engine.cli.reading.json_records import STARTS_AS_JSON, json_blocks
from thsub_engine.cli.reading.settings import InputFormat, ReadSettings, WantedColumns
from thsub_engine.cli.reading.stream import InputStream, check_length

PARQUET_START: Final = b"PAR1\x15"  # the magic number, and the first byte of a page's header
# Whatever the name says, the header settles the separator.
SUFFIXES: Final = {
    ".csv": InputFormat.CSV,
    ".tsv": InputFormat.CSV,
    ".json": InputFormat.JSON,
    ".jsonl": InputFormat.JSONL,
    ".ndjson": InputFormat.JSONL,
    ".parquet": InputFormat.PARQUET,
}


def read_blocks(
    stream: InputStream, wanted: WantedColumns, settings: ReadSettings, note: Callable[[str], None]
) -> Iterator[CellBlock]:
    """Read the input once."""
    chosen = settings.format or SUFFIXES.get(stream.suffix)
    if chosen is InputFormat.PARQUET or _is_parquet(stream, chosen):
        require("pyarrow", "cli")
        from thsub_engine.cli.reading.parquet import parquet_blocks

        return parquet_blocks(stream, wanted)
    pieces = stream.text()
    start = _first_text(pieces)
    if not start.strip():
        if not stream.is_pipe and chosen is not InputFormat.JSONL:
            raise InputError("the file is empty")
        return iter(())
    pieces = chain([start], pieces)
    if chosen in (InputFormat.JSON, InputFormat.JSONL) or (chosen is None and STARTS_AS_JSON.match(start)):
        return json_blocks(pieces, wanted)
    if chosen is InputFormat.TSV:
        settings = replace(settings, separator=settings.separator or "\t")
    return delimited_blocks(pieces, wanted, settings, note if stream.is_pipe else lambda _: None)


def _is_parquet(stream: InputStream, chosen: InputFormat | None) -> bool:
    if stream.path is None or stream.is_pipe or chosen is not None:
        return False
    if stream.path.is_dir():
        return True
    with stream.path.open("rb") as file:
        return file.read(len(PARQUET_START)) == PARQUET_START


def _first_text(pieces: Iterator[str]) -> str:
    """Join the pieces up to the first that is not blank."""
    start = ""
    for piece in pieces:
        start += piece
        if piece.strip():
            break
        check_length(len(start), 1)
    return start
