"""The shared top-k operator, in each of the ways that it is used."""

import numpy as np

from benchmarks.support.shapes import points
from thsub_engine import CountWindow, Engine, Range, TopK

COLUMNS = ["a", "b", "c"]


def stream(shape, rows, **more):
    return {**dict(zip(COLUMNS, points(shape, rows, len(COLUMNS), 1).T.copy(), strict=True)), **more}


def queries(count, k=10, low=0, per=(), where=lambda rng: {}):
    rng = np.random.default_rng(2)
    weights = rng.uniform(low, 1, (count, len(COLUMNS))).tolist()
    return {
        f"q{i}": TopK(k, dict(zip(COLUMNS, row, strict=True)), per=per, where=where(rng))
        for i, row in enumerate(weights)
    }


class Replay:
    """Times the pushes of `self.rows` to `self.engine`."""

    number = 1
    warmup_time = 0

    def prepare(self, engine, subscriptions, rows, batch=500):
        self.engine = engine
        engine.subscribe_many(subscriptions)
        starts = range(0, len(rows["a"]), batch)
        self.batches = [{name: values[a : a + batch] for name, values in rows.items()} for a in starts]

    def replay(self):
        return sum(len(self.engine.push(batch).table) for batch in self.batches)


class ManyQueries(Replay):
    params = (["independent", "anti", "skewed", "mixed units", "ties", "constant", "rising", "falling"], [0, -1])
    param_names = ("shape", "least weight")

    def setup(self, shape, low):
        self.prepare(Engine(CountWindow(10_000, 500)), queries(500, low=low), stream(shape, 30_000))

    def time_push(self, shape, low):
        self.replay()


class OneQueryEveryRow(Replay):
    params = (["independent", "constant", "rising", "falling"], [1, 10, 10_000])
    param_names = ("shape", "k")

    def setup(self, shape, k):
        self.prepare(Engine(CountWindow(30_000, 1)), queries(1, k), stream(shape, 90_000))

    def time_push(self, shape, k):
        self.replay()


class Groups(Replay):
    params = ([100, 5000, 1_000_000], [1, 8])
    param_names = ("groups", "queries")

    def setup(self, groups, count):
        rows = stream("independent", 150_000, group=np.random.default_rng(3).integers(0, groups, 150_000))
        self.prepare(Engine(CountWindow(50_000, 500)), queries(count, 3, per="group"), rows)

    def time_push(self, groups, count):
        self.replay()


class Upserts(Replay):
    params = ([1, 1000],)
    param_names = ("queries",)

    def setup(self, count):
        rows = stream("independent", 150_000, key=np.random.default_rng(3).integers(0, 50_000, 150_000))
        self.prepare(Engine(key="key"), queries(count), rows)

    def time_push(self, count):
        self.replay()


CONDITIONS = {
    "ranked range": lambda rng: {"a": Range(low := rng.random(), low + 0.1)},
    "other range": lambda rng: {"size": Range(low := rng.integers(1000), low + 50)},
    "set": lambda rng: {"size": rng.choice(1000, 20, replace=False).tolist()},
}


class Conditions(Replay):
    params = (list(CONDITIONS),)
    param_names = ("condition",)

    def setup(self, condition):
        rows = stream("independent", 60_000, size=np.random.default_rng(3).integers(0, 1000, 60_000))
        self.prepare(Engine(CountWindow(20_000, 500)), queries(2000, where=CONDITIONS[condition]), rows)

    def time_push(self, condition):
        self.replay()


class Subscribing:
    number = 1
    warmup_time = 0

    def setup(self):
        self.engine, self.queries = Engine(), queries(5000, low=-1)
        self.engine.push(stream("independent", 200_000))

    def time_one_by_one(self):
        for name, query in self.queries.items():
            self.engine.subscribe(name, query)

    def time_all_at_once(self):
        self.engine.subscribe_many(self.queries)
