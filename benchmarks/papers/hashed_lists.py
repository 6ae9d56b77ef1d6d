"""The sweep of Lee, Lee and Ryu, 5,000 to 100,000 intervals of two widths: python -m benchmarks.papers.hashed_lists

The paper gives no range for the bounds; here it is a million. Its rivals are replaced by NCLS and superintervals.
"""

import numpy as np

from benchmarks.races.contests import searches

SPAN = 1_000_000


def main():
    rng = np.random.default_rng(1)
    for narrowest, widest in (0, 100), (300, 400):
        print(f"\nwidths {narrowest} to {widest}; nanoseconds for each search")
        print(f"{'intervals':>10}{'engine':>8}{'best peer':>11}")
        for count in 5_000, 10_000, 20_000, 40_000, 60_000, 80_000, 100_000:
            lows = rng.integers(0, SPAN, count)
            highs = lows + rng.integers(narrowest, widest + 1, count)
            ours, theirs = searches(lows, highs, rng.integers(0, SPAN, 50_000))
            print(f"{count:10,}{1e9 / ours:8.0f}{1e9 / theirs:11.0f}", flush=True)


if __name__ == "__main__":
    main()
