"""ISO 8601 text, as the library reads it."""

import random
from datetime import date, datetime, timedelta, timezone

import pytest

from thsub_engine import Engine, InputError, TimeWindow
from thsub_engine._core.table.scalars import measure


def parsed(text):
    return measure(text, iso_text=True)


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("2026-03-04T10:30:00z", "2026-03-04T10:30:00+00:00"),
        ("20260304T103000Z", "2026-03-04T10:30:00+00:00"),
        ("2026-03-04t10:30 -0130", "2026-03-04T12:00:00+00:00"),
        ("2026-03-04 10+01", "2026-03-04T09:00:00+00:00"),
        ("2026-03-04 10:30:00,25", "2026-03-04T10:30:00.250"),
        ("2026-W10", "2026-03-02"),
        ("9999-12-31T23:59:59.999999", "9999-12-31T23:59:59.999999"),
    ],
)
def test_each_form_is_read(text, same_as):
    assert parsed(text) == measure(datetime.fromisoformat(same_as))


def test_decimals_count_to_the_nanosecond():
    assert parsed("19700101T000000.0000000019")[1] == 1


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-04-05:00", "2026-03-04+05:00", "2026-03-04T10:30.5", "2026-03-04T10.5", "2026-03-04T24:00"),
        *("", "2026", "2026-0304", "0000-01-01", "1900-02-29", "2026-04-31", "2026-13-01", "2025-W53", "2026-W10-8"),
        *("2026-03-04T", "2026-03-04T10:3", "2026-03-04T10:30:00.", "2026-03-04T10+", "2026-03-04\0", "\ud800"),
    ],
    ids=ascii,
)
def test_other_text_is_no_time(text):
    assert parsed(text) == measure("text")


def test_a_zone_after_a_date_is_not_taken_for_a_time_of_day():
    with pytest.raises(InputError, match="ISO 8601"):
        Engine(TimeWindow("t", "1h", "1h")).push([{"t": "2026-03-04-05:00"}])


def test_random_times_agree_with_the_standard_library():
    rng = random.Random(1)
    for _ in range(3000):
        day = date.fromordinal(rng.randrange(1, date.max.toordinal()))
        zone = rng.choice([None, timezone(timedelta(seconds=rng.randrange(-86_399, 86_400)))])
        moment = datetime(day.year, day.month, day.day, tzinfo=zone) + timedelta(seconds=rng.uniform(0, 86_399))
        assert parsed(moment.isoformat()) == measure(moment)
        for form in "{:04}-W{:02}-{}", "{:04}W{:02}{}":
            assert parsed(form.format(*day.isocalendar())) == measure(day)
