"""Conditions in the core's terms, and the choice of which of a query's conditions to index."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from sortedcontainers import SortedList

from thsub_engine._core.store.conditions import Conditions
from thsub_engine._core.store.derived import CodeColumn, RangeColumn
from thsub_engine._core.store.lists import NumberListColumn
from thsub_engine._core.store.places import DistanceFrom
from thsub_engine.queries.conditions import Range


class Term(Protocol):
    """A condition on derived columns. Equal terms take the same rows."""

    def add_to(self, conditions: Conditions) -> None: ...


class RangeTerm(NamedTuple):
    column: RangeColumn
    bounds: Range
    width: int  # of the floats, in bits, to which the bounds are rounded
    negated: bool

    def add_to(self, conditions: Conditions) -> None:
        conditions.add_range(self.column, self.bounds, self.width, self.negated)


class ListRangeTerm(NamedTuple):
    column: NumberListColumn
    bounds: Range
    negated: bool

    def add_to(self, conditions: Conditions) -> None:
        conditions.add_list_range(self.column, self.bounds, self.negated)


class ValuesTerm(NamedTuple):
    column: CodeColumn  # a `CodeListColumn` if cells may be lists
    codes: frozenset[int]
    size: int  # how many values the query listed; one may have several codes
    negated: bool

    def add_to(self, conditions: Conditions) -> None:
        conditions.add_values(self.column, self.codes, self.negated)


class DistanceRangeTerm(NamedTuple):
    distance: DistanceFrom
    low: float  # both ends are in the range
    high: float
    negated: bool

    def add_to(self, conditions: Conditions) -> None:
        self.distance.add_range(conditions, self.low, self.high, self.negated)


class DistanceValuesTerm(NamedTuple):
    distance: DistanceFrom
    values: frozenset[object]
    negated: bool

    def add_to(self, conditions: Conditions) -> None:
        self.distance.add_values(conditions, self.values, self.negated)


class NegationTerm(NamedTuple):
    """Holds unless all of these terms do."""

    terms: tuple[Term, ...]

    def add_to(self, conditions: Conditions) -> None:
        conditions.add_negation(compiled(self.terms))


def compiled(terms: Iterable[Term]) -> Conditions:
    conditions = Conditions()
    for term in terms:
        term.add_to(conditions)
    return conditions


def _ends(bounds: Range) -> tuple[float, float]:
    low, high = bounds.exact_low, bounds.exact_high
    return -math.inf if low is None else low, math.inf if high is None else high


class Selectivity:
    """Estimates the share of rows that a condition takes, before any row has come.

    Rows tend to lie where queries look, so the estimate is the share of the other conditions on its column that it
    overlaps. Only queries with a choice of conditions are counted.
    """

    VALUE_PRIOR = 0.1  # the share of one value, and of a range, on a column that no other query tests
    RANGE_PRIOR = 0.5

    def __init__(self) -> None:
        self._ends: dict[RangeColumn, tuple[SortedList[float], SortedList[float]]] = {}
        self._uses: Counter[tuple[CodeColumn, int | None]] = Counter()  # None stands for the column as a whole

    def enter(self, terms: Sequence[Term]) -> list[Term]:
        """Count a query's conditions, and return them with the most selective first."""
        if len(terms) < 2:
            return list(terms)
        ordered = sorted(terms, key=self._share)
        for term in terms:
            if isinstance(term, ValuesTerm):
                self._uses.update((term.column, code) for code in (None, *term.codes))
                continue
            if not isinstance(term, RangeTerm):
                continue
            if term.column not in self._ends:
                self._ends[term.column] = SortedList(), SortedList()
            for known, end in zip(self._ends[term.column], _ends(term.bounds), strict=True):
                known.add(end)
        return ordered

    def leave(self, terms: Sequence[Term]) -> None:
        for term in terms if len(terms) > 1 else ():
            if isinstance(term, ValuesTerm):
                _count_down(self._uses, [(term.column, code) for code in (None, *term.codes)])
                continue
            if not isinstance(term, RangeTerm):
                continue
            for known, end in zip(self._ends[term.column], _ends(term.bounds), strict=True):
                known.remove(end)
            if not self._ends[term.column][0]:
                del self._ends[term.column]

    def _share(self, term: Term) -> float:
        if isinstance(term, ValuesTerm):
            overlaps, count = sum(self._uses[term.column, code] for code in term.codes), self._uses[term.column, None]
            share = (overlaps + self.VALUE_PRIOR * term.size) / (count + 1)
            return math.inf if term.negated else min(share, 1.0)  # the router cannot index a negated set
        if not isinstance(term, RangeTerm):
            return math.inf
        share = self.RANGE_PRIOR
        if term.column in self._ends:
            (lows, highs), (low, high) = self._ends[term.column], _ends(term.bounds)
            share = (lows.bisect_right(high) - highs.bisect_left(low) + share) / (len(lows) + 1)
        return max(1 - share, self.RANGE_PRIOR) if term.negated else share


class SetCounter:
    """Decides which top-k queries are routed by a set of values, and so get an operator of their own.

    A shared operator tests each row against a fixed share of its queries with sets, which is slow for thousands. A
    routed row costs only the sets that list its value, but each of their operators stores it. So routing pays when
    sets are many and their values rare: it gains 8 times on 10,000 sets of 3 among 20,000 values.
    """

    MANY = 256  # queries with sets
    RARE = 32  # the most sets that list a rare value

    def __init__(self) -> None:
        self._sets = 0
        self._holders: Counter[tuple[CodeColumn, int]] = Counter()

    def enter(self, term: ValuesTerm) -> bool:
        """Count a query's set, and say whether to route by it."""
        values = [(term.column, code) for code in term.codes]
        self._sets += 1
        self._holders.update(values)
        return self._sets > self.MANY and all(self._holders[value] <= self.RARE for value in values)

    def leave(self, term: ValuesTerm) -> None:
        self._sets -= 1
        _count_down(self._holders, [(term.column, code) for code in term.codes])


def _count_down(counts: Counter[Any], keys: Iterable[Any]) -> None:
    for key in keys:
        counts[key] -= 1
        if counts[key] <= 0:
            del counts[key]
