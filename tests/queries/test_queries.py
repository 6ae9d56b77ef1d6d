"""Queries as values, and their JSON form."""

import contextlib
import json
import math
import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import strategies
from thsub_engine import (
    BoundedSum,
    Engine,
    LimitError,
    Match,
    Not,
    QueryError,
    Range,
    Skyband,
    Skyline,
    TopK,
    TopKDominating,
    query_from_dict,
)

NANO = np.datetime64("2026-01-01T00:00:00.000000001")
UNUSUAL = [
    Match({"v": [date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC), NANO, timedelta(1), b"\0", (1, ("a", 2))]}),
    Match({"v": Not([Decimal("1.5"), UUID(int=7), None, -math.inf])}),
    Match({"a": Range(NANO, "2027-01-01"), "b": Range(high=timedelta(hours=1)), "c": Range(np.int64(1), Decimal(2))}),
    BoundedSum({("a", 1): 2, ("b", 2): -1}, of="price", within=math.inf, where={"ok": True}),
    BoundedSum({"a": 1}, of="price", within=1),
    BoundedSum(None, of="price", within=0),
]


def assert_is_a_value(query):
    for twin in (
        query_from_dict(json.loads(json.dumps(query.to_dict(), allow_nan=False))),
        pickle.loads(pickle.dumps(query)),
    ):
        assert twin == query
        assert hash(twin) == hash(query)
    with pytest.raises(AttributeError):
        query.per = ()
    with pytest.raises(TypeError):
        query.where["x"] = 1


@given(strategies.queries)
def test_a_query_is_a_value_with_a_json_form(query):
    assert_is_a_value(query)


@pytest.mark.parametrize("query", UNUSUAL)
def test_values_that_json_lacks_have_a_form_too(query):
    assert_is_a_value(query)


def test_a_query_copies_its_arguments_and_reads_well():
    weights, cities = {"b": 1, "a": -2, "c": 0}, ["Oslo"]
    query = TopK(3, weights, where={"city": cities})
    weights["a"], cities[0] = 5, "Rome"
    assert repr(query) == "TopK(k=3, weights={'a': -2.0, 'b': 1.0}, where={'city': frozenset({'Oslo'})})"
    assert TopK(1, min="loss") == TopK(1, {"loss": -1})
    assert Skyline(min="a") != Skyband(1, min="a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TopK(0, max="x"), "k=0"),
        (lambda: TopK(1.5, max="x"), "k=1.5"),
        (lambda: Skyband(True, min="x"), "k=True"),
        (lambda: TopK(1), "no column"),
        (lambda: TopK(1, {"x": 0}), "no column"),
        (lambda: Skyline(), "no column"),
        (lambda: TopK(1, {"x": math.nan}), "finite"),
        (lambda: TopK(1, {"x": "1"}), "finite"),
        (lambda: TopK(1, {"x": 10**400}), "finite"),
        (lambda: TopK(1, "x"), "mapping"),
        (lambda: TopK(1, {"x": 1}, max="y"), "not both"),
        (lambda: TopKDominating(1, min=["x"], max=["x"]), "both min and max"),
        (lambda: Skyline(min=[1]), "column name"),
        (lambda: Range(2, 1), "above"),
        (lambda: Range(2**53 + 1, float(2**53)), "above"),
        (lambda: Range(math.nan), "bound"),
        (lambda: Range("a", "b"), "bound"),
        (lambda: Range(1, datetime(2026, 1, 1)), "mix"),
        (lambda: Range(1, 2, "open"), "closed="),
        (lambda: Not(Not(1)), "itself"),
        (lambda: Match("x > 1"), "mapping"),
        (lambda: Match({"x": [Range(1, 2)]}), "not a value"),
        (lambda: Match({"x": {"gt": 1}}), "not a value"),
        (lambda: Match({"x": math.isnan}), "not a value"),
        (lambda: BoundedSum({"a": 1}, of="v", within=-1), "within"),
        (lambda: BoundedSum({}, of="v", within=1), "at least one key"),
        (lambda: query_from_dict({"type": "skylin"}), "did you mean 'skyline'"),
        (lambda: query_from_dict({"type": "top_k", "k": 1, "wieghts": {}}), "did you mean 'weights'"),
    ],
)
def test_a_malformed_query_is_refused_when_it_is_made(make, message):
    with pytest.raises(QueryError, match=message):
        make()


@pytest.mark.parametrize("columns", [{"max": ["pts", "gd"]}, {"min": ["pts", "gd"]}, {"max": "pts", "min": "gd"}])
def test_top_k_refuses_several_columns_in_min_and_max(columns):
    for make in lambda: TopK(2, **columns), lambda: query_from_dict({"type": "top_k", "k": 2, **columns}):
        with pytest.raises(QueryError, match=r"names one column, not 2.*weights=\{'gd': -?1, 'pts': -?1\}"):
            make()
    assert TopK(2, max=["pts"]) == TopK(2, {"pts": 1})


def test_limits():
    assert len(Skyline(min=[f"c{i}" for i in range(64)]).ranked) == 64
    with pytest.raises(LimitError, match="64"):
        Skyline(min=[f"c{i}" for i in range(65)])
    with pytest.raises(LimitError, match="1,000,000,000"):
        TopK(10**9 + 1, max="x")


WORDS = st.sampled_from(
    [
        "x",
        "y",
        "low",
        "high",
        "closed",
        "not",
        "both",
        "float",
        "inf",
        "tuple",
        "datetime",
        "datetime64",
        "decimal",
        "uuid",
        "bytes",
        "nanoseconds",
        "2026-01-01",
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=500)
@given(strategies.queries | st.sampled_from(UNUSUAL), st.data())
def test_any_dictionary_is_a_query_or_a_clear_error(query, data):
    form = query.to_dict()
    field = data.draw(st.sampled_from([*form, "where", "where"]))
    form[field] = data.draw(JUNK | st.dictionaries(WORDS, JUNK, max_size=1))
    try:
        changed = query_from_dict(form)
    except (QueryError, LimitError):
        return
    assert_is_a_value(changed)
    with contextlib.suppress(QueryError):
        Engine(key="id").subscribe("q", changed)
