cimport cython

from thsub_engine._core.store.derived cimport CodeColumn, Derived, NumberColumn
from thsub_engine._core.table.column cimport Cells, family_bits, read_cell, tag_at
from thsub_engine._core.table.scalars cimport MISSING, OBJECT_TAG, Reading
from thsub_engine._core.types cimport code_t


cdef class CellColumn(Derived):
    cdef Cells cells        # by slot: the store's own while that has a dense column, and otherwise a copy
    cdef Cells staged       # the batch's, or None
    cdef int refused        # a mask of the families that are an error
    cdef str problem        # what that error says


@cython.final
cdef class ComparedColumn(CellColumn):
    cdef NumberColumn order


@cython.final
cdef class ByColumn(Derived):
    cdef CodeColumn coded
    cdef bint has_lists     # `coded` is a CodeListColumn
    cdef bint refuses       # a value that cannot be hashed is an error
    cdef Cells examples     # by code: a value that has had it, unless that was an integer or text

    cdef Cells values_of(self, const code_t* codes, Py_ssize_t count)


cdef inline int append_cell(Cells cells, Cells source, Py_ssize_t i) except -1:
    """Append one cell of `source`, and widen the column's type by only that."""
    cdef Reading reading
    if tag_at(source, i) == OBJECT_TAG:
        return cells.append(source.objects[i])
    read_cell(source, i, &reading)
    if reading.family == MISSING:
        return cells.pad(cells.size + 1)
    cells.families |= family_bits(source, i, reading.family)
    return cells.append_word(tag_at(source, i), source.words[i])
