"""Conditions in the core's terms."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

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
    is_flag: bool = False  # its one value is True or False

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


def cheapest_first(terms: Iterable[Term]) -> list[Term]:
    """Put sets before ranges, which tend to take more rows, and those before the tests that cost more."""
    return sorted(terms, key=lambda term: (not isinstance(term, ValuesTerm), not isinstance(term, RangeTerm)))
