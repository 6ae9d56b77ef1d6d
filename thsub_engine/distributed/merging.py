"""The coordinator's end of the queries that are answered by merging the nodes' own answers.

A row in the cluster's answer is in its node's answer too. For a top-k dominating query that holds of the k-skyband, in
which the winners lie: nodes prune to their skybands, the coordinator merges those, and nodes count for what is left.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from heapq import nsmallest

import numpy as np

from thsub_engine.distributed import messages as m
from thsub_engine.distributed.answers import Entry, Parts, scored
from thsub_engine.distributed.columns import Group, group_of, key_of
from thsub_engine.distributed.standings import Standings, sortable
from thsub_engine.oneshot import skyband
from thsub_engine.queries.kinds import Match, Query, Skyband, Skyline, TopK, TopKDominating


class Shelf:
    """The whole rows that are in some node's answer. Nodes keep the same counts, and so send each row once."""

    def __init__(self, key: tuple[str, ...]) -> None:
        self.rows: dict[int, m.Row] = {}
        self._key = key
        self._uses: Counter[int] = Counter()
        self._idle: set[int] = set()

    def key(self, id: int) -> Hashable:
        return key_of(self.rows[id], self._key)

    def hold(self, ids: list[int]) -> None:
        self._uses.update(ids)

    def release(self, ids: list[int]) -> None:
        self._uses.subtract(ids)
        self._idle.update(ids)

    def sweep(self) -> None:
        """Drop the rows that are in no answer."""
        for id in self._idle:
            if not self._uses[id]:
                del self._uses[id], self.rows[id]
        self._idle.clear()


class Merge(ABC):
    """One query. Its members are the rows of the nodes' answers."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._owners: dict[int, int] = {}

    @abstractmethod
    def enter(self, id: int, point: m.Point) -> None: ...

    @abstractmethod
    def exit(self, id: int) -> None: ...

    @abstractmethod
    def updates(self) -> Parts:
        """The parts of the answer that may have changed since the last call."""

    def apply(self, node: int, change: m.Partial) -> None:
        for id in change.removed:
            del self._owners[id]
            self.exit(id)
        for id, point in zip(change.ids, change.points or [[]] * len(change.ids), strict=True):
            self._owners[id] = node
            self.enter(id, point)
        self.shelf.release(change.removed)
        self.shelf.hold(change.ids)

    def leave(self, node: int) -> None:
        self.apply(node, m.Partial(0, [id for id, owner in self._owners.items() if owner == node], [], []))

    def close(self) -> None:
        self.shelf.release(list(self._owners))


class MatchMerge(Merge):
    def __init__(self, shelf: Shelf) -> None:
        super().__init__(shelf)
        self._parts: Parts = {}

    def enter(self, id: int, point: m.Point) -> None:
        self._parts[id] = [Entry(id, id, None, self.shelf.rows[id])]

    def exit(self, id: int) -> None:
        self._parts[id] = []

    def updates(self) -> Parts:
        parts, self._parts = self._parts, {}
        return parts


class TopMerge(Merge):
    def __init__(self, shelf: Shelf, spec: TopK) -> None:
        super().__init__(shelf)
        self._spec = spec
        self._standings = Standings()
        self._touched: set[Group] = set()

    def enter(self, id: int, point: m.Point) -> None:
        group = group_of(self.shelf.rows[id], self._spec.per)
        self._standings.add(id, group, point[0], self.shelf.key(id))
        self._touched.add(group)

    def exit(self, id: int) -> None:
        self._touched.add(self._standings.remove(id))

    def updates(self) -> Parts:
        touched, self._touched = self._touched, set()
        return {group: scored(self.shelf.rows, self._standings.best(group, self._spec.k)) for group in touched}


class BandMerge(Merge):
    def __init__(self, shelf: Shelf, k: int, per: tuple[str, ...]) -> None:
        super().__init__(shelf)
        self.k = k
        self.points: dict[Group, dict[int, m.Point]] = {}
        self.touched: set[Group] = set()
        self._per = per

    def enter(self, id: int, point: m.Point) -> None:
        group = group_of(self.shelf.rows[id], self._per)
        self.points.setdefault(group, {})[id] = point
        self.touched.add(group)

    def exit(self, id: int) -> None:
        group = group_of(self.shelf.rows[id], self._per)
        del self.points[group][id]
        if not self.points[group]:
            del self.points[group]
        self.touched.add(group)

    def bands(self) -> dict[Group, list[int]]:
        """The merged skyband of each group that has changed."""
        touched, self.touched = self.touched, set()
        return {group: self._band(self.points[group]) if group in self.points else [] for group in touched}

    def updates(self) -> Parts:
        rows = self.shelf.rows
        return {group: [Entry(id, id, None, rows[id]) for id in ids] for group, ids in self.bands().items()}

    def _band(self, points: dict[int, m.Point]) -> list[int]:
        members = skyband(np.array(list(points.values())), self.k)
        return [id for id, member in zip(points, members.tolist(), strict=True) if member]


class DominatingMerge(BandMerge):
    """Only new candidates are broadcast, and nodes then report changes to their counts."""

    def __init__(self, shelf: Shelf, spec: TopKDominating) -> None:
        super().__init__(shelf, spec.k, spec.per)
        self._candidates: dict[Group, list[int]] = {}
        self._group_of: dict[int, Group] = {}
        self._counts: dict[int, Counter[int]] = {}  # by candidate, then by node
        self._recounted: set[Group] = set()

    def nominate(self, query: int) -> m.Candidates | None:
        """Merge the skybands, and return what the nodes must be told of the candidates, if anything."""
        dropped: list[int] = []
        added: list[int] = []
        for group, band in self.bands().items():
            before = set(self._candidates.pop(group, ()))
            fresh = [id for id in band if id not in before]
            dropped.extend(before.difference(band))
            added.extend(fresh)
            self._group_of.update(dict.fromkeys(fresh, group))
            self._recounted.add(group)
            if band:
                self._candidates[group] = band
        for id in dropped:
            del self._group_of[id], self._counts[id]
        self._counts.update((id, Counter()) for id in added)
        return self._order(query, dropped, added) if dropped or added else None

    def all_candidates(self, query: int) -> m.Candidates:
        return self._order(query, [], list(self._counts))

    def count(self, node: int, counts: m.Counts) -> None:
        for id, change in zip(counts.ids, counts.changes, strict=True):
            self._counts[id][node] += change
            self._recounted.add(self._group_of[id])

    def leave(self, node: int) -> None:
        super().leave(node)
        for counts in self._counts.values():
            del counts[node]
        self._recounted.update(self._candidates)

    def updates(self) -> Parts:
        recounted, self._recounted = self._recounted, set()
        return {group: scored(self.shelf.rows, self._best(group)) for group in recounted}

    def _best(self, group: Group) -> list[tuple[float, object, int]]:
        ids = self._candidates.get(group, ())
        return nsmallest(self.k, ((-self._counts[id].total(), sortable(self.shelf.key(id)), id) for id in ids))

    def _order(self, query: int, dropped: list[int], ids: list[int]) -> m.Candidates:
        groups = [self._group_of[id] for id in ids]
        points = [self.points[group][id] for id, group in zip(ids, groups, strict=True)]
        return m.Candidates(query, dropped, ids, groups, points)


def merge_for(spec: Query, shelf: Shelf) -> Merge:
    if isinstance(spec, TopK):
        return TopMerge(shelf, spec)
    if isinstance(spec, TopKDominating):
        return DominatingMerge(shelf, spec)
    if isinstance(spec, Skyline | Skyband):
        return BandMerge(shelf, spec.k, spec.per)
    assert isinstance(spec, Match)
    return MatchMerge(shelf)
