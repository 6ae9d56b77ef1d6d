"""`--group-by`, `--agg` and `--having`."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from tests.cli.samples import ROWS, TABLE, any_pieces, events, table

TRIPS = """zone,fare,at,driver
007,10,2026-03-14 10:00+01:00,NA
10,NA,2026-03-14 12:00+01:00,bo
9,4.5,2026-03-14 11:00+01:00,bo
007,20,2026-03-14 13:00+01:00,cy
,1,2026-03-14 09:00+01:00,
"""


@any_pieces
def test_where_chooses_rows_and_having_chooses_groups(thsub):
    command = "top 9 FILE --group-by g,a --agg 'n=count()' --agg 'm=mean(b)' --where 'b>0' --having 'n>=2, n<5' --max m"
    groups = {(row["g"], str(row["a"])): [] for row in ROWS}
    for row in ROWS:
        groups[row["g"], str(row["a"])] += [row["b"]] * (row["b"] > 0)
    wanted = sorted((-fmean(own), *group, len(own)) for group, own in groups.items() if 2 <= len(own) < 5)[:9]
    rows = thsub(command, TABLE).rows
    assert [(-row["m"], row["g"], row["a"], row["n"]) for row in rows] == wanted
    assert list(rows[0]) == ["_rank", "_score", "g", "a", "n", "m"]


def test_every_aggregate_with_default_names(thsub):
    aggregates = "count(*), count(fare), count_distinct(driver), SUM(fare), avg(fare), min(at), max(fare)"
    assert thsub(f"match FILE --group-by zone --agg '{aggregates}' --format csv", TRIPS).out.splitlines() == [
        "zone,count,count_fare,count_distinct_driver,sum_fare,mean_fare,min_at,max_fare",
        "007,2,2,2,30,15,2026-03-14T09:00:00Z,20",
        "10,1,0,1,,,2026-03-14T11:00:00Z,",
        "9,1,1,1,4.5,4.5,2026-03-14T10:00:00Z,4.5",
        ",1,1,0,1,1,2026-03-14T08:00:00Z,1",
    ]


@pytest.mark.parametrize(
    ("command", "zones"),
    [
        ("top 2 FILE --order-by 'zone desc'", [10, 9]),
        ("top 2 FILE --order-by 'zone as text desc'", ["9", "10"]),
        ("match FILE --having 'zone>8'", [9, 10]),
        ("match FILE --having zone=007", ["007"]),
        ("match FILE --where 'zone>8'", ["10", "9"]),
        ("match FILE --agg 'last=max(at)' --having 'last>2026-03-14T10:30Z'", ["007", "10"]),
        ("match FILE --agg 's=sum(fare)' --having 's is missing'", ["10"]),
        ("layers FILE --agg 'n=count(), s=sum(fare)' --max n,s", ["007", "9", None]),
        ("top 1 FILE --agg 's=sum(zone)' --max s --per zone --having 's>9'", ["007", "10"]),
    ],
)
def test_a_column_of_the_groups_is_converted_for_its_use(thsub, command, zones):
    assert thsub(f"{command} --group-by zone", TRIPS).column("zone") == zones


@any_pieces
def test_json_groups_keep_their_types(thsub):
    rows = "".join(json.dumps({"k": key}) + "\n" for key in [10, 9, 10, 9, 2**60 + 1, "a", 9.0, 10])
    outcome = thsub("top 4 FILE --group-by k --agg n=count() --max n", rows, "rows.jsonl")
    assert outcome.column("k") == [9, 10, 2**60 + 1, "a"]


def test_a_state_goes_on_with_groups_in_a_span(thsub):
    command = "top 2 FILE --group-by id --agg 'n=count(v), s=sum(v)' --max s --time t --size 40 --slide 2 --span 6"
    rows = events(3)
    whole = thsub(f"{command} --reasons", table(rows)).rows
    first = thsub(f"{command} --reasons --state s", table(rows[:30])).rows
    assert first + thsub(f"{command} --reasons --state s --finish", table(rows)).rows == whole
    assert {row["_reason"] for row in whole} >= {None, "expired", "outranked"}
    assert thsub(f"{command.replace('sum', 'max')} --state s").refuses("another query")


@pytest.mark.parametrize("emit", ["answers", "changes"])
def test_a_file_of_queries_mixes_groups_and_rows(thsub, emit):
    Path("q.toml").write_text("""
        window = {size = 5}
        dear = {type = "top_k", k = 1, max = "fare"}
        [short]
        type = "match"
        group_by = "zone"
        agg = "at=count()"
        where = "fare>2"
        having = "at>1"
        [form]
        type = "match"
        over = {by = ["driver"], where = "fare>2", aggregates = {fare = {type = "max", column = "at"}}}
        where = {driver = "bo"}
    """)
    rows = thsub(f"run q.toml FILE --emit {emit}", TRIPS).rows
    assert [(row["zone"], row["fare"], row["at"], row["driver"], row["_seq"]) for row in rows] == [
        ("007", 20, "2026-03-14T12:00:00Z", "cy", 3),
        ("007", None, 2, None, None),
        (None, "2026-03-14T10:00:00Z", None, "bo", None),
    ]


@pytest.mark.parametrize(
    ("command", "label"),
    [("top 2 FILE --max n --size 4 --slide 1", "007"), ("skyline FILE --max n,s", "1 of 4 groups")],
)
def test_groups_are_drawn(thsub, command, label):
    pytest.importorskip("matplotlib")
    assert thsub(f"{command} --group-by zone --agg 'n=count(), s=sum(fare)' --plot a.svg", TRIPS).status == 0
    assert label in Path("a.svg").read_text()


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--agg 'n=count()'", "need --group-by", 2),
        ("--group-by zone --agg n=count", "as in --agg 'n=count()'", 2),
        ("--group-by zone --agg 'n=median(fare)'", "no function 'median'", 2),
        ("--group-by zone --agg 'n=sum()'", "needs a column", 2),
        ("--group-by zone --agg 'zone=count()'", "named like a column", 2),
        ("--group-by zone --having 'fare>1'", "the groups' rows have only", 2),
        ("--group-by zone --agg 'n=count()' --having n=many", "cannot be compared with text", 2),
        ("--group-by zone --agg 'n=sum(driver)'", "line 3: 'bo' in column 'driver' is not a number", 1),
        ("--group-by zone --agg 'n=count()' --where 'n>1'", "use --having", 1),
        ("--group-by zone --columns fare", "no column 'fare'", 1),
    ],
)
def test_wrong_groups(thsub, options, words, status):
    assert thsub(f"match FILE {options}", TRIPS).refuses(words, status=status)
