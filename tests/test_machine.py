"""Both laws, under random calls."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import soak
from tests.support.inputs import LARGE, MEDIUM, SMALL
from tests.support.machine import play
from tests.support.nested import NestedInputs
from thsub_engine import Engine


@settings(max_examples=60)
@given(st.randoms(), st.integers(7, 25))
def test_short_streams_that_hypothesis_can_shrink(random, calls):
    play(random, replace(SMALL, calls=calls))


@pytest.mark.parametrize(
    ("scale", "streams"), [(SMALL, 100), (MEDIUM, 5), (replace(LARGE, calls=30), 3)], ids=["small", "medium", "large"]
)
def test_seeded_streams(scale, streams):
    for seed in range(soak.SEEDS, soak.SEEDS + streams):
        assert play(Random(seed), scale)["calls"] == scale.calls


@pytest.mark.parametrize("seed", range(12))
def test_streams_with_lists_and_paths(seed):
    assert play(Random(seed), replace(SMALL, calls=50), NestedInputs)["calls"] == 50


def test_the_soak_makes_a_million_calls():
    assert sum(soak.SCALES[seed % len(soak.SCALES)].calls for seed in range(soak.SEEDS)) >= 1_000_000


def test_the_soak_finds_a_planted_fault_and_names_its_seed(monkeypatch):
    push = Engine.push
    monkeypatch.setattr(Engine, "push", lambda engine, rows, delete=None: push(engine, rows))
    with pytest.raises(AssertionError, match=r"to see it again: python -m tests\.soak \d+ \d+"):
        list(map(soak.play_seed, range(10, 30)))
