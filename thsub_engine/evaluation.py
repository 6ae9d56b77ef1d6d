"""One query over one batch, with no engine to keep."""

from typing import Any

from thsub_engine import ingest
from thsub_engine._core.limits import MAX_ROWS
from thsub_engine._core.store import check_names
from thsub_engine._core.table import Table
from thsub_engine.engine import Engine
from thsub_engine.queries import BoundedSum, Query


def evaluate(query: Query, rows: Any) -> Table:
    """A query's answer over these rows, in any form that `Engine.push` takes. `_seq` is the row's position."""
    source = ingest.source_of(rows)
    check_names(source.columns)
    named = dict.fromkeys((*query.ranked, *query.where, *query.per) if isinstance(query, Query) else ())
    # Only the columns that decide the answer go through the engine. If one is absent, the error needs them all.
    deciding = tuple(named) if named and named.keys() <= set(source.columns) else source.columns
    engine = Engine(max_rows=MAX_ROWS)
    engine.push(source.select(deciding))
    engine.subscribe("query", query)
    answer = engine.result("query")
    if isinstance(query, BoundedSum) or (deciding == source.columns and len(answer)):
        return answer
    extra = answer.select([name for name in answer.columns if name not in deciding])
    return source.take(answer["_seq"]).beside(extra)
