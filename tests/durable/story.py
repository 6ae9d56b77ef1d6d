"""A seeded series of calls of every kind, and an engine in memory to compare a durable one with.

Odd seeds add groups, distances, lists and paths. The calls of seed 0 are in a sample folder, and must not change.
"""

import shutil
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

from thsub_engine import (
    All,
    BoundedSum,
    Count,
    CountDistinct,
    Desc,
    Distance,
    Engine,
    GeoDistance,
    GroupBy,
    InputError,
    Leaderboard,
    Match,
    Max,
    Range,
    Skyline,
    Sum,
    TopK,
)
from thsub_engine.durable import compaction, journal

SETTINGS = {"key": "id", "version": "v", "deleted": "gone", "expires": "until", "on_error": "skip"}
QUERIES = [
    TopK(3, max="x"),
    TopK(2, {"x": 1, "y": -2}, per="city"),
    Skyline(min=["x", "y"]),
    Leaderboard(3, order_by=[Desc("x"), "city"]),
    Match({"y": Range(high=2)}),
    BoundedSum(of="x", within=40),
]
NEAR = GeoDistance(60, 10)
MORE_QUERIES = [
    TopK(2, max="total", over=GroupBy("city", total=Sum("x"), top=Max("y"))),
    Leaderboard(2, max="n", over=GroupBy("tags", n=Count(), cities=CountDistinct("city"))),
    Match({"n": Range(low=4)}, over=GroupBy(["city", "offer.price"], n=Count())),
    TopK(3, {"x": 1, NEAR: -0.1}, where={NEAR: Range(high=80), "tags": "pool"}),
    Skyline(min=["offer.price", Distance({"lat": 60.5, "lon": 10})]),
    Match({"tags": All("pool", "wifi"), "offer.price": Range(high=2)}),
]
KEYS = 60
PAYLOADS = [Decimal("1.10"), [1, {"a": None}], "Zürich", datetime(2026, 1, 1, tzinfo=UTC), timedelta(2), None, 2**70]


class Twin(Engine):
    """What a durable engine with `keep_changes` should hold."""

    def __init__(self):
        super().__init__(**SETTINGS)
        self.kept, self.number = {}, 0

    def keep(self, changes):
        if changes:
            self.number += 1
            self.kept[self.number] = changes

    def confirm(self, number):
        self.kept = {own: changes for own, changes in self.kept.items() if own > number}


def create(folder, sync=True):
    return Engine.open(folder, sync=sync, keep_changes=True, **SETTINGS)


def pending(engine):
    return engine.kept if isinstance(engine, Twin) else {changes.number: changes for changes in engine.pending()}


def told(changes):
    """Describe a call's result. Which query a rejection names depends on the queries that have come and gone."""
    rejected = [(position, error.column) for position, error in changes.rejected] if changes else []
    return [(delta, delta.reasons) for delta in changes or ()], rejected


def state(engine):
    stats = engine.stats()
    return {
        "rows": engine.rows(),
        "queries": list(engine.queries.items()),
        "answers": [engine.result(name) for name in engine.queries],
        "meta": engine.meta,
        "counts": (stats.pushed, stats.held, stats.stale, stats.rejected, stats.skipped),
        "pending": {number: told(changes) for number, changes in pending(engine).items()},
    }


def make_call(engine, step, seed=0):
    """Make call number `step`, which depends only on that, the seed and the engine's state."""
    changes = _call(engine, step, Random(f"{seed} {step}"), seed % 2 == 1)
    if isinstance(engine, Twin):
        engine.keep(changes)
    return changes


def _call(engine, step, random, has_more):
    kind = random.choice(["push"] * 5 + ["one", "update", "delete", "query", "drop", "advance", "forget", "confirm"])
    if step == 0:
        first = {"id": 0, "v": 0, "x": 1, "y": 1, "city": "a", "until": None, "gone": False}
        return engine.push([first | _more_fields(random) if has_more else first])
    if step < 4 or kind == "query":
        with suppress(InputError):  # a bad `x` was taken while no query ranked by it
            return engine.subscribe(f"q{random.randrange(5)}", random.choice(QUERIES + MORE_QUERIES * has_more))
        return None
    if kind == "confirm" or len(numbers := list(pending(engine))) > 12:
        return engine.confirm(random.choice([0, *list(pending(engine))[-4:]]))
    if kind == "drop" and len(engine.queries) > 2:
        return engine.unsubscribe(random.choice(list(engine.queries)))
    if kind == "delete":
        return engine.delete(random.sample(range(KEYS), 3))
    if kind == "advance":
        return engine.advance(step)
    if kind == "forget":
        return engine.forget(step - 20)
    if kind == "update":
        rows = [{"id": random.randrange(KEYS), "v": step, "x": random.choice([1, 2, "bad"])} for _ in range(3)]
        return engine.update(rows, add="x", meta=[step, len(numbers)])
    if kind == "one":
        return engine.push_one(_row(step, random, has_more))
    return engine.push([_row(step, random, has_more) for _ in range(random.choice([1, 2, 12]))], meta={"step": step})


def _more_fields(random):
    place = {"lat": 60 + random.randrange(9) / 8, "lon": 10 + random.random()}
    return place | {
        "tags": random.sample(["pool", "wifi", "bar"], random.randrange(4)),
        "offer": {"price": random.randrange(5)},
    }


def _row(step, random, has_more):
    row = {"id": random.randrange(KEYS), "v": step - random.choice([0, 0, 0, 30])}
    if random.random() < 0.1:
        return row | {"gone": True}
    row |= {"x": random.choice([*range(30), 2.5, None, "bad"]), "y": random.randrange(9), "city": random.choice("abc")}
    if random.random() < 0.3:
        row |= {"until": step + random.randrange(-5, 30), "payload": random.choice(PAYLOADS)}
    return row | _more_fields(random) if has_more else row


def twin_after(steps, seed=0):
    twin = Twin()
    for step in range(steps):
        make_call(twin, step, seed)
    return twin


def state_in(folder, scratch):
    """Return the state that a copy of the folder opens with."""
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(folder, scratch)
    with create(scratch, sync=False) as engine:
        return state(engine)


@contextmanager
def compacting_often(least_bytes=1500):
    """Shrink the cut-offs, so that small engines are compacted often, and in many pieces."""
    small = {journal: {"LEAST_BYTES": least_bytes}, compaction: {"CELLS_A_PIECE": 64, "QUERIES_A_PIECE": 2}}
    usual = {module: {name: getattr(module, name) for name in values} for module, values in small.items()}
    try:
        for module, values in small.items():
            vars(module).update(values)
        yield
    finally:
        for module, values in usual.items():
            vars(module).update(values)
