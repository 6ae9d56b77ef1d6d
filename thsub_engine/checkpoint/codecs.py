"""How each kind of object is split into parts for storing, and joined again.

Only what is listed here can be built from a file. Subclasses are refused, since they would come back changed.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import CheckpointError, short_repr

UUID_BYTES = 16  # one more is read, so that longer data is refused without being converted whole
MAX_FIELDS = 4096  # in a structured dtype
# Dtypes must match these before NumPy parses them, since it accepts unsafe ones such as a unit divided by zero.
TIME_UNIT = r"(\[([1-9][0-9]{0,8})?[a-zA-Z]{1,2}\])?"
_PLAIN_DTYPE = re.compile(rf"[<>|][biufcSUVMm][0-9]{{1,9}}{TIME_UNIT}")


class ObjectCodec(NamedTuple):
    """Splits one kind of object into parts, and joins them again."""

    arity: int  # how many parts `join` takes as arguments; 0 if it takes one list of any length
    split: Callable[[Any], Iterable[Any]]  # raises ValueError for a value that cannot be stored
    join: Callable[..., Any]
    copies: bool = False  # `join` copies its parts, so a file in which objects share a long one is refused


def _pairs(mapping: dict[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _paired(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _join_fraction(numerator: str, denominator: str) -> Fraction:
    return Fraction(int(numerator, 16), int(denominator, 16))


def _zone_of(moment: datetime | time) -> tzinfo | None:
    """The zone to store. One from another library becomes its offset, which keeps the instant and the wall time."""
    zone = moment.tzinfo
    if zone is None or type(zone) is timezone or (type(zone) is ZoneInfo and zone.key):
        return zone
    offset = moment.utcoffset()
    return None if offset is None else timezone(offset)


def _named_zone(key: str) -> ZoneInfo:
    try:
        return ZoneInfo(key)
    except (ZoneInfoNotFoundError, OSError) as error:
        reason = f"it uses the time zone {short_repr(key)}, which is unknown here; install tzdata"
        raise CheckpointError(reason) from error


def _split_zone(zone: ZoneInfo) -> tuple[str]:
    if not zone.key:
        raise ValueError("is a time zone with no name")
    return (zone.key,)


_day = attrgetter("year", "month", "day")
_clock = attrgetter("hour", "minute", "second", "microsecond")


def _split_datetime(moment: datetime) -> tuple[Any, ...]:
    return *_day(moment), *_clock(moment), _zone_of(moment)


def _pandas() -> ModuleType:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise CheckpointError("it holds pandas values; install pandas") from error
    return pandas


def _join_timestamp(instant: np.datetime64, zone: tzinfo | None) -> Any:
    stamp = _pandas().Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize(UTC).tz_convert(zone)


def _split_array(array: NDArray[Any] | np.generic) -> tuple[Any, ...]:
    if array.dtype.kind in "OT":
        return array.dtype.kind, array.shape, array.ravel().tolist()
    description = np.lib.format.dtype_to_descr(array.dtype)
    _dtype(description)
    return description, array.shape, array.tobytes()


def _join_array(description: Any, shape: tuple[int, ...], content: Any) -> NDArray[Any]:
    if description in ("O", "T"):
        return np.fromiter(content, object).astype(description).reshape(shape)
    return np.frombuffer(content, _dtype(description)).reshape(shape).copy()


def _dtype(description: Any) -> np.dtype[Any]:
    """Build a dtype from its description, or raise ValueError unless all its fields are of plain types."""
    pending, budget = [description], MAX_FIELDS
    while pending and (budget := budget - 1):
        part = pending.pop()
        if isinstance(part, list) and all(type(size) is int for field in part for shape in field[2:] for size in shape):
            pending += [field[1] for field in part]
        elif not (isinstance(part, str) and _PLAIN_DTYPE.fullmatch(part)):
            raise ValueError(f"has a field of type {short_repr(part)}")
    if pending or not (dtype := np.lib.format.descr_to_dtype(description)).itemsize:
        raise ValueError("has too many fields, or none")
    return np.dtype(dtype)


CODECS: dict[str, ObjectCodec] = {
    "list": ObjectCodec(0, iter, list),
    "tuple": ObjectCodec(0, iter, tuple),
    "set": ObjectCodec(0, iter, set),
    "frozenset": ObjectCodec(0, iter, frozenset),
    "dict": ObjectCodec(0, _pairs, _paired),
    "OrderedDict": ObjectCodec(0, _pairs, lambda parts: OrderedDict(_paired(parts))),
    "None": ObjectCodec(0, lambda _: (), lambda _: None),
    "bool": ObjectCodec(1, lambda truth: (int(truth),), bool),
    "big int": ObjectCodec(1, lambda whole: (hex(whole),), lambda text: int(text, 16), copies=True),
    "complex": ObjectCodec(2, attrgetter("real", "imag"), complex),
    "bytearray": ObjectCodec(1, lambda data: (bytes(data),), lambda data: bytearray(memoryview(data)), copies=True),
    "Decimal": ObjectCodec(1, lambda number: (str(number),), Decimal, copies=True),
    "Fraction": ObjectCodec(2, lambda ratio: map(hex, ratio.as_integer_ratio()), _join_fraction, copies=True),
    "UUID": ObjectCodec(1, lambda uuid: (uuid.bytes,), lambda data: UUID(int=int.from_bytes(data[: UUID_BYTES + 1]))),
    "date": ObjectCodec(3, _day, date),
    "time": ObjectCodec(
        6, lambda at: (*_clock(at), _zone_of(at), at.fold), lambda *parts: time(*parts[:5], fold=parts[5])
    ),
    "datetime": ObjectCodec(8, _split_datetime, datetime),
    "folded datetime": ObjectCodec(8, _split_datetime, lambda *parts: datetime(*parts, fold=1)),
    "timedelta": ObjectCodec(3, attrgetter("days", "seconds", "microseconds"), timedelta),
    "timezone": ObjectCodec(0, lambda zone: zone.__getinitargs__(), lambda parts: timezone(*parts)),
    "ZoneInfo": ObjectCodec(1, _split_zone, _named_zone),
    "numpy.ndarray": ObjectCodec(3, _split_array, _join_array, copies=True),
    "numpy scalar": ObjectCodec(3, _split_array, lambda *parts: _join_array(*parts)[()], copies=True),
    "numpy.str_": ObjectCodec(
        1, lambda text: (str.__str__(text),), lambda text: np.str_(str.__str__(text)), copies=True
    ),
    "numpy.bytes_": ObjectCodec(
        1, lambda data: (bytes.__bytes__(data),), lambda data: np.bytes_(b"" + data), copies=True
    ),
    "numpy.MaskedConstant": ObjectCodec(0, lambda _: (), lambda _: np.ma.masked),
    "pandas.NAType": ObjectCodec(0, lambda _: (), lambda _: _pandas().NA),
    "pandas.NaTType": ObjectCodec(0, lambda _: (), lambda _: _pandas().NaT),
    "pandas.Timestamp": ObjectCodec(2, lambda stamp: (stamp.asm8, _zone_of(stamp)), _join_timestamp),
    "pandas.Timedelta": ObjectCodec(1, lambda span: (span.asm8,), lambda span: _pandas().Timedelta(span)),
}

_STANDARD: tuple[type, ...] = (
    *(str, bytes, int, float, bool, complex, bytearray, list, tuple, set, frozenset, dict, OrderedDict),
    *(Decimal, Fraction, UUID, date, time, datetime, timedelta, timezone, ZoneInfo),
)
_NAMES = {kind: kind.__name__ for kind in _STANDARD} | {type(None): "None"}


def kind_name(value: object) -> str:
    """The name under which a value is stored: a key of `CODECS`, or "str", "bytes", "int" or "float"."""
    name = _NAMES.get(type(value))
    if name == "int" and not -(2**63) <= value < 2**63:  # type: ignore[operator]
        return "big int"
    if name == "datetime" and value.fold:  # type: ignore[attr-defined]
        return "folded datetime"
    if name:
        return name
    # By name, so that pandas is not imported to learn that a value is not from it.
    name = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    if name in CODECS:
        return name
    if isinstance(value, np.generic) and name.startswith("numpy."):
        return "numpy scalar"
    raise ValueError(f"is of type {type(value).__qualname__}")
