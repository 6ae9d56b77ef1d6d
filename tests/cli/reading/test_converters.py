"""Numbers and dates, cell by cell and a column at a time."""

import math
import random
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from tests.cli.samples import any_pieces
from thsub_engine._core.csv.cells import TextCells
from thsub_engine.cli.reading.converters import ConversionContext
from thsub_engine.cli.reading.dates import ParsedDate, date_readings
from thsub_engine.cli.reading.kinds import CONVERTERS
from thsub_engine.cli.reading.numbers import number_readings
from thsub_engine.cli.reading.settings import FieldKind, InputField, ReadSettings


def column(kind, **settings):
    return CONVERTERS[kind](
        InputField("x", "x", kind), ConversionContext(ReadSettings(**settings), lambda _: iter(()), print, ",")
    )


def nanoseconds(text):
    return int(np.datetime64(text, "ns").astype(np.int64))


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"),
    [
        ("12", 12, 12),
        ("12,5", None, 12.5),
        ("1,234", 1234, 1.234),
        ("0,234", None, 0.234),
        ("1.234.567", None, 1234567),
        ("-1,234.5", -1234.5, None),
        ("12,34,567.5", 1234567.5, None),
        ("1\u202f234,5", None, 1234.5),
        ("1'234.5", 1234.5, None),
        ("\u22125", -5, -5),
        ("\uff11\uff12", 12, 12),
        ("1,5E+03", None, 1500),
        ("-$1,234.50", -1234.5, None),
        ("12,5\xa0€", None, 12.5),
        ("-Infinity", -math.inf, -math.inf),
        *(
            (text, None, None)
            for text in ["about 120", "1_000", "0x10", "1,23,4", "10²", "1 2", ".", "e5", "1,234 567.1"]
        ),
    ],
)
def test_number_readings(cell, with_point, with_comma):
    readings = number_readings(cell)
    assert (readings.get("."), readings.get(",")) == (with_point, with_comma)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("31/01/2024", "2024-01-31"),
        ("1/31/2024 1:05 PM", "2024-01-31T13:05"),
        ("1/31/24 12:00:01 AM", "2024-01-31T00:00:01"),
        ("31.01.2024 10:00:00,25", "2024-01-31T10:00:00.25"),
        ("2024/03/04", "2024-03-04"),
        ("04/04/2024", "2024-04-04"),
        ("14-Mar-26", "2026-03-14"),
        ("March 4th, 2026 10:00", "2026-03-04T10:00"),
        ("Sat, 14 Mar 2026 10:00:00 +0130", "2026-03-14T08:30"),
        ("1969-12-31T23:59:59.999999999", "1969-12-31T23:59:59.999999999"),
    ],
)
def test_dates_with_one_reading(cell, expected):
    assert {moment.nanoseconds for moment in date_readings(cell).values()} == {nanoseconds(expected)}


@pytest.mark.parametrize("cell", ["30/02/2024", "2024-01-01 24:00", "1/1/2024 13:00 pm", "10:00", "45000"])
def test_what_is_no_date(cell):
    assert not date_readings(cell)


def test_fuzzed_numbers_come_back_from_each_spelling():
    rng = random.Random(1)
    for _ in range(2000):
        value = round(rng.uniform(-1, 1) * 10 ** rng.randrange(10), rng.randrange(5))
        mark = rng.choice(".,")
        gap = rng.choice(["", " ", "'", "\xa0", "," if mark == "." else "."])
        assert number_readings(f"{value:,.4f}".translate({ord(","): gap, ord("."): mark}))[mark] == value


def test_fuzzed_dates_come_back_from_each_spelling():
    rng = random.Random(2)
    forms = {"%d/%m/%Y %H:%M:%S": "dmy", "%m-%d-%Y %I:%M:%S %p": "mdy", "%a, %d %b %Y %T": "mdy", "%Y.%m.%d %T": "dmy"}
    for _ in range(2000):
        moment = datetime(1970, 1, 1) + timedelta(seconds=rng.randrange(-8 * 10**9, 8 * 10**9))
        form, offset = rng.choice(list(forms)), timedelta(minutes=rng.randrange(-720, 720))
        assert date_readings(moment.strftime(form))[forms[form]] == ParsedDate(nanoseconds(moment), False)
        zoned = moment.replace(tzinfo=timezone(offset)).strftime(f"{form} %z")
        assert date_readings(zoned)[forms[form]] == ParsedDate(nanoseconds(moment - offset), True)


def mutated(rng, seeds, alphabet):
    text = list(rng.choice(seeds))
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.randrange(2)] = rng.choices(alphabet, k=rng.randrange(2))
    return "".join(text)


NUMBERS = ["12", "-1.5", "1,234", "1e5", "inf", "nan(1)", "0x1F", "9007199254740993", "1800000000000000003", "NA"]
DATES = [
    "2026-03-14",
    "2026-03-14T10:00:00.123456789",
    "2026-03-14 10:00+01:30",
    "2026-03-14T10Z",
    "14/03/2026",
    "3.4.2026 9:05",
    "20260314T100000z",
    "9999-12-31 23:59",
]


@pytest.mark.parametrize(
    ("kind", "settings", "seeds"),
    [
        (FieldKind.NUMBER, {"decimal": "."}, NUMBERS),
        (FieldKind.NUMBER, {"decimal": ","}, NUMBERS),
        (FieldKind.NUMERIC_TIME, {"decimal": "."}, NUMBERS),
        (FieldKind.DATE, {"date_format": "dmy"}, DATES),
        (FieldKind.DATE, {"date_format": "mdy"}, DATES),
    ],
)
def test_fuzzed_cells_convert_alike_in_compiled_code_and_in_python(kind, settings, seeds):
    rng, good = random.Random(3), 0
    for _ in range(3000):
        cell = mutated(rng, seeds, "0123456789.,+-eE :TZ\0\u0663")
        compiled = column(kind, **settings).convert(TextCells([cell]), typed=False)
        interpreted = column(kind, **settings).convert(TextCells([f"{cell}\xa0"]), typed=False)
        assert compiled.errors.keys() == interpreted.errors.keys(), cell
        assert compiled.missing == interpreted.missing, cell
        np.testing.assert_array_equal(compiled.values, interpreted.values, cell)
        good += not compiled.errors
    assert 600 < good < 2800


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("12.5%", 12.5), ("-3 %", -3), ("(250.00)", -250), ("($1,250.00)", -1250), ("$ (2.5)", -2.5)],
        *[("1:02:03", 3723), ("-100:00:00.25", -360_000.25)],
    ],
)
def test_percentages_brackets_and_durations_are_numbers(thsub, cell, value):
    assert thsub("top 1 FILE --max v", f'id,v\na,"{cell}"\n').column("v") == [value]


@pytest.mark.parametrize("cell", ["(-5)", "-(5)", "(5", "2:03", "1:60:00", "5%%"])
def test_their_doubtful_forms_are_refused(thsub, cell):
    assert thsub("top 1 FILE --max v", f"id,v\na,1\nb,{cell}\n").refuses("line 3", "not a number")


def test_a_bound_may_be_a_duration(thsub):
    assert thsub("match FILE --where 'v<1:00:00'", "v\n0:59:59\n1:00:00\n").column("v") == [3599]


@pytest.mark.parametrize("text", ["2026-03-04T10:30:00z", "20260304T103000Z", "2026-W10-3T11:30+0100"])
def test_iso_dates_are_read_as_the_library_reads_them(thsub, text):
    assert thsub(f"top 1 FILE --max t --where 't>={text}'", f"t\n{text}\n").column("t") == ["2026-03-04T10:30:00Z"]


def test_a_zone_after_a_date_is_not_taken_for_a_time_of_day(thsub):
    assert thsub("match FILE --time t --size 1h", "t\n2026-03-04-05:00\n").refuses("line 2", "not a date")


@any_pieces
@pytest.mark.parametrize("fine", ["2026-03-04T10:00:00", "2026-03-04T10:00:00.000000001"])
def test_dates_of_any_year_keep_their_value_and_order(thsub, fine):
    data = f"id,t\na,9999-12-31\nb,{fine}\nc,01/01/0001\nd,9999-12-31T23:59:59.9999999\n"
    expected = ["0001-01-01T00:00:00", fine, "9999-12-31T00:00:00", "9999-12-31T23:59:59.999999"]
    assert thsub("top 1 FILE --max t", "t\n2026-01-01\n9999-12-31\n").column("t") == ["9999-12-31T00:00:00"]
    assert thsub("match FILE --where t>1000-01-01", data + "e,\n").column("id") == ["a", "b", "d"]
    assert thsub("match FILE --time t --size 1h --emit answers").refuses("line 6", "missing")
    assert thsub("match FILE --time t --size 1h --emit answers", data).column("t") == expected
    assert thsub("match FILE --where t=9999-12-31").column("id") == ["a"]


@any_pieces
def test_large_integers_stay_exact(thsub):
    data = f"id\n5\n{2**62 + 1}\n{2**62 + 2}\n\n{2**62}\n"
    assert thsub(f"match FILE --where 'id>{2**62}'", data).column("id") == [2**62 + 1, 2**62 + 2]
    assert thsub("top 2 FILE --max id").column("id") == [2**62 + 2, 2**62 + 1]
    assert thsub("skyline FILE --max id").refuses("line 3", "'id'")
