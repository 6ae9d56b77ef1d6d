"""The facade: keys, subscriptions, faults and limits."""

import gc
import math
import weakref
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import strategies
from tests.support.model import Model, described
from thsub_engine import (
    BoundedSum,
    CountWindow,
    Engine,
    InputError,
    LimitError,
    Match,
    QueryError,
    Range,
    Skyline,
    ThsubError,
    TimeWindow,
    TopK,
    evaluate,
)

ROWS = [{"id": 1, "price": 5, "city": "Oslo", "tags": ["a"]}, {"id": 2, "price": 3, "city": "Rome", "tags": []}]


def test_dominance_takes_the_large_integers_that_float64_holds():
    assert evaluate(Skyline(max="v"), {"v": np.array([2**53, 2**62, -(2**63)])}).tolist("v") == [2**62]
    with pytest.raises(InputError, match="9007199254740993"):
        evaluate(Skyline(max="v"), {"v": np.array([1, 2**53 + 1])})


def test_date_times_rank_by_their_seconds():
    times = [datetime(2026, 1, 1) + timedelta(microseconds=i) for i in (1, 2, 0)]
    assert evaluate(TopK(3, max="t"), {"t": times}).tolist("_seq") == [1, 0, 2]


def test_keys_compare_as_in_python():
    engine = Engine(key="id")
    engine.push({"id": [1, 1.0, True, "1", 2**53 + 1, float(2**53), (1, 2), (1.0, 2), 2**70, 2.0**70], "v": range(10)})
    assert engine.rows().tolist("v") == [2, 3, 4, 5, 7, 9]
    engine.delete(np.array([1, 99]))
    engine.delete({"1", (1, 2), None})
    assert engine.rows().tolist("v") == [4, 5, 9]


def test_upserting_an_equal_row_gives_no_delta():
    engine = Engine(key="id")
    engine.subscribe("all", Match({}))
    deltas = [delta for _ in range(1000) for delta in engine.push_one({"id": "a", "x": math.nan, "note": None})]
    assert len(deltas) == 1
    assert (engine.stats().pushed, engine.stats().held) == (1000, 1)


def test_a_row_moves_between_groups():
    engine = Engine(key="id", columns=["id", "city", "v"])
    engine.subscribe("best", TopK(1, max="v", per="city"))
    engine.push([("p", "Oslo", 9), ("q", "Oslo", 5), ("r", "Rome", 2)])
    (delta,) = engine.push_one(("p", "Oslo", 1))
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == (["p"], ["q"])
    (delta,) = engine.push_one(("q", "Rome", 5))
    assert [(row["city"], row["id"]) for row in delta.removed] == [("Oslo", "q"), ("Rome", "r")]
    assert [(row["city"], row["id"]) for row in delta.added] == [("Rome", "q"), ("Oslo", "p")]


def test_deleting_the_leaders_refills():
    engine = Engine(key="v")
    engine.subscribe("best", TopK(1, max="v"))
    engine.push({"v": range(1, 51)})
    engine.delete(range(46, 51))
    engine.push_one({"v": 0})
    leaders = []
    while best := engine.result("best").tolist("v"):
        leaders += best
        engine.delete(best)
    assert leaders == list(range(45, -1, -1))


class Payload:
    pass


def test_expired_rows_groups_and_payloads_are_freed():
    engine, alive = Engine(CountWindow(10, 1), key="id"), weakref.WeakSet()
    engine.subscribe("best", TopK(1, max="v", per="group"))
    for start in range(0, 100_000, 1000):
        rows = [{"id": f"k{i}", "group": i, "v": 1, "payload": Payload()} for i in range(start, start + 1000)]
        alive.update(row["payload"] for row in rows)
        engine.push(rows[:-1])
        engine.push_one(rows[-1])
    del rows
    gc.collect()
    (operator,) = engine._pipeline.router.operators()
    assert (engine.stats().held, operator.groups, len(engine._pipeline.keys.dictionary), len(alive)) == (10, 10, 10, 10)


@pytest.mark.parametrize("row", [{"a": 1}, {"a": 1, "b": None}, {"a": 1, "b": math.nan}, {"a": 1, "b": [2]}])
def test_a_bad_key_is_refused(row):
    engine = Engine(key=["a", "b"])
    with pytest.raises(InputError, match="key") as caught:
        engine.push([{"a": 1, "b": 2}, row])
    assert (caught.value.row, caught.value.column, len(engine._pipeline.keys.dictionary)) == (1, "b", 0)


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("a", "ab"),
        ("a", 7),
        ("a", [[1]]),
        (["a", "b"], (1, 2)),
        (None, [1]),
        ("a", {"a": [1]}),
        ("a", pd.DataFrame({"a": [1]})),
    ],
)
def test_bad_deletions_are_refused(key, keys):
    with pytest.raises(InputError):
        Engine(key=key).delete(keys)


def test_a_key_given_as_a_list_of_one_takes_tuples_too():
    engine = Engine(key=["a"])
    engine.push({"a": [1, 2, 3]})
    engine.delete([(1,), 2])
    assert engine.rows().tolist("a") == [3]


def test_a_sum_needs_the_keys_that_it_weighs():
    for key in None, ["a", "b"]:
        with pytest.raises(QueryError, match="weighs"):
            Engine(key=key).subscribe("sum", BoundedSum({"x": 1}, of="v", within=1))


def test_a_new_query_under_an_old_name_keeps_its_place_and_gives_the_difference():
    engine = Engine()
    engine.push({"v": [1, 2, 3]})
    engine.subscribe_many({"a": TopK(1, max="v"), "b": Match({})})
    assert not engine.subscribe("a", TopK(1, max="v"))
    (delta,) = engine.subscribe("a", TopK(2, max="v"))
    assert (delta.removed.tolist("v"), delta.added.tolist("v")) == ([], [2])
    (delta,) = engine.subscribe("a", BoundedSum(None, of="v", within=0))
    assert (delta.removed.tolist("v"), list(delta.added)) == ([3, 2], [{"value": 6}])
    assert [delta.query for delta in engine.push_one({"v": 4})] == ["a", "b"]


def test_changes_keep_their_names_as_subscriptions_come_and_go():
    engine, kept = Engine(), []
    engine.push_one({"v": 1})
    engine.subscribe("first", Match({}))
    for i in range(500):
        kept.append(engine.subscribe(f"q{i}", Match({"v": [1, i]})))
        engine.unsubscribe(f"q{i}")
    engine.subscribe("last", Match({}))
    assert [changes[0].query for changes in kept] == [f"q{i}" for i in range(500)]
    assert [delta.query for delta in engine.push_one({"v": 1})] == ["first", "last"]


def test_unknown_names():
    engine = Engine()
    engine.subscribe("deals", Match({}))
    for call in engine.result, engine.unsubscribe:
        with pytest.raises(QueryError, match="did you mean 'deals'"):
            call("deal")
    with pytest.raises(TypeError):
        engine.queries["other"] = Match({})


def test_stats():
    engine = Engine(TimeWindow("t", 10, 1, on_late="skip"))
    engine.subscribe_many({"front": Skyline(min=["x", "y"]), "best": TopK(1, {"x": 1, "y": 1})})
    engine.push({"t": [1, 1, 1, 2, 3, 0], "x": [1, None, math.inf, 2, 3, 4], "y": [2, 1, -math.inf, 1, 3, 4]})
    stats = engine.stats()
    assert (stats.pushed, stats.held, stats.late, stats.skipped) == (6, 5, 1, 2)
    assert stats.dominance_tests > 0


@settings(max_examples=200)
@given(strategies.inputs, st.lists(st.integers(0, 9), max_size=6), st.integers(1, 12))
def test_max_rows_refuses_just_the_pushes_that_would_pass_it(inputs, sizes, limit):
    window, key = inputs.pick([None, inputs.count_window()]), inputs.key()
    batches = [inputs.rows(size, [1]) for size in sizes]
    limited, free = Engine(window, key=key, max_rows=limit), Engine(window, key=key)
    for batch in batches:
        before = limited.stats()
        free.push(batch)
        if free.stats().held > limit:
            with pytest.raises(LimitError, match="max_rows"):
                limited.push(batch)
            assert limited.stats() == before
            return
        limited.push(batch)


def test_max_rows_counts_a_time_window_after_its_expiries():
    engine = Engine(TimeWindow("t", 3, 1), max_rows=4)
    engine.push({"t": range(100)})
    with pytest.raises(LimitError, match="5 rows held"):
        engine.push_one({"t": 99})


def test_check_raises_what_push_would_and_takes_nothing():
    engine = Engine(key="id")
    engine.check(ROWS)
    with pytest.raises(InputError):
        engine.check([{"id": None}])
    assert engine.stats().pushed == 0


def test_a_call_from_inside_a_call_is_refused():
    class Meddler:
        def __hash__(self):
            return engine.stats().pushed

    engine = Engine(key="id")
    engine.subscribe("all", Match({}))
    with pytest.raises(ThsubError, match="inside"):
        engine.push_one({"id": Meddler()})
    assert engine.push_one({"id": 1})


def test_an_engine_is_freed_even_in_a_cycle_through_a_payload():
    engine = Engine()
    engine.subscribe("best", TopK(1, max="v"))
    engine.push_one({"v": 1, "owner": engine})
    watcher = weakref.ref(engine)
    del engine
    gc.collect()
    assert watcher() is None


def test_near_decimals_are_different_keys_and_different_values():
    engine = Engine(key="k")
    engine.subscribe("all", Match({}))
    engine.push({"k": [Decimal("0.1"), 0.1, Decimal("0.100000000000000001"), Decimal("0.5"), 0.5]})
    assert engine.rows().tolist("_seq") == [0, 1, 2, 3]
    values = [Decimal("0.1"), Decimal("0.100000000000000001"), date(2020, 1, 1), datetime(2020, 1, 1)]
    assert all(engine.push_one({"k": 7, "v": value}) for value in values)


def test_an_edit_to_a_list_that_was_pushed_before_is_a_change():
    engine, row = Engine(key="k"), {"k": 1, "tags": ["a", {"deep": [1]}]}
    engine.subscribe("all", Match({}))
    first = engine.push_one(row)
    row["tags"][1]["deep"].append(2)
    assert engine.push_one(row)[0].added.tolist("tags") == [["a", {"deep": [1, 2]}]]
    assert first[0].added.tolist("tags") == [["a", {"deep": [1]}]]
    row["tags"].append(row["tags"])
    (copy,) = engine.push_one(row)[0].added.tolist("tags")
    assert copy[2] is copy is not row["tags"]


def test_entered_and_left_compare_keys_as_the_engine_does():
    first = datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    engine = Engine(key="k")
    engine.subscribe("best", TopK(1, max="v"))
    keys = [first, first.astimezone(UTC), first.replace(fold=1)]
    assert [len(engine.push_one({"k": key, "v": v})[0].entered) for v, key in enumerate(keys)] == [1, 0, 1]


def test_names_may_be_of_any_kind_of_text():
    x, t = np.array(["x", "t"])
    engine = Engine(TimeWindow(t, 1, 1), key=Enum("Column", {"X": "x"}, type=str).X)
    engine.subscribe_many({"a": TopK(1, {x: 1}, where={x: 1}, per=x), "b": BoundedSum(None, of=x, within=0)})
    assert len(engine.push({x: [1, 2], t: [0, 1]})) == 2


@pytest.mark.parametrize(
    "window", [CountWindow(40, 40), CountWindow(120, 40), CountWindow(100, 40), TimeWindow("t", 9, 3, on_late="admit")]
)
def test_many_matches_as_subscriptions_come_and_go(window, any_blocks):
    rng, engine, model = np.random.default_rng(3), Engine(window, columns=["x", "t"]), Model(window)
    for turn in range(24):
        for name in map(str, range(30) if turn == 0 else [turn] * (turn % 7 == 0)):
            query = Match({"x": Range(*sorted(rng.integers(0, 50, 2).tolist()))})
            assert described(engine.subscribe(name, query)) == model.subscribe(name, query)
        if turn == 11:
            engine.unsubscribe("20")
            model.unsubscribe("20")
        rows = [{"x": int(rng.integers(50)), "t": 3 * turn - 4 * (rng.random() < 0.02)} for _ in range(40)]
        assert described(engine.push(rows)) == model.push(rows)
