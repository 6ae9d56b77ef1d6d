"""Rebuilds an engine from a folder's checkpoint and log. It changes no file.

Answers follow from the rows. So calls are replayed with no queries registered, at a cost that does not depend on them,
up to the first call whose changes are still pending. Sums are the exception: each remembers what it last reported.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Final

import numpy as np

from thsub_engine import checkpoint
from thsub_engine._core.errors import CheckpointError
from thsub_engine._core.journal.journal import call_unjudged, mark_skipped, restore_kept, set_counts
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import files
from thsub_engine.checkpoint.deltas import decode_rejected
from thsub_engine.checkpoint.manifest import Snapshot
from thsub_engine.durable.folder import Folder
from thsub_engine.durable.frames import HEADER_BYTES, FrameReader, damaged
from thsub_engine.durable.records import new_decoder
from thsub_engine.engine import Engine
from thsub_engine.queries.kinds import BoundedSum, Query, query_from_dict

CHUNK_BYTES: Final = 1 << 13  # of records, decoded at a time; all at once would keep the garbage collector busy


@dataclass(frozen=True)
class Saved:
    """What a folder's checkpoint holds."""

    snapshot: Snapshot
    pending: list[Changes] | None  # None if changes are not kept
    number: int  # the last that any changes were given
    first_log: int
    first_frame: int
    sizes: Counter[str]  # the bytes of each part


@dataclass(frozen=True)
class Log:
    """The calls since the checkpoint, and where the next one goes."""

    chunks: list[bytearray]  # of whole records
    last: int  # the number of the last file
    marker: bytes
    end: int  # of the frames in that file
    next_frame: int
    size: int  # bytes


def read_checkpoint(folder: Folder) -> Saved:
    reader = _reader(folder.checkpoint)
    decoder, found, sizes = new_decoder(), _CheckpointParts(), Counter[str]()
    with checkpoint.checking_fit(lambda reason: damaged(reader.name, reason)):
        for expected, (number, data) in enumerate(reader):
            if number != expected:
                raise damaged(reader.name, f"frame {expected} is missing")
            records = decoder.decode(data)
            sizes["pending" if records[0][0] in ("delta", "changes") else records[0][0]] += len(data)
            for kind, *fields in records:
                if kind == "state":
                    return found.saved(sizes, *fields)
                found.READERS[kind](found, *fields)
    raise damaged(reader.name, f"it is wrong or cut short after byte {reader.end}")


def read_log(folder: Folder, saved: Saved, stop: int | None = None) -> Log:
    """Read the frames since the checkpoint. With `stop`, read just those with a lower number."""
    chunks, size, expected = [bytearray()], 0, saved.first_frame
    for reader, last in _log_files(folder, saved.first_log):
        for number, data in reader if expected != stop else ():
            if number != expected:
                raise damaged(reader.name, f"frame {expected} is missing from it, or from the file before it")
            if len(chunks[-1]) > CHUNK_BYTES:
                chunks.append(bytearray())
            chunks[-1] += data
            expected += 1
            if expected == stop:
                break
        size += reader.end - HEADER_BYTES
        log = Log(chunks, last, reader.marker, reader.end, expected, size)
    if stop not in (None, expected):
        raise damaged(reader.name, f"frame {expected} is missing")
    return log


def _log_files(folder: Folder, first: int) -> Iterator[tuple[FrameReader, int]]:
    for number in range(first, max([first, *folder.log_numbers()]) + 1):
        if not folder.log(number).exists():
            raise CheckpointError(f"{folder.log(number).name} is missing; use an earlier copy of the folder")
        yield _reader(folder.log(number)), number


def _reader(path: Path) -> FrameReader:
    with files.reading(path) as file:
        return FrameReader(path.name, file.read())


def _queries(text: str) -> dict[str, Query]:
    return {name: query_from_dict(form) for name, form in json.loads(text).items()}


class _CheckpointParts:
    """Collects the records of a checkpoint, each through the method of its kind."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, ...]] = []
        self._queries: dict[str, Query] = {}
        self._tombstones: list[tuple[Table, bytes]] = []
        self._deltas: list[Delta] = []
        self._pending: list[Changes] = []

    def rows(self, emptied: bytes, slots: bytes, rows: Table, tie_breaks: bytes, flags: bytes) -> None:
        self._pieces.append((np.frombuffer(emptied, "<i4"), np.frombuffer(slots, "<i4"), rows, tie_breaks, flags))

    def queries(self, text: str) -> None:
        self._queries |= _queries(text)

    def tombstones(self, keys: Table, versions: bytes) -> None:
        self._tombstones.append((keys, versions))

    def delta(self, query: str, start: Any, end: Any, removed: Table, added: Table, key: Any, causes: Any) -> None:
        self._deltas.append(Delta(query, start, end, removed, added, key, causes=causes))

    def changes(self, number: int, late: Table, rejected: list[Any], table: Table | None) -> None:
        self._pending.append(Changes.of(self._deltas, late, decode_rejected(rejected)))
        restore_kept(self._pending[-1], number, table)
        self._deltas = []

    READERS: ClassVar[dict[str, Any]] = {read.__name__: read for read in (rows, queries, tombstones, delta, changes)}

    def saved(
        self, sizes: Counter[str], data: bytes, keeps_changes: bool, number: int, first_log: int, first_frame: int
    ) -> Saved:
        snapshot = replace(checkpoint.from_bytes(data), queries=self._queries)
        if self._pieces:
            snapshot = self._with_rows(snapshot)
        if self._tombstones and snapshot.feed:
            keys, versions = zip(*self._tombstones, strict=True)
            tombstones = Table.concat(keys), np.frombuffer(b"".join(versions), "<i8").reshape(-1, 2)
            snapshot = replace(snapshot, feed=(snapshot.feed[0], tombstones))
        return Saved(snapshot, self._pending if keeps_changes else None, number, first_log, first_frame, sizes)

    def _with_rows(self, snapshot: Snapshot) -> Snapshot:
        """Keep each slot's last row, unless the slot was emptied after it, and put those in order of `_seq`."""
        all_emptied, all_slots, tables, tie_breaks, flags = zip(*self._pieces, strict=True)
        every_slot, start = np.concatenate(all_slots), 1
        last_rows = np.zeros(int(every_slot.max(initial=0)) + 1, np.int32)  # by slot, counted from 1
        for emptied, slots, table in zip(all_emptied, all_slots, tables, strict=True):
            last_rows[emptied] = 0
            last_rows[slots] = np.arange(start, start := start + len(table))
        kept = np.flatnonzero(last_rows[every_slot] == np.arange(1, start))
        rows = Table.concat([snapshot.rows, *tables])
        kept = kept[np.argsort(rows["_seq"][kept])]
        return replace(
            snapshot,
            rows=rows.select(snapshot.rows.columns).take(kept),
            tie_breaks=np.frombuffer(b"".join(tie_breaks), "<i8")[kept],
            flags=np.frombuffer(b"".join(flags), np.uint8)[kept],
        )


class Replay:
    """Makes the engine, its pending changes and their last number. Each record goes to the method of its kind."""

    def __init__(self, saved: Saved, log: Log) -> None:
        self.calls, self._decoder = 0, new_decoder()
        with checkpoint.checking_fit(lambda reason: damaged("the folder", reason)):
            self._start(saved, log)
            call_unjudged(self._pipeline, lambda: self._replay(log))
            self._finish()

    def _replay(self, log: Log) -> None:
        for kind, *fields in self._records(log.chunks):
            self.calls += kind not in ("outcome", "skipped")
            changes = self.CALLS[kind](self, *fields)
            if self._is_wanted and kind != "outcome":
                self._keep(changes)

    def _records(self, chunks: Iterable[bytearray]) -> Iterator[list[Any]]:
        return chain.from_iterable(map(self._decoder.decode, chunks))

    def _start(self, saved: Saved, log: Log) -> None:
        snapshot, records = saved.snapshot, self._records(chunk for chunk in log.chunks if b"confirm" in chunk)
        self._confirmed = max((record[1] for record in records if record[0] == "confirm"), default=0)
        self.pending = saved.pending and [kept for kept in saved.pending if (kept.number or 0) > self._confirmed]
        self.number, self._counts = saved.number, (snapshot.facts["skipped"], snapshot.facts["dominance_tests"])
        self._skipped_seqs = bytearray()
        self._is_wanted = False  # the changes of the next call are pending
        self._deferred: dict[str, Query] | None = dict(snapshot.queries)  # all queries, until they are registered
        self.engine = Engine._from_snapshot(replace(snapshot, queries=_sums(snapshot.queries)))
        self._pipeline, self._planner = self.engine._pipeline, self.engine._planner
        self._pipeline.review = None
        self._count_readers(snapshot.queries.values(), 1)

    def _finish(self) -> None:
        self._register_deferred()
        set_counts(self._pipeline, *self._counts)
        if self._skipped_seqs:
            mark_skipped(self._pipeline, np.frombuffer(self._skipped_seqs, np.int64))
        self._pipeline.review = checker = self.engine._schema_checker
        checker.warned.clear()
        if self.engine._has_had_rows():
            checker.newly_at_fault(self._pipeline.store.families)

    def _register_deferred(self) -> None:
        if self._deferred is None:
            return
        with self._pipeline:
            announced = self._planner.announced()
            for name in announced:  # to take their places among the others
                self._planner.unsubscribe(name)
            self._planner.restore(self._deferred, announced)
            self._count_readers(self._deferred.values(), -1)
            self._deferred = None

    def _count_readers(self, deferred: Iterable[Query], change: int) -> None:
        """Have the store learn what rows have at these queries' paths, as it did while they were registered."""
        names = [name for query in deferred for name in query.stream_columns]
        self._pipeline.store.follow_paths(names)
        self._pipeline.store.count_readers(names, change)

    def _keep(self, changes: Changes) -> None:
        assert self.pending is not None
        restore_kept(changes, self.number)
        self.pending.append(changes)
        self._is_wanted = False

    def outcome(self, number: int, skipped: int, dominance_tests: int) -> None:
        self._is_wanted = self.pending is not None and number > max(self.number, self._confirmed)
        self.number, self._counts = number, (skipped, dominance_tests)
        if self._is_wanted:
            self._register_deferred()

    def skipped(self, seqs: bytes) -> None:
        self._skipped_seqs += seqs

    def push(self, rows: Table, deleted: list[Any] | None, meta: Any, rejected: Any = ()) -> Changes:
        return self._taken(self._pipeline.push(rows, deleted, False, decode_rejected(rejected)), meta, rejected)

    def update(self, rows: Table, add: tuple[str, ...], meta: Any, rejected: Any = ()) -> Changes:
        return self._taken(self._pipeline.update(rows, add, decode_rejected(rejected)), meta, rejected)

    def push_one(self, row: dict[str, Any], meta: Any) -> Changes:
        return self._taken(self.engine.push_one(row), meta, ())

    def update_one(self, row: dict[str, Any], add: tuple[str, ...]) -> Changes:
        return self._taken(self.engine.update_one(row, add), None, ())

    def forget(self, before: Any) -> None:
        self.engine.forget(before)

    def advance(self, time: Any) -> Changes:
        return self.engine.advance(time)

    def finish(self) -> Changes:
        return self.engine.finish()

    def subscribe(self, text: str) -> Changes:
        queries = _queries(text)
        with self._pipeline:  # which also ends the shortcuts of single rows
            if self._deferred is None:
                return self._planner.subscribe(queries)
            self._count_readers(queries.values(), 1)
            self._count_readers([self._deferred[name] for name in queries if name in self._deferred], -1)
            self._deferred |= queries
            sums = _sums(queries)
            for name in (queries.keys() - sums.keys()) & self._planner.queries.keys():
                self._planner.unsubscribe(name)
            return self._planner.subscribe(sums)

    def unsubscribe(self, name: str) -> None:
        with self._pipeline:
            if self._deferred is not None:
                self._count_readers([self._deferred.pop(name)], -1)
            if name in self._planner.queries:
                self._planner.unsubscribe(name)

    def confirm(self, number: int) -> None:
        """Do nothing, since `_start` has looked ahead for these."""

    CALLS: ClassVar[dict[str, Any]] = {
        call.__name__: call
        for call in (
            outcome,
            skipped,
            push,
            update,
            push_one,
            update_one,
            advance,
            forget,
            finish,
            subscribe,
            unsubscribe,
            confirm,
        )
    }

    def _taken(self, changes: Changes, meta: Any, rejected: Any) -> Changes:
        if len(changes.rejected) != len(rejected):
            raise ValueError("a row that was once accepted is now rejected")
        if meta is not None:
            self.engine._meta = meta
        return changes


def _sums(queries: dict[str, Query]) -> dict[str, Query]:
    return {name: query for name, query in queries.items() if isinstance(query, BoundedSum)}
