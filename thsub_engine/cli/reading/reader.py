"""Blocks become batches for the engine. A bad row ends the input, after the rows before it, or is skipped."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.problems import Fault, counted
from thsub_engine.cli.reading.blocks import Block, Layout, Values
from thsub_engine.cli.reading.columns import AmbiguousCellError, Column, Context, Converted
from thsub_engine.cli.reading.kinds import COLUMNS
from thsub_engine.cli.reading.settings import Field, Kind, Settings, Wanted
from thsub_engine.cli.reading.source import read_blocks
from thsub_engine.cli.reading.stream import Stream


@dataclass(frozen=True)
class Batch:
    """Columns to push, each row's place in the input, and the share of the input that ends with them."""

    columns: dict[str, Values]
    places: Values
    done: float = 0.0

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice | Values) -> Self:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, places=self.places[rows])


class Reader:
    """One pass over an input. Its attributes describe what has been read so far."""

    def __init__(
        self, stream: Stream, fields: Sequence[Field], settings: Settings, note: Callable[[str], None]
    ) -> None:
        self.stream = stream
        self.layout: Layout | None = None
        self.unit = "line"
        self._fields = fields
        self._settings = settings
        self._note = note
        self._wanted = tuple(dict.fromkeys(field.column for field in fields))
        self._context = Context(settings, self._look_ahead, note)
        self._columns = [COLUMNS[field.kind](field, self._context) for field in fields]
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
        return Reader(self.stream, self._fields, self._settings, self._note)

    def batches(self) -> Iterator[Batch]:
        for block in self._blocks():
            batch, faults = self._convert(block, self._columns)
            batch = replace(batch, columns=batch.columns | block.carried())
            fatal = next((fault for fault in faults if not self._skips(fault)), None)
            if faults:
                last = fatal.place if fatal else math.inf
                batch = batch[(batch.places < last) & ~np.isin(batch.places, [fault.place for fault in faults])]
                self._count_skipped([fault for fault in faults if fault.place < last])
            if len(batch):
                yield batch
            if fatal:
                advice = "; --skip-bad-rows leaves such rows out" * fatal.skippable
                raise InputError(f"{self.unit} {fatal.place}: {fatal.reason}{advice}")
        if error := self._unknown_field():
            raise error

    def times(self) -> Iterator[Batch]:
        """Only the time column, without the rows whose time cannot be read."""
        columns = [column for column in self._columns if column.field.role == "time"]
        for block in self._blocks(columns[0].field.column):
            batch, faults = self._convert(block, columns)
            yield batch[~np.isin(batch.places, [fault.place for fault in faults])] if faults else batch
            if not all(map(self._skips, faults)):
                return

    def summary(self) -> Iterator[str]:
        """What a user should know about the rows that were read."""
        if missing := +self._missing:
            yield "missing values: " + ", ".join(f"{count:,} in {short_repr(name)}" for name, count in missing.items())
        if self._skipped:
            yield f"skipped {counted(self._skipped, 'bad row')}; the first is {self._first_skipped}"

    def _blocks(self, only: str | None = None) -> Iterator[Block]:
        for block in read_blocks(self.stream, Wanted(self._wanted, only), self._settings, self._note):
            self.layout, self.unit = block.layout, block.unit
            self._context.separator = block.layout.separator
            self._rows += len(block.places)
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
            blocks = read_blocks(self.stream, Wanted(self._wanted, column), self._settings, self._note)
            yield from (block.cells(column) for block in blocks)

    def _convert(self, block: Block, columns: list[Column]) -> tuple[Batch, list[Fault]]:
        done = self.stream.done
        for column in columns:
            if column.field.column not in block.typed:
                column.observe(block.cells(column.field.column))
        values, faults = {}, list(block.faults)
        for column in columns:
            field = column.field
            converted = column.adopt(block.numbers[field.column]) if field.column in block.numbers else None
            converted = converted or column.convert(block.cells(field.column), field.column in block.typed)
            values[field.name] = converted.values
            faults += self._faults(block, field, converted)
            if field.name == field.column and field.kind.is_converted and not field.role:
                self._missing[field.name] += int(converted.missing.sum())
            if field.kind in (Kind.NUMBER, Kind.RANKED) and converted.values.dtype == float:
                faults += self._total(block, field, converted.values)
        return Batch(values, block.places, done), sorted(faults, key=lambda fault: fault.place)

    def _faults(self, block: Block, field: Field, converted: Converted) -> Iterator[Fault]:
        for at, error in converted.errors.items():
            cell = short_repr(block.cells(field.column)[at])
            reason = f"{cell} in column {short_repr(field.column)} {error}"
            yield Fault(int(block.places[at]), reason, skippable=not isinstance(error, AmbiguousCellError))
        if field.role and converted.missing.any():
            known = field.column in block.layout.names or block.layout.format != "json"
            hint = "" if known else did_you_mean(field.column, block.layout.names)
            for place in block.places[converted.missing].tolist():
                yield Fault(place, f"the {field.role}, {short_repr(field.column)}, is missing{hint}")

    def _total(self, block: Block, field: Field, values: Values) -> Iterator[Fault]:
        """A spreadsheet's total would top every ranking. It is known by its label and its value together."""
        with np.errstate(all="ignore"):
            self._sums[field.name] = self._sums.get(field.name, 0.0) + float(np.nansum(values))
        if block.ends_in_total and self._rows > 2:
            last = float(values[-1])
            if last and math.isclose(2 * last, self._sums[field.name], rel_tol=1e-3):
                reason = f"this is a row of totals: its {short_repr(field.column)} is the sum of those above; remove it"
                yield Fault(int(block.places[-1]), reason)

    def _skips(self, fault: Fault) -> bool:
        return fault.skippable and self._settings.skip_bad_rows

    def _count_skipped(self, faults: list[Fault]) -> None:
        if faults and not self._skipped:
            self._first_skipped = f"{self.unit} {faults[0].place}: {faults[0].reason}"
        self._skipped += len({fault.place for fault in faults})
