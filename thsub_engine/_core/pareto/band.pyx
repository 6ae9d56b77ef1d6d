"""The k-skyband: sift out most rows with pivots from a sample, again while that pays, and compare the rest in full.

Whatever dominates a member of the band is a member too. So rows outside the band may be dropped at any stage, and
the members' counts of dominators stay exact.
"""

from libc.math cimport pow
from libc.string cimport memcmp
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from thsub_engine._core.pareto.buffers cimport Buffer
from thsub_engine._core.pareto.coarse cimport count_coarsely
from thsub_engine._core.pareto.counts cimport count_by_scans, count_dominated
from thsub_engine._core.pareto.grid cimport WIDEST_GRID, thin_by_grid
from thsub_engine._core.pareto.index cimport Index, Question, build_index, count_in_index
from thsub_engine._core.pareto.peeling cimport MOST_PEELED, peel
from thsub_engine._core.pareto.ranks cimport Ranked, arrange_in_space, rank_points
from thsub_engine._core.pareto.sieve cimport MOST_PIVOTS, sift
from thsub_engine._core.pareto.sweeps cimport sweep_plane, sweep_space
from thsub_engine._core.pareto.views cimport Subset, draw_sample, gather, make_dense, points_of, view_of
from thsub_engine._core.tuning cimport sized

cdef enum:
    JUDGES = 256    # rows of a sample on which pivots are tried


cdef int find_skyband(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    return find_skyband_in(view_of(points), k, band, tests)


cdef int find_skyband_in(View view, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset copy
    cdef Points points
    k = min(k, view.count)
    if k == 1 or view.width > WIDEST_GRID:
        return _find_by_pivots(view, k, band, tests)
    make_dense(view, copy, &points)
    _find_by_grid(points, k, band, tests)
    _trace_back(band, copy)
    return 0


cdef int _find_by_grid(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset rest
    if points.count < sized(256, 16):
        return _compare_in_full(points, k, band, tests)
    thin_by_grid(points, k, rest, tests)
    cdef Py_ssize_t before = points.count
    points = points_of(rest, points.width)
    if 4 * points.count < before and points.count > sized(8192, 16):
        _find_by_grid(points, k, band, tests)
    else:
        _find_by_pivots(view_of(points), k, band, tests)  # which get past ties, as a grid does not
    _trace_back(band, rest)
    return 0


cdef int _find_by_pivots(View view, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef bint few = view.count <= sized(MOST_PEELED, 12)
    cdef Subset pivots, rest
    cdef Points points
    if not few:
        _choose_pivots(view, k, pivots, tests)
    if pivots.rows.empty():
        make_dense(view, rest, &points)
    else:
        sift(view, points_of(pivots, view.width), rest, tests)
        points = points_of(rest, view.width)
    if few and k == 1:
        _find_by_peeling(points, band, tests)
    elif not pivots.rows.empty() and 2 * points.count < view.count:
        find_skyband(points, k, band, tests)
    else:
        _compare_in_full(points, k, band, tests)
    _trace_back(band, rest)
    return 0


cdef void _trace_back(vector[Counted]& band, Subset& copy) noexcept nogil:
    cdef size_t i
    if not copy.rows.empty():
        for i in range(band.size()):
            band[i].row = copy.rows[band[i].row]


cdef int _find_by_peeling(Points points, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Subset rest
    cdef size_t i
    if peel(points, rest.rows, tests):
        band.assign(rest.rows.size(), Counted(0, 0))
        for i in range(band.size()):
            band[i].row = rest.rows[i]
        return 0
    gather(view_of(points), rest)
    _compare_in_full(points_of(rest, points.width), 1, band, tests)
    _trace_back(band, rest)
    return 0


cdef int _choose_pivots(View view, Py_ssize_t k, Subset& pivots, int64_t* tests) except -1 nogil:
    """The strongest rows of a sample that have k - 1 dominators: whatever they dominate has k. None if too weak."""
    cdef Py_ssize_t size = min(view.count // sized(8, 2), <Py_ssize_t>pow(view.count, 2.0 / 3) + 32 * k)
    cdef vector[Counted] band
    cdef Subset sample, beaten
    cdef Counted member
    if k > size // 2:
        return 0
    draw_sample(view, size, sample)
    cdef Points points = points_of(sample, view.width)
    find_skyband(points, k, band, tests)
    if <Py_ssize_t>band.size() * sized(8, 4) >= 3 * points.count:
        return 0
    if k > 1:
        list_beaten(band, points.count, k - 1, beaten.rows)
        gather(view_of(points), beaten)
        find_skyband(points_of(beaten, view.width), 1, band, tests)
    for member in band:
        pivots.rows.push_back(beaten.rows[member.row] if k > 1 else member.row)
    gather(view_of(points), pivots)
    if pivots.rows.size() > 1:
        _keep_strongest(points, pivots, tests)
    return 0


cdef int list_beaten(vector[Counted]& band, Py_ssize_t count, Py_ssize_t least, vector[int32_t]& rows) except -1 nogil:
    """The rows with at least `least` dominators."""
    cdef Py_ssize_t row
    cdef size_t at = 0
    for row in range(count):
        if at < band.size() and band[at].row == row:
            at += 1
            if band[at - 1].count < least:
                continue
        rows.push_back(row)
    return 0


cdef int _keep_strongest(Points sample, Subset& pivots, int64_t* tests) except -1 nogil:
    """Keep as many different pivots as the sieve takes, or only one if that dominates most rows."""
    cdef Points candidates = points_of(pivots, sample.width)
    cdef vector[pair[int32_t, int32_t]] order
    cdef vector[int32_t] counts
    cdef Subset judges, strongest
    cdef Py_ssize_t i
    draw_sample(view_of(sample), min(sample.count // 4 + 1, JUDGES), judges)
    counts.resize(candidates.count)
    count_dominated(candidates, points_of(judges, sample.width), counts.data(), tests)
    for i in range(candidates.count):
        order.push_back(pair[int32_t, int32_t](-counts[i], i))
    sort(order.begin(), order.end())
    cdef size_t wanted = 1 if -4 * order[0].first >= 3 * <Py_ssize_t>judges.rows.size() else MOST_PIVOTS
    for i in range(candidates.count):
        if strongest.rows.size() < wanted and not _repeats(candidates, order[i].second, strongest.rows):
            strongest.rows.push_back(order[i].second)
    gather(view_of(candidates), strongest)
    pivots.rows.swap(strongest.rows)
    pivots.values.swap(strongest.values)
    return 0


cdef bint _repeats(Points points, Py_ssize_t row, vector[int32_t]& others) noexcept nogil:
    cdef const double* point = points.values + row * points.width
    cdef const double* other
    cdef size_t i
    for i in range(others.size()):
        other = points.values + <Py_ssize_t>others[i] * points.width
        if other[0] == point[0] and memcmp(other, point, points.width * sizeof(double)) == 0:
            return True
    return False


cdef int _compare_in_full(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Buffer[int32_t] counts
    cdef Py_ssize_t row, members = 0
    counts.resize(points.count)
    if points.count <= sized(24, 3):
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
