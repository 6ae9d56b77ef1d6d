"""Queries with distances, through `Engine`, against the brute-force model and the operator's own invariants."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from benchmarks.versus.nearby import Market
from tests.support.inputs import MEDIUM, SMALL
from tests.support.machine import play
from tests.support.model import listed
from tests.support.places import PlacedInputs
from thsub_engine import Distance, Engine, GeoDistance, Leaderboard, Range, Skyband, Skyline, TopK, evaluate


@pytest.mark.parametrize(("scale", "streams"), [(SMALL, 15), (MEDIUM, 1)], ids=["small", "medium"])
def test_seeded_streams(scale, streams):
    for seed in range(streams):
        assert play(Random(seed), replace(scale, calls=40), PlacedInputs)["calls"] == 40


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("per", [None, "kind"])
def test_many_searches_while_listings_are_repriced_moved_and_deleted(per):
    market, engine = Market(1500, towns=2), Engine(key="id")
    queries = market.searches(150, km=12, per=per) | market.nearest(30, per=per) | market.skylines(10, per=per)
    engine.push(market.listings())
    engine.subscribe_many(queries)
    for size in 1, 300, 7, 1200:
        engine.push(market.repriced(size))
        engine.push(market.moved(size), delete=market.repriced(size // 2)["id"])
        engine._check()
        queries |= (replaced := market.nearest(3, per=per))
        engine.subscribe_many(replaced)
    for name in list(queries)[::19]:
        assert engine.result(name).tolist("id") == evaluate(queries[name], engine.rows()).tolist("id")


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("centre", [0, 1, 1e7, -1e17, 1e30])
@pytest.mark.parametrize("spread", [1e-300, 1e-22, 1e-7, 1, 1e19, 1e200])
def test_float32_margins_lose_no_row_at_any_scale(centre, spread):
    """A leaderboard, which has no index and no margin, is the reference. Radii pass exactly through rows."""
    rng, engine = Random(0), Engine(key="id")

    def place():
        return {axis: centre + spread * rng.uniform(-1, 1) for axis in "xy"}

    def row():
        price = rng.choice([centre + spread * rng.random()] * 9 + [math.inf, -1e300, None])
        return {"id": rng.randrange(80), "price": price, **place()}

    rows = [row() for _ in range(200)]
    for i in range(16):
        near = Distance(place())
        radius = evaluate(TopK(1, max=near), [rng.choice(rows)]).tolist("_score")[0]
        weights = {"price": rng.choice([-1, 1, 1e-30, -1e60]), near: rng.choice([-1, -1, 1, -1e-25, -1e25])}
        arguments = {
            "weights": weights if i % 4 else {near: -1},
            "where": {near: Range(high=radius)} if i % 3 else None,
        }
        engine.subscribe_many({f"top {i}": TopK(2, **arguments), f"board {i}": Leaderboard(2, **arguments)})
        engine.subscribe(f"band {i}", Skyband(1 + i % 2, min=["price", near], where=arguments["where"]))
    for start in range(0, len(rows), 20):
        engine.push(rows[start : start + 20])
        engine._check()
        assert all(listed(engine.result(f"top {i}")) == listed(engine.result(f"board {i}")) for i in range(16))


def test_a_wide_skyline_is_handed_to_an_ordinary_operator():
    """Price falls with distance, so that every row is in the answer."""
    engine, ids = Engine(key="id"), np.arange(600)
    engine.subscribe("q", Skyline(["price", GeoDistance(0, 0)]))
    for part in np.split(ids, 20):
        engine.push({"id": part, "lat": part / 100, "lon": 0 * part, "price": -part})
    (delta,) = engine.push([{"id": 0, "lat": 0, "lon": 0, "price": -299}])
    engine._check()
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == (list(range(300)), [0])


def test_searches_tell_tags_apart_when_there_are_more_than_a_signature_has_bits():
    """Early rows keep only their signatures, and later ones their codes too."""
    engine, near, rng = Engine(key="id"), Distance({"x": 0}), Random(0)
    engine.subscribe("first", TopK(500, min=near, where={"tags": "tag 0"}))
    for tags in 10, 200, 10:
        drawn = ([f"tag {rng.randrange(tags)}" for _ in range(4)] for _ in range(100))
        engine.push({"id": rng.randrange(150), "x": rng.random(), "tags": own} for own in drawn)
        engine.subscribe_many({f"tag {i}": TopK(500, min=near, where={"tags": f"tag {i}"}) for i in range(tags)})
        engine._check()
        rows = list(engine.rows())
        for tag in list(engine.queries)[1:]:
            assert set(engine.result(tag).tolist("id")) == {row["id"] for row in rows if tag in row["tags"]}
