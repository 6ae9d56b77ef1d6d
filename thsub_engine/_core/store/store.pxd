cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport RowFacts, slot_t

# A slot's state is one phase and any of the flags.
cdef enum:
    FREE = 0
    WAITING = 1         # for a window that has yet to close
    LIVE = 2            # in the last closed window
    RETIRED = 3         # in neither, but its values may yet be copied out
    PHASE = 3
    EXTRA_STEP = 4      # is in one window more than size // slide
    ARRIVING = 8        # became live in the step that is being made
    SKIPPED = 16        # has been counted as skipped
    BEING_FREED = 32    # only within `recycle`


@cython.final
cdef class Store:
    cdef RowFacts facts
    cdef dict columns               # name -> Cells, by slot
    cdef list names, stored         # the same, in order
    cdef vector[PyObject*] sources  # for each of those: its Cells in the batch last matched, or None
    cdef PyObject* telling          # the Cells that last told two rows apart, or NULL
    cdef Table lined_up             # a lasting batch for which `sources` holds, or None
    cdef readonly dict families     # name -> a mask of the families of the values that it has ever held
    cdef list derived               # each after those that it is made from
    cdef bint is_unfollowed         # a column has changed in a way that the derived ones have yet to follow
    cdef vector[int64_t] seqs
    cdef vector[int64_t] tie_breaks  # only with a key; without, a row's tie-break is its seq
    cdef vector[int64_t] stamps     # a waiting row's first step, and a live row's expiry; NEVER without a window
    cdef vector[uint8_t] states
    cdef vector[slot_t] free        # from `first_free` on, in the order in which they were freed
    cdef Py_ssize_t first_free
    cdef Py_ssize_t scattered       # slots freed outside runs since `free` was last put in order

    cdef dict match(self, Table batch, bint lasting)
    cdef int stage(self, Table batch, dict families) except -1
    cdef int adopt(self, Table batch, dict families, int64_t first_seq) except -1
    cdef int reserve(self, Py_ssize_t count) except -1
    cdef int write(self, Py_ssize_t start, Py_ssize_t count, int64_t first_seq, vector[slot_t]& slots) except -1
    cdef int unstage(self, Py_ssize_t committed) except -1
    cdef int recycle(self, vector[slot_t]& slots) except -1
    cdef bint same_row(self, slot_t one, slot_t other) except -1
    cdef int slots_in(self, uint8_t first_phase, uint8_t last_phase, vector[slot_t]& slots) except -1 nogil
    cdef int copy_out(self, dict cells, Py_ssize_t size, const slot_t* slots, Py_ssize_t count) except -1
    cdef Table table_of(self, vector[slot_t]& slots)


cdef inline Py_ssize_t free_count(Store store) noexcept nogil:
    return store.free.size() - store.first_free


cdef inline void fetch_telling_cell(Store store, slot_t slot) noexcept nogil:
    """Ask for the memory that `same_row` will most likely need."""
    if store.telling != NULL and (<Cells>store.telling).words != NULL:
        prefetch((<Cells>store.telling).words + slot)
