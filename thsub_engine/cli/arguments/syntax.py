"""Parses the values of options: lists of names, weights, numbers, `--order-by` and `--where`."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Final, NamedTuple, TypeAlias

from thsub_engine._core.errors import short_repr
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import ParsedDate, date_readings, iso_date
from thsub_engine.cli.reading.numbers import POINT, number_readings
from thsub_engine.queries.distances import Operand

Value: TypeAlias = str | int | float | ParsedDate

_LONGEST_NUMBER: Final = 300  # characters; a float holds any whole number of so many digits
QUOTED: Final = r"""(?:"[^"]*")+|(?:'[^']*')+"""
_ITEM: Final = re.compile(rf"""\s*({QUOTED}|(?!["'\s])[^,]*)\s*(?:,|\Z)""")
_PAIR: Final = re.compile(rf"""\s*({QUOTED}\s*|(?!["'\s])[^,=]*)=([^,]*)(?:,|\Z)""")
_ORDER_TERM: Final = re.compile(
    rf"""\s*({QUOTED}|[^,"'\s][^,]*?)(\s+as\s+text)?(?:\s+(asc|desc))?\s*(?:,|\Z)""", re.IGNORECASE
)
_NUMBER: Final = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
_ISO_START: Final = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_TOKEN: Final = re.compile(
    rf"""\s*(?:(?P<quoted>{QUOTED})|(?P<mark><=|>=|!=|==|<>|[<>=,])|(?P<word>(?!["'])(?:[^\s<>=!,]|!(?!=))+))"""
)
_MISSING_WORDS: Final = re.compile(r"\s+(or|is|is\s+not)\s+missing(?=\s*(?:,|\Z)|\s+(?:and|&&?)\s)", re.IGNORECASE)
_MIRRORED: Final = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_CLOSED: Final = {(True, True): "both", (True, False): "left", (False, True): "right", (False, False): "neither"}
_EXAMPLES: Final = "write conditions as in 'price<=200', '100<=price<200', 'city=Oslo,Rome' or 'city!=Oslo'"


class WhereClause(NamedTuple):
    """A condition on one column. `test` is in the form that `query_from_dict` takes, with each date a `ParsedDate`."""

    column: Operand
    test: Any


class OrderClause(NamedTuple):
    """One column of `--order-by`."""

    column: Operand
    descends: bool = False
    as_text: bool = False  # whatever its cells look like


def parse_order(options: Iterable[str]) -> list[OrderClause]:
    """Parse `points desc, at`. A name that holds a comma, or ends in one of the keywords, goes in quotes."""
    terms = (found for text in options for found in items(_ORDER_TERM, text, "--order-by", "'points desc, at'"))
    return [OrderClause(unquoted(term[1]), (term[3] or "").lower() == "desc", bool(term[2])) for term in terms]


def parse_names(options: Iterable[str], option: str) -> list[str]:
    """Parse `a,b` as a list. A name that holds a comma goes in quotes."""
    names = [unquoted(found[1]).strip() for text in options for found in items(_ITEM, text, option, "price,distance")]
    if not all(names):
        raise UsageError(f"{option}: a column's name is empty")
    return list(dict.fromkeys(names))


def parse_weights(options: Iterable[str]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for text in options:
        for found in items(_PAIR, text, "--weights", "rating=40,price=-0.5"):
            name, weight = unquoted(found[1]), parse_number(found[2].strip())
            if not name or weight is None or not math.isfinite(weight):
                pair = short_repr(found[0].strip(" ,"))
                raise UsageError(f"--weights: {pair} is not a name and a number, as in price=-1")
            if name in weights:
                raise UsageError(f"--weights: {short_repr(name)} has two weights")
            weights[name] = float(weight)
    return weights


def parse_number(text: str) -> int | float | None:
    """Parse a number in an option, where the decimal mark is always a point."""
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def parse_where(text: str, option: str = "--where") -> list[WhereClause]:
    """Parse conditions that are joined by `and` or a comma."""
    try:
        return [_condition(clause) for clause in _clauses(_tokens(text))]
    except UsageError as error:
        raise UsageError(f"{option} {short_repr(text)}: {error}") from None


def items(form: re.Pattern[str], text: str, option: str, example: str) -> Iterable[re.Match[str]]:
    """Yield each of the items, of one form, that make up an option's text."""
    at = 0
    while at == 0 or at < len(text):
        if not text.strip() or not (found := form.match(text, at)):
            raise UsageError(f"{option}: cannot read {short_repr(text[at:])}; write it as in {option} {example}")
        yield found
        at = found.end()


def unquoted(text: str) -> str:
    text = text.strip()
    quote = text[:1]
    return text[1:-1].replace(2 * quote, quote) if quote in ("'", '"') else text


class _Token(NamedTuple):
    kind: str  # "quoted", "word", "mark" (`and` too), or "missing" for the words that test for a missing value
    text: str


_COMMA: Final = _Token("mark", ",")
_AND: Final = _Token("mark", "and")
_JOINS: Final = (",", "and")
_MISSING_TESTS: Final = {"is": [None], "is not": {"not": [None]}}


def _tokens(text: str) -> list[_Token]:
    """Split a condition into tokens. Words that follow one another, as in New York, are one."""
    tokens: list[_Token] = []
    at = start = 0
    text = text.rstrip()
    while at < len(text):
        if (found := _MISSING_WORDS.match(text, at)) and _may_test_for_missing(tokens, found[1]):
            tokens.append(_Token("missing", " ".join(found[1].lower().split())))
            at = found.end()
            continue
        if not (found := _TOKEN.match(text, at)):
            raise UsageError("a quote is not closed")
        kind = str(found.lastgroup)
        word, at = found[kind], found.end()
        if kind == "word" and word.lower() in ("or", "||", "in", "not") and tokens and tokens[-1].kind != "mark":
            raise UsageError(f"there is no {word!r}; list choices as in city=Oslo,Rome, and put such text in quotes")
        if kind == "word" and word.lower() in ("and", "&&", "&"):
            tokens.append(_AND)
        elif kind == "word" and tokens and tokens[-1].kind == "word":
            tokens[-1] = _Token(kind, text[start:at])
        else:
            start = found.start(kind)
            tokens.append(_Token(kind, unquoted(word) if kind == "quoted" else word))
    return tokens


def _may_test_for_missing(tokens: list[_Token], words: str) -> bool:
    """Whether these words test for a missing value, and do not end a value as in `status=part is missing`."""
    if not tokens or tokens[-1].kind not in ("word", "quoted"):
        return False
    return words.lower() == "or" or len(tokens) == 1 or tokens[-2] in (_COMMA, _AND)


def _clauses(tokens: list[_Token]) -> list[list[_Token]]:
    """Split tokens into clauses. A comma starts one if a name and a comparison follow it, or else adds to a list."""
    clauses: list[list[_Token]] = [[]]
    for at, token in enumerate(tokens):
        compares = any(map(_is_comparison, tokens[at + 2 : at + 3]))
        if token == _AND or (token == _COMMA and compares):
            clauses.append([])
        else:
            clauses[-1].append(token)
    return clauses


def _is_comparison(token: _Token) -> bool:
    return (
        token.text in _MISSING_TESTS if token.kind == "missing" else token.kind == "mark" and token.text not in _JOINS
    )


def _condition(clause: list[_Token]) -> WhereClause:
    if not clause or clause[-1].kind != "missing":
        return _comparison(clause)
    if clause[-1].text == "or":
        column, test = _comparison(clause[:-1])
        if not isinstance(test, list):
            raise UsageError("'or missing' follows a list of values, as in 'city=Oslo,Rome or missing'")
        return WhereClause(column, [*test, None])
    return WhereClause(clause[0].text, _MISSING_TESTS[clause[-1].text])


def _comparison(clause: list[_Token]) -> WhereClause:
    terms, marks = clause[::2], [token.text for token in clause[1::2]]
    alternates = all(token.kind != "missing" and (token.kind == "mark") == at % 2 for at, token in enumerate(clause))
    if not alternates or not marks or len(terms) == len(marks):
        raise UsageError(f"{_EXAMPLES}; text that holds 'and' or one of < > = , goes in quotes")
    if not all(term.text for term in terms):
        raise UsageError("a name or value is empty; to find missing values, write 'price is missing'")
    if marks[0] in ("=", "==", "!=", "<>") and set(marks[1:]) <= {","}:
        choices = _choices(terms[1:])
        return WhereClause(terms[0].text, choices if marks[0] in ("=", "==") else {"not": choices})
    if len(marks) == 1 and marks[0] in _MIRRORED:
        name, mark, bound = terms[0], marks[0], terms[1]
        if isinstance(_value(bound), str) and not isinstance(_value(name), str):
            name, mark, bound = bound, _MIRRORED[mark], name
        return WhereClause(name.text, _range({mark: bound}))
    if len(marks) == 2 and (set(marks) <= {"<", "<="} or set(marks) <= {">", ">="}):
        return WhereClause(terms[1].text, _range({_MIRRORED[marks[0]]: terms[0], marks[1]: terms[2]}))
    raise UsageError(f"{_EXAMPLES}; numbers take a decimal point and no commas")


def _range(bounds: dict[str, _Token]) -> dict[str, Any]:
    test: dict[str, Any] = {"closed": _CLOSED[">" not in bounds, "<" not in bounds]}
    for mark, token in bounds.items():
        if (value := parse_bound(token.text)) is None:
            raise UsageError(f"{short_repr(token.text)} cannot be a bound; give a number, or a date such as 2026-03-14")
        test["low" if mark.startswith(">") else "high"] = value
    return test


def _choices(tokens: list[_Token]) -> list[Value]:
    """Read listed values as numbers if all are numbers, as dates if all are dates, or else as text. 008 is text."""
    values = [_value(token) for token in tokens]
    numbers = all(isinstance(value, int | float) and abs(value) < 2**53 for value in values)
    numbers &= not any(re.match(r"0\d|\+", token.text) for token in tokens)
    if numbers or all(isinstance(value, ParsedDate) for value in values):
        return values
    return [unicodedata.normalize("NFC", token.text) for token in tokens]


def _value(token: _Token) -> Value:
    if token.kind == "quoted":
        return token.text
    number = parse_number(token.text)
    return number if number is not None else _date(token.text) or token.text


def _date(text: str) -> ParsedDate | None:
    return date_readings(text).get("ymd") if _ISO_START.match(text) else None


def parse_bound(text: str) -> int | float | ParsedDate | None:
    """Parse the end of a range: a number, an ISO 8601 date, or what a cell may hold, such as 1:02:03 or 12.5%."""
    value = _value(_Token("word", text))
    if not isinstance(value, str):
        return value
    return iso_date(text) or (None if "," in text else number_readings(text).get(POINT))
