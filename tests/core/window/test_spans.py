"""Spans in an engine. The state machine checks durations and counts against the model; calendars are checked here."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.support import calendars
from thsub_engine import (
    Calendar,
    CountWindow,
    Engine,
    InputError,
    LimitError,
    Match,
    QueryError,
    TimeWindow,
    TopK,
    evaluate,
)
from thsub_engine._core.limits import MAX_SPANS

NEW_YORK = Calendar("day", "America/New_York")
HOUR = 3600


@pytest.mark.parametrize("seed", range(12))
def test_calendars_agree_with_the_model_when_the_clocks_change(seed):
    calendars.play(seed)


@pytest.mark.parametrize("zone", [ZoneInfo("America/New_York"), None], ids=["zoned", "naive"])
def test_a_day_is_whole_at_midnight_and_empty_after_it(zone):
    engine = Engine(TimeWindow("t", "25h", "1h"))
    engine.subscribe("today", Match(span=NEW_YORK))
    midnight, next_midnight = datetime(2025, 11, 2, tzinfo=zone), datetime(2025, 11, 3, tzinfo=zone)
    engine.push([{"t": midnight}, {"t": next_midnight - timedelta(microseconds=1)}])
    (whole,) = engine.advance(next_midnight)
    assert (whole.start, whole.end, len(engine.result("today"))) == (midnight, next_midnight, 2)
    (after,) = engine.advance(next_midnight + timedelta(hours=1))
    assert (after.start, len(after.removed)) == (next_midnight, 2)


def test_a_span_changes_in_a_step_in_which_the_window_does_not():
    engine = Engine(TimeWindow("t", 10**9, 1))
    engine.subscribe_many({"span": Match(span=10**8), "all": Match()})
    engine.push([{"t": 0}])
    bounds = [(delta.query, delta.start, delta.end) for delta in engine.advance(10**12)]
    assert bounds == [
        ("span", 1 - 10**8, 1),
        ("all", 1 - 10**9, 1),
        ("span", 1, 10**8 + 1),
        ("all", 1, 10**9 + 1),
    ]


def test_a_day_of_more_steps_than_32_bits_hold():
    engine, rng = Engine(TimeWindow("t", "2d", "1us")), np.random.default_rng(0)
    engine.subscribe_many({str(k): TopK(k, max="x", span=Calendar("day")) for k in range(1, 20)})
    minutes = np.r_[np.full(500, 1439), np.full(300, 1440), 1441]
    values = rng.random(801) - minutes
    engine.push({"t": np.datetime64("2025-01-01") + minutes.astype("timedelta64[m]"), "x": values})
    assert engine.result("5").tolist("x") == sorted(values[500:800])[:-6:-1]
    engine._check()


@pytest.mark.parametrize(
    ("window", "span", "message"),
    [
        (None, 5, "needs an Engine with a TimeWindow or a CountWindow"),
        (CountWindow(10, 2), 11, "cannot cover"),
        (CountWindow(10, 2), 1, "between two answers"),
        (CountWindow(10, 2), "1h", "whole number of rows"),
        (CountWindow(10, 2), NEW_YORK, "needs a TimeWindow"),
        (TimeWindow("t", 100, 1), NEW_YORK, "unit="),
        (TimeWindow("t", 100, 1), "1s", "same kind as size"),
        (TimeWindow("t", "1h", "1m"), 5, "same kind as size"),
        (TimeWindow("t", "1h", "1m"), "61m", "cannot cover"),
        (TimeWindow("t", "1h", "1m"), "59s", "between two answers"),
        (TimeWindow("t", "24h", "1m"), NEW_YORK, "may last 25h"),
        (TimeWindow("t", "365d", "1d"), Calendar("year"), "cannot cover"),
        (TimeWindow("t", "31d", "1h"), Calendar("month", "Europe/Oslo"), "may last 745h"),
        (TimeWindow("t", "1h", "30m"), Calendar("hour", "Australia/Lord_Howe"), "may last 1.5h"),
        (TimeWindow("t", "2d", "7m"), NEW_YORK, "window's end"),
        (TimeWindow("t", "2d", "2h"), NEW_YORK, "window's end"),
        (TimeWindow("t", "2d", "1h"), Calendar("day", "Asia/Kolkata"), "window's end"),
        (TimeWindow("t", "2d", "1h", offset="1m"), Calendar("day"), "window's end"),
        (TimeWindow("t", "2w", "1w"), Calendar("week"), "window's end"),
    ],
)
def test_a_span_that_does_not_suit_the_window_is_refused(window, span, message):
    engine = Engine(window)
    with pytest.raises(QueryError, match=f"query 'bad'.*{message}"):
        engine.subscribe_many({"good": Match(), "bad": Match(span=span)})
    assert not engine.queries


def test_evaluate_has_no_window_to_narrow():
    with pytest.raises(QueryError, match="needs an Engine"):
        evaluate(Match(span=1), [{"x": 1}])


def test_an_offset_can_suit_a_calendar():
    Engine(TimeWindow("t", "1w", "1w", offset="4d")).subscribe("q", Match(span=Calendar("week")))
    engine = Engine(TimeWindow("t", "1d", "1h", offset="30m"))
    engine.subscribe("q", Match(span=Calendar("day", "Asia/Kolkata")))
    with pytest.raises(InputError, match="window's end"):  # these are local already
        engine.push([{"t": datetime(2025, 1, 1)}])
    engine.push([{"t": datetime(2025, 1, 1, tzinfo=UTC)}])
    assert engine.finish()[0].start == datetime(2024, 12, 31, 18, 30, tzinfo=UTC)


def test_a_row_from_when_the_zone_had_another_offset_is_refused():
    engine, query = Engine(TimeWindow("t", "1d", "1h")), Match(span=Calendar("day", "Asia/Singapore"))
    engine.subscribe("q", query)
    with pytest.raises(InputError, match=r"row 0.*window's end"):
        engine.push(old := [{"t": datetime(1975, 1, 1, tzinfo=UTC)}])
    engine.unsubscribe("q")
    engine.push(old)
    with pytest.raises(QueryError, match="a held row"):
        engine.subscribe("q", query)


@pytest.mark.parametrize("days", [-(10**7), -1, 10**7])
def test_periods_before_1970_and_beyond_the_year_9999(days):
    engine = Engine(TimeWindow("t", "1d", "1h", unit="s", max_jump=None))
    engine.subscribe("q", Match(span=Calendar("day")))
    engine.push([{"t": (24 * days + 5) * HOUR}])
    assert engine.finish()[0].start == 24 * days * HOUR


def test_equal_spans_are_shared_and_freed_with_their_last_query():
    engine = Engine(TimeWindow("t", "1h", "1s"))
    engine.subscribe_many({"a": Match(span="1m"), "b": Match(span=timedelta(seconds=60)), "c": Match(span="1h")})
    for name, routers in ("a", 2), ("b", 2), ("c", 1):
        assert len(engine._pipeline.spans.routers()) == routers
        engine.unsubscribe(name)
    with pytest.raises(LimitError, match="spans"):
        engine.subscribe_many({str(i): Match(span=f"{i}s") for i in range(1, MAX_SPANS + 2)})
    assert len(engine._pipeline.spans.routers()) == 1
