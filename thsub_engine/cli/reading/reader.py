"""Blocks become batches for the engine. A bad row ends the input, after the rows before it, or is skipped."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.errors import BadRow, counted
from thsub_engine.cli.reading.blocks import CellBlock, RowLayout, Values
from thsub_engine.cli.reading.converters import AmbiguousCellError, Converter, ConversionContext, ConvertedColumn
from thsub_engine.cli.reading.kinds import CONVERTERS
from thsub_engine.cli.reading.settings import InputField, FieldKind, ReadSettings, WantedColumns
from thsub_engine.cli.reading.formats import read_blocks
from thsub_engine.cli.reading.stream import InputStream


@dataclass(frozen=True)
class InputBatch:
    """Columns to push, each row's place in the input, and the share of the input that ends with them."""

    columns: dict[str, Values]
    locations: Values
    done: float = 0.0

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, rows: slice | Values) -> Self:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, locations=self.locations[rows])


class InputReader:
    """One pass over an input. Its attributes describe what has been read so far."""

    def __init__(
        self, stream: InputStream, fields: Sequence[InputField], settings: ReadSettings, note: Callable[[str], None]
    ) -> None:
        self.stream = stream
        self.layout: RowLayout | None = None
        self.unit = "line"
        self._fields = fields
        self._settings = settings
        self._note = note
        self._wanted = tuple(dict.fromkeys(field.column for field in fields))
        self._context = ConversionContext(settings, self._look_ahead, note)
        self._columns = [CONVERTERS[field.kind](field, self._context) for field in fields]
        self._rows = 0
        self._missing: Counter[str] = Counter()
        self._sums: dict[str, float] = {}
        self._skipped = 0
        self._first_skipped = ""

    @property
    def zoned(self) -> dict[str, bool]:
        """For each field that has shown dates, whether they have time zones."""
        return {column.field.name: column.zoned for column in self._columns if column.zoned is not None}

    def again(self) -> "Reader":
        """A new pass over a file."""
        return InputReader(self.stream, self._fields, self._settings, self._note)

    def batches(self) -> Iterator[InputBatch]:
        for block in self._blocks():
            batch, bad_rows = self._convert(block, self._columns)
            batch = replace(batch, columns=batch.columns | block.carried())
            fatal = next((bad_row for bad_row in bad_rows if not self._skips(bad_row)), None)
            if bad_rows:
                last = fatal.location if fatal else math.inf
                batch = batch[(batch.locations < last) & ~np.isin(batch.locations, [bad_row.location for bad_row in bad_rows])]
                self._count_skipped([bad_row for bad_row in bad_rows if bad_row.location < last])
            if len(batch):
                yield batch
            if fatal:
                advice = "; --skip-bad-rows leaves such rows out" * fatal.skippable
                raise InputError(f"{self.unit} {fatal.place}: {fatal.reason}{advice}")
        if error := self._unknown_field():
            raise error

    def times(self) -> Iterator[InputBatch]:
        """Only the time column, without the rows whose time cannot be read."""
        columns = [column for column in self._columns if column.field.role == "time"]
        for block in self._blocks(columns[0].field.column):
            batch, bad_rows = self._convert(block, columns)
            yield batch[~np.isin(batch.locations, [bad_row.location for bad_row in bad_rows])] if bad_rows else batch
            if not all(map(self._skips, bad_rows)):
                return

    def summary(self) -> Iterator[str]:
        """What a user should know about the rows that were read."""
        if missing := +self._missing:
            yield "missing values: " + ", ".join(f"{count:,} in {short_repr(name)}" for name, count in missing.items())
        if self._skipped:
            yield f"skipped {counted(self._skipped, 'bad row')}; the first is {self._first_skipped}"

    def _blocks(self, only: str | None = None) -> Iterator[CellBlock]:
        for block in read_blocks(self.stream, WantedColumns(self._wanted, only), self._settings, self._note):
            self.layout, self.unit = block.layout, block.unit
            self._context.separator = block.layout.separator
            self._rows += len(block.locations)
            if not self.stream.is_file and (error := self._unknown_field()):
                self._note(f"so far, {error}")
            yield block

    def _unknown_field(self) -> InputError | None:
        """JSON has no header, so a name can be called wrong only when no record has had it."""
        for name in self._wanted:
            if self._rows and self.layout and self.layout.format == "json" and name not in self.layout.names:
                return InputError(f"no record has the field {short_repr(name)}{did_you_mean(name, self.layout.names)}")
        return None

    def _look_ahead(self, column: str) -> Iterator[TextCells]:
        if self.stream.is_file:
            blocks = read_blocks(self.stream, WantedColumns(self._wanted, column), self._settings, self._note)
            yield from (block.cells(column) for block in blocks)

    def _convert(self, block: CellBlock, columns: list[Converter]) -> tuple[InputBatch, list[BadRow]]:
        done = self.stream.done
        for column in columns:
            if column.field.column not in block.typed:
                column.observe(block.cells(column.field.column))
        values, bad_rows = {}, list(block.bad_rows)
        for column in columns:
            field = column.field
            converted = column.adopt(block.numbers[field.column]) if field.column in block.numbers else None
            converted = converted or column.convert(block.cells(field.column), field.column in block.typed)
            values[field.name] = converted.values
            bad_rows += self._bad_rows(block, field, converted)
            if field.name == field.column and field.kind.is_converted and not field.role:
                self._missing[field.name] += int(converted.missing.sum())
            if field.kind in (FieldKind.NUMBER, FieldKind.RANKED) and converted.values.dtype == float:
                bad_rows += self._total(block, field, converted.values)
        return InputBatch(values, block.locations, done), sorted(bad_rows, key=lambda bad_row: bad_row.location)

    def _bad_rows(self, block: CellBlock, field: InputField, converted: ConvertedColumn) -> Iterator[BadRow]:
        for at, error in converted.errors.items():
            cell = short_repr(block.cells(field.column)[at])
            reason = f"{cell} in column {short_repr(field.column)} {error}"
            yield BadRow(int(block.locations[at]), reason, skippable=not isinstance(error, AmbiguousCellError))
        if field.role and converted.missing.any():
            known = field.column in block.layout.names or block.layout.format != "json"
            hint = "" if known else did_you_mean(field.column, block.layout.names)
            for location in block.locations[converted.missing].tolist():
                yield BadRow(location, f"the {field.role}, {short_repr(field.column)}, is missing{hint}")

    def _total(self, block: CellBlock, field: InputField, values: Values) -> Iterator[BadRow]:
        """A spreadsheet's total would top every ranking. It is known by its label and its value together."""
        with np.errstate(all="ignore"):
            self._sums[field.name] = self._sums.get(field.name, 0.0) + float(np.nansum(values))
        if block.ends_in_total and self._rows > 2:
            last = float(values[-1])
            if last and math.isclose(2 * last, self._sums[field.name], rel_tol=1e-3):
                reason = f"this is a row of totals: its {short_repr(field.column)} is the sum of those above; remove it"
                yield BadRow(int(block.locations[-1]), reason)

    def _skips(self, bad_row: BadRow) -> bool:
        return bad_row.skippable and self._settings.skip_bad_rows

    def _count_skipped(self, bad_rows: list[BadRow]) -> None:
        if bad_rows and not self._skipped:
            self._first_skipped = f"{self.unit} {faults[0].place}: {faults[0].reason}"
        self._skipped += len({bad_row.location for bad_row in bad_rows})
