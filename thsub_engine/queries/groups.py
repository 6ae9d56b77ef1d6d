"""`over=`: a `GroupBy` and its aggregates, which turn a stream's rows into one row for each group."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from thsub_engine._core.errors import LimitError, QueryError, did_you_mean, short_repr
from thsub_engine._core.limits import MAX_RANKED_COLUMNS, OUTPUT_NAMES
from thsub_engine.queries import json_form
from thsub_engine.queries.arguments import FrozenMap, Names, Where, checked_where, column_names
from thsub_engine.queries.conditions import plain_text
from thsub_engine.queries.distances import Operand, columns_of

_set = object.__setattr__  # a frozen dataclass refuses plain assignment


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Aggregate:
    """The base of all aggregates. Each leaves out missing values."""

    type_name: ClassVar[str]  # its "type" in JSON
    needs_numbers: ClassVar[bool] = True  # or, for `Min` and `Max`, times
    column: str | None

    def __init__(self, column: str) -> None:
        if not isinstance(column, str):
            raise QueryError(f"{type(self).__name__}({short_repr(column)}): give one column's name")
        _check_not_reserved(column, type(self).__name__)
        _set(self, "column", plain_text(column))

    def to_dict(self) -> dict[str, str]:
        """Return the JSON form."""
        return {"type": self.type_name} | ({} if self.column is None else {"column": self.column})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.column is None else repr(self.column)})"


class Count(Aggregate):
    """How many rows the group has or, given a column, how many values."""

    __slots__ = ()
    type_name = "count"
    needs_numbers = False

    def __init__(self, column: str | None = None) -> None:
        if column is None:
            _set(self, "column", None)
        else:
            super().__init__(column)


class CountDistinct(Aggregate):
    """How many distinct values the group has in a column."""

    __slots__ = ()
    type_name = "count_distinct"
    needs_numbers = False


class Sum(Aggregate):
    """The sum of a column: exact for integers, and otherwise what `math.fsum` gives."""

    __slots__ = ()
    type_name = "sum"


class Mean(Aggregate):
    """The `Sum` of a column as a float, over its `Count`."""

    __slots__ = ()
    type_name = "mean"


class Min(Aggregate):
    """The least number, date-time or duration in a column."""

    __slots__ = ()
    type_name = "min"


class Max(Aggregate):
    """The greatest number, date-time or duration in a column."""

    __slots__ = ()
    type_name = "max"


class PartialSum(Aggregate):
    """For clusters: the exact state of a `Sum` or `Mean` over some of a group's rows, as bytes."""

    __slots__ = ()
    type_name = "partial_sum"


class MergedSum(Aggregate):
    """For clusters: the `Sum` of all the rows behind a column of `PartialSum`s."""

    __slots__ = ()
    type_name = "merged_sum"
    needs_numbers = False


class MergedMean(MergedSum):
    """For clusters: the `Mean` of all the rows behind a column of `PartialSum`s."""

    __slots__ = ()
    type_name = "merged_mean"


AGGREGATES: dict[str, type[Aggregate]] = {
    kind.type_name: kind for kind in (Count, CountDistinct, Sum, Mean, Min, Max, PartialSum, MergedSum, MergedMean)
}


@dataclass(frozen=True, slots=True, init=False, repr=False)
class GroupBy:
    """One row for each group that has rows: its `by` columns, and then the aggregates. Give it to a query as `over=`.

    `where` chooses the stream's rows. A list in `by` puts its row in the group of each distinct element.

    >>> GroupBy(["origin", "dest"], n=Count(), delay=Mean("dep_delay")).columns
    ('origin', 'dest', 'n', 'delay')
    """

    by: tuple[str, ...]
    where: Mapping[Operand, Any]
    aggregates: Mapping[str, Aggregate]

    def __init__(self, /, by: Names, *, where: Where = None, **aggregates: Aggregate) -> None:
        names = column_names(by, "GroupBy: by")
        if not names:
            raise QueryError(f"GroupBy: by={short_repr(by)}; name the column or columns to group by")
        if max(len(names), len(aggregates)) > MAX_RANKED_COLUMNS:
            raise LimitError(f"GroupBy takes at most {MAX_RANKED_COLUMNS} columns in by, and as many aggregates")
        for name in (*names, *aggregates):
            _check_not_reserved(name, "GroupBy")
        for name, aggregate in aggregates.items():
            if not isinstance(aggregate, Aggregate):
                advice = 'give an aggregate, such as Count() or Sum("price")'
                raise QueryError(f"GroupBy: {short_repr(name)} is {short_repr(aggregate)}; {advice}")
            if name in names:
                raise QueryError(f"GroupBy: the aggregate {short_repr(name)} is named like a column in by; rename it")
        _set(self, "by", names)
        _set(self, "where", checked_where(where, "GroupBy"))
        _set(self, "aggregates", FrozenMap((plain_text(name), aggregate) for name, aggregate in aggregates.items()))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the groups' rows."""
        return (*self.by, *self.aggregates)

    @property
    def named(self) -> tuple[str, ...]:
        """The stream's columns that it groups by, aggregates or tests."""
        aggregated = [aggregate.column for aggregate in self.aggregates.values() if aggregate.column is not None]
        return columns_of((*self.by, *aggregated, *self.where))

    @property
    def expanded(self) -> tuple[str, ...]:
        """The columns of `by` in which a list stands for its elements."""
        return self.by

    def check_has(self, names: Iterable[str], label: str) -> None:
        """Raise unless the groups' rows have these columns, which the query called `label` names."""
        for name in names:
            if name not in self.columns:
                advice = "; name one of those, or test the stream's rows in the GroupBy's own where="
                has = f"the groups' rows have only {short_repr(list(self.columns))}"
                raise QueryError(f"{label} names the column {short_repr(name)}, and {has}{advice}")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, which `from_dict` reads."""
        form = json_form.encode_arguments({"by": self.by} | ({"where": self.where} if self.where else {}))
        return form | {"aggregates": {name: aggregate.to_dict() for name, aggregate in self.aggregates.items()}}

    @classmethod
    def from_dict(cls, form: Mapping[str, Any]) -> Self:
        """Make a `GroupBy` from its JSON form."""
        _check_keys(form, ("by", "where", "aggregates"), "over")
        forms = form.get("aggregates", {})
        if not isinstance(forms, Mapping) or not all(isinstance(n, str) and n not in ("by", "where") for n in forms):
            raise QueryError(f"over: aggregates is {short_repr(forms)}; give an object, with no name 'by' or 'where'")
        aggregates = {name: _aggregate_from_dict(own) for name, own in forms.items()}
        where = json_form.decode_arguments({"where": form.get("where")})["where"]
        return cls(form.get("by"), where=where, **aggregates)

    def __repr__(self) -> str:
        keywords = ({"where": self.where} if self.where else {}) | dict(self.aggregates)
        return f"GroupBy({', '.join([repr(self.by), *(f'{name}={value!r}' for name, value in keywords.items())])})"


def _check_not_reserved(name: str, label: str) -> None:
    if name in OUTPUT_NAMES:
        raise QueryError(f"{label}: {name!r} is a name that the output uses; choose another")


def _check_keys(form: object, allowed: tuple[str, ...], label: str) -> None:
    if not isinstance(form, Mapping):
        raise QueryError(f"{label} is {short_repr(form)}; give an object with {', '.join(map(repr, allowed))}")
    for key in form:
        if key not in allowed:
            raise QueryError(f"{label} has no {short_repr(key)}{did_you_mean(key, allowed)}")


def _aggregate_from_dict(form: Any) -> Aggregate:
    _check_keys(form, ("type", "column"), "an aggregate")
    name = form.get("type")
    if not isinstance(name, str) or name not in AGGREGATES:
        raise QueryError(f"an aggregate needs a known 'type', not {short_repr(name)}{did_you_mean(name, AGGREGATES)}")
    return AGGREGATES[name](form.get("column"))
