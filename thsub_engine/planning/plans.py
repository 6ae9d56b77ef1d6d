"""Which operator answers each kind of query, and which queries can share one.

To add a kind of query:

1. Define its class in `queries/kinds.py`, list it in `TYPES` there, and export it from the package.
2. Write its operator in a new folder of `_core/operators/`; `leaderboard/` is a small one to copy. It is a subclass of
   `Operator`, with `open_group`, `step_group` and `answer_group`, and for Python `add(id, ...)`, `remove(id)` and
   `check()`. The build finds its `.pyx` file by itself.
3. Write a function for it below, and add a case to `plan`, before that of any base class.
4. Define its answer in `group_answer` of `tests/support/model.py`, and draw it in `tests/support/inputs.py`. The state
   machine then checks it in every window.

Operators are imported on first use, which keeps `import thsub_engine` quick.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from thsub_engine._core.operators.base import Inputs, Operator
from thsub_engine._core.store.derived import CodeColumn, NumberColumn
from thsub_engine._core.store.places import DistanceFrom
from thsub_engine._core.store.store import Store
from thsub_engine._core.table.scalars import NUMBERS
from thsub_engine._core.window.span_rows import SpanRows
from thsub_engine.planning.columns import ColumnLease, Order, Source
from thsub_engine.planning.nearby import LARGEST_NEARBY_K, nearby_terms
from thsub_engine.planning.terms import Term, ValuesTerm, cheapest_first, compiled
from thsub_engine.queries.kinds import BoundedSum, Dominance, Leaderboard, Match, Query, TopK, TopKDominating


class QueryInputs(NamedTuple):
    """What a query reads, in the core's terms."""

    store: Store | SpanRows  # the latter if it has a span
    ranked: list[Source]  # columns, and then distances
    order: Order
    terms: list[Term]  # its `where`
    grouping: CodeColumn | None  # its `per`
    keys: CodeColumn | None  # the engine's key
    lease: ColumnLease  # holds whatever else the plan takes, until the query leaves


class OperatorPlan(NamedTuple):
    """Queries whose plans have equal `key` and `routed` share one route and one operator."""

    key: Hashable
    routed: list[Term]  # the conditions that the router tests; the operator sees only the rows that meet them
    make: Callable[[], Any] | None  # makes the operator; None if the routed rows are themselves the answer
    arguments: tuple[Any, ...] = ()  # of the operator's `add`, after the query's id
    order: Inputs | None = None  # has the query's own order of equal scores, if that is not its operator's


def plan(query: Query, inputs: QueryInputs) -> OperatorPlan:
    """Choose the operator for a query."""
    match query:
        case Match():  # matches share no route, so the key is the lease, which no other query has
            return OperatorPlan(inputs.lease, inputs.terms, None)
        case Leaderboard():
            return _leaderboard(query, inputs)
        case TopK() if query.distances:
            return _nearby(query, inputs) if query.k <= LARGEST_NEARBY_K else _leaderboard(query, inputs)
        case TopK():
            return _top_k(query, inputs)
        case Dominance():
            return _nearby(query, inputs) if query.distances else _dominance(query, inputs)
        case BoundedSum():
            return _bounded_sum(query, inputs)
    raise NotImplementedError(f"there is no plan for a {type(query).__name__}")


def _dominance(query: Dominance, inputs: QueryInputs) -> OperatorPlan:
    def make() -> Operator:
        columns = Inputs(inputs.store, _columns(inputs.ranked), [], inputs.grouping, None, inputs.order)
        return _dominance_operator(query, columns)

    maximize = [column in query.max for column in query.ranked]
    key = Dominance, query.is_ranked, inputs.grouping, query.k, *inputs.ranked, *maximize
    return OperatorPlan(key, inputs.terms, make)


def _dominance_operator(query: Dominance, columns: Inputs) -> Operator:
    from thsub_engine._core.operators.dominance.dominating import DominatingOperator
    from thsub_engine._core.operators.dominance.skyband import SkybandOperator

    kind = DominatingOperator if isinstance(query, TopKDominating) else SkybandOperator
    return kind(columns, query.k, [column in query.max for column in query.ranked])


def _nearby(query: TopK | Dominance, inputs: QueryInputs) -> OperatorPlan:
    from thsub_engine._core.operators.nearby.local import LocalOperator
    from thsub_engine._core.operators.nearby.operator import NearbyOperator

    own, ring, routed, tested = nearby_terms(query, inputs.terms, inputs.lease)
    columns = partial(Inputs, inputs.store, [], [], inputs.grouping, None)
    k, order, local = query.k, None, None
    if isinstance(query, TopK):
        ranked, weights = _score(query, inputs)
        order = columns(inputs.order) if inputs.order else None
    else:
        ranked, weights = inputs.ranked, [1.0 if operand in query.max else -1.0 for operand in query.ranked]
        local = LocalOperator(columns(inputs.order), ranked, partial(_dominance_operator, query))
        k = 0 if isinstance(query, TopKDominating) else k
    conditions = compiled(tested) if tested else None
    arguments = k, own, ring, conditions, tuple(ranked), weights, query.is_scored, order, local
    key = NearbyOperator, inputs.grouping, own.places
    return OperatorPlan(key, routed, lambda: NearbyOperator(columns(), own.places), arguments, order)


def _columns(sources: Sequence[Source]) -> list[NumberColumn]:
    return [source for source in sources if isinstance(source, NumberColumn)]


def _distances(sources: Sequence[Source]) -> list[DistanceFrom]:
    return [source for source in sources if isinstance(source, DistanceFrom)]


def _score(query: TopK, inputs: QueryInputs) -> tuple[Sequence[Source], list[float]]:
    """The columns and weights of a score. With `order_by` alone its first column is the score, which is not shown."""
    if query.weights:
        return inputs.ranked, list(query.weights.values())
    column, descends = inputs.order[0]
    return [column], [1.0 if descends else -1.0]


def _leaderboard(query: TopK, inputs: QueryInputs) -> OperatorPlan:
    from thsub_engine._core.operators.leaderboard.operator import LeaderboardOperator

    scored, weights = _score(query, inputs)

    def make() -> LeaderboardOperator:
        columns = Inputs(inputs.store, _columns(scored), [], inputs.grouping, None, inputs.order)
        return LeaderboardOperator(columns, weights, query.is_scored, _distances(scored))

    key = Leaderboard, inputs.grouping, query.is_scored, *scored, *weights, *inputs.order
    return OperatorPlan(key, inputs.terms, make, (query.k, isinstance(query, Leaderboard) and query.ties == "share"))


def _top_k(query: TopK, inputs: QueryInputs) -> OperatorPlan:
    from thsub_engine._core.operators.topk.operator import TopKOperator

    scored, weights = _score(query, inputs)
    ranking = inputs.store, inputs.grouping, query.is_scored, *scored, None, *inputs.order
    routed, ranges, *_ = inputs.lease.sharing(ranking, inputs.terms)
    own = [*ranges, *cheapest_first(term for term in inputs.terms if term not in routed and term not in ranges)]
    range_tested = [term.column for term in ranges]

    def make() -> TopKOperator:
        # A range on a ranked column also bounds that column's part of the score.
        positions = {(column.name, NUMBERS): i for i, column in enumerate(scored)}
        ranked_positions = [positions.get((term.column.name, term.bounds.domain), -1) for term in ranges]
        columns = Inputs(inputs.store, _columns(scored), range_tested, inputs.grouping, None, inputs.order)
        return TopKOperator(columns, ranked_positions, query.is_scored)

    # Queries with sets are kept apart, since one such query would turn off the others' batched scoring.
    tests_sets = any(isinstance(term, ValuesTerm) and not term.negated for term in own)
    key = TopK, ranking, tests_sets, *range_tested
    return OperatorPlan(key, [*routed], make, (query.k, weights, compiled(own) if own else None))


def _bounded_sum(query: BoundedSum, inputs: QueryInputs) -> OperatorPlan:
    from thsub_engine._core.operators.sums.operator import SumOperator

    codes = weights = None
    if query.weights is not None and inputs.keys is not None:
        codes, weights = list(inputs.lease.codes(inputs.keys, query.weights)), list(query.weights.values())

    def make() -> SumOperator:
        return SumOperator(Inputs(inputs.store, _columns(inputs.ranked), [], None, inputs.keys))

    return OperatorPlan((BoundedSum, *inputs.ranked), inputs.terms, make, (codes, weights, query.within))
