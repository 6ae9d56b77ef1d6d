"""Plans a job: turns queries as a user gives them into the engine's queries, its window, and the fields to read."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from thsub_engine import BoundedSum, CountWindow, LimitError, Query, QueryError, TimeWindow, query_from_dict
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.arguments.options import KEY_OPTIONS, WindowOptions
from thsub_engine.cli.arguments.syntax import OrderClause, WhereClause, parse_names, parse_number
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import ParsedDate, to_datetime64
from thsub_engine.cli.reading.settings import FieldKind, InputField


class QuerySpec(NamedTuple):
    """A query's JSON form, and beside it the conditions, of which a column may have several, and the order."""

    arguments: Mapping[str, Any]
    conditions: Sequence[WhereClause]
    order: Sequence[OrderClause] = ()


@dataclass(frozen=True)
class QueryJob:
    queries: dict[str, Query]
    window: TimeWindow | CountWindow | None
    key: list[str]
    fields: list[InputField]
    add: list[str]  # the fields that are added to their key's, and do not replace them
    names_queries: bool = False  # each row of an answer says which query it is from
    layers: bool = False  # write every layer of the one skyline, and not only the first
    representatives: int | None = None  # or write only so many of its rows

    @property
    def time(self) -> InputField | None:
        return next((field for field in self.fields if field.role == "time"), None)


def plan_job(
    specs: Mapping[str, QuerySpec], options: WindowOptions, *, readable_keys: bool = False, whole_input: bool = False
) -> QueryJob:
    """Make the engine's queries and window, and choose how to convert each column that they name.

    `readable_keys` keeps keys as text, for a plot or a state. `whole_input` says that all rows are at hand to be
    sorted, so that a time far ahead can make no other row late.
    """
    try:
        window = _window(options, whole_input)
    except QueryError as error:
        # The engine's message names its arguments, which are the options' names too.
        raise UsageError(re.sub(r"\b([a-z_]+)=", _as_option, str(error).partition(": ")[2])) from error
    key = parse_names(options.key or (), "--key")
    fields = _FieldPlanner()
    if isinstance(window, TimeWindow):
        fields.add(window.on, FieldKind.DATE if window.dated else FieldKind.NUMERIC_TIME, "time")
    bare = {name: _query(name, spec, {}, [clause.column for clause in spec.order]) for name, spec in specs.items()}
    for name, query in bare.items():
        if isinstance(query, BoundedSum) and query.weights and len(key) != 1:
            raise UsageError(f"{short_repr(name)} gives weights to keys; name their one column with --key")
        for column in query.ranked:
            fields.add(column, FieldKind.NUMBER if isinstance(query, BoundedSum) else FieldKind.RANKED)
        readable_keys |= isinstance(query, BoundedSum)
    for query in bare.values():
        for column in query.per:
            fields.add(column, FieldKind.TEXT)
    for column in key:
        fields.add(column, FieldKind.TEXT if readable_keys else FieldKind.IDENTITY, "key")
    added = parse_names(options.add or (), "--add")
    if added and (window or not key):
        raise UsageError("--add keeps a total for each key, so it needs --key and takes no window")
    for column in added:
        fields.add(column, FieldKind.NUMBER)
        if column in key or fields.by_name[column].kind is not FieldKind.NUMBER:
            raise UsageError(f"--add: {short_repr(column)} cannot also be in --key or --per")
    queries = dict(bare)
    for name, spec in specs.items():
        if spec.order or spec.conditions:
            ordered = list(map(fields.ordered, spec.order))
            queries[name] = _query(name, spec, fields.where(spec.conditions), ordered)
    copies = [field for field in fields.by_name.values() if field.column in added]
    if any(field.kind is not FieldKind.NUMBER for field in copies):
        raise UsageError("--add: a total is a number, so it cannot be tested or ordered as text or as a date")
    return QueryJob(queries, window, key, list(fields.by_name.values()), [field.name for field in copies])


def _query(name: str, spec: QuerySpec, where: dict[str, Any], ordered: list[str]) -> Query:
    """Make a query. `ordered` names the field for each clause of its order."""
    arguments = {**spec.arguments, "where": where}
    if ordered:
        pairs = zip(spec.order, ordered, strict=True)
        arguments["order_by"] = [{"desc": field} if clause.descends else field for clause, field in pairs]
    if arguments.get("type") == "top_k" and (ties := arguments.pop("ties", "first")) != "first":
        arguments |= {"type": "leaderboard", "ties": ties}
    try:
        return query_from_dict(arguments)
    except (QueryError, LimitError) as error:
        raise UsageError(f"{short_repr(name)}: {error}") from error


def _as_option(argument: re.Match[str]) -> str:
    return f"--{argument[1].replace('_', '-')} "


def _window(options: WindowOptions, whole_input: bool) -> TimeWindow | CountWindow | None:
    given: dict[str, Any] = {
        name: value for name, value in vars(options).items() if value is not None and name not in KEY_OPTIONS
    }
    if not given:
        return None
    if "size" not in given:
        raise UsageError(f"--{next(iter(given)).replace('_', '-')} describes a window, which also needs --size")
    given.setdefault("slide", given["size"])
    for name in given.keys() & {"size", "slide", "offset", "lateness", "max_jump"}:
        number = parse_number(given[name])
        given[name] = given[name] if number is None else number
    if "time" in given:
        if given.get("max_jump", "off" if whole_input else None) == "off":
            given["max_jump"] = None
        return TimeWindow(given.pop("time").strip(), **given)
    for name, value in given.items():
        if name not in ("size", "slide") or not isinstance(value, int):
            option = f"--{name.replace('_', '-')} {short_repr(value)}"
            raise UsageError(f"{option} needs --time COLUMN; without it, --size and --slide count rows")
    return CountWindow(**given)


class _FieldPlanner:
    """Collects the fields to read. A column reaches the engine under its own name, converted for its first use.

    The engine takes one condition for each column, so a second one gets a copy of the column. So does a condition
    or an order that needs the cells converted in another way.
    """

    def __init__(self) -> None:
        self.by_name: dict[str, InputField] = {}

    def add(self, column: str, kind: FieldKind, role: str | None = None) -> None:
        if not column or column != column.strip():
            raise UsageError(f"{short_repr(column)} cannot be a column's name, which has no spaces at its ends")
        known = self.by_name.setdefault(column, InputField(column, column, kind, role))
        settles = known.kind is FieldKind.RANKED and kind in (FieldKind.NUMBER, FieldKind.DATE)
        self.by_name[column] = replace(known, kind=kind if settles else known.kind, role=known.role or role)

    def ordered(self, clause: OrderClause) -> str:
        """Name the field to order by. A key is text, but its copy orders 9 before 10."""
        column, kind = clause.column, FieldKind.TEXT if clause.as_text else FieldKind.ORDERED
        if column == "_seq":
            return column
        self.add(column, kind)
        own = self.by_name[column].kind
        return column if own is kind or (own.is_converted and kind.is_converted) else self._copy(column, kind, {})

    def where(self, conditions: Sequence[WhereClause]) -> dict[str, Any]:
        where: dict[str, Any] = {}
        for column, test in conditions:
            kind, zoned = _kind_of(column, test)
            name = self._field_for(column.strip(), kind, where)
            field = self.by_name[name]
            if None not in (zoned, field.zoned) and zoned != field.zoned:
                raise UsageError(f"the conditions on {short_repr(column)} mix times with and without a zone")
            self.by_name[name] = replace(field, zoned=zoned, is_tested=True)
            where[name] = _for_engine(test)
        return where

    def _field_for(self, column: str, kind: FieldKind, taken: Mapping[str, Any]) -> str:
        if kind is not FieldKind.LOOSE_NUMBER:
            self.add(column, kind)
        elif column in self.by_name:
            self.add(column, FieldKind.NUMBER)
        own = self.by_name.get(column)
        if (
            own
            and own.kind in (FieldKind.NUMBER, FieldKind.NUMERIC_TIME)
            and kind in (FieldKind.NUMBER, FieldKind.LOOSE_NUMBER)
        ):
            kind = own.kind
        if own and own.kind is kind and column not in taken:
            return column
        return self._copy(column, kind, taken)

    def _copy(self, column: str, kind: FieldKind, taken: Mapping[str, Any]) -> str:
        # A name from a user cannot end in a space, so none clashes with a copy's.
        copy = f"{column} ({kind.name.lower()}) "
        while copy in taken:
            copy += " "
        self.by_name.setdefault(copy, InputField(copy, column, kind))
        return copy


def _kind_of(column: str, test: Any) -> tuple[FieldKind, bool | None]:
    """Choose how cells are converted for a condition, and say whether its dates have zones."""
    if isinstance(test, dict) and "not" in test:
        test = test["not"]
    values = test if isinstance(test, list) else [test[end] for end in ("low", "high") if end in test]
    # The sort of a value is "text", None for a number, or for a date whether it has a zone.
    sorts = {
        value.zoned if isinstance(value, ParsedDate) else "text" if isinstance(value, str) else None for value in values
    }
    if len(sorts) > 1:
        raise UsageError(f"a condition on {short_repr(column)} mixes text, numbers, or times with and without a zone")
    sort = sorts.pop() if sorts else None
    if sort is None:
        return FieldKind.LOOSE_NUMBER if isinstance(test, list) and math.inf not in map(
            abs, test
        ) else FieldKind.NUMBER, None
    return (FieldKind.TEXT, None) if sort == "text" else (FieldKind.DATE, bool(sort))


def _for_engine(test: Any) -> Any:
    if isinstance(test, ParsedDate):
        return to_datetime64(test.nanoseconds)
    if isinstance(test, dict):
        return {name: _for_engine(item) for name, item in test.items()}
    return [_for_engine(item) for item in test] if isinstance(test, list) else test
