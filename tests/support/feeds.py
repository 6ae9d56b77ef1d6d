"""The model of a change feed, and a driver that gives it and two engines the same random calls.

python -m tests.support.feeds 2000      plays that many streams
"""

import math
import sys
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.support.machine import comparable, same
from tests.support.model import Model, described, is_missing, listed, plus
from thsub_engine import Engine, InputError, Leaderboard, LimitError, Match, Range, Skyline, TopK, TopKDominating
from thsub_engine._core.util import tuning

COLUMNS = "id", "part", "v", "gone", "ends", "x", "y"
QUERIES = {
    "top": TopK(3, {"x": 1, "y": -1}),
    "each": TopK(1, min="x", per="part"),
    "board": Leaderboard(2, order_by=["y", "x"]),
    "front": Skyline(min=["x", "y"]),
    "leaders": TopKDominating(2, max=["x", "y"]),
    "match": Match({"x": Range(2, 5)}),
}


class FeedModel(Model):
    """A model without a window, whose options name the columns `v`, `gone` and `ends`."""

    def __init__(self, key, version=None, deleted=None, expires=None):
        super().__init__(None, key)
        self.version, self.deleted, self.expires = version, deleted, expires
        self.versions = {}  # by key: the greatest that it has had
        self.lost_by = {}  # by key: how it last lost its row
        self.now, self.stale = -math.inf, 0

    def push(self, rows, delete=(), add=None):
        """Unless `add` is None, this is an update."""
        for key in delete:
            self._remove(key if len(self.key) > 1 else (key,), "deleted")
        for row in rows:
            self._apply({**row, "_seq": self.pushed, "_place": self.pushed}, add)
        return self._publish()

    def advance(self, time):
        self.now = max(self.now, time)
        for row in filter(self._has_expired, self.current):
            self._remove(self.key_of(row), "expired")
        return self._publish()

    def forget(self, before):
        self.versions = {key: own for key, own in self.versions.items() if own >= before or self.held(key)}

    def held(self, key):
        return next((row for row in self.current if self.key_of(row) == key), None)

    def reason(self, row):
        if (held := self.held(self.key_of(row))) is None:
            return self.lost_by[self.key_of(row)]
        return "outranked" if held["_seq"] == row["_seq"] else "changed"

    def _apply(self, row, add):
        key, pushed = self.key_of(row), self.pushed
        held = self.held(key)
        is_repeat = self.version and key in self.versions and row["v"] <= self.versions[key]
        if is_repeat and (row["v"] < self.versions[key] or held is None or add):
            self.pushed, self.stale = pushed + 1, self.stale + 1
            return
        if self.version:
            self.versions[key] = row["v"]
        if add is not None:
            row = (held or {}) | row | {name: plus((held or {}).get(name), row[name]) for name in add if name in row}
        if self.deleted and row.get("gone") == 1:
            self._remove(key, "deleted")
        elif self._has_expired(row):
            self._remove(key, "expired")
        else:
            self._upsert([row])
        self.pushed = pushed + 1

    def _has_expired(self, row):
        return bool(self.expires) and not is_missing(row.get("ends")) and row["ends"] <= self.now

    def _remove(self, key, reason):
        self.current, self.lost_by[key] = [row for row in self.current if self.key_of(row) != key], reason


def as_arrays(rows):
    columns = {name: [row.get(name) for row in rows] for name in COLUMNS}
    return columns | {name: np.array(columns[name], float) for name in ("gone", "ends", "y")}


class FeedMachine:
    """One engine gets each batch whole, with bad rows among the good, and is saved and loaded. One gets good rows."""

    def __init__(self, random):
        self.random, self.time = random, 0
        key = random.choice(["id", "id", ["id", "part"], None])
        options = {"version": "v", "deleted": "gone"} if key else {}
        options = {name: column for name, column in options.items() if random.random() < 0.8}
        if not options or random.random() < 0.7:
            options["expires"] = "ends"
        self.model, self.rejected = FeedModel(key, **options), 0
        settings = {"key": key, "columns": random.choice([None, COLUMNS]), **options}
        self.whole = Engine(**settings, on_error="skip", max_rows=random.choice([8, 10**6, 10**6]))
        self.single = Engine(**settings)
        for holder in self.model, self.whole, self.single:
            holder.subscribe_many(QUERIES)
            holder.push([dict.fromkeys(COLUMNS, 0) | {"id": -1, "part": "a", "ends": 1}])

    def run(self, count):
        calls = [self.push] * 4 + [self.save_and_load]
        calls += [self.update] * 3 * bool(self.model.key) + [self.advance] * 2 * bool(self.model.expires)
        calls += [self.forget] * bool(self.model.version)
        for call in self.random.choices(calls, k=count):
            call()
            self.check()

    def row(self):
        choice, time = self.random.choice, self.time
        row = {
            "id": choice([0, 1, 2, 3, "a", "b", 2.5, 7]),
            "part": choice("ab"),
            "v": time + choice([-2, -1, 0, 0.5, 1]),
        }
        self.time += self.random.random() < 0.2
        if self.model.deleted and self.random.random() < 0.2:
            return row | {"gone": choice([True, 1, 1.0])}
        values = {
            "gone": [False, 0, None],
            "ends": [None, time - 2, time + 1, time + 9],
            "x": range(8),
            "y": [0, 1, 2.5],
        }
        return row | {name: choice(own) for name, own in values.items() if self.random.random() < 0.85}

    def with_bad_rows(self, rows):
        flaws = [{"x": "text", "gone": 0}, {"y": [1], "gone": 0}, *({name: None} for name in self.model.key)]
        flaws += [{"v": None}, {"v": "late"}] * bool(self.model.version) + [{"gone": 2}] * bool(self.model.deleted)
        flaws += [{"ends": "soon", "gone": 0}] * bool(self.model.expires)
        bad = [self.row() | self.random.choice(flaws) for _ in range(self.random.choice([0, 0, 1, 5]))]
        positions = sorted(self.random.sample(range(len(rows) + len(bad)), len(bad)))
        batch = list(rows)
        for position, row in zip(positions, bad, strict=True):
            batch.insert(position, row if self.random.random() < 0.9 else None)
        return batch, positions

    def push(self):
        keys = [self.model.key_of(self.row()) for _ in range(self.random.choice([0, 0, 2]) * bool(self.model.key))]
        keys = [key if len(key) > 1 else key[0] for key in keys]
        self.take(None, keys, lambda batch: self.whole.push(batch, delete=keys), self.single.push_one)

    def update(self):
        add = self.random.sample(["x", "y", "ends"], self.random.randint(0, 2))
        self.take(add, [], lambda batch: self.whole.update(batch, add), lambda row: self.single.update_one(row, add))

    def take(self, add, keys, call, call_for_one):
        rows = [self.row() for _ in range(self.random.choice([1, 3, 12, 40]))]
        for row in rows if add and "ends" in add else ():
            row["ends"] = self.random.choice([1, 3, -4, self.time + 3])
        batch, positions = self.with_bad_rows(rows)
        if add is None and not positions and self.random.random() < 0.5:
            batch = as_arrays(rows)
        before = {
            name: part.copy() if isinstance(part, list | dict) else part for name, part in vars(self.model).items()
        }
        expected = self.model.push(rows, keys, add)
        if len(self.model.current) > self.whole.max_rows:
            vars(self.model).update(before)
            with pytest.raises(LimitError):
                call(batch)
            return
        changes = call(batch)
        self.expect(changes, expected)
        same(
            [(position, error.row) for position, error in changes.rejected],
            list(zip(positions, positions, strict=True)),
        )
        self.rejected += len(positions)
        if positions and isinstance(bad := batch[positions[0]], dict) and add is None:
            with pytest.raises(InputError) as caught:
                self.single.push([*rows[:3], bad], delete=keys)
            same(caught.value.row, len(rows[:3]))
        if keys:
            self.single.delete(keys)
        for row in rows:
            call_for_one(row)

    def advance(self):
        time = self.time + self.random.choice([-3, 0, 1])
        self.expect(self.whole.advance(time), self.model.advance(time))
        self.single.advance(time)

    def forget(self):
        before = self.time + self.random.choice([-2, 0, 0.5, 5])
        for holder in self.model, self.whole, self.single:
            holder.forget(before)

    def save_and_load(self):
        with TemporaryDirectory() as folder:
            self.whole.save(f"{folder}/state")
            self.whole = Engine.load(f"{folder}/state")

    def expect(self, changes, expected):
        same(described(changes), expected)
        for delta in changes:
            same(delta.reasons, [self.model.reason(row) for row in delta.left])

    def check(self):
        names = ["_seq", *COLUMNS]
        for engine in self.whole, self.single:
            same(comparable(names, engine.rows()), comparable(names, self.model.current))
            same([listed(engine.result(name)) for name in QUERIES], list(map(self.model.result, QUERIES)))
            same((engine.stats().pushed, engine.stats().stale), (self.model.pushed, self.model.stale))
            engine._check()
        same(self.whole.stats().rejected, self.rejected)


def play(seed, calls=25):
    tuning.shrink(seed % 2 == 1)
    try:
        FeedMachine(Random(seed)).run(calls)
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise
    finally:
        tuning.shrink(False)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        play(seed)
