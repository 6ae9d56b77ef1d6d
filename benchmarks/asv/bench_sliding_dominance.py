"""The skyband and top-k dominating operators, each over one turnover of a full window."""

import numpy as np

import thsub_engine as ts

SIZE, BATCH = 20_000, 1000
COLUMNS = ["a", "b", "c", "d"]
QUERIES = {
    "skyline": lambda **options: ts.Skyline(min=COLUMNS, **options),
    "skyband": lambda **options: ts.Skyband(5, min=COLUMNS, **options),
    "dominating": lambda **options: ts.TopKDominating(5, min=COLUMNS, **options),
}
SHAPES = {
    "independent": lambda uniform, trend: uniform,
    "anti": lambda uniform, trend: uniform - 0.8 * uniform.mean(0),
    "skewed": lambda uniform, trend: uniform**-2,
    "ties": lambda uniform, trend: np.floor(uniform * 5),
    "rising": lambda uniform, trend: uniform + trend,
    "falling": lambda uniform, trend: uniform - trend,
}
ENGINES = {
    "slide 1": lambda: ts.Engine(ts.CountWindow(SIZE, 1)),
    "slide 1000": lambda: ts.Engine(ts.CountWindow(SIZE, BATCH)),
    "tumbling": lambda: ts.Engine(ts.CountWindow(SIZE, SIZE)),
    "keyed window": lambda: ts.Engine(ts.CountWindow(SIZE, BATCH), key="id"),
    "keyed table": lambda: ts.Engine(key="id"),
}


class _Turnover:
    number = 1
    warmup_time = 0

    def fill(self, engine, query, shape="independent", groups=1):
        rng, count = np.random.default_rng(1), 2 * SIZE
        values = SHAPES[shape](rng.random((len(COLUMNS), count)), np.arange(count) / 20)
        data = dict(zip(COLUMNS, values, strict=True))
        data |= {"id": rng.integers(0, SIZE, count), "group": rng.integers(0, groups, count)}
        batches = [{name: column[at : at + BATCH] for name, column in data.items()} for at in range(0, count, BATCH)]
        self.engine, self.later = ENGINES[engine](), batches[SIZE // BATCH :]
        self.engine.subscribe("q", query)
        for batch in batches[: SIZE // BATCH]:
            self.engine.push(batch)

    def time_turnover(self, *params):
        for batch in self.later:
            self.engine.push(batch)


class Windows(_Turnover):
    params = (list(QUERIES), list(ENGINES))
    param_names = ("query", "engine")

    def setup(self, query, engine):
        self.fill(engine, QUERIES[query]())


class Shapes(_Turnover):
    params = (list(QUERIES), list(SHAPES))
    param_names = ("query", "shape")

    def setup(self, query, shape):
        self.fill("slide 1000", QUERIES[query](), shape)


class Groups(_Turnover):
    params = (list(QUERIES), [100, 10_000])
    param_names = ("query", "groups")

    def setup(self, query, groups):
        self.fill("slide 1000", QUERIES[query](per="group"), groups=groups)
