"""Durations, as windows and spans take them."""

import re
from datetime import timedelta
from typing import TypeAlias

import numpy as np

from thsub_engine._core.errors import QueryError

Duration: TypeAlias = int | float | str | timedelta | np.timedelta64

LONGEST_TEXT = 200  # characters of a duration
TIME_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_LONGER_UNITS = {"m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
NANOSECONDS = TIME_UNITS | {"µs": 10**3} | {unit: seconds * 10**9 for unit, seconds in _LONGER_UNITS.items()}
_DURATION_PART = r"([0-9]{1,20})(?:\.([0-9]{1,20}))? ?(ns|us|µs|ms|min|s|m|h|d|w) ?"


def parse_duration(text: str, label: str) -> int:
    """Read text such as "1h30m" as nanoseconds. `label` starts the message of an error."""
    body = text.strip()
    if len(body) > LONGEST_TEXT or not re.fullmatch(f"[-+]?(?:{_DURATION_PART})+", body):
        raise QueryError(f"{label} is not a duration; write it as '90s' or '1h30m', with ns, us, ms, s, m, h, d or w")
    total = 0
    for whole, decimals, unit in re.findall(_DURATION_PART, body):
        nanoseconds, rest = divmod(int(whole + decimals) * NANOSECONDS[unit], 10 ** len(decimals))
        if rest:
            raise QueryError(f"{label} is finer than a nanosecond")
        total += nanoseconds
    return -total if body.startswith("-") else total


def duration_of(nanoseconds: int) -> timedelta | np.timedelta64:
    """A timedelta, or NumPy's if the duration is finer than a microsecond."""
    return np.timedelta64(nanoseconds, "ns") if nanoseconds % 1000 else timedelta(microseconds=nanoseconds // 1000)
