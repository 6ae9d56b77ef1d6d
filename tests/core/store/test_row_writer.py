"""Rows that skip the checks of the row before them give what batches of one row give."""

from random import Random

import pytest

from thsub_engine import Count, CountWindow, Engine, GroupBy, InputError, Match, Range, Skyline, TimeWindow, TopK

RANKING = {"top": TopK(3, {"a": 1, "b": 2}), "front": Skyline(min=["a", "b"]), "best": TopK(2, max="a")}
OTHERS = {"low": Match({"a": Range(0, 0.2)}), "counts": TopK(2, max="n", over=GroupBy("id", n=Count()))}
WINDOWS = [None, CountWindow(1, 1), CountWindow(20, 1), CountWindow(20, 3), TimeWindow("t", 20, 2)]


def outcome(push, rows):
    try:
        return push(rows)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("window", WINDOWS, ids=repr)
@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("queries", [RANKING, RANKING | OTHERS], ids=["ranking", "all"])
def test_long_runs_of_like_rows_with_odd_ones_between(window, key, queries):
    random, engines = Random(1), [Engine(window, key=key) for _ in range(2)]
    for engine in engines:
        engine.subscribe_many(queries)
    for time in range(600):
        row = {"id": random.randrange(30), "t": time, "a": random.random(), "b": random.random()}
        if time > 150 and random.random() < 0.04:
            odd = [float("nan"), "text"] if time < 400 else [None, 1]
            row[random.choice("ab" if time < 500 else "abc")] = random.choice(odd)
        assert outcome(engines[0].push_one, row) == outcome(engines[1].push, [row])
    assert engines[0].rows() == engines[1].rows()
    engines[0]._check()
