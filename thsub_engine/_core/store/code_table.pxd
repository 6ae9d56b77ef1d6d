# The dictionary's hash table, from a 32-bit hash to codes. It probes linearly, and is at most about half full.
#
# It doubles gradually. The old buckets are moved to the new ones in order, a few for each value that is added, and only
# up to an empty bucket. So the hashes that are still in the old buckets form one range, and a look-up reads one array.

from libc.stdint cimport uint32_t, uint64_t

from thsub_engine._core.types cimport MISSING_CODE, code_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    FIRST_BITS = 3          # of a hash, that choose a bucket in a new table
    MOVED_AT_ONCE = 256     # old buckets
    FREED_AT_ONCE = 1 << 14  # old buckets, once all have been moved and while there are more than `FREED_LAST`
    FREED_LAST = 1 << 20


cdef struct Bucket:
    uint32_t hash   # its top bits choose the bucket
    code_t code     # MISSING_CODE if the bucket is empty


# An array of 2 ** (32 - shift) buckets, and one more that stays empty, for `guess_code` to read.
cdef cppclass Buckets:
    Array[Bucket] items
    int shift


cdef cppclass CodeTable:
    Buckets current
    Buckets old             # empty unless the table is growing
    uint32_t first_unmoved  # the range of hashes that are in `old`; it wraps around
    uint64_t unmoved


cdef inline int start_table(CodeTable* table) except -1 nogil:
    table.current.items.assign_zeros((1 << FIRST_BITS) + 1)
    table.current.shift, table.first_unmoved, table.unmoved = 32 - FIRST_BITS, 0, 0
    return 0


cdef inline Buckets* _buckets_for(CodeTable* table, uint32_t hash) noexcept nogil:
    return &table.old if <uint32_t>(hash - table.first_unmoved) < table.unmoved else &table.current


cdef inline Bucket* home_bucket(CodeTable* table, uint32_t hash) noexcept nogil:
    """The bucket at which probing starts."""
    cdef Buckets* buckets = _buckets_for(table, hash)
    return buckets.items.data() + (hash >> buckets.shift)


cdef inline Bucket* next_bucket(CodeTable* table, uint32_t hash, Bucket* bucket) noexcept nogil:
    cdef Buckets* buckets = _buckets_for(table, hash)
    return buckets.items.data() if bucket + 2 == buckets.items.end() else bucket + 1


cdef inline Bucket* vacant_bucket(CodeTable* table, uint32_t hash) noexcept nogil:
    """The bucket that a new code with this hash would take."""
    return _first_vacant(_buckets_for(table, hash), hash)


cdef inline Bucket* _first_vacant(Buckets* buckets, uint32_t hash) noexcept nogil:
    cdef size_t at = hash >> buckets.shift, mask = buckets.items.size() - 2
    while buckets.items[at].code != MISSING_CODE:
        at = (at + 1) & mask
    return &buckets.items[at]


cdef inline code_t guess_code(const Bucket* home, uint32_t hash) noexcept nogil:
    """The code with this hash in the first two buckets, where most are, or else MISSING_CODE. It does not branch."""
    cdef code_t first = home[0].code & -<code_t>(home[0].hash == hash)
    return max(first, home[1].code & -<code_t>(home[1].hash == hash))


cdef inline void erase_code(CodeTable* table, uint32_t hash, code_t code) noexcept nogil:
    """Empty the code's bucket, and shift later ones back so that every probe still reaches its own."""
    cdef Buckets* buckets = _buckets_for(table, hash)
    cdef Bucket* items = buckets.items.data()
    cdef int shift = buckets.shift
    cdef size_t at, hole = hash >> shift, mask = buckets.items.size() - 2
    while items[hole].code != code:
        hole = (hole + 1) & mask
    at = (hole + 1) & mask
    while items[at].code != MISSING_CODE:
        items[hole] = items[at]  # to no effect, unless the hole then moves on
        hole = at if (at - (items[at].hash >> shift)) & mask >= (at - hole) & mask else hole
        at = (at + 1) & mask
    items[hole].code = MISSING_CODE


cdef inline bint is_growing(const CodeTable* table) noexcept nogil:
    return not table.old.items.empty()


cdef inline int make_room(CodeTable* table, size_t codes) except -1 nogil:
    """Start to double, if so many codes would fill more than half of the buckets."""
    cdef size_t at = 0, size = table.current.items.size() - 1
    if 2 * codes <= size or is_growing(table):
        return 0
    table.old.items.assign_zeros(2 * size + 1)
    table.old.items.swap(table.current.items)
    table.old.shift = table.current.shift
    table.current.shift -= 1
    while table.old.items[at].code != MISSING_CODE:
        at += 1
    table.first_unmoved, table.unmoved = at << table.old.shift, 1ULL << 32
    _move_buckets(table)  # at once, so that no probe runs past the start before the buckets after it are empty
    return 0


cdef inline void advance_growth(CodeTable* table) noexcept nogil:
    """Move some old buckets, or free some. Call it for each code that is added."""
    if table.unmoved:
        _move_buckets(table)
    elif table.old.items.size() > FREED_LAST:
        table.old.items.drop_front(FREED_AT_ONCE)
    else:
        table.old.items.release()


cdef inline void _move_buckets(CodeTable* table) noexcept nogil:
    cdef Bucket* old = table.old.items.data()
    cdef uint64_t width = 1ULL << table.old.shift
    cdef size_t at = table.first_unmoved >> table.old.shift, mask = table.old.items.size() - 2
    cdef Py_ssize_t wanted = sized(MOVED_AT_ONCE, 4)
    while (wanted > 0 and table.unmoved) or old[at].code != MISSING_CODE:
        if old[at].code != MISSING_CODE:
            _first_vacant(&table.current, old[at].hash)[0] = old[at]
            old[at].code = MISSING_CODE
        table.unmoved -= min(width, table.unmoved)
        at, wanted = (at + 1) & mask, wanted - 1
    table.first_unmoved = at << table.old.shift
