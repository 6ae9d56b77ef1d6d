"""Many deltas of one query as one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from thsub_engine import Delta, Table
from thsub_engine._core.table import scalars

Source = tuple[int, int]  # a delta's position, and a row's position in one of its tables


def netted(deltas: Sequence[Delta], key: tuple[str, ...], per: tuple[str, ...]) -> Delta:
    """The difference between the answer before the first delta and that after the last. It may be empty.

    Its rows are copies, so it keeps nothing else of the pushes alive.
    """
    removed: dict[Hashable, Source] = {}
    added: dict[Hashable, Source] = {}
    for number, delta in enumerate(deltas):
        for table, same, opposite in (delta.removed, removed, added), (delta.added, added, removed):
            for position, identity in enumerate(_identities(table)):
                if opposite.pop(identity, None) is None:
                    same[identity] = number, position
    last = deltas[-1]
    gone = _gathered([delta.removed for delta in deltas], removed.values())
    new = _gathered([delta.added for delta in deltas], added.values())
    return Delta(last.query, last.start, last.end, _in_order(gone, per), _in_order(new, per), key)


def _identities(table: Table) -> Iterable[Hashable]:
    if not len(table):
        return ()
    columns = table.columns
    if "_seq" not in columns:
        return map(repr, table.tolist("value"))  # a sum, which may be NaN
    if "_score" in columns:
        return zip(table.tolist("_seq"), table.tolist("_score"), strict=True)
    return table.tolist("_seq")


def _gathered(tables: list[Table], sources: Iterable[Source]) -> Table:
    positions = defaultdict(list)
    for number, position in sources:
        positions[number].append(position)
    parts = [tables[number].take(own) for number, own in positions.items()]
    return Table.concat(parts) if parts else tables[-1].take([])


def _in_order(table: Table, per: tuple[str, ...]) -> Table:
    """Best first or by `_seq`, and each group's rows together."""
    if len(table) < 2:
        return table
    table = table.take(np.lexsort([table["_seq"], *([-table["_score"]] if "_score" in table.columns else [])]))
    if not (groups := [table.tolist(name) for name in per if name in table.columns]):
        return table
    numbers: dict[Hashable, int] = {}
    named = [tuple(value if scalars.measure(value)[0] else None for value in row) for row in zip(*groups, strict=True)]
    return table.take(np.argsort([numbers.setdefault(group, len(numbers)) for group in named], kind="stable"))
