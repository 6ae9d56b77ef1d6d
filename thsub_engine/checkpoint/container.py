"""The bytes of a checkpoint: a header, a JSON manifest, blocks of raw values, and a checksum.

Nothing is compressed and each block is read once, so what is read is never larger than the file.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import CheckpointError

MAGIC: Final = b"\x89THSUB\r\n"
FORMAT: Final = 1
HEADER: Final = struct.Struct("<8sQQQ")  # magic, format, bytes in the file, bytes in the manifest
CHECKSUM: Final = struct.Struct("<I")
MAX_BYTES: Final = 2**38
ALIGNMENT: Final = 8
GRID: Final = 256
ITEM_TYPES: Final = {name: np.dtype(f"<{name}") for name in ("u1", "u2", "u4", "u8", "i8", "f8")}


def damaged(reason: str) -> CheckpointError:
    return CheckpointError(f"the file is damaged: {reason}; use an earlier copy, or push the rows again")


class BlockWriter:
    """Collects arrays. Each method returns what the manifest says of its block."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0

    def array(self, values: NDArray[Any]) -> list[Any]:
        name, start = values.dtype.str[1:], self.size
        self.pieces += [np.ascontiguousarray(values, ITEM_TYPES[name]).data, memoryview(_padding(values.nbytes))]
        self.size += values.nbytes + self.pieces[-1].nbytes
        return [name, start, len(values)]

    def counts(self, values: NDArray[Any]) -> list[Any]:
        """Whole numbers from 0 up, in the narrowest type that holds them."""
        return self.array(values.astype(np.min_scalar_type(values.max(initial=0))))

    def raw(self, data: bytes) -> list[Any]:
        return self.array(np.frombuffer(data, np.uint8))


class BlockReader:
    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._data = data
        self._unread = len(data)

    def array(self, block: list[Any], names: str, length: int | None = None) -> NDArray[Any]:
        """The block, which must be of one of the types in `names`, and of this length if one is given."""
        name, start, count = block
        if name not in names.split() or min(start, count) < 0 or start % ALIGNMENT or length not in (None, count):
            raise ValueError("a block has the wrong type or length")
        values = np.frombuffer(self._data, ITEM_TYPES[name], count, start)
        self._unread -= values.nbytes
        if self._unread < 0:
            raise ValueError("blocks overlap")
        return values

    def counts(self, block: list[Any], length: int | None = None) -> NDArray[Any]:
        return self.array(block, "u1 u2 u4 u8", length)

    def raw(self, block: list[Any]) -> memoryview:
        return self.array(block, "u1").data


def pack(manifest: dict[str, Any], blocks: BlockWriter) -> list[bytes | memoryview]:
    """The file, in pieces."""
    text = json.dumps(manifest, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
    text += b" " * len(_padding(len(text)))
    size = HEADER.size + len(text) + blocks.size + CHECKSUM.size
    _check_size(size)
    pieces: list[bytes | memoryview] = [HEADER.pack(MAGIC, FORMAT, size, len(text)), text, *blocks.pieces]
    return [*pieces, checksum(pieces)]


def unpack(file: BufferedReader) -> tuple[dict[str, Any], BlockReader]:
    header = file.read(HEADER.size)
    size, manifest_size = _sizes(header, os.fstat(file.fileno()).st_size)
    whole = np.empty(size - CHECKSUM.size, np.uint8)
    file.seek(0)
    file.readinto(whole.data)
    if file.read(CHECKSUM.size) != checksum([whole.data]):
        raise damaged("its checksum is wrong")
    whole.flags.writeable = False
    body = whole[HEADER.size :]
    return json.loads(str(body[:manifest_size].data, "utf-8", "surrogatepass")), BlockReader(body[manifest_size:])


def checksum(pieces: Iterable[bytes | memoryview]) -> bytes:
    """A CRC-32 in which each whole grid of words stands as the sums of its rows and of its columns.

    A CRC of every byte would take longer than pushing the rows did. Damage goes unseen by the sums only if it cancels
    out in every row and every column that it touches.
    """
    crc = 0
    for chunk in _chunks(pieces, 8 * GRID * GRID):
        if len(chunk) == 8 * GRID * GRID:
            grid = np.frombuffer(chunk, "<u8").reshape(GRID, GRID)
            chunk = np.concatenate([grid.sum(axis=1), grid.sum(axis=0)], dtype="<u8").tobytes()
        crc = zlib.crc32(chunk, crc)
    return CHECKSUM.pack(crc)


def _chunks(pieces: Iterable[bytes | memoryview], size: int) -> Iterator[bytes | bytearray | memoryview]:
    """The same bytes, cut every `size`."""
    begun = bytearray()
    for piece in pieces:
        rest = np.frombuffer(piece, np.uint8).data
        while (needed := size - len(begun)) <= len(rest):
            yield begun + rest[:needed] if begun else rest[:needed]
            begun, rest = bytearray(), rest[needed:]
        begun += rest
    yield begun


def _sizes(header: bytes, actual_size: int) -> tuple[int, int]:
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise CheckpointError("it is not a checkpoint; give a file that Engine.save wrote")
    if actual_size < HEADER.size + CHECKSUM.size:
        raise damaged(f"it is cut short, at {actual_size} bytes")
    _, version, size, manifest_size = HEADER.unpack(header)
    if version > FORMAT:
        raise CheckpointError(f"its format, {version}, is newer than this release's, {FORMAT}; upgrade thsub-engine")
    _check_size(actual_size)
    if actual_size != size:
        raise damaged(
            f"it is {'cut short' if actual_size < size else 'too long'}, at {actual_size:,} bytes of {size:,}"
        )
    if not version or manifest_size % ALIGNMENT or manifest_size > size:
        raise damaged("its header is wrong")
    return size, manifest_size


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CheckpointError(f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}; hold fewer rows or columns")


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)
