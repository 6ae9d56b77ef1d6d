"""Measures each predicate's cost and selectivity, and chooses the order in which the predicates run."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

_HALF_LIFE = 2000  # rows seen, after which a measurement counts half
_TINY = 1e-9  # probabilities are kept this far from 0 and 1


@dataclass
class Measurements:
    """A predicate's cost and selectivity, as moving averages that weigh recent rows most."""

    totals: tuple[int, int, float] = (0, 0, 0.0)  # rows, passes and seconds, ever
    rows: float = 0.0  # this and the other counts decay with _HALF_LIFE
    passed: float = 0.0
    cost: float = 0.0  # seconds for a row; 0 at first, so that a new predicate runs early and is measured
    timed_rows: float = 0.0  # the weight of `cost`

    def record(self, rows: int, passed: int, seconds: float) -> None:
        decay = 0.5 ** (rows / _HALF_LIFE)
        self.rows, self.passed = self.rows * decay + rows, self.passed * decay + passed
        self.cost = (self.cost * self.timed_rows * decay + max(seconds, 0.0)) / (self.timed_rows * decay + rows)
        # A first call may load a model, so the second call's time replaces it.
        self.timed_rows = self.timed_rows * decay + rows if self.totals[0] else 0.0
        self.totals = self.totals[0] + rows, self.totals[1] + passed, self.totals[2] + seconds

    def pass_rate(self, negated: bool) -> float:
        """The probability that a row passes, smoothed so that it is never 0 or 1."""
        true = (self.passed + 1) / (self.rows + 2)
        return 1 - true if negated else true


def choose_order(measured: Sequence[Measurements], uses: Sequence[Collection[tuple[str, bool]]]) -> list[int]:
    """Order the predicates greedily, by least expected cost for each query that is expected to reject the row.

    `uses` gives each predicate's queries, and whether each negates it. Predicates are taken to be independent.
    """
    members = defaultdict(list)
    for predicate, queries in enumerate(uses):
        for query, negated in queries:
            members[query].append((predicate, measured[predicate].pass_rate(negated)))
    alive = dict.fromkeys(members, 1 - _TINY)  # the probability that a query has not yet rejected a row
    rejections = [0.0] * len(uses)  # how many queries each predicate is expected to make reject a row
    log_unneeded = [0.0] * len(uses)  # log of the probability that all of its queries have rejected the row already

    def add_query(query: str, sign: int) -> None:
        log_rejected = math.log1p(-alive[query])
        for predicate, pass_rate in members[query]:
            rejections[predicate] += sign * alive[query] * (1 - pass_rate)
            log_unneeded[predicate] += sign * log_rejected

    def unit_cost(predicate: int) -> float:
        needed = max(-math.expm1(log_unneeded[predicate]), _TINY)
        return measured[predicate].cost * needed / max(rejections[predicate], _TINY)

    for query in members:
        add_query(query, 1)
    unit_costs, order = np.array([unit_cost(predicate) for predicate in range(len(uses))]), []
    for _ in uses:
        order.append(best := int(unit_costs.argmin()))
        unit_costs[best] = np.inf
        for query, negated in uses[best]:
            add_query(query, -1)
            alive[query] *= measured[best].pass_rate(negated)
            members[query] = [member for member in members[query] if member[0] != best]
            add_query(query, 1)
        for predicate in {predicate for query, _ in uses[best] for predicate, _ in members[query]}:
            unit_costs[predicate] = unit_cost(predicate)
    return order
