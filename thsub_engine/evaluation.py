"""One query over one batch, with no engine to keep."""

from typing import Any

from thsub_engine import ingest
from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.limits import MAX_ROWS
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.store.store import check_names
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.clock import Clock
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.schema_checker import fault
from thsub_engine.queries.kinds import BoundedSum, Query

NAME = "query"


def evaluate(query: Query, rows: Any) -> Table:
    """A query's answer over these rows, in any form that `Engine.push` takes. `_seq` is the row's position."""
    if not isinstance(query, Query):
        raise QueryError(
            f"{short_repr(query)} is not a query; give a Skyline, a TopK or another query, and then the rows"
        )
    if isinstance(query, BoundedSum) and query.weights is not None:
        raise QueryError("the query weighs keys, so it needs an Engine with key=")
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
    pipeline = Pipeline(Clock(), (), None, MAX_ROWS)
    pipeline.push(rows.rebased())
    if problem := fault(None, query, pipeline.store.families, len(rows) > 0):
        raise QueryError(problem)
    planner = Planner(pipeline)
    planner.subscribe({NAME: query}, quietly=not isinstance(query, BoundedSum))  # a sum's value is what it announced
    return planner.result(NAME)
