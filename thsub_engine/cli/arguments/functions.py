"""Parses the options that are written as functions, `--agg` and `--distance`, and also `--span`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Final

from thsub_engine import Distance, GeoDistance, LimitError, QueryError
from thsub_engine._core.errors import did_you_mean, short_repr
from thsub_engine.cli.arguments.syntax import QUOTED, items, parse_number, unquoted
from thsub_engine.cli.errors import UsageError
from thsub_engine.queries.distances import BaseDistance
from thsub_engine.queries.groups import AGGREGATES
from thsub_engine.queries.spans import UNITS

_NAME: Final = rf"""{QUOTED}\s*|(?!["'\s])[^,=()]+"""
# An argument may hold quotes, or one level of brackets, as in sum(price (net)).
_CALL: Final = re.compile(rf"""\s*(?:({_NAME})=\s*)?(\w+)\s*\(((?>{QUOTED}|\([^()]*\)|[^()])*+)\)\s*(?:,|\Z)""")
_ARGUMENT: Final = re.compile(rf"""\s*(?:({_NAME})=)?\s*({QUOTED}|(?!["'\s])[^,=]+)\s*(?:,|\Z)""")
_AGG_EXAMPLE: Final = "'n=count()' or 'delay=mean(dep_delay)'"
_DISTANCE_EXAMPLE: Final = "'km=geo(59.91,10.75)' or 'd=euclidean(x=1.5,y=2)'"


def parse_aggregates(options: Iterable[str]) -> dict[str, dict[str, str]]:
    """Parse `n=count(), mean(delay)` into JSON forms by name. Without a name, those are `count` and `mean_delay`."""
    aggregates: dict[str, dict[str, str]] = {}
    for name, function, argument in _calls(options, "--agg", _AGG_EXAMPLE):
        function = "mean" if function == "avg" else function
        if function not in AGGREGATES:
            advice = did_you_mean(function, AGGREGATES) or f"; give one of {', '.join(AGGREGATES)}"
            raise UsageError(f"--agg: there is no function {short_repr(function)}{advice}")
        column = "" if argument == "*" else unquoted(argument).strip()
        if not column and function != "count":
            raise UsageError(f"--agg: {function} needs a column, as in {function}(price)")
        name = name or f"{function}_{column}".removesuffix("_")
        if name in aggregates:
            raise UsageError(f"--agg: two aggregates are called {short_repr(name)}")
        aggregates[name] = {"type": function} | ({"column": column} if column else {})
    return aggregates


def parse_distances(options: Iterable[str]) -> dict[str, BaseDistance]:
    """Parse `km=geo(59.91,10.75)` and `d=euclidean(x=1.5,y=2)`."""
    distances: dict[str, BaseDistance] = {}
    for name, function, arguments in _calls(options, "--distance", _DISTANCE_EXAMPLE):
        if not name or name in distances or name.startswith("_") or function not in ("geo", "euclidean"):
            raise UsageError(f"--distance: give each a name of its own and a point, as in {_DISTANCE_EXAMPLE}")
        found = items(_ARGUMENT, arguments, "--distance", _DISTANCE_EXAMPLE)
        pairs = [(unquoted(each[1] or ""), unquoted(each[2])) for each in found]
        try:
            distances[name] = _geo_distance(pairs) if function == "geo" else _euclidean_distance(pairs)
        except (QueryError, LimitError) as error:
            raise UsageError(f"--distance {short_repr(name)}: {error}") from error
    return distances


def parse_span(span: Any, zone: Any) -> Any:
    """Return the JSON form of a span, which may also be a number as text, or a calendar's unit."""
    if isinstance(span, str) and span.lower() in UNITS:
        return {"calendar": span.lower(), "tz": "UTC" if zone is None else zone}
    if zone is not None:
        raise UsageError(f"--tz is the zone of a calendar, so it needs a --span of {', '.join(UNITS)}")
    number = parse_number(span) if isinstance(span, str) else None
    return span if number is None else number


def _calls(options: Iterable[str], option: str, example: str) -> Iterator[tuple[str, str, str]]:
    """Yield each call's name, function and arguments."""
    for text in options:
        for found in items(_CALL, text, option, example):
            yield unquoted(found[1] or "").strip(), found[2].lower(), found[3].strip()


def _geo_distance(pairs: list[tuple[str, str]]) -> GeoDistance:
    place, columns = [value for name, value in pairs if not name], {name: value for name, value in pairs if name}
    if len(place) != 2 or columns.keys() - {"lat", "lon"}:
        raise QueryError("write geo(LATITUDE,LONGITUDE), and add lat=COLUMN,lon=COLUMN unless those are their names")
    return GeoDistance(_coordinate(place[0]), _coordinate(place[1]), **columns)


def _euclidean_distance(pairs: list[tuple[str, str]]) -> Distance:
    point = {name: _coordinate(value) for name, value in pairs}
    if "" in point or len(point) < len(pairs):
        raise QueryError("give each column once with its coordinate, as in euclidean(x=1.5,y=2)")
    return Distance(point)


def _coordinate(text: str) -> float:
    if (number := parse_number(text)) is None:
        raise QueryError(f"{short_repr(text)} is not a number")
    return number
