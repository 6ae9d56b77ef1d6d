"""Reads a frame's schema before any job starts: a query's faults, the columns behind paths, and the types of groups."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from pyspark.sql import Column, types

from thsub_engine._core.errors import InputError, QueryError, short_repr
from thsub_engine.distributed.partial_groups import check_splits
from thsub_engine.engine import Engine
from thsub_engine.planning.schema_checker import fault
from thsub_engine.queries.groups import Aggregate, Count, CountDistinct, GroupBy, Max, Min, PartialSum, Sum
from thsub_engine.queries.kinds import Dominance, Leaderboard, Match, Query, TopK
from thsub_engine.queries.order import column_of

Types = Mapping[str, types.DataType]  # by the user's names

# A value of each kind of column, on which an engine can find a query's faults.
SAMPLES: dict[Any, object] = {
    types.NullType: None,
    types.NumericType: 0,
    types.BooleanType: False,
    (types.StringType, types.CharType, types.VarcharType): "1970-01-01",
    types.BinaryType: b"",
    types.DateType: date(1970, 1, 1),
    types.TimestampType: datetime(1970, 1, 1, tzinfo=UTC),
    types.TimestampNTZType: datetime(1970, 1, 1),
    types.DayTimeIntervalType: timedelta(),
}


def check_kind(query: Query) -> None:
    """Raise unless Spark can answer the query exactly."""
    if not isinstance(query, Dominance | TopK | Match):
        kinds = "a Skyline, Skyband, TopK, TopKDominating or Match"
        raise QueryError(f"on Spark, a query must be {kinds}, not {short_repr(query)}")
    if isinstance(query, Leaderboard):
        raise QueryError("the query is a Leaderboard, whose ranks need every row in one place; on Spark, use a TopK")
    if query.span is not None:
        raise QueryError(f"on Spark, a query takes no span={short_repr(query.span)}; give it a window of that size")
    if query.over:
        check_splits(query.over, "the query")
    elif isinstance(query, TopK) and "_seq" in map(column_of, query.order_by):
        raise QueryError("order_by names '_seq', but a Spark frame has no order of arrival; name one of its columns")


def check_fit(query: Query, fields: list[types.StructField]) -> None:
    """Raise a `QueryError` unless the query fits these columns."""
    names = [field.name for field in fields]
    if problem := fault(type(query).__name__, query, dict.fromkeys(names, 0)):  # an engine would wait for a path
        raise QueryError(problem)
    engine = Engine(columns=names)
    engine.push_one({field.name: _sample(field.dataType) for field in fields})
    try:
        engine.subscribe(type(query).__name__, query)
    except InputError as error:
        raise QueryError(f"the type of column {short_repr(error.column)} does not suit the query ({error})") from None
    for field in fields:
        if query.over and field.name in query.over.by and _sample(_element_type(field.dataType)) == []:
            kind = field.dataType.simpleString()
            raise QueryError(f"the query groups by {short_repr(field.name)}, which is a {kind}; name one of its fields")


def followed(path: str, column: Column, name: str, kind: types.DataType) -> Iterator[tuple[Column, types.DataType]]:
    """Yield each way in which a path leads from the column called `name` into its structs and maps."""
    if path == name:
        yield column, kind
    elif path.startswith(f"{name}.") and isinstance(kind, types.StructType):
        for field in sorted(kind.fields, key=lambda field: len(field.name)):
            yield from followed(path, column.getField(field.name), f"{name}.{field.name}", field.dataType)
    elif path.startswith(f"{name}.") and isinstance(kind, types.MapType) and isinstance(kind.keyType, types.StringType):
        parts = path.removeprefix(f"{name}.").split(".")
        for key in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            yield from followed(path, column.getItem(key), f"{name}.{key}", kind.valueType)


def group_types(over: GroupBy, kinds: Types) -> dict[str, types.DataType]:
    """The types of the groups' columns, given those of the stream's."""
    by = {name: _element_type(kinds[name]) for name in over.by}
    return by | {name: _aggregate_type(aggregate, kinds) for name, aggregate in over.aggregates.items()}


def _aggregate_type(aggregate: Aggregate, kinds: Types) -> types.DataType:
    match aggregate:
        case Count() | CountDistinct():
            return types.LongType()
        case PartialSum():
            return types.BinaryType()
        case Min() | Max():
            return kinds[str(aggregate.column)]
        case Sum() if isinstance(kinds[str(aggregate.column)], types.IntegralType | types.BooleanType):
            return types.LongType()
    return types.DoubleType()


def _element_type(kind: types.DataType) -> types.DataType:
    return _element_type(kind.elementType) if isinstance(kind, types.ArrayType) else kind


def _sample(kind: types.DataType) -> object:
    return next((value for kinds, value in SAMPLES.items() if isinstance(kind, kinds)), [])
