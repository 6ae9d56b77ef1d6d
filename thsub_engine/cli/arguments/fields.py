"""Chooses the fields to read: how each column that a query names is converted, and what the engine calls it."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, Final

from thsub_engine._core.errors import short_repr
from thsub_engine.cli.arguments.syntax import OrderClause, WhereClause
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import ParsedDate, to_datetime64
from thsub_engine.cli.reading.settings import FieldKind, InputField
from thsub_engine.queries.distances import BaseDistance, Operand

NUMBERS: Final = (FieldKind.NUMBER, FieldKind.NUMERIC_TIME)
NUMBERS_OR_DATES: Final = (*NUMBERS, FieldKind.DATE, FieldKind.RANKED)


class FieldPlanner:
    """Collects the fields to read. A column reaches the engine under its own name, converted for its first use.

    A second condition on a column gets a copy of it. So does any use that needs the cells converted in another way.
    """

    def __init__(self) -> None:
        self.by_name: dict[str, InputField] = {}

    def add(self, column: str, kind: FieldKind, role: str | None = None, *, takes_lists: bool = False) -> None:
        _check_name(column)
        known = self.by_name.setdefault(column, InputField(column, column, kind, role, takes_lists=True))
        self.by_name[column] = replace(known, role=known.role or role, takes_lists=known.takes_lists and takes_lists)
        self.settle(column, kind)

    def settle(self, name: str, kind: FieldKind) -> FieldKind:
        """If a field may hold numbers or dates, let a use that needs one of those decide. Returns its kind."""
        if self.by_name[name].kind is FieldKind.RANKED and kind in (FieldKind.NUMBER, FieldKind.DATE):
            self.by_name[name] = replace(self.by_name[name], kind=kind)
        return self.by_name[name].kind

    def add_coordinates(self, distance: BaseDistance) -> None:
        for column in distance.columns:
            if self.converted(column, FieldKind.NUMBER) != column:
                raise UsageError(f"{short_repr(column)} is a coordinate, so it cannot also be text or a date")

    def converted(self, column: str, kind: FieldKind, role: str | None = None) -> str:
        """Name a field with one value of this kind in each cell."""
        own = self.by_name.get(column)
        suits = {FieldKind.NUMBER: (*NUMBERS, FieldKind.RANKED), FieldKind.RANKED: NUMBERS_OR_DATES}.get(kind, [kind])
        if own and own.kind not in suits:
            return self.copy(column, kind, role=role)
        self.add(column, kind, role)
        return column

    def grouped(self, column: str, kind: FieldKind) -> str:
        """Name the field to group by."""
        own = self.by_name.get(column)
        if own and not (own.kind is kind and own.takes_lists):
            return self.copy(column, kind, takes_lists=True)
        self.add(column, kind, takes_lists=True)
        return column

    def ordered(self, clause: OrderClause) -> Operand:
        """Name the field to order by. A key is text, but its copy orders 9 before 10."""
        column, kind = clause.column, FieldKind.TEXT if clause.as_text else FieldKind.ORDERED
        if column == "_seq" or not isinstance(column, str):
            return column
        self.add(column, kind)
        own = self.by_name[column].kind
        return column if own is kind or (own.is_converted and kind.is_converted) else self.copy(column, kind)

    def where(self, conditions: Sequence[WhereClause]) -> dict[Operand, Any]:
        where: dict[Operand, Any] = {}
        for column, test in conditions:
            if isinstance(column, str):
                kind, zoned = kind_of(column, test)
                name = self._field_for(column.strip(), kind, where)
                self.expect_zone(name, zoned)
                self.by_name[name] = replace(self.by_name[name], is_tested=True)
                where[name] = for_engine(test)
            else:
                self.add_coordinates(column)
                add_test(where, column, test)
        return where

    def expect_zone(self, name: str, zoned: bool | None) -> None:
        """Note that a field is compared with dates that have a zone, or have none. None is for other values."""
        field = self.by_name[name]
        if None not in (zoned, field.zoned) and zoned != field.zoned:
            raise UsageError(f"the conditions on {short_repr(field.column)} mix times with and without a zone")
        self.by_name[name] = replace(field, zoned=field.zoned if zoned is None else zoned)

    def copy(
        self,
        column: str,
        kind: FieldKind,
        taken: Container[Operand] = (),
        role: str | None = None,
        *,
        takes_lists: bool = False,
    ) -> str:
        """Name another field of a column, which is not among those `taken`."""
        _check_name(column)
        copy = f"{column} ({kind.name.lower()}) "  # a name from a user cannot end in a space, so none clashes
        while copy in taken:
            copy += " "
        known = self.by_name.setdefault(copy, InputField(copy, column, kind, role, takes_lists=True))
        self.by_name[copy] = replace(known, takes_lists=known.takes_lists and takes_lists)
        return copy

    def _field_for(self, column: str, kind: FieldKind, taken: Container[Operand]) -> str:
        if kind not in (FieldKind.LOOSE_NUMBER, FieldKind.COUNTED):
            self.add(column, kind, takes_lists=True)
        elif column in self.by_name and kind is FieldKind.LOOSE_NUMBER:
            self.add(column, FieldKind.NUMBER, takes_lists=True)
        own = self.by_name.get(column)
        if own and own.kind in NUMBERS and kind in (FieldKind.NUMBER, FieldKind.LOOSE_NUMBER):
            kind = own.kind
        if own and own.kind is kind and column not in taken:
            return column
        return self.copy(column, kind, taken, takes_lists=True)


def _check_name(column: str) -> None:
    if not column or column != column.strip():
        raise UsageError(f"{short_repr(column)} cannot be a column's name, which has no spaces at its ends")


def kind_of(column: str, test: Any) -> tuple[FieldKind, bool | None]:
    """Choose how cells are converted for a condition, and say whether its dates have zones."""
    values = [value for part in _simple_tests(test) for value in _values(part)]
    # The sort of a value is "text", None for a number, or for a date whether it has a zone.
    sorts = {
        value.zoned if isinstance(value, ParsedDate) else "text" if isinstance(value, str) else None
        for value in values
        if value is not None
    }
    if len(sorts) > 1:
        raise UsageError(f"a condition on {short_repr(column)} mixes text, numbers, or times with and without a zone")
    if values and not sorts:
        return FieldKind.COUNTED, None
    if (sort := sorts.pop() if sorts else None) is not None:
        return (FieldKind.TEXT, None) if sort == "text" else (FieldKind.DATE, bool(sort))
    only_equality = all(isinstance(part, list) for part in _simple_tests(test))
    is_loose = only_equality and math.inf not in values and -math.inf not in values
    return FieldKind.LOOSE_NUMBER if is_loose else FieldKind.NUMBER, None


def _simple_tests(test: Any) -> Iterator[Any]:
    """Yield each list of values, and each range, within a test."""
    if isinstance(test, dict) and test.keys() & {"not", "all"}:
        for part in test["all"] if "all" in test else [test["not"]]:
            yield from _simple_tests(part)
    else:
        yield test


def _values(test: Any) -> list[Any]:
    return test if isinstance(test, list) else [test[end] for end in ("low", "high") if end in test]


def add_test(where: dict[Operand, Any], operand: Operand, test: Any) -> None:
    """Add a condition to those that an operand has."""
    where[operand] = {"all": [*where.get(operand, {"all": []})["all"], for_engine(test)]}


def for_engine(test: Any) -> Any:
    if isinstance(test, ParsedDate):
        return to_datetime64(test.nanoseconds)
    if isinstance(test, dict):
        return {name: for_engine(item) for name, item in test.items()}
    return [for_engine(item) for item in test] if isinstance(test, list) else test
