"""`order_by`, and leaderboards."""

import numpy as np

from benchmarks.versus.order import awards, filled_board, part_of
from thsub_engine import CountWindow, Desc, Engine, TopK


class OrderBy:
    params = (["float", "large integer", "text"], [1, 200])
    param_names = ("second column", "queries")
    number = 1

    def setup(self, kind, queries):
        rng, count = np.random.default_rng(0), 30_000
        ids = rng.permutation(count)
        second = {"float": ids / 7, "large integer": 2**62 + ids, "text": np.array([f"id-{i}" for i in ids], object)}
        self.rows = {"stars": rng.integers(1, 6, count), "id": second[kind]}
        self.engine = Engine(CountWindow(10_000, 500))
        self.engine.subscribe_many({str(i): TopK(1 + i % 20, order_by=[Desc("stars"), "id"]) for i in range(queries)})

    def time_push(self, kind, queries):
        self.engine.push(self.rows)


class Leaderboards:
    params = (1000, 100_000)
    param_names = ("players",)

    def setup(self, players):
        columns = awards(players, 1000, 0)
        self.engine, self.awards = filled_board(columns, players), part_of(columns, players, None)

    def time_update(self, players):
        self.engine.update(self.awards, add="points")

    def time_rank(self, players):
        for player in self.awards["player"]:
            self.engine.rank("q", player)

    def time_page(self, players):
        for start in range(0, players, players // 100):
            self.engine.page("q", start, start + 10)
