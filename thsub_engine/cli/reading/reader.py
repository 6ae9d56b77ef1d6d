"""Turns blocks of cells into batches. A bad row ends the input after the rows before it, or is skipped."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Final, Self

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.errors import BadRow, counted
from thsub_engine.cli.reading.blocks import CellBlock, RowLayout, Values, to_objects
from thsub_engine.cli.reading.converters import AmbiguousCellError, ConversionContext, ConvertedColumn, Converter
from thsub_engine.cli.reading.formats import read_blocks
from thsub_engine.cli.reading.kinds import CONVERTERS
from thsub_engine.cli.reading.settings import FieldKind, InputField, ReadSettings, WantedColumns
from thsub_engine.cli.reading.stream import InputStream

TOTAL_TOLERANCE: Final = 1e-3  # a spreadsheet rounds the cells that it saves, and their total
SUMMED_KINDS: Final = (FieldKind.NUMBER, FieldKind.RANKED, FieldKind.ORDERED)  # in which a total would do harm


@dataclass(frozen=True)
class InputBatch:
    """Rows that are ready to push."""

    columns: dict[str, Values]
    locations: Values  # each row's line, or its number where the input has no lines
    done: float = 0.0  # the share of the input that ends with these rows

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, rows: slice | Values) -> Self:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, locations=self.locations[rows])

    def without(self, locations: Sequence[int]) -> Self:
        return self[~np.isin(self.locations, locations)] if locations else self

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if not batches:
            return cls({}, np.zeros(0, np.int64))
        columns = {name: _joined([batch.columns[name] for batch in batches]) for name in batches[0].columns}
        return cls(columns, np.concatenate([batch.locations for batch in batches]))


def _joined(parts: list[Values]) -> Values:
    if any(part.dtype.kind == "M" for part in parts) and len({part.dtype for part in parts}) > 1:
        return to_objects(list(chain(*parts)))  # NumPy would cast all dates to one unit, and overflow
    return np.concatenate(parts)


def _has_lists(field: InputField, block: CellBlock) -> bool:
    return field.takes_lists and field.column in block.lists


def _elements(block: CellBlock, column: str) -> CellBlock:
    """The block with a cell for each element of a column's lists."""
    return block.lists[column]().block if column in block.lists else block


class InputReader:
    """Reads an input, a file as often as asked. The attributes describe what the latest pass has read."""

    def __init__(
        self, stream: InputStream, fields: Sequence[InputField], settings: ReadSettings, note: Callable[[str], None]
    ) -> None:
        self.stream = stream
        self.layout: RowLayout | None = None
        self.unit = "line"  # what the rows' locations count
        self._fields = fields
        self.settings = settings
        self._note = note
        self._wanted = tuple(dict.fromkeys(field.column for field in fields))
        self._start_pass()

    def _start_pass(self) -> None:
        self.unended_line: int | None = None  # where the last row starts, if the file may grow and it has no line end
        self.unended_problem: str | None = None  # why that row cannot be read as it is
        self._context = ConversionContext(self.settings, self._look_ahead, self._note)
        self._converters = [CONVERTERS[field.kind](field, self._context) for field in self._fields]
        self._rows = 0
        self._paths: set[str] = set()
        self._missing: Counter[str] = Counter()
        self._sums: dict[str, float] = {}
        self._padded = self._skipped = 0
        self._first_padded = self._first_skipped = ""

    @property
    def zoned(self) -> dict[str, bool]:
        """For each field that has shown dates, whether they have time zones."""
        return {each.field.name: each.zoned for each in self._converters if each.zoned is not None}

    @property
    def is_text(self) -> dict[str, bool]:
        """For each ranked or ordered field that has shown values, whether they are text."""
        return {each.field.name: each.is_text for each in self._converters if each.is_text is not None}

    def batches(self) -> Iterator[InputBatch]:
        for block in self.blocks():
            batch, bad_rows = self._convert(block, self._converters)
            if block.unended and self.stream.may_grow and (len(batch) or bad_rows):
                self.unended_line = bad_rows[0].location if bad_rows else int(batch.locations[0])
                if bad_rows and all(bad.skippable for bad in bad_rows):
                    self.unended_problem = bad_rows[0].reason
                    return
            batch = replace(batch, columns=batch.columns | block.carried())
            fatal = next((bad for bad in bad_rows if not self._skips(bad)), None)
            if bad_rows:
                last = fatal.location if fatal else math.inf
                batch = batch[batch.locations < last].without([bad.location for bad in bad_rows])
            self._count(block, bad_rows)
            if len(batch):
                yield batch
            if fatal:
                advice = "; --skip-bad-rows leaves such rows out" * fatal.skippable
                raise InputError(f"{self.unit} {fatal.location}: {fatal.reason}{advice}")
        if error := self._unknown_field(field.column for field in self._fields if not field.is_optional):
            raise error
        if not self.stream.is_pipe and (error := self._unknown_field(self._wanted)):
            self._note(str(error))

    def times(self) -> Iterator[InputBatch]:
        """Read only the time column, without the rows whose time cannot be read."""
        time = next(field for field in self._fields if field.role == "time")
        for block in self.blocks(time.column):
            batch, bad_rows = self._convert(block, [self._converters[self._fields.index(time)]])
            yield batch.without([bad.location for bad in bad_rows])
            if not all(map(self._skips, bad_rows)):
                return

    def summary(self) -> Iterator[str]:
        """Say what a user should know about the rows that were read."""
        if missing := +self._missing:
            yield "missing values: " + ", ".join(f"{count:,} in {short_repr(name)}" for name, count in missing.items())
        if self._padded:
            yield f"{counted(self._padded, 'short row')} got empty last cells; the first is {self._first_padded}"
        if self._skipped:
            yield f"skipped {counted(self._skipped, 'bad row')}; the first is {self._first_skipped}"

    def blocks(self, only: str | None = None) -> Iterator[CellBlock]:
        """Start a pass, and yield the cells as they are."""
        self._start_pass()
        for block in read_blocks(self.stream, WantedColumns(self._wanted, only), self.settings, self._note):
            self.layout, self.unit = block.layout, block.unit
            self._context.separator = block.layout.separator
            self._rows += len(block.locations)
            self._paths |= block.paths
            if self.stream.is_pipe and (error := self._unknown_field(self._wanted)):
                self._note(f"so far, {error}")
            yield block

    def _unknown_field(self, names: Iterable[str]) -> InputError | None:
        """Find a name that no JSON record has had. With no header, that is the only sign of a misspelling."""
        for name in (name for name in names if name not in self._paths):
            if self._rows and self.layout and self.layout.format == "json" and name not in self.layout.names:
                return InputError(f"no record has the field {short_repr(name)}{did_you_mean(name, self.layout.names)}")
        return None

    def _look_ahead(self, column: str) -> Iterator[TextCells]:
        if not self.stream.is_pipe:
            blocks = read_blocks(self.stream, WantedColumns(self._wanted, column), self.settings, self._note)
            yield from (_elements(block, column).cells(column, True) for block in blocks)

    def _convert(self, block: CellBlock, converters: list[Converter]) -> tuple[InputBatch, list[BadRow]]:
        done = self.stream.done  # before a look ahead moves it
        sources = [
            _elements(block, each.field.column) if _has_lists(each.field, block) else block for each in converters
        ]
        for converter, source in zip(converters, sources, strict=True):
            if converter.field.kind.is_converted and converter.field.column not in source.typed:
                converter.observe(source.cells(converter.field.column, True))
        values, bad_rows = {}, list(block.bad_rows)
        for converter, source in zip(converters, sources, strict=True):
            field, column = converter.field, converter.field.column
            converted = converter.adopt_given(source) or converter.convert(
                source.cells(column, field.kind.is_converted), column in source.typed
            )
            bad_rows += self._bad_cells(source, field, converted)
            values[field.name] = (
                converted.values if source is block else block.lists[column]().gathered(converted.values)
            )
            if field.name == column and field.kind.is_converted and not field.role:
                self._missing[column] += int(converted.missing.sum())
            if field.kind in SUMMED_KINDS and values[field.name].dtype == float:
                bad_rows += self._row_of_totals(block, field, converted.values)
        return InputBatch(values, block.locations, done), sorted(bad_rows, key=lambda bad: bad.location)

    def _bad_cells(self, block: CellBlock, field: InputField, converted: ConvertedColumn) -> Iterator[BadRow]:
        if field.is_tested and field.column in block.lists:
            reason = f"column {short_repr(field.column)} holds a list, where one value is needed"
            for location in block.locations[block.lists[field.column]().is_list].tolist():
                yield BadRow(location, reason, skippable=False)
        for at, error in converted.errors.items():
            reason = f"{short_repr(block.cells(field.column, True)[at])} in column {short_repr(field.column)} {error}"
            yield BadRow(int(block.locations[at]), reason, skippable=not isinstance(error, AmbiguousCellError))
        if field.role and converted.missing.any():
            known = field.column in block.layout.names or block.layout.format != "json"
            hint = "" if known else did_you_mean(field.column, block.layout.names)
            for location in block.locations[converted.missing].tolist():
                yield BadRow(location, f"the {field.role}, {short_repr(field.column)}, is missing{hint}")

    def _row_of_totals(self, block: CellBlock, field: InputField, values: Values) -> Iterator[BadRow]:
        """Refuse a spreadsheet's total, which would top every ranking. It is known by its label and its value."""
        with np.errstate(all="ignore"):
            self._sums[field.name] = self._sums.get(field.name, 0.0) + float(np.nansum(values))
        last = float(values[-1]) if block.ends_in_total and self._rows > 2 else 0
        if last and math.isclose(2 * last, self._sums[field.name], rel_tol=TOTAL_TOLERANCE):
            reason = f"this is a row of totals: its {short_repr(field.column)} is the sum of those above; remove it"
            yield BadRow(int(block.locations[-1]), reason)

    def _skips(self, bad: BadRow) -> bool:
        return bad.skippable and self.settings.skip_bad_rows

    def _count(self, block: CellBlock, skipped: list[BadRow]) -> None:
        if block.padded and not self._padded:
            self._first_padded = f"line {block.padded[0]}"
        if skipped and not self._skipped:
            self._first_skipped = f"{self.unit} {skipped[0].location}: {skipped[0].reason}"
        self._padded += len(block.padded)
        self._skipped += len({bad.location for bad in skipped})
