"""Reads the bytes of a file or pipe, and yields them as pieces of text."""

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
from pathlib import Path
from typing import Any, Final

from thsub_engine._core.errors import InputError, LimitError
from thsub_engine._core.util.extras import require

MAX_LINE: Final = 4_000_000  # bytes in a line, or in a row that spans several
PIECE_BYTES = 1 << 20
IDLE_SECONDS: Final = 0.1  # how often a quiet pipe calls `on_idle`
ENCODINGS: Final = ["utf_8", "utf_16", "cp1252"]  # in order of preference
NON_ASCII: Final = bytes(range(128, 256))
DECOMPRESSORS: Final[dict[str, Callable[[Any], Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: require("pyarrow", "cli").input_stream(file, compression="zstd"),
}


def check_length(length: int, line: int) -> None:
    if length > MAX_LINE:
        raise LimitError(f"line {line}: a row is longer than {MAX_LINE:,} bytes, the limit; is a quote left open?")


def is_pipe(name: str) -> bool:
    """Whether this input can be read only once."""
    return name == "-" or not (Path(name).is_file() or Path(name).is_dir())


class InputStream:
    """A file or folder, which can be read many times, or a pipe, whose text is yielded as soon as it arrives."""

    def __init__(self, name: str, encoding: str | None, on_idle: Callable[[], None]) -> None:
        if name == "-" and sys.stdin is None:
            raise InputError("standard input is closed")
        self.path = None if name == "-" else Path(name)
        self.is_pipe = is_pipe(name)
        self.may_grow = False  # the file's last line may be half written
        self.parts: list[str] = []  # the files of a folder that earlier passes or runs read, in their order
        self.done = 0.0  # the share of a file that the latest pass has read
        self._size: int | None = None
        self._encoding = encoding
        self._on_idle = on_idle
        file_name = Path(self.path.name.lower() if self.path else "")
        self._decompress = DECOMPRESSORS.get(file_name.suffix)
        self.suffix = Path(file_name.stem).suffix if self._decompress else file_name.suffix

    def text(self) -> Iterator[str]:
        """Yield the text in pieces of any size, with every kind of line end turned into a line feed."""
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        decoder, line = _Decoder(self._encoding), 1
        try:
            for data in _whole_characters(self._bytes()):
                piece = line_ends.decode(decoder.decode(data, line)).replace("\ufeff", "")
                line += piece.count("\n")
                yield piece
            yield line_ends.decode("" if self.may_grow else decoder.decode(b"", line, final=True), final=True)
        except UnicodeDecodeError as error:
            raise _wrong_encoding(error, line) from error
        except UnicodeError as error:
            raise InputError(f"{error}; name the right encoding with --encoding") from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # from the system, and not from a decompressor
                raise
            raise InputError(f"the compressed file is damaged: {error}") from error

    def _bytes(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            raw: Any = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
            file = stack.enter_context(self._decompress(raw)) if self._decompress else raw
            if self.path and not self.is_pipe:
                # Each pass over a growing file must see the same rows, so all end where the first did.
                size = self._size = self.path.stat().st_size if self._size is None else self._size
                is_pinned = self.may_grow and file is raw
                while data := file.read(min(PIECE_BYTES, size - raw.tell()) if is_pinned else PIECE_BYTES):
                    self.done = raw.tell() / max(size, raw.tell())
                    yield data
            else:
                yield from self._arrivals(raw, file)

    def _arrivals(self, raw: Any, file: Any) -> Iterator[bytes]:
        while True:
            while not _is_ready(raw, IDLE_SECONDS):
                self._on_idle()
            parts = [file.read1(PIECE_BYTES)]
            # One read of a pipe gives little. Take what else is ready, so that a fast writer gets large batches.
            while parts[-1] and file is raw and sum(map(len, parts)) < PIECE_BYTES and _is_ready(raw, 0):
                parts.append(file.read1(PIECE_BYTES))
            if parts[0]:
                yield b"".join(parts)
            if not parts[-1]:
                return


class _Decoder:
    """Decodes in the given encoding, or else in the one that fits the first line that is not ASCII."""

    def __init__(self, encoding: str | None) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        self._not_utf8: InputError | None = None  # names the byte that ruled UTF-8 out

    def decode(self, data: bytes, line: int, *, final: bool = False) -> str:
        if self._decoder is None:
            if data.isascii():
                return data.decode()
            encoding = _encoding_of(next(text for text in data.splitlines() if not text.isascii()))
            self._decoder = codecs.getincrementaldecoder(encoding)()
            if encoding == "cp1252":
                try:
                    data.decode()
                except UnicodeDecodeError as error:
                    self._not_utf8 = _wrong_encoding(error, line)
        # Text with both valid multi-byte UTF-8 and invalid bytes is damaged UTF-8, and not Windows-1252.
        if self._not_utf8 and not data.decode(errors="ignore").isascii():
            raise self._not_utf8
        return self._decoder.decode(data, final)


def _encoding_of(line: bytes) -> str:
    from charset_normalizer import from_bytes

    # Rows are not prose, so no encoding is ruled out or preferred for how its text looks. UTF-16 needs an even length.
    fits = from_bytes(line + b" " * (len(line) % 2), cp_isolation=ENCODINGS, threshold=float("inf"))
    return min((fit.encoding for fit in fits), key=ENCODINGS.index, default="utf_8")


def _wrong_encoding(error: UnicodeDecodeError, first_line: int) -> InputError:
    line = first_line + error.object.count(b"\n", 0, error.start)
    problem = f"line {line}: the byte {error.object[error.start]:#04x} does not fit the text's encoding"
    return InputError(f"{problem}; correct it, or name the right one with --encoding")


def _whole_characters(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the pieces anew after an ASCII byte, so that none ends inside a character of UTF-8."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        whole = data.rstrip(NON_ASCII) if len(rest) < MAX_LINE else data
        rest = data[len(whole) :]
        yield whole
    yield rest


def _is_ready(raw: Any, seconds: float) -> bool:
    return bool(raw.seekable() or select.select([raw], [], [], seconds)[0])
