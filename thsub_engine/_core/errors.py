"""Every error that the package raises on purpose."""

import reprlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

LONGEST_INTEGER = 2000  # bits; Python refuses to spell out one of some thousands of digits
LONGEST_TEXT = 80  # characters of a value in a message
# These two bound the time that a suggestion takes.
MOST_CANDIDATES = 5000
LONGEST_NAME = 200


class _ShortRepr(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        bits = x.bit_length()
        return super().repr_int(x, level) if bits <= LONGEST_INTEGER else f"<an integer of {bits:,} bits>"


_short_repr = _ShortRepr()
_short_repr.maxstring = _short_repr.maxother = LONGEST_TEXT


def short_repr(value: object) -> str:
    """Return a user's value as a message shows it: escaped, and cut if it is long."""
    return _short_repr.repr(value)


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """Return the end of a message about an unknown name: the nearest known one, or the first few."""
    from difflib import get_close_matches

    by_folded = {str(candidate).casefold(): candidate for candidate in islice(known, MOST_CANDIDATES)}
    if close := get_close_matches(str(name).casefold()[:LONGEST_NAME], by_folded, n=1, cutoff=0.5):
        return f"; did you mean {short_repr(by_folded[close[0]])}?"
    return f"; there are {short_repr(list(by_folded.values()))}" if by_folded else ""


@lru_cache(1024)  # an update asks again until its column comes
def is_misspelling(name: str, other: str) -> bool:
    """Whether two names are so alike that one is surely meant for the other. Numbered names are not."""
    from difflib import SequenceMatcher

    one, two = (text.casefold()[:LONGEST_NAME] for text in (name, other))
    is_numbered = one != two and one.rstrip("0123456789") == two.rstrip("0123456789")
    return not is_numbered and SequenceMatcher(None, one, two).ratio() > 0.8


def absence_advice(name: object, known: Iterable[object]) -> str:
    """Return the end of a message about a column that every batch needs, and this one lacks."""
    return f" (if it is a data frame's index, call reset_index()){did_you_mean(name, known)}"


class ThsubError(Exception):
    """The base of all errors here."""

    __module__ = "thsub_engine"


class QueryError(ThsubError, ValueError):
    """A query or window is malformed, or does not fit the stream's columns."""

    __module__ = "thsub_engine"


class UnknownQueryError(QueryError, KeyError):
    """No query has that name. As with any look-up by name, it can be caught as a KeyError."""

    def __str__(self) -> str:
        return str(self.args[0])


class InputError(ThsubError, ValueError):
    """Rows, keys or a time cannot be taken. `row` is a position in the batch; either attribute may be None."""

    __module__ = "thsub_engine"

    def __init__(self, message: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(message)
        self.row = row
        self.column = column


class LateRowError(InputError):
    """A row's time lies before the end of a window that has closed."""

    __module__ = "thsub_engine"


class LimitError(ThsubError):
    """A stated limit would be passed."""

    __module__ = "thsub_engine"


class CheckpointError(ThsubError):
    """A checkpoint cannot be written or read."""

    __module__ = "thsub_engine"


class QueryWarning(UserWarning):
    """A registered query does not fit the rows that have come. The push succeeds all the same."""

    __module__ = "thsub_engine"
