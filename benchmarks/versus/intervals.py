"""`IntervalIndex` against NCLS, superintervals and a dict of buckets: python -m benchmarks.versus.intervals

Bounds are integers, which is all that the peers take. Every race first checks that the answers agree.
"""

from time import perf_counter
from timeit import repeat

import numpy as np

from benchmarks.races.peers import Buckets
from thsub_engine.intervals import IntervalIndex

SPAN = 10_000_000

# Each gives n positions on the line, and n widths.
SHAPES = {
    "uniform": lambda rng, n: (rng.integers(0, SPAN, n), rng.integers(0, 3000, n)),
    "points": lambda rng, n: (rng.integers(0, SPAN // 500, n), np.zeros(n, int)),
    "skewed": lambda rng, n: (rng.lognormal(13, 1.5, n).clip(0, 2e9).astype(int), rng.integers(0, 500, n)),
    "clustered": lambda rng, n: (
        rng.integers(1, 20, n) * SPAN + rng.normal(0, 3000, n).astype(int),
        rng.integers(0, 100, n),
    ),
    "mixed widths": lambda rng, n: (rng.integers(0, SPAN, n), (10 ** rng.uniform(0, 5, n)).astype(int)),
    "drifting": lambda rng, n: (np.arange(n) * 100 + rng.integers(0, 1000, n), rng.integers(0, 3000, n)),
}


def race_searches(lows, highs, values):
    """The hits for each value, and the nanoseconds for each value of the engine, NCLS and superintervals."""
    from ncls import NCLS
    from superintervals import IntervalMap

    index, count, positions = IntervalIndex(), len(lows), np.arange(len(values))
    index.add(lows, highs)
    nested, after = NCLS(lows, highs + 1, np.arange(count)), values + 1
    flat, narrow = IntervalMap.from_arrays(lows.astype("i4"), highs.astype("i4")), values.astype("i4")
    calls = [
        lambda: index.stab(values),
        lambda: nested.all_overlaps_both(values, after, positions),
        lambda: flat.search_idxs_batch(narrow, narrow),
    ]
    ours, theirs = (np.sort(at * count + ids) for at, ids in (calls[0](), calls[1]()))
    if not np.array_equal(ours, theirs):
        raise SystemExit("the answers differ")
    return len(ours) / len(values), *(min(repeat(call, number=1, repeat=3)) / len(values) * 1e9 for call in calls)


def race_churn(lows, highs, held):
    """The nanoseconds of the engine and of the buckets to remove the oldest interval, add one and search near it."""
    spans, times, answers = list(zip(lows.tolist(), highs.tolist(), strict=True)), [], []
    for index in IntervalIndex(), Buckets(max(1, int((highs - lows).mean()))):
        for low, high in spans[:held]:
            index.add(low, high)
        found, start = [], perf_counter()
        for i, (low, high) in enumerate(spans[held:]):
            index.remove([i])
            index.add(low, high)
            found.append(index.stab([low])[1])
        times.append((perf_counter() - start) / len(found) * 1e9)
        answers.append([sorted(ids) for ids in found])
    if answers[0] != answers[1]:
        raise SystemExit("the answers differ")
    return times


def main():
    rng = np.random.default_rng(7)
    print(f"{'ns for each':14}{'hits':>6}{'search':>8}{'best peer':>11}{'':7}{'churn':>8}{'buckets':>9}")
    for name, draw in SHAPES.items():
        lows, widths = draw(rng, 60_000)
        values = rng.choice(lows, 100_000) + rng.integers(0, 50, 100_000)
        hits, ours, *peers = race_searches(lows, lows + widths, values)
        churn, buckets = race_churn(lows, lows + widths, 30_000)
        searches = f"{hits:6.0f}{ours:8.0f}{min(peers):11.0f}{min(peers) / ours:6.1f}x"
        print(f"{name:14}{searches}{churn:8.0f}{buckets:9.0f}{buckets / churn:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
