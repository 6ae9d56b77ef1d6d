"""A local cluster, beside the shards that a user would write, and beside one engine."""

from heapq import merge
from itertools import islice

import numpy as np

from benchmarks.workloads.additions import NEAR, TICKS, WINDOW, offers
from benchmarks.workloads.common import WEIGHTS, Leaderboard, answer, listings, posts, run, workload
from thsub_engine import (
    All,
    Count,
    CountDistinct,
    Desc,
    Engine,
    GroupBy,
    Match,
    Max,
    Mean,
    Range,
    Skyline,
    Sum,
    Table,
    TimeWindow,
    TopK,
)
from thsub_engine.distributed import Cluster

NODES = 4
QUERY = {"q": TopK(10, WEIGHTS)}


def _clustered(batches, window=None):
    with Cluster(NODES, window, key="id") as cluster:
        cluster.subscribe_many(QUERY)
        for batch in batches:
            cluster.push(batch)
        return answer(cluster, "id")


def _sharded(batches):
    shards, best = [Leaderboard() for _ in range(NODES)], []
    for batch in batches:
        for row in batch:
            shards[hash(row["id"]) % NODES].put(row)
        best = list(islice(merge(*(shard.ranked[:10] for shard in shards)), 10))
    return sorted(key for _, key in best)


def _batches(n, size):
    rows = posts(n)
    return [rows[start : start + size] for start in range(0, n, size)]


def _against_shards(size):
    def make(n):
        batches = _batches(n, size)
        return lambda: _clustered(batches), lambda: _sharded(batches)

    return make


_SHARDS = "four `SortedList`s, merged after each batch"
workload("cluster: 100 dicts a call", _SHARDS, 1000, 50_000)(_against_shards(100))
workload("cluster: 10,000 dicts a call", _SHARDS, 100_000)(_against_shards(10_000))


@workload("cluster: columns, text keys and date-times in a window", "one `Engine`", 1000, 200_000)
def windowed(n):
    batches = list(map(Table.from_rows, _batches(n, n // 10)))
    window = TimeWindow("at", f"{n // 5}s", f"{n // 20}s")
    return lambda: _clustered(batches, window), lambda: answer(run(QUERY, batches, window, key="id"), "id")


CITIES = GroupBy("city", n=Count(), price=Mean("price"), best=Max("rating"))
SELLERS = GroupBy("seller", n=Count(), total=Sum("price"))
# What each workload's query is, and the column that names the rows of its answer.
QUERIES = {
    "order_by": (TopK(10, order_by=["city", Desc("rating")]), "id"),
    "the best of each seller": (TopK(1, order_by=Desc("rating"), per="seller"), "id"),
    "tags": (Match({"tags": All("pool", "wifi")}), "id"),
    "a path": (TopK(10, min="offer.price"), "id"),
    "a distance": (TopK(10, {"price": -1, NEAR: -20}, where={NEAR: Range(high=30)}), "id"),
    "a skyline with a distance": (Skyline(min=["price", NEAR]), "id"),
    "a span": (TopK(10, WEIGHTS, span=2), "id"),
    "50 groups": (TopK(10, max="price", over=CITIES), "city"),
    "a group for every ten rows": (TopK(10, max="total", over=SELLERS), "seller"),
    "distinct counts": (TopK(10, max="n", over=GroupBy("city", n=CountDistinct("seller"))), "city"),
}


def _in_ticks(columns):
    rows = Table.from_columns(columns)
    return [rows.take(slice(len(rows) * tick // TICKS, len(rows) * (tick + 1) // TICKS)) for tick in range(TICKS)]


def _against_engine(query, column, columns, take=lambda target, batch: target.push(batch), **settings):
    batches = _in_ticks(columns)

    def job(target):
        target.subscribe("q", query)
        for batch in batches:
            if changes := take(target, batch):
                changes.table["_op"]
        return answer(target, column)

    return lambda: job(Cluster(NODES, **settings)), lambda: job(Engine(**settings))


def _windowed(query, column):
    def make(n):
        columns = {
            name: offers(n)[name] for name in ("id", "tick", *(path.split(".")[0] for path in query.stream_columns))
        }
        return _against_engine(query, column, columns, window=WINDOW)

    return make


for _name, (_query, _column) in QUERIES.items():
    workload(f"cluster: {_name}", "one `Engine`", 1000, 200_000)(_windowed(_query, _column))


@workload("cluster: a change feed", "one `Engine`", 1000, 200_000)
def change_feed(n):
    rng = np.random.default_rng(5)
    columns = listings(n, n // 4) | {"lsn": np.arange(n) + rng.integers(0, 100, n), "gone": rng.random(n) < 0.1}
    columns["ends"] = np.arange(n) + rng.integers(0, n, n)

    def take(target, batch):
        target.advance(batch["lsn"][0])
        return target.push(batch)

    return _against_engine(QUERY["q"], "id", columns, take, key="id", version="lsn", deleted="gone", expires="ends")


def _adding(take):
    def make(n):
        columns = {name: listings(n, n // 4)[name] for name in ("id", "price")}
        return _against_engine(TopK(10, max="price"), "id", columns, take, key="id")

    return make


def _update_each(target, batch):
    for row in batch:
        target.update_one(row, add="price")


workload("cluster: update", "one `Engine`", 1000, 200_000)(_adding(lambda target, rows: target.update(rows, "price")))
workload("cluster: update_one", "one `Engine`", 1000, 10_000)(_adding(_update_each))
