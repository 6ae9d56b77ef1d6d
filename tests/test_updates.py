"""`get`, `update` and `update_one`."""

import asyncio
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.support.machine import comparable
from tests.support.model import Model, is_missing
from thsub_engine import CountWindow, Engine, InputError, Match, Range, Table, TopK
from thsub_engine.aio import AsyncEngine


def test_get_gives_the_row_as_rows_has_it():
    engine = Engine(key="id")
    engine.push([{"id": id, "x": 1} for id in ("a", 1, 2**70, 2.5, (1, "b"), date(2020, 1, 1))] + [{"id": 7, "y": 2}])
    assert [engine.get(row["id"]) for row in engine.rows()] == list(engine.rows())
    assert engine.get(1.0) == engine.get(np.int8(1)) == {"id": 1, "x": 1, "y": None, "_seq": 1}
    assert engine.get(datetime(2020, 1, 1))["_seq"] == 5
    engine.delete(["a"])
    assert [engine.get(key) for key in ("a", "1", 2, 2**71, None)] == [None] * 5


def test_get_reads_the_last_closed_window():
    engine = Engine(CountWindow(2, 2), key=["id", "part"])
    engine.push([{"id": id, "part": "p", "x": x} for x, id in enumerate("abcda")])
    assert engine.get(("c", "p")) == {"id": "c", "part": "p", "x": 2, "_seq": 2}
    assert engine.get(("a", "p")) is engine.get(("b", "p")) is engine.get(("c", "q")) is None


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [(None, 1, "key="), ("id", [1], "cannot be a key"), (["id", "part"], "a", "tuples like")],
)
def test_get_refuses_what_is_no_key(key, given, message):
    with pytest.raises(InputError, match=message):
        Engine(key=key).get(given)


def fields(engine):
    """Each row without its missing values, and with the types of the others."""
    return [
        {name: (value, type(value)) for name, value in row.items() if not is_missing(value)} for row in engine.rows()
    ]


def random_row(random, wide):
    row = {"id": random.randrange(random.choice([4, 60])), "part": random.choice("ab")}
    choices = {
        "whole": [0, 1, -7, True, 2**62, -(2**63), 2**70, None, math.nan],
        "real": [0.1, 2.5, np.float32(0.7), 1e30, math.inf, -math.inf],
        "money": [Decimal("0.10"), Decimal("3.333")],
        "span": [timedelta(0), timedelta(seconds=1.5), timedelta(days=-2)],
        "note": ["a", "b", None, [1]],
        f"rare {random.randrange(5)}": [1, 2, None],
    }
    return row | {name: random.choice(values) for name, values in choices.items() if random.random() < wide}


@pytest.mark.parametrize("seed", range(60))
def test_an_update_is_a_push_of_the_merged_rows(seed):
    random = Random(seed)
    key = random.choice(["id", ["id", "part"]])
    summed = ["whole", "real", "money", "span", *(f"rare {i}" for i in range(5))]
    columns = random.choice([None, None, ["id", "part", "note", *summed]])
    model = Model(None, key)
    pushed, whole, single = (Engine(key=key, columns=columns) for _ in range(3))
    for _ in range(30):
        wide = random.choice([0.03, 0.5, 1])
        rows = batch = [random_row(random, wide) for _ in range(random.choice([0, 1, 3, 40]))]
        if rows and random.random() < 0.3:
            rows = [{name: row.get(name, rows[0][name]) for name in rows[0]} for row in rows]
            batch = {name: [row[name] for row in rows] for name in rows[0]}
        add = random.sample(summed, random.choice([0, 1, 5]))
        model.push(merged := model.merged(rows, add))
        pushed.push(merged)
        whole.update(batch, add)
        for row in rows:
            single.update_one(row, add)
        gone = [row["id"] if key == "id" else (row["id"], row["part"]) for row in rows[::7]]
        for holder in model, pushed, whole, single:
            holder.delete(gone)
        for engine in whole, single:
            assert fields(engine) == fields(pushed)
            assert set(engine.rows().columns) == set(pushed.rows().columns) or not len(pushed.rows())
            engine._check()


@pytest.mark.parametrize("seed", range(20))
def test_a_run_of_rows_with_the_same_fields_keeps_the_others(seed):
    random = Random(seed)
    model, pushed, single = Model(None, "id"), Engine(key="id"), Engine(key="id")
    for call in range(200):
        row = random_row(random, 1)
        if call % 20 == 0:
            names = ["id", *random.sample(list(row)[1:-1], random.randint(1, 6) if call else 6)]
        row = {name: row[name] for name in names} | {"id": row["id"] % (4 + seed % 2 * call // 40)}
        model.push(merged := model.merged([row], ["whole"]))
        pushed.push(merged)
        single.update_one(row, "whole")
        assert repr(list(map(single.get, single.rows()["id"]))) == repr(list(single.rows()))
        assert fields(single) == fields(pushed)


def test_an_update_keeps_no_deleted_object_alive():
    engine, payload = Engine(key="id"), Random()
    engine.push_one({"id": 1, "n": 1, "payload": payload})
    engine.update_one({"id": 1, "n": 1}, add="n")
    assert engine.get(1)["payload"] is payload
    engine.delete([1])
    reference, payload = weakref.ref(payload), None
    assert reference() is None


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, Table.from_columns])
def test_a_frame_lacks_only_whole_columns(frame):
    engine = Engine(key="id")
    engine.push([{"id": id, "price": 1.5, "note": "old", "n": 1} for id in (1, 2)])
    engine.update(frame({"id": [1, 2, 3], "price": [None, 2.5, 3.5], "n": [None, 2, None]}), add="n")
    assert comparable(["price", "note", "n"], engine.rows()) == [[None, "old", 1], [2.5, "old", 3], [3.5, None, 0]]


def test_a_table_overwrites_with_the_none_that_it_shows():
    engine = Engine(key="id")
    engine.push([{"id": 1, "x": 1}, {"id": 2, "x": 2}])
    engine.update(Table.from_rows([{"id": 1}, {"id": 2, "x": 3}]))
    assert engine.rows().tolist("x") == [None, 3]


@pytest.mark.parametrize(
    ("values", "total", "dtype"),
    [
        (np.array([100, 100], np.int8), 200, "int64"),
        (np.array([True, True]), 2, "int64"),
        (np.array([2**63 - 1, 2**63 - 1]), 2**64 - 2, "object"),
        (np.array([2**24, 1], np.float32), 2**24 + 1, "float64"),
        (np.array([1, "NaT", 2], "m8[ns]"), np.timedelta64(3, "ns"), "m8[ns]"),
        ([datetime(2020, 1, 1), timedelta(1)], datetime(2020, 1, 2), "M8[us]"),
    ],
)
def test_a_sum_is_not_held_to_the_width_of_its_column(values, total, dtype):
    engine = Engine(key="id")
    engine.push({"id": [1], "x": values[:1]})
    engine.update({"id": [1] * (len(values) - 1), "x": values[1:]}, add=["x", "x"])
    assert engine.get(1)["x"] == total
    assert engine.rows()["x"].dtype == dtype


def test_two_missing_durations_add_up_to_no_time():
    engine = Engine(key="id")
    engine.update([{"id": 1, "x": timedelta(1)}, {"id": 2, "x": None}], add="x")
    assert engine.rows().tolist("x") == [timedelta(1), timedelta(0)]


def test_a_kept_float32_still_meets_its_condition():
    engine = Engine(key="id")
    engine.push({"id": [1, 2], "x": np.array([0.1, 0.1], np.float32)})
    engine.subscribe("q", Match({"x": Range(high=0.1)}))
    engine.update_one({"id": 1, "y": 1})
    engine.update([{"id": 2, "y": 2}, {"id": 3, "x": 0.2}])
    assert engine.result("q").tolist("y") == [1, 2]


def test_an_update_may_change_the_plan_of_a_query_on_the_key():
    engine = Engine(key=["id", "part"])
    engine.subscribe("q", TopK(1, max="n", per=["id", "x"], where={"id": [1, 2], "x": [1, 0.5]}))
    for x in 1, np.float32(0.5), np.float16(0.5), 1:
        engine.update([{"id": 1, "part": "a", "x": x, "n": 1}] * 2, add="n")
        engine._check()
    assert engine.result("q").tolist("n") == [8]


@pytest.mark.parametrize(
    ("row", "add", "message"),
    [
        ({"note": "b"}, "note", "'b' cannot be added"),
        ({"note": 1}, "note", "1 cannot be added to 'a'"),
        ({"note": None}, "note", "cannot be added to 'a'"),
        ({"id": 9, "note": "b"}, "note", "'b' cannot be added"),
        ({"n": 1, "money": 0.5}, ["n", "money"], "cannot be added to Decimal"),
        ({"n": np.timedelta64(1, "ns")}, "n", "cannot be added to 1"),
        ({"span": np.timedelta64(2**62 + 1, "ns")}, "span", "cannot be added to"),
        ({"n": [1]}, "n", "cannot be added"),
        ({"n": "many"}, (), "is not a number"),
        ({"id": None}, (), "every row needs its key"),
        ({}, "id", "'id' is in the key"),
        ({}, "mony", "not in columns=.*money"),
        ({}, 5, "add=5"),
    ],
)
def test_a_bad_update_changes_nothing(row, add, message):
    engine = Engine(key="id", columns=["id", "n", "note", "money", "span"])
    engine.subscribe("q", TopK(1, max="n"))
    engine.push_one((1, 1, "a", Decimal(1), np.timedelta64(2**62 + 1, "ns")))
    before = engine.rows(), engine.stats()
    with pytest.raises(InputError, match=message):
        engine.update([{"id": 2, "n": 1}, {"id": 1} | row], add)
    with pytest.raises(InputError, match=message):
        engine.update_one({"id": 1} | row, add)
    assert (engine.rows(), engine.stats()) == before
    engine._check()


@pytest.mark.parametrize(
    ("window", "key", "message"), [(None, None, "key="), (CountWindow(2, 1), "id", "without a window")]
)
def test_an_update_needs_a_key_and_no_window(window, key, message):
    engine = Engine(window, key=key)
    for call, rows in (engine.update, []), (engine.update_one, {"id": 1}):
        with pytest.raises(InputError, match=message):
            call(rows)


def test_amounts_in_add_are_refused(tmp_path):
    with Engine.open(tmp_path / "engine", key="id") as durable:
        for engine in Engine(key="id"), durable:
            with pytest.raises(InputError, match="give a column's name"):
                engine.update_one({"id": 1}, add={"points": 3})


def test_an_update_leaves_the_callers_rows_alone():
    engine, row, columns = Engine(key="id"), {"id": 1, "n": 1}, {"id": np.array([1]), "n": np.array([1])}
    for _ in range(3):
        engine.update_one(row, add="n")
        engine.update(columns, add="n")
    assert (engine.get(1)["n"], row["n"], columns["n"][0]) == (6, 1, 1)


def test_no_addition_is_lost_between_threads():
    engine, rows = Engine(key="id"), {"id": np.arange(500), "n": np.ones(500, int)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (engine.update(rows, "n"), engine.update_one({"id": 0, "n": 1}, "n")), range(100)))
    assert (engine.get(0)["n"], engine.get(499)["n"]) == (200, 100)


def test_asyncio_updates_reach_a_watch():
    async def main():
        async with AsyncEngine(Engine(key="id")) as live:
            await live.subscribe("q", TopK(1, max="n"))
            watch = live.watch("q")
            await live.update([{"id": 1, "n": 2}], add="n")
            await live.update_one({"id": 1, "n": 3}, add="n")
            return [(await anext(watch)).added.tolist("n") for _ in range(2)], await live.get(1)

    assert asyncio.run(main()) == ([[2], [5]], {"id": 1, "n": 5, "_seq": 1})


@pytest.mark.parametrize("name", ["pionts", "Points", "point"])
@pytest.mark.parametrize("one_row", [False, True])
def test_a_misspelt_name_in_add_overwrites_nothing(name, one_row):
    engine, row = Engine(key="id"), {"id": 1, "points": 5}
    for _ in range(3):
        engine.update_one(row, add="points")
    with pytest.raises(InputError, match="did you mean 'points'"):
        engine.update_one(row, add=name) if one_row else engine.update([row], add=name)
    assert engine.get(1)["points"] == 15


@pytest.mark.parametrize(
    ("add", "columns"), [("score2", None), ("goals", None), (["score1", "scores1"], None), ("scores1", ["scores1"])]
)
def test_add_may_name_a_column_that_has_not_come_yet(add, columns):
    engine = Engine(key="id", columns=columns and ["id", "score1", *columns])
    engine.update([{"id": 1, "score1": 5}], add=add)
    assert engine.get(1)["score1"] == 5
