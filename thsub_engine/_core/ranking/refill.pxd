from thsub_engine._core.ranking.buffer cimport Buffer
from thsub_engine._core.ranking.roster cimport Roster, seat_t
from thsub_engine._core.ranking.row_index cimport RowIndex


cdef int refill(Buffer* buffer, Py_ssize_t size, RowIndex* rows, const Roster* roster, seat_t seat) except -1 nogil
