"""The conditions of `where=`: a value, a set of values, a `Range`, `Not` of a condition, or `All` of several."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np

from thsub_engine._core.errors import LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_LISTED_VALUES
from thsub_engine._core.table import scalars

Closed: TypeAlias = Literal["both", "left", "right", "neither"]
MOST_PARTS = 1000  # of an `All`
DEEPEST_ALL = 8  # `All` within `Not` within `All`

# A domain is the values that can be compared with one another, as a mask of the families in `scalars`.
DOMAINS = {
    scalars.NUMBERS: "numbers",
    scalars.TEXTS: "text",
    scalars.INSTANTS: "date-times without a zone",
    scalars.ZONED_INSTANTS: "date-times with a zone",
    scalars.DURATIONS: "durations",
}


def plain_text(name: str) -> str:
    """Convert a subclass of `str`, such as an enum's member or a NumPy string, since the core takes none."""
    return str.__str__(name)


def domain_of(family: int) -> int:
    return scalars.NUMBERS if family & scalars.NUMBERS else family


@dataclass(frozen=True, slots=True)
class Range:
    """Takes the numbers, date-times or durations from `low` to `high`. A bound of None is no bound."""

    low: Any = field(default=None, compare=False)
    high: Any = field(default=None, compare=False)
    closed: Closed = "both"
    # Ranges compare by these, so the types in which their bounds came do not matter. Times are in nanoseconds.
    domain: int = field(init=False, repr=False)
    exact_low: float | None = field(init=False, repr=False)
    exact_high: float | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.closed, str) or self.closed not in ("both", "left", "right", "neither"):
            raise QueryError(f"Range: closed={short_repr(self.closed)}; give 'both', 'left', 'right' or 'neither'")
        (low_domain, low), (high_domain, high) = _measured_bound(self.low), _measured_bound(self.high)
        if low is not None and high is not None:
            if low_domain != high_domain:
                kinds = f"{DOMAINS[low_domain]} and {DOMAINS[high_domain]}"
                raise QueryError(
                    f"Range: {short_repr(self.low)} and {short_repr(self.high)} mix {kinds}; give two of one kind"
                )
            if low > high:
                raise QueryError(f"Range: low {short_repr(self.low)} is above high {short_repr(self.high)}; swap them")
        object.__setattr__(self, "domain", low_domain | high_domain)
        object.__setattr__(self, "exact_low", low)
        object.__setattr__(self, "exact_high", high)


def _measured_bound(bound: object) -> tuple[int, float | None]:
    if bound is None:
        return 0, None
    family, size = scalars.measure(bound, True)
    if size is None:
        raise QueryError(
            f"Range: {short_repr(bound)} cannot be a bound; give a number or a date-time, or None for no bound"
        )
    return domain_of(family), size


@dataclass(frozen=True, slots=True)
class Not:
    """Takes the values that are present and do not meet the condition. `Not(None)` is "is present"."""

    condition: Any

    def __post_init__(self) -> None:
        if isinstance(self.condition, Not):
            raise QueryError("Not(Not(...)) is the condition itself; give that")
        object.__setattr__(self, "condition", checked_condition(self.condition, "Not"))


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class All:
    """Takes the values that meet every one of the conditions: `All("pool", "wifi")` is a list that has both."""

    conditions: tuple[Any, ...]
    _size: int  # how many conditions it has, at any depth
    _depth: int

    def __init__(self, *conditions: Any) -> None:
        if not conditions:
            raise QueryError("All() has no condition; give at least one, or leave the column out of where=")
        checked = dict.fromkeys(part for given in conditions for part in parts(checked_condition(given, "All")))
        nested = [part.condition for part in checked if is_negated_all(part)]
        size = len(checked) + sum(inner._size for inner in nested)
        depth = 1 + max((inner._depth for inner in nested), default=0)
        if size > MOST_PARTS or depth > DEEPEST_ALL:
            raise LimitError(f"All: it takes at most {MOST_PARTS:,} conditions, nested at most {DEEPEST_ALL} deep")
        for name, value in zip(self.__slots__, (tuple(checked), size, depth), strict=True):
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, All) and frozenset(self.conditions) == frozenset(other.conditions)

    def __hash__(self) -> int:
        return hash(frozenset(self.conditions))

    def __repr__(self) -> str:
        return f"All({', '.join(map(repr, self.conditions))})"


def checked_condition(condition: object, label: str) -> object:
    """Check a condition, and return it as an immutable value: a collection becomes a frozenset."""
    if isinstance(condition, Range | Not | All):
        return condition
    if isinstance(condition, np.ndarray) and condition.ndim == 0:
        condition = condition[()]
    if isinstance(condition, Iterator):
        condition = list(islice(condition, MAX_LISTED_VALUES + 1))
    elif hasattr(condition, "to_pylist"):  # Arrow
        condition = condition.to_pylist()
    if isinstance(condition, Collection) and not isinstance(condition, str | bytes | Mapping):
        if len(condition[: MAX_LISTED_VALUES + 1] if isinstance(condition, range) else condition) > MAX_LISTED_VALUES:
            raise LimitError(
                f"{label}: a condition lists at most {MAX_LISTED_VALUES:,} values; give a Range(low, high)"
            )
        return frozenset(checked_value(value, label) for value in condition)
    return checked_value(condition, label)


def checked_value(value: object, label: str) -> object:
    """Check one value of a condition. Anything missing becomes None, and a NumPy scalar a Python one."""
    family, _ = scalars.measure(value)
    if family == scalars.UNHASHABLES or isinstance(value, Range | Not | All) or callable(value):
        raise QueryError(
            f"{label}: {short_repr(value)} is not a value; give a value, a list of values, a Range, a Not or an All"
        )
    if not family:
        return None
    return value.item() if isinstance(value, np.generic) and value.dtype.kind in "fiubU" else value


def unwrapped(condition: object) -> tuple[Range | frozenset[object], bool]:
    """Split a simple condition into a range or a set, and whether it is negated. `Range()` is `Not([])`."""
    inner, negated = (condition.condition, True) if isinstance(condition, Not) else (condition, False)
    if isinstance(inner, Range):
        return (inner, negated) if inner.domain else (frozenset(), not negated)
    return inner if isinstance(inner, frozenset) else frozenset([inner]), negated


def parts(condition: object) -> tuple[object, ...]:
    """The checked conditions that must all hold for this one to."""
    return condition.conditions if isinstance(condition, All) else (condition,)


def is_negated_all(condition: object) -> TypeGuard[Not]:
    return isinstance(condition, Not) and isinstance(condition.condition, All)


def simple_conditions(condition: object) -> Iterator[object]:
    """Yield each value, set or range within a checked condition, with its own `Not`."""
    for part in parts(condition):
        yield from simple_conditions(part.condition) if is_negated_all(part) else [part]
