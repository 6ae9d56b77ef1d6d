"""Choosing an aggregator for each item: the paper's greedy rules, and a local search from where they stop."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from thsub_engine.aggregators.costs import log_cost
from thsub_engine.aggregators.offers import Offers, Positions
from thsub_engine.aggregators.series import Floats

# From the loads of a sub-query's items, and its own, to a number; the greatest is chosen.
Rule: TypeAlias = Callable[[Floats, float], float]

RULES: dict[str, Rule] = {
    "max-gain": lambda apart, load: apart.sum() / load if load else math.inf,
    "min-cost": lambda apart, load: -load / len(apart),
}

# These bound the local search. Jumps get this many looks at an item in all, so a large query tries few or none.
JUMP_VISITS = 6000
JUMPS_TRIED = 12
MOST_ROUNDS = 8

# A smaller saving in `log_cost` is rounding.
LEAST_SAVING = 1e-9


class Search:
    """`changes` has a row of weighted changes for each item. `homes` always gives each item's aggregator."""

    def __init__(self, offers: Offers, changes: Floats, exponent: float) -> None:
        self.offers = offers
        self.changes = changes
        self.exponent = exponent
        self.visits = 0

    def greedy(self, rule: Rule) -> Positions:
        """Take the best of the aggregators' maximal sub-queries over the items left, until none is left."""
        apart = self._load(self.changes)
        homes = np.full(len(self.changes), -1)
        while len(left := np.flatnonzero(homes < 0)):
            offered = {a: self.offers.maximal(a, left) for a in range(len(self.offers.aggregators))}
            merits = {
                a: rule(apart[items], float(self._load(self.changes[items].sum(axis=0))))
                for a, items in offered.items()
                if len(items)
            }
            best = max(merits, key=merits.__getitem__)
            homes[offered[best]] = best
        return homes

    def refine(self, homes: Positions) -> Positions:
        """Move single items while that saves messages, and try the same after each of the most promising jumps."""
        best = self._descend(homes)
        for _ in range(MOST_ROUNDS):
            if self.visits >= JUMP_VISITS:
                break
            jumps = sorted(self._jumps(best), key=self.cost)[:JUMPS_TRIED]
            found = min((self._descend(j) for j in jumps if self.visits < JUMP_VISITS), key=self.cost, default=best)
            if self.cost(found) >= self.cost(best) - LEAST_SAVING:
                break
            best = found
        return best

    def cost(self, homes: Positions) -> float:
        return log_cost(self._load(self._totals(homes, np.unique(homes))).sum(), self.offers.slack(homes))

    def _load(self, changes: Floats) -> Floats:
        return np.asarray(np.abs(changes).sum(axis=-1) ** self.exponent)

    def _totals(self, homes: Positions, aggregators: Positions) -> Floats:
        return np.array([self.changes[homes == aggregator].sum(axis=0) for aggregator in aggregators])

    def _jumps(self, homes: Positions) -> Iterator[Positions]:
        """Plans in which one aggregator takes all that it can, or gives up all that it can."""
        for aggregator in range(len(self.offers.aggregators)):
            for wanted in (np.full_like(homes, aggregator), self._without(homes, aggregator)):
                jumped = self._afford(homes, wanted)
                if (jumped != homes).any():
                    yield jumped

    def _without(self, homes: Positions, aggregator: int) -> Positions:
        """Its items go to the largest other sub-queries that can have them."""
        sizes = np.bincount(homes, minlength=len(self.offers.aggregators))
        sizes[aggregator] = -1
        others = np.where(self.offers.excess < math.inf, sizes[:, None], -2).argmax(axis=0)
        return np.where(homes == aggregator, others, homes)

    def _afford(self, homes: Positions, wanted: Positions) -> Positions:
        """Make as many of the wanted moves as the slack pays for."""
        items = np.arange(len(homes))
        prices = self.offers.excess[wanted, items] - self.offers.excess[homes, items]
        order = np.argsort(prices, kind="stable")
        paid = np.cumsum(prices[order])
        moving = order[(paid <= self.offers.slack(homes)) & (paid < math.inf)]
        moved = homes.copy()
        moved[moving] = wanted[moving]
        return moved

    def _descend(self, homes: Positions) -> Positions:
        for _ in range(MOST_ROUNDS):
            swept = self._sweep(homes)
            if (swept == homes).all():
                break
            homes = swept
        return homes

    def _sweep(self, homes: Positions) -> Positions:
        """Move each item in turn to where it costs least: an aggregator in use, or its freshest."""
        self.visits += len(homes)
        homes = homes.copy()
        totals = self._totals(homes, np.arange(len(self.offers.aggregators)))
        sizes = np.bincount(homes, minlength=len(totals))
        loads, slack = self._load(totals), self.offers.slack(homes)
        for item, (change, excess) in enumerate(zip(self.changes, self.offers.excess.T, strict=True)):
            home = homes[item]
            targets = np.flatnonzero((sizes > 0) & (excess < math.inf) | (np.arange(len(sizes)) == excess.argmin()))
            targets = targets[targets != home]
            if not len(targets):
                continue
            left_behind = self._load(totals[home] - change) if sizes[home] > 1 else 0.0
            joined = self._load(totals[targets] + change)
            new_loads = loads.sum() - loads[home] + left_behind - loads[targets] + joined
            new_slacks = slack + (excess[home] - excess[targets])
            costs = list(map(log_cost, new_loads, new_slacks))
            best = int(np.argmin(costs))
            if costs[best] < log_cost(loads.sum(), slack) - LEAST_SAVING:
                homes[item] = target = targets[best]
                totals[home] -= change
                totals[target] += change
                sizes[[home, target]] += (-1, 1)
                loads[home], loads[target], slack = left_behind, joined[best], new_slacks[best]
        return homes
