"""Answers over rows that are all at hand, without an engine: `evaluate` for a query, and functions for points."""

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine import ingest
from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.pareto import arrays
from thsub_engine._core.store.store import check_names
from thsub_engine._core.table.table import Table
from thsub_engine.facade import EngineSettings, check_query
from thsub_engine.ingest.points import PointsLike, as_points
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.schema_checker import check_fit
from thsub_engine.queries.kinds import BoundedSum, Query, checked_k

Maximize: TypeAlias = bool | np.bool_ | Sequence[bool] | NDArray[np.bool_]


def evaluate(query: Query, rows: Any) -> Table:
    """Return a query's answer over rows in any form that `Engine.push` takes. `_seq` is the row's position."""
    check_query(None, query, key=())
    source = ingest.source_of(rows)
    check_names(source.columns)
    named = query.named
    # Only the columns that decide the answer go through the core. If one is absent, the error needs them all.
    deciding = named if named and set(named) <= set(source.columns) else source.columns
    answer = _answer(query, source.select(deciding))
    if isinstance(query, BoundedSum) or (deciding == source.columns and len(answer)):
        return answer
    extra = answer.select([name for name in answer.columns if name not in deciding])
    return source.take(answer["_seq"]).beside(extra)


def _answer(query: Query, rows: Table) -> Table:
    pipeline = EngineSettings().new_pipeline()
    pipeline.push(rows.rebased())
    check_fit(None, query, pipeline.store, len(rows) > 0)
    planner = Planner(pipeline)
    planner.subscribe({"query": query}, quietly=not isinstance(query, BoundedSum))  # a sum's value is the one announced
    return planner.result("query")


def skyline(
    points: PointsLike, maximize: Maximize = False, method: Literal["auto", "bnl", "sfs"] = "auto"
) -> NDArray[np.bool_]:
    """Return a mask of the rows that no row dominates: the Pareto front.

    A row dominates another if it is no worse in every column and better in one, so equal rows all stay. A row with a
    missing value takes no part, and is False.

    Args:
        points: An `(n, d)` array, a list of rows or a data frame, of numbers in 1 to 64 columns. It is not changed.
        maximize: Whether larger is better: one flag, or one for each column.
        method: `"bnl"` (block nested loops) and `"sfs"` (sort-filter-skyline) are the textbook algorithms, whose time
            is rows times skyline. `"auto"` gives the same answer, and is much faster.

    >>> skyline([[1, 9], [3, 3], [4, 4]]).tolist()
    [True, True, False]
    """
    if not isinstance(method, str) or method not in ("auto", "bnl", "sfs"):
        raise QueryError(f"method must be 'auto', 'bnl' or 'sfs', not {short_repr(method)}")
    values = as_points(points)
    if method == "auto":
        return arrays.skyband_mask(values, 1, _maximized(maximize, values))
    return arrays.classic_mask(values, method == "sfs", _maximized(maximize, values))


def skyband(points: PointsLike, k: SupportsIndex, maximize: Maximize = False) -> NDArray[np.bool_]:
    """Return a mask of the rows that fewer than `k` rows dominate. The other arguments are those of `skyline`.

    >>> skyband([[1, 1], [2, 2], [3, 3]], 2).tolist()
    [True, True, False]
    """
    k, values = checked_k(k, "skyband"), as_points(points)
    return arrays.skyband_mask(values, k, _maximized(maximize, values))


def top_k_dominating(
    points: PointsLike, k: SupportsIndex, maximize: Maximize = False
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the positions of the `k` rows that dominate the most rows, best first, and how many each dominates.

    Of equal scores the lower position comes first. With fewer than `k` complete rows, all of those are returned. The
    other arguments are those of `skyline`.

    >>> positions, scores = top_k_dominating([[3, 3], [1, 1], [2, 2]], 2)
    >>> positions.tolist(), scores.tolist()
    ([1, 2], [2, 1])
    """
    k, values = checked_k(k, "top_k_dominating"), as_points(points)
    return arrays.top_dominating(values, k, _maximized(maximize, values))


def _maximized(maximize: object, values: NDArray[np.float64]) -> int:
    """A bit for each column in which larger is better."""
    if maximize is False:
        return 0
    rows, width = values.shape
    flags = maximize.tolist() if isinstance(maximize, np.ndarray | np.generic) else maximize
    if _is_flag(flags):
        return (1 << width) - 1 if flags else 0
    if isinstance(flags, list | tuple) and all(map(_is_flag, flags)) and (len(flags) == width or not rows):
        return sum(1 << column for column, flag in enumerate(flags[:width]) if flag)
    raise QueryError(
        f"maximize must be True, False or a list of {width} of those, one for each column, not {short_repr(maximize)}"
    )


def _is_flag(value: object) -> bool:
    return isinstance(value, int | np.integer | np.bool_) and value in (0, 1)
