# A changing set of points, each at a fixed position, searched for those that dominate a probe or that it dominates.
#
# Each column is cut into buckets, with a bitmap of the points below each cut. The AND of one bitmap for each column
# holds every match and few other points, and each of those gets the exact test. So stale cuts cost only time, and the
# index is rebuilt when failed tests have cost more than that does. Gain: 19x on 4 anticorrelated columns.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates, same
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.sorting cimport key_of, search_keys

cdef enum:
    STRIDE = 4  # words of a bitmap that are read at once
    NO_POINT = -1


cdef cppclass BitmapIndex:
    vector[double] values     # by position, then column
    vector[uint64_t] alive    # a bitmap of the positions in use, in whole strides
    vector[uint64_t] marked   # a subset that a search can be confined to; a band marks its witnesses
    vector[int32_t] vacant    # the other positions below `extent`
    vector[uint64_t] cuts     # sort keys, `buckets` for each column; a value's bucket is the number of cuts below it
    vector[uint64_t] bitmaps  # by column, `buckets + 1` each; bitmap b has the points whose bucket is less than b
    int width
    int buckets               # a power of two, or 0 if the set is too small for bitmaps
    int32_t words             # in a bitmap
    int32_t size              # points
    int32_t extent            # every position is below this
    uint32_t version          # rises when the cuts change
    int64_t miss_budget       # failed exact tests until the next rebuild


# A search under way. Points may be removed or marked meanwhile, but not added.
cdef struct IndexSearch:
    BitmapIndex* index
    const double* probe
    const uint64_t* among               # `alive` or `marked`
    const uint64_t* bitmaps[MAX_WIDTH]  # by column: the one for the probe's bucket
    uint64_t flip                       # all ones to look for dominated points, and 0 for dominators
    int64_t* tests
    bint equal                          # whether the point last returned equals the probe
    int32_t word                        # where the next stride starts
    uint64_t found[STRIDE]              # the candidates in the last stride
    unsigned int waiting                # a bit for each word of `found` that is still to be read
    uint64_t hits                       # what is left of the word being read
    int32_t base                        # the position of its bit 0


cdef int32_t add_point(BitmapIndex* index, const double* values) except -1 nogil
cdef int remove_point(BitmapIndex* index, int32_t position) except -1 nogil
cdef int compact_index(BitmapIndex* index, vector[int32_t]& moves) except -1 nogil
cdef int rebuild_index(BitmapIndex* index) except -1 nogil
cdef int check_index(BitmapIndex* index) except -1


cdef inline const double* values_at(const BitmapIndex* index, Py_ssize_t position) noexcept nogil:
    return index.values.const_data() + position * index.width


cdef inline bint has_bit(const uint64_t* bits, Py_ssize_t position) noexcept nogil:
    return (bits[position >> 6] >> (position & 63)) & 1


cdef inline void put_bit(uint64_t* bits, Py_ssize_t position, bint value) noexcept nogil:
    bits[position >> 6] = bits[position >> 6] & ~(<uint64_t>1 << (position & 63)) | <uint64_t>value << (position & 63)


cdef inline bint is_alive(BitmapIndex* index, Py_ssize_t position) noexcept nogil:
    return has_bit(index.alive.data(), position)


cdef inline bint is_marked(BitmapIndex* index, Py_ssize_t position) noexcept nogil:
    return has_bit(index.marked.data(), position)


cdef inline void set_mark(BitmapIndex* index, Py_ssize_t position, bint value) noexcept nogil:
    put_bit(index.marked.data(), position, value)


cdef inline uint64_t* bitmap_at(BitmapIndex* index, int column, Py_ssize_t bucket) noexcept nogil:
    return index.bitmaps.data() + (column * (index.buckets + 1) + bucket) * index.words


cdef inline Py_ssize_t find_bucket(BitmapIndex* index, int column, double value) noexcept nogil:
    cdef uint64_t bucket, key = key_of(value)
    search_keys(index.cuts.data() + column * index.buckets, index.buckets, &key, 1, &bucket)
    return bucket


cdef inline void prepare_search(
    IndexSearch* search, BitmapIndex* index, const double* probe, bint upward, bint only_marked, int64_t* tests
) noexcept nogil:
    """Set up all of a search but its bitmaps."""
    search.index, search.probe, search.tests = index, probe, tests
    search.among = index.marked.data() if only_marked else index.alive.data()
    search.flip = 0 if upward else ~<uint64_t>0
    search.hits = search.waiting = search.word = 0


cdef inline int start_search(
    IndexSearch* search, BitmapIndex* index, const double* probe, bint upward, int64_t* tests
) except -1 nogil:
    """Start a search of all the points: for `next_dominator` if `upward`, and otherwise for `next_dominated`."""
    cdef int j
    if index.miss_budget < 0:
        rebuild_index(index)
    prepare_search(search, index, probe, upward, False, tests)
    if index.buckets:
        for j in range(index.width):
            search.bitmaps[j] = bitmap_at(index, j, find_bucket(index, j, probe[j]) + upward)
    return 0


cdef inline bint _read_stride(IndexSearch* search) noexcept nogil:
    """Go on to the next stride that has candidates, or return False at the end."""
    cdef int i, j, columns = search.index.width if search.index.buckets else 0
    cdef Py_ssize_t word = search.word
    cdef uint64_t found[STRIDE]
    cdef uint64_t any_found = 0
    while not any_found:
        if word * 64 >= search.index.extent:
            return False
        for i in range(STRIDE):
            found[i] = search.among[word + i]
        for j in range(columns):
            for i in range(STRIDE):
                found[i] &= search.bitmaps[j][word + i] ^ search.flip
        for i in range(STRIDE):
            any_found |= found[i]
        word += STRIDE
    search.word = word
    for i in range(STRIDE):
        search.found[i] = found[i]
        search.waiting |= <unsigned int>(found[i] != 0) << i
    return True


cdef inline int32_t _next_candidate(IndexSearch* search) noexcept nogil:
    """Return the next point that the bitmaps do not rule out, or NO_POINT."""
    cdef int bit
    if not search.hits:
        if not search.waiting and not _read_stride(search):
            return NO_POINT
        bit = trailing_zeros(search.waiting)
        search.waiting &= search.waiting - 1
        search.hits, search.base = search.found[bit], (search.word - STRIDE + bit) * 64
    bit = trailing_zeros(search.hits)
    search.hits &= search.hits - 1
    search.tests[0] += 1
    return search.base + bit


cdef inline int32_t next_dominator(IndexSearch* search) noexcept nogil:
    """Return the next point that dominates or equals the probe, or NO_POINT."""
    cdef BitmapIndex* index = search.index
    cdef int32_t position
    while True:
        position = _next_candidate(search)
        search.equal = False
        if position == NO_POINT or dominates(values_at(index, position), search.probe, index.width):
            return position
        search.equal = same(values_at(index, position), search.probe, index.width)
        if search.equal:
            return position
        index.miss_budget -= 1


cdef inline int32_t next_dominated(IndexSearch* search) noexcept nogil:
    """Return the next point that the probe dominates, or NO_POINT."""
    cdef BitmapIndex* index = search.index
    cdef int32_t position
    while True:
        position = _next_candidate(search)
        if position == NO_POINT or dominates(search.probe, values_at(index, position), index.width):
            return position
        index.miss_budget -= 1
