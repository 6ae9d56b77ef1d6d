"""Chooses the column for each kind of field."""

from collections.abc import Callable
from itertools import chain
from typing import Final

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.reading.columns import (
    Column,
    Context,
    Converted,
    DateColumn,
    LooseNumberColumn,
    NumberColumn,
    NumericTimeColumn,
    TextColumn,
)
from thsub_engine.cli.reading.settings import Field, Kind

VOTERS: Final = 25


class RankedColumn(Column):
    """Numbers or dates, whichever more of its first cells are, so that one stray cell does not decide."""

    def __init__(self, field: Field, context: Context) -> None:
        super().__init__(field, context)
        self._numbers, self._dates = NumberColumn(field, context), DateColumn(field, context)
        self._chosen: Column | None = None if field.zoned is None else self._dates
        self._looked_ahead = False

    def adopt(self, numbers: Values) -> Converted | None:
        if self._chosen is None and not np.isnan(numbers).all():
            self._chosen = self._numbers
        return self._chosen.adopt(numbers) if self._chosen else None

    def observe(self, cells: TextCells) -> None:
        if chosen := self._choose(cells):
            chosen.observe(cells)

    def convert(self, cells: TextCells, typed: bool) -> Converted:
        converted = (self._choose(cells) or self._numbers).convert(cells, typed)
        if self._chosen is None:
            converted.values = np.full(len(cells), None)
        self.zoned = self._dates.zoned
        return converted

    def _choose(self, cells: TextCells) -> Column | None:
        if self._chosen is None and len(cells):
            ahead = () if self._looked_ahead else self._context.look_ahead(self.field.column)
            self._chosen, self._looked_ahead = next(filter(None, map(self._vote, chain([cells], ahead))), None), True
        return self._chosen

    def _vote(self, cells: TextCells) -> Column | None:
        texts = [cells[at] for at in np.flatnonzero(~self._numbers.missing_in(cells))[:VOTERS].tolist()]
        if not texts:
            return None
        return max(self._numbers, self._dates, key=lambda column: sum(map(column.can_read, texts)))


COLUMNS: Final[dict[Kind, Callable[[Field, Context], Column]]] = {
    Kind.TEXT: TextColumn,
    Kind.IDENTITY: TextColumn,
    Kind.NUMBER: NumberColumn,
    Kind.RANKED: RankedColumn,
    Kind.LOOSE_NUMBER: LooseNumberColumn,
    Kind.NUMERIC_TIME: NumericTimeColumn,
    Kind.DATE: DateColumn,
}
