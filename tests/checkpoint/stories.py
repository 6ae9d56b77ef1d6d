"""The engines behind the files in `format_1/` and `format_2/`, which every later release must open.

Each story is the calls before the save, and the calls after it. Never write a released format's files again.
"""

from datetime import datetime, timedelta

import numpy as np

from tests.checkpoint.payloads import BERLIN, PAYLOADS
from thsub_engine import (
    BoundedSum,
    CountWindow,
    Engine,
    Match,
    Not,
    Range,
    Skyband,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
)

META = {"offset": 2**70, "partitions": {3: 17}}
NOON = datetime(2026, 3, 4, 12, tzinfo=BERLIN)


def listing(key, minute, price, rating, city="Oslo"):
    return {"id": key, "at": NOON + timedelta(minutes=minute), "price": price, "rating": rating, "city": city}


def timed_before():
    """Keys, groups, an inherited tie-break, and rows that wait, were late and were skipped."""
    engine = Engine(TimeWindow("at", "10m", timedelta(minutes=2), lateness="1m", on_late="admit"), key="id")
    engine.subscribe("deals", Skyline(min="price", max="rating", per="city"))
    engine.subscribe("top", TopK(1, max="rating"))
    engine.subscribe("near", Match({"city": Not(["Oslo"]), "price": Range(high=50, closed="left")}))
    engine.push([listing("a", 0, 90, 5), listing("b", 1, 80.5, 5), listing("c", 1, None, 2, "Rome")])
    engine.push([listing("a", 3, 95, 5), listing("d", 5, 40, 1, "Rome"), listing("e", 1, 30, 3, "Rome")])
    return engine


def timed_after(engine):
    return [*engine.push([listing("f", 6, 10, 5)]), *engine.delete(["a"]), *engine.advance(NOON + timedelta(hours=1))]


def counted_before():
    """Declared and typed columns, and a window that is partly filled."""
    engine = Engine(CountWindow(4, 3), columns=["x", "y", "day"], max_rows=1000)
    engine.subscribe_many({"band": Skyband(2, min=["x", "y"]), "strong": TopKDominating(1, min=["x", "y"])})
    x, y = np.array([1, 2, 3, 0], np.int8), np.array([1, 2, 3, 9], np.float32)
    engine.push({"x": x, "y": y, "day": np.arange(4).astype("datetime64[D]")})
    return engine


def counted_after(engine):
    return [*engine.push([(4, 4, None), (5, 5, None), (0, 0, None)]), *engine.finish()]


def unwindowed_before():
    """A composite key, a sum that lags behind its true value, and every kind of payload."""
    engine = Engine(key=["market", "item"])
    engine.subscribe("total", BoundedSum({("m", 0): 1, ("m", 1): 2}, of="price", within=5))
    engine.push([{"market": "m", "item": i, "price": 10, "payload": payload} for i, payload in enumerate(PAYLOADS)])
    engine.push_one({"market": "m", "item": 0, "price": 14})
    return engine


def unwindowed_after(engine):
    return [delta for price in (15, 16) for delta in engine.push_one({"market": "m", "item": 0, "price": price})]


def new_in_format_2():
    """`max_jump=None`, a field that one row has, a column that began with text, and deltas not yet delivered."""
    engine = Engine(TimeWindow("t", 10, 1, max_jump=None), key="id")
    engine.subscribe("best", TopK(1, max="v"))
    engine.push([{"id": 0, "t": 0, "v": 0, "title": "Emma"}])
    engine.delete([0])
    engine.push([{"id": i, "t": 0, "v": i, "title": 1984} | ({"rare": "x"} if i == 7 else {}) for i in range(1, 200)])
    engine._pipeline.overdue = engine.advance(1)
    return engine


STORIES = {
    "timed": (timed_before, timed_after),
    "counted": (counted_before, counted_after),
    "unwindowed": (unwindowed_before, unwindowed_after),
}
