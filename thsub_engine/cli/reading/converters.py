"""Converts a column's cells to values, a block at a time, and never guesses in silence.

A *convention* is a decimal mark, or an order of day, month and year. A cell has a *reading* under each convention
that fits it. Cells that fit only some narrow the column's conventions, and a cell is taken once those that remain
agree on its value.
"""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from thsub_engine._core.csv.cells import CellForm, TextCells
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.reading.blocks import CellBlock, Values, to_objects
from thsub_engine.cli.reading.dates import NOT_A_TIME, ORDERS, ParsedDate, date_array, date_readings, patterned_date
from thsub_engine.cli.reading.numbers import COMMA, POINT, is_exact, number_readings, unit_of
from thsub_engine.cli.reading.settings import FieldKind, InputField, ReadSettings

MISSING: Final = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "-")
MARK_NAMES: Final = {POINT: "point", COMMA: "comma"}


class CellError(Exception):
    """A cell cannot be converted. The message ends a sentence that starts with the cell and its column."""


class AmbiguousCellError(CellError):
    """The cell is good, and only an option can say what it means."""


@dataclass
class ConversionContext:
    """What the columns of one input share."""

    settings: ReadSettings
    look_ahead: Callable[[str], Iterator[TextCells]]  # all of a file's column; nothing for a pipe
    note: Callable[[str], None]
    separator: str = ""
    marks: set[str] = field(default_factory=set)  # the decimal marks that columns have shown

    @property
    def missing_words(self) -> set[str]:
        return {*MISSING, *(word.strip().lower() for word in self.settings.missing)}


@dataclass
class ConvertedColumn:
    values: Values
    missing: Values
    errors: dict[int, CellError] = field(default_factory=dict)  # by position


class Converter(ABC):
    """Converts one field. `typed` cells were numbers in the input's format, and so have a decimal point."""

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        self.field = field
        self.zoned: bool | None = None  # whether it holds dates with a zone or without, once that is known
        self.is_text = field.is_text  # whether an ordered column holds text, once that is known
        self._context = context

    def observe(self, cells: TextCells) -> None:  # noqa: B027
        """Learn from a block before any of its columns is converted."""

    @abstractmethod
    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn: ...

    def adopt(self, numbers: Values) -> ConvertedColumn | None:
        """Take a block that its format gave as numbers, if it can. That makes a top-k 1.4 to 1.9 times as fast."""
        return None

    def adopt_given(self, block: CellBlock) -> ConvertedColumn | None:
        """Take the field's column of a block without reading it as text, if it can."""
        return self.adopt(block.numbers[self.field.column]) if self.field.column in block.numbers else None


class TextConverter(Converter):
    """Converts keys, groups and categories. `NA` may be a city, so only an empty cell is missing."""

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        if not cells.is_ascii():
            cells = TextCells([unicodedata.normalize("NFC", text) for text in cells.texts()], trim=False)
        missing = cells.among([""])
        if self.field.kind is FieldKind.IDENTITY:  # integers make a keyed top-k 1.4 times as fast
            return ConvertedColumn(cells.identities(), missing)
        values = cells.texts()
        values[missing] = None
        return ConvertedColumn(values, missing)


class GroupConverter(TextConverter):
    """Converts a column to group by. Numbers and booleans stay so, where the format has them."""

    def adopt_given(self, block: CellBlock) -> ConvertedColumn | None:
        if (given := block.given(self.field.column)) is None:
            return None
        if given.dtype != object:
            return ConvertedColumn(given, given != given)
        converted = self.convert(block.cells(self.field.column, False), False)
        pairs = zip(given.tolist(), converted.values.tolist(), strict=True)
        converted.values = to_objects([value if isinstance(value, int | float) else text for value, text in pairs])
        return converted


class FlagConverter(Converter):
    """Converts true or 1 to True, and false, 0 or a missing value to False."""

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        is_true, missing = cells.among(["true", "1", "1.0"]), cells.among(self._context.missing_words)
        others = np.flatnonzero(~(is_true | missing | cells.among(["false", "0", "0.0"]))).tolist()
        return ConvertedColumn(is_true, missing, dict.fromkeys(others, CellError("is not true, false, 1 or 0")))


class ParsingConverter(Converter):
    """Converts numbers or dates: the common forms in compiled code, and each distinct other cell here."""

    blank: Any  # stands where a cell is missing or wrong
    option: str  # that settles the convention

    def __init__(self, field: InputField, context: ConversionContext, conventions: Iterable[str]) -> None:
        super().__init__(field, context)
        self.conventions = set(conventions)
        self._missing = context.missing_words
        self._looked_ahead = False

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        values, plain = self._convert_common(cells, typed)
        converted = ConvertedColumn(values, self.missing_in(cells))
        if len(rest := np.flatnonzero(~(plain | converted.missing))):
            self._convert_rest([cells[at] for at in rest.tolist()], rest, typed, converted)
        converted.values = np.where(converted.missing, self.blank, converted.values)
        return converted

    def missing_in(self, cells: TextCells) -> Values:
        return cells.among(self._missing)

    def can_read(self, text: str) -> bool:
        return bool(self._readings(text))

    def _convert_rest(self, texts: list[str], positions: Values, typed: bool, converted: ConvertedColumn) -> None:
        values = dict.fromkeys(texts, self.blank)
        readings = {text: self._readings(text) for text in values if text.lower() not in self._missing}
        if not typed:
            self._narrow(readings.values())
        errors = {}
        for text, reading in readings.items():
            try:
                chosen = reading[POINT] if typed and POINT in reading else self._choose(text, reading)
                values[text] = self._value(text, chosen)
            except CellError as error:
                errors[text] = error
        found = self._array([values[text] for text in texts])
        converted.values = converted.values.astype(np.result_type(converted.values, found))
        converted.values[positions] = found
        converted.missing[positions] = [text not in readings for text in texts]
        converted.errors = {
            at: errors[text] for at, text in zip(positions.tolist(), texts, strict=True) if text in errors
        }

    def _narrow(self, readings: Iterable[Mapping[str, Any]]) -> None:
        for reading in readings:
            if len(self.conventions) == 1:
                return
            self.conventions = self.conventions & reading.keys() or self.conventions

    def _choose(self, text: str, reading: Mapping[str, Any]) -> Any:
        values = {reading[convention] for convention in self.conventions & reading.keys()}
        if len(values) > 1 and not self._looked_ahead:
            self._looked_ahead = True
            self._look_ahead()
            self._assume(text)
            return self._choose(text, reading)
        if len(values) > 1:
            options = " or ".join(f"{self.option} {MARK_NAMES.get(name, name)}" for name in sorted(self.conventions))
            raise AmbiguousCellError(f"can be read in more than one way; pass {options}")
        return values.pop() if values else self._unreadable(text, fits_another=bool(reading))

    def _look_ahead(self) -> None:
        for cells in self._context.look_ahead(self.field.column):
            self._narrow(map(self._readings, self._deciding(cells)))
            if len(self.conventions) == 1:
                return

    def _deciding(self, cells: TextCells) -> Iterable[str]:
        """Pick the cells that may rule out a convention."""
        return dict.fromkeys(cells.texts())

    def _assume(self, text: str) -> None:
        """Settle the convention on other grounds than the column's own cells, if there are any, and say so."""

    @abstractmethod
    def _convert_common(self, cells: TextCells, typed: bool) -> tuple[Values, Values]:
        """Convert in compiled code, and return the values with a mask of those that are final."""

    @abstractmethod
    def _readings(self, text: str) -> Mapping[str, Any]:
        """The cell's value under each convention that fits it."""

    @abstractmethod
    def _value(self, text: str, reading: Any) -> Any:
        """Check the chosen reading against the rest of the column, and return its value."""

    @abstractmethod
    def _array(self, values: list[Any]) -> Values: ...

    @abstractmethod
    def _unreadable(self, text: str, fits_another: bool) -> Any:
        """Raise, or return a stand-in, for a cell that fits none of the column's conventions."""


class NumberConverter(ParsingConverter):
    blank: Any = math.nan
    option = "--decimal"

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        super().__init__(field, context, context.settings.decimal or MARK_NAMES)
        self._unit: str | None = None

    def adopt(self, numbers: Values) -> ConvertedColumn | None:
        if self._context.settings.missing or self.field.kind is FieldKind.NUMERIC_TIME:
            return None
        return ConvertedColumn(numbers, np.isnan(numbers))

    def observe(self, cells: TextCells) -> None:
        if len(self.conventions) > 1:
            self._narrow(map(self._readings, self._deciding(cells)))
        if len(self.conventions) == 1:
            self._context.marks |= self.conventions

    def _deciding(self, cells: TextCells) -> Iterable[str]:
        marked = _any_of(cells.numbers()[1], [CellForm.OTHER, CellForm.POINT, CellForm.COMMA])
        return (cells[at] for at in np.flatnonzero(marked & ~self.missing_in(cells)).tolist())

    def _convert_common(self, cells: TextCells, typed: bool) -> tuple[Values, Values]:
        values, forms = cells.numbers()
        plain = [CellForm.UNMARKED]
        if self.conventions == {COMMA} and not typed:
            plain += [CellForm.COMMA, CellForm.COMMA_OR_THOUSANDS]
        elif typed or self._expects_points():
            plain += [CellForm.POINT, CellForm.POINT_OR_THOUSANDS]
        return values, _any_of(forms, plain)

    def _expects_points(self) -> bool:
        """Whether 1.234 has a decimal point. Semicolons, or decimal commas in other columns, cast doubt on that."""
        return len(self.conventions) == 1 or (self._context.separator != ";" and COMMA not in self._context.marks)

    def _readings(self, text: str) -> Mapping[str, Any]:
        return number_readings(text)

    def _choose(self, text: str, reading: Mapping[str, Any]) -> Any:
        if len(reading) > 1 and COMMA not in text and POINT in self.conventions and self._expects_points():
            return reading[POINT]
        return super()._choose(text, reading)

    def _assume(self, text: str) -> None:
        if len(self.conventions) == 1:
            return
        marks, separator = self._context.marks, self._context.separator
        if len(marks) == 1:
            (mark,) = marks
        elif not marks and COMMA in text and separator in (",", ";"):
            mark = POINT if separator == "," else COMMA
        else:
            return
        self.conventions = {mark}
        other = MARK_NAMES[COMMA if mark == POINT else POINT]
        cell, value = f"{short_repr(text)} in column {short_repr(self.field.column)}", number_readings(text)[mark]
        self._context.note(f"{cell} is read as {value}; if that is wrong, pass --decimal {other}")

    def _value(self, text: str, reading: Any) -> Any:
        if unit := unit_of(text):
            self._unit = self._unit or unit
            if unit != self._unit:
                raise CellError(f"is in another currency or unit than the column's {self._unit}; convert it")
        return reading

    def _array(self, values: list[Any]) -> Values:
        return np.array(values, dtype=np.float64 if all(map(is_exact, values)) else object)

    def _unreadable(self, text: str, fits_another: bool) -> Any:
        if fits_another:
            (mark,) = self.conventions
            raise CellError(f"does not fit the column's decimal {MARK_NAMES[mark]}; correct it, or set --decimal")
        if date_readings(text):
            raise CellError("is a date, where a number is needed")
        raise CellError(f"is not a number; correct it, or count it as missing with --missing {short_repr(text)}")


class LooseNumberConverter(NumberConverter):
    """Converts for `--where seat=7`. A cell such as `7B` becomes infinity, which no such condition asks for."""

    def _value(self, text: str, reading: Any) -> Any:
        return reading if is_exact(reading) else math.inf

    def _unreadable(self, text: str, fits_another: bool) -> Any:
        return super()._unreadable(text, fits_another) if fits_another else math.inf


class NumericTimeConverter(NumberConverter):
    """Converts times that are numbers: to int64 while they are whole, since float64 would round nanoseconds."""

    blank = 0

    def _convert_common(self, cells: TextCells, typed: bool) -> tuple[Values, Values]:
        values, plain = super()._convert_common(cells, typed)
        integers, forms = cells.integers()
        whole = forms == CellForm.UNMARKED
        return (values, plain & (np.abs(values) < 2**63)) if (plain & ~whole).any() else (integers, whole)

    def _value(self, text: str, reading: Any) -> Any:
        if not abs(reading) < 2**63:
            raise CellError("is too large for a time")
        return int(reading) if reading % 1 == 0 else reading

    def _array(self, values: list[Any]) -> Values:
        return np.array(values, dtype=np.float64 if float in map(type, values) else np.int64)

    def _unreadable(self, text: str, fits_another: bool) -> Any:
        if date_readings(text):
            raise CellError("is a date; give durations with their units, as in --size 1h, and leave out --unit")
        return super()._unreadable(text, fits_another)


class DateConverter(ParsingConverter):
    """Converts dates, to UTC if they have zones. All must have one, or none."""

    blank = NOT_A_TIME
    option = "--date-format"

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        given = context.settings.date_format
        super().__init__(field, context, [given] if given else ORDERS)
        self._pattern = None if given in ORDERS else given
        self.zoned = field.zoned

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        converted = super().convert(cells, typed=False)
        converted.values = date_array(converted.values)
        return converted

    def _convert_common(self, cells: TextCells, typed: bool) -> tuple[Values, Values]:
        values, forms = cells.dates(min(self.conventions) if len(self.conventions) == 1 else None)
        if self._pattern:
            return values, np.zeros(len(cells), dtype=bool)
        if self.zoned is None and forms.any():
            self.zoned = bool(forms[np.flatnonzero(forms)[0]] == CellForm.ZONED)
        return values, forms == (CellForm.ZONED if self.zoned else CellForm.UNMARKED)

    def _readings(self, text: str) -> Mapping[str, Any]:
        if not self._pattern:
            return date_readings(text)
        # The pattern is for every date column, and another of them may be in a form that needs none.
        plain = set(date_readings(text).values())
        parsed = patterned_date(text, self._pattern) or (plain.pop() if len(plain) == 1 else None)
        return {self._pattern: parsed} if parsed else {}

    def _value(self, text: str, reading: ParsedDate) -> int:
        if self.zoned is None:
            self.zoned = reading.zoned
        if reading.zoned != self.zoned:
            others = "the times that it is compared with"
            has, have = ("has a", "have none") if reading.zoned else ("has no", "have one")
            raise CellError(f"{has} time zone, and {others} {have}; give all a zone, as in 2026-03-14T00:00Z, or none")
        count = reading.nanoseconds
        return count if abs(count) < 2**63 else count - count % 1000  # a far date is held in microseconds

    def _array(self, values: list[Any]) -> Values:
        return np.array(values, dtype=object if max(values) >= 2**63 or min(values) < NOT_A_TIME else np.int64)

    def _unreadable(self, text: str, fits_another: bool) -> Any:
        if fits_another:
            order = " or ".join(sorted(self.conventions))
            raise CellError(f"does not fit the column's order of dates, {order}; correct it, or set --date-format")
        if self._pattern:
            raise CellError(f"does not fit --date-format {short_repr(self._pattern)}")
        if number_readings(text) and self.field.role == "time":
            advice = "pass --unit s (or ms, us, ns) for times since 1970, or a pattern such as --date-format %Y%m%d"
            raise CellError(f"is a number and not a date; {advice}; in a spreadsheet, format the column as dates")
        advice = "correct it, or give a pattern such as --date-format '%d.%m.%Y %H.%M'"
        raise CellError(f"is not a date in a known form; {advice}")


def _any_of(forms: Values, wanted: list[CellForm]) -> Values:
    return np.array([form in wanted for form in CellForm]).take(forms)
