"""`--order-by`, `--ties` and `--add`."""

import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.samples import any_pieces

SCORES = "id,points,name\n10,9,bob\n9,10,Zed\n8,10,ann\n7,,cy\n6,9,\n"


@any_pieces
@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--order-by 'points desc, name'", "9 8 10 6"),
        ("--order-by ' points  DESC,name Desc '", "8 9 10 6"),
        ("--order-by '\"points\" asc' --order-by '_seq desc'", "6 10 8 9"),
        ("--max points --order-by 'name desc'", "8 9 10 6"),
        ("--order-by 'points desc, id' --key id", "8 9 6 10"),
        ("--order-by 'id as text' --key id", "10 6 7 8 9"),
        ("--order-by 'points as text desc' --where 'points>0'", "10 6 9 8"),
        ("--order-by name --where name!=ann", "9 10 7"),
    ],
)
def test_rows_come_in_the_order_given(thsub, options, ids):
    assert thsub(f"top 9 FILE {options}", SCORES).column("id") == ids.split()


@any_pieces
@pytest.mark.parametrize("seed", range(3))
def test_large_integers_nanoseconds_and_text_order_as_python_sorts_them(thsub, seed):
    rng = random.Random(seed)
    rows = [
        (2**62 + rng.randrange(3), f"2026-03-14T10:00:00.00000000{rng.randrange(1, 4)}", "player " + rng.choice("aBé"))
        for _ in range(40)
    ]
    data = "n,at,name\n" + "".join(f"{n},{at},{name}\n" for n, at, name in rows)
    found = thsub("top 30 FILE --order-by 'n desc, at, name'", data).rows
    assert [(row["n"], row["at"], row["name"]) for row in found] == sorted(rows, key=lambda r: (-r[0], *r[1:]))[:30]


def test_json_parquet_and_quoted_names(thsub):
    pq.write_table(pa.table({"a, desc": [2**62, 2**62 + 1, 2**62 + 1], "b": ["x", "z", "y"]}), "rows.parquet")
    lines = '{"a, desc": 1, "b": "x"}\n{"a, desc": 2, "b": "z"}\n{"a, desc": 2, "b": "y"}\n'
    for data, name in (None, "rows.parquet"), (lines, "rows.jsonl"):
        assert thsub("""top 3 FILE --order-by '"a, desc" desc, b'""", data, name).column("b") == list("yzx")


@any_pieces
@pytest.mark.parametrize("cells", ["9 10 ten", "ann bob 10", "ann bob 2026-03-14", "2026-03-14 2026-03-15 soon"])
def test_a_mixed_column_is_refused_at_its_line(thsub, cells):
    assert thsub("top 1 FILE --order-by x", "x\n" + cells.replace(" ", "\n")).refuses("line 4", "'x as text'")
    assert thsub("top 1 FILE --order-by 'x as text'").column("x") == [min(cells.split())]


def test_text_that_looks_like_numbers_gets_a_note(thsub):
    assert "ordered as text" in thsub("top 1 FILE --order-by x", "x\n9 km\n10 km\n").err
    assert thsub("top 1 FILE --order-by 'x as text'").err == ""


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ("--format csv", "_rank,id,points,name,_seq"),
        ("--format table", "# id points name"),
        ("--format csv --emit changes", "_query,_end,_op,id,points,name,_seq"),
        ("--format csv --size 5 --emit answers", "_end,_rank,id,points,name,_seq"),
        ("--format csv --max points", "_rank,_score,id,points,name,_seq"),
    ],
)
def test_an_order_alone_has_no_score(thsub, options, header):
    assert thsub(f"top 1 FILE --order-by name {options}", SCORES).out.split("\n")[0].split() == header.split()


def test_shared_ranks_on_the_command_line_and_in_a_file_of_queries(thsub):
    assert thsub("top 3 FILE --order-by 'points desc' --ties share", SCORES).column("_rank") == [1, 1, 3, 3]
    Path("q.toml").write_text("""
        a = {type = "top_k", k = 1, order_by = "points desc", ties = "share"}
        b = {type = "leaderboard", k = 1, order_by = [{desc = "points"}, "id"]}
        c = {type = "top_k", k = 1, min = "points", order_by = "id"}""")
    found = [(row["_query"], row["_rank"], row["_score"], row["id"]) for row in thsub("run q.toml FILE").rows]
    assert found == [("a", 1, None, 9), ("a", 1, None, 8), ("b", 1, None, 8), ("c", 1, -9, 6)]


@pytest.mark.parametrize(
    ("first", "second", "odd"), [("9", "10", "y"), ("a", "b", "1"), ("2026-01-05", "2026-01-06", "1")]
)
def test_a_state_keeps_the_order_and_the_kind(thsub, first, second, odd):
    command = "top 1 - --order-by 'x desc' --state s"
    for cell in "NA", first, second:
        outcome = thsub(command, f"x\n{cell}\n")
    assert str(outcome.column("x")[0]).startswith(second)
    assert thsub(command, f"x\n{odd}\n").refuses("line 2")
    assert thsub("top 1 - --order-by x --state s").refuses("another query")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--min a --max b", "--weights a=-1,b=1, and to rank by each in turn, --order-by 'a, b desc'"),
        ("", "--order-by"),
        ("--order-by 'a,,b'", "cannot read"),
        ("--order-by 'a, a desc'", "twice"),
        ("--order-by _rank", "only the output has"),
        ("--max a --add a", "--key"),
        ("--max a --add a --key b --size 5", "no window"),
        ("--max a --add b --key b", "cannot also be in --key"),
        ("--max a --add a --key b --where a=x", "a total is a number"),
    ],
)
def test_wrong_options_name_the_cause(thsub, options, words):
    assert thsub(f"top 1 FILE {options}", "a,b\n1,2\n").refuses(words, status=2)


@any_pieces
def test_points_add_up_over_files_and_each_row_counts_once(thsub):
    rng, totals = random.Random(0), Counter()
    command = "top 9 FILE --key id --add v --order-by 'v desc, id' --where 'v>20' --where 'v<999' --state s"
    for _ in range(3):
        rows = [(rng.choice("abcdef"), rng.randrange(9)) for _ in range(12)]
        for key, points in rows:
            totals[key] += points
        thsub(command, "id,v\n" + "".join(f"{key},{points or ''}\n" for key, points in rows))
    expected = sorted((-total, key) for key, total in totals.items() if total > 20)
    assert expected
    assert [(-row["v"], row["id"]) for row in thsub(command).rows] == expected
    assert thsub(command.replace("--add v", "")).refuses("another --add")


def test_totals_of_whole_numbers_are_exact_and_may_be_asked_for_in_a_file_of_queries(thsub):
    Path("q.toml").write_text('key = "id"\nadd = "v"\nbest = {type = "top_k", k = 1, max = "v"}')
    assert thsub("run q.toml FILE", f"id,v\na,{2**53 - 1}\nb,1\na,2\n").column("v") == [2**53 + 1]


@pytest.mark.parametrize("order", ["points desc, name", "name desc, _seq", "id"])
@pytest.mark.parametrize("more", ["", "--emit changes"])
def test_an_order_is_drawn(thsub, order, more):
    command = f"top 2 FILE --order-by '{order}' --key id {more}"
    assert thsub(f"{command} --plot out.svg", SCORES).rows == thsub(command).rows
    assert ("rank" if more else "TopK: 2 of") in Path("out.svg").read_text()


def test_an_order_by_text_alone_is_drawn_only_over_time(thsub):
    assert thsub("top 2 FILE --order-by name --plot out.svg", SCORES).refuses("no axis", status=2)
    assert thsub("top 2 FILE --order-by name --plot out.svg --emit changes").status == 0
