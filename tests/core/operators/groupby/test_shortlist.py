"""A top-k over many groups has the answer that it would with a row for every group, and keeps few rows."""

import numpy as np
import pytest

from thsub_engine import Count, CountWindow, Engine, GroupBy, Leaderboard, Max, Mean, Min, Range, Sum, TopK

OVER = GroupBy("item", n=Count(), total=Sum("amount"), mean=Mean("x"), first=Min("t"), last=Max("t"))
RANKINGS = [
    {"max": "n"},
    {"min": "n"},
    {"max": "total"},
    {"min": "last"},
    {"min": "first"},
    {"max": "mean", "where": {"n": Range(2, 5.5, "neither")}},
]


def batches(skew, count, size):
    rng, odds = np.random.default_rng(0), np.arange(1.0, 1501) ** -skew
    for number in range(count):
        items = (rng.choice(1500, size, p=odds / odds.sum()) + number // 20 * 100) % 1500
        times = np.arange(size) + number * size
        yield {"item": items, "amount": rng.integers(0, 9, size), "x": rng.random(size), "t": times}


def published(engine):
    return engine._planner.pipelines()[1].counts()[1]


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("rankings", [*([one] for one in RANKINGS), RANKINGS], ids=repr)
def test_the_deltas_are_those_of_a_leaderboard(rankings, skew):
    few, every = Engine(CountWindow(2000, 25)), Engine(CountWindow(2000, 25))
    for engine, kind in (few, TopK), (every, Leaderboard):
        engine.subscribe_many({str(i): kind(5, **ranking, over=OVER) for i, ranking in enumerate(rankings)})
    for batch in batches(skew, 80, 100):
        got, expected = few.push(batch), every.push(batch)
        assert got == expected
        assert [delta.reasons for delta in got] == [delta.reasons for delta in expected]
    few._check()


def test_rows_are_kept_only_for_the_groups_that_queries_need():
    engine, stream = Engine(CountWindow(2000, 100)), batches(1, 40, 100)
    engine.subscribe("top", TopK(5, max="total", over=OVER))
    for batch in list(stream)[:30]:
        engine.push(batch)
    assert published(engine) < 20
    engine.subscribe("board", Leaderboard(5, max="total", over=OVER))
    assert published(engine) == len(set(engine.rows().tolist("item"))) > 300
    engine.unsubscribe("board")
    for batch in batches(1, 3, 100):
        engine.push(batch)
    assert published(engine) < 20
