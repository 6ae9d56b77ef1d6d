"""Turns what a caller gives `IntervalIndex` into contiguous arrays, exactly or not at all."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import InputError, short_repr

_SURELY_EXACT = 2.0**53  # float64 holds every integer under this size


def as_bounds(low: object, high: object) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return two new arrays of one shape. A single number goes with each of an array's."""
    lows, highs = as_values(low, "low")[0], as_values(high, "high")[0]
    if lows.ndim and highs.ndim and len(lows) != len(highs):
        raise InputError(f"low has {len(lows):,} values and high has {len(highs):,}; give one of each for an interval")
    lows, highs = (np.array(bounds) for bounds in np.broadcast_arrays(lows, highs))
    for row in np.flatnonzero(~(lows <= highs))[:1].tolist():
        first, last = lows.item(row), highs.item(row)
        if first > last:
            raise InputError(f"interval {row}: low {first!r} is above high {last!r}; swap them", row, "low")
        name, open_end = ("low", "-inf") if math.isnan(first) else ("high", "inf")
        raise InputError(f"interval {row}: {name} is missing or NaN; use {open_end} for no bound", row, name)
    return lows, highs


def as_values(given: object, name: str = "values") -> tuple[NDArray[np.float64], int]:
    """Return a number or a sequence of them as float64, with NaN for what is missing, and the floats' own width."""
    array = _as_array(given, name)
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        numbers = np.asarray(array, np.float64, order="C")
        # NumPy may have rounded a list's integers already, to fit them beside its floats.
        if array.dtype.kind != "f" or isinstance(given, list | tuple):
            source = given if isinstance(given, list | tuple) else array.reshape(-1)
            for row in np.flatnonzero(np.abs(numbers) >= _SURELY_EXACT).tolist():
                _exact(source[row], name, row)
        return np.require(numbers, requirements="A"), 8 * array.itemsize if array.dtype.kind == "f" else 64
    items = given if isinstance(given, list | tuple) else array.flat
    return np.array([_exact(item, name, row) for row, item in enumerate(items)], np.float64).reshape(array.shape), 64


def as_ids(given: object) -> NDArray[np.int64]:
    array = _as_array(given, "ids")
    if array.dtype.kind != "i":
        for row, item in enumerate(given if isinstance(given, list | tuple) else array.flat):
            if isinstance(item, bool | np.timedelta64) or not isinstance(item, Integral) or not 0 <= int(item) < 2**63:
                raise InputError(
                    f"{short_repr(item)} is not an id; give the whole numbers that add() returned", row, "ids"
                )
    return np.array(array, np.int64)


def _as_array(given: object, name: str) -> NDArray[Any]:
    if isinstance(given, np.ma.MaskedArray):
        given = given.filled(np.nan) if given.dtype.kind == "f" else given.tolist()
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | list | tuple):
        given = _column_or_items(given)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is ragged; give a number or a flat sequence of numbers", column=name) from error
    if array.ndim > 1:
        raise InputError(f"{name} has shape {array.shape}; give a number or a flat sequence of numbers", column=name)
    return array


def _column_or_items(given: Iterable[object]) -> NDArray[Any]:
    """Return a data frame's column as its array, unless that may have rounded its integers to make room for NaN."""
    if hasattr(given, "__array__"):
        array = np.asarray(given)
        if array is given or array.ndim != 1 or array.dtype != float or not (np.abs(array) >= _SURELY_EXACT).any():
            return array
        items = [item.as_py() if hasattr(item, "as_py") else item for item in given]
        return np.array([None if gap else item for item, gap in zip(items, np.isnan(array), strict=True)], object)
    return np.fromiter(given, object)


def _exact(item: object, name: str, row: int) -> float:
    if isinstance(item, np.integer | np.bool_) and not isinstance(item, np.timedelta64):
        item = int(item)  # NumPy would compare it with a float as a float
    if item is None:
        return math.nan
    if isinstance(item, np.timedelta64) or not isinstance(item, Real | Decimal):
        raise InputError(f"{name}[{row}] is {short_repr(item)}, which is not a number; convert it to one", row, name)
    try:
        number = float(item)
    except (OverflowError, ValueError):
        number = math.inf
    if math.isnan(number) or number == item:
        return number
    advice = "subtract an origin, use a coarser unit, or round it with float()"
    raise InputError(f"{name}[{row}] is {short_repr(item)}, which float64 cannot hold exactly; {advice}", row, name)
