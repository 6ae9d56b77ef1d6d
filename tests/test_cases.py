"""Small inputs that other tools have got wrong, through the engine."""

import gc
import math
import sys
import weakref
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from thsub_engine import CountWindow, Engine, Match, Range, Skyband, Skyline, TimeWindow, TopK, evaluate

INF = math.inf
XY = Skyline(min=["x", "y"])


def named(points, names="xy"):
    return [dict(zip(names, point, strict=True)) for point in points]


def seqs(query, rows):
    return evaluate(query, rows)["_seq"].tolist()


def moves(changes, column):
    return [(delta.removed.tolist(column), delta.added.tolist(column)) for delta in changes]


@pytest.mark.parametrize("copies", [2, 65, 5000])
@pytest.mark.parametrize("window", [None, CountWindow(6000, 1), CountWindow(6000, 6000)])
@pytest.mark.parametrize("singly", [False, True])
def test_case_1_equal_rows_all_stay(copies, window, singly):
    engine, rows = Engine(window), named([(2, 7)] * copies + [(8, 8)])
    engine.subscribe("front", XY)
    for batch in [[row] for row in rows] if singly else [rows]:
        engine.push(batch)
    engine.finish()
    assert engine.result("front")["_seq"].tolist() == list(range(copies))


def test_case_2_copies_count_as_dominators():
    rows = named([(1, 2, 3, 4, 5), (5, 4, 3, 2, 1), (6, 6, 6, 6, 6)] * 40, "abcde")
    sizes = [len(evaluate(Skyband(k, min=list("abcde")), rows)) for k in (1, 80, 81)]
    assert sizes == [80, 80, 120]


def test_case_3_mixed_directions():
    rows = named([(9, 5, 9, 5), (3, 2, 3, 2), (3, 5, 3, 5)], "abcd")
    assert seqs(Skyline(max=["a", "c"], min=["b", "d"]), rows) == [0, 1]


def test_case_4_infinities_are_ordinary_values():
    rows = named([(-INF, 9), (3, 3), (3, INF), (INF, -INF)])
    assert seqs(XY, rows) == [0, 1, 3]
    assert seqs(TopK(4, {"x": 1, "y": 1}), rows) == [2, 1, 0]
    assert evaluate(TopK(4, {"x": 1, "y": 0}), rows).tolist("_score") == [INF, 3, 3, -INF]


def test_case_5_where_applies_before_ranking():
    rows = named([(1, 1, 0), (2, 5, 1), (4, 3, 1)], ["x", "y", "ok"])
    assert seqs(Skyline(min=["x", "y"], where={"ok": 1}), rows) == [1, 2]


def test_case_7_polling_the_same_row_is_quiet():
    engine = Engine(key="id")
    engine.subscribe("all", Match({}))
    deltas = [delta for _ in range(1000) for delta in engine.push_one({"id": "a", "x": math.nan, "note": None})]
    assert len(deltas) == 1
    assert (engine.stats().pushed, engine.stats().held) == (1000, 1)


def test_case_8_missing_values_take_no_part():
    rows = [{"v": value} for value in (math.nan, 6, None, -2)]
    assert evaluate(TopK(2, max="v"), rows).tolist("v") == [6, -2]
    assert evaluate(TopK(2, min="v"), rows).tolist("v") == [-2, 6]


def test_case_9_no_filler():
    assert seqs(TopK(4, max="v"), [{"v": 1}, {"v": 2}]) == [1, 0]
    assert seqs(TopK(4, max="v"), []) == []


def test_case_10_a_row_moves_between_groups():
    engine = Engine(key="id", columns=["id", "city", "v"])
    engine.subscribe("best", TopK(1, max="v", per="city"))
    engine.push([("p", "Oslo", 9), ("q", "Oslo", 5), ("r", "Rome", 2)])
    assert moves(engine.push_one(("p", "Oslo", 1)), "id") == [(["p"], ["q"])]
    (delta,) = engine.push_one(("q", "Rome", 5))
    assert [(row["city"], row["id"]) for row in delta.removed] == [("Oslo", "q"), ("Rome", "r")]
    assert [(row["city"], row["id"]) for row in delta.added] == [("Rome", "q"), ("Oslo", "p")]


def test_case_11_deleting_the_leaders_refills():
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


def test_case_12_expired_rows_groups_and_payloads_are_freed():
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


def test_case_13_advance_empties_a_window_whose_input_stopped():
    engine = Engine(TimeWindow("t", 10, 1))
    engine.subscribe("best", TopK(1, max="t", per="city"))
    engine.push([{"t": 0, "city": "quiet"}, {"t": 5, "city": "busy"}, {"t": 6, "city": "busy"}])
    assert [(delta.end, delta.removed.tolist("t")) for delta in engine.advance(1000)] == [
        (7, [5]),
        (11, [0]),
        (17, [6]),
    ]
    assert len(engine.result("best")) == len(engine.rows()) == engine.stats().held == 0


def test_case_14_the_two_folds_are_an_hour_apart():
    first = datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    engine = Engine(TimeWindow("t", "45m", "1m"))
    engine.subscribe("all", Match({}))
    deltas = [*engine.push([{"t": first}, {"t": first.replace(fold=1)}]), *engine.finish()]
    assert moves(deltas, "_seq") == [([], [0]), ([0], []), ([], [1])]
    assert deltas[2].end - deltas[0].end == timedelta(hours=1)
    assert [row["t"].fold for row in engine.rows()] == [1]


@pytest.mark.parametrize(
    ("window", "dtype"),
    [
        (TimeWindow("t", 1, 1), "i8"),
        (TimeWindow("t", "1ns", "1ns", unit="ns"), "i8"),
        (TimeWindow("t", "1ns", "1ns"), "M8[ns]"),
    ],
)
def test_case_15_nanoseconds_are_exact(window, dtype):
    times = (18 * 10**17 + np.array([0, 2, 3])).view(dtype)
    engine = Engine(window)
    engine.subscribe("all", Match({}))
    deltas = [*engine.push({"t": times}), *engine.finish()]
    assert moves(deltas, "_seq") == [([], [0]), ([0], []), ([], [1]), ([1], [2])]
    assert deltas[-1].start == times[2]


def hits(conditions, row):
    engine = Engine()
    engine.subscribe_many({str(i): Match(where) for i, where in enumerate(conditions)})
    return [int(delta.query) for delta in engine.push_one(row)]


def test_case_18_open_and_closed_ends(any_blocks):
    ranges = [Range(2, 6), Range(2, 6, "left"), Range(6, 6), Range(6, 9, "right")] * 3
    assert hits([{"x": bounds} for bounds in ranges], {"x": 6}) == [0, 2, 4, 6, 8, 10]


def test_case_19_huge_and_unbounded_ranges():
    ranges = [Range(i, high) for high in (sys.float_info.max, INF) for i in range(1, 301)]
    assert len(hits([{"x": bounds} for bounds in [*ranges, Range(-INF, INF)]], {"x": 120})) == 241


@pytest.mark.parametrize("wide", ["a", "z"])
def test_case_20_a_query_is_indexed_on_its_selective_condition(wide):
    engine = Engine()
    engine.subscribe_many({str(i): Match({wide: Range(0, 100), "y": Range(i, i + 0.5)}) for i in range(10_000)})
    assert [delta.query for delta in engine.push_one({wide: 50, "y": 42.25})] == ["42"]
    assert engine._pipeline.router.candidates < 10


def test_case_21_arrow_values_come_back_as_pushed():
    table = pa.table({"tag": pa.array(["a", None, "b"]).dictionary_encode(), "n": [2**53 + 1, None, 1]})
    answer = evaluate(Match({}), table)
    assert answer.tolist("tag") == answer["tag"].tolist() == ["a", None, "b"]
    assert answer.tolist("n") == answer["n"].tolist() == [2**53 + 1, None, 1]
