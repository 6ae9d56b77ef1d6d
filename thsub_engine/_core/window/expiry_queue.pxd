cimport cython
from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint32_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NEVER, slot_t


@cython.final
cdef class ExpiryQueue:
    cdef Store store
    cdef vector[slot_t] queue   # from `head` on, in order of stamp; NO_SLOT where a row was removed
    cdef size_t head            # never at a hole
    cdef size_t holes
    cdef int64_t last_stamp     # of the queue
    cdef uint32_t dropped       # how many entries have been cut from the queue's front, modulo 2^32
    cdef map[int64_t, vector[slot_t]] strays    # by stamp: rows that came after a later one
    cdef vector[uint32_t]* spots                # by slot: where its entry is; NULL if rows are never removed

    cdef int push(self, const slot_t* slots, Py_ssize_t count) except -1 nogil
    cdef int push_alike(self, const slot_t* slots, Py_ssize_t count) except -1 nogil
    cdef void remove(self, slot_t slot) noexcept nogil
    cdef int take(self, int64_t limit, vector[slot_t]& slots) except -1 nogil
    cdef int peek(self, int64_t limit, vector[slot_t]& slots) except -1 nogil
    cdef void clear(self) noexcept nogil


cdef inline int64_t first_stamp(ExpiryQueue schedule) noexcept nogil:
    cdef int64_t first = NEVER
    if schedule.head < schedule.queue.size():
        first = schedule.store.stamps[schedule.queue[schedule.head]]
    return first if schedule.strays.empty() else min(first, dereference(schedule.strays.begin()).first)


cdef inline void fetch_entry(ExpiryQueue schedule, slot_t slot) noexcept nogil:
    """Ask for the memory that `remove` will need."""
    cdef uint32_t at = schedule.spots[0][slot] - schedule.dropped
    if at < schedule.queue.size():
        prefetch(&schedule.queue[at])
