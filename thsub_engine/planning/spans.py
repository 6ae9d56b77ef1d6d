"""Checks a query's span against the window, and shares each span among the queries that have it."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from thsub_engine._core.errors import InputError, LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_SPANS
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.routing.spans import SpanRouter
from thsub_engine._core.window import span as core
from thsub_engine._core.window.clock import Clock
from thsub_engine.queries.spans import Calendar, Span
from thsub_engine.windows import CountWindow, TimeWindow, Window

EPOCH = datetime(1970, 1, 1)
SECOND = timedelta(seconds=1)
DAY = 86_400  # seconds
CYCLE = 146_097 * DAY  # 400 years, after which dates and weekdays repeat
EARLIEST, LATEST = -3 * CYCLE, 19 * CYCLE  # well within what a `datetime` can hold
# A calendar is checked on these years, one of them a leap year, when it is subscribed. Each row's own period is checked
# when it is pushed, since a zone may have had other offsets.
SAMPLE = [(datetime(year, 1, 1) - EPOCH) // SECOND for year in (2026, 2029)]


@dataclass(frozen=True)
class Periods:
    """A calendar's periods, in the ticks of a window."""

    calendar: Calendar
    size: int
    slide: int
    offset: int
    ticks_a_second: int

    def around(self, ticks: int, is_naive: bool) -> tuple[int, int]:
        """The start and stop of the period that holds a time."""
        start, stop = _period(self.calendar, ticks // self.ticks_a_second, is_naive)
        return start * self.ticks_a_second, stop * self.ticks_a_second

    def fault(self, ticks: int, is_naive: bool) -> str | None:
        """Why the period that holds a time does not suit the window, or None if it does."""
        start, stop = self.around(ticks, is_naive)
        label, unit = f"span={self.calendar!r}", self.calendar.unit
        if stop - start > self.size:
            hours = (stop - start) / self.ticks_a_second / 3600
            return f"{label}: the window cannot cover one {unit}, which may last {hours:g}h; give it a size of that"
        if (start - self.offset) % self.slide or (stop - self.offset) % self.slide:
            return (
                f"{label}: not every {unit} starts at a window's end, so rows could fall between two answers; "
                "give the window a slide that divides both that period and the zone's offset from UTC"
            )
        return None


@lru_cache(maxsize=256)
def _period(calendar: Calendar, seconds: int, is_naive: bool) -> tuple[int, int]:
    """A period's start and stop, in seconds since 1970."""
    shift = (min(seconds - EARLIEST, 0) // CYCLE + max(seconds - LATEST, 0) // CYCLE) * CYCLE
    epoch = EPOCH if is_naive else EPOCH.replace(tzinfo=UTC)
    start, stop = calendar.period(epoch + (seconds - shift) * SECOND)
    return (start - epoch) // SECOND + shift, (stop - epoch) // SECOND + shift


@lru_cache(maxsize=256)
def _sampled_fault(periods: Periods, is_naive: bool) -> str | None:
    """The first fault of a period in the sampled years."""
    scale = periods.ticks_a_second
    days = Periods(Calendar("day", periods.calendar.tz), periods.size, periods.slide, periods.offset, scale)
    ticks, stop = (seconds * scale for seconds in SAMPLE)
    while ticks < stop:
        if fault := periods.fault(ticks, is_naive):
            return fault
        ticks = periods.around(ticks, is_naive)[1]
        if periods.calendar.unit == "hour":  # in a day of 24 hours, all are like the first
            day_start, day_stop = days.around(ticks - 1, is_naive)
            ticks = day_stop if day_stop - day_start == DAY * scale else ticks
    return None


def fitted_span(window: Window, span: Span, is_naive: bool = False) -> int | Periods | None:
    """Return a span as its length in ticks, as its periods, or as None if it is the whole window.

    It is a `QueryError` if the span does not suit the window.
    """
    if span is None:
        return None
    label = f"span={short_repr(span)}"
    if window is None:
        raise QueryError(f"{label} needs an Engine with a TimeWindow or a CountWindow")
    if isinstance(span, Calendar):
        return _fitted_calendar(window, span, is_naive)
    if isinstance(window, CountWindow):
        if not isinstance(span, int):
            raise QueryError(f"{label}; in a CountWindow, give a whole number of rows")
        length, size, slide = span, window.size, window.slide
    else:
        ticks = window.ticks()
        length, size, slide = window.in_ticks(span, "span"), ticks["size"], ticks["slide"]
    if length > size:
        raise QueryError(f"{label} is longer than the window, which cannot cover it: size={short_repr(window.size)}")
    if length < slide:
        raise QueryError(
            f"{label} is shorter than the window's slide={short_repr(window.slide)}, so rows could fall between two "
            "answers"
        )
    return None if length == size else length


def _fitted_calendar(window: CountWindow | TimeWindow, calendar: Calendar, is_naive: bool) -> Periods:
    if isinstance(window, CountWindow) or not window.ticks_a_second:
        raise QueryError(f"span={calendar!r} needs a TimeWindow over date-times, or over numbers with a unit=")
    ticks = window.ticks()
    periods = Periods(calendar, ticks["size"], ticks["slide"], ticks["offset"], window.ticks_a_second)
    if fault := _sampled_fault(periods, is_naive):
        raise QueryError(fault)
    return periods


def core_span(clock: Clock, fitted: int | Periods) -> core.Span:
    """Make the rule that gives a fitted span's start at each of a clock's steps."""
    return core.Span(clock, fitted) if isinstance(fitted, int) else core.Span(clock, periods=fitted)


class SharedSpans:
    """A pipeline's spans, each held while some query has it."""

    def __init__(self, pipeline: Pipeline, window: Window) -> None:
        self._pipeline, self._window = pipeline, window
        self._routers: dict[int | Periods, SpanRouter] = {}
        self._fitted: dict[SpanRouter, int | Periods] = {}
        self._users: Counter[SpanRouter] = Counter()

    def acquire(self, name: str, span: Span) -> SpanRouter | None:
        """Count one more user of a query's span. None stands for the whole window."""
        if span is None:
            return None
        try:
            fitted = fitted_span(self._window, span, self._pipeline.clock.to_dict()["times"] == "naive")
            router = None if fitted is None else self._routers.get(fitted) or self._open(fitted)
        except QueryError as error:
            raise QueryError(f"query {short_repr(name)}: {error}") from None
        if router is not None:
            self._users[router] += 1
        return router

    def release(self, router: SpanRouter | None) -> None:
        if router is None:
            return
        self._users[router] -= 1
        if not self._users[router]:
            del self._users[router], self._routers[self._fitted.pop(router)]
            self._pipeline.spans.close(router)

    def _open(self, fitted: int | Periods) -> SpanRouter:
        if len(self._routers) >= MAX_SPANS:
            raise LimitError(f"that would make more different spans than the limit of {MAX_SPANS:,}")
        try:
            router = self._pipeline.spans.open(core_span(self._pipeline.clock, fitted))
        except InputError as error:
            raise QueryError(f"a held row's time does not suit its span ({error})") from None
        self._routers[fitted], self._fitted[router] = router, fitted
        return router
