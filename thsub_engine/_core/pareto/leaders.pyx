"""The k points that dominate the most.

Only the k-skyband can win, since a point scores less than each of its dominators. The index gives every candidate a
cheap upper bound, and candidates are counted exactly, highest bound first, until none left can enter the answer.
"""

from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, int32_t
from libcpp.algorithm cimport nth_element, sort
from libcpp.numeric cimport iota

from thsub_engine._core.pareto.dominance cimport SCAN, dominates, same
from thsub_engine._core.pareto.band cimport find_skyband, list_beaten
from thsub_engine._core.pareto.counts cimport count_by_scans, count_dominated, index_for, scans_are_quicker
from thsub_engine._core.pareto.index cimport Index, Question, count_in_index
from thsub_engine._core.pareto.ranks cimport Ranked, select
from thsub_engine._core.pareto.sieve cimport Pivots, sift
from thsub_engine._core.pareto.views cimport Subset, draw_sample, gather, points_of, view_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 2048


cdef struct Standing:
    int32_t score   # or an upper bound on it
    int32_t row
    int64_t place
    int32_t candidate
    int32_t position  # among the ranked candidates


cdef cppclass Contest:
    Py_ssize_t k
    const int64_t* places
    Subset candidates
    vector[Standing] leaders    # with exact scores
    int64_t* tests


cdef inline bint _ahead(const Standing& a, const Standing& b) noexcept nogil:
    return a.score > b.score if a.score != b.score else a.place < b.place


cdef int find_top_dominating(
    Points points, Py_ssize_t k, const int64_t* places, vector[Counted]& best, int64_t* tests
) except -1 nogil:
    cdef Contest contest
    cdef Subset beaten
    cdef Py_ssize_t i
    contest.places, contest.tests = places, tests
    _choose_candidates(&contest, &points, k, beaten)
    contest.k = min(k, <Py_ssize_t>contest.candidates.rows.size())
    if not _settle_near_corner(&contest, points):
        _settle(&contest, points)
    sort(contest.leaders.begin(), contest.leaders.end(), _ahead)
    best.resize(contest.k)
    for i in range(contest.k):
        best[i] = Counted(contest.leaders[i].row, contest.leaders[i].score)
    return 0


cdef int _choose_candidates(Contest* contest, Points* points, Py_ssize_t k, Subset& beaten) except -1 nogil:
    """A point that nothing dominates adds to no score. If there may be many, `points` becomes `beaten`, the others."""
    cdef vector[int32_t]* rows = &contest.candidates.rows
    cdef vector[Counted] band
    cdef size_t i
    if points.count <= sized(SCAN, 3):  # quicker to score all than to choose
        rows.resize(points.count)
        iota(rows.begin(), rows.end(), 0)
        return gather(view_of(points[0]), contest.candidates)
    find_skyband(points[0], k, band, contest.tests)
    rows.resize(band.size())
    for i in range(band.size()):
        rows[0][i] = band[i].row
    gather(view_of(points[0]), contest.candidates)
    if 4 * <Py_ssize_t>band.size() > points.count:
        list_beaten(band, points.count, 1, beaten.rows)
        gather(view_of(points[0]), beaten)
        points[0] = points_of(beaten, points.width)
    return 0


cdef int _settle(Contest* contest, Points points) except -1 nogil:
    """Find the k leaders by their scores among these points."""
    contest.leaders.clear()
    if scans_are_quicker(contest.candidates.rows.size(), points.count):
        _score_all(contest, points)
    else:
        _score_contenders(contest, points)
    return _keep_k(contest)


cdef int _settle_near_corner(Contest* contest, Points points) except -1 nogil:
    """Where the winners dominate nearly everything, guess a corner behind them and credit all with what it dominates.

    That is exact for a candidate no worse than the corner and too much for any other, so it stands if the k leaders
    are all of the first kind. Returns whether it did.
    """
    cdef const double* values
    cdef Standing* leader
    cdef Pivots corner
    cdef Subset rest
    cdef size_t i
    corner.values.resize(points.width)
    corner.count, corner.lead = 1, True
    if not _guess_corner(contest, points, corner.values.data()):
        return False
    sift(view_of(points), corner, rest, contest.tests)
    _settle(contest, points_of(rest, points.width))
    for i in range(contest.leaders.size()):
        leader = &contest.leaders[i]
        leader.score += points.count - rest.rows.size()
        values = &contest.candidates.values[<size_t>leader.candidate * points.width]
        if not (dominates(values, &corner.values[0], points.width) or same(values, &corner.values[0], points.width)):
            return False
    return True


cdef int _guess_corner(Contest* contest, Points points, double* corner) except -1 nogil:
    """A winner misses no more rows than the k-th does, so in no column are more rows than that ahead of it."""
    cdef Py_ssize_t i, j, size = min(points.count // sized(16, 2), SAMPLE), count = contest.candidates.rows.size()
    cdef vector[int32_t] scores
    cdef vector[double] column
    cdef Subset sample
    if size < sized(256, 4) or count > points.count // sized(16, 1):
        return False
    draw_sample(view_of(points), size, sample)
    scores.resize(count)
    count_dominated(
        points_of(contest.candidates, points.width), points_of(sample, points.width), scores.data(), contest.tests
    )
    nth_element(scores.begin(), scores.end() - contest.k, scores.end())
    cdef Py_ssize_t missed = size - scores[count - contest.k]
    missed += <Py_ssize_t>(sized(3, 0) * sqrt(missed + 4))  # room for the luck of the draw
    if missed * points.width >= size:
        return False
    column.resize(size)
    for j in range(points.width):
        for i in range(size):
            column[i] = sample.values[i * points.width + j]
        nth_element(column.begin(), column.begin() + missed, column.end())
        corner[j] = column[missed]
    return True


cdef inline Standing _standing(Contest* contest, Py_ssize_t candidate, int32_t score, int32_t position) noexcept nogil:
    cdef int32_t row = contest.candidates.rows[candidate]
    return Standing(score, row, row if contest.places == NULL else contest.places[row], candidate, position)


cdef int _keep_k(Contest* contest) except -1 nogil:
    """Keep the k best leaders, with the worst of them last."""
    if contest.k:
        nth_element(contest.leaders.begin(), contest.leaders.begin() + (contest.k - 1), contest.leaders.end(), _ahead)
    contest.leaders.resize(contest.k)
    return 0


cdef int _score_all(Contest* contest, Points points) except -1 nogil:
    cdef Points candidates = points_of(contest.candidates, points.width)
    cdef vector[int32_t] scores
    cdef Py_ssize_t i
    scores.resize(candidates.count)
    count_by_scans(candidates, points, -1, INT32_MAX, scores.data(), contest.tests)
    contest.leaders.resize(candidates.count)
    for i in range(candidates.count):
        contest.leaders[i] = _standing(contest, i, scores[i], i)
    return 0


cdef int _score_contenders(Contest* contest, Points points) except -1 nogil:
    cdef Ranked candidates, ranked
    cdef vector[Standing] hopes
    cdef vector[int32_t] bounds
    cdef Index index
    cdef Py_ssize_t i, stop, start = 0, count = contest.candidates.rows.size()
    index_for(points_of(contest.candidates, points.width), points, -1, &candidates, &ranked, &index)
    count_in_index(&index, &candidates, Question(limit=INT32_MAX, rough=True), bounds, contest.tests)
    hopes.resize(count)
    for i in range(count):
        hopes[i] = _standing(contest, candidates.rows[i], bounds[i], i)
    while start < count:
        stop = min(count, max(contest.k + sized(8, 0), 4 * start))
        if stop < count:
            nth_element(hopes.begin() + start, hopes.begin() + stop, hopes.begin() + count, _ahead)
        _score(contest, &index, &candidates, hopes.data() + start, stop - start)
        _keep_k(contest)
        start, count = stop, stop + _keep_ahead_of(contest.leaders.back(), hopes.data() + stop, count - stop)
    return 0


cdef Py_ssize_t _keep_ahead_of(Standing last, Standing* hopes, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, kept = 0
    for i in range(count):
        hopes[kept] = hopes[i]
        kept += _ahead(hopes[i], last)
    return kept


cdef int _score(
    Contest* contest, const Index* index, const Ranked* candidates, const Standing* hopes, Py_ssize_t count
) except -1 nogil:
    cdef vector[int32_t] positions, scores
    cdef Ranked chosen
    cdef Py_ssize_t i
    for i in range(count):
        positions.push_back(hopes[i].position)
    sort(positions.begin(), positions.end())  # to keep neighbours in one batch
    select(candidates, positions, &chosen)
    count_in_index(index, &chosen, Question(limit=INT32_MAX, rough=False), scores, contest.tests)
    for i in range(count):
        contest.leaders.push_back(_standing(contest, chosen.rows[i], scores[i], positions[i]))
    return 0
