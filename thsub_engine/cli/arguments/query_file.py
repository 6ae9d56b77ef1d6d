"""Reads `queries.toml`: named queries, and the key, window and other settings that they share."""

import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any, Final

from thsub_engine._core.errors import LimitError, QueryError, did_you_mean, short_repr
from thsub_engine.cli.arguments.functions import parse_aggregates, parse_span
from thsub_engine.cli.arguments.options import KEY_OPTIONS, OTHER_OPTIONS, StreamOptions
from thsub_engine.cli.arguments.specs import QuerySpec
from thsub_engine.cli.arguments.syntax import OrderClause, WhereClause, parse_bound, parse_order, parse_where
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import iso_date
from thsub_engine.queries.conditions import DEEPEST_ALL
from thsub_engine.queries.distances import Operand, distance_from_dict

MAX_BYTES: Final = 100_000_000
MISSING: Final = {"missing": True}  # stands for the null that TOML lacks
WINDOW_SETTINGS: Final = [field.name for field in fields(StreamOptions) if field.name not in OTHER_OPTIONS]


def read_queries(path: Path) -> tuple[dict[str, QuerySpec], dict[str, Any]]:
    """Return the queries, and the file's values for the options that its queries share."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise LimitError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a file of queries")
        return parse_queries(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"{path}: this is not UTF-8, as TOML is; the queries come first, then the data") from error
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def parse_queries(text: str) -> tuple[dict[str, QuerySpec], dict[str, Any]]:
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"this is not TOML: {error}") from error
    settings = _settings(document)
    tables = _table(document.pop("queries", {}), "queries") | document
    if not tables:
        raise UsageError('there is no query; start one with [queries.NAME] and type = "skyline"')
    return {name: _spec(name, table) for name, table in tables.items()}, settings


def _settings(document: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in _table(document.pop("window", {}), "window").items():
        name = "time" if name == "on" else name  # as `TimeWindow` calls it
        if name not in WINDOW_SETTINGS:
            raise UsageError(f"[window] has no setting {short_repr(name)}{did_you_mean(name, WINDOW_SETTINGS)}")
        if type(value) not in (str, int, float):
            raise UsageError(f"[window]: {name} must be text or a number, not {short_repr(value)}")
        settings[name] = str(value)
    for option in OTHER_OPTIONS:
        if option in document and not isinstance(document[option], dict):  # a table is a query of that name
            settings[option] = _setting(option, document.pop(option))
    return settings


def _setting(option: str, value: object) -> str | list[str]:
    """Spell a setting as its option would."""
    if option in KEY_OPTIONS:
        return ['"' + name.replace('"', '""') + '"' for name in _texts(value, f"{option} must be a column's name")]
    if option == "distance":
        return _texts(value, 'distance must be text such as "km=geo(59.91,10.75)"')
    if option == "now" and type(value) is not bool and isinstance(value, date | int | float):
        return value.isoformat() if isinstance(value, date) else str(value)
    if not isinstance(value, str):
        raise UsageError(f"{option} must be text, not {short_repr(value)}")
    return value


def _texts(value: object, rule: str) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{rule}, or a list of them")
    return texts


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        advice = "; put it under [window]" * (name in WINDOW_SETTINGS)
        example = "a table such as [queries.NAME] or [window]"
        raise UsageError(f"{short_repr(name)} must be {example}, not {short_repr(value)}{advice}")
    return value


def _spec(name: str, table: object) -> QuerySpec:
    arguments = dict(_table(table, name))
    try:
        order, where = _order(arguments.pop("order_by", [])), _where(arguments.pop("where", []))
        if arguments.keys() & {"span", "tz"}:
            arguments["span"] = parse_span(arguments.get("span"), arguments.pop("tz", None))
        if "over" in arguments:  # the JSON form, in which the query's own `where` tests the groups
            over = arguments["over"] = dict(_table(arguments["over"], "over"))
            return QuerySpec(arguments, _where(over.pop("where", [])), order, where)
        if "group_by" not in arguments:
            return QuerySpec(arguments, where, order)
        aggregates = parse_aggregates(_texts(arguments.pop("agg", []), 'agg must be text such as "n=count()"'))
        arguments["over"] = {"by": arguments.pop("group_by"), "aggregates": aggregates}
        return QuerySpec(arguments, where, order, _where(arguments.pop("having", [])))
    except (UsageError, QueryError) as error:
        raise UsageError(f"query {short_repr(name)}: {error}") from error


def _where(where: Any) -> list[WhereClause]:
    """Read conditions: texts as for `--where`, or the JSON form."""
    if isinstance(where, Mapping):
        return [WhereClause(column, _test(test)) for column, test in where.items()]
    clauses = []
    for item in where if isinstance(where, list) else [where]:
        if isinstance(item, str):
            clauses += parse_where(item)
        elif isinstance(item, list) and len(item) == 2 and isinstance(item[0], str | dict):
            clauses.append(WhereClause(_operand(item[0]), _test(item[1])))
        else:
            raise UsageError('where must be text such as "price<=200", a list of such texts, or a table')
    return clauses


def _order(terms: Any) -> list[OrderClause]:
    """Read `order_by`: text as for `--order-by`, or the JSON form."""
    if isinstance(terms, str):
        return parse_order([terms])
    clauses = []
    for term in terms if isinstance(terms, list) else [terms]:
        descends = isinstance(term, dict) and term.keys() == {"desc"}
        column = term["desc"] if descends else term
        if not (isinstance(column, str) or (isinstance(column, dict) and column.keys() & {"distance", "geo_distance"})):
            raise UsageError('order_by must be text such as "points desc, at", or as in [{desc = "points"}, "at"]')
        clauses.append(OrderClause(_operand(column), descends))
    return clauses


def _operand(form: str | dict[str, Any]) -> Operand:
    return form if isinstance(form, str) else distance_from_dict(form)


def _test(test: object, negated: bool = False, depth: int = 0) -> Any:
    """Check a condition in the JSON form, and return it with its values as `parse_where` would give them."""
    if not isinstance(test, dict) or test == MISSING:
        return [None if item == MISSING else _value(item) for item in (test if isinstance(test, list) else [test])]
    if test.keys() == {"not"} and not negated:
        return {"not": _test(test["not"], True, depth)}
    if test.keys() == {"all"} and isinstance(test["all"], list) and depth < DEEPEST_ALL:
        return {"all": [_test(part, False, depth + 1) for part in test["all"]]}
    if unknown := test.keys() - {"low", "high", "closed"}:
        forms = "low, high and closed, or else not, all or missing = true"
        raise UsageError(f"a condition has {forms}; it has no {short_repr(min(unknown))}")
    return {name: value if name == "closed" else _bound(value) for name, value in test.items()}


def _bound(value: object) -> object:
    bound = parse_bound(value) if isinstance(value, str) else _value(value)
    if bound is None or isinstance(bound, str):
        raise UsageError(f"{short_repr(value)} is not a number or a date, so it cannot be a bound")
    return bound


def _value(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, date) and (moment := iso_date(value.isoformat())):
        return moment
    raise UsageError(f"{short_repr(value)} cannot be a condition's value")
