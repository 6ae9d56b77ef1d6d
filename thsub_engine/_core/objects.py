"""Python objects in cells: copies of those that can change, and times that `datetime` cannot hold."""

import sys
from datetime import datetime
from typing import Any

import numpy as np

from thsub_engine._core.errors import InputError


class FineDatetime(datetime):
    """A zoned time with digits past the microsecond. It compares and prints as the `datetime` without them."""

    nanosecond = 0


def with_nanoseconds(moment: datetime, nanosecond: int) -> datetime:
    """As a `Timestamp` for a user of pandas, who pushed it as one."""
    if pandas := sys.modules.get("pandas"):
        fine: datetime = pandas.Timestamp(moment) + pandas.Timedelta(nanosecond, "ns")
        return fine
    own = FineDatetime.combine(moment.date(), moment.timetz())
    own.nanosecond = nanosecond
    return own


def detached(value: Any) -> Any:
    """A copy of plain containers and arrays, to any depth, so that the caller may go on changing its own."""
    try:
        return _copy(value, {})
    except RecursionError:
        raise InputError("a value is nested too deeply to copy; flatten it") from None


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    kind = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if kind is list:
        items: list[Any] = copies.setdefault(id(value), [])
        items += [item if type(item) in ATOMS else _copy(item, copies) for item in value]
    elif kind is dict:
        fields: dict[Any, Any] = copies.setdefault(id(value), {})
        fields |= {name: item if type(item) in ATOMS else _copy(item, copies) for name, item in value.items()}
    elif kind is tuple:
        copies[id(value)] = tuple(_copy(item, copies) for item in value)
    elif kind in (set, bytearray, np.ndarray, np.void):
        copies[id(value)] = value.copy()
    return copies.get(id(value), value)


ATOMS = frozenset({str, int, float, bool, type(None)})
