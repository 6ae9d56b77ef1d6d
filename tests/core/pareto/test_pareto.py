"""Every path through the dominance kernels, against the definition."""

import numpy as np
import pytest

from tests.support.points import SHAPES, awkward, beats, layers_by_definition, representatives_by_definition
from thsub_engine._core.pareto import arrays
from thsub_engine._core.util import threads, tuning

LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda points: points[::-1, ::-1].copy()[::-1, ::-1],
    lambda points: np.repeat(points, 2, axis=1)[:, ::2],
]


@pytest.fixture(autouse=True)
def _restore_settings():
    yield
    tuning.shrink(False)
    threads.set_thread_count(None)


def check_all_kernels(rng, shape, n, d):
    points, k = awkward(rng, shape, n, d), int(rng.choice([1, 2, 3, 7, 40, 300]))
    flags = rng.random(d) < rng.choice([0, 0.5])
    maximized = sum(1 << int(j) for j in np.flatnonzero(flags))
    given = LAYOUTS[rng.integers(len(LAYOUTS))](np.where(flags, -points, points))
    complete, wins = ~np.isnan(points).any(1), beats(points, points)
    dominators, scores = wins.sum(0), wins.sum(1)

    for size in 1, k:
        assert np.array_equal(arrays.skyband_mask(given, size, maximized), complete & (dominators < size))
    for presorted in False, True:
        assert np.array_equal(arrays.classic_mask(given, presorted, maximized), complete & (dominators == 0))

    best = np.argsort(-scores, kind="stable")
    best = best[complete[best]][:k]
    assert np.array_equal(arrays.top_dominating(given, k, maximized), (best, scores[best]))

    assert np.array_equal(arrays.layers(given, maximized), layers_by_definition(points))
    assert arrays.representatives(given, k, maximized).tolist() == representatives_by_definition(points, k)

    start, stop = sorted(rng.integers(0, n + 1, 2))
    probes, others = given[:stop], given[start:]
    assert np.array_equal(arrays.count_dominated(probes, others, maximized), wins[:stop, start:].sum(1))
    assert np.array_equal(arrays.count_dominators(probes, others, k, maximized), wins[start:, :stop].sum(0).clip(max=k))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("workers", "rounds"), [(1, 100), (3, 8)])
def test_tiny_blocks_agree_with_the_definition(shape, workers, rounds):
    rng = np.random.default_rng([workers, list(SHAPES).index(shape)])
    tuning.shrink(True)
    threads.set_thread_count(workers)
    for _ in range(rounds):
        n = rng.integers(rng.choice([12, 100, 400]))
        check_all_kernels(rng, shape, n, rng.choice([1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 15, 33, 64]))


@pytest.mark.parametrize("shape", SHAPES)
def test_real_blocks_agree_with_the_definition(shape):
    rng = np.random.default_rng(list(SHAPES).index(shape))
    for n, d in [(64, 3), (65, 7), (513, 4), (700, 20), (2048, 5), (2300, 2), (2500, 3), (2600, 6)]:
        check_all_kernels(rng, shape, n, d)


@pytest.mark.parametrize("shape", ["independent", "anti", "front", "ties", "long tails"])
@pytest.mark.parametrize(("n", "d", "k"), [(300_000, 3, 1), (100_000, 2, 4), (70_000, 4, 3), (30_000, 7, 1)])
def test_large_bands_hold_on_a_sample_at_any_thread_count(shape, n, d, k):
    rng = np.random.default_rng(n)
    points, masks = SHAPES[shape](rng, rng.random((n, d))), []
    for workers in 1, 2, 5:
        threads.set_thread_count(workers)
        masks.append(arrays.skyband_mask(points, k, 0))
    assert all(np.array_equal(mask, masks[0]) for mask in masks)
    sample = np.r_[rng.choice(np.flatnonzero(masks[0]), 25), rng.integers(0, n, 25)]
    assert np.array_equal(beats(-points[sample], -points).sum(1) < k, masks[0][sample])


@pytest.mark.parametrize("shape", ["independent", "correlated", "anti", "ties"])
@pytest.mark.parametrize(("n", "d"), [(100_000, 2), (70_000, 3), (30_000, 4), (20_000, 6), (10_000, 13)])
def test_a_large_inputs_layers_follow_from_their_dominators(shape, n, d):
    rng = np.random.default_rng(n)
    points, sample = SHAPES[shape](rng, rng.random((n, d))), rng.integers(0, n, 60)
    layers = arrays.layers(points, 0)
    assert np.array_equal((beats(-points[sample], -points) * (layers + 1)).max(1), layers[sample])


@pytest.mark.parametrize("d", [2, 3])
def test_large_top_k_is_the_best_of_the_band(d):
    points = np.random.default_rng(d).random((60_000, d))
    band = np.flatnonzero(arrays.skyband_mask(points, 5, 0))
    scores = beats(points[band], points).sum(1)
    best = np.argsort(-scores, kind="stable")[:5]
    assert np.array_equal(arrays.top_dominating(points, 5, 0), (band[best], scores[best]))


@pytest.mark.parametrize("d", [2, 3, 4])
def test_the_two_zeros_are_equal(any_blocks, d):
    rng = np.random.default_rng(d)
    points = rng.choice([0.0, -0.0], (3000, d))
    points[rng.random(3000) < 0.5, 0] = 1
    for k in 1, 3:
        assert np.array_equal(arrays.skyband_mask(points, k, 0), points[:, 0] == 0)


def test_a_sum_that_rounds_to_a_tie_hides_no_dominator():
    points = np.array([[1e300, 2.0], [1e300, 1.0], [np.inf, -np.inf], [1e308, -np.inf]])
    assert arrays.skyband_mask(points, 1, 0).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    "points", [None, [[1.0]], np.ones(3), np.ones((2, 2), "f4"), np.ones((2, 65)), np.ones((2, 0))]
)
def test_the_kernels_refuse_what_they_cannot_read(points):
    with pytest.raises(TypeError, match="float64"):
        arrays.skyband_mask(points, 1, 0)


def test_counts_need_equal_widths():
    with pytest.raises(ValueError, match="2 columns, and the points 3"):
        arrays.count_dominated(np.ones((1, 2)), np.ones((1, 3)))
