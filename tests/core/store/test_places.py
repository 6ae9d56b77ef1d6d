"""Distances against independent formulas, and the coordinates that are refused."""

import math
from decimal import Decimal
from random import Random

import numpy as np
import pytest

from thsub_engine import Distance, Engine, GeoDistance, InputError, Match, QueryError, Range, Skyline, TopK, evaluate

RADIUS, METRE = 6371.0088, math.degrees(0.001 / 6371.0088)
MICROMETRE = 1e-9  # in kilometres
ORIGINS = [(59.91, 10.75), (0, 0), (90, 0), (-90, 77), (89.999999, -120), (-16.5, 180), (0, -179.9999999), (45, 725)]
NEAR = GeoDistance(59.91, 10.75)


def measured(distance, places):
    rows = [dict(zip(distance.columns, place, strict=True)) for place in places]
    answer = evaluate(TopK(len(rows), {distance: 1}), rows)
    return [score for _, score in sorted(zip(answer.tolist("_seq"), answer.tolist("_score"), strict=True))]


def vincenty(one, other):
    """The arctangent form of the great-circle distance, which is well conditioned everywhere."""
    north, other_north, east = map(math.radians, (one[0], other[0], other[1] - one[1]))
    sine, cosine, other_sine, other_cosine = (f(x) for x in (north, other_north) for f in (math.sin, math.cos))
    across = math.hypot(other_cosine * math.sin(east), cosine * other_sine - sine * other_cosine * math.cos(east))
    return RADIUS * math.atan2(across, sine * other_sine + cosine * other_cosine * math.cos(east))


@pytest.mark.parametrize("origin", ORIGINS, ids=str)
def test_geo_distances_agree_with_another_formula_beside_a_place_and_opposite_it(origin):
    rng, places = Random(0), list(ORIGINS)
    for north, east in origin, (-origin[0], origin[1] + 180):
        for spread in METRE / 1000, METRE, 1000 * METRE, 1, 90:
            moved = ((north + rng.uniform(-spread, spread), east + rng.uniform(-spread, spread)) for _ in range(30))
            places += [(max(-90, min(90, latitude)), longitude) for latitude, longitude in moved]
    wanted = [vincenty(origin, place) for place in places]
    assert measured(GeoDistance(*origin), places) == pytest.approx(wanted, rel=0, abs=MICROMETRE)


@pytest.mark.parametrize(
    ("origin", "place", "km"),
    [
        ((59.91, 10.75), (59.91 + METRE, 10.75), 0.001),
        ((0, 180 - METRE / 2), (0, METRE / 2 - 180), 0.001),
        ((90 - METRE / 2, 30), (90 - METRE / 2, -150), 0.001),
        ((90, 0), (0, 123), RADIUS * math.pi / 2),
        ((90, 0), (-90, 0), RADIUS * math.pi),
    ],
)
def test_known_distances(origin, place, km):
    assert measured(GeoDistance(*origin), [place]) == pytest.approx([km], rel=0, abs=MICROMETRE)


def test_a_place_with_several_spellings_is_one_place():
    assert measured(GeoDistance(90, 10), [(90, -170), (90, 0.3)]) == [0, 0]
    assert measured(GeoDistance(-16, 180), [(-16, -180), (-16, 540)]) == [0, 0]


@pytest.mark.parametrize("size", [1e-300, 1e-160, 1, 1e160, 1e300])
def test_euclidean_distances_neither_overflow_nor_underflow(size):
    origin, *places = (np.random.default_rng(0).normal(size=(50, 3)) * size).tolist()
    wanted = [math.dist(origin, place) for place in places]
    assert measured(Distance(dict(zip("xyz", origin, strict=True))), places) == pytest.approx(wanted, rel=1e-15, abs=0)


def test_a_coordinate_may_be_any_number_and_a_missing_one_makes_the_distance_missing():
    assert measured(NEAR, [(60, 11), (Decimal(60), np.float32(11))]) == measured(NEAR, [(60.0, 11.0)]) * 2
    rows = [{"lat": 60, "lon": 11}, {"lat": None, "lon": 11}, {"lat": 60, "lon": math.nan}, {"lon": 11}]
    assert evaluate(TopK(9, min=NEAR), rows).tolist("_seq") == [0]
    assert evaluate(Match({NEAR: None}), rows).tolist("_seq") == [1, 2, 3]


@pytest.mark.parametrize(
    "query", [TopK(1, min=NEAR), TopK(1, min="id", order_by=NEAR), Skyline(["id", NEAR]), Match({NEAR: Range(high=5)})]
)
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("lat", 90.0001, "-90 to 90"),
        ("lat", -91, "-90 to 90"),
        ("lat", "59.9", "not a number"),
        ("lon", [10.7], "not a number"),
        ("lon", math.inf, "finite"),
    ],
)
def test_a_bad_coordinate_is_refused_and_changes_nothing(query, column, value, words):
    engine, good = Engine(), {"id": 1, "lat": 59.9, "lon": 10.7}
    engine.push([good])
    engine.subscribe("q", query)
    with pytest.raises(InputError, match=f"'q'.*{words}|{words}.*'q'") as caught:
        engine.push([good, good | {column: value}])
    assert (caught.value.row, caught.value.column, len(engine.rows())) == (1, column, 1)


@pytest.mark.parametrize("latitude", [91, "north"])
def test_a_held_row_with_a_bad_coordinate_refuses_the_subscription(latitude):
    engine = Engine()
    engine.push([{"lat": 1, "lon": 2}, {"lat": latitude, "lon": 2}])
    with pytest.raises((InputError, QueryError), match="'lat'"):
        engine.subscribe("q", TopK(1, min=NEAR))
    assert not engine.queries
    engine.push([{"lat": latitude, "lon": 2}])
