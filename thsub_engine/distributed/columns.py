"""Ways to read a table that both ends need."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import date, timedelta
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.scalars import UNHASHABLES, measure
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Row, Survey
from thsub_engine.queries.kinds import Dominance

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Group: TypeAlias = tuple[Hashable, ...]


def whole_rows(rows: Table) -> list[Row]:
    """The rows as they were pushed."""
    return list(rows.select([column for column in rows.columns if column not in ("_seq", "_score", "_rank")]))


def keys_of(rows: Table, key: tuple[str, ...]) -> list[Hashable]:
    """Each row's key: one value, a tuple of several, or () in a cluster without a key."""
    if len(key) == 1:
        return rows.tolist(key[0])
    return list(zip(*map(rows.tolist, key), strict=True)) if key else [()] * len(rows)


def key_of(row: Row, key: tuple[str, ...]) -> Hashable:
    return row[key[0]] if len(key) == 1 else tuple(row[column] for column in key)


def unpacked(values: bytes | bytearray, width: int) -> Floats:
    """The points of a message."""
    return np.frombuffer(values).reshape(-1, width)


def oriented_points(rows: Table, query: Dominance) -> Floats:
    """The ranked values, with smaller as better."""
    points = points_of(rows, query.min + query.max)
    points[:, len(query.min) :] *= -1
    return points


def group_of(row: Row, per: tuple[str, ...]) -> Group:
    return tuple(comparable(row.get(column)) for column in per)


def positions_by_group(rows: Table, per: tuple[str, ...]) -> Mapping[Group, list[int] | slice]:
    if not per:
        return {(): slice(None)}
    columns = [map(comparable, rows.tolist(name)) if name in rows.columns else [None] * len(rows) for name in per]
    positions = defaultdict(list)
    for position, group in enumerate(zip(*columns, strict=True)):
        positions[group].append(position)
    return positions


def comparable(value: Any) -> Any:
    """Equal for values that an engine takes as one key or group: all missing values, and all forms of one time."""
    if isinstance(value, str | int):
        return value
    family, size = measure(value)
    if family in (0, UNHASHABLES):
        return None
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64):
        return date, family, size
    return value.item() if isinstance(value, np.integer) else value


def bin_edges(survey: Survey) -> Floats:
    """Each bin's lower edge. Nodes count by these very numbers, so no rounding can put a row above its score."""
    return survey.low + (survey.high - survey.low) / survey.bins * np.arange(survey.bins, dtype=np.float64)
