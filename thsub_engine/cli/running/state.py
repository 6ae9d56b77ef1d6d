"""The `--state` file: the engine's checkpoint, with what the command must remember in its `meta`."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

from thsub_engine import CheckpointError, Engine, TimeWindow
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.arguments.options import FEED_COLUMNS
from thsub_engine.cli.reading.blocks import RowLayout

META_KEY: Final = "thsub"
SAVE_SECONDS = 5.0  # between saves, at least
SAVE_SHARE: Final = 0.1  # of a run's time that saving may take


@contextmanager
def locked(path: Path, note: Callable[[str], None]) -> Iterator[None]:
    """Keep other runs off a state, after waiting for any that has it.

    Each save replaces the state's file, so the lock is on another. That stays: deleting it would let two runs in.
    """
    real = Path(os.path.realpath(path))
    if not os.access(real.parent, os.W_OK):
        raise CheckpointError(f"--state: the folder {short_repr(str(path.parent))} does not exist or cannot be written")
    with real.with_name(f".{real.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(f"waiting for another run that is using {path}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class StateFile:
    """`engine` is the saved one, or None if there is no file yet. `saved` is what the command stored with it."""

    def __init__(self, path: Path, job: QueryJob, emit: str) -> None:
        self.engine: Engine | None = None
        self.saved: dict[str, Any] = {}
        self._path = path
        self._fixed: dict[str, Any] = {
            "fields": sorted([field.name, field.kind.name] for field in job.fields),
            "emit": emit,
        }
        self._fixed["add"] = sorted(job.add)
        self._fixed["expiry_clock"] = job.time.name if job.time and not job.window else None
        self._next_save = time.monotonic() + SAVE_SECONDS
        if path.exists():
            self.engine = _with_policies(Engine.load(path), job)
            self.saved = self._checked(self.engine, job)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, engine: Engine, layout: RowLayout | None, **more: object) -> None:
        started = time.monotonic()
        engine.save(self._path, {META_KEY: {**self._fixed, "layout": layout and asdict(layout), **more}})
        self._next_save = started + max(SAVE_SECONDS, (time.monotonic() - started) / SAVE_SHARE)

    def _checked(self, engine: Engine, job: QueryJob) -> dict[str, Any]:
        saved = engine.meta.get(META_KEY) if isinstance(engine.meta, dict) else None
        if not isinstance(saved, dict):
            raise CheckpointError(f"{self._path} was not saved by this command; give --state a file of its own")
        same = {
            "--add": saved.get("add", []) == self._fixed["add"],
            "query": dict(engine.queries) == job.queries,
            "window": engine.window == job.window,
            "--key": list(engine.key) == job.key,
            **{f"--{name}": getattr(engine, name) == job.settings.get(name) for name in FEED_COLUMNS},
            "--time": saved.get("expiry_clock") == self._fixed["expiry_clock"],
            "set of columns": sorted(saved["fields"]) == self._fixed["fields"],
            "--emit": saved["emit"] == self._fixed["emit"],
        }
        for what in (what for what, equal in same.items() if not equal):
            raise CheckpointError(f"{self._path} was saved with another {what}; use the same, or a new --state file")
        return saved


def _with_policies(engine: Engine, job: QueryJob) -> Engine:
    """Give a saved engine this run's `--on-late`, `--max-jump` and `--on-error`, which judge only new rows."""
    window, on_error = engine.window, job.settings.get("on_error", "raise")
    if isinstance(window, TimeWindow) and isinstance(job.window, TimeWindow):
        window = replace(window, on_late=job.window.on_late, max_jump=job.window.max_jump)
    if (window, on_error) == (engine.window, engine.on_error):
        return engine
    saved = engine._snapshot(engine.meta)
    return Engine._from_snapshot(replace(saved, window=window, options=saved.options | {"on_error": on_error}))


def merged_layout(saved: RowLayout | None, layout: RowLayout) -> RowLayout:
    """The layout that serves both the rows in a state and those of this input."""
    if saved is None:
        return layout
    if saved.format == layout.format == "json":
        return RowLayout("json", tuple(dict.fromkeys(saved.names + layout.names)))
    if replace(saved, quoting=layout.quoting) == layout:
        return layout
    separator = f", separated by {saved.separator!r}" * bool(saved.separator)
    was = f"{saved.format} with the columns {short_repr(', '.join(saved.names))}{separator}"
    raise InputError(f"the state holds rows from {was}; give it the same columns and types, or use a new --state file")
