"""Each aggregate is exact, whatever rows have come and gone."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

from tests.support.model import aggregate_of
from thsub_engine import (
    Count,
    CountDistinct,
    CountWindow,
    Engine,
    GroupBy,
    Match,
    Max,
    Mean,
    Min,
    Sum,
    TimeWindow,
    evaluate,
)
from thsub_engine.queries.groups import MergedMean, MergedSum, PartialSum

EVERY = {"n": Count(), **{kind.type_name: kind("v") for kind in (Count, CountDistinct, Sum, Mean, Min, Max)}}
INTEGERS = [1, -7, 2**32, 2**53 + 1, 2**63 - 1, -(2**63), 2**64, 2**95 - 1, -(2**95), 10**40 + 1, True]
FLOATS = [0.1, -0.3, 1e16, -1e16, 1e300, -1e300, 5e-324, 2.0**-500, 1.0, math.inf, -math.inf]
POOLS = {
    "small integers": list(range(9)),
    "64-bit integers": INTEGERS[:6],
    "any integers": [*INTEGERS, None],
    "floats": [*FLOATS, math.nan],
    "both": [*INTEGERS, *FLOATS[:4], None],
    "decimals": [Decimal("0.1"), Decimal("-2.5"), Decimal(2**60 + 1), Decimal("0.10000000000000000001"), 3],
}


def value_of(aggregate, values):
    return evaluate(Match(over=GroupBy("g", x=aggregate)), {"g": [0] * len(values), "v": values}).tolist("x")[0]


def expected_rows(rows):
    groups = sorted({row["g"] for row in rows})
    members = {g: [row for row in rows if row["g"] == g] for g in groups}
    return [{"g": g, **{name: aggregate_of(own, members[g]) for name, own in EVERY.items()}} for g in groups]


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("settings", [{"window": CountWindow(9, 2)}, {"key": "id"}], ids=["expiring", "keyed"])
def test_aggregates_are_those_of_the_rows_held(pool, settings):
    draw, engine = random.Random(pool), Engine(**settings)
    engine.subscribe("q", Match(over=GroupBy("g", **EVERY)))
    for _ in range(150):
        engine.push([{"id": draw.randrange(9), "g": draw.randrange(3), "v": draw.choice(POOLS[pool])} for _ in "abc"])
        got, expected = list(engine.result("q")), expected_rows(list(engine.rows()))
        assert got == expected
        if pool not in ("both", "decimals"):
            assert [type(row["sum"]) for row in got] == [type(row["sum"]) for row in expected]


@pytest.mark.parametrize("pool", POOLS)
def test_partial_sums_merge_into_the_sum_of_all_their_rows(pool):
    draw, merger = random.Random(pool), Engine(key="node")
    merger.subscribe("q", Match(over=GroupBy("g", sum=MergedSum("part"), mean=MergedMean("part"))))
    held = {}
    for _ in range(60):
        node = draw.randrange(3)
        held[node] = draw.choices(POOLS[pool], k=draw.randint(1, 3))
        merger.push_one({"node": node, "g": 0, "part": value_of(PartialSum("v"), held[node])})
        rows = [{"v": value} for values in held.values() for value in values]
        assert list(merger.result("q")) == [{"g": 0, **{n: aggregate_of(EVERY[n], rows) for n in ("sum", "mean")}}]


def test_a_sum_is_an_integer_again_once_its_floats_have_gone():
    engine = Engine(CountWindow(2, 1))
    engine.subscribe("q", Match(over=GroupBy("g", total=Sum("v"))))
    engine.push([{"g": 0, "v": v} for v in (0.5, 2**60, 1)])
    assert engine.result("q").tolist("total") == [2**60 + 1]


def test_a_sum_past_the_greatest_float_is_infinite():
    assert value_of(Sum("v"), [1e308, 1e308]) == value_of(Mean("v"), [10**400]) == math.inf
    assert value_of(Sum("v"), [1e308, 1e308, -1e308]) == 1e308


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**62 + 1, 2**62 + 2, 2**62]),
        np.array([2**60 + 1, 2**60 + 2, 2**60], "datetime64[ns]"),
        np.array([0.2, 0.3, 0.1], np.float32),
        [datetime(2026, 1, day, tzinfo=UTC) for day in (2, 3, 1)],
        [date(2026, 1, day) for day in (2, 3, 1)],
        [timedelta(days=day) for day in (2, 3, 1)],
    ],
)
def test_min_and_max_give_a_value_as_it_was_pushed(values):
    pushed = evaluate(Match(), {"v": values}).tolist("v")
    assert [value_of(Max("v"), values), value_of(Min("v"), values)] == pushed[1:]


@pytest.mark.parametrize("trend", [-1, 0, 1])
def test_min_and_max_take_rows_that_come_out_of_order(trend):
    draw, engine = random.Random(trend), Engine(TimeWindow("t", 30, 1, on_late="admit"))
    engine.subscribe("q", Match(over=GroupBy("g", **EVERY)))
    for now in range(200):
        times = [now, now - draw.randrange(35), now - draw.randrange(5)]
        engine.push([{"t": t, "g": 0, "v": trend * t + draw.randrange(6)} for t in times])
        assert list(engine.result("q")) == expected_rows(list(engine.rows()))


def test_a_column_is_aggregated_while_it_turns_rare_leaves_and_comes_back():
    engine = Engine(CountWindow(300, 20))
    engine.subscribe("q", Match(over=GroupBy("g", **EVERY)))
    for share, value in [(1, 2), (100, 0.5), (10**9, 0), (100, Decimal(3)), (1, 7), (3, 2**70), (10**9, 0), (1, 1.5)]:
        for _ in range(4):
            engine.push([{"g": i % 2} | ({} if (i + 1) % share else {"v": value * i}) for i in range(100)])
            assert list(engine.result("q")) == expected_rows(list(engine.rows()))
            engine._check()
