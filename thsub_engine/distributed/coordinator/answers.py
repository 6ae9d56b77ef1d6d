"""The answers that have been published, and the differences that bring them up to date."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thsub_engine._core.output.netting import in_answer_order
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Row
from thsub_engine.distributed.rows import Group, groups_of, tie_order
from thsub_engine.queries.kinds import Query


class AnswerRow(NamedTuple):
    row: Row
    score: float | None = None


Answer: TypeAlias = dict[int, AnswerRow]  # by id
Updates: TypeAlias = dict[int, AnswerRow | None]  # by id; None takes a row out of the answer, if it is there


class OutputColumns:
    """The columns of answers: as in an engine, those that some held row has, or else those that the last rows had."""

    def __init__(self, declared: tuple[str, ...] | None) -> None:
        self.names = list(declared or ())
        self._of_node: dict[int, tuple[str, ...]] = {}
        self.has_changed = False

    def receive(self, node: int, names: tuple[str, ...]) -> None:
        self._of_node[node], self.has_changed = names, True

    def leave(self, node: int) -> None:
        self.has_changed |= bool(self._of_node.pop(node, None))

    def publish(self, seen: Iterable[str]) -> list[str]:
        """Bring `names` up to date, with new ones in the order of `seen`. Return the columns of this step's deltas."""
        if not self.has_changed:
            return self.names
        held = {name for names in self._of_node.values() for name in names}
        both = list(dict.fromkeys([*self.names, *(name for name in seen if name in held)]))
        self.names, self.has_changed = [name for name in both if name in held] or self.names, False
        return both


def update(answer: Answer, updates: Updates, is_whole: bool) -> tuple[Answer, Answer]:
    """Change some rows of an answer, or with `is_whole` replace it. Return the rows removed and added."""
    removed, added = {}, {}
    for id, new in (dict.fromkeys(answer) | updates if is_whole else updates).items():
        old = answer.get(id)
        if old and not (new and new.score == old.score):
            removed[id] = answer.pop(id)
        if new and id not in answer:
            added[id] = answer[id] = new
    return removed, added


def table_of(answer: Answer, columns: Iterable[str], spec: Query, key: tuple[str, ...]) -> Table:
    """Put rows in an answer's order, with `_seq` and `_score`. A replaced query's rows keep their scores."""
    own: dict[str, Any] = {"_seq": np.array(list(answer), np.int64)}
    if is_scored := next((entry.score is not None for entry in answer.values()), spec.is_scored):
        own["_score"] = np.array([entry.score for entry in answer.values()], np.float64)
    table = Table.from_rows([entry.row for entry in answer.values()], columns).beside(Table.from_columns(own))
    return in_answer_order(table, spec.per, tie_order(spec, key) if is_scored or spec.is_ranked else ())


def with_ranks(answer: Table, per: tuple[str, ...]) -> Table:
    ranks = [rank for size in Counter[Group](groups_of(answer, per)).values() for rank in range(1, size + 1)]
    return answer.beside(Table.from_columns({"_rank": np.array(ranks, np.int64)}))
