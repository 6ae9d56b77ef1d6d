"""A Spark data frame under a query: its checks, and the stages that prune, merge and count.

Inside, columns are renamed by position, so that no name of the user's is ever parsed by Spark.
"""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from thsub_engine._core.errors import InputError, QueryError, did_you_mean, short_repr
from thsub_engine.distributed.rows import Ints
from thsub_engine.distributed.spark.tasks import PartitionTask, output_columns
from thsub_engine.engine import Engine
from thsub_engine.queries.kinds import Dominance, Leaderboard, Match, Names, Query, TopK, TopKDominating, column_names
from thsub_engine.queries.order import column_of

# With `per` and more candidates than this, groups are many, and it is better to send each to one task.
MOST_CANDIDATES = 200_000

OUTPUT_TYPES = {"_score": types.DoubleType(), "_rank": types.LongType()}

# A value of each kind of column, on which an engine can find a query's faults before any job starts.
SAMPLES: dict[Any, object] = {
    types.NullType: None,
    types.NumericType: 0,
    types.BooleanType: False,
    (types.StringType, types.CharType, types.VarcharType): "1970-01-01",
    types.BinaryType: b"",
    types.DateType: date(1970, 1, 1),
    types.TimestampType: datetime(1970, 1, 1, tzinfo=UTC),
    types.TimestampNTZType: datetime(1970, 1, 1),
    types.DayTimeIntervalType: timedelta(),
}


def alias(position: int) -> str:
    return f"c{position}"


@dataclass(frozen=True)
class QueryFrame:
    """A frame and its query. Column i of `frame` is `alias(i)` to Spark, and `task.names[i]` to the user."""

    frame: DataFrame
    task: PartitionTask

    @classmethod
    def checked(cls, query: Query, frame: DataFrame, ties_by: Names) -> Self:
        _check_kind(query)
        if not isinstance(frame, DataFrame):
            raise InputError(f"expected a Spark DataFrame, not a {type(frame).__name__}; use thsub_engine.evaluate")
        names, ties = tuple(frame.columns), column_names(ties_by, "ties_by")
        engine = Engine(columns=names)
        engine.push_one({field.name: _sample(field.dataType) for field in frame.schema.fields})
        engine.subscribe(type(query).__name__, query)
        for name in ties:
            if name not in names:
                raise QueryError(
                    f"ties_by names {short_repr(name)}, which the frame does not have{did_you_mean(name, names)}"
                )
        return cls(frame.toDF(*map(alias, range(len(names)))), PartitionTask(query, names, ties))

    def alias_of(self, name: str) -> str:
        return alias(self.task.names.index(name))

    def answer(self) -> DataFrame:
        query = self.task.query
        if isinstance(query, TopKDominating):
            return self._fdtopk()
        return self.pruned().frame if isinstance(query, Match) else self.pruned().merged()

    def pruned(self) -> Self:
        return replace(self, frame=self.frame.mapInArrow(self.task.prune, self.frame.schema))

    def merged(self) -> DataFrame:
        """Find each group's answer in one task."""
        return self._by_group().mapInArrow(self.task.finish, self._answer_schema())

    def _by_group(self) -> DataFrame:
        """Shuffle each group to one partition. To a query, NaN and null are the same group."""
        keys = []
        for name in map(self.alias_of, self.task.query.per):
            floating = isinstance(self.frame.schema[name].dataType, types.FloatType | types.DoubleType)
            keys.append(sql.when(~sql.isnan(name), sql.col(name)) if floating else sql.col(name))
        return self.frame.repartition(*keys) if keys else self.frame.repartition(1)

    def _answer_schema(self) -> types.StructType:
        own = [types.StructField(name, OUTPUT_TYPES[name]) for name in output_columns(self.task.query)]
        return types.StructType(self.frame.schema.fields + own)

    def _fdtopk(self) -> DataFrame:
        """Prune to the candidates, merge them, and count in every partition the rows that each dominates."""
        candidates = replace(self, task=self.task.for_candidates())._collected_band()
        if self.task.query.per and len(candidates) > MOST_CANDIDATES:
            return self.merged()
        session = self.frame.sparkSession
        if not len(candidates):
            return session.createDataFrame([], self._answer_schema())
        return session.createDataFrame(self.task.rank(candidates, self._counts(candidates)), self._answer_schema())

    def filtered(self, sharing: PartitionTask) -> DataFrame:
        """Filter pruned rows by the tau-skybands of all the partitions, which it collects at once."""
        ranked = self.frame.select(*map(self.alias_of, sharing.names))
        filter_points = self.task.filter_of(ranked.mapInArrow(sharing.prune, ranked.schema).toArrow())
        return self.frame.mapInArrow(partial(self.task.apply_filter, filter_points), self.frame.schema)

    def _collected_band(self) -> pa.Table:
        """Collect a skyband's answer. With groups, stop just past `MOST_CANDIDATES`."""
        if (sharing := self.task.for_filter()) is None:
            return (self.answer().limit(MOST_CANDIDATES + 1) if self.task.query.per else self.answer()).toArrow()
        pruned = self.pruned()
        pruned.frame.persist()
        try:
            survivors = pruned.filtered(sharing).toArrow()
        finally:
            pruned.frame.unpersist()
        return pa.Table.from_batches(list(self.task.finish(survivors.to_batches())), survivors.schema)

    def _counts(self, candidates: pa.Table) -> Ints:
        """Count the rows that each candidate dominates. Spark broadcasts the candidates with the task."""
        needed = self.task.query.named
        probes = candidates.select([self.task.names.index(name) for name in needed])
        count = partial(PartitionTask(self.task.query, needed).count, probes)
        parts = self.frame.select(*map(self.alias_of, needed)).mapInArrow(count, "candidate long, dominated long")
        totals = parts.groupBy("candidate").sum("dominated").toArrow()
        counts = np.zeros(len(candidates), np.int64)
        counts[totals.column(0).to_numpy()] = totals.column(1).to_numpy()
        return counts


def _check_kind(query: Query) -> None:
    if not isinstance(query, Dominance | TopK | Match):
        kinds = "a Skyline, Skyband, TopK, TopKDominating or Match"
        raise QueryError(f"on Spark, a query must be {kinds}, not {short_repr(query)}")
    if query.over:
        raise QueryError("on Spark, a query takes no over=")
    if isinstance(query, Leaderboard):
        raise QueryError("the query is a Leaderboard, whose ranks need every row in one place; on Spark, use a TopK")
    if query.span is not None:
        raise QueryError(f"on Spark, a query takes no span={short_repr(query.span)}; give it a window of that size")
    if isinstance(query, TopK) and "_seq" in map(column_of, query.order_by):
        raise QueryError("order_by names '_seq', but a Spark frame has no order of arrival; name one of its columns")


def _sample(kind: types.DataType) -> object:
    return next((value for kinds, value in SAMPLES.items() if isinstance(kind, kinds)), [])
