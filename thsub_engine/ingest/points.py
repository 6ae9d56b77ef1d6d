"""Converts the points of a one-shot function to a float64 array: the values by which an engine would rank them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thsub_engine import ingest
from thsub_engine._core.errors import InputError, LimitError, short_repr
from thsub_engine._core.limits import MAX_RANKED_COLUMNS, MAX_ROWS
from thsub_engine._core.pareto.arrays import is_ready
from thsub_engine._core.store.rank_values import rank_values

PointsLike: TypeAlias = ArrayLike | Sequence[Sequence[float | None]] | Mapping[str, ArrayLike]

EXACT = 2**53  # float64 holds every integer up to this size


def as_points(points: Any) -> NDArray[np.float64]:
    """Return an `(n, d)` array for the kernels, with NaN where a value is missing. A float64 array is not copied."""
    if is_ready(points):
        return points
    if (columns := named_columns(points)) is not None:
        return _from_columns(columns)
    return _from_rows(points if np.ma.isMaskedArray(points) else _as_array(points))


def named_columns(points: Any) -> Mapping[Any, Any] | None:
    """Return the columns of a mapping, a structured array or a data frame, and None for other points."""
    if isinstance(points, np.ndarray):
        return {name: points[name] for name in points.dtype.names} if points.dtype.names else None
    if isinstance(points, Mapping):
        return points
    if hasattr(points, "columns"):
        from thsub_engine.ingest.frames import DataFrameReader

        return DataFrameReader(points).arrays()
    return None


def _as_array(points: object) -> NDArray[Any]:
    """Convert to an array. A list stays objects, since NumPy would silently round a large integer among floats."""
    try:
        return np.asarray(points, None if hasattr(points, "__array__") else object)
    except ValueError as error:
        raise InputError("points must be n rows of d numbers, and these rows differ in shape") from error


def _from_rows(array: NDArray[Any]) -> NDArray[np.float64]:
    if array.shape in ((0,), (0, 0)):
        return np.empty((0, 1))
    if array.ndim != 2:
        given = f"an array of shape {array.shape}" if array.ndim else short_repr(array.item())
        advice = "; give all rows the same length, and a single column as shape (n, 1)" if array.ndim == 1 else ""
        raise InputError(f"points must be n rows of d numbers, not {given}{advice}")
    _check_size(*array.shape)
    if _converts_exactly(array):
        return np.require(array, np.float64, ["A"])
    return _from_columns(dict(enumerate(array.T)))


def _converts_exactly(array: NDArray[Any]) -> bool:
    if np.ma.isMaskedArray(array) or array.dtype.kind not in "biuf" or array.itemsize > 8:
        return False
    return array.dtype.kind == "f" or -EXACT <= int(array.min(initial=0)) <= int(array.max(initial=0)) <= EXACT


def _check_size(rows: int, width: int) -> None:
    if not width:
        raise InputError("the points have no columns; give at least one")
    if width > MAX_RANKED_COLUMNS:
        raise LimitError(f"the points have {width:,} columns, and the limit is {MAX_RANKED_COLUMNS}; a point is a row")
    if rows > MAX_ROWS:
        raise LimitError(f"there are {rows:,} points, and the limit is {MAX_ROWS:,}")


def _from_columns(columns: Mapping[Any, Any]) -> NDArray[np.float64]:
    _check_size(0, len(columns))
    tables = [(str(name), ingest.read({str(name): values}, borrow=True)) for name, values in columns.items()]
    lengths = {name: len(table) for name, table in tables}
    if len({len(table) for _, table in tables}) > 1:
        raise InputError(f"each column must hold one number for each row, but their lengths are {short_repr(lengths)}")
    return np.array([rank_values(table, name) for name, table in tables]).T
