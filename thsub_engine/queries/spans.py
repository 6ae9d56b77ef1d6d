"""What `span=` takes: a duration, a number of rows, or a `Calendar`."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

import numpy as np

from thsub_engine._core.errors import QueryError, did_you_mean, short_repr
from thsub_engine._core.table import scalars
from thsub_engine.queries.conditions import plain_text
from thsub_engine.queries.durations import Duration, duration_of, parse_duration

Unit: TypeAlias = Literal["hour", "day", "week", "month", "year"]
UNITS: tuple[str, ...] = get_args(Unit)
HOUR = timedelta(hours=1)
LONGEST_ZONE_NAME = 100


@dataclass(frozen=True, slots=True)
class Calendar:
    """The local hour, day, week (from Monday), month or year so far. `tz` is a zone's IANA name.

    Times without a zone are taken as local already. An hour that the clocks repeat is two periods.
    """

    unit: Unit
    tz: str = "UTC"

    def __post_init__(self) -> None:
        if not isinstance(self.unit, str) or self.unit not in UNITS:
            raise QueryError(f"Calendar: unit={short_repr(self.unit)}; give 'hour', 'day', 'week', 'month' or 'year'")
        given: object = self.tz
        name = "UTC" if given is UTC else getattr(given, "key", given)  # a ZoneInfo has its name there
        if not isinstance(name, str) or len(name) > LONGEST_ZONE_NAME:
            raise QueryError(f"Calendar: tz={short_repr(self.tz)}; give a zone's name, such as 'America/New_York'")
        object.__setattr__(self, "unit", plain_text(self.unit))
        object.__setattr__(self, "tz", plain_text(name))
        _zone(self.tz)

    def period(self, time: datetime) -> tuple[datetime, datetime]:
        """Return the start and stop of the period that holds `time`: in UTC, or without a zone if it has none."""
        if time.tzinfo is None:
            return _local_start(self.unit, time, 0), _local_start(self.unit, time, 1)
        time = time.astimezone(UTC)
        local = time.astimezone(_zone(self.tz)).replace(tzinfo=None, fold=0)
        # Where the clocks change, the starts of the periods nearby need not be in the order of their local times.
        starts = [instant for step in range(-2, 3) for instant in self._instants(_local_start(self.unit, local, step))]
        return max(start for start in starts if start <= time), min(start for start in starts if start > time)

    def _instants(self, local: datetime) -> list[datetime]:
        """When a period with this local start begins. If the clocks skip that, it is when they would have shown it."""
        first, second = (local.replace(tzinfo=_zone(self.tz), fold=fold).astimezone(UTC) for fold in (0, 1))
        return [first, second] if self.unit == "hour" and second > first else [first]


Span: TypeAlias = Duration | Calendar | None


def checked_span(span: object, label: str) -> Span:
    """Check a query's `span=`, as far as can be done without the window, and return it as a plain value."""
    if span is None or isinstance(span, Calendar):
        return span
    label = f"{label}: span={short_repr(span)}"
    family, size = scalars.measure(span)
    if isinstance(span, str):
        if span in UNITS:
            raise QueryError(f"{label} is not a duration; for this {span} so far, give Calendar({span!r})")
        size = parse_duration(span, label)
    elif size is None or isinstance(span, bool | np.bool_) or not family & (scalars.NUMBERS | scalars.DURATIONS):
        raise QueryError(f"{label}; give a duration such as '10m', a number, or a Calendar")
    if not 0 < size < math.inf:
        raise QueryError(f"{label}; give one that is above 0, and finite")
    if isinstance(span, str):
        return plain_text(span)
    return duration_of(int(size)) if family == scalars.DURATIONS else size


def _local_start(unit: str, local: datetime, step: int) -> datetime:
    """The start of the period that is `step` after the one that holds a local time."""
    if unit == "hour":
        return local.replace(minute=0, second=0, microsecond=0) + step * HOUR
    if unit == "year":
        return datetime(local.year + step, 1, 1)
    if unit == "month":
        years, month = divmod(local.month - 1 + step, 12)
        return datetime(local.year + years, month + 1, 1)
    return datetime.fromordinal(local.toordinal() + (step if unit == "day" else 7 * step - local.weekday()))


@lru_cache(maxsize=1024)
def _zone(name: str) -> tzinfo:
    if name == "UTC":  # which needs no database of zones
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = zoneinfo.available_timezones()
        advice = did_you_mean(name, known) if known else "; this machine lists none, so install the package tzdata"
        raise QueryError(
            f"Calendar: tz={short_repr(name)} is not a known time zone, such as 'America/New_York'{advice}"
        ) from None
