"""The kinds of query. Each is an immutable value that is checked when it is made."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Literal

from thsub_engine._core.errors import LimitError, QueryError, did_you_mean, short_repr
from thsub_engine._core.limits import MAX_K, MAX_RANKED_COLUMNS
from thsub_engine._core.store.derived import Precision
from thsub_engine.queries import json_form
from thsub_engine.queries.arguments import NOTHING, Operands, Weights, checked_operands, checked_where
from thsub_engine.queries.arguments import FrozenMap as FrozenMap
from thsub_engine.queries.arguments import Names as Names
from thsub_engine.queries.arguments import Where as Where
from thsub_engine.queries.arguments import column_names as column_names
from thsub_engine.queries.conditions import checked_value, plain_text
from thsub_engine.queries.distances import (
    BaseDistance,
    Operand,
    as_float,
    columns_of,
    sorted_operands,
)
from thsub_engine.queries.groups import GroupBy
from thsub_engine.queries.order import Desc, OrderBy, checked_order, column_of
from thsub_engine.queries.spans import Span, checked_span

_set = object.__setattr__  # a frozen dataclass refuses plain assignment


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Query:
    """The base of all queries."""

    type_name: ClassVar[str]  # its "type" in JSON
    is_ranked: ClassVar[bool] = False  # its answer comes best first, with `_rank`
    where: Mapping[Operand, Any]
    per: tuple[str, ...]
    over: GroupBy | None  # if set, it reads these groups' rows in place of the stream's
    span: Span  # if set, it reads only this newest part of the window

    def _set_rows(self, where: Where, per: Names = None, over: GroupBy | None = None, span: Span = None) -> None:
        """Set the arguments that choose its rows. Call it last, since it checks the columns that the others name."""
        label = type(self).__name__
        _set(self, "where", checked_where(where, label))
        _set(self, "per", column_names(per, f"{label}: per"))
        if over is not None and not isinstance(over, GroupBy):
            raise QueryError(f"{label}: over={short_repr(over)}; give a GroupBy")
        _set(self, "over", over)
        _set(self, "span", checked_span(span, label))
        if over is not None:
            over.check_has(self.named, label)

    @property
    def is_scored(self) -> bool:
        """Whether its rows have a `_score`."""
        return self.is_ranked

    @property
    def ranked(self) -> tuple[Operand, ...]:
        """The columns, and then the distances, whose numbers decide the answer."""
        return ()

    @property
    def ordered(self) -> tuple[Operand, ...]:
        """The stream's columns, and the distances, that `order_by` names."""
        return ()

    @property
    def precision(self) -> Precision:
        """How it takes a ranked value that float64 cannot hold."""
        return Precision.EXACT

    @property
    def named(self) -> tuple[str, ...]:
        """Every column that it ranks, orders, tests or groups by, with the coordinates of its distances."""
        return columns_of((*self.ranked, *self.ordered, *self.where, *self.per))

    @property
    def distances(self) -> tuple[BaseDistance, ...]:
        """Every distance that it ranks, orders or tests by."""
        distances = [operand for operand in (*self.ranked, *self.ordered, *self.where) if not isinstance(operand, str)]
        return tuple(dict.fromkeys(distances)) if distances else ()

    @property
    def stream_columns(self) -> tuple[str, ...]:
        """The stream's columns that it reads."""
        return self.named if self.over is None else self.over.named

    def _arguments(self) -> dict[str, Any]:
        """The arguments from which the constructor makes this query again, less those that are empty."""
        own = {field.name: getattr(self, field.name) for field in fields(self)[len(fields(Query)) :]}
        every = {**own, "where": self.where, "per": self.per, "over": self.over or ()}
        given = {name: value for name, value in every.items() if value != () and value is not NOTHING}
        return given if self.span is None else given | {"span": self.span}

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, which `query_from_dict` reads."""
        form = {"type": self.type_name, **json_form.encode_arguments(self._arguments())}
        return form if self.over is None else form | {"over": self.over.to_dict()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _remake, (type(self), self._arguments())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._arguments().items())})"


def _remake(kind: type[Query], arguments: dict[str, Any]) -> Query:
    return kind(**arguments)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Dominance(Query):
    """The base of the queries that compare rows by dominance."""

    k: int
    min: tuple[Operand, ...]
    max: tuple[Operand, ...]

    def __init__(
        self,
        k: int,
        *,
        min: Operands = None,
        max: Operands = None,
        where: Where = None,
        per: Names = None,
        over: GroupBy | None = None,
        span: Span = None,
    ) -> None:
        label = type(self).__name__
        smaller, larger = _min_and_max(min, max, label)
        _set(self, "k", checked_k(k, label))
        _set(self, "min", smaller)
        _set(self, "max", larger)
        _check_ranked(self.ranked, label, "name some in min= or max=")
        self._set_rows(where, per, over, span)

    @property
    def ranked(self) -> tuple[Operand, ...]:
        return sorted_operands(self.min + self.max)

    @property
    def precision(self) -> Precision:
        return Precision.MICROSECONDS


class Skyline(Dominance):
    """The rows that no row dominates: the Pareto front."""

    __slots__ = ()
    type_name = "skyline"

    def __init__(
        self,
        min: Operands = None,
        max: Operands = None,
        *,
        where: Where = None,
        per: Names = None,
        over: GroupBy | None = None,
        span: Span = None,
    ) -> None:
        super().__init__(1, min=min, max=max, where=where, per=per, over=over, span=span)

    def _arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super()._arguments().items() if name != "k"}


class Skyband(Dominance):
    """The rows that fewer than `k` rows dominate."""

    __slots__ = ()
    type_name = "skyband"


class TopKDominating(Dominance):
    """The `k` rows that dominate the most rows."""

    __slots__ = ()
    type_name = "top_k_dominating"
    is_ranked = True


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TopK(Query):
    """The best `k` rows: by a weighted sum, highest first, and then by `order_by`. Either may be left out.

    `min=` or `max=` names one column, with a weight of -1 or 1.
    """

    type_name = "top_k"
    is_ranked = True
    k: int
    weights: Mapping[Operand, float]
    order_by: tuple[Operand | Desc, ...]

    def __init__(
        self,
        k: int,
        weights: Weights = None,
        *,
        min: Operands = None,
        max: Operands = None,
        order_by: OrderBy = None,
        where: Where = None,
        per: Names = None,
        over: GroupBy | None = None,
        span: Span = None,
    ) -> None:
        label = type(self).__name__
        _set(self, "order_by", checked_order(order_by, label))
        nonzero = _checked_weights(_given_weights(weights, min, max, label), label, ", or use min= or max=")
        operands = checked_operands(list(nonzero), f"{label}: weights")
        if weights is not None or nonzero or not self.order_by:
            _check_ranked(operands, label, "name one in min=, max= or order_by=, or give one a weight that is not 0")
        _set(self, "k", checked_k(k, label))
        by_operand = dict(zip(operands, nonzero.values(), strict=True))
        named = [(operand, by_operand[operand]) for operand in sorted_operands(operands)]
        _set(self, "weights", FrozenMap(named) if named else NOTHING)
        self._set_rows(where, per, over, span)

    @property
    def is_scored(self) -> bool:
        return bool(self.weights)

    @property
    def ranked(self) -> tuple[Operand, ...]:
        return tuple(self.weights)

    @property
    def ordered(self) -> tuple[Operand, ...]:
        return tuple(column for term in self.order_by if (column := column_of(term)) != "_seq")

    @property
    def precision(self) -> Precision:
        return Precision.NEAREST  # of the score; the planner adds the exact order of a lone column


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Leaderboard(TopK):
    """A `TopK` that keeps every row in order, for `Engine.rank`, `page` and `around`.

    With `ties="share"`, rows that are equal in score and `order_by` share a rank (1, 1, 3), and the answer is every row
    whose rank is at most `k`.
    """

    type_name = "leaderboard"
    ties: Literal["first", "share"]

    def __init__(
        self,
        k: int,
        weights: Weights = None,
        *,
        min: Operands = None,
        max: Operands = None,
        order_by: OrderBy = None,
        where: Where = None,
        per: Names = None,
        over: GroupBy | None = None,
        span: Span = None,
        ties: Literal["first", "share"] = "first",
    ) -> None:
        if not isinstance(ties, str) or ties not in ("first", "share"):
            raise QueryError(f"Leaderboard: ties={short_repr(ties)}; give 'first' or 'share'")
        _set(self, "ties", plain_text(ties))
        TopK.__init__(self, k, weights, min=min, max=max, order_by=order_by, where=where, per=per, over=over, span=span)

    def _arguments(self) -> dict[str, Any]:
        return {name: value for name, value in TopK._arguments(self).items() if (name, value) != ("ties", "first")}


class Match(Query):
    """The rows that satisfy `where`."""

    __slots__ = ()
    type_name = "match"

    def __init__(self, where: Where = None, *, over: GroupBy | None = None, span: Span = None) -> None:
        self._set_rows(where, over=over, span=span)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class BoundedSum(Query):
    """A weighted sum of column `of` over keys (or, for None, over every row), kept right to `within`."""

    type_name = "bounded_sum"
    weights: Mapping[Any, float] | None
    of: str
    within: float

    def __init__(
        self,
        weights: Mapping[Any, float] | None = None,
        of: str | None = None,
        within: float = 0.0,
        *,
        where: Where = None,
        span: Span = None,
    ) -> None:
        if not isinstance(of, str):
            raise QueryError(f"BoundedSum: of={short_repr(of)}; give the name of the column to add up")
        bound = as_float(within)
        if not bound >= 0:
            raise QueryError(f"BoundedSum: within={short_repr(within)}; give a number that is 0 or more")
        if weights is not None:
            nonzero = _checked_weights(weights, "BoundedSum")
            weights = FrozenMap((checked_value(key, "BoundedSum"), weight) for key, weight in nonzero.items())
            if not weights or None in weights:
                raise QueryError("BoundedSum: give each weight a key, and at least one key a weight that is not 0")
        _set(self, "weights", weights)
        _set(self, "of", plain_text(of))
        _set(self, "within", bound)
        self._set_rows(where, span=span)

    @property
    def ranked(self) -> tuple[str, ...]:
        return (self.of,)


TYPES: dict[str, type[Query]] = {
    kind.type_name: kind for kind in (Skyline, Skyband, TopK, Leaderboard, TopKDominating, Match, BoundedSum)
}


def query_from_dict(form: Mapping[str, Any]) -> Query:
    """Make a query from its JSON form, as `to_dict` gives it."""
    name = form.get("type") if isinstance(form, Mapping) else None
    if not isinstance(name, str) or name not in TYPES:
        raise QueryError(
            f"a query's dictionary needs a known 'type', not {short_repr(name)}{did_you_mean(name, TYPES)}"
        )
    arguments = json_form.decode_arguments({key: value for key, value in form.items() if key != "type"})
    code = TYPES[name].__init__.__code__
    allowed = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    for key in arguments:
        if key not in allowed:
            raise QueryError(f"a {name} query has no {short_repr(key)}{did_you_mean(key, allowed)}")
    if arguments.get("over") is not None:
        arguments["over"] = GroupBy.from_dict(arguments["over"])
    return _remake(TYPES[name], {"k": None, **arguments} if "k" in allowed else arguments)


def checked_count(value: object, label: str, limit: int) -> int:
    """Check that the argument called `label` is a whole number from 1 to `limit`."""
    if not isinstance(value, int | Integral) or isinstance(value, bool) or int(value) < 1:
        raise QueryError(f"{label}={short_repr(value)}; give a whole number that is 1 or more")
    if int(value) > limit:
        raise LimitError(f"{label}={short_repr(value)}, and the limit is {limit:,}")
    return int(value)


def checked_k(k: object, label: str) -> int:
    return checked_count(k, f"{label}: k", MAX_K)


def _min_and_max(smaller: Operands, larger: Operands, label: str) -> tuple[tuple[Operand, ...], tuple[Operand, ...]]:
    low, high = checked_operands(smaller, f"{label}: min"), checked_operands(larger, f"{label}: max")
    if both := set(low).intersection(high):
        raise QueryError(
            f"{label}: column {short_repr(sorted_operands(both)[0])} is in both min and max; keep it in one"
        )
    return low, high


def _given_weights(weights: object, smaller: Operands, larger: Operands, label: str) -> object:
    """Return a top-k's weights, whether they were given as such or as `min=` or `max=`."""
    if weights is not None:
        if smaller is not None or larger is not None:
            raise QueryError(f"{label}: give weights, or min= or max=, but not both")
        return weights
    low, high = _min_and_max(smaller, larger, label)
    signs = dict.fromkeys(low, -1) | dict.fromkeys(high, 1)
    if len(signs) > 1:
        raise QueryError(
            f"{label}: min= or max= names one column, not {len(signs)}; to rank by their sum, give "
            f"weights={short_repr(signs)}, and to rank by each in turn, order_by={short_repr([*low, *map(Desc, high)])}"
        )
    return signs


def _check_ranked(names: tuple[Operand, ...], label: str, advice: str) -> None:
    if not names:
        raise QueryError(f"{label} ranks by no column; {advice}")
    if len(names) > MAX_RANKED_COLUMNS:
        raise LimitError(f"{label} ranks by {len(names)} columns, and the limit is {MAX_RANKED_COLUMNS}")


def _checked_weights(weights: object, label: str, advice: str = "") -> dict[Any, float]:
    """Return the weights as floats, less those that are 0."""
    if not isinstance(weights, Mapping):
        raise QueryError(f"{label}: weights={short_repr(weights)}; give a mapping of names to numbers{advice}")
    checked = {name: as_float(weight) for name, weight in weights.items()}
    for name, weight in checked.items():
        if not math.isfinite(weight):
            raise QueryError(
                f"{label}: the weight of {short_repr(name)} is {short_repr(weights[name])}; give a finite number"
            )
    return {name: weight for name, weight in checked.items() if weight}
