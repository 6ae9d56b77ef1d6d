"""Rows on their way in."""

from collections import defaultdict, deque
from dataclasses import make_dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import NAMESPACE_URL, uuid5

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks.support.shapes import points
from benchmarks.workloads.common import WEIGHTS, Leaderboard, answer, as_dicts, front, listings, run, slices, workload
from thsub_engine import CountWindow, Skyline, TimeWindow, TopK


def numbered(p):
    return {f"c{j}": column.copy() for j, column in enumerate(p.T)}


def _frames(convert):
    def make(n):
        batches = slices(numbered(points("independent", 4 * n, 4, 1)), n)
        frames, query = [convert(batch) for batch in batches], {"q": TopK(10, {"c0": 1, "c1": 2, "c2": 1, "c3": -1})}
        window = CountWindow(n, n)
        return lambda: answer(run(query, frames, window)), lambda: answer(run(query, batches, window))

    return make


for _name, _convert in ("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("Arrow", pa.table):
    workload(f"push: {_name} batches", "the engine on NumPy columns", 100_000)(_frames(_convert))


@workload("push: a list of dicts", "`pandas.DataFrame(rows)`", 100, 100_000)
def dicts(n):
    rows = as_dicts(listings(n))
    return lambda: run({}, [rows]).stats().held, lambda: len(pd.DataFrame(rows))


@workload("push: a list of dataclasses", "`pandas.DataFrame(map(vars, rows))`", 100, 100_000)
def dataclasses(n):
    columns = listings(n)
    listing = make_dataclass("Listing", list(columns))
    rows = [listing(**row) for row in as_dicts(columns)]
    return lambda: run({}, [rows]).stats().held, lambda: len(pd.DataFrame(map(vars, rows)))


def _keyed(as_key):
    def make(n):
        rows, query = [{**row, "id": as_key(row["id"])} for row in as_dicts(listings(n, n // 4))], TopK(10, WEIGHTS)
        batches = [rows[a : a + 100] for a in range(0, n, 100)]
        return lambda: answer(run({"q": query}, batches, key="id"), "id"), lambda: Leaderboard().take(batches).ids()

    return make


workload("push: text keys and payloads", "a dict and a `SortedList`", 1000, 200_000)(_keyed(str))
workload("push: UUID keys", "a dict and a `SortedList`", 1000, 200_000)(_keyed(partial(uuid5, NAMESPACE_URL)))


@workload("push_one: text keys", "a dict and a `SortedList`", 1000, 100_000)
def text_keys_singly(n):
    rows, query = as_dicts(listings(n, n // 4)), {"q": TopK(10, WEIGHTS)}
    return (
        lambda: answer(run(query, rows, key="id", method="push_one"), "id"),
        lambda: Leaderboard().take([row] for row in rows).ids(),
    )


@workload("push and delete: one key a call", "a dict and a `SortedList`", 50_000)
def deletes(n):
    rows = as_dicts(listings(n))

    def ours():
        engine = run({"q": TopK(10, WEIGHTS)}, [rows], key="id")
        for row in rows[: n // 2]:
            engine.delete([row["id"]])
        return answer(engine, "id")

    def theirs():
        board = Leaderboard().take([rows])
        for row in rows[: n // 2]:
            board.drop(row["id"])
            board.changes()
        return board.ids()

    return ours, theirs


def _timed(as_pushed, as_time):
    def make(n):
        start, size = datetime(2026, 1, 1), timedelta(seconds=n // 4)
        rows = [{**row, "at": as_pushed(start + timedelta(seconds=i))} for i, row in enumerate(as_dicts(listings(n)))]

        def ours():
            engine = run({"q": TopK(10, WEIGHTS)}, rows, TimeWindow("at", size, "1s"), method="push_one")
            engine.finish()
            return answer(engine, "id")

        def theirs():
            board, queue = Leaderboard(), deque()
            for row in rows:
                queue.append((now := as_time(row["at"]), row["id"]))
                board.put(row)
                while queue[0][0] <= now - size:
                    board.drop(queue.popleft()[1])
                board.changes()
            return board.ids()

        return ours, theirs

    return make


workload("push_one: datetimes", "a deque and a `SortedList`", 100_000)(_timed(lambda t: t, lambda t: t))
workload("push_one: ISO text", "a deque and a `SortedList`", 100_000)(
    _timed(datetime.isoformat, datetime.fromisoformat)
)


@workload("push: a group for every two rows", "a dict of each group's best", 2_000_000)
def many_groups(n):
    rng = np.random.default_rng(3)
    batches = slices({"group": rng.integers(0, n // 2, n), "v": rng.random(n)}, 10_000)

    def theirs():
        best, changes = {}, []
        for batch in batches:
            changes.clear()
            for group, value in zip(batch["group"].tolist(), batch["v"].tolist(), strict=True):
                if value > (old := best.get(group, -1)):
                    best[group] = value
                    changes.append((group, old, value))
        return len(best)

    return lambda: len(run({"q": TopK(1, max="v", per="group")}, batches).result("q")), theirs


@workload("push: a skyline for every twenty rows", "moocore on each group that changed", 1000, 200_000)
def many_skylines(n):
    p, groups = points("independent", n, 3, 8), np.random.default_rng(8).integers(0, n // 20, n)
    batches, query = slices(numbered(p) | {"group": groups}, 200), Skyline(min=["c0", "c1", "c2"], per="group")

    def theirs():
        fronts = defaultdict(list)
        for start in range(0, n, 200):
            changed = groups[start : start + 200].tolist()
            for seq, group in enumerate(changed, start):
                fronts[group].append(seq)
            for group in set(changed):
                seqs = np.array(fronts[group])
                fronts[group] = seqs[front(p[seqs])].tolist()
        return sorted(seq for seqs in fronts.values() for seq in seqs)

    return lambda: answer(run({"q": query}, batches)), theirs


@workload("push: date-times out of order", "a mask and `argpartition` of each window", 10_000, 2_000_000)
def disordered(n):
    rng, slide = np.random.default_rng(9), n // 100
    times, values = (np.arange(n) + rng.integers(0, slide, n)).astype("M8[s]"), rng.random(n)
    second, batches = np.timedelta64(1, "s"), slices({"at": times, "v": values}, slide)
    window = TimeWindow("at", f"{20 * slide}s", f"{slide}s", lateness=f"{slide}s")

    def ours():
        engine = run({"q": TopK(10, max="v")}, batches, window)
        engine.advance(np.datetime64(n, "s"))
        return answer(engine)

    def theirs():
        for end in range(slide, n + 1, slide):
            first, close = max(end - 21 * slide, 0), np.datetime64(end, "s")
            recent = times[first:end]
            seqs = first + np.flatnonzero((recent >= close - 20 * slide * second) & (recent < close))
            best = seqs[np.argpartition(values[seqs], -10)[-10:]]
        return sorted(best.tolist())

    return ours, theirs


@workload("push: slide 1, 10,000 queries", "a NumPy product a row, and a rescan on expiry", 10_000)
def slide_of_one(n):
    p, size = points("independent", n, 3, 2), n // 2
    weights = np.random.default_rng(4).random((n, 3))
    queries = {
        "q" if i == 0 else f"q{i}": TopK(1, dict(zip(numbered(p[:0]), w, strict=True)))
        for i, w in enumerate(weights.tolist())
    }

    def theirs():
        best, holder = np.full(n, -np.inf), np.zeros(n, int)
        for seq, row in enumerate(p):
            scores = weights @ row
            beaten = np.flatnonzero(scores > best)
            best[beaten], holder[beaten] = scores[beaten], seq
            if len(stale := np.flatnonzero(holder == seq - size)):
                again = weights[stale] @ p[seq - size + 1 : seq + 1].T
                best[stale], holder[stale] = again.max(1), again.argmax(1) + seq - size + 1
        return [holder[0]]

    return lambda: answer(run(queries, slices(numbered(p), 1000), CountWindow(size, 1))), theirs


def _recomputed(p, size, slide, select):
    """Select from each window, and compare with the last answer."""
    held = np.empty(0, int)
    for end in range(slide, len(p) + 1, slide):
        start = max(end - size, 0)
        before, held = held, select(p[start:end]) + start
        np.setxor1d(before, held, assume_unique=True)
    return sorted(held.tolist())


def _best(k):
    return lambda window: np.argpartition(window[:, 0], -min(k, len(window)))[-k:]


def _sliding(query, select, columns, slides):
    def make(n):
        p, size = points("independent", n, columns, 5), n // 4
        batches, window = slices(numbered(p), size // slides), CountWindow(size, size // slides)
        return (
            lambda: answer(run({"q": query}, batches, window)),
            lambda: _recomputed(p, size, size // slides, select),
        )

    return make


_WIDE = Skyline(min=[f"c{j}" for j in range(32)])
workload("push: k = 10,000", "`argpartition` of each window", 400_000)(
    _sliding(TopK(10_000, max="c0"), _best(10_000), 1, 100)
)
workload("push: a 32-column skyline", "moocore on each window", 8000)(_sliding(_WIDE, front, 32, 10))
workload("push: a long stream", "`argpartition` of each window", 10_000_000)(
    _sliding(TopK(10, max="c0"), _best(10), 1, 25)
)
