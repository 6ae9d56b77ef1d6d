"""Splits a `GroupBy` in two: partial aggregates over some of the rows, and their merge. Both run in an engine.

| aggregate | a partial row has | the merge is |
|---|---|---|
| `Count` | the count | their `Sum` |
| `Sum`, `Mean` | the exact, unrounded sum and the number of values, as bytes | their exact sum, rounded once |
| `Min`, `Max` | the least or greatest value | the same of those |
| `CountDistinct` | one distinct value, in a row of its own | `CountDistinct` of those |

No step rounds before the last, so the merged rows have the bits of one engine's however the rows were divided.
"""

from itertools import count
from typing import NamedTuple

from thsub_engine._core.errors import QueryError
from thsub_engine.distributed.rows import changed
from thsub_engine.queries.arguments import NOTHING, FrozenMap
from thsub_engine.queries.groups import (
    Aggregate,
    Count,
    CountDistinct,
    GroupBy,
    Mean,
    MergedMean,
    MergedSum,
    PartialSum,
    Sum,
)

MERGES: dict[type[Aggregate], type[Aggregate]] = {Count: Sum, Sum: MergedSum, Mean: MergedMean}


class DistinctValues(GroupBy):
    """Groups by one more column, whose cells are taken whole, as `CountDistinct` takes them."""

    __slots__ = ()

    @property
    def expanded(self) -> tuple[str, ...]:
        return self.by[:-1]


class SplitGroupBy(NamedTuple):
    parts: list[GroupBy]  # over the stream's rows: one with the partial aggregates, and one for each distinct count
    merged: GroupBy  # over all the parts' rows. Its own are those of the `GroupBy` that was split

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the parts' rows have between them, starting with `by`."""
        return tuple(dict.fromkeys(name for part in self.parts for name in part.columns))


def check_splits(over: GroupBy, label: str) -> None:
    """Raise unless a `GroupBy`, of the query called `label`, can be split."""
    for aggregate in over.aggregates.values():
        if isinstance(aggregate, CountDistinct) and aggregate.column in over.by:
            raise QueryError(f"{label} takes {aggregate!r} of a column in by, which only an Engine can; count another")


def split(over: GroupBy) -> SplitGroupBy:
    partials: dict[Aggregate, str] = {}  # a sum and a mean of one column share theirs
    merges: dict[str, Aggregate] = {}
    distinct: dict[str, GroupBy] = {}
    for name, aggregate in over.aggregates.items():
        column = str(aggregate.column)
        if isinstance(aggregate, CountDistinct):
            merges[name] = aggregate
            distinct[column] = changed(DistinctValues(column), by=(*over.by, column), where=over.where)
        else:
            partial = PartialSum(column) if isinstance(aggregate, Sum | Mean) else aggregate
            own = partials.setdefault(partial, unused_name(f"partial {len(partials)}", over))
            merges[name] = MERGES.get(type(aggregate), type(aggregate))(own)
    first = changed(over, aggregates=FrozenMap((name, partial) for partial, name in partials.items()))
    parts = [first] * bool(partials or not distinct) + list(distinct.values())
    return SplitGroupBy(parts, changed(over, where=NOTHING, aggregates=FrozenMap(merges)))


def unused_name(name: str, over: GroupBy) -> str:
    """Lengthen a column's name until it is none that a `GroupBy` reads."""
    return next(own for primes in count() if (own := name + "'" * primes) not in over.named)
