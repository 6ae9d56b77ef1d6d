"""What the five protocols have in common: a pool of sent rows, and thresholds that make nodes send more.

A query's answer in the pool is *certain* if no unsent row can enter it. Only certain answers are published.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import ClassVar, TypeAlias

import numpy as np

from thsub_engine.distributed import messages as m
from thsub_engine.distributed.protocols.pool import Pool
from thsub_engine.distributed.protocols.thresholds import ThresholdSet
from thsub_engine.distributed.rows import Floats
from thsub_engine.queries.kinds import TopK

# Work that needs the nodes. At each yield the outbox is delivered, and every reply is received.
Rounds: TypeAlias = Iterator[None]


class SpaceProtocol:
    """The coordinator's end of one space. Queries are known by their numbers."""

    takes_negative_weights: ClassVar[bool] = True
    # Levels are reviewed once the pool has received its own size again, and no sooner than after this many rows.
    review_after: ClassVar[int] = 256

    def __init__(self, space: int, columns: tuple[str, ...], key_width: int, outbox: m.Outbox) -> None:
        self.space = space
        self.columns = columns
        self.outbox = outbox
        self.nodes: set[int] = set()
        self.pool = Pool(len(columns), key_width)
        self.thresholds = ThresholdSet(space, len(columns), outbox, self.crossing)
        self.weights: dict[int, Floats] = {}
        self.ks: dict[int, int] = {}
        self.uncertain: set[int] = set()  # queries whose answers in the pool may not be the true ones
        self._users = np.zeros(len(columns), np.int64)  # how many queries rank by each column
        self._changed: set[int] = set()  # queries whose answers may have changed since `take_changed`
        self._too_many_rows = False  # a node has held rows back
        self._next_review = self.review_after  # when the pool has received so many rows

    # What each protocol decides.

    def opening(self) -> m.OpenSpace:
        """The request that tells a node what to report unasked."""
        return m.OpenSpace(self.space, self.columns)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        """The nodes that may hold a row that reaches a level."""
        return self.nodes

    def repair(self) -> Rounds:
        """Get the rows that make the answers in `uncertain` certain, and empty it."""
        self.uncertain.clear()
        yield from ()

    def review(self) -> None:
        """Raise the thresholds that let through too many rows."""

    def restart(self) -> None:
        """Drop every threshold, and treat the queries as new."""
        self.thresholds.drop(self.thresholds.held)
        self.uncertain.update(self.weights)

    # What the coordinator calls.

    def add(self, query: int, spec: TopK) -> None:
        self.weights[query] = np.array([spec.weights.get(column, 0.0) for column in self.columns], dtype=np.float64)
        self.ks[query] = spec.k
        self._users += self.weights[query] != 0
        self.pool.subscribe(query, spec.k, self.weights[query])

    def remove(self, query: int) -> None:
        self._users -= self.weights[query] != 0
        del self.weights[query], self.ks[query]
        self.pool.unsubscribe(query)
        self.uncertain.discard(query)
        self._changed.discard(query)

    def has_unused_column(self) -> bool:
        return 0 in self._users.tolist()

    def join(self, node: int) -> None:
        self.nodes.add(node)
        self.outbox[node].append(self.opening())

    def leave(self, node: int) -> None:
        self.nodes.remove(node)
        self.thresholds.leave(node)
        self.receive(
            node, m.PoolDeletes(self.space, [id for id, holder in self.pool.node_of.items() if holder == node])
        )

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        match reply:
            case m.PoolRows():
                self.pool.add(node, reply)
            case m.PoolDeletes():
                self.pool.remove(reply.ids)
            case m.Fetched():
                self.pool.rows.update(zip(reply.ids, reply.rows, strict=True))
            case m.TooManyRows():
                self._too_many_rows = True

    def settle(self) -> Rounds:
        """Make every answer certain."""
        if self._too_many_rows:
            self._too_many_rows = False
            self.restart()
        yield from self.exchange()
        yield from self.repair()
        if self.pool.received >= self._next_review:
            self.review()
            yield from self.exchange()
            yield from self.repair()
            self._next_review = self.pool.received + max(len(self.pool), self.review_after)

    def exchange(self) -> Rounds:
        """Deliver the outbox, and whatever the replies call for, and bring the pool up to date."""
        while self.outbox:
            yield
        touched = self.pool.flush()
        self.uncertain |= touched
        self._changed |= touched

    def take_changed(self) -> set[int]:
        """The queries whose answers may have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def fetch(self) -> None:
        """Ask for the rows that are about to enter answers."""
        wanted: dict[int, list[int]] = {}
        for id in self._entering_ids().difference(self.pool.rows):
            wanted.setdefault(self.pool.node_of[id], []).append(id)
        for node, ids in wanted.items():
            self.outbox[node].append(m.Fetch(self.space, ids))

    def entering_keys(self) -> Iterable[Hashable]:
        return map(self.pool.keys.__getitem__, self._entering_ids())

    def _entering_ids(self) -> set[int]:
        """The rows of the answers that may have changed."""
        return {id for query in self._changed for id, _ in self.pool.best(query)}
