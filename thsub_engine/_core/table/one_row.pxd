cimport cython

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table


@cython.final
cdef class OneRow:
    cdef Table batch        # of one row
    cdef list names         # of the row's fields, in order
    cdef list cells         # for each of those; None if it is dropped. Then those that only `whole` has
    cdef Cells key          # those of the engine's key, if that is one column and the row has it; or None
    cdef bint has_objects   # some cell may hold one

    # For updates of some fields.
    cdef Table whole        # the batch, with the other columns of the store too; or None
    cdef list dense         # the store's list of dense columns when `whole` was made
    cdef list kept          # the StoredColumn of each of those other columns


cdef inline bint fill_row(OneRow one, dict row) except -1:
    """Put a row in the batch. Return False if it has other fields, or has them in another order."""
    cdef Py_ssize_t at = 0
    cdef Cells cells
    if len(row) != len(one.names):
        return False
    for name, value in row.items():
        if one.names[at] is not name and one.names[at] != name:
            return False
        cells = <Cells>one.cells[at]
        if cells is not None:
            cells.hold(value)
            one.has_objects |= cells.objects is not None
        at += 1
    return True


cdef inline int empty_row(OneRow one) except -1:
    """Release the row's objects."""
    if one.has_objects:
        one.has_objects = False
        for cells in one.cells:
            if cells is not None and (<Cells>cells).objects is not None:
                (<Cells>cells).objects[0] = None
    return 0
