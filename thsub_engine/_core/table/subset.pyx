"""Copies some rows of a batch, as if the others had never been in it.

`Table.take` keeps each column's type. Here the rows that are left out leave no trace in it.
"""

from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, family_bits, new_cells, read_cell, tag_at
from thsub_engine._core.table.scalars cimport NONE_TAG, OBJECT_TAG, TEXT, Reading
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse, rows_at
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport slot_t


cdef Table subset(Table batch, vector[slot_t]& rows):
    """Copy these rows, which must be rising, without the fields that none of them has."""
    cdef dict cells = {}
    for name, column in batch.cells.items() if rows.size() else ():
        taken = _cells_at(column, rows) if type(column) is Cells else _sparse_at(column, rows)
        if taken is not None:
            cells[name] = taken
    return new_table(cells, 0, rows.size())


cdef Cells _cells_at(Cells source, vector[slot_t]& rows):
    cdef Reading reading
    cdef slot_t row
    cdef uint8_t tag
    cdef bint is_text = source.families == 1 << TEXT and source.example is None
    if source.tags.empty() and (source.tag != OBJECT_TAG or is_text):
        return rows_at(source, rows.data(), rows.size())
    cdef Cells cells = new_cells()
    cells.frame_type = source.frame_type
    for row in rows:
        tag = tag_at(source, row)
        if tag == OBJECT_TAG:
            cells.append(source.objects[row])
        elif tag == NONE_TAG:
            cells.pad(cells.size + 1)
        else:
            read_cell(source, row, &reading)
            cells.append_word(tag, source.words[row])
            cells.families |= family_bits(source, row, reading.family)
    return cells


cdef object _sparse_at(SparseCells source, vector[slot_t]& rows):
    """Return `Cells` if all these rows have the field, None if none has, and otherwise `SparseCells`."""
    cdef vector[slot_t] holders, values
    cdef size_t i, at = source.rank(rows[0])
    for i in range(rows.size()):
        while at < source.rows.size() and source.rows[at] < rows[i]:
            at += 1
        if at < source.rows.size() and source.rows[at] == rows[i]:
            holders.push_back(i)
            values.push_back(at)
    if values.empty():
        return None
    cdef Cells cells = _cells_at(source.values, values)
    if values.size() == rows.size():
        return cells
    cdef SparseCells sparse = new_sparse(cells)
    sparse.rows.swap(holders)
    return sparse
