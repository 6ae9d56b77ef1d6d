"""`FolderJournal`: opens and closes a folder, rebuilds its engine after a failure, and decides when to compact."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock, Thread
from typing import Final
from weakref import WeakSet

from thsub_engine import checkpoint
from thsub_engine._core.errors import CheckpointError
from thsub_engine._core.journal.journal import Journal, count_tombstones
from thsub_engine._core.journal.log_writer import LogWriter
from thsub_engine.checkpoint import files
from thsub_engine.durable.compaction import writing_checkpoint
from thsub_engine.durable.folder import CHECKPOINT, Folder
from thsub_engine.durable.frames import HEADER_BYTES
from thsub_engine.durable.records import encode
from thsub_engine.durable.recovery import Log, Replay, Saved, read_checkpoint, read_log
from thsub_engine.engine import Engine

# The log may grow until replaying it would take about half as long as loading the checkpoint, or to these sizes.
LEAST_BYTES = 1 << 20
LEAST_CALLS = 20_000
NO_LIMIT: Final = sys.maxsize

_journals: WeakSet["FolderJournal"] = WeakSet()


class _Superseded(Exception):
    """The engine has been or must be rebuilt, so the rows that a compaction has copied are of no use."""


class FolderJournal(Journal):
    """The journal of an open folder. `check` is given the stored checkpoint before the log is replayed."""

    def __init__(self, folder: Folder, sync: bool, check: Callable[[Saved], None]) -> None:
        saved = read_checkpoint(folder)
        check(saved)
        log = read_log(folder, saved)
        super().__init__(encode, LogWriter(files.sync if sync else None, log.next_frame))
        self.folder, self.sync = folder, sync
        self._reading = Lock()  # keeps a compaction from removing the log that a rebuild is about to read
        self._compaction: Thread | None = None
        self._starting, self._compacting = Lock(), Lock()
        self.logged_bytes, self.logged_calls = log.size, self._replay(saved, log)
        self._take_over(saved, log)
        self._set_limits(saved, len(saved.snapshot.rows))
        _journals.add(self)

    def rebuild(self) -> None:
        with checkpoint.naming_file("read again", self.folder.path):
            with self._reading:
                saved = read_checkpoint(self.folder)
                log = read_log(self.folder, saved, self.log.frame_number)
            self._replay(saved, log)

    def failure(self, error: OSError) -> Exception:
        reason = f"cannot write the log in {str(self.folder.path)!r}: {error.strerror or error}"
        return checkpoint.CheckpointFileError(error.errno, reason)

    def compact(self) -> None:
        with self._starting:
            if self.refusal is None and not (self._compaction and self._compaction.is_alive()):
                # Not a daemon: a program that ends without `close` waits for it, and leaves a short log.
                self._compaction = Thread(target=self._compact_alone, name="thsub compaction", daemon=False)
                with suppress(RuntimeError):  # no thread can be started now; the next call tries again
                    self._compaction.start()

    def compact_if_shrunk(self) -> None:
        """Compact if queries, tombstones or pending changes were much of the checkpoint, and half have gone."""
        if self._least and self.most_calls != NO_LIMIT and any(self._counts()[p] < n for p, n in self._least.items()):
            self.most_calls = -1
            self.compact()

    def wait_for_compaction(self) -> None:
        if (thread := self._compaction) and thread.is_alive():
            thread.join()

    def close(self) -> None:
        """Refuse further calls, finish those under way and any compaction, and give the folder up."""
        with self.lock, self._starting:
            self.refusal = self.refusal or partial(CheckpointError, "this engine is closed; open its folder again")
        self.wait_for_compaction()
        with self._compacting, self.lock:
            if self.folder.close.alive:
                try:
                    self.log.seal()
                except OSError as error:
                    raise self.failure(error) from error
                finally:
                    self.folder.unlock()

    def disown(self) -> None:
        """Leave the folder to the parent. This is called in a forked child."""
        self.refusal = partial(CheckpointError, "this engine's folder is held by the process that this was forked from")
        self._starting, self._compacting = Lock(), Lock()
        self.folder.close()

    def _replay(self, saved: Saved, log: Log) -> int:
        """Go on with the engine that these make, and return the number of calls in the log."""
        replay = Replay(saved, log)
        self.adopt(replay.engine, replay.pending, replay.number)
        return replay.calls

    def _take_over(self, saved: Saved, log: Log) -> None:
        """Cut off a torn frame, and sync what the last process may not have, before anything is built on it."""
        folder = self.folder
        self._log_number, self._descriptor = log.last, folder.open_log(log.last)
        os.ftruncate(self._descriptor, log.end)
        if self.sync:
            for number in range(saved.first_log, log.last + 1):
                files.sync(descriptor := folder.open_log(number))
                folder.close_log(descriptor)
        files.sync_folder(folder.path)
        folder.remove_drafts()
        folder.remove_logs_before(saved.first_log)
        self.log.switch(self._descriptor, log.marker, log.end)

    def _counts(self) -> dict[str, int]:
        engine = self.engine
        tombstones = count_tombstones(engine._pipeline)
        return {"queries": len(engine._planner.queries), "tombstones": tombstones, "pending": len(self.pending or ())}

    def _set_limits(self, saved: Saved, rows: int) -> None:
        """Say when the next compaction is due, after this checkpoint of so many rows.

        The log may have a third of its bytes, and a call for each query, each pending `Changes` and every few rows.
        """
        counts = {"rows": rows, "queries": len(saved.snapshot.queries), "pending": len(saved.pending or ())}
        if (feed := saved.snapshot.feed) and feed[1]:
            counts["tombstones"] = len(feed[1][0])
        total = saved.sizes.total()
        large = max(LEAST_BYTES // 2, total // 4)
        least = {part: (count + 1) // 2 for part, count in counts.items() if saved.sizes[part] > large}
        self.least_rows, self._least = least.pop("rows", 0), least
        self.most_bytes = max(LEAST_BYTES, total // 3)
        self.most_calls = max(LEAST_CALLS, self.calls_for(rows) + counts["queries"] + counts["pending"])

    # The rest runs on the compaction's thread.

    def _compact_alone(self) -> None:
        with self._compacting:  # Ctrl-C can leave a thread that has been started, and is not yet known to be alive
            if self.folder.close.alive:
                self._compact_while_due()

    def _compact_while_due(self) -> None:
        while self.is_due:
            allowed = self.most_bytes, max(self.most_calls, LEAST_CALLS)
            self.most_bytes, self.most_calls, self.least_rows = NO_LIMIT, NO_LIMIT, 0
            try:
                self._compact_once()
            except _Superseded:
                self.most_bytes, self.most_calls = allowed[0], -1
                return
            except Exception as error:
                # The log still has every call. Try again when it has grown as much again.
                self.most_bytes, self.most_calls = self.logged_bytes + allowed[0], self.logged_calls + allowed[1]
                logging.getLogger("thsub_engine").warning("cannot compact %r: %s", str(self.folder.path), error)
                return

    def _compact_once(self) -> None:
        """Replace the checkpoint with one of the present, and remove the log files that this makes needless."""
        engine, marker = self.engine, self.folder.create_log(self._log_number + 1)
        with writing_checkpoint(self.folder) as writer:
            saved, rows = writer.add_rows(engine, partial(self._locked, engine), partial(self._start_next_log, marker))
            writer.add_rest(saved)
        saved.sizes.update(writer.sizes)
        with self._reading:
            self.folder.remove_logs_before(saved.first_log)
        self._set_limits(saved, rows)
        self.compact_if_shrunk()

    @contextmanager
    def _locked(self, engine: Engine) -> Iterator[None]:
        with self.lock:
            if not self.is_sound or self.engine is not engine:
                raise _Superseded
            yield

    def _start_next_log(self, marker: bytes) -> tuple[Saved, int]:
        """Send further calls to the next file. Return the state but for the rows, and the number of those."""
        descriptor = self.folder.open_log(self._log_number + 1)
        try:
            self.log.switch(descriptor, marker, HEADER_BYTES)
            descriptor, self._descriptor = self._descriptor, descriptor
        finally:
            self.folder.close_log(descriptor)
        self._log_number += 1
        self.restart_counts()
        snapshot = self.engine._snapshot(self.engine.meta, with_rows=False)
        pending = None if self.pending is None else list(self.pending)
        saved = Saved(snapshot, pending, self.number, self._log_number, self.log.frame_number, Counter())
        return saved, self.engine._pipeline.counts()[1]


def create(folder: Folder, engine: Engine, keep_changes: bool) -> None:
    """Make a new engine's files. The checkpoint comes last, so a folder without one has never had a call."""
    if any(number or folder.log(number).stat().st_size > HEADER_BYTES for number in folder.log_numbers()):
        raise CheckpointError(f"it has a log, and {CHECKPOINT} is missing; use an earlier copy of the folder")
    folder.create_log(0)
    with writing_checkpoint(folder) as writer:
        writer.add_rest(Saved(engine._snapshot(None), [] if keep_changes else None, 0, 0, 0, Counter()))


def _disown_all() -> None:
    for journal in _journals:
        journal.disown()


os.register_at_fork(after_in_child=_disown_all)
