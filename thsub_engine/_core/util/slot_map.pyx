"""The parts of `SlotMap` that are not inline; slot_map.pxd describes it."""

from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.slot_ranges cimport Piece, before, next_piece
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    LEAST_BUCKET_BITS = 3
    SPARE_SLOTS = 64  # by which the array grows past a new slot


cdef int adapt(SlotMap* table, Py_ssize_t rows, Py_ssize_t capacity) except -1 nogil:
    # Dense from a third of the store's rows, and until a sixth, so that a steady stream keeps one form.
    # It is 1.5x on a keyed skyline. A hash table is rebuilt smaller when under an eighth full.
    cdef bint dense = rows * (sized(6, 3) if table.dense else sized(3, 2)) >= capacity
    if dense != table.dense or (not dense and table.extent > 8 * (table.count + 8)):
        _rebuild(table, dense)
    return 0


cdef int list_present(SlotMap* table, const slot_t* slots, Py_ssize_t count, vector[slot_t]& present) except -1 nogil:
    cdef Piece piece = before(slots)
    cdef slot_t slot
    cdef Py_ssize_t i
    while table.count and next_piece(&piece, slots + count):
        # Scan a small hash table, and do not look up each slot of a range: 1.4x on a skyline that slides by 10,000.
        if piece.is_range and not table.dense and table.extent < 2 * piece.count:
            for i in range(table.extent):
                slot = table.cells[i * (table.words + 1)]
                if <uint32_t>slot - <uint32_t>piece.slots[0] < <uint32_t>piece.count:
                    present.push_back(slot)
        else:
            for slot in piece.slots[:piece.count]:
                if contains(table, slot):
                    present.push_back(slot)
    return 0


cdef void forget_all(SlotMap* table) noexcept nogil:
    table.cells.release()
    table.dense, table.extent, table.count = False, 0, 0


cdef int32_t* make_room(SlotMap* table, slot_t slot) except NULL nogil:
    cdef int32_t* cell
    cdef Py_ssize_t extent
    if table.dense:
        if slot >= table.extent:
            extent = <Py_ssize_t>slot + sized(SPARE_SLOTS, 1)
            if <size_t>extent * table.words > table.cells.capacity():
                table.cells.reserve((extent + extent // 4) * table.words)  # an array left to itself would double
            table.cells.resize(extent * table.words, ABSENT)
            table.extent = extent
        return entry(table, slot)
    if 4 * table.count >= 3 * table.extent:  # three quarters full
        _rebuild(table, False)
    cell = bucket_of(table, slot)
    cell[0] = slot
    return cell + 1


cdef void erase_hashed(SlotMap* table, slot_t slot) noexcept nogil:
    """Erase by backward shift: later entries of the probe sequence fill the hole, so no tombstone is left."""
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
    fresh.words, fresh.dense, fresh.shift, fresh.extent, fresh.count = table.words, dense, 32 - LEAST_BUCKET_BITS, 0, 0
    if not dense:
        fresh.extent = 1 << LEAST_BUCKET_BITS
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
