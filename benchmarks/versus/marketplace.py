"""A marketplace of saved searches: python -m benchmarks.versus.marketplace [QUERIES] [LISTINGS]

Each search is a top 10 with its own weights, a city and a price range. Listings are posted, repriced and sold while
searches come and go. The same run with 1,000 searches gives the costs to compare with; each has a process of its own,
on one thread. Exits 1 if an answer differs from brute force or a cost is past its limit.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import process_time

import numpy as np

from thsub_engine import Changes, Engine, Range, TopK

CITIES = np.array([f"city {i}" for i in range(100)], object)
K, BATCH, ROUNDS, CHURN, CHECKED, FEW = 10, 1000, 100, 10, 100, 1000
MOST_BYTES, MOST_GROWTH = 4096, 3


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def saved_search(rng: np.random.Generator) -> TopK:
    low = round(rng.lognormal(4.3, 0.5))
    weights = {"price": -rng.uniform(0.1, 2), "rating": rng.uniform(1, 40), "distance": -rng.uniform(0.1, 5)}
    where = {"city": CITIES[rng.integers(len(CITIES))], "price": Range(low, round(low * rng.uniform(1.1, 2)))}
    return TopK(K, weights, where=where)


class Market:
    """An engine, and a plain copy of the listings to check it by."""

    def __init__(self, listings: int) -> None:
        self.rng = rng = np.random.default_rng(1)
        total = listings + ROUNDS * BATCH
        self.cities = rng.integers(len(CITIES), size=total, dtype=np.int8)
        self.columns = {
            "id": np.arange(total),
            "city": CITIES[self.cities],
            "price": rng.lognormal(4.6, 0.6, total).round(2),
            "rating": rng.uniform(1, 5, total).round(1),
            "distance": rng.exponential(5, total).round(2),
        }
        self.on_sale = np.arange(listings)
        self.posted = listings
        self.engine = Engine(key="id")
        for start in range(0, listings, 10 * BATCH):
            self.engine.push(self.rows(self.on_sale[start : start + 10 * BATCH]))

    def rows(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[ids] for name, values in self.columns.items()}

    def trade(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The rows and sold keys of a batch: a quarter of it sales, a quarter new listings, half new prices."""
        spots = self.rng.choice(len(self.on_sale), BATCH * 3 // 4, replace=False)
        sold, repriced = np.split(self.on_sale[spots], [BATCH // 4])
        new = self.on_sale[spots[: len(sold)]] = np.arange(self.posted, self.posted + len(sold))
        self.posted += len(new)
        prices = self.columns["price"]
        prices[repriced] = (prices[repriced] * self.rng.uniform(0.8, 1.2, len(repriced))).round(2)
        return self.rows(np.r_[repriced, new]), sold

    def brute_force(self, query: TopK) -> list[int]:
        prices, wanted = self.columns["price"], query.where["price"]
        ids = self.on_sale[self.cities[self.on_sale] == CITIES.tolist().index(query.where["city"])]
        ids = np.sort(ids[(prices[ids] >= wanted.low) & (prices[ids] <= wanted.high)])
        scores = sum(weight * self.columns[name][ids] for name, weight in sorted(query.weights.items()))
        return ids[np.argsort(-scores, kind="stable")[:K]].tolist()


class Run:
    """Times the calls of one run, and adds up the deltas of a sample of searches."""

    def __init__(self, queries: int, listings: int) -> None:
        self.market, self.rng, self.queries = Market(listings), np.random.default_rng(2), queries
        self.engine = self.market.engine
        self.seconds: Counter[str] = Counter()
        self.work: Counter[str] = Counter()
        self.told: dict[str, Counter[int]] = {f"user {i}": Counter() for i in range(queries - CHECKED, queries)}

    def timed(self, job: str, call: Callable[..., Changes | None], *arguments: object, **options: object) -> None:
        start = process_time()
        changes = call(*arguments, **options)
        table = () if changes is None else changes.table
        self.seconds[job] += process_time() - start
        self.work[job] += BATCH + len(table) if job == "a row or a change" else 1
        if len(table):
            self.follow(changes)

    def follow(self, changes: Changes) -> None:
        for name, key, sign in zip(*(changes.table[c].tolist() for c in ("_query", "id", "_op")), strict=True):
            if name in self.told:
                self.told[name][key] += sign

    def subscribe(self, first: int, stop: int) -> None:
        for start in range(first, stop, BATCH):
            users = range(start, min(start + BATCH, stop))
            self.follow(self.engine.subscribe_many({f"user {i}": saved_search(self.rng) for i in users}))

    def measure(self) -> dict[str, float]:
        self.subscribe(0, FEW)
        before = resident_bytes()
        self.subscribe(FEW, self.queries)
        leaving = iter(self.rng.integers(0, self.queries - CHECKED, ROUNDS * CHURN).tolist())
        for _ in range(ROUNDS):
            rows, sold = self.market.trade()
            self.timed("a row or a change", self.engine.push, rows, delete=sold)
            for _ in range(CHURN):
                name = f"user {next(leaving)}"
                self.timed("unsubscribe", self.engine.unsubscribe, name)
                self.timed("subscribe", self.engine.subscribe, name, saved_search(self.rng))
        size = (resident_bytes() - before) / max(self.queries - FEW, 1)
        self.check()
        return {**{job: self.seconds[job] / self.work[job] for job in self.work}, "bytes": size}

    def check(self) -> None:
        for name, told in self.told.items():
            expected = self.market.brute_force(self.engine.queries[name])
            if self.engine.result(name)["id"].tolist() != expected or sorted(told.elements()) != sorted(expected):
                raise AssertionError(f"the answer for {name} differs from brute force")


def measure(queries: int, listings: int) -> dict[str, float]:
    return Run(queries, listings).measure()


def main(queries: int = 100_000, listings: int = 1_000_000) -> bool:
    os.environ["THSUB_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        few, many = pool.map(measure, [FEW, queries], [listings, listings])
    size, jobs = many.pop("bytes"), list(many)
    print(f"{listings:,} listings; {CHECKED} answers of each run, and their deltas, match brute force")
    print(f"{'microseconds':20}{FEW:>9,} queries{queries:>11,} queries   growth (limit {MOST_GROWTH}x)")
    for job in jobs:
        print(f"{job:20}{few[job] * 1e6:17.2f}{many[job] * 1e6:19.2f}{many[job] / few[job]:8.1f}x")
    print(f"a query takes {size:,.0f} bytes (limit {MOST_BYTES:,})")
    return size <= MOST_BYTES and all(many[job] <= MOST_GROWTH * few[job] for job in jobs)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
