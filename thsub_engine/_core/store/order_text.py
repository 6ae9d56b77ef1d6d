"""Spells values as text that sorts, by code point, as the values do. The core can compare that without the GIL."""

import math
import sys
from datetime import time
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import lru_cache
from numbers import Rational
from typing import Any
from uuid import UUID

from thsub_engine._core.table import scalars

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this size
CORE_INTEGERS = 2**127  # the core splits smaller integers itself
LARGEST_LOSS = 2**29  # as in derived.pxd
EXPONENT_BIAS = 10**19  # makes any Decimal's exponent positive
FRACTION_DIGITS = Context(prec=100, Emin=MIN_EMIN, Emax=MAX_EMAX)  # a Fraction is spelled to so many digits
COMPLEMENT = str.maketrans("0123456789", "9876543210")


@lru_cache(maxsize=4096)  # prices repeat, and a miss costs some microseconds
def split_number(number: Any, nearest: float) -> tuple[float, int, str | None]:
    """Return the float, the rest and the text of a `Decimal`, `Fraction` or large integer, given its nearest float."""
    exact = _as_decimal(number)
    if math.isinf(nearest) and exact.is_finite():
        nearest = math.copysign(sys.float_info.max, nearest)
    excess = int(exact.compare(Decimal.from_float(nearest)))
    if excess and EXACT_INTEGERS <= abs(nearest) < CORE_INTEGERS:  # it must fall in among the integers of that float
        whole = math.floor(exact)
        lost = whole - int(nearest)
        if abs(lost) > LARGEST_LOSS:
            excess *= 2 * LARGEST_LOSS + 1
        else:
            excess = 2 * lost + (exact != whole)
    return nearest, excess, _number_text(exact) if excess % 2 else None


def order_text(value: object) -> str:
    """Spell any value. Kinds sort as: numbers, text, tuples, bytes, times, UUIDs, other objects, None."""
    family, size = scalars.measure(value)
    if not family:
        return "9"
    if family & scalars.NUMBERS:
        return "0" + _number_text(_as_decimal(value if isinstance(value, Decimal | Rational) else size))
    if isinstance(value, str):
        return "1" + value
    if isinstance(value, tuple):  # each part ends in two zeros, which sort before anything that could go on
        return "2" + "".join(order_text(part).replace("\0", "\0\1") + "\0\0" for part in value)
    if isinstance(value, bytes):
        return "3" + value.decode("latin-1")
    if size is not None:  # a date-time or a duration, in nanoseconds
        return "4" + _number_text(Decimal(size))
    if isinstance(value, time):
        return "5" + value.isoformat("microseconds")
    return "6" + value.hex if isinstance(value, UUID) else "7" + repr(value)


def has_order(value: object) -> bool:
    """Whether a value that is neither a number nor text has an order of its own, which `order_text` keeps."""
    if isinstance(value, tuple):
        objects = [part for part in value if scalars.measure(part)[0] & (scalars.OTHERS | scalars.UNHASHABLES)]
        return all(map(has_order, objects))
    return value.tzinfo is None if isinstance(value, time) else isinstance(value, bytes | UUID)


def _as_decimal(number: Any) -> Decimal:
    if isinstance(number, Decimal):
        return number
    if not isinstance(number, Rational):
        return Decimal.from_float(float(number))
    whole = Decimal(int(number.numerator))
    return whole if number.denominator == 1 else FRACTION_DIGITS.divide(whole, int(number.denominator))


def _number_text(number: Decimal) -> str:
    """The sign, the exponent and the digits. A negative number's are complemented, so that larger ones come first."""
    if not number:
        return "1"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    size = "9" * 21 if number.is_infinite() else f"{number.adjusted() + EXPONENT_BIAS:020d}{digits}"
    return "2" + size if number > 0 else "0" + size.translate(COMPLEMENT) + "~"
