cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport FREE, RETIRED, Store, free_count
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport slot_t


cdef struct CellCopy:
    PyObject* source    # the batch's `Cells`
    int64_t* words      # the store's column
    int families        # these two are as the source had them when the copy was planned
    uint8_t tag


@cython.final
cdef class RowWriter:
    cdef Store store
    cdef vector[CellCopy] copies    # for each dense column
    cdef bint is_planned            # whoever changes the store's columns, or grows it, must clear this
    cdef bint copies_words          # a row is only its words: it has no object, and queries read them in place

    cdef int plan(self) except -1


cdef inline bint fits_plan(RowWriter writer) noexcept:
    """Whether a slot is free, and the batch's cells are of the planned types. It then needs no `match` or `adopt`."""
    cdef const CellCopy* copy = writer.copies.data()
    cdef const CellCopy* end = copy + writer.copies.size()
    if not writer.is_planned:
        return False
    while copy != end:
        if (<Cells>copy.source).tag != copy.tag or (<Cells>copy.source).families != copy.families:
            return False
        if (<Cells>copy.source).example is not None:
            return False
        copy += 1
    return free_count(writer.store) > 0


cdef inline int write_row(RowWriter writer, int64_t seq, vector[slot_t]& slots) except -1:
    """Do as `Store.write` does for a row that fits the plan. Unless `copies_words`, it has been staged."""
    if not writer.copies_words:
        return writer.store.write(0, 1, seq, slots)
    cdef const CellCopy* copy = writer.copies.data()
    cdef const CellCopy* end = copy + writer.copies.size()
    cdef int64_t* seqs = writer.store.seqs.data()
    cdef uint8_t* states = writer.store.states.data()
    cdef slot_t slot = writer.store.free.back()  # the last to be freed, which is likely to be in the cache
    if slots.size() != 1:
        slots.resize(1)
    writer.store.free.pop_back()
    slots[0], seqs[slot], states[slot] = slot, seq, RETIRED
    while copy != end:
        copy.words[slot] = (<Cells>copy.source).words[0]
        copy += 1
    return 0


cdef inline int recycle_row(RowWriter writer, vector[slot_t]& retired) except -1:
    """Do as `Store.recycle` does, if the list has one row and that is only its words. The next row takes its slot."""
    if writer.copies_words and retired.size() == 1:
        writer.store.free.push_back(retired[0])
        writer.store.states[retired[0]] = FREE
        retired.clear()
    return 0
