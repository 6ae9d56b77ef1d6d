"""Reads one cell as a date, and holds dates in arrays. Other spellings are rewritten for the ISO 8601 parser."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any, Final, NamedTuple

import numpy as np

from thsub_engine._core.table.arrays import FrameColumn
from thsub_engine._core.table.scalars import INSTANTS, ZONED_INSTANTS, measure
from thsub_engine.cli.reading.blocks import Values, to_objects

ORDERS: Final = ("dmy", "mdy", "ymd")
MAX_CHARACTERS: Final = 100
NOT_A_TIME: Final = -(2**63)  # NumPy's NaT, as an integer

_MONTHS: Final = "january february march april may june july august september october november december"
_MONTH_NUMBERS: Final = {"sept": "9"} | {
    name[:length]: str(number) for number, name in enumerate(_MONTHS.split(), 1) for length in (3, None)
}
_PART: Final = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_GAP: Final = r"(?:[-/]|[.,] ?| )"
_FORM: Final = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}{_GAP}{_PART}{_GAP}{_PART}"
    r"(?:(?:t|,? )(?P<hour>\d\d?)(?P<minutes>:[\d:.,]+)? ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[+-][\d:]+)?)?",
    re.ASCII,
)


class ParsedDate(NamedTuple):
    nanoseconds: int  # since 1970; in UTC if `zoned`
    zoned: bool


def iso_date(text: str) -> ParsedDate | None:
    """Parse ISO 8601, as the library does."""
    family, nanoseconds = measure(text, iso_text=True)
    return ParsedDate(int(nanoseconds or 0), family == ZONED_INSTANTS) if family & (INSTANTS | ZONED_INSTANTS) else None


def date_readings(cell: str) -> dict[str, ParsedDate]:
    """The cell's value under each order of day, month and year that fits it."""
    if parsed := iso_date(cell):
        return dict.fromkeys(ORDERS, parsed)
    found = len(cell) <= MAX_CHARACTERS and _FORM.fullmatch(" ".join(cell.lower().split()))
    if not found:
        return {}
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            return {}
        hour = hour % 12 + 12 * (found["half"] == "pm")
    zone = "Z" if found["zone"] in ("utc", "gmt") else found["zone"] or ""
    time = f"T{hour:02}{found['minutes'] or ''}{zone}"
    return {order: parsed for order, day in _iso_days(found.group(1, 2, 3)).items() if (parsed := iso_date(day + time))}


def patterned_date(cell: str, pattern: str) -> ParsedDate | None:
    """The cell's value under a `strptime` pattern."""
    try:
        return iso_date(datetime.strptime(cell, pattern).isoformat())
    except (ValueError, re.error):
        return None


@lru_cache(maxsize=4096)
def _iso_days(parts: tuple[str, ...]) -> dict[str, str]:
    """A date's three parts as YYYY-MM-DD, under each order that makes them a real day."""
    days = {order: day for order in ORDERS if iso_date(day := _iso_day(**dict(zip(order, parts, strict=True))))}
    named_month = any(part.isalpha() for part in parts)
    if named_month and "dmy" in days:
        days.pop("ymd", None)  # 14-Mar-26, as spreadsheets write it
    if len(days) == 1 and (named_month or len(parts[0]) == 4):
        days = dict.fromkeys(ORDERS, *days.values())  # such a cell says nothing about the column's order
    return days


def _iso_day(d: str, m: str, y: str) -> str:
    if len(y) == 2:
        y = ("19" if y >= "69" else "20") + y  # as POSIX has it
    return f"{y}-{_MONTH_NUMBERS.get(m, m):0>2}-{d:0>2}"


def to_datetime64(nanoseconds: int) -> np.datetime64:
    """A date in nanoseconds, or in microseconds beyond the years that those reach, 1678 to 2261."""
    return np.datetime64(nanoseconds, "ns") if abs(nanoseconds) < 2**63 else np.datetime64(nanoseconds // 1000, "us")


def date_array(nanoseconds: Values) -> Values:
    """Turn int64, or Python integers of any size, into dates. They share a unit if one holds them all."""
    if nanoseconds.dtype != object:
        return nanoseconds.view("datetime64[ns]")
    present = nanoseconds != NOT_A_TIME
    if (nanoseconds[present] % 1000).any():
        return to_objects([None if count == NOT_A_TIME else to_datetime64(count) for count in nanoseconds])
    return np.where(present, nanoseconds // 1000, NOT_A_TIME).astype(np.int64).view("datetime64[us]")


def in_utc(times: Any) -> Any:
    """Give a date, or a column of them, the zone UTC. A lone date is given as text, which keeps nanoseconds."""
    if not isinstance(times, np.ndarray):
        return f"{np.datetime64(times)}Z"
    return FrameColumn(times, None, "UTC") if times.dtype.kind == "M" else list(map(in_utc, times))


def comparable(times: Values) -> Values:
    """Turn dates into nanoseconds, since NumPy overflows when it compares different units. Numbers stay."""
    if times.dtype == "datetime64[ns]":
        return times.view(np.int64)
    return to_objects([measure(time)[1] for time in times]) if times.dtype.kind in "MO" else times
