cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.store cimport EXTRA_STEP, PHASE, WAITING, Store
from thsub_engine._core.table.scalars cimport wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.window.clock cimport Clock, ClockState, Pane, expiry_from
from thsub_engine._core.window.expiry_queue cimport ExpiryQueue

cdef enum:
    KEPT_SCRATCH = 1 << 15  # slots, of room that a list keeps from one step to the next


cdef struct KeyRows:
    slot_t live     # or NO_SLOT
    slot_t waiting  # the newest of a chain, or NO_SLOT


cdef struct Link:
    slot_t older, newer


@cython.final
cdef class Timeline:
    cdef Store store
    cdef Clock clock
    cdef CodeColumn keys            # or None
    cdef ExpiryQueue waiting, live  # by entry, and by expiry; unused without a window
    cdef Py_ssize_t held            # rows that are waiting or live
    cdef Pane pane                  # of the last row admitted
    cdef int64_t now                # the current step, or else the last one

    # The current step, from `next_step` until `finish_step`.
    cdef vector[slot_t] arrivals, departures
    cdef bint one_expiry            # the arrivals are known to expire together
    cdef bint is_gathering          # the two lists are being filled, and no row's state has changed yet

    # For the pipeline to take.
    cdef vector[slot_t] retired     # rows that no step will name again, whose slots can be freed
    cdef vector[slot_t] late        # rows to report as late

    # Only with a key.
    cdef Array[KeyRows] by_key      # by dictionary code
    cdef vector[slot_t] entering    # scratch: a step's arrivals, before each key keeps one
    cdef Array[Link] links          # by slot: the chain of a key's waiting rows
    cdef Array[uint32_t] positions   # by slot: where it is in a queue, or in `arrivals`
    cdef Array[wide] times          # by slot, in a time window
    cdef Array[uint8_t] has_expired  # by code, with `expires=`: the key last lost its row that way

    cdef int make_room(self, Py_ssize_t count) except -1
    cdef Py_ssize_t admit(self, const slot_t* slots, Py_ssize_t start, Py_ssize_t count) except -1 nogil
    cdef int admit_unwindowed(self, const slot_t* slots, Py_ssize_t count) except -1
    cdef int delete(self, vector[code_t]& codes, bint keep_waiting) except -1
    cdef int next_step(self) except -1 nogil
    cdef int finish_step(self) except -1 nogil
    cdef int live_rows(self, vector[slot_t]& slots) except -1 nogil
    cdef Py_ssize_t held_after(self, Table batch, const ClockState* state, vector[code_t]& deleted) except -1
    cdef int restore(self, slot_t slot, Py_ssize_t row, bint waiting) except -1
    cdef int rebuild(self) except -1


cdef inline int reserve_slots(vector[slot_t]& slots, size_t more) except -1 nogil:
    if slots.size() + more > slots.capacity():
        slots.reserve(2 * slots.size() + more)
    return 0


cdef inline int64_t expiry_of(Timeline timeline, slot_t slot) noexcept nogil:
    cdef uint8_t state = timeline.store.states[slot]
    cdef int64_t stamp = timeline.store.stamps[slot]
    return expiry_from(timeline.clock, stamp, state & EXTRA_STEP != 0) if state & PHASE == WAITING else stamp
