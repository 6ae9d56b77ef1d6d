"""The blocks of cells that every input format yields, and the names of an input's columns.

Few rows ever reach an answer, so only the columns that a query names are converted. The rest of a row is *carried*
through the engine as it came (a line of CSV or JSON, or Parquet's values), and taken apart only if it is written.
The names of carried columns start with a space, which no name from a user can.
"""

import json
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.csv.rows import Splitter
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.limits import OUTPUT_NAMES
from thsub_engine.cli.errors import BadRow
from thsub_engine.windows import TIME_UNITS

RECORD: Final = " record"  # the carried column of CSV and JSON
FAR: Final = " (far) "  # ends the name of a carried column with the INT96 times that nanoseconds cannot hold

Values: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class RowLayout:
    """How an input's rows are carried. `names` are its columns as the output calls them."""

    format: Literal["csv", "json", "parquet"]
    names: tuple[str, ...]
    separator: str = ""
    in_utc: tuple[str, ...] = ()  # the columns of Parquet whose times have a zone
    durations: tuple[tuple[str, str], ...] = ()  # the name and unit of each of its durations
    quoting: str | None = None

    def __post_init__(self) -> None:
        if reserved := OUTPUT_NAMES.intersection(self.names):
            raise InputError(f"the column {min(reserved)!r} has one of the output's own names; rename it")

    def unpack(self, carried: Callable[[str], list[Any]]) -> dict[str, Sequence[Any]]:
        """Turn the carried columns, fetched by name, into the input's. A sum's row carries None."""
        if self.format == "parquet":
            return {name: self._parquet_column(name, carried) for name in self.names}
        records = carried(RECORD)
        if self.format == "json":
            objects = json.loads("[" + ",".join(record or "{}" for record in records) + "]")
            return {name: [fields.get(name) for fields in objects] for name in self.names}
        columns = Splitter(self.separator, self.quoting).columns([record or "" for record in records], len(self.names))
        if None in records:
            columns = [[record and cell for record, cell in zip(records, cells, strict=True)] for cells in columns]
        return dict(zip(self.names, columns, strict=True))

    def _parquet_column(self, name: str, carried: Callable[[str], list[Any]]) -> list[Any]:
        values = carried(f" {name}")
        if unit := dict(self.durations).get(name):
            seconds = (None if count is None else int(count) * TIME_UNITS[unit] / TIME_UNITS["s"] for count in values)
            return [int(value) if value is not None and value.is_integer() else value for value in seconds]
        if not any(isinstance(value, datetime | np.datetime64) for value in values):
            return values
        times = (far or near for far, near in zip(carried(name + FAR), values, strict=True))
        texts = (time.isoformat() if isinstance(time, datetime) else str(time) for time in times)
        return [None if text in ("None", "NaT") else text + "Z" * (name in self.in_utc) for text in texts]


@dataclass
class CellBlock:
    """Some rows of an input, before their cells are converted."""

    layout: RowLayout
    cells: Callable[[str, bool], TextCells]  # of a named column; the flag asks to trim JSON's and Parquet's text
    locations: Values  # each row's line, or its number
    carried: Callable[[], dict[str, Values]]  # not needed by a pass that only looks ahead
    unit: str = "line"  # what `locations` counts
    bad_rows: list[BadRow] = field(default_factory=list)  # rows that are not among these
    typed: frozenset[str] = frozenset()  # columns whose cells the format itself gave as numbers
    numbers: dict[str, Values] = field(default_factory=dict)  # those of them that float64 holds exactly
    lists: dict[str, Callable[[], "ListElements"]] = field(default_factory=dict)  # of the columns that have lists
    given: Callable[[str], Values | None] = lambda name: None  # a column's values, if they are not all text
    paths: frozenset[str] = frozenset()  # the named paths into nested values that some row has
    padded: list[int] = field(default_factory=list)  # the lines of rows that lack their last cells
    unended: bool = False  # this is what follows the last line end
    ends_in_total: bool = False  # the last row is labelled as a spreadsheet's total is


class ListElements(NamedTuple):
    """A column that has lists, as a block with a cell for each element. Any other cell is one element, or none."""

    block: CellBlock
    counts: Values  # of each row's elements
    is_list: Values

    def gathered(self, values: Values) -> Values:
        """Put the converted elements back in their cells."""
        elements, stops = list(values) if values.dtype.kind == "M" else values.tolist(), self.counts.cumsum().tolist()
        cells = (elements[start:stop] for start, stop in pairwise([0, *stops]))
        pairs = zip(cells, self.is_list.tolist(), strict=True)
        return to_objects([cell if is_list else cell[0] if cell else None for cell, is_list in pairs])


def follow(path: str, value: Any, absent: Any = None) -> Any:
    """Follow a path such as `offer.price` into nested objects."""
    for name in path.split("."):
        if type(value) is not dict or name not in value:
            return absent
        value = value[name]
    return value


def exact_numbers(columns: dict[str, Values]) -> dict[str, Values]:
    """Keep the float64 columns in which no whole number can have been rounded."""
    return {name: values for name, values in columns.items() if not (np.abs(values) >= 2**53).any()}


def whole_as_integers(terms: Values) -> Values:
    """Turn the whole numbers of a sum into integers, whose totals are never rounded. A missing one is 0."""
    if terms.dtype == float and (np.abs(terms) < 2**53).all() and not (terms % 1).any():
        return terms.astype(np.int64)
    return to_objects([0 if term != term else int(term) if term % 1 == 0 else term for term in terms.tolist()])


def to_objects(items: Sequence[object]) -> Values:
    return np.fromiter(items, dtype=object, count=len(items))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def locate(name: str, names: Sequence[str]) -> int | None:
    """Find a column's position: under exactly this name, or else in another letter case."""
    target = folded(name)
    found = [at for at, other in enumerate(names) if other == name]
    found = found or [at for at, other in enumerate(names) if folded(other) == target]
    if len(found) > 1:
        raise InputError(f"columns {found[0] + 1} and {found[1] + 1} are both called {short_repr(name)}; rename one")
    return found[0] if found else None


def output_names(header: Sequence[str], positions: dict[str, int]) -> tuple[str, ...]:
    """Spell named columns as the query does, and the others as the header does, with none blank or repeated."""
    spelled = {at: name for name, at in positions.items()}
    taken = set(spelled.values())
    for at, name in enumerate(header):
        if at not in spelled:
            unique = name or f"column_{at + 1}"
            while unique in taken:
                unique = f"{unique}_{at + 1}"
            taken.add(unique)
            spelled[at] = unique
    return tuple(spelled[at] for at in range(len(header)))
