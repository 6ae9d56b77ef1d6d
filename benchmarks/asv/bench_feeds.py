"""Change feeds: versions, deleting rows and expiry times, and batches with bad rows."""

import numpy as np

from thsub_engine import Engine, TopK

ROWS, KEYS = 20_000, 5000


class Feeds:
    number = 1  # a second turn would find every row stale

    def setup(self):
        rng = np.random.default_rng(1)
        self.engine = Engine(key="id", version="lsn", deleted="gone", expires="ends", on_error="skip")
        self.engine.subscribe("cheapest", TopK(10, min="price"))
        self.events = {"id": rng.integers(0, KEYS, ROWS), "lsn": np.arange(ROWS), "gone": rng.random(ROWS) < 0.1}
        self.events |= {"ends": rng.integers(0, 100, ROWS), "price": rng.random(ROWS)}
        self.flawed = self.events | {"lsn": np.where(rng.random(ROWS) < 0.01, np.nan, self.events["lsn"])}

    def time_push_and_expire(self):
        self.engine.push(self.events)
        self.engine.advance(100)
        self.engine.forget(ROWS)

    def time_push_with_bad_rows(self):
        self.engine.push(self.flawed)
