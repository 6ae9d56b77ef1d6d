"""Queries that each have their own place, over listings that are repriced."""

from benchmarks.versus.nearby import CLIFFS, Market, engine_with, push_all
from thsub_engine import CountWindow

LISTINGS = 20_000


class Nearby:
    params = (list(CLIFFS),)
    param_names = ("queries",)
    number = 1

    def setup(self, queries):
        market, (count, draw, has_window) = Market(LISTINGS), CLIFFS[queries]
        self.engine = engine_with(market, draw(market, count), CountWindow(LISTINGS, 200) if has_window else None)
        self.batches = [market.repriced(200) for _ in range(50)]
        self.more = {f"new {name}": query for name, query in draw(market, count).items()}

    def time_push(self, queries):
        push_all(self.engine, self.batches)

    def time_subscribe(self, queries):
        self.engine.subscribe_many(self.more)
