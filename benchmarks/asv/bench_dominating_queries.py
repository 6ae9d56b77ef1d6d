"""The dominating queries, when thresholds are so alike that nearly all dominate, and when few do."""

import numpy as np

from thsub_engine._core.cluster.dominating_queries import DominatingQueries

QUERIES = 10_000


class Dominating:
    params = ((3, 8), (0.001, 0.5))
    param_names = ("columns", "spread of thresholds")
    number = 1
    warmup_time = 0

    def setup(self, columns, spread):
        rng = np.random.default_rng(1)
        self.weights = rng.dirichlet(np.ones(columns), QUERIES)
        self.thresholds, self.later = rng.uniform(1 - spread, 1, (2, QUERIES))
        self.kernel = DominatingQueries(columns)
        self.kernel.put(range(QUERIES), self.weights, self.thresholds)

    def time_build(self, columns, spread):
        DominatingQueries(columns).put(range(QUERIES), self.weights, self.thresholds)

    def time_move_thresholds_singly(self, columns, spread):
        for query in range(1000):
            self.kernel.put([query], self.weights[query : query + 1], self.later[query : query + 1])
