"""CSV and its relatives."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Final

from thsub_engine._core.csv.rows import TextRows
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.cli.errors import BadRow, counted
from thsub_engine.cli.reading.blocks import RECORD, CellBlock, RowLayout, output_names, split_cells
from thsub_engine.cli.reading.header import MAX_HEADER_LINES, MAX_LINES_ABOVE, CsvHeader, find_header, no_header
from thsub_engine.cli.reading.settings import ReadSettings, WantedColumns
from thsub_engine.cli.reading.stream import MAX_LINE, check_length

TOTAL: Final = re.compile(r"\W*(grand |sub)?(totals?|sum)\b", re.IGNORECASE)
PATIENCE: Final = 3  # lines of a live pipe after which a user is told that no header has come


def delimited_blocks(
    pieces: Iterator[str], wanted: WantedColumns, settings: ReadSettings, warn: Callable[[str], None]
) -> Iterator[CellBlock]:
    csv.field_size_limit(4 * MAX_LINE)
    pieces = chain(pieces, ["\n"])  # the last line may have no end
    header, rest = _read_header(pieces, wanted.names, settings, warn)
    splitter = _CsvBlocks(header, wanted)
    yield from map(splitter.take, chain([rest], pieces))
    splitter.finish()


def _read_header(
    pieces: Iterator[str], wanted: Sequence[str], settings: ReadSettings, warn: Callable[[str], None]
) -> tuple[CsvHeader, str]:
    """The header, and the text after it."""
    most_lines = settings.header_line or MAX_LINES_ABOVE
    text = ""
    lines: list[str] = []
    for piece in pieces:
        if len(lines) >= PATIENCE and piece.strip() and wanted and not settings.header_line:
            warn(f"waiting for a header that names {', '.join(map(short_repr, wanted))}")
        text += piece
        *lines, rest = text.split("\n", most_lines + MAX_HEADER_LINES)
        if header := find_header(lines, wanted, settings):
            check_length(len(header.text), header.last_line)
            return header, "\n".join([*lines[header.last_line :], rest])
        if len(lines) >= most_lines or len(text) - len(rest) > MAX_LINE:
            break
        check_length(len(rest), len(lines) + 1)
    raise no_header(lines, wanted, settings)


class _CsvBlocks:
    """Turns the text below a header into blocks."""

    def __init__(self, header: CsvHeader, wanted: WantedColumns) -> None:
        self._separator = header.separator
        self._header = _utf8(header.text)
        positions = header.positions(wanted.names)
        self._positions = {name: positions[name] for name in wanted.cells}
        self._width = len(header.cells)
        # Separators at the end of the header name no columns, and nothing may stand below them.
        self._named = max(at for at, cell in enumerate(header.cells) if cell) + 1
        self._layout = RowLayout("csv", output_names(header.cells[: self._named], positions), header.separator)
        self._line = header.last_line + 1
        self._rest = b""

    def take(self, piece: str) -> CellBlock:
        data = self._rest + _utf8(piece)
        rows = TextRows(data, self._separator, self._header, self._width, self._named, self._positions.values())
        if len(data) > MAX_LINE and rows.lines:
            # A piece is shorter, so only the row that was left over can be at fault.
            records = [*rows.records(), *(record for _, record, _ in rows.odd)]
            check_length(max(map(len, records), default=0), self._line)
        check_length(len(rows.rest), self._line + rows.lines)
        bad_rows = (self._fault(self._line + line, record, stray) for line, record, stray in rows.odd)
        block = CellBlock(
            self._layout,
            lambda name: rows.cells[self._positions[name]],
            self._line + rows.locations(),
            lambda: {RECORD: rows.records()},
            bad_rows=[bad_row for bad_row in bad_rows if bad_row],
            ends_in_total=bool(TOTAL.match(rows.last_record())),
        )
        self._line += rows.lines
        self._rest = rows.rest
        return block

    def finish(self) -> None:
        if self._rest:
            raise InputError(f"line {self._line}: a quote in {short_repr(self._rest.decode())} is never closed")

    def _fault(self, line: int, record: str, has_stray_quote: bool) -> BadRow | None:
        if has_stray_quote:
            return BadRow(
                line, f"a quote in {short_repr(record)} is not closed, and takes in later lines", skippable=False
            )
        row = [cell.strip() for cell in next(split_cells([record], self._separator))]
        if not any(row):
            return None
        if len(row) < self._width:
            return BadRow(
                line, f"{short_repr(record)} has {counted(len(row), 'cell')}, and the header has {self._width}"
            )
        extra = next(filter(None, row[self._named :]), "")
        problem = f"there is an extra cell, {short_repr(extra)}, beyond the header's {self._named}"
        return BadRow(line, f"{problem}; put quotes around a cell that holds {self._separator!r}")


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
