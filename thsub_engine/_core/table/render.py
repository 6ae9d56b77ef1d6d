"""Renders a table as text for a terminal, or as HTML for a notebook. Both escape the text in cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thsub_engine._core.errors import short_repr

if TYPE_CHECKING:
    from thsub_engine._core.table.table import Table

ROWS_AT_EACH_END = 10
WIDEST_CELL = 40


def shown(value: object) -> str:
    """Return a cell's text, cut to width and with control characters escaped."""
    text = short_repr(value) if type(value) is int else str(value)
    if len(text) > WIDEST_CELL:
        text = text[: WIDEST_CELL - 1] + "…"
    return text if text.isprintable() else repr(text)[1:-1]


def _grid(table: Table) -> list[list[str]]:
    """Return the header, then the rows, with a line of dots for those left out."""
    size, end = len(table), ROWS_AT_EACH_END
    cut = size > 2 * end
    part = table.take([*range(end), *range(size - end, size)]) if cut else table
    lines = [[shown(value) for value in row.values()] for row in part]
    if cut:
        lines.insert(end, ["…"] * len(table.columns))
    return [[shown(name) for name in table.columns], *lines]


def _caption(table: Table) -> str:
    return f"{len(table):,} row{'' if len(table) == 1 else 's'}"


def as_text(table: Table) -> str:
    grid = _grid(table)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)) for line in grid]
    return "\n".join([*filter(None, lines), f"[{_caption(table)}]"])


def as_html(table: Table) -> str:
    from html import escape

    header, *body = ([escape(cell) for cell in line] for line in _grid(table))
    head = "".join(f"<th>{cell}</th>" for cell in header)
    rows = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in line) + "</tr>" for line in body)
    return f"<table><caption>{_caption(table)}</caption><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
