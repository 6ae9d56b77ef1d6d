"""`DurableEngine`: what `Engine.open` returns. It logs each call that changes an ordinary engine inside it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from operator import attrgetter
from os import PathLike
from threading import local
from typing import Any, Final, NoReturn, Self, TypeVar

import numpy as np

from thsub_engine import checkpoint, ingest
from thsub_engine._core.errors import CheckpointError, InputError, QueryError, did_you_mean, short_repr
from thsub_engine._core.journal.encoder import plain_row
from thsub_engine._core.journal.log_writer import CommitGroup
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.rejection import GoodRows, find_bad_rows
from thsub_engine._core.table.table import Table
from thsub_engine._core.util.lock import EngineLock
from thsub_engine.checkpoint.deltas import encode_rejected
from thsub_engine.checkpoint.manifest import Snapshot, checked_meta
from thsub_engine.durable.compaction import queries_as_text
from thsub_engine.durable.folder import Folder
from thsub_engine.durable.journal import FolderJournal, create
from thsub_engine.durable.records import encode
from thsub_engine.durable.recovery import Saved
from thsub_engine.engine import NO_ROWS, Engine
from thsub_engine.facade import OPTIONS, EngineSettings, checked_name, checked_position, checked_queries
from thsub_engine.ingest.skipping import Rejected, read_good_rows
from thsub_engine.queries.kinds import Query
from thsub_engine.windows import Window

# The methods that change nothing. They go to the inner engine as they are, and so do all properties.
READS: Final = ("result", "rank", "page", "around", "rows", "get", "stats", "explain", "_answer_as_delta", "_check")
PUSH: Final = attrgetter("_pipeline.push")
UPDATE: Final = attrgetter("_pipeline.update")
PUSH_ONE: Final = attrgetter("push_one")
UPDATE_ONE: Final = attrgetter("update_one")

T = TypeVar("T")


class _ThreadState(local):
    group: list[CommitGroup] | None = None  # while this thread's calls do not wait for the log


class DurableEngine(Engine):
    """An engine in a folder. Every call that has returned survives a crash."""

    def __init__(self, folder: str | PathLike[str], window: Window, sync: bool, settings: Mapping[str, Any]) -> None:
        _check_switch("sync", sync)
        wanted, keep_changes = _new_engine(window, dict(settings))
        check = partial(_check_settings, wanted, keep_changes) if settings or window is not None else lambda _: None
        with checkpoint.naming_file("open", folder):
            held = Folder(folder)
            try:
                if not held.checkpoint.exists():
                    create(held, wanted, keep_changes)
                self._journal = FolderJournal(held, sync, check)
            except BaseException:
                held.unlock()
                raise
        inner: Engine = self._journal.engine
        self._settings, self._largest_batch = inner._settings, inner._largest_batch
        # The fields that a row may have to be logged without a table, which is 1.6x on calls with one row. None is any.
        declared = None if inner.columns is None else frozenset(inner.columns)
        self._plain_fields = frozenset() if inner.on_error == "skip" else declared
        self._saving, self._thread = EngineLock(), _ThreadState()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for a compaction that is running, and give the folder up. The engine can still be read."""
        self._journal.close()

    @property
    def keep_changes(self) -> bool:
        return self._journal.pending is not None

    def push(self, rows: Any, *, delete: Iterable[Any] | None = None, meta: Any = None) -> Changes:
        meta = meta if meta is None else checked_meta(meta)
        if type(rows) is list and len(rows) == 1 and delete is None and (row := plain_row(rows[0], self._plain_fields)):
            return self._journal.call(encode("push_one", row, meta), PUSH_ONE, (row,), meta, self._thread.group)
        batch, rejected = self._read(rows)
        keys = None if delete is None else self._settings.read_keys(delete)
        return self._journal.call(*self._call_for("push", batch, keys, meta, rejected))

    def push_one(self, row: Any) -> Changes:
        if plain := plain_row(row, self._plain_fields):
            return self._journal.call(encode("push_one", plain, None), PUSH_ONE, (plain,), None, self._thread.group)
        batch, rejected = self._read([row])
        return self._journal.call(*self._call_for("push", batch, None, None, rejected))

    def update(self, rows: Any, add: str | Iterable[str] = (), *, meta: Any = None) -> Changes:
        meta = meta if meta is None else checked_meta(meta)
        batch, rejected = self._read(rows)
        batch = batch.filled() if isinstance(rows, Table) else batch
        return self._journal.call(*self._call_for("update", batch, _listed(add), meta, rejected))

    def update_one(self, row: Any, add: str | Iterable[str] = ()) -> Changes:
        add = _listed(add)
        if plain := plain_row(row, self._plain_fields):
            record = encode("update_one", plain, add)
            return self._journal.call(record, UPDATE_ONE, (plain, add), None, self._thread.group)
        batch, rejected = self._read([row])
        return self._journal.call(*self._call_for("update", batch, add, None, rejected))

    def check(self, rows: Any) -> None:
        batch, rejected = self._read(rows)
        if rejected is None:
            encode(batch)
        with self._journal as engine:
            engine._pipeline.push(batch, None, True)

    def delete(self, keys: Iterable[Any]) -> Changes:
        return self._journal.call(*self._call_for("push", NO_ROWS, self._settings.read_keys(keys), None, None))

    def advance(self, time: Any) -> Changes:
        return self._call(encode("advance", time), attrgetter("advance"), time)

    def forget(self, before: Any) -> None:
        self._call(encode("forget", before), attrgetter("forget"), before)
        self._journal.compact_if_shrunk()

    def finish(self) -> Changes:
        return self._call(encode("finish"), attrgetter("finish"))

    def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        queries = checked_queries(queries, self._settings.key)
        record = encode("subscribe", queries_as_text(queries))
        return self._call(record, attrgetter("subscribe_many"), queries, names=queries)

    def unsubscribe(self, name: str) -> None:
        record = encode("unsubscribe", str.__str__(checked_name(name)))
        self._call(record, attrgetter("unsubscribe"), name, names=[name])
        self._journal.compact_if_shrunk()

    def pending(self) -> list[Changes]:
        """Return the changes that `confirm` has not covered, oldest first. It needs `keep_changes=True`."""
        self._require_kept_changes("pending")
        with self._journal:
            self._journal.flush()  # or a crash could give their numbers to other changes
            return list(self._journal.pending or ())

    def confirm(self, number: int) -> None:
        """Say that the changes up to and including this `number` have been dealt with, and drop them."""
        self._require_kept_changes("confirm")
        if isinstance(number, bool) or not hasattr(type(number), "__index__") or number < 0:
            raise QueryError(f"confirm({short_repr(number)}); give the number of some changes")
        self._call(encode("confirm", checked_position(number)), lambda _: self._drop_pending, number)
        self._journal.compact_if_shrunk()

    def save(self, path: str | PathLike[str], meta: Any = None) -> None:
        """Write a checkpoint for `Engine.load`, with this `meta` or else the engine's, which stays as it is."""
        if self._journal.folder.owns(path):
            raise CheckpointError(f"cannot save {short_repr(str(path))}: it is one of the engine's own files")
        with self._saving:
            with self._journal as engine:
                self._journal.flush()
                snapshot = engine._snapshot(engine.meta if meta is None else meta)
            checkpoint.write(path, snapshot)

    def __repr__(self) -> str:
        return f"{repr(self._journal.engine)[:-1]} in {str(self._journal.folder.path)!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a durable Engine cannot be pickled or copied; close it, and use Engine.open() elsewhere")

    def _call(
        self, record: bytes, find: Callable[[Engine], Any], *arguments: Any, names: Iterable[str] | None = None
    ) -> Changes:
        return self._journal.call(record, find, arguments, None, self._thread.group, None, names)

    def _without_waiting(self, call: Callable[[], T]) -> Callable[[], T]:
        """Make a call, and return a function that waits until it is in the log, and then gives its result.

        Calls that are made before the first such wait share one sync.
        """
        group = self._thread.group = []
        try:
            result = call()
        finally:
            self._thread.group = None

        def logged_result() -> T:
            self._journal.commit(group)
            return result

        return logged_result

    def _read(self, rows: Any) -> tuple[Table, Rejected | None]:
        settings = self._settings
        if settings.on_error == "skip":
            return read_good_rows(rows, settings.columns, self._largest_batch)
        return ingest.read(rows, settings.columns, True, self._largest_batch), None

    def _call_for(self, kind: str, batch: Table, argument: Any, meta: Any, rejected: Rejected | None) -> Any:
        """Return what `Journal.call` needs for a push or an update. `argument` is the keys to delete, or `add`.

        The public method makes that call itself, so that a warning points at its caller.
        """
        revise = None
        if rejected is None:
            record = encode(kind, batch, argument, meta)
        else:
            batch, rejected, record = _storable_rows(kind, batch, argument, meta, rejected)
            revise = partial(_without_rejected, kind, batch, rejected, argument, meta)
        if kind == "push":
            arguments = batch, argument, False, rejected
            return record, PUSH, arguments, meta, self._thread.group, revise, None, bool(argument)
        return record, UPDATE, (batch, argument, rejected), meta, self._thread.group, revise

    def _require_kept_changes(self, call: str) -> None:
        if not self.keep_changes:
            raise QueryError(f"{call}() needs an engine that was made with keep_changes=True")

    def _drop_pending(self, number: int) -> None:
        pending, last = self._journal.pending, self._journal.number
        if number > last:
            raise QueryError(f"confirm({short_repr(number)}), but the last changes have the number {last}")
        while pending and (pending[0].number or 0) <= number:
            pending.popleft()


def _storable_rows(
    kind: str, batch: Table, argument: Any, meta: Any, rejected: Rejected
) -> tuple[Table, Rejected, bytes]:
    """For `on_error="skip"`, reject the rows that no file can hold. Return the rest, all rejected, and the record."""
    try:
        return batch, rejected, encode(kind, batch, argument, meta)
    except InputError:
        rows = GoodRows(batch, rejected)
        rows.drop(find_bad_rows(batch, encode))
        return rows.batch, rows.rejected, encode(kind, rows.batch, argument, meta)


def _without_rejected(kind: str, batch: Table, before: Rejected, argument: Any, meta: Any, rejected: Rejected) -> bytes:
    """Make the record of a call that rejected rows. Those in `before` are not in the batch."""
    positions = np.delete(np.arange(len(batch) + len(before)), [position for position, _ in before])
    rows, errors = GoodRows(batch, before), dict(rejected)
    rows.drop({row: errors[positions.item(row)] for row in np.flatnonzero(np.isin(positions, list(errors))).tolist()})
    return encode(kind, rows.batch, argument, meta, encode_rejected(rejected))


def _listed(add: Any) -> Any:
    return add if isinstance(add, str | bytes | tuple | Mapping) or not isinstance(add, Iterable) else tuple(add)


def _check_switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise QueryError(f"{name}={short_repr(value)}; give True or False")
    return value


def _new_engine(window: Window, settings: dict[str, Any]) -> tuple[Engine, bool]:
    """Check a caller's settings. Return an engine that has them, and `keep_changes`."""
    known = [*inspect.signature(Engine).parameters, "keep_changes"]
    for name in settings:
        if name not in known:
            raise TypeError(f"Engine.open() has no setting {short_repr(name)}{did_you_mean(name, known)}")
    keep_changes = _check_switch("keep_changes", settings.pop("keep_changes", False))
    return Engine(window, **settings), keep_changes


def _check_settings(wanted: Engine, keep_changes: bool, saved: Saved) -> None:
    """Raise unless a caller's settings, with the defaults of those left out, are the stored ones."""
    snapshot = wanted._snapshot(None)
    given = _settings_of(snapshot) | {"keep_changes": keep_changes}
    stored = _settings_of(saved.snapshot) | {"keep_changes": saved.pending is not None}
    for name, value in stored.items():
        if given[name] != value:
            difference = f"the folder's engine has {name}={short_repr(value)}, not {short_repr(given[name])}"
            raise QueryError(f"{difference}; give all the settings that it was made with, or none")


def _settings_of(snapshot: Snapshot) -> dict[str, Any]:
    key = snapshot.key[0] if isinstance(snapshot.key, list) and len(snapshot.key) == 1 else snapshot.key
    options = {name: snapshot.options.get(name, getattr(EngineSettings, name)) for name in OPTIONS}
    return {"window": snapshot.window, "key": key, "columns": snapshot.columns, "max_rows": snapshot.max_rows} | options


def _forwarded_read(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def read(self: DurableEngine, *arguments: Any, **named: Any) -> Any:
        with self._journal as engine:
            return method(engine, *arguments, **named)

    return read


def _forwarded_property(name: str) -> property:
    return property(lambda self: getattr(self._journal.current(), name), doc=getattr(Engine, name).__doc__)


for _name, _member in vars(Engine).items():
    if isinstance(_member, property):
        setattr(DurableEngine, _name, _forwarded_property(_name))
    elif _name in READS:
        setattr(DurableEngine, _name, _forwarded_read(_member))
