"""States that release 0.1.0 saved go on, where that release read the file otherwise."""

import zipfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

WINDOW = "--time t --size 10 --emit answers"
SKIPS = "t,id,v\n1,a,1\n2,b,20%\n3,c\n4,d,(300)\n5,a,4000\n"
LAPS = {"id": ["a", "b", "c", "d", "e"], "took": [9000, 70_500, None, 30_000, 9000], "n": [100, 1, 1, 1, 1]}

# Release 0.1.0 wrote each state in format1_states.zip with its command, on its text or on three rows of LAPS.
OLD_RUNS = {
    "half": ("sum FILE --of v", "id,v\na,300\nb,400\nc,3"),
    "half_changes": ("top 2 FILE --max v --emit changes", "id,v\na,300\nb,2\nc,3"),
    "half_keyed": ("top 5 FILE --max v --key id", "id,v\na,300\nc,400\nc,3"),
    "half_window": (f"sum FILE --of v {WINDOW}", "t,v\n11,300\n15,400\n12,3"),
    "half_time": ("sum FILE --of v --time t --size 1000 --emit answers", "v,t\n1,110\n2,120\n4,13"),
    "half_count": ("sum FILE --of v --size 4 --emit answers", "id,v\na,300\nb,400\nc,3"),
    "half_closed": ("sum FILE --of v --size 3 --emit answers", "id,v\na,300\nb,400\nc,3"),
    "half_key": ("sum FILE --of v --key id", "v,id\n300,3\n400,b\n5,3"),
    "half_alone": ("sum FILE --of v", "id,v\nc,3"),
    "half_late": (f"sum FILE --of v {WINDOW}", "v,t\n1,110\n2,120\n4,13"),
    "skips": ("sum FILE --of v --skip-bad-rows", SKIPS),
    "skips_half": ("sum FILE --of v --skip-bad-rows", SKIPS + "6,e,3"),
    "skips_keyed": ("sum FILE --of v --key id --skip-bad-rows", SKIPS),
    "skips_window": (f"sum FILE --of v {WINDOW} --skip-bad-rows", SKIPS + "2,e,10\n"),
    "skips_word": ("sum FILE --of v --skip-bad-rows", "id,v\na,1\nb,gone\nc,2\n"),
    "took_top": ("top 9 FILE --max took", None),
    "took_where": ("match FILE --where took<60", None),
    "took_sum": ("sum FILE --of took --size 10 --emit answers", None),
    "took_key": ("top 9 FILE --max n --key took --skip-bad-rows", None),
    "took_changes": ("top 1 FILE --weights took=1,n=1 --emit changes", None),
    "took_time": ("match FILE --time n --size 1000 --where took>0", None),
    "took_is_time": ("match FILE --time took --size 100000 --skip-bad-rows", None),
}


def write_laps(start, stop):
    laps = pa.table(LAPS | {"took": pa.array(LAPS["took"], pa.duration("ms"))})
    pq.write_table(laps[start:stop], "laps.parquet")


def old_run(name):
    with zipfile.ZipFile(Path(__file__).with_name("format1_states.zip")) as states:
        Path("s").write_bytes(states.read(name))
    return OLD_RUNS[name]


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("half", "00\nd,1\n"),
        ("half_keyed", "00\nd,1\n"),
        ("half_window", "00\n13,1\n"),
        ("half_time", "0\n8,140\n"),
        ("half_count", "00\nd,1\ne,2\n"),
        ("skips", "6,e,7\n"),
        ("skips_half", "00\n7,f,7\n"),
    ],
)
def test_a_grown_file_gives_what_a_new_state_would(thsub, name, more):
    command, data = old_run(name)
    outcome = thsub(f"{command} --state s", data + more)
    assert "release 0.1.0" in outcome.err
    again = thsub(f"{command} --state s --finish")
    assert "release 0.1.0" not in again.err
    found = outcome.rows * ("--size" in command) + again.rows
    assert [row | {"_seq": 0} for row in found] == [row | {"_seq": 0} for row in thsub(command).rows]


def test_the_changes_withdraw_a_half_written_row(thsub):
    command, data = old_run("half_changes")
    rows = thsub(f"{command} --state s", data + "0\n").rows
    answer = Counter([300, 3])
    for row in rows:
        answer[row["v"]] += row["_op"]
    assert answer == Counter([300, 30])


@pytest.mark.parametrize(("name", "total"), [("skips_keyed", 4015), ("skips_window", 4026)])
def test_skipped_rows_stay_out_where_order_matters(thsub, name, total):
    command, data = old_run(name)
    assert "skipped 3 rows that can now be read, from line 3" in thsub(f"{command} --state s", data + "7,f,7\n").err
    assert thsub(f"{command} --state s --finish", data + "7,f,7\n6,g,8\n").column("value") == [total]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("half_closed", "", "a window has closed"),
        ("half_key", "", "replaced another row"),
        ("half_alone", "", "another file"),
        ("half_late", "", "cannot be told"),
        ("skips_word", "--missing gone", "cannot be told"),
    ],
)
def test_what_cannot_be_known_is_refused_and_the_state_kept(thsub, name, options, cause):
    command, data = old_run(name)
    saved = Path("s").read_bytes()
    grown = data if data.endswith("\n") else data + "0\n"
    assert thsub(f"{command} {options} --state s", grown).refuses("release 0.1.0", cause)
    assert Path("s").read_bytes() == saved


def test_another_file_is_new_and_the_old_one_is_still_known_after_it(thsub):
    command, data = old_run("half")
    assert thsub(f"{command} --state s", "id,v\na,300\nx,1\nc,30\n").column("value") == [1034]
    assert thsub(f"{command} --state s", data + "00\n").column("value") == [1331]


@pytest.mark.parametrize("start", [0, 3], ids=["grown", "next"])
@pytest.mark.parametrize("name", ["took_top", "took_where", "took_sum", "took_key", "took_time"])
def test_durations_become_seconds(thsub, name, start):
    command, _ = old_run(name)
    write_laps(start, 5)
    assert "now in seconds" in thsub(f"{command} --state s", name="laps.parquet").err
    found = thsub(f"{command} --state s --finish", name="laps.parquet").rows
    write_laps(0, 5)
    expected = thsub(command, name="laps.parquet").rows
    assert expected
    assert Counter(repr(row | {"_seq": 0}) for row in found) == Counter(repr(row | {"_seq": 0}) for row in expected)


def test_the_changes_restate_an_answer_that_seconds_alter(thsub):
    command, _ = old_run("took_changes")
    write_laps(0, 3)
    rows = thsub(f"{command} --state s", name="laps.parquet").rows
    assert [(row["_op"], row["id"], row["_score"]) for row in rows] == [(-1, "b", 70_501), (1, "a", 109)]


def test_a_duration_that_timed_the_windows_is_refused(thsub):
    command, _ = old_run("took_is_time")
    saved = Path("s").read_bytes()
    write_laps(0, 5)
    assert thsub(f"{command} --state s", name="laps.parquet").refuses("'took' in ms", "windows")
    assert Path("s").read_bytes() == saved
