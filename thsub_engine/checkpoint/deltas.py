"""Changes as a description and blocks, and back.

There may be millions of deltas, so their tables are stored stacked, those of the same columns together.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.table.table import Table
from thsub_engine.checkpoint import objects, tables
from thsub_engine.checkpoint.container import BlockReader, BlockWriter
from thsub_engine.checkpoint.objects import Form


def encode(changes: Changes, blocks: BlockWriter) -> Form | None:
    if not changes:
        return None
    heads = [part for delta in changes for part in (delta.query, delta.start, delta.end)]
    sides = [*(side for delta in changes for side in (delta.removed, delta.added)), changes.late]
    alike = defaultdict(list)
    for number, side in enumerate(sides):
        alike[side.columns].append(number)
    stacks = [_stack(numbers, [sides[number] for number in numbers], blocks) for numbers in alike.values()]
    return {"heads": objects.encode(heads, blocks, lambda _: "a delta"), "stacks": stacks}


def decode(form: Form | None, key: str | list[str] | None, blocks: BlockReader) -> Changes:
    if form is None:
        return Changes()
    heads = objects.decode(form["heads"], blocks)
    numbered = {number: side for stack in form["stacks"] for number, side in _unstack(stack, blocks)}
    *sides, late = (numbered[number] for number in range(len(numbered)))
    parts = zip(heads[::3], heads[1::3], heads[2::3], sides[::2], sides[1::2], strict=True)
    return Changes.of([Delta(*part, key) for part in parts], late)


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
