"""The wall clock, in the terms of a time window."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

from thsub_engine import QueryError, TimeWindow
from thsub_engine._core.window.clock import TICKS_A_UNIT
from thsub_engine.windows import TIME_UNITS, Window


def horizon(window: Window, clock: Callable[[], Any] | None) -> Callable[[], Any]:
    """A function for the time before which no row may now come: the clock's, less the window's lateness."""
    if not isinstance(window, TimeWindow):
        raise QueryError(f"the ticker advances a TimeWindow, and this engine's window is {window!r}")
    now, ticks = clock or _wall_clock(window), window.ticks()["lateness"]
    lateness = timedelta(microseconds=-(-ticks // 1000)) if window.dated else Fraction(ticks, TICKS_A_UNIT)
    return lambda: now() - lateness if ticks else now()


def _wall_clock(window: TimeWindow) -> Callable[[], Any]:
    if window.dated:
        return lambda: datetime.now(UTC)
    if window.unit is None:
        raise QueryError("the window's times are numbers of no known unit; give it unit=, or give the ticker clock=")
    nanoseconds = TIME_UNITS[window.unit]
    # Rounded down to what rows can carry: whole seconds stamped later must not be late.
    return lambda: time.time_ns() // nanoseconds
