"""With `--state`, each row of each file is taken once."""

import random

import pytest

from tests.cli.samples import any_pieces, events

SUM = "sum FILE --of v --state s"


def total(outcome):
    return sum(outcome.column("value"))


@any_pieces
def test_a_half_written_line_is_held_back_until_it_is_whole(thsub):
    outcome = thsub(SUM, "id,v\na,300\nb,400\nc,3")
    assert total(outcome) == 700
    assert "line 4 has no line end, so it is held back" in outcome.err
    assert total(thsub(SUM, "id,v\na,300\nb,400\nc,30")) == 700
    assert total(thsub(SUM, "id,v\na,300\nb,400\nc,300\n")) == 1000


@pytest.mark.parametrize("rows", ["c,3", "a,1\nc,2"])
@pytest.mark.parametrize(
    ("command", "data", "name", "expected"),
    [
        (SUM, "id,v\nd,10\n", "next.csv", 13),
        (SUM, "id,v\nc,30\n", "next.csv", 33),
        (SUM, "id,v\nd,10\n", "rows.csv", 13),
        ("sum - --of v --state s", "id,v\nd,10", "", 13),
        ("sum - --of v --state s --finish", "", "", 3),
        (f"{SUM} --finish", None, "rows.csv", 3),
    ],
)
def test_a_held_line_is_taken_once_before_other_input_or_at_the_finish(thsub, rows, command, data, name, expected):
    thsub(SUM, f"id,v\n{rows}")
    assert total(thsub(command, data, name)) == expected
    assert total(thsub(SUM, f"id,v\n{rows}")) == expected


@pytest.mark.parametrize(
    "whole",
    ['id,v\né,1\n"ü, x",2e3\nc,30\n', '{"v": 1, "id": "é"}\n{"id": "ü", "v": 2e3}\n{"v": 30}\n'],
    ids=["csv", "jsonl"],
)
def test_a_log_may_be_cut_at_any_byte(thsub, whole):
    data = whole.encode()
    for size in range(5, len(data) + 1):
        outcome = thsub(SUM, data[:size], "rows.log")
        assert total(outcome) in (0, 1, 2001, 2031), size
    assert total(outcome) == 2031


def test_a_held_line_that_cannot_be_read_is_not_dropped_in_silence(thsub):
    thsub(SUM, "id,v\na,1\nb,2e")
    assert thsub(SUM, "id,v\nc,10\n", "next.csv").refuses("line 3", "rows.csv", "'2e'", "--skip-bad-rows")
    assert total(thsub(f"{SUM} --skip-bad-rows", name="next.csv")) == 11


def test_a_held_line_keeps_its_files_conventions_and_its_place_in_time(thsub):
    command = "match FILE --where v>0 --time t --size 1d --state s"
    rows = thsub(command, "t;v\n25/03/2026;1,5\n01/03/2026;\n04/03/2026;1.234").rows
    rows += thsub(f"{command} --finish", "t;v\n2026-04-01;2\n", "next.csv").rows
    assert [(row["t"][5:10], row["v"]) for row in rows if row["_op"] == 1] == [
        ("03-04", 1234),
        ("03-25", 1.5),
        ("04-01", 2),
    ]


@pytest.mark.parametrize("window", ["", "--time t --size 100"])
def test_files_that_were_taken_before_are_known(thsub, window):
    monday, tuesday = "t,v\n2,1\n1,2\n", "t,v\n4,10\n3,20\n"
    for data in monday, tuesday, monday, tuesday, monday + "5,100\n", tuesday, monday:
        assert thsub(f"{SUM} {window}", data).status == 0
    assert total(thsub(f"{SUM} {window} --finish")) == 133


def test_files_with_the_same_first_row_are_told_apart(thsub):
    for data in "v\n1\n2\n", "v\n1\n3\n4\n", "v\n1\n2\n", "v\n1\n3\n4\n":
        outcome = thsub(SUM, data)
    assert total(outcome) == 11


def test_an_unsorted_file_whose_wrong_time_is_mended_is_taken_once(thsub):
    command = f"{SUM} --time t --size 100"
    assert thsub(command, f"t,v\n5,1\n{10**12},2\n3,4\n").refuses("line 3", "--max-jump")
    assert total(thsub(f"{command} --finish", "t,v\n5,1\n4,2\n3,4\n")) == 7


@pytest.mark.parametrize("seed", range(4))
def test_a_log_that_is_cut_anywhere_and_out_of_order_loses_and_repeats_nothing(thsub, seed):
    rng = random.Random(seed)
    rows = [(t + 30 + rng.randrange(3 * seed + 1), key, v + 10) for t, key, v in events(seed, 25)]
    data = "id,v,t\n" + "".join(f"{key},{v},{t}\n" for t, key, v in rows)
    command = f"{SUM} --time t --size 10000"
    for size in sorted(rng.sample(range(7, len(data)), 12)):
        assert thsub(command, data[:size]).status == 0
    assert total(thsub(f"{command} --finish", data)) == sum(v for *_, v in rows)
