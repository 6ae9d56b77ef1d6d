"""Registers queries with a pipeline, and takes them out again. The caller holds the pipeline's lock."""

import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from thsub_engine._core import answers
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.operators.base import Inputs
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.output.group_changes import without_seq
from thsub_engine._core.output.netting import OrderTerms
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.routing.router import Route
from thsub_engine._core.routing.spans import SpanRouter
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.span import Span
from thsub_engine.planning.columns import ColumnLease, SharedColumns, retyped
from thsub_engine.planning.first_deltas import first_delta, in_subscription_order
from thsub_engine.planning.plans import OperatorPlan, QueryInputs, plan
from thsub_engine.planning.schema_checker import group_families
from thsub_engine.planning.spans import SharedSpans
from thsub_engine.planning.terms import cheapest_first, compiled
from thsub_engine.queries.groups import GroupBy
from thsub_engine.queries.kinds import BoundedSum, Leaderboard, Query
from thsub_engine.windows import Window

if TYPE_CHECKING:
    from thsub_engine.planning.groups import GroupSource, SharedGroups


@dataclass(slots=True, eq=False)
class SharedRoute:
    """A route, with the operator at its end if it has one, and how many queries use it."""

    pipeline: Pipeline
    key: tuple[Hashable, ...]
    route: Route
    span: SpanRouter | None  # None for the whole window
    users: int = 0

    @property
    def routed(self) -> tuple[object, ...]:
        """The terms that the router tests."""
        return self.key[3:]


@dataclass(slots=True, eq=False)
class Registration:
    """All that one query holds in the pipeline. It is filled in step by step, and can be undone from any step."""

    query: Query
    pipeline: Pipeline  # that has its rows: the stream's, or that of its groups
    lease: ColumnLease
    id: int = -1  # in the change log
    shared: SharedRoute | None = None
    is_in_operator: bool = False
    order: OrderTerms | None = None  # for the deltas of a ranking query
    standings: answers.Standings | None = None  # of a leaderboard
    span: SpanRouter | None = None
    # Only over groups.
    feeder: "Registration | None" = None  # what its `GroupBy` holds in the stream's pipeline
    source: "GroupSource | None" = None
    row_order: Inputs | None = None  # which the change log reads

    @property
    def span_rule(self) -> Span | None:
        """What gives its deltas their start, if that is not the window's."""
        span = (self.feeder or self).span
        return span and span.rows.span

    @property
    def route(self) -> Route:
        return cast(SharedRoute, self.shared).route


class Planner:
    """Keeps a pipeline's derived columns, routes and operators in step with its queries.

    A planner that sees only part of a stream has `judges_rows=False`: it then refuses no value in a ranked column, and
    takes what is not a number as missing.
    """

    def __init__(self, pipeline: Pipeline, judges_rows: bool = True, window: Window = None) -> None:
        self.pipeline = pipeline
        self.queries: dict[str, Query] = {}
        self.edits = 0  # goes up whenever a query is registered or removed
        self._judges_rows, self._window = judges_rows, window
        self._forget_plans()
        pipeline.replan = partial(Planner._replan, weakref.proxy(self))  # a cycle would keep a dropped engine's rows

    def _forget_plans(self) -> None:
        self._registrations: dict[str, Registration] = {}
        self._routes: dict[Hashable, SharedRoute] = {}
        self._columns = SharedColumns(self.pipeline, self.queries, self._judges_rows)
        self._spans = SharedSpans(self.pipeline, self._window)
        self._groups: SharedGroups | None = None

    def subscribe(self, queries: Mapping[str, Query], quietly: bool = False) -> Changes:
        """Register all the queries or none, and return their first answers unless `quietly`."""
        self._follow_paths(queries)
        self._replan(self.pipeline.store.families)
        if quietly or not any(self._involves_groups(name, query) for name, query in queries.items()):
            self._register_all(queries, quietly)
            return answers.pending(self.pipeline)
        earlier = len(self.pipeline.undelivered())
        self._register_all(queries, quietly)
        self.pipeline.overdue = in_subscription_order(self.pipeline.undelivered(), earlier, self.queries)
        return answers.pending(self.pipeline)

    def unsubscribe(self, name: str) -> None:
        del self.queries[name]
        self.edits += 1
        self._unregister(self._registrations.pop(name))
        answers.tidy(self.pipeline)

    def result(self, name: str, tie_breaks: bytearray | None = None) -> Table:
        """Return a query's answer, and add its rows' tie-breaks to `tie_breaks`."""
        return self._result(self._registrations[name], tie_breaks)

    def _result(self, registration: Registration, tie_breaks: bytearray | None) -> Table:
        query = registration.query
        if isinstance(query, BoundedSum):
            value = self.pipeline.log.announced_value(registration.id)
            return Table.from_columns({"value": [value or 0.0]}).take([] if value is None else [0])
        shares_ranks = isinstance(query, Leaderboard) and query.ties == "share"
        answer = answers.result(
            registration.pipeline,
            registration.id,
            registration.route,
            query.is_ranked,
            query.is_scored,
            shares_ranks,
            None if query.over else tie_breaks,
        )
        return without_seq(answer) if query.over else answer

    def answer_as_delta(self, name: str, key: tuple[str, ...]) -> Delta:
        """Return the delta that adds a query's whole answer."""
        return self._as_delta(name, self._registrations[name], key)

    def _as_delta(self, name: str, registration: Registration, key: tuple[str, ...]) -> Delta:
        answer, order = self._result(registration, tie_breaks := bytearray()), registration.order
        key = registration.query.over.by if registration.query.over else key
        added = answer.select([column for column in answer.columns if column != "_rank"])
        return Delta(name, *self._bounds(registration), added.take([]), added, key, order, bytes(tie_breaks) or None)

    def _bounds(self, registration: Registration) -> tuple[Any, Any]:
        start, end = self.pipeline.clock.closed_window or (None, None)
        if end is not None and (span := registration.span_rule):
            start = span.start(self.pipeline.clock.to_dict()["closed"])
        return start, end

    def standings(self, name: str) -> tuple[answers.Standings, Pipeline] | None:
        """What reads a leaderboard's ranks and pages, and from which pipeline; or None for another kind of query."""
        registration = self._registrations[name]
        return registration.standings and (registration.standings, registration.pipeline)

    def registration(self, name: str) -> Registration:
        return self._registrations[name]

    def routes(self) -> Iterable[SharedRoute]:
        return self._routes.values()

    def pipelines(self) -> list[Pipeline]:
        """The stream's pipeline, and that of each `GroupBy`."""
        return [self.pipeline, *(source.pipeline for source in (self._groups.sources.values() if self._groups else ()))]

    def announced(self) -> dict[str, float | None]:
        """The value that each sum last announced."""
        sums = [name for name, query in self.queries.items() if isinstance(query, BoundedSum)]
        return {name: self.pipeline.log.announced_value(self._registrations[name].id) for name in sums}

    def restore(self, queries: Mapping[str, Query], announced: Mapping[str, float | None]) -> None:
        """Register a checkpoint's queries, whose answers have been reported already."""
        self._follow_paths(queries)
        self._columns.families = self.pipeline.store.families
        self._reregister(queries, announced)

    def start_again(self, announced: Mapping[str, float | None]) -> None:
        """Register every query anew, in a pipeline whose parts have been replaced by ones that hold only rows."""
        self._forget_plans()
        self.restore(dict(self.queries), announced)

    def _follow_paths(self, queries: Mapping[str, Query]) -> None:
        self.pipeline.store.follow_paths(name for query in queries.values() for name in query.stream_columns)

    def _replan(self, families: dict[str, int]) -> None:
        """Plan again the queries on each column whose type is about to change. No answer changes by that."""
        old = self._columns.families
        if families is old:
            return
        tested, ranked = retyped(old, families)
        self._columns.families = families
        try:
            if tested or ranked:
                queries = self.queries.items()
                stale = {
                    name: q
                    for name, q in queries
                    if tested.intersection(q.over.named if q.over else q.where)
                    or (not q.over and ranked.intersection(q.ranked))
                }
                self._reregister(stale, self.announced())
        except BaseException:
            self._columns.families = old
            raise

    def _reregister(self, queries: Mapping[str, Query], announced: Mapping[str, float | None]) -> None:
        """Register queries that have already accepted the held rows, and have reported their answers."""
        self._columns.checks_held_rows = False
        try:
            self._register_all(queries, quietly=True)
        finally:
            self._columns.checks_held_rows = True
        for name, query in queries.items():
            if isinstance(query, BoundedSum):
                self.pipeline.log.set_announced(self._registrations[name].id, announced[name])

    def _register_all(self, queries: Mapping[str, Query], quietly: bool) -> None:
        new: dict[str, Registration] = {}
        new_routes: list[SharedRoute] = []
        self.edits += 1
        try:
            for name, query in queries.items():
                new[name] = Registration(query, self.pipeline, ColumnLease(self._columns))
                self._register(name, query, new[name], new_routes)
            self._start(new, new_routes, quietly)
        except BaseException as error:
            if isinstance(error, MemoryError):  # a shared operator may be half changed
                self.pipeline.mark_damaged()
            for name, registration in new.items():
                if registration.id >= 0 and (old := self._registrations.get(name)):
                    self.pipeline.log.enlist(old.id, name, old.order, old.id, old.span_rule)  # it goes back
                self._unregister(registration)
            raise
        replaced = [self._registrations[name] for name in new if name in self._registrations]
        self._registrations.update(new)
        self.queries.update(queries)
        for registration in replaced:
            self._unregister(registration)

    def _register(self, name: str, query: Query, registration: Registration, new_routes: list[SharedRoute]) -> None:
        try:
            if query.over is None:
                registration.span = self._spans.acquire(name, query.span)
            else:
                self._register_groups(name, query.over, registration, new_routes)
            lease, span, pipeline = registration.lease, registration.span, registration.pipeline
            ranked = lease.ranked(query)
            order = lease.order(query, ranked)
            terms = lease.where(query.where)
        except InputError as error:
            raise InputError(f"query {short_repr(name)}: {error}", error.row, error.column) from None
        grouping = lease.grouping(query.per)
        registration.id = self.pipeline.log.open(grouping, isinstance(query, BoundedSum))
        store = span.rows if span else pipeline.store
        inputs = QueryInputs(store, ranked, order, terms, grouping, pipeline.keys, lease)
        planned = plan(query, inputs)
        registration.shared = self._shared_route(planned, registration, new_routes)
        if (operator := cast(Any, registration.shared.route.target)) is not None:
            operator.add(registration.id, *planned.arguments)
            registration.is_in_operator = True
        if query.over is not None:
            registration.row_order = Inputs(store, [], [], None, None, order)
        if query.is_ranked or query.over:
            registration.order = tuple((column.name, descends) for column, descends in order)
        if order:
            self.pipeline.log.order_as(registration.id, registration.row_order or planned.order or operator)
        if isinstance(query, Leaderboard):
            registration.standings = answers.Standings(operator, grouping, query.ties == "share")
            if registration.source is not None:
                registration.source.share_ranks_in(operator)

    def _register_groups(
        self, name: str, over: GroupBy, registration: Registration, new_routes: list[SharedRoute]
    ) -> None:
        """Use the operator of a query's `GroupBy`, and point the registration at the groups' rows."""
        from thsub_engine.planning import groups  # on first use, as operators are

        query = registration.query
        feeder = registration.feeder = Registration(query, self.pipeline, ColumnLease(self._columns))
        feeder.span = self._spans.acquire(name, query.span)
        rows = feeder.span.rows if feeder.span else self.pipeline.store
        feeder.shared = self._shared_route(
            groups.plan_groups(over, feeder.lease, self._columns, rows), feeder, new_routes
        )
        self._groups = self._groups or groups.SharedGroups(self.pipeline)
        source = registration.source = self._groups.acquire(query, cast(Any, feeder.route.target))
        source.columns.families = group_families(over, self._columns.families)
        registration.pipeline, registration.lease = source.pipeline, ColumnLease(source.columns)

    def _involves_groups(self, name: str, query: Query) -> bool:
        """Whether a new query, or the one that it replaces, is over groups."""
        return bool(query.over or self.queries.get(name, query).over)

    def _shared_route(
        self, planned: OperatorPlan, registration: Registration, new_routes: list[SharedRoute]
    ) -> SharedRoute:
        """Count one more user of the plan's route, and make it if it is the first."""
        key = planned.key, registration.pipeline, registration.span, *planned.routed
        shared = self._routes.get(key)
        if shared is None:
            operator = planned.make and planned.make()
            conditions = compiled(cheapest_first(planned.routed))
            route = Route(conditions, operator, registration.id if operator is None else -1)
            shared = self._routes[key] = SharedRoute(registration.pipeline, key, route, registration.span)
            new_routes.append(shared)
        shared.users += 1
        return shared

    def _start(self, new: Mapping[str, Registration], new_routes: list[SharedRoute], quietly: bool) -> None:
        """Load the window into the new routes, and log each query's answer, less that of the query it replaces."""
        first_answers = []
        for shared in new_routes:
            if shared.pipeline is self.pipeline:
                self.pipeline.spans.add(shared.route, shared.span)
        for span in {shared.span for shared in new_routes}:
            (span.router if span else self.pipeline.router).build_index()
        feeders = self._start_groups(new, new_routes)
        routes = [own.route for own in new_routes if own.pipeline is self.pipeline and own not in feeders]
        of_groups = []
        for name, registration in new.items():
            old = self._registrations.get(name)
            old_id, old_route = (old.id, old.route) if old else (-1, None)
            involves_groups = self._involves_groups(name, registration.query)
            before = self._as_delta(name, old, ()).added if old and involves_groups and not quietly else None
            self.pipeline.log.enlist(registration.id, name, registration.order, old_id, registration.span_rule)
            if not involves_groups:
                first_answers.append((registration.id, registration.route, old_id, old_route))
            elif not quietly:
                of_groups.append(self._first_delta(name, before, registration))
                first_answers += [] if registration.source else [(registration.id, registration.route, -1, None)]
        overdue = self.pipeline.overdue
        if of_groups:
            overdue = Changes.of([*(overdue or ()), *filter(None, of_groups)], overdue.late if overdue else None)
        if quietly:
            answers.announce(self.pipeline, [route for route in routes if route.target is not None], [])
        else:
            answers.announce(self.pipeline, routes, first_answers)
        self.pipeline.overdue = overdue

    def _first_delta(self, name: str, before: Table | None, new: Registration) -> Delta | None:
        """The difference of two answers, less the new one if that is not over groups: the change log will have it."""
        if new.source is not None:
            return first_delta(before, self._as_delta(name, new, ()), new.query.per)
        no_rows = Table.from_columns({"_seq": []})
        return first_delta(before, Delta(name, *self._bounds(new), no_rows, no_rows), ())

    def _start_groups(self, new: Mapping[str, Registration], new_routes: list[SharedRoute]) -> set[SharedRoute | None]:
        """Load the window into each new `GroupBy`, and the groups into new routes. Returns the former's routes."""
        feeders = {own.feeder.shared for own in new.values() if own.feeder}
        if self._groups is None or not feeders:
            return feeders
        answers.announce(self.pipeline, [shared.route for shared in new_routes if shared in feeders], [])
        self._groups.settle({own.source for own in new.values() if own.source})
        to_load: dict[Pipeline, list[Route]] = defaultdict(list)
        for shared in new_routes:
            if shared.pipeline is not self.pipeline:
                shared.pipeline.spans.add(shared.route, None)
                to_load[shared.pipeline] += [] if shared.route.target is None else [shared.route]
        for pipeline, routes in to_load.items():
            answers.announce(pipeline, routes, [])
        return feeders

    def _unregister(self, registration: Registration) -> None:
        if (shared := registration.shared) is not None:
            shared.users -= 1
            if not shared.users:
                shared.pipeline.spans.remove(shared.route)
                del self._routes[shared.key]
            elif registration.is_in_operator:
                cast(Any, shared.route.target).remove(registration.id)
        if registration.id >= 0:
            self.pipeline.log.close(registration.id)
        self._spans.release(registration.span)
        registration.lease.release()
        if self._groups is not None and registration.source is not None:
            self._groups.release(registration.query, registration.source)
        if registration.feeder is not None:
            self._unregister(registration.feeder)
