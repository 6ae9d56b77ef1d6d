"""Finds the few queries whose bar a row may clear, without looking at the rest. It errs only by finding too many.

Each column is centred and scaled by a frame. A row x is then y, and `weights . x >= bar` becomes `u . y + lead >= 0`,
where u has length 1. A query's features are

    u[0], -u[0], u[1], -u[1], ...    lead    high[0], -low[0], high[1], -low[1], ...

so that the same test, given the maxima of the features under a branch, is passed if any query there passes it. The test
runs in float32, with margins that cover every rounding on the way. Rows and weights so extreme that a score could
overflow are not *tame*, and always pass. This file tests one row; batch.pyx tests many.

Frames and grouping decide only the speed. They are fitted again once the tests have cost many times what a fit does.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libcpp.algorithm cimport reverse, sort
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.operators.topk.buffer cimport Buffer, entry_at
from thsub_engine._core.operators.topk.lanes cimport LANES, Sums, add_products, lanes_at_least, sums_at
from thsub_engine._core.operators.topk.losers cimport follows_loser
from thsub_engine._core.operators.topk.query_tree cimport Branch, add_point, build_tree, lanes_of, remove_point, set_feature
from thsub_engine._core.operators.topk.roster cimport Roster, code_bit, row_bits, seat_t, sifting_clause, weights_of
from thsub_engine._core.operators.topk.row_index cimport RowIndex, sample_rows
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t

cdef double TAME = 1e50                 # the limit on origins, zooms, weights and their inverses
cdef double DOUBLE_SLACK = 2.0 ** -44   # over twice the error of a float64 sum of 64 products


cdef int fit(Screen* screen, const Roster* roster, Buffer* buffers, RowIndex* rows) except -1 nogil:
    """Fit the frames to the rows and queries, and group the queries anew. O(q log q)."""
    cdef Py_ssize_t width = 2 * (roster.ranked + roster.range_axes.size()) + 1
    cdef seat_t seat, count = roster.queries.size()
    cdef vector[float] points
    cdef vector[uint64_t] masks
    _fit_frames(screen, roster, buffers, rows)
    points.resize(count * width)
    for seat in range(count):
        _describe(screen, roster, seat, buffers[seat].bar.score, &points[seat * width])
        masks.push_back(_mask(roster, seat))
    screen.tree.width = width
    build_tree(&screen.tree, points.data(), masks.data(), count)
    screen.terms.resize(width)
    _size_scratch(screen)
    screen.patience = min(max(2 * screen.patience, _least_patience()), sized(512, 16))
    screen.work = screen.edits = 0
    screen.losers.table.clear()
    screen.coarse_ends.clear()
    return 0


cdef int add_query(Screen* screen, const Roster* roster, seat_t seat, double bar) except -1 nogil:
    cdef vector[float] point
    point.resize(screen.tree.width)
    _describe(screen, roster, seat, bar, point.data())
    add_point(&screen.tree, point.data(), _mask(roster, seat))
    _note_edit(screen)
    return _size_scratch(screen)


cdef void remove_query(Screen* screen, seat_t seat) noexcept nogil:
    remove_point(&screen.tree, seat)
    _note_edit(screen)


cdef int narrow(
    Screen* part, const Screen* whole, const Roster* roster, const Buffer* buffers, vector[seat_t]& seats
) except -1 nogil:
    """Ready a new screen to test batches for these queries. Its points are positions in `seats`."""
    cdef vector[float] points
    cdef vector[uint64_t] masks
    cdef size_t i
    part.frames.insert(part.frames.end(), whole.frames.begin(), whole.frames.end())
    part.tree.width, part.fine_batches = whole.tree.width, whole.fine_batches
    points.resize(seats.size() * part.tree.width)
    masks.resize(seats.size())
    for i in range(seats.size()):
        _describe(part, roster, seats[i], buffers[seats[i]].bar.score, &points[i * part.tree.width])
    return build_tree(&part.tree, points.data(), masks.data(), seats.size())


cdef void move_bar(Screen* screen, const Roster* roster, int32_t point, seat_t seat, double bar) noexcept nogil:
    set_feature(&screen.tree, point, 2 * roster.ranked, _lead(screen, roster, weights_of(roster, seat), bar))


cdef Py_ssize_t find_queries(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil:
    """Put at the start of `screen.found` every query that the row enters or scores NaN in, and count them."""
    if follows_loser(&screen.losers, roster, slot):
        return 0
    cdef uint64_t bits = row_bits(roster, slot)
    cdef float floor = _set_terms(screen, roster, slot)
    cdef const Passed* passed = screen.passed.data()
    cdef Py_ssize_t i, passing, count = 1
    cdef bint at_leaves = False
    cdef int32_t* links
    screen.pending[0] = screen.tree.root
    while count and not at_leaves:
        at_leaves = screen.tree.branches[screen.pending[0]].is_leaf
        links = screen.found.data() if at_leaves else screen.pending.data()
        if at_leaves:
            _use_signed_terms(screen, roster)
            screen.backwards = not screen.backwards
            if screen.backwards:
                reverse(screen.pending.data(), screen.pending.data() + count)
        passing = _test_level(screen, roster, count, floor)
        count = 0
        for i in range(passing):
            count += _follow(&screen.tree.branches[passed[i].branch], passed[i].lanes, bits, links + count)
    screen.work += count
    return count


cdef uint64_t _mask(const Roster* roster, seat_t seat) noexcept nogil:
    cdef const Clause* clause = sifting_clause(&roster.queries[seat])
    cdef uint64_t mask = 0
    cdef int32_t i
    if clause == NULL:
        return UINT64_MAX
    for i in range(clause.member_count):
        mask |= code_bit(clause.codes, clause.members[i])
    return mask


cdef inline float _set_terms(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil:
    """Returns the least `u . y + lead` that passes, which is -inf if the row is not tame."""
    cdef Term* terms = screen.terms.data()
    cdef Py_ssize_t axis, i, ranked = roster.ranked
    cdef double y, reach = 0
    for axis in range(ranked):
        y = framed(&screen.frames[axis], roster.values[axis][slot])
        terms[axis] = Term((2 * axis + (y < 0)) * LANES, <float>fabs(y))
        reach += fabs(y)
    for i in range(<Py_ssize_t>roster.range_axes.size()):
        y = framed(&screen.frames[ranked + i], roster.values[roster.range_axes[i]][slot])
        terms[ranked + 2 * i] = Term((2 * (ranked + i) + 1) * LANES, <float>y)
        terms[ranked + 2 * i + 1] = Term((2 * (ranked + i) + 2) * LANES, <float>-y)
    if is_tame(<float>reach):
        return -margin_of(<float>reach, ranked)
    for axis in range(ranked):
        terms[axis].value = 0
    return -INFINITY


cdef inline void _use_signed_terms(Screen* screen, const Roster* roster) noexcept nogil:
    """In a leaf -u is just u negated. Never reading it halves the cache that the leaves take."""
    cdef Py_ssize_t axis
    cdef Term* term
    for axis in range(roster.ranked):
        term = &screen.terms[axis]
        term.value *= 1 - 2 * (term.offset // LANES & 1)
        term.offset = 2 * axis * LANES


cdef inline Py_ssize_t _test_level(Screen* screen, const Roster* roster, Py_ssize_t count, float floor) noexcept nogil:
    """Test the pending branches, and list those with a passing lane. No jump depends on a test, so tests overlap."""
    cdef Passed* passed = screen.passed.data()
    cdef Py_ssize_t i, passing = 0
    cdef uint32_t lanes
    for i in range(count):
        lanes = _passing_lanes(screen, roster, lanes_of(&screen.tree, screen.pending[i], 0), floor)
        passed[passing] = Passed(screen.pending[i], lanes)
        passing += lanes != 0
    screen.work += count
    return passing


cdef inline uint32_t _passing_lanes(
    const Screen* screen, const Roster* roster, const float* features, float floor
) noexcept nogil:
    """Lanes that are not in use fail: their sum is NaN, or -inf against a finite floor."""
    cdef const Term* term = &screen.terms[0]
    cdef Sums sums = sums_at(features + 2 * roster.ranked * LANES)
    cdef Py_ssize_t _
    for _ in range(roster.ranked):
        sums = add_products(sums, sums_at(features + term.offset), term.value)
        term += 1
    cdef uint32_t passing = lanes_at_least(sums, floor)
    for _ in range(2 * <Py_ssize_t>roster.range_axes.size()):
        passing &= lanes_at_least(sums_at(features + term.offset), term.value)
        term += 1
    return passing


cdef inline Py_ssize_t _follow(const Branch* branch, uint32_t lanes, uint64_t bits, int32_t* links) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int lane
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        links[count] = branch.links[lane]
        count += bits == UINT64_MAX or (branch.masks[lane] & bits) != 0
    return count


cdef void _describe(const Screen* screen, const Roster* roster, seat_t seat, double bar, float* point) noexcept nogil:
    cdef const double* weights = weights_of(roster, seat)
    cdef const Clause* clauses = roster.queries[seat].clauses
    cdef double length = _length(screen, roster, weights)
    cdef Py_ssize_t axis, i, ranked = roster.ranked
    for axis in range(ranked):
        point[2 * axis] = weights[axis] / screen.frames[axis].zoom / length if length else 0
        point[2 * axis + 1] = -point[2 * axis]
    point[2 * ranked] = _lead(screen, roster, weights, bar)
    for i in range(<Py_ssize_t>roster.range_axes.size()):
        point[2 * (ranked + i) + 1] = framed(&screen.frames[ranked + i], clauses[i].high)
        point[2 * (ranked + i) + 2] = -framed(&screen.frames[ranked + i], clauses[i].low)


cdef inline double _length(const Screen* screen, const Roster* roster, const double* weights) noexcept nogil:
    """Of the weights within the frames, or 0 if they are not tame."""
    cdef double part, squares = 0, largest = 0
    cdef Py_ssize_t axis
    for axis in range(roster.ranked):
        part = weights[axis] / screen.frames[axis].zoom
        squares += part * part
        largest = max(largest, fabs(weights[axis]))
    return sqrt(squares) if 1 / TAME < largest < TAME else 0


cdef float _lead(const Screen* screen, const Roster* roster, const double* weights, double bar) noexcept nogil:
    """By how much a row at the origin clears the bar, rounded well up. Never -inf, which no margin could lift."""
    cdef double part, lead = -bar, size = fabs(bar), length = _length(screen, roster, weights)
    cdef Py_ssize_t axis
    if length == 0:
        return INFINITY
    if not isfinite(bar):
        return max(-bar, -2 * tame_reach())
    for axis in range(roster.ranked):
        part = weights[axis] * screen.frames[axis].origin
        lead += part
        size += fabs(part)
    lead = max((lead + size * DOUBLE_SLACK) / length, -2 * tame_reach())
    return lead + margin_of(<float>fabs(lead), roster.ranked)


cdef inline Py_ssize_t _least_patience() noexcept nogil:
    return sized(8, 1)


cdef inline void _note_edit(Screen* screen) noexcept nogil:
    screen.losers.era += 1
    screen.coarse_ends.clear()
    screen.edits += 1
    if 2 * screen.edits > <Py_ssize_t>screen.tree.homes.size():
        screen.patience = _least_patience()


cdef int _size_scratch(Screen* screen) except -1 nogil:
    """`_follow` may write one past what it counts."""
    screen.pending.resize(screen.tree.branches.size() + 1)
    screen.passed.resize(screen.tree.branches.size())
    screen.found.resize(screen.tree.homes.size() + 1)
    return 0


cdef int _fit_frames(Screen* screen, const Roster* roster, Buffer* buffers, RowIndex* rows) except -1 nogil:
    cdef vector[slot_t] ordinary, winners
    cdef vector[seat_t] seats
    cdef Py_ssize_t i, count = roster.queries.size()
    cdef seat_t seat
    sample_rows(rows, roster, SAMPLE, ordinary)
    for i in range(min(count, <Py_ssize_t>SAMPLE)):
        seat = i * count // min(count, <Py_ssize_t>SAMPLE)
        seats.push_back(seat)
        if buffers[seat].size:
            winners.push_back(entry_at(&buffers[seat], buffers[seat].size // 2).slot)
    screen.frames.clear()
    for i in range(roster.ranked):
        # A box of directions errs in proportion to a row's distance from the origin: centre on rows that matter.
        screen.frames.push_back(_frame_of_rows(roster.values[i], ordinary))
        if not winners.empty():
            screen.frames.back().origin = _frame_of_rows(roster.values[i], winners).origin
    for i in range(<Py_ssize_t>roster.range_axes.size()):
        screen.frames.push_back(_frame_of_ranges(roster, i, seats))
    return 0


cdef Frame _frame_of_rows(const double* column, vector[slot_t]& slots) noexcept nogil:
    cdef double values[SAMPLE]
    cdef size_t i
    for i in range(slots.size()):
        values[i] = column[slots[i]]
    return _frame_of(values, slots.size())


cdef Frame _frame_of_ranges(const Roster* roster, Py_ssize_t clause, vector[seat_t]& seats) noexcept nogil:
    cdef double values[2 * SAMPLE]
    cdef size_t i
    for i in range(seats.size()):
        values[2 * i] = roster.queries[seats[i]].clauses[clause].low
        values[2 * i + 1] = roster.queries[seats[i]].clauses[clause].high
    return _frame_of(values, 2 * seats.size())


cdef Frame _frame_of(double* values, Py_ssize_t size) noexcept nogil:
    """Puts the mean of the values at 0 and their mean deviation at 1, leaving out the extremes."""
    cdef Py_ssize_t i, count = 0
    cdef double mean = 0, deviation = 0
    for i in range(size):
        values[count] = values[i]
        count += fabs(values[count]) < TAME
    sort(values, values + count)
    values += count // 16
    count -= count // 16 * 2
    for i in range(count):
        mean += values[i] / count
    for i in range(count):
        deviation += fabs(values[i] - mean) / count
    return Frame(mean, 1 / deviation if deviation > 1 / TAME and values[0] != values[count - 1] else 1)
