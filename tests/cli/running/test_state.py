"""Going on from a `--state`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.samples import (
    ENVIRONMENT,
    any_pieces,
    events,
    table,
)
from thsub_engine import Engine

RESUMED = [
    "top 2 FILE --max v --key id --time t --size 10 --slide 3",
    "top 2 FILE --max v --key id --time t --size 10 --slide 3 --lateness 5 --emit answers",
    "skyline FILE --max v --size 7 --slide 4 --emit answers",
    "top 2 FILE --max v --key id --emit changes",
    "sum FILE --of v --key id --within 2 --size 9 --slide 1",
]


@pytest.mark.parametrize("command", RESUMED)
@pytest.mark.parametrize("grows", [False, True], ids=["new files", "a growing file"])
def test_runs_with_a_state_add_up_to_one_run(thsub, command, grows):
    rows, found = events(4), []
    for start, stop in [(0, 17), (17, 18), (18, 18), (18, 60)]:
        found += thsub(
            f"{command} --state s" + " --finish" * (stop == 60), table(rows[0 if grows else start : stop])
        ).rows
    assert found == thsub(command, table(rows)).rows


def test_an_unsorted_file_that_grows_is_taken_once(thsub):
    command = "match FILE --time t --size 10 --state s"
    rows = [(5, "a", 0), (1, "b", 0)]
    assert thsub(command, table(rows)).rows == []
    assert "going on after row 2" in thsub(command, table([*rows, (3, "c", 0)])).err
    assert thsub(f"{command} --finish", table([*rows, (3, "c", 0), (2, "d", 0)])).column("id") == list("bacd")


@any_pieces
def test_a_mended_file_goes_on_at_its_bad_row(thsub):
    command, data = "match FILE --where 'v>0' --emit changes --state s", "id,v\na,1\nb,?\nc,1\n"
    assert '"a"' in thsub(command, data).out
    assert thsub(command, data.replace("?", "2")).column("id") == ["b", "c"]


def test_json_fields_may_change_between_runs(thsub):
    thsub("top 2 - --max v --state s", '{"v": 1, "old": [1]}')
    rows = thsub("top 2 - --max v --state s", '{"v": 2, "new": 2}').rows
    assert [(row["old"], row["new"]) for row in rows] == [(None, 2), ([1], None)]
    assert thsub("top 2 - --max v --state s", "").rows == rows


def test_a_state_that_does_not_fit_is_refused_and_kept(thsub):
    thsub("top 1 FILE --max v --state s", "id,v\na,1\n")
    saved = Path("s").read_bytes()
    assert thsub("top 2 FILE --max v --state s").refuses("another query")
    assert thsub("top 1 FILE --max v --size 5 --state s").refuses("another window")
    assert thsub("top 1 FILE --max v --key id --state s").refuses("another --key")
    assert thsub("top 1 FILE --max v --state s", "v,id\n2,b\n").refuses("'id, v'")
    assert Path("s").read_bytes() == saved
    assert thsub("top 1 FILE --max v --state FILE").refuses("rows.csv")
    assert thsub("top 1 FILE --max v --state nowhere/s").refuses("nowhere")
    Engine().save("other")
    assert thsub("top 1 FILE --max v --state other").refuses("not saved by this command")


def test_a_second_run_waits_for_the_first(thsub, tmp_path):
    (tmp_path / "second.csv").write_text("v\n20\n")
    arguments = [sys.executable, "-m", "thsub_engine.cli", "sum", "--of", "v", "--state", "s", "--emit", "changes"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT}
    with subprocess.Popen([*arguments, "-"], **options) as first:
        first.stdin.write(b"v\n1\n")
        first.stdin.flush()
        assert first.stdout.readline()
        with subprocess.Popen([*arguments, "second.csv"], **options) as second:
            waits = b"waiting" in second.stderr.readline()
            first.communicate(b"2\n")
            assert json.loads(second.communicate()[0].splitlines()[-1])["value"] == 23
    assert waits


def test_the_policies_for_new_rows_may_change(thsub):
    command = "match - --time t --size 10 --state s"
    assert thsub(command, f"t\n1\n{10**12}\n").refuses("--max-jump off")
    assert thsub(f"{command} --max-jump off", f"t\n{10**12}\n").column("t") == [1, 1]
    assert "1 row came late" in thsub(f"{command} --on-late skip", "t\n5\n").err
    assert thsub(f"{command} --lateness 5", "t\n5\n").refuses("another window")


# Written by release 0.1.0, with each command on its text.
OLD_STATES = {
    "sum": ("sum FILE --of v", "t,id,v\n1,a,700\n2,b,300"),
    "unsorted": ("top 2 FILE --max v --key id --time t --size 10 --slide 5 --emit answers", "t,id,v\n7,é,1\n1,b,2\n"),
}


@pytest.mark.parametrize("name", OLD_STATES)
def test_a_state_of_the_first_release_goes_on(thsub, name):
    command, data = OLD_STATES[name]
    grown = data.rstrip() + "\n6,c,5\n12,a,9\n"
    shutil.copy(Path(__file__).with_name(f"format1_{name}.state"), "s")
    assert "going on after row 2" in thsub(f"{command} --state s", data).err
    assert "going on after row 2" in thsub(f"{command} --state s", grown).err
    rows = thsub(f"{command} --state s --finish", data).rows
    assert [row.get("value") or row["v"] for row in rows] == ([1014] if name == "sum" else [9, 5])
