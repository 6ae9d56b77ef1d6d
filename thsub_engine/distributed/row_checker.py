"""Refuses the rows that one engine over the whole cluster would refuse.

A node's own engine sees only part of the stream, and so judges no value. The engine that judges is an empty one, which
is told what the cluster's columns have held, and has one query for each way in which a column is used.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from thsub_engine._core.errors import InputError, LimitError
from thsub_engine._core.limits import MAX_ROWS, MAX_SPANS
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.rejection import renumbered
from thsub_engine._core.store.rank_values import families_after, points_of
from thsub_engine._core.table.paths import is_path, with_paths
from thsub_engine._core.table.scalars import BEGAN_WITH_NUMBER, BEGAN_WITH_TEXT
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import CheckHeld, Checks
from thsub_engine.distributed.rows import changed
from thsub_engine.facade import EngineSettings
from thsub_engine.planning.columns import ColumnLease, SharedColumns
from thsub_engine.planning.groups import plan_groups
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.spans import SharedSpans
from thsub_engine.queries.arguments import NOTHING, FrozenMap
from thsub_engine.queries.kinds import Match, Query
from thsub_engine.queries.spans import Calendar
from thsub_engine.windows import TimeWindow, Window

Use: TypeAlias = tuple[object, object]  # what is used, and how


def uses_of(query: Query) -> set[Use]:
    """The ways in which a query uses columns. Queries that have a use in common refuse the same values for it."""
    uses: set[Use] = set() if query.span is None else {(query.span, "span")}
    if query.over:
        uses.update((column, "by") for column in query.over.by)
        uses.update((aggregate.column, type(aggregate)) for aggregate in query.over.aggregates.values())
    else:
        uses.update((column, query.precision) for column in query.ranked if isinstance(column, str))
        uses.update((column, "order") for column in query.ordered if isinstance(column, str))
    operands = query.over.where if query.over else query.distances
    return uses | {(operand.columns, type(operand)) for operand in operands if not isinstance(operand, str)}


class ColumnUses:
    """Keeps the queries that have each use, so that rows are checked for one of them and not for all."""

    def __init__(self) -> None:
        self._users: dict[Use, dict[str, Query]] = {}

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
        unused = {use: users for use, users in new._users.items() if use not in self._users}
        if unused and sum(kind == "span" for _, kind in (*self._users, *unused)) > MAX_SPANS:
            raise LimitError(f"that would make more different spans than the limit of {MAX_SPANS:,}")
        return dict(_first_users(unused))


def _first_users(users: Mapping[Use, Mapping[str, Query]]) -> Iterator[tuple[str, Query]]:
    """Yield the queries without the parts that refuse no value, which may be large. They come in order of name."""
    for name, query in sorted(dict(next(iter(own.items())) for own in users.values()).items()):
        reader = query.over or query
        where = FrozenMap((operand, None) for operand in reader.where if not isinstance(operand, str)) or NOTHING
        if query.over:
            yield name, Match(over=changed(query.over, where=where), span=query.span)
        else:
            yield name, changed(query, where=where, per=())


class RowChecker:
    def __init__(self, settings: EngineSettings, checks: Checks) -> None:
        self.checks = checks
        self._deleted = settings.deleted
        self._paths = {name for query in checks.queries.values() for name in query.stream_columns if is_path(name)}
        # Only a calendar refuses a row for its time. The watermarks judge lateness and jumps.
        window, queries = settings.window, checks.queries
        if isinstance(window, TimeWindow) and any(isinstance(query.span, Calendar) for query in queries.values()):
            window = replace(window, max_jump=None, on_late="admit")
        else:
            window, queries = None, {name: changed(query, span=None) for name, query in queries.items()}
        self.pipeline = replace(settings, window=window, max_rows=MAX_ROWS).new_pipeline()
        self.pipeline.store.families.update(checks.families)
        if feed := self.pipeline.change_feed:
            facts, tombstones = feed.state()
            feed.restore(facts | checks.kinds._asdict(), tombstones)
        self._planner = Planner(self.pipeline, window=window)
        with self.pipeline:
            self._planner.subscribe(queries)

    def check(self, rows: Table) -> Table:
        """Raise what is wrong with some rows, and return those of them that do not delete their keys."""
        if self._deleted:
            return self.pipeline.merged(rows, ())
        self.pipeline.push(rows, None, True)
        return rows

    def families_after(self, rows: Table, families: dict[str, int]) -> dict[str, int]:
        """`check` some rows, and return what the columns and the checked paths will have held once they are taken."""
        return families_after(with_paths(self.check(rows), self._paths), families)

    def check_sums(self, rows: Table, add: tuple[str, ...], holder: Pipeline) -> None:
        """Raise what is wrong with an update, given the pipeline that holds its keys' rows."""
        merged = holder.merged(rows, add)
        try:
            self.pipeline.push(merged, None, True)
        except InputError as error:
            stored = np.flatnonzero(points_of(rows, [self._deleted]) != 1) if self._deleted else np.arange(len(rows))
            raise renumbered(error, stored.item) from None


def check_held_rows(pipeline: Pipeline, window: Window, checks: CheckHeld) -> None:
    """Raise what `Engine.subscribe` would for a node's rows, if the columns had begun as they have in the cluster."""
    pipeline.store.follow_paths([name for query in checks.queries.values() for name in query.stream_columns])
    families = pipeline.store.families
    own = families.copy()
    began = BEGAN_WITH_NUMBER | BEGAN_WITH_TEXT
    for column in own.keys() & checks.families.keys():
        if checks.families[column] & began:  # the cluster may not know all that came to a path while no query read it
            families[column] = checks.families[column] | own[column] & ~began
    columns = SharedColumns(pipeline, checks.queries, judges_rows=True)
    lease = ColumnLease(columns)
    spans = SharedSpans(pipeline, window)
    try:
        for name, query in checks.queries.items():
            spans.release(spans.acquire(name, query.span))
            if query.over:
                plan_groups(query.over, lease, columns, pipeline.store)
            else:
                lease.order(query, lease.ranked(query))
                lease.where(query.where)
    finally:
        lease.release()
        families.update(own)
