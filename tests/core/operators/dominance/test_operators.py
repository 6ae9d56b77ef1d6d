"""The skyband and top-k dominating operators, through an engine, against brute force."""

import numpy as np
import pytest

from tests.core.operators.dominance.streams import SHAPES, AnswerChecker, columns, names, points, queries
from thsub_engine import CountWindow, Engine, Range, Skyband, Skyline, TimeWindow, TopKDominating, skyband


@pytest.fixture
def scale(any_blocks, request):
    """How many times more rows it takes to reach the deep paths."""
    return 1 if request.node.callspec.params["any_blocks"] else 6


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def checked_engine(window, wanted, key=None):
    checker = AnswerChecker(Engine(window, key=key), key)
    checker.engine.subscribe_many(wanted)
    return checker


def feed(checker, data, batch):
    for start in range(0, len(data["c00"]), batch):
        checker.verify(checker.engine.push({name: values[start : start + batch] for name, values in data.items()}))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("width", "slide"), [(1, 3), (2, 1), (3, 13), (5, 30), (4, 80)])
def test_count_windows(scale, rng, shape, width, slide):
    slide *= scale if slide > 3 else 1
    checker = checked_engine(CountWindow(80 * scale, slide), queries(width, [1, 3, 12]))
    feed(checker, columns(points(shape, 240 * scale, width, rng)), max(slide, 17 * scale))


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_out_of_order_and_late(scale, rng, shape):
    count = 300 * scale
    times = np.arange(count) - rng.integers(0, 10 * scale, count) * rng.choice([1, 1, 1, 8], count)
    window = TimeWindow("t", 75 * scale, 20 * scale, lateness=5 * scale, on_late="admit")
    checker = checked_engine(window, queries(3, [1, 2]))
    feed(checker, columns(points(shape, count, 3, rng), t=times), 23 * scale)
    checker.verify(checker.engine.advance(10 * count))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("windowed", [False, True])
def test_replacing_rows_and_deleting_the_best(scale, rng, shape, windowed):
    batch = 12 * scale
    checker = checked_engine(CountWindow(10 * batch, batch) if windowed else None, queries(2, [1, 4]), "id")
    for values in np.split(points(shape, 16 * batch, 2, rng), 16):
        keys = rng.choice(9 * batch, batch, replace=False)
        checker.verify(checker.engine.push(columns(values, id=keys, note=rng.random(batch))))
        checker.delete(checker.engine.result("TopKDominating4")["id"][:2].tolist())


@pytest.mark.parametrize("shape", SHAPES)
def test_no_window_and_no_key(scale, rng, shape):
    feed(checked_engine(None, queries(3, [1, 5])), columns(points(shape, 120 * scale, 3, rng)), 20 * scale)


@pytest.mark.parametrize("shape", ["independent", "ties", "rising"])
def test_deleting_the_skyline_until_no_row_is_left(scale, rng, shape):
    checker = checked_engine(None, queries(2, [1, 3]), "id")
    checker.verify(checker.engine.push(columns(points(shape, 50 * scale, 2, rng), id=np.arange(50 * scale))))
    while len(checker.engine.rows()):
        checker.delete(checker.engine.result("Skyband1")["id"].tolist())


@pytest.mark.parametrize("key", [None, "id"])
def test_groups_of_every_size_open_and_close(scale, rng, key):
    count = 400 * scale
    groups = np.minimum(rng.geometric(0.3, count), 9) + np.arange(count) // (150 * scale) * 4
    checker = checked_engine(CountWindow(90 * scale, 10 * scale), queries(2, [1, 3], per="group"), key)
    data = columns(points("anti", count, 2, rng), group=groups, id=rng.integers(0, 120 * scale, count))
    feed(checker, data, 10 * scale)


@pytest.mark.parametrize("width", [9, 33, 64])
def test_many_columns(scale, rng, width):
    values = rng.random((200 * scale, 1)) + rng.random((200 * scale, width)) / 3
    values[:, 2::3] *= -1
    feed(checked_engine(CountWindow(70 * scale, 10 * scale), queries(width, [1, 3])), columns(values), 40 * scale)


@pytest.mark.parametrize("slide", [1, 30])
def test_k_near_and_past_the_number_of_rows(scale, rng, slide):
    size = 40 * scale
    checker = checked_engine(CountWindow(size, slide), queries(3, [size // 4, size - 1, size, 10**9]))
    feed(checker, columns(points("ties", 3 * size, 3, rng) + (rng.random((3 * size, 3)) < 0.2) / 2), 45)


@pytest.mark.parametrize("shape", ["independent", "rising", "falling", "ties"])
def test_subscribing_late_and_sharing_an_operator(scale, rng, shape):
    first, second, third = (columns(part) for part in np.split(points(shape, 300 * scale, 3, rng), 3))
    checker, wanted = checked_engine(CountWindow(80 * scale, 4), {}), queries(3, [1, 4])
    checker.engine.push(first)
    checker.verify(checker.engine.subscribe_many(wanted))
    feed(checker, second, 25 * scale)
    checker.verify(checker.engine.subscribe_many({f"{name} again": query for name, query in wanted.items()}))
    checker.engine.unsubscribe("Skyband1")
    checker.engine.unsubscribe("TopKDominating4 again")
    feed(checker, third, 25 * scale)


@pytest.mark.parametrize("key", [None, "id"])
def test_an_operator_whose_share_of_the_rows_swings(scale, rng, key):
    """It moves between an array and a hash table, and must agree with an engine that is given only its rows."""
    count = 1200 * scale
    data = columns(points("independent", count, 2, rng), t=np.arange(count), id=np.arange(count))
    data["luck"] = rng.random(count) / np.where(np.arange(count) // (300 * scale) % 2, 1, 0.1)
    window = TimeWindow("t", 200 * scale, 10 * scale)
    filtered, plain = Engine(window, key=key), checked_engine(window, queries(2, [1, 3]), key)
    filtered.subscribe_many(queries(2, [1, 3], where={"luck": Range(high=0.6)}))
    for start in range(0, count, 100 * scale):
        batch = {name: values[start : start + 100 * scale] for name, values in data.items()}
        filtered.push(batch)
        filtered.advance(start + 100 * scale)
        filtered._check()
        changes = plain.engine.push({name: values[batch["luck"] <= 0.6] for name, values in batch.items()})
        plain.verify([*changes, *plain.engine.advance(start + 100 * scale)])
        for name in filtered.queries:
            assert filtered.result(name)["t"].tolist() == plain.engine.result(name)["t"].tolist()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("where", [{}, {"luck": Range(high=0.7)}])
def test_large_panes_with_small_bands(rng, shape, k, where):
    """The pane filter drops nearly every row. The condition breaks up the slot ranges."""
    values = points(shape, 24_000, 3, rng)[:, :1] * [1, 1, -1] + points(shape, 24_000, 3, rng).clip(0, 1).round(1) / 9
    engine, luck = Engine(CountWindow(12_000, 4000)), rng.random(24_000)
    engine.subscribe("q", Skyband(k, min=names(2), max="c02", where=where))
    for end in range(4000, 24_001, 4000):
        engine.push(columns(values[end - 4000 : end], luck=luck[end - 4000 : end]))
        seqs = np.array([seq for seq in range(max(0, end - 12_000), end) if not where or luck[seq] <= 0.7])
        assert engine.result("q").tolist("_seq") == seqs[skyband(values[seqs], k, [False, False, True])].tolist()


def test_a_pane_that_is_filtered_in_several_pieces(rng):
    values = points("ties", 450_000, 3, rng)
    engine = Engine(CountWindow(300_000, 75_000))
    engine.subscribe("q", Skyline(min=names(3)))
    engine.push(columns(values))
    assert engine.result("q")["_seq"].tolist() == (150_000 + np.flatnonzero(~values[150_000:].any(1))).tolist()


@pytest.mark.parametrize("copies", [2, 65, 5000])
@pytest.mark.parametrize("window", [None, CountWindow(6000, 1), CountWindow(6000, 6000)])
@pytest.mark.parametrize("singly", [False, True])
def test_equal_rows_all_stay(copies, window, singly):
    engine, rows = Engine(window), [{"x": 2, "y": 7}] * copies + [{"x": 8, "y": 8}]
    engine.subscribe("front", Skyline(min=["x", "y"]))
    for batch in [[row] for row in rows] if singly else [rows]:
        engine.push(batch)
    engine.finish()
    assert engine.result("front")["_seq"].tolist() == list(range(copies))


@pytest.mark.parametrize(("k", "rows"), [(1, 80), (80, 80), (81, 120)])
@pytest.mark.parametrize("window", [None, CountWindow(120, 1)])
def test_each_copy_counts_as_a_dominator(scale, k, rows, window):
    engine = Engine(window, columns=names(5))
    engine.subscribe("q", Skyband(k, min=names(5)))
    for row in [(1, 2, 3, 4, 5), (5, 4, 3, 2, 1), (6, 6, 6, 6, 6)] * 40:
        engine.push([row])
    assert len(engine.result("q")) == rows


@pytest.mark.parametrize("window", [None, CountWindow(50_000, 500)])
def test_a_long_chain(window):
    engine = Engine(window)
    engine.subscribe("q", TopKDominating(2, min=["x", "y"]))
    for part in np.split(np.arange(50_000), 10):
        engine.push({"x": part, "y": part})
    assert engine.result("q")["_score"].tolist() == [49_999, 49_998]


def comparisons_a_row(query, shape, size, key):
    values = points(shape, 3 * size, 3, np.random.default_rng(1))
    engine = Engine(CountWindow(size, 10), key=key)
    engine.subscribe("q", query)
    engine.push(columns(values, id=np.arange(3 * size)))
    return engine.stats().dominance_tests / (3 * size)


@pytest.mark.parametrize("shape", ["independent", "rising", "falling", "constant", "ties"])
@pytest.mark.parametrize("kind", [Skyband, TopKDominating])
@pytest.mark.parametrize("key", [None, "id"])
def test_work_does_not_grow_with_the_window(shape, kind, key):
    small, large = (comparisons_a_row(kind(3, min=names(3)), shape, size, key) for size in (2000, 20_000))
    assert 0 < large < 3 * small


def test_deleting_the_best_row_again_and_again_is_not_quadratic(rng):
    engine, order = Engine(key="x"), rng.permutation(5000)
    engine.subscribe("q", Skyline(min=["x", "y"]))
    engine.push({"x": order, "y": order})
    for best in range(4999):
        assert engine.delete([best])[0].added["x"].tolist() == [best + 1]
    assert engine.stats().dominance_tests < 200 * 5000


@pytest.mark.parametrize("width", [2, 3])
def test_a_band_loaded_from_a_wide_front_with_rows_just_behind_it(rng, width):
    values = rng.random((2600, width))
    values = np.round(values / values.sum(1, keepdims=True) + rng.choice([0, 0, 0.004, 0.02], (2600, 1)), 3)
    checker = checked_engine(None, queries(width, [1, 3]), "id")
    checker.verify(checker.engine.push(columns(values, id=np.arange(2600))))
    checker.verify(checker.engine.push(columns(values[:1] - 0.01, id=[-1])))
    checker.delete([-1, *range(20)])
