"""Turns the engine's tables into the rows to write: the input's columns in their order, between the output's own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

import numpy as np

from thsub_engine import BoundedSum, Delta, Table
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine._core.output.delta import row_codes
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.reading.blocks import RowLayout, Values, follow, locate, to_objects
from thsub_engine.cli.reading.settings import FieldKind, InputField
from thsub_engine.cli.writing.values import Rows, iso_dates, plain_numbers
from thsub_engine.oneshot import distances_of
from thsub_engine.queries.groups import GroupBy

ROWS_AT_ONCE = 10_000  # bounds the Python objects made for writing
NO_ROWS: Final = Table.from_rows([])
DATES: Final = (FieldKind.DATE, FieldKind.INSTANT)


class ResultRows:
    """Makes rows to write, in parts of bounded size. A table with no rows gives one empty part, for the header."""

    def __init__(self, job: QueryJob, chosen: Sequence[str], shows_reasons: bool) -> None:
        self.layout: RowLayout | None = None  # the run keeps this and the next two up to date
        self.zoned: dict[str, bool] = {}  # for each field of dates, whether they have zones
        self.is_text: dict[str, bool] = {}  # for each ranked or ordered field
        self._job = job
        self._chosen = chosen
        self._shows_reasons = shows_reasons
        self._fields = {field.name: field for field in job.fields}
        self._sums = {name for name, query in job.queries.items() if isinstance(query, BoundedSum)}
        # What the queries' rows are: the groups of a `GroupBy`, or for None the input's.
        self._sources = list(dict.fromkeys(query.over for name, query in job.queries.items() if name not in self._sums))
        self._score = ["_score"] * any(query.is_scored for query in job.queries.values())
        self._rank = ["_layer"] if job.layers else ["_rank"] * any(query.is_ranked for query in job.queries.values())
        self._converted = [field for field in job.fields if field.name == field.column and field.kind.is_converted]

    @property
    def computed(self) -> list[str]:
        """The names of the aggregates and distances."""
        return [*(name for over in self._sources if over for name in over.aggregates), *self._job.distances]

    def changes(self, table: Table, deltas: Iterable[Delta] = ()) -> Iterator[Rows]:
        """Make the rows of a table of changes. `deltas` are the same changes, which have their reasons."""
        reasons = [reason for delta in deltas for reason in self._reasons(delta)] if self._shows_reasons else []
        for start, part in _parts(table, ROWS_AT_ONCE):
            queries = _cells(part, "_query")
            own: Rows = {"_query": queries, "_end": self.ends(_array(part, "_end")), "_op": _cells(part, "_op")}
            if self._shows_reasons:
                own["_reason"] = reasons[start : start + len(part)] or [None] * len(part)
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
        return self._written(ends, time) if time else plain_numbers(ends)

    def _reasons(self, delta: Delta) -> list[str | None]:
        """Why each removed row left, or None if its key stays; and then None for each added row."""
        if delta.query in self._sums or not len(delta.removed):
            return [None] * (len(delta.removed) + len(delta.added))
        removed, left = row_codes([delta.removed, delta.left], delta.key or ("_seq",))
        return [*map(dict(zip(left, delta.reasons, strict=True)).get, removed), *[None] * len(delta.added)]

    def _rows(self, table: Table, queries: Sequence[str], first: list[str]) -> Rows:
        rows: Rows = {name: plain_numbers(_array(table, name)) for name in first}
        if self._sources:
            columns = self._columns_by_source(table, queries)
            rows |= self._choose(columns, len(table)) if self._chosen and columns else columns
        if self._sums:
            totals, others = plain_numbers(_array(table, "value")), rows.get("value") or [None] * len(table)
            picks = zip(queries, totals, others, strict=True)
            rows["value"] = [total if query in self._sums else other for query, total, other in picks]
        if None in self._sources:
            rows["_seq"] = plain_numbers(_array(table, "_seq"))
            if len(self._sources) > 1:  # a group has none
                rows["_seq"] = [None if seq == -1 else seq for seq in rows["_seq"]]
        return rows

    def _columns_by_source(self, table: Table, queries: Sequence[str]) -> Rows:
        """The columns of all the sources. A row has None in those of the others."""
        if len(self._sources) == 1:
            return self._columns(table, self._sources[0])
        by_query: dict[str, list[int]] = defaultdict(list)
        positions: dict[GroupBy | None, list[int]] = defaultdict(list)
        for at, query in enumerate(queries):
            by_query[query].append(at)
        for query, own in by_query.items():
            positions[self._job.queries[query].over] += own
        columns: dict[str, Values] = defaultdict(lambda: np.full(len(table), None))
        for source in self._sources:
            for name, values in self._columns(table.take(positions[source]), source).items():
                columns[name][positions[source]] = to_objects(values)
        return {name: values.tolist() for name, values in columns.items()}

    def _columns(self, table: Table, source: GroupBy | None) -> Rows:
        rows = self._input_columns(table) if source is None else self._group_columns(table, source)
        known = self._fields.keys() if source is None else set(source.columns)
        distances = {name: each for name, each in self._job.distances.items() if rows and known >= set(each.columns)}
        for name in rows.keys() & {*distances, *["_layer"] * self._job.layers, *["_reason"] * self._shows_reasons}:
            problem = "the name of a --distance" if name in distances else "one of the output's own names"
            raise InputError(f"the column {short_repr(name)} has {problem}; rename it")
        return rows | {name: plain_numbers(distances_of(table, distance)) for name, distance in distances.items()}

    def _input_columns(self, table: Table) -> Rows:
        if self.layout is None:
            return {}
        rows: Rows = dict.fromkeys(self.layout.names, ()) | self.layout.unpack(lambda name: _cells(table, name))
        for field in (field for field in self._converted if not self.is_text.get(field.name)):
            values = _array(table, field.name)
            if values.dtype == object and list in map(type, values):  # lists are written as they came
                pairs = zip(values, _at_path(rows, field.name, len(table)), self._written(values, field), strict=True)
                rows[field.name] = [given if type(value) is list else written for value, given, written in pairs]
            else:
                rows[field.name] = self._written(values, field)
        return rows

    def _group_columns(self, table: Table, over: GroupBy) -> Rows:
        rows: Rows = {
            self._fields[name].column: self._written(_array(table, name), self._fields[name]) for name in over.by
        }
        for name, aggregate in over.aggregates.items():
            if aggregate.column and aggregate.type_name in ("min", "max"):
                rows[name] = self._written(_array(table, name), self._fields[aggregate.column])
            else:
                rows[name] = plain_numbers(_array(table, name))
        return rows

    def _written(self, values: Values, field: InputField) -> list[Any]:
        is_date = field.kind in DATES or field.name in self.zoned
        return iso_dates(values, bool(self.zoned.get(field.name))) if is_date else plain_numbers(values)

    def _choose(self, rows: Rows, count: int) -> Rows:
        names, chosen = list(rows), {}
        may_come = None in self._sources and (self.layout is None or self.layout.format == "json")
        for name in self._chosen:
            at = locate(name, names)
            is_path = self.layout and self.layout.format != "csv" and name.partition(".")[0] in names
            if at is None and not (may_come or is_path):
                raise InputError(f"--columns: there is no column {short_repr(name)}{did_you_mean(name, names)}")
            chosen[name] = _at_path(rows, name if at is None else names[at], count)
        return chosen


def _at_path(rows: Rows, name: str, count: int) -> Sequence[Any]:
    """A column of the rows, or else what lies at that path in one."""
    first, _, rest = name.partition(".")
    if name in rows or first not in rows:
        return rows.get(name, [None] * count)
    return [follow(rest, value) for value in rows[first]]


def _parts(table: Table, size: int) -> Iterator[tuple[int, Table]]:
    for start in range(0, len(table) or 1, size):
        yield start, table if len(table) <= size else table.take(np.arange(start, min(start + size, len(table))))


def _array(table: Table, name: str) -> Values:
    return table[name] if name in table.columns else np.full(len(table), None)


def _cells(table: Table, name: str) -> list[Any]:
    return table.tolist(name) if name in table.columns else [None] * len(table)
