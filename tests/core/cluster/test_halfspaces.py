"""Scores and the bound on unsent rows, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.optimize import linprog

from thsub_engine._core.cluster.halfspaces import UnsentRegion, best_scores, beyond, scores


@pytest.mark.parametrize("seed", range(60))
def test_a_ceiling_is_the_linear_programs_optimum_and_never_under_it(seed):
    rng = np.random.default_rng(seed)
    width, count, scale = (1, 2, 3, 8, 20)[seed % 5], (0, 4, 40, 300)[seed % 4], 10.0 ** rng.integers(-6, 7)
    normals, levels = rng.normal(size=(count, width)), rng.uniform(0.2, 1, count)
    queries = rng.normal(size=(3, width))
    if seed % 3 == 0:  # many constraints meet at a vertex, and some weights are zero
        normals, levels, queries = normals.round(), levels.round() + 1, queries.round()
    region = UnsentRegion(normals, scale * levels, np.full(width, -scale), np.full(width, scale))
    for weights in queries:
        optimum = -linprog(-weights, normals, levels, bounds=(-1, 1)).fun
        assert optimum < region.ceiling(weights) / scale == pytest.approx(optimum, abs=1e-9)
        tight = region.tight(weights)
        assert -linprog(-weights, normals[tight], levels[tight], bounds=(-1, 1)).fun == pytest.approx(optimum)


def test_an_empty_region_has_a_ceiling_under_the_whole_box():
    region = UnsentRegion(np.array([[1.0, 0.0], [-1.0, 0.0]]), np.array([0.3, -0.6]), np.zeros(2), np.ones(2))
    assert region.ceiling(np.array([1.0, 1.0])) < 0


def test_sums_agree_with_numpy():
    rng = np.random.default_rng(0)
    points, weights, levels = rng.random((200, 3)), rng.random((4, 3)), np.array([1.2, 1.0, 0.9, 1.4])
    sums = np.array([sum(points[:, j] * row[j] for j in range(3)) for row in weights])
    assert scores(points, weights[0]).tolist() == sums[0].tolist()
    assert best_scores(points, weights).tolist() == sums.max(axis=1).tolist()
    assert beyond(points, weights, levels).tolist() == (levels <= sums.T).any(axis=1).tolist()
    for call in lambda: scores(points, levels), lambda: beyond(points, weights, levels[:2]):
        with pytest.raises(ValueError, match="each"):
            call()
