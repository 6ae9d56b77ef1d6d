"""Jobs done through each of the engine's interfaces, and the same jobs as a user would otherwise write them.

Each workload takes a number of rows, and returns two functions that do the job and give the same answer.
"""

from collections import deque
from datetime import datetime, timedelta

import moocore
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sortedcontainers import SortedList

from benchmarks.shapes import points
from thsub_engine import CountWindow, Engine, Match, Range, Skyline, TimeWindow, TopK, evaluate

WORKLOADS = {}  # name -> (function, what it is set against, sizes)
WEIGHTS = {"price": -1.0, "rating": 40.0}


def workload(name, against, *sizes):
    def register(function):
        WORKLOADS[name] = function, against, sizes
        return function

    return register


def listings(n, keys=None):
    rng = np.random.default_rng(7)
    return {
        "id": np.array([f"item-{i}" for i in rng.integers(0, keys or 10**9, n)], object),
        "city": np.array([f"city-{i}" for i in range(50)], object)[rng.integers(0, 50, n)],
        "price": rng.lognormal(4, 1, n),
        "rating": rng.random(n) * 5,
    }


def as_dicts(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def numbered(p):
    return {f"c{j}": column.copy() for j, column in enumerate(p.T)}


def slices(columns, step):
    n = len(next(iter(columns.values())))
    return [{name: column[a : a + step] for name, column in columns.items()} for a in range(0, n, step)]


def score(row):
    return -row["price"] + 40 * row["rating"]


def run(queries, batches, window=None, key=None, method="push"):
    """Push the batches, read every change, and return the engine."""
    engine = Engine(window, key=key)
    engine.subscribe_many(queries)
    push = getattr(engine, method)
    for batch in batches:
        if changes := push(batch):
            changes.table["_op"]
    return engine


def answer(engine, column="_seq"):
    return sorted(engine.result("q").tolist(column))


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


class Leaderboard:
    """A dict by key and a sorted list. It reports a change by comparing its first ten."""

    def __init__(self):
        self.held, self.ranked, self.best = {}, SortedList(), []

    def put(self, row):
        if old := self.held.get(row["id"]):
            self.ranked.remove(old[0])
        self.held[row["id"]] = entry = (-score(row), row["id"]), row
        self.ranked.add(entry[0])

    def drop(self, key):
        if old := self.held.pop(key, None):
            self.ranked.remove(old[0])

    def changes(self):
        before, self.best = self.best, self.ranked[:10]
        return before != self.best and set(before) ^ set(self.best)

    def take(self, batches):
        for batch in batches:
            for row in batch:
                self.put(row)
            self.changes()
        return self

    def ids(self):
        return sorted(key for _, key in self.best)


@workload("push: text keys and payloads", "a dict and a `SortedList`", 1000, 200_000)
def text_keys(n):
    rows = as_dicts(listings(n, n // 4))
    batches = [rows[a : a + 100] for a in range(0, n, 100)]
    return lambda: answer(
        run({"q": TopK(10, WEIGHTS)}, batches, key="id"), "id"
    ), lambda: Leaderboard().take(batches).ids()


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


def _front(window):
    return np.flatnonzero(moocore.is_nondominated(window, keep_weakly=True))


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
workload("push: a 32-column skyline", "moocore on each window", 8000)(_sliding(_WIDE, _front, 32, 10))
workload("push: a long stream", "`argpartition` of each window", 10_000_000)(
    _sliding(TopK(10, max="c0"), _best(10), 1, 25)
)


@workload("deltas as dicts", "`DataFrame.to_dict('records')`", 100, 100_000)
def iterating(n):
    frame = pd.DataFrame(listings(n))
    changes = run({}, [frame]).subscribe("q", Match({}))
    return lambda: sum(len(list(delta.added)) for delta in changes), lambda: len(frame.to_dict("records"))


@workload("result as dicts", "copies from a dict and a `SortedList`", 100_000)
def reading_results(n):
    rows = as_dicts(listings(n))
    engine, board = run({"q": TopK(10, WEIGHTS)}, [rows], key="id"), Leaderboard().take([rows])

    def theirs():
        best = enumerate(board.ranked[:10], 1)
        return ids_of([{**board.held[key][1], "_score": -cost, "_rank": rank} for rank, (cost, key) in best])

    def ids_of(rows):
        return [row["id"] for row in rows]

    return lambda: ids_of(engine.result("q")), theirs


def _evaluated(query, plainly):
    def make(n):
        frame = pd.DataFrame(listings(n))
        return lambda: np.sort(evaluate(query, frame)["_seq"]).tolist(), lambda: np.sort(plainly(frame).index).tolist()

    return make


def _scored(frame):
    return frame.assign(score=score(frame))


for _name, _query, _against, _plainly in [
    ("top-k", TopK(10, WEIGHTS), "`nlargest`", lambda f: _scored(f).nlargest(10, "score")),
    (
        "top-k per city",
        TopK(3, WEIGHTS, per="city"),
        "`sort_values` and `groupby`",
        lambda f: _scored(f).sort_values("score", ascending=False).groupby("city").head(3),
    ),
    (
        "skyline",
        Skyline(min="price", max="rating"),
        "moocore",
        lambda f: f.iloc[_front(f[["price", "rating"]].to_numpy() * [1, -1])],
    ),
    ("match", Match({"price": Range(50, 60)}), "`between`", lambda f: f[f["price"].between(50, 60)]),
]:
    workload(f"evaluate: {_name} of a frame", _against, 100, 1_000_000)(_evaluated(_query, _plainly))
