"""The coordinator's end of the merged queries. The nodes' end is `node/local_answers.py`.

A row in the cluster's answer is in its node's answer too, so the query over the nodes' answers gives the cluster's.
For a top-k dominating query that holds of the k-skyband, in which the winners lie; nodes then count for its rows.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from thsub_engine._core.store.places import distance_values
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import BareEngine
from thsub_engine.distributed.coordinator.answers import AnswerRow, Updates
from thsub_engine.distributed.rows import changed, tie_order, values_at
from thsub_engine.facade import EngineSettings
from thsub_engine.queries.distances import Operand
from thsub_engine.queries.kinds import Dominance, Query, Skyband, TopK, TopKDominating
from thsub_engine.queries.order import Desc


class ReceivedRows:
    """The whole rows that are in some node's answer. Nodes keep the same reference counts, and so send each once."""

    def __init__(self, key: tuple[str, ...]) -> None:
        self.rows: dict[int, m.Row] = {}
        self.key = key
        self._references: Counter[int] = Counter()
        self._released: set[int] = set()

    def columns(self, ids: Iterable[int], operands: Mapping[str, Operand]) -> dict[str, Any]:
        """Some columns or distances of some rows, each under a new name that cannot clash with others."""
        rows = [self.rows[id] for id in ids]
        return {own: _values(rows, operand) for own, operand in operands.items()}

    def hold(self, ids: list[int]) -> None:
        self._references.update(ids)

    def release(self, ids: list[int]) -> None:
        self._references.subtract(ids)
        self._released.update(ids)

    def drop_unused(self) -> None:
        for id in self._released:
            if not self._references[id]:
                del self._references[id], self.rows[id]
        self._released.clear()


def _values(rows: list[m.Row], operand: Operand) -> Any:
    if isinstance(operand, str):
        return values_at(rows, operand)
    return distance_values(Table.from_columns({name: _values(rows, name) for name in operand.columns}), operand)


class Merge:
    """Collects the changes to the nodes' answers to one query. For a `Match`, their union is the answer."""

    def __init__(self, spec: Query, received: ReceivedRows) -> None:
        self.spec = spec
        self.received = received
        self._node_of: dict[int, int] = {}  # for each row of the nodes' answers
        self._removed: list[int] = []
        self._added: dict[int, m.Point] = {}

    def updates(self) -> Updates:
        """The changes to the answer since the last call."""
        removed, added = self.take_changes()
        return dict.fromkeys(removed) | {id: AnswerRow(self.received.rows[id]) for id in added}

    def apply(self, node: int, delta: m.AnswerDelta) -> None:
        for id in delta.removed:
            del self._node_of[id]
            if self._added.pop(id, None) is None:
                self._removed.append(id)
        self._node_of.update(dict.fromkeys(delta.ids, node))
        self._added.update(zip(delta.ids, delta.points or [[]] * len(delta.ids), strict=True))
        self.received.release(delta.removed)
        self.received.hold(delta.ids)

    def leave(self, node: int) -> None:
        self.apply(node, m.AnswerDelta(0, [id for id, holder in self._node_of.items() if holder == node], [], []))

    def close(self) -> None:
        self.received.release(list(self._node_of))

    def take_changes(self) -> tuple[list[int], dict[int, m.Point]]:
        """The ids removed since the last call, and then the rows added, with their points."""
        changes, self._removed, self._added = (self._removed, self._added), [], {}
        return changes


class SkybandMerge(Merge):
    """Keeps the skyband of the nodes' skybands, in an engine that is keyed by id."""

    def __init__(self, spec: Dominance, received: ReceivedRows) -> None:
        super().__init__(spec, received)
        self._point_columns = [f"x{j}" for j in range(len(spec.ranked))]
        self._group_columns = {f"group {name}": name for name in spec.per}
        self._engine = BareEngine(EngineSettings(key=("id",)))
        self._engine.subscribe({"skyband": Skyband(spec.k, min=self._point_columns, per=list(self._group_columns))})

    def take_changes(self) -> tuple[list[int], dict[int, m.Point]]:
        """The changes to the merged skyband."""
        removed, added = super().take_changes()
        groups = self.received.columns(added, self._group_columns)
        points = {name: [point[j] for point in added.values()] for j, name in enumerate(self._point_columns)}
        for delta in self._engine.pipeline.push(Table.from_columns({"id": list(added), **groups, **points}), removed):
            entered = {row["id"]: [row[name] for name in self._point_columns] for row in delta.added}
            return delta.removed.tolist("id"), entered
        return [], {}


class TopKMerge(Merge):
    def __init__(self, spec: TopK, received: ReceivedRows) -> None:
        super().__init__(spec, received)
        self._best = BestOfGroups(spec, received)

    def updates(self) -> Updates:
        removed, added = self.take_changes()
        return self._best.update(removed, {id: point[0] if point else None for id, point in added.items()})


class DominatingMerge(SkybandMerge):
    """FDTop-k: the merged skyband's rows are the candidates, and each scores the sum of the nodes' counts for it."""

    def __init__(self, spec: TopKDominating, received: ReceivedRows) -> None:
        super().__init__(spec, received)
        self._best = BestOfGroups(spec, received)
        self._points: dict[int, m.Point] = {}  # by candidate
        self._counts: dict[int, Counter[int]] = {}  # by candidate, then by node
        self._changed: set[int] = set()  # candidates that have come, gone or been counted again

    def update_candidates(self, query: int) -> m.CountDominated | None:
        """Merge the skybands, and return what the nodes must be told of the candidates, if anything."""
        removed, added = self.take_changes()
        kept = added.keys() & removed  # a node took these out of its answer and put them back
        removed, new = [id for id in removed if id not in kept], [id for id in added if id not in kept]
        for id in removed:
            del self._points[id], self._counts[id]
        self._points.update(added)
        self._counts.update((id, Counter()) for id in new)
        self._changed.update(removed, new)
        return self._request(query, removed, new) if removed or new else None

    def all_candidates(self, query: int) -> m.CountDominated:
        return self._request(query, [], list(self._points))

    def count(self, node: int, delta: m.CountDelta) -> None:
        for id, change in zip(delta.ids, delta.changes, strict=True):
            self._counts[id][node] += change
        self._changed.update(delta.ids)

    def leave(self, node: int) -> None:
        super().leave(node)
        self._changed.update(id for id, counts in self._counts.items() if counts.pop(node, 0))

    def updates(self) -> Updates:
        changed, self._changed = self._changed, set()
        return self._best.update(changed, {id: self._counts[id].total() for id in changed if id in self._counts})

    def _request(self, query: int, removed: list[int], ids: list[int]) -> m.CountDominated:
        columns = self.received.columns(ids, {name: name for name in self.spec.per})
        groups = [{name: values[i] for name, values in columns.items()} for i in range(len(ids))]
        return m.CountDominated(query, removed, ids, groups, [self._points[id] for id in ids])


class BestOfGroups:
    """Keeps the best k rows of each group, in an engine that is keyed by id."""

    def __init__(self, spec: TopK | TopKDominating, received: ReceivedRows) -> None:
        terms, groups = tie_order(spec, received.key), {f"group {name}": name for name in spec.per}
        ties = {"id" if name == "_seq" else f"tie {j}": name for j, (name, _) in enumerate(terms)}
        order_by = [Desc(own) if descends else own for own, (_, descends) in zip(ties, terms, strict=True)]
        self._received = received
        self._is_scored = spec.is_scored
        self._columns = groups | {own: name for own, name in ties.items() if own != "id"}
        self._engine = BareEngine(EngineSettings(key=("id",)))
        best = TopK(spec.k, max="score" if spec.is_scored else None, order_by="id", per=list(groups))
        self._engine.subscribe({"best": changed(best, order_by=(*order_by, "id"))})

    def update(self, removed: Iterable[int], scores: Mapping[int, float | None]) -> Updates:
        """Remove some rows if they are here, add others, and return the changes to the best."""
        columns = {"id": list(scores), "score": list(scores.values()), **self._received.columns(scores, self._columns)}
        for delta in self._engine.pipeline.push(Table.from_columns(columns), list(removed)):
            ids = delta.added.tolist("id")
            entered = zip(ids, delta.added.tolist("_score") if self._is_scored else [None] * len(ids), strict=True)
            added = {id: AnswerRow(self._received.rows[id], score) for id, score in entered}
            return dict.fromkeys(delta.removed.tolist("id")) | added
        return {}


def merge_for(spec: Query, received: ReceivedRows) -> Merge:
    if isinstance(spec, TopK):
        return TopKMerge(spec, received)
    if isinstance(spec, TopKDominating):
        return DominatingMerge(spec, received)
    return SkybandMerge(spec, received) if isinstance(spec, Dominance) else Merge(spec, received)
