"""`CountWindow` and `TimeWindow`: immutable descriptions, checked when they are made."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal, TypeAlias

from thsub_engine._core.errors import QueryError, short_repr
from thsub_engine._core.table import scalars
from thsub_engine._core.window.clock import TICKS_A_UNIT, Clock
from thsub_engine.queries.conditions import plain_text
from thsub_engine.queries.durations import TIME_UNITS as TIME_UNITS
from thsub_engine.queries.durations import Duration as Duration
from thsub_engine.queries.durations import parse_duration as parse_duration

MOST_SLIDES = 2**62  # in one window
LONGEST_TICKS = 2**100  # of a duration, so that sums of times and durations fit 128 bits


@dataclass(frozen=True, slots=True)
class CountWindow:
    """The last `size` rows, closing every `slide` rows."""

    size: int
    slide: int

    def __post_init__(self) -> None:
        for name in "size", "slide":
            value = getattr(self, name)
            if not isinstance(value, Integral) or isinstance(value, bool) or not 1 <= int(value) < MOST_SLIDES:
                raise QueryError(f"CountWindow: {name}={short_repr(value)}; give a whole number of rows, 1 or more")
            object.__setattr__(self, name, int(value))
        if self.slide > self.size:
            raise QueryError(f"CountWindow: slide={self.slide} is above size={self.size}; rows would be passed over")

    def clock(self) -> Clock:
        return Clock(self.size, self.slide)


@dataclass(frozen=True, slots=True)
class TimeWindow:
    """The rows whose time, in column `on`, lies in the last `size`; it closes every `slide`.

    Durations are numbers for numeric times. They are text such as "10m" or "1h30m", or timedeltas, for date-times,
    and for numbers that count the given `unit`.

    `max_jump` refuses a row whose time is implausibly far ahead. A duration counts from the greatest time so far, and
    None allows any time. "auto" allows a day ahead of the machine's clock, or for plain numbers a million sizes.
    """

    on: str
    size: Duration
    slide: Duration
    _: KW_ONLY
    lateness: Duration = 0
    on_late: Literal["raise", "admit", "skip"] = "raise"
    unit: Literal["s", "ms", "us", "ns"] | None = None
    offset: Duration = 0
    max_jump: Duration | None = "auto"

    def __post_init__(self) -> None:
        if not isinstance(self.on, str):
            raise QueryError(f"TimeWindow: on={short_repr(self.on)}; give the name of the time column")
        object.__setattr__(self, "on", plain_text(self.on))
        if self.on_late not in ("raise", "admit", "skip"):
            raise QueryError(f"TimeWindow: on_late={short_repr(self.on_late)}; give 'raise', 'admit' or 'skip'")
        if self.unit not in (None, *TIME_UNITS):
            raise QueryError(f"TimeWindow: unit={short_repr(self.unit)}; give 's', 'ms', 'us' or 'ns'")
        ticks = self.ticks()
        for name, length in ticks.items():
            least, wanted = (1, "above 0") if name in ("size", "slide") else (0, "0 or more")
            if name != "offset" and length < least:
                given = short_repr(getattr(self, name))
                raise QueryError(f"TimeWindow: {name}={given}; give a duration that is {wanted}")
        if not 1 <= ticks["size"] // ticks["slide"] < MOST_SLIDES:
            problem = "is above" if ticks["slide"] > ticks["size"] else "is too small a part of"
            raise QueryError(f"TimeWindow: slide={short_repr(self.slide)} {problem} size={short_repr(self.size)}")

    @property
    def dated(self) -> bool:
        """Whether times are date-times, and not numbers."""
        return self.unit is None and not scalars.measure(self.size)[0] & scalars.NUMBERS

    @property
    def ticks_a_second(self) -> int:
        """How many ticks a second has; 0 if times are numbers of no known unit."""
        return self.in_ticks("1s", "a second") if self.dated or self.unit else 0

    @property
    def given_max_jump(self) -> bool:
        """Whether `max_jump` is a duration, and not "auto" or None."""
        return self.max_jump is not None and not (isinstance(self.max_jump, str) and self.max_jump == "auto")

    def ticks(self) -> dict[str, int]:
        """Each duration in nanoseconds if `dated`, or else in millionths of what the times count."""
        names = "size", "slide", "lateness", "offset", *(["max_jump"] if self.given_max_jump else [])
        return {name: self.in_ticks(getattr(self, name), f"TimeWindow: {name}") for name in names}

    def clock(self) -> Clock:
        settings: dict[str, Any] = {"max_jump": self.max_jump, "ticks_a_second": self.ticks_a_second} | self.ticks()
        return Clock(**settings, column=self.on, dated=self.dated, on_late=self.on_late)

    def in_ticks(self, duration: object, label: str) -> int:
        """Convert a duration to ticks. `label` names it in an error."""
        label = f"{label}={short_repr(duration)}"
        family, size = scalars.measure(duration)
        if isinstance(duration, str):
            family, size = scalars.DURATIONS, parse_duration(duration, label)
        if size is None or isinstance(duration, bool) or not family & (scalars.NUMBERS | scalars.DURATIONS):
            raise QueryError(f"{label}; give a number, a timedelta, or text such as '10m'")
        if not abs(size) < LONGEST_TICKS // TICKS_A_UNIT:
            raise QueryError(f"{label} is too long")
        if size and self.unit is None and self.dated != (family == scalars.DURATIONS):
            raise QueryError(f"{label} is not of the same kind as size; give all durations a unit, or none")
        if family != scalars.DURATIONS:
            whole = int(size // 1)
            return whole * TICKS_A_UNIT + round((size - whole) * TICKS_A_UNIT)
        if self.unit is None:
            return int(size)
        ticks, rest = divmod(int(size) * TICKS_A_UNIT, TIME_UNITS[self.unit])
        if rest:
            raise QueryError(f"{label} is finer than six decimals of unit={self.unit!r}; use a smaller unit")
        return ticks


Window: TypeAlias = CountWindow | TimeWindow | None
