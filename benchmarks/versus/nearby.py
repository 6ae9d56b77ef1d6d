"""Saved searches that each have their own place: python -m benchmarks.versus.nearby [rates|memory|skylines|cliffs]

Listings and searches lie around some towns, in a region of 200 km. Each memory figure is from a fresh process on Linux.
"""

import subprocess
import sys
from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.versus.memory import resident
from thsub_engine import All, CountWindow, Engine, GeoDistance, Match, Range, Skyline, TopK, TopKDominating

TAGS = np.array([f"tag-{i}" for i in range(24)], object)
KINDS = 5


class Market:
    """Draws listings, changes to them, and queries. Each method that draws queries returns them by name."""

    def __init__(self, size, towns=30, seed=0):
        self.size, self.rng = size, np.random.default_rng(seed)
        self.towns = np.array([59, 10]) + self.rng.random((towns, 2)) * [1.8, 3.6]
        self.homes = self.places(size)
        tag_lists = np.fromiter((self.some_tags(12) for _ in range(1000)), object)
        self.tags = self.rng.choice(tag_lists, size)

    def places(self, count):
        return self.rng.choice(self.towns, count) + self.rng.normal(0, [0.08, 0.16], (count, 2))

    def some_tags(self, most):
        return sorted(set(TAGS[self.rng.integers(0, len(TAGS), self.rng.binomial(most, 0.6))]))

    def listings(self, ids=None):
        ids = np.arange(self.size) if ids is None else ids
        (lat, lon), prices = self.homes[ids].T.copy(), self.rng.uniform(40, 500, len(ids))
        return {"id": ids, "lat": lat, "lon": lon, "price": prices, "kind": ids % KINDS, "tags": self.tags[ids]}

    def repriced(self, count):
        return self.listings(self.rng.integers(0, self.size, count))

    def moved(self, count):
        ids = self.rng.integers(0, self.size, count)
        self.homes[ids] = self.places(count)
        return self.listings(ids)

    def distances(self, count):
        return [GeoDistance(*place) for place in self.places(count).tolist()]

    def conditions(self, near, km):
        where = {near: Range(high=self.rng.uniform(km / 2, km)), "price": Range(high=self.rng.uniform(100, 400))}
        tags = self.some_tags(2)
        return where | {"tags": All(*tags)} if tags else where

    def weights(self, near):
        return {"price": -1, near: -self.rng.uniform(1, 30)}

    def searches(self, count, km, per=None):
        return self.named("search", count, lambda d: TopK(10, self.weights(d), where=self.conditions(d, km), per=per))

    def nearest(self, count, per=None):
        return self.named("nearest", count, lambda near: TopK(10, self.weights(near), per=per))

    def alerts(self, count, km):
        return self.named("alert", count, lambda near: Match(self.conditions(near, km)))

    def skylines(self, count, km=None, per=None):
        return self.named("front", count, lambda d: Skyline(["price", d], where=km and {d: Range(high=km)}, per=per))

    def dominating(self, count, km):
        return self.named("best", count, lambda d: TopKDominating(5, min=["price", d], where={d: Range(high=km)}))

    def named(self, prefix, count, make):
        return {f"{prefix} {i}": make(near) for i, near in enumerate(self.distances(count))}


def engine_with(market, queries, window=None):
    engine = Engine(window, key=None if window else "id")
    engine.push(market.listings())
    engine.subscribe_many(queries)
    return engine


def push_all(engine, batches):
    """Return the seconds taken, and how many lines the changes had."""
    start = perf_counter()
    lines = sum(len(engine.push(batch).table) for batch in batches)
    return perf_counter() - start, lines


def rates():
    print("| searches | listings | km | batch | subscribing, µs each | repriced rows/s | moved rows/s |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for count, size, km, batch in (1000, 20_000, 10, 1), (20_000, 100_000, 5, 100), (50_000, 1_000_000, 2, 1000):
        market = Market(size)
        engine, queries, start = engine_with(market, {}), market.searches(count, km), perf_counter()
        engine.subscribe_many(queries)
        each = (perf_counter() - start) / count * 1e6
        streams = ([change(batch) for _ in range(20_000 // batch)] for change in (market.repriced, market.moved))
        speeds = " | ".join(f"{20_000 / push_all(engine, stream)[0]:,.0f}" for stream in streams)
        print(f"| {count:,} | {size:,} | {km} | {batch:,} | {each:.0f} | {speeds} |")


def bytes_a_search(count=100_000, size=1_000_000):
    """What the query objects take, and what the engine adds for them, with its index of the rows."""
    market = Market(size, towns=100)
    engine = engine_with(market, {})
    engine.push(market.repriced(1000))  # the store grows for upserts, with or without queries
    before, queries, made = resident(), market.searches(count, km=5), resident()
    engine.subscribe_many(queries)
    push_all(engine, (market.repriced(1000) for _ in range(100)))
    return (made - before) // count, (resident() - made) // count


def memory():
    command = [sys.executable, "-c", "from benchmarks.versus.nearby import bytes_a_search as b; print(*b())"]
    objects, added = map(int, subprocess.check_output(command).split())
    print(f"100,000 searches over 1,000,000 listings: {added:,} bytes each, and {objects:,} for its query object")


def rows_in_circles(market, queries):
    """The mean, over a sample of the queries, by a flat approximation."""
    sample = [(near.point, test.high) for query in list(queries.values())[:50] for near, test in query.where.items()]
    return np.mean([(np.hypot(*((market.homes - at) * [111.2, 55.8]).T) <= km).sum() for at, km in sample])


def skylines():
    print("| listings | towns | km | rows in a circle | subscribing 1,000, ms | replacing every listing, ms |")
    print("|--:|--:|--:|--:|--:|--:|")
    for size, towns, km in (100_000, 10, 1), (100_000, 10, 3), (100_000, 10, 10), (1_000_000, 10, 1):
        market = Market(size, towns)
        queries = market.skylines(1000, km)
        engine, start = engine_with(market, market.skylines(1, km)), perf_counter()  # which builds the index of rows
        engine.subscribe_many(queries)
        first, (later, _) = perf_counter() - start, push_all(engine, [market.repriced(1000) for _ in range(50)])
        circle = rows_in_circles(market, queries)
        print(f"| {size:,} | {towns} | {km} | {circle:,.0f} | {first * 1e3:,.0f} | {later * size / 50:,.0f} |")


# How many queries at first, what draws them, and whether the engine has a window.
CLIFFS = {
    "searches": (2000, partial(Market.searches, km=5), False),
    "searches, window": (2000, partial(Market.searches, km=5), True),
    "searches, per": (2000, partial(Market.searches, km=5, per="kind"), False),
    "no radius": (2000, Market.nearest, False),
    "no radius, window": (2000, Market.nearest, True),
    "no radius, per": (500, partial(Market.nearest, per="kind"), False),
    "matches": (2000, partial(Market.alerts, km=2), False),
    "skylines": (500, partial(Market.skylines, km=5), False),
    "skylines, window": (500, partial(Market.skylines, km=5), True),
    "skylines, no radius": (200, Market.skylines, False),
    "dominating": (100, partial(Market.dominating, km=2), False),
}


def unit_cost(size, count, draw, has_window):
    """Nanoseconds for each row that is pushed or line that is reported."""
    market = Market(size)
    engine = engine_with(market, draw(market, count), CountWindow(size, 200) if has_window else None)
    push_all(engine, [market.repriced(200) for _ in range(10)])
    seconds, lines = push_all(engine, [market.repriced(200) for _ in range(50)])
    return seconds / (50 * 200 + lines) * 1e9


def cliffs(names=CLIFFS):
    print("| queries | ns for a row or a change | with ten times the queries | with ten times the rows |")
    print("|---|--:|--:|--:|")
    for name in names:
        count, *case = CLIFFS[name]
        base, *larger = (unit_cost(20_000 * rows, count * more, *case) for rows, more in [(1, 1), (1, 10), (10, 1)])
        print(f"| {name} | {base:,.0f} | {larger[0] / base:.1f}x | {larger[1] / base:.1f}x |", flush=True)


if __name__ == "__main__":
    for part in rates, memory, skylines, cliffs:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
            print()
