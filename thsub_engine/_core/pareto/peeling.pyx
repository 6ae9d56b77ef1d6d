"""The skyline of a few points, with nothing to set up: take the best point left, drop what it dominates, repeat.

Best is by a weighted sum, which never rises from a point to its dominator, but which rounding can leave the same.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from libc.string cimport memset

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    ROW_BITS = 11   # an entry is the sum's leading bits above a row below MOST_PEELED
    ROW_MASK = (1 << ROW_BITS) - 1
    WORDS = 1 << (ROW_BITS - 6)
    WORTH = 16      # tests that it pays to spend on dropping one row


cdef int peel(Points points, vector[int32_t]& rows, int64_t* tests) except -1 nogil:
    # A constant width unrolls the loops over columns.
    if points.width == 2:
        return _peel(points.values, points.count, 2, rows, tests)
    if points.width == 3:
        return _peel(points.values, points.count, 3, rows, tests)
    if points.width == 4:
        return _peel(points.values, points.count, 4, rows, tests)
    if points.width == 5:
        return _peel(points.values, points.count, 5, rows, tests)
    return _peel(points.values, points.count, points.width, rows, tests)


cdef inline int _peel(
    const double* values, Py_ssize_t count, int width, vector[int32_t]& rows, int64_t* tests
) except -1 nogil:
    cdef uint64_t entries[1 << ROW_BITS]
    cdef uint64_t kept[WORDS]
    cdef uint64_t best = _weigh(values, count, width, entries)
    cdef Py_ssize_t i, left = count, credit = 2 * count, before, few = sized(48, 2)
    cdef bint doubt = False
    memset(kept, 0, sizeof(kept))
    while left and (credit > 0 or left <= few):
        before, left = left, _drop_dominated(values, width, entries, left, &best, kept, &doubt)
        credit = min(credit + WORTH * (before - left) - before, 4 * left)
        tests[0] += before
    for i in range(left):
        _keep(kept, entries[i])
    rows.clear()
    rows.reserve(count)
    for i in range((count + 63) // 64):
        while kept[i]:
            rows.push_back(64 * i + trailing_zeros(kept[i]))
            kept[i] &= kept[i] - 1
    return left == 0 and not doubt


cdef inline void _keep(uint64_t* kept, uint64_t entry) noexcept nogil:
    kept[(entry & ROW_MASK) >> 6] |= 1ULL << (entry & 63)


cdef inline uint64_t _weigh(const double* values, Py_ssize_t count, int width, uint64_t* entries) noexcept nogil:
    """Fill `entries` and return the least. A column weighs less the more it varies, so that units do not matter."""
    cdef Py_ssize_t i, step = (count // 9 + 1) * width
    cdef double weights[MAX_WIDTH]
    cdef uint64_t best = ~0ULL
    cdef double total
    cdef int j
    for j in range(width):
        total, i = 0, j + step
        while i < count * width:
            total += fabs(values[i] - values[i - step])
            i += step
        weights[j] = 1 / total if 1e-300 < total < 1e300 else 1
    for i in range(count):
        total = 0
        for j in range(width):
            total += values[i * width + j] * weights[j]
        # inf - inf counts as -inf. That keeps the order, for the sum of any dominator meets -inf as well.
        entries[i] = key_of(total if total == total else -INFINITY) & ~<uint64_t>ROW_MASK | i
        best = min(best, entries[i])
    return best


cdef inline Py_ssize_t _drop_dominated(
    const double* values, int width, uint64_t* entries, Py_ssize_t count, uint64_t* best, uint64_t* kept, bint* doubt
) noexcept nogil:
    """Move `best` and its equals to `kept`, drop what it dominates, and find the next. Returns how many are left."""
    cdef uint64_t entry, dropped, pivot = best[0], least = ~0ULL
    cdef const double* point = values + (pivot & ROW_MASK) * width
    cdef Py_ssize_t i, left = 0
    cdef const double* other
    cdef int j
    for i in range(count):
        entry = entries[left] = entries[i]
        other = values + (entry & ROW_MASK) * width
        dropped = True
        for j in range(width):
            dropped &= not point[j] > other[j]
        if entry - pivot <= ROW_MASK:  # the sums may be the same
            if not dropped:
                doubt[0] |= dominates(other, point, width)
            elif not dominates(point, other, width):
                _keep(kept, entry)
        least = min(least, entry | -dropped)
        left += 1 - dropped
    best[0] = least
    return left
