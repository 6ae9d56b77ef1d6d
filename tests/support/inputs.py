"""Random rows, queries and windows, full of ties, missing values and infinities."""

import math
from dataclasses import dataclass

from thsub_engine import (
    BoundedSum,
    CountWindow,
    Desc,
    Leaderboard,
    Match,
    Not,
    Range,
    Skyband,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
)

NUMBERS = [0, 1, 1, 2, 2, 3, 1.0, 2.5, -1, -0.0, 0.1, math.inf, -math.inf]
VALUES = [*NUMBERS, *NUMBERS, None, None, math.nan, math.nan]
WEIGHTS = [1, -1, 2, 0.1, -0.3]
CITIES = ["Oslo", "Rome", "Lima", None]
TIME_STEPS = [0, 0, 0.25, 0.5, 1, 1, 1, 2, -0.5, -2, -5, 12]
SHAPES = ["ties", "grid", "spread", "opposed", "rising", "falling"]


@dataclass(frozen=True)
class Scale:
    stretch: int
    """Batches, windows, keys and the rows in a unit of time are this many times the smallest."""
    queries: int
    calls: int = 100
    width: int = 3
    shrunk: float = 0.6
    """The share of engines whose block sizes are shrunk."""


SMALL = Scale(stretch=1, queries=8)
LONG = Scale(stretch=1, queries=8, calls=1000)
MEDIUM = Scale(stretch=12, queries=40, width=6)
LARGE = Scale(stretch=200, queries=12, width=6, shrunk=0.2)


class Inputs:
    """Draws the inputs of one stream. Its distribution changes seldom, and its queries often share an operator."""

    def __init__(self, random, scale=SMALL):
        self.random, self.scale, self.pick = random, scale, random.choice
        self.ranked = list("xyzuvw"[: random.randint(3, scale.width)])
        self.columns = ["id", "part", *self.ranked, "city", "t"]
        self.ids = self.pick([8, 8, 30]) * scale.stretch
        self.time, self.count = -6, 0
        self.favourite = self.pick([None, self.top_k, self.top_k, self.dominance, self.match])
        self.usual, self.usual_order = (self.some_ranked(), self.scope()), self.order_by()
        self.reshape()

    def reshape(self):
        self.shape = self.pick(SHAPES + ["ties"] * (8 // self.scale.stretch))
        self.odd_share = self.pick([0, 0, 0.02])

    def key(self):
        return self.pick([None, None, "id", "id", ["id", "part"]])

    def window(self):
        return self.pick([lambda: None, self.count_window, self.time_window, self.time_window])()

    def count_window(self):
        size = self.random.randint(1, 14 * self.scale.stretch)
        return CountWindow(size, self.random.randint(1, self.pick([size, size // 8 + 1])))

    def time_window(self):
        slide = self.pick([0.5, 1, 2, 3])
        return TimeWindow(
            "t",
            slide + self.pick([0, 0.5, 1, 4, 6, 9]),
            slide,
            lateness=self.pick([0, 0, 1.5, 4]),
            on_late=self.pick(["raise", "admit", "admit", "skip"]),
            offset=self.pick([0, 0, 0.25, -1]),
        )

    def spans(self, window):
        """Some spans that suit a window, from which a stream's queries choose. None is the whole window."""
        if window is None or self.pick([False, True]):
            return [None]
        grain = 1 if isinstance(window, CountWindow) else 0.25
        lengths = [window.slide + grain * i for i in range(int((window.size - window.slide) / grain) + 1)]
        whole_slides = [length for length in lengths if (window.size - length) % window.slide == 0]
        return [None, self.pick(lengths), self.pick(whole_slides), self.pick(whole_slides)]

    def identity(self):
        return self.random.randrange(self.ids), self.pick("ab")

    def values(self):
        draw = self.random.random
        if self.shape == "ties" or draw() < self.odd_share:
            return [self.pick(VALUES) for _ in self.ranked]
        values = [3 * draw() for _ in self.ranked]
        if self.shape == "grid":
            return [round(value * 4) / 4 for value in values]
        if self.shape == "opposed":
            shift = 1.5 - sum(values) / len(values)
        else:
            shift = {"spread": 0, "rising": 1, "falling": -1}[self.shape] * self.count / self.scale.stretch
        return [value + shift for value in values]

    def cells(self):
        return *self.identity(), *self.values(), self.pick(CITIES), self.time

    def row(self, step=0):
        """A row `step` after the latest time, or before it."""
        self.time, self.count = self.time + max(step, 0), self.count + 1
        row = dict(zip(self.columns, self.cells(), strict=True))
        row["t"] += min(step, 0)
        if row["z"] is None and self.pick([False, True]):
            del row["z"]
        return row

    def rows(self, count, steps):
        stretch, draw = self.scale.stretch, self.random.random
        return [self.row(self.pick(steps) if stretch * draw() < 1 else 0) for _ in range(count)]

    def query(self):
        if self.favourite and self.random.random() < 0.8:
            return self.favourite(*self.usual)
        kind = self.pick([self.top_k, self.dominance, self.dominance, self.match])
        return kind(self.some_ranked(), self.scope())

    def top_k(self, names, scope):
        weights = {name: self.pick([*WEIGHTS, 0.01 + self.random.random()]) for name in names}
        order_by = self.pick([self.usual_order] * 4 + [self.order_by()])
        if order_by and self.random.random() < 0.4:
            weights = None
        kind, more = self.pick([(TopK, {})] * 6 + [(Leaderboard, {}), (Leaderboard, {"ties": "share"})])
        scope = self.pick([scope, scope, scope, {**scope, "where": self.where()}])
        return kind(self.k(), weights, order_by=order_by, **scope, **more)

    def order_by(self):
        names = self.random.sample([*self.ranked, "city", "t", "_seq"], self.pick([0, 0, 1, 2, 3]))
        return [self.pick([name, Desc(name)]) for name in names]

    def dominance(self, names, scope):
        cut = self.random.randint(0, len(names))
        kind, *k = self.pick([(Skyline,), (Skyband, self.k()), (TopKDominating, self.k())])
        return kind(*k, min=names[:cut], max=names[cut:], **scope)

    def match(self, *_):
        return Match(self.where())

    def bounded_sum(self, keys, within):
        weights = {key: self.pick(WEIGHTS) for key in keys}
        return BoundedSum(weights or None, self.pick(self.ranked), within, where=self.scope()["where"])

    def k(self):
        return self.pick([1, 1, 2, 3, 5, 40])

    def some_ranked(self):
        return self.random.sample(self.ranked, self.random.randint(1, len(self.ranked)))

    def scope(self):
        per = self.pick([None, None, None, None, None, "city", "part", ["city", "part"], "z"])
        return {"where": self.pick([None, None, self.where()]), "per": per}

    def where(self):
        makers = {
            "x": lambda: self.condition(NUMBERS, self.range(), self.range()),
            "z": self.range,
            "city": lambda: self.condition(CITIES),
        }
        return {name: make() for name, make in makers.items() if self.pick([False, True])}

    def condition(self, values, *ranges):
        plain = self.pick([self.pick(values), self.random.sample(values, self.random.randint(0, 3)), *ranges])
        return self.pick([plain, plain, Not(plain)])

    def range(self):
        low, high = sorted(self.pick([*NUMBERS, *(3 * self.random.random(),) * 4]) for _ in range(2))
        bounds = self.pick([(low, high), (low, high), (low, None), (None, high)])
        return Range(*bounds, self.pick(["both", "left", "right", "neither"]))
