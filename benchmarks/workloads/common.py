"""The register of workloads, their rows, and the leaderboard that a user would write."""

import os
import pickle
from datetime import UTC, datetime, timedelta

import moocore
import numpy as np
from sortedcontainers import SortedList

from thsub_engine import Engine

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


def slices(columns, step):
    n = len(next(iter(columns.values())))
    return [{name: column[a : a + step] for name, column in columns.items()} for a in range(0, n, step)]


def posts(n):
    """Dicts with a text key that comes about twice, a text of their own, and a zoned time."""
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return [
        {**row, "title": f"Room {i * 7919 % 100_003} in {row['city']}", "at": start + timedelta(seconds=i)}
        for i, row in enumerate(as_dicts(listings(n, n // 2)))
    ]


def score(row):
    return -row["price"] + 40 * row["rating"]


def front(window):
    return np.flatnonzero(moocore.is_nondominated(window, keep_weakly=True))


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


def dump_safely(state, path):
    """Pickle to a file, as safely from a power cut as `Engine.save` writes."""
    with (draft := path.with_suffix(".draft")).open("wb") as file:
        pickle.dump(state, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    os.fsync(folder := os.open(path.parent, os.O_RDONLY))
    os.close(folder)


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
