"""`Aggregator` and `SubQuery`: a server, and the part of a sum that a plan gives to it."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, TypeAlias

from thsub_engine._core.errors import QueryError, short_repr

# An item is any key. A mapping's key type is invariant, so `Hashable` would refuse a caller's dict of strings.
ByItem: TypeAlias = Mapping[Any, float]


@dataclass(frozen=True)
class Aggregator:
    """A server that holds each of its items to within that item's `staleness` of the source's value.

    `dependents` (how many clients it has) and `delay` (to reach it, in any unit) only decide between aggregators
    that are equally cheap.
    """

    name: Hashable
    staleness: ByItem
    _: KW_ONLY
    dependents: int = 0
    delay: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, Hashable):
            raise QueryError(f"an aggregator's name must be hashable, such as text, not {short_repr(self.name)}")
        if not isinstance(self.staleness, Mapping):
            raise self._error("staleness must map each item to a number", self.staleness)
        checked = {item: self._amount(f"the staleness of {short_repr(item)}", s) for item, s in self.staleness.items()}
        object.__setattr__(self, "staleness", checked)
        self._amount("dependents", self.dependents)
        self._amount("delay", self.delay)

    def __hash__(self) -> int:
        return hash(self.name)

    def _amount(self, what: str, value: object) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise self._error(f"{what} must be a finite number of 0 or more", value)
        return float(value)

    def _error(self, rule: str, value: object) -> QueryError:
        return QueryError(f"aggregator {short_repr(self.name)}: {rule}, not {short_repr(value)}")


@dataclass(frozen=True)
class SubQuery:
    """A part of the sum, kept by one aggregator, which sends it when its own view of it has moved more than `slack`."""

    aggregator: Aggregator
    weights: ByItem
    slack: float

    @property
    def floor(self) -> float:
        """How far the aggregator's view can be from the truth: the tightest bound that it could keep."""
        return math.fsum(abs(weight) * self.aggregator.staleness[item] for item, weight in self.weights.items())

    @property
    def bound(self) -> float:
        """How far the client's copy can be from the truth."""
        return self.floor + self.slack
