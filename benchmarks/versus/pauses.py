"""The longest small push, and the memory left after a burst: python -m benchmarks.versus.pauses [CASE ...] [--rows N]

A case is QUERY/KEY/WINDOW, such as top-k/text/count, or else "burst". The engine is filled by pushes of 100 rows, and
then takes half as many again. With a key, those replace held rows at random. Times are the thread's processor time.
Each burst has three tenths as many rows, and is measured in a fresh process, on Linux.
"""

import argparse
import subprocess
import sys
from time import thread_time

import numpy as np

import thsub_engine as ts
from benchmarks.versus.memory import resident

SMALL, LARGE, LEFT = 100, 10_000, 20
GROUPS = ts.GroupBy("group", n=ts.Count(), total=ts.Sum("a"))
EXTREMES = ts.GroupBy("group", most=ts.Max("a"), kinds=ts.CountDistinct("t"))
QUERIES = {
    "top-k": ts.TopK(10, {"a": 1, "b": 2}),
    "order": ts.TopK(10, order_by=[ts.Desc("group"), "a"]),
    "per": ts.TopK(3, max="a", per="group"),
    "leaderboard": ts.Leaderboard(10, max="a"),
    "skyline": ts.Skyline(min=["a", "b"]),
    "skyband": ts.Skyband(3, min=["a", "b"]),
    "dominating": ts.TopKDominating(3, min=["a", "b"]),
    "nearby": ts.TopK(10, {ts.Distance({"a": 0.3, "b": 0.6}): -1}),
    "match": ts.Match({"a": ts.Range(0, 0.01)}),
    "sum": ts.BoundedSum(of="a", within=100),
    "groups": ts.TopK(10, max="n", over=GROUPS),
    "extremes": ts.TopK(10, max="most", over=EXTREMES),
}
CASES = ["top-k/none/none", "top-k/text/time", *(f"{query}/integer/count" for query in QUERIES), "groups/none/time"]
BURSTS = [("text", "none"), ("integer", "none"), ("text", "time"), ("none", "time")]


def batch(rng, ids, key, times):
    columns = {"id": np.array([f"id-{i}" for i in ids.tolist()], object) if key == "text" else ids, "t": times}
    return columns | {"a": rng.random(len(ids)), "b": rng.random(len(ids)), "group": ids // 10}


def pushes(engine, rng, key, start, stop, known):
    """Push rows `start` to `stop`, 100 at a time, and return each push's seconds. Keys below `known` come again."""
    seconds = []
    for first in range(start, stop, LARGE):
        times = np.arange(first, first + LARGE)
        columns = batch(rng, rng.integers(0, known, LARGE) if known else times, key, times)
        for at in range(0, LARGE, SMALL):
            rows = {name: values[at : at + SMALL] for name, values in columns.items()}
            started = thread_time()
            engine.push(rows)
            seconds.append(thread_time() - started)
    return np.array(seconds)


def pauses(case, rows):
    query, key, window = case.split("/")
    windows = {"none": None, "count": ts.CountWindow(rows, SMALL), "time": ts.TimeWindow("t", rows, SMALL)}
    engine, rng = ts.Engine(windows[window], key=None if key == "none" else "id"), np.random.default_rng(0)
    engine.subscribe("q", QUERIES[query])
    filling = pushes(engine, rng, key, 0, rows, 0)
    after = pushes(engine, rng, key, rows, rows + rows // 2 // LARGE * LARGE, 0 if key == "none" else rows)
    worst = max(filling.max(), after.max())
    print(
        f"| {case} | {filling.sum():.2f} | {filling.max() * 1e3:.1f} | {after.max() * 1e3:.1f} "
        f"| {worst / filling.sum():.2%} |",
        flush=True,
    )


def burst(key, window, rows):
    """Megabytes that the process has grown by: with the burst held, and once 20 rows, drawn at random, are left."""
    engine = ts.Engine(
        ts.TimeWindow("t", 10, 1, lateness=20) if window == "time" else None, key=None if key == "none" else "id"
    )
    engine.subscribe_many(QUERIES)
    rng = np.random.default_rng(0)
    left, before = rng.choice(rows, LEFT, replace=False), resident()
    for first in range(0, rows, LARGE):
        ids = np.arange(first, first + LARGE)
        engine.push(batch(rng, ids, key, np.isin(ids, left) * 5))
    if engine.window:
        engine.advance(6)
    full = resident()
    if engine.window:
        engine.advance(12)
    for first in range(0, 0 if engine.window else rows, LARGE):
        ids = np.setdiff1d(np.arange(first, first + LARGE), left)
        engine.delete(batch(rng, ids, key, ids)["id"])
    assert engine.stats().held == LEFT
    return (full - before) / 1e6, (resident() - before) / 1e6


def measured_burst(key, window, rows):
    script = f"from benchmarks.versus.pauses import burst; print(*burst({key!r}, {window!r}, {rows}))"
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", script]).split()))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=[*CASES, "burst"])
    parser.add_argument("--rows", type=lambda text: max(1, int(text) // LARGE) * LARGE, default=10_000_000)
    options = parser.parse_args()
    print("| case | filling, s | longest push in it, ms | after it, ms | share of filling |\n|---|--:|--:|--:|--:|")
    for case in options.cases:
        if case != "burst":
            pauses(case, options.rows)
    for key, window in BURSTS if "burst" in options.cases else []:
        full, after = measured_burst(key, window, options.rows // LARGE * 3 // 10 * LARGE)
        print(f"\nA burst with key {key} and window {window} takes {full:.0f} MB, and leaves {after:.0f} MB.")


if __name__ == "__main__":
    main()
