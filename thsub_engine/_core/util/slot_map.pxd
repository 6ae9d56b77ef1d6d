# A map from a slot to a few 32-bit words, whose memory is proportional to the rows that an operator is given.
# It is an array (dense) while those are a large share of the store, and otherwise a hash table with linear probing.

from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.types cimport slot_t

cdef enum:
    ABSENT = -1  # no entry's first word may be this


cdef cppclass SlotMap:
    Array[int32_t] cells   # dense: `words` for each slot; hashed: a slot or ABSENT, then `words`, for each bucket
    int words              # in an entry
    bint dense
    int shift              # hashed: a hash, shifted right by this, is a bucket
    Py_ssize_t extent      # how many slots or buckets `cells` has
    Py_ssize_t count       # entries


# Picks the form that suits `rows` rows in a store of `capacity` slots.
cdef int adapt(SlotMap* table, Py_ssize_t rows, Py_ssize_t capacity) except -1 nogil
# Appends to `present` those of the slots that are in the map, in any order.
cdef int list_present(SlotMap* table, const slot_t* slots, Py_ssize_t count, vector[slot_t]& present) except -1 nogil
# Empties the map, and frees its memory.
cdef void forget_all(SlotMap* table) noexcept nogil
# The slow halves of `insert` and `erase`.
cdef int32_t* make_room(SlotMap* table, slot_t slot) except NULL nogil
cdef void erase_hashed(SlotMap* table, slot_t slot) noexcept nogil


cdef inline Py_ssize_t home_bucket(const SlotMap* table, slot_t slot) noexcept nogil:
    """The bucket at which probing starts, by Fibonacci hashing: the factor is 2^32 over the golden ratio."""
    return (<uint32_t>slot * <uint32_t>2654435769U) >> table.shift


cdef inline int32_t* bucket_of(SlotMap* table, slot_t slot) noexcept nogil:
    """The bucket that holds this slot, or the empty one that would."""
    cdef Py_ssize_t bucket = home_bucket(table, slot)
    cdef int32_t* cell = &table.cells[bucket * (table.words + 1)]
    while cell[0] != slot and cell[0] != ABSENT:
        bucket = (bucket + 1) & (table.extent - 1)
        cell = &table.cells[bucket * (table.words + 1)]
    return cell


cdef inline int32_t* entry(SlotMap* table, slot_t slot) noexcept nogil:
    """The words of a slot that is present. They move when any slot is inserted or erased."""
    if table.dense:
        return &table.cells[<Py_ssize_t>slot * table.words]
    return bucket_of(table, slot) + 1


cdef inline bint contains(SlotMap* table, slot_t slot) noexcept nogil:
    if table.dense:
        return slot < table.extent and table.cells[<Py_ssize_t>slot * table.words] != ABSENT
    return table.count != 0 and bucket_of(table, slot)[0] == slot


cdef inline void fetch(SlotMap* table, slot_t slot) noexcept nogil:
    """Prefetch this slot's entry."""
    if table.dense and slot < table.extent:
        prefetch(entry(table, slot))
    elif not table.dense and table.count:
        prefetch(&table.cells[home_bucket(table, slot) * (table.words + 1)])


cdef inline int32_t* insert(SlotMap* table, slot_t slot) except NULL nogil:
    """Add a slot that is absent, and return its words for the caller to fill."""
    cdef int32_t* words = entry(table, slot) if table.dense and slot < table.extent else make_room(table, slot)
    table.count += 1
    return words


cdef inline void erase(SlotMap* table, slot_t slot) noexcept nogil:
    table.count -= 1
    if table.dense:
        entry(table, slot)[0] = ABSENT
    else:
        erase_hashed(table, slot)
