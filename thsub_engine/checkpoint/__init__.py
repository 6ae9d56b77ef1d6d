"""Checkpoint files. `docs/checkpoints.md` gives the format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from thsub_engine._core.errors import CheckpointError, ThsubError
from thsub_engine.checkpoint import container, files, manifest
from thsub_engine.checkpoint.snapshot import Snapshot

__all__ = ["read", "write"]

# What contents that pass the checksum, yet were not written by `write`, can cause.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ThsubError)


class CheckpointFileError(CheckpointError, OSError):
    """The system refused to read or write the file."""


class MissingCheckpointError(CheckpointFileError, FileNotFoundError):
    """There is no such file or folder."""


def write(path: str | os.PathLike[str], snapshot: Snapshot) -> None:
    """Replace the file at `path` in one step. If this raises, the file is as it was."""
    with _explained("save", path):
        blocks = container.BlockWriter()
        pieces = container.pack(manifest.describe(snapshot, blocks), blocks)
        with files.replacing(path) as file:
            file.writelines(pieces)


def read(path: str | os.PathLike[str]) -> Snapshot:
    with _explained("load", path), files.reading(path) as file:
        try:
            return manifest.interpret(*container.unpack(file))
        except CheckpointError:
            raise
        except _MALFORMED as error:
            raise container.damaged(f"its contents do not fit together ({error!r:.200})") from error


@contextmanager
def _explained(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in each error."""
    opening = f"cannot {verb} {os.fspath(path)!r}"
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{opening}: {error}") from error.__cause__
    except OSError as error:
        kind = MissingCheckpointError if isinstance(error, FileNotFoundError) else CheckpointFileError
        raise kind(error.errno, f"{opening}: {error.strerror}") from error
