"""Resident memory, each figure from a fresh process on Linux: python -m benchmarks.versus.memory"""

import gc
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np

from thsub_engine import CountWindow, Engine, Match, Range, Skyband, Skyline, TimeWindow, TopK, TopKDominating

ROWS, RANKED = 1_000_000, ["a", "b", "c"]
WINDOWS = {"none": None, "count": CountWindow(ROWS, 1000), "time": TimeWindow("t", ROWS, 1000, lateness=2000)}
QUERIES = {"skyline": Skyline(min=RANKED), "top-k": TopK(10, dict.fromkeys(RANKED, 1))}


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def push(engine, rng, start, stop, text=False):
    for first in range(start, stop, 1000):
        numbers = np.arange(first, first + 1000)
        ids = (numbers - rng.integers(0, 5000, 1000)).astype(str) if text else numbers
        engine.push(
            {"id": ids, "t": numbers + rng.integers(0, 2000, 1000), **{name: rng.random(1000) for name in RANKED}}
        )


def row(window, key, query):
    """Bytes for each held row, beyond its five stored columns; columns of floats need no derived ones."""
    engine, rng = Engine(WINDOWS[window], key=None if key == "none" else key), np.random.default_rng(0)
    engine.subscribe("q", QUERIES[query])
    before = resident()
    push(engine, rng, 0, 2 * ROWS if engine.window else ROWS)
    return (resident() - before) / engine.stats().held - 5 * 8


def growth():
    """The process's memory after 120 turnovers of a window, over that after 20, with new text keys all the time."""
    size, rng = 10_000, np.random.default_rng(0)
    engine = Engine(TimeWindow("t", size, 500, lateness=2000), key="id")
    more = [
        Skyband(3, min=RANKED),
        TopKDominating(3, min=RANKED),
        TopK(1, max="a", per="id"),
        Match({"a": Range(0, 0.1)}),
    ]
    engine.subscribe_many(QUERIES | {str(i): query for i, query in enumerate(more)})
    push(engine, rng, 0, 20 * size, text=True)
    before = resident()
    push(engine, rng, 20 * size, 120 * size, text=True)
    return resident() / before


def measured(*arguments):
    return float(
        subprocess.run([sys.executable, "-m", __spec__.name, *arguments], capture_output=True, check=True).stdout
    )


def main():
    print("| window | skyline | top-k | skyline, with a key | top-k, with a key |\n|---|--:|--:|--:|--:|")
    for window in WINDOWS:
        costs = [f"{measured('row', window, key, query):.0f}" for key in ("none", "id") for query in QUERIES]
        print(f"| {window} | {' | '.join(costs)} |")
    print(f"\nAfter 100 more turnovers the process is {measured('growth'):.3f} times its size.")


if __name__ == "__main__":
    if sys.argv[1:]:
        print({"row": row, "growth": growth}[sys.argv[1]](*sys.argv[2:]))
    else:
        main()
