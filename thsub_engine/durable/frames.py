"""The bytes of a log file: a header, and frames of records. The folder's checkpoint has the same form."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import Final

from thsub_engine._core.errors import CheckpointError

MAGIC: Final = b"\x89THSLOG\n"
FORMAT: Final = 1
MARKER_BYTES: Final = 8
HEADER: Final = struct.Struct("<8sI8s")  # magic, format, marker
CHECKSUM: Final = struct.Struct("<I")
HEADER_BYTES: Final = HEADER.size + CHECKSUM.size
FRAME: Final = struct.Struct("<8sIQQ")  # marker, checksum of the rest, number, bytes of records
CHECKED_FROM: Final = MARKER_BYTES + CHECKSUM.size


def damaged(name: str, reason: str) -> CheckpointError:
    return CheckpointError(f"{name} is damaged: {reason}; use an earlier copy of the folder")


def new_header() -> tuple[bytes, bytes]:
    """Return a file's header, and the marker that starts its frames. That is random, so no row can imitate a frame."""
    marker = os.urandom(MARKER_BYTES)
    header = HEADER.pack(MAGIC, FORMAT, marker)
    return header + CHECKSUM.pack(zlib.crc32(header)), marker


class FrameReader:
    """Iterates over a file's frames, as numbers and bytes of records. It passes over a torn last frame."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self._data = name, data
        if len(data) < HEADER_BYTES or data[HEADER.size : HEADER_BYTES] != CHECKSUM.pack(
            zlib.crc32(data[: HEADER.size])
        ):
            raise damaged(name, "its header is wrong")
        magic, version, self.marker = HEADER.unpack_from(data)
        if magic != MAGIC or not version:
            raise damaged(name, "its header is wrong")
        if version > FORMAT:
            raise CheckpointError(
                f"its format, {version}, is newer than this release's, {FORMAT}; upgrade thsub-engine"
            )
        self.end = HEADER_BYTES  # of the last frame read

    def __iter__(self) -> Iterator[tuple[int, memoryview]]:
        data, view = self._data, memoryview(self._data)
        while self.end + FRAME.size <= len(data):
            marker, checksum, number, length = FRAME.unpack_from(data, self.end)
            start, stop = self.end + FRAME.size, self.end + FRAME.size + length
            if (
                marker != self.marker
                or stop > len(data)
                or checksum != zlib.crc32(view[self.end + CHECKED_FROM : stop])
            ):
                break
            self.end = stop
            yield number, view[start:stop]
        # A frame is started only when the one before it is whole, so one that has another after it was not torn.
        if data.find(self.marker, self.end + 1) >= 0:
            raise damaged(self.name, f"the frame at byte {self.end} is wrong, and is not the last")
