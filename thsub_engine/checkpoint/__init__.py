"""Writes and reads checkpoint files. `docs/internals/checkpoint-format.md` gives the format.

Read `manifest` (what is saved, and how it is laid out), then the encoders that it calls: `tables`, `deltas`,
`objects` and `codecs`. `container` makes the bytes, and `files` replaces the file safely.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from thsub_engine._core.errors import CheckpointError, ThsubError
from thsub_engine.checkpoint import container, files, manifest
from thsub_engine.checkpoint.manifest import Snapshot

__all__ = ["read", "write"]

# What decoding can raise for a file that has a right checksum, yet was not written by `write`.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ThsubError)


class CheckpointFileError(CheckpointError, OSError):
    """The system refused to read or write the file."""


class MissingCheckpointError(CheckpointFileError, FileNotFoundError):
    """There is no such file or folder."""


def write(path: str | os.PathLike[str], snapshot: Snapshot) -> None:
    """Replace the file at `path` in one step. Unless an error says otherwise, it leaves the file as it was."""
    with _naming_file("save", path):
        blocks = container.BlockWriter()
        pieces = container.pack(manifest.encode(snapshot, blocks), blocks)
        with files.replacing(path) as file:
            file.writelines(pieces)


def read(path: str | os.PathLike[str]) -> Snapshot:
    with _naming_file("load", path), files.reading(path) as file:
        try:
            return manifest.decode(*container.unpack(file))
        except CheckpointError:
            raise
        except _MALFORMED as error:
            raise container.damaged(f"its contents do not fit together ({error!r:.200})") from error


@contextmanager
def _naming_file(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn each error into a CheckpointError that names the file."""
    opening = f"cannot {verb} {os.fspath(path)!r}"
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{opening}: {error}") from error.__cause__
    except OSError as error:
        kind = MissingCheckpointError if isinstance(error, FileNotFoundError) else CheckpointFileError
        raise kind(error.errno, f"{opening}: {error.strerror}") from error
