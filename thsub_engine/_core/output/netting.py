"""Netting: successive deltas of one query become the one delta that has the same effect.

This works on tables that have left the engine. Inside a step, `util/netting.pxd` does the same for slots.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from thsub_engine._core.output.delta import REASONS, Delta, row_codes
from thsub_engine._core.store.order_column import sorted_positions
from thsub_engine._core.table.table import Table

OrderTerms = tuple[tuple[Any, bool], ...]  # the columns or distances that order equal scores, and whether each descends
RowPosition = tuple[int, int, int]  # which delta, which row of its table, and the row's tie-break


def net_deltas(deltas: Sequence[Delta], per: tuple[str, ...] = ()) -> Delta:
    """Return the difference between the answer before the first delta and the answer after the last.

    A row that is both removed and added with the same score drops out, within one delta too: so the delta that removes
    a whole answer and adds another nets to their difference. The rows are copies, in the order of an engine's deltas.
    """
    removed: dict[Hashable, RowPosition] = {}
    added: dict[Hashable, RowPosition] = {}
    identities = iter(_identities([table for delta in deltas for table in (delta.removed, delta.added)]))
    for number, delta in enumerate(deltas):
        tie_breaks = iter(tie_breaks_of(delta))
        for same, opposite in (removed, added), (added, removed):
            for position, (identity, tie_break) in enumerate(zip(next(identities), tie_breaks, strict=False)):
                if opposite.pop(identity, None) is None:
                    same[identity] = number, position, tie_break
    last = deltas[-1]
    gone, gone_ties = _gather([delta.removed for delta in deltas], removed.values(), per, last.order or ())
    new, new_ties = _gather([delta.added for delta in deltas], added.values(), per, last.order or ())
    causes = _net_causes(gone, deltas)
    return Delta(last.query, last.start, last.end, gone, new, last.key, last.order, gone_ties + new_ties, causes)


def _net_causes(gone: Table, deltas: Sequence[Delta]) -> bytes | None:
    """Give each row the reason for which its key last left. If that outranked a newer row, the key has changed."""
    removing = [delta for delta in deltas if len(delta.removed)]
    if any(delta.causes is None for delta in removing):
        return None
    names = deltas[-1].key or ("_seq",)
    if not len(gone) or not set(names) <= set(gone.columns):  # a sum's value
        return b"".join(delta.causes or b"" for delta in removing[-1:])[: len(gone)]
    own_keys, *keys = row_codes([gone, *(delta.removed for delta in removing)], names)
    own_rows, *rows = _identities([gone, *(delta.removed for delta in removing)])
    last: dict[Hashable, tuple[int, Hashable]] = {}
    for delta, codes, identities in zip(removing, keys, rows, strict=True):
        last.update(zip(codes, zip(delta.causes or b"", identities, strict=True), strict=True))
    outranked, changed = REASONS.index("outranked"), REASONS.index("changed")
    return bytes(
        changed if last[key][0] == outranked and last[key][1] != identity else last[key][0]
        for key, identity in zip(own_keys, own_rows, strict=True)
    )


def tie_breaks_of(delta: Delta) -> list[int]:
    """List the tie-break of each row of `removed`, and then of `added`."""
    if delta.tie_breaks is not None:
        return memoryview(delta.tie_breaks).cast("q").tolist()
    tables = delta.removed, delta.added
    return [seq for table in tables for seq in (table.tolist("_seq") if "_seq" in table.columns else [0] * len(table))]


def in_answer_order(table: Table, per: tuple[str, ...] = (), order: OrderTerms = ()) -> Table:
    """Sort rows by falling `_score`, then by `order` and `_seq`, and gather each group behind its first row."""
    return table if len(table) < 2 else table.take(_answer_positions(table, per, order, table["_seq"]))


def gather_groups(table: Table, per: tuple[str, ...]) -> Table:
    """Move each group's rows up behind its first row."""
    return table.take(_by_group(table, per, list(range(len(table))))) if per and len(table) > 1 else table


def _answer_positions(table: Table, per: tuple[str, ...], order: OrderTerms, tie_breaks: Any) -> list[int]:
    return _by_group(table, per, sorted_positions(table, (("_score", True), *order), np.array(tie_breaks, np.int64)))


def _by_group(table: Table, per: tuple[str, ...], positions: list[int]) -> list[int]:
    if not per:
        return positions
    (groups,) = row_codes([table], per)
    members = defaultdict(list)
    for position in positions:
        members[groups[position]].append(position)
    return [position for group in members.values() for position in group]


def _identities(tables: list[Table]) -> list[Iterable[Hashable]]:
    """List what tells the rows of each table apart. A sum's and a group's have no `_seq`, and go by their values."""
    identities = [_numbered_identities(table) for table in tables]
    by_columns = defaultdict(list)
    for number, table in enumerate(tables):
        if len(table) and "_seq" not in table.columns:
            by_columns[frozenset(table.columns)].append(number)
    for columns, numbers in by_columns.items():
        for number, codes in zip(numbers, row_codes([tables[n] for n in numbers], sorted(columns)), strict=True):
            identities[number] = [(columns, own) for own in codes]
    return identities


def _numbered_identities(table: Table) -> Iterable[Hashable]:
    if not len(table) or "_seq" not in table.columns:
        return ()
    if "_score" in table.columns:
        return zip(table.tolist("_seq"), table.tolist("_score"), strict=True)
    return table.tolist("_seq")


def _gather(
    tables: list[Table], rows: Collection[RowPosition], per: tuple[str, ...], order: OrderTerms
) -> tuple[Table, bytes]:
    """Copy these rows into one table in the order of an answer, and return it with their tie-breaks."""
    positions = defaultdict(list)
    for number, position, _ in rows:
        positions[number].append(position)
    parts = [tables[number].take(own) for number, own in positions.items()]
    table = Table.concat(parts) if parts else tables[-1].take([])
    tie_breaks = np.array([row[2] for row in rows], np.int64)  # `rows` are in order of their deltas, as the table is
    ordered = _answer_positions(table, per, order, tie_breaks)
    return table.take(ordered), tie_breaks[ordered].tobytes()
