"""Replacing a file so that a kill or a power cut leaves the old one or the new one, whole."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

from thsub_engine._core.errors import CheckpointError

OWNER_ONLY = 0o600


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BufferedReader]:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        _require_regular(os.fstat(file.fileno()))
        yield file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    """A draft that takes the place of `path`, or of what it links to, when the block ends well."""
    target = Path(os.path.realpath(os.fsdecode(path)))
    old = target.stat() if target.exists() else None
    if old:
        _require_regular(old)
    # Every save drafts under the same name, so killed ones do not pile up.
    draft = target.with_name(f".{target.name[:60]}.saving")
    with _claim(draft) as file:
        try:
            yield file
            file.flush()
            if old:
                _copy_permissions(old, file.fileno())
            os.fsync(file.fileno())
            draft.replace(target)
        finally:
            if _is_at(draft, file.fileno()):
                draft.unlink()
    with _opened(target.parent, os.O_RDONLY) as folder:
        os.fsync(folder)


def _claim(draft: Path) -> BufferedWriter:
    """A new file, locked until it is closed. Only the holder of a draft's lock may rename or remove it."""
    while True:
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY)
        except FileExistsError:
            _remove_if_abandoned(draft)
            continue
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if _is_at(draft, descriptor):
            return open(descriptor, "wb")
        os.close(descriptor)


def _remove_if_abandoned(draft: Path) -> None:
    """Waits for a save that is still writing it."""
    with suppress(FileNotFoundError), _opened(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if _is_at(draft, descriptor):
            draft.unlink()


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.lstat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    except PermissionError:
        mode &= ~stat.S_IRWXG  # those rights were meant for another group
    os.fchmod(descriptor, mode)


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise CheckpointError("it is a folder, a pipe or a device; give the path of a file")
