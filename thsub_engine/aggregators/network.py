"""Sub-queries at work: sources refresh aggregators, and aggregators refresh the client.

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

# A window closes at every tick and lets no row expire, so the loop over ticks is the engine's own.
EVERY_TICK = TimeWindow("tick", size=2**50, slide=1)

# How many values go through the network at once, which bounds the memory of a long replay.
BLOCK = 2**18


class Link:
    """An engine with bounded sums over numbered items. Sums are numbered in the order given."""

    def __init__(self, sums: Sequence[BoundedSum]) -> None:
        self.numbers = {str(number): number for number in range(len(sums))}
        self.engine = Engine(EVERY_TICK, key="item", columns=["tick", "item", "reading"])
        self.engine.subscribe_many(dict(zip(self.numbers, sums, strict=True)))

    def carry(self, ticks: Ints, items: Ints, readings: Floats, until: int) -> tuple[Ints, Ints, Floats]:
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


class Station:
    """One aggregator's engine, the sources' link to it, and the client's copy of each of its sub-queries."""

    def __init__(self, subqueries: tuple[SubQuery, ...], row_of: dict[Hashable, int]) -> None:
        items = [item for subquery in subqueries for item in subquery.weights]
        staleness = subqueries[0].aggregator.staleness
        numbers = count()
        self.subqueries = subqueries
        self.rows = [row_of[item] for item in items]
        self.sources = Link([_sum({number: 1.0}, staleness[item]) for number, item in enumerate(items)])
        self.aggregator = Link([_sum({next(numbers): w for w in s.weights.values()}, s.slack) for s in subqueries])
        self.ticks = 0
        self.readings = np.full(len(items), np.nan)
        self.copies = np.zeros(len(subqueries))

    def run(self, values: Floats) -> Iterator[tuple[Floats, int]]:
        """For each sub-query, the client's copy at each of these ticks and how many messages that took."""
        readings = values[self.rows].T
        start, until = self.ticks, self.ticks + len(readings)
        moved = readings != np.vstack([self.readings, readings[:-1]])
        ticks, items = np.nonzero(moved)
        stale = self.sources.carry(start + ticks, items, readings[moved], until)
        ticks, numbers, sent = self.aggregator.carry(*stale, until)
        self.ticks, self.readings = until, readings[-1].copy()
        order = np.argsort(numbers, kind="stable")
        for number, own in enumerate(np.split(order, np.searchsorted(numbers[order], range(1, len(self.copies))))):
            held = np.concatenate([self.copies[number : number + 1], sent[own]])
            self.copies[number] = held[-1]
            yield held[np.searchsorted(ticks[own], np.arange(start, until), side="right")], len(own)


class Network:
    """The stations of one query. `values` always has a row for each of the query's items, in its order."""

    def __init__(self, weights: ByItem, subqueries: Sequence[SubQuery]) -> None:
        self.row_of = {item: row for row, item in enumerate(weights)}
        self.stations: dict[Hashable, Station] = {}
        self.arrange(subqueries)

    def arrange(self, subqueries: Sequence[SubQuery]) -> None:
        """Switch between two ticks. A new station sends each sub-query at its first tick, so the bound never lapses."""
        parts: dict[Hashable, list[SubQuery]] = {}
        for subquery in subqueries:
            parts.setdefault(subquery.aggregator.name, []).append(subquery)
        self.stations = {name: self._station(name, tuple(own)) for name, own in parts.items()}

    def run(self, values: Floats) -> tuple[Floats, int]:
        """The client's sum at each of these ticks, and the messages that it got."""
        reported, messages = np.zeros(values.shape[1]), 0
        ticks = max(1, BLOCK // len(values))
        for start in range(0, len(reported), ticks):
            for station in self.stations.values():
                for copy, sent in station.run(values[:, start : start + ticks]):
                    reported[start : start + ticks] += copy
                    messages += sent
        return reported, messages

    def _station(self, name: Hashable, subqueries: tuple[SubQuery, ...]) -> Station:
        running = self.stations.get(name)
        return running if running and running.subqueries == subqueries else Station(subqueries, self.row_of)


def _sum(weights: dict[int, float], within: float) -> BoundedSum:
    return BoundedSum(weights, of="reading", within=within)
