cimport cython

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.table.table cimport Table


@cython.final
cdef class Changes:
    cdef ChangeBuffer change_buffer  # None if it was made from deltas
    cdef readonly object number      # among the changes that a durable engine keeps; or None
    # The next three are made from the buffer when first asked for.
    cdef list deltas
    cdef Table whole
    cdef Table late_rows
    cdef list rejections             # or None
    cdef bint trims_heap             # when it is freed, since it has the last rows of a burst


cdef Changes changes_in(ChangeBuffer change_buffer)
cdef Changes with_rejected(Changes changes, list rejected)
