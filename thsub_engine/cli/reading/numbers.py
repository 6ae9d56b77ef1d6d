"""Reads one cell as a number, under each decimal mark that fits it."""

import re
from typing import Final

POINT: Final = "."
COMMA: Final = ","
MAX_CHARACTERS: Final = 400

# Unicode's minus, the full-width signs and marks, three kinds of space, and the curly apostrophe.
_LOOKALIKES: Final = str.maketrans(
    "\u2212\uff0d\uff0b\uff0e\uff0c\u00a0\u202f\u2009\u2019",
    "--+.,   '",
)
_UNIT: Final = re.compile("[%$\xa3\xa5\u20a0-\u20bf]")  # per cent, or a currency
_WITH_UNIT: Final = re.compile(rf"(?P<sign>[+-]?){_UNIT.pattern} ?(?P<after>.+)|(?P<before>.*\d) ?{_UNIT.pattern}")
_BRACKETED: Final = re.compile(r"([^-+\d(]*)\(([^-+()]+)\)(\D*)")  # an accountant's negative number
_DURATION: Final = re.compile(r"([+-]?)(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?")
_INFINITY: Final = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)


def _form(mark: str, other: str) -> re.Pattern[str]:
    # Thousands come in threes, or in India in twos and then a three.
    grouped = rf"(?!0)\d{{1,3}}(?P<gap>[{other} '])(?:(?:\d{{3}}(?P=gap))*|(?:(?<=,)\d\d,)+)\d{{3}}"
    whole = rf"(?P<whole>{grouped}|\d+)?"
    return re.compile(rf"(?P<sign>[+-]?)(?=[{mark}]?\d){whole}(?:[{mark}](?P<part>\d*))?(?P<power>[eE][+-]?\d+)?")


_FORMS: Final = {POINT: _form(POINT, COMMA), COMMA: _form(COMMA, POINT)}


def number_readings(cell: str) -> dict[str, int | float]:
    """The cell's value under each decimal mark that fits it: one for `12,5`, two for `1,234` and `12`."""
    if len(cell) > MAX_CHARACTERS:
        return {}
    if not cell.isascii():
        cell = cell.translate(_LOOKALIKES)
    if ":" in cell and (found := _DURATION.fullmatch(cell)):
        sign, hours, minutes, seconds, part = found.groups()
        whole = f"{sign}{3600 * int(hours) + 60 * int(minutes) + int(seconds)}"
        return dict.fromkeys(_FORMS, float(f"{whole}.{part}") if part else int(whole))
    if "(" in cell and (found := _BRACKETED.fullmatch(cell)):
        cell = "-" + "".join(found.groups())
    if found := _WITH_UNIT.fullmatch(cell):
        cell = (found["sign"] or "") + (found["after"] or found["before"])
    if _INFINITY.fullmatch(cell):
        return dict.fromkeys(_FORMS, float(cell))
    return {mark: _value(found) for mark, form in _FORMS.items() if (found := form.fullmatch(cell))}


def _value(found: re.Match[str]) -> int | float:
    sign, whole, gap, part, power = found.groups()
    digits = sign + (whole.replace(gap, "") if gap else whole or "0")
    return int(digits) if part is None and power is None else float(f"{digits}.{part or 0}{power or ''}")


def unit_of(cell: str) -> str | None:
    found = _UNIT.search(cell)
    return found[0] if found else None


def is_exact(number: int | float) -> bool:
    """Whether a float holds this number."""
    return isinstance(number, float) or (abs(number) < 2**1023 and float(number) == number)
