cimport cython

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.table.table cimport Table


@cython.final
cdef class GroupChanges:
    cdef dict buffers           # a ChangeBuffer for each `GroupBy` that has changes, by its serial number
    cdef dict blanks            # an empty column for each name that the rows of any `GroupBy` have
    cdef bint reads_stream      # some query has no `over=`

    cdef Table table(self, ChangeBuffer stream)
    cdef list deltas(self, ChangeBuffer stream)
