"""Three spans of one engine, against one span and against three engines: python -m benchmarks.versus.spans

Each engine ranks the same rows, of a time and three columns. Each memory figure is from a fresh process on Linux.
"""

import subprocess
import sys
from time import perf_counter

import numpy as np

from benchmarks.versus.memory import resident
from thsub_engine import Engine, Skyline, TimeWindow, TopK

SIZE, SLIDE, BATCH = 400_000, 1000, 10_000
QUERIES = {
    "top-k": lambda span: TopK(10, {"a": 1, "b": 2}, span=span),
    "skyline": lambda span: Skyline(["a", "b"], span=span),
}
# The two shorter spans. The last pair is no whole number of slides, which costs a byte a row.
SPANS = {"short": (SIZE // 25, SIZE // 4), "long": (SIZE // 2, 3 * SIZE // 4), "uneven": (16_300, 100_700)}


def batches(count):
    rng = np.random.default_rng(0)
    for first in range(0, count, BATCH):
        yield {"t": np.arange(first, first + BATCH), **{name: rng.random(BATCH) for name in "abc"}}


def engine_with(query, size, spans=()):
    engine = Engine(TimeWindow("t", size, SLIDE))
    engine.subscribe_many({str(span or size): QUERIES[query](span) for span in (None, *spans)})
    return engine


def run(engines, stream):
    """Return the seconds taken, and every query's last answer."""
    start = perf_counter()
    for batch in stream:
        for engine in engines:
            engine.push(batch)
    seconds = perf_counter() - start
    return seconds, {name: engine.result(name).tolist("_seq") for engine in engines for name in engine.queries}


def times(query, spans, stream):
    """The best of three, for one span, three spans and three engines."""
    makers = [
        lambda: [engine_with(query, SIZE)],
        lambda: [engine_with(query, SIZE, spans)],
        lambda: [engine_with(query, size) for size in (SIZE, *spans)],
    ]
    one, shared, apart = (min((run(make(), stream) for _ in range(3)), key=lambda pair: pair[0]) for make in makers)
    assert shared[1] == apart[1], "the spans and the engines disagree"
    return one[0], shared[0], apart[0]


def bytes_a_row(query, case):
    engine = engine_with(query, SIZE, SPANS.get(case, ()))
    before = resident()
    run([engine], batches(2 * SIZE))
    return (resident() - before) / engine.stats().held


def measured(*arguments):
    return float(subprocess.check_output([sys.executable, "-m", "benchmarks.versus.spans", *arguments]))


def main():
    stream = list(batches(3 * SIZE))
    print("| query | spans | bytes a row | added by two spans | their time, over that of two more engines |")
    print("|---|---|--:|--:|--:|")
    for query in QUERIES:
        alone = measured(query, "none")
        for case, spans in SPANS.items():
            one, shared, apart = times(query, spans, stream)
            added = measured(query, case) / alone - 1
            print(f"| {query} | {case} | {alone:.0f} | {added:.0%} | {(shared - one) / (apart - one):.2f} |")


if __name__ == "__main__":
    print(bytes_a_row(*sys.argv[1:])) if sys.argv[1:] else main()
