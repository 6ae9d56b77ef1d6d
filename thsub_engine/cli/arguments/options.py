"""Defines the options that every query command takes, in the groups that `--help` shows."""

# ruff: noqa: RUF009 (the calls in the defaults are to `field`, by way of a helper)

import argparse
import codecs
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, Final, TypeVar

from thsub_engine._core.errors import short_repr
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import ORDERS
from thsub_engine.cli.reading.settings import InputFormat, Quoting, ReadSettings
from thsub_engine.cli.writing.formats import OutputFormat

SEPARATOR_NAMES: Final = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
KEY_OPTIONS: Final = ("key", "add")
FEED_COLUMNS: Final = ("version", "deleted", "expires")
# Those of `StreamOptions` that do not describe the window.
OTHER_OPTIONS: Final = (*KEY_OPTIONS, *FEED_COLUMNS, "now", "on_error", "distance")
DECIMAL_MARKS: Final = {"point": ".", "comma": ",", ".": ".", ",": ","}


class Emit(StrEnum):
    CHANGES = "changes"
    ANSWERS = "answers"


def _option(metavar: str, text: str, **more: Any) -> Any:
    return field(default=None, metadata={"metavar": metavar, "help": text, **more})


def _choice(choices: type[StrEnum], metavar: str, text: str) -> Any:
    return _option(metavar, text, choices=[choice.value for choice in choices])


def _flag(text: str) -> Any:
    return field(default=False, metadata={"action": "store_true", "help": text})


@dataclass(frozen=True)
class StreamOptions:
    """The options that all the queries of a run share, and that a file of queries can set."""

    key: list[str] | None = _option("COLUMNS", "keep only the latest row for each value of these", action="append")
    add: list[str] | None = _option("COLUMNS", "with --key: add these up for each key", action="append")
    time: str | None = _option("COLUMN", "each row's time; without it, a window counts rows")
    size: str | None = _option("SPAN", "the window's length: 1h, 90s, 7d, or a number")
    slide: str | None = _option("SPAN", "how far it moves at a step; by default, its size")
    unit: str | None = _option("UNIT", "s, ms, us or ns, if the times are numbers")
    offset: str | None = _option("SPAN", "shift the windows' ends by this much")
    lateness: str | None = _option("SPAN", "how long to wait for a pipe's late rows")
    on_late: str | None = _option("MODE", "raise (the default), admit or skip a later one")
    max_jump: str | None = _option("SPAN", "refuse a time this far past all before it; or off")
    version: str | None = _option(
        "COLUMN", "with --key: ignore a row that is older than its key's", group="change feed"
    )
    deleted: str | None = _option("COLUMN", "with --key: a row with true here deletes its key", group="change feed")
    expires: str | None = _option("COLUMN", "when a row leaves: by --time, --now or the clock", group="change feed")
    now: str | None = _option("TIME", "with --expires: the time to go by", group="change feed")
    on_error: str | None = _option("MODE", "raise (the default), or skip any row that is refused", group="input")
    distance: list[str] | None = _option(
        "NAME=POINT", "name a distance: 'km=geo(59.9,10.7)' or 'd=euclidean(x=1,y=2)'", action="append", group="query"
    )


@dataclass(frozen=True)
class InputOptions:
    input_format: str | None = _choice(InputFormat, "FORMAT", "csv, tsv, jsonl, json or parquet")
    encoding: str | None = _option("NAME", "if not UTF-8, UTF-16 or Windows-1252")
    separator: str | None = _option("CHAR", "if not a comma, semicolon, tab or bar")
    quoting: str | None = _choice(Quoting, "STYLE", 'double (""), backslash (\\") or none')
    header_line: int | None = _option("N", "the line that names the columns", type=int)
    decimal: str | None = _option("MARK", "point or comma, to settle 1,234")
    date_format: str | None = _option("FORM", "dmy, mdy, ymd, or a strptime pattern")
    missing: list[str] | None = _option("TEXT", "another word for a missing number; repeatable", action="append")
    skip_bad_rows: bool = _flag("count the rows that cannot be read, and go on")

    def settings(self) -> ReadSettings:
        separator = None if self.separator is None else SEPARATOR_NAMES.get(self.separator, self.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
            raise UsageError(f"--separator {short_repr(separator)}: give one ASCII character, or 'tab'")
        if self.header_line is not None and self.header_line < 1:
            raise UsageError("--header-line counts from 1")
        if self.decimal is not None and self.decimal not in DECIMAL_MARKS:
            raise UsageError(f"--decimal {short_repr(self.decimal)}: give point or comma")
        if self.date_format is not None and self.date_format not in ORDERS and "%" not in self.date_format:
            advice = "give dmy, mdy, ymd, or a pattern like %d.%m.%Y"
            raise UsageError(f"--date-format {short_repr(self.date_format)}: {advice}")
        return ReadSettings(
            format=InputFormat(self.input_format) if self.input_format else None,
            encoding=self.encoding and _text_encoding(self.encoding),
            separator=separator,
            quoting=self.quoting,
            header_line=self.header_line,
            decimal=self.decimal and DECIMAL_MARKS[self.decimal],
            date_format=self.date_format,
            missing=tuple(self.missing or ()),
            skip_bad_rows=self.skip_bad_rows,
        )


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)  # refuses codecs that are not for text, such as rot13
        return codecs.lookup(name).name
    except (LookupError, ValueError) as error:
        advice = "names look like utf-8, latin-1 or shift-jis"
        raise UsageError(f"--encoding {short_repr(name)} is unknown; {advice}") from error


@dataclass(frozen=True)
class OutputOptions:
    emit: str | None = _choice(Emit, "WHAT", "changes (the default with a window) or answers")
    format: str | None = _choice(OutputFormat, "FORMAT", "table (on a terminal), jsonl (elsewhere) or csv")
    columns: list[str] | None = _option("COLUMNS", "write only these of the input's columns", action="append")
    reasons: bool = _flag("with changes: say in _reason why each row left")
    live: bool = _flag("show the answer as a table that updates in place")
    plot: Path | None = _option("FILE", "also draw the result, as .png, .svg or .pdf", type=Path)
    state: Path | None = _option("FILE", "go on from this checkpoint, and keep it up to date", type=Path)
    finish: bool = _flag("with --state: no more input will come")
    stats: bool = _flag("at the end, write the engine's counts to standard error")
    explain: bool = _flag("at the end, say there how each query is answered")


Group = TypeVar("Group", StreamOptions, InputOptions, OutputOptions)


def add_options(parser: argparse.ArgumentParser, own: dict[str, dict[str, Any]]) -> None:
    """Add a command's `own` arguments, and the options that all have."""
    groups = {
        title: parser.add_argument_group(title) for title in ("query", "window", "change feed", "input", "output")
    }
    for argument, settings in own.items():
        groups["query"].add_argument(argument, **settings)
    for title, options in [("window", StreamOptions), ("input", InputOptions), ("output", OutputOptions)]:
        for option in fields(options):
            settings = dict(option.metadata)
            groups[settings.pop("group", title)].add_argument(f"--{option.name.replace('_', '-')}", **settings)


def given_options(group: type[Group], given: argparse.Namespace) -> Group:
    return group(**{option.name: getattr(given, option.name) for option in fields(group)})
