"""Assigns each item of a sum to an aggregator, by the paper's greedy rules and then a local search.

An *assignment* is an array with the position of each item's aggregator. Staleness uses up part of the sum's bound, and
what is left is the *slack*. An assignment is cheap if it leaves much slack and keeps together items that cancel.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine.aggregators.costs import log_cost
from thsub_engine.aggregators.descriptions import Aggregator, ByItem
from thsub_engine.aggregators.series import Floats

Positions: TypeAlias = NDArray[np.intp]  # of items, or of aggregators
# Scores a sub-query from the loads of its items taken singly, and its own load. The highest score wins.
GreedyRule: TypeAlias = Callable[[Floats, float], float]

RULES: dict[str, GreedyRule] = {
    "max-gain": lambda singly, load: singly.sum() / load if load else math.inf,
    "min-cost": lambda singly, load: -load / len(singly),
}
ROUNDING = 1e-14  # relative tolerance, so that a staleness of 0.1 and one of 0.2 fit in a bound of 0.3
LEAST_SAVING = 1e-9  # a smaller saving in `log_cost` is rounding
MAX_ROUNDS = 8  # of either kind of move
BULK_MOVES_TRIED = 12  # in each round
MAX_VISITS = 6000  # bulk moves stop after this many visits to items, so a large query tries few or none


class StalenessTable:
    """How much of the bound each item uses at each aggregator. `aggregators` are sorted with the preferred first."""

    def __init__(self, weights: ByItem, within: float, aggregators: Sequence[Aggregator]) -> None:
        _check(weights, aggregators)
        self.aggregators = sorted(aggregators, key=lambda a: _preference(a, weights))
        floors = np.array(
            [[abs(w) * a.staleness.get(item, math.inf) for item, w in weights.items()] for a in self.aggregators]
        )
        tightest = math.fsum(floors.min(axis=0))
        if within < tightest * (1 - ROUNDING) or tightest == math.inf:
            raise QueryError(
                f"no plan can keep within={within!r}: with every item at its freshest aggregator, "
                f"the tightest bound possible is {tightest:.15g}"
            )
        self.max_slack = max(0.0, within - tightest)  # with every item at its freshest aggregator
        # By aggregator and item: the slack lost by putting the item there, or infinity if it is not served there.
        self.excess: Floats = floors - floors.min(axis=0)

    def freshest(self) -> Positions:
        return np.asarray(self.excess.argmin(axis=0))

    def slack(self, assigned: Positions) -> float:
        return self.max_slack - math.fsum(self.excess[assigned, np.arange(len(assigned))])

    def maximal_subquery(self, aggregator: int, items: Positions) -> Positions:
        """The most of `items` that the aggregator can serve, losing for each at most half an even share of slack."""
        served = items[self.excess[aggregator, items] < math.inf]
        served = served[np.argsort(self.excess[aggregator, served], kind="stable")]
        allowed = np.arange(1, len(served) + 1) * self.max_slack / (2 * self.excess.shape[1])
        return np.sort(served[np.cumsum(self.excess[aggregator, served]) <= allowed])

    def preferred(self, assigned: Positions) -> Positions:
        """Move each sub-query to the freshest, and then most preferred, aggregator that serves all of it."""
        moved = assigned.copy()
        for source in np.unique(assigned):
            moved[assigned == source] = self.excess[:, assigned == source].sum(axis=1).argmin()
        return moved


def _preference(aggregator: Aggregator, weights: ByItem) -> tuple[float, float, float]:
    """A sort key of the paper's three delay factors: data availability, computation and communication."""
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


class AssignmentSearch:
    """Searches for a cheap assignment. `changes` has a row of weighted changes over time for each item."""

    def __init__(self, table: StalenessTable, changes: Floats, exponent: float) -> None:
        self.table = table
        self.changes = changes
        self.exponent = exponent
        self.visits = 0

    def greedy(self, rule: GreedyRule) -> Positions:
        """Repeatedly take the best of the aggregators' maximal sub-queries over the unassigned items."""
        singly = self._load(self.changes)
        assigned = np.full(len(self.changes), -1)
        while len(left := np.flatnonzero(assigned < 0)):
            offered = {a: self.table.maximal_subquery(a, left) for a in range(len(self.table.aggregators))}
            scores = {
                a: rule(singly[items], float(self._load(self.changes[items].sum(axis=0))))
                for a, items in offered.items()
                if len(items)
            }
            best = max(scores, key=scores.__getitem__)
            assigned[offered[best]] = best
        return assigned

    def refine(self, assigned: Positions) -> Positions:
        """Move single items while that saves messages, and do the same after each of the best bulk moves."""
        best = self._descend(assigned)
        for _ in range(MAX_ROUNDS):
            if self.visits >= MAX_VISITS:
                break
            starts = sorted(self._bulk_moves(best), key=self.cost)[:BULK_MOVES_TRIED]
            found = min((self._descend(s) for s in starts if self.visits < MAX_VISITS), key=self.cost, default=best)
            if self.cost(found) >= self.cost(best) - LEAST_SAVING:
                break
            best = found
        return best

    def cost(self, assigned: Positions) -> float:
        return log_cost(self._load(self._totals(assigned, np.unique(assigned))).sum(), self.table.slack(assigned))

    def _load(self, changes: Floats) -> Floats:
        return np.asarray(np.abs(changes).sum(axis=-1) ** self.exponent)

    def _totals(self, assigned: Positions, aggregators: Positions) -> Floats:
        return np.array([self.changes[assigned == aggregator].sum(axis=0) for aggregator in aggregators])

    def _bulk_moves(self, assigned: Positions) -> Iterator[Positions]:
        """The assignments in which one aggregator takes, or gives up, as many items as it can."""
        for aggregator in range(len(self.table.aggregators)):
            for wanted in (np.full_like(assigned, aggregator), self._emptied(assigned, aggregator)):
                moved = self._within_slack(assigned, wanted)
                if (moved != assigned).any():
                    yield moved

    def _emptied(self, assigned: Positions, aggregator: int) -> Positions:
        """Move each of an aggregator's items to the largest other sub-query that can serve it."""
        sizes = np.bincount(assigned, minlength=len(self.table.aggregators))
        sizes[aggregator] = -1  # chosen only if no other serves the item; those that do not serve it get -2
        others = np.where(self.table.excess < math.inf, sizes[:, None], -2).argmax(axis=0)
        return np.where(assigned == aggregator, others, assigned)

    def _within_slack(self, assigned: Positions, wanted: Positions) -> Positions:
        """Make as many of the moves towards `wanted` as the slack allows, the cheapest first."""
        items = np.arange(len(assigned))
        extra = self.table.excess[wanted, items] - self.table.excess[assigned, items]
        order = np.argsort(extra, kind="stable")
        used = np.cumsum(extra[order])
        moving = order[(used <= self.table.slack(assigned)) & (used < math.inf)]
        moved = assigned.copy()
        moved[moving] = wanted[moving]
        return moved

    def _descend(self, assigned: Positions) -> Positions:
        """Move single items until none moves."""
        for _ in range(MAX_ROUNDS):
            moved = self._move_each_item(assigned)
            if (moved == assigned).all():
                break
            assigned = moved
        return assigned

    def _move_each_item(self, assigned: Positions) -> Positions:
        """Move each item in turn to where it costs least: an aggregator in use, or its freshest."""
        self.visits += len(assigned)
        assigned = assigned.copy()
        totals = self._totals(assigned, np.arange(len(self.table.aggregators)))
        sizes = np.bincount(assigned, minlength=len(totals))
        loads, slack = self._load(totals), self.table.slack(assigned)
        for item, (change, excess) in enumerate(zip(self.changes, self.table.excess.T, strict=True)):
            source = assigned[item]
            targets = np.flatnonzero((sizes > 0) & (excess < math.inf) | (np.arange(len(sizes)) == excess.argmin()))
            targets = targets[targets != source]
            if not len(targets):
                continue
            left_behind = self._load(totals[source] - change) if sizes[source] > 1 else 0.0
            joined = self._load(totals[targets] + change)
            new_loads = loads.sum() - loads[source] + left_behind - loads[targets] + joined
            new_slacks = slack + (excess[source] - excess[targets])
            costs = list(map(log_cost, new_loads, new_slacks))
            best = int(np.argmin(costs))
            if costs[best] < log_cost(loads.sum(), slack) - LEAST_SAVING:
                assigned[item] = target = targets[best]
                totals[source] -= change
                totals[target] += change
                sizes[[source, target]] += (-1, 1)
                loads[source], loads[target], slack = left_behind, joined[best], new_slacks[best]
        return assigned
