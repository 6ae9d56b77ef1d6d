"""`--state`: a checkpoint that also knows how much of its last file it has taken.

A file that starts with those same rows goes on after them: it has grown, or the last run was cut short. Any other
input is new.
"""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, Final

from thsub_engine import CheckpointError, Engine
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.reading.blocks import RowLayout
from thsub_engine.cli.reading.reader import InputBatch

META_KEY: Final = "thsub"
SAVE_SECONDS = 5.0


class Trail:
    """A count and a digest of rows, whatever batches they came in."""

    def __init__(self) -> None:
        import hashlib  # loads OpenSSL, which a run without a state does not need

        self.rows = 0
        self._hash = hashlib.sha256()

    def add(self, batch: InputBatch) -> None:
        carried = (values.tolist() for name, values in batch.columns.items() if name.startswith(" "))
        self._hash.update("".join(map(ascii, zip(*carried, strict=True))).encode())
        self.rows += len(batch)

    def mark(self) -> list[Any]:
        return [self.rows, self._hash.hexdigest()]


class StateFile:
    def __init__(self, path: Path, job: QueryJob, emit: str) -> None:
        self.trail = Trail()
        self.met_new_file = False
        self._path = path
        self._fields = [[field.name, field.kind.name] for field in job.fields]
        self._emit = emit
        self._next_save = time.monotonic() + SAVE_SECONDS
        if not os.access(path.parent, os.W_OK):
            raise CheckpointError(
                f"--state: the folder {short_repr(str(path.parent))} does not exist or cannot be written"
            )
        self.engine = Engine.load(path) if path.exists() else None
        self.saved: dict[str, Any] = self._checked(self.engine, job) if self.engine else {}
        self._taken: int = self.saved.get("trail", [0])[0]
        self.stops: list[int] = list(self.saved.get("stops", ()))
        if self._taken > max(self.stops, default=0):
            self.stops.append(self._taken)

    @property
    def layout(self) -> RowLayout | None:
        saved = self.saved.get("layout")
        return RowLayout(**saved) if saved else None

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def unseen(self, read: Callable[[], Iterator[InputBatch]], note: Callable[[str], None]) -> Iterator[InputBatch]:
        """A file's batches without the rows that an earlier run took. Each call of `read` starts the file again."""
        taken = self._taken
        if not taken:
            return read()
        batches, trail, rest = read(), Trail(), []
        for batch in batches:
            head = batch[: taken - trail.rows]
            trail.add(head)
            if trail.rows == taken:
                rest = [batch[len(head) :]] if len(batch) > len(head) else []
                break
        if trail.mark() != self.saved["trail"]:
            self.stops.clear()
            self.met_new_file = True
            return read()
        note(f"going on after row {taken:,}; the rows up to there are in the state already")
        self.trail = trail
        return chain(rest, batches)

    def save(self, engine: Engine, layout: RowLayout | None, **more: object) -> None:
        started = time.monotonic()
        meta = {"fields": self._fields, "emit": self._emit, "layout": layout and asdict(layout), **more}
        # With no row taken, the last file is still the one to know again.
        known = {"trail": self.trail.mark(), "stops": self.stops} if self.trail.rows else {}
        engine.save(self._path, {META_KEY: self.saved | meta | known})
        # However large the state, saving it takes a small share of the time.
        self._next_save = started + max(SAVE_SECONDS, 10 * (time.monotonic() - started))

    def _checked(self, engine: Engine, job: QueryJob) -> dict[str, Any]:
        saved = engine.meta.get(META_KEY) if isinstance(engine.meta, dict) else None
        if not isinstance(saved, dict):
            raise CheckpointError(f"{self._path} was not saved by this command; give --state a file of its own")
        same = {
            "query": dict(engine.queries) == job.queries,
            "window": engine.window == job.window,
            "--key": list(engine.key) == job.key,
            "set of columns": sorted(saved["fields"]) == sorted(self._fields),
            "--emit": saved["emit"] == self._emit,
        }
        for what in (what for what, equal in same.items() if not equal):
            raise CheckpointError(f"{self._path} was saved with another {what}; use the same, or a new --state file")
        return saved


def continued(saved: RowLayout | None, layout: RowLayout) -> RowLayout:
    """The layout that serves both the rows in a state and those of this input."""
    if saved is None or saved == layout:
        return layout
    if saved.format == layout.format == "json":
        return RowLayout("json", tuple(dict.fromkeys(saved.names + layout.names)))
    separator = f", separated by {saved.separator!r}" * bool(saved.separator)
    was = f"{saved.format} with the columns {short_repr(', '.join(saved.names))}{separator}"
    raise InputError(f"the state holds rows from {was}; give it the same, or use a new --state file")
