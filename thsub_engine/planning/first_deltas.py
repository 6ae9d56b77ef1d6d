"""The deltas of a subscription that involves groups.

Its old and new answers may lie in two stores, so their difference is taken between tables and not in the change log.
"""

from collections.abc import Iterable

from thsub_engine._core.output.changes import Changes
from thsub_engine._core.output.delta import REASONS, Delta
from thsub_engine._core.output.netting import net_deltas
from thsub_engine._core.table.table import Table

TIE_BREAK_BYTES = 8


def first_delta(before: Table | None, after: Delta, per: tuple[str, ...]) -> Delta | None:
    """Return the delta from an old answer, if there was one, to that which `after` adds; None if it is empty."""
    if before is not None:
        is_comparable = set(before.columns) == set(after.added.columns)
        after = _replacing(before, after)
        after = net_deltas([after], per) if is_comparable else after
    return after if len(after.removed) + len(after.added) else None


def in_subscription_order(changes: Changes, earlier: int, names: Iterable[str]) -> Changes:
    """Sort the deltas after the `earlier` ones, and join each removal of a whole answer to its query's new answer."""
    first: dict[str, Delta] = {}
    for delta in changes[earlier:]:
        first[delta.query] = _replacing(first[delta.query].removed, delta) if delta.query in first else delta
    ordered = [first[name] for name in (names if len(first) > 1 else first) if name in first]
    return Changes.of([*changes[:earlier], *ordered], changes.late)


def _replacing(old: Table, new: Delta) -> Delta:
    """Return a delta that adds a whole answer, with an old answer removed too."""
    causes = bytes([REASONS.index("resubscribed")]) * len(old)
    tie_breaks = new.tie_breaks and bytes(TIE_BREAK_BYTES * len(old)) + new.tie_breaks
    return Delta(new.query, new.start, new.end, old, new.added, new.key, new.order, tie_breaks, causes)
