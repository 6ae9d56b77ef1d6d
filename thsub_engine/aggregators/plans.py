"""`plan`, and the `Plan` and `RunningPlan` classes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from numbers import Integral, Real

import numpy as np

from thsub_engine import BoundedSum
from thsub_engine._core.errors import InputError, QueryError, short_repr
from thsub_engine.aggregators.assignment import StalenessTable
from thsub_engine.aggregators.candidates import STRATEGIES, CandidateChooser, PlanRequest
from thsub_engine.aggregators.costs import EXPONENTS, message_rates
from thsub_engine.aggregators.descriptions import Aggregator, ByItem, SubQuery
from thsub_engine.aggregators.network import Network
from thsub_engine.aggregators.reports import Forecast, Outcome, tabulate
from thsub_engine.aggregators.series import Floats, Series, cancellation, items_of, stack, sumdiff, weighted_sum

# A new plan is fitted to the history that it is judged on, so it must win by a margin to replace a running one.
REPLAN_BELOW = 0.9


def plan(
    query: BoundedSum,
    aggregators: Iterable[Aggregator],
    history: Series,
    strategy: str = "max-gain",
    *,
    exponent: float | None = None,
    refine: bool = True,
) -> "Plan":
    """Divide `query` and its bound among `aggregators`, so that data like `history` cause few messages.

    `strategy` is "max-gain", "min-cost" or "per-item". Slack is shared in proportion to sumdiff to the power
    `exponent`, by default the one that does best on `history`. With `refine=False` the greedy choice is final.
    """
    if not isinstance(query, BoundedSum):
        raise QueryError(f"only a BoundedSum can be planned over aggregators, not {short_repr(query)}")
    if query.where:
        raise QueryError("aggregators serve items, which have no columns for where= to test; name the items instead")
    if strategy not in STRATEGIES:
        raise QueryError(f"strategy must be one of {', '.join(map(repr, STRATEGIES))}, not {short_repr(strategy)}")
    if exponent is not None and not (isinstance(exponent, Real) and 0 < exponent <= 1):
        raise QueryError(f"exponent must be above 0 and at most 1, or None to choose it, not {short_repr(exponent)}")
    if not isinstance(aggregators, Iterable):
        raise QueryError(f"aggregators must be a list of Aggregator, not {short_repr(aggregators)}")
    weights = dict.fromkeys(items_of(history), 1.0) if query.weights is None else dict(query.weights)
    if not weights:
        raise QueryError("the sum has no items; give it weights, or a history with an item in it")
    exponents = EXPONENTS if exponent is None else (float(exponent),)
    return Plan(PlanRequest(weights, query.within, tuple(aggregators), strategy, exponents, refine), history)


class Plan:
    """Disjoint `subqueries` whose bounds add up to the query's. Made by `plan`."""

    def __init__(self, request: PlanRequest, history: Series) -> None:
        table = StalenessTable(request.weights, request.within, request.aggregators)
        values = stack(history, request.weights)
        if not values.size:
            raise InputError("the history is empty; give each item at least one value")
        best = CandidateChooser(request, table, values).best()
        steps = max(1, values.shape[1] - 1)
        rates = message_rates(best.shares, (best.messages - len(best.subqueries)) / steps)
        self._request = request
        self._history_messages = best.messages
        self._forecasts = [
            Forecast(sumdiff(history, part.weights) / steps, cancellation(history, part.weights), float(rate))
            for part, rate in zip(best.subqueries, rates, strict=True)
        ]
        self.subqueries: tuple[SubQuery, ...] = best.subqueries
        self.strategy = request.strategy
        self.within = request.within
        self.exponent = best.exponent

    @property
    def messages_per_tick(self) -> float:
        """The rate of messages that the cost model predicts, once each sub-query has sent its first value."""
        return math.fsum(forecast.rate for forecast in self._forecasts)

    def start(self) -> "RunningPlan":
        return RunningPlan(self)

    def replay(self, values: Series, *, replan_every: int | None = None) -> Outcome:
        """Run the plan from the start over `values`. With `replan_every`, replan on each stretch of that many ticks."""
        running = self.start()
        if replan_every is None:
            return running.feed(values)
        if not isinstance(replan_every, Integral) or replan_every < 1:
            raise QueryError(f"replan_every must be a number of ticks, 1 or more, not {short_repr(replan_every)}")
        weights = self._request.weights
        stacked = stack(values, weights)
        stretches = np.split(stacked, range(replan_every, stacked.shape[1], replan_every), axis=1)
        outcomes = [running._run(stretches[0])]
        for recent, coming in pairwise(stretches):
            running.replan(dict(zip(weights, recent, strict=True)))
            outcomes.append(running._run(coming))
        reported = np.concatenate([outcome.reported for outcome in outcomes])
        predicted = sum(outcome.predicted_messages for outcome in outcomes)
        return Outcome(reported, weighted_sum(stacked, weights), running.messages, predicted, self.within)

    def __repr__(self) -> str:
        heading = f"{self.strategy} plan within {self.within:g}, exponent {self.exponent:.2g}"
        return f"{heading}\n{tabulate(self.subqueries, self._forecasts)}"


class RunningPlan:
    """Simulates a plan as ticks come. `reported` is the client's sum, or None before the first tick."""

    def __init__(self, chosen: Plan) -> None:
        self.plan = chosen
        self.reported: float | None = None
        self.messages = 0
        self._weights = chosen._request.weights
        self._network = Network(self._weights, chosen.subqueries)
        self._latest: dict[object, float] = {}

    def update(self, values: ByItem) -> float:
        """Run one tick, and return the client's sum. After the first tick, items left out keep their values."""
        now = self._latest | {item: values[item] for item in items_of(values)}
        return float(self.feed({item: [value] for item, value in now.items()}).reported[0])

    def feed(self, values: Series) -> Outcome:
        """Run many ticks. How the ticks are divided among calls changes nothing."""
        return self._run(stack(values, self._weights))

    def replan(self, history: Series, aggregators: Iterable[Aggregator] | None = None) -> bool:
        """Plan again on recent `history`, and say whether the plan has changed. The bound holds throughout.

        With other `aggregators` it always changes; otherwise only if the new plan is clearly cheaper on `history`.
        """
        request = self.plan._request
        if aggregators is not None:
            request = replace(request, aggregators=tuple(aggregators))
        fresh = Plan(request, history)
        if request == self.plan._request:
            _, messages = Network(self._weights, self.plan.subqueries).run(stack(history, self._weights))
            if fresh._history_messages >= REPLAN_BELOW * messages - len(fresh.subqueries):
                return False
        self._network.switch_to(fresh.subqueries)
        self.plan = fresh
        return True

    def _run(self, values: Floats) -> Outcome:
        ticks = values.shape[1]
        predicted = self._predict(ticks) if ticks else 0.0
        reported, messages = self._network.run(values)
        self.messages += messages
        if ticks:
            self.reported = float(reported[-1])
            self._latest = dict(zip(self._weights, values[:, -1].tolist(), strict=True))
        return Outcome(reported, weighted_sum(values, self._weights), messages, predicted, self.plan.within)

    def _predict(self, ticks: int) -> float:
        """Predict the messages of the next ticks. A new sub-query always sends at its first."""
        nodes = self._network.nodes
        return math.fsum(
            forecast.rate * ticks + (0 if nodes[part.aggregator.name].ticks else 1 - forecast.rate)
            for part, forecast in zip(self.plan.subqueries, self.plan._forecasts, strict=True)
        )
