"""`Table`, `Delta` and `Changes`."""

import math
import pickle
from collections.abc import Sequence
from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thsub_engine import BoundedSum, Changes, CountWindow, Engine, InputError, Match, Table, TopK, evaluate

NOON = datetime(2026, 6, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
MIXED = {"n": [2**53 + 1, None], "f": [None, 0.5], "s": ["a", None], "t": [NOON, None], "b": [True, False]}


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], "int64"),
        ([1, 2.5], "float64"),
        ([True, False], "bool"),
        ([datetime(2026, 1, 1)], "datetime64[us]"),
        ([2**53 + 1, 0.5], "object"),
        ([1, None], "object"),
        ([1, True], "object"),
        (["a", "b"], "object"),
        ([NOON], "object"),
    ],
)
def test_a_column_is_of_objects_only_where_no_dtype_is_exact(values, dtype):
    array = Table.from_columns({"v": values})["v"]
    assert (array.dtype, array.tolist()) == (dtype, values)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = array[0]


def test_an_array_outlives_its_table_and_engine():
    arrays = [evaluate(Match({}), {"s": [f"text {i}"], "x": [i]}) for i in range(100)]
    arrays = [(table["s"], table["x"]) for table in arrays]
    assert [(text[0], x[0]) for text, x in arrays] == [(f"text {i}", i) for i in range(100)]


@pytest.mark.parametrize("source", [MIXED, pa.table(MIXED)], ids=["lists", "arrow"])
def test_export_keeps_values_nulls_and_zones(source):
    table = evaluate(Match({}), source)
    assert pa.table(table).to_pydict() == pl.DataFrame(table).to_dict(as_series=False) == {**MIXED, "_seq": [0, 1]}
    frame = table.to_pandas()
    assert (frame["n"][0], frame["t"][0], frame["f"].dtype) == (2**53 + 1, NOON, float)
    assert frame.isna().sum().tolist() == [1, 1, 1, 1, 0, 0]
    frame.loc[0, "_seq"] = 9
    assert pickle.loads(pickle.dumps(table)) == table


@pytest.mark.parametrize(
    "values", [[1, "a"], [datetime(2020, 1, 1), 5], [datetime(2020, 1, 1), NOON], [2**53 + 1, 0.5]]
)
def test_a_column_that_arrow_cannot_hold_is_named(values):
    with pytest.raises(InputError, match="'v'"):
        pa.table(Table.from_columns({"v": values}))


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([pd.Timestamp(1001), None, datetime(1970, 1, 1)], [1001, None, 0]),
        ([pd.Timestamp(1001, tz="+02:00"), pd.Timestamp(2, tz="Asia/Tokyo")], [1001, 2]),
        ([date(1970, 1, 1), datetime(1970, 1, 1, 0, 0, 1)], [0, 10**6]),
        (np.array([1], "M8[h]"), [3600]),
        (np.array([1], "m8[D]"), [86_400]),
    ],
)
def test_arrow_gets_times_exactly(values, counts):
    assert pa.table(Table.from_columns({"v": values}))["v"].cast("int64").to_pylist() == counts


def test_export_rounds_no_integer():
    assert Table.from_columns({"v": [2**53 + 1, 0.5]}).to_pandas()["v"].tolist() == [2**53 + 1, 0.5]
    assert pa.table(Table.from_columns({"v": [2**63 + 1, None]}))["v"].to_pylist() == [2**63 + 1, None]


def test_a_table_shows_text_as_text():
    table = Table.from_columns({"<b>": ["\x1b[2J<script>", *["x"] * 99]})
    assert "\x1b" not in repr(table)
    assert repr(table).endswith("[100 rows]")
    assert len(repr(table).splitlines()) == 23
    assert "&lt;script&gt;" in table._repr_html_()
    assert "<b>" not in table._repr_html_()


def test_take_select_and_concat():
    table = Table.from_rows([{"a": 1}, {"a": 2, "b": "x"}])
    assert list(table.take([1, 1]).select(["b"])) == [{"b": "x"}] * 2
    assert table.take(np.array([True, False])).tolist("a") == [1]
    assert Table.concat([table.select(["a"]), table]).tolist("b") == [None, None, None, "x"]
    with pytest.raises(IndexError):
        table.take([2])
    with pytest.raises(KeyError, match="did you mean 'a'"):
        table["A"]


@pytest.fixture
def changes():
    engine = Engine(CountWindow(4, 2), key="id", columns=["id", "v"])
    engine.subscribe_many({"best": TopK(2, max="v"), "all": Match({}), "sum": BoundedSum(None, of="v", within=0)})
    return engine.push([("a", 1), ("b", 2), ("a", 3), ("c", 4)])


def test_changes_go_by_window_and_then_by_subscription(changes):
    assert isinstance(changes, Sequence)
    assert [(delta.end, delta.query) for delta in changes] == [
        (end, q) for end in (2, 4) for q in ("best", "all", "sum")
    ]
    assert (len(changes), changes[-1].start, len(changes[1:])) == (6, 0, 5)
    assert [delta.added.columns for delta in changes[:3]] == [
        ("id", "v", "_seq", "_score"),
        ("id", "v", "_seq"),
        ("value",),
    ]
    assert pickle.loads(pickle.dumps(changes)) == changes


def test_entered_and_left_leave_out_edits(changes):
    delta = changes[3]
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == (["b", "a"], ["c", "a"])
    assert (delta.left.tolist("id"), delta.entered.tolist("id")) == (["b"], ["c"])


def test_the_one_table_holds_every_delta(changes):
    table = changes.table
    last = [row for row in table if row["_end"] == 4]
    assert [(row["_query"], row["_op"], row["id"], row["value"]) for row in last] == [
        *(("best", -1, "b", None), ("best", -1, "a", None), ("best", 1, "c", None), ("best", 1, "a", None)),
        *(("all", -1, "a", None), ("all", 1, "a", None), ("all", 1, "c", None)),
        *(("sum", -1, None, 3.0), ("sum", 1, None, 9.0)),
    ]
    assert [math.isnan(row["_score"]) for row in last] == [False] * 4 + [True] * 5
    assert Changes.of(changes).table == table


def test_no_change_is_false_and_has_the_same_columns():
    engine = Engine(CountWindow(4, 4))
    changes = engine.push({"v": [1.0]})
    assert (bool(changes), list(changes), len(changes.late)) == (False, [], 0)
    assert changes.table.columns == ("v", "_seq", "_score", "_query", "_end", "_op")
    assert changes.table["_end"].dtype == changes.late["_seq"].dtype == np.int64


def test_result_ranks_from_one_in_each_group():
    rows = {"g": ["a", "b", "a", None, "b", math.nan], "v": [1, 2, 3, 4, 5, 0]}
    table = evaluate(TopK(2, max="v", per="g"), rows)
    assert (table.tolist("v"), table.tolist("_rank")) == ([5, 2, 4, 0, 3, 1], [1, 2] * 3)
