"""`--span`."""

from pathlib import Path

import pytest

from tests.cli.samples import events, table

TODAY = "match FILE --time t --size 25h --slide 1h --span day --tz America/New_York"


@pytest.mark.parametrize(("window", "span"), [("--time t --slide 2", "5"), ("--slide 3", "6")])
def test_a_span_has_the_changes_of_a_shorter_window(thsub, window, span):
    narrowed = thsub(f"top 2 FILE --max v {window} --size 40 --span {span}", table(events(1))).rows
    assert narrowed == thsub(f"top 2 FILE --max v {window} --size {span}").rows


@pytest.mark.parametrize(
    ("times", "left"),
    [
        (["2026-03-14T03:30:00Z", "2026-03-14T06:30:00Z"], "2026-03-14T05:00:00Z"),
        (["2026-03-13T23:30:00", "2026-03-14T03:30:00"], "2026-03-14T01:00:00"),
    ],
    ids=["zoned", "local"],
)
def test_a_day_ends_at_local_midnight_across_a_state(thsub, times, left):
    rows = thsub(f"{TODAY} --where 't>2020-01-01T00:00{'Z' * left.endswith('Z')}'", "t\n" + "\n".join(times)).rows
    assert [(row["_end"], row["t"]) for row in rows if row["_op"] < 0] == [(left, times[0])]
    whole = thsub(f"{TODAY} --emit answers").rows
    first = thsub(f"{TODAY} --emit answers --state s", f"t\n{times[0]}\n").rows
    assert first + thsub(f"{TODAY} --emit answers --state s --finish", f"t\n{times[1]}\n").rows == whole
    assert [row["t"] for row in whole] == times


def test_spans_in_a_file_of_queries(thsub):
    Path("q.toml").write_text("""
        window = {time = "t", size = "1d", slide = "1h", unit = "s"}
        hour = {type = "match", span = "1h"}
        tokyo = {type = "match", span = "day", tz = "Asia/Tokyo"}
        utc = {type = "match", span = {calendar = "day"}}
    """)
    rows = thsub("run q.toml FILE", "t\n0\n90000\n").rows
    assert {row["_query"]: row["_end"] / 3600 for row in rows if row["_op"] < 0} == {"hour": 2, "tokyo": 16, "utc": 25}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--span 1h", "needs --size"),
        ("--time t --size 1h --slide 1m --span 2h", "--span '2h' is longer"),
        ("--time t --size 1d --slide 1h --span day --tz Europe/Oslo", "may last 25h"),
        ("--time t --size 1d --slide 1h --span day --tz Europe/Olso", "did you mean 'Europe/Oslo'"),
        ("--time t --size 1d --slide 1h --span 1h --tz Europe/Oslo", "needs a --span of hour"),
    ],
)
def test_wrong_spans(thsub, options, words):
    assert thsub(f"match FILE {options}", "t\n").refuses(words, status=2)
