import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thsub_engine import BoundedSum, CountWindow, Engine, Range, TimeWindow

INF = math.inf
LARGEST = np.finfo(float).max.item()
KEYS = "abcde"
AWKWARD = [0.0, 1.0, -1.0, 0.1, 1e18, -1e18, 2.0**53, 2.0**-53, 2.0**-200, 5e-324, LARGEST, -LARGEST, 2.0**970]

values = st.one_of(st.sampled_from([*AWKWARD, INF, -INF, None]), st.floats(allow_nan=False), st.integers(-9, 9))
weights = st.sampled_from([1.0, -1.0, 0.1, -2.5, 1e-30, 1e30])
sums = st.builds(
    BoundedSum,
    st.none() | st.dictionaries(st.sampled_from(KEYS), weights, min_size=1),
    of=st.just("x"),
    within=st.sampled_from([0.0, 0.0, 1.0, 1e18]),
    where=st.sampled_from([{}, {}, {"x": Range(-5, 1e19)}]),
)
rows = st.lists(st.tuples(st.sampled_from(KEYS), values), min_size=1, max_size=5)
actions = st.one_of(
    st.tuples(st.just("push"), rows),
    st.tuples(st.just("push"), rows),
    st.tuples(st.just("delete"), st.sampled_from(KEYS)),
    st.tuples(st.just("subscribe"), sums),
    st.tuples(st.just("unsubscribe"), st.integers(0, 9)),
)


def rounded_sum(terms):
    """By fractions. None stands for an empty answer."""
    if infinities := {term for term in terms if math.isinf(term)}:
        return infinities.pop() if len(infinities) == 1 else None
    total = sum(map(Fraction, terms))
    try:
        return float(total)
    except OverflowError:
        return INF if total > 0 else -INF


def true_sum(query, held):
    held = {key: x for key, x in held.items() if x is not None and (not query.where or -5 <= x <= 1e19)}
    named = dict.fromkeys(held, 1.0) if query.weights is None else query.weights
    return rounded_sum([w * held[key] for key, w in named.items()]) if named.keys() <= held.keys() else None


def answer(engine, name):
    found = [row["value"] for row in engine.result(name)]
    return found[0] if found else None


def announced(changes):
    return [row["value"] for delta in changes for row in delta.added]


@settings(max_examples=300)
@given(st.lists(actions, min_size=5, max_size=30))
def test_sums_announce_the_rounded_sum_exactly_when_it_leaves_the_bound(script):
    engine, held, expected = Engine(key="id", columns=["id", "x"]), {}, {}
    for number, (action, argument) in enumerate(script):
        if action == "push":
            engine.push(argument)
            held.update(argument)
        elif action == "delete":
            engine.delete([argument])
            held.pop(argument, None)
        elif action == "subscribe":
            engine.subscribe(str(number), argument)
            expected[str(number)] = None
        elif expected:
            name = list(expected)[argument % len(expected)]
            engine.unsubscribe(name)
            del expected[name]
        for name, query in engine.queries.items():
            true, last = true_sum(query, held), expected[name]
            if true is None or last is None or abs(true - last) > query.within:
                expected[name] = true
            assert answer(engine, name) == expected[name]
        engine._check()


@pytest.mark.parametrize("scale", [1, 2.0**-1070, 2.0**1016])
@pytest.mark.parametrize(("level", "step"), [(100, 0.1), (100, 0.25), (0.01, 0.001), (1, 2.0**-52), (2, 1)])
def test_small_moves_are_announced_at_the_very_edge_of_the_bound(level, step, scale):
    rng = np.random.default_rng(5)
    queries = {
        str(n): BoundedSum(dict(zip(KEYS, rng.choice([1, -1, 0.3, 2, 1e-9], 5), strict=True)), "x", n * step * scale)
        for n in range(6)
    }
    engine, steps, expected = Engine(key="id", columns=["id", "x"]), dict.fromkeys(KEYS, 0), {}
    engine.subscribe_many(queries)
    for _ in range(200):
        steps = {key: count + int(rng.integers(-1, 2)) for key, count in steps.items()}
        held = {key: (level + count * step) * scale for key, count in steps.items()}
        engine.push(list(held.items()))
        for name, query in queries.items():
            true, last = true_sum(query, held), expected.get(name)
            expected[name] = true if true is None or last is None or abs(true - last) > query.within else last
            assert answer(engine, name) == expected[name]
    engine._check()


@pytest.mark.parametrize("spread", [3, 60, 1000])
def test_a_sliding_sum_is_correctly_rounded_at_any_spread_of_magnitudes(spread):
    rng = np.random.default_rng(spread)
    x = np.ldexp(rng.normal(size=600), rng.integers(-spread, spread, 600))
    engine = Engine(CountWindow(7, 1))
    engine.subscribe("sum", BoundedSum(None, of="x", within=0))
    wanted = [math.fsum(x[max(0, end - 7) : end]) for end in range(1, 601)]
    assert announced(engine.push({"x": x})) == [b for a, b in zip([0.0, *wanted], wanted, strict=False) if a != b]


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([1.0, 2.0**-53], 1.0),
        ([1.0, 2.0**-53, 5e-324], 1 + 2.0**-52),
        ([-1.0, -(2.0**-53), -5e-324], -1 - 2.0**-52),
        ([1 + 2.0**-52, 2.0**-53, -5e-324], 1 + 2.0**-52),
        ([LARGEST, LARGEST, -LARGEST], LARGEST),
        ([LARGEST, 2.0**970], INF),
        ([LARGEST, 2.0**970, -5e-324], LARGEST),
        ([LARGEST, 1.0, 5e-324, -1.0, -LARGEST], 5e-324),
        ([INF, -LARGEST, -LARGEST], INF),
        ([INF, -INF, 1.0], None),
    ],
)
def test_ties_overflow_and_infinities(terms, total):
    engine = Engine(key="id")
    engine.subscribe("early", BoundedSum(None, of="x", within=0))
    engine.push({"id": range(len(terms)), "x": terms})
    engine.subscribe("late", BoundedSum(dict.fromkeys(range(len(terms)), 1), of="x", within=0))
    assert answer(engine, "early") == answer(engine, "late") == total


@pytest.mark.parametrize("first", [1e18, 1e300, INF, -INF])
def test_a_value_that_has_left_leaves_no_trace(first):
    engine = Engine(CountWindow(2, 1))
    engine.subscribe("sum", BoundedSum(None, of="x", within=0))
    assert announced(engine.push({"x": [first, 3, 4, 0, 0]}))[-3:] == [7, 4, 0]


def test_a_named_sum_is_empty_while_a_key_is_out_of_the_time_window():
    engine = Engine(TimeWindow("t", size=10, slide=5), key="id", columns=["t", "id", "x"])
    engine.subscribe("spread", BoundedSum({"a": 1, "b": -2}, of="x", within=100))
    changes = [*engine.push([(0, "a", 7), (6, "b", 1), (16, "a", 9), (17, "b", 2)]), *engine.advance(40)]
    assert [(d.end, [r["value"] for r in d.removed], [r["value"] for r in d.added]) for d in changes] == [
        (10, [], [5]),
        (15, [5], []),
        (20, [], [5]),
        (30, [5], []),
    ]


def test_a_loaded_sum_measures_from_what_was_last_announced(tmp_path):
    engine = Engine(key="id", columns=["id", "x"])
    engine.subscribe("sum", BoundedSum({"a": 1}, of="x", within=5))
    engine.push([("a", 100)])
    engine.push([("a", 104)])
    engine.save(tmp_path / "state")
    loaded = Engine.load(tmp_path / "state")
    assert answer(loaded, "sum") == 100
    assert announced(loaded.push([("a", 105)])) == []
    assert announced(loaded.push([("a", 106)])) == [106]
