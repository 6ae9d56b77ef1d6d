"""The top groups of a window: THSUB_NUM_THREADS=1 python -m benchmarks.versus.trending [PART ...] [--seed N]

The parts are races, frames, growth and memory. The races draw their sizes and skews from the seed. Every peer has one
thread, and each memory figure is from a fresh process on Linux.
"""

import argparse
import os
import subprocess
import sys
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks.versus.memory import resident
from thsub_engine import Count, CountDistinct, CountWindow, Engine, GroupBy, Max, Mean, Min, Sum, TopK

K = 10
AGGREGATES = {
    "count": Count(),
    "integer sum": Sum("amount"),
    "float sum": Sum("price"),
    "mean": Mean("price"),
    "min": Min("price"),
    "max": Max("price"),
    "distinct": CountDistinct("amount"),
}


class Shape(NamedTuple):
    items: str  # "text" or "integer"
    groups: int
    skew: float
    aggregate: str
    size: int
    slide: int

    def cells(self):
        return f"| {self.items} | {self.groups:,} | {self.skew} | {self.aggregate} | {self.size:,} | {self.slide:,} |"


SHAPES = [
    Shape("text", 1000, 1.0, "count", 100_000, 100),
    Shape("text", 200_000, 1.0, "count", 200_000, 1000),
    Shape("text", 50_000, 0.5, "integer sum", 500_000, 10_000),
    Shape("integer", 1_000_000, 0.9, "count", 1_000_000, 10_000),
    Shape("integer", 20_000, 0.7, "integer sum", 100_000, 500),
]
HEADING = "| items | groups | skew | aggregate | window | slide |"


def slides(shape, windows, seed=0):
    """A batch for each slide. The items' popularity follows a power law, and drifts."""
    rng, count = np.random.default_rng(seed), int(windows * shape.size)
    names, odds = rng.integers(0, 2**62, shape.groups), np.arange(1.0, shape.groups + 1) ** -shape.skew
    if shape.items == "text":
        names = np.array([f"item-{name:x}" for name in names.tolist()], object)
    drawn = rng.choice(shape.groups, count, p=odds / odds.sum()) + np.arange(count) * 8 // shape.size
    columns = {"item": names[drawn % shape.groups]}
    if column := AGGREGATES[shape.aggregate].column:
        columns[column] = rng.integers(1, 100, count) if column == "amount" else rng.integers(1, 10_000, count) / 100
    return [{c: values[at : at + shape.slide] for c, values in columns.items()} for at in range(0, count, shape.slide)]


def engine_for(shape):
    engine, over = Engine(CountWindow(shape.size, shape.slide)), GroupBy("item", n=AGGREGATES[shape.aggregate])
    engine.subscribe("q", TopK(K, **{"min" if shape.aggregate == "min" else "max": "n"}, over=over))
    return engine


def push_and_read(engine, batch):
    table = engine.push(batch).table
    return [table[column] for column in table.columns]


def timed(step, batches, shape):
    """Fill the window. Then return the seconds for each later row, and the last step's result."""
    filling = shape.size // shape.slide
    for batch in batches[:filling]:
        step(batch)
    start = perf_counter()
    for batch in batches[filling:]:
        last = step(batch)
    return (perf_counter() - start) / (len(batches) - filling) / shape.slide, last


def time_engine(shape, batches):
    engine = engine_for(shape)
    return timed(lambda batch: push_and_read(engine, batch), batches, shape)[0], engine.result("q").tolist("n")


def varied(shape, rng):
    """Up to twice or half each size, and another skew."""
    groups, panes, slide = np.array([shape.groups, shape.size // shape.slide, shape.slide]) * 2 ** rng.uniform(-1, 1, 3)
    skew = round(rng.uniform(0.3, 1.3), 1)
    return shape._replace(groups=int(groups), skew=skew, size=int(panes) * int(slide), slide=int(slide))


def races(seed):
    from benchmarks.versus.trending_peers import CompiledTrend, NumpyTrend

    rng, ratios = np.random.default_rng(seed), []
    print(f"{HEADING} ns a row | times NumPy | times the compiled program |\n|---|--:|--:|---|--:|--:|--:|--:|--:|")
    for shape in [varied(shape, rng) for shape in SHAPES]:
        batches, panes = slides(shape, 3, seed), shape.size // shape.slide
        ours, answer = time_engine(shape, batches)
        peers = [timed(kind(panes, K, shape.groups).step, batches, shape) for kind in (NumpyTrend, CompiledTrend)]
        assert all(top == answer for _, top in peers), "the answers differ"
        plain, compiled = (seconds / ours for seconds, _ in peers)
        ratios.append(min(plain, compiled))
        print(f"{shape.cells()} {ours * 1e9:.0f} | {plain:.1f} | {compiled:.2f} |")
    print(f"\nAgainst the faster peer: mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


def frames(seed, windows=10):
    """The peers get the whole stream as a frame beforehand, and recompute only its last few windows."""
    os.environ["POLARS_MAX_THREADS"] = "1"
    from benchmarks.versus.trending_peers import duckdb_top, polars_top

    print(f"{HEADING} times polars | times DuckDB |\n|---|--:|--:|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        batches = slides(shape, 2, seed)
        ours, answer = time_engine(shape, batches)
        columns, line = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, shape.cells()
        for top in polars_top(columns, K), duckdb_top(columns, K):
            top(0, shape.size)
            start = perf_counter()
            tops = [top(shape.size - back * shape.slide, shape.size) for back in range(windows)]
            line += f" {(perf_counter() - start) / windows / shape.slide / ours:,.0f} |"
            assert tops[0] == answer, "the answers differ"
        print(line)


def growth(seed):
    print("| aggregate | skew | ns a row | with 10 times the groups | the window | both |\n|---|--:|--:|--:|--:|--:|")
    for aggregate in AGGREGATES:
        for skew in 0, 1:
            scales = (1, 1), (10, 1), (1, 10), (10, 10)
            shapes = [Shape("integer", 10_000 * a, skew, aggregate, 100_000 * b, 1000) for a, b in scales]
            base, *larger = (time_engine(s, slides(s, 1 + 300_000 / s.size, seed))[0] for s in shapes)
            print(f"| {aggregate} | {skew} | {base * 1e9:.0f} |", *(f"{seconds / base:.1f} |" for seconds in larger))


def resident_growth(rows, groups, column):
    """Bytes of an engine whose window has turned over twice. With as many groups as rows, each row is a new group."""
    engine, rng = Engine(CountWindow(rows, 1000)), np.random.default_rng(0)
    engine.subscribe("q", TopK(K, max="total", over=GroupBy("item", n=Count(), total=Sum(column))))
    before = resident()
    for first in range(0, 3 * rows, 1000):
        items = np.arange(first, first + 1000) % (groups if groups < rows else 3 * rows)
        engine.push({"item": items, "amount": rng.integers(1, 10**6, 1000), "price": rng.random(1000)})
    return resident() - before


def measured(*arguments):
    call = f"from benchmarks.versus.trending import resident_growth; print(resident_growth{arguments})"
    return int(subprocess.check_output([sys.executable, "-c", call]))


def memory(seed):
    print("| groups | bytes beyond its key, with a count and an integer sum | a float sum |\n|--:|--:|--:|")
    for rows in 100_000, 270_000, 1_000_000:
        extra = [measured(rows, rows, column) - measured(rows, 100, column) for column in ("amount", "price")]
        print(f"| {rows:,} |", *(f"{size / rows - 8:.0f} |" for size in extra))


PARTS = {part.__name__: part for part in (races, frames, growth, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments.seed)
        print()
