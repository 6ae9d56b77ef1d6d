"""What `stats` and `explain` report of a planner's routes and operators. The caller holds the pipeline's lock."""

import math
from collections.abc import Iterator, Mapping
from sys import getsizeof
from typing import Any, Final, cast

from thsub_engine._core.errors import short_repr
from thsub_engine._core.inspection import is_indexed, pipeline_bytes, route_bytes, row_count
from thsub_engine._core.store.lists import CodeListColumn
from thsub_engine.planning.columns import ColumnLease
from thsub_engine.planning.planner import Planner, Registration, SharedRoute
from thsub_engine.planning.terms import DistanceRangeTerm, ListRangeTerm, RangeTerm, Term, ValuesTerm
from thsub_engine.queries.distances import Operand

# Adding the bytes up takes time in proportion to them. So past the first figure, that is done again only once a row has
# come or gone for each so many bytes as the second.
SMALL_ENGINE: Final = 4 << 20
BYTES_PER_ROW: Final = 1 << 16

OPERATOR_NAMES: Final = {
    "TopKOperator": "top-k",
    "LeaderboardOperator": "leaderboard",
    "SkybandOperator": "skyband",
    "DominatingOperator": "top-k dominating",
    "SumOperator": "sum",
    "GroupByOperator": "group by",
    "NearbyOperator": "nearby rows",
    "LocalOperator": "dominance with distances",
}


class MemoryMeter:
    """Counts an engine's operators and bytes."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._operators = self._bytes = 0
        self._read_at = -1, 0, 0  # the planner's edits, and the rows pushed and held

    def read(self) -> tuple[int, int]:
        planner = self._planner
        pushed, held, *_ = planner.pipeline.counts()
        edits, last_pushed, last_held = self._read_at
        rows = pushed - last_pushed + abs(held - last_held)
        if edits != planner.edits or self._bytes <= SMALL_ENGINE + rows * BYTES_PER_ROW:
            operators = [own.route.target for own in planner.routes() if own.route.target is not None]
            self._operators = len(operators)
            self._bytes = sum(map(getsizeof, operators)) + sum(map(pipeline_bytes, planner.pipelines()))
            self._read_at = planner.edits, pushed, held
        return self._operators, self._bytes


def explain(planner: Planner, name: str) -> str:
    """Describe how a query is answered, in lines of the form `label: text`."""
    registration = planner.registration(name)
    query = registration.query
    lines = [f"query: {short_repr(name)}, a {type(query).__name__}"]
    if query.span is not None:
        lines.append(f"span: {short_repr(query.span)}")
    if query.over is not None and registration.feeder is not None:
        lines.append(f"groups: by {', '.join(map(short_repr, query.over.by))}")
        lines += [f"  {line}" for line in _stage(planner, name, registration.feeder, query.over.where)]
    return "\n".join([*lines, *_stage(planner, name, registration, query.where)])


def _stage(planner: Planner, name: str, registration: Registration, where: Mapping[Any, object]) -> Iterator[str]:
    """Describe one route and its operator."""
    shared = cast(SharedRoute, registration.shared)
    indexed = _indexed_operands(registration, where)
    yield f"indexed: {_listed(where, indexed)}"
    yield f"tested: {_listed(where, [operand for operand in where if operand not in indexed])}"
    if (operator := shared.route.target) is None:
        yield "operator: none, as the rows that meet the conditions are the answer"
        yield f"rows: {len(planner.result(name)):,}"
        yield f"bytes: {route_bytes(shared.route):,}"
        return
    sharing = "used by 1 query" if shared.users == 1 else f"shared by {shared.users:,} queries"
    kind = type(operator).__name__
    yield f"operator: {OPERATOR_NAMES[kind]}, {sharing}"
    yield f"rows: {cast(Any, operator).row_count if kind == 'GroupByOperator' else row_count(operator):,}"
    yield f"bytes: {getsizeof(operator):,}"


def _indexed_operands(registration: Registration, where: Mapping[Any, object]) -> list[Operand]:
    """List the operands for which an index spares the query the rows that fail their condition, or a part of it."""
    lease = ColumnLease(registration.lease.shared)
    try:
        terms = {operand: lease.terms(operand, condition) for operand, condition in where.items()}
        return [operand for operand, own in terms.items() if any(_is_indexed(registration, term) for term in own)]
    finally:
        lease.release()


def _is_indexed(registration: Registration, term: Term) -> bool:
    shared = cast(SharedRoute, registration.shared)
    if term in shared.routed:
        return is_indexed((shared.span or shared.pipeline).router, shared.route) and _has_bounds(term)
    operator: Any = shared.route.target
    if type(operator).__name__ == "NearbyOperator":
        is_one_value = isinstance(term, ValuesTerm) and term.size == 1
        return (is_one_value or isinstance(term, RangeTerm | DistanceRangeTerm)) and not cast(Any, term).negated
    match operator.found_by(registration.id):
        case "conditions":
            return _has_bounds(term)
        case "threshold":
            is_set = isinstance(term, ValuesTerm) and not (term.negated or isinstance(term.column, CodeListColumn))
            return is_set or term in registration.lease.pruning_ranges
    return False


def _has_bounds(term: Term) -> bool:
    """Whether an index of conditions prunes by a term."""
    if isinstance(term, DistanceRangeTerm):
        return not term.negated and term.high < math.inf
    return isinstance(term, RangeTerm) or (isinstance(term, ValuesTerm | ListRangeTerm) and not term.negated)


def _listed(where: Mapping[Any, object], operands: list[Any]) -> str:
    shown = (f"{short_repr(operand)} is {short_repr(_plain(where[operand]))}" for operand in operands)
    return "; ".join(shown) or "nothing"


def _plain(condition: object) -> object:
    return set(condition) if isinstance(condition, frozenset) else condition
