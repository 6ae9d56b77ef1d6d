from fractions import Fraction

import numpy as np
import pytest

from thsub_engine._core.cluster.dominating_queries import DominatingQueries

INF = np.inf
EXTREMES = [0, 5e-324, 1e-200, 1, 3, 1e200, 1.7e308]

# Each gives n rows of d weights, and n thresholds.
SHAPES = {
    "uniform": lambda rng, n, d: (rng.random((n, d)), rng.uniform(0.8, 1, n)),
    "front": lambda rng, n, d: (rng.dirichlet(np.ones(d), n), rng.uniform(0.99, 1, n)),
    "ties": lambda rng, n, d: (rng.integers(0, 4, (n, d)) * 1.0, rng.integers(1, 5, n) * 1.0),
    "everything": lambda rng, n, d: (rng.random((n, d)), rng.choice([-INF, -1, 0, 1], n, p=[0.01] * 3 + [0.97])),
    "extreme": lambda rng, n, d: (rng.choice(EXTREMES, (n, d)), rng.choice([*EXTREMES[1:], INF], n)),
}


def reaches(query, point):
    total = 0.0
    for weight, value in zip(query[0], point, strict=True):
        total += weight * value if weight else 0
    return total >= query[1]


def truly_covers(a, b):
    if a[1] <= 0 or b[1] <= 0:
        return a[1] <= 0
    if INF in (a[1], b[1]):
        return a[1] <= b[1] and all(x >= y for x, y in zip(a[0], b[0], strict=True))
    return all(Fraction(x) * Fraction(b[1]) >= Fraction(y) * Fraction(a[1]) for x, y in zip(a[0], b[0], strict=True))


@pytest.mark.parametrize("columns", [1, 2, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_reports_add_up_and_every_cover_is_true(shape, columns):
    rng, kernel, held, bound = np.random.default_rng(3), DominatingQueries(columns), {}, set()
    for step in range(90):
        names = rng.choice(150, 100 if step == 30 else rng.integers(1, 12), replace=False).tolist()
        if step % 3:
            names = [name for name in dict.fromkeys([*sorted(bound)[:2], *names]) if name in held]
        weights, thresholds = SHAPES[shape](rng, len(names), columns)
        if step % 3 == 0:
            promoted, demoted = kernel.put(names, weights, thresholds)
            held.update(zip(names, zip(weights.tolist(), thresholds.tolist(), strict=True), strict=True))
        elif step % 3 == 1:
            promoted, demoted = kernel.put(names, [held[name][0] for name in names], thresholds)
            held.update({name: (held[name][0], level) for name, level in zip(names, thresholds.tolist(), strict=True)})
        else:
            promoted, demoted = kernel.remove(names)
            held = {name: query for name, query in held.items() if name not in names}
        assert bound >= set(demoted)
        assert bound.isdisjoint(promoted)
        bound = (bound - set(demoted)) | set(promoted)
        assert {kernel.cover_of(name) for name in held} == bound
        if step % 4 == 0:
            assert all(truly_covers(held[kernel.cover_of(name)], query) for name, query in held.items())


@pytest.mark.parametrize("shape", ["uniform", "front"])
def test_the_dominating_queries_are_the_skyline_of_the_intercepts(shape):
    weights, thresholds = SHAPES[shape](np.random.default_rng(4), 700, 3)
    intercepts, kernel = thresholds[:, None] / weights, DominatingQueries(3)
    promoted, demoted = kernel.put(range(700), weights, thresholds)
    assert sorted(promoted) == np.flatnonzero(~(intercepts[:, None] < intercepts).all(axis=2).any(axis=0)).tolist()
    assert demoted == []


def test_no_rounded_score_escapes_a_cover():
    """Multiples of one query have nearly one threshold line, and their scores round differently on it."""
    rng, covered = np.random.default_rng(5), 0
    for _ in range(300):
        weights, point, kernel = rng.random(4), rng.random(4).tolist(), DominatingQueries(4)
        rows = (weights * rng.uniform(1, 9, (12, 1))).tolist()
        levels = [sum((w * x for w, x in zip(row, point, strict=True)), np.float64(0)) for row in rows]
        levels = [level * (1 + 2e-16 * rng.integers(0, 20)) if i else level for i, level in enumerate(levels)]
        dominating, _ = kernel.put(range(12), rows, levels)
        assert any(reaches((rows[name], levels[name]), point) for name in dominating)
        covered += 12 - len(dominating)
    assert covered > 300


def test_of_equal_queries_the_one_that_dominates_stays():
    kernel = DominatingQueries(2)
    assert kernel.put("ab", [[1, 0], [1, 0]], [2, 2]) == (["a"], [])
    assert kernel.put("ba", [[1, 0], [1, 0]], [3, 3]) == ([], [])
    assert kernel.remove("a") == (["b"], ["a"])


def test_a_query_with_too_few_rows_covers_all_until_it_has_them():
    kernel = DominatingQueries(2)
    kernel.put("xy", [[1, 0], [0, 1]], [5, 5])
    assert kernel.put("z", [[1, 0]], [-INF]) == (["z"], ["x", "y"])
    assert kernel.put("z", [[1, 0]], [6]) == (["x", "y"], ["z"])
    assert kernel.cover_of("z") == "x"
    assert [kernel.is_covered(row, 6) for row in np.array([[0, 1.1], [0, 1.3], [0.1, 1]])] == [True, False, False]


def test_weights_of_the_wrong_shape_change_nothing():
    kernel = DominatingQueries(2)
    kernel.put("a", [[1, 1]], [2])
    with pytest.raises(ValueError, match="shape"):
        kernel.put("a", [[1, 1, 1]], [1])
    assert [kernel.is_covered(np.ones(2), threshold) for threshold in (2, 1.9)] == [True, False]
