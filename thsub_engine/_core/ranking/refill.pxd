from thsub_engine._core.ranking.board cimport Desk


cdef int refill(Desk* desk) except -1 nogil
