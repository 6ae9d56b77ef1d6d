"""The k-skyband: drop most rows by a cheap test, again while that pays, and compare the rest in full.

Whatever dominates a member of the band is a member too. So rows outside the band may be dropped at any stage, and
the members' counts of dominators stay exact. A pivot is a row with at least k - 1 dominators: whatever it dominates
has k.
"""

from libc.math cimport pow

from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.pareto.coarse cimport count_coarsely
from thsub_engine._core.pareto.counts cimport count_by_scans
from thsub_engine._core.pareto.grid cimport WIDEST_GRID, thin_by_grid
from thsub_engine._core.pareto.index cimport Index, Question, build_index, count_in_index
from thsub_engine._core.pareto.peeling cimport MOST_PEELED, peel
from thsub_engine._core.pareto.ranks cimport Ranked, arrange_in_space, rank_points
from thsub_engine._core.pareto.sieve cimport Pivots, keep_strongest, sift
from thsub_engine._core.pareto.sweeps cimport sweep_plane, sweep_space
from thsub_engine._core.pareto.views cimport Subset, draw_sample, gather, join, make_dense, points_of, view_of
from thsub_engine._core.util.tuning cimport sized


cdef int find_skyband(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    return find_skyband_in(view_of(points), k, band, tests)


cdef int find_skyband_in(View view, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset copy
    cdef Points points
    k = min(k, view.count)
    if k > 1 and view.width <= WIDEST_GRID:
        make_dense(view, copy, &points)
        _find_by_grid(points, k, band, tests)
    elif k == 1 and view.count <= sized(MOST_PEELED, 12):
        make_dense(view, copy, &points)
        _find_by_peeling(points, band, tests)
    else:
        _find_by_pivots(view, k, band, tests)
    return _trace_back(band, copy)


cdef int _trace_back(vector[Counted]& band, Subset& copy) noexcept nogil:
    """Turn positions in a copy into the rows that they came from. An empty copy stands for the original."""
    cdef size_t i
    if not copy.rows.empty():
        for i in range(band.size()):
            band[i].row = copy.rows[band[i].row]
    return 0


cdef int _find_by_peeling(Points points, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset rest
    cdef size_t i
    if peel(points, rest.rows, tests):
        band.resize(rest.rows.size())
        for i in range(band.size()):
            band[i] = Counted(i, 0)
    else:
        gather(view_of(points), rest)
        _compare_in_full(points_of(rest, points.width), 1, band, tests)
    return _trace_back(band, rest)


cdef int _find_by_grid(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset rest
    if points.count < sized(256, 16):
        return _compare_in_full(points, k, band, tests)
    thin_by_grid(points, k, rest, tests)
    cdef Points left = points_of(rest, points.width)
    if sized(8192, 16) < left.count < points.count // 4:
        _find_by_grid(left, k, band, tests)
    else:
        _find_by_pivots(view_of(left), k, band, tests)  # which get past ties, as a grid does not
    return _trace_back(band, rest)


cdef int _find_by_pivots(View view, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset rest
    cdef Points points
    if view.count > sized(MOST_PEELED, 12) and _thin_by_pivots(view, k, rest, tests):
        points = points_of(rest, view.width)
    else:
        make_dense(view, rest, &points)
    if 2 * points.count < view.count:
        find_skyband(points, k, band, tests)
    else:
        _compare_in_full(points, k, band, tests)
    return _trace_back(band, rest)


cdef int _thin_by_pivots(View view, Py_ssize_t k, Subset& rest, int64_t* tests) except -1 nogil:
    """Returns False, with `rest` left alone, if a sample says that few rows would go."""
    cdef Py_ssize_t size = min(view.count // sized(8, 2), <Py_ssize_t>pow(view.count, 2.0 / 3) + 32 * k)
    cdef vector[Counted] band
    cdef Subset sample
    cdef Pivots pivots
    if k > size // 2:
        return False
    draw_sample(view, size, sample)
    cdef Points sampled = points_of(sample, view.width)
    find_skyband(sampled, k, band, tests)
    if <Py_ssize_t>band.size() * sized(8, 4) >= 3 * sampled.count:
        return False
    _add_pivots(sampled, k, band, pivots, tests)
    keep_strongest(pivots, sampled, tests)
    if pivots.lead and pivots.count > 1 and view.count >= sized(1 << 18, 150):
        _sift_in_two_parts(view, k, pivots, sampled, rest, tests)
    else:
        sift(view, pivots, rest, tests)
    return True


cdef int _sift_in_two_parts(
    View view, Py_ssize_t k, Pivots& pivots, Points sample, Subset& rest, int64_t* tests
) except -1 nogil:
    """What is left of the first eighth has stronger pivots than any sample that is cheap to draw."""
    cdef View head = view, tail = view
    cdef vector[Counted] band
    cdef vector[Subset] parts
    cdef Subset left
    cdef size_t i
    head.count = view.count // 8
    tail.values, tail.count = view.values + head.count * view.row_step, view.count - head.count
    parts.resize(2)
    sift(head, pivots, left, tests)
    find_skyband(points_of(left, view.width), k, band, tests)
    for i in range(band.size()):
        parts[0].rows.push_back(left.rows[band[i].row])
    gather(head, parts[0])
    _add_pivots(points_of(left, view.width), k, band, pivots, tests)
    keep_strongest(pivots, sample, tests)
    sift(tail, pivots, parts[1], tests)
    for i in range(parts[1].rows.size()):
        parts[1].rows[i] += head.count
    return join(parts, view.width, rest)


cdef int _add_pivots(
    Points points, Py_ssize_t k, vector[Counted]& band, Pivots& pivots, int64_t* tests
) except -1 nogil:
    """Add those of the points' pivots that no other dominates. `band` is the points' skyband, and is spoilt."""
    cdef const double* point
    cdef Subset beaten
    cdef Counted member
    if k > 1:
        list_beaten(band, points.count, k - 1, beaten.rows)
        gather(view_of(points), beaten)
        points = points_of(beaten, points.width)
        find_skyband(points, 1, band, tests)
    for member in band:
        point = points.values + <Py_ssize_t>member.row * points.width
        pivots.values.insert(pivots.values.end(), point, point + points.width)
    pivots.count = pivots.values.size() // points.width
    return 0


cdef int list_beaten(vector[Counted]& band, Py_ssize_t count, Py_ssize_t least, vector[int32_t]& rows) except -1 nogil:
    cdef Py_ssize_t row
    cdef size_t at = 0
    for row in range(count):
        if at < band.size() and band[at].row == row:
            at += 1
            if band[at - 1].count < least:
                continue
        rows.push_back(row)
    return 0


cdef int _compare_in_full(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Buffer[int32_t] counts
    cdef Py_ssize_t row, members = 0
    counts.resize(points.count)
    if points.count <= sized(64, 3) and points.count * points.count * points.width <= 8192:
        count_by_scans(points, points, 1, k, counts.data(), tests)
    elif points.width <= 2 and k <= sized(256, 3):
        sweep_plane(points, k, counts.data(), tests)
    elif points.width == 3 and k == 1:
        sweep_space(points, counts.data(), tests)
    elif not count_coarsely(points, k, counts.data(), tests):
        _count_by_index(points, k, counts.data(), tests)
    for row in range(points.count):
        members += counts[row] < k
    band.resize(members + 1)
    members = 0
    for row in range(points.count):
        band[members] = Counted(row, counts[row])
        members += counts[row] < k
    band.resize(members)
    return 0


cdef int _count_by_index(Points points, int32_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    """Count again for the points whose `counts` are still under k."""
    cdef vector[int32_t] found
    cdef Py_ssize_t i
    cdef Ranked ranked
    cdef Subset rest
    cdef Index index
    for i in range(points.count):
        if counts[i] < k:
            rest.rows.push_back(i)
    gather(view_of(points), rest)
    rank_points(points_of(rest, points.width), &ranked)
    arrange_in_space(&ranked)
    build_index(&ranked, &index)
    count_in_index(&index, &ranked, Question(limit=k, rough=False), found, tests)
    for i in range(<Py_ssize_t>found.size()):
        counts[rest.rows[ranked.rows[i]]] = found[i]
    return 0
