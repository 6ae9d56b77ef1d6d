"""Writes a folder's checkpoint. While an engine is in use, that is done in small steps between its calls."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from io import BufferedWriter
from itertools import islice
from typing import Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from thsub_engine import checkpoint
from thsub_engine._core.journal.log_writer import frame
from thsub_engine._core.journal.row_copier import RowCopier
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import files
from thsub_engine.checkpoint.deltas import encode_rejected
from thsub_engine.checkpoint.manifest import query_forms
from thsub_engine.durable import frames
from thsub_engine.durable.folder import Folder
from thsub_engine.durable.records import encode
from thsub_engine.durable.recovery import Saved
from thsub_engine.engine import Engine
from thsub_engine.queries.kinds import Query

# Each of these takes some tenths of a millisecond, during which a call may have to wait.
CELLS_A_PIECE = 16_384
QUERIES_A_PIECE = 64
DELTAS_A_PIECE = 128
CATCH_UP: Final = 4  # a piece has at least this many rows for each one pushed since the last, so copying ends
BYTES_A_SYNC: Final = 1 << 20  # one long sync would hold up those of the log
PAUSE: Final = 1e-5  # seconds; without one, a call would wait 5 ms each time that it needs the GIL back

LAST_COLUMNS: Final = "_seq", "_score", "_query", "_end", "_op"  # of `Changes.table`

T = TypeVar("T")


class CheckpointWriter:
    """Call `add_rows`, unless the engine has never had any, and then `add_rest`."""

    def __init__(self, file: BufferedWriter) -> None:
        header, self._marker = frames.new_header()
        file.write(header)
        self._file, self._frames, self._unsynced = file, 0, 0
        self.sizes = Counter[str]()  # the bytes of each part

    def add_rows(
        self, engine: Engine, locked: Callable[[], AbstractContextManager[object]], then: Callable[[], T]
    ) -> T:
        """Add the rows as they are at some moment, and return what `then` gave when it was called at that moment."""
        pipeline = engine._pipeline
        copier, pushed = RowCopier(pipeline), pipeline.counts()[0]
        while True:
            with locked():
                before, pushed = pushed, pipeline.counts()[0]
                usual = CELLS_A_PIECE // (1 + len(pipeline.store.families)) + 1
                emptied, slots, rows, tie_breaks, flags = copier.copy_piece(usual + CATCH_UP * (pushed - before))
                found = [then()] if copier.is_complete else []
            arrays = [array.tobytes() for array in (emptied, slots, tie_breaks, flags)]
            self._add("rows", [encode("rows", *arrays[:2], rows, *arrays[2:])])
            if found:
                return found[0]

    def add_rest(self, saved: Saved) -> None:
        """Add all but the rows."""
        for queries in _in_pieces(saved.snapshot.queries.items(), QUERIES_A_PIECE):
            self._add("queries", [encode("queries", queries_as_text(dict(queries)))])
        for records in _in_pieces(_pending_records(saved.pending or []), DELTAS_A_PIECE):
            self._add("pending", records)
        feed = saved.snapshot.feed
        if feed and feed[1]:
            self._add_tombstones(*feed[1])
        rest = checkpoint.to_bytes(
            replace(saved.snapshot, queries={}, undelivered=Changes(), feed=feed and (feed[0], None))
        )
        keeps_changes = saved.pending is not None
        self._add("state", [encode("state", rest, keeps_changes, saved.number, saved.first_log, saved.first_frame)])

    def _add_tombstones(self, keys: Table, versions: NDArray[np.int64]) -> None:
        size = CELLS_A_PIECE // 4
        for start in range(0, max(len(keys), 1), size):
            piece = slice(start, start + size)
            self._add("tombstones", [encode("tombstones", keys.take(piece), versions[piece].tobytes())])

    def _add(self, part: str, records: list[bytes]) -> None:
        written = self._file.write(frame(self._marker, self._frames, records))
        self.sizes[part] += written
        self._frames, self._unsynced = self._frames + 1, self._unsynced + written
        if self._unsynced > BYTES_A_SYNC:
            self._file.flush()
            files.sync(self._file.fileno())
            self._unsynced = 0
        time.sleep(PAUSE)


@contextmanager
def writing_checkpoint(folder: Folder) -> Iterator[CheckpointWriter]:
    with files.replacing(folder.checkpoint) as file:
        yield CheckpointWriter(file)


def queries_as_text(queries: Mapping[str, Query]) -> str:
    return json.dumps(query_forms(queries), ensure_ascii=False, separators=(",", ":"))


def _pending_records(pending: list[Changes]) -> Iterator[bytes]:
    for changes in pending:
        for delta in changes:
            yield encode(
                "delta", delta.query, delta.start, delta.end, delta.removed, delta.added, delta.key, delta.causes
            )
        yield encode(
            "changes", changes.number, changes.late, encode_rejected(changes.rejected), _unusual_table(changes)
        )


def _unusual_table(changes: Changes) -> Table | None:
    """Return `changes.table` if its deltas would give it other columns, as they do in an engine with a sum."""
    names = dict.fromkeys(name for delta in changes for name in delta.added.columns if name not in LAST_COLUMNS)
    return None if changes.table.columns == (*names, *LAST_COLUMNS) else changes.table


def _in_pieces(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while piece := list(islice(rest, size)):
        yield piece
