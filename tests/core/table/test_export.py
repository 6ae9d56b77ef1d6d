"""Tables as pandas frames and Arrow tables."""

import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz

from thsub_engine import BoundedSum, CountWindow, Engine, InputError, Match, Table, TopK, evaluate

NOON = datetime(2026, 6, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
MIXED = {"n": [2**53 + 1, None], "f": [None, 0.5], "s": ["a", None], "t": [NOON, None], "b": [True, False]}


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


STREAMS = {
    "floats": [1.5, None, 2.5],
    "integers and floats": [1.5, 2, None],
    "text": ["a", None, None],
    "flags": [True, None, False],
    "bytes": [b"a", None, b""],
    "decimals": [Decimal("19.99"), Decimal("5.5"), Decimal("12345.00"), None],
    "lists": [["a"], [], None],
    "structs": [{"a": 1, "b": ["x"]}, {"a": None, "b": []}, None],
    "dates": [date(2026, 1, 1), None],
    "times": [datetime(2026, 1, 1), None],
    "zoned times": [NOON, None],
    "nanoseconds": [pd.Timestamp(1001), pd.Timestamp(0), None],
    "durations": [timedelta(1), None],
}


@pytest.mark.parametrize("form", ["rows", "arrow"])
@pytest.mark.parametrize("values", STREAMS.values(), ids=STREAMS)
def test_successive_tables_have_one_arrow_schema(values, form):
    engine = Engine(CountWindow(1, 1))
    engine.subscribe("all", Match())
    column = pa.array(values, pa.timestamp("ns") if isinstance(values[0], pd.Timestamp) else None)
    batches = [
        [{"v": value}] if form == "rows" else pa.table({"v": column[i : i + 1]}) for i, value in enumerate(values)
    ]
    calls = [engine.push(batch) for batch in [*batches, []]]
    sides = [pa.table(side) for changes in calls for delta in changes for side in (delta.removed, delta.added)]
    assert len({side.schema for side in [*sides, pa.table(engine.rows()), pa.table(calls[0].late)]}) == 1
    assert len({pa.table(changes.table).schema for changes in calls}) == 1
    assert pa.concat_tables(sides[1::2])["v"].to_pylist() == values


def test_the_one_table_has_one_schema_whether_or_not_a_sum_changed():
    engine = Engine(CountWindow(2, 1))
    engine.subscribe_many({"best": TopK(1, max="v"), "sum": BoundedSum(None, of="v", within=5)})
    tables = [pa.table(engine.push_one({"v": v, "name": "a"}).table) for v in (1.0, 2.0, 1.5, 100.0, 50.0, 0.5)]
    assert len({table.schema for table in tables}) == 1


def test_a_table_is_exported_by_its_own_values_if_the_stream_has_no_one_type():
    engine = Engine(CountWindow(1, 1))
    engine.push({"v": ["a", 1]})
    assert pa.table(engine.rows())["v"].to_pylist() == [1]


@pytest.mark.parametrize("zone", [tz.gettz("Europe/Oslo"), tz.tzutc(), tz.tzoffset("X", 5400), tz.tzlocal()])
def test_times_with_a_dateutil_zone_are_exported(zone):
    moment = datetime(2026, 6, 1, 12, tzinfo=zone)
    for rows in {"t": [moment, None]}, pd.DataFrame({"t": [moment, None]}):
        table = evaluate(Match(), rows)
        assert pa.table(table)["t"].to_pylist() == [moment.astimezone(UTC), None]
        assert table.to_pandas()["t"][0] == moment


@pytest.mark.parametrize(("key", "kind"), [("a", pa.string()), (7, pa.int32())])
def test_a_map_column_is_exported(key, kind):
    source = pa.table({"m": pa.array([[(key, 1)], [], None], pa.map_(kind, pa.int32()))})
    assert pa.table(evaluate(Match(), source)).select(["m"]) == source


def test_a_map_column_is_exported_without_its_frame():
    rows = [{"m": [("a", 1)]}, {"m": []}]
    assert pa.table(Table.from_rows(rows)).to_pylist() == rows


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("query", [Match(), TopK(2, max="v"), TopK(1, max="v", per="grade")])
def test_categories_stay_categories(query, size):
    grades = pd.CategoricalDtype(["low", "middle", "high", "unused"], ordered=True)
    frame = pd.DataFrame({"grade": pd.Series(["low", None, "high"] * (size // 3), dtype=grades), "v": np.arange(size)})
    engine = Engine()
    engine.subscribe("q", query)
    engine.push(frame)
    for answer in evaluate(query, frame), engine.result("q"):
        assert answer.to_pandas()["grade"].equals(frame["grade"][answer["_seq"]].reset_index(drop=True))
        assert pa.table(answer).to_pandas()["grade"].dtype == grades
    for other in pa.table(frame), pl.DataFrame(pa.table(frame)):
        assert evaluate(query, other).to_pandas()["grade"].dtype == "category"


def test_a_value_outside_the_categories_is_kept():
    engine = Engine()
    engine.push(pd.DataFrame({"grade": pd.Categorical(["low"])}))
    engine.push_one({"grade": "new"})
    assert engine.rows().to_pandas()["grade"].tolist() == pa.table(engine.rows())["grade"].to_pylist() == ["low", "new"]
