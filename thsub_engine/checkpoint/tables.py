"""Encodes a `Table` as a part of the manifest and blocks, and decodes it."""

import re
from typing import Any

import numpy as np

from thsub_engine._core.errors import short_repr
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import objects
from thsub_engine.checkpoint.codecs import TIME_UNIT
from thsub_engine.checkpoint.container import BlockReader, BlockWriter, Form

_COLUMN_TYPE = re.compile(rf"null|object|bool|(u?int|float)[0-9]{{1,2}}|(datetime|timedelta)64{TIME_UNIT}")


def encode(rows: Table, blocks: BlockWriter) -> Form:
    return {name: _column_form(rows, name, parts, blocks) for name, parts in rows.parts().items()}


def decode(form: Form, size: int, blocks: BlockReader) -> Table:
    if len(form.keys() - {"_seq", "_score"}) > MAX_COLUMNS:
        raise ValueError("there are too many columns")
    return Table.from_parts(size, {name: _column_parts(column, size, blocks) for name, column in form.items()})


def _column_form(rows: Table, name: str, parts: tuple[Any, ...], blocks: BlockWriter) -> Form:
    types, choices, words, values, present = parts

    def locate(position: int) -> str:
        row = position if present is None else present[position]
        owner = f"the row with _seq {rows['_seq'][row]}" if "_seq" in rows else "a deleted key"
        return f"column {short_repr(name)} of {owner}"

    if choices is not None:
        # Blank the unused half of each cell, which may still hold the value of a deleted row.
        uses_word = np.array([kind not in ("null", "object") for kind, _ in types])[choices]
        words = None if words is None else np.where(uses_word, words, 0)
        if values is not None:
            uses_object = choices == types.index(("object", None))
            values = np.where(uses_object, np.fromiter(values, object, len(values)), np.array(None)).tolist()
    return {
        "types": types,
        "choices": None if choices is None else blocks.array(choices),
        "words": None if words is None else blocks.array(words),
        "objects": None if values is None else objects.encode(values, blocks, locate),
        "rows": None if present is None else blocks.counts(present),
    }


def _column_parts(form: Form, size: int, blocks: BlockReader) -> tuple[Any, ...]:
    if not all(_COLUMN_TYPE.fullmatch(name) for name, _ in form["types"]):
        raise ValueError("a column has an unknown type")
    present = None if form.get("rows") is None else blocks.counts(form["rows"])  # format 1 has no such part
    size = size if present is None else len(present)
    return (
        form["types"],
        None if form["choices"] is None else blocks.array(form["choices"], "u1", size),
        None if form["words"] is None else blocks.array(form["words"], "i8", size),
        None if form["objects"] is None else objects.decode(form["objects"], blocks),
        present,
    )
