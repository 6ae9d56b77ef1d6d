"""Writes and reads a checkpoint's bytes: a header, a JSON manifest, blocks of raw values, and a checksum.

Nothing is compressed and no byte may be read twice, so a small file cannot ask for much memory.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable
from io import BufferedIOBase, BufferedReader, BytesIO
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import CheckpointError

MAGIC: Final = b"\x89THSUB\r\n"
FORMAT: Final = 2
HEADER: Final = struct.Struct("<8sQQQ")  # magic, format, bytes in the file, bytes in the manifest
CHECKSUM: Final = struct.Struct("<I")
MAX_BYTES: Final = 256 * 2**30
ALIGNMENT: Final = 8  # so that NumPy can use a block of 64-bit words in place
FORMAT_1_GRID: Final = 256
ITEM_TYPES: Final = {name: np.dtype(f"<{name}") for name in ("u1", "u2", "u4", "u8", "i8", "f8")}

Form: TypeAlias = dict[str, Any]  # a part of the manifest
Block: TypeAlias = list[Any]  # the manifest's reference to a block: [item type, first byte, number of items]


def damaged(reason: str) -> CheckpointError:
    return CheckpointError(f"the file is damaged: {reason}; use an earlier copy, or push the rows again")


class BlockWriter:
    """Collects the blocks of a file. Each method adds one, and returns the reference to put in the manifest."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0

    def array(self, values: NDArray[Any]) -> Block:
        name, start = values.dtype.str[1:], self.size
        self.pieces += [np.ascontiguousarray(values, ITEM_TYPES[name]).data, memoryview(_padding(values.nbytes))]
        self.size += values.nbytes + self.pieces[-1].nbytes
        return [name, start, len(values)]

    def counts(self, values: NDArray[Any]) -> Block:
        """Add non-negative integers, in the narrowest type that holds them."""
        return self.array(values.astype(np.min_scalar_type(values.max(initial=0))))

    def raw(self, data: bytes) -> Block:
        return self.array(np.frombuffer(data, np.uint8))


class BlockReader:
    """Gives the blocks of a file as arrays, without copying. A bad reference is a ValueError."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._data = data
        self._unread = len(data)

    def array(self, block: Block, names: str, length: int | None = None) -> NDArray[Any]:
        """The block, which must be of one of the types in `names`, and of this length if one is given."""
        name, start, count = block
        if name not in names.split() or min(start, count) < 0 or start % ALIGNMENT or length not in (None, count):
            raise ValueError("a block has the wrong type or length")
        values = np.frombuffer(self._data, ITEM_TYPES[name], count, start)
        self._unread -= values.nbytes
        if self._unread < 0:
            raise ValueError("blocks overlap")
        return values

    def counts(self, block: Block, length: int | None = None) -> NDArray[Any]:
        return self.array(block, "u1 u2 u4 u8", length)

    def raw(self, block: Block) -> memoryview:
        return self.array(block, "u1").data


def pack(manifest: Form, blocks: BlockWriter) -> list[bytes | memoryview]:
    """Return the bytes of a file, in pieces so that the blocks are not copied."""
    text = json.dumps(manifest, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
    text += b" " * len(_padding(len(text)))
    size = HEADER.size + len(text) + blocks.size + CHECKSUM.size
    _check_size(size)
    pieces: list[bytes | memoryview] = [HEADER.pack(MAGIC, FORMAT, size, len(text)), text, *blocks.pieces]
    return [*pieces, _checksum(pieces)]


def unpack(file: BufferedReader) -> tuple[Form, BlockReader]:
    """Read a file of any format, verify its size and checksum, and return its manifest and blocks."""
    return _unpack(file, os.fstat(file.fileno()).st_size)


def unpack_bytes(data: bytes) -> tuple[Form, BlockReader]:
    return _unpack(BytesIO(data), len(data))


def _unpack(file: BufferedIOBase, actual_size: int) -> tuple[Form, BlockReader]:
    version, size, manifest_size = _parse_header(file.read(HEADER.size), actual_size)
    whole = np.empty(size - CHECKSUM.size, np.uint8)
    file.seek(0)
    file.readinto(whole.data)
    if file.read(CHECKSUM.size) != _checksum(_format_1_pieces(whole) if version == 1 else [whole.data]):
        raise damaged("its checksum is wrong")
    whole.flags.writeable = False
    body = whole[HEADER.size :]
    return json.loads(str(body[:manifest_size].data, "utf-8", "surrogatepass")), BlockReader(body[manifest_size:])


def _checksum(pieces: Iterable[bytes | memoryview]) -> bytes:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return CHECKSUM.pack(crc)


def _format_1_pieces(whole: NDArray[np.uint8]) -> list[bytes | memoryview]:
    """What format 1's CRC covers: the row and column sums of each whole grid of words, and then the other bytes."""
    end = len(whole) - len(whole) % (8 * FORMAT_1_GRID**2)
    grids = whole[:end].view("<u8").reshape(-1, FORMAT_1_GRID, FORMAT_1_GRID)
    return [np.concatenate([grids.sum(axis=2), grids.sum(axis=1)], axis=1, dtype="<u8").tobytes(), whole[end:].data]


def _parse_header(header: bytes, actual_size: int) -> tuple[int, int, int]:
    """Return the format, the size of the file and the size of the manifest."""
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
    return version, size, manifest_size


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CheckpointError(f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}; hold fewer rows or columns")


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)
