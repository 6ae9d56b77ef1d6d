"""The operator of `TopKDominating`.

Only the points of the k-skyband can win, and of those only the ones whose dominators all win. Each of these has a
score, which is exact or an upper bound, and which each step's arrivals and departures move. A bound is made tighter
only when it reaches the head of the ranking. Where steps are small, points far behind the k-th are set aside, and
catch up on a backlog of moves now and then.
"""

from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libcpp.algorithm cimport make_heap, pop_heap, push_heap, sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Counted, Points, dominates
from thsub_engine._core.pareto.counts cimport count_dominated, count_dominators
from thsub_engine._core.pareto.leaders cimport find_top_dominating
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, forget_all
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.operators.dominance.band cimport Band, Point, in_band, step_band, tidy_band
from thsub_engine._core.operators.dominance.ledger cimport Ledger, check_ledger, count_covered, enter_rows, strike_rows
from thsub_engine._core.operators.dominance.operator cimport DominanceOperator, note
from thsub_engine._core.operators.dominance.pointset cimport NO_POINT, Search, next_above, start_search, values_at
from thsub_engine._core.operators.dominance.workspace cimport Workspace, gather, read_row
from thsub_engine._core.types cimport Change, Output, Step, slot_t

# A point's standing.
cdef enum:
    OUTSIDE = 0  # not in the band, or new to it
    NEAR = 1     # its score is current
    FAR = 2      # its score is from before the backlog
    HIDDEN = 3   # it has no score, and a dominator that is not a winner

# The precision of a point's score.
cdef enum:
    GUESSED = 0    # all the rows that neither dominate nor equal it
    INHERITED = 1  # under each of its dominators' scores
    COARSE = 2     # counted by the ledger's codes alone
    EXACT = 3

ctypedef pair[slot_t, int32_t] Winner  # with its score
# ((score, -place), (point, index among the point's rows)): the greater ranks first.
ctypedef pair[pair[int32_t, int64_t], pair[int32_t, int32_t]] Claim


cdef cppclass Contest:
    Ledger ledger
    vector[Winner] winners   # in order of slot
    vector[int32_t] near
    vector[double] arrived   # the backlog: the values of the rows that have moved since points were set aside
    vector[double] departed
    int64_t moves            # since the last review of which points are far
    int64_t far_ceiling      # no far point's score is above this, even now
    bint any_far


cdef class DominatingOperator(DominanceOperator):
    """Keeps the `k` rows of each group that dominate the most rows of it."""

    cdef vector[Contest] contests  # by band
    cdef SlotMap lines             # of the ledgers
    cdef vector[Claim] claims      # the rest is scratch
    cdef vector[Winner] winners
    cdef vector[double] probes
    cdef vector[int32_t] counts

    def __cinit__(self):
        self.scored = self.space.by_place = True
        self.lines.words = 1

    cdef int solve(self) except -1 nogil:
        cdef vector[int64_t] places
        cdef Py_ssize_t i
        cdef Points rows
        gather(&self.space, self.slots.data(), self.slots.size(), &rows)
        places.resize(rows.count)
        for i in range(rows.count):
            places[i] = self.facts.tie_break[self.slots[i]]
        find_top_dominating(rows, self.space.k, places.data(), self.solution, &self.space.tests)
        sort(self.solution.begin(), self.solution.end(), _earlier_row)
        return 0

    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil:
        cdef Band* state = &self.bands[band]
        cdef Contest* contest
        self.contests.resize(self.bands.size())
        contest = &self.contests[band]
        strike_rows(&contest.ledger, &self.lines, step.departures, step.departed)
        enter_rows(&contest.ledger, &self.lines, step.arrivals, step.arrived)
        step_band(state, &self.space, step, rows)
        _drop_leavers(contest, state, &self.space)
        _score_moves(self, contest, state, step)
        _add_entrants(contest, state, &self.space)
        _choose_winners(self, contest, state, step.arrived + step.departed)
        if self.space.stirred or not _same_rows(contest.winners, self.winners):
            _uncover_winners(self, contest, state)
        _announce(contest.winners, self.winners, out)
        contest.winners.assign(self.winners.begin(), self.winners.end())
        return 0

    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil:
        cdef Contest* contest = &self.contests[band]
        cdef Winner winner
        for winner in contest.winners:
            note(answer, winner.first, winner.second)
        return 0

    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1:
        cdef Contest* contest = &self.contests[band]
        cdef vector[slot_t] slots = check_ledger(&contest.ledger, &self.lines)
        cdef int32_t position
        cdef Point* point
        assert <Py_ssize_t>slots.size() == rows, "a ledger has lost or kept a row"
        assert <Py_ssize_t>contest.winners.size() == min(rows, self.space.k), "the winners are too few or too many"
        near = []
        for position in range(self.bands[band].index.extent):
            point = &self.bands[band].points[position]
            assert (point.standing != OUTSIDE) == in_band(point, &self.space), "a point's standing is stale"
            if point.standing == NEAR or point.standing == FAR:
                _check_score(contest, &self.space, point, slots)
            if point.standing == NEAR:
                near.append(position)
        assert near == sorted(contest.near), "the list of near points is stale"
        return 0

    cdef int fit_memory(self, Py_ssize_t rows) except -1 nogil:
        adapt(&self.lines, rows, self.facts.capacity)
        return DominanceOperator.fit_memory(self, rows)

    cdef void free_band(self, int32_t band) noexcept nogil:
        DominanceOperator.free_band(self, band)
        if <size_t>band < self.contests.size():
            reset(self.contests[band])

    cdef void clear(self) noexcept nogil:
        DominanceOperator.clear(self)
        forget_all(&self.lines)


cdef bint _earlier_row(Counted a, Counted b) noexcept nogil:
    return a.row < b.row


cdef int _drop_leavers(Contest* contest, Band* band, Workspace* space) except -1 nogil:
    cdef size_t kept = 0
    cdef int32_t position
    for position in space.touched:
        if not in_band(&band.points[position], space):
            band.points[position].standing = OUTSIDE
    for position in contest.near:
        contest.near[kept] = position
        kept += band.points[position].standing == NEAR
    contest.near.resize(kept)
    return 0


cdef int _add_entrants(Contest* contest, Band* band, Workspace* space) except -1 nogil:
    cdef int32_t position
    cdef Point* point
    for position in space.touched:
        point = &band.points[position]
        if point.standing == OUTSIDE and in_band(point, space):
            if point.dominators:
                point.standing = HIDDEN
            else:
                _start_scoring(contest, point, position)
    return 0


cdef int _start_scoring(Contest* contest, Point* point, int32_t position) except -1 nogil:
    point.standing, point.precision = NEAR, GUESSED
    point.score = contest.ledger.rows - point.dominators - point.rows.size()
    contest.near.push_back(position)
    return 0


cdef int _score_moves(DominatingOperator op, Contest* contest, Band* band, const Step* step) except -1 nogil:
    cdef Points moved
    if contest.near.empty() and not contest.any_far:
        return 0
    _read_probes(op, band, contest.near)
    gather(&op.space, step.departures, step.departed, &moved)
    _add_to_scores(op, band, contest.near, moved, -1)
    if contest.any_far:
        contest.departed.insert(contest.departed.end(), moved.values, moved.values + moved.count * moved.width)
    gather(&op.space, step.arrivals, step.arrived, &moved)
    _add_to_scores(op, band, contest.near, moved, 1)
    if contest.any_far:
        contest.arrived.insert(contest.arrived.end(), moved.values, moved.values + moved.count * moved.width)
        contest.far_ceiling += step.arrived
    return 0


cdef int _read_probes(DominatingOperator op, Band* band, vector[int32_t]& positions) except -1 nogil:
    cdef Py_ssize_t i, j, width = op.space.width
    op.probes.resize(positions.size() * width)
    op.counts.resize(positions.size())
    for i in range(<Py_ssize_t>positions.size()):
        for j in range(width):
            op.probes[i * width + j] = values_at(&band.index, positions[i])[j]
    return 0


cdef inline Points _probes(DominatingOperator op) noexcept nogil:
    return Points(op.probes.data(), op.counts.size(), op.space.width)


cdef int _add_to_scores(
    DominatingOperator op, Band* band, vector[int32_t]& positions, Points moved, int sign
) except -1 nogil:
    """The points at these positions are in `probes`."""
    cdef size_t i
    if moved.count and not positions.empty():
        count_dominated(_probes(op), moved, op.counts.data(), &op.space.tests)
        for i in range(positions.size()):
            band.points[positions[i]].score += sign * op.counts[i]
    return 0


cdef int _choose_winners(DominatingOperator op, Contest* contest, Band* band, Py_ssize_t moves) except -1 nogil:
    cdef int64_t bar = -1, period = sized(512, 6)
    contest.moves += moves
    if contest.moves < period:
        bar = _rank_near(op, contest, band)
        if not contest.any_far or bar > contest.far_ceiling:
            return 0
    _recall_far(op, contest, band)
    bar = _rank_near(op, contest, band)
    if moves * sized(8, 2) <= period:
        _set_aside(contest, band, bar - sized(period // 2, 1))
    contest.moves = 0
    return 0


cdef int _uncover_winners(DominatingOperator op, Contest* contest, Band* band) except -1 nogil:
    """Rank again until each hidden point has a dominator that does not win. A long chain would take k rounds."""
    cdef int32_t position
    for _ in range(sized(3, 2)):
        if not _review_hidden(op, contest, band):
            return 0
        _choose_winners(op, contest, band, 0)
    for position in range(band.index.extent):
        if band.points[position].standing == HIDDEN:
            _start_scoring(contest, &band.points[position], position)
    return _choose_winners(op, contest, band, 0)


cdef bint _review_hidden(DominatingOperator op, Contest* contest, Band* band) except -1 nogil:
    """Returns whether any point came out of hiding. One whose rows have been counted keeps its score."""
    cdef vector[int32_t] positions
    cdef int32_t position
    cdef bint uncovered = False
    cdef Point* point
    cdef size_t i
    for position in range(band.index.extent):
        point = &band.points[position]
        if point.standing == HIDDEN or (point.standing != OUTSIDE and point.dominators and point.precision < COARSE):
            positions.push_back(position)
    if positions.empty():
        return False
    _count_winners_above(op, band, positions)
    for i in range(positions.size()):
        point = &band.points[positions[i]]
        if op.counts[i] < point.dominators:
            point.standing = HIDDEN
        elif point.standing == HIDDEN:
            _start_scoring(contest, point, positions[i])
            uncovered = True
    _list_standing(band, NEAR, contest.near)
    return uncovered


cdef int _count_winners_above(DominatingOperator op, Band* band, vector[int32_t]& positions) except -1 nogil:
    cdef vector[slot_t] slots
    cdef Winner winner
    cdef Points winners
    for winner in op.winners:
        slots.push_back(winner.first)
    gather(&op.space, slots.data(), slots.size(), &winners)
    _read_probes(op, band, positions)
    return count_dominators(_probes(op), winners, op.space.k, op.counts.data(), &op.space.tests)


cdef int _recall_far(DominatingOperator op, Contest* contest, Band* band) except -1 nogil:
    """Make every point that has a score near."""
    cdef int width = op.space.width
    cdef int32_t position
    if contest.any_far:
        _list_standing(band, FAR, contest.near)
        _read_probes(op, band, contest.near)
        _add_to_scores(op, band, contest.near, _as_points(contest.departed, width), -1)
        _add_to_scores(op, band, contest.near, _as_points(contest.arrived, width), 1)
        for position in contest.near:
            band.points[position].standing = NEAR
        reset(contest.arrived)
        reset(contest.departed)
        contest.any_far = False
    tidy_band(band, &op.space)
    return _list_standing(band, NEAR, contest.near)


cdef inline Points _as_points(vector[double]& values, int width) noexcept nogil:
    return Points(values.data(), values.size() // width, width)


cdef int _list_standing(Band* band, int standing, vector[int32_t]& positions) except -1 nogil:
    cdef int32_t position
    positions.clear()
    for position in range(band.index.extent):
        if band.points[position].standing == standing:
            positions.push_back(position)
    return 0


cdef int _set_aside(Contest* contest, Band* band, int64_t under) except -1 nogil:
    cdef int32_t position
    cdef Point* point
    contest.far_ceiling = 0
    for position in contest.near:
        point = &band.points[position]
        if point.score < under:
            point.standing, contest.any_far = FAR, True
            contest.far_ceiling = max(contest.far_ceiling, <int64_t>point.score)
    return _list_standing(band, NEAR, contest.near)


cdef int64_t _rank_near(DominatingOperator op, Contest* contest, Band* band) except -2 nogil:
    """Set `op.winners` to the best k rows of the near points. Returns the k-th score, or -1 if there are fewer."""
    cdef int32_t position, index, child, bar
    cdef Point* point
    op.claims.clear()
    op.winners.clear()
    for position in contest.near:
        op.claims.push_back(_claim(band, &op.space, position, 0))
    make_heap(op.claims.begin(), op.claims.end())
    while not op.claims.empty() and <int64_t>op.winners.size() < op.space.k:
        pop_heap(op.claims.begin(), op.claims.end())
        position, index = op.claims.back().second.first, op.claims.back().second.second
        op.claims.pop_back()
        point = &band.points[position]
        if point.precision != EXACT:
            _tighten(contest, band, &op.space, position)
            _push_claim(op, band, position, 0)
            continue
        op.winners.push_back(Winner(point.rows[index], point.score))
        for child in range(2 * <Py_ssize_t>index + 1, min(2 * <Py_ssize_t>index + 3, <Py_ssize_t>point.rows.size())):
            _push_claim(op, band, position, child)
    bar = op.winners.back().second if <int64_t>op.winners.size() == op.space.k else -1
    sort(op.winners.begin(), op.winners.end())
    return bar


cdef inline Claim _claim(Band* band, Workspace* space, int32_t position, int32_t index) noexcept nogil:
    cdef Claim claim
    claim.first.first = band.points[position].score
    claim.first.second = -space.facts.tie_break[band.points[position].rows[index]]
    claim.second.first, claim.second.second = position, index
    return claim


cdef inline int _push_claim(DominatingOperator op, Band* band, int32_t position, int32_t index) except -1 nogil:
    op.claims.push_back(_claim(band, &op.space, position, index))
    push_heap(op.claims.begin(), op.claims.end())
    return 0


cdef int _tighten(Contest* contest, Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Take the score to a higher precision."""
    cdef Point* point = &band.points[position]
    cdef int64_t covered
    cdef bint exact = point.precision == COARSE
    if point.precision == GUESSED:
        covered = _least_score_above(contest, band, space, position)
    else:
        covered = count_covered(&contest.ledger, space, values_at(&band.index, position), &exact)
    point.precision = EXACT if exact else point.precision + 1
    point.score = min(<int64_t>point.score, covered - <int64_t>point.rows.size())
    return 0


cdef int64_t _least_score_above(Contest* contest, Band* band, Workspace* space, int32_t position) except -1 nogil:
    """A dominator of the point dominates its rows, and all that they do."""
    cdef int64_t least = INT64_MAX, lag = contest.arrived.size() // space.width
    cdef Search search
    cdef Point* point
    cdef int32_t above
    if band.points[position].dominators:
        start_search(&search, &band.index, values_at(&band.index, position), True, &space.tests)
        while (above := next_above(&search)) != NO_POINT:
            point = &band.points[above]
            if not search.equal and point.standing != HIDDEN:
                least = min(least, point.score + (lag if point.standing == FAR else 0))
    return least


cdef bint _same_rows(vector[Winner]& old, vector[Winner]& fresh) noexcept nogil:
    cdef size_t i
    if old.size() != fresh.size():
        return False
    for i in range(old.size()):
        if old[i].first != fresh[i].first:
            return False
    return True


cdef int _announce(vector[Winner]& old, vector[Winner]& fresh, Output* out) except -1 nogil:
    cdef size_t i = 0, j = 0
    while i < old.size() or j < fresh.size():
        if j == fresh.size() or (i < old.size() and old[i] < fresh[j]):
            note(out.removed, old[i].first, old[i].second)
            i += 1
        elif i == old.size() or fresh[j] < old[i]:
            note(out.added, fresh[j].first, fresh[j].second)
            j += 1
        else:
            i, j = i + 1, j + 1
    return 0


cdef int _check_score(Contest* contest, Workspace* space, Point* point, vector[slot_t]& slots) except -1:
    cdef double upper[MAX_WIDTH]
    cdef double lower[MAX_WIDTH]
    cdef int64_t score = 0
    cdef slot_t slot
    read_row(space, point.bearer, upper)
    for slot in slots:
        read_row(space, slot, lower)
        score += dominates(upper, lower, space.width)
    if point.standing == FAR:
        assert contest.any_far and score <= contest.far_ceiling, "a far point is above the ceiling"
    else:
        assert score == point.score if point.precision == EXACT else score <= point.score, "a score is wrong"
    return 0
