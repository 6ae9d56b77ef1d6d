"""The k-skyband: drop most rows with a cheap filter, repeat while that pays, and count exactly among the rest.

Whatever dominates a member of the band is a member too. So rows outside the band may be dropped at any stage, and
the members' counts of dominators stay exact. A *pivot* is a row with at least k - 1 dominators: whatever it dominates
has k.
"""

from libc.math cimport INFINITY, fabs, pow
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from thsub_engine._core.pareto.binned_index cimport count_by_bins
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, RowWithCount, dominates
from thsub_engine._core.pareto.prefilters cimport (
    MAX_GRID_WIDTH, PivotSet, filter_by_grid, filter_by_pivots, keep_strongest,
)
from thsub_engine._core.pareto.rank_index cimport CountOptions, RankIndex, build_index, count_by_scans, count_in_index
from thsub_engine._core.pareto.ranks cimport RankedPoints, rank_points, sort_in_z_order
from thsub_engine._core.pareto.sweeps cimport sweep_2d, sweep_3d
from thsub_engine._core.pareto.views cimport (
    ArrayView, PointSubset, concatenate, draw_sample, gather, make_dense, points_of, view_of,
)
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    ROW_BITS = 11                       # in peeling, an entry is the leading bits of a sum above this many of a row
    ROW_MASK = (1 << ROW_BITS) - 1
    MAX_PEELED = 1 << ROW_BITS          # rows; larger inputs go to the pivot filter
    PEELED_WORDS = 1 << (ROW_BITS - 6)  # of a bitmap with a bit for each of those rows
    TESTS_PER_DROP = 16                 # peeling goes on while it drops a row for this many tests,
    ALWAYS_PEELED = 48                  # or while this few rows are left
    MIN_GRID_ROWS = 256
    REGRID_ROWS = 8192                  # more survivors than this repay a second, finer grid
    TWO_PHASE_ROWS = 1 << 18
    MAX_SCANNED = 32                    # rows for which comparing all pairs is quickest
    MAX_SWEEP_K = 256                   # the 2-D sweep takes time in proportion to k


cdef int find_skyband(Points points, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    return find_skyband_in(view_of(points), k, band, tests)


cdef int find_skyband_in(ArrayView view, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    cdef PointSubset copy
    cdef Points points
    k = min(k, view.count)
    if k > 1 and view.width <= MAX_GRID_WIDTH:  # gain: 2.2x at k = 10, 6x at k = 1000
        make_dense(view, copy, &points)
        _find_by_grid(points, k, band, tests)
    elif k == 1 and view.count <= sized(MAX_PEELED, 12):  # gain: 2.5x at 500 x 3
        make_dense(view, copy, &points)
        _find_by_peeling(points, band, tests)
    else:
        _find_by_pivots(view, k, band, tests)  # gain: 15x for the skyline of 1M x 4
    return _restore_rows(band, copy)


cdef int _restore_rows(vector[RowWithCount]& band, PointSubset& copy) noexcept nogil:
    """Turn positions in a copy into the rows that they came from. An empty copy stands for the original."""
    cdef size_t i
    if not copy.rows.empty():
        for i in range(band.size()):
            band[i].row = copy.rows[band[i].row]
    return 0


cdef int _find_by_peeling(Points points, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    cdef PointSubset rest
    cdef size_t i
    if _peel(points, rest.rows, tests):
        band.resize(rest.rows.size())
        for i in range(band.size()):
            band[i] = RowWithCount(i, 0)
    else:
        gather(view_of(points), rest)
        _count_exactly(points_of(rest, points.width), 1, band, tests)
    return _restore_rows(band, rest)


cdef int _find_by_grid(Points points, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    cdef PointSubset rest
    if points.count < sized(MIN_GRID_ROWS, 16):
        return _count_exactly(points, k, band, tests)
    filter_by_grid(points, k, rest, tests)
    cdef Points left = points_of(rest, points.width)
    if sized(REGRID_ROWS, 16) < left.count < points.count // 4:  # gain: 1.13x at 1M x 3, k = 300
        _find_by_grid(left, k, band, tests)
    else:
        _find_by_pivots(view_of(left), k, band, tests)  # pivots can drop tied rows, which a grid cannot
    return _restore_rows(band, rest)


cdef int _find_by_pivots(ArrayView view, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    cdef PointSubset rest
    cdef Points points
    if view.count > sized(MAX_PEELED, 12) and _try_pivot_filter(view, k, rest, tests):
        points = points_of(rest, view.width)
    else:
        make_dense(view, rest, &points)
    if 2 * points.count < view.count:  # half were dropped, so another round of filtering may pay
        find_skyband(points, k, band, tests)
    else:
        _count_exactly(points, k, band, tests)
    return _restore_rows(band, rest)


cdef int _try_pivot_filter(ArrayView view, Py_ssize_t k, PointSubset& rest, int64_t* tests) except -1 nogil:
    """Choose pivots from a sample, and set `rest` to the survivors. Return False if few rows would be dropped."""
    # A sample of n**(2/3) rows costs little beside the pass, and 32 more for each k leave room for pivots.
    cdef Py_ssize_t size = min(view.count // sized(8, 2), <Py_ssize_t>pow(view.count, 2.0 / 3) + 32 * k)
    cdef vector[RowWithCount] band
    cdef PointSubset sample
    cdef PivotSet pivots
    if k > size // 2:
        return False
    draw_sample(view, size, sample)
    cdef Points sampled = points_of(sample, view.width)
    find_skyband(sampled, k, band, tests)
    if <Py_ssize_t>band.size() * sized(8, 4) >= 3 * sampled.count:  # 3/8 of the sample is in its band
        return False
    _add_pivots(sampled, k, band, pivots, tests)
    keep_strongest(pivots, sampled, tests)
    if pivots.lead and pivots.count > 1 and view.count >= sized(TWO_PHASE_ROWS, 150):
        _filter_in_two_phases(view, k, pivots, sampled, rest, tests)
    else:
        filter_by_pivots(view, pivots, rest, tests)
    return True


cdef int _filter_in_two_phases(
    ArrayView view, Py_ssize_t k, PivotSet& pivots, Points sample, PointSubset& rest, int64_t* tests
) except -1 nogil:
    """Filter the first eighth, and take stronger pivots from its band for the rest. Gain: 1.3x to 1.6x at 1M rows."""
    cdef ArrayView head = view, tail = view
    cdef vector[RowWithCount] band
    cdef vector[PointSubset] parts
    cdef PointSubset left
    cdef size_t i
    head.count = view.count // 8
    tail.values, tail.count = view.values + head.count * view.row_step, view.count - head.count
    parts.resize(2)
    filter_by_pivots(head, pivots, left, tests)
    find_skyband(points_of(left, view.width), k, band, tests)
    for i in range(band.size()):
        parts[0].rows.push_back(left.rows[band[i].row])
    gather(head, parts[0])
    _add_pivots(points_of(left, view.width), k, band, pivots, tests)
    keep_strongest(pivots, sample, tests)
    filter_by_pivots(tail, pivots, parts[1], tests)
    for i in range(parts[1].rows.size()):
        parts[1].rows[i] += head.count
    return concatenate(parts, view.width, rest)


cdef int _add_pivots(
    Points points, Py_ssize_t k, vector[RowWithCount]& band, PivotSet& pivots, int64_t* tests
) except -1 nogil:
    """Add the points' pivots that no other pivot dominates. `band` is the points' skyband, and is overwritten."""
    cdef const double* point
    cdef PointSubset dominated
    cdef RowWithCount member
    if k > 1:
        list_dominated(band, points.count, k - 1, dominated.rows)
        gather(view_of(points), dominated)
        points = points_of(dominated, points.width)
        find_skyband(points, 1, band, tests)
    for member in band:
        point = points.values + <Py_ssize_t>member.row * points.width
        pivots.values.insert(pivots.values.end(), point, point + points.width)
    pivots.count = pivots.values.size() // points.width
    return 0


cdef int list_dominated(
    vector[RowWithCount]& band, Py_ssize_t count, Py_ssize_t least, vector[int32_t]& rows
) except -1 nogil:
    cdef Py_ssize_t row
    cdef size_t at = 0
    for row in range(count):
        if at < band.size() and band[at].row == row:
            at += 1
            if band[at - 1].count < least:
                continue
        rows.push_back(row)
    return 0


cdef int _count_exactly(Points points, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil:
    """Set `band` by counting every point's dominators, up to k."""
    cdef Buffer[int32_t] counts
    cdef Py_ssize_t row, members = 0
    counts.resize(points.count)
    if points.count <= sized(MAX_SCANNED, 3):  # gain: 2x at 16 x 3
        count_by_scans(points, points, 1, k, counts.data(), tests)
    elif points.width <= 2 and k <= sized(MAX_SWEEP_K, 3):  # gain: 3.9x on a front of 100K
        sweep_2d(points, k, counts.data(), tests)
    elif points.width == 3 and k == 1:  # gain: 3.6x on a front of 100K
        sweep_3d(points, counts.data(), tests)
    elif not count_by_bins(points, k, counts.data(), tests):  # gain: 4.5x at 50K x 8
        _count_by_index(points, k, counts.data(), tests)  # gain: 3x on a front of 150K x 4
    for row in range(points.count):
        members += counts[row] < k
    band.resize(members + 1)  # one spare, for the branch-free loop
    members = 0
    for row in range(points.count):
        band[members] = RowWithCount(row, counts[row])
        members += counts[row] < k
    band.resize(members)
    return 0


cdef int _count_by_index(Points points, int32_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    """Count again, by the rank index, for the points whose `counts` are still under k."""
    cdef vector[int32_t] found
    cdef Py_ssize_t i
    cdef RankedPoints ranked
    cdef PointSubset rest
    cdef RankIndex index
    for i in range(points.count):
        if counts[i] < k:
            rest.rows.push_back(i)
    gather(view_of(points), rest)
    rank_points(points_of(rest, points.width), &ranked)
    sort_in_z_order(&ranked)
    build_index(&ranked, &index)
    count_in_index(&index, &ranked, CountOptions(limit=k, upper_bound=False), found, tests)
    for i in range(<Py_ssize_t>found.size()):
        counts[rest.rows[ranked.rows[i]]] = found[i]
    return 0


cdef int _peel(Points points, vector[int32_t]& rows, int64_t* tests) except -1 nogil:
    """Find a small skyline with no set-up: keep the point of least weighted sum, drop what it dominates, and repeat.

    Sets `rows`, in order, to the skyline and returns 1. Or returns 0, with other rows left in too: if peeling stopped
    paying, or if rounding gave a kept point the same sum as one of its dominators.
    """
    # A constant width unrolls the loops over columns. Gain: 1.25x to 1.5x.
    if points.width == 2:
        return _peel_width(points.values, points.count, 2, rows, tests)
    if points.width == 3:
        return _peel_width(points.values, points.count, 3, rows, tests)
    if points.width == 4:
        return _peel_width(points.values, points.count, 4, rows, tests)
    if points.width == 5:
        return _peel_width(points.values, points.count, 5, rows, tests)
    return _peel_width(points.values, points.count, points.width, rows, tests)


cdef inline int _peel_width(
    const double* values, Py_ssize_t count, int width, vector[int32_t]& rows, int64_t* tests
) except -1 nogil:
    cdef uint64_t entries[MAX_PEELED]
    cdef uint64_t kept[PEELED_WORDS]
    cdef uint64_t best = _weighted_sums(values, count, width, entries)
    cdef Py_ssize_t i, left = count, credit = 2 * count, before, few = sized(ALWAYS_PEELED, 2)
    cdef bint unsure = False
    memset(kept, 0, sizeof(kept))
    while left and (credit > 0 or left <= few):
        before, left = left, _drop_dominated(values, width, entries, left, &best, kept, &unsure)
        credit = min(credit + TESTS_PER_DROP * (before - left) - before, 4 * left)  # at most four passes in hand
        tests[0] += before
    for i in range(left):
        _keep(kept, entries[i])
    rows.clear()
    rows.reserve(count)
    for i in range((count + 63) // 64):
        while kept[i]:
            rows.push_back(64 * i + trailing_zeros(kept[i]))
            kept[i] &= kept[i] - 1
    return left == 0 and not unsure


cdef inline void _keep(uint64_t* kept, uint64_t entry) noexcept nogil:
    kept[(entry & ROW_MASK) >> 6] |= 1ULL << (entry & 63)


cdef inline uint64_t _weighted_sums(
    const double* values, Py_ssize_t count, int width, uint64_t* entries
) noexcept nogil:
    """Fill `entries` and return the least. A column weighs less the more it varies, so that units do not matter."""
    cdef Py_ssize_t i, step = (count // 9 + 1) * width  # about nine rows show how much a column varies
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
    const double* values, int width, uint64_t* entries, Py_ssize_t count, uint64_t* best, uint64_t* kept, bint* unsure
) noexcept nogil:
    """Move `best` and its equals to `kept`, drop what it dominates, and find the next. Return how many are left."""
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
                unsure[0] |= dominates(other, point, width)
            elif not dominates(point, other, width):
                _keep(kept, entry)
        least = min(least, entry | -dropped)
        left += 1 - dropped
    best[0] = least
    return left
