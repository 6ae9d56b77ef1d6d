"""Which aggregator can serve which item of a query, and how much of the bound its staleness takes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine.aggregators.descriptions import Aggregator, ByItem
from thsub_engine.aggregators.series import Floats

# Positions of items, or for each item the position of its aggregator.
Positions: TypeAlias = NDArray[np.intp]

# So that a staleness of 0.1 and one of 0.2 fit in a bound of 0.3.
ROUNDING = 1e-14


class Offers:
    """Aggregators in order of preference, so that the first of equally cheap ones is the one to take."""

    def __init__(self, weights: ByItem, within: float, aggregators: Sequence[Aggregator]) -> None:
        _check(weights, aggregators)
        self.aggregators = sorted(aggregators, key=lambda a: _delay_factors(a, weights))
        floors = np.array(
            [[abs(w) * a.staleness.get(item, math.inf) for item, w in weights.items()] for a in self.aggregators]
        )
        tightest = math.fsum(floors.min(axis=0))
        if within < tightest * (1 - ROUNDING) or tightest == math.inf:
            raise QueryError(
                f"no plan can keep within={within!r}: with every item at its freshest aggregator, "
                f"the tightest bound possible is {tightest:.15g}"
            )
        # The slack if every item is at its freshest aggregator, and what an item takes of that at each aggregator.
        self.spare = max(0.0, within - tightest)
        self.excess: Floats = floors - floors.min(axis=0)

    def freshest(self) -> Positions:
        return np.asarray(self.excess.argmin(axis=0))

    def slack(self, homes: Positions) -> float:
        return self.spare - math.fsum(self.excess[homes, np.arange(len(homes))])

    def maximal(self, aggregator: int, items: Positions) -> Positions:
        """The most of `items` that the aggregator can serve while using, for each, half an even share of the spare."""
        served = items[self.excess[aggregator, items] < math.inf]
        served = served[np.argsort(self.excess[aggregator, served], kind="stable")]
        allowed = np.arange(1, len(served) + 1) * self.spare / (2 * self.excess.shape[1])
        return np.sort(served[np.cumsum(self.excess[aggregator, served]) <= allowed])

    def preferred(self, homes: Positions) -> Positions:
        """The same sub-queries, each at the freshest and then most preferred aggregator that serves all of it."""
        moved = homes.copy()
        for home in np.unique(homes):
            moved[homes == home] = self.excess[:, homes == home].sum(axis=1).argmin()
        return moved


def _delay_factors(aggregator: Aggregator, weights: ByItem) -> tuple[float, float, float]:
    """Data availability, computational delay and communication delay; less is better."""
    return -sum(item in weights for item in aggregator.staleness), aggregator.dependents, aggregator.delay


def _check(weights: ByItem, aggregators: Sequence[Aggregator]) -> None:
    for aggregator in aggregators:
        if not isinstance(aggregator, Aggregator):
            raise QueryError(f"expected an Aggregator(name, staleness), not {short_repr(aggregator)}")
    for name, count in Counter(aggregator.name for aggregator in aggregators).items():
        if count > 1:
            raise QueryError(f"{count} aggregators are named {short_repr(name)}; give each its own name")
    served = {item for aggregator in aggregators for item in aggregator.staleness}
    if unserved := [item for item in weights if item not in served]:
        raise QueryError(
            f"no aggregator serves {short_repr(unserved[0] if len(unserved) == 1 else unserved)}; "
            "add one that does, or take it out of the sum"
        )
