"""Plans a `GroupBy`: its operator over the stream's rows, and which groups its queries need rows for."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from thsub_engine._core.group_rows import GroupRows, GroupSet
from thsub_engine._core.operators.base import Inputs, Operator
from thsub_engine._core.operators.groupby.accumulator import Accumulator, DistinctCount, RowCount, ValueCount
from thsub_engine._core.operators.groupby.columns import ByColumn, CellColumn, CombinationCheck, ComparedColumn
from thsub_engine._core.operators.groupby.extremes import ExtremeAccumulator
from thsub_engine._core.operators.groupby.numbering import GroupNumbering
from thsub_engine._core.operators.groupby.operator import GroupByOperator, set_tie_terms
from thsub_engine._core.operators.groupby.shortlist import Shortlist
from thsub_engine._core.operators.groupby.sums import SumAccumulator, SumResult
from thsub_engine._core.operators.groupby.tie_breaker import TieBreaker
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.store.derived import ValueColumn
from thsub_engine._core.store.lists import CodeListColumn
from thsub_engine._core.store.store import Store
from thsub_engine._core.table import scalars
from thsub_engine._core.window.span_rows import SpanRows
from thsub_engine.planning.columns import LISTS, ColumnLease, SharedColumns
from thsub_engine.planning.plans import OperatorPlan
from thsub_engine.queries import groups
from thsub_engine.queries.conditions import Range
from thsub_engine.queries.groups import Aggregate, Count, CountDistinct, GroupBy, Max, Min
from thsub_engine.queries.kinds import Leaderboard, Query, TopK
from thsub_engine.queries.order import Desc, column_of

# For each kind of sum: what it gives, and whether its column holds partial sums.
SUMS: dict[type[Aggregate], tuple[SumResult, bool]] = {
    groups.Sum: (SumResult.SUM, False),
    groups.Mean: (SumResult.MEAN, False),
    groups.PartialSum: (SumResult.PARTIAL, False),
    groups.MergedSum: (SumResult.SUM, True),
    groups.MergedMean: (SumResult.MEAN, True),
}


def plan_groups(over: GroupBy, lease: ColumnLease, shared: SharedColumns, rows: Store | SpanRows) -> OperatorPlan:
    """Plan the operator that keeps the aggregates. `shared` has the stream's columns, of which `lease` takes some."""
    has_lists = {name: name in over.expanded and shared.families.get(name, 0) & LISTS for name in sorted(over.by)}
    coded = [lease.use(*((CodeListColumn, n, False) if has_lists[n] else (ValueColumn, n))) for n in has_lists]
    by = [lease.use(ByColumn, column, shared.judges_rows) for column in coded]
    if shared.judges_rows and len(lists := [column for column in coded if isinstance(column, CodeListColumn)]) > 1:
        lease.use(CombinationCheck, *lists)
    numbers = None if over.where or any(has_lists.values()) else lease.grouping(over.by)
    read = {name: _column_for(aggregate, lease, shared.judges_rows) for name, aggregate in over.aggregates.items()}

    def make() -> GroupByOperator:
        accumulators = {name: _accumulator(over.aggregates[name], column) for name, column in read.items()}
        return GroupByOperator(Inputs(rows, [], [], None, None), GroupNumbering(by, numbers), accumulators)

    return OperatorPlan((GroupBy, over.by, numbers, *by, *over.aggregates.items()), lease.where(over.where), make)


def _column_for(aggregate: Aggregate, lease: ColumnLease, judges_rows: bool) -> Any:
    if aggregate.column is None:
        return None
    if isinstance(aggregate, CountDistinct):
        return lease.use(ValueColumn, aggregate.column)
    kind = ComparedColumn if isinstance(aggregate, Min | Max) else CellColumn
    return lease.use(kind, aggregate.column, judges_rows and aggregate.needs_numbers)


def _accumulator(aggregate: Aggregate, column: Any) -> Accumulator:
    match aggregate:
        case Count():
            return RowCount() if column is None else ValueCount(column)
        case CountDistinct():
            return DistinctCount(column)
        case Min() | Max():
            return ExtremeAccumulator(column, isinstance(aggregate, Max))
    return SumAccumulator(column, *SUMS[type(aggregate)])


class Ranking(NamedTuple):
    """An order of groups in which a query reads only the first few."""

    aggregate: str
    is_max: bool
    bounds: tuple[tuple[str, float, float], ...]  # only groups with these counts within these bounds take part
    is_only_term: bool  # so `by` decides its ties


def _ranking(query: Query, over: GroupBy) -> Ranking | None:
    """Return the order whose first `k` groups, with their ties, hold the query's answer; None if there is none."""
    if not isinstance(query, TopK) or isinstance(query, Leaderboard) or query.per or len(query.weights) > 1:
        return None
    first = next(iter(query.weights)) if query.weights else column_of(query.order_by[0])
    is_max = query.weights[first] > 0 if query.weights else isinstance(query.order_by[0], Desc)
    bounds = [_count_bounds(name, condition, over) for name, condition in query.where.items()]
    if not isinstance(first, str) or first not in over.aggregates or None in bounds:
        return None
    return Ranking(first, is_max, tuple(sorted(filter(None, bounds))), len(query.weights) + len(query.order_by) == 1)


def _count_bounds(name: Any, condition: object, over: GroupBy) -> tuple[str, float, float] | None:
    """Turn a `Range` of a count into the least and the greatest count that meet it."""
    is_count = isinstance(over.aggregates.get(name), Count | CountDistinct)
    if not (is_count and isinstance(condition, Range) and condition.domain == scalars.NUMBERS):
        return None
    low = -1 if condition.exact_low is None else min(max(condition.exact_low, -1), 2**32)
    high = 2**32 if condition.exact_high is None else min(max(condition.exact_high, -1), 2**32)
    least = math.ceil(low) if condition.closed in ("both", "left") else math.floor(low) + 1
    return name, least, math.floor(high) if condition.closed in ("both", "right") else math.ceil(high) - 1


class GroupSource:
    """The rows of one `GroupBy`, with their derived columns and what their queries need."""

    def __init__(self, over: GroupBy, operator: GroupByOperator) -> None:
        self.operator, self.rows = operator, GroupRows(operator, over.by, over.columns)
        self.pipeline = self.rows.pipeline
        self.columns = SharedColumns(self.pipeline, {}, judges_rows=False)
        self.users = 0
        self._over = over
        self._needs: Counter[tuple[Ranking | None, int]] = Counter()  # each query's ranking and k
        self._depths: Mapping[Ranking, int] | None = {}  # what the operator was last told

    def count(self, query: Query, change: int) -> None:
        """Count a query that comes (1) or goes (-1)."""
        ranking = _ranking(query, self._over)
        need = ranking, cast(TopK, query).k if ranking else 0
        self._needs[need] += change
        self.users += change
        if not self._needs[need]:
            del self._needs[need]

    def share_ranks_in(self, leaderboard: Operator) -> None:
        """Let groups that differ only in `by` share a rank."""
        set_tie_terms(leaderboard, len(self._over.by))

    def apply_needs(self) -> None:
        """Tell the operator which groups the queries need rows for, if that has changed."""
        depths: dict[Ranking, int] | None = None
        if (None, 0) not in self._needs:
            depths = {cast(Ranking, ranking): k for ranking, k in sorted(self._needs, key=lambda need: need[1])}
        if depths != self._depths:
            self.operator.set_needs(None if depths is None else [self._shortlist(*need) for need in depths.items()])
            self._depths = depths

    def _shortlist(self, ranking: Ranking, k: int) -> Shortlist:
        accumulators = self.operator.accumulators
        bounds = [(accumulators[name], low, high) for name, low, high in ranking.bounds]
        tie_breaker = TieBreaker(self.operator.numbering, self._over.by[0]) if ranking.is_only_term else None
        return Shortlist(accumulators[ranking.aggregate], ranking.is_max, k, bounds, tie_breaker)


class SharedGroups:
    """The `GroupSource`s of one pipeline, each shared by the queries whose plans have one operator."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._set = GroupSet()
        self.sources: dict[GroupByOperator, GroupSource] = {}

    def acquire(self, query: Query, operator: GroupByOperator) -> GroupSource:
        source = self.sources.get(operator) or GroupSource(cast(GroupBy, query.over), operator)
        source.count(query, 1)
        if source.users == 1:
            self.sources[operator], self._pipeline.groups = source, self._set
            self._set.add(source.rows, self._pipeline.log)
        self._set.queries += 1
        return source

    def release(self, query: Query, source: GroupSource) -> None:
        source.count(query, -1)
        self._set.queries -= 1
        if source.users:
            source.apply_needs()
        else:
            self._set.remove(source.rows)
            del self.sources[source.operator]

    def settle(self, sources: set[GroupSource]) -> None:
        """Publish the rows that these sources' new queries need."""
        try:
            for source in sources:
                source.apply_needs()
            self._set.settle(self._pipeline, [source.operator for source in sources])
        except BaseException:
            self._pipeline.mark_damaged()
            raise
