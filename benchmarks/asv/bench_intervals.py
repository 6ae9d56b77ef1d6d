"""Hashed Multiple Lists, on bounds that are kind to a grid and bounds that are not."""

import numpy as np

from thsub_engine import IntervalIndex

HELD, MOVES = 50_000, 10_000


def _narrow(lows, share):
    return lows, lows + np.abs(lows) * share


SHAPES = {
    "uniform": lambda rng, n: _narrow(rng.uniform(1, 2, n), 1e-4),
    "any size": lambda rng, n: _narrow(rng.choice([-1, 1], n) * 10.0 ** rng.uniform(-300, 300, n), 0.5),
    "clustered": lambda rng, n: _narrow(rng.choice([1, 1e3, 1e9], n) * rng.normal(1, 1e-6, n), 1e-9),
    "drifting": lambda rng, n: (np.arange(n) * 1.0, np.arange(n) + rng.uniform(0, 20, n)),
    "identical": lambda rng, n: (np.full(n, 1.0), np.full(n, 2.0)),
    "overlapping": lambda rng, n: (-rng.random(n), rng.random(n)),
    "unbounded": lambda rng, n: (rng.random(n), np.full(n, np.inf)),
}


class Intervals:
    params = (list(SHAPES),)
    param_names = ("bounds",)
    number = 1
    warmup_time = 0

    def setup(self, shape):
        rng = np.random.default_rng(1)
        self.lows, self.highs = SHAPES[shape](rng, HELD + MOVES)
        self.index = IntervalIndex()
        self.index.add(self.lows[:HELD], self.highs[:HELD])
        self.later = list(zip(self.lows[HELD:].tolist(), self.highs[HELD:].tolist(), strict=True))
        hits = len(self.index.stab(self.lows[:100])[0]) / 100
        self.values = rng.choice(self.lows[:HELD], int(1_000_000 / hits))

    def time_build(self, shape):
        IntervalIndex().add(self.lows, self.highs)

    def time_churn(self, shape):
        for oldest, (low, high) in enumerate(self.later):
            self.index.remove(oldest)
            self.index.add(low, high)

    def time_a_million_hits(self, shape):
        self.index.stab(self.values)

    def track_bytes_for_each_interval(self, shape):
        return self.index.nbytes / HELD
