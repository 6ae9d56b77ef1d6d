"""Checks the series of items' values, one value for each tick, and computes the statistics that the cost model uses."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.aggregators.descriptions import ByItem

Floats: TypeAlias = NDArray[np.float64]
Series: TypeAlias = Mapping[Any, ArrayLike]

# Far enough under the greatest float that no sum of changes overflows.
LARGEST_TERM = 1e280


def sumdiff(history: Series, weights: ByItem) -> float:
    """The sum of the absolute changes, from tick to tick, of the items' weighted sum."""
    return float(np.abs(np.diff(weighted_sum(stack(history, weights), weights))).sum())


def cancellation(history: Series, weights: ByItem) -> float:
    """The part of the items' sumdiffs that cancels in their sum: 0 if they move together, 1 if it is constant."""
    apart = sum(sumdiff(history, {item: weight}) for item, weight in weights.items())
    return max(0.0, 1 - sumdiff(history, weights) / apart) if apart else 0.0


def weighted_sum(values: Floats, weights: ByItem) -> Floats:
    """The weighted sum at each tick. Unlike a matrix product, it rounds the same however many ticks there are."""
    total = np.zeros(values.shape[1])
    for row, weight in zip(values, weights.values(), strict=True):
        total += weight * row
    return total


def stack(series: Series, weights: ByItem) -> Floats:
    """Check the series, and return an array with a row for each weighted item and a column for each tick."""
    rows = {item: _row(series, item, weight) for item, weight in weights.items()}
    if not rows:
        return np.empty((0, 0))
    first = next(iter(rows))
    for item, row in rows.items():
        if len(row) != len(rows[first]):
            raise InputError(
                f"item {short_repr(item)} has {len(row)} values but {short_repr(first)} has {len(rows[first])}; "
                "give every item one value for each tick",
                column=str(item),
            )
    return np.array(list(rows.values()))


def items_of(series: Series) -> list[Hashable]:
    if not hasattr(series, "keys"):
        raise InputError(f"expected a mapping from each item to its values, not {short_repr(series)}")
    return list(series.keys())


def _row(series: Series, item: Hashable, weight: float) -> Floats:
    if not hasattr(series, "keys") or item not in series:
        raise InputError(f"item {short_repr(item)} has no values; there are some for {short_repr(items_of(series))}")
    row = _numbers(series[item], item)
    is_bad = ~(np.abs(row) <= LARGEST_TERM / max(1.0, abs(weight)))
    if is_bad.any():
        tick = int(is_bad.argmax())
        raise InputError(
            f"item {short_repr(item)} is {row[tick]} at tick {tick}; values, weighted too, must be numbers within "
            f"±{LARGEST_TERM:g}, so fill a gap with the value before it",
            row=tick,
            column=str(item),
        )
    return row


def _numbers(values: ArrayLike, item: Hashable) -> Floats:
    refusal = f"item {short_repr(item)} needs an array with one number for each tick"
    try:
        given = np.asanyarray(values)
        if given.ndim == 1 and given.dtype.kind in "biufO":
            return np.asarray(np.ma.filled(given.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{refusal}: {error}", column=str(item)) from error
    raise InputError(f"{refusal}, not {short_repr(values)}", column=str(item))
