from thsub_engine._core.operators.topk.board cimport Board, Desk
from thsub_engine._core.operators.topk.roster cimport Roster, seat_t
from thsub_engine._core.types cimport Output, Step


cdef void free_board(Board* board) noexcept nogil
cdef int seat_queries(Board* board, Desk* desk) except -1 nogil
cdef void unseat_query(Board* board, seat_t seat) noexcept nogil
cdef int step_board(Board* board, Desk* desk, const Step* step, Output* out) except -1 nogil
cdef int check_board(Board* board, const Roster* roster) except -1
