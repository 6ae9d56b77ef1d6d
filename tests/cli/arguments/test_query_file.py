"""Files of queries."""

import random
import re
from pathlib import Path

import pytest

from tests.cli.samples import PRICES
from thsub_engine._core.errors import ThsubError
from thsub_engine.cli.arguments.job import plan_job
from thsub_engine.cli.arguments.options import StreamOptions
from thsub_engine.cli.arguments.query_file import parse_queries

QUERIES = """
key = "stock"
[window]
size = 4
[queries.dear]
type = "top_k"
k = 1
max = "price"
where = {stock = {not = "B"}, price = {low = 0, high = 11, closed = "left"}}
[queries.cheap]
type = "match"
where = ["price<5"]
[total]
type = "bounded_sum"
of = "price"
within = 0
"""


def test_several_queries_run_in_one_pass(thsub):
    Path("q.toml").write_text(QUERIES, encoding="utf-8-sig")
    rows = thsub("run q.toml FILE --emit answers", PRICES).rows
    found = [(row["_query"], row["stock"], row["value"]) for row in rows if row["_end"] == 4]
    assert found == [("dear", "A", None), ("cheap", "C", None), ("total", None, 31.25)]
    assert set(thsub("run q.toml FILE --size 6").column("_end")) == {6}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no query"),
        ("[a", "not TOML"),
        ("size = 3", "under [window]"),
        ("[window]\nsise = 3", "did you mean 'size'"),
        ("key = 3", "key must be"),
        ("[a]\ntype = 'skylin'", "'a'"),
        ("[a]\ntype = 'match'\nwhere = 'x<'", "query 'a'"),
        ("[a]\ntype = 'match'\nwhere = {x = {lo = 1}}", "'lo'"),
        ("[a]\ntype = 'match'\nwhere = {x = [1, 'a']}", "mixes"),
    ],
)
def test_wrong_query_files(thsub, text, words):
    Path("q.toml").write_text(text)
    assert thsub("run q.toml FILE", PRICES).refuses(words, status=2)


def test_fuzzed_query_files_are_planned_or_refused():
    rng, planned = random.Random(2), 0
    values = ["1", "-1", "1e999", "nan", "9" * 400, "true", "''", "' a'", "'1h'", "[]", "[[1]]", "['a', 1]", "{}"]
    values += ["{a = 1}", "{not = {not = 1}}", "{low = 'a'}", "{closed = []}", "2026-01-01", "10:00:00", "9999-01-01"]
    spots = list(re.finditer(r'(?<== )("\w+"|\d+|\[.*\]|\{.*\})', QUERIES))
    spots += re.finditer(r'"B"|\b11\b|"left"', QUERIES)
    for _ in range(1500):
        spot = rng.choice(spots)
        try:
            specs, settings = parse_queries(QUERIES[: spot.start()] + rng.choice(values) + QUERIES[spot.end() :])
            planned += bool(plan_job(specs, StreamOptions(**settings)))
        except ThsubError as error:
            assert str(error)  # noqa: PT017
    assert 0 < planned < 1500
