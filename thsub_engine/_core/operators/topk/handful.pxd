from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.entries cimport Entry
from thsub_engine._core.operators.topk.roster cimport Roster, seat_t
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.types cimport Output, Step, slot_t

cdef enum:
    HANDFUL = 32    # the most rows, before and after a step, that these functions take
    INLINE = 2      # so many need no allocation


# Its rows are in the first query's order; those that take no part in that query come last, with a NaN score.
cdef cppclass Handful:
    int32_t size
    int32_t reseatings      # unless this is the roster's, the order and scores are of no use
    vector[Entry] spilled   # room for the rows, once they have been more than INLINE
    Entry inline_rows[INLINE]


cdef int step_handful(Handful* handful, const Roster* roster, const Step* step, Output* out) except -1 nogil
cdef int answer_handful(Handful* handful, const Roster* roster, seat_t seat, Output* out) except -1 nogil
cdef int fill_handful(Handful* handful, const Roster* roster, const slot_t* slots, Py_ssize_t count) except -1 nogil
cdef int check_handful(Handful* handful, const Roster* roster) except -1


cdef inline Entry* rows_of(Handful* handful) noexcept nogil:
    return &handful.inline_rows[0] if handful.spilled.empty() else handful.spilled.data()


cdef inline Py_ssize_t list_slots(Handful* handful, slot_t* slots) noexcept nogil:
    cdef const Entry* rows = rows_of(handful)
    cdef Py_ssize_t i
    for i in range(handful.size):
        slots[i] = rows[i].slot
    return handful.size


cdef inline void empty_handful(Handful* handful) noexcept nogil:
    handful.size = 0
    release(handful.spilled)
