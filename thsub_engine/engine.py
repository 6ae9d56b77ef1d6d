"""`Engine`: the facade over the compiled pipeline."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from threading import Lock
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from thsub_engine import ingest
from thsub_engine._core import answers
from thsub_engine._core.errors import (
    CheckpointError,
    LimitError,
    QueryError,
    ThsubError,
    UnknownQueryError,
    did_you_mean,
    short_repr,
)
from thsub_engine._core.limits import DEFAULT_MAX_ROWS, MAX_QUERIES, MAX_ROWS
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.store.store import OUTPUT_NAMES
from thsub_engine._core.table.records import as_dict
from thsub_engine._core.table.table import Table
from thsub_engine._core.window.clock import Clock
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.schema_checker import SchemaChecker, fault
from thsub_engine.queries.kinds import BoundedSum, Names, Query, column_names
from thsub_engine.windows import CountWindow, TimeWindow, Window

if TYPE_CHECKING:
    from thsub_engine.checkpoint.snapshot import Snapshot

NO_ROWS = Table()


@dataclass(frozen=True)
class Stats:
    pushed: int
    """Rows pushed, late ones too."""
    held: int
    """Rows in the last closed window, or waiting for one to close."""
    late: int
    skipped: int
    """Rows that some query left out, for a missing value or a score of NaN."""
    dominance_tests: int


class Engine:
    """Takes rows, and reports how each window changes the answers to its standing queries.

    `key` names the column or columns of which a window holds one row for each value. `columns` declares the
    stream's columns, in order; others are dropped. A call that raises has changed nothing. Several threads may
    call one engine.
    """

    def __init__(
        self, window: Window = None, *, key: Names = None, columns: Names = None, max_rows: int = DEFAULT_MAX_ROWS
    ) -> None:
        if window is not None and not isinstance(window, CountWindow | TimeWindow):
            raise QueryError(f"window={short_repr(window)}; give a CountWindow, a TimeWindow or None")
        self._window = window
        self._key = column_names(key, "key")
        self._key_is_listed = not isinstance(key, str)
        self._columns = None if columns is None else _declared(columns)
        self._max_rows = _checked_max_rows(max_rows)
        for name in (*self._key, *([window.on] if isinstance(window, TimeWindow) else [])):
            if self._columns is not None and name not in self._columns:
                raise QueryError(f"column {short_repr(name)} is not in columns={did_you_mean(name, self._columns)}")
        # With a window or a key, a batch may be larger than what is left of it.
        self._largest_batch = max(self._max_rows, DEFAULT_MAX_ROWS) if window or self._key else self._max_rows
        self._pipeline = Pipeline(window.clock() if window else Clock(), self._key, self._columns, self._max_rows)
        self._planner = Planner(self._pipeline)
        self._schema_checker = self._pipeline.review = SchemaChecker(self._planner.queries)
        self._meta: Any = None
        self._saving = Lock()

    @property
    def window(self) -> Window:
        return self._window

    @property
    def key(self) -> tuple[str, ...]:
        """The key's columns; empty without a key."""
        return self._key

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The declared columns, if any."""
        return self._columns

    @property
    def max_rows(self) -> int:
        return self._max_rows

    @property
    def queries(self) -> Mapping[str, Query]:
        """The registered queries, in order of subscription."""
        return MappingProxyType(self._planner.queries)

    @property
    def finished(self) -> bool:
        """Whether `finish` has been called."""
        return self._pipeline.finished

    @property
    def meta(self) -> Any:
        """The `meta` of the checkpoint last loaded or saved."""
        return self._meta

    @property
    def closed_window(self) -> tuple[Any, Any] | None:
        """The start and end of the last closed window."""
        with self._pipeline:
            return self._pipeline.clock.closed_window

    def push(self, rows: Any, *, delete: Iterable[Any] | None = None) -> Changes:
        """Take a batch of rows, after deleting the keys in `delete`.

        `rows` is an iterable of mappings, dataclasses or named tuples; a mapping of columns; a structured array; a
        pandas, polars or Arrow table; or, with `columns=`, plain tuples or a 2-D array.
        """
        batch = ingest.read(rows, self._columns, True, self._largest_batch)
        return self._pipeline.push(batch, None if delete is None else self._keys(delete))

    def push_one(self, row: Any) -> Changes:
        """Take one row."""
        return self._pipeline.push_dict(row if type(row) is dict else as_dict(row, 0, self._columns))

    def check(self, rows: Any) -> None:
        """Raise what `push(rows)` would, and change nothing."""
        self._pipeline.push(ingest.read(rows, self._columns, True, self._largest_batch), None, True)

    def delete(self, keys: Iterable[Any]) -> Changes:
        """Remove every held row with one of these keys. Unknown keys are ignored; a composite key is a tuple."""
        return self._pipeline.push(NO_ROWS, self._keys(keys))

    def advance(self, time: Any) -> Changes:
        """Say that no row before `time` will come: close each time window that ends at or before it."""
        return self._pipeline.advance(time)

    def finish(self) -> Changes:
        """End the input: close windows up to the first that covers the last row. Later pushes raise."""
        return self._pipeline.finish()

    def subscribe(self, name: str, query: Query) -> Changes:
        """Register a query, and return its answer over the last closed window.

        A name in use keeps its place in the order, gets the new query, and the difference is returned.
        """
        _check_name(name)
        return self.subscribe_many({name: query})

    def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        """`subscribe` for each name and query, all or none."""
        if not isinstance(queries, Mapping):
            raise QueryError(f"{short_repr(queries)} is not a mapping of names to queries")
        _check_query_count(len(queries))
        queries = dict(queries)
        with self._pipeline:
            _check_query_count(len(self._planner.queries) + sum(name not in self._planner.queries for name in queries))
            for name, query in queries.items():
                self._check_query(name, query)
                self._check_fit(name, query)
            changes = self._planner.subscribe(queries)
            self._schema_checker.warned.difference_update(queries)
            return changes

    def unsubscribe(self, name: str) -> None:
        """Drop a query."""
        with self._pipeline:
            self._query(name)
            self._planner.unsubscribe(name)
            self._schema_checker.warned.discard(name)

    def result(self, name: str) -> Table:
        """A query's current answer."""
        with self._pipeline:
            query = self._query(name)
            if name in self._schema_checker.warned:  # no other can be at fault
                self._check_fit(name, query)
            return self._planner.result(name)

    def rows(self) -> Table:
        """The rows of the last closed window."""
        with self._pipeline:
            return answers.rows(self._pipeline)

    def stats(self) -> Stats:
        with self._pipeline:
            return Stats(*self._pipeline.counts())

    def save(self, path: str | PathLike[str], meta: Any = None) -> None:
        """Write a checkpoint, atomically. `meta` is the caller's own JSON, such as a queue offset."""
        from thsub_engine import checkpoint

        # One save at a time, so that an older state never lands on a newer one. Pushes wait only for the copy.
        with self._saving:
            checkpoint.write(path, self._snapshot(meta))
            self._meta = meta

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """An engine that goes on as the saved one would have."""
        from thsub_engine import checkpoint

        saved = checkpoint.read(path)
        try:
            return cls._from_snapshot(saved)
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, ThsubError) as error:
            raise CheckpointError(
                f"{short_repr(str(path))} is damaged: its parts do not fit together ({error})"
            ) from error

    def _snapshot(self, meta: Any) -> "Snapshot":
        from thsub_engine._core.snapshot import take
        from thsub_engine.checkpoint.snapshot import Snapshot

        key = (list(self._key) or None) if self._key_is_listed else self._key[0]
        with self._pipeline:
            queries, announced = dict(self._planner.queries), self._planner.announced()
            rows, places, flags, facts = take(self._pipeline)
            undelivered = self._pipeline.undelivered()
        settings = self._window, key, self._columns, self._max_rows
        return Snapshot(*settings, queries, announced, rows, places, flags, facts, undelivered, meta)

    @classmethod
    def _from_snapshot(cls, saved: "Snapshot") -> Self:
        from thsub_engine._core.snapshot import restore, restore_counts

        engine = cls(saved.window, key=saved.key, columns=saved.columns, max_rows=saved.max_rows)
        restore(engine._pipeline, saved.rows, saved.places, saved.flags, saved.facts)
        for name, query in saved.queries.items():
            engine._check_query(name, query)
        engine._planner.restore(saved.queries, saved.announced)
        restore_counts(engine._pipeline, saved.facts)
        if engine._pipeline.counts()[0]:
            engine._schema_checker.newly_at_fault(engine._pipeline.store.families)
        engine._pipeline.overdue = saved.undelivered or None
        engine._meta = saved.meta
        return engine

    def __repr__(self) -> str:
        key = f", key={list(self._key)}" if self._key else ""
        count = len(self._planner.queries)
        return f"<Engine({self._window!r}{key}) with {count:,} {'query' if count == 1 else 'queries'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be pickled or copied; use save() and Engine.load()")

    def _keys(self, keys: Iterable[Any]) -> list[Any]:
        return ingest.read_keys(keys, self._key, self._key_is_listed)

    def _query(self, name: str) -> Query:
        _check_name(name)
        if name not in self._planner.queries:
            raise UnknownQueryError(f"no query is named {short_repr(name)}{did_you_mean(name, self._planner.queries)}")
        return self._planner.queries[name]

    def _check_query(self, name: str, query: Query) -> None:
        _check_name(name)
        if not isinstance(query, Query):
            raise QueryError(
                f"query {short_repr(name)} is {short_repr(query)}; give a Skyline, a TopK or another query"
            )
        if isinstance(query, BoundedSum) and query.weights is not None:
            if not self._key:
                raise QueryError(f"query {short_repr(name)} weighs keys, so the engine needs key=")
            for key in query.weights if len(self._key) > 1 else ():
                if not isinstance(key, tuple) or len(key) != len(self._key):
                    raise QueryError(
                        f"query {short_repr(name)} weighs {short_repr(key)}; give tuples like {short_repr(self._key)}"
                    )

    def _check_fit(self, name: str, query: Query) -> None:
        known = self._columns is not None or self._pipeline.counts()[0] > 0
        if problem := fault(name, query, self._pipeline.store.families, known):
            raise QueryError(problem)

    def _check(self) -> None:
        """Assert every structure's invariants. For tests."""
        from thsub_engine._core import invariants

        with self._pipeline:
            invariants.check(self._pipeline)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise QueryError(f"a query's name must be text, not {short_repr(name)}")


def _check_query_count(count: int) -> None:
    if count > MAX_QUERIES:
        raise LimitError(f"that would make {count:,} queries, and an engine holds at most {MAX_QUERIES:,}")


def _declared(columns: Names) -> tuple[str, ...]:
    listed = columns if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    names = column_names(listed, "columns")
    if not names or (isinstance(listed, list) and len(listed) > len(names)):
        raise QueryError(f"columns={short_repr(listed)}; name each of the stream's columns once")
    if reserved := OUTPUT_NAMES.intersection(names):
        raise QueryError(f"columns: {min(reserved)!r} is a name that the output uses; choose another")
    return names


def _checked_max_rows(max_rows: object) -> int:
    if not isinstance(max_rows, Integral) or isinstance(max_rows, bool) or int(max_rows) < 1:
        raise QueryError(f"max_rows={short_repr(max_rows)}; give a whole number that is 1 or more")
    if int(max_rows) > MAX_ROWS:
        raise LimitError(f"max_rows={short_repr(max_rows)}, and an engine can hold at most {MAX_ROWS:,} rows")
    return int(max_rows)
