"""The coordinator: it holds the queries and their answers, and does no I/O.

The rules:
- Work that needs the nodes is a generator. At each yield, whoever drives it takes the mail, delivers it, and passes
  every reply to `receive`, in any order.
- Answers are published only when a generator has run to its end, so none lacks a node.
- If a generator is cut short, `rebuild` derives everything again from the nodes' rows.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.answers import Answer, Parts, table_of
from thsub_engine.distributed.columns import key_of
from thsub_engine.distributed.merging import DominatingMerge, Merge, Shelf, merge_for
from thsub_engine.distributed.protocols.base import Protocol, Rounds
from thsub_engine.distributed.protocols.baselines import Central, LocalSkybands, PointFilter
from thsub_engine.distributed.protocols.cuts import Cuts
from thsub_engine.distributed.protocols.thsub import Thsub
from thsub_engine.distributed.shared_keys import Referee
from thsub_engine.planning.schema_checker import SchemaChecker, fault
from thsub_engine.queries.kinds import Match, Query, Skyband, Skyline, TopK, TopKDominating

PROTOCOLS: dict[str, type[Protocol]] = {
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
    place: int  # in the order of deltas
    spec: Query
    query: int
    answer: Answer = field(default_factory=Answer)


class Coordinator:
    def __init__(self, protocol: str, key: tuple[str, ...], columns: tuple[str, ...] | None) -> None:
        self.mail: m.Mail = defaultdict(list)
        self.nodes: set[int] = set()
        self.families = dict.fromkeys(columns or (), 0)  # the kinds of values that each column has held
        self.queries: dict[str, Query] = {}
        self.subscriptions: dict[str, Subscription] = {}
        self.refusals: dict[int, Exception] = {}
        self.deltas: list[Delta] = []  # published, and not yet handed to the user
        self.referee = Referee(self.mail, self.nodes)
        self._schema_checker = SchemaChecker(self.queries)
        self._columns_changed = False
        self._protocol = protocol
        self._key = key
        self._serial = count()
        self._by_query: dict[int, Subscription] = {}
        self._replaced: set[int] = set()  # queries whose next answer replaces the published one whole
        self._forget_derived_state()

    def _forget_derived_state(self) -> None:
        self._spaces: dict[int, Protocol] = {}
        self._space_of: dict[int, Protocol] = {}
        self._merges: dict[int, Merge] = {}
        self._counted: dict[int, DominatingMerge] = {}
        self._merges_ranking: Counter[str] = Counter()  # how many of them rank by each column
        self._shelf = Shelf(self._key)
        self._touched_spaces: set[int] = set()
        self._touched_merges: set[int] = set()
        self._updates: dict[int, Parts] = {}  # to the merged queries' answers
        self.referee.forget()

    def take_mail(self) -> m.Mail:
        mail = dict(self.mail)
        self.mail.clear()
        return mail

    def _broadcast(self, order: m.Order) -> None:
        m.broadcast(self.mail, self.nodes, order)

    def receive(self, node: int, reply: m.Reply) -> None:
        match reply:
            case _ if isinstance(reply, m.SpaceReply):
                self._spaces[reply.space].receive(node, reply)
                if not isinstance(reply, m.Sampled):  # which changes no answer
                    self._touched_spaces.add(reply.space)
            case m.Held() | m.Sighted():
                self.referee.receive(node, reply)
            case m.Refused():
                self.refusals.setdefault(node, reply.error)
            case m.Columns():
                self._note_columns(reply.families)
            case m.Shelved():
                self._shelf.rows.update(zip(reply.ids, reply.rows, strict=True))
            case m.Partial():
                self._merges[reply.query].apply(node, reply)
                self._touched_merges.add(reply.query)
            case m.Counts():
                self._counted[reply.query].count(node, reply)
                self._touched_merges.add(reply.query)

    def subscribe(self, queries: Mapping[str, Query]) -> None:
        """Register queries that have passed `check`. Their answers come with the next `settle` and `publish`."""
        numbers = {name: next(self._serial) for name in queries}
        self._place_all({numbers[name]: spec for name, spec in queries.items()})
        self.queries.update(queries)
        self._schema_checker.warned.difference_update(queries)
        for name, query in numbers.items():
            subscription = self.subscriptions.setdefault(name, Subscription(name, query, queries[name], query))
            if subscription.query != query:
                self._retire(subscription)
                subscription.query, subscription.spec = query, queries[name]
            self._by_query[query] = subscription
            self._replaced.add(query)

    def unsubscribe(self, subscription: Subscription) -> None:
        del self.subscriptions[subscription.name], self.queries[subscription.name]
        self._schema_checker.warned.discard(subscription.name)
        self._retire(subscription)

    def ranked_columns(self) -> set[str]:
        """The columns whose values the nodes check."""
        return {column for space in self._spaces.values() for column in space.columns}.union(self._merges_ranking)

    def take_refusal(self) -> tuple[int, Exception] | None:
        """The error of the first node that has refused an order, if any."""
        refusals, self.refusals = self.refusals, {}
        return min(refusals.items(), default=None)

    def join(self, node: int) -> None:
        self.nodes.add(node)
        self.referee.forget()
        for space in self._spaces.values():
            space.join(node)
        for query in self._merges:
            self.mail[node].append(m.Watch(query, self._by_query[query].spec))
        for query, merge in self._counted.items():
            self.mail[node].append(merge.all_candidates(query))

    def leave(self, node: int) -> None:
        """Take away a node's rows, as one bulk of deletions."""
        self.nodes.remove(node)
        for space in self._spaces.values():
            space.leave(node)
        for merge in self._merges.values():
            merge.leave(node)
        self._touched_spaces.update(self._spaces)
        self._touched_merges.update(self._merges)

    def rebuild(self) -> None:
        """Start again from the nodes' rows. Only the queries and their published answers are kept."""
        self.mail.clear()
        self._forget_derived_state()
        self._broadcast(m.Reset())
        self._place_all({query: subscription.spec for query, subscription in self._by_query.items()})
        self._replaced.update(self._by_query)

    def is_settled(self) -> bool:
        """Whether `settle` and `publish` would have nothing to do."""
        return not (
            self.mail or self._touched_spaces or self._touched_merges or self._replaced or self.referee.is_due()
        )

    def settle(self) -> Rounds:
        """Get all that is needed for every answer to be exact."""
        self._narrow_spaces()
        while True:
            yield from self._deliver()
            yield from self._settle_merges()
            for space in sorted(self._touched_spaces):
                yield from self._spaces[space].settle()
            for space in self._touched_spaces:
                self._spaces[space].fetch()
            if self.referee.is_needed():
                self.referee.claim(self._entering_keys(), self._published_keys, bool(self._counted))
            yield from self._deliver()
            if not self.referee.judge():
                return

    def publish(self, start: Any, end: Any) -> None:
        """After `settle`: add to `deltas` the changes since the answers were last published."""
        updates: dict[int, Parts] = {query: {} for query in self._replaced} | self._updates
        for space in self._touched_spaces:
            updates.update(self._spaces[space].updates())
        for subscription in sorted(map(self._by_query.__getitem__, updates), key=lambda held: held.place):
            answer, parts = subscription.answer, updates[subscription.query]
            whole = subscription.query in self._replaced
            removed, added = answer.replace(parts, subscription.spec.per) if whole else answer.update(parts)
            if removed or added:
                left, came = (table_of(entries, self.families, subscription.spec) for entries in (removed, added))
                self.deltas.append(Delta(subscription.name, start, end, left, came, self._key))
        for done in self._replaced, self._updates, self._touched_spaces:
            done.clear()
        self._shelf.sweep()

    def audit(self) -> None:
        """Warn, once, of each query that the columns seen since the last call show to be at fault."""
        if self._columns_changed:
            self._columns_changed = False
            self._schema_checker(self.families)

    def result(self, subscription: Subscription) -> Table:
        self._check_fit(subscription.name, subscription.spec)
        ranked = subscription.answer.ranked()
        return table_of([entry for entry, _ in ranked], self.families, subscription.spec, [rank for _, rank in ranked])

    def subscribed_nodes(self) -> int:
        held = (binding for space in self._spaces.values() for binding in space.bindings.held.values())
        return len({node for binding in held for node in binding.nodes})

    def _deliver(self) -> Rounds:
        while self.mail:
            yield

    def _settle_merges(self) -> Rounds:
        for query in self._touched_merges & self._counted.keys():
            if candidates := self._counted[query].nominate(query):
                self._broadcast(candidates)
        yield from self._deliver()
        for query in self._touched_merges:
            self._updates.setdefault(query, {}).update(self._merges[query].updates())
        self._touched_merges.clear()

    def _entering_keys(self) -> Iterator[Hashable]:
        """Those of the rows that are about to be published."""
        for space in self._touched_spaces:
            yield from self._spaces[space].entering_keys()
        for parts in self._updates.values():
            yield from (key_of(entry.row, self._key) for part in parts.values() for entry in part)

    def _published_keys(self) -> Iterator[Hashable]:
        for subscription in self.subscriptions.values():
            yield from (key_of(entry.row, self._key) for entry, _ in subscription.answer.ranked())

    def _note_columns(self, families: Mapping[str, int]) -> None:
        for column, mask in families.items():
            self._columns_changed |= column not in self.families or bool(mask & ~self.families[column])
            self.families[column] = self.families.get(column, 0) | mask

    def check(self, name: str, spec: Query) -> None:
        """Refuse a query that does not fit the stream, or that the protocol cannot answer exactly."""
        if not isinstance(spec, TopK | Skyline | Skyband | TopKDominating | Match):
            raise QueryError(
                f"query {short_repr(name)} is {short_repr(spec)}; a cluster takes top-k, dominance and match queries"
            )
        self._check_fit(name, spec)
        if _plain_columns(spec) and not PROTOCOLS[self._protocol].takes_negative_weights:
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
        """Move the queries out of each space that has a column which none of them ranks by any more."""
        for space in [self._spaces[number] for number in self._touched_spaces]:
            if space.has_unused_column():
                self._drop(space)
                self._place_all({query: self._by_query[query].spec for query in space.weights})
                self._replaced.update(space.weights)

    def _place_all(self, queries: dict[int, Query]) -> None:
        # The widest first, so that queries over some of their columns can share their spaces.
        for query, spec in sorted(queries.items(), key=lambda item: -len(_plain_columns(item[1]))):
            if columns := _plain_columns(spec):
                assert isinstance(spec, TopK)
                space = self._space_of[query] = self._space_for(columns)
                space.add(query, spec)
                self._touched_spaces.add(space.space)
            else:
                merge = self._merges[query] = merge_for(spec, self._shelf)
                self._merges_ranking.update(spec.ranked)
                if isinstance(merge, DominatingMerge):
                    self._counted[query] = merge
                self._broadcast(m.Watch(query, spec))

    def _space_for(self, columns: tuple[str, ...]) -> Protocol:
        if wide_enough := [space for space in self._spaces.values() if set(columns).issubset(space.columns)]:
            return min(wide_enough, key=lambda space: len(space.columns))
        space = PROTOCOLS[self._protocol](next(self._serial), columns, self.mail)
        self._spaces[space.space] = space
        for node in self.nodes:
            space.join(node)
        return space

    def _retire(self, subscription: Subscription) -> None:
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
            self._merges_ranking -= Counter(subscription.spec.ranked)
            self._counted.pop(query, None)
            self._touched_merges.discard(query)
            self._broadcast(m.Forget(query))

    def _drop(self, space: Protocol) -> None:
        del self._spaces[space.space]
        self._touched_spaces.discard(space.space)
        # Orders for it that are still in the mail would draw replies.
        for letter in self.mail.values():
            letter[:] = [order for order in letter if getattr(order, "space", None) != space.space]
        self._broadcast(m.Drop(space.space))


def _plain_columns(spec: Query) -> tuple[str, ...]:
    """The columns of a top-k query over all rows, which a protocol answers; nothing for any other query."""
    if not isinstance(spec, TopK) or spec.where or spec.per:
        return ()
    weights = spec.weights
    return tuple(weights) if all(LEAST_WEIGHT <= abs(weight) <= GREATEST_WEIGHT for weight in weights.values()) else ()
