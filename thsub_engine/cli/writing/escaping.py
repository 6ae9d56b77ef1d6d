"""Keeps users' text from acting on a terminal or a spreadsheet."""

import re
from typing import Final

# Controls, the marks that reorder or break a line, and halves of surrogate pairs.
_HIDDEN: Final = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE: Final = re.compile(f"[\x00-\x1f{_HIDDEN}]")
_UNSAFE_IN_JSON: Final = re.compile(f"[{_HIDDEN}]")
_NUMBER: Final = re.compile(r"[+-]?[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_FORMULA_STARTS: Final = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def for_terminal(text: str) -> str:
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def for_json(text: str) -> str:
    """JSON text with the controls that JSON allows in a string escaped too."""
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe makes a cell text. Signed numbers need none."""
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula or text.startswith(("\t", "\r")) else text
