from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MOST_BUCKETS = 256
    SAMPLED_PER_BUCKET = 4


cdef int32_t add_point(PointSet* points, const double* values) except -1 nogil:
    cdef int32_t position = _take_position(points)
    cdef int j
    memcpy(&points.values[<Py_ssize_t>position * points.width], values, points.width * sizeof(double))
    put_bit(points.alive.data(), position, True)
    points.size += 1
    if points.buckets and position >= <Py_ssize_t>points.words * 64:
        fit(points)
    elif points.buckets:
        for j in range(points.width):
            _redraw(points, position, j, values[j])
    return position


cdef int remove_point(PointSet* points, int32_t position) except -1 nogil:
    points.vacant.push_back(position)
    put_bit(points.alive.data(), position, False)
    set_mark(points, position, False)
    points.size -= 1
    return 0


cdef int pack(PointSet* points, vector[int32_t]& moves) except -1 nogil:
    cdef int32_t hole, last = points.extent - 1
    for hole in points.vacant:
        if hole < points.size:
            while not is_alive(points, last):
                last -= 1
            memcpy(<double*>values_at(points, hole), values_at(points, last), points.width * sizeof(double))
            put_bit(points.alive.data(), hole, True)
            put_bit(points.alive.data(), last, False)
            set_mark(points, hole, is_marked(points, last))
            set_mark(points, last, False)
            moves.push_back(last)
            moves.push_back(hole)
    points.vacant.clear()
    _set_extent(points, points.size)
    points.vacant.shrink_to_fit()
    points.values.shrink_to_fit()
    return fit(points)


cdef int fit(PointSet* points) except -1 nogil:
    """Build the index afresh, with cuts at the quantiles of the points. A small set gets none."""
    cdef vector[uint64_t] cuts, lines
    cdef int j, buckets = _buckets_for(points.size, points.width)
    cdef Py_ssize_t words = (<Py_ssize_t>points.extent + points.extent // 4) // 64 + 1
    if buckets:
        cuts.resize(points.width * buckets)
        lines.resize(points.width * (buckets + 1) * words + STRIDE)
    points.cuts.swap(cuts)
    points.lines.swap(lines)
    points.buckets, points.words = buckets, words
    points.fits += 1
    points.patience = sized(32, 1) * points.width * (<Py_ssize_t>points.size + 4 * buckets + 4)
    if buckets:
        for j in range(points.width):
            _choose_cuts(points, j)
            _draw_lines(points, j)
    return 0


cdef int check_points(PointSet* points) except -1:
    cdef int32_t position
    cdef Py_ssize_t bucket, own, living = 0
    cdef int j
    for position in range(points.extent):
        living += is_alive(points, position)
        assert is_alive(points, position) or not is_marked(points, position), "a vacant position is marked"
        for j in range(points.width if points.buckets and is_alive(points, position) else 0):
            own = find_bucket(points, j, values_at(points, position)[j])
            for bucket in range(points.buckets + 1):
                assert has_bit(line_at(points, j, bucket), position) == (bucket > own), "a line is wrong"
    assert living == points.size == points.extent - <Py_ssize_t>points.vacant.size(), "a position is lost"
    return 0


cdef int _buckets_for(Py_ssize_t size, int width) noexcept nogil:
    """Finer buckets leave fewer exact tests, as more columns do, and make each insertion dearer."""
    cdef int buckets = sized(16, 2)
    if size < sized(24, 3):
        return 0
    while buckets < MOST_BUCKETS and (buckets * width) * (buckets * width) < 4 * size:
        buckets *= 2
    return buckets


cdef int32_t _take_position(PointSet* points) except -1 nogil:
    cdef int32_t position = points.extent
    if points.vacant.empty():
        _set_extent(points, position + 1)
    else:
        position = points.vacant.back()
        points.vacant.pop_back()
    return position


cdef int _set_extent(PointSet* points, Py_ssize_t extent) except -1 nogil:
    cdef Py_ssize_t words = (extent + 64 * STRIDE - 1) // (64 * STRIDE) * STRIDE
    points.values.resize(extent * points.width)
    points.alive.resize(words)
    points.marked.resize(words)
    points.extent = extent
    return 0


cdef inline void _redraw(PointSet* points, int32_t position, int column, double value) noexcept nogil:
    """Change only the lines between this value's bucket and that of the position's last point."""
    cdef Py_ssize_t words = points.words
    cdef uint64_t bit = <uint64_t>1 << (position & 63)
    cdef uint64_t* under = line_at(points, column, find_bucket(points, column, value)) + (position >> 6)
    cdef uint64_t* end = line_at(points, column + 1, 0)
    cdef uint64_t* word = under
    while word[0] & bit:  # a column's first line is empty, so this ends
        word[0] ^= bit
        word -= words
    word = under + words
    while word < end and not word[0] & bit:
        word[0] |= bit
        word += words


cdef void _choose_cuts(PointSet* points, int column) noexcept nogil:
    cdef uint64_t sample[MOST_BUCKETS * SAMPLED_PER_BUCKET]
    cdef Py_ssize_t position, bucket, seen = 0, taken = 0
    cdef Py_ssize_t wanted = min(<Py_ssize_t>points.size, <Py_ssize_t>points.buckets * SAMPLED_PER_BUCKET)
    for position in range(points.extent):
        if is_alive(points, position):
            if taken * points.size <= seen * wanted and taken < wanted:
                sample[taken] = key_of(values_at(points, position)[column])
                taken += 1
            seen += 1
    sort(&sample[0], &sample[0] + taken)
    for bucket in range(1, points.buckets):
        points.cuts[column * points.buckets + bucket - 1] = sample[(bucket * taken - 1) // (points.buckets - 1)]


cdef void _draw_lines(PointSet* points, int column) noexcept nogil:
    cdef uint64_t* lines = line_at(points, column, 0)
    cdef Py_ssize_t position, bucket, i, words = points.words
    for position in range(points.extent):
        if is_alive(points, position):
            bucket = find_bucket(points, column, values_at(points, position)[column])
            put_bit(line_at(points, column, bucket + 1), position, True)
    for i in range(words, (points.buckets + 1) * words):
        lines[i] |= lines[i - words]
