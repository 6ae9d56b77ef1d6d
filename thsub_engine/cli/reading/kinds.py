"""Chooses the converter for each kind of field."""

from collections.abc import Callable
from itertools import chain
from typing import Final

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.reading.blocks import CellBlock, Values
from thsub_engine.cli.reading.converters import (
    CellError,
    ConversionContext,
    ConvertedColumn,
    Converter,
    DateConverter,
    FlagConverter,
    GroupConverter,
    LooseNumberConverter,
    NumberConverter,
    NumericTimeConverter,
    TextConverter,
)
from thsub_engine.cli.reading.settings import FieldKind, InputField

VOTERS: Final = 25  # cells that decide what a column holds


class RankedConverter(Converter):
    """Converts to numbers or dates, whichever more of the first cells are, so that one odd cell does not decide."""

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        super().__init__(field, context)
        self._numbers, self._dates = NumberConverter(field, context), DateConverter(field, context)
        self._chosen: Converter | None = None if field.zoned is None else self._dates
        self._looked_ahead = False

    def adopt(self, numbers: Values) -> ConvertedColumn | None:
        if self._chosen is None and not np.isnan(numbers).all():
            self._chosen, self.is_text = self._numbers, False
        return self._chosen.adopt(numbers) if self._chosen else None

    def observe(self, cells: TextCells) -> None:
        if chosen := self._choose(cells):
            chosen.observe(cells)

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        converted = (self._choose(cells) or self._numbers).convert(cells, typed)
        if self._chosen is None:
            converted.values = np.full(len(cells), None)
        else:
            self.is_text = False
        self.zoned = self._dates.zoned
        return converted

    def _choose(self, cells: TextCells) -> Converter | None:
        if self._chosen is None and len(cells):
            ahead = () if self._looked_ahead else self._context.look_ahead(self.field.column)
            self._chosen, self._looked_ahead = next(filter(None, map(self._vote, chain([cells], ahead))), None), True
        return self._chosen

    def _vote(self, cells: TextCells) -> Converter | None:
        texts = [cells[at] for at in np.flatnonzero(~self._numbers.missing_in(cells))[:VOTERS].tolist()]
        return self._elect(texts) if texts else None

    def _elect(self, texts: list[str]) -> Converter:
        return max(self._numbers, self._dates, key=lambda converter: sum(map(converter.can_read, texts)))


class OrderedConverter(RankedConverter):
    """Converts to text too, if most of the first cells are. A number among them is refused: "10" sorts before "9"."""

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        super().__init__(field, context)
        self._text = TextConverter(field, context)
        if field.is_text is not None and field.zoned is None:
            self._chosen = self._text if field.is_text else self._numbers

    def adopt(self, numbers: Values) -> ConvertedColumn | None:
        if converted := super().adopt(numbers):
            self.is_text = False
        return converted

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        converted = super().convert(cells, typed)
        self.is_text = None if self._chosen is None else self._chosen is self._text
        advice = f"to order all as text, write {short_repr(f'{self.field.column} as text')}"
        if self.is_text:
            odd = {text for text in set(converted.values) if text and not text[0].isalpha() and self._is_value(text)}
            error = CellError(f"is a number or a date, and the column holds text; {advice}")
            converted.errors = {at: error for at, text in enumerate(converted.values if odd else ()) if text in odd}
        else:
            for at in (at for at in converted.errors if not self._is_value(cells[at])):
                converted.errors[at] = CellError(f"{converted.errors[at]}; {advice}")
        return converted

    def _is_value(self, text: str) -> bool:
        return self._numbers.can_read(text) or self._dates.can_read(text)

    def _elect(self, texts: list[str]) -> Converter:
        if 2 * sum(map(self._is_value, texts)) >= len(texts):
            return super()._elect(texts)
        if all(text[0].isdigit() for text in texts):  # such as 10 km, or a date of an unknown form
            cell = f"{short_repr(texts[0])} in column {short_repr(self.field.column)}"
            self._context.note(f"{cell} is not a number or a date in a known form, so the column is ordered as text")
        return self._text


class CountedConverter(OrderedConverter):
    """Converts to text, where only equality or presence matters. Among numbers or dates, NA is missing."""

    def adopt_given(self, block: CellBlock) -> None:
        return None

    def observe(self, cells: TextCells) -> None:
        pass

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        converted, chosen = self._text.convert(cells, typed), self._choose(cells)
        self.is_text = None if chosen is None else chosen is self._text
        if not self.is_text:
            converted.missing = self._numbers.missing_in(cells)
            converted.values[converted.missing] = None
        return converted

    def _elect(self, texts: list[str]) -> Converter:
        return self._numbers if 2 * sum(map(self._is_value, texts)) >= len(texts) else self._text


CONVERTERS: Final[dict[FieldKind, Callable[[InputField, ConversionContext], Converter]]] = {
    FieldKind.TEXT: TextConverter,
    FieldKind.IDENTITY: TextConverter,
    FieldKind.NUMBER: NumberConverter,
    FieldKind.RANKED: RankedConverter,
    FieldKind.ORDERED: OrderedConverter,
    FieldKind.LOOSE_NUMBER: LooseNumberConverter,
    FieldKind.NUMERIC_TIME: NumericTimeConverter,
    FieldKind.DATE: DateConverter,
    FieldKind.INSTANT: DateConverter,
    FieldKind.GROUP: GroupConverter,
    FieldKind.COUNTED: CountedConverter,
    FieldKind.FLAG: FlagConverter,
}
