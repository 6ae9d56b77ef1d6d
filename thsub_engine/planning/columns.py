"""Derives the columns that queries read, shares them, and drops each when its last query leaves."""

from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from thsub_engine._core.errors import short_repr
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.store.conditions import rounded_number
from thsub_engine._core.store.derived import (
    CodeColumn,
    Derived,
    MixedValueColumn,
    NumberColumn,
    PairColumn,
    Pins,
    Precision,
    RangeColumn,
    RankColumn,
    ValueColumn,
    narrow_key,
)
from thsub_engine._core.store.lists import CodeListColumn, NumberListColumn
from thsub_engine._core.store.order_column import OrderColumn, SeqColumn
from thsub_engine._core.store.places import CoordinateCheck, DistanceFrom, PlaceColumn, closed_ends
from thsub_engine._core.table import scalars
from thsub_engine.planning.sharing import Sharing, SharingChooser
from thsub_engine.planning.terms import (
    DistanceRangeTerm,
    DistanceValuesTerm,
    ListRangeTerm,
    NegationTerm,
    RangeTerm,
    Term,
    ValuesTerm,
)
from thsub_engine.queries.conditions import Not, Range, is_negated_all, parts, unwrapped
from thsub_engine.queries.distances import BaseDistance, Operand, sorted_operands
from thsub_engine.queries.kinds import Query, TopK
from thsub_engine.queries.order import Desc, column_of

Source = NumberColumn | DistanceFrom  # where an operand's values come from
Order = list[tuple[Source, bool]]  # what decides between equal scores, and whether each descends
MIXED = 0  # as the width of a column's numbers
WIDTHS = {scalars.FLOAT32S: 32, scalars.FLOAT16S: 16}
LISTS = scalars.UNHASHABLES | scalars.TUPLES
NARROW = scalars.FLOAT32S | scalars.FLOAT16S


def _width(families: int) -> int:
    """The width in bits that all of a column's numbers have had, or MIXED."""
    numbers = families & scalars.NUMBERS
    return WIDTHS.get(numbers, MIXED) if numbers & NARROW else 64


def retyped(old: Mapping[str, int], new: Mapping[str, int]) -> tuple[set[str], set[str]]:
    """The columns that must be tested in another way when their families change, and those that must be ranked so."""
    tested, ranked = set(), set()
    for name, _ in old.items() ^ new.items():
        before, after = old.get(name, 0), new.get(name, 0)
        if _width(before) != _width(after) or bool(before & LISTS) != bool(after & LISTS):
            tested.add(name)
        if (before ^ after) & scalars.BEGAN_WITH_TEXT:
            ranked.add(name)
    return tested, ranked


class SharedColumns:
    """The derived columns of one pipeline, each with a count of its users."""

    def __init__(self, pipeline: Pipeline, queries: Mapping[str, Query], judges_rows: bool) -> None:
        self.store = pipeline.store
        self.queries = queries
        self.judges_rows = judges_rows
        self.checks_held_rows = True
        self.families = self.store.families  # those that the plans were made for
        self.chooser = SharingChooser()
        self.by_key: dict[Hashable, Derived] = {(ValueColumn, c.name): c for c in pipeline.key_columns}
        self.keys = {column: key for key, column in self.by_key.items()}
        self.users = dict.fromkeys(self.keys, 1)  # the pipeline uses its key's columns

    def derive(self, key: tuple[Any, ...]) -> Derived:
        """Make the column `key[0](*key[1:])`, with no users yet."""
        kind, *arguments = key
        if issubclass(kind, RankColumn | CoordinateCheck) and self.judges_rows:
            arguments.append(partial(_ranker, self.queries, key))
        column: Derived = self.store.derive(kind(*arguments), self.checks_held_rows)
        self.by_key[key], self.keys[column], self.users[column] = column, key, 0
        return column

    def release(self, column: Derived) -> None:
        self.users[column] -= 1
        if not self.users[column]:
            del self.users[column], self.by_key[self.keys.pop(column)]
            self.store.forget(column)


def _rank_key(query: Query, name: Operand) -> tuple[Any, ...]:
    """The kind and arguments of one of a query's ranked columns. A score of one column orders by its exact value."""
    is_lone = isinstance(query, TopK) and len(query.weights) == 1
    return (OrderColumn, name, False) if is_lone else (RankColumn, name, query.precision)


def _check_keys(distance: BaseDistance) -> list[tuple[Any, ...]]:
    """The kind and arguments of the check on each of a distance's columns."""
    roles = ["latitude", "longitude"] if distance.is_geo else ["coordinate"] * len(distance.columns)
    return [(CoordinateCheck, name, role) for name, role in zip(distance.columns, roles, strict=True)]


def _ranker(queries: Mapping[str, Query], key: tuple[Any, ...]) -> str:
    """Name a query for whose sake this column refuses a value."""
    for name, query in queries.items():
        keys = [(OrderColumn, column, True) for column in query.ordered]
        keys += [_rank_key(query, column) for column in query.ranked]
        if query.over is None and (key in keys or any(key in _check_keys(own) for own in query.distances)):
            return f"query {short_repr(name)}"
    return "the query"


class ColumnLease:
    """One query's hold on derived columns and dictionary codes, until `release`."""

    __slots__ = ("_columns", "_distances", "_pins", "_shared", "_sharing")

    def __init__(self, shared: SharedColumns) -> None:
        self._shared = shared
        self._columns: list[Derived] = []
        self._pins: list[Pins] = []
        self._sharing: Sharing | None = None
        self._distances: tuple[DistanceFrom, ...] = ()

    @property
    def shared(self) -> SharedColumns:
        return self._shared

    @property
    def pruning_ranges(self) -> list[RangeTerm]:
        """The ranges by which a top-k query's operator prunes."""
        return self._sharing.ranges if self._sharing else []

    def release(self) -> None:
        if self._sharing:
            self._shared.chooser.leave(self._sharing)
        for pins in self._pins:
            pins.release()
        for column in reversed(self._columns):  # a pair goes before its parts
            self._shared.release(column)

    def ranked(self, query: Query) -> list[Source]:
        """Use the query's ranked columns and distances."""
        return [self._ranked(query, name) if isinstance(name, str) else self.distance(name) for name in query.ranked]

    def _ranked(self, query: Query, name: str) -> Any:
        """A column that began with text ranks no row, so the query reports none."""
        is_text = self._shared.judges_rows and self._shared.families.get(name, 0) & scalars.BEGAN_WITH_TEXT
        return self.use(*((RankColumn, name, Precision.IGNORED) if is_text else _rank_key(query, name)))

    def distance(self, distance: BaseDistance) -> DistanceFrom:
        """Use the places from which a distance is measured, and refuse the rows whose coordinates are not valid."""
        for own in self._distances:
            if own.name == distance:
                return own
        for key in _check_keys(distance) if self._shared.judges_rows else ():
            self.use(*key)
        coordinates = [self.use(RangeColumn, name, scalars.NUMBERS, False) for name in distance.columns]
        self._distances += (DistanceFrom(self.use(PlaceColumn, distance.is_geo, *coordinates), distance),)
        return self._distances[-1]

    def order(self, query: Query, ranked: list[Source]) -> Order:
        """Use the columns that decide between a top-k's equal scores: a score's one column, and then `order_by`.

        Over groups, the `by` columns follow in any kind of query.
        """
        ties = [] if query.over is None else [(self.use(OrderColumn, name, True), False) for name in query.over.by]
        if not isinstance(query, TopK):
            return ties
        order: Order = []
        if len(ranked) == 1 and isinstance(ranked[0], OrderColumn | DistanceFrom):
            order.append((ranked[0], query.weights[ranked[0].name] > 0))
        for term in query.order_by:
            name = column_of(term)
            if name == "_seq" and ties:
                order += [(column, isinstance(term, Desc)) for column, _ in ties]
                continue
            key = (SeqColumn, self._shared.store) if name == "_seq" else (OrderColumn, name, True)
            source = self.use(*key) if isinstance(name, str) else self.distance(name)
            order.append((source, isinstance(term, Desc)))
        return order + ties

    def grouping(self, names: Iterable[str]) -> CodeColumn | None:
        """The column with a code for each combination of these columns' values."""
        grouping: CodeColumn | None = None
        for name in sorted(names):
            column = self.use(ValueColumn, name)
            grouping = column if grouping is None else self.use(PairColumn, grouping, column)
        return grouping

    def where(self, where: Mapping[Operand, object]) -> list[Term]:
        """Translate a `where` into terms that must all hold."""
        return [term for operand in sorted_operands(where) for term in self.terms(operand, where[operand])]

    def terms(self, name: Operand, condition: object) -> list[Term]:
        """Translate a condition on a column or distance into terms that must all hold."""
        terms: list[Term] = []
        for part in parts(condition):
            if is_negated_all(part):
                terms += self._term(name, Not(None)), NegationTerm(tuple(self.terms(name, part.condition)))
            else:
                terms.append(self._term(name, part))
        return terms

    def _term(self, name: Operand, condition: object) -> Term:
        test, negated = unwrapped(condition)
        if not isinstance(name, str):
            if isinstance(test, Range):
                return DistanceRangeTerm(self.distance(name), *closed_ends(test), negated)
            return DistanceValuesTerm(self.distance(name), test, negated)
        families = self._shared.families.get(name, 0)
        width = MIXED if families & LISTS else _width(families)  # nothing is known of the elements of lists
        if isinstance(test, Range):
            if families & LISTS:
                return ListRangeTerm(self.use(NumberListColumn, name, test.domain), test, negated)
            width = width if test.domain == scalars.NUMBERS else 64
            return RangeTerm(self.use(RangeColumn, name, test.domain, width == MIXED), test, width or 64, negated)
        if families & LISTS:
            column: ValueColumn = self.use(CodeListColumn, name, True)
        else:
            column = self.use(MixedValueColumn, name, True, False) if width == MIXED else self.use(ValueColumn, name)
        values = [equal for value in test for equal in _equal_values(value, width, bool(families & LISTS))]
        is_flag = len(test) == 1 and type(values[0]) is bool
        return ValuesTerm(column, frozenset(self.codes(column, values)), len(test), negated, is_flag)

    def codes(self, column: CodeColumn, values: Iterable[object]) -> list[int]:
        """Pin the dictionary codes of these values."""
        self._pins.append(Pins(column, values))
        return self._pins[-1].codes

    def sharing(self, ranking: Hashable, terms: list[Term]) -> Sharing:
        """Choose which of a top-k query's conditions set its operator apart."""
        self._sharing = self._shared.chooser.enter(ranking, terms)
        return self._sharing

    def use(self, *key: Any) -> Any:
        """Use the column `key[0](*key[1:])`."""
        column = self._shared.by_key.get(key) or self._shared.derive(key)
        self._shared.users[column] += 1
        self._columns.append(column)
        return column


def _equal_values(value: object, width: int, in_lists: bool) -> list[object]:
    """The values in a column of this width that meet a condition's value.

    A narrow float meets the numbers that round to it. A float and the `Decimal` that is written alike meet each other.
    """
    if type(value) is str or (type(value) is int and width == 64) or not scalars.measure(value)[0] & scalars.NUMBERS:
        return [value]
    if width in WIDTHS.values():
        return [rounded_number(width, value)]
    equal = [value]
    if isinstance(value, float) and not value.is_integer():
        equal.append(Decimal(repr(float(value))))
    elif isinstance(value, Decimal) and not float(value).is_integer() and Decimal(repr(float(value))) == value:
        equal.append(float(value))
    if width == MIXED:
        rounded = {bits: rounded_number(bits, value) for bits in WIDTHS.values()}
        # In a list a narrow float also has the code of its own value, so a whole number needs just one code.
        equal += [narrow_key(bits, own) for bits, own in rounded.items() if not in_lists or own != value]
    return equal
