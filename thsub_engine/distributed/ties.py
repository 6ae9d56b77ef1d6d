"""Top-k with equal scores going by key, which is the one order that nodes can agree on without talking."""

from collections.abc import Callable, Hashable, Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from thsub_engine._core.limits import MAX_K
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.bare_engine import BareEngine
from thsub_engine.distributed.rows import Group
from thsub_engine.queries.kinds import TopK

RankKey: TypeAlias = tuple[float, Any, int]  # minus the score, the key's `sortable` form, the id: best first
_NUMBERS = (int, float, Decimal, Real)


def sortable(value: Any) -> tuple[Any, ...]:
    """Orders values as Python does, and by kind where Python has no order."""
    if isinstance(value, str):
        return 1, value
    if isinstance(value, _NUMBERS):
        return 0, value
    if isinstance(value, tuple):
        return 2, tuple(map(sortable, value))
    if isinstance(value, bytes | date | time | timedelta):
        return 3, type(value).__name__, getattr(value, "tzinfo", None) is None, value
    return 4, repr(value)


class RankedGroups:
    """Scored rows in order, group by group. Each change costs O(log n)."""

    def __init__(self) -> None:
        self._groups: dict[Group, SortedList[RankKey]] = {}
        self._key_of: dict[int, tuple[Group, RankKey]] = {}

    def __contains__(self, id: int) -> bool:
        return id in self._key_of

    def add(self, id: int, group: Group, score: float, key: Hashable) -> None:
        rank_key = (-score, sortable(key), id)
        self._key_of[id] = group, rank_key
        if group not in self._groups:
            self._groups[group] = SortedList()
        self._groups[group].add(rank_key)

    def remove(self, id: int) -> Group:
        group, rank_key = self._key_of.pop(id)
        self._groups[group].remove(rank_key)
        if not self._groups[group]:
            del self._groups[group]
        return group

    def best(self, group: Group, k: int) -> list[RankKey]:
        return list(islice(self._groups.get(group, ()), k))

    def score(self, group: Group, rank: int) -> float | None:
        """The score at a rank counted from 1, or None if the group has fewer rows."""
        keys = self._groups.get(group, ())
        return -keys[rank - 1][0] if rank <= len(keys) else None


class TopKByKey:
    """Follows a top-k query in an engine, whose own ties go by arrival.

    The engine is asked for more than k rows: so many that the last scores less than the k-th. Every row that ties with
    the k-th is then in sight. `identify` gives the id, group and key of each row of a table.
    """

    def __init__(
        self, name: str, query: TopK, identify: Callable[[Table], Iterable[tuple[int, Group, Hashable]]]
    ) -> None:
        self.ranking = RankedGroups()
        self.k = query.k
        self._name = name
        self._query = query
        self._identify = identify
        self._depth = min(query.k + 1, MAX_K)

    def engine_query(self) -> TopK:
        return TopK(self._depth, self._query.weights, where=self._query.where, per=self._query.per)

    def follow(self, engine: BareEngine, delta: Delta) -> set[Group]:
        """Take a delta of the engine's query, and return the groups that it touched."""
        touched = self._apply(delta)
        while any(self._hides_ties(group) for group in touched):
            self._depth = min(2 * self._depth, MAX_K)
            for deeper in engine.subscribe({self._name: self.engine_query()}):
                self._apply(deeper)
        return touched

    def _apply(self, delta: Delta) -> set[Group]:
        touched = {self.ranking.remove(id) for id, _, _ in self._identify(delta.removed)}
        for (id, group, key), score in zip(self._identify(delta.added), delta.added.tolist("_score"), strict=True):
            self.ranking.add(id, group, score, key)
            touched.add(group)
        return touched

    def _hides_ties(self, group: Group) -> bool:
        last = self.ranking.score(group, self._depth)
        return last is not None and last == self.ranking.score(group, self.k) and self._depth < MAX_K
