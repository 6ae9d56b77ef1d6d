import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thsub_engine import IntervalIndex
from thsub_engine._core.errors import InputError, LimitError

INF, HUGE = np.inf, sys.float_info.max
EDGES = np.array([-INF, -HUGE, -1e300, -1, -5e-324, -0.0, 0.0, 5e-324, 1e-300, 1, np.nextafter(1, 2), HUGE, INF])

# Each gives n values for step t of a run.
SHAPES = {
    "integers": lambda rng, n, t: rng.integers(0, 60, n).astype(float),
    "uniform": lambda rng, n, t: rng.uniform(-1, 1, n),
    "edges": lambda rng, n, t: rng.choice(EDGES, n),
    "any size": lambda rng, n, t: rng.choice([-1, 1], n) * 10.0 ** rng.uniform(-323, 308, n),
    "tiny": lambda rng, n, t: rng.integers(-40, 40, n) * 5e-324,
    "clustered": lambda rng, n, t: rng.choice([0, 1e3, 1e9], n) + rng.random(n) * 1e-6,
    "rising": lambda rng, n, t: t + 5 * rng.random(n),
    "falling": lambda rng, n, t: -t - rng.integers(0, 5, n).astype(float),
    "closing in": lambda rng, n, t: 0.8**t * (1 + rng.random(n)),
    "constant": lambda rng, n, t: np.full(n, 7.0),
}


def hits(index, values):
    positions, ids = index.stab(values)
    assert positions.dtype == ids.dtype == np.int64
    assert (np.diff(positions) >= 0).all()
    return sorted(zip(positions.tolist(), ids.tolist(), strict=True))


def brute_force(held, values):
    ids, (lows, highs) = np.array(list(held), int), np.array(list(held.values())).reshape(-1, 2).T
    positions, at = np.nonzero((lows <= values[:, None]) & (values[:, None] <= highs))
    return sorted(zip(positions.tolist(), ids[at].tolist(), strict=True))


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("shape", SHAPES)
def test_any_sequence_of_changes_agrees_with_brute_force(shape):
    rng, draw, index, held = np.random.default_rng(1), SHAPES[shape], IntervalIndex(), {}
    for step in range(240):
        spans = np.sort(draw(rng, 2 * rng.choice([1, 3, 8, 60], p=[0.4, 0.3, 0.27, 0.03]), step).reshape(-1, 2))
        spans[rng.random(len(spans)) < 0.1, 1] = INF
        spans[rng.random(len(spans)) < 0.1, 0] = -INF
        ids = index.add(*spans.T).tolist() if step % 2 else [index.add(*span) for span in spans.tolist()]
        held.update(zip(ids, spans.tolist(), strict=True))
        leaving = rng.permutation(list(held))[: {100: len(held), 200: len(held) * 9 // 10}.get(step, step % 5)]
        index.remove(leaving.tolist())
        for gone in leaving:
            del held[gone]
        index.check()
        values = np.concatenate([draw(rng, 4, step), draw(rng, 2, step // 2), spans[0], [np.nan]])
        if step % 20 == 0:
            with np.errstate(over="ignore"):
                values = np.concatenate([values, np.nextafter(values, INF), np.nextafter(values, -INF), EDGES])
        assert len(index) == len(held)
        assert hits(index, values if step % 3 else values.tolist()) == brute_force(held, values)


def test_bounds_are_closed_and_may_be_equal():
    index = IntervalIndex()
    index.add([2, 2, 6, np.nextafter(6, 7)], [6, np.nextafter(6, 5), 6, 9])
    assert hits(index, [6]) == [(0, 0), (0, 2)]


@pytest.mark.usefixtures("any_blocks")
def test_the_largest_float_and_infinity():
    index = IntervalIndex()
    index.add(np.arange(1, 301), HUGE)
    for low in range(1, 301):
        index.add(low, INF)
    index.add(-INF, INF)
    assert np.bincount(index.stab([120, HUGE, INF, -INF])[0]).tolist() == [241, 601, 301, 1]


def test_ids_count_from_zero_and_are_not_used_again():
    index = IntervalIndex()
    assert index.add(0, 1) == 0
    index.remove(0)
    assert index.add([], []).tolist() == []
    assert index.add([0, 0], [1, 2]).tolist() == [1, 2]
    assert index.add(np.float32(0), np.int8(1)) == 3
    index.remove([2, 2])
    assert hits(index, 1) == [(0, 1), (0, 3)]
    assert repr(index) == "<IntervalIndex of 2 intervals>"


@pytest.mark.parametrize(
    "values",
    [
        [9, None, 2],
        (9, np.nan, Fraction(5, 2)),
        [2**60, np.nan, Decimal("2.5")],
        iter([9, 9, 2]),
        range(8, 1, -3),
        np.array([9, 0, 9, 0, 2], ">i2")[::2],
        np.array([9, 9, 2], np.longdouble),
        np.ma.array([9, 2, 2], mask=[0, 1, 0]),
        pd.Series([2**60, None, 2], index=[5, 6, 7], dtype="Int64"),
        pl.Series([2**60, None, 2]),
        pa.array([2**60, None, 2]),
    ],
)
def test_values_come_in_any_sequence(values):
    index = IntervalIndex()
    index.add(1, 3)
    assert hits(index, values) == [(2, 0)]


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        (np.nan, 1, "low is missing or NaN"),
        ([0, 0], [1, None], "interval 1: high is missing"),
        (2, 1, r"low 2\.0 is above high 1\.0"),
        ([0, 1], [1, 2, 3], "low has 2 values and high has 3"),
        ([[0]], [[1]], "shape"),
        ([0, [1]], 5, "ragged"),
        ([0, "1"], 2, r"low\[1\] is '1', which is not a number"),
        (0, 1j, "not a number"),
        (np.array([0], "M8[ns]"), 1, "not a number"),
        (np.array([0], "m8[ns]"), 1, "not a number"),
        (0, 10**400, "cannot hold exactly"),
        (0, Decimal("0.1"), "cannot hold exactly"),
    ],
)
def test_bad_bounds_add_nothing(low, high, message):
    index = IntervalIndex()
    with pytest.raises(InputError, match=message):
        index.add(low, high)
    assert index.add(0, 0) == 0


@pytest.mark.parametrize(
    "wrap",
    [
        int,
        np.int64,
        lambda n: [0.5, n],
        lambda n: [None, np.int64(n)],
        lambda n: np.array([n], np.uint64),
        lambda n: pd.Series([None, n], dtype="Int64"),
        lambda n: pl.Series([None, n]),
        lambda n: pa.array([None, n]),
    ],
)
def test_large_integers_are_exact_or_refused(wrap):
    index = IntervalIndex()
    index.add(2**53, 2**53)
    assert len(hits(index, wrap(2**53))) == 1
    assert hits(index, wrap(2**53 + 2)) == []
    for call in index.stab, lambda value: index.add(0, value):
        with pytest.raises(InputError, match="9007199254740993"):
            call(wrap(2**53 + 1))


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([0, 1], "id 1 has been removed"),
        ([0, 3], "id 3 was never given out"),
        (np.array([0, -1]), "id -1 was never given out"),
        ([0, 2**70], "is not an id"),
        ([0, 2.0], "2.0 is not an id"),
        (np.array([True, False]), "is not an id"),
        ("0", "is not an id"),
        (None, "is not an id"),
    ],
)
def test_a_bad_id_removes_nothing(ids, message):
    index = IntervalIndex()
    index.add([0, 0, 0], 1)
    index.remove({1})
    with pytest.raises(InputError, match=message):
        index.remove(ids)
    assert hits(index, [0]) == [(0, 0), (0, 2)]


def test_intervals_given_to_the_constructor_are_not_silently_dropped():
    with pytest.raises(TypeError):
        IntervalIndex([(0, 1)])


def test_too_many_intervals_are_refused():
    index = IntervalIndex()
    with pytest.raises(LimitError, match="20,000,000"):
        index.add(np.broadcast_to(0.0, 20_000_001), 1)
    assert index.add(0, 1) == 0


@pytest.mark.parametrize("shape", ["uniform", "rising", "constant"])
def test_memory_is_flat_under_churn(shape):
    rng, index, sizes = np.random.default_rng(2), IntervalIndex(), []
    index.add(-INF, INF)
    for step in range(600):
        ids = index.add(*np.sort(SHAPES[shape](rng, 200, step).reshape(-1, 2)).T)
        if step >= 10:
            index.remove(ids - 1000)
        sizes.append(index.nbytes)
    assert max(sizes[300:]) < 1.25 * max(sizes[:100])


def test_identical_intervals_take_one_entry_each():
    index = IntervalIndex()
    for _ in range(100_000):
        index.add(1, 2)
    index.remove(np.arange(0, 100_000, 2))
    index.check()
    assert index.nbytes < 150 * 100_000
    assert np.bincount(index.stab([np.nextafter(1, 0), np.nextafter(2, 3), 2])[0]).tolist() == [0, 0, 50_000]


def test_threads_share_an_index():
    index = IntervalIndex()

    def work(start):
        for low in range(start, start + 300):
            ids = index.add(np.full(3, low), low + 0.5)
            assert sorted(index.stab(np.array([low]))[1]) == ids.tolist()
            index.remove(ids[1:])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 4000, 1000)))
    index.check()
    assert len(index) == 1200


@pytest.mark.parametrize("kind", [np.float32, np.float16])
@pytest.mark.parametrize("form", [np.array, list, pd.Series, np.ma.array])
def test_narrow_floats_meet_bounds_rounded_to_their_type(kind, form, any_blocks):
    rng, index, held = np.random.default_rng(4), IntervalIndex(), {}
    for count in 1, 200, 5, 1:
        spans = np.sort(rng.integers(0, 60, (count, 2))) / 10
        held.update(zip(index.add(*spans.T).tolist(), spans.astype(kind).tolist(), strict=True))
        values = (rng.integers(0, 60, 80) / 10).astype(kind)
        assert hits(index, form(values)) == brute_force(held, values.astype(float))
        for gone in list(held)[::2]:
            index.remove(gone)
            del held[gone]
    assert index.add(4.7, 4.7) in index.stab(kind(4.7))[1]
