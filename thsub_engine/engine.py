"""`Engine`: checks a caller's arguments, and passes rows to the compiled pipeline and queries to the planner."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from thsub_engine import ingest
from thsub_engine._core import answers
from thsub_engine._core.errors import CheckpointError, QueryError, ThsubError, short_repr
from thsub_engine._core.limits import DEFAULT_MAX_ROWS, MAX_ROWS
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.output.group_changes import without_seq
from thsub_engine._core.pipeline.one_row_calls import OneRowCalls
from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.shrinking import shrink
from thsub_engine._core.table.table import Table
from thsub_engine._core.util.lock import EngineLock
from thsub_engine.facade import (
    EngineSettings,
    check_query_count,
    checked_group,
    checked_name,
    checked_position,
    checked_queries,
    registered_query,
)
from thsub_engine.ingest.skipping import Rejected, read_good_rows
from thsub_engine.planning.planner import Planner
from thsub_engine.planning.schema_checker import SchemaChecker, check_fit
from thsub_engine.queries.kinds import Names, Query
from thsub_engine.windows import Window

if TYPE_CHECKING:
    from thsub_engine.checkpoint.manifest import Snapshot
    from thsub_engine.durable import DurableEngine
    from thsub_engine.planning.inspection import MemoryMeter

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
    stale: int = 0
    """Rows that changed nothing, because their key had had a later version."""
    rejected: int = 0
    """Bad rows that `on_error="skip"` left out. They are not among those pushed."""
    queries: int = 0
    operators: int = field(default=0, compare=False)
    """The structures that keep answers. Many queries may share one."""
    bytes: int = field(default=0, compare=False)
    """An estimate of the memory of the rows, the indexes and the operators."""


class Engine(OneRowCalls):
    """Takes rows, and reports how each window changes the answers to its standing queries.

    `key` names the column or columns of which a window holds one row for each value. `columns` declares the
    stream's columns, in order; others are dropped. A call that raises has changed nothing. Several threads may
    call one engine.

    Without a window, three more columns can be named for a change feed: a row whose `version` is older than its key's
    changes nothing, one that is true in `deleted` deletes its key, and `advance` removes a row at its `expires` time.
    With `on_error="skip"`, a batch's good rows are taken, and the others are listed in `changes.rejected`.
    """

    def __init__(
        self,
        window: Window = None,
        *,
        key: Names = None,
        columns: Names = None,
        max_rows: int = DEFAULT_MAX_ROWS,
        version: str | None = None,
        deleted: str | None = None,
        expires: str | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._settings = settings = EngineSettings.checked(
            window, key, columns, max_rows, version=version, deleted=deleted, expires=expires, on_error=on_error
        )
        super().__init__(settings.new_pipeline(), settings.columns)
        # A window, a key or an expiry time drops rows, so there a batch may be larger than `max_rows`.
        self._largest_batch = max(settings.max_rows, DEFAULT_MAX_ROWS if window or settings.key or expires else 0)
        self._planner = Planner(self._pipeline, window=window)
        self._pipeline.shrink = partial(shrink, weakref.proxy(self._planner), settings.new_pipeline)
        self._schema_checker = self._pipeline.review = SchemaChecker(self._planner.queries)
        self._meter: MemoryMeter | None = None
        self._meta: Any = None
        self._pushed_meta: Any = None  # the last that came with rows
        self._saving, self._meta_lock = EngineLock(), EngineLock()

    @staticmethod
    def open(
        folder: str | PathLike[str], window: Window = None, *, sync: bool = True, **settings: Any
    ) -> "DurableEngine":
        """Make an engine in a folder, or reopen the one that is there. Every call that returns survives a crash.

        With `sync` it survives a power cut too. The settings are `Engine`'s and `keep_changes`. They must be the stored
        ones, unless there are none at all. Close the engine, or use it in a `with` statement.
        """
        from thsub_engine.durable import DurableEngine

        return DurableEngine(folder, window, sync, settings)

    @property
    def window(self) -> Window:
        return self._settings.window

    @property
    def key(self) -> tuple[str, ...]:
        """The key's columns; empty without a key."""
        return self._settings.key

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The declared columns, if any."""
        return self._columns

    @property
    def max_rows(self) -> int:
        return self._settings.max_rows

    @property
    def version(self) -> str | None:
        """The column of versions, if any. `deleted` and `expires` are alike."""
        return self._settings.version

    @property
    def deleted(self) -> str | None:
        return self._settings.deleted

    @property
    def expires(self) -> str | None:
        return self._settings.expires

    @property
    def on_error(self) -> str:
        return self._settings.on_error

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
        """The `meta` that was last pushed, saved or loaded."""
        return self._meta

    @property
    def closed_window(self) -> tuple[Any, Any] | None:
        """The start and end of the last closed window."""
        with self._pipeline:
            return self._pipeline.clock.closed_window

    @property
    def _expiry_kind(self) -> str | None:
        return feed.expiry_kind if (feed := self._pipeline.change_feed) else None

    def push(self, rows: Any, *, delete: Iterable[Any] | None = None, meta: Any = None) -> Changes:
        """Take a batch of rows, after deleting the keys in `delete`. Set `meta` with them, unless it is None.

        `rows` is an iterable of mappings, dataclasses or named tuples; a mapping of columns; a structured array; a
        pandas, polars or Arrow table; or, with `columns=`, plain tuples or a 2-D array.
        """
        batch, rejected = self._read(rows)
        keys = None if delete is None else self._settings.read_keys(delete)
        if meta is None:
            return self._pipeline.push(batch, keys, False, rejected)
        with self._setting_meta(meta):
            return self._pipeline.push(batch, keys, False, rejected)

    def update(self, rows: Any, add: str | Iterable[str] = (), *, meta: Any = None) -> Changes:
        """Push each row merged into the one held for its key, if any. It needs `key=`, and no window.

        A field that a row lacks keeps its value, and a None overwrites. The fields that `add` names are added to those
        held, with missing as 0. Rows apply in order, so a key may come many times.
        """
        batch, rejected = self._read(rows)
        batch = batch.filled() if isinstance(rows, Table) else batch
        if meta is None:
            return self._pipeline.update(batch, add, rejected)
        with self._setting_meta(meta):
            return self._pipeline.update(batch, add, rejected)

    def check(self, rows: Any) -> None:
        """Raise what `push(rows)` would, and change nothing."""
        self._pipeline.push(self._read(rows)[0], None, True)

    def delete(self, keys: Iterable[Any]) -> Changes:
        """Remove every held row with one of these keys. Unknown keys are ignored; a composite key is a tuple."""
        return self._pipeline.push(NO_ROWS, self._settings.read_keys(keys))

    def advance(self, time: Any) -> Changes:
        """Say that no row before `time` will come: close each time window that ends at or before it.

        With `expires=`, remove the rows whose value there is at most `time`.
        """
        return self._pipeline.advance(time)

    def forget(self, before: Any) -> None:
        """Drop the versions that deleted and expired keys have kept, if they are less than `before`."""
        self._pipeline.forget(before)

    def finish(self) -> Changes:
        """End the input: close windows up to the first that covers the last row. Later pushes raise."""
        return self._pipeline.finish()

    def subscribe(self, name: str, query: Query) -> Changes:
        """Register a query, and return its answer over the last closed window.

        A name in use gets the new query and keeps its position in the order; the difference is returned.
        """
        return self.subscribe_many({checked_name(name): query})

    def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        """Subscribe each name and query, all or none."""
        queries = checked_queries(queries, self._settings.key)
        with self._pipeline:
            check_query_count(len(self._planner.queries) + sum(name not in self._planner.queries for name in queries))
            for name, query in queries.items():
                self._check_fit(name, query)
            changes = self._planner.subscribe(queries)
            self._schema_checker.warned.difference_update(queries)
            return changes

    def unsubscribe(self, name: str) -> None:
        """Drop a query."""
        with self._pipeline:
            registered_query(name, self._planner.queries)
            self._planner.unsubscribe(name)
            self._schema_checker.warned.discard(name)

    def result(self, name: str) -> Table:
        """Return a query's current answer."""
        with self._pipeline:
            self._check_readable(name)
            return self._planner.result(name)

    def rank(self, name: str, key: Any) -> int | None:
        """Return the `_rank` of a key's row in its group of a `Leaderboard`, or None if the row takes no part."""
        with self._pipeline:
            standings, pipeline = self._standings(name, "rank", by_key=True)
            return standings.rank(pipeline, self._read_key(name, key))

    def page(self, name: str, start: int | None, stop: int | None, group: Any = None) -> Table:
        """Return the rows of a `Leaderboard` at these positions, counted as in a slice, with `_rank`.

        With `per`, `group` is the group's value, or a tuple of its values.
        """
        with self._pipeline:
            standings, pipeline = self._standings(name, "page")
            group = checked_group(group, self._planner.queries[name].per)
            return self._shown(
                standings.page(pipeline, checked_position(start), checked_position(stop), group), pipeline
            )

    def around(self, name: str, key: Any, n: int = 2) -> Table:
        """Return a key's row in a `Leaderboard` with up to `n` rows on each side, or no rows if it takes no part."""
        if checked_position(n) is None or n < 0:
            raise QueryError(f"around: n={short_repr(n)}; give a whole number that is 0 or more")
        with self._pipeline:
            standings, pipeline = self._standings(name, "around", by_key=True)
            return self._shown(standings.around(pipeline, self._read_key(name, key), min(n, MAX_ROWS)), pipeline)

    def rows(self) -> Table:
        """Return the rows of the last closed window."""
        with self._pipeline:
            return answers.rows(self._pipeline)

    def get(self, key: Any) -> dict[str, Any] | None:
        """Return this key's row in `rows()`, or None. A composite key is a tuple."""
        key = self._settings.read_key(key)
        with self._pipeline:
            return answers.row_of(self._pipeline, key)

    def stats(self) -> Stats:
        """Count the rows, the queries and the memory."""
        with self._pipeline:
            if self._meter is None:
                from thsub_engine.planning import inspection

                self._meter = inspection.MemoryMeter(self._planner)
            feed = self._pipeline.change_feed
            rows = *self._pipeline.counts(), feed.stale if feed else 0, self._pipeline.rejected
            return Stats(*rows, len(self._planner.queries), *self._meter.read())

    def explain(self, name: str) -> str:
        """Describe how a query is answered: its indexed and tested conditions, its operator, its rows and its bytes."""
        from thsub_engine.planning.inspection import explain

        with self._pipeline:
            registered_query(name, self._planner.queries)
            return explain(self._planner, name)

    def save(self, path: str | PathLike[str], meta: Any = None) -> None:
        """Write a checkpoint, atomically. `meta` is the caller's own JSON; by default, the last that came with rows."""
        from thsub_engine import checkpoint

        # One save at a time, so that an older state never lands on a newer one. Pushes wait only for the copy.
        with self._saving:
            with self._meta_lock:
                pushed = self._pushed_meta
                snapshot = self._snapshot(pushed if meta is None else meta)
            checkpoint.write(path, snapshot)
            if self._pushed_meta is pushed:
                self._meta = snapshot.meta

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a checkpoint, and return an engine that goes on as the saved one would have."""
        from thsub_engine import checkpoint

        saved = checkpoint.read(path)
        try:
            return cls._from_snapshot(saved)
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, ThsubError) as error:
            raise CheckpointError(
                f"{short_repr(str(path))} is damaged: its parts do not fit together ({error})"
            ) from error

    def _read(self, rows: Any) -> tuple[Table, Rejected | None]:
        if self._settings.on_error == "skip":
            return read_good_rows(rows, self._columns, self._largest_batch)
        return ingest.read(rows, self._columns, True, self._largest_batch), None

    @contextmanager
    def _setting_meta(self, meta: Any) -> Iterator[None]:
        """Set `meta` if the block succeeds. A checkpoint has both or neither."""
        from thsub_engine.checkpoint.manifest import checked_meta

        meta = checked_meta(meta)
        with self._meta_lock:
            yield
            self._meta = self._pushed_meta = meta

    def _snapshot(self, meta: Any, with_rows: bool = True) -> "Snapshot":
        from thsub_engine._core.snapshot import take
        from thsub_engine.checkpoint.manifest import Snapshot

        key = (list(self.key) or None) if self._settings.key_is_listed else self.key[0]
        with self._pipeline:
            queries, announced = dict(self._planner.queries), self._planner.announced()
            rows, tie_breaks, flags, facts = take(self._pipeline, with_rows)
            undelivered = self._pipeline.undelivered()
            feed = self._pipeline.change_feed and self._pipeline.change_feed.state()
        settings = self.window, key, self.columns, self.max_rows
        return Snapshot(
            *settings,
            queries,
            announced,
            rows,
            tie_breaks,
            flags,
            facts,
            undelivered,
            meta,
            self._settings.options,
            feed,
        )

    @classmethod
    def _from_snapshot(cls, saved: "Snapshot") -> Self:
        from thsub_engine._core.snapshot import restore, restore_counts

        engine = cls(saved.window, key=saved.key, columns=saved.columns, max_rows=saved.max_rows, **saved.options)
        restore(engine._pipeline, saved.rows, saved.tie_breaks, saved.flags, saved.facts)
        if feed := engine._pipeline.change_feed:
            feed.restore(*saved.feed or ())
        engine._planner.restore(checked_queries(saved.queries, engine.key), saved.announced)
        restore_counts(engine._pipeline, saved.facts)
        if engine._has_had_rows():
            engine._schema_checker.newly_at_fault(engine._pipeline.store.families)
        engine._pipeline.overdue = saved.undelivered or None
        engine._meta = saved.meta
        return engine

    def __repr__(self) -> str:
        key = f", key={list(self.key)}" if self.key else ""
        count = len(self._planner.queries)
        return f"<Engine({self.window!r}{key}) with {count:,} {'query' if count == 1 else 'queries'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be pickled or copied; use save() and Engine.load()")

    def _answer_as_delta(self, name: str) -> Delta:
        with self._pipeline:
            self._check_readable(name)
            return self._planner.answer_as_delta(name, self.key)

    def _check_readable(self, name: str) -> None:
        """Raise if there is no such query, or it is at fault."""
        query = registered_query(name, self._planner.queries)
        if name in self._schema_checker.warned:  # a query that has not been warned of is not at fault
            self._check_fit(name, query)
            self._schema_checker.warned.remove(name)

    def _standings(self, name: str, call: str, by_key: bool = False) -> tuple[answers.Standings, Pipeline]:
        """Return what reads a leaderboard, and the pipeline that has its rows."""
        self._check_readable(name)
        if (standings := self._planner.standings(name)) is None:
            kind = type(self._planner.queries[name]).__name__
            raise QueryError(f"query {short_repr(name)} is a {kind}, and {call}() needs a Leaderboard; subscribe one")
        if by_key and not standings[1].key_columns:
            raise QueryError(f"{call}() finds a row by its key; make the engine with key=")
        return standings

    def _read_key(self, name: str, key: Any) -> Any:
        over = self._planner.queries[name].over
        return self._settings.read_key(key) if over is None else ingest.read_key(key, over.by, False)

    def _shown(self, rows: Table, pipeline: Pipeline) -> Table:
        return rows if pipeline is self._pipeline else without_seq(rows)

    def _check_fit(self, name: str, query: Query) -> None:
        check_fit(name, query, self._pipeline.store, self._columns is not None or self._has_had_rows())

    def _pushed_and_held(self) -> tuple[int, int]:
        """Two of `stats()`, without the cost of adding up the memory."""
        with self._pipeline:
            return self._pipeline.counts()[:2]

    def _has_had_rows(self) -> bool:
        """Whether the stream's columns are known. A row that deletes its key does not show them."""
        return self._pipeline.counts()[0] > 0 and bool(self.deleted is None or self._pipeline.store.families)

    def _check(self) -> None:
        """Assert every structure's invariants. For tests."""
        from thsub_engine._core import invariants

        with self._pipeline:
            for pipeline in self._planner.pipelines():
                invariants.check(pipeline)
