"""Chooses which of a top-k query's conditions set its operator apart, and which the operator tests for it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from thsub_engine._core.store.derived import CodeColumn
from thsub_engine._core.store.lists import CodeListColumn
from thsub_engine.planning.terms import RangeTerm, Term, ValuesTerm

MOST_SHAPES = 16  # among queries that rank alike; a row may go to one operator of each
LEAST_VALUES = 8  # of a column by which a query is routed once the shapes are used up
MANY_SETS = 256
RARE = 32  # the most sets that list a rare value


class Sharing(NamedTuple):
    """Queries that rank alike share an operator if they agree in `routed`, and in the columns of `ranges`."""

    routed: list[ValuesTerm]
    ranges: list[RangeTerm]  # those by which the operator's trees prune
    ranking: Hashable
    shape: Hashable  # the columns of the first two, or None if it is not counted
    counted_set: ValuesTerm | None


class SharingChooser:
    """Keeps the counts by which it chooses. Any choice gives the same answers.

    An operator with fewer rows finds a new query's answer sooner, but each operator stores the rows that reach it. So
    a single value is routed, unless it is True or False; and so is a set, if sets are many and its values rare. That
    suits only so many *shapes*, or sets of columns: with a shape for each query, a row would visit every query.
    """

    def __init__(self) -> None:
        self._shapes: dict[Hashable, Counter[Hashable]] = {}
        self._sets = 0
        self._holders: Counter[tuple[CodeColumn, int]] = Counter()

    def enter(self, ranking: Hashable, terms: Sequence[Term]) -> Sharing:
        """Choose for a query, and count it until `leave`. `ranking` stands for all that decides its order."""
        sets = [term for term in terms if isinstance(term, ValuesTerm) and not term.negated]
        routed = _single_values(sets)
        smallest = min((term for term in sets if term.size > 1), key=lambda term: term.size, default=None)
        if smallest and self._is_rare(smallest):
            routed.append(smallest)
        ranges = [term for term in terms if isinstance(term, RangeTerm) and not term.negated]
        shape = len(routed), *[term.column for term in routed], *[term.column for term in ranges]
        shapes = self._shapes.get(ranking) or self._shapes.setdefault(ranking, Counter())
        if shape in shapes or len(shapes) < MOST_SHAPES:
            shapes[shape] += 1
            return Sharing(routed, ranges, ranking, shape, smallest)
        varied = [term for term in routed if len(term.column.dictionary) >= LEAST_VALUES]
        return Sharing(sorted(varied, key=lambda term: len(term.column.dictionary))[-1:], [], ranking, None, smallest)

    def leave(self, sharing: Sharing) -> None:
        if (term := sharing.counted_set) is not None:
            self._sets -= 1
            _count_down(self._holders, [(term.column, code) for code in term.codes])
        if sharing.shape is not None:
            _count_down(self._shapes[sharing.ranking], [sharing.shape])
            if not self._shapes[sharing.ranking]:
                del self._shapes[sharing.ranking]

    def _is_rare(self, term: ValuesTerm) -> bool:
        values = [(term.column, code) for code in term.codes]
        self._sets += 1
        self._holders.update(values)
        return self._sets > MANY_SETS and all(self._holders[value] <= RARE for value in values)


def _single_values(sets: list[ValuesTerm]) -> list[ValuesTerm]:
    """The single values to route by. Of those in lists, only the last to be seen: a row has many pairs of elements."""
    singles = [term for term in sets if term.size == 1 and not term.is_flag]
    elements = [term for term in singles if isinstance(term.column, CodeListColumn)]
    if len(elements) < 2:
        return singles
    return [*(term for term in singles if term not in elements), max(elements, key=lambda term: max(term.codes))]


def _count_down(counts: Counter[Any], keys: Iterable[Any]) -> None:
    for key in keys:
        counts[key] -= 1
        if counts[key] <= 0:
            del counts[key]
