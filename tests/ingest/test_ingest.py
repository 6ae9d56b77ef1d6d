"""Every form of input gives the same rows, and each value comes back as it was pushed."""

import itertools
import math
import pickle
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from thsub_engine import (
    CountWindow,
    Engine,
    InputError,
    LimitError,
    Match,
    QueryError,
    Range,
    Table,
    TimeWindow,
    TopK,
    evaluate,
)

NAMES = ["id", "price", "city", "seen"]
ROWS = [
    {"id": 1, "price": 2.5, "city": "Oslo", "seen": datetime(2026, 1, 2, 3, 4, 5)},
    {"id": 2, "price": 1.5, "city": "Rome", "seen": datetime(1960, 1, 2)},
]
COLUMNS = {name: [row[name] for row in ROWS] for name in NAMES}
TUPLES = [tuple(row.values()) for row in ROWS]
Listing = namedtuple("Listing", NAMES)
STRUCTURED = np.array(TUPLES, [("id", "i4"), ("price", ">f4"), ("city", "U8"), ("seen", "M8[s]")])


@dataclass
class Record:
    id: int
    price: float
    city: str
    seen: datetime


def held(rows, **settings):
    engine = Engine(**settings)
    engine.push(rows)
    return engine.rows()


def plain(table):
    return [{name: value for name, value in row.items() if name != "_seq"} for row in table]


NAMED_FORMS = {
    "dicts": lambda: ROWS,
    "generator": lambda: (row for row in ROWS),
    "mappings": lambda: deque(OrderedDict(row) for row in ROWS),
    "dataclasses": lambda: [Record(**row) for row in ROWS],
    "named tuples": lambda: [Listing(**row) for row in ROWS],
    "lists": lambda: COLUMNS,
    "arrays": lambda: {name: STRUCTURED[name] for name in NAMES},
    "series": lambda: dict(
        zip(
            NAMES,
            [
                pd.Series(COLUMNS["id"]),
                pl.Series(COLUMNS["price"]),
                pa.array(COLUMNS["city"]),
                pd.DatetimeIndex(COLUMNS["seen"]),
            ],
            strict=True,
        )
    ),
    "structured": lambda: STRUCTURED,
    "records": lambda: list(STRUCTURED),
    "pandas": lambda: pd.DataFrame(ROWS, index=[7, 3]),
    "nullable pandas": lambda: pd.DataFrame(ROWS).convert_dtypes(),
    "arrow pandas": lambda: pd.DataFrame(ROWS).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda: pl.DataFrame(ROWS),
    "arrow": lambda: pa.concat_tables([pa.Table.from_pylist([row]) for row in ROWS]),
    "record batch": lambda: pa.RecordBatch.from_pylist(ROWS),
    "table": lambda: Table.from_rows(ROWS),
}


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_every_form_gives_the_same_rows(form):
    assert plain(held(NAMED_FORMS[form]())) == ROWS


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_evaluate_gives_whole_rows_of_every_form(form):
    answer = evaluate(TopK(1, min="price"), NAMED_FORMS[form]())
    assert [list(row.items()) for row in answer] == [[*ROWS[1].items(), ("_seq", 1), ("_score", -1.5), ("_rank", 1)]]
    assert evaluate(Match({"price": 7}), NAMED_FORMS[form]()).columns == (*NAMES, "_seq")


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_declared_columns_set_the_order_and_drop_the_rest(form):
    table = held(NAMED_FORMS[form](), columns=["price", "absent", "id"])
    assert table.columns == ("price", "absent", "id", "_seq")
    assert plain(table) == [{"price": 2.5, "absent": None, "id": 1}, {"price": 1.5, "absent": None, "id": 2}]


def test_arrow_values_come_back_as_pushed():
    table = pa.table({"tag": pa.array(["a", None, "b"]).dictionary_encode(), "n": [2**53 + 1, None, 1]})
    answer = evaluate(Match({}), table)
    assert answer.tolist("tag") == answer["tag"].tolist() == ["a", None, "b"]
    assert answer.tolist("n") == answer["n"].tolist() == [2**53 + 1, None, 1]


@pytest.mark.parametrize("rows", [TUPLES, tuple(TUPLES), [list(row) for row in TUPLES], np.array(TUPLES, object)])
def test_unnamed_rows_need_declared_columns(rows):
    assert plain(held(rows, columns=NAMES)) == ROWS
    with pytest.raises(InputError, match="columns="):
        held(rows)
    with pytest.raises(InputError, match="columns= names 3"):
        held(rows, columns=NAMES[:3])


@pytest.mark.parametrize("row", [ROWS[0], Record(**ROWS[0]), Listing(**ROWS[0]), TUPLES[0], STRUCTURED[0]])
def test_push_one_takes_every_form_of_row(row):
    engine = Engine(columns=NAMES)
    engine.push_one(row)
    assert plain(engine.rows()) == ROWS[:1]


VALUES = [
    *(1, 2.5, True, None, "text", b"bytes", 2**53 + 1, -(2**63), 2**63, 10**50, -0.0, math.inf, Decimal("1.10"), 1j),
    *(datetime(1, 1, 1), datetime.max, datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, fold=1)),
    *(date(2026, 1, 1), timedelta(1), pd.Timestamp(1), pd.NA, np.datetime64("2026", "Y"), [1], {"a": 1}, (1, 2)),
]


@pytest.mark.parametrize("singly", [False, True])
def test_a_mixed_column_keeps_each_value_and_its_type(singly):
    engine, rows = Engine(CountWindow(3, 1)), [{"v": value} for value in VALUES * 2]
    engine.subscribe("all", Match({}))
    calls = map(engine.push_one, rows) if singly else [engine.push(rows)]
    back = [row["v"] for changes in calls for delta in changes for row in delta.added]
    assert list(map(repr, back)) == list(map(repr, VALUES * 2))


def awkward_arrays():
    values = np.array([3, 1, 2])
    locked = values.astype(float)
    locked.flags.writeable = False
    misaligned = np.frombuffer(b"x" + locked.tobytes(), offset=1)
    dtypes = ["<f8", ">f8", "f4", "f2", "g", "i1", ">i4", "u2", "u8", ">u8", object]
    return [
        *(values.astype(dtype) for dtype in dtypes),
        np.repeat(locked, 2)[::2],
        locked[::-1].copy()[::-1],
        locked,
        misaligned,
    ]


@pytest.mark.parametrize("array", awkward_arrays(), ids=lambda array: array.dtype.str)
def test_arrays_of_any_layout_and_width(array):
    assert evaluate(TopK(2, max="v"), {"v": array}).tolist("v") == [3, 2]
    assert len(evaluate(TopK(2, max="v"), {"v": array[:0]})) == 0


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u8", "?", "M8[ns]", "M8[D]", "m8[ms]"])
def test_a_column_keeps_its_dtype(dtype):
    array = np.array([1, 0, 1]).astype(dtype)
    back = held({"v": array})["v"]
    assert back.dtype == array.dtype
    assert (back == array).all()


def test_unsigned_values_past_int64_are_exact():
    assert held({"v": np.array([2**64 - 1, 1], np.uint64)}).tolist("v") == [2**64 - 1, 1]


def test_masked_values_are_missing():
    masked = np.ma.array([9, 1, 2], mask=[True, False, False])
    assert evaluate(TopK(1, max="v"), {"v": masked}).tolist("v") == [2]
    assert held(np.ma.stack([masked, masked], 1), columns=["a", "b"]).tolist("b") == [None, 1, 2]
    assert held(np.ma.array([(1, 2)], [("a", int), ("b", int)], mask=[(True, False)])).tolist("a") == [None]


NULLABLE = {
    "n": [2**53 + 1, None],
    "f": [None, 1.5],
    "b": [None, True],
    "s": ["a", None],
    "z": [datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), None],
    "d": [None, date(2026, 1, 2)],
    "span": [timedelta(seconds=3), None],
    "list": [[1, 2], None],
    "money": [Decimal("1.50"), None],
    "nothing": [None, None],
}


@pytest.mark.parametrize("convert", [lambda t: t, pl.from_arrow, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)])
def test_nulls_and_zones_survive_a_frame(convert):
    table = held(convert(pa.table(NULLABLE)))
    assert {name: table.tolist(name) for name in NULLABLE} == NULLABLE
    assert table.tolist("z")[0].utcoffset() == timedelta(hours=1)


def test_pandas_categories_and_nullable_types():
    frame = pd.DataFrame(
        {"c": pd.Categorical(["a", None]), "n": pd.array([2**53 + 1, None]), "s": pd.array(["a", None])}
    )
    assert plain(held(frame)) == [{"c": "a", "n": 2**53 + 1, "s": "a"}, {"c": None, "n": None, "s": None}]


def test_the_engine_copies_and_never_changes_its_input():
    values, row = np.array([1.0, 2.0]), {"v": 3.0}
    engine = Engine()
    engine.subscribe("all", Match({}))
    changes = engine.push({"v": values})
    engine.push_one(row)
    assert (values.tolist(), row) == ([1, 2], {"v": 3})
    values[:], row["v"] = 0, 0
    assert changes.table.tolist("v") == [1, 2]
    assert engine.rows().tolist("v") == [1, 2, 3]


def test_a_column_that_comes_later_is_the_same_however_rows_are_batched():
    rows = [{"a": 1}, {"a": 2}, {"b": 3}, {"a": 4}]
    whole, single = Engine(CountWindow(2, 1)), Engine(CountWindow(2, 1))
    for engine in whole, single:
        engine.subscribe("all", Match({}))
    deltas = list(whole.push(rows))
    assert deltas == [delta for row in rows for delta in single.push_one(row)]
    assert list(deltas[2].removed) == [{"a": 1, "b": None, "_seq": 0}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("text", "not a batch"),
        (None, "not a batch"),
        ({"x": 1, "y": 2}, "push_one"),
        ({"city": "Oslo"}, "push_one.*update_one"),
        ({"x": np.array(1.0)}, "push_one"),
        ({"x": [1, 2], "y": [1]}, "'y' has 1 values"),
        ([{"x": 1}, 7], "row 1 is 7"),
        ([None], "row 0 is None"),
        ([{"_seq": 1}], "output uses"),
        ({"_op": [1]}, "output uses"),
        ([{1: 2}], "must be text"),
        (np.zeros((2, 2, 2)), "shape"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns"),
        (pl.DataFrame({"x": [1]}).lazy(), "collect"),
    ],
)
def test_bad_batches_are_refused_and_change_nothing(rows, message):
    engine = Engine()
    with pytest.raises(InputError, match=message):
        engine.push(rows)
    assert (engine.stats().pushed, engine.rows().columns) == (0, ("_seq",))


def test_endless_rows_and_columns_are_refused():
    with pytest.raises(LimitError, match="max_rows"):
        held(itertools.repeat({"x": 1}), max_rows=100)
    with pytest.raises(LimitError, match="4,096"):
        held({f"c{i}": 1} for i in itertools.count())
    with pytest.raises(LimitError, match="4,096"):
        held({f"c{i}": [1] for i in range(4097)})


def test_text_is_whole_in_every_frame():
    text = ["a\0", "a", None]
    views = pa.array(text, pa.string_view())
    columns = [
        pl.Series(text),
        views,
        pd.Series(pd.arrays.ArrowExtensionArray(views)),
        pc.run_end_encode(pa.array(text)),
    ]
    for frame in pl.DataFrame, pa.table, pd.DataFrame, pa.table:
        rows = frame({"v": [3, 2, 1], "s": columns.pop(0)})
        assert held(rows).tolist("s") == evaluate(TopK(3, max="v"), rows).tolist("s") == text


def test_evaluate_keeps_the_columns_of_an_empty_frame():
    assert evaluate(TopK(1, max="v"), pd.DataFrame({"v": [1.0]})[:0]).columns == ("v", "_seq", "_score", "_rank")


@pytest.mark.parametrize("with_pandas", [True, False])
def test_a_zoned_nanosecond_comes_back_as_the_same_key(with_pandas, monkeypatch):
    engine = Engine(key="t")
    engine.push(pl.DataFrame({"t": pl.Series([17 * 10**17 + 1]).cast(pl.Datetime("ns", "Europe/Berlin"))}))
    if not with_pandas:
        monkeypatch.delitem(sys.modules, "pandas")
    (time,) = engine.rows().tolist("t")
    assert (time.nanosecond, time.utcoffset()) == (1, timedelta(hours=1))
    engine.delete([time])
    assert engine.stats().held == 0


def in_two_chunks(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:3001], table[3001:]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, in_two_chunks])
@pytest.mark.parametrize("distinct", [3, 10**6])
def test_long_text_columns_with_few_values_or_many(convert, distinct):
    text = [None if i % 7 == 6 else f"é{i % distinct}" for i in range(6000)] + ["late"]
    frame = convert({"text": text, "v": np.arange(6001.0)})
    assert held(frame).tolist("text") == text
    assert evaluate(TopK(5500, max="v"), frame).tolist("text") == text[:500:-1]


def test_common_slips_get_advice():
    with pytest.raises(QueryError, match="and then the rows"):
        evaluate(ROWS, TopK(1, min="price"))
    with pytest.raises(QueryError, match=r"^the query compares .* or a Range"):
        evaluate(Match({"price": ">100"}), ROWS)
    with pytest.raises(QueryError, match="min= or max="):
        TopK(3, "price")
    with pytest.raises(TypeError, match="for rows, use take"):
        held(ROWS)[:2]
    with pytest.raises(TypeError, match="use save"):
        pickle.dumps(Engine())


@pytest.mark.parametrize("batch", [pd.DataFrame([[1, 2]]), {"Price": [1]}, Table.from_rows([{"Price": 1}])])
def test_a_table_with_none_of_the_declared_columns_is_refused(batch):
    with pytest.raises(InputError, match="none of the declared columns"):
        Engine(columns=["id", "price"]).push(batch)


def test_a_key_left_in_the_index_is_named():
    with pytest.raises(InputError, match="reset_index"):
        Engine(key="id").push(pd.DataFrame(ROWS).set_index("id"))


def test_an_absent_time_column_gets_the_nearest_name():
    with pytest.raises(InputError, match=r"reset_index.*did you mean 'time'"):
        Engine(TimeWindow("tiem", 10, 1)).push([{"time": 1}])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: deque([inner], 3),
        lambda inner: OrderedDict({0: inner}),
        lambda inner: defaultdict(list, {0: inner}),
        lambda inner: np.fromiter([inner], object),
    ],
)
def test_standard_containers_are_copied_to_any_depth(wrap):
    outer = wrap(inner := [1])
    (kept,) = held([{"cell": outer}]).tolist("cell")
    inner.append(2)
    assert (type(kept), kept[0]) == (type(outer), [1])


@pytest.mark.parametrize("values", [lambda: iter([2, 9]), lambda: map(int, "29"), lambda: pa.array([2, 9])])
def test_any_iterator_or_array_lists_a_condition(values):
    assert evaluate(Match({"id": values()}), ROWS).tolist("id") == [2]


@pytest.mark.parametrize("values", [range(10**10), range(10**30), itertools.repeat(1)])
def test_an_endless_condition_is_refused(values):
    with pytest.raises(LimitError, match="give a Range"):
        Match({"id": values})


def test_a_table_takes_slices_and_single_names():
    table = held(ROWS)
    assert table.take(slice(1, None)).select("id") == Table.from_columns({"id": [2]})
    assert ("id" in table, "other" in table, next(iter(table)) in table) == (True, False, True)
    with pytest.raises(TypeError, match="whole numbers"):
        table.take([0.7])


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table, lambda columns: pa.table(pl.DataFrame(columns))])
def test_categories_and_dates_of_a_frame(convert):
    columns = {"city": ["a", None, "b", "a"], "day": [date(1, 1, 1), date(2026, 3, 4), None, date(9999, 12, 31)]}
    frame = convert(columns | {"city": pl.Series(columns["city"], dtype=pl.Categorical)})
    assert {name: held(frame).tolist(name) for name in columns} == columns


@pytest.mark.parametrize("year", [1500, 1679, 2026, 2261, 2500])
@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_a_pandas_timestamp_is_its_datetime(year, zone):
    moment = datetime(year, 7, 1, 12, tzinfo=zone and ZoneInfo(zone))
    assert len(evaluate(Match({"t": Range(moment, moment)}), [{"t": pd.Timestamp(moment)}])) == 1


def test_an_integer_too_long_to_spell_is_named_by_its_size():
    with pytest.raises(LimitError, match="16,610 bits"):
        TopK(10**5000, max="x")
    assert "16,610 bits" in repr(held([{"x": 10**5000}]))


class TimedeltaOfPandas2(timedelta):
    """As pandas 2 makes one from seconds: the fields of the base class are 0."""

    def to_timedelta64(self):
        return np.timedelta64(50, "s")


@pytest.mark.parametrize("duration", [pd.Timedelta(np.timedelta64(50, "s")), TimedeltaOfPandas2()])
def test_a_pandas_timedelta_in_seconds_is_its_duration(duration):
    rows = [{"took": duration}, {"took": timedelta(seconds=20)}]
    assert evaluate(TopK(2, max="took"), rows).tolist("_score") == [50, 20]
    engine = Engine(TimeWindow("t", "1m", "1m", lateness=duration))
    engine.push({"t": [datetime(2026, 1, 1, 0, 0, 30), datetime(2026, 1, 1, 0, 1, 49)]})
    assert not len(engine.rows())
    engine.push({"t": [datetime(2026, 1, 1, 0, 1, 50)]})
    assert len(engine.rows()) == 1


ENDLESS = {
    "rows": lambda engine: engine.push(itertools.repeat({"id": 1})),
    "wide rows": lambda engine: engine.push(itertools.repeat(dict.fromkeys(map(str, range(100)), 1))),
    "a column": lambda engine: engine.push({"id": itertools.count()}),
    "keys to delete": lambda engine: engine.push([], delete=itertools.count()),
    "an Arrow reader": lambda engine: engine.push(
        pa.RecordBatchReader.from_batches(
            pa.schema({"id": pa.int64()}), itertools.repeat(pa.record_batch({"id": [1] * 999}))
        )
    ),
}


@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_an_endless_iterator_is_refused_at_the_stated_limit(call):
    with pytest.raises(LimitError, match="5,000,000 rows or 30,000,000 values"):
        call(Engine(key="id"))


def test_too_many_names_late_in_a_batch_are_refused_without_filling_their_columns():
    with pytest.raises(LimitError, match="4,096"):
        held([{"x": 1}] * 300_000 + [{f"c{i}": 1} for i in range(5000)])


def test_an_answer_can_be_pushed_as_it_is():
    answer = evaluate(TopK(2, max="v"), {"v": [1, 3, 2]})
    assert list(held(answer).select(["v"])) == [{"v": 3}, {"v": 2}]
    assert list(evaluate(TopK(1, min="v"), answer)) == [{"v": 2, "_seq": 1, "_score": -2, "_rank": 1}]


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, lambda rows: rows.to_pandas(types_mapper=pd.ArrowDtype)])
@pytest.mark.parametrize("cells", [["a", "", "é"], [2**53 + 1, 0, -1], [0.5, -math.inf, 2.0]], ids=repr)
@pytest.mark.parametrize("shapes", [[[0, 1], [], None, [None], [2, None, 0]], [[], None]], ids=["mixed", "empty"])
def test_a_long_column_of_lists_comes_back_as_it_was(convert, cells, shapes):
    lists = [shape and [None if i is None else cells[i] for i in shape] for shape in shapes] * 3000
    array = pa.array(lists, pa.list_(pa.array(cells).type))
    frame = convert(pa.table({"tags": pa.chunked_array([array[3:700], array[700:-1]])}))
    assert evaluate(Match({}), frame).tolist("tags") == lists[3:-1]
