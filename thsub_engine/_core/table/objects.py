"""Copies the containers in cells, and stands in for times that `datetime` cannot hold."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime
from typing import Any

import numpy as np

from thsub_engine._core.errors import InputError

ATOMS = frozenset({str, int, float, bool, type(None)})  # need no copy


class FineDatetime(datetime):
    """A zoned time with digits past the microsecond. It compares and prints as the `datetime` without them."""

    nanosecond = 0


def with_nanoseconds(moment: datetime, nanosecond: int) -> datetime:
    """Add nanoseconds to a time. It becomes a `Timestamp` if pandas is loaded, since that is how it was pushed."""
    if pandas := sys.modules.get("pandas"):
        fine: datetime = pandas.Timestamp(moment) + pandas.Timedelta(nanosecond, "ns")
        return fine
    own = FineDatetime.combine(moment.date(), moment.timetz())
    own.nanosecond = nanosecond
    return own


def detached(value: Any) -> Any:
    """Copy plain containers and arrays, to any depth, so that the caller may go on changing its own."""
    if type(value) in (list, dict) and ATOMS.issuperset(map(type, value.values() if type(value) is dict else value)):
        return value.copy()  # a push of rows with a flat list is 3 times as fast for this
    try:
        return _copy(value, {})
    except RecursionError:
        raise InputError("a value is nested too deeply to copy; flatten it") from None


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    kind = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if kind in (list, deque):
        items = copies[id(value)] = value.copy()
        items.clear()
        items += [item if type(item) in ATOMS else _copy(item, copies) for item in value]
    elif kind in (dict, OrderedDict, defaultdict, Counter):
        fields = copies[id(value)] = value.copy()
        for name, item in value.items():
            fields[name] = item if type(item) in ATOMS else _copy(item, copies)
    elif kind is tuple:
        copies[id(value)] = tuple(_copy(item, copies) for item in value)
    elif kind in (set, bytearray, np.ndarray, np.void):
        own = copies[id(value)] = value.copy()
        if kind is np.ndarray and value.dtype == object:
            for position, item in np.ndenumerate(value):
                own[position] = _copy(item, copies)
    return copies.get(id(value), value)
