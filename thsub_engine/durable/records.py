"""Joins the compiled encoder of records to the checkpoint's encoding of values."""

from typing import Any, Final

from thsub_engine._core.errors import CheckpointError, InputError, short_repr
from thsub_engine._core.journal.decoder import RecordDecoder
from thsub_engine._core.journal.encoder import RecordEncoder
from thsub_engine.checkpoint import container, objects
from thsub_engine.checkpoint.codecs import CODECS, kind_name


class UnstorableValueError(InputError, CheckpointError):
    """A call has a value that no file can hold."""


def _split(value: object) -> tuple[str, list[Any]]:
    kind = kind_name(value)
    return kind, list(CODECS[kind].split(value))


def _join(kind: str, parts: list[Any]) -> Any:
    arity, _, join, _ = CODECS[kind]
    if arity and len(parts) != arity:
        raise ValueError("an object has the wrong number of parts")
    return join(*parts) if arity else join(parts)


def _pack(values: list[Any], column: str | None, rows: list[int] | None) -> bytes:
    row = None

    def locate(position: int) -> str:
        nonlocal row
        row = None if rows is None else rows[position]
        return "the call" if row is None else f"row {row}: column {short_repr(column)}"

    blocks = container.BlockWriter()
    try:
        layers = objects.encode(values, blocks, locate)
    except CheckpointError as error:
        raise UnstorableValueError(str(error), row, column) from None
    return b"".join(container.pack({"objects": layers}, blocks))


def _unpack(data: bytes) -> list[Any]:
    form, blocks = container.unpack_bytes(data)
    return objects.decode(form["objects"], blocks)


encode: Final = RecordEncoder(_split, _pack).encode


def new_decoder() -> RecordDecoder:
    return RecordDecoder(_join, _unpack)
