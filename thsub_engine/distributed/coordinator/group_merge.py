"""The coordinator's end of a `GroupBy`. The nodes' end is `node/local_groups.py`.

An engine holds the nodes' partial rows, and answers the user's own queries over their merge. It is given a step's
changes only when they are published, so it always has the published answers, and a rebuild keeps it.
"""

from collections.abc import Hashable, Iterator
from itertools import count

import numpy as np

from thsub_engine._core.limits import MAX_ROWS
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.partial_groups import split, unused_name
from thsub_engine.distributed.rows import Ints, changed
from thsub_engine.engine import Engine
from thsub_engine.queries.kinds import Query

# A partial row's key has its group's number in the low bits, then its part, and then its node.
PART_SHIFT, NODE_SHIFT = 32, 40


class MergingEngine(Engine):
    """An engine that finds no query at fault, since partial rows do not show what the stream's columns have held."""

    def __init__(self, key: str, deleted: str, columns: tuple[str, ...]) -> None:
        super().__init__(key=key, deleted=deleted, columns=(key, deleted, *columns), max_rows=MAX_ROWS)
        self._pipeline.review = None

    def _check_fit(self, name: str, query: Query) -> None:
        pass


class GroupMerge:
    """Answers the queries that have one `GroupBy` and one span."""

    def __init__(self, request: m.SubscribeGroups) -> None:
        self.request = request
        self._split = split(request.over)
        self._key, self._deleted = (unused_name(name, request.over) for name in ("partial row", "is gone"))
        self.engine = MergingEngine(self._key, self._deleted, self._split.columns)
        self._changes: list[Table] = []  # for the engine, in order
        self._new_queries: dict[str, Query] = {}

    def has_queries(self) -> bool:
        return bool(self._new_queries or self.engine.queries)

    def add(self, name: str, spec: Query) -> None:
        self._new_queries[name] = changed(spec, over=self._split.merged, span=None)

    def remove(self, name: str) -> None:
        if self._new_queries.pop(name, None) is None:
            self.engine.unsubscribe(name)

    def receive(self, node: int, reply: m.PartialGroups) -> None:
        first_key = node << NODE_SHIFT | reply.part << PART_SHIFT
        self._delete(first_key + np.frombuffer(reply.gone, np.int32).astype(np.int64))
        if len(reply.rows):
            keys = first_key + np.frombuffer(reply.groups, np.int32).astype(np.int64)
            self._changes.append(reply.rows.beside(Table.from_columns({self._key: keys})))

    def leave(self, node: int) -> None:
        keys = self._held_keys()
        self._delete(keys[keys >> NODE_SHIFT == node])

    def restart(self) -> None:
        """Drop every partial row, since the nodes are about to send them all again."""
        self._changes.clear()
        self._delete(self._held_keys())

    def publish(self) -> Iterator[Delta]:
        """Yield the changes to the answers, and then the whole answer of each new query."""
        changes, self._changes = self._changes, []
        if changes:
            yield from self.engine.push(Table.concat(changes) if len(changes) > 1 else changes[0])
        queries, self._new_queries = self._new_queries, {}
        if queries:
            answered = {delta.query: delta for delta in self.engine.subscribe_many(queries)}
            yield from (answered.get(name) or self.engine._answer_as_delta(name) for name in queries)

    def _held_keys(self) -> Ints:
        return self.engine.rows()[self._key].astype(np.int64)

    def _delete(self, keys: Ints) -> None:
        if len(keys):
            self._changes.append(Table.from_columns({self._key: keys, self._deleted: np.ones(len(keys), bool)}))


class GroupedQueries:
    """All the queries over groups. Those with an equal `GroupBy` and span share one merge, and so its traffic."""

    def __init__(self, outbox: m.Outbox, nodes: set[int]) -> None:
        self.touched: set[GroupMerge] = set()  # which have something to publish, or may have lost their last query
        self._outbox = outbox
        self._nodes = nodes
        self._numbers = count()
        self._merges: dict[Hashable, GroupMerge] = {}
        self._by_number: dict[int, GroupMerge] = {}
        self._by_name: dict[str, GroupMerge] = {}

    def __bool__(self) -> bool:
        return bool(self._merges)

    def engine_of(self, name: str) -> Engine:
        return self._by_name[name].engine

    def add(self, name: str, spec: Query) -> None:
        assert spec.over
        if (merge := self._merges.get(_sharing_key(spec))) is None:
            request = m.SubscribeGroups(next(self._numbers), spec.over, spec.span)
            merge = self._merges[_sharing_key(spec)] = self._by_number[request.number] = GroupMerge(request)
            m.broadcast(self._outbox, self._nodes, request)
        self._by_name[name] = merge
        merge.add(name, spec)
        self.touched.add(merge)

    def remove(self, name: str) -> None:
        merge = self._by_name.pop(name)
        merge.remove(name)
        self.touched.add(merge)

    def close_unused(self) -> None:
        """Close the merges that have no query. That waits until now, since a replaced query often keeps its groups."""
        for merge in [merge for merge in self.touched if not merge.has_queries()]:
            self.touched.remove(merge)
            del self._merges[_sharing_key(merge.request)], self._by_number[merge.request.number]
            m.broadcast(self._outbox, self._nodes, m.UnsubscribeGroups(merge.request.number))

    def receive(self, node: int, reply: m.PartialGroups) -> None:
        if merge := self._by_number.get(reply.number):  # or else it has just been closed
            merge.receive(node, reply)
            self.touched.add(merge)

    def join(self, node: int) -> None:
        for merge in self._merges.values():
            self._outbox[node].append(merge.request)

    def leave(self, node: int) -> None:
        for merge in self._merges.values():
            merge.leave(node)
            self.touched.add(merge)

    def restart(self) -> None:
        for merge in self._merges.values():
            merge.restart()
            self.touched.add(merge)
            m.broadcast(self._outbox, self._nodes, merge.request)

    def publish(self) -> Iterator[Delta]:
        while self.touched:
            yield from self.touched.pop().publish()


def _sharing_key(reader: Query | m.SubscribeGroups) -> Hashable:
    assert reader.over
    return reader.over, reader.over.columns, reader.span
