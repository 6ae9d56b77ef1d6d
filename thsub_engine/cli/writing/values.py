"""Spells single values for the output."""

import json
import math
from collections.abc import Sequence
from json.encoder import encode_basestring
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.table.scalars import measure

Rows: TypeAlias = dict[str, Sequence[Any]]  # columns of None, text, numbers, booleans and JSON's containers


def plain_numbers(values: NDArray[Any]) -> list[Any]:
    """List the numbers, with whole ones as integers and None for NaN."""
    return list(map(_plain_number, values.tolist()))


def _plain_number(value: object) -> object:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else int(value) if value.is_integer() and abs(value) < 2**53 else value


def iso_dates(values: NDArray[Any], zoned: bool) -> list[str | None]:
    """Spell dates in ISO 8601, with a fraction only where there is one."""
    if values.dtype.kind != "M":  # dates in several units, or None
        return [_iso_date(measure(value)[1], zoned) for value in values]
    dates, positions = np.unique(values, return_inverse=True)
    fine = dates.astype(np.promote_types(dates.dtype, "datetime64[us]"))
    texts = [None if text == "NaT" else _trimmed(text, zoned) for text in np.datetime_as_string(fine).tolist()]
    return [texts[at] for at in positions.tolist()]


def _iso_date(nanoseconds: Any, zoned: bool) -> str | None:
    if nanoseconds is None:
        return None
    return _trimmed(f"{np.datetime64(nanoseconds // 10**9, 's')}.{nanoseconds % 10**9:09}", zoned)


def _trimmed(text: str, zoned: bool) -> str:
    """Drop the zeros that end a fraction of six or nine digits, in threes."""
    return text.removesuffix("000").removesuffix("000").removesuffix("000").removesuffix(".") + "Z" * zoned


def as_json(value: object) -> str:
    """Spell a value in strict JSON. That has no infinity, but its readers take 1e999 for one."""
    if isinstance(value, str):
        return encode_basestring(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else "null" if math.isnan(value) else f"{'-' * (value < 0)}1e999"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(str(name))}: {as_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return "null" if value is None else json.dumps(value)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value)
    return "" if value is None else as_json(value)
