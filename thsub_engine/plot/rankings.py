"""Who held which rank, window after window."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date
from itertools import cycle
from typing import Any, Final

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from sortedcontainers import SortedList

from thsub_engine import Delta, QueryError
from thsub_engine._core.errors import did_you_mean, short_repr
from thsub_engine._core.table import scalars
from thsub_engine.plot.style import COLOURS, LITERAL, new_axes, new_figure, shown
from thsub_engine.queries.kinds import Names, column_names

MOST_RANKS: Final = 20
MOST_PANELS: Final = 12
LETTERS_ACROSS: Final = 105  # of a label's type, in the width of a panel

Row = dict[str, Any]


@dataclass
class Stay:
    """One row, or one key, at one rank. `end` is None while it lasts."""

    who: Hashable
    name: str
    rank: int
    start: float
    end: float | None = None


class Board:
    """One group's ranking, replayed."""

    def __init__(self) -> None:
        self.stays: list[Stay] = []
        self.moves: list[tuple[Stay, Stay]] = []
        self.is_cut = False
        self._order: SortedList[tuple[float, int, Hashable, str]] = SortedList()
        self._entries: dict[Hashable, tuple[float, int, Hashable, str]] = {}
        self._current: dict[Hashable, Stay] = {}

    def apply(self, removed: list[Hashable], added: list[tuple[Hashable, str, Row]], time: float) -> None:
        places: dict[Hashable, Any] = {}
        for who in removed:
            if entry := self._entries.pop(who, None):
                self._order.remove(entry)
                places[who] = entry[1]
        for who, name, row in added:
            self._entries[who] = -row["_score"], places.setdefault(who, row["_seq"]), who, name
            self._order.add(self._entries[who])
        self.is_cut |= len(self._order) > MOST_RANKS
        self._record(time)

    def _record(self, time: float) -> None:
        before, self._current = self._current, {}
        for rank, (_, _, who, name) in enumerate(self._order[:MOST_RANKS], 1):
            last = before.get(who)
            if last and last.rank == rank:
                self._current[who] = before.pop(who)
                continue
            stay = self._current[who] = Stay(who, name, rank, time)
            self.stays.append(stay)
            if last:
                self.moves.append((last, stay))
        for stay in before.values():
            stay.end = time


def ranking(changes: Iterable[Delta], label: str | None = None, *, per: Names = None) -> Figure:
    """Draw the ranks over time, from all the deltas of a top-k query since it was subscribed.

    `label` is the column that names a row; by default it is the key, or `_seq`. Give `per` as the query has it.
    Each query and group gets a panel, of the first 20 ranks.
    """
    deltas = list(changes)
    ends = [delta.end for delta in deltas if delta.end is not None]
    is_dated = bool(ends) and isinstance(ends[0], date | np.datetime64)
    boards: dict[tuple[Any, ...], Board] = defaultdict(Board)
    steps: dict[str, int] = defaultdict(int)
    last = 0.0
    for delta in deltas:
        steps[delta.query] += 1
        end = steps[delta.query] if not ends else ends[0] if delta.end is None else delta.end
        last = float(dates.date2num(end) if is_dated else end)  # type: ignore[no-untyped-call]
        _replay(delta, last, boards, label, column_names(per, "per"))
        if len(boards) > MOST_PANELS:
            raise QueryError(f"a picture holds {MOST_PANELS} queries or groups, and there are more; choose some")
    panels = {": ".join(map(shown, group)): board for group, board in boards.items()} or {"no changes": Board()}
    most_ranks = max((stay.rank for board in panels.values() for stay in board.stays), default=1)
    figure = new_figure(9, 0.5 + len(panels) * (0.9 + 0.3 * most_ranks))
    for position, (title, board) in enumerate(panels.items(), 1):
        axes = new_axes(figure, title + f" (first {MOST_RANKS} ranks)" * board.is_cut, len(panels), position)
        _draw(axes, board, _extent(panels.values()), most_ranks)
        if is_dated:
            _mark_dates(axes, getattr(ends[0], "tzinfo", None))
    axes.set_xlabel("end of window" if ends else "change")
    return figure


def _replay(
    delta: Delta, time: float, boards: dict[tuple[Any, ...], Board], label: str | None, per: tuple[str, ...]
) -> None:
    identity = delta.key or ("_seq",)
    naming = identity if label is None else (label,)
    if len(delta.added) and "_score" not in delta.added.columns:
        raise QueryError(f"query {short_repr(delta.query)} has no scores to rank by; draw it with front()")
    if len(delta.added) and (absent := [name for name in (*naming, *per) if name not in delta.added.columns]):
        raise QueryError(f"there is no column {short_repr(absent[0])}{did_you_mean(absent[0], delta.added.columns)}")
    sides: dict[tuple[Any, ...], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for is_added, table in enumerate((delta.removed, delta.added)):
        for row in table:
            group = delta.query, *[row[name] if scalars.measure(row.get(name))[0] else None for name in per]
            who = tuple(row[name] for name in identity)
            entry = (who, " ".join(shown(row[name]) for name in naming), row) if is_added else who
            sides[group][is_added].append(entry)
    for group, (removed, added) in sides.items():
        boards[group].apply(removed, added, time)


def _extent(boards: Iterable[Board]) -> tuple[float, float]:
    """From the first change to a little past the last, so that the last ranking shows."""
    times = [time for board in boards for stay in board.stays for time in (stay.start, stay.end) if time is not None]
    first, last = min(times, default=0), max(times, default=0)
    return first, last + ((last - first) / 25 or max(1, abs(last) * 1e-9))


def _draw(axes: Axes, board: Board, extent: tuple[float, float], most_ranks: int) -> None:
    first, last = extent
    colours = dict(zip(dict.fromkeys(stay.who for stay in board.stays), cycle(COLOURS), strict=False))

    def bar(stay: Stay) -> list[tuple[float, int]]:
        """It stops short, to leave room for the slope to its next rank."""
        end = last if stay.end is None else stay.end - min((last - first) / 80, (stay.end - stay.start) / 2)
        return [(stay.start, stay.rank), (end, stay.rank)]

    bars = list(map(bar, board.stays))
    moves = [[bar(old)[1], bar(new)[0]] for old, new in board.moves]
    axes.add_collection(LineCollection(bars, colors=[colours[stay.who] for stay in board.stays], linewidth=4))
    axes.add_collection(LineCollection(moves, colors=[colours[new.who] for _, new in board.moves], linewidth=1))
    for stay in board.stays:
        style = {"textcoords": "offset points", "color": colours[stay.who], "fontsize": 8, **LITERAL}
        if stay.end is None:
            axes.annotate(stay.name, (last, stay.rank), (4, 0), va="center", annotation_clip=False, **style)
        elif (stay.end - stay.start) / (last - first) * LETTERS_ACROSS > len(stay.name) + 1:
            axes.annotate(stay.name, (stay.start, stay.rank), (2, 4), **style)
    axes.set(xlim=extent, ylim=(most_ranks + 0.5, 0.3), yticks=range(1, most_ranks + 1), ylabel="rank")


def _mark_dates(axes: Axes, zone: Any) -> None:
    locator = dates.AutoDateLocator(zone or "UTC")  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone or "UTC"))  # type: ignore[no-untyped-call]
