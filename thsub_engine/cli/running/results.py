"""Turns the engine's tables into the rows to write: the input's columns in their order, between the output's own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import numpy as np

from thsub_engine import BoundedSum, Table
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.reading.blocks import RowLayout, Values, locate
from thsub_engine.cli.reading.settings import FieldKind
from thsub_engine.cli.writing.values import Rows, iso_dates, plain_numbers

ROWS_AT_ONCE = 10_000  # bounds the Python objects made for writing
NO_ROWS: Final = Table.from_rows([])


class ResultRows:
    """Makes rows to write, in parts of bounded size. A table with no rows gives one empty part, for the header."""

    def __init__(self, job: QueryJob, chosen: Sequence[str]) -> None:
        self.layout: RowLayout | None = None  # the run keeps this and the next two up to date
        self.zoned: dict[str, bool] = {}  # for each field of dates, whether they have zones
        self.is_text: dict[str, bool] = {}  # for each ordered field
        self._job = job
        self._chosen = chosen
        self._sums = {name for name, query in job.queries.items() if isinstance(query, BoundedSum)}
        self._only_sums = len(self._sums) == len(job.queries)
        self._score = ["_score"] * any(query.is_scored for query in job.queries.values())
        self._rank = ["_layer"] if job.layers else ["_rank"] * any(query.is_ranked for query in job.queries.values())
        self._converted = [field for field in job.fields if field.name == field.column and field.kind.is_converted]

    def changes(self, table: Table) -> Iterator[Rows]:
        for _, part in _parts(table, ROWS_AT_ONCE):
            queries = _cells(part, "_query")
            own: Rows = {"_query": queries, "_end": self.ends(_array(part, "_end")), "_op": _cells(part, "_op")}
            yield own | self._rows(part, queries, self._score)

    def answers(self, tables: Mapping[str, Table], end: Values | None, at_once: int | None = None) -> Iterator[Rows]:
        """Make the rows of each query's answer. `end` holds their window's end, if it is to be written."""
        queries = [name for name, table in tables.items() for _ in range(len(table))]
        for start, part in _parts(Table.concat(tables.values()), at_once or ROWS_AT_ONCE):
            names = queries[start : start + len(part)]
            own: Rows = {"_query": names} if self._job.names_queries else {}
            if end is not None:
                own["_end"] = self.ends(end) * len(part)
            yield own | self._rows(part, names, self._rank + self._score)

    def ends(self, ends: Values) -> list[Any]:
        time = self._job.time
        if time and time.kind is FieldKind.DATE:
            return iso_dates(ends, bool(self.zoned.get(time.name)))
        return plain_numbers(ends)

    def _rows(self, table: Table, queries: Sequence[str], first: list[str]) -> Rows:
        rows: Rows = {name: plain_numbers(_array(table, name)) for name in first}
        if not self._only_sums:
            rows |= self._input_columns(table)
        if self._sums:
            totals, others = plain_numbers(_array(table, "value")), rows.get("value") or [None] * len(table)
            picks = zip(queries, totals, others, strict=True)
            rows["value"] = [total if query in self._sums else other for query, total, other in picks]
        if not self._only_sums:
            rows["_seq"] = plain_numbers(_array(table, "_seq"))
        return rows

    def _input_columns(self, table: Table) -> Rows:
        if self.layout is None:
            return {}
        rows: Rows = dict.fromkeys(self.layout.names, ()) | self.layout.unpack(lambda name: _cells(table, name))
        if self._job.layers and "_layer" in rows:
            raise InputError("the column '_layer' has one of the output's own names; rename it")
        for field in (field for field in self._converted if not self.is_text.get(field.name)):
            values = _array(table, field.name)
            is_date = field.kind is FieldKind.DATE or field.name in self.zoned
            rows[field.name] = iso_dates(values, bool(self.zoned.get(field.name))) if is_date else plain_numbers(values)
        return self._choose(rows, len(table)) if self._chosen else rows

    def _choose(self, rows: Rows, count: int) -> Rows:
        names, chosen = list(rows), {}
        for name in self._chosen:
            at = locate(name, names)
            if at is None and self.layout and self.layout.format != "json":
                raise InputError(f"--columns: there is no column {short_repr(name)}{did_you_mean(name, names)}")
            chosen[name] = [None] * count if at is None else rows[names[at]]
        return chosen


def _parts(table: Table, size: int) -> Iterator[tuple[int, Table]]:
    for start in range(0, len(table) or 1, size):
        yield start, table if len(table) <= size else table.take(np.arange(start, min(start + size, len(table))))


def _array(table: Table, name: str) -> Values:
    return table[name] if name in table.columns else np.full(len(table), None)


def _cells(table: Table, name: str) -> list[Any]:
    return table.tolist(name) if name in table.columns else [None] * len(table)
