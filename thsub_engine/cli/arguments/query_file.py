"""Reads `queries.toml`: named queries, and the key and window that they share."""

import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any, Final

from thsub_engine._core.errors import LimitError, did_you_mean, short_repr
from thsub_engine.cli.arguments.job import QuerySpec
from thsub_engine.cli.arguments.options import KEY_OPTIONS, WindowOptions
from thsub_engine.cli.arguments.syntax import OrderClause, WhereClause, parse_bound, parse_order, parse_where
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import iso_date

MAX_BYTES: Final = 100_000_000
WINDOW_SETTINGS: Final = [field.name for field in fields(WindowOptions) if field.name not in KEY_OPTIONS]


def read_queries(path: Path) -> tuple[dict[str, QuerySpec], dict[str, Any]]:
    """Return the queries, and the file's values for the window's options."""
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
    for option in KEY_OPTIONS:
        if option not in document or isinstance(document[option], dict):  # a table is a query of that name
            continue
        names = document.pop(option)
        names = names if isinstance(names, list) else [names]
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"{option} must be a column's name, or a list of them")
        settings[option] = ['"' + name.replace('"', '""') + '"' for name in names]
    return settings


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        advice = "; put it under [window]" * (name in WINDOW_SETTINGS)
        example = "a table such as [queries.NAME] or [window]"
        raise UsageError(f"{short_repr(name)} must be {example}, not {short_repr(value)}{advice}")
    return value


def _spec(name: str, table: object) -> QuerySpec:
    arguments = dict(_table(table, name))
    where = arguments.pop("where", [])
    try:
        order = _order(arguments.pop("order_by", []))
        if isinstance(where, Mapping):
            return QuerySpec(arguments, [WhereClause(column, _test(test)) for column, test in where.items()], order)
        texts = where if isinstance(where, list) else [where]
        if not all(isinstance(text, str) for text in texts):
            raise UsageError('where must be text such as "price<=200", a list of such texts, or a table')
        return QuerySpec(arguments, [condition for text in texts for condition in parse_where(text)], order)
    except UsageError as error:
        raise UsageError(f"query {short_repr(name)}: {error}") from error


def _order(terms: Any) -> list[OrderClause]:
    """Read `order_by`: text as for `--order-by`, or the JSON form."""
    if isinstance(terms, str):
        return parse_order([terms])
    clauses = []
    for term in terms if isinstance(terms, list) else [terms]:
        descends = isinstance(term, dict) and term.keys() == {"desc"}
        if not isinstance(column := term["desc"] if descends else term, str):
            raise UsageError('order_by must be text such as "points desc, at", or as in [{desc = "points"}, "at"]')
        clauses.append(OrderClause(column, descends))
    return clauses


def _test(test: object, negated: bool = False) -> Any:
    """Check a condition in the JSON form, and return it with its values as `parse_where` would give them."""
    if not isinstance(test, dict):
        return [_value(item) for item in (test if isinstance(test, list) else [test])]
    if test.keys() == {"not"} and not negated:
        return {"not": _test(test["not"], negated=True)}
    if unknown := test.keys() - {"low", "high", "closed"}:
        raise UsageError(f"a condition has low, high and closed, or else not; it has no {short_repr(min(unknown))}")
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
