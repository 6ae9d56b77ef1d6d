"""`Table`: its arrays, its parts and how it is shown."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from thsub_engine import Match, Table, evaluate

NOON = datetime(2026, 6, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))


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
