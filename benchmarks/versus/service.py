"""Loading a checkpoint against pushing its rows, and `aio` against plain calls.

python -m benchmarks.versus.service [--rows N]
"""

import argparse
import asyncio
import gc
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from thsub_engine import CountWindow, Engine, Match, Range, Skyline, TopK
from thsub_engine.aio import AsyncEngine

REPEATS = 3


def numbers(count):
    return dict(zip("abcd", np.random.default_rng(5).random((4, count)), strict=True))


def listings(count):
    cities = [f"city {number}" for number in range(300)]
    ids = [f"listing-{number * 7919:012}" for number in range(count)]
    return {"id": ids, "city": [cities[number * number % 300] for number in range(count)], **numbers(count)}


def as_dicts(columns):
    lists = [column if isinstance(column, list) else column.tolist() for column in columns.values()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]


def with_objects(count):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return [
        {**row, "seen": start + timedelta(seconds=number), "tags": [row["city"], number]}
        for number, row in enumerate(as_dicts(listings(count)))
    ]


def engine_with(queries, window=None, key=None):
    engine = Engine(window, key=key)
    engine.subscribe_many(queries)
    return engine


def scenarios(count, queries=10_000) -> dict[str, tuple[Callable[[], Engine], Callable[[], object]]]:
    """For each name, how to make the empty engine and the rows, all of which it will hold."""
    random = np.random.default_rng(6)
    front = {"front": Skyline(min=["a", "b", "c"])}
    deals = {"deals": Skyline(min=["a", "b"], per="city")}
    ranked = {f"q{i}": TopK(10, dict(zip("abcd", w, strict=True))) for i, w in enumerate(random.random((queries, 4)))}
    ranges = {f"q{i}": Match({"a": Range(low, low + 0.001)}) for i, low in enumerate(random.random(queries).tolist())}
    keyed = partial(engine_with, deals, key="id")
    return {
        "numbers, no query": (partial(engine_with, {}), partial(numbers, count)),
        "numbers, skyline": (partial(engine_with, front), partial(numbers, count)),
        "numbers, count window": (
            partial(engine_with, front, CountWindow(count, count // 100)),
            partial(numbers, count),
        ),
        "text keys, columns": (keyed, partial(listings, count)),
        "text keys, dicts": (keyed, lambda: as_dicts(listings(count))),
        "zoned times and lists": (keyed, partial(with_objects, count)),
        f"{queries:,} top-k queries": (partial(engine_with, ranked), partial(numbers, count)),
        f"{queries:,} range queries": (partial(engine_with, ranges), partial(numbers, count)),
    }


def clocked(action, *arguments):
    gc.collect()
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def compare_loading(count, path):
    print(f"{count:,} rows, best of {REPEATS}, in ms")
    print(f"{'':24}{'subscribe':>10}{'push':>9}{'save':>9}{'load':>9}{'load/push':>11}{'bytes a row':>13}")
    for name, (make_engine, make_rows) in scenarios(count).items():
        rows, runs = make_rows(), []
        for _ in range(REPEATS):
            subscribing, engine = clocked(make_engine)
            pushing, saving = clocked(engine.push, rows)[0], clocked(engine.save, path)[0]
            loading, loaded = clocked(Engine.load, path)
            runs.append((subscribing, pushing, saving, loading))
        assert loaded.stats() == engine.stats()
        assert all(loaded.result(query) == engine.result(query) for query in list(engine.queries)[::100])
        subscribing, pushing, saving, loading = 1000 * np.min(runs, axis=0)
        times = f"{subscribing:10.1f}{pushing:9.1f}{saving:9.1f}{loading:9.1f}"
        print(f"{name:24}{times}{loading / pushing:11.2f}{path.stat().st_size / count:13.1f}", flush=True)


async def through_aio(engine, batches):
    """Seconds to push the batches while one reader follows, and the longest that the loop was kept from running."""
    longest = 0.0

    async def beat():
        nonlocal longest
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - start - 0.001)

    async def read(watch):
        async for _ in watch:
            pass

    async with AsyncEngine(engine) as live:
        heart, reader = asyncio.create_task(beat()), asyncio.create_task(read(live.watch("front")))
        start = time.perf_counter()
        for batch in batches:
            await live.push(batch)
        seconds = time.perf_counter() - start
    await reader
    heart.cancel()
    return seconds, longest


def push_each(engine, batches):
    for batch in batches:
        list(engine.push(batch))


def compare_aio(count):
    print(f"\n{'in ms':34}{'plain':>9}{'aio':>9}{'aio/plain':>11}{'longest stall':>15}")
    cases = {
        "2,000 calls of 1 row": (None, lambda: [[row] for row in as_dicts(numbers(2000))]),
        "200 calls of 1,000 rows": (None, lambda: [numbers(1000)] * 200),
        f"{count:,} rows as arrays": (None, lambda: [numbers(count)]),
        f"{count:,} dicts with text keys": ("id", lambda: [as_dicts(listings(count))]),
    }
    for name, (key, make_batches) in cases.items():
        batches, runs = make_batches(), []
        for _ in range(REPEATS):
            one, other = (engine_with({"front": Skyline(min=["a", "b", "c"])}, key=key) for _ in range(2))
            runs.append((clocked(push_each, one, batches)[0], *asyncio.run(through_aio(other, batches))))
            assert one.result("front") == other.result("front")
        plain, wrapped, stall = 1000 * np.min(runs, axis=0)
        print(f"{name:34}{plain:9.1f}{wrapped:9.1f}{wrapped / plain:11.2f}{stall:15.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        compare_loading(count, Path(folder, "state"))
    compare_aio(count)


if __name__ == "__main__":
    main()
