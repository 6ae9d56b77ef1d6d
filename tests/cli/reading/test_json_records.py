"""JSON and JSON Lines."""

import gzip
import json
import random

import pytest

from tests.cli.samples import CLEAN, COMMAND, EXPECTED, any_pieces, summary
from thsub_engine.cli.reading import stream

RECORDS = [
    {"id": "008", "city": "Zürich", "price": 1200.5, "when": "2026-03-04 10:00"},
    {"id": "#7", "city": "NA", "price": "99", "when": "2026-03-04 14:30"},
    {"id": "9", "city": "Oslo", "when": "2026-03-05 09:00"},
    {"id": "10", "city": "Oslo", "PRICE": 12500, "when": "2026-03-25 23:10"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@any_pieces
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("rows.jsonl", LINES),
        ("rows.log", f"\n{LINES}\n".replace("\n", "\r\n").encode("utf-16")),
        ("rows.JSON", json.dumps(RECORDS)),
        ("rows", json.dumps(RECORDS, indent=2)),
        ("rows.json", json.dumps({"count": 4, "items": RECORDS}, indent=1)),
        ("rows.json", "".join(json.dumps(record, indent=2) for record in RECORDS)),
        ("rows.jsonl.gz", gzip.compress(LINES.encode())),
        ("rows.csv.gz", gzip.compress(CLEAN.encode())),
    ],
    ids=range(8),
)
def test_json_and_compressed_files(thsub, name, data):
    assert summary(thsub(COMMAND, data, name)) == EXPECTED


@any_pieces
@pytest.mark.parametrize(
    ("data", "words"),
    [
        ('{"n": 1}\n\n{"n": 2,\n{"n": 3}\n', ["line 3", "JSON"]),
        ('{"n": 1}\n{"n": true}\n', ["line 2", "'true'", "not a number"]),
        ('{"n": 1}\n"text"\n', ["line 2", "not an object"]),
        ('[{"n": 1}, {"n": "x"}]', ["record 2", "'x'"]),
        ('[{"n": 1}, {"n": 2}', ["closing ]"]),
        ('{"nn": 1}\n', ["no record has the field 'n'", "'nn'"]),
        ('{"n": 1, "m": ' + "[" * 60 + "]" * 60 + "}", ["line 1", "nests"]),
        ('{"n": 1, "m": ' + "[" * 3000 + "]" * 3000 + "}", ["line 1", "nests"]),
    ],
    ids=range(8),
)
def test_wrong_json(thsub, data, words):
    assert thsub("top 1 FILE --max n", data, "rows.json").refuses(*words)


def test_a_record_over_two_lines_is_not_hidden_by_a_line_with_two(thsub, monkeypatch):
    first = '{"n": 0}' + " " * 60 + "\n"
    monkeypatch.setattr(stream, "PIECE_BYTES", len(first))
    lines = '{"n": 1},{"n": 2}\n{"n": 3, "m": [{}\n{}]}\n'
    assert thsub("top 1 FILE --max n", first + lines, "rows.jsonl").refuses("line 3", "JSON")


def test_json_values_come_back_as_they_were(thsub):
    record = {"n": 1.234, "big": 2**70, "tags": ["a", {"b": None}], "ok": True, "half": "\ud800"}
    (row,) = thsub("top 1 FILE --max n --where ok=true --decimal comma", json.dumps(record), "rows.json").rows
    assert row == {"_rank": 1, "_score": 1.234, **record, "_seq": 0}


def test_fuzzed_json_is_read_or_refused_in_any_pieces(thsub, monkeypatch):
    rng, statuses = random.Random(3), set()
    for _ in range(100):
        text = list(rng.choice([LINES, json.dumps(RECORDS)]))
        at = rng.randrange(len(text))
        text[at : at + rng.randrange(3)] = rng.choices('{}[]",:\n\\1e', k=rng.randrange(3))
        outcome = thsub(COMMAND, "".join(text), "rows.json")
        assert outcome.status == 0 or outcome.refuses()
        with monkeypatch.context() as patch:
            patch.setattr(stream, "PIECE_BYTES", 100)
            in_pieces = thsub(COMMAND, name="rows.json")
        assert (in_pieces.status, in_pieces.out) == (outcome.status, outcome.out), text
        statuses.add(outcome.status)
    assert statuses == {0, 1}


def test_keys_that_differ_in_spaces_are_different_keys(thsub):
    data = "".join(json.dumps({"k": key, "v": " 1 "}) + "\n" for key in ["a", "a ", " a", "é", "é\xa0"])
    assert thsub("sum - --key k --of v", data).column("value") == [5]
    assert len(thsub("match - --key k", data).rows) == len(thsub("top 1 - --max v --per k", data).rows) == 5
    assert thsub("match - --where \"k='a '\"", data).column("k") == ["a "]
