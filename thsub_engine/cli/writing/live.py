"""The frames of a live table."""

from collections.abc import Collection
from typing import Final

from thsub_engine.cli.errors import counted
from thsub_engine.cli.writing.display import Frame
from thsub_engine.cli.writing.grid import ColumnGrid
from thsub_engine.cli.writing.values import Rows

IDENTITY: Final = ("_query", "_seq", "value")


class LiveTable:
    """Rows that were not in the frame before are green."""

    def __init__(self, essential: Collection[str] = ()) -> None:
        self._grid = ColumnGrid(essential)
        self._before: set[str] | None = None

    def frame(self, rows: Rows, total: int, width: int) -> Frame:
        """`rows` are the first of `total`."""
        identities = list(map(repr, zip(*(rows[name] for name in IDENTITY if name in rows), strict=True)))
        header, lines = self._grid.lines({name: rows[name] for name in rows if name != "_seq"}, width)
        before = set(identities) if self._before is None else self._before
        self._before = set(identities)
        styles = ("" if identity in before else "green" for identity in identities)
        frame = [(header, "bold"), *zip(lines, styles, strict=True)]
        hidden = {"more row": total - len(lines), "more column": len(self._grid.left_out)}
        if any(hidden.values()):
            frame.append(("... " + " and ".join(counted(n, noun) for noun, n in hidden.items() if n), "dim"))
        return frame
