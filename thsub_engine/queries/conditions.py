"""The conditions of `where=`: a value, a set of values, a `Range`, or `Not` of one of those."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np

from thsub_engine._core.errors import LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_LISTED_VALUES
from thsub_engine._core.table import scalars

Closed: TypeAlias = Literal["both", "left", "right", "neither"]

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


def checked_condition(condition: object, label: str) -> object:
    """Check a condition, and return it as an immutable value: a collection becomes a frozenset."""
    if isinstance(condition, Range | Not):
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
    if family == scalars.UNHASHABLES or isinstance(value, Range | Not) or callable(value):
        raise QueryError(
            f"{label}: {short_repr(value)} is not a value; give a value, a list of values, a Range or a Not"
        )
    if not family:
        return None
    return value.item() if isinstance(value, np.generic) and value.dtype.kind in "fiubU" else value


def unwrapped(condition: object) -> tuple[Range | frozenset[object], bool]:
    """Split a checked condition into a range or a set, and whether it is negated. `Range()` is `Not([])`."""
    inner, negated = (condition.condition, True) if isinstance(condition, Not) else (condition, False)
    if isinstance(inner, Range):
        return (inner, negated) if inner.domain else (frozenset(), not negated)
    return inner if isinstance(inner, frozenset) else frozenset([inner]), negated


def undecidable_lists(test: Range | frozenset[object]) -> int:
    """The families of list-like cells on which this test has no answer, since it does not look at their elements.

    Any cell is present or missing, and a tuple can be compared whole with listed tuples.
    """
    if isinstance(test, Range):
        return scalars.UNHASHABLES | scalars.TUPLES
    if test <= {None}:
        return 0
    is_whole = any(isinstance(value, tuple | frozenset) for value in test)
    return scalars.UNHASHABLES if is_whole else scalars.UNHASHABLES | scalars.TUPLES
