"""`rank`, `page` and `around`. The state machine checks them in every window."""

import asyncio
import math
import random

import pytest

from thsub_engine import Desc, Engine, Leaderboard, QueryError, Range, TopK
from thsub_engine.aio import AsyncEngine

PLAYERS = {"player": list("abcde"), "points": [5, 9, 5, 1, 9], "team": ["x", "x", "y", None, "x"]}


def engine_with(query, key="player"):
    engine = Engine(key=key)
    engine.subscribe("q", query)
    engine.push(PLAYERS)
    return engine


def names_and_ranks(table):
    return "".join(table.tolist("player")), table.tolist("_rank")


def test_ranks_go_beyond_k():
    engine = engine_with(Leaderboard(1, max="points"))
    assert [engine.rank("q", player) for player in "abcdez"] == [3, 1, 4, 5, 2, None]
    assert names_and_ranks(engine.result("q")) == ("b", [1])


def test_equal_rows_share_a_rank_and_the_answer_has_all_of_them():
    engine = engine_with(Leaderboard(3, order_by=Desc("points"), ties="share"))
    assert names_and_ranks(engine.result("q")) == ("beac", [1, 1, 3, 3])
    assert names_and_ranks(engine.page("q", 1, 5)) == ("eacd", [1, 3, 3, 5])
    assert engine.rank("q", "c") == 3
    (delta,) = engine.push_one({"player": "d", "points": 7})
    assert (delta.removed.tolist("player"), delta.added.tolist("player")) == (["a", "c"], ["d"])


@pytest.mark.parametrize(("start", "stop"), [(0, 2), (3, 10**30), (-2, None), (None, -4), (4, 2), (7, 9)])
def test_a_page_is_counted_as_a_slice(start, stop):
    page = engine_with(Leaderboard(1, max="points")).page("q", start, stop)
    assert names_and_ranks(page) == ("beacd"[start:stop], [1, 2, 3, 4, 5][start:stop])
    assert page.columns == ("player", "points", "team", "_seq", "_score", "_rank")


def test_around_stops_at_the_ends():
    engine = engine_with(Leaderboard(1, max="points"))
    assert names_and_ranks(engine.around("q", "e")) == ("beac", [1, 2, 3, 4])
    assert names_and_ranks(engine.around("q", "d", 1)) == ("cd", [4, 5])
    assert len(engine.around("q", "a", 10**30)) == 5


def test_a_row_that_takes_no_part_has_no_rank():
    engine = engine_with(TopK(1, max="points"))
    engine.push([{"player": "f", "points": math.inf, "bonus": -math.inf}, {"player": "g", "points": 1, "bonus": 0}])
    engine.subscribe("q", Leaderboard(1, {"points": 1, "bonus": 1}, where={"points": Range(low=2)}))
    for player in "afgz":
        assert (engine.rank("q", player), len(engine.around("q", player))) == (None, 0)


def test_each_group_has_its_own_ranks_and_pages():
    engine = engine_with(Leaderboard(1, max="points", per="team"))
    assert [engine.rank("q", player) for player in "abcde"] == [3, 1, 1, 1, 2]
    pages = [names_and_ranks(engine.page("q", 0, 9, group))[0] for group in ("x", "y", None, "z")]
    assert pages == ["bea", "c", "d", ""]
    engine.subscribe("q", Leaderboard(1, max="points", per=["team", "points"]))
    assert names_and_ranks(engine.page("q", 0, 9, ("x", 9))) == ("be", [1, 2])


@pytest.mark.filterwarnings("ignore::thsub_engine.QueryWarning")
@pytest.mark.parametrize(
    ("query", "key", "call", "message"),
    [
        (TopK(1, max="points"), "player", lambda e: e.rank("q", "a"), r"is a TopK, and rank\(\) needs a Leaderboard"),
        (Leaderboard(1, max="points"), None, lambda e: e.around("q", "a"), "key="),
        (Leaderboard(1, max="points"), "player", lambda e: e.rank("p", "a"), "no query is named"),
        (Leaderboard(1, max="pionts"), "player", lambda e: e.page("q", 0, 1), "did you mean"),
        (Leaderboard(1, max="points"), "player", lambda e: e.page("q", 0, 1.5), "whole number"),
        (Leaderboard(1, max="points"), "player", lambda e: e.around("q", "a", -1), "0 or more"),
        (Leaderboard(1, max="points"), "player", lambda e: e.page("q", 0, 1, "x"), "no per="),
        (Leaderboard(1, max="points", per=["team", "points"]), "player", lambda e: e.page("q", 0, 1), "a tuple"),
    ],
)
def test_a_mistaken_call_names_its_cause(query, key, call, message):
    with pytest.raises(QueryError, match=message):
        call(engine_with(query, key))


def test_thousands_of_rows_stay_in_order_as_they_come_and_go(any_blocks):
    draw, engine, held = random.Random(2), Engine(key="id"), {}
    engine.subscribe("q", Leaderboard(5, order_by=[Desc("points"), "at"]))
    for step, size in enumerate([6000, 1, 500, 3000, 1, 0, 0, 0, 0, 2000]):
        gone = draw.sample(sorted(held), len(held) * (3 if size == 0 else 1) // 4)
        rows = [{"id": draw.randrange(9000), "points": draw.randrange(40), "at": step * 10**4 + i} for i in range(size)]
        engine.push(rows, delete=gone)
        held = {id: held[id] for id in held.keys() - set(gone)} | {
            row["id"]: (-row["points"], row["at"]) for row in rows
        }
        expected = sorted(held, key=held.get)
        assert engine.page("q", 0, None).tolist("id") == expected
        assert [engine.rank("q", id) for id in expected] == list(range(1, len(held) + 1))
        engine._check()


def test_asyncio_has_the_same_calls():
    async def read():
        async with AsyncEngine(engine_with(Leaderboard(1, max="points"))) as live:
            return await live.rank("q", "a"), await live.page("q", 1, 2), await live.around("q", "b", 0)

    rank, page, around = asyncio.run(read())
    assert (rank, names_and_ranks(page), names_and_ranks(around)) == (3, ("e", [2]), ("b", [1]))
