"""A ranked column holds numbers or dates, and nothing has to say which."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

POSTS = "id,posted,price\na,,5\nb,03/04/2026,7\nc,25/03/2026,6\nd,NA,1\ne,01/03/2026,9\n"


@pytest.mark.usefixtures("_any_pieces")
@pytest.mark.parametrize("source", ["FILE", "- --date-format dmy"])
def test_dates_rank_and_come_back_as_dates(thsub, source):
    assert thsub(f"top 2 {source} --max posted", POSTS).column("posted") == [
        "2026-04-03T00:00:00",
        "2026-03-25T00:00:00",
    ]
    assert thsub(f"skyline {source} --max posted --min price", POSTS).column("id") == ["b", "c"]
    assert thsub(f"top 1 {source} --max posted --where 'posted<2026-04-01'", POSTS).column("id") == ["c"]


@pytest.mark.usefixtures("_any_pieces")
def test_a_file_that_is_sorted_whole_may_start_without_dates(thsub):
    rows = "t,posted\n9,\n8,\n7,\n1,2026-01-02\n2,2026-01-03\n"
    assert thsub("top 1 FILE --max posted --time t --size 10", rows).column("posted") == ["2026-01-03T00:00:00"]


def test_json_and_parquet(thsub):
    moments = [None, datetime(2026, 3, 4, 10, tzinfo=UTC), datetime(2026, 3, 4, 9, tzinfo=UTC)]
    pq.write_table(pa.table({"at": moments}), "rows.parquet")
    lines = "".join(json.dumps({"at": moment and moment.isoformat()}) + "\n" for moment in moments)
    for outcome in thsub("top 1 FILE --max at", name="rows.parquet"), thsub("top 1 - --max at", lines):
        assert outcome.column("at") == ["2026-03-04T10:00:00Z"]


def test_one_stray_cell_does_not_decide(thsub):
    assert thsub("top 1 FILE --max x", "x\n2026-01-05\n1.5\n2\n").refuses("line 2", "is a date")
    assert thsub("top 1 FILE --max x", "x\n7\n2026-01-05\n2026-01-06\n").refuses("line 2", "is not a date")


@pytest.mark.parametrize(
    "command", ["sum FILE --of x", "top 1 FILE --max x --where 'x>5'", "top 1 FILE --max x --where x=5"]
)
def test_dates_are_never_taken_for_numbers(thsub, command):
    assert thsub(command, "x\n2026-01-05\n").refuses("is a date")


@pytest.mark.parametrize(("first", "second"), [("5", "2026-01-05"), ("2026-01-05", "5")])
def test_a_state_keeps_the_kind(thsub, first, second):
    assert thsub("top 1 - --max x --state s", f"x\n{first}\n").rows
    assert thsub("top 1 - --max x --state s", f"x\n{second}\n").refuses("line 2", "date")


@pytest.mark.usefixtures("_any_pieces")
def test_rows_without_a_date_in_another_query_and_in_a_picture(thsub, tmp_path):
    (tmp_path / "q.toml").write_text('new = {type = "top_k", k = 1, max = "posted"}\nall = {type = "match"}')
    posted = thsub("run q.toml - --date-format dmy", POSTS).column("posted")
    assert [text and text[5:10] for text in posted] == ["04-03", None, "04-03", "03-25", None, "03-01"]
    assert thsub("skyline FILE --max posted --min price --plot front.svg", POSTS).column("id") == ["b", "c"]
    assert "posted" in (tmp_path / "front.svg").read_text()
