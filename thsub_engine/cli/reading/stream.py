"""The bytes of a file or pipe, as pieces of text."""

import bz2
import codecs
import gzip
import io
import lzma
import select
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, Final

import numpy as np

from thsub_engine._core.errors import InputError, LimitError

MAX_LINE: Final = 4_000_000  # bytes in a line, or in a row that spans several
PIECE_BYTES = 1 << 20
IDLE_SECONDS: Final = 0.1
ENCODINGS: Final = ["utf_8", "utf_16", "cp1252"]  # strictest first
DECOMPRESSORS: Final[dict[str, Callable[[Any], Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def check_length(length: int, line: int) -> None:
    if length > MAX_LINE:
        raise LimitError(f"line {line}: a row is longer than {MAX_LINE:,} bytes, the limit; is a quote left open?")


class InputStream:
    """A file, which can be read many times, or a pipe, which is read once and never waited on for more than it has."""

    def __init__(self, name: str, encoding: str | None, on_idle: Callable[[], None]) -> None:
        if name == "-" and sys.stdin is None:
            raise InputError("standard input is closed")
        self.path = None if name == "-" else Path(name)
        self.is_file = self.path is not None and self.path.is_file()
        self.done = 0.0  # the share of a file that the latest pass has read
        self._encoding = encoding
        self._on_idle = on_idle
        file_name = Path(self.path.name.lower() if self.path else "")
        self._decompress = DECOMPRESSORS.get(file_name.suffix)
        self.suffix = Path(file_name.stem).suffix if self._decompress else file_name.suffix

    def text(self) -> Iterator[str]:
        """The text in pieces of any size, with every kind of line end turned into a line feed."""
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        line = 1
        try:
            for decoded in _decode(self._bytes(), self._encoding):
                piece = line_ends.decode(decoded).replace("\ufeff", "")
                line += _count_lines(piece)
                yield piece
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            problem = f"line {line}: the byte {error.object[error.start]:#04x} does not fit the text's encoding"
            raise InputError(f"{problem}; name the right one with --encoding") from error
        except UnicodeError as error:
            raise InputError(f"{error}; name the right encoding with --encoding") from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # from the system, and not from a decompressor
                raise
            raise InputError(f"the compressed file is damaged: {error}") from error
        yield line_ends.decode("", final=True)

    def _bytes(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            raw: Any = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
            file = stack.enter_context(self._decompress(raw)) if self._decompress else raw
            if self.path and self.is_file:
                size = self.path.stat().st_size
                while data := file.read(PIECE_BYTES):
                    self.done = raw.tell() / max(size, raw.tell())
                    yield data
            else:
                yield from self._arrivals(raw, file)

    def _arrivals(self, raw: Any, file: Any) -> Iterator[bytes]:
        while True:
            while not _is_ready(raw, IDLE_SECONDS):
                self._on_idle()
            parts = [file.read1(PIECE_BYTES)]
            # A pipe holds little, and a fast writer has refilled it by now.
            while parts[-1] and file is raw and sum(map(len, parts)) < PIECE_BYTES and _is_ready(raw, 0):
                parts.append(file.read1(PIECE_BYTES))
            if parts[0]:
                yield b"".join(parts)
            if not parts[-1]:
                return


def _is_ready(raw: Any, seconds: float) -> bool:
    return bool(raw.seekable() or select.select([raw], [], [], seconds)[0])


def _count_lines(text: str) -> int:
    """Several times as fast as `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(errors="replace"), np.uint8) == ord("\n")))


def _decode(pieces: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    """Plain ASCII says nothing about the encoding, so that is chosen at the first piece with anything else."""
    held = b""
    while encoding is None:
        data = next(pieces, b"")
        held += data
        is_cut = data and len(held) <= MAX_LINE and not held.isascii()
        whole = _whole_characters(held) if is_cut else held
        if not whole.isascii():
            encoding = _encoding_of(whole)
        elif not data:
            yield held.decode("ascii")
            return
        else:
            yield whole.decode("ascii")
            held = held[len(whole) :]
    decoder = codecs.getincrementaldecoder(encoding)()
    yield from map(decoder.decode, chain([held], pieces))
    yield decoder.decode(b"", final=True)


def _whole_characters(data: bytes) -> bytes:
    """The bytes up to the last line end or comma: no character is cut there, if UTF-16 gets an even number."""
    end = max(0, *map(data.rfind, b"\n\r,}"))
    return data[: end + end % 2]


def _encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # Tables are not prose, so no reading is refused or preferred for how it looks.
    fits = from_bytes(sample, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    if not fits:
        raise InputError("this is not UTF-8, UTF-16 or Windows-1252 text; name its encoding with --encoding")
    return min((fit.encoding for fit in fits), key=ENCODINGS.index)
