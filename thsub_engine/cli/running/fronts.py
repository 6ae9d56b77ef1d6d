"""Finds the rows that `layers` and `--representatives` write, among those that the engine holds at the input's end."""

import numpy as np

from thsub_engine import Engine, Match, Query, Table, representatives, skyline_layers
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.oneshot import distances_of
from thsub_engine.queries.distances import Operand
from thsub_engine.queries.kinds import Dominance


def front_rows(engine: Engine, job: QueryJob) -> Table:
    """Return the skyline's representatives, or else every row that takes part, in order of its `_layer`."""
    ((name, query),) = job.queries.items()
    if not len(skyline := engine.result(name)):
        return skyline
    if job.representatives:
        columns, maximize = points(skyline, query)
        return skyline.take(representatives(columns, min(job.representatives, len(skyline)), maximize))
    rows = rows_read_by(engine, query)
    layers = skyline_layers(*points(rows, query))
    order = np.argsort(layers, kind="stable")[np.count_nonzero(layers < 0) :]
    return rows.beside(Table.from_columns({"_layer": layers})).take(order)


def points(rows: Table, query: Query) -> tuple[dict[str, Values], list[bool]]:
    """Return a skyline's columns and distances, and whether larger is better in each."""
    assert isinstance(query, Dominance)
    columns = {str(operand): _values(rows, operand) for operand in query.ranked}
    return columns, [operand in query.max for operand in query.ranked]


def _values(rows: Table, operand: Operand) -> Values:
    if not len(rows):
        return np.zeros(0)
    return rows[operand] if isinstance(operand, str) else distances_of(rows, operand)


def rows_read_by(engine: Engine, query: Query) -> Table:
    """Return the rows, or the groups' rows, that are in a query's span and meet its conditions."""
    if not query.where and query.over is None and query.span is None:
        return engine.rows()
    name = max(engine.queries, key=len) + " "  # no other query's
    engine.subscribe(name, Match(query.where, over=query.over, span=query.span))
    try:
        return engine.result(name)
    finally:
        engine.unsubscribe(name)
