"""Numbers and dates, cell by cell and a column at a time."""

import math
import random
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from thsub_engine._core.csv.cells import TextCells
from thsub_engine.cli.reading.converters import ConversionContext
from thsub_engine.cli.reading.dates import ParsedDate, date_readings
from thsub_engine.cli.reading.kinds import CONVERTERS
from thsub_engine.cli.reading.numbers import number_readings
from thsub_engine.cli.reading.settings import InputField, FieldKind, ReadSettings


def column(kind, **settings):
    return CONVERTERS[kind](InputField("x", "x", kind), ConversionContext(ReadSettings(**settings), lambda _: iter(()), print, ","))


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


@pytest.mark.parametrize(
    "cell", ["30/02/2024", "2024-01-01 24:00", "1/1/2024 13:00 pm", "10:00", "9999-12-31", "45000"]
)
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


def test_compiled_numbers_have_the_bits_of_float():
    rng = random.Random(4)
    texts = [
        f"{rng.uniform(-1, 1) * 10 ** rng.randrange(12):.{rng.randrange(1, 18)}{rng.choice('fe')}}"
        for _ in range(20_000)
    ]
    texts += [repr(rng.lognormvariate(0, 5)) for _ in range(20_000)]
    texts += [f"{2**52 + step}.{part}" for step in range(4) for part in ("5", "50", "49", "51")]  # around halfway
    texts += ["0." + "0" * 16, "-0." + "0" * 16 + "1", "9" * 18 + ".", "." + "9" * 18]
    for mark in ".,":
        values, forms = TextCells(text.replace(".", mark) for text in texts).numbers()
        assert forms.all()
        assert values.tobytes() == np.array([float(text) for text in texts]).tobytes()


def test_compiled_dates_follow_the_calendar():
    days = np.arange("1678-01-01", "2262-01-01", dtype="datetime64[D]")
    np.testing.assert_array_equal(TextCells(days.astype(str).tolist()).dates()[0].view("datetime64[ns]"), days)
    assert not TextCells(["1900-02-29", "2026-04-31", "1677-12-31", "2262-01-01", "2026-13-01", ""]).dates()[1].any()
