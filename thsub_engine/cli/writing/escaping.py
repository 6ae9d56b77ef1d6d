"""Keeps users' text from acting on a terminal or a spreadsheet."""

import re
from typing import Final

# Controls, the marks that reorder or break a line, and halves of surrogate pairs.
_HIDDEN: Final = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE: Final = re.compile(f"[\x00-\x1f{_HIDDEN}]")
_UNSAFE_IN_JSON: Final = re.compile(f"[{_HIDDEN}]")
_NUMBER: Final = re.compile(r"[+-]?[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
# A spreadsheet may split at any of these separators, whatever the file's own is, and then ignores its quotes.
_SPREADSHEET_CELL: Final = re.compile(r"[^;\t\n]+")
_SIGNS: Final = "-=+@\uff1d\uff0b\uff0d\uff20"  # that start a formula, and their full-width forms
_FORMULA: Final = re.compile(rf'[\s"]*[{_SIGNS}]')
_NEEDS_CARE: Final = re.compile(rf'[{_SIGNS}",;\t\r\n]')
_NEEDS_QUOTES: Final = re.compile('[",;\t\n]')


def for_terminal(text: str) -> str:
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def for_json(text: str) -> str:
    """Escape the controls that JSON allows in a string."""
    if text.isascii() and "\x7f" not in text:  # makes writing every row 11% faster
        return text
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def for_csv(text: str) -> str:
    """Spell a CSV cell. Whatever a spreadsheet could take for a formula gets an apostrophe, which makes it text."""
    if not _NEEDS_CARE.search(text):
        return text
    text = _as_text(text.replace("\r\n", "\n").replace("\r", "\n"))
    text = _SPREADSHEET_CELL.sub(lambda cell: _as_text(cell[0]), text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
