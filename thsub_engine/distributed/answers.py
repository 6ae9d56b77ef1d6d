"""The answers that have been published, and the differences that bring them up to date."""

from collections.abc import Hashable, Iterable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thsub_engine._core.table.table import Table
from thsub_engine.distributed.columns import group_of
from thsub_engine.distributed.messages import Row
from thsub_engine.distributed.standings import Standing
from thsub_engine.queries.kinds import Query

_ORDER = itemgetter(0)


class Entry(NamedTuple):
    order: Any  # best first, or by id
    id: int
    score: float | None
    row: Row


# An answer is made of parts that change independently: its groups, or the single rows of a match.
Parts: TypeAlias = dict[Hashable, list[Entry]]


def scored(rows: Mapping[int, Row], best: Iterable[Standing]) -> list[Entry]:
    return [Entry(standing, standing[2], -standing[0], rows[standing[2]]) for standing in best]


def table_of(entries: list[Entry], columns: Iterable[str], spec: Query, ranks: list[int] | None = None) -> Table:
    """The rows, with the output's own columns. Those of a query that has just been replaced keep their scores."""
    own: dict[str, Any] = {"_seq": np.array([entry.id for entry in entries], np.int64)}
    if entries[0].score is not None if entries else spec.is_scored:
        own["_score"] = np.array([entry.score for entry in entries], np.float64)
        if ranks is not None:
            own["_rank"] = np.array(ranks, np.int64)
    return Table.from_rows([entry.row for entry in entries], columns).beside(Table.from_columns(own))


class Answer:
    def __init__(self) -> None:
        self._parts: Parts = {}

    def update(self, parts: Parts) -> tuple[list[Entry], list[Entry]]:
        """Replace some parts, and return the entries removed and added."""
        old = [self._parts.pop(name) for name in parts if name in self._parts]
        new = {name: sorted(entries, key=_ORDER) for name, entries in parts.items() if entries}
        self._parts.update(new)
        return _without(old, new.values()), _without(new.values(), old)

    def replace(self, parts: Parts, per: tuple[str, ...]) -> tuple[list[Entry], list[Entry]]:
        """Replace the whole answer with that of a query which may group its rows in another way."""
        regrouped: Parts = {}
        for entry in sorted((entry for part in self._parts.values() for entry in part), key=_ORDER):
            regrouped.setdefault(group_of(entry.row, per), []).append(entry)
        self._parts = regrouped
        return self.update({name: [] for name in regrouped} | parts)

    def ranked(self) -> list[tuple[Entry, int]]:
        """Every entry in order, with its rank in its part."""
        return [(entry, rank) for part in _in_order(self._parts.values()) for rank, entry in enumerate(part, 1)]


def _without(parts: Iterable[list[Entry]], others: Iterable[list[Entry]]) -> list[Entry]:
    unchanged = {(entry.id, entry.score) for part in others for entry in part}
    left = [[entry for entry in part if (entry.id, entry.score) not in unchanged] for part in parts]
    return left[0] if len(left) == 1 else [entry for part in _in_order(left) for entry in part]


def _in_order(parts: Iterable[list[Entry]]) -> list[list[Entry]]:
    """As in an engine, a group's rows stay together, and groups go by their first rows."""
    return sorted(filter(None, parts), key=lambda part: part[0].order)
