"""A node's share of the rows: the engine that holds them, and the steps at which they enter and leave the window."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from sortedcontainers import SortedSet

from thsub_engine._core.cluster.key_watcher import ClusterIds, held_columns
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.steps import Steps
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import BareEngine
from thsub_engine.distributed.rows import Ints, whole_rows
from thsub_engine.facade import EngineSettings
from thsub_engine.queries.kinds import Query


class Shard:
    """Holds rows, whose `_seq` is their id in the cluster, and collects the node's replies."""

    def __init__(self, settings: EngineSettings) -> None:
        self.key = settings.key
        self._replies: list[m.Reply] = []
        self.engine = BareEngine(settings, self._note_columns)
        self.pipeline = self.engine.pipeline
        self.cluster_ids = self.pipeline.store.derive(ClusterIds(self.pipeline))
        self._families: dict[str, int] = {}
        self._are_declared = settings.columns is not None
        self._held_columns: tuple[str, ...] | None = ()  # as last reported, like the next
        self._kinds = m.MarkKinds()
        self._callbacks: dict[str, Callable[[Delta], None]] = {}
        self._steps = Steps(settings.window.clock()) if settings.window else None
        self._closed = m.NO_STEP  # the step of the last closed window
        self._time = m.NodeTime()
        self._changes_at: SortedSet[int] = SortedSet()  # the steps in which rows may yet enter or leave
        self._next_span_change: int | None = None  # the next step in which some may leave a span

    def reply(self, reply: m.Reply) -> None:
        self._replies.append(reply)

    def take_replies(self) -> list[m.Reply]:
        """Return the replies to a message, with whatever has changed that the coordinator keeps track of."""
        if not self._are_declared and (names := held_columns(self.pipeline)) != self._held_columns:
            self._held_columns = names
            self.reply(m.HeldColumns(names))
        if self._steps:
            step, before = self.pipeline.spans.next_step(), self._next_span_change
            self._next_span_change = None if step is None else max(step, self._closed + 1)
            if self._next_span_change != before:
                self._report_time()
        if (feed := self.pipeline.change_feed) and self._kinds != (feed.version_kind, feed.expiry_kind):
            self._kinds = m.MarkKinds(feed.version_kind, feed.expiry_kind)
            self.reply(self._kinds)
        replies, self._replies = self._replies, []
        return replies

    def answer(self, name: str) -> Table:
        return self.engine.result(name) if name in self._callbacks else Table()

    def subscribe(self, name: str, query: Query, callback: Callable[[Delta], None]) -> None:
        """Subscribe, and pass each delta to `callback`, the first one included."""
        changes = self.engine.subscribe({name: query})
        self._callbacks[name] = callback
        self._pass_on(changes)

    def unsubscribe(self, name: str) -> None:
        if name in self._callbacks:
            del self._callbacks[name]
            self.engine.unsubscribe(name)

    def recheck_columns(self, columns: list[str]) -> None:
        self.pipeline.store.follow_paths(columns)
        for column in self.pipeline.store.families.keys() & columns:
            self.pipeline.store.recheck_lists(column)
        self._note_columns(self.pipeline.store.families)

    def reset(self) -> None:
        """Drop every query, and say again what the coordinator may have missed."""
        self._replies.clear()
        self._callbacks.clear()
        self._held_columns, self._kinds = None, m.MarkKinds()
        self._report_late(self.engine.clear())
        self.reply(m.ColumnFamilies(self._families))
        if self._steps:
            self._report_time()

    def push(self, rows: Table, ids: Ints, delete: list[Hashable], greatest_time: Any, batch_number: int = 0) -> int:
        """Push rows, and return the step by which all will have left the window.

        Rows with a `batch_number` are from the node's own source, and move its watermark. The coordinator has seen the
        times of the others.
        """
        self.cluster_ids.expect(ids, batch_number)
        if not self._steps or not len(rows):
            self._pass_on(self.pipeline.push(rows, delete))
            return m.NO_STEP
        before = self._time
        if before.greatest_time is not None:
            _, greatest_time = self._steps.of_time(before.greatest_time, greatest_time)
        change_steps, watermark, entry, expiry, greatest_time = self._steps.of_rows(rows, greatest_time, self._closed)
        changes = self.pipeline.push(rows, delete)
        watermark = max(before.watermark, watermark) if batch_number else before.watermark
        self._time = m.NodeTime(watermark, max(before.last_entry, entry), greatest_time)
        if new_steps := [step for step in change_steps if step not in self._changes_at]:
            self._changes_at.update(new_steps)
        if batch_number or new_steps or entry > before.last_entry:
            self._report_time()
        self._pass_on(changes)
        return expiry

    def update(self, rows: Table, ids: Ints, add: tuple[str, ...]) -> None:
        self.cluster_ids.expect(ids, 0)
        self._pass_on(self.pipeline.update(rows, add))

    def expire(self, time: Any) -> None:
        self._pass_on(self.pipeline.advance(time))

    def known_keys(self) -> Table:
        """The keys that have a row, and those that have only a version."""
        feed = self.pipeline.change_feed
        tombstones = feed.state()[1] if feed else None
        parts = [self.engine.rows(), *(tombstones[:1] if tombstones else ())]
        return Table.concat([part.select(self.key) for part in parts if len(part)])

    def evict(self, keys: list[Hashable]) -> None:
        self._pass_on(self.pipeline.evict(keys))

    def close_windows(self, request: m.CloseWindows) -> None:
        if request.step > self._closed:
            self._closed = request.step
            self._pass_on(self.pipeline.advance(request.time))
            if passed := self._changes_at.bisect_right(request.step):
                del self._changes_at[:passed]
                self._report_time()

    def _pass_on(self, changes: Changes) -> None:
        if changes:
            for delta in changes:
                self._callbacks[delta.query](delta)
            self._report_late(changes)

    def _report_late(self, changes: Changes) -> None:
        if self._steps and len(changes.late):
            self.reply(m.LateRows(changes.late.tolist("_seq"), whole_rows(changes.late)))

    def _report_time(self) -> None:
        steps = self._changes_at[:1] + ([] if self._next_span_change is None else [self._next_span_change])
        self.reply(self._time._replace(next_change=min(steps, default=None)))

    def _note_columns(self, families: Mapping[str, int]) -> None:
        self._families = dict(families)
        self.reply(m.ColumnFamilies(self._families))
