"""What the five protocols have in common: a pool, thresholds, and the rule that only a certain answer is published."""

from collections.abc import Hashable, Iterable, Iterator
from typing import ClassVar, TypeAlias

import numpy as np

from thsub_engine.distributed import messages as m
from thsub_engine.distributed.answers import Parts, scored
from thsub_engine.distributed.columns import Floats
from thsub_engine.distributed.protocols.bindings import Bindings
from thsub_engine.distributed.protocols.pool import Pool
from thsub_engine.queries.kinds import TopK

# Work that needs the nodes. At each yield the mail is delivered, and every reply is received.
Rounds: TypeAlias = Iterator[None]


class Protocol:
    """The coordinator's end of one space."""

    takes_negative_weights: ClassVar[bool] = True
    # Levels are reviewed once the pool has received its own size again, and no sooner than after this many rows.
    review_after: ClassVar[int] = 256

    def __init__(self, space: int, columns: tuple[str, ...], mail: m.Mail) -> None:
        self.space = space
        self.columns = columns
        self.mail = mail
        self.nodes: set[int] = set()
        self.pool = Pool(len(columns))
        self.bindings = Bindings(space, len(columns), mail, self.crossing)
        self.weights: dict[int, Floats] = {}
        self.ks: dict[int, int] = {}
        self.unsure: set[int] = set()  # queries whose answers in the pool may not be the true ones
        self._users = np.zeros(len(columns), np.int64)  # how many queries rank by each column
        self._changed: set[int] = set()
        self._flooded = False
        self._next_review = self.review_after

    # What each protocol decides.

    def opening(self) -> m.Open:
        """What a node must report unasked."""
        return m.Open(self.space, self.columns)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        """The nodes that may hold a row that reaches a level."""
        return self.nodes

    def repair(self) -> Rounds:
        """Get the rows that make the answers in `unsure` certain, and empty it."""
        self.unsure.clear()
        yield from ()

    def review(self) -> None:
        """Tighten whatever lets through too many rows."""

    def restart(self) -> None:
        """Drop every threshold, and treat the queries as new."""
        self.bindings.drop(self.bindings.held)
        self.unsure.update(self.weights)

    # What the coordinator calls.

    def add(self, query: int, spec: TopK) -> None:
        self.weights[query] = np.array([spec.weights.get(column, 0.0) for column in self.columns], dtype=np.float64)
        self.ks[query] = spec.k
        self._users += self.weights[query] != 0
        self.pool.watch(query, spec.k, self.weights[query])

    def remove(self, query: int) -> None:
        self._users -= self.weights[query] != 0
        del self.weights[query], self.ks[query]
        self.pool.forget(query)
        self.unsure.discard(query)
        self._changed.discard(query)

    def has_unused_column(self) -> bool:
        return 0 in self._users.tolist()

    def join(self, node: int) -> None:
        self.nodes.add(node)
        self.mail[node].append(self.opening())

    def leave(self, node: int) -> None:
        self.nodes.remove(node)
        self.bindings.leave(node)
        self.receive(node, m.Gone(self.space, [id for id, owner in self.pool.owners.items() if owner == node]))

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        match reply:
            case m.Tuples():
                self.pool.add(node, reply)
            case m.Gone():
                self.pool.remove(reply.ids)
            case m.Fetched():
                self.pool.rows.update(zip(reply.ids, reply.rows, strict=True))
            case m.Flooded():
                self._flooded = True

    def settle(self) -> Rounds:
        """Make every answer certain."""
        if self._flooded:
            self._flooded = False
            self.restart()
        yield from self.exchange()
        yield from self.repair()
        if self.pool.received >= self._next_review:
            self.review()
            yield from self.exchange()
            yield from self.repair()
            self._next_review = self.pool.received + max(len(self.pool), self.review_after)

    def exchange(self) -> Rounds:
        """Deliver the mail, and whatever the replies call for, and bring the pool up to date."""
        while self.mail:
            yield
        touched = self.pool.flush()
        self.unsure |= touched
        self._changed |= touched

    def updates(self) -> Iterator[tuple[int, Parts]]:
        """The answers that may have changed since the last call."""
        changed, self._changed = self._changed, set()
        for query in changed:
            yield query, {(): scored(self.pool.rows, self.pool.best(query))}

    def fetch(self) -> None:
        """Ask for the rows that are about to enter answers."""
        wanted: dict[int, list[int]] = {}
        for id in self._leaders().difference(self.pool.rows):
            wanted.setdefault(self.pool.owners[id], []).append(id)
        for node, ids in wanted.items():
            self.mail[node].append(m.Fetch(self.space, ids))

    def entering_keys(self) -> Iterable[Hashable]:
        return map(self.pool.keys.__getitem__, self._leaders())

    def _leaders(self) -> set[int]:
        """The rows of the answers that may have changed."""
        return {id for query in self._changed for _, _, id in self.pool.best(query)}
