"""Joins a coordinator to a driver: it carries the messages, closes windows, and deals with nodes that die."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from thsub_engine._core.errors import QueryError, ThsubError, short_repr
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.table.paths import is_path
from thsub_engine._core.table.scalars import BEGAN_WITH_NUMBER, BEGAN_WITH_TEXT
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.coordinator import Coordinator
from thsub_engine.distributed.coordinator.feed import Feed
from thsub_engine.distributed.coordinator.watermarks import Watermarks
from thsub_engine.distributed.drivers import Driver
from thsub_engine.distributed.traffic import TrafficMeter
from thsub_engine.facade import EngineSettings
from thsub_engine.planning.schema_checker import LISTS, columns_with_lists
from thsub_engine.queries.kinds import Query
from thsub_engine.queries.spans import Span
from thsub_engine.windows import TimeWindow

NO_CHANGES = Changes()


class NodeLostError(ThsubError):
    """A node has died, and its rows with it. Nothing more is published until `leave(node)` gives them up."""

    def __init__(self, message: str, node: int = -1) -> None:
        super().__init__(message)
        self.node = node


class NoReplyError(Exception):
    """A node did not reply, so the work under way cannot be finished."""


class Session:
    def __init__(self, coordinator: Coordinator, driver: Driver, settings: EngineSettings, meter: TrafficMeter) -> None:
        self.coordinator = coordinator
        self.driver = driver
        self.time = Watermarks(settings.window) if isinstance(settings.window, TimeWindow) else None
        self.meter = meter
        self.feed: Feed | None = None
        self._rows_expire = settings.expires is not None
        self._expiry: list[m.Expire] = []  # the one with the greatest time, if there has been any
        self.next_id = 0  # for the next row
        self._next_batch_number = 1  # 0 stands for a push
        self.lost: dict[int, str] = {}  # nodes, each with why it has not been rebuilt
        self._needs_rebuild = False  # some work was cut short, so the coordinator and the nodes may disagree
        self._late: list[m.Row] = []
        self._told_checks: dict[int, m.Checks] = {}  # by node
        self._surveyed: dict[int, Any] = {}  # by node: its reply in the `survey` under way

    def join(self, nodes: Sequence[int]) -> None:
        self.driver.start(nodes)
        for node in nodes:
            self.coordinator.join(node)
            for request in self._expiry:
                self.post(node, request)
            if self.time:
                self.time.join(node)

    def leave(self, node: int) -> None:
        if self._needs_rebuild:
            self.coordinator.nodes.remove(node)
            self.coordinator.output_columns.leave(node)
        else:
            self.coordinator.leave(node)
        if self.time:
            self.time.leave(node)
        if self.feed:
            self.feed.states.pop(node, None)
        self.lost.pop(node, None)
        self.coordinator.refusals.clear()
        self.driver.stop(node)

    def prepare(self) -> None:
        """Finish what an earlier call left cut short, or raise for the lost node that stands in the way."""
        if self._needs_rebuild:
            self.publish()
            self.coordinator.refusals.clear()

    def subscribe(self, queries: Mapping[str, Query]) -> None:
        """Register all the queries, or none if some node holds a row that one of them cannot rank."""
        if (checks := self.coordinator.checks_for(queries)).queries:
            self.ask(dict.fromkeys(self.coordinator.nodes, checks))
            if refusal := self.coordinator.take_refusal():
                node, error = refusal
                error.args = (f"at node {node}, {error}", *error.args[1:])
                raise error
        if self.time and any(query.span is not None for query in queries.values()):
            for node in self.coordinator.nodes:  # a span may have moved on in windows that changed none of its rows
                if closing := self.time.catch_up(node):
                    self.coordinator.outbox[node] += closing
        self._guarded(self.coordinator.subscribe, queries)

    def check_span(self, name: str, span: Span) -> None:
        try:
            if self.time:
                self.time.check_span(span)
            elif span is not None:
                raise QueryError(f"span={short_repr(span)} needs a Cluster with a TimeWindow")
        except QueryError as error:
            raise QueryError(f"query {short_repr(name)}: {error}") from None

    def holds_rows(self) -> bool:
        """Ask the nodes whether any has a row, in the window or waiting for it."""
        return any(count.held for count in self.survey(self.coordinator.nodes, m.CountRows()).values())

    def survey(self, nodes: Iterable[int], request: m.CountRows | m.LocateKeys | m.ListKeys) -> dict[int, Any]:
        """Ask some nodes one thing, and return each one's reply."""
        self._surveyed = {}
        self.ask(dict.fromkeys(nodes, request))
        replies, self._surveyed = self._surveyed, {}
        return replies

    def expire(self, request: m.Expire) -> None:
        """Have every node remove its rows that have expired, unless a later time has been given before."""
        if not self._expiry or request.mark > self._expiry[0].mark:
            self._expiry = [request]
            m.broadcast(self.coordinator.outbox, self.coordinator.nodes, request)

    def forget(self, before: Any) -> None:
        m.broadcast(self.coordinator.outbox, self.coordinator.nodes, m.Forget(before))
        self.note_push(self.coordinator.nodes, 0)

    def recheck_columns(self, query: Query) -> None:
        """Ask the nodes about what seems to put a query at fault: paths not yet known, and lists that may have left."""
        families = self.coordinator.families
        if paths := [name for name in query.stream_columns if name not in families and is_path(name)]:
            self.ask(dict.fromkeys(self.coordinator.nodes, m.RecheckColumns(paths)))
        if columns := columns_with_lists(query, families):
            for column in columns:
                families[column] &= ~LISTS
            self.ask(dict.fromkeys(self.coordinator.nodes, m.RecheckColumns(columns)))

    def ask(self, requests: Mapping[int, m.Request]) -> None:
        """Deliver a request that changes nothing to each of some nodes, and again if one dies and is rebuilt."""
        while True:
            self.post_checks(node for node, request in requests.items() if isinstance(request, m.CheckUpdate))
            for node, request in requests.items():
                self.post(node, request)
            self.deliver()
            if not self._needs_rebuild:
                return
            self.publish()

    def post(self, node: int, request: m.Request) -> None:
        """Queue a request about rows, after any windows that the node has yet to close."""
        self.coordinator.outbox[node] += [*self.time.catch_up(node), request] if self.time else [request]

    def post_checks(self, nodes: Iterable[int]) -> None:
        """Tell these nodes what rows must be checked for, unless they know."""
        checks = self.coordinator.checks()
        for node in nodes:
            if self._told_checks.get(node) is not checks:
                self._told_checks[node] = checks
                self.coordinator.outbox[node].append(checks)

    def note_push(self, nodes: Iterable[int], count: int) -> None:
        """Note that `count` rows, or deletions, go to these nodes. No source can replay them."""
        self.next_id += count
        if self.feed:
            self.feed.number_from(self.next_id)
            for node in self.feed.states.keys() & nodes:
                self.feed.states[node].replayable = False

    def begin_feed(self, source: m.Source, empty_nodes: set[int]) -> Feed:
        self.feed = Feed(source, empty_nodes, self.coordinator.nodes, self.time, self._next_batch_number)
        self.feed.number_from(self.next_id)
        return self.feed

    def read(self, feed: Feed, last: bool) -> None:
        """Run one round of a feed. If a source fails, the other nodes' changes are kept for the next call."""
        if self.time:  # of a key's rows with one time, the greatest id is the latest
            feed.number_from(self.next_id)
        due = feed.due_nodes()
        while due:
            count = 1 if self._awaits_first_values() else len(due)
            self.post_checks(due[:count])
            feed.post_reads(due[:count], self.coordinator.outbox, self._expiry)
            del due[:count]
            self.deliver()
            self._recover()
        if self.time and last:
            self.time.finished_nodes = {node for node, state in feed.states.items() if state.exhausted}
        self.publish()
        if refusal := self.coordinator.take_refusal():
            node, error = refusal
            error.add_note(f"This came from node {node}, at batch {feed.states[node].position.batches} of its source.")
            raise error

    def end_feed(self, close_sources: bool) -> None:
        feed, self.feed = self.feed, None
        if feed:
            self._next_batch_number = feed.next_batch_number()
        if self.time:
            self.time.finished_nodes = set()
        if feed and close_sources and not self._needs_rebuild:
            unfinished = [node for node, state in feed.states.items() if not state.exhausted]
            m.broadcast(self.coordinator.outbox, unfinished, m.OpenSource(None, m.SourcePosition()))
            self.deliver()

    def deliver(self) -> None:
        """Deliver the outbox once. A node that dies meanwhile is dealt with by the next `publish`."""
        self._guarded(self._exchange)

    def publish(self) -> None:
        """Settle and publish the answers: now, and then after each window that is due to close."""
        self._settle()
        while self.time and self.time.closed < (due := self.time.due()):
            for node in self.time.close_next(due):
                self.coordinator.outbox[node] += self.time.catch_up(node)
            self._settle()

    def changes(self) -> Changes:
        """Hand over all that has been published."""
        self.coordinator.warn_of_faults()
        deltas, self.coordinator.deltas = self.coordinator.deltas, []
        if not self._late:
            return Changes.of(deltas) if deltas else NO_CHANGES
        late, self._late = sorted(self._late, key=lambda row: row["_seq"]), []
        names = [name for name in self.coordinator.families if not is_path(name) or any(name in row for row in late)]
        return Changes.of(deltas, Table.from_rows(late, [*names, "_seq"]))

    def _awaits_first_values(self) -> bool:
        """Whether a column has yet to get the value that decides what its others are checked against."""
        families, began = self.coordinator.families, BEGAN_WITH_NUMBER | BEGAN_WITH_TEXT
        checked = (column for query in self.coordinator.checks().queries.values() for column in query.stream_columns)
        if not self.next_id or (self._rows_expire and self.coordinator.kinds.expiries == "none"):
            return True
        return not all(families.get(column, 0) & began for column in checked)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """Do some work, and if it is cut short have the next `publish` rebuild."""
        try:
            work(*arguments)
        except NoReplyError:
            self._needs_rebuild = True
        except BaseException:
            self._needs_rebuild = True
            raise

    def _settle(self) -> None:
        """Publish exact answers for the last closed window, whichever nodes have to be replaced for that."""
        while self._needs_rebuild or not self.coordinator.is_settled():
            self._recover()
            self._guarded(self._settle_once)
            if not self._needs_rebuild:
                return

    def _recover(self) -> None:
        """If some work was cut short, replace the lost nodes, and start again from the nodes' rows."""
        while self._needs_rebuild:
            self._replace_lost_nodes()
            self._guarded(self._rebuild)

    def _settle_once(self) -> None:
        for _ in self.coordinator.settle():
            self._exchange()
        self.coordinator.publish(cache(self.time.bounds) if self.time else lambda span: (None, None))

    def _rebuild(self) -> None:
        self.coordinator.rebuild()
        self._told_checks.clear()
        if self.time:
            self.time.forget_what_was_told()
        for node, message in self.coordinator.outbox.items():  # after the reset, and before the queries
            message[1:1] = self.time.catch_up(node) if self.time else self._expiry
        if self.feed:
            self.feed.repost_reads(self.coordinator.outbox, self.coordinator.checks())
        self._exchange()
        self._needs_rebuild = False

    def _exchange(self) -> None:
        outbox = self.coordinator.take_outbox()
        for message in outbox.values():
            self.meter.record(message)
        for node, replies in self.driver.deliver(outbox):
            if replies is None:
                self.lost[node] = "it has died, and only the rows of a feed under way can be replayed"
                continue
            self.meter.record(replies)
            for reply in replies:
                self._receive(node, reply)
        if self.lost:
            raise NoReplyError

    def _receive(self, node: int, reply: m.Reply) -> None:
        match reply:
            case m.NextId():
                self.next_id = max(self.next_id, reply.next_id)
            case m.RowCount() | m.KeysLocated() | m.KeyList():
                self._surveyed[node] = reply
            case m.LateRows():
                self._late += [{**row, "_seq": id} for id, row in zip(reply.ids, reply.rows, strict=True)]
            case m.ReadProgress():
                if self.feed and node in self.feed.states:
                    self.feed.receive(node, reply)
            case m.Refused() if self.feed and node in self.feed.states:
                self.feed.states[node].awaited = False
                self.coordinator.receive(node, reply)
            case m.NodeTime():
                assert self.time
                self.time.receive(node, reply)
            case _:
                self.coordinator.receive(node, reply)

    def _replace_lost_nodes(self) -> None:
        for node in sorted(self.lost):
            while self.feed and node in self.feed.states and node in self.lost:
                if reason := self.feed.why_not_rebuild(node) or self._replay(self.feed, node):
                    self.lost[node] = reason
                    break
            if node in self.lost:
                advice = f"call leave({node}) to go on without its rows"
                raise NodeLostError(f"node {node} is lost, since {self.lost[node]}; {advice}", node)

    def _replay(self, feed: Feed, node: int) -> str | None:
        """Try once to rebuild a node. Return why that is hopeless, if it is."""
        try:
            self.driver.start([node])
        except ThsubError as error:
            return f"it has died, and no new one could be started ({error})"
        for message, goal in feed.replay(node):
            ((_, replies),) = self.driver.deliver({node: message})
            if replies is None:
                return None
            for reply in replies:
                if isinstance(reply, m.Refused):
                    return f"it has died, and its source failed when replayed, with {reply.error!r}"
                if isinstance(reply, m.ReadProgress) and _has_diverged(reply, goal):
                    return "it has died, and source(node, start) gave other rows when replayed from batch `start`"
        del self.lost[node]
        return None


def _has_diverged(progress: m.ReadProgress, goal: m.SourcePosition) -> bool:
    return progress.exhausted or (progress.position.batches == goal.batches and progress.position != goal)
