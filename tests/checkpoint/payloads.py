"""One of each kind of value that a checkpoint stores, and a comparison that notices any change."""

from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

BERLIN = ZoneInfo("Europe/Berlin")

PAYLOADS = [
    *(None, True, False, 0, -(2**63), 2**63, -(7**900), -0.0, 0.1, float("nan"), float("-inf"), 1 - 2j),
    *("", "Zürich", "a\0b", "\ud83d\ude00", "\U0001f600", b"", b"\0\xff", bytearray(b"ab")),
    *(date(1, 1, 1), time(2, 30, 0, 5), time(2, 30, tzinfo=BERLIN, fold=1), timedelta(-3, 4, 5), timedelta.max),
    *(datetime(2026, 3, 4), datetime(2026, 3, 4, fold=1), datetime.max.replace(tzinfo=UTC)),
    *(datetime(2025, 10, 26, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)),
    datetime(2026, 3, 4, tzinfo=timezone(timedelta(hours=5, minutes=45), "Nepal")),
    *(np.datetime64("2026-03"), np.datetime64(2**62 + 1, "ns"), np.datetime64("NaT", "s"), np.timedelta64(3, "10ms")),
    *(pd.NA, pd.NaT, np.ma.masked, pd.Timedelta(1), pd.Timestamp("2026-03-04").as_unit("s")),
    pd.Timestamp("2025-10-26 01:30:00.000000001", tz="UTC").tz_convert(BERLIN),
    *(Decimal("1.10"), Decimal("-Infinity"), Decimal("NaN"), Fraction(-1, 3), UUID(int=2**127 + 5)),
    *([], (), {}, set(), [1, [2.0, ("x", None)]], {1: {"a": {2}}, (1, 2): frozenset([b"x"])}, OrderedDict(b=1, a=2)),
    [np.float32(0.1), np.int8(-3), np.bool_(True), np.str_(""), np.str_("a\0"), np.bytes_(b"a\0"), np.bytes_(b"")],
    *(np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(2.5), np.empty((0, 3)), np.array(["a", "bc"])),
    *(np.array([[1], None, "x"], object), np.array(["a", "bc"], "T"), np.array([1, 2], "datetime64[D]")),
    np.array([(1, (2.0, 3.0))], [("a", "u1"), ("b", "f4", (2,))]),
]


def spelled(value):
    """Equal only for values of the same types, with the same zone, fold, unit, sign of zero and order."""
    if isinstance(value, np.ndarray) and value is not np.ma.masked:
        return "array", repr(value.dtype), value.shape, spelled(value.tolist())
    if isinstance(value, dict):
        return type(value), spelled(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [spelled(part) for part in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(spelled, value), key=repr)
    text = list(str.__iter__(value)) if isinstance(value, str) else bytes(value) if isinstance(value, bytes) else None
    return type(value), repr(value), text, getattr(value, "fold", None), getattr(value, "unit", None)
