"""A local cluster, beside the shards that a user would write, and beside one engine."""

from heapq import merge
from itertools import islice

from benchmarks.workloads.common import WEIGHTS, Leaderboard, answer, posts, run, workload
from thsub_engine import Table, TimeWindow, TopK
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
