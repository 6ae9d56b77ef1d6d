import operator
import random

import pytest

from thsub_engine.cli.arguments.syntax import parse_names, parse_weights, parse_where
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import ParsedDate

DAY = 86_400 * 10**9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price<=200", [("price", {"closed": "both", "high": 200})]),
        (" unit price > -1.5e2 ", [("unit price", {"closed": "right", "low": -150.0})]),
        ("100<=price<200", [("price", {"closed": "left", "low": 100, "high": 200})]),
        ("200>price>100", [("price", {"closed": "neither", "low": 100, "high": 200})]),
        ("200>price", [("price", {"closed": "left", "high": 200})]),
        ("2020>=5", [("2020", {"closed": "both", "low": 5})]),
        ("city=New York,Oslo", [("city", ["New York", "Oslo"])]),
        ("city != 'Trinidad and Tobago'", [("city", {"not": ["Trinidad and Tobago"]})]),
        ("pub=O'Neill's", [("pub", ["O'Neill's"])]),
        ('"a<b"=="say ""hi"""', [("a<b", ['say "hi"'])]),
        ("state=OR,IN", [("state", ["OR", "IN"])]),
        ("id=008", [("id", ["008"])]),
        ("id=7,7B", [("id", ["7", "7B"])]),
        ("id='7'", [("id", ["7"])]),
        ("id=9007199254740993", [("id", ["9007199254740993"])]),
        ("ok=1,2.5", [("ok", [1, 2.5])]),
        ("a=1,2,b<3 AND c=x", [("a", [1, 2]), ("b", {"closed": "left", "high": 3}), ("c", ["x"])]),
        ("day>=1970-01-02 00:00Z", [("day", {"closed": "both", "low": ParsedDate(DAY, True)})]),
        ("day=1970-01-03", [("day", [ParsedDate(2 * DAY, False)])]),
    ],
)
def test_where(text, expected):
    assert parse_where(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "price", "price<", "=5", "price<=1,200", "price=<5", "1<a>2", "a=1 and", "a='x", "a=''", "a=1,"),
        *("a=1 or b=2", "a=x or y", "city in Oslo", "name>M", "day>03/04/2026", "a<nan", "a=b=c"),
    ],
)
def test_a_wrong_where_is_refused(text):
    with pytest.raises(UsageError, match="--where"):
        parse_where(text)


def test_names_and_weights():
    assert parse_names(["a, unit price ", '"x, y",a'], "--min") == ["a", "unit price", "x, y"]
    assert parse_weights(["rating=40, price = -1", "'a=b'=.5e1"]) == {"rating": 40, "price": -1, "a=b": 5}


@pytest.mark.parametrize("text", ["", "a", "a=", "=1", "a=4,5", "a=x", "a=inf", "a=1e999", "a=1,a=2", "a=1_0", "'a=1"])
def test_wrong_weights_are_refused(text):
    with pytest.raises(UsageError, match="--weights"):
        parse_weights([text])


def soup(rng):
    pieces = [*"<>=!,'\" \t\n.-+e09&|\0é", "and", " or ", "inf", "nan", "price", "2026-03-14", "<=", "1" * 400]
    return "".join(rng.choices(pieces, k=rng.randrange(10)))


@pytest.mark.parametrize("parse", [parse_where, lambda t: parse_weights([t]), lambda t: parse_names([t], "--min")])
def test_fuzzed_text_is_parsed_or_refused(parse):
    rng, parsed = random.Random(1), 0
    for _ in range(6000):
        try:
            parsed += bool(parse(soup(rng)))
        except UsageError as error:
            assert "\n" not in str(error)  # noqa: PT017
    assert 0 < parsed < 6000


def test_fuzzed_comparisons_mean_what_python_means():
    rng = random.Random(2)
    marks = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
    for _ in range(500):
        left, right = rng.choices(rng.choice([["<", "<="], [">", ">="]]), k=2)
        first, second, x = (rng.randrange(-2, 3) for _ in range(3))
        ((_, test),) = parse_where(f"{first}{left}{' ' * rng.randrange(2)}x{right}{second}")
        above = x >= test["low"] if test["closed"] in ("both", "left") else x > test["low"]
        below = x <= test["high"] if test["closed"] in ("both", "right") else x < test["high"]
        assert (above and below) == (marks[left](first, x) and marks[right](x, second))


def test_fuzzed_quoted_text_comes_back():
    rng = random.Random(3)
    for text in filter(None, (soup(rng).strip() for _ in range(1000))):
        quoted = '"' + text.replace('"', '""') + '"'
        assert parse_where(f"{quoted}={quoted}") == [(text, [text])]
        assert parse_names([quoted], "--min") == [text]
        assert parse_weights([f"{quoted}=2"]) == {text: 2}
