"""Bounded sums, and planning them over aggregators."""

import numpy as np

from benchmarks.papers.aggregators import make_case, random_walks
from benchmarks.versus.sums import loaded_engine, workload
from thsub_engine import BoundedSum, CountWindow, Engine
from thsub_engine.aggregators import plan


class NamedSums:
    number = 1  # the same updates again would be other work

    def setup(self):
        *state, self.updates = workload(batches=500)
        self.engine = loaded_engine(*state, within=2.0)

    def time_batches_of_100(self):
        for batch in self.updates:
            self.engine.push(batch)


class SlidingSum:
    """Magnitudes that span more than two floats take the wide path."""

    params = (4, 400)
    param_names = ("binary orders of magnitude",)

    def setup(self, spread):
        rng = np.random.default_rng(0)
        self.rows = {"x": np.ldexp(rng.normal(size=500_000), rng.integers(0, spread, 500_000))}

    def time_push(self, spread):
        engine = Engine(CountWindow(10_000, 10))
        engine.subscribe("sum", BoundedSum(None, of="x", within=100))
        engine.push(self.rows)


class Aggregators:
    def setup(self):
        rng = np.random.default_rng(0)
        self.case = make_case(rng, random_walks(rng, 20, 3000), 20, 10, 8, signed=True, looseness=3)
        self.plan = plan(self.case.query, self.case.aggregators, self.case.history, refine=False)

    def time_plan(self):
        plan(self.case.query, self.case.aggregators, self.case.history)

    def time_replay(self):
        self.plan.replay(self.case.future)
