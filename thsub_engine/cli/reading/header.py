"""Finds the header of delimited text: the first line that holds the query's columns. That settles the separator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from thsub_engine._core.csv.rows import Splitter
from thsub_engine._core.errors import InputError, LimitError, did_you_mean, short_repr
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine.cli.reading.blocks import folded, locate
from thsub_engine.cli.reading.settings import ReadSettings

SEPARATORS: Final = "\t,;|"  # a lone column counts as tab-separated, so that its commas stay in the cell
MAX_LINES_ABOVE: Final = 1000
MAX_HEADER_LINES: Final = 10  # a quoted name may hold line breaks


@dataclass(frozen=True)
class CsvHeader:
    text: str
    separator: str
    cells: list[str]
    last_line: int

    def lacks(self, wanted: Sequence[str]) -> list[str]:
        held = set(map(folded, self.cells))
        return [name for name in wanted if folded(name) not in held]

    def positions(self, wanted: Sequence[str]) -> dict[str, int]:
        if len(self.cells) > MAX_COLUMNS:
            count = len(self.cells)
            raise LimitError(f"line {self.last_line}: there are {count:,} columns; the limit is {MAX_COLUMNS}")
        return {name: at for name in wanted if (at := locate(name, self.cells)) is not None}


def find_header(lines: list[str], wanted: Sequence[str], settings: ReadSettings) -> CsvHeader | None:
    if not wanted:
        return _first_full_line(list(_candidates(lines, settings)))
    return next((header for header in _candidates(lines, settings) if not header.lacks(wanted)), None)


def no_header(lines: list[str], wanted: Sequence[str], settings: ReadSettings) -> InputError:
    """Make the error that says what the likeliest line lacks."""
    if lines and lines[0].startswith(("PK\x03\x04", "\xd0\xcf\x11")):  # how .xlsx and .xls start
        return InputError("this is a workbook or an archive; save the sheet as CSV")
    if lines and "\0" in lines[0]:
        return InputError("this is not text in a known encoding; name it, as in --encoding utf-16-le")
    candidates = list(_candidates(lines, settings))
    if not candidates or not wanted:
        return InputError("there is no header; name its line with --header-line")
    best = min(candidates, key=lambda header: (len(header.lacks(wanted)), -sum(map(bool, header.cells))))
    line, name = f"line {best.last_line}", best.lacks(wanted)[0]
    if best.text.lstrip().startswith('{"'):
        return InputError(f"{line} looks like JSON, but this is being read as CSV; pass --input-format jsonl")
    advice = did_you_mean(name, best.cells) + " (name the separator with --separator)" * (len(best.cells) == 1)
    return InputError(f"{line}, the likeliest header, has no column {short_repr(name)}{advice}", column=name)


def _candidates(lines: list[str], settings: ReadSettings) -> Iterator[CsvHeader]:
    """Yield each line in each way that it can be split, most cells first."""
    first = (settings.header_line or 1) - 1
    for at in range(first, min(len(lines), settings.header_line or MAX_LINES_ABOVE)):
        if not lines[at].strip():
            continue
        text = "\n".join(lines[at : at + MAX_HEADER_LINES])
        rows = {mark: Splitter(mark, settings.quoting).first_row(text) for mark in settings.separator or SEPARATORS}
        headers = [CsvHeader(row[0], mark, row[1], at + 1 + row[0].count("\n")) for mark, row in rows.items() if row]
        several = [header for header in headers if len(header.cells) > 1]
        yield from sorted(several, key=lambda header: -len(header.cells)) or headers


def _first_full_line(candidates: list[CsvHeader]) -> CsvHeader | None:
    """With no name to look for, choose the first line that has the usual number of cells or more, mostly filled."""
    counts = Counter((header.separator, len(header.cells)) for header in candidates)
    separator, usual = max(counts, key=lambda form: (counts[form], form[1]), default=("", 0))
    for header in candidates:
        if header.separator == separator and usual <= len(header.cells) < 2 * sum(map(bool, header.cells)):
            return header
    return None
