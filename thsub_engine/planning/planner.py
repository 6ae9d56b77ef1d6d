"""Registers queries with a pipeline, and takes them out again. The caller holds the pipeline's lock."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from thsub_engine._core import answers
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.output.netting import OrderTerms
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.routing.router import Route
from thsub_engine._core.routing.spans import SpanRouter
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.span import Span
from thsub_engine.planning.columns import ColumnLease, SharedColumns, retyped
from thsub_engine.planning.plans import OperatorPlan, QueryInputs, plan
from thsub_engine.planning.spans import SharedSpans
from thsub_engine.planning.terms import Selectivity, Term, compiled
from thsub_engine.queries.kinds import BoundedSum, Leaderboard, Query
from thsub_engine.windows import Window


@dataclass(slots=True, eq=False)
class SharedRoute:
    """A route, with the operator at its end if it has one, and how many queries use it."""

    key: Hashable
    route: Route
    terms: Sequence[Term]
    span: SpanRouter | None  # None for the whole window
    users: int = 0


@dataclass(slots=True, eq=False)
class Registration:
    """All that one query holds in the pipeline. It is filled in step by step, and can be undone from any step."""

    lease: ColumnLease
    id: int = -1  # in the change log
    shared: SharedRoute | None = None
    is_in_operator: bool = False
    order: OrderTerms | None = None  # for the deltas of a ranking query
    standings: answers.Standings | None = None  # of a leaderboard
    span: SpanRouter | None = None

    @property
    def span_rule(self) -> Span | None:
        """What gives its deltas their start, if that is not the window's."""
        return self.span and self.span.rows.span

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
        self._registrations: dict[str, Registration] = {}
        self._routes: dict[Hashable, SharedRoute] = {}
        self._columns = SharedColumns(pipeline, self.queries, judges_rows)
        self._spans = SharedSpans(pipeline, window)
        self._selectivity = Selectivity()
        pipeline.replan = partial(Planner._replan, weakref.proxy(self))  # a cycle would keep a dropped engine's rows

    def subscribe(self, queries: Mapping[str, Query], quietly: bool = False) -> Changes:
        """Register all the queries or none, and return their first answers unless `quietly`."""
        self._replan(self.pipeline.store.families)
        self._register_all(queries, quietly)
        return answers.pending(self.pipeline)

    def unsubscribe(self, name: str) -> None:
        del self.queries[name]
        self._unregister(self._registrations.pop(name))
        answers.tidy(self.pipeline)

    def result(self, name: str, tie_breaks: bytearray | None = None) -> Table:
        """Return a query's answer, and add its rows' tie-breaks to `tie_breaks`."""
        query, registration = self.queries[name], self._registrations[name]
        if isinstance(query, BoundedSum):
            value = self.pipeline.log.announced_value(registration.id)
            return Table.from_columns({"value": [value or 0.0]}).take([] if value is None else [0])
        shares_ranks = isinstance(query, Leaderboard) and query.ties == "share"
        return answers.result(
            self.pipeline,
            registration.id,
            registration.route,
            query.is_ranked,
            query.is_scored,
            shares_ranks,
            tie_breaks,
        )

    def answer_as_delta(self, name: str, key: tuple[str, ...]) -> Delta:
        """Return the delta that adds a query's whole answer."""
        answer, order = self.result(name, tie_breaks := bytearray()), self._registrations[name].order
        added = answer.select([column for column in answer.columns if column != "_rank"])
        start, end = self.pipeline.clock.closed_window or (None, None)
        if end is not None and (span := self._registrations[name].span_rule):
            start = span.start(self.pipeline.clock.to_dict()["closed"])
        return Delta(name, start, end, added.take([]), added, key, order, bytes(tie_breaks) or None)

    def standings(self, name: str) -> answers.Standings | None:
        """What reads a leaderboard's ranks and pages, or None for another kind of query."""
        return self._registrations[name].standings

    def announced(self) -> dict[str, float | None]:
        """The value that each sum last announced."""
        sums = [name for name, query in self.queries.items() if isinstance(query, BoundedSum)]
        return {name: self.pipeline.log.announced_value(self._registrations[name].id) for name in sums}

    def restore(self, queries: Mapping[str, Query], announced: Mapping[str, float | None]) -> None:
        """Register a checkpoint's queries, whose answers have been reported already."""
        self._columns.families = self.pipeline.store.families
        self._reregister(queries, announced)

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
                    name: q for name, q in queries if tested.intersection(q.where) or ranked.intersection(q.ranked)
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
        try:
            for name, query in queries.items():
                new[name] = Registration(ColumnLease(self._columns))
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
        lease = registration.lease
        span = registration.span = self._spans.acquire(name, query.span)
        try:
            ranked = lease.ranked(query)
            order = lease.order(query, ranked)
            terms = lease.where(query.where)
        except InputError as error:
            raise InputError(f"query {short_repr(name)}: {error}", error.row, error.column) from None
        grouping = lease.grouping(query.per)
        registration.id = self.pipeline.log.open(grouping, isinstance(query, BoundedSum))
        store = span.rows if span else self.pipeline.store
        inputs = QueryInputs(store, ranked, order, terms, grouping, self.pipeline.keys, lease)
        planned = plan(query, inputs)
        registration.shared = self._shared_route(planned, registration, new_routes)
        if (operator := cast(Any, registration.shared.route.target)) is not None:
            operator.add(registration.id, *planned.arguments)
            registration.is_in_operator = True
        if query.is_ranked:
            registration.order = tuple((column.name, descends) for column, descends in order)
        if order:
            self.pipeline.log.order_as(registration.id, planned.order or operator)
        if isinstance(query, Leaderboard):
            registration.standings = answers.Standings(operator, grouping, query.ties == "share")

    def _shared_route(
        self, planned: OperatorPlan, registration: Registration, new_routes: list[SharedRoute]
    ) -> SharedRoute:
        """Count one more user of the plan's route, and make it if it is the first."""
        key = planned.key, registration.span, *planned.routed
        shared = self._routes.get(key)
        if shared is None:
            operator = planned.make and planned.make()
            conditions = compiled(self._selectivity.enter(planned.routed))
            route = Route(conditions, operator, registration.id if operator is None else -1)
            shared = self._routes[key] = SharedRoute(key, route, planned.routed, registration.span)
            new_routes.append(shared)
        shared.users += 1
        return shared

    def _start(self, new: Mapping[str, Registration], new_routes: list[SharedRoute], quietly: bool) -> None:
        """Load the window into the new routes, and log each query's answer, less that of the query it replaces."""
        first_answers = []
        for shared in new_routes:
            self.pipeline.spans.add(shared.route, shared.span)
        routes = [shared.route for shared in new_routes]
        for name, registration in new.items():
            old = self._registrations.get(name)
            old_id, old_route = (old.id, old.route) if old else (-1, None)
            self.pipeline.log.enlist(registration.id, name, registration.order, old_id, registration.span_rule)
            first_answers.append((registration.id, registration.route, old_id, old_route))
        if quietly:
            answers.announce(self.pipeline, [route for route in routes if route.target is not None], [])
        else:
            answers.announce(self.pipeline, routes, first_answers)

    def _unregister(self, registration: Registration) -> None:
        if (shared := registration.shared) is not None:
            shared.users -= 1
            if not shared.users:
                self.pipeline.spans.remove(shared.route)
                self._selectivity.leave(shared.terms)
                del self._routes[shared.key]
            elif registration.is_in_operator:
                cast(Any, shared.route.target).remove(registration.id)
        if registration.id >= 0:
            self.pipeline.log.close(registration.id)
        self._spans.release(registration.span)
        registration.lease.release()
