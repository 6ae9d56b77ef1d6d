"""A node's end of the merged queries. The coordinator's end is `coordinator/merging.py`."""

from collections import Counter

import numpy as np

from thsub_engine._core.output.delta import Delta
from thsub_engine._core.pareto.arrays import count_dominated
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.rows import (
    Group,
    changed,
    complete_points_by_group,
    groups_of,
    oriented_points,
    whole_rows,
)
from thsub_engine.queries.kinds import Dominance, Match, Query, Skyband, TopK, TopKDominating


class LocalAnswer:
    """Reports changes to the node's answer. `references` counts the answers that each sent row is in."""

    def __init__(self, query: int, spec: Query, shard: Shard, references: Counter[int]) -> None:
        self.query = query
        self.name = f"query {query}"
        self.shard = shard
        self._spec = spec
        self._references = references
        self._members: set[int] = set()

    def open(self) -> None:
        self.shard.subscribe(self.name, self._spec, self.follow)

    def close(self) -> None:
        self.shard.unsubscribe(self.name)
        self._release(list(self._members))

    def follow(self, delta: Delta) -> None:
        removed, added, rows = delta.removed.tolist("_seq"), delta.added.tolist("_seq"), whole_rows(delta.added)
        if unsent := {id: row for id, row in zip(added, rows, strict=True) if id not in self._references}:
            self.shard.reply(m.AnswerRows(list(unsent), list(unsent.values())))
        self._references.update(added)
        self._members.update(added)
        self._release(removed)
        self.shard.reply(m.AnswerDelta(self.query, removed, added, self._points(delta.added)))

    def _points(self, rows: Table) -> list[m.Point]:
        if isinstance(self._spec, Dominance):
            return list(oriented_points(rows, self._spec).tolist())
        return [[score] for score in rows.tolist("_score")] if self._spec.is_scored else []

    def _release(self, ids: list[int]) -> None:
        self._members.difference_update(ids)
        for id in ids:
            self._references[id] -= 1
            if not self._references[id]:
                del self._references[id]


class LocalCounts(LocalAnswer):
    """Reports the node's k-skyband, and how many of its rows each of the coordinator's candidates dominates."""

    def __init__(self, query: int, spec: TopKDominating, shard: Shard, references: Counter[int]) -> None:
        self._band = Skyband(spec.k, min=spec.min, max=spec.max, where=spec.where, per=spec.per, span=spec.span)
        super().__init__(query, self._band, shard, references)
        self._matches_name = f"the rows of query {query}"  # a `Match` of all the rows that count
        self._candidates: dict[Group, dict[int, m.Point]] = {}
        self._group_of: dict[int, Group] = {}

    def open(self) -> None:
        super().open()
        self.shard.subscribe(self._matches_name, Match(self._band.where, span=self._band.span), self._recount)

    def close(self) -> None:
        super().close()
        self.shard.unsubscribe(self._matches_name)

    def change_candidates(self, request: m.CountDominated) -> None:
        for id in request.removed:
            group = self._group_of.pop(id)
            del self._candidates[group][id]
            if not self._candidates[group]:
                del self._candidates[group]
        fresh: dict[Group, dict[int, m.Point]] = {}
        for id, group, point in zip(
            request.ids, groups_of(request.groups, self._band.per), request.points, strict=True
        ):
            self._group_of[id] = group
            fresh.setdefault(group, {})[id] = self._candidates.setdefault(group, {})[id] = point
        if fresh:
            self._report_counts(self._count(fresh, self.shard.answer(self._matches_name)))

    def _recount(self, delta: Delta) -> None:
        changes = self._count(self._candidates, delta.added)
        changes.subtract(self._count(self._candidates, delta.removed))
        self._report_counts(changes)

    def _count(self, candidates: dict[Group, dict[int, m.Point]], rows: Table) -> Counter[int]:
        counts: Counter[int] = Counter()
        if not candidates or not len(rows):
            return counts
        for group, (_, points) in complete_points_by_group(rows, self._band).items():
            if probes := candidates.get(group):
                dominated = count_dominated(np.array(list(probes.values())), points)
                counts.update(dict(zip(probes, dominated.tolist(), strict=True)))
        return counts

    def _report_counts(self, counts: Counter[int]) -> None:
        if ids := [id for id, count in counts.items() if count]:
            self.shard.reply(m.CountDelta(self.query, ids, [counts[id] for id in ids]))


def local_answer(request: m.Subscribe, shard: Shard, references: Counter[int]) -> LocalAnswer:
    spec = request.spec
    if isinstance(spec, TopKDominating):
        return LocalCounts(request.query, spec, shard, references)
    if isinstance(spec, TopK):
        spec = changed(spec, order_by=(*spec.order_by, *(name for name in shard.key if name not in spec.ordered)))
    return LocalAnswer(request.query, spec, shard, references)
