"""A node's rows: the engine that holds them, who follows its queries, and the steps at which rows enter and leave."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from sortedcontainers import SortedSet

from thsub_engine._core.cluster.claims import Numbering
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.store.derived import RankColumn
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.steps import Steps
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import BareEngine, Settings
from thsub_engine.distributed.columns import Ints, whole_rows
from thsub_engine.queries.kinds import Query


class Holdings:
    """A row's `_seq` here is its id in the cluster."""

    def __init__(self, settings: Settings) -> None:
        self.key = settings.key
        self.outbox: list[m.Reply] = []
        self.engine = BareEngine(settings, self._note_columns)
        self.pipeline = self.engine.pipeline
        self.numbering = self.pipeline.store.derive(Numbering(self.pipeline))
        self._families: dict[str, int] = {}
        self._followers: dict[str, Callable[[Delta], None]] = {}
        self._steps = Steps(settings.window.clock()) if settings.window else None
        self._closed = m.NO_STEP
        self._clock = m.Clock()
        self._changes_at: SortedSet[int] = SortedSet()

    def reply(self, reply: m.Reply) -> None:
        self.outbox.append(reply)

    def answer(self, name: str) -> Table:
        return self.engine.result(name) if name in self._followers else Table()

    def watch(self, name: str, query: Query, follower: Callable[[Delta], None]) -> None:
        """Subscribe, and pass each delta to `follower`, the first one included."""
        changes = self.engine.subscribe({name: query})
        self._followers[name] = follower
        self._follow(changes)

    def unwatch(self, name: str) -> None:
        if name in self._followers:
            del self._followers[name]
            self.engine.unsubscribe(name)

    def verify(self, columns: list[str]) -> None:
        """Raise what `Engine.subscribe` would for the held rows, given a query that ranks by these columns."""
        for column in columns:
            self.pipeline.store.forget(self.pipeline.store.derive(RankColumn(column)))

    def reset(self) -> None:
        """Drop every query, and say again what the coordinator may have missed."""
        self._followers.clear()
        self._report_late(self.engine.clear())
        self.reply(m.Columns(self._families))
        if self._steps:
            self._report_clock()

    def take(self, rows: Table, ids: Ints, delete: list[Hashable], latest: Any, moment: int = 0) -> int:
        """Push rows, and return the step by which all will have left the window.

        Rows with a `moment` are from the node's own source, and move its clock.
        """
        self.numbering.expect(ids, moment)
        if not self._steps or not len(rows):
            self._follow(self.pipeline.push(rows, delete))
            return m.NO_STEP
        if self._clock.latest is not None:
            _, latest = self._steps.of_time(self._clock.latest, latest)
        moves, lets_close, enters, leaves, latest = self._steps.of_rows(rows, latest, self._closed)
        changes = self.pipeline.push(rows, delete)
        before = self._clock
        self._clock = m.Clock(
            max(before.lets_close, lets_close if moment else m.NO_STEP), max(before.last, enters), latest
        )
        new_moves = [step for step in moves if step not in self._changes_at]
        if new_moves:
            self._changes_at.update(new_moves)
        if moment or new_moves or enters > before.last:  # the coordinator knows the times of the rows that it sends
            self._report_clock()
        self._follow(changes)
        return leaves

    def evict(self, keys: list[Hashable]) -> None:
        self._follow(self.pipeline.evict(keys))

    def close(self, order: m.Close) -> None:
        if order.step > self._closed:
            self._closed = order.step
            self._follow(self.pipeline.advance(order.time))
            if passed := self._changes_at.bisect_right(order.step):
                del self._changes_at[:passed]
                self._report_clock()

    def _follow(self, changes: Changes) -> None:
        if changes:
            for delta in changes:
                self._followers[delta.query](delta)
            self._report_late(changes)

    def _report_late(self, changes: Changes) -> None:
        if self._steps and len(changes.late):
            self.reply(m.Late(changes.late.tolist("_seq"), whole_rows(changes.late)))

    def _report_clock(self) -> None:
        self.reply(self._clock._replace(next_change=self._changes_at[0] if self._changes_at else None))

    def _note_columns(self, families: Mapping[str, int]) -> None:
        self._families = dict(families)
        self.reply(m.Columns(self._families))
