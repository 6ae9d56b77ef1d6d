from libc.stdint cimport int32_t

from thsub_engine._core.operators.topk.factors cimport BATCH, Factors
from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.row_tree cimport slot_of, ticket_t
from thsub_engine._core.operators.topk.screen cimport Screen
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t


cdef struct Batch:
    Py_ssize_t count
    bint newest_first   # arrivals that pass in numbers are on a rising trend, where the last are the best
    slot_t slots[BATCH]
    ticket_t* tickets[BATCH]


# A row of the batch that may clear the bar of a point of the screen.
cdef struct Pair:
    int32_t point
    int32_t row


# It may raise bars. Returns how many of the pairs were under theirs.
ctypedef int (*take_t)(void* context, const Pair* pairs, Py_ssize_t count) except -1 nogil

cdef Py_ssize_t screen_batch(
    Screen* screen, const Roster* roster, const Batch* batch, Factors* factors, take_t take, void* context
) except -1 nogil


cdef inline Py_ssize_t full_batch() noexcept nogil:
    return sized(BATCH, 5)


cdef inline void add_stretch(Batch* batch, ticket_t* tickets, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, start = batch.count
    for i in range(count):
        batch.slots[start + i] = slot_of(tickets[i])
    for i in range(count):
        batch.tickets[start + i] = tickets + i
    batch.count += count
