from libcpp.vector cimport vector

from thsub_engine._core.ranking.buffer cimport Buffer
from thsub_engine._core.ranking.roster cimport Roster, seat_t
from thsub_engine._core.ranking.row_index cimport RowIndex
from thsub_engine._core.ranking.screen cimport Screen
from thsub_engine._core.vocabulary cimport Output, Step


cdef cppclass Board:
    vector[Buffer] buffers      # by seat
    Screen* screen              # NULL while the queries are few
    vector[seat_t] unsettled    # empty between steps
    RowIndex rows
    float departure_work        # the screen's work for each marked row that departed, when last measured


cdef void free_board(Board* board) noexcept nogil
cdef int seat_queries(Board* board, const Roster* roster) except -1 nogil
cdef void unseat_query(Board* board, seat_t seat) noexcept nogil
cdef int step_board(Board* board, const Roster* roster, const Step* step, Output* out) except -1 nogil
cdef int check_board(Board* board, const Roster* roster) except -1
