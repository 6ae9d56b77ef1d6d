"""Parquet files and folders."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from thsub_engine.cli.reading import parquet


def test_each_type_comes_back_as_json_can_hold_it(thsub):
    columns = {
        "N": pa.array([0.1, None], pa.float32()),
        "when": pa.array([datetime(2026, 3, 4, 10, tzinfo=UTC)] * 2, pa.timestamp("ms", "Europe/Oslo")),
        "big": [2**53 + 1, None],
        "city": pa.array(["a", None]).dictionary_encode(),
        "cost": [Decimal("1.10"), None],
        "day": [date(2026, 1, 2), None],
        "more": [{"at": [datetime(2026, 1, 2)], "raw": b"\xff"}, None],
        "ok": [True, None],
    }
    pq.write_table(pa.table(columns), "rows")
    (row,) = thsub("top 5 FILE --max n --time when --size 1h --emit answers", name="rows").rows
    assert list(row.values())[3:-1] == [
        *(0.1, "2026-03-04T10:00:00Z", 2**53 + 1, "a", "1.10", "2026-01-02"),
        *({"at": ["2026-01-02 00:00:00"], "raw": "ff"}, True),
    ]
    assert thsub("skyline FILE --max big", name="rows").refuses("row 1", "'big'")
    assert thsub("top 1 FILE --max more", name="rows").refuses("'more'", "struct")
    assert thsub("top 1 FILE --max costs", name="rows").refuses("did you mean 'cost'")


@pytest.mark.parametrize("batch_rows", [1, 2, 100])
def test_parquet_numbers_and_times_with_nulls(thsub, monkeypatch, batch_rows):
    monkeypatch.setattr(parquet, "BATCH_ROWS", batch_rows)
    columns = {
        "id": ["", " a ", "é"],
        "n": pa.array([3, None, -999], pa.int16()),
        "x": [None, 0.1, float("inf")],
        "at": pa.array([None, datetime(9999, 12, 31), datetime(1969, 1, 1, 0, 0, 0, 500)]),
        "fine": pa.array([1, None, 10**9], pa.timestamp("ns", "UTC")),
    }
    pq.write_table(pa.table(columns), "rows")
    assert [list(row.values())[:-1] for row in thsub("match FILE", name="rows").rows] == [
        ["", 3, None, None, "1970-01-01T00:00:00.000000001Z"],
        [" a ", None, 0.1, "9999-12-31T00:00:00", None],
        ["é", -999, float("inf"), "1969-01-01T00:00:00.000500", "1970-01-01T00:00:01Z"],
    ]
    assert thsub("top 3 FILE --min n", name="rows").column("n") == [-999, 3]
    assert thsub("top 3 FILE --min n --missing=-999", name="rows").column("n") == [3]
    assert thsub("top 3 FILE --max x --where \"id=' a ',é\"", name="rows").column("_seq") == [2, 1]
    assert thsub("match FILE --where 'fine>1970-01-01T00:00:00.5Z'", name="rows").column("_seq") == [2]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_int96_times_keep_their_year(thsub, monkeypatch, batch_rows):
    monkeypatch.setattr(parquet, "BATCH_ROWS", batch_rows)
    times = [datetime(9999, 12, 31), None, datetime(2026, 1, 2), datetime(1, 1, 1)]
    fine = pa.array([1, 2, 3, 4], pa.timestamp("ns"))
    table = pa.table({"t": times, "fine": fine, "list": [[time] for time in times]})
    pq.write_table(table, "rows", use_deprecated_int96_timestamps=True)
    rows = thsub("match FILE", name="rows").rows
    assert [row["t"] for row in rows] == [time and time.isoformat() for time in times]
    assert (rows[0]["fine"], rows[0]["list"]) == ("1970-01-01T00:00:00.000000001", ["9999-12-31 00:00:00"])
    assert thsub("top 1 FILE --max t", name="rows").column("t") == ["9999-12-31T00:00:00"]
    assert thsub("top 9 FILE --max fine", name="rows").column("fine")[0] == "1970-01-01T00:00:00.000000004"


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds(thsub, unit):
    took = pa.array([timedelta(seconds=9), timedelta(seconds=70), None], pa.duration(unit))
    pq.write_table(pa.table({"took": took}), "rows")
    assert thsub("match FILE --where 'took<60'", name="rows").column("took") == [9]
    assert thsub("match FILE", name="rows").column("took") == [9, 70, None]


def test_a_footer_that_counts_no_rows_is_not_believed(thsub):
    pq.write_table(pa.table({"n": [1, 2, 3]}), "rows")
    data = Path("rows").read_bytes()
    # In Thrift: num_rows = 3, and then the list of one row group.
    Path("rows").write_bytes(data.replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c"))
    assert pq.read_metadata("rows").num_rows == 0
    assert thsub("match FILE", name="rows").column("n") == [1, 2, 3]


@pytest.mark.parametrize("kind", ["uuid", "bytes"])
def test_uuids_and_bytes_are_keys(thsub, kind):
    first, second = UUID(int=2**127), UUID(int=2**128 - 1)
    keys = pa.array([first.bytes, second.bytes, first.bytes], pa.binary(16))
    if kind == "uuid" and not hasattr(pa, "uuid"):
        pytest.skip("this pyarrow has no UUID type")
    pq.write_table(pa.table({"id": keys.cast(pa.uuid()) if kind == "uuid" else keys, "n": [1, 2, 3]}), "rows")
    rows = thsub("match FILE --key id", name="rows").rows
    assert [(UUID(row["id"]), row["n"]) for row in rows] == [(second, 2), (first, 3)]
    assert thsub(f"match FILE --where id={rows[0]['id']}", name="rows").column("n") == [2]


def test_keys_that_differ_in_spaces_are_different_keys(thsub):
    pq.write_table(pa.table({"k": ["a", "a "]}), "rows")
    assert thsub("match FILE --key k", name="rows").column("k") == ["a", "a "]


def write_part(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("folder", ["rows", "rows.parquet"])
def test_a_folder_of_parts_is_one_input(thsub, folder):
    write_part(f"{folder}/code=007/part-10.parquet", t=[3])
    write_part(f"{folder}/code=007/part-2.parquet", t=[2, 1])
    write_part(f"{folder}/code=a%2Fb/part-0.parquet", t=[4])
    Path(folder, "_SUCCESS").touch()
    rows = thsub("match FILE", name=folder).rows
    assert [(row["t"], row["code"]) for row in rows] == [(2, "007"), (1, "007"), (3, "007"), (4, "a/b")]
    assert thsub("match FILE --time t --size 9 --where code=007", name=folder).column("t") == [1, 2, 3]
    write_part(f"{folder}/code=x/part-0.parquet", t=[5], more=[1])
    assert thsub("match FILE", name=folder).refuses("other columns")


def test_a_part_that_is_added_to_a_folder_is_taken_once(thsub):
    write_part("rows/b.parquet", v=[1, 2])
    assert thsub("sum FILE --of v --state s", name="rows").column("value") == [3]
    write_part("rows/a.parquet", v=[10])
    assert thsub("sum FILE --of v --state s", name="rows").column("value") == [13]
