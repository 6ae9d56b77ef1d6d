"""`Changes`: what one call to an engine changed."""

from collections.abc import Sequence

import numpy as np

cimport cython

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.delta cimport Delta
from thsub_engine._core.output.group_changes cimport GroupChanges
from thsub_engine._core.table.table cimport Table, new_table, stacked
from thsub_engine._core.util.array cimport trim_heap


@cython.final
@cython.freelist(4)
cdef class Changes:
    """A sequence of `Delta`s, by window and then by subscription. It is false if it has none, no late row and no
    rejected one.
    """

    def __init__(self):
        self.deltas, self.late_rows = [], Table.from_columns({"_seq": np.empty(0, np.int64)})

    def __dealloc__(self):
        if self.trims_heap:
            self.change_buffer = self.deltas = self.whole = self.late_rows = None
            trim_heap()

    @staticmethod
    def of(deltas, Table late=None, rejected=()):
        """Make changes from deltas, late rows and rejected ones."""
        cdef Changes changes = Changes()
        changes.deltas = [<Delta?>delta for delta in deltas if delta is not None]
        if late is not None:
            changes.late_rows = late
        changes.rejections = list(rejected)
        return changes

    @property
    def table(self):
        """Every removed and added row in one `Table`, with the extra columns `_query`, `_end` and `_op`."""
        if self.whole is None:
            self.whole = _table_in(self.change_buffer) if self.change_buffer is not None else _table_of(_deltas(self))
        return self.whole

    @property
    def late(self):
        """The rows that came late, with `_seq`."""
        if self.late_rows is None:
            self.late_rows = self.change_buffer.late() if self.change_buffer is not None else Table()
        return self.late_rows

    @property
    def rejected(self):
        """With `on_error="skip"`: the position in the batch and the `InputError` of each row that was not taken."""
        return self.rejections or []

    def __bool__(self):
        if self.rejections:
            return True
        if self.change_buffer is not None:
            groups = <GroupChanges>self.change_buffer.groups
            return self.change_buffer.size + self.change_buffer.late_size > 0 or bool(groups and groups.buffers)
        return bool(self.deltas or self.late_rows)

    def __len__(self):
        return len(_deltas(self))

    def __iter__(self):
        return iter(_deltas(self))

    def __getitem__(self, index):
        return (<object>_deltas(self))[index]

    def __eq__(self, other):
        if not isinstance(other, Changes):
            return NotImplemented
        if _rejections(self) != _rejections(other):
            return False
        return _deltas(self) == _deltas(other) and (self.late == other.late or not (self.late or other.late))

    def __reduce__(self):
        return _unpickle, (_deltas(self), self.late, self.number, self.rejected)

    def __repr__(self):
        deltas = _deltas(self)
        parts = [repr(delta) for delta in deltas[:5]]
        if len(deltas) > 5:
            parts.append(f"and {len(deltas) - 5:,} more")
        if self.late:
            parts.append(f"{len(self.late):,} late")
        if self.rejections:
            parts.append(f"{len(self.rejections):,} rejected")
        return f"Changes({', '.join(parts)})"


Sequence.register(Changes)


def _unpickle(deltas, late, number=None, rejected=()):
    cdef Changes changes = Changes.of(deltas, late, rejected)
    changes.number = number
    return changes


cdef Changes changes_in(ChangeBuffer change_buffer):
    cdef Changes changes = Changes.__new__(Changes)
    changes.change_buffer = change_buffer
    return changes


cdef Changes with_rejected(Changes changes, list rejected):
    """Return a copy that has these rejected rows, since changes that are empty are shared between calls."""
    cdef Changes copy = changes_in(changes.change_buffer)
    copy.deltas, copy.late_rows, copy.rejections = changes.deltas, changes.late_rows, rejected
    return copy


cdef list _rejections(Changes changes):
    return [(position, str(error)) for position, error in changes.rejections or ()]


cdef inline list _deltas(Changes changes):
    if changes.deltas is None:
        changes.deltas = _deltas_in(changes.change_buffer) if changes.change_buffer is not None else []
    return changes.deltas


cdef inline list _deltas_in(ChangeBuffer buffer):
    return buffer.deltas() if buffer.groups is None else (<GroupChanges>buffer.groups).deltas(buffer)


cdef inline Table _table_in(ChangeBuffer buffer):
    return buffer.table() if buffer.groups is None else (<GroupChanges>buffer.groups).table(buffer)


cdef Table _table_of(list deltas):
    """Build `Changes.table` without a buffer."""
    sides = [(delta, sign, side) for delta in deltas for sign, side in ((-1, delta.removed), (1, delta.added))]
    cdef Table rows = stacked([side for _, _, side in sides])
    cdef Table extra = Table.from_columns({
        "_seq": _joined(sides, "_seq", np.int64(-1)),
        "_score": _joined(sides, "_score", np.float64("nan")),
        "_query": [delta.query for delta, _, side in sides for _ in range(len(side))],
        "_end": [delta.end for delta, _, side in sides for _ in range(len(side))],
        "_op": np.array([sign for _, sign, side in sides for _ in range(len(side))], np.int64),
    })
    cells = {name: column for name, column in rows.cells.items() if name not in extra.cells}
    return new_table(cells | extra.cells, 0, rows.size)


cdef object _joined(list sides, str name, absent):
    """Join one column of all tables, with `absent` in those that lack it."""
    parts = [side[name] if name in side.columns else np.full(len(side), absent) for _, _, side in sides if side]
    return np.concatenate([np.full(0, absent), *parts])
