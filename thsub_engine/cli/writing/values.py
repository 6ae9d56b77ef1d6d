"""Values as the output spells them."""

import json
import math
from collections.abc import Sequence
from json.encoder import encode_basestring
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = dict[str, Sequence[Any]]  # columns of None, text, numbers, booleans and JSON's containers


def plain_numbers(values: NDArray[Any]) -> list[Any]:
    """Whole numbers without a decimal point, and None for NaN."""
    if values.dtype.kind == "O":
        return [_plain_number(value) for value in values.tolist()]
    if values.dtype.kind != "f":
        return list(values.tolist())
    whole = (np.abs(values) < 2**53) & (np.floor(values) == values)
    plain = values.astype(object)
    plain[whole] = values[whole].astype(np.int64)
    plain[np.isnan(values)] = None
    return list(plain.tolist())


def _plain_number(value: object) -> object:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else int(value) if value.is_integer() and abs(value) < 2**53 else value


def iso_dates(values: NDArray[Any], zoned: bool) -> list[str | None]:
    """ISO 8601, with a fraction only where there is one."""
    moments, positions = np.unique(values.astype("datetime64[ns]"), return_inverse=True)
    zone = "Z" * zoned
    texts = [
        None if text == "NaT" else text.removesuffix("000").removesuffix("000").removesuffix(".000") + zone
        for text in np.datetime_as_string(moments).tolist()
    ]
    return [texts[at] for at in positions.tolist()]


def as_json(value: object) -> str:
    """Strict JSON. It has no infinity, but its readers take 1e999 for one."""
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
