"""Helpers that read keys, groups and points from tables and messages, and say how a query ranks them."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import fields
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.cluster.key_directory import comparable_values
from thsub_engine._core.output.netting import OrderTerms
from thsub_engine._core.store.places import distance_values
from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.paths import is_path, sources_of, with_paths
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import CountScores, Row
from thsub_engine.queries.groups import GroupBy
from thsub_engine.queries.kinds import Dominance, Query, TopK
from thsub_engine.queries.order import Desc, column_of

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Group: TypeAlias = tuple[Hashable, ...]
Q = TypeVar("Q", bound=Query | GroupBy)


def whole_rows(rows: Table) -> list[Row]:
    """List the rows as they were pushed, without the output's own columns."""
    return list(rows.select([column for column in rows.columns if column not in ("_seq", "_score", "_rank")]))


def keys_of(rows: Table, key: tuple[str, ...]) -> list[Hashable]:
    """Each row's key: one value, a tuple of several, or () in a cluster without a key."""
    if len(key) == 1:
        return rows.tolist(key[0])
    return list(zip(*map(rows.tolist, key), strict=True)) if key else [()] * len(rows)


def key_of(row: Row, key: tuple[str, ...]) -> Hashable:
    return row[key[0]] if len(key) == 1 else tuple(row[column] for column in key)


def values_at(rows: list[Row], name: str) -> list[Any]:
    """Each row's value in a column or at a path, or None."""
    if not is_path(name):
        return [row.get(name) for row in rows]
    sources = [source for source in sources_of(name) if any(source in row for row in rows)]
    table = with_paths(Table.from_rows(rows, sources), [name])
    return table.tolist(name) if name in table else [None] * len(rows)


def changed(query: Q, **values: Any) -> Q:
    """Copy a query or a `GroupBy` with other values in some fields. No limit is checked, so it may gain a column."""
    copy = object.__new__(type(query))
    for field in fields(query):
        object.__setattr__(copy, field.name, values.get(field.name, getattr(query, field.name)))
    return copy


def tie_order(query: Query, key: tuple[str, ...]) -> OrderTerms:
    """What decides between equal scores, before the id: a score's one column exactly, `order_by`, and then the key."""
    terms = []
    if isinstance(query, TopK):
        terms += [(name, weight > 0) for name, weight in query.weights.items() if len(query.weights) == 1]
        terms += [(column_of(term), isinstance(term, Desc)) for term in query.order_by]
    return *terms, *((name, False) for name in key)


def unpacked(values: bytes | bytearray, width: int) -> Floats:
    """Unpack the points of a message."""
    return np.frombuffer(values).reshape(-1, width)


def oriented_points(rows: Table, query: Dominance) -> Floats:
    """The ranked values, with smaller as better."""
    operands = query.min + query.max
    points = points_of(rows, [operand if isinstance(operand, str) else "" for operand in operands], query.precision)
    for j, operand in enumerate(operands):
        if not isinstance(operand, str):
            points[:, j] = distance_values(rows, operand)
    points[:, len(query.min) :] *= -1
    return points


def groups_of(rows: Table | list[Row], per: tuple[str, ...]) -> list[Group]:
    """Each row's group, by the engine's rule for equal values. The groups cannot be sent to another process."""
    if not per or not len(rows):
        return [()] * len(rows)
    table = with_paths(rows, per).filled() if isinstance(rows, Table) else Table.from_rows(rows, per)
    return list(zip(*(comparable_values(table, name) for name in per), strict=True))


def complete_points_by_group(rows: Table, query: Dominance) -> dict[Group, tuple[Ints, Floats]]:
    """For each group, the positions and the oriented points of its rows that have every ranked value."""
    points = oriented_points(rows, query)
    complete = np.flatnonzero(~np.isnan(points).any(axis=1))
    if not query.per:
        return {(): (complete, points[complete])}
    groups, positions = groups_of(rows, query.per), defaultdict(list)
    for position in complete.tolist():
        positions[groups[position]].append(position)
    return {group: (np.array(own), points[own]) for group, own in positions.items()}


def bin_edges(request: CountScores) -> Floats:
    """Each bin's lower edge. Nodes count by these very numbers, so no rounding can put a row above its score."""
    return request.low + (request.high - request.low) / request.bins * np.arange(request.bins, dtype=np.float64)
