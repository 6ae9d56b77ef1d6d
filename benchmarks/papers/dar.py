"""The experiment of Mohamud et al., with the engine as a third line: python -m benchmarks.papers.dar

A stream of 1,000 seconds, half of whose objects repeat earlier ones, is cut into three windows of 400 that overlap by
100. DAR's pairs are mined from a log of the same objects, shuffled into three windows. Logging and mining are timed
apart, and not charged to DAR.

The paper says only that its objects are random. Independent columns make large skylines, whose log grows with the
square of a window, so only the first 10,000 objects are logged. Correlated columns make skylines of a few objects, the
best case for a nested loop, and all objects are logged.
"""

import argparse
import os
from time import perf_counter

import numpy as np

import thsub_engine
from thsub_engine import dar

SIZE, SLIDE, SECONDS = 400, 300, 1000
HEADING = (
    f"{'objects':>10}{'columns':>8}{'logged':>12}{'frequent':>10}{'mining, ms':>11} |"
    f"{'comparisons: CSA':>17}{'DAR':>13}{'engine':>12} |{'ms: CSA':>9}{'DAR':>9}{'engine':>8}{'DAR/engine':>11}"
)


def stream(kind, objects, columns, seed=1):
    rng = np.random.default_rng(seed)
    distinct = rng.random((objects // 2, columns))
    if kind == "correlated":
        distinct = rng.normal(0.5, 0.15, (len(distinct), 1)) + rng.normal(0, 0.04, distinct.shape)
    points = rng.permutation(np.concatenate([distinct, distinct[rng.integers(0, len(distinct), len(distinct))]]))
    return points, np.arange(len(points)) * SECONDS // len(points)


def train(points, seed=2):
    log = dar.ComparisonLog()
    for window in np.array_split(np.random.default_rng(seed).permutation(points), 3):
        dar.skyline(window, log=log)
    return log, dar.FrequentPairs(log)


def run_nested(points, times, pairs):
    outcomes = dar.window_skylines(points, times, SIZE, SLIDE, pairs).values()
    return [outcome.positions.tolist() for outcome in outcomes], sum(outcome.comparisons for outcome in outcomes)


def run_engine(columns, times):
    engine = thsub_engine.Engine(thsub_engine.TimeWindow("time", SIZE, SLIDE, offset=SIZE - SLIDE))
    engine.subscribe("skyline", thsub_engine.Skyline(min=list(columns)))
    answers, start = [], 0
    for end in range(SIZE, SECONDS + 1, SLIDE):
        stop = np.searchsorted(times, end)
        engine.push({name: values[start:stop] for name, values in (columns | {"time": times}).items()})
        engine.advance(end)
        answers.append(engine.result("skyline")["_seq"].tolist())
        start = stop
    return answers, engine.stats().dominance_tests


def timed(call, *arguments):
    """The best of up to five tries, in milliseconds; a slow call gets one."""
    tries = []
    while len(tries) < 5 and sum(tries) < 300:
        start = perf_counter()
        value = call(*arguments)
        tries.append((perf_counter() - start) * 1000)
    return min(tries), value


def measure(kind, objects, width):
    """Print one line, and return DAR's time and the engine's."""
    points, times = stream(kind, objects, width)
    columns = {f"c{j}": values.copy() for j, values in enumerate(points.T)}
    mining, (log, pairs) = timed(train, points if kind == "correlated" else points[:10_000])
    runs = [timed(run_nested, points, times, None), timed(run_nested, points, times, pairs)]
    (plain, reduced, ours), results = zip(*runs, timed(run_engine, columns, times), strict=True)
    answers, counts = zip(*results, strict=True)
    if not answers[0] == answers[1] == answers[2]:
        raise SystemExit("the answers differ")
    print(
        f"{objects:10,}{width:8}{len(log):12,}{len(pairs):10,}{mining:11.0f} |"
        f"{counts[0]:17,}{counts[1]:13,}{counts[2]:12,} |{plain:9.1f}{reduced:9.1f}{ours:8.1f}{reduced / ours:10.1f}x",
        flush=True,
    )
    return reduced, ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000, help="in the sweeps over columns")
    objects = parser.parse_args().objects
    os.environ["THSUB_NUM_THREADS"] = "1"
    sweeps = [
        ("independent", [(objects, width) for width in range(2, 11)]),
        ("independent", [(objects // share, 10) for share in (50, 10, 2)]),
        ("correlated", [(objects, width) for width in range(2, 11)]),
    ]
    for kind, cases in sweeps:
        print(f"\n{kind} columns\n{HEADING}")
        reduced, ours = np.sum([measure(kind, *case) for case in cases], axis=0)
        print(f"in all, DAR takes {reduced / ours:.1f} times as long as the engine")


if __name__ == "__main__":
    main()
