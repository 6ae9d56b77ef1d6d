"""Rows that are merged into those held, and rows that are looked up."""

import numpy as np

from thsub_engine import Engine, Table, TopK

ROWS, BATCH = 20_000, 1000


class Updates:
    params = ([1000, 1_000_000], ["whole rows", "some fields"])
    param_names = ("keys", "given")

    def setup(self, keys, given):
        rng = np.random.default_rng(1)
        players = np.array([f"player-{i}" for i in range(keys)], object)
        self.engine = Engine(key="player")
        self.engine.push({"player": players, "points": rng.integers(0, 1000, keys), "at": np.zeros(keys, int)})
        self.engine.subscribe("best", TopK(10, max="points"))
        columns = {"player": rng.choice(players, ROWS), "points": rng.integers(1, 50, ROWS)}
        if given == "whole rows":
            columns["at"] = np.arange(ROWS)
        self.batches = [{name: own[a : a + BATCH] for name, own in columns.items()} for a in range(0, ROWS, BATCH)]
        self.rows = list(Table.from_columns(columns))

    def time_update(self, keys, given):
        for batch in self.batches:
            self.engine.update(batch, add="points")

    def time_update_one(self, keys, given):
        for row in self.rows:
            self.engine.update_one(row, add="points")

    def time_get(self, keys, given):
        for row in self.rows:
            self.engine.get(row["player"])
