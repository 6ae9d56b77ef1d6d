"""The answers that have been published, and the differences that bring them up to date."""

from collections.abc import Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thsub_engine._core.output.netting import gather_groups
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Row
from thsub_engine.distributed.ties import RankKey
from thsub_engine.queries.kinds import Query


class AnswerRow(NamedTuple):
    sort_key: RankKey | int  # without a score, the id
    id: int
    row: Row
    score: float | None = None
    rank: int | None = None


# An answer is made of parts that change independently: its groups if it has scores, and otherwise its single rows.
Parts: TypeAlias = dict[Hashable, list[AnswerRow]]


def ranked_rows(best: Iterable[RankKey], rows: Mapping[int, Row]) -> list[AnswerRow]:
    """Make one part of an answer from its rank keys, best first."""
    return [AnswerRow(key, key[2], rows[key[2]], -key[0], rank) for rank, key in enumerate(best, 1)]


def table_of(entries: list[AnswerRow], columns: Iterable[str], spec: Query, with_ranks: bool = False) -> Table:
    """Put rows in an answer's order, with the output's own columns. A replaced query's rows keep their scores."""
    entries = sorted(entries, key=attrgetter("sort_key"))
    own: dict[str, Any] = {"_seq": np.array([entry.id for entry in entries], np.int64)}
    if entries[0].score is not None if entries else spec.is_scored:
        own["_score"] = np.array([entry.score for entry in entries], np.float64)
        if with_ranks:
            own["_rank"] = np.array([entry.rank for entry in entries], np.int64)
    table = Table.from_rows([entry.row for entry in entries], columns).beside(Table.from_columns(own))
    return gather_groups(table, spec.per)


class PublishedAnswer:
    def __init__(self) -> None:
        self._parts: Parts = {}

    def rows(self) -> list[AnswerRow]:
        return [entry for part in self._parts.values() for entry in part]

    def update(self, parts: Parts, is_whole: bool) -> tuple[list[AnswerRow], list[AnswerRow]]:
        """Replace some parts, or with `is_whole` all of them. Return the rows removed and added."""
        names = list(self._parts if is_whole else parts)
        old = {(entry.id, entry.score): entry for name in names for entry in self._parts.pop(name, ())}
        new = {(entry.id, entry.score): entry for part in parts.values() for entry in part}
        self._parts.update((name, part) for name, part in parts.items() if part)
        return [old[key] for key in old.keys() - new.keys()], [new[key] for key in new.keys() - old.keys()]
