"""`order_by`: its forms, its exactness and its errors. The state machine checks it in every window."""

import asyncio
import pickle
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pytest

from tests.support.model import Model, described
from thsub_engine import (
    CountWindow,
    Desc,
    Engine,
    InputError,
    Leaderboard,
    LimitError,
    QueryError,
    Range,
    TopK,
    evaluate,
    query_from_dict,
)
from thsub_engine.aio import AsyncEngine

NANOSECOND = np.timedelta64(1, "ns")
ASCENDING = {
    "integers": [-(2**63), -(2**62) - 1, -(2**62), -1, 2**53, 2**53 + 1, 2**62, 2**62 + 1, 2**63 - 2, 2**63 - 1],
    "huge integers": [
        -(10**400) - 1,
        -(10**400),
        -(2**100) - 2**40,
        -(2**100) - 1,
        2**64,
        2**64 + 1,
        2**200,
        2**200 + 1,
    ],
    "integers and floats": [float("-inf"), 2**60 - 1, float(2**60), 2**60 + 1, 10**400, float("inf")],
    "decimals": [
        Decimal("-0.10000000000000000002"),
        Decimal("-0.1"),
        Decimal("1E-400"),
        Decimal("0.1"),
        Decimal("0.10000000000000000001"),
        0.1,
        Decimal("0.10000000000000000556"),
        Fraction(1, 3),
        2**60,
        Decimal(2**60) + Decimal("0.5"),
        2**60 + 1,
    ],
    "numbers past every float": [1e308, Decimal("1e400"), 10**500, Decimal("1e999999999"), Decimal("Infinity")],
    "nanoseconds": [np.datetime64("2026-03-04T10:00:00.000000000") + i * NANOSECOND for i in range(-2, 4)],
    "dates": [date(1, 1, 1), datetime(9999, 12, 31, 0, 0, 0, 1), datetime(9999, 12, 31, 0, 0, 0, 2)],
    "zoned times": [datetime(2026, 3, 4, 10, 0, 0, i, tzinfo=UTC) for i in range(3)],
    "durations": [timedelta(days=10**6, microseconds=i) for i in range(3)],
    "text": ["", "\0", "A", "a", "player-1", "player-10", "player-2", "ÿ", "ÿz", "Ā", "Āa", "\uffff", "😀"],
    "text and then bytes": ["", "a", "ÿÿÿÿÿÿÿ", b"", b"a"],
    "bytes": [b"", b"a", b"a\0", b"\xff"],
    "uuids": [UUID(int=i) for i in (0, 9, 10, 2**127)],
    "tuples": [(), (-1,), (2, "a"), (2, "a", 0), (2, "a\0"), (10, "a")],
}
SCORES = [name for name in ASCENDING if name not in ("text", "text and then bytes", "bytes", "uuids", "tuples")]


def shuffled_rows(values):
    rows = [{"x": value, "position": i, "same": 0} for i, value in enumerate(values)]
    return random.Random(1).sample(rows, len(rows))


@pytest.mark.parametrize("kind", [TopK, Leaderboard])
@pytest.mark.parametrize("name", ASCENDING)
def test_columns_compare_exactly(name, kind, any_blocks):
    rows = shuffled_rows(ASCENDING[name])
    up = list(range(len(rows)))
    for order_by, expected in ("x", up), (Desc("x"), up[::-1]), (["same", "x"], up), (["same", Desc("x")], up[::-1]):
        for k in 2, 100:
            assert evaluate(kind(k, order_by=order_by), rows).tolist("position") == expected[:k]
            engine = Engine()
            engine.subscribe("q", kind(k, order_by=order_by))
            for row in rows:
                engine.push_one(row)
            assert engine.result("q").tolist("position") == expected[:k]


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("weight", [1, -1, 3e-300, -7])
def test_a_score_of_one_column_orders_by_its_exact_value(name, weight):
    rows = shuffled_rows(ASCENDING[name])
    answer = evaluate(TopK(100, {"x": weight}), rows)
    assert answer.tolist("position") == sorted(range(len(rows)), reverse=weight > 0)
    assert answer["_score"].dtype == np.float64


def test_arrays_of_large_integers_and_nanoseconds_compare_exactly():
    steps = np.array([2, 0, 3, 1])
    for column in (
        2**62 + steps,
        np.uint64(2**63) + steps.astype(np.uint64),
        np.datetime64("2026", "ns") + steps * NANOSECOND,
    ):
        assert evaluate(TopK(3, max="x"), {"x": column}).tolist("_seq") == [2, 0, 3]
        assert evaluate(TopK(3, order_by="x"), {"x": column}).tolist("_seq") == [1, 3, 0]


def test_missing_values_come_last_and_a_row_without_the_first_column_takes_no_part():
    rows = {"a": [1, 1, None, 1], "b": [None, 5, 1, 7]}
    assert evaluate(TopK(9, order_by=["a", "b"]), rows).tolist("_seq") == [1, 3, 0]
    assert evaluate(TopK(9, order_by=["a", Desc("b")]), rows).tolist("_seq") == [3, 1, 0]
    assert evaluate(TopK(9, {"b": 1}, order_by="a"), rows).tolist("_seq") == [3, 1, 2]


def test_order_by_alone_has_ranks_and_no_scores():
    engine = Engine()
    engine.subscribe("q", TopK(2, order_by=Desc("_seq")))
    changes = engine.push({"x": [5, 6, 7]})
    assert list(engine.result("q")) == [{"x": 7, "_seq": 2, "_rank": 1}, {"x": 6, "_seq": 1, "_rank": 2}]
    assert changes[0].added.columns == ("x", "_seq")
    assert np.isnan(changes.table["_score"]).all()


def test_a_query_that_only_changes_its_order_gives_no_delta():
    engine = Engine()
    engine.push({"a": [1, 2], "b": [9, 8]})
    engine.subscribe("q", TopK(2, order_by="a"))
    assert not engine.subscribe("q", Leaderboard(2, order_by="b"))
    assert engine.result("q").tolist("_seq") == [1, 0]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (1, "two", "is not a number"),
        ("one", 2, "is not text"),
        ("one", ["two"], "has no order"),
        ((1,), ([2],), "has no order"),
        (time(1), time(2, tzinfo=UTC), "has no order"),
    ],
)
def test_text_and_numbers_in_one_column_are_refused_and_change_nothing(first, second, message):
    engine = Engine()
    engine.subscribe("by name", TopK(2, order_by=["a", "name"]))
    engine.push([{"a": 0, "name": first}])
    with pytest.raises(InputError, match=f"row 1, column 'name'.*{message}.*query 'by name'"):
        engine.push([{"a": 0, "name": first}, {"a": 0, "name": second}])
    assert (engine.stats().pushed, engine.result("by name").tolist("name")) == (1, [first])
    with pytest.raises(InputError, match=message):
        evaluate(TopK(2, order_by="name"), {"name": [first, second]})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: TopK(1, order_by=[]), QueryError, "ranks by no column.*order_by="),
        (lambda: TopK(1, order_by=["a", Desc("a")]), QueryError, "twice"),
        (lambda: TopK(1, order_by={"a", "b"}), QueryError, "in order"),
        (lambda: TopK(1, order_by=[3]), QueryError, "a column's name"),
        (lambda: TopK(1, order_by="_score"), QueryError, "only the output"),
        (lambda: TopK(1, order_by=map(str, range(10**9))), LimitError, "limit of 64"),
        (lambda: TopK(1, max=["a", "b"]), QueryError, r"weights=.*order_by=\[Desc\('a'\), Desc\('b'\)\]"),
        (lambda: Desc(["a"]), QueryError, "one column"),
        (lambda: Leaderboard(1, max="a", ties="dense"), QueryError, "'first' or 'share'"),
        (lambda: query_from_dict({"type": "top_k", "k": 1, "order_by": [{"down": "a"}]}), QueryError, "desc"),
        (lambda: evaluate(TopK(1, order_by="pionts"), {"points": [1]}), QueryError, "did you mean 'points'"),
    ],
)
def test_a_malformed_order_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_an_order_has_a_json_form_and_survives_a_checkpoint(tmp_path):
    query = Leaderboard(2, order_by=[Desc("points"), "name"], ties="share")
    form = {"type": "leaderboard", "k": 2, "order_by": [{"desc": "points"}, "name"], "ties": "share"}
    assert query.to_dict() == form
    assert query_from_dict(form) == query == pickle.loads(pickle.dumps(query)) != TopK(2, order_by=query.order_by)
    assert TopK(1, max="a").to_dict() == {"type": "top_k", "k": 1, "weights": {"a": 1.0}}
    engine = Engine(key="id")
    engine.subscribe("q", query)
    engine.push({"id": [1, 2, 3], "points": [2**62, 2**62 + 1, 2**62], "name": ["b", "c", "a"]})
    engine.save(tmp_path / "state")
    assert Engine.load(tmp_path / "state").page("q", 0, 3).tolist("id") == [2, 3, 1]


@pytest.mark.parametrize(("window", "key"), [(CountWindow(400, 25), None), (CountWindow(400, 25), "id"), (None, "id")])
@pytest.mark.parametrize("ranges", [False, True])
def test_many_queries_over_tied_rows_agree_with_the_model(window, key, ranges, any_blocks):
    draw = random.Random(5)
    engine, model = Engine(window, key=key), Model(window, key)
    queries = {
        f"q{i}": TopK(
            draw.randint(1, 6),
            {"a": draw.choice([1, 2]), "b": draw.choice([1, 3])} if i % 2 else None,
            order_by=[Desc("a"), "name"],
            where={"b": Range(high=draw.randint(0, 2))} if ranges else None,
        )
        for i in range(24)
    }
    for holder in engine, model:
        holder.subscribe_many(queries)
    for _ in range(50):
        rows = [
            {
                "id": draw.randrange(300),
                "a": draw.randrange(2),
                "b": draw.randrange(2),
                "name": f"player {draw.randrange(99)}",
            }
            for _ in range(draw.choice([1, 50]))
        ]
        assert described(engine.push(rows)) == model.push(rows)
        engine._check()


def test_a_refill_is_safe_when_the_newest_row_has_been_deleted():
    engine = Engine(key="id")
    engine.subscribe_many({f"q{q}": TopK(1, {"x": q + 1}, order_by="name") for q in range(8)})
    for id in range(1000):
        engine.push_one({"id": id, "x": 1, "name": f"player{id:04}"})
    for id in 999, *range(100):
        engine.delete([id])
    assert engine.result("q0").tolist("id") == [100]


@pytest.mark.parametrize("order_by", [None, "name"])
def test_a_reader_that_is_behind_gets_its_rows_in_the_order_of_the_answer(order_by):
    async def netted_and_answer():
        async with AsyncEngine(Engine(key="id")) as live:
            await live.subscribe("q", TopK(9, max="points", order_by=order_by))
            await live.push([{"id": id, "points": 1, "name": name} for id, name in enumerate("cab")])
            watch = live.watch("q", backlog=1)
            for id in 2, 1, 0:  # each keeps its tie-break, which is not its new `_seq`
                await live.push_one({"id": id, "points": 2, "name": "cab"[id]})
            await live.finish()
            return [delta async for delta in watch][-1].added.tolist("id"), (await live.result("q")).tolist("id")

    netted, answer = asyncio.run(netted_and_answer())
    assert answer == ([1, 2, 0] if order_by else [0, 1, 2])
    assert len(netted) > 1
    assert netted == [id for id in answer if id in netted]
