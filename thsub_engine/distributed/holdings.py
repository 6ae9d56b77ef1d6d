"""A node's rows: an engine that holds them, their ids in the cluster, and the steps at which they enter and leave."""

from array import array
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sortedcontainers import SortedSet

from thsub_engine._core.changes import Changes
from thsub_engine._core.delta import Delta
from thsub_engine._core.derived import RankColumn
from thsub_engine._core.steps import Steps, hold_back
from thsub_engine._core.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Ints, whole_rows
from thsub_engine.engine import Engine
from thsub_engine.queries import Query
from thsub_engine.windows import TimeWindow


@dataclass(frozen=True)
class Settings:
    window: TimeWindow | None
    key: tuple[str, ...]
    columns: tuple[str, ...] | None
    max_rows: int


class NodeEngine(Engine):
    """An engine that sees only some of a stream. Which windows close, and which queries fit, is not its to say."""

    def __init__(self, settings: Settings, columns_changed: Callable[[Mapping[str, int]], None]) -> None:
        super().__init__(settings.window, key=settings.key, columns=settings.columns, max_rows=settings.max_rows)
        self._pipeline.review = columns_changed
        self._planner._checks_rows = False  # `verify` has, so no query that the cluster holds is refused
        self._demands: dict[int, list[RankColumn]] = {}
        if settings.window:
            hold_back(self._pipeline.clock)

    def take(self, rows: Table, delete: list[Hashable]) -> Changes:
        """`push`, for a table that `ingest.read` or `take` has made, and keys that have been checked."""
        return self._pipeline.push(rows, delete)

    def rehearse(self, rows: Table, delete: list[Hashable]) -> None:
        """Raise what `take` would, and change nothing."""
        self._pipeline.push(rows, delete, True)

    def verify(self, columns: list[str]) -> None:
        """Raise what `subscribe` would for the held rows, given a query that ranks by these columns."""
        for column in columns:
            self._pipeline.store.forget(self._pipeline.store.derive(RankColumn(column)))

    def demand_numbers(self, space: int, columns: tuple[str, ...]) -> None:
        """Check the values that come in these columns, as if a query here ranked by them."""
        self._demands[space] = [self._pipeline.store.derive(RankColumn(column), False) for column in columns]

    def drop_demands(self, space: int | None = None) -> None:
        """Those of one space, or of all."""
        for dropped in list(self._demands) if space is None else [space]:
            for column in self._demands.pop(dropped):
                self._pipeline.store.forget(column)

    def _check_fit(self, name: str, query: Query) -> None:
        """The coordinator judges that, by every node's columns."""


class Numbering:
    """The cluster's id for each `_seq` of the node's engine, and the step at which that row enters the window."""

    def __init__(self) -> None:
        self._columns = array("q"), array("q"), array("q")
        self._pushed = 0
        self._tidy_at = 4096

    def extend(self, ids: Ints, enters: Ints) -> None:
        if not len(ids):
            return
        seqs = np.arange(self._pushed, self._pushed + len(ids))
        for column, values in zip(self._columns, (seqs, ids, enters), strict=True):
            column.frombytes(values.data.cast("B"))
        self._pushed += len(ids)

    def retract(self, count: int) -> None:
        """Undo an `extend` whose rows were refused."""
        for column in self._columns:
            del column[len(column) - count :]
        self._pushed -= count

    def ids(self, seqs: Ints) -> list[int]:
        known, ids, _ = (np.frombuffer(column, np.int64) for column in self._columns)
        found: list[int] = ids[known.searchsorted(seqs)].tolist()
        return found

    def tidy(self, rows: Callable[[], Table], closed: int) -> None:
        """Each time that it has tripled, keep only the rows that are in the window or waiting for it."""
        if len(self._columns[0]) >= self._tidy_at:
            seqs, ids, enters = (np.frombuffer(column, np.int64) for column in self._columns)
            kept = enters > closed
            kept[seqs.searchsorted(rows()["_seq"])] = True
            self._columns = _packed(seqs[kept]), _packed(ids[kept]), _packed(enters[kept])
            self._tidy_at = 3 * len(self._columns[0]) + 4096


def _packed(values: Ints) -> "array[int]":
    return array("q", values.tobytes())


class Holdings:
    def __init__(self, node: int, settings: Settings) -> None:
        self.key = settings.key
        self.salt = hash((node, 1)) % 2**64  # so that nodes sample different rows
        self.outbox: list[m.Reply] = []
        self.engine = NodeEngine(settings, self._note_columns)
        self._families: dict[str, int] = {}
        self._followers: dict[str, Callable[[Delta], None]] = {}
        self._numbering = Numbering()
        self._steps = Steps(settings.window.clock()) if settings.window else None
        self._closed = m.NO_STEP
        self._clock = m.Clock()
        self._changes_at: SortedSet[int] = SortedSet()

    def reply(self, reply: m.Reply) -> None:
        self.outbox.append(reply)

    def rows(self) -> Table:
        return self.engine.rows()

    def ids(self, seqs: Ints) -> list[int]:
        return self._numbering.ids(seqs)

    def answer(self, name: str) -> Table:
        return self.engine.result(name) if name in self._followers else Table()

    def watch(self, name: str, query: Query, follower: Callable[[Delta], None]) -> None:
        """Subscribe, and pass each delta to `follower`, the first one included."""
        changes = self.engine.subscribe(name, query)
        self._followers[name] = follower
        self._follow(changes)

    def unwatch(self, name: str) -> None:
        if name in self._followers:
            del self._followers[name]
            self.engine.unsubscribe(name)

    def reset(self) -> None:
        """Drop every query, and say again what the coordinator may have missed."""
        for name in list(self.engine.queries):
            self.engine.unsubscribe(name)
        self._followers.clear()
        self.engine.drop_demands()
        self.reply(m.Columns(self._families))
        if self._steps:
            self._report_clock()

    def take(self, rows: Table, ids: Ints, delete: list[Hashable], latest: Any, own: bool) -> int:
        """Push rows, and return the step by which all will have left the window. The node's `own` move its clock."""
        self._numbering.tidy(self.rows, self._closed)
        if not self._steps or not len(rows):
            self._follow(self._push(rows, ids, np.full(len(ids), m.NO_STEP), delete))
            return m.NO_STEP
        if self._clock.latest is not None:
            _, latest = self._steps.of_time(self._clock.latest, latest)
        enters, leaves, lets_close, latest = self._steps.of_rows(rows, latest)
        waits_until = np.maximum(enters, self._closed + 1)  # a late row may be admitted to the next window
        changes = self._push(rows, ids, waits_until, delete)
        moves = np.concatenate([_distinct(waits_until), _distinct(leaves)])
        self._changes_at.update(moves[moves > self._closed].tolist())
        reached = max(self._clock.lets_close, int(lets_close.max()) if own else m.NO_STEP)
        self._clock = m.Clock(reached, max(self._clock.last, int(enters.max())), latest)
        self._report_clock()
        self._follow(changes)
        return int(leaves.max())

    def close(self, order: m.Close) -> None:
        if order.step > self._closed:
            self._closed = order.step
            self._follow(self.engine.advance(order.time))
            if passed := self._changes_at.bisect_right(order.step):
                del self._changes_at[:passed]
                self._report_clock()

    def _push(self, rows: Table, ids: Ints, enters: Ints, delete: list[Hashable]) -> Changes:
        self._numbering.extend(ids, enters)
        try:
            return self.engine.take(rows, delete)
        except Exception:
            self._numbering.retract(len(ids))
            raise

    def _follow(self, changes: Changes) -> None:
        for delta in changes:
            self._followers[delta.query](delta)
        if self._steps and len(changes.late):
            self.reply(m.Late(self.ids(changes.late["_seq"]), whole_rows(changes.late)))

    def _report_clock(self) -> None:
        self.reply(self._clock._replace(next_change=self._changes_at[0] if self._changes_at else None))

    def _note_columns(self, families: Mapping[str, int]) -> None:
        self._families = dict(families)
        self.reply(m.Columns(self._families))


def _distinct(steps: Ints) -> Ints:
    """Rows come nearly in order, so dropping repeats first leaves little to sort."""
    return np.unique(np.append(steps[:1], steps[1:][steps[1:] != steps[:-1]]))
