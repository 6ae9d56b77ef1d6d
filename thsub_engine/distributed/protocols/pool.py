"""The rows of one space that nodes have sent, and each query's best among them."""

from collections.abc import Hashable
from math import inf
from typing import Any

import numpy as np

from thsub_engine._core.cluster.threshold_filter import LARGEST_VALUE
from thsub_engine._core.limits import MAX_K
from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.bare_engine import BareEngine
from thsub_engine.distributed.messages import PoolRows, Row
from thsub_engine.distributed.rows import Floats, Ints, unpacked
from thsub_engine.facade import EngineSettings
from thsub_engine.queries.kinds import TopK


class Pool:
    """An engine over ranked values and keys. Rows and queries are noted as they come, and `flush` hands them over."""

    def __init__(self, width: int, key_width: int) -> None:
        self.node_of: dict[int, int] = {}  # by id, as are the next two
        self.keys: dict[int, Hashable] = {}
        self.rows: dict[int, Row] = {}  # those that have come whole
        self.received = 0  # rows, ever
        # The names sort in the order of the columns, so scores are summed as the user's would be.
        self._columns = [f"x{j:02}" for j in range(width)]
        self._key_columns = [f"key {j}" for j in range(key_width)]
        self._engine = BareEngine(EngineSettings(None, ("id",), ("id", *self._key_columns, *self._columns)))
        self._queries: dict[int, tuple[int, TopK]] = {}  # each one's k, and the engine's query, which is one deeper
        self._leaders: dict[int, list[tuple[int, float]]] = {}  # the ids and scores of that query's answer
        self._new_queries: set[int] = set()
        self._arrivals: list[int] = []
        self._values = bytearray()  # of the arrivals
        self._exact: list[tuple[int, int, Any]] = []  # as in `PoolRows`, for the arrivals
        self._departures: list[int] = []

    def __len__(self) -> int:
        return len(self.node_of)

    def add(self, node: int, sent: PoolRows) -> None:
        self.node_of.update(dict.fromkeys(sent.ids, node))
        self.keys.update(zip(sent.ids, sent.keys, strict=True))
        self.rows.update(zip(sent.ids, sent.rows, strict=False))
        self.received += len(sent.ids)
        self._exact += [(len(self._arrivals) + i, j, value) for i, j, value in sent.exact]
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
        self._queries[query] = k, TopK(min(k + 1, MAX_K), named, order_by=[*self._key_columns, "id"])
        self._leaders[query] = []
        self._new_queries.add(query)

    def unsubscribe(self, query: int) -> None:
        del self._queries[query], self._leaders[query]
        if query in self._new_queries:
            self._new_queries.remove(query)
        else:
            self._engine.unsubscribe(str(query))

    def flush(self) -> set[int]:
        """Bring the answers up to date, and return the queries that are new or whose leading rows changed."""
        touched, self._new_queries = self._new_queries, set()
        fresh = {str(query): self._queries[query][1] for query in touched}
        if self._arrivals or self._departures:
            touched.update(int(delta.query) for delta in self._engine.pipeline.push(self._batch(), self._departures))
            self._arrivals, self._values, self._exact, self._departures = [], bytearray(), [], []
        if fresh:
            self._engine.subscribe(fresh)
        for query in touched:
            answer = self._engine.result(str(query))
            self._leaders[query] = list(zip(answer.tolist("id"), answer.tolist("_score"), strict=True))
        return touched

    def best(self, query: int) -> list[tuple[int, float]]:
        """The ids and scores of the query's answer here."""
        return self._leaders[query][: self._queries[query][0]]

    def kth(self, query: int) -> float:
        """The query's k-th score here, or -inf if it has fewer rows."""
        leaders, (k, _) = self._leaders[query], self._queries[query]
        return leaders[k - 1][1] if len(leaders) >= k else -inf

    def kth_is_tied(self, query: int) -> bool:
        leaders, (k, _) = self._leaders[query], self._queries[query]
        return len(leaders) > k and leaders[k][1] == self.kth(query)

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
        values: list[Any] = list(unpacked(self._values, len(self._columns)).T)
        for j in {j for _, j, _ in self._exact}:
            values[j] = values[j].tolist()
        for i, j, value in self._exact:
            values[j][i] = value
        columns = {"id": self._arrivals, **dict(zip(self._columns, values, strict=True))}
        keys: list[Any] = list(map(self.keys.get, self._arrivals))  # None for a row that has left
        for j, name in enumerate(self._key_columns):
            columns[name] = keys if len(self._key_columns) == 1 else [key and key[j] for key in keys]
        batch = Table.from_columns(columns)
        if self._departures and not all(staying := list(map(self.node_of.__contains__, self._arrivals))):
            return batch.take(staying)
        return batch
