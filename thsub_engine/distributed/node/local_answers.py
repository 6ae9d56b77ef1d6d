"""A node's end of the merged queries. The coordinator's end is `coordinator/merging.py`."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from thsub_engine._core.output.delta import Delta
from thsub_engine._core.pareto.arrays import count_dominated
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.rows import (
    Group,
    complete_points_by_group,
    groups_of,
    keys_of,
    oriented_points,
    whole_rows,
)
from thsub_engine.distributed.ties import TopKByKey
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
        added = delta.added
        points = oriented_points(added, self._spec).tolist() if isinstance(self._spec, Dominance) else []
        self.report(delta.removed.tolist("_seq"), added.tolist("_seq"), whole_rows(added), points)

    def report(self, removed: list[int], added: list[int], rows: list[m.Row], points: list[m.Point]) -> None:
        if unsent := {id: row for id, row in zip(added, rows, strict=True) if id not in self._references}:
            self.shard.reply(m.AnswerRows(list(unsent), list(unsent.values())))
        self._references.update(added)
        self._members.update(added)
        self._release(removed)
        self.shard.reply(m.AnswerDelta(self.query, removed, added, points))

    def _release(self, ids: list[int]) -> None:
        self._members.difference_update(ids)
        for id in ids:
            self._references[id] -= 1
            if not self._references[id]:
                del self._references[id]


class LocalTopK(LocalAnswer):
    """Reports the node's best k of each group, with ties going by key."""

    def __init__(self, query: int, spec: TopK, shard: Shard, references: Counter[int]) -> None:
        super().__init__(query, spec, shard, references)
        self._per = spec.per
        self._top = TopKByKey(self.name, spec, self._identify)
        self._rows: dict[int, m.Row] = {}  # of the engine's answer, which is deeper than k
        self._reported: dict[Group, dict[int, float]] = {}  # each group's ids and scores

    def open(self) -> None:
        self.shard.subscribe(self.name, self._top.engine_query(), self.follow)

    def follow(self, delta: Delta) -> None:
        removed: list[int] = []
        added: dict[int, float] = {}
        for group in self._top.follow(self.shard.engine, delta):
            before = self._reported.pop(group, {})
            after = {seq: -negated for negated, _, seq in self._top.ranking.best(group, self._top.k)}
            removed.extend(before.keys() - after.keys())
            added.update((seq, score) for seq, score in after.items() if seq not in before)
            if after:
                self._reported[group] = after
        for seq in delta.removed.tolist("_seq"):
            if seq not in self._top.ranking:  # a deeper query may have brought it back
                del self._rows[seq]
        if removed or added:
            self.report(removed, list(added), [self._rows[seq] for seq in added], [[score] for score in added.values()])

    def _identify(self, table: Table) -> Iterable[tuple[int, Group, Hashable]]:
        ids = table.tolist("_seq")
        self._rows.update(zip(ids, whole_rows(table), strict=True))
        return zip(ids, groups_of(table, self._per), keys_of(table, self.shard.key) if ids else [], strict=True)


class LocalCounts(LocalAnswer):
    """Reports the node's k-skyband, and how many of its rows each of the coordinator's candidates dominates."""

    def __init__(self, query: int, spec: TopKDominating, shard: Shard, references: Counter[int]) -> None:
        self._band = Skyband(spec.k, min=spec.min, max=spec.max, where=spec.where, per=spec.per)
        super().__init__(query, self._band, shard, references)
        self._matches_name = f"the rows of query {query}"  # a `Match` of all the rows that count
        self._candidates: dict[Group, dict[int, m.Point]] = {}
        self._group_of: dict[int, Group] = {}

    def open(self) -> None:
        super().open()
        self.shard.subscribe(self._matches_name, Match(self._band.where), self._recount)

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
    if isinstance(request.spec, TopK):
        return LocalTopK(request.query, request.spec, shard, references)
    if isinstance(request.spec, TopKDominating):
        return LocalCounts(request.query, request.spec, shard, references)
    return LocalAnswer(request.query, request.spec, shard, references)
