"""Simulates a plan: sources refresh aggregators, and aggregators refresh the client.

Both links are bounded sums in an `Engine`. A source's link is the sum of its one item, within the item's staleness.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from thsub_engine import BoundedSum, Engine, TimeWindow
from thsub_engine.aggregators.descriptions import ByItem, SubQuery
from thsub_engine.aggregators.series import Floats

Ints = NDArray[np.int64]

# Closes at every tick and is too long for a row to expire, so that the loop over ticks runs in the compiled core.
EVERY_TICK = TimeWindow("tick", size=2**50, slide=1)
BLOCK = 2**18  # how many values go through the network at once, which bounds the memory of a long replay


class RefreshLink:
    """Sends each of its sums whenever it leaves its bound. Items are numbers, and so are sums, in the order given."""

    def __init__(self, sums: Sequence[BoundedSum]) -> None:
        self.numbers = {str(number): number for number in range(len(sums))}
        self.engine = Engine(EVERY_TICK, key="item", columns=["tick", "item", "reading"])
        self.engine.subscribe_many(dict(zip(self.numbers, sums, strict=True)))

    def send(self, ticks: Ints, items: Ints, readings: Floats, until: int) -> tuple[Ints, Ints, Floats]:
        """Take updates in order of tick, all before `until`, and give the refreshes: tick, number of sum, value."""
        pushed = self.engine.push({"tick": ticks, "item": items, "reading": readings})
        tables = [changes.table for changes in (pushed, self.engine.advance(until)) if changes]
        if not tables:
            return ticks[:0], items[:0], readings[:0]
        ends, names, values = (
            np.concatenate([table[column][table["_op"] > 0] for table in tables])
            for column in ("_end", "_query", "value")
        )
        return ends - 1, np.fromiter(map(self.numbers.__getitem__, names), np.int64, len(names)), values


class AggregatorNode:
    """One aggregator's engine, the sources' link to it, and the client's copy of each of its sub-queries."""

    def __init__(self, subqueries: tuple[SubQuery, ...], row_of: dict[Hashable, int]) -> None:
        items = [item for subquery in subqueries for item in subquery.weights]
        staleness = subqueries[0].aggregator.staleness
        numbers = count()
        self.subqueries = subqueries
        self.rows = [row_of[item] for item in items]
        self.sources = RefreshLink([_sum({number: 1.0}, staleness[item]) for number, item in enumerate(items)])
        sums = [_sum({next(numbers): weight for weight in part.weights.values()}, part.slack) for part in subqueries]
        self.aggregator = RefreshLink(sums)
        self.ticks = 0
        self.readings = np.full(len(items), np.nan)  # each item's value at the last tick
        self.copies = np.zeros(len(subqueries))  # the value last sent of each sub-query

    def run(self, values: Floats) -> Iterator[tuple[Floats, int]]:
        """For each sub-query, the client's copy at each of these ticks and how many messages that took."""
        readings = values[self.rows].T
        start, until = self.ticks, self.ticks + len(readings)
        moved = readings != np.vstack([self.readings, readings[:-1]])
        ticks, items = np.nonzero(moved)
        stale = self.sources.send(start + ticks, items, readings[moved], until)
        ticks, numbers, sent = self.aggregator.send(*stale, until)
        self.ticks, self.readings = until, readings[-1].copy()
        order = np.argsort(numbers, kind="stable")
        for number, own in enumerate(np.split(order, np.searchsorted(numbers[order], range(1, len(self.copies))))):
            held = np.concatenate([self.copies[number : number + 1], sent[own]])
            self.copies[number] = held[-1]
            yield held[np.searchsorted(ticks[own], np.arange(start, until), side="right")], len(own)


class Network:
    """The nodes of one query. `values` always has a row for each of the query's items, in its order."""

    def __init__(self, weights: ByItem, subqueries: Sequence[SubQuery]) -> None:
        self.row_of = {item: row for row, item in enumerate(weights)}
        self.nodes: dict[Hashable, AggregatorNode] = {}
        self.switch_to(subqueries)

    def switch_to(self, subqueries: Sequence[SubQuery]) -> None:
        """Change plans between two ticks. A new node sends every sub-query at once, so the bound always holds."""
        parts: dict[Hashable, list[SubQuery]] = {}
        for subquery in subqueries:
            parts.setdefault(subquery.aggregator.name, []).append(subquery)
        self.nodes = {name: self._node(name, tuple(own)) for name, own in parts.items()}

    def run(self, values: Floats) -> tuple[Floats, int]:
        """The client's sum at each of these ticks, and the messages that it got."""
        reported, messages = np.zeros(values.shape[1]), 0
        ticks = max(1, BLOCK // len(values))
        for start in range(0, len(reported), ticks):
            for node in self.nodes.values():
                for copy, sent in node.run(values[:, start : start + ticks]):
                    reported[start : start + ticks] += copy
                    messages += sent
        return reported, messages

    def _node(self, name: Hashable, subqueries: tuple[SubQuery, ...]) -> AggregatorNode:
        running = self.nodes.get(name)
        return running if running and running.subqueries == subqueries else AggregatorNode(subqueries, self.row_of)


def _sum(weights: dict[int, float], within: float) -> BoundedSum:
    return BoundedSum(weights, of="reading", within=within)
