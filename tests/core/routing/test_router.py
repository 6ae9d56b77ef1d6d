"""Each row reaches the queries whose conditions it meets."""

import math
import sys

import pytest

from thsub_engine import Engine, Match, Range


def hits(conditions, row):
    engine = Engine()
    engine.subscribe_many({str(i): Match(where) for i, where in enumerate(conditions)})
    return [int(delta.query) for delta in engine.push_one(row)]


def test_open_and_closed_ends(any_blocks):
    ranges = [Range(2, 6), Range(2, 6, "left"), Range(6, 6), Range(6, 9, "right")] * 3
    assert hits([{"x": bounds} for bounds in ranges], {"x": 6}) == [0, 2, 4, 6, 8, 10]


def test_huge_and_unbounded_ranges():
    ranges = [Range(i, high) for high in (sys.float_info.max, math.inf) for i in range(1, 301)]
    assert len(hits([{"x": bounds} for bounds in [*ranges, Range(-math.inf, math.inf)]], {"x": 120})) == 241


@pytest.mark.parametrize("wide", ["a", "z"])
def test_a_query_is_indexed_on_its_selective_condition(wide):
    engine = Engine()
    engine.subscribe_many({str(i): Match({wide: Range(0, 100), "y": Range(i, i + 0.5)}) for i in range(10_000)})
    assert [delta.query for delta in engine.push_one({wide: 50, "y": 42.25})] == ["42"]
    assert engine._pipeline.router.candidates < 10
