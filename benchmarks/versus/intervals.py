"""`IntervalIndex` against NCLS, superintervals and a dict of buckets: python -m benchmarks.versus.intervals

Bounds are integers, which is all that the peers take. Every race first checks that the answers agree.
"""

import numpy as np

from benchmarks.races.contests import churn, searches

SPAN = 10_000_000

# Each gives n positions on the line, and n widths.
SHAPES = {
    "uniform": lambda rng, n: (rng.integers(0, SPAN, n), rng.integers(0, 3000, n)),
    "points": lambda rng, n: (rng.integers(0, SPAN // 500, n), np.zeros(n, int)),
    "skewed": lambda rng, n: (rng.lognormal(13, 1.5, n).clip(0, 2e9).astype(int), rng.integers(0, 500, n)),
    "clustered": lambda rng, n: (
        rng.integers(1, 20, n) * SPAN + rng.normal(0, 3000, n).astype(int),
        rng.integers(0, 100, n),
    ),
    "mixed widths": lambda rng, n: (rng.integers(0, SPAN, n), (10 ** rng.uniform(0, 5, n)).astype(int)),
    "drifting": lambda rng, n: (np.arange(n) * 100 + rng.integers(0, 1000, n), rng.integers(0, 3000, n)),
}


def main():
    rng = np.random.default_rng(7)
    print(f"{'ns for each':14}{'search':>8}{'best peer':>11}{'':7}{'churn':>8}{'buckets':>9}")
    for name, draw in SHAPES.items():
        lows, widths = draw(rng, 60_000)
        values = rng.choice(lows, 100_000) + rng.integers(0, 50, 100_000)
        races = (
            searches(lows, lows + widths, values),
            churn(lows, lows + widths, lows[30_000:], max(1, int(widths.mean()))),
        )
        figures = (f"{1e9 / ours:8.0f}{1e9 / theirs:10.0f}{ours / theirs:6.1f}x" for ours, theirs in races)
        print(f"{name:14}", *figures, flush=True)


if __name__ == "__main__":
    main()
