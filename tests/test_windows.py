"""Durations, times and lateness. The state machine covers which rows a window holds."""

import contextlib
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thsub_engine import CountWindow, Engine, InputError, LateRowError, Match, QueryError, TimeWindow, TopK
from thsub_engine.windows import parse_duration


def watching(window, **settings):
    engine = Engine(window, **settings)
    engine.subscribe("all", Match({}))
    return engine


def first_bounds(window, times):
    engine = watching(window)
    delta = [*engine.push({"t": times}), *engine.finish()][0]
    return delta.start, delta.end


@pytest.mark.parametrize(
    "times",
    [
        [datetime(1969, 12, 31, 23, 55)],
        ["1969-12-31T23:55:00"],
        [pd.Timestamp("1969-12-31 23:55")],
        [np.datetime64("1969-12-31T23:55")],
        np.array(["1969-12-31T23:55"], "M8[ns]"),
    ],
)
def test_every_form_of_date_time(times):
    expected = datetime(1969, 12, 31, 23), datetime(1970, 1, 1)
    assert first_bounds(TimeWindow("t", timedelta(hours=1), "10m"), times) == expected


@pytest.mark.parametrize(
    "times", [["2026-01-01T01:30:00+01:00"], pd.Series([pd.Timestamp("2026-01-01 09:30", tz="Asia/Tokyo")])]
)
def test_zoned_times_are_instants(times):
    assert first_bounds(TimeWindow("t", "1h", "1h"), times)[1] == datetime(2026, 1, 1, 1, tzinfo=UTC)


def moves(changes, column):
    return [(delta.removed.tolist(column), delta.added.tolist(column)) for delta in changes]


def test_advance_empties_a_window_whose_input_stopped():
    engine = Engine(TimeWindow("t", 10, 1))
    engine.subscribe("best", TopK(1, max="t", per="city"))
    engine.push([{"t": 0, "city": "quiet"}, {"t": 5, "city": "busy"}, {"t": 6, "city": "busy"}])
    assert [(delta.end, delta.removed.tolist("t")) for delta in engine.advance(1000)] == [
        (7, [5]),
        (11, [0]),
        (17, [6]),
    ]
    assert len(engine.result("best")) == len(engine.rows()) == engine.stats().held == 0


def test_the_two_folds_are_an_hour_apart():
    first = datetime(2025, 10, 26, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    engine = Engine(TimeWindow("t", "45m", "1m"))
    engine.subscribe("all", Match({}))
    deltas = [*engine.push([{"t": first}, {"t": first.replace(fold=1)}]), *engine.finish()]
    assert moves(deltas, "_seq") == [([], [0]), ([0], []), ([], [1])]
    assert deltas[2].end - deltas[0].end == timedelta(hours=1)
    assert [row["t"].fold for row in engine.rows()] == [1]


@pytest.mark.parametrize(
    ("window", "dtype"),
    [
        (TimeWindow("t", 1, 1), "i8"),
        (TimeWindow("t", "1ns", "1ns", unit="ns"), "i8"),
        (TimeWindow("t", "1ns", "1ns"), "M8[ns]"),
    ],
)
def test_nanoseconds_are_exact(window, dtype):
    times = (17 * 10**17 + np.array([0, 2, 3])).view(dtype)
    engine = Engine(window)
    engine.subscribe("all", Match({}))
    deltas = [*engine.push({"t": times}), *engine.finish()]
    assert moves(deltas, "_seq") == [([], [0]), ([0], []), ([], [1]), ([1], [2])]
    assert deltas[-1].start == times[2]


@given(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)))
def test_any_year(moment):
    midnight = datetime.combine(moment.date(), datetime.min.time())
    assert first_bounds(TimeWindow("t", "1d", "1d", max_jump=None), [moment]) == (midnight, midnight + timedelta(1))
    assert first_bounds(TimeWindow("t", "1d", "1d", max_jump=None), [moment.date()])[0] == midnight


def test_numbers_with_a_unit_and_an_offset():
    assert first_bounds(TimeWindow("t", "1m", "30s", unit="ms", offset="1s"), [61_000]) == (31_000, 91_000)
    assert first_bounds(TimeWindow("t", "500ms", "500ms", unit="s"), [-0.2]) == (-0.5, 0.0)


def test_floats_are_rounded_to_six_decimals():
    assert first_bounds(TimeWindow("t", 0.1, 0.1), [0.7 - 0.4]) == (0.3, 0.4)


def test_iso_text_keeps_nanoseconds():
    start, _ = first_bounds(TimeWindow("t", "1ns", "1ns"), ["2026-01-01T00:00:00.000000007"])
    assert start == np.datetime64("2026-01-01T00:00:00.000000007")


def test_a_gap_of_years_costs_nothing():
    engine = watching(TimeWindow("t", "1s", "1ms", max_jump=None))
    changes = engine.push({"t": [date(1900, 1, 1), date(2100, 1, 1)]})
    assert [delta.end for delta in changes] == [datetime(1900, 1, 1, 0, 0, second, 1000) for second in (0, 1)]


@pytest.mark.parametrize(
    ("window", "good", "bad", "message"),
    [
        (TimeWindow("t", 5, 1), 1, None, "missing"),
        (TimeWindow("t", 5, 1), 1, np.nan, "missing"),
        (TimeWindow("t", 5, 1), 1, np.inf, "out of range"),
        (TimeWindow("t", 5, 1), 1, 10**30, "out of range"),
        (TimeWindow("t", 5, 1), 1, "2", "not a number"),
        (TimeWindow("t", 5, 1), 1, datetime(2026, 1, 1), "'10m'"),
        (TimeWindow("t", "5s", "1s"), "2026-01-01", 7, "unit="),
        (TimeWindow("t", "5s", "1s"), "2026-01-01", "03/04/2026", "ISO 8601"),
        (TimeWindow("t", "5s", "1s"), "2026-01-01", pd.NaT, "missing"),
        (TimeWindow("t", "5s", "1s"), "2026-01-01", "2026-01-02T00:00Z", "has a zone"),
        (TimeWindow("t", "5s", "1s"), "2026-01-01T00:00Z", "2026-01-02", "has no zone"),
        (TimeWindow("t", 5, 1, max_jump=10), 1, 11.5, "advance"),
    ],
)
def test_a_bad_time_is_refused_and_changes_nothing(window, good, bad, message):
    engine = watching(window)
    with pytest.raises(InputError, match=message) as caught:
        engine.push([{"t": good}, {"t": bad}])
    assert (caught.value.row, caught.value.column) == (1, "t")
    assert (engine.stats().pushed, engine.closed_window) == (0, None)


def test_advance_allows_a_real_gap():
    engine = watching(TimeWindow("t", 5, 1, max_jump=10))
    engine.push({"t": [0, 10, 20]})
    engine.advance(1000)
    engine.push_one({"t": 1010})
    assert engine.closed_window == (1005, 1010)


def test_a_late_row_is_explained():
    engine = watching(TimeWindow("t", 10, 5))
    with pytest.raises(LateRowError, match=r"row 2, .* ends at 10 was closed by row 1 of this batch, at 12.*lateness="):
        engine.push({"t": [1, 12, 9]})
    engine.push({"t": [1, 12]})
    with pytest.raises(LateRowError, match="the row with _seq 1, at 12"):
        engine.push_one({"t": 9})
    engine.advance(21)
    with pytest.raises(LateRowError, match=r"advance\(21\)"):
        engine.push_one({"t": 19})


@pytest.mark.parametrize(("on_late", "times"), [("admit", [12, 9]), ("skip", [12])])
def test_late_rows_are_returned_and_counted(on_late, times):
    engine = watching(TimeWindow("t", 10, 5, on_late=on_late))
    engine.push_one({"t": 12})
    changes = engine.push({"t": [9, 2]})
    assert (bool(changes), len(changes)) == (True, 0)
    assert list(changes.late) == [{"t": 9, "_seq": 1}, {"t": 2, "_seq": 2}]
    engine.finish()
    assert (engine.rows().tolist("t"), engine.stats().late) == (times, 2)


def test_finish_closes_a_count_window_early_and_ends_the_input():
    engine = watching(CountWindow(6, 4))
    engine.push({"v": range(9)})
    assert [(delta.start, delta.end) for delta in engine.finish()] == [(6, 9)]
    assert not engine.finish()
    with pytest.raises(InputError, match="finish"):
        engine.push_one({"v": 1})
    with pytest.raises(InputError, match="TimeWindow"):
        engine.advance(5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: CountWindow(0, 1),
        lambda: CountWindow(2, 3),
        lambda: CountWindow(2.5, 1),
        lambda: TimeWindow("t", 1, 2),
        lambda: TimeWindow("t", 1, 0),
        lambda: TimeWindow("t", 1, 1e-9),
        lambda: TimeWindow("t", np.inf, 1),
        lambda: TimeWindow("t", "1h", 5),
        lambda: TimeWindow("t", "10", "1s"),
        lambda: TimeWindow("t", "1M", "1s"),
        lambda: TimeWindow("t", "1s", "0.5ns"),
        lambda: TimeWindow("t", "1s", "1ns", unit="s"),
        lambda: TimeWindow("t", 5, 1, lateness=-1),
        lambda: TimeWindow("t", 5, 1, on_late="drop"),
        lambda: TimeWindow("t", 5, 1, unit="h"),
        lambda: TimeWindow(None, 5, 1),
    ],
)
def test_a_malformed_window_is_refused(make):
    with pytest.raises(QueryError):
        make()


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h30m", 5400), ("1.5 d", 129_600), ("2min 5s", 125), ("-1w", -604_800)]
)
def test_durations(text, seconds):
    assert parse_duration(text, "size") == seconds * 10**9


@given(st.text("0123456789.-+ nsumµhdwie_٣", max_size=12) | st.text())
def test_any_text_is_a_duration_or_a_query_error(text):
    with contextlib.suppress(QueryError):
        window = TimeWindow("t", text, text)
        assert window.ticks()["size"] > 0
        assert any(unit in text for unit in "smhdw")
        Engine(window)


def outcome(engine, batches):
    """The deltas and late rows, or else the row that is refused."""
    told, late, pushed = [], [], 0
    try:
        for batch in batches:
            changes = engine.push(batch)
            told += [(delta.end, delta.removed.tolist("_seq"), delta.added.tolist("_seq")) for delta in changes]
            late += [row["_seq"] for row in changes.late]
            pushed += len(batch["t"])
    except InputError as error:
        return type(error), pushed + error.row
    return told, late


@pytest.mark.parametrize("on_late", ["raise", "admit", "skip"])
@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("form", ["int64", "float64", "M8[s]"])
@pytest.mark.parametrize("max_jump", [None, 70])
@pytest.mark.usefixtures("any_blocks")
def test_blocks_of_times_are_judged_as_their_rows_are(on_late, key, form, max_jump):
    rng = np.random.default_rng(3)
    seconds = (lambda count: count and timedelta(seconds=count)) if form == "M8[s]" else lambda count: count
    window = TimeWindow(
        "t", seconds(250), seconds(100), lateness=seconds(8), on_late=on_late, max_jump=seconds(max_jump)
    )
    for oddity in 0, -9, -130, 60, 90:
        times = np.arange(-700, 700) // 2 - rng.integers(0, 6, 1400)
        times[rng.integers(100, 1400, 3)] += oddity
        rows = {"t": times.astype(form), "id": rng.integers(0, 400, 1400)}
        singly = ({name: values[i : i + 1] for name, values in rows.items()} for i in range(1400))
        assert outcome(watching(window, key=key), [rows]) == outcome(watching(window, key=key), singly)


@pytest.mark.parametrize("row", [0, 40, 99])
@pytest.mark.parametrize(("bad", "problem"), [("NaT", "missing"), (2**62, "out of range"), (-(2**62), "out of range")])
def test_one_bad_time_in_a_long_array(row, bad, problem):
    times = np.arange(100).astype("M8[s]")
    times[row] = np.datetime64(bad, "s")
    with pytest.raises(InputError, match=f"row {row}, .*{problem}"):
        watching(TimeWindow("t", "1s", "1ms")).push({"t": times})
