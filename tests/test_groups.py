"""Queries over groups, as the manual describes them."""

import asyncio
import json
import math
import pickle
import random
from collections import UserString
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from tests.support.groups import GroupedInputs
from tests.support.inputs import MEDIUM, SMALL
from tests.support.machine import play
from thsub_engine import (
    Count,
    CountDistinct,
    CountWindow,
    Distance,
    Engine,
    GroupBy,
    InputError,
    Leaderboard,
    LimitError,
    Match,
    Max,
    Mean,
    QueryError,
    QueryWarning,
    Range,
    Skyline,
    Sum,
    TopK,
    TopKDominating,
    evaluate,
    query_from_dict,
)
from thsub_engine.aio import AsyncEngine

COUNTS = GroupBy("g", n=Count())
TOTALS = GroupBy("g", total=Sum("v"))


def reasons(changes):
    return [(row["g"], why) for delta in changes for row, why in zip(delta.left, delta.reasons, strict=True)]


@pytest.mark.parametrize(("seed", "scale"), [*((seed, SMALL) for seed in range(12)), (1, MEDIUM)])
def test_random_streams_agree_with_the_model(seed, scale):
    play(random.Random(seed), scale, GroupedInputs)


def test_a_query_over_groups_is_a_value_with_a_json_form():
    over = GroupBy(["a", "b"], where={"x": Range(1, 2)}, n=Count(), self=Mean("x"), d=CountDistinct("y"))
    query = TopK(3, max="n", where={"self": Range(low=0)}, over=over)
    assert query_from_dict(json.loads(json.dumps(query.to_dict()))) == pickle.loads(pickle.dumps(query)) == query
    assert Match(over=TOTALS).to_dict()["over"] == {
        "by": ["g"],
        "aggregates": {"total": {"type": "sum", "column": "v"}},
    }
    assert GroupBy("g", total=Mean("v")) != TOTALS


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GroupBy([]), "name the column"),
        (lambda: GroupBy("g", g=Count()), "named like a column in by"),
        (lambda: GroupBy("g", n=Count), "give an aggregate"),
        (lambda: GroupBy("g", _score=Count()), "a name that the output uses"),
        (lambda: Sum(3), "one column's name"),
        (lambda: Match(over="g"), "give a GroupBy"),
        (lambda: TopK(1, max="totl", over=TOTALS), "'total'"),
        (lambda: Match({"v": 1}, over=TOTALS), "the GroupBy's own where"),
        (lambda: GroupBy.from_dict({"by": "g", "aggregates": {"n": {"type": "cont"}}}), "'count'"),
        (lambda: GroupBy.from_dict({"by": "g", "aggregates": {"by": {"type": "count"}}}), "no name 'by'"),
        (lambda: GroupBy.from_dict({"by": "g", "having": {}}), "has no 'having'"),
        (lambda: evaluate(Match(over=TOTALS), {"g": [1]}), "'v', which the stream does not have"),
        (lambda: evaluate(Match(over=TOTALS), {"g": [1], "v": ["a"]}), r"Sum\('v'\), but that column began with text"),
        (lambda: evaluate(TopK(1, max="g", over=COUNTS), {"g": ["a"]}), "began with text"),
        (lambda: evaluate(Match({"n": "a"}, over=COUNTS), {"g": ["a"]}), "compares the column 'n' with text"),
        (lambda: evaluate(Match(over=GroupBy("g", d=CountDistinct("v"))), {"g": [1], "v": [[1]]}), "holds lists"),
        (lambda: evaluate(TopKDominating(1, min=Distance({"n": 0}), over=COUNTS), {"g": [1]}), "by a distance"),
    ],
)
def test_a_malformed_query_says_what_is_wrong(make, message):
    with pytest.raises(QueryError, match=message):
        make()


def test_too_many_aggregates_are_refused():
    with pytest.raises(LimitError):
        GroupBy("g", **{f"n{i}": Count() for i in range(65)})


def test_a_sum_of_a_column_that_begins_with_text_is_at_fault():
    engine = Engine()
    engine.subscribe("q", Match(over=TOTALS))
    with pytest.warns(QueryWarning, match="began with text"):
        engine.push([{"g": 1, "v": "a"}])
    with pytest.raises(QueryError, match="began with text"):
        engine.result("q")


@pytest.mark.parametrize(
    ("over", "bad", "message"),
    [
        (TOTALS, {"v": "a"}, "is not a number"),
        (TOTALS, {"v": date(2026, 1, 1)}, "is not a number"),
        (GroupBy("g", top=Max("v")), {"v": "a"}, "is not a number or a time"),
        (COUNTS, {"g": {"a": 1}}, "cannot name a group"),
        (COUNTS, {"g": [1, {"a": 1}]}, "cannot name a group"),
        (GroupBy(["g", "v"]), {"g": list(range(400)), "v": list(range(400))}, "more than 100,000 groups"),
        (GroupBy(["g", "v", "w"]), {name: list(range(50)) for name in "gvw"}, "more than 100,000 groups"),
    ],
)
def test_a_row_that_cannot_be_grouped_is_refused_and_changes_nothing(over, bad, message):
    engine, rows = Engine(), [{"g": 1, "v": 2, "w": 3}, {"g": 1, "v": 2} | bad]
    engine.subscribe("q", Match(over=over))
    engine.push(rows[:1])
    before = engine.result("q")
    with pytest.raises(InputError, match=message) as caught:
        engine.push(rows)
    assert (caught.value.row, engine.result("q")) == (1, before)
    engine.unsubscribe("q")
    engine.push(rows)
    with pytest.raises(InputError, match=message):
        engine.subscribe("q", Match(over=over))
    assert len(engine._planner.pipelines()) == 1
    engine._check()


@pytest.mark.parametrize(
    "values",
    [[False, True], [1.0, 2.5], [Decimal(1), Decimal("2.50")], [date(2026, 1, 1), date(2026, 1, 2)], [(1, "a"), (2,)]],
    ids=repr,
)
@pytest.mark.parametrize("in_lists", [False, True])
def test_groups_show_their_values_as_they_were_pushed(values, in_lists):
    cells = [[value] for value in values] if in_lists else values
    assert repr(evaluate(Match(over=COUNTS), {"g": cells[::-1]}).tolist("g")) == repr(values)


def test_a_list_joins_the_group_of_each_distinct_element():
    cells = [["a", "b", "a"], {"b"}, np.array(["c", "b"]), [], None, math.nan, "a"]
    rows = [tuple(row.values()) for row in evaluate(Match(over=COUNTS), {"g": cells})]
    assert rows == [("a", 2), ("b", 3), ("c", 1), (None, 2)]


def test_groups_take_paths_and_distances():
    rows = [{"shop": {"city": city}, "offer": {"price": price}} for city, price in [("a", 1), ("b", 4), ("a", 6)]]
    over = GroupBy("shop.city", price=Sum("offer.price"), top=Max("offer.price"))
    assert next(iter(evaluate(Match(over=over), rows))) == {"shop.city": "a", "price": 7, "top": 6}
    assert evaluate(TopK(1, min=Distance({"price": 3}), over=over), rows).tolist("shop.city") == ["b"]
    assert evaluate(TopK(2, min=Distance({"price": 5.5}), over=over), rows[::-1]).tolist("shop.city") == ["a", "b"]
    assert evaluate(Skyline([Distance({"price": 3})], ["top"], over=over), rows[1:]).tolist("shop.city") == ["a", "b"]


def test_an_array_of_objects_is_grouped_whatever_its_stride_and_its_values():
    cells = np.array(["a", "b"] * 200, object)
    assert evaluate(Match(over=COUNTS), {"g": cells[::-2]}).tolist("n") == [200]
    cells[-1] = None
    assert evaluate(Match(over=COUNTS), {"g": cells}).tolist("n") == [200, 199, 1]


def test_an_unchanged_group_gives_no_delta():
    engine = Engine(CountWindow(2, 1))
    engine.subscribe("q", Match(over=TOTALS))
    engine.push({"g": [0, 0], "v": [1, 2]})
    assert not engine.push({"g": [0, 0], "v": [1, 2]})


def test_the_table_of_changes_has_the_columns_of_all_queries():
    engine = Engine(key="id")
    engine.subscribe("counts", Match(over=COUNTS))
    assert engine.push([{"id": 1, "g": "a"}]).table.columns == ("g", "n", "_seq", "_score", "_query", "_end", "_op")
    engine.subscribe_many({"rows": Match(), "again": Match(over=COUNTS)})
    table = engine.push([{"id": 2, "g": "b"}]).table
    assert list(zip(*map(table.tolist, ["_query", "_seq", "id", "n"]), strict=True)) == [
        ("counts", -1, None, 1),
        ("rows", 1, 2, None),
        ("again", -1, None, 1),
    ]
    assert engine.push([]).table.columns == table.columns
    assert len(engine._planner.pipelines()) == 2


def test_reasons_say_what_became_of_a_group():
    engine = Engine(CountWindow(4, 1), key="id")
    engine.subscribe("q", TopK(1, max="total", over=TOTALS))

    def push(id, g, v):
        return reasons(engine.push_one({"id": id, "g": g, "v": v}))

    assert push(1, "a", 5) + push(2, "b", 6) == [("a", "outranked")]
    assert push(2, "b", 1) == [("b", "changed")]
    assert push(1, "c", 9) == [("a", "deleted")]
    assert reasons(engine.delete([1])) == [("c", "deleted")]
    assert push(3, "d", 0) + push(4, "d", 0) + push(5, "d", 0) == [("b", "expired")]
    assert reasons(engine.subscribe("q", TopK(1, max="total", where={"g": "z"}, over=TOTALS))) == [
        ("d", "resubscribed")
    ]


def test_a_group_expires_with_its_last_row_in_a_span_or_a_feed():
    engine = Engine(CountWindow(9, 1), key="id")
    engine.subscribe("q", Match(over=COUNTS, span=1))
    assert reasons(engine.push({"id": [1, 2], "g": ["a", "b"]})) == [("a", "expired")]
    for key in None, "id":
        engine = Engine(key=key, expires="until")
        engine.subscribe("q", Match(over=GroupBy("g", top=Max("id"))))
        engine.push({"id": [1, 2, 3], "g": ["a", "b", "b"], "until": [5, 9, 5]})
        assert reasons(engine.advance(5)) == [("a", "expired")]
        assert engine.result("q").tolist("top") == [2]


def test_a_leaderboard_of_groups_finds_them_by_their_values():
    engine = Engine()
    engine.subscribe("q", Leaderboard(1, max="n", ties="share", over=GroupBy(["to", "from"], n=Count())))
    engine.push({"to": ["b", "b", "a", None], "from": [1, 1, 2, 3]})
    assert [engine.rank("q", key) for key in [("b", 1), ("a", 2), (None, 3), ("a", 1)]] == [1, 2, 2, None]
    assert list(engine.around("q", (None, 3), 0)) == [{"to": None, "from": 3, "n": 1, "_score": 1.0, "_rank": 2}]
    with pytest.raises(InputError, match="tuples like"):
        engine.rank("q", "a")


def test_pending_changes_of_groups_survive_reopening(tmp_path):
    with Engine.open(tmp_path, key="id", keep_changes=True) as engine:
        engine.subscribe("q", TopK(1, max="n", over=COUNTS))
        kept = [engine.push([{"id": i, "g": datetime(2026, 1, 1, tzinfo=UTC)}]) for i in range(2)]
    with Engine.open(tmp_path) as engine:
        assert engine.pending() == kept
        assert [(delta.key, len(delta.left)) for delta in engine.pending()[1]] == [(("g",), 0)]


def test_a_slow_reader_gets_the_net_change_of_groups():
    async def read():
        async with AsyncEngine(Engine(CountWindow(3, 1))) as engine:
            await engine.subscribe("q", TopK(2, max="n", over=COUNTS))
            await engine.push({"g": list("aab")})
            watch = engine.watch("q", backlog=1)
            first = await anext(watch)
            await engine.push({"g": list("ccdbzz")})
            return first, await anext(watch)

    first, netted = asyncio.run(read())
    assert first.added.tolist("g") == ["a", "b"]
    assert (netted.removed.tolist("g"), netted.added.tolist("g"), netted.reasons) == (["a"], ["z"], ["expired"])


@pytest.mark.parametrize("where", [None, {"v": Range(low=0)}])
def test_empty_groups_leave_no_memory_behind(where):
    engine, sizes = Engine(CountWindow(500, 100)), []
    over = GroupBy("g", where=where, total=Sum("v"), top=Max("v"), d=CountDistinct("v"))
    engine.subscribe_many({"top": TopK(3, max="total", over=over), "all": Match(over=over)})
    for start in range(0, 20_000, 500):
        engine.push({"g": np.arange(start, start + 500), "v": np.linspace(0, 1, 500)})
        sizes.append(engine.stats().bytes)
    assert sizes[-1] < 1.1 * sizes[5]


TIED_NAMES = {
    "integers": lambda n: 500 - n,
    "text": lambda n: f"é{n}" if n % 3 else f"{n}",
    "mixed": lambda n: [n, f"g{n}", None][n % 3],
}


def assert_top_groups_are_first(engine, queries):
    """Compare with the whole order of the groups, which needs no shortlist."""
    for name, query in queries.items():
        whole = type(query)(**query._arguments() | {"k": 10_000})
        assert list(engine.result(name)) == list(evaluate(whole, engine.rows()))[: query.k]
    engine._check()


@pytest.mark.parametrize("by", ["g", ["g", "h"], ["h", "g"]], ids=str)
@pytest.mark.parametrize("names", TIED_NAMES)
def test_of_many_tied_groups_few_get_rows(any_blocks, names, by):
    rng, engine = random.Random(1), Engine(CountWindow(1500, 50))
    queries = {"q": TopK(5, min="n", over=GroupBy(by, n=Count()))}
    engine.subscribe_many(queries)
    for _ in range(40):
        engine.push([{"g": TIED_NAMES[names](rng.randrange(3000)), "h": rng.randrange(40)} for _ in range(100)])
        assert_top_groups_are_first(engine, queries)
    assert engine._planner.pipelines()[1].counts()[1] < 300


@pytest.mark.parametrize("odd", [{"g": 2.5}, {"g": True}, {"g": date(2026, 1, 1)}, {"v": 1 + 2**-52}], ids=str)
def test_a_tie_among_groups_stays_right_when_other_kinds_of_values_come(any_blocks, odd):
    engine, queries = Engine(key="id"), {"q": TopK(5, max="total", over=TOTALS)}
    engine.subscribe_many(queries)
    engine.push([{"id": n, "g": 900 - n, "v": 1} for n in range(900)])
    for call in (
        lambda: engine.push([{"id": -1, "g": 5000, "v": 1} | odd]),
        lambda: engine.delete(range(890, 900)),
        lambda: engine.delete([-1]),
    ):
        call()
        assert_top_groups_are_first(engine, queries)


@pytest.mark.filterwarnings("ignore:query 'm' compares")
@pytest.mark.parametrize("is_in_rows", [False, True])
@pytest.mark.parametrize("kind", [type("Name", (str,), {}), UserString])
def test_a_tie_among_groups_takes_objects_that_equal_text(kind, is_in_rows):
    engine, names = Engine(), [f"g{n:03}" for n in range(200)][::-1]
    objects = list(map(kind, names))
    engine.subscribe_many({} if is_in_rows else {"m": Match({"g": objects})})
    engine.subscribe("q", TopK(3, max="n", over=COUNTS))
    engine.push({"g": objects if is_in_rows else names})
    assert engine.result("q").tolist("g") == ["g000", "g001", "g002"]


def test_tied_scores_of_unequal_sums_are_ordered_by_the_sums():
    engine = Engine()
    engine.subscribe("q", TopK(2, max="total", over=TOTALS))
    engine.push({"g": np.arange(100), "v": 2**62 + np.arange(100)})
    assert engine.result("q").tolist("g") == [99, 98]
