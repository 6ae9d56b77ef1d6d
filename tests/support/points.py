"""Awkward points, and dominance by its definition on whole arrays."""

import numpy as np

EXTREMES = [-np.inf, np.inf, 0.0, -0.0, 1.0, -1.0, 5e-324, -5e-324, 1.7e308, -1.7e308]
SHAPES = {
    "independent": lambda rng, u: u,
    "correlated": lambda rng, u: u / 10 + rng.random((len(u), 1)),
    "anti": lambda rng, u: u - u.mean(1, keepdims=True) + rng.normal(0, 0.05, (len(u), 1)),
    "front": lambda rng, u: u / u.sum(1, keepdims=True),
    "ties": lambda rng, u: np.floor(u * rng.integers(1, 9)),
    "copies": lambda rng, u: u[rng.integers(0, len(u) // 9 + 1, len(u))],
    "trend": lambda rng, u: u + np.arange(len(u))[:, None] * rng.normal(0, 0.05, u.shape[1]),
    "any size": lambda rng, u: np.exp(rng.normal(0, 40, u.shape)),
    "long left tail": lambda rng, u: -rng.lognormal(0, 3, u.shape),
    "long tails": lambda rng, u: rng.standard_cauchy(u.shape),
    "last bits": lambda rng, u: 1 + np.floor(u * 50) * 2.0**-52,
    "extremes": lambda rng, u: rng.choice(EXTREMES, u.shape),
}


def awkward(rng, shape, n, d):
    """Draw `n` points of a shape, sometimes with a constant column or a few NaNs or infinities."""
    points = SHAPES[shape](rng, rng.random((n, d)))
    if rng.random() < 0.2:
        points[:, rng.integers(d)] = rng.choice([0, 3, np.inf, -np.inf])
    if rng.random() < 0.2:
        points[rng.random((n, d)) < 0.1 / d] = rng.choice([np.nan, -np.nan, np.inf, -np.inf])
    return points


def beats(upper, lower):
    """Whether each row of `upper` dominates each row of `lower`."""
    no_worse, better = np.ones((len(upper), len(lower)), bool), np.zeros((len(upper), len(lower)), bool)
    for a, b in zip(upper.T, lower.T, strict=True):
        no_worse &= a[:, None] <= b
        better |= a[:, None] < b
    return no_worse & better
