"""A seeded stream with `Calendar` spans, across a change of the clocks, checked against the model."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.support.model import Model, described, listed
from thsub_engine import BoundedSum, Calendar, Engine, Match, Range, Skyline, TimeWindow, TopK
from thsub_engine._core.util import tuning

HOUR = 3600


def play(seed):
    tuning.shrink(seed % 4 < 2)
    try:
        _play(seed)
    finally:
        tuning.shrink(False)


def _play(seed):
    random = Random(seed)
    zone, time = random.choice([("America/New_York", 1761955200), ("Australia/Adelaide", 1759449600)])
    size, key = random.choice([25 * HOUR, 26 * HOUR + 600]), "id" if seed % 2 else None
    window = TimeWindow("t", size, 1800, unit="s", lateness=random.choice([0, 900]), on_late="admit")
    engine, model = Engine(window, key=key), Model(window, key)
    for call in range(40):
        if call in (0, 15):
            span = Calendar("day" if (call == 0) == (seed % 3 > 0) else "hour", zone)
            kinds = [TopK(3, max="x", span=span), Skyline(["x", "y"], span=span), BoundedSum(of="x", span=span)]
            kinds += [Match({"x": Range(i, i + 2)}, span=span) for i in range(5)]
            queries = {f"{call} {i}": query for i, query in enumerate(kinds)}
            assert described(engine.subscribe_many(queries)) == model.subscribe_many(queries)
        if call == 25:
            with TemporaryDirectory() as folder:
                engine.save(path := Path(folder, "state"))
                engine = Engine.load(path)
        times = [
            (time := time + random.choice([0, 0, 1, 900, 4000])) - random.choice([0] * 9 + [7000]) for _ in range(6)
        ]
        rows = [{"t": t, "id": random.randrange(40), "x": random.randrange(9), "y": random.random()} for t in times]
        assert described(engine.push(rows)) == model.push(rows)
        if key:
            assert described(engine.delete([call])) == model.delete([call])
        assert all(listed(engine.result(name)) == model.result(name) for name in engine.queries)
        engine._check()
    assert described(engine.advance(time + 2 * size)) == model.advance(time + 2 * size)
