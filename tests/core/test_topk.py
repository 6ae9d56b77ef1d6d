"""The shared top-k operator, through `Engine`, against the brute-force model."""

import math
import random

import numpy as np
import pytest

from tests.model import Model, described, listed
from thsub_engine import CountWindow, Engine, Not, Range, TimeWindow, TopK

EXTREMES = [math.inf, -math.inf, 1.7e308, -1.7e308, 1e60, -1e35, 5e-324, 0.0, -0.0, 1.0, 2.0, None]
SHAPES = {
    "independent": lambda rng, i: rng.random(),
    "ties": lambda rng, i: float(rng.randrange(3)),
    "constant": lambda rng, i: 1.0,
    "rising": lambda rng, i: i / 5 + rng.random(),
    "falling": lambda rng, i: rng.random() - i / 5,
    "last bits": lambda rng, i: 1e9 + rng.randrange(8) * math.ulp(1e9),
    "extreme": lambda rng, i: rng.choice(EXTREMES) if rng.random() < 0.3 else rng.random(),
}
ENGINES = {
    "count": (CountWindow(120, 7), None),
    "slide 1": (CountWindow(40, 1), None),
    "tumbling": (CountWindow(60, 60), None),
    "keyed count": (CountWindow(120, 10), "id"),
    "late rows": (TimeWindow("t", 100, 9, on_late="admit"), None),
    "keyed": (None, "id"),
    "growing": (None, None),
}


def random_row(rng, shape, i):
    row = {name: SHAPES[shape](rng, i) for name in "xyz"}
    price = None if rng.random() < 0.05 else rng.randrange(20)
    t = max(0, i - rng.randrange(30))
    return {**row, "id": rng.randrange(90), "t": t, "price": price, "kind": rng.choice("abcd"), "g": rng.randrange(6)}


def random_query(rng, shape, family):
    """The queries of one family share an operator."""
    sizes = [1, 0.3, 7, 1e300, 1e-300] if shape == "extreme" else [1, 1, 2, rng.random()]
    weights = {name: rng.choice(sizes) * rng.choice([1, 1, -1]) for name in "xyz"}
    where = {}
    if rng.random() < 0.3:
        kinds = rng.sample("abcde", 2)
        where["kind"] = rng.choice([kinds, Not(kinds)])
    if family == "ranges":
        low, edge = rng.randrange(15), SHAPES[shape](rng, rng.randrange(300))
        where["price"] = Range(low, low + rng.randrange(1, 15), rng.choice(["both", "neither"]))
        where["x"] = rng.choice([Range(low=edge or 0), Range(high=edge or 0)])
    return TopK(rng.choice([1, 2, 3, 10, 25, 10**9]), weights, where=where, per="g" if family == "groups" else ())


class Twins:
    """Makes each call of an engine and of the model, and compares what they return."""

    def __init__(self, window, key):
        self.engine, self.model = Engine(window, key=key), Model(window, key)

    def call(self, method, *arguments):
        got, wanted = getattr(self.engine, method)(*arguments), getattr(self.model, method)(*arguments)
        assert wanted is None or described(got) == wanted
        self.engine._check()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ENGINES)
def test_deltas_match_the_model_while_queries_come_and_go(any_blocks, kind, shape, seed=0):
    rng, twins = random.Random(f"{kind} {shape} {any_blocks} {seed}"), Twins(*ENGINES[kind])
    family, most = rng.choice(["plain", "ranges", "groups"]), rng.choice([1, 4, 20])
    if kind == "slide 1":
        most = min(most, 8)
    while (pushed := twins.model.pushed) < 300:
        for name in rng.sample(range(most), rng.choice([1, 1, most])):
            if str(name) in twins.model.queries and rng.random() < 0.3:
                twins.call("unsubscribe", str(name))
            elif pushed < 30 or rng.random() < 0.3:
                twins.call("subscribe", str(name), random_query(rng, shape, family))
        twins.call("push", [random_row(rng, shape, pushed + i) for i in range(rng.choice([1, 3, 20, 70]))])
        if ENGINES[kind][1]:
            twins.call("delete", rng.sample(range(90), rng.choice([1, 1, 5, 40, 90])))
    for name in twins.model.queries:
        assert listed(twins.engine.result(name)) == twins.model.result(name)
