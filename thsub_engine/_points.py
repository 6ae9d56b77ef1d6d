"""Whatever a caller gives as points becomes a float64 array with the same values, and NaN where one is missing."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thsub_engine._core.errors import InputError, LimitError, brief
from thsub_engine._core.limits import MAX_RANKED_COLUMNS, MAX_ROWS
from thsub_engine._core.pareto.arrays import is_ready

PointsLike: TypeAlias = ArrayLike | Sequence[Sequence[float | None]] | Mapping[str, ArrayLike]

EXACT = 2**53  # float64 holds every integer of a smaller size


def as_points(points: object) -> NDArray[np.float64]:
    """An `(n, d)` array that the kernels take. A float64 array is not copied."""
    if is_ready(points):
        return points
    columns = _named_columns(points)
    return _from_rows(points) if columns is None else _from_columns(columns)


def _named_columns(points: Any) -> Mapping[Any, Any] | None:
    """A table is taken column by column: one array of mixed columns would round large integers unseen."""
    if isinstance(points, np.ndarray):
        return {name: points[name] for name in points.dtype.names} if points.dtype.names else None
    if isinstance(points, Mapping):
        return points
    if not hasattr(points, "columns"):
        return None
    import narwhals as nw

    try:
        frame = nw.from_native(points, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError("two columns of the points have the same name; rename one") from error
    if not isinstance(frame, nw.DataFrame):
        return None
    # Through NumPy, integers with nulls among them would become floats.
    return {
        column.name: column.to_numpy() if column.dtype.is_float() or not column.null_count() else column.to_list()
        for column in frame.iter_columns()
    }


def _from_columns(columns: Mapping[Any, Any]) -> NDArray[np.float64]:
    _check_size(0, len(columns))
    arrays = {name: _as_array(column) for name, column in columns.items()}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) > 1 or len(next(iter(shapes))) != 1:
        found = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"each column must hold one number for each row, but their shapes are {brief(found)}")
    _check_size(shapes.pop()[0], len(arrays))
    return np.array([_as_floats(array[:, None], [name])[:, 0] for name, array in arrays.items()]).T


def _from_rows(points: object) -> NDArray[np.float64]:
    array = _as_array(points)
    if array.shape in ((0,), (0, 0)):
        return np.empty((0, 1))
    if array.ndim != 2:
        given = f"an array of shape {array.shape}" if array.ndim else brief(points)
        advice = "; for a single column, use np.reshape(points, (-1, 1))" if array.ndim == 1 else ""
        raise InputError(f"points must be n rows of d numbers, not {given}{advice}")
    _check_size(*array.shape)
    return _as_floats(array, range(array.shape[1]))


def _check_size(rows: int, width: int) -> None:
    if not width:
        raise InputError("the points have no columns; give at least one")
    if width > MAX_RANKED_COLUMNS:
        raise LimitError(f"the points have {width:,} columns, and the limit is {MAX_RANKED_COLUMNS}; a point is a row")
    if rows > MAX_ROWS:
        raise LimitError(f"there are {rows:,} points, and the limit is {MAX_ROWS:,}")


def _as_array(values: object) -> NDArray[Any]:
    """As objects, if NumPy's choice of one type for all may have changed a value."""
    if isinstance(values, np.ndarray):
        return values if np.ma.isMaskedArray(values) else np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("every point must have the same number of values, each of them a number") from error
    if array.dtype.kind in "SUc" or (array.dtype.kind == "f" and (np.abs(array[np.isfinite(array)]) >= EXACT).any()):
        return np.asarray(values, dtype=object)
    return array


def _as_floats(array: NDArray[Any], names: Sequence[Any]) -> NDArray[np.float64]:
    if np.ma.isMaskedArray(array):
        missing = np.ma.getmaskarray(array)
        plain = np.where(missing, np.zeros((), array.dtype), np.asarray(array))
        return np.where(missing, np.nan, _as_floats(plain, names))
    if array.dtype.kind not in "biuf":
        rows = array.tolist() if array.dtype.kind == "O" else array
        numbers = [_as_float(value, i, names[j]) for i, row in enumerate(rows) for j, value in enumerate(row)]
        return np.array(numbers, np.float64).reshape(array.shape)
    with np.errstate(over="ignore"):
        floats = np.require(array, np.float64, "A")
    for i, j in _maybe_changed(array, floats):
        _as_float(array[i, j], int(i), names[j])
    return floats


def _maybe_changed(array: NDArray[Any], floats: NDArray[np.float64]) -> NDArray[np.intp]:
    """The row and column of each value that its float64 may differ from."""
    if array.dtype.kind == "f" and array.itemsize > 8:
        return np.argwhere((array != floats) & ~np.isnan(floats))
    if array.dtype.kind == "f" or not array.size or -EXACT <= int(array.min()) <= int(array.max()) <= EXACT:
        return np.empty((0, 2), np.intp)
    with np.errstate(invalid="ignore"):
        return np.argwhere((floats.astype(array.dtype) != array) | (floats >= np.iinfo(array.dtype).max))


def _as_float(value: Any, row: int, column: Any) -> float:
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float):
        return value
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return math.nan
    problem = "which is not a number; convert the column to numbers, or leave it out"
    if isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64):
        problem = "which float64 cannot hold exactly; subtract an offset, or convert the column to float64 yourself"
        try:
            number = float(value)
        except (OverflowError, ValueError):
            pass
        else:
            if number == value or number != number or not isinstance(value, int | np.longdouble):
                return number
    raise InputError(f"row {row}, column {brief(column)} of the points is {brief(value)}, {problem}", row, str(column))
