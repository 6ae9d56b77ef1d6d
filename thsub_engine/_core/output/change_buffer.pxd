cimport cython
from libc.stdint cimport uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.output.change_log cimport ChangeLog, Section
from thsub_engine._core.window.clock cimport Clock
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t


@cython.final
cdef class ChangeBuffer:
    cdef Clock clock
    cdef tuple key                  # the names of the key's columns
    cdef list names                 # of queries, by place in the order
    cdef Py_ssize_t size            # lines
    cdef dict cells                 # the stream's columns and `_seq`, for each line
    cdef Cells scores
    cdef vector[uint32_t] keys      # as in the log
    cdef vector[Section] sections
    cdef Py_ssize_t sums            # lines that are a sum's value; their `_seq` is -1
    cdef Py_ssize_t late_size
    cdef dict late_cells

    cdef int take(self, ChangeLog log, vector[slot_t]& late) except -1
    cdef Table table(self)
    cdef list deltas(self)
    cdef Table late(self)
