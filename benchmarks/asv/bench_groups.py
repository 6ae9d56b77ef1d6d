"""Queries over the groups of a sliding window."""

from benchmarks.versus.trending import AGGREGATES, Shape, engine_for, push_and_read, slides
from thsub_engine import Count, CountWindow, Engine, GroupBy, Leaderboard, Match, Range, Skyline, Sum

OVER = GroupBy("item", n=Count(), total=Sum("amount"))
QUERIES = {
    "leaderboard": Leaderboard(10, max="n", over=OVER),
    "skyline": Skyline(min="n", max="total", over=OVER),
    "match": Match({"n": Range(low=100)}, over=OVER),
}


class TopGroups:
    params = (["text", "integer"], list(AGGREGATES))
    param_names = ("items", "aggregate")
    number = 1

    def setup(self, items, aggregate):
        shape = Shape(items, 20_000, 0.8, aggregate, 50_000, 500)
        self.engine, self.batches = engine_for(shape), slides(shape, 3)

    def time_push(self, items, aggregate):
        for batch in self.batches:
            push_and_read(self.engine, batch)


class EveryGroup:
    """These queries need a row for every group."""

    params = (list(QUERIES),)
    param_names = ("query",)
    number = 1

    def setup(self, query):
        shape = Shape("text", 20_000, 0.8, "integer sum", 50_000, 500)
        self.engine, self.batches = Engine(CountWindow(shape.size, shape.slide)), slides(shape, 3)
        self.engine.subscribe("q", QUERIES[query])

    def time_push(self, query):
        for batch in self.batches:
            push_and_read(self.engine, batch)
