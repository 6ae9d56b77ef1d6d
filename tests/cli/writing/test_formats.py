"""The output formats, and text that must not act on a terminal or a spreadsheet."""

import csv
import io
import json
import sys

import pytest

HOSTILE = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\x1b[31mred\x9b0m", "[bold]x[/]", "a\u202eb", "-5", "a\r=1"]


@pytest.fixture
def hostile():
    return "".join(json.dumps({"n": -1, "=name\x1b": text}) + "\n" for text in HOSTILE)


def test_csv_holds_no_formula(thsub, hostile):
    header, *rows = csv.reader(io.StringIO(thsub("skyline - --min n --format csv", hostile).out))
    assert header == ["n", "'=name\x1b", "_seq"]
    assert [row[1] for row in rows] == [f"'{text}" for text in HOSTILE[:4]] + HOSTILE[4:-1] + ["a\n'=1"]
    assert {row[0] for row in rows} == {"-1"}


@pytest.mark.parametrize("form", ["table", "jsonl", "csv"])
def test_a_terminal_gets_no_control_from_a_row(thsub, hostile, monkeypatch, form):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", "1")
    out = thsub(f"skyline - --min n --format {form}", hostile).out
    assert "[bold]x[/]" in out
    assert out.replace("\n", "").isprintable()


def test_messages_hold_no_control(thsub):
    assert thsub("top 1 - --max n", "n\n\x1b[2J\n").err.rstrip("\n").isprintable()


def test_jsonl_is_strict_and_loses_nothing(thsub, hostile):
    assert thsub("skyline - --min n", hostile).column("=name\x1b") == HOSTILE
    assert thsub("top 2 - --max n", "n,%s\ninf,\n0.1,\n").out.startswith(
        '{"_rank": 1, "_score": 1e999, "n": 1e999, "%s"'
    )


def test_the_table(thsub):
    out = thsub("top 2 - --weights n=0.1 --format table --columns N,city", "city,n,x\n東京,3,\nOslo,120,\n").out
    assert out == "#  score    N  city\n1     12  120  Oslo\n2    0.3    3  東京\n"
    assert thsub("sum - --of n --format table", "n\n1234567890123.25\n1\n").out.split() == ["value", "1234567890124.25"]
    assert thsub("top 2 - --max n --columns cty", "city,n\na,1\n").refuses("did you mean 'city'")


def test_no_rows(thsub):
    assert thsub("top 2 FILE --max n --format csv", "city,n\n").out == "_rank,_score,city,n,_seq\n"
    assert thsub("skyline FILE --max n --size 2 --format csv").out == "_query,_end,_op,city,n,_seq\n"
    outcome = thsub("skyline - --max n", "")
    assert (outcome.rows, outcome.err) == ([], "thsub: standard input has no rows\n")


@pytest.mark.parametrize("value", ["x;=1+1;y", "x\t@A1", 'x;"=1+1"', "x\n+A1", ["x;=1+1;y"]], ids=ascii)
@pytest.mark.parametrize("separator", ",;\t")
def test_csv_holds_no_formula_at_any_separator(thsub, value, separator):
    out = thsub("match - --format csv", json.dumps({"n": 1, "text": value})).out
    cells = [cell for row in csv.reader(io.StringIO(out), delimiter=separator) for cell in row]
    assert not any(cell.lstrip('"').startswith(("=", "+", "@")) for cell in cells)
    assert [len(row) for row in csv.reader(io.StringIO(out))] == [3, 3]
