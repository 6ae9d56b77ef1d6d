"""`ranking`, which draws the ranks of a top-k query over time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, Final

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from thsub_engine import Delta, Desc, Engine, QueryError, Table, TopK
from thsub_engine._core.errors import did_you_mean, short_repr
from thsub_engine._core.output.netting import OrderTerms, tie_breaks_of
from thsub_engine._core.table import scalars
from thsub_engine._core.table.paths import sources_of, with_paths
from thsub_engine.oneshot import distances_of
from thsub_engine.plot.style import COLOURS, LITERAL, new_axes, new_figure, shown
from thsub_engine.queries.distances import columns_of
from thsub_engine.queries.kinds import Names, column_names

MAX_RANKS: Final = 20
MAX_PANELS: Final = 12
TIME_BINS: Final = 200  # in which rows that show together are given different colours
LETTERS_ACROSS: Final = 105  # how many letters of a label fit across a panel

RankedRow = tuple[str, dict[str, Any], int]  # its label, its columns and its tie-break


@dataclass
class RankPeriod:
    """The time for which one row, or one key, held one rank. `end` is None if it still does."""

    row_id: Hashable
    name: str
    rank: int
    start: float
    end: float | None = None


class RankHistory:
    """Rebuilds one group's ranks over time from its deltas."""

    def __init__(self) -> None:
        self.periods: list[RankPeriod] = []
        self.moves: list[tuple[RankPeriod, RankPeriod]] = []  # a row's periods before and after a change of rank
        self.is_truncated = False
        self._rows: dict[Hashable, RankedRow] = {}
        self._current: dict[Hashable, RankPeriod] = {}
        self._order: OrderTerms | None = None
        self._engine = Engine()  # ranks the rows, by the same rule as the engine that they came from

    def apply(self, removed: list[Hashable], added: dict[Hashable, RankedRow], order: OrderTerms, time: float) -> None:
        for row_id in removed:
            self._rows.pop(row_id, None)
        self._rows.update(added)
        if order != self._order:  # the first delta, or one of a query that replaced another
            terms = [Desc(str(i)) if descends else str(i) for i, (_, descends) in enumerate(order)]
            self._order, self._engine, added = order, Engine(key="id"), self._rows
            self._engine.subscribe("ranks", TopK(MAX_RANKS, max="score", order_by=[*terms, "tie"]))
        rows = [
            {"id": row_id, "score": row.get("_score", 0.0), "tie": tie_break}
            | {str(i): row.get(column) for i, (column, _) in enumerate(order)}
            for row_id, (_, row, tie_break) in added.items()
        ]
        self._engine.push(rows, delete=removed)
        self.is_truncated |= len(self._rows) > MAX_RANKS
        self._record(time)

    def _record(self, time: float) -> None:
        before, self._current = self._current, {}
        for rank, row in enumerate(self._engine.result("ranks"), 1):
            row_id, name = row["id"], self._rows[row["id"]][0]
            last = before.get(row_id)
            if last and last.rank == rank:
                self._current[row_id] = before.pop(row_id)
                continue
            period = self._current[row_id] = RankPeriod(row_id, name, rank, time)
            self.periods.append(period)
            if last:
                self.moves.append((last, period))
        for period in before.values():
            period.end = time


def ranking(changes: Iterable[Delta], label: str | None = None, *, per: Names = None) -> Figure:
    """Draw the ranks over time, from all the deltas of a top-k query since it was subscribed.

    `label` is the column that names a row; by default it is the key, a group's `by`, or `_seq`.
    Give `per` as the query has it.
    Each query and group gets a panel, of the first 20 ranks.
    """
    deltas = list(changes)
    ends = [delta.end for delta in deltas if delta.end is not None]
    is_dated = bool(ends) and isinstance(ends[0], date | np.datetime64)
    histories: dict[tuple[Any, ...], RankHistory] = defaultdict(RankHistory)
    steps: dict[str, int] = defaultdict(int)
    last = 0.0
    for delta in deltas:
        steps[delta.query] += 1
        end = steps[delta.query] if not ends else ends[0] if delta.end is None else delta.end
        last = float(dates.date2num(end) if is_dated else end)  # type: ignore[no-untyped-call]
        _replay(delta, last, histories, label, column_names(per, "per"))
        if len(histories) > MAX_PANELS:
            raise QueryError(f"a picture holds {MAX_PANELS} queries or groups, and there are more; choose some")
    panels = {": ".join(map(shown, group)): history for group, history in histories.items()}
    panels = panels or {"no changes": RankHistory()}
    lowest_rank = max((period.rank for history in panels.values() for period in history.periods), default=1)
    figure = new_figure(9, 0.5 + len(panels) * (0.9 + 0.3 * lowest_rank))
    for position, (title, history) in enumerate(panels.items(), 1):
        axes = new_axes(figure, title + f" (first {MAX_RANKS} ranks)" * history.is_truncated, len(panels), position)
        _draw(axes, history, _extent(panels.values()), lowest_rank)
        if is_dated:
            _mark_dates(axes, getattr(ends[0], "tzinfo", None))
    axes.set_xlabel("end of window" if ends else "change")
    return figure


def _replay(
    delta: Delta, time: float, histories: dict[tuple[Any, ...], RankHistory], label: str | None, per: tuple[str, ...]
) -> None:
    identity = delta.key or ("_seq",)
    naming = identity if label is None else (label,)
    if len(delta.added) and delta.order is None and "_score" not in delta.added.columns:
        raise QueryError(f"query {short_repr(delta.query)} does not rank its rows; draw it with front()")
    named = *naming, *per, *columns_of(operand for operand, _ in delta.order or ())
    tables = [with_paths(table, named).filled() for table in (delta.removed, delta.added)]
    absent = [name for name in (*naming, *per) if sources_of(name)[0] not in tables[1] and name not in tables[1]]
    if len(delta.added) and absent:
        raise QueryError(f"there is no column {short_repr(absent[0])}{did_you_mean(absent[0], delta.added.columns)}")
    sides: dict[tuple[Any, ...], tuple[list[Hashable], dict[Hashable, RankedRow]]] = defaultdict(lambda: ([], {}))
    tie_breaks = iter(tie_breaks_of(delta))
    for is_added, table in enumerate(tables):
        for row, tie_break in zip(_ordered_rows(table, delta.order or ()), tie_breaks, strict=False):
            group = delta.query, *[row[name] if scalars.measure(row.get(name))[0] else None for name in per]
            row_id = tuple(row[name] for name in identity)
            if is_added:
                sides[group][1][row_id] = " ".join(shown(row.get(name)) for name in naming), row, tie_break
            else:
                sides[group][0].append(row_id)
    for group, (removed, added) in sides.items():
        histories[group].apply(removed, added, delta.order or (), time)


def _ordered_rows(table: Table, order: OrderTerms) -> list[dict[Any, Any]]:
    """The rows, each with the distances that order it as if they were columns."""
    rows: list[dict[Any, Any]] = list(table)
    for distance in (operand for operand, _ in order if not isinstance(operand, str)):
        for row, value in zip(rows, distances_of(table, distance).tolist(), strict=True):
            row[distance] = value
    return rows


def _extent(histories: Iterable[RankHistory]) -> tuple[float, float]:
    """The range of times to draw. It goes 4% past the last change, so that the last ranking shows."""
    periods = [period for history in histories for period in history.periods]
    times = [time for period in periods for time in (period.start, period.end) if time is not None]
    first, last = min(times, default=0), max(times, default=0)
    return first, last + ((last - first) / 25 or max(1, abs(last) * 1e-9))


def _colours(periods: list[RankPeriod], extent: tuple[float, float]) -> dict[Hashable, str]:
    """Give each row the colour that shows least while it does, and of those the least used."""
    first, last = extent
    scale = TIME_BINS / (last - first)
    bins: dict[Hashable, set[int]] = defaultdict(set)
    for period in periods:
        end = last if period.end is None else period.end
        bins[period.row_id].update(range(int((period.start - first) * scale), int((end - first) * scale) + 1))
    uses, colours = np.zeros((len(COLOURS), TIME_BINS + 1), np.int64), {}
    for row_id, own in sorted(bins.items(), key=lambda item: -len(item[1])):
        choice = np.lexsort((uses.sum(axis=1), uses[:, list(own)].sum(axis=1)))[0]
        uses[choice, list(own)] += 1
        colours[row_id] = COLOURS[choice]
    return colours


def _draw(axes: Axes, history: RankHistory, extent: tuple[float, float], lowest_rank: int) -> None:
    first, last = extent
    colours = _colours(history.periods, extent)

    def bar(period: RankPeriod) -> list[tuple[float, int]]:
        """A period's line. It ends 1/80 of the width early, to leave room for the slope to the next rank."""
        end = last if period.end is None else period.end - min((last - first) / 80, (period.end - period.start) / 2)
        return [(period.start, period.rank), (end, period.rank)]

    bars = list(map(bar, history.periods))
    moves = [[bar(old)[1], bar(new)[0]] for old, new in history.moves]
    axes.add_collection(LineCollection(bars, colors=[colours[each.row_id] for each in history.periods], linewidth=4))
    axes.add_collection(LineCollection(moves, colors=[colours[new.row_id] for _, new in history.moves], linewidth=1))
    for period in history.periods:
        style = {"textcoords": "offset points", "color": colours[period.row_id], "fontsize": 8, **LITERAL}
        if period.end is None:
            axes.annotate(period.name, (last, period.rank), (4, 0), va="center", annotation_clip=False, **style)
        elif (period.end - period.start) / (last - first) * LETTERS_ACROSS > len(period.name) + 1:
            axes.annotate(period.name, (period.start, period.rank), (2, 4), **style)
    axes.set(xlim=extent, ylim=(lowest_rank + 0.5, 0.3), yticks=range(1, lowest_rank + 1), ylabel="rank")


def _mark_dates(axes: Axes, zone: Any) -> None:
    locator = dates.AutoDateLocator(zone or "UTC")  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone or "UTC"))  # type: ignore[no-untyped-call]
