"""`layers` and `--representatives`."""

from pathlib import Path

import pytest

POINTS = "id,a,b\ne,5,-5\nf,,1\np,0,-10\nq,1,-9\nr,4,-3\ns,10,0\nt,6,-6\n"


def test_layers_come_in_order_without_the_rows_that_take_no_part(thsub):
    rows = thsub("layers FILE --min a --max b --plot out.svg", POINTS).rows
    assert [(row["_layer"], row["id"]) for row in rows] == [*zip([0, 0, 0, 0, 1, 2], "pqrset", strict=True)]
    assert "Layers: 3 of 3" in Path("out.svg").read_text()
    assert thsub("layers FILE --min a --max b --where id!=r").column("_layer") == [0, 0, 0, 0, 1]
    assert thsub("layers FILE --min a --max b --where id=z --format csv --plot out.svg").out == "_layer,id,a,b,_seq\n"


def test_layers_take_dates_keys_and_a_state(thsub):
    command = "layers - --max at --key id --state s"
    thsub(command, "id,at\na,2026-01-01\nb,2026-01-02\n")
    assert thsub(command, "id,at\na,2026-01-03\nc,\n").column("id") == ["a", "b"]


def test_representatives_are_spread_over_the_front(thsub):
    assert thsub("skyline FILE --min a --max b --representatives 3 --plot out.svg", POINTS).column("id") == list("rps")
    assert "3 of 7 rows" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("layers FILE --size 2", "no window"),
        ("skyline FILE --representatives 2 --emit changes", "answers once"),
        ("skyline FILE --representatives 0", "from 1"),
        ("skyline FILE --representatives 2 --per id", "no --per"),
    ],
)
def test_wrong_options_name_the_cause(thsub, command, words):
    assert thsub(f"{command} --min a", POINTS).refuses(words, status=2)


def test_a_column_called_layer_is_refused(thsub):
    assert thsub("layers FILE --min a", "a,_layer\n1,2\n").refuses("'_layer'", "rename")
