"""Lays rows out in aligned columns, for a table or a live view. Widths only grow, so that a stream stays one table."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Final

from rich.cells import cell_len, set_cell_size

from thsub_engine.cli.errors import counted
from thsub_engine.cli.writing.display import Frame
from thsub_engine.cli.writing.escaping import for_terminal
from thsub_engine.cli.writing.values import Rows, as_text

GAP: Final = "  "
WIDEST_CELL: Final = 40  # on a screen
TITLES: Final = {
    "_query": "query",
    "_end": "window end",
    "_op": "",
    "_reason": "reason",
    "_rank": "#",
    "_layer": "layer",
    "_score": "score",
}
IDENTITY: Final = ("_query", "_seq", "value")  # the columns that tell one frame's rows from the next's
NUMBER: Final = re.compile(r"([+-]?[\d.,]+(e[+-]?\d+)?|-?inf|NA)?")


class ColumnGrid:
    """Aligns columns. On a screen it leaves out those that do not fit, from the right, but no `essential` one."""

    def __init__(self, essential: Collection[str] = ()) -> None:
        self.left_out: list[str] = []
        self._essential = {*essential, *TITLES}
        self._widths: dict[str, int] = {}
        self._numeric: dict[str, bool] = {}

    def lines(self, rows: Rows, screen_width: int | None) -> tuple[str, list[str]]:
        """Return the header's line, and those of the rows."""
        columns = {name: self._cells(name, values, screen_width is not None) for name, values in rows.items()}
        shown = self._fitting(list(columns), screen_width)
        padded = [self._padded(name, columns[name]) for name in shown]
        header, *lines = (GAP.join(cells).rstrip() for cells in zip(*padded, strict=True))
        return header, lines

    def _cells(self, name: str, values: Sequence[Any], cut: bool) -> list[str]:
        texts = ["+" if op > 0 else "-" for op in values] if name == "_op" else list(map(_cell, values))
        if name not in self._numeric and any(texts):
            self._numeric[name] = all(map(NUMBER.fullmatch, texts))
        cells = [TITLES.get(name, for_terminal(name)), *texts]
        if cut:
            cells = [
                cell if _width(cell) <= WIDEST_CELL else set_cell_size(cell, WIDEST_CELL - 3) + "..." for cell in cells
            ]
        self._widths[name] = max(self._widths.get(name, 0), *map(_width, cells))
        return cells

    def _fitting(self, names: list[str], screen_width: int | None) -> list[str]:
        self.left_out = []
        if screen_width is not None:
            excess = sum(self._widths[name] + len(GAP) for name in names) - len(GAP) - screen_width
            for name in reversed(names[1:]):
                if excess > 0 and name not in self._essential:
                    excess -= self._widths[name] + len(GAP)
                    self.left_out.insert(0, name)
        return [name for name in names if name not in self.left_out]

    def _padded(self, name: str, cells: list[str]) -> list[str]:
        pad, width = str.rjust if self._numeric.get(name) else str.ljust, self._widths[name]
        return [pad(cell, width + len(cell) - _width(cell)) for cell in cells]


class LiveTable:
    """Makes the frames of a live view. Rows that were not in the frame before are green."""

    def __init__(self, essential: Collection[str] = ()) -> None:
        self._grid = ColumnGrid(essential)
        self._before: set[str] | None = None

    def frame(self, rows: Rows, total: int, width: int) -> Frame:
        """Lay out `rows`, which are the first of `total`."""
        has_groups = "_seq" not in rows or None in rows["_seq"]  # whose rows are known by their values
        names = [name for name in rows if name in IDENTITY or (has_groups and name != "_rank")]
        identities = list(map(repr, zip(*(rows[name] for name in names), strict=True)))
        header, lines = self._grid.lines({name: rows[name] for name in rows if name != "_seq"}, width)
        before = set(identities) if self._before is None else self._before
        self._before = set(identities)
        styles = ("" if identity in before else "green" for identity in identities)
        frame = [(header, "bold"), *zip(lines, styles, strict=True)]
        hidden = {"more row": total - len(lines), "more column": len(self._grid.left_out)}
        if any(hidden.values()):
            frame.append(("... " + " and ".join(counted(n, noun) for noun, n in hidden.items() if n), "dim"))
        return frame


def _cell(value: object) -> str:
    if type(value) is not float:
        return for_terminal(as_text(value))
    # Twelve digits hide the last bits of a sum, as in 0.1 + 0.2. Six decimals stay, however large it is.
    return as_text(float(f"{value:.12g}") if abs(value) < 1e6 else round(value, 6)).removesuffix(".0")


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)
