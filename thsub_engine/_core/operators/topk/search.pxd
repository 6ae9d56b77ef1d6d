from thsub_engine._core.operators.topk.board cimport Desk
from thsub_engine._core.operators.topk.roster cimport Rank, seat_t

# Work is counted in rows that a search scores.
cdef enum:
    NODE_WORK = 4
    OFFER_WORK = 5


cdef int search_rows(Desk* desk, seat_t seat, Rank old_bar) except -1 nogil
