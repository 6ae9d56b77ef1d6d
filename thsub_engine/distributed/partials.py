"""A node's end of the queries that are answered by merging: its own answer, and its counts for FDTop-k."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from thsub_engine._core.output.delta import Delta
from thsub_engine._core.pareto.arrays import count_dominated
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import (
    Floats,
    Group,
    group_of,
    key_of,
    oriented_points,
    positions_by_group,
    whole_rows,
)
from thsub_engine.distributed.holdings import Holdings
from thsub_engine.distributed.standings import Leaders
from thsub_engine.queries.kinds import Dominance, Match, Query, Skyband, TopK, TopKDominating


class OwnAnswer:
    """Reports changes to the node's answer. `shelved` counts the answers that each sent row is in."""

    def __init__(self, query: int, spec: Query, holdings: Holdings, shelved: Counter[int]) -> None:
        self.query = query
        self.name = f"query {query}"
        self.holdings = holdings
        self._spec = spec
        self._shelved = shelved
        self._members: set[int] = set()

    def open(self) -> None:
        self.holdings.watch(self.name, self._spec, self.follow)

    def close(self) -> None:
        self.holdings.unwatch(self.name)
        self._release(list(self._members))

    def follow(self, delta: Delta) -> None:
        added = delta.added
        points = oriented_points(added, self._spec).tolist() if isinstance(self._spec, Dominance) else []
        self.report(delta.removed.tolist("_seq"), added.tolist("_seq"), whole_rows(added), points)

    def report(self, removed: list[int], added: list[int], rows: list[m.Row], points: list[m.Point]) -> None:
        if unsent := {id: row for id, row in zip(added, rows, strict=True) if id not in self._shelved}:
            self.holdings.reply(m.Shelved(list(unsent), list(unsent.values())))
        self._shelved.update(added)
        self._members.update(added)
        self._release(removed)
        self.holdings.reply(m.Partial(self.query, removed, added, points))

    def _release(self, ids: list[int]) -> None:
        self._members.difference_update(ids)
        for id in ids:
            self._shelved[id] -= 1
            if not self._shelved[id]:
                del self._shelved[id]


class OwnTop(OwnAnswer):
    """Reports the node's best k of each group, with ties going by key."""

    def __init__(self, query: int, spec: TopK, holdings: Holdings, shelved: Counter[int]) -> None:
        super().__init__(query, spec, holdings, shelved)
        self._per = spec.per
        self._leaders = Leaders(self.name, spec, self._identify)
        self._rows: dict[int, m.Row] = {}
        self._seated: dict[Group, dict[int, float]] = {}

    def open(self) -> None:
        self.holdings.watch(self.name, self._leaders.engine_query(), self.follow)

    def follow(self, delta: Delta) -> None:
        removed: list[int] = []
        added: dict[int, float] = {}
        for group in self._leaders.follow(self.holdings.engine, delta):
            before = self._seated.pop(group, {})
            after = {seq: -negated for negated, _, seq in self._leaders.standings.best(group, self._leaders.k)}
            removed.extend(before.keys() - after.keys())
            added.update((seq, score) for seq, score in after.items() if seq not in before)
            if after:
                self._seated[group] = after
        for seq in delta.removed.tolist("_seq"):
            if seq not in self._leaders.standings:  # a deeper query may have brought it back
                del self._rows[seq]
        if removed or added:
            self.report(removed, list(added), [self._rows[seq] for seq in added], [[score] for score in added.values()])

    def _identify(self, table: Table) -> Iterable[tuple[int, Group, Hashable]]:
        rows = dict(zip(table.tolist("_seq"), whole_rows(table), strict=True))
        self._rows.update(rows)
        return [(seq, group_of(row, self._per), key_of(row, self.holdings.key)) for seq, row in rows.items()]


class OwnCounts(OwnAnswer):
    """Reports the node's k-skyband, and how many of its rows each of the coordinator's candidates dominates."""

    def __init__(self, query: int, spec: TopKDominating, holdings: Holdings, shelved: Counter[int]) -> None:
        self._band = Skyband(spec.k, min=spec.min, max=spec.max, where=spec.where, per=spec.per)
        super().__init__(query, self._band, holdings, shelved)
        self._population = f"the rows of query {query}"
        self._candidates: dict[Group, dict[int, m.Point]] = {}
        self._group_of: dict[int, Group] = {}

    def open(self) -> None:
        super().open()
        self.holdings.watch(self._population, Match(self._band.where), self._recount)

    def close(self) -> None:
        super().close()
        self.holdings.unwatch(self._population)

    def nominate(self, order: m.Candidates) -> None:
        for id in order.dropped:
            group = self._group_of.pop(id)
            del self._candidates[group][id]
            if not self._candidates[group]:
                del self._candidates[group]
        fresh: dict[Group, dict[int, m.Point]] = {}
        for id, group, point in zip(order.ids, order.groups, order.points, strict=True):
            self._group_of[id] = group
            fresh.setdefault(group, {})[id] = self._candidates.setdefault(group, {})[id] = point
        if fresh:
            self._report_counts(self._count(fresh, self.holdings.answer(self._population)))

    def _recount(self, delta: Delta) -> None:
        changes = self._count(self._candidates, delta.added)
        changes.subtract(self._count(self._candidates, delta.removed))
        self._report_counts(changes)

    def _count(self, candidates: dict[Group, dict[int, m.Point]], rows: Table) -> Counter[int]:
        counts: Counter[int] = Counter()
        if not candidates or not len(rows):
            return counts
        points = oriented_points(rows, self._band)
        for group, positions in positions_by_group(rows, self._band.per).items():
            if probes := candidates.get(group):
                dominated = count_dominated(np.array(list(probes.values())), _complete(points[positions]))
                counts.update(dict(zip(probes, dominated.tolist(), strict=True)))
        return counts

    def _report_counts(self, counts: Counter[int]) -> None:
        if ids := [id for id, count in counts.items() if count]:
            self.holdings.reply(m.Counts(self.query, ids, [counts[id] for id in ids]))


def _complete(points: Floats) -> Floats:
    return points[~np.isnan(points).any(axis=1)]


def own_answer(order: m.Watch, holdings: Holdings, shelved: Counter[int]) -> OwnAnswer:
    if isinstance(order.spec, TopK):
        return OwnTop(order.query, order.spec, holdings, shelved)
    if isinstance(order.spec, TopKDominating):
        return OwnCounts(order.query, order.spec, holdings, shelved)
    return OwnAnswer(order.query, order.spec, holdings, shelved)
