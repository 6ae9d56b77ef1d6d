"""The options that every query command takes, in the groups that `--help` shows."""

import codecs
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Final

from typer import Option

from thsub_engine._core.errors import brief
from thsub_engine.cli.problems import UsageError
from thsub_engine.cli.reading.dates import ORDERS
from thsub_engine.cli.reading.settings import InputFormat, Settings
from thsub_engine.cli.writing.formats import OutputFormat

SEPARATOR_NAMES: Final = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
DECIMAL_MARKS: Final = {"point": ".", "comma": ",", ".": ".", ",": ","}


class Emit(StrEnum):
    CHANGES = "changes"
    ANSWERS = "answers"


def _window(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Window", show_default=False)


def _input(metavar: str | None, text: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=text, rich_help_panel="Input", show_default=False)


def _output(metavar: str | None, text: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=text, rich_help_panel="Output", show_default=False)


@dataclass(frozen=True)
class WindowOptions:
    key: Annotated[list[str] | None, _window("COLUMNS", "Keep only the latest row for each value of these.")] = None
    time: Annotated[str | None, _window("COLUMN", "Each row's time. Without it, a window counts rows.")] = None
    size: Annotated[str | None, _window("SPAN", "The window's length: 1h, 90s, 7d, or a number.")] = None
    slide: Annotated[str | None, _window("SPAN", "How far it moves at a step. By default, its size.")] = None
    unit: Annotated[str | None, _window("UNIT", "s, ms, us or ns, if the times are numbers.")] = None
    offset: Annotated[str | None, _window("SPAN", "Shift the windows' ends by this much.")] = None
    lateness: Annotated[str | None, _window("SPAN", "How long to wait for a pipe's late rows.")] = None
    on_late: Annotated[str | None, _window("MODE", "raise (the default), admit or skip a later one.")] = None
    max_jump: Annotated[str | None, _window("SPAN", "Refuse a time this far past all others.")] = None


@dataclass(frozen=True)
class InputOptions:
    input_format: Annotated[InputFormat | None, _input("FORMAT", "csv, tsv, jsonl, json or parquet.")] = None
    encoding: Annotated[str | None, _input("NAME", "If not UTF-8, UTF-16 or Windows-1252.")] = None
    separator: Annotated[str | None, _input("CHAR", "If not a comma, semicolon, tab or bar.")] = None
    header_line: Annotated[int | None, _input("N", "The line that names the columns.")] = None
    decimal: Annotated[str | None, _input("MARK", "point or comma: settles 1,234.")] = None
    date_format: Annotated[str | None, _input("FORM", "dmy, mdy, ymd or a strptime pattern.")] = None
    missing: Annotated[list[str] | None, _input("TEXT", "Another word for a missing number. Repeatable.")] = None
    skip_bad_rows: Annotated[bool, _input(None, "Count unreadable rows and go on.", "--skip-bad-rows")] = False

    def settings(self) -> Settings:
        separator = None if self.separator is None else SEPARATOR_NAMES.get(self.separator, self.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
            raise UsageError(f"--separator {brief(separator)}: give one ASCII character, or 'tab'")
        if self.header_line is not None and self.header_line < 1:
            raise UsageError("--header-line counts from 1")
        if self.decimal is not None and self.decimal not in DECIMAL_MARKS:
            raise UsageError(f"--decimal {brief(self.decimal)}: give point or comma")
        if self.date_format is not None and self.date_format not in ORDERS and "%" not in self.date_format:
            raise UsageError(f"--date-format {brief(self.date_format)}: give dmy, mdy, ymd, or a pattern like %d.%m.%Y")
        return Settings(
            format=self.input_format,
            encoding=self.encoding and _text_encoding(self.encoding),
            separator=separator,
            header_line=self.header_line,
            decimal=self.decimal and DECIMAL_MARKS[self.decimal],
            date_format=self.date_format,
            missing=tuple(self.missing or ()),
            skip_bad_rows=self.skip_bad_rows,
        )


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError) as error:
        raise UsageError(f"--encoding {brief(name)} is unknown; names look like utf-8, latin-1 or shift-jis") from error


@dataclass(frozen=True)
class OutputOptions:
    emit: Annotated[Emit | None, _output("WHAT", "changes (the default with a window) or answers.")] = None
    format: Annotated[OutputFormat | None, _output("FORMAT", "table (on a terminal), jsonl or csv.", "--format")] = None
    columns: Annotated[
        list[str] | None, _output("COLUMNS", "Write only these of the input's columns.", "--columns")
    ] = None
    live: Annotated[bool, _output(None, "Show the answer as a table that updates in place.", "--live")] = False
    plot: Annotated[Path | None, _output("FILE", "Also draw the result, as .png, .svg or .pdf.")] = None
    state: Annotated[Path | None, _output("FILE", "Go on from this checkpoint, and keep it up to date.")] = None
    finish: Annotated[bool, _output(None, "With --state: no more input will come.", "--finish")] = False
