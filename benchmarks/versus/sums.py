"""Bounded sums against a SciPy sparse product for each batch: python -m benchmarks.versus.sums

10,000 sums of 20 keys each, over 5,000 keys whose prices walk at random, in batches of 100 updates. Both sides give
the sums that have left their bound, with their new values, and must agree. Exits 1 if a case is under the target.
"""

import sys
import time

import numpy as np

from thsub_engine import BoundedSum, Engine

SUMS, TERMS, KEYS, BATCH = 10_000, 20, 5000, 100
TARGET = 2
# An update moves a sum by about 0.3.
BOUNDS = (0.5, 2.0, 5.0)


def workload(batches, seed=7):
    """Each sum's keys and weights, the first prices, and the batches."""
    rng = np.random.default_rng(seed)
    named = np.array([rng.choice(KEYS, TERMS, replace=False) for _ in range(SUMS)])
    weights = rng.uniform(-5, 5, (SUMS, TERMS))
    first = rng.uniform(10, 500, KEYS)
    prices, updates = first.copy(), []
    for _ in range(batches):
        keys = rng.choice(KEYS, BATCH, replace=False)
        prices[keys] += rng.normal(0, 0.1, BATCH)
        updates.append({"id": keys, "price": prices[keys]})
    return named, weights, first, updates


def loaded_engine(named, weights, first, within):
    engine = Engine(key="id")
    engine.push({"id": np.arange(KEYS), "price": first})
    terms = (dict(zip(*pair, strict=True)) for pair in zip(named.tolist(), weights.tolist(), strict=True))
    engine.subscribe_many({str(n): BoundedSum(own, of="price", within=within) for n, own in enumerate(terms)})
    return engine


def run_engine(named, weights, first, updates, within):
    engine = loaded_engine(named, weights, first, within)
    start = time.perf_counter()
    tables = [engine.push(batch).table for batch in updates]
    seconds = time.perf_counter() - start
    return seconds, np.concatenate([table["value"][table["_op"] > 0] for table in tables if len(table)])


def run_scipy(named, weights, first, updates, within):
    from scipy.sparse import csr_array

    starts = np.arange(0, named.size + 1, TERMS, dtype=np.int32)
    matrix = csr_array((weights.flatten(), named.astype(np.int32).ravel(), starts), shape=(SUMS, KEYS))
    matrix.sort_indices()
    prices, announced = first.copy(), []
    reported = matrix @ prices
    start = time.perf_counter()
    for batch in updates:
        prices[batch["id"]] = batch["price"]
        sums = matrix @ prices
        moved = np.flatnonzero(np.abs(sums - reported) > within)
        reported[moved] = values = sums[moved]
        announced.append(values)
    return time.perf_counter() - start, np.concatenate(announced)


def main(batches=1000, repeats=5):
    work, ratios = workload(batches), []
    for within in BOUNDS:
        runs = [(run_engine(*work, within), run_scipy(*work, within)) for _ in range(repeats)]
        (ours, values), (theirs, expected) = (min(side, key=lambda run: run[0]) for side in zip(*runs, strict=True))
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-8)
        ratios.append(theirs / ours)
        print(
            f"within {within:3}: {len(values) / batches:5.0f} announcements a batch; SciPy "
            f"{theirs / batches * 1e6:5.0f} us, engine {ours / batches * 1e6:5.0f} us, {ratios[-1]:.1f}x"
        )
    sys.exit(min(ratios) < TARGET)


if __name__ == "__main__":
    main()
