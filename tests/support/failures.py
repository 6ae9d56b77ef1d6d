"""Streams whose calls are cut short, and what must hold afterwards."""

import ctypes
import signal
import sys

import numpy as np
import pytest

from thsub_engine import (
    BoundedSum,
    CountWindow,
    Desc,
    Distance,
    Engine,
    Leaderboard,
    Match,
    Range,
    Skyband,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
)
from thsub_engine._core.util import tuning

NEAR = Distance({"x": 500, "y": 50})
QUERIES = {
    "front": Skyline(min=["x", "y"]),
    "band": Skyband(2, min="x", max="y", per="group"),
    "leaders": TopKDominating(3, min=["x", "y"], where={"group": [0, 1]}),
    "board": Leaderboard(3, order_by=[Desc("group"), "note"], ties="share"),
    "ordered": TopK(3, max="group", order_by="note"),
    "near": TopK(2, {"group": 1, NEAR: -1}, where={NEAR: Range(high=400)}, per="group"),
    "near front": Skyline(min=["id", NEAR], per="group"),
    "sum": BoundedSum(None, of="x", within=0),
    **{f"top {i}": TopK(3, {"x": 1, "y": i - 1.5}, where={"x": Range(i, 900)}) for i in range(4)},
    **{f"match {i}": Match({"y": Range(10 * i, 10 * i + 30)}) for i in range(4)},
}
SPANNED = {
    "recent": TopK(3, max="x", span=10),
    "recent front": Skyline(min=["x", "y"], span=7),
    "recent match": Match({"group": 0}, span=7),
}
SETTINGS = [
    (window, key)
    for window in (None, CountWindow(30, 4), TimeWindow("t", 30, 4, lateness=3, on_late="admit"))
    for key in (None, "id")
]


def stream(size, keys=40):
    rng = np.random.default_rng(5)
    columns = {name: rng.integers(0, top, size) for name, top in [("id", keys), ("group", 3), ("x", 999), ("y", 99)]}
    return {**columns, "t": np.arange(size) + rng.integers(0, 9, size), "note": np.arange(size).astype(str)}


def part(columns, start, stop=None):
    return {name: values[start:stop] for name, values in columns.items()}


class Reader:
    """Subscribes to every query, and keeps the answers from the deltas alone."""

    def __init__(self, window, key):
        queries = QUERIES | SPANNED if window else QUERIES
        self.engine, self.deltas, self.answers = Engine(window, key=key), [], {name: set() for name in queries}
        self.read(self.engine.subscribe_many(queries))

    def read(self, changes):
        self.deltas += changes
        for delta in changes:
            removed, added, answer = identities(delta.removed), identities(delta.added), self.answers[delta.query]
            assert removed <= answer
            answer -= removed
            assert not added & answer
            answer |= added

    def assert_agrees_with(self, unbroken):
        results = {name: identities(self.engine.result(name)) for name in self.answers}
        assert self.answers == unbroken.answers == results
        assert self.engine.window is None or self.deltas == unbroken.deltas


def identities(table):
    return {(row.get("_seq"), row.get("_score"), row.get("value")) for row in table}


def interrupt_push(engine, rows):
    """Push rows, and raise KeyboardInterrupt once the push has begun to commit them."""

    def interrupt(*_):
        if engine._pipeline.counts()[0]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        with pytest.raises(KeyboardInterrupt):
            engine.push(rows)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def reader_after(window, key, *batches):
    reader = Reader(window, key)
    for batch in batches:
        reader.read(reader.engine.push(batch))
    return reader


def fail_each_allocation(arm, stride):
    """Fail a push at each of its allocations in turn. Returns how many pushes failed."""
    rows, failures = stream(90), 0
    for window, key in SETTINGS:
        unbroken = reader_after(window, key, part(rows, 0, 40), part(rows, 40))
        for nth in range(1, 10**6, stride):
            reader = reader_after(window, key, part(rows, 0, 40))
            arm(nth)
            try:
                changes = reader.engine.push(part(rows, 40))
            except MemoryError:
                failures += 1
                changes = reader.engine.push(part(rows, reader.engine.stats().pushed))
            unspent = arm(0)
            reader.read(changes)
            reader.engine._check()
            reader.assert_agrees_with(unbroken)
            if unspent:
                break
    return failures


def fail_each_first_call(arm):
    """The same for an engine's first push, which adds its columns, and for a delete that empties it."""
    rows, failures = stream(100) | {"id": np.arange(100)}, 0
    for nth in range(1, 10**6):
        engine = Engine(key="id")
        arm(nth)
        for call, argument in (engine.push, part(rows, 0, 4)), (engine.delete, [0, 1, 2, 3]):
            try:
                call(argument)
            except MemoryError:
                failures += 1
                engine._snapshot(None)
                call(argument)
        unspent = arm(0)
        engine.push(rows)
        engine._check()
        assert engine.rows().tolist("id") == list(range(100))
        if unspent:
            break
    return failures


def fail_each_subscription(arm, stride):
    """The same for `subscribe_many`, which replaces one query and adds others to shared and new operators."""
    rows, failures = stream(70), 0
    more = {
        "front": QUERIES["top 1"],
        "a": QUERIES["top 2"],
        "b": Skyline(max=["x", "t"], per="note"),
        "c": QUERIES["match 2"],
    }
    for window, key in SETTINGS[1::2]:
        more["d"] = BoundedSum({0: 1, 1: 2} if key else None, of="x", within=1)
        more["e"] = TopK(2, min="y", span=13 if window else None)
        unbroken = reader_after(window, key, part(rows, 0, 40), part(rows, 40))
        for nth in range(1, 10**6, stride):
            reader = reader_after(window, key, part(rows, 0, 40))
            arm(nth)
            try:
                reader.engine.subscribe_many(more)
            except MemoryError:
                failures += 1
            else:
                arm(0)
                break
            if "a" in reader.engine.queries:  # it failed only in handing over the first answers
                assert [delta.query for delta in reader.engine.push([])] == list(more)
                continue
            reader.read(reader.engine.push(part(rows, 40)))
            reader.engine._check()
            reader.assert_agrees_with(unbroken)
    return failures


if __name__ == "__main__":
    # The process has scarce_memory.cpp preloaded.
    arm_library = ctypes.CDLL(sys.argv[1]).arm
    arm_library.restype = ctypes.c_long
    tuning.shrink(True)
    stride = int(sys.argv[2])
    print(*(fail(arm_library, stride) for fail in (fail_each_allocation, fail_each_subscription)))
    print(fail_each_first_call(arm_library))
