"""The output formats. Each turns rows into text, and remembers what header it has written."""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import Any, Final, Protocol

from thsub_engine._core.errors import short_repr
from thsub_engine.cli.writing.escaping import for_csv, for_json, for_terminal
from thsub_engine.cli.writing.values import Rows, as_json, as_text

BOLD, GREEN, RED = "1", "32", "31"  # ANSI codes
OP_COLOURS: Final = {1: GREEN, -1: RED}


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


class RowFormatter(Protocol):
    def text(self, rows: Rows) -> str: ...


class JsonLines:
    def text(self, rows: Rows) -> str:
        columns = (map(as_json, values) for values in rows.values())
        template = "{" + ", ".join(f"{as_json(name).replace('%', '%%')}: %s" for name in rows) + "}\n"
        return for_json("".join(map(template.__mod__, zip(*columns, strict=True))))


class Csv:
    def __init__(self, on_terminal: bool, note: Callable[[str], None]) -> None:
        self._on_terminal = on_terminal
        self._note = note
        self._header: list[str] | None = None

    def text(self, rows: Rows) -> str:
        lines: list[Sequence[str]] = []
        if self._header is None:
            self._header = list(rows)
            lines.append(self._cells(self._header))
        for name in rows.keys() - self._header:
            self._note(f"the field {short_repr(name)} came after the header was written; --format jsonl would keep it")
        blank = [None] * len(next(iter(rows.values())))
        lines += zip(*(self._cells(rows.get(name, blank)) for name in self._header), strict=True)
        return "".join(",".join(cells) + "\n" for cells in lines)

    def _cells(self, values: Sequence[Any]) -> list[str]:
        cells = [as_text(value) if type(value) in (int, float) else for_csv(as_text(value)) for value in values]
        return list(map(for_terminal, cells)) if self._on_terminal else cells


class AlignedTable:
    def __init__(self, on_terminal: bool, essential: Collection[str], note: Callable[[str], None]) -> None:
        from thsub_engine.cli.writing.grid import ColumnGrid  # loads rich, which the other formats do without

        self._grid = ColumnGrid(essential)
        self._on_terminal = on_terminal
        self._coloured = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._note = note
        self._header = ""

    def text(self, rows: Rows) -> str:
        header, lines = self._grid.lines(rows, shutil.get_terminal_size().columns if self._on_terminal else None)
        if self._grid.left_out:
            self._note("some columns do not fit the screen; choose with --columns, or see all with --format csv")
        if "_op" in rows:
            lines = [self._paint(line, OP_COLOURS[op]) for line, op in zip(lines, rows["_op"], strict=True)]
        if header != self._header:
            lines.insert(0, self._paint(header, BOLD))
            self._header = header
        return "".join(f"{line}\n" for line in lines)

    def _paint(self, line: str, code: str) -> str:
        return f"\x1b[{code}m{line}\x1b[0m" if self._coloured else line
