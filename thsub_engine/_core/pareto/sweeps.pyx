"""Skybands of one or two columns and skylines of three, by a sort and one scan.

In lexicographic order a point's dominators come before it and its equals next to it, so the first column needs no
test. The idea is from Kung, Luccio and Preparata, "On finding the maxima of a set of vectors".
"""

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.algorithm cimport upper_bound
from libcpp.vector cimport vector

from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.platform cimport leading_zeros, prefetch, trailing_zeros
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns, sort_by_column
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, workers_for

cdef enum:
    TILE = 256          # points whose values are fetched together, so that the cache misses overlap
    PREFETCH_ROWS = 32
    MAX_SLABS = 8       # each slab rereads the earlier ones, so more would gain little
    MAX_LEVELS = 6      # of a 64-ary tree over 2**31 ranks


# The skyline, in the last two columns, of the points seen so far. As the middle column rises, the last one falls.
# A point is known here by its rank in the middle column, from 1.
cdef cppclass Staircase:
    Buffer[double] heights              # by rank: the last column
    vector[uint64_t] words              # a tree of bits: one for each rank present, and above for each word not zero
    uint64_t* levels[MAX_LEVELS]        # where each level starts in `words`, leaves first
    int depth


# Each thread sweeps one *slab*, a range of the sorted points, starting from the state that the earlier slabs would
# have left. Gain: 1.5x on two threads, for a front of 500K x 3.
cdef cppclass SweepJob:
    Points points
    Py_ssize_t k
    int32_t* counts           # the output
    Sorted order              # by all columns
    vector[Py_ssize_t] slabs  # where each begins, and the last ends
    Buffer[double] lasts      # 2-D: the last column, in sorted order
    Sorted by_middle          # 3-D: by the middle column
    Buffer[uint32_t] ranks    # 3-D, by row: its rank in the middle column


cdef int sweep_2d(Points points, Py_ssize_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef SweepJob job
    job.points, job.k, job.counts = points, k, counts
    _sort_into_slabs(&job)
    job.lasts.resize(points.count)
    run_over_rows(_fetch_lasts, &job, points.count, 3 * points.count)
    tests[0] += points.count
    return run_parallel(_sweep_2d_slab, &job, job.slabs.size() - 1, job.slabs.size() - 1)


cdef int _sort_into_slabs(SweepJob* job) except -1 nogil:
    """Sort the points, and cut them into slabs where the first column changes."""
    cdef Py_ssize_t at = 0, count = job.points.count
    cdef int slab, slabs = min(workers_for(10 * count), MAX_SLABS)
    sort_by_all_columns(job.points.values, count, job.points.width, &job.order)
    job.slabs.push_back(0)
    for slab in range(1, slabs):
        at = max(at + 1, slab * count // slabs)
        while at < count and _first_at(job, at) == _first_at(job, at - 1):
            at += 1
        if at < count:
            job.slabs.push_back(at)
    job.slabs.push_back(count)
    return 0


cdef inline double _first_at(SweepJob* job, Py_ssize_t position) noexcept nogil:
    return job.points.values[row_at(&job.order, position) * job.points.width]


cdef int _fetch_lasts(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef SweepJob* job = <SweepJob*>context
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.lasts[i] = job.points.values[(row_at(&job.order, i) + 1) * job.points.width - 1]
    return 0


cdef int _sweep_2d_slab(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    """Count, for each point, the earlier and unequal points that are no worse in the last column."""
    cdef SweepJob* job = <SweepJob*>context
    cdef Py_ssize_t i, at, count = 0, k = job.k, start = job.slabs[slab]
    cdef vector[double] lowest  # the k lowest values of the last column so far, in order
    for i in range(job.slabs[slab + 1]):
        at = k
        if <Py_ssize_t>lowest.size() < k:
            at = _insert(lowest, job.lasts[i], True)
        elif job.lasts[i] < lowest.back():
            at = _insert(lowest, job.lasts[i], False)
        if i >= start:
            count = job.counts[row_at(&job.order, i)] = count if job.order.tied[i] else at
    return 0


cdef inline Py_ssize_t _insert(vector[double]& lowest, double value, bint grow) except -1 nogil:
    """Insert `value` after all that are no greater, and return their number. Unless `grow`, the last one is lost."""
    if grow:
        lowest.push_back(value)
    cdef Py_ssize_t i, at = upper_bound(lowest.begin(), lowest.end() - 1, value) - lowest.begin()
    for i in range(<Py_ssize_t>lowest.size() - 1, at, -1):
        lowest[i] = lowest[i - 1]
    lowest[at] = value
    return at


cdef int sweep_3d(Points points, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef SweepJob job
    job.points, job.counts = points, counts
    _sort_into_slabs(&job)
    job.by_middle.keys.swap(job.order.keys)  # their memory is used again
    job.by_middle.spare.swap(job.order.spare)
    sort_by_column(points.values + 1, points.count, 3, 1, &job.by_middle)
    job.ranks.resize(points.count)
    run_parallel(_rank_middle_column, &job, job.slabs.size() - 1, job.slabs.size() - 1)
    tests[0] += points.count
    return run_parallel(_sweep_3d_slab, &job, job.slabs.size() - 1, job.slabs.size() - 1)


cdef int _rank_middle_column(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    """Give each point its rank in the middle column: one more than the number of lower values."""
    cdef SweepJob* job = <SweepJob*>context
    cdef Py_ssize_t i, first = job.slabs[slab]
    while job.by_middle.tied[first]:
        first -= 1
    for i in range(job.slabs[slab], job.slabs[slab + 1]):
        first = first if job.by_middle.tied[i] else i
        job.ranks[row_at(&job.by_middle, i)] = first + 1
    return 0


cdef int _sweep_3d_slab(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    """Add the points in order to a staircase, which refuses those that are dominated."""
    cdef SweepJob* job = <SweepJob*>context
    cdef Py_ssize_t i, size, start = job.slabs[slab], stop = job.slabs[slab + 1]
    cdef uint32_t ranks[TILE]
    cdef double heights[TILE]
    cdef bint dominated = False
    cdef Staircase stairs
    _start_staircase(&stairs, job.points.count + 1)
    if slab:
        _add_earlier_slabs(job, &stairs, _first_at(job, start))
    while start < stop:
        size = min(TILE, stop - start)
        for i in range(size):  # in a loop of its own, so that the cache misses overlap
            ranks[i] = job.ranks[row_at(&job.order, start + i)]
            heights[i] = job.points.values[3 * row_at(&job.order, start + i) + 2]
        for i in range(size):
            prefetch(&stairs.heights[ranks[min(i + PREFETCH_ROWS, size - 1)]])
            prefetch(job.counts + row_at(&job.order, min(start + i + PREFETCH_ROWS, stop - 1)))
            if not job.order.tied[start + i]:
                dominated = not _try_to_add(&stairs, ranks[i], heights[i])
            job.counts[row_at(&job.order, start + i)] = dominated
        start += size
        check_interrupt()
    return 0


cdef void _add_earlier_slabs(SweepJob* job, Staircase* stairs, double first) noexcept nogil:
    """Add the points whose first column is under `first`. In order of rank, only a new lowest one can be kept."""
    cdef Py_ssize_t i, row, count = job.points.count
    cdef const double* values = job.points.values
    cdef double lowest = NAN
    for i in range(count):
        prefetch(values + 3 * row_at(&job.by_middle, min(i + PREFETCH_ROWS, count - 1)))
        row = row_at(&job.by_middle, i)
        if (values[3 * row] < first) & (not values[3 * row + 2] >= lowest):
            lowest = values[3 * row + 2]
            _try_to_add(stairs, job.ranks[row], lowest)


cdef int _start_staircase(Staircase* stairs, Py_ssize_t end) except -1 nogil:
    """Make a staircase with only two sentinels, at ranks 0 and `end`. No comparison with their NaN holds."""
    cdef Py_ssize_t start = 0
    stairs.heights.resize(end + 1)
    stairs.heights[0] = stairs.heights[end] = NAN
    stairs.words.resize(end // 63 + MAX_LEVELS + 1)
    stairs.depth = 0
    while end >> (6 * stairs.depth):
        stairs.levels[stairs.depth] = stairs.words.data() + start
        stairs.depth += 1
        start += (end >> (6 * stairs.depth)) + 1
    _set_bit(stairs, 0)
    _set_bit(stairs, end)
    return 0


cdef inline bint _try_to_add(Staircase* stairs, uint64_t rank, double height) noexcept nogil:
    """Add the point and remove those that it covers; or return False if one so far is no worse in both columns."""
    if stairs.heights[_at_or_before(stairs, rank)] <= height:
        return False
    stairs.heights[rank] = height
    _set_bit(stairs, rank)
    cdef uint64_t following = _after(stairs, rank)
    while stairs.heights[following] >= height:
        _clear_bit(stairs, following)
        following = _after(stairs, following)
    return True


cdef inline void _set_bit(Staircase* stairs, uint64_t rank) noexcept nogil:
    cdef int level
    for level in range(stairs.depth):
        stairs.levels[level][rank >> 6] |= 1ULL << (rank & 63)
        rank >>= 6


cdef inline void _clear_bit(Staircase* stairs, uint64_t rank) noexcept nogil:
    cdef uint64_t emptied = 1
    cdef int level
    for level in range(stairs.depth):
        stairs.levels[level][rank >> 6] &= ~(emptied << (rank & 63))
        emptied = stairs.levels[level][rank >> 6] == 0
        rank >>= 6


cdef inline uint64_t _at_or_before(Staircase* stairs, uint64_t rank) noexcept nogil:
    """Return the greatest rank present that is at most this one."""
    cdef uint64_t word = stairs.levels[0][rank >> 6] & (~0ULL >> (63 - (rank & 63)))
    cdef int level = 0
    while not word:
        level += 1
        rank >>= 6
        word = stairs.levels[level][rank >> 6] & ((1ULL << (rank & 63)) - 1)
    rank = (rank | 63) - leading_zeros(word)
    while level:
        level -= 1
        rank = (rank << 6 | 63) - leading_zeros(stairs.levels[level][rank])
    return rank


cdef inline uint64_t _after(Staircase* stairs, uint64_t rank) noexcept nogil:
    """Return the least rank present that is above this one."""
    cdef uint64_t word = stairs.levels[0][rank >> 6] & (~1ULL << (rank & 63))
    cdef int level = 0
    while not word:
        level += 1
        rank >>= 6
        word = stairs.levels[level][rank >> 6] & (~1ULL << (rank & 63))
    rank = (rank & ~63ULL) + trailing_zeros(word)
    while level:
        level -= 1
        rank = (rank << 6) + trailing_zeros(stairs.levels[level][rank])
    return rank
