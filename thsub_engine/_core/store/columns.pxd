cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch

# A slot's marks.
cdef enum:
    COUNTED = 1     # its row is in the `holders` of the fields that it has
    HAS_RARE = 2    # its row has an entry in `rare_cells`


@cython.final
cdef class StoredColumn:
    cdef object name
    cdef Cells cells            # by slot; a rare column's are empty, and only carry its type
    cdef bint is_rare
    cdef Array[uint8_t] has     # of an optional column, by slot: whether the row has the field; otherwise empty
    cdef Py_ssize_t holders     # of an optional or rare column: how many counted rows have the field
    cdef object given           # the matched batch's Cells or SparseCells; None if it lacks the field
    cdef Cells incoming         # once the batch is adopted, the same with a cell for each of its rows


@cython.final
cdef class ColumnSet:
    cdef dict by_name           # every StoredColumn, in the order of the output
    cdef list dense             # those that are not rare
    cdef list optional          # the dense ones that some rows lack
    cdef bint is_declared       # the columns are fixed, and every row has them all
    cdef bint varies            # some column is optional or rare; only then are rows marked and counted
    cdef Py_ssize_t capacity    # slots
    cdef dict rare_cells        # slot -> {rare column: its one cell}
    cdef Array[uint8_t] marks   # by slot
    cdef vector[slot_t] uncounted   # written and not yet counted, in order of `_seq`, from `first_uncounted` on
    cdef size_t first_uncounted

    cdef Table batch            # the batch last matched; a reusable one stays here between pushes
    cdef bint is_regular        # it has exactly the dense columns, in every row
    cdef list rare_given        # the rare columns that it has

    cdef dict schema            # what `held_schema` last returned, or None if that is stale
    cdef bint has_changed       # a column or a type has changed; the pipeline resets this
    cdef bint has_moved         # dense cells have moved or changed their tags; the store resets this
    cdef bint has_unheld        # some column may have no holder

    cdef int match(self, Table batch) except -1
    cdef bint is_ready(self) noexcept
    cdef int adopt(self, const uint8_t* occupied, Py_ssize_t rows) except -1
    cdef int unmatch(self) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef int write_marks(self, Py_ssize_t start, const slot_t* slots, Py_ssize_t count) except -1
    cdef int count_written(self, const int64_t* seqs, int64_t pushed) except -1
    cdef int count(self, const slot_t* slots, Py_ssize_t count, bint held) except -1
    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1
    cdef int drop_unheld(self) except -1
    cdef dict held_schema(self, bint is_empty)
    cdef bint same_rare_cells(self, slot_t one, slot_t other) except -1
    cdef object column_at(self, name, const slot_t* slots, Py_ssize_t count)


cdef inline void prefetch_row(ColumnSet columns, slot_t slot) noexcept:
    """Prefetch a row's cells, and the objects in them."""
    cdef PyObject** dense = PySequence_Fast_ITEMS(columns.dense)
    cdef Py_ssize_t i
    for i in range(len(columns.dense)):
        if (<StoredColumn>dense[i]).cells.words != NULL:
            prefetch((<StoredColumn>dense[i]).cells.words + slot)
    for i in range(len(columns.dense)):  # last, since this waits for the list's item
        if (<StoredColumn>dense[i]).cells.objects is not None:
            prefetch(PySequence_Fast_ITEMS((<StoredColumn>dense[i]).cells.objects)[slot])
