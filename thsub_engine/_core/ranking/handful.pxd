from libc.math cimport NAN
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.ranking.entries cimport Entry
from thsub_engine._core.ranking.roster cimport Roster, seat_t
from thsub_engine._core.vocabulary cimport Output, Step, slot_t

cdef enum:
    HANDFUL = 32  # the most rows, before and after a step, that these functions take


cdef cppclass Handful:
    vector[Entry] rows  # in the first query's order; those that take no part in it come last, with a NaN score
    int32_t reseatings  # unless this is the roster's, the order and scores are of no use


cdef int step_handful(Handful* handful, const Roster* roster, const Step* step, Output* out) except -1 nogil
cdef int answer_handful(const Handful* handful, const Roster* roster, seat_t seat, Output* out) except -1 nogil
cdef int check_handful(const Handful* handful, const Roster* roster) except -1


cdef inline int add_slot(Handful* handful, const Roster* roster, slot_t slot) except -1 nogil:
    handful.rows.push_back(Entry(NAN, slot, 0))
    handful.reseatings = roster.reseatings - 1
    return 0


cdef inline Py_ssize_t list_slots(const Handful* handful, slot_t* slots) noexcept nogil:
    cdef size_t i
    for i in range(handful.rows.size()):
        slots[i] = handful.rows[i].slot
    return handful.rows.size()
