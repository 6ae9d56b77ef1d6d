cimport cython
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport ColumnSet
from thsub_engine._core.table.one_row cimport OneRow
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.window.feed cimport Feed
from thsub_engine._core.window.timeline cimport Timeline


@cython.final
cdef class RowMerger:
    cdef Timeline timeline
    cdef Feed feed                  # or None
    cdef ColumnSet columns          # the store's
    cdef tuple key                  # column names
    cdef list key_columns           # every derived column of the key, each after those that it is made from
    cdef object last_add            # the last `add=` that was checked and cannot change
    cdef tuple last_names           # the names in it

    # Of the batch being merged.
    cdef vector[slot_t] previous    # by row: the batch's last row before it with the same key, or NO_ROW
    cdef vector[slot_t] held_rows   # the rows whose key has a live row, rising
    cdef vector[slot_t] holders     # for each of those, the live row's slot

    cdef tuple checked_names(self, add)
    cdef Table merge(self, Table batch, tuple add, OneRow one)
    cdef int check_addends(self, Table batch, tuple add) except -1
    cdef int stage_keys(self, Table batch) except -1
    cdef int unstage_keys(self) except -1
