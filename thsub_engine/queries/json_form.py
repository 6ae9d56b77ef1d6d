"""Converts a query's arguments to strict JSON, and back.

A condition is a value, a list of values, `{"low":, "high":, "closed":}`, `{"not": condition}` or
`{"all": [condition, ...]}`. A value that JSON has no form for is a one-key object, such as
`{"datetime": "2026-03-04T10:30:00"}`.

A distance is an object too, so `weights` or `where` with one among its keys is a list of `[key, value]` pairs.
"""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from importlib import import_module
from typing import Any

import numpy as np

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.table import scalars
from thsub_engine.queries.conditions import DEEPEST_ALL, All, Not, Range
from thsub_engine.queries.distances import BaseDistance, distance_from_dict
from thsub_engine.queries.durations import duration_of
from thsub_engine.queries.order import Desc
from thsub_engine.queries.spans import Calendar

DEEPEST = 20  # tuples within tuples


# For each key of a one-key object, what makes the value from its content.
READERS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "datetime64": np.datetime64,
    "nanoseconds": duration_of,
    "bytes": bytes.fromhex,
    "decimal": lambda text: import_module("decimal").Decimal(text),
    "uuid": lambda text: import_module("uuid").UUID(text),
}


def encode_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    form: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value for name, value in arguments.items()
    }
    if "within" in form:
        form["within"] = _encode_value(form["within"])
    if "span" in form:
        form["span"] = _encode_span(form["span"])
    if "where" in form:
        form["where"] = _encode_pairs({name: _encode_condition(condition) for name, condition in form["where"].items()})
    for name in form.keys() & {"min", "max", "order_by"}:
        form[name] = [_encode_term(term) for term in form[name]]
    if weights := form.get("weights"):
        form["weights"] = _encode_pairs(weights)
    return form


def decode_arguments(form: Mapping[str, Any]) -> dict[str, Any]:
    arguments = dict(form)
    if "within" in form:
        arguments["within"] = _decode_value(form["within"])
    if "span" in form:
        arguments["span"] = _decode_span(form["span"])
    for name, item in ("where", "condition"), ("weights", "weight"):
        if isinstance(form.get(name), list):
            arguments[name] = _decode_pairs(form[name], name, item)
    if isinstance(where := arguments.get("where"), Mapping):
        arguments["where"] = {name: _decode_condition(condition) for name, condition in where.items()}
    for name in "min", "max", "order_by":
        if isinstance(terms := form.get(name), list | Mapping):
            arguments[name] = [_decode_term(term, name) for term in (terms if isinstance(terms, list) else [terms])]
    return arguments


def _encode_span(span: object) -> Any:
    return {"calendar": span.unit, "tz": span.tz} if isinstance(span, Calendar) else _encode_value(span)


def _decode_span(form: object) -> object:
    if not isinstance(form, Mapping) or form.keys() == {"nanoseconds"}:
        return _decode_value(form)
    if form.keys() - {"tz"} != {"calendar"}:
        raise QueryError(f'span is {short_repr(form)}; give a duration, a number or {{"calendar": unit, "tz": zone}}')
    return Calendar(form["calendar"], form.get("tz", "UTC"))


def _encode_pairs(mapping: Mapping[Any, Any]) -> Any:
    if all(isinstance(key, str) for key in mapping):
        return dict(mapping)
    return [[_encode_term(key), value] for key, value in mapping.items()]


def _decode_pairs(pairs: list[Any], name: str, item: str) -> dict[Any, Any]:
    problem = f"{name} {short_repr(pairs)}: give an object, or a list of [key, {item}] pairs"
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise QueryError(problem)
    try:
        return {distance_from_dict(key) if _is_distance(key) else _decode_value(key): value for key, value in pairs}
    except TypeError as error:  # a key that has no hash
        raise QueryError(problem) from error


def _is_distance(form: object) -> bool:
    return isinstance(form, Mapping) and ("distance" in form or "geo_distance" in form)


def _encode_term(term: object) -> Any:
    if isinstance(term, Desc):
        return {"desc": _encode_term(term.column)}
    return term.to_dict() if isinstance(term, BaseDistance) else _encode_value(term)


def _decode_term(term: object, name: str) -> object:
    if not isinstance(term, Mapping):
        return term
    if name != "order_by" or _is_distance(term):
        return distance_from_dict(term)
    if list(term) != ["desc"]:
        raise QueryError(f'order_by has {short_repr(term)}; give a name or {{"desc": name}}, or a distance for a name')
    return Desc(distance_from_dict(term["desc"]) if _is_distance(term["desc"]) else term["desc"])


def _encode_condition(condition: object) -> Any:
    if isinstance(condition, Not):
        return {"not": _encode_condition(condition.condition)}
    if isinstance(condition, All):
        return {"all": sorted(map(_encode_condition, condition.conditions), key=repr)}
    if isinstance(condition, frozenset):
        return sorted(map(_encode_value, condition), key=repr)
    if isinstance(condition, Range):
        return {"low": _encode_bound(condition.low), "high": _encode_bound(condition.high), "closed": condition.closed}
    return _encode_value(condition)


def _decode_condition(form: object, negated: bool = False, depth: int = 0) -> object:
    if isinstance(form, list):
        return [_decode_value(value) for value in form]
    if isinstance(form, Mapping) and form.keys() == {"not"} and not negated:
        return Not(_decode_condition(form["not"], True, depth))
    if isinstance(form, Mapping) and form.keys() == {"all"} and isinstance(form["all"], list) and depth < DEEPEST_ALL:
        return All(*(_decode_condition(part, False, depth + 1) for part in form["all"]))
    if isinstance(form, Mapping) and form and form.keys() <= {"low", "high", "closed"}:
        return Range(_decode_value(form.get("low")), _decode_value(form.get("high")), form.get("closed", "both"))
    return _decode_value(form)


def _encode_bound(bound: Any) -> Any:
    family, size = scalars.measure(bound)
    if family & (scalars.INSTANTS | scalars.ZONED_INSTANTS):
        if isinstance(bound, date):
            return bound.isoformat()
        return str(bound.astype(np.promote_types(bound.dtype, "datetime64[s]")))
    return _encode_value(size if family & scalars.NUMBERS else bound)


def _encode_value(value: object) -> Any:
    family, size = scalars.measure(value)
    if isinstance(value, float) and math.isinf(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return {"tuple": [_encode_value(part) for part in value]}
    if family == scalars.DURATIONS:
        return {"nanoseconds": size}
    if isinstance(value, date) and size is not None and size % 1000 == 0:
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    if family == scalars.INSTANTS:
        return {"datetime64": str(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if (module := type(value).__module__) in ("decimal", "uuid"):
        return {module: str(value)}
    raise QueryError(
        f"{short_repr(value)} has no JSON form; use text, a number or a date-time in a query that is saved"
    )


def _decode_value(form: object, depth: int = 0) -> object:
    if not isinstance(form, Mapping):
        return form
    if len(form) == 1 and depth < DEEPEST:
        ((kind, content),) = form.items()
        if kind == "tuple" and isinstance(content, list):
            return tuple(_decode_value(part, depth + 1) for part in content)
        if kind in READERS and type(content) is (int if kind == "nanoseconds" else str):
            try:
                return READERS[kind](content)
            except (ValueError, ArithmeticError) as error:
                raise QueryError(f"{short_repr(content)} is not a valid {kind}") from error
    forms = "a value, a list, {'low':, 'high':}, {'not':} or {'all': [...]}"
    raise QueryError(f"{short_repr(form)} is not a condition; give {forms}")
