cimport cython

from thsub_engine._core.outbox cimport Outbox
from thsub_engine._core.table cimport Table


@cython.final
cdef class Changes:
    cdef Outbox outbox  # None if it was made from deltas
    cdef list deltas    # these three are made when first asked for
    cdef Table whole
    cdef Table late_rows


cdef Changes changes_in(Outbox outbox)
