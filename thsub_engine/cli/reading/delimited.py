"""Reads CSV, TSV and other delimited text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Final

from thsub_engine._core.csv.rows import RowProblem, Splitter, TextRows
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.errors import BadRow
from thsub_engine.cli.reading.blocks import RECORD, CellBlock, RowLayout, output_names
from thsub_engine.cli.reading.header import MAX_HEADER_LINES, MAX_LINES_ABOVE, CsvHeader, find_header, no_header
from thsub_engine.cli.reading.settings import ReadSettings, WantedColumns
from thsub_engine.cli.reading.stream import MAX_LINE, check_length

TOTAL: Final = re.compile(r"\W*(grand |sub)?(totals?|sum)\b", re.IGNORECASE)
LINES_BEFORE_WARNING: Final = 3  # a pipe's user is then told that no header has come
UNQUOTED: Final = "if quotes are just characters here, pass --quoting none"
ESCAPED: Final = r"if \" stands for a quote, pass --quoting backslash"
QUOTE_PROBLEMS: Final = {
    RowProblem.STRAY_QUOTE: f"is not closed, and takes in later lines; {UNQUOTED}",
    RowProblem.AMBIGUOUS_QUOTES: f"takes in later cells or lines; {UNQUOTED}, or else --quoting double",
    RowProblem.BACKSLASH_QUOTE: f"follows a backslash; {ESCAPED}, or else --quoting double",
}


def delimited_blocks(
    pieces: Iterator[str], wanted: WantedColumns, settings: ReadSettings, warn: Callable[[str], None]
) -> Iterator[CellBlock]:
    header, rest = _read_header(chain(pieces, ["\n"]), wanted.names, settings, warn)
    blocks = _CsvBlocks(header, wanted, settings.quoting)
    yield from map(blocks.take, chain([rest], pieces))
    yield blocks.finish()


def _read_header(
    pieces: Iterator[str], wanted: Sequence[str], settings: ReadSettings, warn: Callable[[str], None]
) -> tuple[CsvHeader, str]:
    """Find the header, and return it with the text after it."""
    most_lines = settings.header_line or MAX_LINES_ABOVE
    text = ""
    lines: list[str] = []
    for piece in pieces:
        if len(lines) >= LINES_BEFORE_WARNING and piece.strip() and wanted and not settings.header_line:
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
    """Turns each piece of the text below a header into a block of its whole rows."""

    def __init__(self, header: CsvHeader, wanted: WantedColumns, quoting: str | None) -> None:
        self._splitter = Splitter(header.separator, quoting)
        self._header = header.text.encode(errors="backslashreplace")
        positions = header.positions(wanted.names)
        self._positions = {name: positions[name] for name in wanted.cells}
        self._width = len(header.cells)
        # Separators at the end of the header name no columns, and nothing may stand below them.
        self._named = max(at for at, cell in enumerate(header.cells) if cell) + 1
        names = output_names(header.cells[: self._named], positions)
        self._layout = RowLayout("csv", names, header.separator, quoting=quoting)
        self._line = header.last_line + 1
        self._rest = b""  # an unfinished row

    def take(self, piece: str) -> CellBlock:
        data = self._rest + piece.encode(errors="backslashreplace")
        rows = TextRows(data, self._splitter, self._header, self._width, self._named, self._positions.values())
        if len(data) > MAX_LINE and rows.lines:
            # A piece is shorter than the limit, so only the first row can be too long.
            records = [*rows.records(), *(record for _, record, _ in rows.bad)]
            check_length(max(map(len, records), default=0), self._line)
        check_length(len(rows.rest), self._line + rows.lines)
        block = CellBlock(
            self._layout,
            lambda name, _: rows.cells[self._positions[name]],
            self._line + rows.first_lines(),
            lambda: {RECORD: rows.records()},
            bad_rows=[self._bad_row(self._line + line, record, problem) for line, record, problem in rows.bad],
            padded=[self._line + line for line in rows.padded],
            ends_in_total=bool(TOTAL.match(rows.last_record())),
        )
        self._line += rows.lines
        self._rest = rows.rest
        return block

    def finish(self) -> CellBlock:
        """The block of a last row that has no line end, if there is one."""
        block = replace(self.take("\n"), unended=True)
        if record := self._rest.decode()[:-1]:
            advice = ESCAPED if '\\"' in record else UNQUOTED
            reason = f"a quote in {short_repr(record)} is never closed; {advice}"
            block.bad_rows.append(BadRow(self._line, reason, skippable="\n" not in record))
        return block

    def _bad_row(self, line: int, record: str, problem: RowProblem) -> BadRow:
        if problem in QUOTE_PROBLEMS:
            return BadRow(line, f"a quote in {short_repr(record)} {QUOTE_PROBLEMS[problem]}", skippable=False)
        if problem == RowProblem.NOT_A_ROW:
            return BadRow(line, f"{short_repr(record)} has 1 cell, and the header has {self._named}")
        _, cells = self._splitter.first_row(record) or ("", [])
        extra = next(filter(None, cells[self._named :]), "")
        advice = ESCAPED if '\\"' in record else f"put quotes around a cell that holds {self._layout.separator!r}"
        return BadRow(line, f"there is an extra cell, {short_repr(extra)}, beyond the header's {self._named}; {advice}")
