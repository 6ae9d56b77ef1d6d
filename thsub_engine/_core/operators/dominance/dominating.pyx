"""The operator of `TopKDominating`. A row's score is the number of rows that it dominates, and the best k *win*.

A row scores less than each of its dominators. So only the points of the k-skyband can win, and of those only the ones
whose dominators all win. Each of these has a score, which every arrival and departure that it dominates adjusts. A
score starts as an upper bound, and is tightened only when it reaches the top of the ranking. Where steps are
small, points far below the k-th score are deferred, and catch up on a backlog of rows now and then.
"""

from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport make_heap, pop_heap, push_heap, sort
from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.band cimport Band, BandPoint, compact_band, in_band, step_band
from thsub_engine._core.operators.dominance.bitmap_index cimport values_at
from thsub_engine._core.operators.dominance.counter cimport (
    DominanceCounter, add_rows, check_counter, count_covered, list_rows, remove_rows,
)
from thsub_engine._core.operators.dominance.operator cimport DominanceOperator, add_change
from thsub_engine._core.operators.dominance.workspace cimport Workspace, load_values, read_row, wins_tie
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, RowWithCount, dominates
from thsub_engine._core.pareto.rank_index cimport count_dominated, count_dominators
from thsub_engine._core.pareto.top_dominating cimport find_top_dominating
from thsub_engine._core.types cimport Change, Output, Step, slot_t
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.netting cimport net_changes
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, forget_all
from thsub_engine._core.util.tuning cimport sized


# A point's status.
cdef enum:
    OUTSIDE = 0   # not in the band, or new to it
    ACTIVE = 1    # its score is current
    DEFERRED = 2  # its score leaves out the backlog; gain: 4.5x at a slide of 1
    UNSCORED = 3  # it has a dominator that does not win, so it cannot win either; gain: 1.4x

# The precision of a point's score. The first two are upper bounds.
cdef enum:
    UNCOUNTED = 0  # all the rows that neither dominate nor equal it
    BY_BYTES = 1   # counted by the counter's bytes alone; gain: 1.3x at k = 10
    EXACT = 2

cdef enum:
    REVIEW_PERIOD = 512    # arrivals and departures between two choices of the deferred points
    MOST_TIGHTENED = 2048  # in one ranking; so many single counts cost about as much as `_count_active`
    SCORING_ROUNDS = 3     # see `_score_eligible`


# One row of a point, in the heap from which winners are taken.
cdef struct RankedRow:
    const Workspace* space  # here because a heap's comparison has no other argument
    slot_t slot
    int32_t score
    int32_t position  # of the point
    int32_t index     # among the point's rows


# What a group keeps beside its band.
cdef cppclass ScoreState:
    DominanceCounter counter
    vector[Change] winners    # the answer, in order of slot
    vector[int32_t] active    # the positions of the active points
    vector[double] arrived    # the backlog: the values of the rows that came and went since points were deferred
    vector[double] departed
    int64_t moves             # arrivals and departures since the last review
    int64_t deferred_ceiling  # no deferred point scores more than this, even with the backlog
    bint any_deferred


cdef class DominatingOperator(DominanceOperator):
    """Keeps the `k` rows of each group that dominate the most rows of it."""

    cdef vector[ScoreState] score_states  # by band
    cdef SlotMap ordinals                 # for the counters
    # The rest is scratch.
    cdef vector[RankedRow] heap
    cdef vector[Change] winners           # the new answer
    cdef vector[Change] previous          # the old one
    cdef vector[double] probes            # the values of some points,
    cdef vector[int32_t] counts           # and a count for each

    def __cinit__(self):
        self.scored = self.space.ordered_rows = True
        self.ordinals.words = 1

    def __sizeof__(self):
        cdef size_t i, size = bytes_of(self.score_states, self.ordinals.cells, self.heap, self.probes, self.counts)
        for i in range(self.score_states.size()):
            size += _score_state_bytes(&self.score_states[i])
        return DominanceOperator.__sizeof__(self) + size

    cdef int solve(self) except -1 nogil:
        cdef vector[int64_t] tie_breaks
        cdef Points rows
        load_values(&self.space, self.slots.data(), self.slots.size(), &rows)
        _list_tie_breaks(&self.space, self.slots, tie_breaks)
        find_top_dominating(rows, self.space.k, tie_breaks.data(), self.solution, &self.space.tests)
        sort(self.solution.begin(), self.solution.end(), _earlier_row)
        return 0

    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil:
        cdef Band* state = &self.bands[band]
        cdef ScoreState* scores
        self.score_states.resize(self.bands.size())
        scores = &self.score_states[band]
        remove_rows(&scores.counter, &self.ordinals, step.departures, step.departed)
        add_rows(&scores.counter, &self.space, &self.ordinals, step.arrivals, step.arrived)
        step_band(state, &self.space, step, rows)
        _drop_leavers(scores, state, &self.space)
        _adjust_scores(self, scores, state, step)
        _add_entrants(scores, state, &self.space)
        _choose_winners(self, scores, state, step.arrived + step.departed)
        # Otherwise the same points are eligible as before. Gain: 3.6x at a slide of 1.
        if self.space.points_changed or not _same_rows(scores.winners, self.winners):
            _score_eligible(self, scores, state)
        return _replace_answer(self, scores, out)

    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil:
        answer.insert(answer.end(), self.score_states[band].winners.begin(), self.score_states[band].winners.end())
        return 0

    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1:
        cdef ScoreState* scores = &self.score_states[band]
        cdef vector[slot_t] slots = check_counter(&scores.counter, &self.ordinals)
        cdef int32_t position
        cdef BandPoint* point
        assert <Py_ssize_t>slots.size() == rows, "a counter has lost or kept a row"
        assert <Py_ssize_t>scores.winners.size() == min(rows, self.space.k), "the winners are too few or too many"
        active = []
        for position in range(self.bands[band].index.extent):
            point = &self.bands[band].points[position]
            assert (point.status != OUTSIDE) == in_band(point, &self.space), "a point's status is stale"
            if point.status == ACTIVE or point.status == DEFERRED:
                _check_score(scores, &self.space, point, slots)
            if point.status == ACTIVE:
                active.append(position)
        assert active == sorted(scores.active), "the list of active points is stale"
        return 0

    cdef int fit_memory(self, Py_ssize_t rows) except -1 nogil:
        adapt(&self.ordinals, rows, self.facts.capacity)
        return DominanceOperator.fit_memory(self, rows)

    cdef void free_band(self, int32_t band) noexcept nogil:
        DominanceOperator.free_band(self, band)
        if <size_t>band < self.score_states.size():
            reset(self.score_states[band])

    cdef void clear(self) noexcept nogil:
        DominanceOperator.clear(self)
        forget_all(&self.ordinals)


cdef int _list_tie_breaks(const Workspace* space, vector[slot_t]& slots, vector[int64_t]& tie_breaks) except -1 nogil:
    """Give each row a number, of which the lower wins a tie."""
    cdef vector[RankedRow] rows
    cdef size_t i
    tie_breaks.resize(slots.size())
    for i in range(slots.size()):
        tie_breaks[i] = space.facts.tie_break[slots[i]]
        if space.order != NULL:
            rows.push_back(RankedRow(space, slots[i], 0, 0, i))
    sort(rows.begin(), rows.end(), _ranks_behind)
    for i in range(rows.size()):
        tie_breaks[rows[i].index] = rows.size() - i
    return 0


cdef inline bint _earlier_row(const RowWithCount& a, const RowWithCount& b) noexcept nogil:
    return a.row < b.row


cdef inline bint _lower_slot(const Change& a, const Change& b) noexcept nogil:
    return a.slot < b.slot


cdef inline bint _ranks_behind(const RankedRow& a, const RankedRow& b) noexcept nogil:
    return a.score < b.score if a.score != b.score else wins_tie(a.space, b.slot, a.slot)


cdef int _drop_leavers(ScoreState* scores, Band* band, Workspace* space) except -1 nogil:
    """Stop scoring the points that have left the band."""
    cdef size_t kept = 0
    cdef int32_t position
    for position in space.touched:
        if not in_band(&band.points[position], space):
            band.points[position].status = OUTSIDE
    for position in scores.active:
        scores.active[kept] = position
        kept += band.points[position].status == ACTIVE
    scores.active.resize(kept)
    return 0


cdef int _add_entrants(ScoreState* scores, Band* band, Workspace* space) except -1 nogil:
    """Give a status to the points that have entered the band."""
    cdef int32_t position
    cdef BandPoint* point
    for position in space.touched:
        point = &band.points[position]
        if point.status == OUTSIDE and in_band(point, space):
            if point.dominators:
                point.status = UNSCORED
            else:
                _start_scoring(scores, point, position)
    return 0


cdef int _start_scoring(ScoreState* scores, BandPoint* point, int32_t position) except -1 nogil:
    """Make a point active. Its first bound is all the rows that neither dominate nor equal it."""
    point.status, point.precision = ACTIVE, UNCOUNTED
    point.score = scores.counter.rows - point.dominators - point.rows.size()
    scores.active.push_back(position)
    return 0


cdef int _adjust_scores(DominatingOperator op, ScoreState* scores, Band* band, const Step* step) except -1 nogil:
    """Adjust the active points' scores for the step's rows, and add those rows to the backlog."""
    cdef Points moved
    if scores.active.empty() and not scores.any_deferred:
        return 0
    _read_probes(op, band, scores.active)
    load_values(&op.space, step.departures, step.departed, &moved)
    _add_to_scores(op, band, scores.active, moved, -1)
    if scores.any_deferred:
        scores.departed.insert(scores.departed.end(), moved.values, moved.values + moved.count * moved.width)
    load_values(&op.space, step.arrivals, step.arrived, &moved)
    _add_to_scores(op, band, scores.active, moved, 1)
    if scores.any_deferred:
        scores.arrived.insert(scores.arrived.end(), moved.values, moved.values + moved.count * moved.width)
        scores.deferred_ceiling += step.arrived
    return 0


cdef int _read_probes(DominatingOperator op, Band* band, vector[int32_t]& positions) except -1 nogil:
    """Copy the values of these points into `op.probes`."""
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
    """Add `sign` to the score of each of these points, which are in `op.probes`, for each row that it dominates."""
    cdef size_t i
    if moved.count and not positions.empty():
        count_dominated(_probes(op), moved, op.counts.data(), &op.space.tests)
        for i in range(positions.size()):
            band.points[positions[i]].score += sign * op.counts[i]
    return 0


cdef int _choose_winners(DominatingOperator op, ScoreState* scores, Band* band, Py_ssize_t moves) except -1 nogil:
    """Set `op.winners`. The deferred points are reviewed when one of them might win, and once in every period."""
    cdef int64_t threshold = -1, period = sized(REVIEW_PERIOD, 6)
    scores.moves += moves
    if scores.moves < period:
        threshold = _rank_active(op, scores, band)
        if not scores.any_deferred or threshold > scores.deferred_ceiling:
            return 0
    _catch_up(op, scores, band)
    threshold = _rank_active(op, scores, band)
    if moves * sized(8, 2) <= period:  # at least eight such steps fit in a period, so deferring pays
        _defer(scores, band, threshold - sized(period // 2, 1))  # half a period is arrivals
    scores.moves = 0
    return 0


cdef int _score_eligible(DominatingOperator op, ScoreState* scores, Band* band) except -1 nogil:
    """Score the points whose dominators all win, and rank again, until there are no more.

    A chain of points would take k rounds, so after a few rounds every point is scored.
    """
    cdef int32_t position
    for _ in range(sized(SCORING_ROUNDS, 2)):
        if not _review_unscored(op, scores, band):
            return 0
        _choose_winners(op, scores, band, 0)
    for position in range(band.index.extent):
        if band.points[position].status == UNSCORED:
            _start_scoring(scores, &band.points[position], position)
    return _choose_winners(op, scores, band, 0)


cdef bint _review_unscored(DominatingOperator op, ScoreState* scores, Band* band) except -1 nogil:
    """Update which points are unscored, and return whether any became active. A counted score is always kept."""
    cdef vector[int32_t] positions
    cdef int32_t position
    cdef bint activated = False
    cdef BandPoint* point
    cdef size_t i
    for position in range(band.index.extent):
        point = &band.points[position]
        if point.status == UNSCORED or (point.status != OUTSIDE and point.dominators and point.precision == UNCOUNTED):
            positions.push_back(position)
    if positions.empty():
        return False
    _count_winners_above(op, band, positions)
    for i in range(positions.size()):
        point = &band.points[positions[i]]
        if op.counts[i] < point.dominators:
            point.status = UNSCORED
        elif point.status == UNSCORED:
            _start_scoring(scores, point, positions[i])
            activated = True
    _list_with_status(band, ACTIVE, scores.active)
    return activated


cdef int _count_winners_above(DominatingOperator op, Band* band, vector[int32_t]& positions) except -1 nogil:
    """Set `op.counts` to the number of winners that dominate each of these points."""
    cdef vector[slot_t] slots
    cdef Change winner
    cdef Points winners
    for winner in op.winners:
        slots.push_back(winner.slot)
    load_values(&op.space, slots.data(), slots.size(), &winners)
    _read_probes(op, band, positions)
    return count_dominators(_probes(op), winners, op.space.k, op.counts.data(), &op.space.tests)


cdef int _catch_up(DominatingOperator op, ScoreState* scores, Band* band) except -1 nogil:
    """Apply the backlog to the deferred points, and make them active."""
    cdef int width = op.space.width
    cdef int32_t position
    if scores.any_deferred:
        _list_with_status(band, DEFERRED, scores.active)
        _read_probes(op, band, scores.active)
        _add_to_scores(op, band, scores.active, _as_points(scores.departed, width), -1)
        _add_to_scores(op, band, scores.active, _as_points(scores.arrived, width), 1)
        for position in scores.active:
            band.points[position].status = ACTIVE
        reset(scores.arrived)
        reset(scores.departed)
        scores.any_deferred = False
    compact_band(band, &op.space)
    return _list_with_status(band, ACTIVE, scores.active)


cdef inline Points _as_points(vector[double]& values, int width) noexcept nogil:
    return Points(values.data(), values.size() // width, width)


cdef int _list_with_status(Band* band, int status, vector[int32_t]& positions) except -1 nogil:
    cdef int32_t position
    positions.clear()
    for position in range(band.index.extent):
        if band.points[position].status == status:
            positions.push_back(position)
    return 0


cdef int _defer(ScoreState* scores, Band* band, int64_t under) except -1 nogil:
    """Defer the active points that score less than `under`."""
    cdef int32_t position
    cdef BandPoint* point
    scores.deferred_ceiling = 0
    for position in scores.active:
        point = &band.points[position]
        if point.score < under:
            point.status, scores.any_deferred = DEFERRED, True
            scores.deferred_ceiling = max(scores.deferred_ceiling, <int64_t>point.score)
    return _list_with_status(band, ACTIVE, scores.active)


cdef int64_t _rank_active(DominatingOperator op, ScoreState* scores, Band* band) except -2 nogil:
    """Set `op.winners` to the best k rows of the active points. Return the k-th score, or -1 if there are fewer."""
    cdef int32_t position, child
    cdef Py_ssize_t rows, tightened = 0
    cdef RankedRow top
    cdef BandPoint* point
    op.heap.clear()
    op.winners.clear()
    for position in scores.active:
        op.heap.push_back(_ranked_row(band, &op.space, position, 0))
    make_heap(op.heap.begin(), op.heap.end(), _ranks_behind)
    while not op.heap.empty() and <int64_t>op.winners.size() < op.space.k:
        pop_heap(op.heap.begin(), op.heap.end(), _ranks_behind)
        top = op.heap.back()
        op.heap.pop_back()
        point = &band.points[top.position]
        if point.precision != EXACT:
            if (tightened := tightened + 1) > sized(MOST_TIGHTENED, 12):
                _count_active(op, scores, band)
                return _rank_active(op, scores, band)
            _tighten(scores, band, &op.space, top.position)
            _push_row(op, band, top.position, 0)
            continue
        add_change(op.winners, point.rows[top.index], point.score)
        # The point's rows are a heap by tie-break, so its next best is a child of one already taken.
        rows = point.rows.size()
        for child in range(2 * <Py_ssize_t>top.index + 1, min(2 * <Py_ssize_t>top.index + 3, rows)):
            _push_row(op, band, top.position, child)
    cdef int64_t threshold = <int64_t>op.winners.back().score if <int64_t>op.winners.size() == op.space.k else -1
    sort(op.winners.begin(), op.winners.end(), _lower_slot)
    return threshold


cdef int _count_active(DominatingOperator op, ScoreState* scores, Band* band) except -1 nogil:
    """Count every active point's score with the one-shot kernel.

    On a wide front the scores are alike, so all bounds reach the top in turn. Gain: 100x on a front of 200,000 rows.
    """
    cdef vector[slot_t] slots
    cdef BandPoint* point
    cdef Points rows
    cdef size_t i
    list_rows(&scores.counter, slots)
    load_values(&op.space, slots.data(), slots.size(), &rows)
    _read_probes(op, band, scores.active)
    count_dominated(_probes(op), rows, op.counts.data(), &op.space.tests)
    for i in range(scores.active.size()):
        point = &band.points[scores.active[i]]
        point.score, point.precision = op.counts[i], EXACT
    return 0


cdef int _tighten(ScoreState* scores, Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Count the point's score at the next precision."""
    cdef BandPoint* point = &band.points[position]
    cdef bint exact = point.precision == BY_BYTES
    cdef int64_t covered = count_covered(&scores.counter, space, values_at(&band.index, position), &exact)
    point.precision = EXACT if exact else BY_BYTES
    point.score = min(<int64_t>point.score, covered - <int64_t>point.rows.size())
    return 0


cdef inline RankedRow _ranked_row(Band* band, Workspace* space, int32_t position, int32_t index) noexcept nogil:
    cdef BandPoint* point = &band.points[position]
    return RankedRow(space, point.rows[index], point.score, position, index)


cdef inline int _push_row(DominatingOperator op, Band* band, int32_t position, int32_t index) except -1 nogil:
    op.heap.push_back(_ranked_row(band, &op.space, position, index))
    push_heap(op.heap.begin(), op.heap.end(), _ranks_behind)
    return 0


cdef bint _same_rows(vector[Change]& old, vector[Change]& fresh) noexcept nogil:
    cdef size_t i
    if old.size() != fresh.size():
        return False
    for i in range(old.size()):
        if old[i].slot != fresh[i].slot:
            return False
    return True


cdef int _replace_answer(DominatingOperator op, ScoreState* scores, Output* out) except -1 nogil:
    """Make `op.winners` the group's answer, and output the net change."""
    op.previous.assign(scores.winners.begin(), scores.winners.end())
    scores.winners.assign(op.winners.begin(), op.winners.end())
    net_changes(op.previous, op.winners)
    out.removed.insert(out.removed.end(), op.previous.begin(), op.previous.end())
    out.added.insert(out.added.end(), op.winners.begin(), op.winners.end())
    return 0


cdef int _check_score(ScoreState* scores, Workspace* space, BandPoint* point, vector[slot_t]& slots) except -1:
    cdef double upper[MAX_WIDTH]
    cdef double lower[MAX_WIDTH]
    cdef int64_t score = 0
    cdef slot_t slot
    read_row(space, point.root, upper)
    for slot in slots:
        read_row(space, slot, lower)
        score += dominates(upper, lower, space.width)
    if point.status == DEFERRED:
        assert scores.any_deferred and score <= scores.deferred_ceiling, "a deferred point is above the ceiling"
    else:
        assert score == point.score if point.precision == EXACT else score <= point.score, "a score is wrong"
    return 0


cdef size_t _score_state_bytes(ScoreState* state) noexcept:
    cdef size_t i, size = bytes_of(state.winners, state.active, state.arrived, state.departed)
    for i in range(state.counter.blocks.size()):
        size += bytes_of(state.counter.blocks[i].slots, state.counter.blocks[i].quantized)
        size += bytes_of(state.counter.blocks[i].summaries)
    return size + bytes_of(state.counter.blocks, state.counter.superblocks)
