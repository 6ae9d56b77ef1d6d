"""The shared top-k operator, through `Engine`, against the brute-force model."""

import ctypes
import math
import random

import numpy as np
import pytest

from benchmarks.support.shapes import points
from benchmarks.versus import marketplace
from tests.support.model import Model, described, listed
from thsub_engine import CountWindow, Engine, Not, Range, TimeWindow, TopK

EXTREMES = [math.inf, -math.inf, 1.7e308, -1.7e308, 1e60, -1e35, 5e-324, 0.0, -0.0, 1.0, 2.0, None]
SHAPES = {
    "independent": lambda rng, i: rng.random(),
    "ties": lambda rng, i: float(rng.randrange(3)),
    "constant": lambda rng, i: 1.0,
    "rising": lambda rng, i: i / 5 + rng.random(),
    "falling": lambda rng, i: rng.random() - i / 5,
    "last bits": lambda rng, i: 1e9 + rng.randrange(8) * math.ulp(1e9),
    "extreme": lambda rng, i: rng.choice(EXTREMES) if rng.random() < 0.3 else rng.random(),
}
ENGINES = {
    "count": (CountWindow(120, 7), None),
    "slide 1": (CountWindow(40, 1), None),
    "tumbling": (CountWindow(60, 60), None),
    "keyed count": (CountWindow(120, 10), "id"),
    "late rows": (TimeWindow("t", 100, 9, on_late="admit"), None),
    "keyed": (None, "id"),
    "growing": (None, None),
}


def random_row(rng, shape, i):
    row = {name: SHAPES[shape](rng, i) for name in "xyz"}
    price = None if rng.random() < 0.05 else rng.randrange(20)
    t = max(0, i - rng.randrange(30))
    return {**row, "id": rng.randrange(90), "t": t, "price": price, "kind": rng.choice("abcd"), "g": rng.randrange(6)}


def random_query(rng, shape, family):
    """The queries of one family share an operator."""
    sizes = [1, 0.3, 7, 1e300, 1e-300] if shape == "extreme" else [1, 1, 2, rng.random()]
    weights = {name: rng.choice(sizes) * rng.choice([1, 1, -1]) for name in "xyz"}
    where = {}
    if rng.random() < 0.3:
        kinds = rng.sample("abcde", 2)
        where["kind"] = rng.choice([kinds, Not(kinds)])
    if family == "ranges":
        low, edge = rng.randrange(15), SHAPES[shape](rng, rng.randrange(250))
        where["price"] = Range(low, low + rng.randrange(1, 15), rng.choice(["both", "neither"]))
        where["x"] = rng.choice([Range(low=edge or 0), Range(high=edge or 0)])
    return TopK(rng.choice([1, 2, 3, 10, 25, 10**9]), weights, where=where, per="g" if family == "groups" else ())


class EngineAndModel:
    """Makes each call of an engine and of the model, and compares what they return."""

    def __init__(self, window, key):
        self.engine, self.model = Engine(window, key=key), Model(window, key)

    def call(self, method, *arguments):
        got, wanted = getattr(self.engine, method)(*arguments), getattr(self.model, method)(*arguments)
        assert wanted is None or described(got) == wanted
        self.engine._check()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ENGINES)
def test_deltas_match_the_model_while_queries_come_and_go(any_blocks, kind, shape):
    rng, both = random.Random(f"{kind} {shape} {any_blocks}"), EngineAndModel(*ENGINES[kind])
    family, most = rng.choice(["plain", "ranges", "groups"]), rng.choice([1, 4, 20])
    if kind == "slide 1":
        most = min(most, 8)
    while (pushed := both.model.pushed) < 250:
        for name in rng.sample(range(most), rng.choice([1, 1, most])):
            if str(name) in both.model.queries and rng.random() < 0.3:
                both.call("unsubscribe", str(name))
            elif pushed < 30 or rng.random() < 0.3:
                both.call("subscribe", str(name), random_query(rng, shape, family))
        both.call("push", [random_row(rng, shape, pushed + i) for i in range(rng.choice([1, 3, 20, 70]))])
        if ENGINES[kind][1]:
            both.call("delete", rng.sample(range(90), rng.choice([1, 1, 5, 40, 90])))
    for name in both.model.queries:
        assert listed(both.engine.result(name)) == both.model.result(name)


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_descend_in_batches_match_the_model(any_blocks, shape):
    """With no ranges or sets, every step of several rows takes this path, both arriving and departing."""
    rng, both = random.Random(f"batches {shape}"), EngineAndModel(CountWindow(150, 75), "id")
    for name in range(21):
        query = random_query(rng, shape, "plain")
        both.call("subscribe", str(name), TopK(min(query.k, 40), query.weights))
    for count in [1, 74, 9, 33, 108, 75, 150]:
        rows = [random_row(rng, shape, both.model.pushed + i) for i in range(count)]
        both.call("push", [{**row, "id": rng.randrange(400)} for row in rows])
        both.call("delete", rng.sample(range(400), 60))


def best_rows(columns, query, held):
    """The answer's positions among the rows `held`, which are in order of tie-break."""
    scores = sum(weight * columns[name][held] for name, weight in query.weights.items())
    return held[np.argsort(-scores, kind="stable")[: query.k]].tolist()


def random_weights(rng, names):
    return dict(zip(names, rng.uniform(-1, 1, len(names)).tolist(), strict=True))


@pytest.mark.parametrize("width", [1, 3, 8, 20])
def test_answers_match_brute_force_while_hundreds_of_queries_come_and_go(width):
    rng, names = np.random.default_rng(width), [f"c{j:02}" for j in range(width)]
    trend = np.sin(np.arange(9000) / 900)
    columns = {name: (rng.normal(0, 1, 9000) + 3 * trend) * 10.0 ** (j % 5) + 1e6 for j, name in enumerate(names)}
    engine = Engine(CountWindow(3000, 100))
    for end in range(500, 9001, 500):
        engine.push({name: values[end - 500 : end] for name, values in columns.items()})
        for name in map(str, rng.integers(0, 700, 120)):
            if name in engine.queries:
                engine.unsubscribe(name)
            else:
                engine.subscribe(name, TopK(int(rng.integers(1, 15)), random_weights(rng, names)))
        for name in list(engine.queries)[:: 2 + width]:
            expected = best_rows(columns, engine.queries[name], np.arange(max(0, end - 3000), end))
            assert engine.result(name)["_seq"].tolist() == expected
    engine._check()


def wave(n, d, rng):
    """Rises and falls within a few windows, so that many buffers run short together."""
    return rng.random((n, d)) + np.sin(np.arange(n)[:, None] / 2500 + np.arange(d))


def outliers(n, d, rng):
    """A few values that make their row extreme, or its batch's integer scale far too coarse."""
    values = rng.normal(0, 1, (n, d))
    values[rng.integers(0, n, 12), 0] = [1e200, -1e200, 1e6, -1e6, 300, -300] * 2
    return values


@pytest.mark.parametrize(
    ("shape", "width", "k"),
    [
        ("independent", 5, 1),
        ("independent", 14, 10),
        ("independent", 64, 3),
        ("clustered", 7, 200),
        ("skewed", 6, 20),
        ("ties", 5, 10),
        ("falling", 9, 10),
        (wave, 8, 30),
        (wave, 2, 10),
        (outliers, 10, 5),
    ],
)
@pytest.mark.parametrize("key", [None, "id"])
def test_every_step_of_wide_rows_matches_brute_force(shape, width, k, key):
    """These sizes reach quantized batches, purges and rescans, with the blocks as shipped."""
    rng, names, size, slide = np.random.default_rng(width), [f"c{j:02}" for j in range(width)], 3000, 600
    columns = {**dict(zip(names, points(shape, 9000, width, k).T.copy(), strict=True)), "id": np.arange(9000)}
    engine, reported = Engine(CountWindow(size, slide), key=key), np.zeros((270, 9000), int)
    engine.subscribe_many({str(i): TopK(k, random_weights(rng, names)) for i in range(len(reported))})
    scores = sum(np.outer([query.weights[name] for query in engine.queries.values()], columns[name]) for name in names)
    for end in range(slide, 9001, slide):
        table = engine.push({name: values[end - slide : end] for name, values in columns.items()}).table
        np.add.at(reported, (table["_query"].astype(int), table["_seq"]), table["_op"])
        window = scores[:, max(0, end - size) : end]
        kth = np.partition(window, -k, axis=1)[:, [-k]]
        ties_taken = k - (window > kth).sum(axis=1, keepdims=True)
        expected = (window > kth) | ((window == kth) & ((window == kth).cumsum(axis=1) <= ties_taken))
        assert np.array_equal(reported[:, max(0, end - size) : end], expected)
        assert reported.sum() == expected.sum()
    engine._check()


@pytest.mark.parametrize("width", [2, 5, 64])
@pytest.mark.parametrize("origin", [0, 1e9])
@pytest.mark.parametrize("batch", [1, 200])
def test_rounding_in_the_index_loses_no_row_that_barely_beats_a_threshold(width, origin, batch):
    """Rows differ from the best ones only in their last bits, which neither float32 nor small integers can see."""
    rng, names, engine = np.random.default_rng(width), [f"c{j:02}" for j in range(width)], Engine()
    engine.subscribe_many({str(i): TopK(1, random_weights(rng, names)) for i in range(40)})
    rows = np.tile(rng.normal(origin, 1, (20, width)), (40, 1))
    rows += rng.integers(-3, 4, rows.shape) * np.spacing(rows)
    columns = dict(zip(names, rows.T.copy(), strict=True))
    for start in range(0, len(rows), batch):
        engine.push({name: values[start : start + batch] for name, values in columns.items()})
    for name, query in engine.queries.items():
        assert engine.result(name)["_seq"].tolist() == best_rows(columns, query, np.arange(len(rows)))
    engine._check()


@pytest.mark.parametrize("size", [2**30 - 1, 2**31 + 5, 2**32, 2**32 + 7])
@pytest.mark.parametrize("queries", [1, 12])
def test_rows_that_live_for_billions_of_steps_expire_on_time(size, queries):
    """The model walks through every window, so it cannot serve here."""
    engine, query = Engine(TimeWindow("t", size, 1)), TopK(5, {"x": 1})
    engine.subscribe_many({str(i): TopK(5, {"x": i + 1}) for i in range(queries)})
    times = (np.arange(16)[:, None] * (size // 4) + np.arange(24) // 4).ravel()
    columns = {"t": times, "x": np.random.default_rng(size).random(len(times))}
    table = engine.push(columns).table
    for end in np.unique(np.r_[times + 1, times + size + 1].clip(max=times[-1])):
        reported = table.take((table["_query"] == "0") & (table["_end"] <= end))
        held = np.flatnonzero(np.bincount(reported["_seq"], reported["_op"]))
        assert held.tolist() == sorted(best_rows(columns, query, np.flatnonzero((end - size <= times) & (times < end))))
    engine._check()


def test_queries_added_to_a_full_tree_of_queries_are_found():
    rng, engine = np.random.default_rng(1), Engine()
    engine.subscribe_many({str(i): TopK(1, random_weights(rng, "xyz")) for i in range(1024)})
    engine.push({name: rng.random(200) for name in "xyz"})
    engine.subscribe_many({f"late {i}": TopK(1, random_weights(rng, "xyz")) for i in range(400)})
    engine._check()
    assert len(engine.push([dict.fromkeys("xyz", math.inf)])) == sum(
        min(query.weights.values()) > 0 for query in engine.queries.values()
    )


@pytest.mark.parametrize("k", [100, 10_000, 50_000])
@pytest.mark.parametrize("slope", [0, 1, -1])
def test_large_k_deltas_add_up_to_the_answer(k, slope):
    columns = {"x": np.random.default_rng(k).integers(0, 500, 50_000) + slope * np.arange(50_000.0)}
    engine, query = Engine(CountWindow(20_000, 5)), TopK(k, {"x": 0.1})
    engine.subscribe("q", query)
    table = engine.push(columns).table
    reported = np.bincount(table["_seq"], table["_op"], 50_000)
    expected = best_rows(columns, query, np.arange(30_000, 50_000))
    assert engine.result("q")["_seq"].tolist() == expected
    assert reported.tolist() == np.bincount(expected, minlength=50_000).tolist()
    engine._check()


@pytest.mark.parametrize("queries", [1, 12])
def test_deleting_the_best_row_always_promotes_the_next(any_blocks, queries):
    scores, engine = np.random.default_rng(1).permutation(3000), Engine(key="x")
    engine.push({"x": scores})
    engine.subscribe_many({str(i): TopK(1, {"x": i + 1}) for i in range(queries)})
    for leader in range(2999, 0, -1):
        assert engine.delete([leader]).table["x"].tolist() == [leader, leader - 1] * queries
    engine._check()


@pytest.mark.parametrize("queries", [1, 12])
@pytest.mark.parametrize("before", [0, 100])
def test_a_nan_score_is_skipped_and_counted(queries, before):
    engine = Engine()
    engine.subscribe_many({str(i): TopK(1, {"x": i + 1, "y": i + 1}) for i in range(queries)})
    engine.subscribe("overflows", TopK(1, {"x": 1e300, "y": 1e300}))
    engine.push([{"x": 50.0, "y": float(i)} for i in range(before + 1)])
    assert not engine.push([{"x": math.inf, "y": -math.inf}, {"x": 1e10, "y": -1e10}])
    assert engine.stats().skipped == 2


def test_a_tie_that_once_lost_gets_in_after_the_thresholds_fall():
    engine = Engine(key="id")
    engine.subscribe_many({str(i): TopK(1, {"x": i + 1}) for i in range(40)})
    engine.push([{"id": i, "x": 5.0} for i in range(100)] + [{"id": 100, "x": 1.0}])
    engine.delete(range(100))
    assert engine.push([{"id": 101, "x": 5.0}]).table["id"].tolist() == [100, 101] * 40


def test_an_upsert_that_ties_wins_by_its_old_tie_break():
    engine = Engine(key="id")
    engine.subscribe_many({str(i): TopK(1, {"x": i + 1}) for i in range(40)})
    engine.push([{"id": i, "x": 5.0 * (i > 0)} for i in range(100)])
    engine.push([{"id": 100, "x": 5.0}])
    assert engine.push([{"id": 0, "x": 5.0}]).table["id"].tolist() == [1, 0] * 40


def test_a_small_marketplace_matches_brute_force(monkeypatch):
    monkeypatch.setattr(marketplace, "ROUNDS", 10)
    run = marketplace.Run(2000, 30_000)
    run.measure()  # raises if an answer is wrong
    assert sum(told.total() for told in run.told.values()) > 0.9 * marketplace.K * marketplace.CHECKED


class HeapReport(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_bytes():
    report = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc")
    report.restype = HeapReport
    counts = report().counts
    return counts[4] + counts[7]  # mapped, and in use in the arenas


@pytest.mark.memory
@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("slope", [0, -0.01])
def test_the_operator_takes_few_bytes_a_row_however_long_it_runs(key, slope):
    size, rng = 30_000, np.random.default_rng(1)
    engine = Engine(CountWindow(size, 500), key=key)
    # A query that no row meets keeps the columns when the others go.
    engine.subscribe("columns", TopK(1, dict.fromkeys("xyz", 1), where={"id": -1}))
    engine.subscribe_many({str(i): TopK(1, random_weights(rng, "xyz")) for i in range(30)})
    for start in range(0, 8 * size, 5000):
        at = np.arange(start, start + 5000)
        engine.push({**{name: rng.random(5000) + slope * at for name in "xyz"}, "id": rng.integers(0, 10 * size, 5000)})
    held = heap_bytes()
    for i in range(30):
        engine.unsubscribe(str(i))
    assert 3 < (held - heap_bytes()) / size < 13


def test_queries_with_rare_sets_get_their_own_operators():
    """Those with rare authors are routed by their sets, and the rest share one operator."""
    rng, engine = np.random.default_rng(2), Engine(CountWindow(3000, 500))
    followed = [[*rng.integers(1, 9000, 3).tolist(), *[0] * (i % 9 == 0)] for i in range(2000)]
    engine.subscribe_many({str(i): TopK(2, max="v", where={"author": them}) for i, them in enumerate(followed)})
    for i in range(0, 2000, 7):
        engine.unsubscribe(str(i))
    authors, values = rng.integers(0, 9000, 5000) * (rng.random(5000) < 0.9), rng.random(5000)
    engine.push({"author": authors, "v": values})
    engine._check()
    for name in engine.queries:
        seqs = 2000 + np.flatnonzero(np.isin(authors[2000:], followed[int(name)]))
        assert engine.result(name).tolist("_seq") == seqs[np.argsort(-values[seqs], kind="stable")][:2].tolist()
    assert 1000 < len(engine._pipeline.router.operators()) < 1500
