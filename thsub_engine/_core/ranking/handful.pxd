from libcpp.vector cimport vector

from thsub_engine._core.ranking.roster cimport Roster, seat_t
from thsub_engine._core.vocabulary cimport Output, Step, slot_t

cdef enum:
    HANDFUL = 16  # the most rows, before and after a step, that these functions take


cdef int step_handful(vector[slot_t]& rows, const Roster* roster, const Step* step, Output* out) except -1 nogil
cdef int answer_handful(vector[slot_t]& rows, const Roster* roster, seat_t seat, Output* out) except -1 nogil
