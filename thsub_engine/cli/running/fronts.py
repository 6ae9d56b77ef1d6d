"""Finds the rows that `layers` and `--representatives` write, among those that the engine holds at the input's end."""

import numpy as np

from thsub_engine import Engine, Match, Query, Table, evaluate, representatives, skyline_layers
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.queries.kinds import Dominance


def front_rows(engine: Engine, job: QueryJob) -> Table:
    """Return the skyline's representatives, or else every row that takes part, in order of its `_layer`."""
    ((name, query),) = job.queries.items()
    if not len(skyline := engine.result(name)):
        return skyline
    if job.representatives:
        columns, maximize = points(skyline, query)
        return skyline.take(representatives(columns, min(job.representatives, len(skyline)), maximize))
    rows = engine.rows()
    if query.where:
        rows = rows.take(evaluate(Match(query.where), rows.select(query.where))["_seq"])
    layers = skyline_layers(*points(rows, query))
    order = np.argsort(layers, kind="stable")[np.count_nonzero(layers < 0) :]
    return rows.beside(Table.from_columns({"_layer": layers})).take(order)


def points(rows: Table, query: Query) -> tuple[dict[str, Values], list[bool]]:
    """Return a skyline's columns, and whether larger is better in each."""
    assert isinstance(query, Dominance)
    columns = {name: rows[name] if len(rows) else np.zeros(0) for name in query.ranked}
    return columns, [name in query.max for name in columns]
