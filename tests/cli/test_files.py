"""Files as people save them."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from thsub_engine._core.csv.rows import TextRows
from thsub_engine.cli.reading import parquet, stream

any_pieces = pytest.mark.usefixtures("_any_pieces")

CLEAN = """id,city,price,when
008,Zürich,1200.5,2026-03-04 10:00
#7,NA,99,2026-03-04 14:30
9,Oslo,,2026-03-05 09:00
10,Oslo,12500,2026-03-25 23:10
"""
SEMICOLONS = CLEAN.replace(",", ";").replace("1200.5", "1200,5")
COMMAND = "top 9 FILE --max price --time when --size 100d"
EXPECTED = [
    ("10", "Oslo", 12500, "2026-03-25T23:10:00"),
    ("008", "Zürich", 1200.5, "2026-03-04T10:00:00"),
    ("#7", "NA", 99, "2026-03-04T14:30:00"),
]


def dated(form):
    text = CLEAN
    for day in (4, 5, 25):
        text = text.replace(f"2026-03-{day:02}", date(2026, 3, day).strftime(form))
    return text


def summary(outcome):
    return [(row["id"], row["city"], row["price"], row["when"]) for row in outcome.rows]


SAVED = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200,5", "1.200,5").replace("12500", "12.500"),
    "thousands spaces": SEMICOLONS.replace("1200,5", "1\xa0200,5").replace("12500", "12 500"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("12500", '"12,500"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Oslo,", ', "Oslo" ,').replace(",99,", ', "99",'),
    "blank rows": CLEAN.replace("\n9,", "\n\n  \n,,,\n9,") + ",,,\n\n",
    "a title": f'Hotels by price, "best first\n\nExported;2026\n{CLEAN}',
    "Excel's hint": f"sep=;\n{SEMICOLONS}",
    "capitals": CLEAN.replace("price,when", "PRICE,When"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "two files joined": CLEAN.replace("\n9,", "\n\ufeffid,city,price,when\n9,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "n/a": CLEAN.replace(",,", ", n/a ,"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%Y"),
    "month names": dated("%d %b %Y"),
}


@any_pieces
@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_clean_result(thsub, form):
    outcome = thsub(COMMAND, SAVED[form])
    assert summary(outcome) == EXPECTED
    assert outcome.err == "thsub: missing values: 1 in 'price'\n"


def test_late_decimals_ids_as_typed_and_an_extra_cell(thsub):
    rows = "id,city,price\n" + "".join(f"{n},Oslo,{13 + n % 50}\n" for n in range(30_000)) + "008,NA,12.6\n#7,NA,12.7\n"
    found = thsub("top 2 FILE --min price --key id --per city --where city=NA", rows).rows
    assert [(row["id"], row["city"], row["price"]) for row in found] == [("008", "NA", 12.6), ("#7", "NA", 12.7)]
    assert thsub("top 2 FILE --min price", rows + "9,Rome,1,2\n").refuses("line 30004", "extra cell", "'2'")


@any_pieces
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.replace("99", "about 120"), ["line 3", "'about 120'", "'price'", "--missing"]),
        (dated("%m/%d/%Y").replace("03/25", "03/06"), ["line 2", "'03/04/2026 10:00'", "--date-format dmy"]),
        (dated("%d/%m/%Y") + "1,x,1,03/26/2026\n", ["line 6", "'03/26/2026'", "--date-format"]),
        (CLEAN.replace("1200.5", "1.200").replace(",", ";"), ["line 2", "'1.200'", "--decimal"]),
        (CLEAN.replace(",", "\t").replace("1200.5", "1,200"), ["line 2", "'1,200'", "--decimal"]),
        (CLEAN.replace("99", '"9,5"'), ["line 3", "'9,5'", "--decimal"]),
        (CLEAN.replace("99", "€99").replace("12500", "$12500"), ["line 5", "another currency"]),
        (CLEAN.replace("99", "9007199254740993"), ["line 3", "too large"]),
        (CLEAN.replace("14:30", "14:30,"), ["line 3", "extra cell", "--skip-bad-rows"]),
        (CLEAN.replace("#7,", ""), ["line 3", "3 cells"]),
        (CLEAN.replace("\n", ",\n").replace("14:30,", "14:30,x"), ["line 3", "extra cell, 'x'"]),
        (CLEAN.replace("NA", '"NA'), ["line 3", "never closed"]),
        (CLEAN.replace("NA", '"NA').replace("9,Oslo", '9,"Oslo"'), ["line 3", "not closed"]),
        (CLEAN.replace("2026-03-04 14:30", ""), ["line 3", "the time, 'when', is missing"]),
        (CLEAN.replace("14:30", "14:30Z"), ["line 3", "time zone"]),
        (CLEAN.replace("2026-03-04 10:00", "1772618400"), ["line 2", "--unit"]),
        (CLEAN.replace("price", "prize"), ["line 1", "'price'", "did you mean 'prize'"]),
        (CLEAN.replace("city", "price"), ["columns 2 and 3", "'price'"]),
        (CLEAN.replace("city", "_seq"), ["'_seq'", "rename"]),
        (CLEAN.encode("utf-16-le").replace(b"\xfc", b"u"), ["--encoding utf-16-le"]),
        (b"PK\x03\x04abc\n", ["save the sheet as CSV"]),
        ('// exported\n{"price": 1, "when": 2}\n', ["line 2", "--input-format jsonl"]),
        ("", ["empty"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_what_is_wrong_or_ambiguous_is_one_line(thsub, data, words):
    assert thsub(COMMAND, data).refuses("rows.csv", *words)


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ("--missing 'ask us'", CLEAN.replace(",,", ",Ask us,")),
        ("--date-format mdy", dated("%m/%d/%y")),
        ("--date-format '%Y%m%d %H:%M'", dated("%Y%m%d")),
        ("--decimal comma", SEMICOLONS.replace("12500", "12.500")),
        ("--separator '~'", CLEAN.replace(",", "~")),
        ("--header-line 2", f"sorted by,price,when\n{CLEAN}"),
        ("--encoding mac-roman", CLEAN.encode("mac-roman")),
        ("--skip-bad-rows", CLEAN + "1,2\n3,x,?,2026-03-26\n3,x,1,never\n"),
    ],
)
def test_the_option_settles_it(thsub, options, data):
    assert summary(thsub(f"{COMMAND} {options}", data)) == EXPECTED


def test_skipped_rows_are_counted_but_ambiguous_ones_are_not_skipped(thsub):
    assert (
        "skipped 2 bad rows; the first is line 2"
        in thsub("top 1 FILE --min a --skip-bad-rows", "a,b\nx,1\n1\n2,2\n").err
    )
    assert thsub("top 1 FILE --min a --skip-bad-rows", "a;b\n1.234;1\n").refuses("--decimal")


@pytest.mark.parametrize(
    ("data", "value", "noted"),
    [
        ("a,b\n1.234,1\n", 1.234, False),
        ('a,b\n"1,234",1\n', 1234, True),
        ("a;b\n1,234;1\n", 1.234, True),
        ("a\tb\n1.234\t4,5\n", 1234, True),
        ("a;b\n1.234;4.5\n", 1.234, True),
    ],
)
def test_a_reading_from_the_rest_of_the_file_is_announced(thsub, data, value, noted):
    outcome = thsub("skyline FILE --min a,b", data)
    assert outcome.column("a") == [value]
    assert ("--decimal" in outcome.err) == noted


def test_a_row_of_totals_is_refused_and_a_firm_called_total_is_not(thsub):
    assert thsub("top 1 FILE --max n", "firm,n\na,1\nb,2\nTotal,3\n").refuses("line 4", "totals")
    assert thsub("top 1 FILE --max n", "firm,n\na,1\nb,2\nTotal,4\n").column("firm") == ["Total"]


def test_the_encoding_is_chosen_where_ascii_ends(thsub, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 64)
    start = "n,city\n" + "1,Oslo\n" * 50
    for city, encoding in [("Malmö €", "cp1252"), ("\u22125", "utf-8"), ("東京" * 40, "utf-8"), ("🙂" * 40, "utf-16")]:
        assert thsub("top 1 FILE --max n", f"{start}2,{city}\n".encode(encoding)).column("city") == [city]
    assert thsub("top 1 FILE --max n", f"{start}1,é\n{start}".encode() + b"1,\xe9\n").refuses("line 104", "--encoding")


def test_keys_match_however_their_accents_are_stored(thsub):
    assert thsub("match FILE --key city --where city=Z\xfcrich", "city,n\nZ\xfcrich,1\nZu\u0308rich,2\n").column(
        "n"
    ) == ["2"]


def test_odd_headers(thsub):
    (row,) = thsub("top 1 FILE --max n", ',x,x,"size\n(m)",n\n0,1,2,3,4\n').rows
    assert list(row)[2:-1] == ["column_1", "x", "x_3", "size\n(m)", "n"]
    assert thsub("match FILE", "Report\nsep=;\na;b;c\n1;2;3\n").column("c") == ["3"]
    assert thsub("top 1 FILE --max n", "n\n1,5\n2,5\n").column("n") == [2.5]


@pytest.mark.parametrize("start", ["", "n,m\n1,", 'n,m\n1,"' + "x\n" * 100, '{"n": "'])
def test_an_endless_line_is_refused_at_the_limit(thsub, monkeypatch, start):
    class Endless(io.BytesIO):
        def read1(self, size):
            self.given = getattr(self, "given", 0) + size
            assert self.given < 3 * stream.MAX_LINE
            return self.read() or b"x" * size

    monkeypatch.setattr(
        "thsub_engine.cli.reading.stream.sys", type("sys", (), {"stdin": io.TextIOWrapper(Endless(start.encode()))})
    )
    assert thsub("top 1 - --max n").refuses("4,000,000 bytes")


def test_fuzzed_tables_split_as_they_were_written(thsub, monkeypatch):
    rng = random.Random(1)
    for _ in range(60):
        monkeypatch.setattr(stream, "PIECE_BYTES", rng.choice([5, 40, 1000]))
        rows = [["".join(rng.choices('ab ,;"\né\t', k=rng.randrange(4))).strip(), n, "x"] for n in range(12)]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
        writer.writerows([["a", "n", "z"], *rows])
        found = thsub("match FILE --where n>=0", text.getvalue()).rows
        assert [[row["a"], row["n"], row["z"]] for row in found] == rows


def test_fuzzed_text_splits_as_the_csv_module_does():
    rng, good = random.Random(2), 0
    for _ in range(5000):
        separator = rng.choice(",,\t ")
        text = (
            "".join(rng.choices(['"', '"', separator, separator, " ", "\n", "a", "\0", "é"], k=rng.randrange(16)))
            + "\n"
        )
        rows = TextRows(text.encode(), separator, b"header", 2, 2, [0, 1])
        whole = text.encode().removesuffix(rows.rest).decode()
        reader = csv.reader(io.StringIO(whole), delimiter=separator, skipinitialspace=True)
        expected, line = {}, 0
        for row in reader:
            expected[line], line = [cell.strip() for cell in row], reader.line_num
        found = dict(
            zip(
                rows.locations().tolist(),
                map(list, zip(*(cells.texts() for cells in rows.cells.values()), strict=True)),
                strict=True,
            )
        )
        odd = {line: expected[line] for line, _, stray in rows.odd if stray or len(expected[line]) != 2}
        assert found | odd == {line: row for line, row in expected.items() if any(row)}, text
        assert rows.lines == line
        assert (
            len(list(csv.reader(io.StringIO(f"{rows.rest.decode()}\n"), delimiter=separator, skipinitialspace=True)))
            == 1
        )
        good += len(found)
    assert good > 500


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


def test_parquet(thsub):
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
    assert thsub("top 1 FILE --max big", name="rows").refuses("row 1", "too large")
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
    assert thsub("top 3 FILE --max x --where id=a,é", name="rows").column("_seq") == [2, 1]
    assert thsub("match FILE --where 'fine>1970-01-01T00:00:00.5Z'", name="rows").column("_seq") == [2]


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv.gz", "rows.csv.xz", "rows.csv.bz2"])
def test_damaged_files(thsub, name):
    assert thsub("top 1 FILE --max n", b"PAR1 but not really", name).refuses(name)


@any_pieces
def test_keys_of_any_length_are_equal_only_where_their_text_is(thsub):
    rng = random.Random(4)
    keys = [
        "".join(rng.choices("\x01aq\x7fé\u212aK", k=rng.choice([1, 2]))) + "a" * rng.choice([0, 7, 8, 9])
        for _ in range(300)
    ]
    latest = {key.replace("\u212a", "K"): seq for seq, key in enumerate(keys)}
    data = "id,n\n" + "".join(f"{key},{seq}\n" for seq, key in enumerate(keys))
    assert thsub("match FILE --key id", data).column("_seq") == sorted(latest.values())
