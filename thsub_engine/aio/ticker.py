"""The ticker's watermark: the time to which a window may be advanced now, by a wall clock."""

import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from thsub_engine import Engine, QueryError, TimeWindow
from thsub_engine.windows import TIME_UNITS

WINDOW_GRACE = 1.0  # seconds


def watermarks(engine: Engine, now: Callable[[], Any] | None, grace: float | None) -> Callable[[], Any]:
    """Return a function that gives `now()` less the lateness or `grace` seconds, whichever is longer; or None."""
    if engine.expires is not None:
        read = now or partial(_expiry_clock, engine)
        return _delayed(read, grace) if grace else read
    if not isinstance(window := engine.window, TimeWindow):
        raise QueryError(f"the ticker needs a TimeWindow or expires=, and this engine's window is {window!r}")
    read, grace = now or _wall_clock(window), WINDOW_GRACE if grace is None else grace
    delay = max(window.ticks()["lateness"], round(grace * window.ticks_a_second))
    if not delay:  # seconds cannot be taken from numbers of no known unit
        return _delayed(read, grace) if grace else read
    # Ticks are instants. A zoned datetime less a timedelta is not: it is an hour out when the clocks change.
    clock = window.clock()
    return lambda: clock.time_at(clock.ticks(read()) - delay)


def _wall_clock(window: TimeWindow) -> Callable[[], Any]:
    if window.dated:
        return lambda: datetime.now(UTC)
    if window.unit is None:
        raise QueryError("the window's times are numbers of no known unit; give it unit=, or give the ticker clock=")
    nanoseconds = TIME_UNITS[window.unit]
    # Rounded down to whole units, or a row stamped in whole units a moment later could be late.
    return lambda: time.time_ns() // nanoseconds


def _expiry_clock(engine: Engine) -> datetime | None:
    """Return the time now, or None while no row has shown what kind of time the engine needs."""
    kind = engine._expiry_kind
    if kind == "number":
        raise QueryError("the expiry times are numbers of no known unit; give the ticker clock=, such as time.time")
    if kind == "naive":
        raise QueryError("the expiry times have no zone; give the ticker clock=, such as datetime.now")
    return datetime.now(UTC) if kind == "zoned" else None


def _delayed(read: Callable[[], Any], seconds: float) -> Callable[[], Any]:
    """Return a function that reads a clock, and gives the newest of its readings that has aged `seconds`, or None."""
    readings: deque[tuple[float, Any]] = deque()

    def aged_reading() -> Any:
        aged = None
        while readings and time.monotonic() - readings[0][0] >= seconds:
            _, aged = readings.popleft()
        readings.append((time.monotonic(), read()))
        return aged

    return aged_reading
