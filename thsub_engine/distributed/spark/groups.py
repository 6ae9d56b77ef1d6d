"""What Spark tasks do for a `GroupBy`: each partition gives partial rows, and one task merges each group's.

`distributed/partial_groups.py` says what a partial row is. Nothing here knows Spark.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.partial_groups import split
from thsub_engine.distributed.spark.tasks import Batches, chunks, joined
from thsub_engine.oneshot import evaluate
from thsub_engine.queries.groups import GroupBy
from thsub_engine.queries.kinds import Match


@dataclass(frozen=True)
class GroupTask:
    """A `GroupBy`, with the names of the stream's columns, and the schemas of the partial and of the groups' rows."""

    over: GroupBy
    names: tuple[str, ...]
    partial_schema: pa.Schema
    schema: pa.Schema

    def aggregate(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield the partial rows of each chunk."""
        parts = split(self.over).parts
        for chunk in chunks(batches):
            rows = chunk.rename_columns(self.names)
            for part in parts:
                yield from _as_arrow(evaluate(Match(over=part), rows), self.partial_schema)

    def merge(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield the groups' rows, given every partial row of each group that is here."""
        if (partials := joined(batches)) is not None:
            rows = partials.rename_columns(self.partial_schema.names)
            yield from _as_arrow(evaluate(Match(over=split(self.over).merged), rows), self.schema)


def _as_arrow(rows: Table, schema: pa.Schema) -> list[pa.RecordBatch]:
    if not len(rows):
        return []
    columns = [_column(rows, field) if field.name in rows else pa.nulls(len(rows), field.type) for field in schema]
    return list(pa.table(columns, schema=schema).to_batches())


def _column(rows: Table, field: pa.Field) -> pa.ChunkedArray:
    try:
        return pa.table(rows.select([field.name])).column(0).cast(field.type)
    except (InputError, pa.ArrowInvalid) as error:
        problem = f"a group's {short_repr(field.name)} does not fit Spark's {field.type}; cast its column to double"
        raise InputError(problem, None, field.name) from error
