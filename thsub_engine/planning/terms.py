"""Conditions in the core's terms, and which of a query's conditions to index."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sortedcontainers import SortedList

from thsub_engine._core.store.conditions import Conditions
from thsub_engine._core.store.derived import CodeColumn, RangeColumn
from thsub_engine.queries.conditions import Range


class RangeTerm(NamedTuple):
    column: RangeColumn
    bounds: Range
    negated: bool


class ValuesTerm(NamedTuple):
    column: CodeColumn
    codes: frozenset[int]
    negated: bool


Term = RangeTerm | ValuesTerm


def compiled(terms: Iterable[Term]) -> Conditions:
    conditions = Conditions()
    for term in terms:
        if isinstance(term, ValuesTerm):
            conditions.add_values(term.column, term.codes, term.negated)
        else:
            bounds = term.bounds
            low_open, high_open = bounds.closed in ("right", "neither"), bounds.closed in ("left", "neither")
            conditions.add_range(term.column, bounds.low, bounds.high, low_open, high_open, term.negated)
    return conditions


def _ends(bounds: Range) -> tuple[float, float]:
    low, high = bounds.exact_low, bounds.exact_high
    return -math.inf if low is None else low, math.inf if high is None else high


class Selectivity:
    """Guesses the share of rows that a condition takes, before any row has come.

    Rows tend to lie where queries look, so the guess is the share of the other conditions on its column that it
    overlaps. Only queries with a choice of conditions are counted.
    """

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
            for known, end in zip(self._ends[term.column], _ends(term.bounds), strict=True):
                known.remove(end)
            if not self._ends[term.column][0]:
                del self._ends[term.column]

    def _share(self, term: Term) -> float:
        if isinstance(term, ValuesTerm):
            overlaps, count = sum(self._uses[term.column, code] for code in term.codes), self._uses[term.column, None]
            share = (overlaps + 0.1 * len(term.codes)) / (count + 1)
            return 2.0 if term.negated else min(share, 1.0)  # the router cannot index a negated set
        lows, highs = self._ends.get(term.column) or (None, None)
        low, high = _ends(term.bounds)
        share = (lows.bisect_right(high) - highs.bisect_left(low) + 0.5) / (len(lows) + 1) if lows and highs else 0.5
        return max(1 - share, 0.5) if term.negated else share


class SetCensus:
    """Decides which top-k queries are routed by a set of values, and so get an operator of their own.

    A shared operator tries a row against a fixed share of its queries with sets, which is slow for thousands. Routing
    costs a row only the sets that hold its value, but each of those keeps it. So it is for sets of rare values.
    """

    CROWD = 256  # queries with sets
    RARE = 32  # sets that may hold a value

    def __init__(self) -> None:
        self._sets = 0
        self._holders: Counter[tuple[CodeColumn, int]] = Counter()

    def enter(self, term: ValuesTerm) -> bool:
        """Count a query's set, and say whether to route by it."""
        values = [(term.column, code) for code in term.codes]
        self._sets += 1
        self._holders.update(values)
        return self._sets > self.CROWD and all(self._holders[value] <= self.RARE for value in values)

    def leave(self, term: ValuesTerm) -> None:
        self._sets -= 1
        _count_down(self._holders, [(term.column, code) for code in term.codes])


def _count_down(counts: Counter[Any], keys: Iterable[Any]) -> None:
    for key in keys:
        counts[key] -= 1
        if counts[key] <= 0:
            del counts[key]
