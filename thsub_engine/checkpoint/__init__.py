"""Writes and reads checkpoint files. `docs/internals/checkpoint-format.md` gives the format.

Read `manifest` (what is saved, and how it is laid out), then the encoders that it calls: `tables`, `deltas`,
`objects` and `codecs`. `container` makes the bytes, and `files` replaces the file safely.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from thsub_engine._core.errors import CheckpointError, ThsubError
from thsub_engine.checkpoint import container, files, manifest
from thsub_engine.checkpoint.manifest import Snapshot

__all__ = ["checking_fit", "from_bytes", "naming_file", "read", "to_bytes", "write"]

# What decoding can raise for a file that has a right checksum, yet was not written by `write`.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ThsubError)


class CheckpointFileError(CheckpointError, OSError):
    """The system refused to read or write the file."""


class MissingCheckpointError(CheckpointFileError, FileNotFoundError):
    """There is no such file or folder."""


def write(path: str | os.PathLike[str], snapshot: Snapshot) -> None:
    """Replace the file at `path` in one step. Unless an error says otherwise, it leaves the file as it was."""
    with naming_file("save", path):
        pieces = _pieces(snapshot)
        with files.replacing(path) as file:
            file.writelines(pieces)


def read(path: str | os.PathLike[str]) -> Snapshot:
    with naming_file("load", path), files.reading(path) as file, checking_fit(container.damaged):
        return manifest.decode(*container.unpack(file))


def to_bytes(snapshot: Snapshot) -> bytes:
    return b"".join(_pieces(snapshot))


def from_bytes(data: bytes) -> Snapshot:
    return manifest.decode(*container.unpack_bytes(data))


def _pieces(snapshot: Snapshot) -> list[bytes | memoryview]:
    blocks = container.BlockWriter()
    return container.pack(manifest.encode(snapshot, blocks), blocks)


@contextmanager
def checking_fit(damaged: Callable[[str], CheckpointError]) -> Iterator[None]:
    """Turn each error of decoding into one that says that the file is damaged."""
    try:
        yield
    except CheckpointError:
        raise
    except _MALFORMED as error:
        raise damaged(f"its contents do not fit together ({error!r:.200})") from error


@contextmanager
def naming_file(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn each error into a CheckpointError that names the file."""
    opening = f"cannot {verb} {os.fspath(path)!r}"
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{opening}: {error}") from error.__cause__
    except OSError as error:
        kind = MissingCheckpointError if isinstance(error, FileNotFoundError) else CheckpointFileError
        raise kind(error.errno, f"{opening}: {error.strerror}") from error
