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


def layers_by_definition(points):
    """Take away the skyline again and again."""
    layers, wins, left = np.full(len(points), -1), beats(points, points), ~np.isnan(points).any(1)
    dominators = wins.sum(0)
    while left.any():
        front = left & (dominators == 0)
        layers[front], left, dominators = layers.max() + 1, left & ~front, dominators - wins[front].sum(0)
    return layers


def representatives_by_definition(points, k):
    """Choose from the distinct skyline rows by comparing all of their distances each time."""
    first_rows = {}
    for row in np.flatnonzero(layers_by_definition(points) == 0):
        first_rows.setdefault(tuple(points[row]), row)
    rows, chosen = list(first_rows.values()), []
    columns = [_scaled(column) for column in points[rows].T]
    distances = np.full(len(rows), np.inf)
    while len(chosen) < min(k, len(rows)):
        chosen.append(distances.argmax() if chosen else sum(column**2 for column in columns).argmin())
        distances = np.minimum(distances, sum((column - column[chosen[-1]]) ** 2 for column in columns))
        distances[chosen[-1]] = -1
    return [rows[at] for at in chosen]


def _scaled(column):
    finite, scaled = np.isfinite(column), (column == np.inf) * 1.0
    values = column[finite]
    if len(set(values)) > 1:
        values = values / (2 if float(values.max()) - float(values.min()) == np.inf else 1)
        scaled[finite] = (values - values.min()) / np.ptp(values)
    return scaled
