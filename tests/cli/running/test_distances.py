"""`--distance`, and distances in a file of queries."""

from pathlib import Path

import pytest

POINTS = "id,x,y,price\na,3,4,10\nb,0,1,30\nc,6,8,5\nd,,1,1\ne,0,-2,40\n"
NEAR = "--distance 'd=euclidean(x=0,y=0)'"


@pytest.mark.parametrize(
    ("command", "ids"),
    [
        ("top 2 FILE --min d", "be"),
        ("top 1 FILE --weights d=-2,price=-1", "a"),
        ("top 2 FILE --order-by 'd desc, id'", "ca"),
        ("skyline FILE --min d,price", "abc"),
        ("layers FILE --min d,price", "abce"),
        ("skyline FILE --min d,price --representatives 1", "a"),
        ("match FILE --where 'd>1, d<=5'", "ae"),
        ("match FILE --where 'd is missing'", "d"),
    ],
)
def test_a_distance_stands_for_a_column_and_is_written(thsub, command, ids):
    distances = {"a": 5, "b": 1, "c": 10, "d": None, "e": 2}
    rows = thsub(f"{command} {NEAR}", POINTS).rows
    assert [(row["id"], row["d"]) for row in rows] == [(name, distances[name]) for name in ids]


def test_kilometres_from_a_place_across_a_state(thsub):
    command = "top 1 FILE --distance 'km=geo(0, -179.5, lat=N, lon=\"E (deg)\")' --min km --state s"
    assert thsub(command, "N,E (deg)\n0,170\n").column("km") == [pytest.approx(1167.548, abs=1e-3)]
    assert thsub(command, "N,E (deg)\n0,179.5\n").column("km") == [pytest.approx(111.195, abs=1e-3)]
    assert thsub(command.replace("geo(0", "geo(1")).refuses("another query")


def test_a_file_of_queries_has_named_distances_and_json_forms(thsub):
    Path("q.toml").write_text("""
        distance = "d=euclidean(x=0,y=0)"
        named = {type = "top_k", k = 1, max = "d", where = "d<9"}
        [form]
        type = "top_k"
        k = 1
        order_by = [{desc = {distance = {x = 6}}}]
        where = [[{distance = {y = 0}}, {all = [{low = 2}, {not = [4, {missing = true}]}]}]]
    """)
    assert thsub("run q.toml FILE", POINTS).column("id") == ["a", "e"]


@pytest.mark.parametrize("command", ["skyline FILE --min d,price", "top 2 FILE --order-by d --emit changes"])
def test_distances_are_drawn(thsub, command):
    pytest.importorskip("matplotlib")
    assert thsub(f"{command} {NEAR} --where 'd<20' --plot a.svg", POINTS).status == 0
    assert ("x, y from 0, 0" in Path("a.svg").read_text()) == ("skyline" in command)


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--distance 'geo(1,2)'", "a name of its own", 2),
        ("--distance 'd=geo(100,2)'", "-90 to 90", 2),
        ("--distance 'd=geo(1)'", "LATITUDE,LONGITUDE", 2),
        ("--distance 'd=euclidean(x=near)'", "'near' is not a number", 2),
        (f"{NEAR} --where d=far", "a distance is a number", 2),
        ("--distance 'id=euclidean(x=1)'", "the name of a --distance", 1),
    ],
)
def test_wrong_distances(thsub, options, words, status):
    assert thsub(f"match FILE {options}", POINTS).refuses(words, status=status)
