"""CSV and TSV files, as people save them."""

import csv
import io
import json
import random
from datetime import date

import pytest

from tests.cli.samples import CLEAN, COMMAND, EXPECTED, any_pieces, summary
from thsub_engine.cli.reading import stream

SEMICOLONS = CLEAN.replace(",", ";").replace("1200.5", "1200,5")


def dated(form):
    text = CLEAN
    for day in (4, 5, 25):
        text = text.replace(f"2026-03-{day:02}", date(2026, 3, day).strftime(form))
    return text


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
        (CLEAN.replace("14:30", "14:30,"), ["line 3", "extra cell", "--skip-bad-rows"]),
        (CLEAN.replace("#7,", ""), ["line 3", "'when', is missing"]),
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
        in thsub("top 1 FILE --min a --skip-bad-rows", "a,b\nx,1\n1,1,1\n2,2\n").err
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


def test_keys_match_however_their_accents_are_stored(thsub):
    assert thsub("match FILE --key city --where city=Z\xfcrich", "city,n\nZ\xfcrich,1\nZu\u0308rich,2\n").column(
        "n"
    ) == ["2"]


def test_odd_headers(thsub):
    (row,) = thsub("top 1 FILE --max n", ',x,x,"size\n(m)",n\n0,1,2,3,4\n').rows
    assert list(row)[2:-1] == ["column_1", "x", "x_3", "size\n(m)", "n"]
    assert thsub("match FILE", "Report\nsep=;\na;b;c\n1;2;3\n").column("c") == ["3"]
    assert thsub("top 1 FILE --max n", "n\n1,5\n2,5\n").column("n") == [2.5]


def test_fuzzed_tables_split_as_they_were_written(thsub, monkeypatch):
    rng = random.Random(1)
    for _ in range(60):
        monkeypatch.setattr(stream, "PIECE_BYTES", rng.choice([5, 40, 1000]))
        rows = [["".join(rng.choices('ab ,;"\né\t', k=rng.randrange(4))).strip(), n, "x"] for n in range(12)]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
        writer.writerows([["a", "n", "z"], *rows])
        found = thsub("match FILE --where n>=0 --quoting double", text.getvalue()).rows
        assert [[row["a"], row["n"], row["z"]] for row in found] == rows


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


@any_pieces
@pytest.mark.parametrize("row", ["{1}\t{0}", "{0}\t{1}", "{0}|{1}", "{0}"])
def test_a_leading_quote_in_unquoted_text_never_joins_rows(thsub, row):
    titles = ['"Blue Harbour', "Plain", 'Single 12"']
    data = "".join(row.format(title, n) + "\n" for n, title in enumerate(["title", *titles]))
    assert thsub("match FILE --where title!=x", data, "rows.tsv").refuses("line 2", "--quoting none")
    assert thsub("match FILE --where title!=x --quoting none", name="rows.tsv").column("title") == titles


def test_quoted_cells_of_a_tsv_are_still_read(thsub):
    data = 'title\tn\n"two\nlines"\t1\n"12"""\t2\n"a\tb"\t3\n'
    assert thsub("match FILE --where n>0", data, "rows.tsv").column("title") == ["two\nlines", '12"', "a\tb"]


@pytest.mark.parametrize("separator", "\t,")
def test_quotes_around_part_of_a_cell_stay_as_typed(thsub, separator):
    data = f'title{separator}n\n"Blue" Harbour{separator}1\nBlue Harbour{separator}2\n'
    assert thsub("match FILE --key title", data).column("title") == ['"Blue" Harbour', "Blue Harbour"]


@pytest.mark.parametrize("text", ['a "big, red" door', 'a "big" door', '12"', 'c:\\ "x"'])
def test_backslash_quotes_name_the_option_that_reads_them(thsub, text):
    data = f"text,n\n{json.dumps(text)},1\n"
    assert thsub("top 1 FILE --max n", data).refuses("line 2", "--quoting backslash")
    assert thsub("top 1 FILE --max n --quoting backslash").column("text") == [text]


@any_pieces
@pytest.mark.parametrize("command", ["match FILE", "match FILE --where id!=x"])
def test_a_row_may_lack_its_empty_last_cells(thsub, command):
    outcome = thsub(command, "id,n,note\na,1,x\nb,2\nc,3\nd\n")
    assert [(row["id"], row["n"], row["note"]) for row in outcome.rows] == [
        ("a", "1", "x"),
        ("b", "2", ""),
        ("c", "3", ""),
        ("d", "", ""),
    ]
    assert "3 short rows" in outcome.err


@pytest.mark.parametrize("line", ["```", "-----", "b;2"])
def test_a_rule_or_a_line_with_another_separator_is_no_short_row(thsub, line):
    assert thsub("match FILE --where id!=x", f"id,n\na,1\n{line}\n").refuses("line 3", "1 cell")
