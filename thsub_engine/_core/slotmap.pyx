from libc.stdint cimport int32_t
from libc.string cimport memcpy

from thsub_engine._core.scratch cimport reset
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.vocabulary cimport slot_t


cdef int adapt(SlotMap* table, Py_ssize_t rows, Py_ssize_t capacity) except -1 nogil:
    # The gap between the two shares keeps a steady stream from changing form again and again.
    cdef bint dense = rows * (sized(6, 3) if table.dense else sized(3, 2)) >= capacity
    if dense != table.dense or (not dense and table.extent > 8 * (table.count + 8)):
        _rebuild(table, dense)
    return 0


cdef void forget_all(SlotMap* table) noexcept nogil:
    reset(table.cells)
    table.dense, table.extent, table.count = False, 0, 0


cdef int32_t* make_room(SlotMap* table, slot_t slot) except NULL nogil:
    cdef int32_t* cell
    cdef Py_ssize_t extent
    if table.dense:
        if slot >= table.extent:
            extent = <Py_ssize_t>slot + sized(64, 1)
            if <size_t>extent * table.words > table.cells.capacity():
                table.cells.reserve((extent + extent // 4) * table.words)  # a vector left to itself would double
            table.cells.resize(extent * table.words, ABSENT)
            table.extent = extent
        return entry(table, slot)
    if 4 * table.count >= 3 * table.extent:
        _rebuild(table, False)
    cell = bucket_of(table, slot)
    cell[0] = slot
    return cell + 1


cdef void erase_hashed(SlotMap* table, slot_t slot) noexcept nogil:
    """Later entries of the run move back into the hole, so no tombstone is left."""
    cdef Py_ssize_t stride = table.words + 1, mask = table.extent - 1
    cdef int32_t* cells = table.cells.data()
    cdef Py_ssize_t hole = (bucket_of(table, slot) - cells) // stride, bucket = (hole + 1) & mask
    while cells[bucket * stride] != ABSENT:
        if (bucket - home_bucket(table, cells[bucket * stride])) & mask >= (bucket - hole) & mask:
            memcpy(&cells[hole * stride], &cells[bucket * stride], stride * sizeof(int32_t))
            hole = bucket
        bucket = (bucket + 1) & mask
    cells[hole * stride] = ABSENT


cdef int _rebuild(SlotMap* table, bint dense) except -1 nogil:
    cdef SlotMap fresh
    cdef Py_ssize_t i, stride = table.words + (not table.dense)
    cdef const int32_t* cell
    cdef int32_t* words
    fresh.words, fresh.dense, fresh.shift, fresh.extent, fresh.count = table.words, dense, 29, 0, 0
    if not dense:
        fresh.extent = 8
        while 3 * fresh.extent <= 4 * table.count:
            fresh.extent, fresh.shift = 2 * fresh.extent, fresh.shift - 1
        fresh.cells.resize(fresh.extent * (table.words + 1), ABSENT)
    for i in range(table.extent):
        cell = &table.cells[i * stride]
        if cell[0] != ABSENT:
            words = insert(&fresh, i if table.dense else cell[0])
            memcpy(words, cell + (not table.dense), table.words * sizeof(int32_t))
    table.cells.swap(fresh.cells)
    table.dense, table.shift, table.extent = dense, fresh.shift, fresh.extent
    return 0
