"""What `span=` takes, and a calendar's periods."""

import json
import pickle
from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from thsub_engine import (
    BoundedSum,
    Calendar,
    Leaderboard,
    Match,
    QueryError,
    Skyband,
    Skyline,
    TopK,
    TopKDominating,
    query_from_dict,
)

QUARTER = timedelta(minutes=15)


@pytest.mark.parametrize(
    "span", ["1h30m", 7, 2.5, np.int32(3), timedelta(days=1), np.timedelta64(5, "ns"), Calendar("week", "Asia/Kolkata")]
)
def test_every_kind_of_query_keeps_its_span_in_json_and_pickles(span):
    ranking = [kind(2, max="x", span=span) for kind in (TopK, Leaderboard, Skyband, TopKDominating)]
    for query in *ranking, Skyline("x", span=span), Match(span=span), BoundedSum(of="x", span=span):
        assert query.span == span
        assert query_from_dict(json.loads(json.dumps(query.to_dict()))) == query == pickle.loads(pickle.dumps(query))
        assert query != query_from_dict(query.to_dict() | {"span": None})


@pytest.mark.parametrize("span", [0, -1, "-1h", "0s", "soon", True, [], float("nan"), float("inf"), datetime.now()])
def test_what_is_no_span_is_refused(span):
    with pytest.raises(QueryError, match="span="):
        Match(span=span)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Match(span="day"), r"Calendar\('day'\)"),
        (lambda: Calendar("fortnight"), "give 'hour', 'day'"),
        (lambda: Calendar("day", "America/New York"), "not a known time zone.*did you mean 'America/New_York'"),
        (lambda: Calendar("day", "America"), "not a known time zone"),
        (lambda: Calendar("day", ""), "not a known time zone"),
        (lambda: Calendar("day", None), "give a zone's name"),
        (lambda: query_from_dict({"type": "match", "span": {"unit": "day"}}), '"calendar": unit'),
    ],
)
def test_a_bad_calendar_is_refused_with_advice(make, message):
    with pytest.raises(QueryError, match=message):
        make()


def test_a_zone_may_be_given_as_an_object():
    assert Calendar("day", ZoneInfo("Europe/Oslo")) == Calendar("day", "Europe/Oslo")
    assert Calendar("day", UTC) == Calendar("day")


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/New_York", "2025-03-09"),
        ("America/New_York", "2025-11-02"),
        ("America/Havana", "2025-03-09"),  # midnight is skipped
        ("America/Havana", "2025-11-02"),  # and repeated
        ("America/Santiago", "2025-04-06"),  # the clocks go back from midnight into the day before
        ("Australia/Lord_Howe", "2025-04-06"),  # by half an hour
        ("Australia/Lord_Howe", "2025-10-05"),
        ("Antarctica/Troll", "2025-10-26"),  # by two hours
        ("Pacific/Apia", "2011-12-30"),  # a day that never was
        ("Asia/Kathmandu", "2025-01-01"),
    ],
)
@pytest.mark.parametrize("unit", ["hour", "day"])
def test_periods_are_the_runs_of_one_local_hour_or_date(zone, day, unit):
    times = [datetime.fromisoformat(day).replace(tzinfo=UTC) + i * QUARTER for i in range(-300, 300)]
    local, labels = [time.astimezone(ZoneInfo(zone)) for time in times], []
    for time in local:  # an hour that starts again is another period
        starts = sum(earlier.minute == 0 for earlier in local[: len(labels) + 1])
        labels.append((time.date(), time.hour, starts) if unit == "hour" else time.date())
    runs = [[time for _, time in run] for _, run in groupby(zip(labels, times, strict=True), lambda pair: pair[0])]
    for run in runs[1:-1]:
        assert {Calendar(unit, zone).period(time) for time in run} == {(run[0], run[-1] + QUARTER)}


@pytest.mark.parametrize(
    ("unit", "start", "stop"),
    [("week", "2024-12-30", "2025-01-06"), ("month", "2024-12-01", "2025-01-01"), ("year", "2024-01-01", "2025-01-01")],
)
def test_longer_periods_and_times_without_a_zone(unit, start, stop):
    calendar, time = Calendar(unit, "Asia/Tokyo"), datetime(2024, 12, 31, 23, 59)
    bounds, zone = tuple(map(datetime.fromisoformat, (start, stop))), ZoneInfo("Asia/Tokyo")
    assert calendar.period(time) == bounds
    assert calendar.period(time.replace(tzinfo=zone)) == tuple(bound.replace(tzinfo=zone) for bound in bounds)
