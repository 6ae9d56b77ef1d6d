"""Skybands of one or two columns and skylines of three, in the time of a sort.

In order of all columns, a point's dominators come before it and its equals next to it, so the first column needs no
test. The idea is from Kung, Luccio and Preparata, "On finding the maxima of a set of vectors".
"""

from libc.math cimport NAN
from libc.stdint cimport uint32_t, uint64_t
from libcpp.algorithm cimport upper_bound
from libcpp.vector cimport vector

from thsub_engine._core.pareto.bits cimport leading_zeros, prefetch, trailing_zeros
from thsub_engine._core.pareto.sorting cimport Sorted, row_at, sort_by_all_columns, sort_by_column

cdef enum:
    AHEAD = 16
    MOST_LEVELS = 6


# The points so far that no other beats in both of the last two columns. As the one rises, the other falls.
cdef cppclass Staircase:
    vector[double] heights              # by step: the last column. A step is a rank in the middle column, from 1.
    vector[uint64_t] words              # a tree with a bit for each step, and above for each word that is not zero
    uint64_t* levels[MOST_LEVELS]
    int depth


cdef int sweep_plane(Points points, Py_ssize_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef const double* last = points.values + points.width - 1
    cdef vector[double] lowest  # the k lowest values of the last column so far, in order
    cdef Py_ssize_t i, row, at, count = 0
    cdef Sorted order
    cdef double value
    sort_by_all_columns(points, &order)
    lowest.reserve(k)
    for i in range(points.count):
        prefetch(last + row_at(&order, min(i + AHEAD, points.count - 1)) * points.width)
        row = row_at(&order, i)
        value = last[row * points.width]
        at = k
        if <Py_ssize_t>lowest.size() < k:
            at = _insert(lowest, value, True)
        elif value < lowest.back():
            at = _insert(lowest, value, False)
        count = counts[row] = count if order.tied[i] else at
    tests[0] += points.count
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
    cdef Py_ssize_t i, row
    cdef vector[uint32_t] steps
    cdef uint32_t step = 0
    cdef bint beaten = False
    cdef Staircase stairs
    cdef Sorted order
    sort_by_column(points, 1, 1, &order)
    steps.resize(points.count)
    for i in range(points.count):
        step += not order.tied[i]
        steps[row_at(&order, i)] = step
    _lay_out(&stairs, step + 1)
    sort_by_all_columns(points, &order)
    for i in range(points.count):
        row = row_at(&order, min(i + AHEAD, points.count - 1))
        prefetch(points.values + 3 * row + 2)
        prefetch(&steps[row])
        row = row_at(&order, i)
        if not order.tied[i]:
            beaten = not _climb(&stairs, steps[row], points.values[3 * row + 2])
        counts[row] = beaten
    tests[0] += points.count
    return 0


cdef int _lay_out(Staircase* stairs, Py_ssize_t end) except -1 nogil:
    """Steps 0 and `end` stay for good, so that every search ends. No comparison with their NaN holds."""
    cdef Py_ssize_t start = 0
    stairs.heights.assign(end + 1, NAN)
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
