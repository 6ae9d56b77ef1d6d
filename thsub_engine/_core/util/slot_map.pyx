from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.util.slot_ranges cimport Piece, before, next_piece
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t

cdef enum:
    BATCH = 256


cdef int adapt(SlotMap* table, Py_ssize_t rows, Py_ssize_t capacity) except -1 nogil:
    # The gap between the two shares keeps a steady stream from changing form again and again.
    cdef bint dense = rows * (sized(6, 3) if table.dense else sized(3, 2)) >= capacity
    if dense != table.dense or (not dense and table.extent > 8 * (table.count + 8)):
        _rebuild(table, dense)
    return 0


cdef int list_present(SlotMap* table, const slot_t* slots, Py_ssize_t count, vector[slot_t]& present) except -1 nogil:
    cdef Piece piece = before(slots)
    while table.count and next_piece(&piece, slots + count):
        if piece.is_range and not table.dense and table.extent < 2 * piece.count:
            _list_between(table, piece.slots[0], piece.count, present)
        else:
            _look_up(table, piece.slots, piece.count, present)
    return 0


cdef inline int _list_between(SlotMap* table, slot_t first, uint32_t count, vector[slot_t]& present) except -1 nogil:
    """A small hash table is quicker read through than asked about each slot of a run."""
    cdef const int32_t* cell = table.cells.data()
    cdef Py_ssize_t stride = table.words + 1
    for _ in range(table.extent):
        if <uint32_t>cell[0] - <uint32_t>first < count:
            present.push_back(cell[0])
        cell += stride
    return 0


cdef inline int _look_up(SlotMap* table, const slot_t* slots, Py_ssize_t size, vector[slot_t]& present) except -1 nogil:
    cdef slot_t found[BATCH]
    cdef Py_ssize_t i, kept, start = 0
    while start < size:
        kept = 0
        for i in range(start, min(size, start + BATCH)):
            found[kept] = slots[i]
            kept += contains(table, slots[i])
        present.insert(present.end(), &found[0], &found[0] + kept)
        start += BATCH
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
