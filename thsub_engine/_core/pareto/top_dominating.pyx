"""Finds the k points that dominate the most.

Only the k-skyband can win, since a point scores less than each of its dominators. The rank index gives every candidate
a cheap upper bound, and candidates are counted exactly, highest bound first, until none left can enter the answer.
"""

from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libcpp.algorithm cimport nth_element, sort
from libcpp.numeric cimport iota

from thsub_engine._core.pareto.dominance cimport SCAN, Points, RowWithCount, dominates, same
from thsub_engine._core.pareto.prefilters cimport PivotSet, filter_by_pivots
from thsub_engine._core.pareto.rank_index cimport (
    CountOptions, RankIndex, count_by_scans, count_dominated, count_in_index, prefer_scans, rank_and_index,
)
from thsub_engine._core.pareto.ranks cimport RankedPoints, select_points
from thsub_engine._core.pareto.skyband cimport find_skyband, list_dominated
from thsub_engine._core.pareto.views cimport PointSubset, draw_sample, gather, points_of, view_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MIN_SAMPLE = 256    # rows from which a corner is estimated
    MAX_SAMPLE = 2048


cdef struct ScoredCandidate:
    int32_t score       # or an upper bound on it
    int32_t row         # among the points
    int64_t tie_break
    int32_t candidate   # among the candidates
    int32_t position    # among the candidates once they are ranked and sorted


cdef cppclass DominatingSearch:
    Py_ssize_t k
    const int64_t* tie_breaks       # by row, or NULL
    PointSubset candidates
    vector[ScoredCandidate] best    # so far, with exact scores
    int64_t* tests


cdef inline bint _ahead(const ScoredCandidate& a, const ScoredCandidate& b) noexcept nogil:
    return a.score > b.score if a.score != b.score else a.tie_break < b.tie_break


cdef int find_top_dominating(
    Points points, Py_ssize_t k, const int64_t* tie_breaks, vector[RowWithCount]& best, int64_t* tests
) except -1 nogil:
    cdef DominatingSearch search
    cdef PointSubset dominated
    cdef Py_ssize_t i
    search.tie_breaks, search.tests = tie_breaks, tests
    _choose_candidates(&search, &points, k, dominated)
    search.k = min(k, <Py_ssize_t>search.candidates.rows.size())
    if not _find_best_by_corner(&search, points):
        _find_best(&search, points)
    sort(search.best.begin(), search.best.end(), _ahead)
    best.resize(search.k)
    for i in range(search.k):
        best[i] = RowWithCount(search.best[i].row, search.best[i].score)
    return 0


cdef int _choose_candidates(
    DominatingSearch* search, Points* points, Py_ssize_t k, PointSubset& dominated
) except -1 nogil:
    """Take the k-skyband as the candidates.

    A point that nothing dominates adds to no score. If there may be many such, `points` is narrowed to the others,
    which are copied into `dominated`.
    """
    cdef vector[int32_t]* rows = &search.candidates.rows
    cdef vector[RowWithCount] band
    cdef size_t i
    if points.count <= sized(SCAN, 3):  # quicker to score all than to choose; gain: 1.4x at 16 rows
        rows.resize(points.count)
        iota(rows.begin(), rows.end(), 0)
        return gather(view_of(points[0]), search.candidates)
    find_skyband(points[0], k, band, search.tests)
    rows.resize(band.size())
    for i in range(band.size()):
        rows[0][i] = band[i].row
    gather(view_of(points[0]), search.candidates)
    if 4 * <Py_ssize_t>band.size() > points.count:  # gain: 3.3x on a front of 30K x 3
        list_dominated(band, points.count, 1, dominated.rows)
        gather(view_of(points[0]), dominated)
        points[0] = points_of(dominated, points.width)
    return 0


cdef int _find_best(DominatingSearch* search, Points points) except -1 nogil:
    """Find the best k candidates by their scores among these points."""
    search.best.clear()
    if prefer_scans(search.candidates.rows.size(), points.count):
        _score_all(search, points)
    else:
        _score_by_bounds(search, points)
    return _keep_k(search)


cdef int _find_best_by_corner(DominatingSearch* search, Points points) except -1 nogil:
    """Try to count only the points outside a corner's region, and return whether that gave the exact answer.

    Every candidate is credited with all that the corner dominates. That is exact for a candidate no worse than the
    corner and an upper bound for any other, so the result stands if the best k are all of the first kind.
    Gain: 2.2x at 200K x 3.
    """
    cdef const double* values
    cdef ScoredCandidate* winner
    cdef PivotSet corner
    cdef PointSubset rest
    cdef size_t i
    corner.values.resize(points.width)
    corner.count, corner.lead = 1, True
    if not _estimate_corner(search, points, corner.values.data()):
        return False
    filter_by_pivots(view_of(points), corner, rest, search.tests)
    _find_best(search, points_of(rest, points.width))
    for i in range(search.best.size()):
        winner = &search.best[i]
        winner.score += points.count - rest.rows.size()
        values = &search.candidates.values[<size_t>winner.candidate * points.width]
        if not (dominates(values, &corner.values[0], points.width) or same(values, &corner.values[0], points.width)):
            return False
    return True


cdef int _estimate_corner(DominatingSearch* search, Points points, double* corner) except -1 nogil:
    """Estimate from a sample a point that every winner is no worse than. Return False if it would save little.

    A winner fails to dominate no more rows than the k-th does, so in no column are more rows than that ahead of it.
    """
    cdef Py_ssize_t i, j, size = min(points.count // sized(16, 2), MAX_SAMPLE), count = search.candidates.rows.size()
    cdef vector[int32_t] scores
    cdef vector[double] column
    cdef PointSubset sample
    if size < sized(MIN_SAMPLE, 4) or count > points.count // sized(16, 1):
        return False
    draw_sample(view_of(points), size, sample)
    scores.resize(count)
    count_dominated(
        points_of(search.candidates, points.width), points_of(sample, points.width), scores.data(), search.tests
    )
    nth_element(scores.begin(), scores.end() - search.k, scores.end())
    cdef Py_ssize_t missed = size - scores[count - search.k]
    missed += <Py_ssize_t>(sized(3, 0) * sqrt(missed + 4))  # three standard deviations of the sample
    if missed * points.width >= size:
        return False
    column.resize(size)
    for j in range(points.width):
        for i in range(size):
            column[i] = sample.values[i * points.width + j]
        nth_element(column.begin(), column.begin() + missed, column.end())
        corner[j] = column[missed]
    return True


cdef inline ScoredCandidate _scored(
    DominatingSearch* search, Py_ssize_t candidate, int32_t score, int32_t position
) noexcept nogil:
    cdef int32_t row = search.candidates.rows[candidate]
    cdef int64_t tie_break = row if search.tie_breaks == NULL else search.tie_breaks[row]
    return ScoredCandidate(score, row, tie_break, candidate, position)


cdef int _keep_k(DominatingSearch* search) except -1 nogil:
    """Keep the best k of `best`, with the worst of them last."""
    if search.k:
        nth_element(search.best.begin(), search.best.begin() + (search.k - 1), search.best.end(), _ahead)
    search.best.resize(search.k)
    return 0


cdef int _score_all(DominatingSearch* search, Points points) except -1 nogil:
    cdef Points candidates = points_of(search.candidates, points.width)
    cdef vector[int32_t] scores
    cdef Py_ssize_t i
    scores.resize(candidates.count)
    count_by_scans(candidates, points, -1, INT32_MAX, scores.data(), search.tests)
    search.best.resize(candidates.count)
    for i in range(candidates.count):
        search.best[i] = _scored(search, i, scores[i], i)
    return 0


cdef int _score_by_bounds(DominatingSearch* search, Points points) except -1 nogil:
    """Bound every score, and count exactly in order of bound while one can still win. Gain: 1.6x at 50K x 4."""
    cdef RankedPoints candidates, ranked
    cdef vector[ScoredCandidate] pending
    cdef vector[int32_t] bounds
    cdef RankIndex index
    cdef Py_ssize_t i, stop, start = 0, count = search.candidates.rows.size()
    rank_and_index(points_of(search.candidates, points.width), points, -1, &candidates, &ranked, &index)
    count_in_index(&index, &candidates, CountOptions(limit=INT32_MAX, upper_bound=True), bounds, search.tests)
    pending.resize(count)
    for i in range(count):
        pending[i] = _scored(search, candidates.rows[i], bounds[i], i)
    while start < count:
        stop = min(count, max(search.k + sized(8, 0), 4 * start))  # a few more than k, then four times as many
        if stop < count:
            nth_element(pending.begin() + start, pending.begin() + stop, pending.begin() + count, _ahead)
        _score(search, &index, &candidates, pending.data() + start, stop - start)
        _keep_k(search)
        start, count = stop, stop + _keep_ahead_of(search.best.back(), pending.data() + stop, count - stop)
    return 0


cdef Py_ssize_t _keep_ahead_of(ScoredCandidate last, ScoredCandidate* pending, Py_ssize_t count) noexcept nogil:
    """Move those that rank ahead of `last` to the front, and return their number."""
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        pending[kept] = pending[i]
        kept += _ahead(pending[i], last)
    return kept


cdef int _score(
    DominatingSearch* search, const RankIndex* index, const RankedPoints* candidates, const ScoredCandidate* pending,
    Py_ssize_t count,
) except -1 nogil:
    """Count these candidates exactly, and add them to `best`."""
    cdef vector[int32_t] positions, scores
    cdef RankedPoints chosen
    cdef Py_ssize_t i
    for i in range(count):
        positions.push_back(pending[i].position)
    sort(positions.begin(), positions.end())  # to keep neighbours in one batch
    select_points(candidates, positions, &chosen)
    count_in_index(index, &chosen, CountOptions(limit=INT32_MAX, upper_bound=False), scores, search.tests)
    for i in range(count):
        search.best.push_back(_scored(search, chosen.rows[i], scores[i], positions[i]))
    return 0
