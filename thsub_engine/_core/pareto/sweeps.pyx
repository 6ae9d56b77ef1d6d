"""Skybands of one or two columns and skylines of three, in the time of a sort.

In order of all columns, a point's dominators come before it and its equals next to it, so the first column needs no
test. The idea is from Kung, Luccio and Preparata, "On finding the maxima of a set of vectors".
"""

from libc.math cimport NAN
from libc.stdint cimport uint32_t, uint64_t
from libcpp.algorithm cimport upper_bound
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport leading_zeros, prefetch, trailing_zeros
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns, sort_by_column
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, workers_for

cdef enum:
    AHEAD = 32
    TILE = 256
    MOST_SLABS = 8
    MOST_LEVELS = 6


# The points so far that no other beats in both of the last two columns. As the one rises, the other falls.
cdef cppclass Staircase:
    Buffer[double] heights              # by step: the last column. A step is a rank in the middle one, from 1.
    vector[uint64_t] words              # a tree with a bit for each step, and above for each word that is not zero
    uint64_t* levels[MOST_LEVELS]
    int depth


# Each worker sweeps one slab of the order, starting from what the slabs before it would have left.
cdef cppclass Sweep:
    Points points
    Py_ssize_t k
    int32_t* counts
    Sorted order                # by all columns
    vector[Py_ssize_t] slabs    # where each begins, and the last ends
    Buffer[double] lasts        # in a plane: the last column, in order
    Sorted across               # in space: by the middle column
    Buffer[uint32_t] steps      # by row


cdef int sweep_plane(Points points, Py_ssize_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef Sweep job
    job.points, job.k, job.counts = points, k, counts
    _sort_into_slabs(&job)
    job.lasts.resize(points.count)
    run_over_rows(_fetch_lasts, &job, points.count, 3 * points.count)
    tests[0] += points.count
    return run_parallel(_sweep_plane_slab, &job, job.slabs.size() - 1, job.slabs.size() - 1)


cdef int _sort_into_slabs(Sweep* job) except -1 nogil:
    """A slab begins where the first column changes."""
    cdef Py_ssize_t at = 0, count = job.points.count
    cdef int slab, slabs = min(workers_for(10 * count), MOST_SLABS)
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


cdef inline double _first_at(Sweep* job, Py_ssize_t position) noexcept nogil:
    return job.points.values[row_at(&job.order, position) * job.points.width]


cdef int _fetch_lasts(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef Sweep* job = <Sweep*>context
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.lasts[i] = job.points.values[(row_at(&job.order, i) + 1) * job.points.width - 1]
    return 0


cdef int _sweep_plane_slab(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    cdef Sweep* job = <Sweep*>context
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
    """Put `value` after all that are no greater, and say how many those are."""
    if grow:
        lowest.push_back(value)
    cdef Py_ssize_t i, at = upper_bound(lowest.begin(), lowest.end() - 1, value) - lowest.begin()
    for i in range(<Py_ssize_t>lowest.size() - 1, at, -1):
        lowest[i] = lowest[i - 1]
    lowest[at] = value
    return at


cdef int sweep_space(Points points, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef Sweep job
    job.points, job.counts = points, counts
    _sort_into_slabs(&job)
    job.across.keys.swap(job.order.keys)  # their memory is used again
    job.across.spare.swap(job.order.spare)
    sort_by_column(points.values + 1, points.count, 3, 1, &job.across)
    job.steps.resize(points.count)
    run_parallel(_number_steps, &job, job.slabs.size() - 1, job.slabs.size() - 1)
    tests[0] += points.count
    return run_parallel(_sweep_space_slab, &job, job.slabs.size() - 1, job.slabs.size() - 1)


cdef int _number_steps(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    cdef Sweep* job = <Sweep*>context
    cdef Py_ssize_t i, first = job.slabs[slab]
    while job.across.tied[first]:
        first -= 1
    for i in range(job.slabs[slab], job.slabs[slab + 1]):
        first = first if job.across.tied[i] else i
        job.steps[row_at(&job.across, i)] = first + 1
    return 0


cdef int _sweep_space_slab(void* context, Py_ssize_t slab, int worker) except -1 nogil:
    cdef Sweep* job = <Sweep*>context
    cdef Py_ssize_t i, size, start = job.slabs[slab], stop = job.slabs[slab + 1]
    cdef uint32_t steps[TILE]
    cdef double heights[TILE]
    cdef bint beaten = False
    cdef Staircase stairs
    _lay_out(&stairs, job.points.count + 1)
    if slab:
        _climb_all_before(job, &stairs, _first_at(job, start))
    while start < stop:
        size = min(TILE, stop - start)
        for i in range(size):  # apart from the climb, so that the cache misses overlap
            steps[i] = job.steps[row_at(&job.order, start + i)]
            heights[i] = job.points.values[3 * row_at(&job.order, start + i) + 2]
        for i in range(size):
            prefetch(&stairs.heights[steps[min(i + AHEAD, size - 1)]])
            prefetch(job.counts + row_at(&job.order, min(start + i + AHEAD, stop - 1)))
            if not job.order.tied[start + i]:
                beaten = not _climb(&stairs, steps[i], heights[i])
            job.counts[row_at(&job.order, start + i)] = beaten
        start += size
        check_interrupt()
    return 0


cdef void _climb_all_before(Sweep* job, Staircase* stairs, double first) noexcept nogil:
    """In order of step, only a point that is lower than all so far can add one."""
    cdef Py_ssize_t i, row, count = job.points.count
    cdef const double* values = job.points.values
    cdef double lowest = NAN
    for i in range(count):
        prefetch(values + 3 * row_at(&job.across, min(i + AHEAD, count - 1)))
        row = row_at(&job.across, i)
        if (values[3 * row] < first) & (not values[3 * row + 2] >= lowest):
            lowest = values[3 * row + 2]
            _climb(stairs, job.steps[row], lowest)


cdef int _lay_out(Staircase* stairs, Py_ssize_t end) except -1 nogil:
    """Steps 0 and `end` stay for good, so that every search ends. No comparison with their NaN holds."""
    cdef Py_ssize_t start = 0
    stairs.heights.resize(end + 1)
    stairs.heights[0] = stairs.heights[end] = NAN
    stairs.words.resize(end // 63 + MOST_LEVELS + 1)
    stairs.depth = 0
    while end >> (6 * stairs.depth):
        stairs.levels[stairs.depth] = stairs.words.data() + start
        stairs.depth += 1
        start += (end >> (6 * stairs.depth)) + 1
    _add(stairs, 0)
    _add(stairs, end)
    return 0


cdef inline bint _climb(Staircase* stairs, uint64_t step, double height) noexcept nogil:
    """Add the point, unless one so far is no worse in both columns."""
    if stairs.heights[_at_or_before(stairs, step)] <= height:
        return False
    stairs.heights[step] = height
    _add(stairs, step)
    cdef uint64_t following = _after(stairs, step)
    while stairs.heights[following] >= height:
        _remove(stairs, following)
        following = _after(stairs, following)
    return True


cdef inline void _add(Staircase* stairs, uint64_t step) noexcept nogil:
    cdef int level
    for level in range(stairs.depth):
        stairs.levels[level][step >> 6] |= 1ULL << (step & 63)
        step >>= 6


cdef inline void _remove(Staircase* stairs, uint64_t step) noexcept nogil:
    cdef uint64_t emptied = 1
    cdef int level
    for level in range(stairs.depth):
        stairs.levels[level][step >> 6] &= ~(emptied << (step & 63))
        emptied = stairs.levels[level][step >> 6] == 0
        step >>= 6


cdef inline uint64_t _at_or_before(Staircase* stairs, uint64_t step) noexcept nogil:
    cdef uint64_t word = stairs.levels[0][step >> 6] & (~0ULL >> (63 - (step & 63)))
    cdef int level = 0
    while not word:
        level += 1
        step >>= 6
        word = stairs.levels[level][step >> 6] & ((1ULL << (step & 63)) - 1)
    step = (step | 63) - leading_zeros(word)
    while level:
        level -= 1
        step = (step << 6 | 63) - leading_zeros(stairs.levels[level][step])
    return step


cdef inline uint64_t _after(Staircase* stairs, uint64_t step) noexcept nogil:
    cdef uint64_t word = stairs.levels[0][step >> 6] & (~1ULL << (step & 63))
    cdef int level = 0
    while not word:
        level += 1
        step >>= 6
        word = stairs.levels[level][step >> 6] & (~1ULL << (step & 63))
    step = (step & ~63ULL) + trailing_zeros(word)
    while level:
        level -= 1
        step = (step << 6) + trailing_zeros(stairs.levels[level][step])
    return step
