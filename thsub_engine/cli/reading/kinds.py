"""Chooses the converter for each kind of field."""

from collections.abc import Callable
from itertools import chain
from typing import Final

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.reading.converters import (
    ConversionContext,
    ConvertedColumn,
    Converter,
    DateConverter,
    LooseNumberConverter,
    NumberConverter,
    NumericTimeConverter,
    TextConverter,
)
from thsub_engine.cli.reading.settings import FieldKind, InputField

VOTERS: Final = 25  # cells that decide between numbers and dates


class RankedConverter(Converter):
    """Converts to numbers or dates, whichever more of the first cells are, so that one odd cell does not decide."""

    def __init__(self, field: InputField, context: ConversionContext) -> None:
        super().__init__(field, context)
        self._numbers, self._dates = NumberConverter(field, context), DateConverter(field, context)
        self._chosen: Converter | None = None if field.zoned is None else self._dates
        self._looked_ahead = False

    def adopt(self, numbers: Values) -> ConvertedColumn | None:
        if self._chosen is None and not np.isnan(numbers).all():
            self._chosen = self._numbers
        return self._chosen.adopt(numbers) if self._chosen else None

    def observe(self, cells: TextCells) -> None:
        if chosen := self._choose(cells):
            chosen.observe(cells)

    def convert(self, cells: TextCells, typed: bool) -> ConvertedColumn:
        converted = (self._choose(cells) or self._numbers).convert(cells, typed)
        if self._chosen is None:
            converted.values = np.full(len(cells), None)
        self.zoned = self._dates.zoned
        return converted

    def _choose(self, cells: TextCells) -> Converter | None:
        if self._chosen is None and len(cells):
            ahead = () if self._looked_ahead else self._context.look_ahead(self.field.column)
            self._chosen, self._looked_ahead = next(filter(None, map(self._vote, chain([cells], ahead))), None), True
        return self._chosen

    def _vote(self, cells: TextCells) -> Converter | None:
        texts = [cells[at] for at in np.flatnonzero(~self._numbers.missing_in(cells))[:VOTERS].tolist()]
        if not texts:
            return None
        return max(self._numbers, self._dates, key=lambda converter: sum(map(converter.can_read, texts)))


CONVERTERS: Final[dict[FieldKind, Callable[[InputField, ConversionContext], Converter]]] = {
    FieldKind.TEXT: TextConverter,
    FieldKind.IDENTITY: TextConverter,
    FieldKind.NUMBER: NumberConverter,
    FieldKind.RANKED: RankedConverter,
    FieldKind.LOOSE_NUMBER: LooseNumberConverter,
    FieldKind.NUMERIC_TIME: NumericTimeConverter,
    FieldKind.DATE: DateConverter,
}
