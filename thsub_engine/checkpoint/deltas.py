"""Encodes `Changes` as a part of the manifest and blocks, and decodes them.

There may be millions of deltas, so tables that have the same columns are joined and stored as one *stack*.
"""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from thsub_engine._core.errors import InputError, LateRowError
from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import REASONS, Delta
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import objects, tables
from thsub_engine.checkpoint.container import BlockReader, BlockWriter, Form


def encode(changes: Changes, blocks: BlockWriter) -> Form | None:
    if not changes:
        return None
    heads = [part for delta in changes for part in (delta.query, delta.start, delta.end)]
    sides = [*(side for delta in changes for side in (delta.removed, delta.added)), changes.late]
    by_columns = defaultdict(list)
    for number, side in enumerate(sides):
        by_columns[side.columns].append(number)
    stacks = [_stack(numbers, [sides[number] for number in numbers], blocks) for numbers in by_columns.values()]
    return {
        "heads": objects.encode(heads, blocks, lambda _: "a delta"),
        "stacks": stacks,
        "reasons": _reasons_form(changes, blocks),
        "rejected": encode_rejected(changes.rejected),
        "by": [[number, delta.key] for number, delta in enumerate(changes) if "_seq" not in delta.added.columns],
    }


def decode(form: Form | None, key: str | list[str] | None, blocks: BlockReader) -> Changes:
    if form is None:
        return Changes()
    heads = objects.decode(form["heads"], blocks)
    numbered = {number: side for stack in form["stacks"] for number, side in _unstack(stack, blocks)}
    *sides, late = (numbered[number] for number in range(len(numbered)))
    parts = zip(heads[::3], heads[1::3], heads[2::3], sides[::2], sides[1::2], strict=True)
    causes = _causes(form.get("reasons"), sides[::2], blocks)
    keys = dict(form.get("by", ()))  # of the deltas whose rows are not the stream's
    deltas = [Delta(*part, keys.get(n, key), causes=causes[n]) for n, part in enumerate(parts)]
    return Changes.of(deltas, late, decode_rejected(form.get("rejected", [])))


def encode_rejected(rejected: list[tuple[int, InputError]]) -> list[Any]:
    return [[position, str(error), error.column, isinstance(error, LateRowError)] for position, error in rejected]


def decode_rejected(form: list[Any]) -> list[tuple[int, InputError]]:
    return [(row, (LateRowError if is_late else InputError)(text, row, column)) for row, text, column, is_late in form]


def _reasons_form(changes: Changes, blocks: BlockWriter) -> Any:
    if any(delta.causes is None and len(delta.removed) for delta in changes):
        return None
    return blocks.array(np.frombuffer(b"".join(delta.causes or b"" for delta in changes), np.uint8))


def _causes(form: Any, removed: list[Table], blocks: BlockReader) -> list[bytes | None]:
    if form is None:
        return [None] * len(removed)
    bounds = [0, *accumulate(map(len, removed))]
    causes = blocks.array(form, "u1", bounds[-1]).tobytes()
    if max(causes, default=0) >= len(REASONS):
        raise ValueError("a delta has an unknown reason")
    return [causes[start:stop] for start, stop in pairwise(bounds)]


def _stack(numbers: list[int], sides: list[Table], blocks: BlockWriter) -> Form:
    return {
        "tables": blocks.counts(np.array(numbers)),
        "owners": blocks.counts(np.repeat(numbers, list(map(len, sides)))),
        "columns": tables.encode(Table.concat(sides), blocks),
    }


def _unstack(form: Form, blocks: BlockReader) -> list[tuple[int, Table]]:
    numbers, owners = blocks.counts(form["tables"]), blocks.counts(form["owners"])
    rows = tables.decode(form["columns"], len(owners), blocks)
    bounds = pairwise([0, *np.sort(np.searchsorted(owners, numbers, side="right")).tolist()])
    return [(number, rows.take(range(*bound))) for number, bound in zip(numbers.tolist(), bounds, strict=True)]
