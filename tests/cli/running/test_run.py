"""Each command gives its query's answer."""

import sys

import pytest

from tests.cli.samples import PRICES, ROWS, TABLE
from thsub_engine import CountWindow, Engine, Match, Not, Range, Skyband, Skyline, TopK, TopKDominating, evaluate
from thsub_engine.cli import main


@pytest.mark.parametrize(
    ("command", "query"),
    [
        ("skyline FILE --min a --max b --per g", Skyline(min=["a"], max=["b"], per="g")),
        ("skyband 3 FILE --min a,b --where g!=x", Skyband(3, min=["a", "b"], where={"g": Not("x")})),
        ("top 5 FILE --weights a=40,b=-1 --where 'a<=6'", TopK(5, {"a": 40, "b": -1}, where={"a": Range(high=6)})),
        ("top 2 FILE --min a --per g", TopK(2, min="a", per="g")),
        ("dominating 4 FILE --max a --max b", TopKDominating(4, max=["a", "b"])),
        ("match FILE --where 'a>2,a<7,a!=4' --where g=x,y", Match({"a": [3, 5, 6], "g": ["x", "y"]})),
    ],
)
def test_each_command_is_its_query(thsub, command, query):
    def scored(rows):
        return [(row["_seq"], row.get("_score"), row.get("_rank"), row.get("_op"), row.get("_end")) for row in rows]

    assert scored(thsub(command, TABLE).rows) == scored(evaluate(query, ROWS))
    engine = Engine(CountWindow(20, 7))
    engine.subscribe("q", query)
    expected = [(r["_end"], r["_op"], r["_seq"]) for c in (engine.push(ROWS), engine.finish()) for r in c.table]
    assert [(r["_end"], r["_op"], r["_seq"]) for r in thsub(f"{command} --size 20 --slide 7").rows] == expected


@pytest.mark.parametrize(
    ("where", "seats"),
    [
        ("seat=7", ["7", "7.0", "007"]),
        ("seat!=7", ["7B", "8"]),
        ("seat=007", ["007"]),
        ("\"seat='7'\"", ["7"]),
        ("'day>=2026-03-15'", ["007", "8", ""]),
        ("day=2026-03-14,2026-03-16", ["7", "7.0", "7B", ""]),
    ],
)
def test_conditions_leave_codes_as_typed(thsub, where, seats):
    data = "seat,day\n7,14/03/2026\n7.0,14/03/2026\n7B,14/03/2026\n007,15/03/2026\n8,15/03/2026\n,16/03/2026\n"
    assert thsub(f"match FILE --where {where}", data).column("seat") == seats


def test_a_key_stays_text_beside_a_range(thsub):
    assert sorted(thsub("match FILE --key id --where 'id>5'", "id\n008\n8\n008\n5\n").column("id")) == ["008", "8"]


def test_a_sum_says_which_key_it_lacks(thsub):
    outcome = thsub("sum FILE --key stock --of price --weights A=1,b=1", PRICES)
    assert (outcome.rows, outcome.err) == ([], "thsub: 'sum' has no value: no row has 'b' as its 'stock'\n")


def test_closed_standard_streams(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", None)
    assert main(["match", "-"]) == 1
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert main(["match", "-"]) == 2
    assert capsys.readouterr().err == "thsub: standard input is closed\nthsub: standard output is closed\n"


def test_a_sum_is_reported_when_it_moves_far_enough(thsub):
    command = "sum FILE --key stock --of price --weights A=10,B=-1 --within 5"
    assert thsub(command, PRICES).rows == [{"value": 92.5}]
    changes = thsub(f"{command} --emit changes").rows
    assert [(row["_op"], row["value"]) for row in changes] == [(1, 80), (-1, 80), (1, 90)]
    assert thsub("sum FILE --key stock --of price --size 3 --emit answers").rows == [
        {"_end": 3, "value": 30.25},
        {"_end": 6, "value": 12.25},
    ]
