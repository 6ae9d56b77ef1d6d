"""Lists and nested paths in JSON and Parquet, and conditions on missing values."""

import json
from datetime import datetime
from pathlib import Path

import pytest

FLATS = [
    {"id": 1, "tags": ["pool", "wifi"], "beds": [1, 3], "offer": {"price": 90, "seller": {"name": "ann"}}},
    {"id": 2, "tags": ["wifi", "wifi"], "beds": [2], "offer": {"price": 70, "seller": {"name": "bo"}}},
    {"id": 3, "tags": [], "beds": [], "offer": {"price": None, "seller": None}},
    {"id": 4, "tags": None, "beds": None, "offer": None},
]


@pytest.fixture(params=["jsonl", "parquet"])
def flats(request, thsub):
    """Runs a command on the flats, in each format."""
    name = f"flats.{request.param}"
    if request.param == "jsonl":
        Path(name).write_text("".join(json.dumps(flat) + "\n" for flat in FLATS))
    else:
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").Table.from_pylist(FLATS), name
        )
    return lambda command: thsub(command, name=name)


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("tags=wifi", [1, 2]),
        ("tags=pool and tags=wifi", [1]),
        ("tags!=pool", [2, 3]),
        ("tags=pool or missing", [1, 4]),
        ("tags is missing", [4]),
        ("beds>2", [1]),
        ("beds=2", [2]),
        ("offer.price<80", [2]),
        ("offer.price is not missing, offer.seller.name!=bo", [1]),
        ("offer.price is missing and id>3", [4]),
    ],
)
def test_conditions(flats, condition, ids):
    rows = flats(f"match FILE --where '{condition}'").rows
    assert [{name: row[name] for name in FLATS[0]} for row in rows] == [FLATS[number - 1] for number in ids]


def test_a_path_is_ranked_and_chosen(flats):
    rows = flats("top 1 FILE --min offer.price --columns offer.price,offer.seller.name").rows
    assert rows == [{"_rank": 1, "_score": -70, "offer.price": 70, "offer.seller.name": "bo", "_seq": 1}]


def test_a_misspelt_path_is_refused(flats):
    assert flats("top 1 FILE --min offer.prize").refuses("'offer.prize'")


def test_a_list_cannot_be_ranked(flats):
    assert flats("top 1 FILE --max beds --where 'beds>1'").refuses("'beds'", "list")


def test_a_list_puts_a_row_in_the_group_of_each_element(flats):
    rows = flats("top 5 FILE --group-by tags --agg 'n=count(), low=min(offer.price)' --max n").rows
    assert [(row["tags"], row["n"], row["low"]) for row in rows] == [("wifi", 2, 70), ("pool", 1, 90), (None, 1, None)]


def test_a_state_holds_lists(flats, thsub):
    command = "match FILE --where 'beds>=2, tags=wifi' --state s"
    assert flats(command).column("beds") == flats(command).column("beds") == [[1, 3], [2]]


def test_a_field_with_dots_comes_before_a_path_and_a_bad_element_has_its_line(thsub):
    rows = '{"a.b": 1, "a": {"b": 9}}\n{"a": {"b": 2}}\n'
    assert thsub("top 2 - --max a.b", rows).column("a.b") == [2, 1]
    assert thsub("match - --where 'a>1'", '{"a": 1}\n{"a": [2, "x"]}\n').refuses("line 2", "'x'", "not a number")


def test_parquet_maps_and_lists_of_dates(thsub):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    sizes = pa.array([[("w", 3)], [("h", 1), ("w", 5)]], pa.map_(pa.string(), pa.int32()))
    days = [[datetime(2026, 1, 1), datetime(2026, 3, 1)], [datetime(2026, 1, 2)]]
    parquet.write_table(pa.table({"size": sizes, "days": days}), "a.parquet")
    assert thsub("top 1 FILE --max size.w", name="a.parquet").column("_score") == [5]
    assert thsub("match FILE --where 'days>2026-02-01' --state s", name="a.parquet").column("_seq") == [0]


def test_na_is_missing_among_numbers_and_not_among_names(thsub):
    rows = "city,price,note\nNA,NA,part is missing\nOslo,5,\n,7,x\nRome,,x\n"
    assert thsub("match - --where 'price is missing'", rows).column("_seq") == [0, 3]
    assert thsub("match - --where 'city IS MISSING'", rows).column("_seq") == [2]
    assert thsub("match - --where 'price=5,6 or missing'", rows).column("_seq") == [0, 1, 3]
    assert thsub("match - --where 'note=part is missing'", rows).column("_seq") == [0]
    assert thsub("match - --where 'price<5 or missing'", rows).refuses("follows a list of values", status=2)
