"""Turns queries into derived columns, routes and shared operators, and takes them down again.

The caller holds the pipeline's lock. Operators are imported on first use, which keeps `import thsub_engine` quick.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from thsub_engine._core import answers
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.routing.router import Route
from thsub_engine._core.store.derived import (
    RANKABLE,
    CodeColumn,
    Derived,
    PairColumn,
    Pins,
    RangeColumn,
    RankColumn,
    ValueColumn,
)
from thsub_engine._core.table.scalars import NUMBERS
from thsub_engine._core.table.table import Table
from thsub_engine.planning.terms import RangeTerm, Selectivity, SetCensus, Term, ValuesTerm, compiled
from thsub_engine.queries.conditions import Range, unwrapped
from thsub_engine.queries.kinds import BoundedSum, Dominance, Query, TopK, TopKDominating

D = TypeVar("D", bound=Derived)


@dataclass(slots=True, eq=False)
class Share:
    """A route, with the operator at its end if it has one, and how many queries use it."""

    key: Hashable
    route: Route
    terms: Sequence[Term]
    users: int = 0


@dataclass(slots=True, eq=False)
class Binding:
    """All that one subscription holds."""

    id: int = -1
    share: Share | None = None
    is_added: bool = False  # to the share's operator
    counted_set: ValuesTerm | None = None
    columns: list[Derived] = field(default_factory=list)
    pins: list[Pins] = field(default_factory=list)

    @property
    def route(self) -> Route:
        return cast(Share, self.share).route


class Planner:
    def __init__(self, pipeline: Pipeline, checks_rows: bool = True) -> None:
        """Without `checks_rows`, the caller vouches that the held rows suit every query that it subscribes."""
        self.pipeline = pipeline
        self.queries: dict[str, Query] = {}
        self.bindings: dict[str, Binding] = {}
        self._checks_rows = checks_rows
        self._shares: dict[Hashable, Share] = {}
        self._fresh: list[Route] = []  # made by the subscription under way
        self._selectivity, self._census = Selectivity(), SetCensus()
        self._columns: dict[Hashable, Derived] = {(ValueColumn, c.name): c for c in pipeline.key_columns}
        # The pipeline is a user of its key's columns.
        self._uses: dict[Derived, list[Any]] = {column: [key, 1] for key, column in self._columns.items()}

    def subscribe(self, queries: Mapping[str, Query], quietly: bool = False) -> Changes:
        """All or none. With `quietly`, the first answers are not logged."""
        bound: dict[str, Binding] = {}
        try:
            for name, query in queries.items():
                bound[name] = Binding()
                self._bind(name, query, bound[name])
            self._announce(bound, quietly)
        except BaseException as error:
            if isinstance(error, MemoryError):  # a shared operator may be half changed
                self.pipeline.mark_damaged()
            for name, binding in bound.items():
                if binding.id >= 0 and name in self.bindings:
                    self.pipeline.log.enlist(self.bindings[name].id, name, self.bindings[name].id)
                self._unbind(binding)
            raise
        finally:
            self._fresh = []
        replaced = [self.bindings[name] for name in bound if name in self.bindings]
        self.bindings.update(bound)
        self.queries.update(queries)
        for binding in replaced:
            self._unbind(binding)
        return answers.pending(self.pipeline)

    def unsubscribe(self, name: str) -> None:
        del self.queries[name]
        self._unbind(self.bindings.pop(name))
        answers.tidy(self.pipeline)

    def result(self, name: str) -> Table:
        query, binding = self.queries[name], self.bindings[name]
        if isinstance(query, BoundedSum):
            value = self.pipeline.log.announced(binding.id)
            return Table.from_columns({"value": [value or 0.0]}).take([] if value is None else [0])
        return answers.result(self.pipeline, binding.id, binding.route, query.is_scored)

    def announced(self) -> dict[str, float | None]:
        """The value that each sum last reported."""
        sums = [name for name, query in self.queries.items() if isinstance(query, BoundedSum)]
        return {name: self.pipeline.log.announced(self.bindings[name].id) for name in sums}

    def restore(self, queries: Mapping[str, Query], announced: Mapping[str, float | None]) -> None:
        """Subscribe a checkpoint's queries, whose answers are known already."""
        checked, self._checks_rows = self._checks_rows, False
        self.subscribe(queries, quietly=True)
        self._checks_rows = checked
        for name in self.announced():
            self.pipeline.log.set_announced(self.bindings[name].id, announced[name])

    def _announce(self, bound: Mapping[str, Binding], quietly: bool) -> None:
        lines = []
        for route in self._fresh:
            self.pipeline.router.add(route)
        for name, binding in bound.items():
            old = self.bindings.get(name)
            self.pipeline.log.enlist(binding.id, name, old.id if old else -1)
            lines.append((binding.id, binding.route, old.id if old else -1, old.route if old else None))
        if quietly:
            answers.announce(self.pipeline, [route for route in self._fresh if route.target is not None], [])
        else:
            answers.announce(self.pipeline, self._fresh, lines)

    def _bind(self, name: str, query: Query, binding: Binding) -> None:
        try:
            ranked = [self._ranked(binding, column) for column in query.ranked]
        except InputError as error:
            raise InputError(f"query {short_repr(name)}: {error}", error.row, error.column) from None
        terms = [self._term(binding, column, query.where[column]) for column in sorted(query.where)]
        grouping = self._grouping(binding, query.per)
        binding.id = self.pipeline.log.open(grouping)
        if isinstance(query, TopK):
            self._bind_top_k(binding, query, terms, ranked, grouping)
        elif isinstance(query, Dominance):
            self._bind_dominance(binding, query, terms, ranked, grouping)
        elif isinstance(query, BoundedSum):
            self._bind_sum(binding, query, terms, ranked)
        else:
            self._join(binding, binding.id, terms, lambda: None)
            return
        binding.is_added = True

    def _bind_top_k(
        self, binding: Binding, query: TopK, terms: list[Term], ranked: list[RankColumn], grouping: CodeColumn | None
    ) -> None:
        from thsub_engine._core.operators.topk.operator import TopKOperator

        # Only equalities and rare sets divide the rows among operators. Were each price range to have an operator of
        # its own, each would hold its own index of the rows.
        listed = [term for term in terms if isinstance(term, ValuesTerm) and not term.negated]
        routed = [term for term in listed if len(term.codes) == 1]
        binding.counted_set = min((t for t in listed if len(t.codes) > 1), key=lambda t: len(t.codes), default=None)
        if binding.counted_set and self._census.enter(binding.counted_set):
            routed.append(binding.counted_set)
        ranges = [term for term in terms if isinstance(term, RangeTerm) and not term.negated]
        own = [*ranges, *(term for term in terms if term not in routed and term not in ranges)]
        bounded = [term.column for term in ranges]

        def make() -> TopKOperator:
            same = {(column.name, NUMBERS): i for i, column in enumerate(ranked)}
            twins = [same.get((term.column.name, term.bounds.domain), -1) for term in ranges]
            return TopKOperator(self.pipeline.store.inputs(ranked, bounded, grouping, None), twins)

        has_sets = len(routed) < len(listed)  # one such query would cost the others their batches
        operator = self._join(binding, (TopK, grouping, has_sets, *ranked, *bounded), routed, make)
        operator.add(binding.id, query.k, list(query.weights.values()), compiled(own) if own else None)

    def _bind_dominance(
        self,
        binding: Binding,
        query: Dominance,
        terms: list[Term],
        ranked: list[RankColumn],
        grouping: CodeColumn | None,
    ) -> None:
        from thsub_engine._core.operators.dominance.dominating import DominatingOperator
        from thsub_engine._core.operators.dominance.skyband import SkybandOperator

        kind = DominatingOperator if isinstance(query, TopKDominating) else SkybandOperator
        maximize = [column in query.max for column in query.ranked]

        def make() -> DominatingOperator | SkybandOperator:
            return kind(self.pipeline.store.inputs(ranked, [], grouping, None), query.k, maximize)

        self._join(binding, (kind, grouping, query.k, *ranked, *maximize), terms, make).add(binding.id)

    def _bind_sum(self, binding: Binding, query: BoundedSum, terms: list[Term], ranked: list[RankColumn]) -> None:
        from thsub_engine._core.operators.sums.operator import SumOperator

        keys, codes, weights = self.pipeline.keys, None, None
        if query.weights is not None and keys is not None:
            binding.pins.append(Pins(keys, query.weights))
            codes, weights = list(binding.pins[-1].codes), list(query.weights.values())

        def make() -> SumOperator:
            return SumOperator(self.pipeline.store.inputs(ranked, [], None, keys))

        self._join(binding, (BoundedSum, *ranked), terms, make).add(binding.id, codes, weights, query.within)

    def _join(self, binding: Binding, kind: Hashable, terms: Sequence[Term], make: Callable[[], Any]) -> Any:
        """Share the route for these conditions and this kind of operator, and return the operator."""
        key = kind, *terms
        share = self._shares.get(key)
        if share is None:
            operator = make()
            route = Route(compiled(self._selectivity.enter(terms)), operator, binding.id if operator is None else -1)
            share = self._shares[key] = Share(key, route, terms)
            self._fresh.append(route)
        share.users += 1
        binding.share = share
        return share.route.target

    def _unbind(self, binding: Binding) -> None:
        if (share := binding.share) is not None:
            share.users -= 1
            if not share.users:
                self.pipeline.router.remove(share.route)
                self._selectivity.leave(share.terms)
                del self._shares[share.key]
            elif binding.is_added:
                cast(Any, share.route.target).remove(binding.id)
        if binding.counted_set:
            self._census.leave(binding.counted_set)
        if binding.id >= 0:
            self.pipeline.log.close(binding.id)
        for pins in binding.pins:
            pins.release()
        for column in reversed(binding.columns):
            use = self._uses[column]
            use[1] -= 1
            if not use[1]:
                del self._columns[use[0]], self._uses[column]
                self.pipeline.store.forget(column)

    def _column(self, binding: Binding, kind: type[D], *arguments: Any) -> D:
        key = cast(Hashable, (kind, *arguments))
        column = self._columns.get(key)
        if column is None:
            column = self._columns[key] = self.pipeline.store.derive(kind(*arguments), self._checks_rows)
            self._uses[column] = [key, 0]
        self._uses[column][1] += 1
        binding.columns.append(column)
        return cast(D, column)

    def _ranked(self, binding: Binding, name: str) -> RankColumn:
        store = self.pipeline.store
        if self._checks_rows and store.families.get(name, 0) & ~RANKABLE and (RankColumn, name) in self._columns:
            # Text that came before the column's first number was let in, and may still be held.
            store.forget(store.derive(RankColumn(name)))
        return self._column(binding, RankColumn, name)

    def _grouping(self, binding: Binding, names: tuple[str, ...]) -> CodeColumn | None:
        grouping: CodeColumn | None = None
        for name in sorted(names):
            column = self._column(binding, ValueColumn, name)
            grouping = column if grouping is None else self._column(binding, PairColumn, grouping, column)
        return grouping

    def _term(self, binding: Binding, name: str, condition: object) -> Term:
        test, negated = unwrapped(condition)
        if isinstance(test, Range):
            return RangeTerm(self._column(binding, RangeColumn, name, test.domain), test, negated)
        column = self._column(binding, ValueColumn, name)
        binding.pins.append(Pins(column, [value for value in test if value is not None]))
        return ValuesTerm(column, frozenset(binding.pins[-1].codes), negated)
