"""Turns a query as a user gives it into the engine's query, in terms of the fields that are read for it."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from thsub_engine import LimitError, Query, QueryError, query_from_dict
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.arguments.fields import FieldPlanner, add_test, kind_of
from thsub_engine.cli.arguments.syntax import OrderClause, WhereClause
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.settings import FieldKind
from thsub_engine.queries.distances import BaseDistance, Operand, columns_of
from thsub_engine.queries.groups import Aggregate, GroupBy

AGGREGATED_KINDS: Final = {
    "sum": FieldKind.NUMBER,
    "mean": FieldKind.NUMBER,
    "min": FieldKind.RANKED,
    "max": FieldKind.RANKED,
}


class QuerySpec(NamedTuple):
    """A query's JSON form, and beside it the conditions, of which a column may have several, and the order."""

    arguments: Mapping[str, Any]
    conditions: Sequence[WhereClause]  # on the input's rows
    order: Sequence[OrderClause] = ()
    having: Sequence[WhereClause] = ()  # on the groups' rows, if `arguments` has "over"

    def renamed(self, names: Mapping[str, Operand]) -> "QuerySpec":
        """Replace names wherever the query ranks, orders or tests its own rows by them."""

        def operand(name: Any) -> Any:
            return names.get(name, name) if isinstance(name, str) else name

        arguments = dict(self.arguments)
        for name in arguments.keys() & {"min", "max", "per"}:
            listed = arguments[name] if isinstance(arguments[name], list) else [arguments[name]]
            arguments[name] = [_form(operand(item)) for item in listed]
        if isinstance(weights := arguments.get("weights"), dict | list) and arguments.get("type") != "bounded_sum":
            pairs = map(list, weights.items()) if isinstance(weights, dict) else weights
            arguments["weights"] = [
                [_form(operand(pair[0])), *pair[1:]] if isinstance(pair, list) and pair else pair for pair in pairs
            ]
        order = [clause._replace(column=operand(clause.column)) for clause in self.order]
        having = [clause._replace(column=operand(clause.column)) for clause in self.having]
        return QuerySpec(arguments, self.conditions, order, having)

    def with_distances(self, distances: Mapping[str, BaseDistance]) -> "QuerySpec":
        """Put each distance in place of its name."""
        conditions = [
            clause._replace(column=distances.get(clause.column, clause.column))  # type: ignore[arg-type]
            for clause in self.conditions
        ]
        return self.renamed(distances)._replace(conditions=conditions)


def make_query(name: str, spec: QuerySpec, where: Mapping[Operand, Any], ordered: Sequence[Operand] = ()) -> Query:
    """Make a query. `ordered` names the field for each clause of its order, unless the clauses do."""
    arguments = {**spec.arguments, "where": _pairs(where)}
    if spec.order:
        pairs = zip(spec.order, ordered or [clause.column for clause in spec.order], strict=True)
        arguments["order_by"] = [{"desc": _form(field)} if clause.descends else _form(field) for clause, field in pairs]
    if arguments.get("type") == "top_k" and (ties := arguments.pop("ties", "first")) != "first":
        arguments |= {"type": "leaderboard", "ties": ties}
    try:
        return query_from_dict(arguments)
    except (QueryError, LimitError) as error:
        message = str(error).replace("in the GroupBy's own where=", "with --where")
        raise UsageError(f"{short_repr(name)}: {message}") from error


def bare_query(name: str, spec: QuerySpec) -> Query:
    """Make a query without its conditions on the input, to check it and to see what it names."""
    return make_query(name, spec, _having(spec))


def grouped_query(name: str, spec: QuerySpec, bare: Query, over: GroupBy, fields: FieldPlanner) -> Query:
    """Make a query over groups, and plan the fields that they are made from."""
    aggregated = {name: _aggregated(aggregate, fields) for name, aggregate in over.aggregates.items()}
    where = fields.where(spec.conditions)
    by = {column: fields.grouped(column, _kind_to_group_by(column, spec, bare)) for column in over.by}
    for column, test in spec.having:
        if isinstance(column, str):
            _check_having(column, test, over.aggregates.get(column), (by | aggregated)[column], fields)
    aggregates = {
        name: aggregate.to_dict() | ({"column": aggregated[name]} if aggregate.column else {})
        for name, aggregate in over.aggregates.items()
    }
    spec = spec.renamed(by)
    form = {"by": list(by.values()), "where": _pairs(where), "aggregates": aggregates}
    return make_query(name, spec._replace(arguments={**spec.arguments, "over": form}), _having(spec))


def _aggregated(aggregate: Aggregate, fields: FieldPlanner) -> str:
    """Name the field that an aggregate reads; the name is empty if it reads none."""
    if aggregate.column is None:
        return ""
    if kind := AGGREGATED_KINDS.get(aggregate.type_name):
        return fields.converted(aggregate.column, kind)
    return fields.copy(aggregate.column, FieldKind.COUNTED, takes_lists=True)


def _kind_to_group_by(column: str, spec: QuerySpec, bare: Query) -> FieldKind:
    """A column is grouped as it was typed, unless the query needs its numbers or dates."""
    tested = {kind_of(column, test)[0] for own, test in spec.having if own == column}
    if tested & {FieldKind.NUMBER, FieldKind.LOOSE_NUMBER} or column in columns_of(bare.distances):
        return FieldKind.NUMBER
    if FieldKind.DATE in tested:
        return FieldKind.DATE
    if column in bare.ranked:
        return FieldKind.RANKED
    for clause in (clause for clause in spec.order if clause.column == column):
        return FieldKind.TEXT if clause.as_text or FieldKind.TEXT in tested else FieldKind.ORDERED
    return FieldKind.TEXT if FieldKind.TEXT in tested else FieldKind.GROUP


def _check_having(column: str, test: Any, aggregate: Aggregate | None, field: str, fields: FieldPlanner) -> None:
    """Check a condition on a column of the groups, and have that column's `field` converted to suit it."""
    kind, zoned = kind_of(column, test)
    kind = FieldKind.NUMBER if kind is FieldKind.LOOSE_NUMBER else kind
    if kind is FieldKind.COUNTED:
        return
    held = FieldKind.NUMBER
    if aggregate is None or AGGREGATED_KINDS.get(aggregate.type_name) is FieldKind.RANKED:
        held = fields.settle(field, kind)
    if held is not kind and (held, kind) != (FieldKind.NUMERIC_TIME, FieldKind.NUMBER):
        sort = {FieldKind.TEXT: "text", FieldKind.DATE: "a date"}.get(kind, "a number")
        raise UsageError(f"--having: {short_repr(column)} cannot be compared with {sort}")
    if zoned is not None:
        fields.expect_zone(field, zoned)


def _having(spec: QuerySpec) -> dict[Operand, Any]:
    where: dict[Operand, Any] = {}
    for column, test in spec.having:
        add_test(where, column, test)
    return where


def _form(operand: Any) -> Any:
    return operand.to_dict() if isinstance(operand, BaseDistance) else operand


def _pairs(where: Mapping[Operand, Any]) -> list[list[Any]]:
    return [[_form(operand), test] for operand, test in where.items()]
