"""`Folder`: the names, the lock and the open files of a durable engine."""

import fcntl
import os
import re
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Final

from thsub_engine._core.errors import CheckpointError
from thsub_engine.checkpoint import files
from thsub_engine.durable import frames

CHECKPOINT: Final = "thsub.checkpoint"
LOCK: Final = "thsub.lock"
LOG_NAME: Final = re.compile(r"thsub-([0-9]{8,})\.log")
OWNER_ONLY: Final = 0o700


class Folder:
    """Holds a folder until it is closed or dropped. It is made if there is none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(os.fsdecode(path)))
        self.checkpoint = self.path / CHECKPOINT
        self._descriptors: list[int] = []
        # A forked child must call this too, or its copy of the descriptor would keep the lock.
        self.close = weakref.finalize(self, _close_all, self._descriptors)
        self.close.atexit = False
        _make_folder(self.path)
        try:
            fcntl.flock(self._open(self.path / LOCK, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise CheckpointError("another engine has it open, in this process or another; close that one") from None

    def unlock(self) -> None:
        """Give the folder up at once, even if a child that is being started still has the descriptor."""
        if self._descriptors:
            fcntl.flock(self._descriptors[0], fcntl.LOCK_UN)
        self.close()

    def owns(self, path: str | os.PathLike[str]) -> bool:
        """Whether a path is, or may come to be, one of the engine's files."""
        folder, name = os.path.split(os.path.realpath(os.fsdecode(path)))
        return folder == str(self.path) and (name in (CHECKPOINT, LOCK) or LOG_NAME.fullmatch(name) is not None)

    def log(self, number: int) -> Path:
        return self.path / f"thsub-{number:08}.log"

    def log_numbers(self) -> list[int]:
        return sorted(int(match[1]) for name in os.listdir(self.path) if (match := LOG_NAME.fullmatch(name)))

    def create_log(self, number: int) -> bytes:
        """Make an empty log file that survives a power cut, and return its marker."""
        header, marker = frames.new_header()
        with files.replacing(self.log(number)) as file:
            file.write(header)
        return marker

    def open_log(self, number: int) -> int:
        return self._open(self.log(number), 0)

    def close_log(self, descriptor: int) -> None:
        self._descriptors.remove(descriptor)
        os.close(descriptor)

    def remove_logs_before(self, first: int) -> None:
        for number in self.log_numbers():
            if number < first:
                self.log(number).unlink()

    def remove_drafts(self) -> None:
        """Remove what a killed compaction was writing."""
        for draft in self.path.glob(".thsub[.-]*.saving"):
            draft.unlink()

    def _open(self, path: Path, flags: int) -> int:
        self._descriptors.append(os.open(path, os.O_RDWR | flags, files.OWNER_ONLY))
        return self._descriptors[-1]


def _make_folder(path: Path) -> None:
    if not path.exists():
        _make_folder(path.parent)
        with suppress(FileExistsError):
            path.mkdir(OWNER_ONLY)
        files.sync_folder(path.parent)


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        with suppress(OSError):
            os.close(descriptors.pop())
