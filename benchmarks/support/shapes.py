"""Generated points, for the races and the benchmarks. Smaller is better."""

import numpy as np


def points(kind, n, d, seed):
    """`kind` names a shape, or is a function of (n, d, rng)."""
    rng = np.random.default_rng(seed)
    u, trend = rng.random((n, d)), np.arange(n)[:, None]
    match kind:
        case "independent":
            return u
        case "correlated":
            return rng.normal(0.5, 0.15, (n, 1)) + rng.normal(0, 0.04, (n, d))
        case "anti":
            return u - u.mean(1, keepdims=True) + rng.normal(0.5, 0.04, (n, 1))
        case "front":
            return u / np.linalg.norm(u, axis=1, keepdims=True)
        case "ties":
            return np.floor(u * 20)
        case "constant":
            return np.ones((n, d))
        case "drift":
            return u + 0.5 * np.sin(trend / 30_000 + np.arange(d))
        case "rising":
            return u + trend / 20
        case "falling":
            return u - trend / 20
        case "skewed":
            return rng.lognormal(0, 2, (n, d)) * (-1) ** np.arange(d)
        case "clustered":
            return rng.random((10, d))[rng.integers(0, 10, n)] + rng.normal(0, 0.02, (n, d))
        case "mixed units":
            return np.round(u * 5 * 30.0 ** (np.arange(d) % 4))
    return kind(n, d, rng)
