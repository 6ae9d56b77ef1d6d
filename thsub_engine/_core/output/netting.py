"""Netting: successive deltas of one query become the one delta that has the same effect.

This works on tables that have left the engine. Inside a step, `util/netting.pxd` does the same for slots.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from thsub_engine._core.output.delta import Delta, row_codes
from thsub_engine._core.table.table import Table

RowPosition = tuple[int, int]  # which delta, and which row of its table


def net_deltas(deltas: Sequence[Delta], per: tuple[str, ...] = ()) -> Delta:
    """Return the difference between the answer before the first delta and the answer after the last.

    A row that is both removed and added with the same score drops out, within one delta too: so the delta that removes
    a whole answer and adds another nets to their difference. The rows are copies, in the order of an engine's deltas.
    """
    removed: dict[Hashable, RowPosition] = {}
    added: dict[Hashable, RowPosition] = {}
    for number, delta in enumerate(deltas):
        for table, same, opposite in (delta.removed, removed, added), (delta.added, added, removed):
            for position, identity in enumerate(_identities(table)):
                if opposite.pop(identity, None) is None:
                    same[identity] = number, position
    last = deltas[-1]
    gone = _gather([delta.removed for delta in deltas], removed.values())
    new = _gather([delta.added for delta in deltas], added.values())
    return Delta(last.query, last.start, last.end, in_answer_order(gone, per), in_answer_order(new, per), last.key)


def in_answer_order(table: Table, per: tuple[str, ...] = ()) -> Table:
    """Sort rows by falling `_score` and then by `_seq`, and gather each group behind its first row."""
    if len(table) < 2:
        return table
    order = np.lexsort([table["_seq"], *([-table["_score"]] if "_score" in table.columns else [])])
    return gather_groups(table.take(order), per)


def gather_groups(table: Table, per: tuple[str, ...]) -> Table:
    """Move each group's rows up behind its first row."""
    if len(table) < 2 or not (names := tuple(name for name in per if name in table.columns)):
        return table
    first_rows: dict[Hashable, int] = {}
    (groups,) = row_codes([table], names)
    return table.take(np.argsort([first_rows.setdefault(group, i) for i, group in enumerate(groups)], kind="stable"))


def _identities(table: Table) -> Iterable[Hashable]:
    if not len(table):
        return ()
    if "_seq" not in table.columns:
        return map(repr, table.tolist("value"))  # a sum, which may be NaN
    if "_score" in table.columns:
        return zip(table.tolist("_seq"), table.tolist("_score"), strict=True)
    return table.tolist("_seq")


def _gather(tables: list[Table], rows: Iterable[RowPosition]) -> Table:
    positions = defaultdict(list)
    for number, position in rows:
        positions[number].append(position)
    parts = [tables[number].take(own) for number, own in positions.items()]
    return Table.concat(parts) if parts else tables[-1].take([])
