cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport ColumnSet
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport RowFacts, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch

# A slot's state is one phase and any of the flags.
cdef enum:
    FREE = 0
    WAITING = 1         # for a window that has yet to close
    LIVE = 2            # in the last closed window
    RETIRED = 3         # in neither, but its values may yet be copied out
    PHASE = 3           # the mask of the four above
    EXTRA_STEP = 4      # is in one window more than size // slide
    ARRIVING = 8        # became live in the step that is being made
    SKIPPED = 16        # has been counted as skipped
    BEING_FREED = 32    # only within `recycle`


@cython.final
cdef class Store:
    cdef RowFacts facts             # the operators' view of the arrays below
    cdef ColumnSet columns          # as they were pushed
    cdef list derived               # the columns that queries need, each after those that it is made from
    cdef readonly dict families     # for each name seen, held or not: a mask of the families of the values it has had
    cdef dict paths                 # for each name with dots that is followed: how many derived columns read it
    cdef Table followed             # while there are any, the matched batch with a column for each
    cdef list staged_cells          # keeps alive what derived columns may borrow from until `unstage`
    cdef bint is_reusable           # the matched batch will be filled again
    cdef bint is_ready              # and it needs no adopting
    cdef bint is_writing            # between `adopt` and `unstage`
    cdef Cells last_differing       # the column in which `same_row` last found a difference, or None

    # By slot.
    cdef Array[int64_t] seqs
    cdef Array[int64_t] tie_breaks   # only with a key; without, a row's tie-break is its seq
    cdef Array[int64_t] stamps      # a waiting row's first step, and a live row's expiry; NEVER without a window
    cdef Array[uint8_t] states

    cdef Array[slot_t] free         # from `first_free` on, in the order in which they were freed
    cdef Py_ssize_t first_free
    cdef Py_ssize_t scattered       # slots freed outside slot ranges since `free` was last sorted

    cdef dict match(self, Table batch, bint reusable)
    cdef int stage(self, Table batch, dict families) except -1
    cdef int adopt(self, Table batch, dict families) except -1
    cdef int reserve(self, Py_ssize_t count) except -1
    cdef int write(self, Py_ssize_t start, Py_ssize_t count, int64_t first_seq, vector[slot_t]& slots) except -1
    cdef int unstage(self, Py_ssize_t committed) except -1
    cdef int recycle(self, vector[slot_t]& slots) except -1
    cdef bint same_row(self, slot_t one, slot_t other) except -1
    cdef int slots_in(self, uint8_t first_phase, uint8_t last_phase, vector[slot_t]& slots) except -1 nogil
    cdef dict schema(self)
    cdef Table table_of(self, vector[slot_t]& slots)


cdef inline Py_ssize_t free_count(Store store) noexcept nogil:
    return store.free.size() - store.first_free


cdef inline void prefetch_for_same_row(Store store, slot_t slot) noexcept nogil:
    """Prefetch the cell that `same_row` will read first."""
    if store.last_differing is not None and store.last_differing.words != NULL:
        prefetch(store.last_differing.words + slot)
