"""Measurements that need no peer. Each prints its figures and says whether it met its target."""

from time import perf_counter

import numpy as np

import thsub_engine as ts
from benchmarks.races.contests import names
from benchmarks.support.shapes import points
from thsub_engine._core.util import threads

GROWTH_LIMIT, SLIDE, COLUMNS = 3, 500, names(3)
SHAPES = ["independent", "rising", "falling", "constant", "out of order", "text keys"]

THREAD_TARGET = 1.6
LARGE_CALLS = [  # function, data, rows, columns, k
    ("skyline", "independent", 10_000_000, 2),
    ("skyline", "independent", 5_000_000, 4),
    ("skyline", "independent", 1_000_000, 8),
    ("skyline", "anti", 5_000_000, 3),
    ("skyline", "anti", 300_000, 6),
    ("skyline", "front", 1_000_000, 3),
    ("skyline", "front", 300_000, 4),
    ("skyband", "independent", 3_000_000, 4, 10),
    ("top_k_dominating", "anti", 200_000, 4, 20),
]


def growth():
    """For each query and shape of stream, what a row or an emitted change costs when the window is ten times as big."""
    weights = np.random.default_rng(1).random((200, 3)).tolist()
    subscriptions = {
        "skyline": [ts.Skyline(min=COLUMNS)],
        "skyband": [ts.Skyband(5, min=COLUMNS)],
        "dominating": [ts.TopKDominating(5, min=COLUMNS)],
        "200 top-k": [ts.TopK(10, dict(zip(COLUMNS, w, strict=True))) for w in weights],
    }
    worst = 0.0
    for name, queries in subscriptions.items():
        for shape in SHAPES:
            small, large = _cost(queries, shape, 20_000), _cost(queries, shape, 200_000)
            worst = max(worst, large / small)
            print(f"{name:11}{shape:13}{small * 1e9:9.0f} ns {large * 1e9:9.0f} ns {large / small:5.1f}x", flush=True)
    print(f"growth: worst {worst:.1f}x at ten times the window (limit {GROWTH_LIMIT}x)\n")
    return worst <= GROWTH_LIMIT


def _cost(queries, shape, size):
    n, rng = 3 * size, np.random.default_rng(2)
    data = dict(zip(COLUMNS, points("independent" if " " in shape else shape, n, 3, 3).T.copy(), strict=True))
    window, key = ts.CountWindow(size, SLIDE), None
    if shape == "out of order":
        data["t"] = np.arange(n) + rng.integers(0, 2000, n)
        window = ts.TimeWindow("t", size, SLIDE, lateness=2000)
    if shape == "text keys":
        data["id"], key = np.array([f"item-{i}" for i in rng.integers(0, size, n)], object), "id"
    engine = ts.Engine(window, key=key)
    engine.subscribe_many({f"q{i}": query for i, query in enumerate(queries)})
    work, start = n, perf_counter()
    for a in range(0, n, SLIDE):
        work += len(engine.push({c: v[a : a + SLIDE] for c, v in data.items()}).table)
    return (perf_counter() - start) / work


def two_threads():
    """Large one-shot calls on two threads against one."""
    ratios = []
    for name, kind, n, d, *k in LARGE_CALLS:
        one, two = _best_by_threads(getattr(ts, name), points(kind, n, d, 1), *k)
        ratios.append(one / two)
        label = " ".join(map(str, [name, kind, n, d, *k]))
        print(f"{label:45} one {one * 1e3:7.1f} ms  two {two * 1e3:7.1f} ms {one / two:6.2f}x", flush=True)
    mean = np.exp(np.log(ratios).mean())
    print(f"threads: mean {mean:.2f}x (target {THREAD_TARGET}x), worst {min(ratios):.2f}x\n")
    return mean >= THREAD_TARGET


def _best_by_threads(call, *arguments):
    best, answers = {1: np.inf, 2: np.inf}, {}
    for count in [2, 1] * 5:
        threads.set_thread_count(count)
        start = perf_counter()
        answers[count] = call(*arguments)
        best[count] = min(best[count], perf_counter() - start)
    if not np.array_equal(answers[1], answers[2]):
        raise SystemExit("the answers differ")
    return best[1], best[2]
