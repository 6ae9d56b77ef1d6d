"""The rows of one space that nodes have sent, and each query's best among them."""

from collections.abc import Hashable, Iterable, Iterator
from math import inf

import numpy as np

from thsub_engine._core.changes import Changes
from thsub_engine._core.halfspaces import outside
from thsub_engine._core.rank_values import points_of
from thsub_engine._core.table import Table
from thsub_engine.distributed.columns import LARGEST, Floats, Group, Ints
from thsub_engine.distributed.messages import Point, Row, Tuples
from thsub_engine.distributed.standings import Leaders, Standing
from thsub_engine.engine import Engine
from thsub_engine.queries import TopK


class Pool:
    """An engine over the ranked values. Rows and queries are noted as they come, and `flush` hands them over."""

    def __init__(self, width: int) -> None:
        self.owners: dict[int, int] = {}  # the node of each row
        self.rows: dict[int, Row] = {}  # those that have come whole
        self.sampled: set[int] = set()
        self.received = 0
        # The names sort in the order of the columns, so scores are summed as the user's would be.
        self._columns = [f"x{j:02}" for j in range(width)]
        self._engine = Engine(key="id", columns=["id", *self._columns], max_rows=2**31 - 2**28)
        self._keys: dict[int, Hashable] = {}
        self._leaders: dict[int, Leaders] = {}
        self._new_queries: set[int] = set()
        self._arrivals: dict[int, Point] = {}
        self._departures: list[int] = []

    def __len__(self) -> int:
        return len(self.owners)

    def add(self, node: int, sent: Tuples) -> None:
        self.owners.update(dict.fromkeys(sent.ids, node))
        self.rows.update(zip(sent.ids, sent.rows, strict=False))
        self.sampled.update(sent.sampled)
        self.received += len(sent.ids)
        self._keys.update(zip(sent.ids, sent.keys, strict=True))
        self._arrivals.update(zip(sent.ids, sent.points, strict=True))

    def remove(self, ids: list[int]) -> None:
        for id in ids:
            del self.owners[id], self._keys[id]
            self.rows.pop(id, None)
            if self._arrivals.pop(id, None) is None:
                self._departures.append(id)
        self.sampled.difference_update(ids)

    def watch(self, query: int, k: int, weights: Floats) -> None:
        named = dict(zip(self._columns, weights.tolist(), strict=True))
        self._leaders[query] = Leaders(str(query), TopK(k, named), self._identify)
        self._new_queries.add(query)

    def forget(self, query: int) -> None:
        del self._leaders[query]
        if query in self._new_queries:
            self._new_queries.remove(query)
        else:
            self._engine.unsubscribe(str(query))

    def flush(self) -> set[int]:
        """Bring the answers up to date, and return the queries that are new or whose leading rows changed."""
        touched, self._new_queries = self._new_queries, set()
        fresh = {str(query): self._leaders[query].engine_query() for query in touched}
        if self._arrivals or self._departures:
            points = np.array(list(self._arrivals.values())).reshape(-1, len(self._columns))
            batch = {"id": np.fromiter(self._arrivals, np.int64), **dict(zip(self._columns, points.T, strict=True))}
            touched.update(self._follow(self._engine.push(batch, delete=self._departures)))
            self._arrivals, self._departures = {}, []
        if fresh:
            touched.update(self._follow(self._engine.subscribe_many(fresh)))
        return touched

    def best(self, query: int) -> list[Standing]:
        leaders = self._leaders[query]
        return leaders.standings.best((), leaders.k)

    def kth(self, query: int) -> float:
        """The query's k-th score here, or -inf if it has fewer rows."""
        leaders = self._leaders[query]
        score = leaders.standings.score((), leaders.k)
        return -inf if score is None else score

    def last_seat_is_tied(self, query: int) -> bool:
        leaders = self._leaders[query]
        return leaders.standings.score((), leaders.k + 1) == self.kth(query)

    def ordinary(self) -> tuple[Ints, Floats]:
        """The ids and points of the rows that thresholds apply to."""
        rows = self._engine.rows()
        points = points_of(rows, self._columns)
        limit = np.full(len(self._columns), LARGEST)
        odd = outside(points, -limit, limit)
        return np.delete(rows["id"], odd), np.delete(points, odd, axis=0)

    def _follow(self, changes: Changes) -> Iterator[int]:
        for delta in changes:
            self._leaders[int(delta.query)].follow(self._engine, delta)
            yield int(delta.query)

    def _identify(self, rows: Table) -> Iterable[tuple[int, Group, Hashable]]:
        return [(id, (), self._keys.get(id)) for id in rows["id"].tolist()]
