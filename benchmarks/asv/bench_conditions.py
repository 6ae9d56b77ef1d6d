"""Many queries with conditions that few rows meet, and conditions on lists and nested values."""

import random

import numpy as np

from benchmarks.versus.cliffs import CONDITIONS, QUERIES, TAGS, filled, rng
from thsub_engine import All, CountWindow, Engine, Match, Range, TopK, evaluate


class ManyConditions:
    params = (list(CONDITIONS), list(QUERIES))
    param_names = ("condition", "query")
    number = 1
    warmup_time = 0

    def setup(self, condition, query):
        rng.seed(1)
        self.engine, self.batches = filled(QUERIES[query], *CONDITIONS[condition], 2000)

    def time_push(self, condition, query):
        for batch in self.batches:
            self.engine.push(batch)


class NestedRows:
    def setup(self):
        draw = random.Random(1)
        self.rows = [{"tags": draw.sample(TAGS, 5), "offer": {"price": draw.random()}} for _ in range(20_000)]
        self.engine = Engine(CountWindow(5000, 500))
        self.engine.subscribe("q", TopK(10, min="offer.price", where={"tags": All(*TAGS[:2])}))

    def time_push(self):
        self.engine.push(self.rows)


class EvaluateMatch:
    def setup(self):
        self.rows = {name: np.random.default_rng(seed).random(1_000_000) for seed, name in enumerate("abc")}

    def time_range(self):
        evaluate(Match({"a": Range(0.5, 0.52)}), self.rows)
