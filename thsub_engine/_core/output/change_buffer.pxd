cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.output.change_log cimport ChangeLog, LoggedStep
from thsub_engine._core.store.copied_rows cimport CopiedRows
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.window.clock cimport Clock


@cython.final
cdef class ChangeBuffer:
    cdef Clock clock                # gives each step's bounds
    cdef tuple key                  # the names of the key's columns
    cdef list names                 # of the queries, by position in the order of subscription
    cdef list orders                # likewise: what `Delta.order` is
    cdef list spans                 # likewise: the `Span` that gives `Delta.start`, or None
    cdef bint has_sums              # the engine has had a sum, so `table` has the column `value`

    cdef Py_ssize_t size            # lines
    cdef CopiedRows rows            # by line; a sum's has a `_seq` of -1. None before the first `take`
    cdef Cells scores               # by line
    cdef vector[uint32_t] keys      # by line, as in the log
    cdef vector[uint8_t] reasons    # likewise
    cdef vector[int64_t] tie_breaks  # by line; empty without a key, where a row's is its `_seq`
    cdef vector[LoggedStep] steps
    cdef list schemas               # by step: the columns held then (see `ColumnSet.held_schema`); None if all are None
    cdef dict last_schema           # the columns held after the last step

    cdef object groups              # the same call's `GroupChanges`, in an engine that has a `GroupBy`; or None
    cdef Py_ssize_t late_size
    cdef CopiedRows late_rows       # or None

    cdef ChangeBuffer empty_copy(self)
    cdef int take(self, ChangeLog log, vector[slot_t]& late, vector[slot_t]& retired) except -1
    cdef Table table(self)
    cdef list deltas(self)
    cdef Table late(self)
