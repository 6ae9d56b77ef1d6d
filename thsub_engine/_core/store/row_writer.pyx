"""`RowWriter`: lets a row of a reusable batch skip the checks that the row before it, of the same types, passed."""

cimport cython
from cpython.ref cimport PyObject

from thsub_engine._core.store.columns cimport StoredColumn
from thsub_engine._core.store.derived cimport Derived, RankColumn
from thsub_engine._core.store.store cimport Store


@cython.final
cdef class RowWriter:
    def __init__(self, Store store not None):
        self.store = store

    cdef int plan(self) except -1:
        """Plan for rows like the one that the store has just taken, from a batch that it has kept matched."""
        cdef StoredColumn column
        self.is_planned, self.copies_words = False, True
        self.copies.clear()
        if self.store.paths or not self.store.columns.is_ready():
            return 0
        for column in self.store.columns.dense:
            self.copies.push_back(
                CellCopy(<PyObject*>column.incoming, column.cells.words, column.incoming.families, column.incoming.tag)
            )
            # A NaN has no family, and is a gap that the derived columns must hear of.
            if not column.incoming.families or column.cells.objects is not None or not column.cells.tags.empty():
                self.copies_words = False
        for derived in self.store.derived:
            self.copies_words &= _reads_in_place(derived)
        self.is_planned = True
        return 0


cdef bint _reads_in_place(Derived column) noexcept:
    """Whether staging and committing a float that is not NaN would do nothing."""
    return isinstance(column, RankColumn) and (<RankColumn>column).shared and (<RankColumn>column).view.rests == NULL
