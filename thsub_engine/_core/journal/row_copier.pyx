"""`RowCopier`: copies a pipeline's rows in pieces, while pushes go on between them.

A slot's row changes only together with its `_seq` or its state. So the copier remembers those two for each slot, and
goes round the store copying the slots where they differ. When one piece covers the whole store, the pieces so far,
with later ones overriding earlier ones, are the rows of that moment.
"""

import numpy as np

from thsub_engine._core.snapshot import copy_rows

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.store cimport FREE, LIVE, PHASE, WAITING, Store
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BLOCK = 64  # slots that are compared at once


@cython.final
cdef class RowCopier:
    cdef Pipeline pipeline
    cdef vector[int64_t] seqs       # by slot, as last seen
    cdef vector[uint8_t] states
    cdef Py_ssize_t next_slot       # where the next piece starts
    cdef readonly bint is_complete  # no slot was out of date after the last piece

    def __init__(self, Pipeline pipeline not None):
        cdef size_t capacity = pipeline.store.facts.capacity
        self.pipeline = pipeline
        self.seqs.reserve(2 * capacity)  # so that no piece has to move them
        self.states.reserve(2 * capacity)

    def copy_piece(self, Py_ssize_t most):
        """Copy about `most` rows. The caller holds the pipeline's lock.

        Return the slots that have been emptied, and those that are copied, with the parts that `copy_rows` gives.
        """
        cdef Store store = self.pipeline.store
        cdef vector[slot_t] emptied, copied
        cdef Py_ssize_t slot, count, visited = 0, capacity = store.facts.capacity
        for slot in range(capacity, <Py_ssize_t>self.states.size()):  # the store has shrunk
            if _is_held(self.states[slot]):
                emptied.push_back(slot)
        if <Py_ssize_t>self.states.size() > capacity:
            self.seqs.resize(capacity)
            self.states.resize(capacity)
        while visited < capacity and <Py_ssize_t>copied.size() < most:
            if self.next_slot >= capacity:
                self.next_slot = 0
            count = min(sized(BLOCK, 2), capacity - self.next_slot)
            _compare(self, store, self.next_slot, count, emptied, copied)
            self.next_slot += count
            visited += count
        self.is_complete = visited >= capacity
        slots = _as_array(copied)
        return _as_array(emptied), slots, *copy_rows(self.pipeline, slots)


cdef inline bint _is_held(uint8_t state) noexcept:
    return state & PHASE == WAITING or state & PHASE == LIVE


cdef int _compare(
    RowCopier copier, Store store, Py_ssize_t start, Py_ssize_t count, vector[slot_t]& emptied, vector[slot_t]& copied
) except -1:
    """List the slots of one block that have changed, and remember them as they are now."""
    cdef Py_ssize_t slot
    if <Py_ssize_t>copier.states.size() < start + count:
        copier.seqs.resize(start + count)
        copier.states.resize(start + count, FREE)
    if not (
        memcmp(&copier.seqs[start], &store.seqs[start], count * sizeof(int64_t))
        or memcmp(&copier.states[start], &store.states[start], count)
    ):
        return 0
    for slot in range(start, start + count):
        if copier.seqs[slot] != store.seqs[slot] or copier.states[slot] != store.states[slot]:
            if _is_held(store.states[slot]):
                copied.push_back(slot)
            elif _is_held(copier.states[slot]):
                emptied.push_back(slot)
            copier.seqs[slot], copier.states[slot] = store.seqs[slot], store.states[slot]
    return 0


cdef object _as_array(vector[slot_t]& slots):
    array = np.empty(slots.size(), np.int32)
    cdef slot_t[::1] view = array
    if not slots.empty():
        memcpy(&view[0], slots.data(), slots.size() * sizeof(slot_t))
    return array
