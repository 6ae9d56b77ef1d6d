"""Reads JSON Lines, a JSON array of objects, or objects one after another, a record at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from types import NoneType
from typing import Any, Final

import numpy as np

from thsub_engine._core.csv.cells import TextCells
from thsub_engine._core.errors import InputError, LimitError, short_repr
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine.cli.errors import BadRow
from thsub_engine.cli.reading.blocks import (
    RECORD,
    CellBlock,
    ListElements,
    RowLayout,
    Values,
    exact_numbers,
    folded,
    follow,
    to_objects,
)
from thsub_engine.cli.reading.settings import WantedColumns
from thsub_engine.cli.reading.stream import MAX_LINE, check_length

STARTS_AS_JSON: Final = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
GAP: Final = re.compile(r"[\s,]*")
MAX_DEPTH: Final = 50

Record = dict[str, Any]


def json_blocks(pieces: Iterator[str], wanted: WantedColumns) -> Iterator[CellBlock]:
    scanner = _JsonScanner(wanted)
    for piece in pieces:
        yield scanner.take(piece, last=False)
    yield replace(scanner.take("", last=True), unended=True)


class _JsonScanner:
    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted.names
        self._converted = wanted.cells
        self._decode = json.JSONDecoder().raw_decode
        self._pending = ""
        self._line = 1  # of the start of the pending text
        self._in_array = False
        self._numbered = False  # an array's records may share a line, so they go by number
        self._count = 0
        self._spellings: dict[str, str] = {}  # every field seen, and what the output calls it

    def take(self, piece: str, *, last: bool) -> CellBlock:
        records, texts, text = self._plain_lines(self._pending + piece)
        locations, bad_rows = list(range(self._line, self._line + len(records))), []
        self._line += len(records)
        self._count += len(records)
        for line, value, source in self._values(text, last):
            for item in self._unwrapped(value):
                self._count += 1
                location = self._count if self._numbered else line
                if type(item) is dict:
                    records.append(item)
                    texts.append(source if item is value else json.dumps(item))
                    locations.append(location)
                else:
                    reason = f"{short_repr(item)} is not an object with named fields"
                    bad_rows.append(
                        item._replace(location=location) if isinstance(item, BadRow) else BadRow(location, reason)
                    )
        check_length(len(self._pending), self._line)
        if last and self._in_array:
            bad_rows.append(
                BadRow(self._count + 1, "the array has no closing ]; is the file cut short?", skippable=False)
            )
        self._respell(records, texts)
        return self._block(records, texts, locations, bad_rows)

    def _plain_lines(self, text: str) -> tuple[list[Record], list[str], str]:
        """Parse all whole lines in one call if each is one object, which makes a top-k 1.3 times as fast.

        Return the records, their lines, and the text after them.
        """
        *lines, rest = text.split("\n")
        if self._numbered or not self._count or len(text) > MAX_LINE:
            return [], [], text
        if not all(line[:1] == "{" and line[-1] == "}" for line in lines):
            return [], [], text
        if text.count("[") + text.count("{") - len(lines) >= MAX_DEPTH and any(map(_may_be_deep, lines)):
            return [], [], text
        marker = id(self)  # stands between the lines, to show that no record spans two and no line holds two
        try:
            values = json.loads("[" + f",{marker},\n".join(lines) + "]")
        except (ValueError, RecursionError):
            return [], [], text
        is_plain = len(values) == 2 * len(lines) - 1 and values[1::2].count(marker) == len(lines) - 1
        return (values[::2], lines, rest) if is_plain else ([], [], text)

    def _values(self, text: str, last: bool) -> Iterator[tuple[int, object, str]]:
        """Yield each whole value or `BadRow`, with its line and its text. What is left stays pending."""
        at = counted = 0
        while (at := GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            self._line += text.count("\n", counted, at)
            counted = at
            if text[at] == ("]" if self._in_array else "["):
                self._in_array, self._numbered = not self._in_array, True
                at += 1
                continue
            value, end = self._value(text, at, last)
            if end is None:
                break
            check_length(end - at, self._line)
            yield self._line, value, text[at:end]
            at = end
        self._line += text.count("\n", counted, at)
        self._pending = text[at:]

    def _value(self, text: str, at: int, last: bool) -> tuple[object, int | None]:
        """Parse one value or `BadRow`, and return it with its end. That is None if more text may complete it."""
        try:
            value, end = self._decode(text, at)
            if not (_may_be_deep(text[at:end]) and _deeper(value, MAX_DEPTH)):
                return value, end
            reason = f"it nests more than {MAX_DEPTH} deep"
        except json.JSONDecodeError as error:
            if not last and text.find("\n", error.pos) < 0:
                return None, None
            line = self._line + text.count("\n", at, error.pos)
            near = short_repr(text[error.pos : error.pos + 20])
            reason = f"{error.msg.removesuffix(' at').lower()} at line {line}, near {near}"
        except RecursionError:
            reason = f"it nests more than {MAX_DEPTH} deep"
        except ValueError:
            reason = "a number has too many digits"
        end = text.find("\n", at)
        if end < 0 and not last:
            return None, None
        end = len(text) if end < 0 else end
        reason = f"{short_repr(text[at:end])} cannot be read as JSON: {reason}"
        return BadRow(0, reason, skippable=not self._in_array), end

    def _unwrapped(self, value: object) -> list[object]:
        """Find the records in a document such as {"count": 2, "items": [...]}, or else return the value itself."""
        if self._count or self._in_array or not isinstance(value, dict):
            return [value]
        lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if len(lists) != 1 or all(_has(value, name) for name in self._wanted):
            return [value]
        self._numbered = True
        return lists[0]

    def _respell(self, records: list[Record], texts: list[str]) -> None:
        """Give each named field the query's spelling. Exact spellings win, as in a header."""
        fields = dict.fromkeys(chain.from_iterable(records))
        if len(fields.keys() | self._spellings) > MAX_COLUMNS:
            raise LimitError(f"the records have more than {MAX_COLUMNS} different fields, the limit")
        by_fold = {folded(name): name for name in self._wanted}
        for name in fields:
            if name not in self._spellings:
                spelling = name if name in self._wanted else by_fold.get(folded(name), name)
                clash = spelling != name and any(name in record and spelling in record for record in records)
                self._spellings[name] = name if clash else spelling
        changed = {name for name in fields if self._spellings[name] != name}
        for at, record in enumerate(records) if changed else ():
            if not changed.isdisjoint(record):
                records[at] = {self._spellings[name]: value for name, value in record.items()}
                texts[at] = json.dumps(records[at])
                if len(records[at]) < len(record):
                    names = short_repr(list(record))
                    raise InputError(f"two of the fields {names} differ only in letter case; rename one")

    def _block(
        self, records: list[Record], texts: list[str], locations: list[int], bad_rows: list[BadRow]
    ) -> CellBlock:
        layout = RowLayout("json", tuple(dict.fromkeys(self._spellings.values())))
        columns = {name: _column(records, name) for name in self._converted}
        return replace(
            _block_of(layout, columns, np.array(locations, dtype=np.int64)),
            carried=lambda: {RECORD: to_objects(texts)},
            unit="record" if self._numbered else "line",
            bad_rows=bad_rows,
            paths=frozenset(name for name in self._wanted if "." in name and any(_has(each, name) for each in records)),
        )


def _has(record: Record, name: str) -> bool:
    return follow(name, record, record) is not record or folded(name) in map(folded, record)


def _column(records: list[Record], name: str) -> list[Any]:
    """A field of each record, or where it has none of that name, what lies at that path."""
    if "." not in name:
        return [record.get(name) for record in records]
    return [record[name] if name in record else follow(name, record) for record in records]


def _block_of(layout: RowLayout, columns: dict[str, list[Any]], locations: Values) -> CellBlock:
    types = {name: set(map(type, values)) for name, values in columns.items()}
    numbers = {}
    for name in (name for name in columns if types[name] <= {int, float, NoneType}):
        with suppress(OverflowError):
            numbers[name] = np.array(columns[name], np.float64)
    listed = [name for name in columns if list in types[name]]
    return CellBlock(
        layout,
        cache(lambda name, trim: TextCells(columns[name] if types[name] == {str} else map(_cell, columns[name]), trim)),
        locations,
        dict,
        typed=frozenset(name for name in columns if str not in types[name]),
        numbers=exact_numbers(numbers),
        lists={name: cache(partial(_elements, layout, name, columns[name], locations)) for name in listed},
        given=lambda name: to_objects(columns[name]) if types[name] & {int, float, bool} else None,
    )


def _elements(layout: RowLayout, name: str, cells: list[Any], locations: Values) -> ListElements:
    lists = [cell if type(cell) is list else [cell] for cell in cells]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    block = _block_of(layout, {name: list(chain.from_iterable(lists))}, locations.repeat(counts))
    return ListElements(block, counts, np.array([type(cell) is list for cell in cells]))


def _may_be_deep(text: str) -> bool:
    return len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH


def _deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(item, depth - 1) for item in items)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if type(value) in (int, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else json.dumps(value, ensure_ascii=False)
