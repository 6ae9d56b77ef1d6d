"""Answers over rows that are all at hand, without an engine: `evaluate` for a query, and functions for points."""

from collections.abc import Collection, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine import ingest
from thsub_engine._core import scan
from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.pareto import arrays
from thsub_engine._core.store.store import check_names
from thsub_engine._core.table.paths import sources_of, with_paths
from thsub_engine._core.table.table import Table
from thsub_engine.facade import EngineSettings, check_query
from thsub_engine.ingest.points import PointsLike, as_points, named_columns
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.schema_checker import check_fit, fault
from thsub_engine.queries.distances import BaseDistance
from thsub_engine.queries.kinds import BoundedSum, Match, Query, TopK, checked_k

if TYPE_CHECKING:
    from thsub_engine.ingest.frames import DataFrameReader

Maximize: TypeAlias = bool | np.bool_ | Sequence[bool] | NDArray[np.bool_] | Collection[str]


def evaluate(query: Query, rows: Any) -> Table:
    """Return a query's answer over rows in any form that `Engine.push` takes. `_seq` is the row's position."""
    check_query(None, query, key=())
    source = ingest.source_of(rows)
    check_names(source.columns)
    deciding = _deciding_columns(query, source)
    if isinstance(query, Match) and query.over is None and query.span is None:
        positions = _matching_positions(query, deciding)
        return source.take(positions).beside(Table.from_columns({"_seq": positions}))
    answer = _answer(query, deciding)
    if isinstance(query, BoundedSum) or query.over or (deciding.columns == source.columns and len(answer)):
        return answer
    extra = answer.select([name for name in answer.columns if name not in deciding.columns])
    return source.take(answer["_seq"]).beside(extra)


def distances_of(rows: Table, distance: BaseDistance) -> NDArray[np.float64]:
    """Return each row's distance as queries compute it, or NaN where a coordinate is missing."""
    values, rows = np.full(len(rows), np.nan), with_paths(rows, distance.columns)
    if len(rows) and set(distance.columns) <= set(rows.columns):
        scored = evaluate(TopK(len(rows), max=distance), rows.select(distance.columns))
        values[scored["_seq"]] = scored["_score"]
    return values


def _deciding_columns(query: Query, source: "Table | DataFrameReader") -> Table:
    """Read only the columns and paths that decide the answer. If one is absent, the error needs them all."""
    named, present = query.stream_columns, set(source.columns)
    fields = [] if isinstance(source, Table) else [name for name in named if source.open_field(name)]
    sources = (own for name in named if name not in fields for own in sources_of(name) if own in present)
    needed = dict.fromkeys([*fields, *sources])
    if needed and set(named) <= set((rows := with_paths(source.select([*needed]), named)).columns):
        return rows.select(named).rebased()
    return with_paths(source.select(source.columns), named).rebased()


def _matching_positions(query: Match, rows: Table) -> NDArray[np.int64]:
    """Test the rows without storing them, which is 9 times as fast on a million."""
    pipeline = EngineSettings().new_pipeline()
    scan.note_families(pipeline, rows)
    if problem := fault(None, query, pipeline.store.families, len(rows) > 0):
        raise QueryError(problem)
    planner = Planner(pipeline)
    planner.subscribe({"query": query}, quietly=True)
    return scan.matching_positions(pipeline, rows)


def _answer(query: Query, rows: Table) -> Table:
    pipeline = EngineSettings().new_pipeline()
    pipeline.push(rows)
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
        maximize: Whether larger is better: one flag, one for each column, or the names of a frame's columns in
            which it is.
        method: `"bnl"` (block nested loops) and `"sfs"` (sort-filter-skyline) are the textbook algorithms, whose time
            is rows times skyline. `"auto"` gives the same answer, and is much faster.

    >>> skyline([[1, 9], [3, 3], [4, 4]]).tolist()
    [True, True, False]
    """
    if not isinstance(method, str) or method not in ("auto", "bnl", "sfs"):
        raise QueryError(f"method must be 'auto', 'bnl' or 'sfs', not {short_repr(method)}")
    values, maximized = read_points(points, maximize)
    if method == "auto":
        return arrays.skyband_mask(values, 1, maximized)
    return arrays.classic_mask(values, method == "sfs", maximized)


def skyband(points: PointsLike, k: SupportsIndex, maximize: Maximize = False) -> NDArray[np.bool_]:
    """Return a mask of the rows that fewer than `k` rows dominate. The other arguments are those of `skyline`.

    >>> skyband([[1, 1], [2, 2], [3, 3]], 2).tolist()
    [True, True, False]
    """
    values, maximized = read_points(points, maximize)
    return arrays.skyband_mask(values, checked_k(k, "skyband"), maximized)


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
    values, maximized = read_points(points, maximize)
    return arrays.top_dominating(values, checked_k(k, "top_k_dominating"), maximized)


def skyline_layers(points: PointsLike, maximize: Maximize = False) -> NDArray[np.int64]:
    """Return each row's layer: 0 for the skyline, 1 for the skyline of the rest, and so on.

    Equal rows share a layer, and a row with a missing value gets -1. The arguments are those of `skyline`.

    >>> skyline_layers([[1, 9], [3, 3], [4, 4], [None, 0]]).tolist()
    [0, 0, 1, -1]
    """
    return arrays.layers(*read_points(points, maximize))


def representatives(points: PointsLike, k: SupportsIndex, maximize: Maximize = False) -> NDArray[np.int64]:
    """Return the positions of up to `k` distinct skyline rows, spread over the front.

    With the front's columns scaled to 0-1, the first is the row nearest the ideal point, and each later one is the row
    farthest from those chosen. The lower position wins a tie. The other arguments are those of `skyline`.

    >>> representatives([[0, 10], [1, 9], [4, 3], [10, 0], [5, 5]], 3).tolist()
    [2, 0, 3]
    """
    values, maximized = read_points(points, maximize)
    return arrays.representatives(values, checked_k(k, "representatives"), maximized)


def read_points(points: PointsLike, maximize: object) -> tuple[NDArray[np.float64], int]:
    """Return the points as the kernels take them, and a bit for each column in which larger is better."""
    if maximize is False:
        return as_points(points), 0
    columns = named_columns(points)
    values = as_points(points if columns is None else columns)
    rows, width = values.shape
    given = maximize.tolist() if hasattr(maximize, "tolist") else maximize
    if _is_flag(given):
        return values, (1 << width) - 1 if given else 0
    names = [given] if isinstance(given, str) else given
    if columns is not None and isinstance(names, list | tuple | Set) and all(isinstance(name, str) for name in names):
        if unknown := set(names).difference(columns):
            raise QueryError(f"maximize names {short_repr(min(unknown))}, but the columns are {short_repr([*columns])}")
        given = [name in names for name in columns]
    if isinstance(given, list | tuple) and all(map(_is_flag, given)) and (len(given) == width or not rows):
        return values, sum(1 << column for column, flag in enumerate(given[:width]) if flag)
    raise QueryError(
        f"maximize must be True, False, a list of {width} of those (one for each column) or, for a frame, "
        f"a list of column names, not {short_repr(maximize)}"
    )


def _is_flag(value: object) -> bool:
    return isinstance(value, int | np.integer | np.bool_) and value in (0, 1)
