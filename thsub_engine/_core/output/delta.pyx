"""`Delta`: the exact difference between two answers of one query."""

from thsub_engine._core.errors import QueryError

cimport cython

from thsub_engine._core.store.dictionary cimport Dictionary
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.paths cimport with_paths
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport MISSING_CODE

REASONS = "resubscribed", "outranked", "changed", "expired", "deleted"


@cython.final
@cython.freelist(16)
cdef class Delta:
    """What one window changed in the answer to `query`: apply `removed`, then `added`."""

    def __init__(
        self, query, start, end, Table removed not None, Table added not None, key=(), order=None, tie_breaks=None,
        causes=None,
    ):
        self.query, self.start, self.end, self.removed, self.added = query, start, end, removed, added
        self.key = (key,) if isinstance(key, str) else tuple(key or ())
        self.order, self.tie_breaks, self.causes = order, tie_breaks, causes

    @property
    def entered(self):
        """`added`, without the keys (or, with no key, the rows) that are also in `removed`."""
        return _without(self.added, self.removed, self.key)

    @property
    def left(self):
        """`removed`, without the keys (or, with no key, the rows) that are also in `added`."""
        return _without(self.removed, self.added, self.key)

    @property
    def reasons(self):
        """For each row of `left`, why it left: "expired", "deleted", "changed", "outranked" or "resubscribed"."""
        positions = _positions_without(self.removed, self.added, self.key)
        if positions and self.causes is None:
            raise QueryError("this delta has no reasons: only an Engine reports them, and a Cluster does not")
        return [REASONS[(<object>self.causes)[i]] for i in positions]

    def __eq__(self, other):
        if not isinstance(other, Delta):
            return NotImplemented
        return _fields(self)[:5] == _fields(other)[:5]

    def __reduce__(self):
        return Delta, _fields(self)

    def __repr__(self):
        bounds = "" if self.end is None else f" [{self.start}, {self.end})"
        return f"<Delta {self.query!r}{bounds}: -{len(self.removed)} +{len(self.added)}>"


cdef Delta new_delta(query, start, end, Table removed, Table added, tuple key):
    cdef Delta delta = Delta.__new__(Delta)
    delta.query, delta.start, delta.end, delta.removed, delta.added, delta.key = query, start, end, removed, added, key
    return delta


cdef tuple _fields(Delta delta):
    return (
        delta.query, delta.start, delta.end, delta.removed, delta.added,
        delta.key, delta.order, delta.tie_breaks, delta.causes,
    )


cdef Table _without(Table table, Table other, tuple key):
    positions = _positions_without(table, other, key)
    return table if len(positions) == table.size else table.take(positions)


cdef object _positions_without(Table table, Table other, tuple key):
    """List the rows of `table` whose keys, or with no key whose `_seq`s, are not in `other`."""
    names = key or ("_seq",)
    if not (len(table) and len(other) and all([name in table.cells and name in other.cells for name in names])):
        return range(table.size)
    codes, other_codes = row_codes([table, other], names)
    others = set(other_codes)
    return [i for i, own in enumerate(codes) if own not in others]


def row_codes(tables, names):
    """For each table, list a tuple for each row, equal where an engine takes these columns as one key or group."""
    cdef Dictionary dictionary = Dictionary()
    return [list(zip(*[_codes(table, name, dictionary) for name in names])) for table in tables]


cdef list _codes(Table table, name, Dictionary dictionary):
    cdef Py_ssize_t i
    cdef Cells cells = with_paths(table, [name]).column(name)
    if cells is None:
        return [MISSING_CODE] * table.size
    return [dictionary.code_of_cell(cells, i, True) for i in range(table.size)]
