"""From a history to sub-queries: the cost model proposes, and a replay of the history decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thsub_engine.aggregators.costs import shares
from thsub_engine.aggregators.descriptions import ByItem, SubQuery
from thsub_engine.aggregators.network import Network
from thsub_engine.aggregators.offers import Offers, Positions
from thsub_engine.aggregators.search import RULES, Search
from thsub_engine.aggregators.series import Floats

STRATEGIES = (*RULES, "per-item")

# The search reads at most this many changes of an item, evenly spaced.
SAMPLE = 4096

# A history must hold this many separate changes over a span of ticks to say anything about them.
LEAST_SPANS = 200


@dataclass(frozen=True)
class Trial:
    """Sub-queries, each one's share of the slack, and the messages that they sent on the history."""

    subqueries: tuple[SubQuery, ...]
    shares: Floats
    exponent: float
    messages: int


class Planner:
    def __init__(self, weights: ByItem, offers: Offers, values: Floats) -> None:
        self.weights = weights
        self.offers = offers
        self.values = values
        self.replayed: dict[tuple[bytes, bytes], int] = {}

    def best(self, strategy: str, exponents: Sequence[float], refine: bool) -> Trial:
        """Items may cancel from tick to tick and not from message to message, so refining looks at both spans."""
        best = self._best_over(1, strategy, exponents, refine)
        ticks = self.values.shape[1]
        span = min(ticks * len(best.subqueries) // best.messages, ticks // LEAST_SPANS)
        if not refine or span < 2:
            return best
        return min(best, self._best_over(span, strategy, exponents, refine), key=lambda trial: trial.messages)

    def _best_over(self, span: int, strategy: str, exponents: Sequence[float], refine: bool) -> Trial:
        changes = (self.values[:, span:] - self.values[:, :-span]) * np.array(list(self.weights.values()))[:, None]
        sample = np.ascontiguousarray(changes[:, :: max(1, span // 4, math.ceil(changes.shape[1] / SAMPLE))])
        trials = []
        for exponent in exponents:
            if strategy == "per-item":
                homes, labels = self.offers.freshest(), np.arange(len(changes))
            else:
                search = Search(self.offers, sample, exponent)
                homes = search.greedy(RULES[strategy])
                homes = labels = self.offers.preferred(search.refine(homes) if refine else homes)
            trials.append(self._try(homes, labels, changes, exponent))
        return min(trials, key=lambda trial: trial.messages)

    def _try(self, homes: Positions, labels: Positions, changes: Floats, exponent: float) -> Trial:
        """Items with one label make a sub-query."""
        groups = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels.tolist())]
        parts = shares(np.array([np.abs(changes[group].sum(axis=0)).sum() for group in groups]), exponent)
        terms, slack = list(self.weights.items()), max(0.0, self.offers.slack(homes))
        subqueries = tuple(
            SubQuery(self.offers.aggregators[homes[group[0]]], dict(terms[i] for i in group), float(part * slack))
            for group, part in zip(groups, parts, strict=True)
        )
        identity = labels.tobytes(), parts.tobytes()
        if identity not in self.replayed:
            self.replayed[identity] = Network(self.weights, subqueries).run(self.values)[1]
        return Trial(subqueries, parts, exponent, self.replayed[identity])
