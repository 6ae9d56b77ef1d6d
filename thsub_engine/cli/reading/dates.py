"""The ways in which one cell can be read as a date or a date and time."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Final, NamedTuple

from thsub_engine._core.csv.cells import FIRST_YEAR, LAST_YEAR

ORDERS: Final = ("dmy", "mdy", "ymd")
NANOSECONDS: Final = 10**9
MAX_CHARACTERS: Final = 100

_EPOCH: Final = datetime(1970, 1, 1)
_MONTHS: Final = "january february march april may june july august september october november december"
_MONTH_NUMBERS: Final = {"sept": 9} | {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, None)
}
_PART: Final = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_GAP: Final = r"(?:[-/]|[.,] ?| )"
_FORM: Final = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}{_GAP}{_PART}{_GAP}{_PART}"
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d))?)?)?",
    re.ASCII,
)


class ParsedDate(NamedTuple):
    """Nanoseconds since 1970, in UTC if the cell gave a zone."""

    nanoseconds: int
    zoned: bool


def date_readings(cell: str) -> dict[str, ParsedDate]:
    """The cell's value under each order of day, month and year that fits it."""
    found = len(cell) <= MAX_CHARACTERS and _FORM.fullmatch(" ".join(cell.lower().split()))
    if not found or (time := _time_of_day(found)) is None:
        return {}
    parts = found.group(1, 2, 3)
    zoned = bool(found["zone"])
    return {order: ParsedDate(day * 86_400 * NANOSECONDS + time, zoned) for order, day in _days(parts).items()}


@lru_cache(maxsize=4096)
def _days(parts: tuple[str, ...]) -> dict[str, int]:
    days = {order: day for order in ORDERS if (day := _day(dict(zip(order, parts, strict=True)))) is not None}
    named_month = any(part.isalpha() for part in parts)
    if named_month and "dmy" in days:
        days.pop("ymd", None)  # 14-Mar-26, as spreadsheets write it
    if len(days) == 1 and (named_month or len(parts[0]) == 4):
        days = dict.fromkeys(ORDERS, *days.values())  # such a cell says nothing about its neighbours
    return days


def patterned_date(cell: str, pattern: str) -> ParsedDate | None:
    """The cell's value under a `strptime` pattern."""
    try:
        value = datetime.strptime(cell, pattern)
    except (ValueError, re.error):
        return None
    if not FIRST_YEAR <= value.year <= LAST_YEAR:
        return None
    zoned = value.tzinfo is not None
    elapsed = value - (_EPOCH.replace(tzinfo=UTC) if zoned else _EPOCH)
    return ParsedDate(elapsed // timedelta(microseconds=1) * 1000, zoned)


def _day(parts: dict[str, str]) -> int | None:
    """Days since 1970."""
    day, month, year = parts["d"], parts["m"], parts["y"]
    if not (day.isdigit() and year.isdigit()) or len(day) > 2 or len(year) not in (2, 4):
        return None
    number = int(month) if month.isdigit() and len(month) <= 2 else _MONTH_NUMBERS.get(month, 0)
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as POSIX has it
    try:
        elapsed = date(full_year, number, int(day)) - _EPOCH.date()
    except ValueError:
        return None
    return elapsed.days if FIRST_YEAR <= full_year <= LAST_YEAR else None


def _time_of_day(found: re.Match[str]) -> int | None:
    """Nanoseconds since midnight, less the zone's offset."""
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found["half"] == "pm")
    if hour > 23 or minute > 59 or second > 59:
        return None
    offset = int(found["hours"] or 0) * 60 + int(found["minutes"] or 0)
    minutes = hour * 60 + minute + (offset if found["sign"] == "-" else -offset)
    return (minutes * 60 + second) * NANOSECONDS + int((found["part"] or "").ljust(9, "0"))
