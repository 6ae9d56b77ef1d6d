"""A durable engine beside SQLite, and what reopening and compacting cost: python -m benchmarks.versus.durable"""

import argparse
import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.workloads.common import as_dicts, listings
from thsub_engine import Engine, Range, TopK
from thsub_engine.aio import AsyncEngine

KEYS = 200_000
UPSERTS = [(True, 1, 1000), (True, 1000, 50), (False, 1, 30_000), (False, 100, 500)]  # sync, rows a call, calls
WRITERS, CALLS_A_WRITER = 16, 200


def seconds(call, *arguments):
    start = perf_counter()
    call(*arguments)
    return perf_counter() - start


def push_all(push, batches):
    for batch in batches:
        push(batch)


class SqliteRows:
    """SQLite in WAL mode, with an index that answers the top-k."""

    def __init__(self, path, sync):
        self.db = sqlite3.connect(path)
        self.db.executescript(f"""
            pragma journal_mode = wal; pragma synchronous = {"full" if sync else "off"};
            create table rows (id integer primary key, city text, price real); create index best on rows (price)""")

    def push(self, rows):
        with self.db:
            self.db.executemany("insert or replace into rows values (:id, :city, :price)", rows)

    def best(self):
        return [key for (key,) in self.db.execute("select id from rows order by price limit 10")]


def upserts(folder, sync, size, calls):
    rng = np.random.default_rng(1)
    keys = np.r_[:KEYS, rng.integers(0, KEYS, size * calls)]
    rows = as_dicts({"id": keys, "city": listings(len(keys))["city"], "price": rng.random(len(keys))})
    batches = [rows[start : start + size] for start in range(KEYS, len(rows), size)]
    peer = SqliteRows(folder / "rows.db", sync)
    peer.push(rows[:KEYS])
    theirs = seconds(push_all, peer.push, batches)
    with Engine.open(folder / "engine", key="id", sync=sync) as engine:
        engine.subscribe("q", TopK(10, min="price"))
        engine.push(rows[:KEYS])
        ours = seconds(push_all, engine.push, batches)
    with Engine.open(folder / "engine") as engine:
        if engine.result("q").tolist("id") != peer.best():
            raise SystemExit("the answers differ")
    peer.db.close()
    print(f"| {sync} | {size:,} | {size * calls / ours:,.0f} | {size * calls / theirs:,.0f} | {theirs / ours:.1f} |")


def shared_syncs(folder):
    def write(_):
        push_all(engine.push_one, rows)

    async def write_from_tasks():
        async def task():
            for row in rows:
                await live.push_one(row)

        async with AsyncEngine(engine) as live:
            await asyncio.gather(*(task() for _ in range(WRITERS)))

    rows = [{"id": key} for key in range(CALLS_A_WRITER)]
    with Engine.open(folder, key="id") as engine, ThreadPoolExecutor(WRITERS) as pool:
        for name, work in {
            "one thread": lambda: list(map(write, range(WRITERS))),
            f"{WRITERS} threads": lambda: list(pool.map(write, range(WRITERS))),
            f"{WRITERS} tasks": lambda: asyncio.run(write_from_tasks()),
        }.items():
            before, took, calls = engine._journal.log.frame_number, seconds(work), WRITERS * CALLS_A_WRITER
            print(f"| {name} | {calls / took:,.0f} | {calls / (engine._journal.log.frame_number - before):.1f} |")


def large_engine(folder, size, queries, sync):
    """Time reopening with the longest log that the engine allows, and each push during the compaction after that."""
    rng, columns = np.random.default_rng(2), listings(size)
    searches = {
        f"q{n}": TopK(10, {"price": -1, "rating": weight}, where={"city": f"city-{n % 50}", "price": Range(high=most)})
        for n, (weight, most) in enumerate(rng.uniform([1, 30], [60, 300], (queries, 2)).tolist())
    }

    def edits():
        chosen = rng.integers(0, size, 10)
        return {name: values[chosen] for name, values in columns.items()} | {"price": rng.lognormal(4, 1, 10)}

    with Engine.open(folder / "engine", key="id", sync=False) as engine:
        engine.push(columns)
        engine.subscribe_many(searches)
        journal = engine._journal
        journal.wait_for_compaction()
        journal.most_calls = -1  # a load alone is not compacted
        journal.compact()
        journal.wait_for_compaction()
        while journal.logged_calls < journal.most_calls and journal.logged_bytes < 0.99 * journal.most_bytes:
            engine.push(edits())
        save = seconds(engine.save, folder / "saved")
    load, start = seconds(Engine.load, folder / "saved"), perf_counter()
    with Engine.open(folder / "engine", sync=sync) as engine:
        reopen, journal, before, during = perf_counter() - start, engine._journal, [], []
        while not journal._compaction:
            before.append(seconds(engine.push, edits()))
        while journal._compaction.is_alive():
            during.append(seconds(engine.push, edits()))
    print(f"With {size:,} rows and {queries:,} queries, `save` takes {save:.2f} s and `load` {load:.2f} s.")
    print(f"Reopening takes {reopen:.2f} s, or {reopen / load:.2f} loads.")
    print(f"A push of 10 rows takes {np.median(before) * 1e3:.2f} ms. Of the {len(during):,} during a compaction,")
    print(f"the median takes {np.median(during) * 1e3:.2f} ms, and the worst {max(during) * 1e3:.1f} ms,", end=" ")
    print(f"or 1/{save / max(during):.0f} of a save.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=20_000)
    parser.add_argument("--folder", help="on the disk to measure; by default, the system's temporary folder")
    options = parser.parse_args()
    print("| sync | rows a call | engine, rows/s | SQLite, rows/s | times as fast |\n|---|--:|--:|--:|--:|")
    for case in UPSERTS:
        with TemporaryDirectory(dir=options.folder) as folder:
            upserts(Path(folder), *case)
    print("\n| writers, one row a call | calls/s | calls a sync |\n|---|--:|--:|")
    with TemporaryDirectory(dir=options.folder) as folder:
        shared_syncs(Path(folder))
    print()
    with TemporaryDirectory(dir=options.folder) as folder:
        large_engine(Path(folder), options.rows, options.queries, sync=True)


if __name__ == "__main__":
    main()
