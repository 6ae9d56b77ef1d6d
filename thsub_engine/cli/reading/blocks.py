"""What every input format yields: the cells of the named columns, and the rest of each row in a form that waits.

Few rows ever reach an answer, so a row travels through the engine whole (a line of CSV or JSON) and is taken
apart only when it is written. Its columns' names start with a space, which no name from a user can.
"""

import csv
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.store.store import OUTPUT_NAMES
from thsub_engine.cli.errors import BadRow

RECORD: Final = " record"

Values: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class RowLayout:
    """How an input's rows travel. `names` are its columns as the output calls them."""

    format: Literal["csv", "json", "parquet"]
    names: tuple[str, ...]
    separator: str = ""
    in_utc: tuple[str, ...] = ()  # the columns of Parquet whose times have a zone

    def __post_init__(self) -> None:
        if reserved := OUTPUT_NAMES.intersection(self.names):
            raise InputError(f"the column {min(reserved)!r} has one of the output's own names; rename it")

    def unpack(self, carried: Callable[[str], list[Any]]) -> dict[str, Sequence[Any]]:
        """The input's columns, given a way to the carried ones. A sum's row carries None."""
        if self.format == "parquet":
            return {name: _with_iso_times(carried(f" {name}"), name in self.in_utc) for name in self.names}
        records = carried(RECORD)
        if self.format == "json":
            objects = json.loads("[" + ",".join(record or "{}" for record in records) + "]")
            return {name: [fields.get(name) for fields in objects] for name in self.names}
        rows = split_cells(filter(None, records), self.separator)
        columns: dict[str, Sequence[Any]] = {
            name: list(map(str.strip, cells)) for name, cells in zip(self.names, zip(*rows, strict=True), strict=False)
        }
        if None in records:
            rest = {name: iter(columns.get(name, ())) for name in self.names}
            return {name: [record and next(cells) for record in records] for name, cells in rest.items()}
        return columns


@dataclass
class CellBlock:
    """Some rows of an input."""

    layout: RowLayout
    cells: Callable[[str], TextCells]  # of a named column
    locations: Values  # each row's line, or its number
    carried: Callable[[], dict[str, Values]]  # not needed by a pass that only looks ahead
    unit: str = "line"  # what `places` counts
    bad_rows: list[BadRow] = field(default_factory=list)  # rows that are not among these
    typed: frozenset[str] = frozenset()  # columns whose cells the format itself gave as numbers
    numbers: dict[str, Values] = field(default_factory=dict)  # those of them that float64 holds exactly
    ends_in_total: bool = False  # the last row is labelled as a spreadsheet's total is


def exact_numbers(columns: dict[str, Values]) -> dict[str, Values]:
    """Those float64 columns in which no whole number can have been rounded."""
    return {name: values for name, values in columns.items() if not (np.abs(values) >= 2**53).any()}


def _with_iso_times(values: list[Any], in_utc: bool) -> list[Any]:
    if not any(isinstance(value, datetime | np.datetime64) for value in values):
        return values
    texts = (value.isoformat() if isinstance(value, datetime) else str(value) for value in values)
    return [None if text in ("None", "NaT") else text + "Z" * in_utc for text in texts]


def to_objects(items: Sequence[object]) -> Values:
    return np.fromiter(items, dtype=object, count=len(items))


def split_cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def locate(name: str, names: Sequence[str]) -> int | None:
    """Where a column is: under exactly this name, or else in another letter case."""
    target = folded(name)
    found = [at for at, other in enumerate(names) if other == name]
    found = found or [at for at, other in enumerate(names) if folded(other) == target]
    if len(found) > 1:
        raise InputError(f"columns {found[0] + 1} and {found[1] + 1} are both called {short_repr(name)}; rename one")
    return found[0] if found else None


def output_names(header: Sequence[str], positions: dict[str, int]) -> tuple[str, ...]:
    """Named columns as the query spells them, and the others as the header does, with none blank or repeated."""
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
