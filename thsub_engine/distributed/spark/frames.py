"""A Spark data frame under a query: its checks, and the stages that prune, merge and count.

Inside, columns are renamed by position, so that no name of the user's is ever parsed by Spark.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema

from thsub_engine._core.errors import InputError, QueryError, did_you_mean, short_repr
from thsub_engine.distributed.partial_groups import split
from thsub_engine.distributed.rows import Ints, changed
from thsub_engine.distributed.spark import schemas
from thsub_engine.distributed.spark.groups import GroupTask
from thsub_engine.distributed.spark.tasks import PartitionTask, output_columns
from thsub_engine.queries.groups import GroupBy
from thsub_engine.queries.kinds import Match, Names, Query, TopK, TopKDominating, column_names
from thsub_engine.queries.order import Desc, column_of

# With `per` and more candidates than this, groups are many, and it is better to send each to one task.
MOST_CANDIDATES = 200_000

OUTPUT_TYPES = {"_score": types.DoubleType(), "_rank": types.LongType()}


def alias(position: int) -> str:
    return f"c{position}"


@dataclass(frozen=True)
class QueryFrame:
    """A frame and its query. Column i of `frame` is `alias(i)` to Spark, and `task.names[i]` to the user."""

    frame: DataFrame
    task: PartitionTask
    paths: tuple[str, ...] = ()  # those of the columns that were added for the query, and are not in its answer

    @classmethod
    def checked(cls, query: Query, frame: DataFrame, ties_by: Names) -> Self:
        schemas.check_kind(query)
        if not isinstance(frame, DataFrame):
            raise InputError(f"expected a Spark DataFrame, not a {type(frame).__name__}; use thsub_engine.evaluate")
        fields, ties = frame.schema.fields, column_names(ties_by, "ties_by")
        frame = frame.toDF(*map(alias, range(len(fields))))
        paths = _paths(query.stream_columns, fields)
        if paths:
            frame = frame.withColumns({alias(i): column for i, (column, _) in enumerate(paths.values(), len(fields))})
            fields = [*fields, *(types.StructField(path, kind) for path, (_, kind) in paths.items())]
        schemas.check_fit(query, fields)
        names = tuple(field.name for field in fields)
        has, subject = (query.over.columns, "the groups' rows do") if query.over else (names, "the frame does")
        for name in ties:
            if name not in has:
                raise QueryError(f"ties_by names {short_repr(name)}, which {subject} not have{did_you_mean(name, has)}")
        return cls(frame, PartitionTask(query, names, ties), tuple(paths))

    def alias_of(self, name: str) -> str:
        return alias(self.task.names.index(name))

    def kinds(self) -> schemas.Types:
        return dict(zip(self.task.names, (field.dataType for field in self.frame.schema.fields), strict=True))

    def labelled(self, answer: DataFrame) -> DataFrame:
        """Give an answer the user's names."""
        names = [name for name in self.task.names if name not in self.paths]
        own = list(output_columns(self.task.query))
        return answer.select(*map(self.alias_of, names), *own).toDF(*names, *own)

    def over_groups(self) -> "QueryFrame":
        """The rows that the query reads: these, or the rows of its `GroupBy`."""
        if (over := self.task.query.over) is None:
            return self
        stages = GroupStages(over, {name: self.kinds()[name] for name in over.named}, self.task)
        partials = self.frame.select(*map(self.alias_of, over.named)).mapInArrow(stages.task.aggregate, stages.partials)
        return stages.merged(partials)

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


class GroupStages:
    """Lays out a `GroupBy` over columns of these types, for the query of `reader`. Any `last` ones are in `by` too."""

    def __init__(self, over: GroupBy, kinds: schemas.Types, reader: PartitionTask, last: tuple[str, ...] = ()) -> None:
        over = changed(over, by=(*over.by, *last))
        partials = {name: kind for part in split(over).parts for name, kind in schemas.group_types(part, kinds).items()}
        partials, groups = (_schema(own, last) for own in (partials, schemas.group_types(over, kinds)))
        self.task = GroupTask(over, tuple(kinds), to_arrow_schema(partials), to_arrow_schema(groups))
        self.partials, self._groups = _aliased(partials), _aliased(groups)
        self._reader = PartitionTask(_without_groups(reader.query), tuple(groups.names), reader.ties_by)

    def merged(self, partials: DataFrame) -> QueryFrame:
        """Shuffle the partial rows by group, and merge them. `by` comes first in the result, and so decides ties."""
        keys = [alias(self.task.partial_schema.names.index(name)) for name in self.task.over.by]
        return QueryFrame(partials.repartition(*keys).mapInArrow(self.task.merge, self._groups), self._reader)


def _schema(kinds: schemas.Types, last: tuple[str, ...]) -> types.StructType:
    return types.StructType([types.StructField(name, kinds[name]) for name in sorted(kinds, key=last.__contains__)])


def _aliased(schema: types.StructType) -> types.StructType:
    return types.StructType([types.StructField(alias(i), field.dataType) for i, field in enumerate(schema.fields)])


def _without_groups(query: Query) -> Query:
    """The query as it reads a frame of its groups' rows. There `by` stands for `_seq`."""
    assert query.over
    if not isinstance(query, TopK):
        return changed(query, over=None)
    terms: dict[object, object] = {}
    for term in query.order_by:
        is_seq, descends = column_of(term) == "_seq", isinstance(term, Desc)
        for name in query.over.by if is_seq else [column_of(term)]:
            terms.setdefault(name, Desc(name) if descends else name)
    return changed(query, over=None, order_by=tuple(terms.values()))


def _paths(names: Iterable[str], fields: list[types.StructField]) -> dict[str, tuple[Column, types.DataType]]:
    """For each name that is no column's but leads into one, its values and their type. The shortest column wins."""
    roots = sorted(enumerate(fields), key=lambda root: len(root[1].name))
    found = {}
    for path in sorted(set(names) - {field.name for field in fields}):
        ways = (way for i, root in roots for way in schemas.followed(path, sql.col(alias(i)), root.name, root.dataType))
        if way := next(ways, None):
            found[path] = way
    return found
