"""The rows of one space that nodes have sent, and each query's best among them."""

from collections.abc import Hashable, Iterable, Iterator
from math import inf

import numpy as np

from thsub_engine._core.cluster.threshold_filter import LARGEST_VALUE
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.bare_engine import BareEngine
from thsub_engine.distributed.messages import PoolRows, Row
from thsub_engine.distributed.rows import Floats, Group, Ints, unpacked
from thsub_engine.distributed.ties import RankKey, TopKByKey
from thsub_engine.facade import EngineSettings
from thsub_engine.queries.kinds import TopK


class Pool:
    """An engine over the ranked values. Rows and queries are noted as they come, and `flush` hands them over."""

    def __init__(self, width: int) -> None:
        self.node_of: dict[int, int] = {}  # by id, as are the next two
        self.keys: dict[int, Hashable] = {}
        self.rows: dict[int, Row] = {}  # those that have come whole
        self.received = 0  # rows, ever
        # The names sort in the order of the columns, so scores are summed as the user's would be.
        self._columns = [f"x{j:02}" for j in range(width)]
        self._engine = BareEngine(EngineSettings(None, ("id",), ("id", *self._columns)))
        self._answers: dict[int, TopKByKey] = {}
        self._new_queries: set[int] = set()
        self._arrivals: list[int] = []
        self._values = bytearray()  # of the arrivals
        self._departures: list[int] = []

    def __len__(self) -> int:
        return len(self.node_of)

    def add(self, node: int, sent: PoolRows) -> None:
        self.node_of.update(dict.fromkeys(sent.ids, node))
        self.keys.update(zip(sent.ids, sent.keys, strict=True))
        self.rows.update(zip(sent.ids, sent.rows, strict=False))
        self.received += len(sent.ids)
        self._arrivals += sent.ids
        self._values += sent.values

    def remove(self, ids: list[int]) -> None:
        node_of, keys = self.node_of, self.keys
        for id in ids:
            del node_of[id], keys[id]
        for id in self.rows.keys() & ids:
            del self.rows[id]
        self._departures += ids

    def subscribe(self, query: int, k: int, weights: Floats) -> None:
        named = dict(zip(self._columns, weights.tolist(), strict=True))
        self._answers[query] = TopKByKey(str(query), TopK(k, named), self._identify)
        self._new_queries.add(query)

    def unsubscribe(self, query: int) -> None:
        del self._answers[query]
        if query in self._new_queries:
            self._new_queries.remove(query)
        else:
            self._engine.unsubscribe(str(query))

    def flush(self) -> set[int]:
        """Bring the answers up to date, and return the queries that are new or whose leading rows changed."""
        touched: set[int] = set()
        if self._arrivals or self._departures:
            touched.update(self._follow(self._engine.pipeline.push(self._batch(), self._departures)))
            self._arrivals, self._values, self._departures = [], bytearray(), []
        if self._new_queries:
            fresh, self._new_queries = self._new_queries, set()
            queries = {str(query): self._answers[query].engine_query() for query in fresh}
            touched.update(fresh, self._follow(self._engine.subscribe(queries)))
        return touched

    def best(self, query: int) -> list[RankKey]:
        answer = self._answers[query]
        return answer.ranking.best((), answer.k)

    def kth(self, query: int) -> float:
        """The query's k-th score here, or -inf if it has fewer rows."""
        answer = self._answers[query]
        score = answer.ranking.score((), answer.k)
        return -inf if score is None else score

    def kth_is_tied(self, query: int) -> bool:
        answer = self._answers[query]
        return answer.ranking.score((), answer.k + 1) == self.kth(query)

    def regular(self) -> tuple[Ints, Floats]:
        """The ids and points of the rows that have no missing, infinite or huge value."""
        rows = self._engine.rows()
        ids, points = rows["id"], points_of(rows, self._columns)
        is_regular = (np.abs(points) <= LARGEST_VALUE).all(axis=1)
        return ids[is_regular], points[is_regular]

    def _batch(self) -> Table:
        """The arrivals that have not left again."""
        if not self._arrivals:
            return Table()
        values = unpacked(self._values, len(self._columns)).T
        batch = Table.from_columns({"id": self._arrivals, **dict(zip(self._columns, values, strict=True))})
        if self._departures and not all(staying := list(map(self.node_of.__contains__, self._arrivals))):
            return batch.take(staying)
        return batch

    def _follow(self, changes: Changes) -> Iterator[int]:
        for delta in changes:
            self._answers[int(delta.query)].follow(self._engine, delta)
            yield int(delta.query)

    def _identify(self, rows: Table) -> Iterable[tuple[int, Group, Hashable]]:
        return [(id, (), self.keys.get(id)) for id in rows.tolist("id")]
