"""Which values meet each condition."""

import json
import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.support.model import Model, described, meets
from thsub_engine import (
    All,
    CountWindow,
    Engine,
    LimitError,
    Match,
    Not,
    QueryError,
    Range,
    Skyline,
    TopK,
    evaluate,
    query_from_dict,
)
from thsub_engine.distributed import Cluster


def matching(condition, values):
    """The positions that meet the condition. Every way to test one must agree."""
    rows = {"v": values, "rank": -np.arange(len(values))}
    query = query_from_dict(json.loads(json.dumps(Match({"v": condition}).to_dict())))
    answer = evaluate(query, rows).tolist("_seq")
    # The first few routes are scanned, the others are indexed, and a top-k operator makes its own tests.
    queries = {f"q{i}": Match({"v": condition}) for i in range(5)} | {"top": TopK(99, max="rank", where=query.where)}
    for target in Engine(), Cluster(2):
        target.subscribe_many(queries)
        assert [delta.added.tolist("_seq") for delta in target.push(rows)] == [answer] * 6 * bool(answer)
    return answer


def test_ranges_are_exact_past_float64():
    base = 18 * 10**17
    integers = base + np.arange(4)
    assert matching(Range(base + 1, base + 2), integers) == [1, 2]
    assert matching(Range(float(base), base + 3, "neither"), integers) == [1, 2]
    assert matching(Not(Range(base + 1, base + 2)), integers) == [0, 3]
    times = integers.view("M8[ns]")
    assert matching(Range(times[1], times[3], "left"), times) == [1, 2]


def test_ranges_on_date_times_take_any_form():
    values = [datetime(2026, 1, 1), "2026-01-02T12:00", date(2026, 1, 3), None, np.datetime64("2026-01-04")]
    assert matching(Range("2026-01-02", date(2026, 1, 3)), values) == [1, 2]
    assert matching(Range(low=timedelta(1)), np.array([1, 24, 48], "m8[h]")) == [1, 2]


def test_values_compare_as_in_python():
    assert matching(1, [1, 1.0, True, Decimal(1), 2, None]) == [0, 1, 2, 3]
    assert matching(2**53 + 1, [2**53 + 1, float(2**53)]) == [0]
    assert matching(datetime(2026, 1, 1), np.array(["2026-01-01", "2026-01-02"], "M8[ns]")) == [0]


@pytest.mark.parametrize("condition", [Not(7), Not(Range(7, 8)), Not([]), Range(), Not(None), Not([None, 7])])
def test_a_missing_value_meets_no_range_and_no_negation(condition):
    assert matching(condition, [None, 1, math.nan]) == [1]


def test_none_takes_the_missing_values():
    assert matching([None, 7], [None, 7, 8]) == [0, 1]
    assert matching(None, [math.nan, 7, None, pd.NaT]) == [0, 2, 3]
    assert evaluate(Match({"v": None}), [{"v": 1}, {"other": 1}]).tolist("_seq") == [1]


def test_a_float_and_the_decimal_that_is_written_alike_meet_each_other():
    prices = [Decimal("19.99"), Decimal("5.50"), Decimal("19.990000000000000001")]
    assert matching([19.99, 5.5], prices) == [0, 1]
    assert matching(Not(19.99), prices) == [1, 2]
    assert matching(Decimal("19.990"), [19.99, 5.5, *prices]) == [0, 2]
    assert matching(prices[2], [19.99, *prices]) == [3]
    assert matching(Range(5.5, 19.99), prices[:2]) == [0, 1]


RATINGS = np.array([4.6, 4.7, 4.8], np.float32)


@pytest.mark.parametrize(
    "form", [np.array, list, pd.Series, pl.Series, pa.array, lambda v: pd.Series(v, dtype="Float32")]
)
def test_a_float32_meets_the_number_that_it_was_made_from(form):
    assert matching(Range(low=4.7), form(RATINGS)) == [1, 2]
    assert matching(4.7, form(RATINGS)) == [1]


@pytest.mark.parametrize("number", [4.7, 4.8, float(RATINGS[1]), 1 / 3, 3.0000000000000004, 2049, 1e-7, -0.1])
@pytest.mark.parametrize("kinds", [[np.float32], [np.float16], [np.float64, np.float32, np.float16]])
def test_floats_of_any_widths_compare_as_in_numpy_2(number, kinds):
    middles = [kind(number) for kind in kinds] + [kinds[0](kinds[-1](number))]
    values = [np.nextafter(v, type(v)(towards)) for v in middles for towards in (-math.inf, v, math.inf)]
    signs = [np.sign(float(value) - float(type(value)(number))) for value in values]
    for condition, wanted in [
        (number, [0]),
        (Not(number), [-1, 1]),
        (Range(low=number), [0, 1]),
        (Range(low=number, closed="right"), [1]),
        (Range(high=number, closed="left"), [-1]),
        (Range(number, number), [0]),
        (Not(Range(number, number)), [-1, 1]),
    ]:
        assert matching(condition, values) == [at for at, sign in enumerate(signs) if sign in wanted], condition


def test_a_bound_too_large_for_a_narrow_float_is_not_infinite():
    for kind in np.float32, np.float16:
        assert matching(Range(high=1e300), np.array([1, math.inf], kind)) == [0]


@pytest.mark.parametrize("kinds", [(np.float32, float), (float, np.float32), (np.float16, np.float32)])
def test_answers_stay_exact_as_a_column_changes_its_width(kinds, any_blocks, tmp_path):
    rng, window, numbers = np.random.default_rng(5), CountWindow(30, 3), [0.1, 0.3, 0.7, 4.7, 4.8]
    engine, model = Engine(window), Model(window)
    conditions = [4.7, [0.1, 0.7, None], Not(0.3), Range(0.3, 4.7), Range(0.1, 4.8, "neither"), Not(Range(0.7, 4.7))]
    for i, where in enumerate({"v": condition} for condition in conditions):
        queries = Match(where), TopK(2, max="v", where=where), TopK(2, min="v", where=where), Skyline("w", where=where)
        for target in engine, model:
            target.subscribe_many({f"{i} {j}": query for j, query in enumerate(queries)})
    for turn in range(12):
        rows = [{"v": kinds[turn // 4 % 2](v), "w": int(rng.integers(9))} for v in rng.choice([*numbers, math.nan], 10)]
        assert described(engine.push(rows)) == model.push(rows)
        engine._check()
        if turn in (2, 6):
            engine.save(tmp_path / "saved")
            engine = Engine.load(tmp_path / "saved")


@pytest.mark.parametrize("wrap", [list, tuple, set, frozenset, np.array])
def test_a_list_meets_what_any_of_its_elements_does(wrap):
    tags = [wrap(["pool", "smoking"]), wrap(["pool", "pool"]), wrap([]), None, "smoking"]
    assert matching("pool", tags) == [0, 1]
    assert matching(["pool", "smoking"], tags) == [0, 1, 4]
    assert matching(Not("smoking"), tags) == [1, 2]
    assert matching(All("pool", "smoking"), tags) == [0]
    assert matching(All("pool", Not("smoking")), tags) == [1]
    assert matching(Not(All("pool", "smoking")), tags) == [1, 2, 4]
    assert matching([None, "smoking"], tags) == [0, 3, 4]
    sizes = [wrap([1, 9]), wrap([5]), wrap([]), None, 5]
    assert matching(Range(4, 6), sizes) == [1, 4]
    assert matching(Not(Range(4, 6)), sizes) == [0, 2]
    assert matching(All(Range(low=4), Range(high=6)), sizes) == [0, 1, 4]


def test_a_tuple_also_meets_a_listed_tuple():
    assert matching([(1, 2)], [(1, 2), (2, 1), [1, 2], [(1, 2), 3]]) == [0, 3]
    assert matching(Not([(1, 2)]), [(1, 2), (3, 4)]) == [1]


def test_a_list_is_present_whatever_it_holds():
    assert matching(None, [[], [None], [math.nan, 1], None, {}]) == [3]
    assert matching(Not(None), [[], [None], [math.nan, 1], None, {}]) == [0, 1, 2, 4]


def test_lists_within_lists_are_opened_and_mappings_are_not():
    endless = ["b"]
    endless.append(endless)
    rows = {"v": [[["a"], "b"], np.array([["a"], ["c"]]), {"a": "a"}, endless]}
    assert evaluate(Match({"v": "a"}), rows).tolist("_seq") == [0, 1]


def test_elements_compare_as_cells_do():
    assert matching(4.7, [RATINGS, RATINGS[:1], [4.7], [float(RATINGS[1])], [Decimal("4.7")]]) == [0, 2, 4]
    assert matching(Range(4.7, 4.7), [RATINGS, RATINGS[:1], [4.7], [float(RATINGS[1])], RATINGS[1]]) == [0, 2, 4]
    assert matching(3, [np.array([3], np.float16), [3.0], [True]]) == [0, 1]
    assert matching(Range(low=2**62 + 1), [[2**62], np.array([2**62 + 1]), ["x"]]) == [1]
    days = [np.array(["2026-01-02"], "M8[ns]"), ["2026-01-02T10:00"], [date(2026, 1, 1)]]
    assert matching(Range(low=date(2026, 1, 2)), days) == [0, 1]


@pytest.mark.parametrize("condition", ["t7", All("t7", "t71"), Not(["t0", "t64"]), Not(None), None])
def test_tags_that_share_a_bit_of_the_signature_are_told_apart(condition):
    tags = [[f"t{i}"] for i in range(90)] + [["t7", "t71"], None]
    assert matching(condition, tags) == [i for i, own in enumerate(tags) if meets(own, condition)]


def test_all_is_a_value_whose_order_does_not_matter():
    assert All("a", All("b", "a")) == All("b", "a") != All("a")
    assert repr(All("a", Not(1))) == "All('a', Not(condition=1))"
    with pytest.raises(QueryError, match=r"All\(\) has no condition"):
        All()
    with pytest.raises(QueryError, match=r"All\(\) has no condition"):
        query_from_dict({"type": "match", "where": {"v": {"all": []}}})
    with pytest.raises(QueryError, match="is not a value"):
        Match({"v": [All(1)]})
    with pytest.raises(LimitError, match="at most 1,000"):
        All(*range(1001))
