"""Builds and edits a `BitmapIndex`. Its searches are in `bitmap_index.pxd`, so that they inline."""

from libc.string cimport memcpy
from libcpp.algorithm cimport sort

from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MIN_BUCKETS = 16
    MAX_BUCKETS = 256       # so that a bucket fits a byte
    MIN_INDEXED = 24        # with fewer points, testing them all is quicker
    SAMPLED_PER_BUCKET = 4  # points, to choose the cuts
    REBUILD_COST = 32       # of one value, in exact tests


cdef int32_t add_point(BitmapIndex* index, const double* values) except -1 nogil:
    """Add a point, and return its position."""
    cdef int32_t position = _take_position(index)
    cdef int j
    memcpy(&index.values[<Py_ssize_t>position * index.width], values, index.width * sizeof(double))
    put_bit(index.alive.data(), position, True)
    index.size += 1
    if index.buckets and position >= <Py_ssize_t>index.words * 64:
        rebuild_index(index)
    elif index.buckets:
        for j in range(index.width):
            _update_bitmaps(index, position, j, values[j])
    return position


cdef int remove_point(BitmapIndex* index, int32_t position) except -1 nogil:
    index.vacant.push_back(position)
    put_bit(index.alive.data(), position, False)
    set_mark(index, position, False)
    index.size -= 1
    return 0


cdef int compact_index(BitmapIndex* index, vector[int32_t]& moves) except -1 nogil:
    """Move the points to the lowest positions. `moves` gets the old and then the new position of each that moved."""
    cdef int32_t hole, last = index.extent - 1
    for hole in index.vacant:
        if hole < index.size:
            while not is_alive(index, last):
                last -= 1
            memcpy(<double*>values_at(index, hole), values_at(index, last), index.width * sizeof(double))
            put_bit(index.alive.data(), hole, True)
            put_bit(index.alive.data(), last, False)
            set_mark(index, hole, is_marked(index, last))
            set_mark(index, last, False)
            moves.push_back(last)
            moves.push_back(hole)
    index.vacant.clear()
    _set_extent(index, index.size)
    index.vacant.shrink_to_fit()
    index.values.shrink_to_fit()
    return rebuild_index(index)


cdef int rebuild_index(BitmapIndex* index) except -1 nogil:
    """Build the bitmaps afresh, with cuts at the quantiles of the points. A small set gets none."""
    cdef vector[uint64_t] cuts, bitmaps
    cdef int j, buckets = _buckets_for(index.size, index.width)
    cdef Py_ssize_t words = (<Py_ssize_t>index.extent + index.extent // 4) // 64 + 1  # room to grow by a quarter
    if buckets:
        cuts.resize(index.width * buckets)
        bitmaps.resize(index.width * (buckets + 1) * words + STRIDE)
    index.cuts.swap(cuts)
    index.bitmaps.swap(bitmaps)
    index.buckets, index.words = buckets, words
    index.version += 1
    index.miss_budget = sized(REBUILD_COST, 1) * index.width * (<Py_ssize_t>index.size + 4 * buckets + 4)
    if buckets:
        for j in range(index.width):
            _choose_cuts(index, j)
            _fill_bitmaps(index, j)
    return 0


cdef int check_index(BitmapIndex* index) except -1:
    cdef int32_t position
    cdef Py_ssize_t bucket, own, living = 0
    cdef int j
    for position in range(index.extent):
        living += is_alive(index, position)
        assert is_alive(index, position) or not is_marked(index, position), "a vacant position is marked"
        for j in range(index.width if index.buckets and is_alive(index, position) else 0):
            own = find_bucket(index, j, values_at(index, position)[j])
            for bucket in range(index.buckets + 1):
                assert has_bit(bitmap_at(index, j, bucket), position) == (bucket > own), "a bitmap is wrong"
    assert living == index.size == index.extent - <Py_ssize_t>index.vacant.size(), "a position is lost"
    return 0


cdef int _buckets_for(Py_ssize_t size, int width) noexcept nogil:
    """Return about 2 * sqrt(size) / width. Finer buckets save exact tests, and make each insertion dearer."""
    cdef int buckets = sized(MIN_BUCKETS, 2)
    if size < sized(MIN_INDEXED, 3):
        return 0
    while buckets < MAX_BUCKETS and (buckets * width) * (buckets * width) < 4 * size:
        buckets *= 2
    return buckets


cdef int32_t _take_position(BitmapIndex* index) except -1 nogil:
    cdef int32_t position = index.extent
    if index.vacant.empty():
        _set_extent(index, position + 1)
    else:
        position = index.vacant.back()
        index.vacant.pop_back()
    return position


cdef int _set_extent(BitmapIndex* index, Py_ssize_t extent) except -1 nogil:
    cdef Py_ssize_t words = (extent + 64 * STRIDE - 1) // (64 * STRIDE) * STRIDE
    index.values.resize(extent * index.width)
    index.alive.resize(words)
    index.marked.resize(words)
    index.extent = extent
    return 0


cdef inline void _update_bitmaps(BitmapIndex* index, int32_t position, int column, double value) noexcept nogil:
    """Update a position's bit in one column: only the bitmaps between its old bucket and its new one change."""
    cdef Py_ssize_t words = index.words
    cdef uint64_t bit = <uint64_t>1 << (position & 63)
    cdef uint64_t* under = bitmap_at(index, column, find_bucket(index, column, value)) + (position >> 6)
    cdef uint64_t* end = bitmap_at(index, column + 1, 0)
    cdef uint64_t* word = under
    while word[0] & bit:  # a column's first bitmap is empty, so this ends
        word[0] ^= bit
        word -= words
    word = under + words
    while word < end and not word[0] & bit:
        word[0] |= bit
        word += words


cdef void _choose_cuts(BitmapIndex* index, int column) noexcept nogil:
    cdef uint64_t sample[MAX_BUCKETS * SAMPLED_PER_BUCKET]
    cdef Py_ssize_t position, bucket, seen = 0, taken = 0
    cdef Py_ssize_t wanted = min(<Py_ssize_t>index.size, <Py_ssize_t>index.buckets * SAMPLED_PER_BUCKET)
    for position in range(index.extent):
        if is_alive(index, position):
            if taken * index.size <= seen * wanted and taken < wanted:
                sample[taken] = key_of(values_at(index, position)[column])
                taken += 1
            seen += 1
    sort(&sample[0], &sample[0] + taken)
    for bucket in range(1, index.buckets):
        index.cuts[column * index.buckets + bucket - 1] = sample[(bucket * taken - 1) // (index.buckets - 1)]


cdef void _fill_bitmaps(BitmapIndex* index, int column) noexcept nogil:
    cdef uint64_t* bitmaps = bitmap_at(index, column, 0)
    cdef Py_ssize_t position, bucket, i, words = index.words
    for position in range(index.extent):
        if is_alive(index, position):
            bucket = find_bucket(index, column, values_at(index, position)[column])
            put_bit(bitmap_at(index, column, bucket + 1), position, True)
    for i in range(words, (index.buckets + 1) * words):
        bitmaps[i] |= bitmaps[i - words]
