"""The shared filters' own overhead: the predicates here cost next to nothing."""

import operator
from functools import partial

import numpy as np

from thsub_engine.filters import SharedFilters


class Overhead:
    params = ((10, 1000),)
    param_names = ("queries",)

    def setup(self, queries):
        rng = np.random.default_rng(1)
        pool = [partial(operator.and_, 1 << bit) for bit in range(30)]
        self.filters = SharedFilters({f"q{q}": [pool[i] for i in rng.choice(30, 3)] for q in range(queries)})
        self.rows = rng.integers(0, 2**30, 10_000).tolist()

    def time_one_batch(self, queries):
        self.filters.evaluate(self.rows)

    def time_single_rows(self, queries):
        for row in self.rows[:100]:
            self.filters.evaluate([row])
