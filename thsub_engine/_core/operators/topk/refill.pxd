from thsub_engine._core.operators.topk.board cimport Desk


cdef int refill(Desk* desk) except -1 nogil
