"""How a cluster scales, on nodes that feed themselves uniform rows of three ranked columns.

python -m benchmarks.versus.cluster_scaling ray           # two Ray nodes against one
python -m benchmarks.versus.cluster_scaling coordinator   # the coordinator's time and bytes, by the number of nodes
"""

import argparse
import time
from dataclasses import dataclass
from itertools import islice
from statistics import median
from unittest import mock

import numpy as np

from benchmarks.support.loopback_ray import loopback_ray
from thsub_engine import Skyline, TimeWindow, TopK
from thsub_engine.distributed import Cluster
from thsub_engine.distributed.node.node import Node

COLUMNS = ("a", "b", "c")
WINDOW = TimeWindow("t", size=10, slide=1)
ROWS = 200_000  # in a slide
WARM_UP = 15  # ticks, which fill the window and let the levels settle


@dataclass(frozen=True)
class Source:
    """One batch for each tick. The stream is cut into `shards`, which the nodes divide between them."""

    nodes: int
    shards: int
    rows: int  # in a shard, in a tick
    ticks: int

    def __call__(self, node, start):
        for tick in range(start, self.ticks):
            shards = range(node, self.shards, self.nodes)
            points = np.hstack([np.random.default_rng([tick, shard]).random((3, self.rows)) for shard in shards])
            ids = np.concatenate([np.arange(self.rows) + (tick * self.shards + shard) * self.rows for shard in shards])
            yield {"id": ids, "t": np.full(len(ids), tick), **dict(zip(COLUMNS, points, strict=True))}


def standing_queries(count):
    rng = np.random.default_rng(0)
    weights, ks = rng.dirichlet(np.ones(3), count).tolist(), rng.integers(1, 16, count).tolist()
    return {f"q{i}": TopK(ks[i], dict(zip(COLUMNS, weights[i], strict=True))) for i in range(count)}


def warmed_up(cluster, source, queries):
    cluster.subscribe_many(queries)
    feed = cluster.feed(source)
    for _ in islice(feed, WARM_UP):
        pass
    return feed


def ray_rate(nodes, rows, ticks):
    """Rows a second, and the last answers' keys."""
    queries = {**standing_queries(10), "front": Skyline(max=COLUMNS[:2])}
    with Cluster(nodes, WINDOW, key="id", backend="ray") as cluster:
        feed = warmed_up(cluster, Source(nodes, 2, rows // 2, WARM_UP + ticks), queries)
        started = time.perf_counter()
        for _ in feed:
            pass
        seconds = time.perf_counter() - started
        return rows * ticks / seconds, [sorted(cluster.result(name).tolist("id")) for name in queries]


def race(rows, ticks, repeats):
    """The median rates of one node and of two."""
    rates = {1: [], 2: []}
    for _ in range(repeats):
        answers = []
        for nodes, theirs in rates.items():
            rate, answer = ray_rate(nodes, rows, ticks)
            theirs.append(rate)
            answers.append(answer)
        if answers[0] != answers[1]:
            raise AssertionError("one node and two disagree")
    return map(median, rates.values())


def race_on_ray(options):
    """Ray's calls cost the same for any slide, so the gain depends on how many rows one holds."""
    print("| rows a slide | one node, rows/s | two nodes, rows/s | two against one |\n|--:|--:|--:|--:|")
    with loopback_ray():
        for rows in [options.rows] if options.rows else (ROWS, 500_000, 1_000_000):
            one, two = race(rows, options.ticks, options.repeats)
            print(f"| {rows:,} | {one:,.0f} | {two:,.0f} | {two / one:.2f}x |", flush=True)


def coordinator_cost(nodes, queries, rows, ticks):
    """The processor time outside the nodes, and the serialised bytes, for each tick."""
    in_nodes, handle = 0.0, Node.handle

    def timed(node, message):
        nonlocal in_nodes
        started = time.thread_time()
        reply = handle(node, message)
        in_nodes += time.thread_time() - started
        return reply

    with Cluster(nodes, WINDOW, key="id") as cluster:
        feed = warmed_up(cluster, Source(nodes, nodes, rows // nodes, WARM_UP + ticks), standing_queries(queries))
        before, started = cluster.traffic(), time.thread_time()
        with mock.patch.object(Node, "handle", timed):
            for _ in feed:
                pass
        seconds = time.thread_time() - started - in_nodes
        after = cluster.traffic()
    return seconds / ticks, (after.serialised_bytes - before.serialised_bytes) / ticks


def measure_coordinator(options):
    rows = options.rows or ROWS
    print(f"{rows:,} rows a slide, 10 slides a window\n")
    print("| nodes | queries | kB a slide | bytes a row | coordinator ms a slide | rows/s for one coordinator |")
    print("|--:|--:|--:|--:|--:|--:|")
    for nodes, queries in (8, 10), (64, 10), (512, 10), (8, 1000), (512, 1000):
        seconds, size = coordinator_cost(nodes, queries, rows, options.ticks)
        cells = f"{size / 1e3:,.0f} | {size / rows:.2f} | {seconds * 1e3:,.1f} | {rows / seconds:,.0f}"
        print(f"| {nodes} | {queries:,} | {cells} |")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("ray", "coordinator"))
    parser.add_argument("--rows", type=int, help="in each slide, over all nodes")
    parser.add_argument("--ticks", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    (race_on_ray if options.what == "ray" else measure_coordinator)(options)


if __name__ == "__main__":
    main()
