"""Refuses the rows that one engine over the whole cluster would refuse.

A node's own engine sees only part of the stream, and so judges no value. The engine that judges is an empty one, which
is told what the cluster's columns have held, and has one query for each way in which a column is used.
"""

from collections.abc import Hashable, Iterator, Mapping

from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Checks
from thsub_engine.distributed.rows import changed
from thsub_engine.facade import EngineSettings
from thsub_engine.planning.columns import ColumnLease, SharedColumns
from thsub_engine.planning.planner import Planner
from thsub_engine.queries.kinds import NOTHING, Query


def uses_of(query: Query) -> set[Hashable]:
    """The ways in which a query uses columns. Queries that have a use in common refuse the same values for it."""
    return {(column, query.precision) for column in query.ranked} | {(column, "order") for column in query.ordered}


class ColumnUses:
    """Keeps the queries that have each use, so that rows are checked for one of them and not for all."""

    def __init__(self) -> None:
        self._users: dict[Hashable, dict[str, Query]] = {}

    def add(self, name: str, query: Query) -> None:
        for use in uses_of(query):
            self._users.setdefault(use, {})[name] = query

    def remove(self, name: str, query: Query) -> None:
        for use in uses_of(query):
            del self._users[use][name]
            if not self._users[use]:
                del self._users[use]

    def examples(self) -> dict[str, Query]:
        """The first query of each use."""
        return dict(_first_users(self._users))

    def examples_of_new_uses(self, queries: Mapping[str, Query]) -> dict[str, Query]:
        """One of these queries for each use that no registered query has."""
        new = ColumnUses()
        for name, query in queries.items():
            new.add(name, query)
        return dict(_first_users({use: users for use, users in new._users.items() if use not in self._users}))


def _first_users(users: Mapping[Hashable, Mapping[str, Query]]) -> Iterator[tuple[str, Query]]:
    """Yield the queries without the parts that refuse no value, which may be large. They come in order of name."""
    for name, query in sorted(dict(next(iter(own.items())) for own in users.values()).items()):
        yield name, changed(query, where=NOTHING, per=())


class RowChecker:
    def __init__(self, settings: EngineSettings, checks: Checks) -> None:
        self.checks = checks
        self.pipeline = EngineSettings(None, settings.key, settings.columns).new_pipeline()
        self.pipeline.store.families.update(checks.families)
        self._planner = Planner(self.pipeline)
        with self.pipeline:
            self._planner.subscribe(checks.queries)

    def check(self, rows: Table) -> None:
        self.pipeline.push(rows, None, True)


def check_held_rows(pipeline: Pipeline, checks: Checks) -> None:
    """Raise what `Engine.subscribe` would for a node's rows, if the columns had begun as they have in the cluster."""
    families = pipeline.store.families
    own = families.copy()
    families.update((column, checks.families[column]) for column in own.keys() & checks.families.keys())
    lease = ColumnLease(SharedColumns(pipeline, checks.queries, judges_rows=True))
    try:
        for query in checks.queries.values():
            lease.order(query, lease.ranked(query))
    finally:
        lease.release()
        families.update(own)
