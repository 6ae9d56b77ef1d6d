import doctest
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thsub_engine import (
    InputError,
    LimitError,
    QueryError,
    oneshot,
    representatives,
    skyband,
    skyline,
    skyline_layers,
    top_k_dominating,
)

inf, nan = np.inf, np.nan
by_each_method = pytest.mark.parametrize("method", ["auto", "bnl", "sfs"])

ROWS = [[1, 9], [3, 3], [4, 4], [9, 1], [3, 3], [9, 9]]
FRONT = [True, True, False, True, True, False]
COLUMNS = {"x": [row[0] for row in ROWS], "y": [row[1] for row in ROWS]}
BIG = 2**53 + 1


def top(points, k, maximize=False):
    return [part.tolist() for part in top_k_dominating(points, k, maximize)]


def test_the_docstrings_examples():
    failed, tried = doctest.testmod(oneshot)
    assert tried
    assert not failed


@by_each_method
@pytest.mark.parametrize("n", [2, 65, 5000])
def test_copies_all_stay(n, method):
    assert skyline([(2, 7)] * n + [(8, 8)], method=method).tolist() == [True] * n + [False]


@by_each_method
def test_copies_all_count(method):
    points = np.repeat([(1, 2, 3, 4, 5), (5, 4, 3, 2, 1), (6, 6, 6, 6, 6)], 40, axis=0)
    assert skyline(points, method=method).tolist() == skyband(points, 80).tolist() == [True] * 80 + [False] * 40
    assert skyband(points, 81).all()


@by_each_method
@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_a_direction_for_each_column(method, kind):
    points = [(9, 5, 9, 5), (3, 2, 3, 2), (3, 5, 3, 5)]
    assert skyline(points, kind([True, False, True, False]), method).tolist() == [True, True, False]


@by_each_method
def test_infinities_are_ordinary(method):
    assert skyline([(-inf, 9), (3, 3), (3, inf), (inf, -inf)], method=method).tolist() == [True, True, False, True]


def test_each_row_of_a_chain_dominates_all_after_it():
    assert top(np.arange(50_000).repeat(2).reshape(-1, 2), 2) == [[0, 1], [49_999, 49_998]]


def test_fewer_rows_than_k():
    assert top([(2, 2), (1, 1)], 4) == [[1, 0], [1, 0]]
    assert top(np.empty((0, 2)), 4) == [[], []]
    assert skyband([(2, 2), (1, 1)], 4).all()


@pytest.mark.parametrize("d", [1, 2, 3, 5, 9])
def test_half_a_million_copies_of_two_points(d):
    points = np.ones((500_000, d))
    points[1::2] = 0
    assert np.array_equal(skyband(points, 3), points[:, 0] == 0)
    assert top(points, 2) == [[1, 3], [250_000, 250_000]]
    assert np.array_equal(skyline_layers(points), points[:, 0])
    assert representatives(points, 5).tolist() == [1]


@pytest.mark.parametrize(("n", "d"), [(1_000_000, 1), (1_000_000, 2), (300_000, 3), (300_000, 4), (10_000, 64)])
def test_each_row_of_a_chain_is_a_layer(n, d):
    places = np.random.default_rng(d).permutation(n)
    assert np.array_equal(skyline_layers(np.broadcast_to(places[:, None] * 1.0, (n, d))), places)


@pytest.mark.parametrize("d", [2, 3, 4])
def test_a_wide_front_is_one_layer_and_can_be_chosen_whole(d):
    points = np.random.default_rng(d).random((40_000, d))
    points /= points.sum(1, keepdims=True)
    assert not skyline_layers(points).any()
    assert np.array_equal(np.sort(representatives(points, 10**6)), np.arange(len(points)))


def test_representatives_ignore_units_and_dominated_rows():
    points = np.array([[0, 10], [1, 9], [4, 3], [10, 0], [7, 1], [5000, 11]])
    assert representatives(points, 4).tolist() == representatives(points * [1, 1024], 4).tolist() == [2, 0, 3, 4]


def test_an_infinity_represents_the_end_of_its_column():
    assert representatives([[inf, -inf], [1, 2], [0, 4], [4, 0], [-inf, inf]], 5).tolist() == [1, 0, 2, 3, 4]


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda c: pd.DataFrame(c).to_records(False)]
)
@pytest.mark.parametrize("names", ["x", ["x"], ("x", "x"), {"x"}, pd.Index(["x"]), [], ["y", "x"]])
def test_maximize_names_a_frames_columns(make, names):
    flags = [name in names for name in COLUMNS]
    for call, *k in [(skyline,), (skyline_layers,), (skyband, 2), (top_k_dominating, 2), (representatives, 2)]:
        assert np.array_equal(call(make(COLUMNS), *k, names), call(ROWS, *k, flags))


@pytest.mark.parametrize(
    ("names", "message"), [(["x", "z"], r"names 'z', but the columns are \['x', 'y'\]"), (["x", True], "column names")]
)
def test_bad_names_to_maximize(names, message):
    with pytest.raises(QueryError, match=message):
        skyline_layers(COLUMNS, names)


def test_maximize_all():
    assert skyline(ROWS, True).tolist() == skyline(ROWS, np.True_).tolist() == [False] * 5 + [True]
    assert top(ROWS, 1, True) == [[5], [5]]
    assert skyline(np.arange(128).reshape(2, 64), True).tolist() == [False, True]


def unaligned(rows):
    return np.frombuffer(b"\0" + np.array(rows, float).tobytes(), float, offset=1).reshape(len(rows), -1)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: np.array(ROWS, kind) for kind in ["f2", "f4", ">f8", "g", "i1", ">i8", "u1", "u8", object]),
        lambda: ROWS,
        lambda: [[Decimal(x), Fraction(y)] for x, y in ROWS],
        lambda: list(np.array(ROWS)),
        lambda: unaligned(ROWS),
        lambda: np.matrix(ROWS, float),
        lambda: np.ma.array(ROWS),
        lambda: np.array(list(map(tuple, ROWS)), [("x", "u2"), ("y", ">f4")]),
        lambda: COLUMNS,
        lambda: pd.DataFrame(ROWS),
        lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pa.table(COLUMNS),
    ],
)
def test_forms_of_input(make):
    assert skyline(make()).tolist() == skyband(make(), 1).tolist() == FRONT
    assert skyline(make(), [True, False]).tolist() == [False, False, False, True, False, False]
    assert top(make(), 3) == [[1, 4, 0], [2, 2, 1]]
    assert skyline_layers(make()).tolist() == [0, 0, 1, 0, 0, 2]
    assert representatives(make(), 9).tolist() == [1, 0, 3]


def test_booleans_are_numbers():
    assert skyline([[True, False], [True, True]], True).tolist() == [False, True]


def test_times_rank_as_in_an_engine():
    frame = pd.DataFrame({"when": pd.to_datetime(["2024-05-02", "2024-05-01", None]), "price": [5, 5, 1]})
    assert skyline(frame).tolist() == [False, True, False]


def test_a_broadcast_array():
    assert skyline(np.broadcast_to([1.0, 2.0], (5000, 2))).all()


@by_each_method
@pytest.mark.parametrize(
    "points",
    [
        [[nan, 0], [2, 2], [3, 3]],
        [[None, 0], [2, 2], [3, 3]],
        np.ma.array([[BIG, 0], [2, 2], [3, 3]], mask=[[1, 0], [0, 0], [0, 0]]),
        np.ma.masked_equal([[-1.0, 0], [2, 2], [3, 3]], -1),
        pd.DataFrame({"x": pd.array([None, 2, 3], "Int64"), "y": [0, 2, 3]}),
        pd.DataFrame({"x": pd.array([None, 2, 3], "Float64"), "y": [0, 2, 3]}),
        pl.DataFrame({"x": [None, 2, 3], "y": [0, 2, 3]}),
        pa.table({"x": [None, 2.0, 3.0], "y": [0, 2, 3]}),
    ],
)
def test_a_row_with_a_missing_value_takes_no_part(points, method):
    assert skyline(points, method=method).tolist() == [False, True, False]
    assert skyband(points, 5).tolist() == [False, True, True]
    assert top(points, 3) == [[1, 2], [1, 0]]
    assert top(points, 3, True) == [[2, 1], [1, 0]]
    assert skyline_layers(points).tolist() == [-1, 0, 1]
    assert representatives(points, 3).tolist() == [1]


@by_each_method
@pytest.mark.parametrize("points", [[], np.empty((0, 3)), np.empty((0, 3), int), pd.DataFrame({"x": []})])
def test_no_rows(points, method):
    mask = skyline(points, method=method)
    assert (mask.shape, mask.dtype) == ((0,), bool)
    for found in skyline_layers(points), representatives(points, 2):
        assert (found.shape, found.dtype) == ((0,), np.int64)


@by_each_method
def test_the_input_is_not_changed(method):
    points = np.random.default_rng(1).normal(size=(5000, 3))
    points[::7, 1] = nan
    before = points.tobytes()
    points.flags.writeable = False
    skyline(points, [True, False, True], method)
    skyband(points, 3, True)
    top_k_dominating(points, 3)
    skyline_layers(points)
    representatives(points, 3)
    assert points.tobytes() == before


@pytest.mark.parametrize(
    ("points", "column"),
    [
        (np.array([[0, 0], [0, BIG]]), "1"),
        (np.array([[0, 0], [0, -BIG]]), "1"),
        (np.array([[0, 0], [0, 2**63 - 1]]), "1"),
        (np.array([[0, 0], [0, 2**64 - 1]], "u8"), "1"),
        ([[0.5, 0], [0, BIG]], "1"),
        ([[0.5, 0], [0, np.int64(BIG)]], "1"),
        ([[0, 0], [0, 10**400]], "1"),
        (pd.DataFrame({"x": [0.5, 1], "y": [0, BIG]}), "y"),
        (pl.DataFrame({"x": [0.5, 1], "y": [None, BIG]}), "y"),
        (pa.table({"x": [0.5, 1], "y": [None, BIG]}), "y"),
    ],
)
def test_an_integer_that_float64_would_round(points, column):
    with pytest.raises(InputError, match="more digits than float64 holds") as caught:
        skyline(points)
    assert (caught.value.row, caught.value.column) == (1, column)


def test_large_integers_that_float64_holds():
    assert skyline(np.array([[2**60], [2**60 + 256], [-(2**63)]]), True).tolist() == [False, True, False]
    assert skyline([[0.5, 2**70], [0.5, 1e300]]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 2], [3, "4"]], "row 1, column '1': '4' is not a number"),
        (np.array([["1", "2"]]), "row 0, column '0'"),
        (pd.DataFrame({"price": [1], "city": ["Oslo"]}), "column 'city': 'Oslo'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns are named 'x'"),
        ([[1, 2j]], "column '1': 2j is not a number"),
        ([np.ones((2, 2)), np.ones((2, 3))], "differ in shape"),
        ([[1, 2], [3]], "same length"),
        ({"x": [1, 2], "y": [3]}, "one number for each row"),
        ([1, 2, 3], r"shape \(n, 1\)"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.ones((2, 0)), "no columns"),
        (None, "not None"),
        ("points.csv", "not 'points.csv'"),
    ],
)
def test_bad_points(points, message):
    with pytest.raises(InputError, match=message):
        skyline(points)


def test_limits():
    with pytest.raises(LimitError, match="65 columns, and the limit is 64"):
        skyline(np.ones((2, 65)))
    with pytest.raises(LimitError, match="points, and the limit"):
        skyline(np.broadcast_to(np.float32(1), (2**31, 2)))
    with pytest.raises(LimitError, match=r"k=.* the limit"):
        skyband(ROWS, 10**30)


@pytest.mark.parametrize("call", [skyband, top_k_dominating, representatives])
@pytest.mark.parametrize("k", [0, -1, 1.5, "2", None, True])
def test_bad_k(call, k):
    with pytest.raises(QueryError, match="a whole number that is 1 or more"):
        call(ROWS, k)


@pytest.mark.parametrize("maximize", [[True], [True] * 3, ["min", "max"], "no", None, [1, -1], np.ones((2, 2), bool)])
def test_bad_directions(maximize):
    with pytest.raises(QueryError, match="a list of 2"):
        skyline(ROWS, maximize)


def test_bad_method():
    with pytest.raises(QueryError, match="'auto', 'bnl' or 'sfs', not 'fast'"):
        skyline(ROWS, method="fast")
