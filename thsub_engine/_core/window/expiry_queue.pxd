cimport cython
from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NEVER, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch


@cython.final
cdef class ExpiryQueue:
    cdef Store store
    cdef Array[slot_t] in_order     # from `head` on, by stamp; a removed row leaves a hole, NO_SLOT
    cdef size_t head                # never at a hole
    cdef size_t holes
    cdef int64_t last_stamp         # of `in_order`
    cdef uint64_t dropped           # entries cut from the front of `in_order`; plus a row's index, it never falls
    cdef size_t gap_start, gap_stop  # holes that a compaction is moving towards the head; none once it is past them
    cdef map[int64_t, vector[slot_t]] out_of_order  # by stamp: rows that came after one with a greater stamp
    cdef Array[uint32_t]* positions     # by slot: its index in its bucket, or in `in_order` plus `dropped`; or NULL

    cdef int push(self, const slot_t* slots, Py_ssize_t count) except -1 nogil
    cdef int push_same_stamp(self, const slot_t* slots, Py_ssize_t count) except -1 nogil
    cdef void remove(self, slot_t slot) noexcept nogil
    cdef int take(self, int64_t limit, vector[slot_t]& slots) except -1 nogil
    cdef int peek(self, int64_t limit, vector[slot_t]& slots) except -1 nogil
    cdef void clear(self) noexcept nogil


cdef inline int64_t first_stamp(ExpiryQueue queue) noexcept nogil:
    """The least stamp, or NEVER if the queue is empty."""
    cdef int64_t first = queue.store.stamps[queue.in_order[queue.head]] if queue.head < queue.in_order.size() else NEVER
    return first if queue.out_of_order.empty() else min(first, dereference(queue.out_of_order.begin()).first)


cdef inline void prefetch_entry(ExpiryQueue queue, slot_t slot) noexcept nogil:
    """Prefetch what `remove` will read."""
    cdef uint32_t at = queue.positions[0][slot] - queue.dropped
    if at < queue.in_order.size():
        prefetch(&queue.in_order[at])
