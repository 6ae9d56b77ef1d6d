"""What is known of each predicate, and the order that follows from it."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

_HALF_LIFE = 2000  # rows seen, after which a measurement counts half
_TINY = 1e-9  # chances are kept this far from 0 and 1


@dataclass
class Evidence:
    """A predicate's cost and selectivity on the rows that lately reached it."""

    totals: tuple[int, int, float] = (0, 0, 0.0)  # rows, passes and seconds, ever
    rows: float = 0.0
    passed: float = 0.0
    cost: float = 0.0  # seconds for a row; nothing at first, so that a new predicate runs early and is measured
    timed_rows: float = 0.0

    def record(self, rows: int, passed: int, seconds: float) -> None:
        fade = 0.5 ** (rows / _HALF_LIFE)
        self.rows, self.passed = self.rows * fade + rows, self.passed * fade + passed
        self.cost = (self.cost * self.timed_rows * fade + max(seconds, 0.0)) / (self.timed_rows * fade + rows)
        # A first call may load a model, so its time stands only until there is another.
        self.timed_rows = self.timed_rows * fade + rows if self.totals[0] else 0.0
        self.totals = self.totals[0] + rows, self.totals[1] + passed, self.totals[2] + seconds

    def chance(self, negated: bool) -> float:
        """That a row passes; never 0 or 1."""
        true = (self.passed + 1) / (self.rows + 2)
        return 1 - true if negated else true


def choose_order(evidence: Sequence[Evidence], uses: Sequence[Collection[tuple[str, bool]]]) -> list[int]:
    """Take again and again the predicate that costs least for each query that it is expected to settle.

    `uses` gives each predicate's queries, and whether each negates it. Predicates are taken to be independent.
    """
    members = defaultdict(list)
    for predicate, queries in enumerate(uses):
        for query, negated in queries:
            members[query].append((predicate, evidence[predicate].chance(negated)))
    alive = dict.fromkeys(members, 1 - _TINY)  # the chance that a query has not yet rejected a row
    settled, log_unneeded = [0.0] * len(uses), [0.0] * len(uses)  # sums over each predicate's queries

    def weigh(query: str, sign: int) -> None:
        log_dead = math.log1p(-alive[query])
        for predicate, chance in members[query]:
            settled[predicate] += sign * alive[query] * (1 - chance)
            log_unneeded[predicate] += sign * log_dead

    def price(predicate: int) -> float:
        needed = max(-math.expm1(log_unneeded[predicate]), _TINY)
        return evidence[predicate].cost * needed / max(settled[predicate], _TINY)

    for query in members:
        weigh(query, 1)
    prices, order = np.array([price(predicate) for predicate in range(len(uses))]), []
    for _ in uses:
        order.append(best := int(prices.argmin()))
        prices[best] = np.inf
        for query, negated in uses[best]:
            weigh(query, -1)
            alive[query] *= evidence[best].chance(negated)
            members[query] = [member for member in members[query] if member[0] != best]
            weigh(query, 1)
        for predicate in {predicate for query, _ in uses[best] for predicate, _ in members[query]}:
            prices[predicate] = price(predicate)
    return order
