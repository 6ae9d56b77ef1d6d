"""Distances as values: their checks and their JSON forms."""

import json
import math
import pickle

import pytest

from thsub_engine import (
    Desc,
    Distance,
    GeoDistance,
    Leaderboard,
    LimitError,
    Match,
    QueryError,
    Range,
    Skyband,
    TopK,
    TopKDominating,
    query_from_dict,
)

NEAR, FLAT = GeoDistance(59.91, 10.75, lat="north"), Distance({"y": 2, "x": 1.5})


@pytest.mark.parametrize(
    "query",
    [
        TopK(3, {"price": -1, NEAR: -20, FLAT: 1}, where={NEAR: Range(high=5), "tags": "pool"}),
        Leaderboard(3, order_by=[Desc(FLAT), NEAR]),
        Skyband(2, min=["price", NEAR], max=FLAT),
        TopKDominating(2, min=NEAR),
        Match({FLAT: None}),
    ],
    ids=lambda query: type(query).__name__,
)
def test_a_query_survives_json_pickle_and_repr(query):
    assert query_from_dict(json.loads(json.dumps(query.to_dict()))) == query
    assert pickle.loads(pickle.dumps(query)) == query
    assert eval(repr(query)) == query


def test_equal_distances_are_one_key():
    assert len({FLAT, Distance({"x": 1.5, "y": 2.0}), GeoDistance(0, 0), GeoDistance(-0.0, 0)}) == 2
    assert GeoDistance(1, 2) != Distance({"lat": 1, "lon": 2})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: GeoDistance(90.5, 10), "latitude is 90.5; give -90 to 90"),
        (lambda: GeoDistance("59.9", 10), "latitude is '59.9'; give a finite number"),
        (lambda: GeoDistance(59, math.nan), "longitude is nan"),
        (lambda: GeoDistance(59, 10, lat="lon"), "both name 'lon'"),
        (lambda: Distance({"x": "1"}), "'x' is '1'; give a finite number"),
        (lambda: Distance({"x": 10**400}), "give a finite number"),
        (lambda: Distance({}), "give a mapping"),
        (lambda: Distance((1, 2)), "give a mapping"),
        (lambda: Distance({1: 2}), "not a column name"),
        (lambda: Distance({"_score": 2}), "only the output has"),
        (lambda: Match({NEAR: "near"}), "a distance is a number"),
        (lambda: TopK(1, max="x", per=NEAR), "per"),
    ],
)
def test_a_malformed_distance_is_refused(make, words):
    with pytest.raises(QueryError, match=words):
        make()


def test_a_distance_has_at_most_64_columns():
    with pytest.raises(LimitError, match="65 columns"):
        Distance({f"x{i}": 0 for i in range(65)})
