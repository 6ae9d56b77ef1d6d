"""Describes what to read: the fields that the engine gets, and the input options."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class InputFormat(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    JSONL = "jsonl"
    JSON = "json"
    PARQUET = "parquet"


class Quoting(StrEnum):
    DOUBLE = "double"
    BACKSLASH = "backslash"
    NONE = "none"


class FieldKind(Enum):
    """What a column's cells become. A `--state` file stores these names."""

    TEXT = auto()
    IDENTITY = auto()  # text that only tells rows apart, so any stand-in will do
    NUMBER = auto()
    RANKED = auto()  # numbers or dates, whichever the cells are
    ORDERED = auto()  # numbers, dates or text, whichever the cells are
    LOOSE_NUMBER = auto()  # only tested for equality, so a cell that is no number is merely unequal
    NUMERIC_TIME = auto()  # whole numbers stay exact
    DATE = auto()
    INSTANT = auto()  # dates that keep their zones in the engine
    GROUP = auto()  # text, or the numbers and booleans of a format that has them
    COUNTED = auto()  # text, but a word such as NA is missing among numbers or dates
    FLAG = auto()  # true or false

    @property
    def is_converted(self) -> bool:
        return self not in (FieldKind.TEXT, FieldKind.IDENTITY, FieldKind.GROUP, FieldKind.FLAG)


@dataclass(frozen=True)
class InputField:
    """A column that the engine gets, and the input's column that it is made from."""

    name: str
    column: str
    kind: FieldKind
    role: str | None = None  # "key", "time" or "version": no row may lack it
    zoned: bool | None = None  # whether dates must have a time zone, if that is already known
    is_text: bool | None = None  # whether an ordered column holds text, if that is already known
    is_tested: bool = False  # by a condition
    is_optional: bool = False  # it is no error if no JSON record has it
    takes_lists: bool = False  # a list's elements are converted, since it is only tested or grouped by


@dataclass(frozen=True)
class WantedColumns:
    """The columns that the query names. A pass that looks ahead at `only` one needs no cells or rows besides."""

    names: tuple[str, ...]
    only: str | None = None

    @property
    def cells(self) -> tuple[str, ...]:
        return self.names if self.only is None else (self.only,)


@dataclass(frozen=True)
class ReadSettings:
    """The options that settle what a file leaves open. None means: go by the file."""

    format: InputFormat | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    skip_bad_rows: bool = False
