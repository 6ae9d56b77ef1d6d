"""The coordinator: it holds the queries and their answers, and does no I/O.

The rules:
- Work that needs the nodes is a generator. At each yield, the session delivers the outbox, and passes
  every reply to `receive`, in any order.
- Answers are published only when a generator has run to its end, so none lacks a node.
- If a generator is cut short, `rebuild` derives everything again from the nodes' rows.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.scalars import BEGAN_WITH_NUMBER, BEGAN_WITH_TEXT
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.coordinator.answers import (
    Answer,
    AnswerRow,
    OutputColumns,
    Updates,
    table_of,
    update,
    with_ranks,
)
from thsub_engine.distributed.coordinator.group_merge import GroupedQueries
from thsub_engine.distributed.coordinator.key_conflicts import KeyConflicts
from thsub_engine.distributed.coordinator.merging import DominatingMerge, Merge, ReceivedRows, merge_for
from thsub_engine.distributed.partial_groups import check_splits
from thsub_engine.distributed.protocols.base import Rounds, SpaceProtocol
from thsub_engine.distributed.protocols.baselines import Central, LocalSkybands, PointFilter
from thsub_engine.distributed.protocols.cuts import Cuts
from thsub_engine.distributed.protocols.thsub import Thsub
from thsub_engine.distributed.row_checker import ColumnUses
from thsub_engine.distributed.rows import key_of, tie_order
from thsub_engine.engine import Engine
from thsub_engine.planning.first_deltas import first_delta
from thsub_engine.planning.schema_checker import SchemaChecker, fault
from thsub_engine.queries.kinds import Leaderboard, Match, Query, Skyband, Skyline, TopK, TopKDominating
from thsub_engine.queries.spans import Span

PROTOCOLS: dict[str, type[SpaceProtocol]] = {
    "cuts": Cuts,
    "thsub": Thsub,
    "skyband": LocalSkybands,
    "filter": PointFilter,
    "central": Central,
}
# Bounds on scores hold while no product overflows. A query with a weight outside this range is merged instead.
LEAST_WEIGHT, GREATEST_WEIGHT = 1e-50, 1e50


@dataclass
class Subscription:
    name: str
    position: int  # in the order of deltas
    spec: Query
    query: int  # the number by which messages name `spec`
    answer: Answer = field(default_factory=dict)  # unless it is over groups
    replaced: Table | None = None  # the published answer of the query before `spec`, if either is over groups


class Coordinator:
    def __init__(self, protocol: str, key: tuple[str, ...], columns: tuple[str, ...] | None) -> None:
        self.outbox: m.Outbox = defaultdict(list)
        self.nodes: set[int] = set()
        self.families: dict[Any, int] = dict.fromkeys(columns or (), 0)  # the kinds of values in each column
        self.kinds = m.MarkKinds()
        self.output_columns = OutputColumns(columns)
        self.queries: dict[str, Query] = {}
        self.subscriptions: dict[str, Subscription] = {}
        self.refusals: dict[int, Exception] = {}  # by node
        self.deltas: list[Delta] = []  # published, and not yet handed to the user
        self.key_conflicts = KeyConflicts(self.outbox, self.nodes)
        self.grouped = GroupedQueries(self.outbox, self.nodes)
        self._schema_checker = SchemaChecker(self.queries)
        self._unsorted: list[Delta] = []  # of the step being published, kept here in case of Ctrl-C
        self._columns_changed = False
        self._protocol = protocol
        self._key = key
        self._numbers = count()  # for queries and spaces
        self._uses = ColumnUses()
        self._checks = m.Checks({}, {})
        self._are_checks_stale = True
        self._by_query: dict[int, Subscription] = {}  # those that are not over groups
        self._replaced: set[int] = set()  # queries whose next answer replaces the published one whole
        self._forget_derived_state()

    def _forget_derived_state(self) -> None:
        self._spaces: dict[int, SpaceProtocol] = {}
        self._space_of: dict[int, SpaceProtocol] = {}  # by query, as are the next two
        self._merges: dict[int, Merge] = {}
        self._dominating_merges: dict[int, DominatingMerge] = {}
        self._received = ReceivedRows(self._key)
        self._touched_spaces: set[int] = set()  # whose answers may have changed
        self._touched_merges: set[int] = set()
        self._updates: dict[int, Updates] = {}  # to the merged queries' answers
        self.key_conflicts.reset()

    def take_outbox(self) -> m.Outbox:
        outbox = dict(self.outbox)
        self.outbox.clear()
        return outbox

    def _broadcast(self, request: m.Request) -> None:
        m.broadcast(self.outbox, self.nodes, request)

    def receive(self, node: int, reply: m.Reply) -> None:
        match reply:
            case _ if isinstance(reply, m.SpaceReply):
                self._spaces[reply.space].receive(node, reply)
                if not isinstance(reply, m.SampleDelta):  # which changes no answer
                    self._touched_spaces.add(reply.space)
            case m.KeysFound() | m.KeysArrived():
                self.key_conflicts.receive(node, reply)
            case m.Refused():
                self.refusals.setdefault(node, reply.error)
            case m.ColumnFamilies():
                self.note_columns(reply.families)
            case m.HeldColumns():
                self.output_columns.receive(node, reply.names)
            case m.MarkKinds():
                kinds = zip(self.kinds, reply, strict=True)
                self.kinds = m.MarkKinds(*(new if old == "none" else old for old, new in kinds))
                self._are_checks_stale = True
            case m.AnswerRows():
                self._received.rows.update(zip(reply.ids, reply.rows, strict=True))
            case m.AnswerDelta():
                self._merges[reply.query].apply(node, reply)
                self._touched_merges.add(reply.query)
            case m.PartialGroups():
                self.grouped.receive(node, reply)
            case m.CountDelta():
                self._dominating_merges[reply.query].count(node, reply)
                self._touched_merges.add(reply.query)

    def subscribe(self, queries: Mapping[str, Query]) -> None:
        """Register queries that have passed `check`. Their answers come with the next `settle` and `publish`."""
        numbers = {name: next(self._numbers) for name in queries}
        self._assign({numbers[name]: spec for name, spec in queries.items() if not spec.over})
        self.queries.update(queries)
        self._are_checks_stale = True
        self._schema_checker.warned.difference_update(queries)
        for name, query in numbers.items():
            subscription = self.subscriptions.setdefault(name, Subscription(name, query, queries[name], query))
            if subscription.query != query:
                if subscription.spec.over or queries[name].over:
                    answer = self._answer(subscription)
                    subscription.replaced = answer.select([name for name in answer.columns if name != "_rank"])
                    subscription.answer = {}
                self._unassign(subscription)
                subscription.query, subscription.spec = query, queries[name]
            self._uses.add(name, subscription.spec)
            if subscription.spec.over:
                self.grouped.add(name, subscription.spec)
            else:
                self._by_query[query] = subscription
                self._replaced.add(query)

    def unsubscribe(self, subscription: Subscription) -> None:
        del self.subscriptions[subscription.name], self.queries[subscription.name]
        self._schema_checker.warned.discard(subscription.name)
        self._unassign(subscription)

    def checks(self) -> m.Checks:
        """What new rows must be checked for. It is the same object for as long as that stays the same."""
        if self._are_checks_stale or self._checks.families != self.families:
            checks = m.Checks(self._uses.examples(), self.families.copy(), self.kinds)
            self._checks, self._are_checks_stale = self._checks if checks == self._checks else checks, False
        return self._checks

    def checks_for(self, queries: Mapping[str, Query]) -> m.CheckHeld:
        """What the held rows must be checked for, before these queries are registered."""
        return m.CheckHeld(self._uses.examples_of_new_uses(queries), self.families.copy())

    def take_refusal(self) -> tuple[int, Exception] | None:
        """Take the number and the error of the first node that has refused a request, if any."""
        refusals, self.refusals = self.refusals, {}
        return min(refusals.items(), default=None)

    def join(self, node: int) -> None:
        self.nodes.add(node)
        self.key_conflicts.reset()
        self.grouped.join(node)
        for space in self._spaces.values():
            space.join(node)
        for query in self._merges:
            self.outbox[node].append(m.Subscribe(query, self._by_query[query].spec))
        for query, merge in self._dominating_merges.items():
            self.outbox[node].append(merge.all_candidates(query))

    def leave(self, node: int) -> None:
        """Take away a node's rows, as one bulk of deletions."""
        self.nodes.remove(node)
        self.output_columns.leave(node)
        self.grouped.leave(node)
        for space in self._spaces.values():
            space.leave(node)
        for merge in self._merges.values():
            merge.leave(node)
        self._touched_spaces.update(self._spaces)
        self._touched_merges.update(self._merges)

    def rebuild(self) -> None:
        """Start again from the nodes' rows. Only the queries and their published answers are kept."""
        self.outbox.clear()
        self._forget_derived_state()
        self._broadcast(m.Reset())
        self.grouped.restart()
        self._assign({query: subscription.spec for query, subscription in self._by_query.items()})
        self._replaced.update(self._by_query)

    def is_settled(self) -> bool:
        """Whether `settle` and `publish` would have nothing to do. Asking saves 10% of a call with one row."""
        is_touched = self._touched_spaces or self._touched_merges or self._replaced or self.grouped.touched
        return not (self.outbox or is_touched or self.output_columns.has_changed or self.key_conflicts.is_due())

    def settle(self) -> Rounds:
        """Exchange messages with the nodes until every answer is exact."""
        self._narrow_spaces()
        self.grouped.close_unused()
        while True:
            yield from self._deliver()
            yield from self._settle_merges()
            for space in sorted(self._touched_spaces):
                yield from self._spaces[space].settle()
            for space in self._touched_spaces:
                self._spaces[space].fetch()
            if self.key_conflicts.is_needed():
                counts_every_row = bool(self._dominating_merges or self.grouped)
                self.key_conflicts.look_up(self._entering_keys(), self._published_keys, counts_every_row)
            yield from self._deliver()
            if not self.key_conflicts.evict_outdated():
                return

    def publish(self, bounds: Callable[[Span], tuple[Any, Any]]) -> None:
        """Add to `deltas` the changes since the answers were last published. `settle` must have run."""
        self._unsorted.extend(chain(self._row_deltas(), self.grouped.publish()))
        self._unsorted.sort(key=lambda delta: self.subscriptions[delta.query].position)
        deltas, self._unsorted = self._unsorted, []
        for own in deltas:
            subscription = self.subscriptions[own.query]
            spec = subscription.spec
            delta = Delta(own.query, *bounds(spec.span), own.removed, own.added, own.key, own.order)
            replaced, subscription.replaced = subscription.replaced, None
            if changes := first_delta(replaced, delta, spec.per):
                self.deltas.append(changes)
        for done in self._replaced, self._updates, self._touched_spaces:
            done.clear()
        self._received.drop_unused()

    def _row_deltas(self) -> Iterator[Delta]:
        """Update the answers that are not over groups, and yield their changes without bounds."""
        updates: dict[int, Updates] = {query: {} for query in self._replaced} | self._updates
        for space in map(self._spaces.__getitem__, self._touched_spaces):
            for query in space.take_changed():
                updates[query] = {id: AnswerRow(space.pool.rows[id], score) for id, score in space.pool.best(query)}
        columns = self.output_columns.publish(self.families)
        for subscription in map(self._by_query.__getitem__, updates):
            if any(self.families.get(column, 0) & BEGAN_WITH_TEXT for column in subscription.spec.ranked):
                continue  # it is at fault for good, and has no answer
            query, spec = subscription.query, subscription.spec
            is_whole = query in self._replaced or query in self._space_of
            removed, added = update(subscription.answer, updates[query], is_whole)
            if removed or added or subscription.replaced is not None:
                left, came = (table_of(rows, columns, spec, self._key) for rows in (removed, added))
                order = tie_order(spec, self._key) if spec.is_ranked else None
                yield Delta(subscription.name, None, None, left, came, self._key, order)

    def warn_of_faults(self) -> None:
        """Warn, once, of each query that the columns seen since the last call show to be at fault."""
        if self._columns_changed:
            self._columns_changed = False
            self._schema_checker(self.families)

    def result(self, subscription: Subscription) -> Table:
        self._check_fit(subscription.name, subscription.spec)
        self._schema_checker.warned.discard(subscription.name)
        return self._answer(subscription)

    def standings(self, subscription: Subscription, call: str) -> Engine:
        """The engine that has a leaderboard's rows."""
        if not isinstance(subscription.spec, Leaderboard):
            kind = f"query {short_repr(subscription.name)} is a {type(subscription.spec).__name__}"
            raise QueryError(f"{kind}, and in a cluster {call}() needs a Leaderboard with over=; subscribe one")
        self._check_fit(subscription.name, subscription.spec)
        return self.grouped.engine_of(subscription.name)

    def _answer(self, subscription: Subscription) -> Table:
        if subscription.spec.over:
            return self.grouped.engine_of(subscription.name).result(subscription.name)
        answer = table_of(subscription.answer, self.output_columns.names, subscription.spec, self._key)
        return with_ranks(answer, subscription.spec.per) if subscription.spec.is_ranked else answer

    def subscribed_nodes(self) -> int:
        """Count the nodes that hold a threshold."""
        held = (threshold for space in self._spaces.values() for threshold in space.thresholds.held.values())
        return len({node for threshold in held for node in threshold.nodes})

    def _deliver(self) -> Rounds:
        while self.outbox:
            yield

    def _settle_merges(self) -> Rounds:
        for query in self._touched_merges & self._dominating_merges.keys():
            if candidates := self._dominating_merges[query].update_candidates(query):
                self._broadcast(candidates)
        yield from self._deliver()
        for query in self._touched_merges:
            self._updates.setdefault(query, {}).update(self._merges[query].updates())
        self._touched_merges.clear()

    def _entering_keys(self) -> Iterator[Hashable]:
        """The keys of the rows that are about to be published."""
        for space in self._touched_spaces:
            yield from self._spaces[space].entering_keys()
        for updates in self._updates.values():
            yield from (key_of(entry.row, self._key) for entry in updates.values() if entry)

    def _published_keys(self) -> Iterator[Hashable]:
        for subscription in self.subscriptions.values():
            yield from (key_of(entry.row, self._key) for entry in subscription.answer.values())

    def note_columns(self, families: Mapping[str, int]) -> None:
        """Add to what the columns have held. What one began with is decided once, for all the nodes."""
        for column, mask in families.items():
            if self.families.get(column, 0) & (BEGAN_WITH_NUMBER | BEGAN_WITH_TEXT):
                mask &= ~(BEGAN_WITH_NUMBER | BEGAN_WITH_TEXT)
            self._columns_changed |= column not in self.families or bool(mask & ~self.families[column])
            self.families[column] = self.families.get(column, 0) | mask

    def check(self, name: str, spec: Query) -> None:
        """Refuse a query that does not fit the stream, or that the protocol cannot answer exactly."""
        if not isinstance(spec, TopK | Skyline | Skyband | TopKDominating | Match):
            raise QueryError(
                f"query {short_repr(name)} is {short_repr(spec)}; a cluster takes top-k, dominance and match queries"
            )
        if spec.over:
            check_splits(spec.over, f"query {short_repr(name)}")
        elif isinstance(spec, Leaderboard):
            raise QueryError(
                f"query {short_repr(name)} is a Leaderboard, whose ranks need every row in one place; use a TopK, "
                "a Leaderboard with over=, or an Engine"
            )
        self._check_fit(name, spec)
        if _space_columns(spec) and not PROTOCOLS[self._protocol].takes_negative_weights:
            assert isinstance(spec, TopK)
            for column in (column for column, weight in spec.weights.items() if weight < 0):
                raise QueryError(
                    f"query {short_repr(name)} has a negative weight for column {short_repr(column)}, which protocol "
                    f"{self._protocol!r} cannot answer exactly; use protocol='cuts'"
                )

    def _check_fit(self, name: str, spec: Query) -> None:
        if problem := fault(name, spec, self.families, bool(self.families)):
            raise QueryError(problem)

    def _narrow_spaces(self) -> None:
        """Move the queries out of each space with a column that none ranks by: rows that lack it would all be sent."""
        for space in [self._spaces[number] for number in self._touched_spaces]:
            if space.has_unused_column():
                self._drop(space)
                self._assign({query: self._by_query[query].spec for query in space.weights})
                self._replaced.update(space.weights)

    def _assign(self, queries: dict[int, Query]) -> None:
        """Give each query to a space or to a merge."""
        # The widest first, so that queries over some of their columns can share their spaces.
        for query, spec in sorted(queries.items(), key=lambda item: -len(_space_columns(item[1]))):
            if columns := _space_columns(spec):
                assert isinstance(spec, TopK)
                space = self._space_of[query] = self._space_for(columns)
                space.add(query, spec)
                self._touched_spaces.add(space.space)
            else:
                merge = self._merges[query] = merge_for(spec, self._received)
                if isinstance(merge, DominatingMerge):
                    self._dominating_merges[query] = merge
                self._broadcast(m.Subscribe(query, spec))

    def _space_for(self, columns: tuple[str, ...]) -> SpaceProtocol:
        if wide_enough := [space for space in self._spaces.values() if set(columns).issubset(space.columns)]:
            return min(wide_enough, key=lambda space: len(space.columns))
        space = PROTOCOLS[self._protocol](next(self._numbers), columns, len(self._key), self.outbox)
        self._spaces[space.space] = space
        for node in self.nodes:
            space.join(node)
        return space

    def _unassign(self, subscription: Subscription) -> None:
        self._uses.remove(subscription.name, subscription.spec)
        self._are_checks_stale = True
        if subscription.spec.over:
            self.grouped.remove(subscription.name)
            return
        query = subscription.query
        del self._by_query[query]
        self._replaced.discard(query)
        if space := self._space_of.pop(query, None):
            if len(space.weights) > 1:
                space.remove(query)
                self._touched_spaces.add(space.space)
            else:
                self._drop(space)
        else:
            self._merges.pop(query).close()
            self._dominating_merges.pop(query, None)
            self._touched_merges.discard(query)
            self._broadcast(m.Unsubscribe(query))

    def _drop(self, space: SpaceProtocol) -> None:
        del self._spaces[space.space]
        self._touched_spaces.discard(space.space)
        # Requests for it that are still in the outbox would draw replies.
        for message in self.outbox.values():
            message[:] = [request for request in message if getattr(request, "space", None) != space.space]
        self._broadcast(m.CloseSpace(space.space))


def _space_columns(spec: Query) -> tuple[str, ...]:
    """The columns of a top-k query over all rows, which a protocol answers; nothing for any other query."""
    if not isinstance(spec, TopK) or spec.where or spec.per or spec.order_by or spec.over or spec.span is not None:
        return ()
    is_bounded = all(LEAST_WEIGHT <= abs(weight) <= GREATEST_WEIGHT for weight in spec.weights.values())
    columns = tuple(operand for operand in spec.weights if isinstance(operand, str))
    return columns if is_bounded and len(columns) == len(spec.weights) else ()
