"""Finds the few queries whose bar a row may clear, without looking at the rest. It errs only by finding too many.

Each column is centred and scaled by a frame. A row x is then y, and `weights . x >= bar` becomes `u . y + lead >= 0`,
where u has length 1. A query's features are

    u[0], -u[0], u[1], -u[1], ...    lead    high[0], -low[0], high[1], -low[1], ...

so that the same test, given the maxima of the features under a branch, is passed if any query there passes it. The test
runs in float32, with margins that cover every rounding on the way. Rows and weights so extreme that a score could
overflow are not *tame*, and always pass.

Frames and grouping decide only the speed. They are fitted again once the tests have cost many times what a fit does.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport reverse, sort
from libcpp.vector cimport vector

from thsub_engine._core.conditions cimport Clause
from thsub_engine._core.ranking.buffer cimport Buffer
from thsub_engine._core.ranking.query_tree cimport (
    LANES,
    Branch,
    add_point,
    build_tree,
    lanes_of,
    remove_point,
    set_feature,
)
from thsub_engine._core.ranking.roster cimport Roster, code_bit, seat_t, sifting_clause, weights_of
from thsub_engine._core.ranking.row_index cimport RowIndex, sample_rows
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.vocabulary cimport Codes, slot_t


cdef extern from "ranking/machine.h" nogil:
    cdef cppclass quad_t "float_quad_t":
        pass
    quad_t quad_at(const float* four)
    quad_t add_product(quad_t total, quad_t quad, float factor)
    uint32_t quads_at_least(quad_t a, quad_t b, quad_t c, quad_t d, float floor)
    int lowest_bit "__builtin_ctz"(uint32_t bits)
    void mark_at_least(uint32_t* marks, quad_t quad, float floor, uint32_t bits)

cdef enum:
    SAMPLE = 64     # rows or queries that a frame is fitted to
    LOSER_BITS = 5


# A number for each lane of a branch, to be kept in registers.
cdef struct Sums:
    quad_t a
    quad_t b
    quad_t c
    quad_t d


cdef struct Batch:
    Py_ssize_t ranked
    Py_ssize_t found
    float floors[BATCH]


cdef double TAME = 1e50             # the limit on origins, zooms, weights and their inverses
cdef double TAME_REACH = 1e30       # the limit on a row's distance from the origin
cdef double DOUBLE_SLACK = 2.0 ** -44  # over twice the error of a float64 sum of 64 products
cdef double FLOAT_SLACK = 2.0 ** -22   # for each float32 operation
cdef double UNDERFLOW_SLACK = 1e-30


cdef int fit(Screen* screen, const Roster* roster, const Buffer* buffers, RowIndex* rows) except -1 nogil:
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
    screen.era += 1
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


cdef void move_bar(Screen* screen, const Roster* roster, seat_t seat, double bar, bint fell) noexcept nogil:
    cdef const double* weights = weights_of(roster, seat)
    set_feature(&screen.tree, seat, 2 * roster.ranked, _lead(screen, roster, weights, bar))
    screen.era += fell


cdef Py_ssize_t find_queries(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil:
    """Put at the start of `screen.found` every query that the row enters or scores NaN in, and count them."""
    cdef uint64_t bits = _row_bits(roster, slot)
    if not screen.losers.empty() and _follows_loser(screen, roster, slot, bits):
        return 0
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


cdef Py_ssize_t find_for_batch(Screen* screen, const Roster* roster, const slot_t* slots, int count) except -1 nogil:
    """`find_queries` for up to BATCH rows, heedless of ranges and sets. It also fills `screen.found_rows`."""
    cdef Batch batch
    cdef uint32_t rows = 0
    cdef int row
    batch.ranked, batch.found = roster.ranked, 0
    screen.factors.resize(BATCH * 3 * roster.ranked)
    screen.found_rows.resize(screen.found.size())
    for row in range(count):
        if screen.losers.empty() or not _follows_loser(screen, roster, slots[row], _row_bits(roster, slots[row])):
            batch.floors[row] = _set_terms(screen, roster, slots[row])
            _spread_terms(screen.terms.data(), roster.ranked, &screen.factors[row * 3 * roster.ranked])
            rows |= <uint32_t>1 << row
    _descend(screen, &batch, screen.tree.root, rows)
    screen.work += batch.found
    return batch.found


cdef int note_loser(Screen* screen, const Roster* roster, slot_t slot) except -1 nogil:
    """Remember a row that cleared the bar of none of the queries found for it.

    Rows that tie with many bars pass the test, and lose only on place. Their later equals then need no test.
    """
    cdef size_t axis, cell = _loser_cell(roster, slot), axes = roster.values.size()
    screen.loser_values.resize(axes << LOSER_BITS)
    screen.losers.resize(1 << LOSER_BITS)
    screen.losers[cell] = Loser(_row_bits(roster, slot), roster.facts.place[slot], screen.era)
    for axis in range(axes):
        screen.loser_values[cell * axes + axis] = roster.values[axis][slot]
    return 0


cdef inline size_t _loser_cell(const Roster* roster, slot_t slot) noexcept nogil:
    cdef uint64_t bits = 0, mixed = 0
    cdef size_t axis
    for axis in range(roster.values.size()):
        memcpy(&bits, &roster.values[axis][slot], sizeof(bits))
        mixed = (mixed ^ bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL
    return mixed >> (64 - LOSER_BITS)


cdef inline bint _follows_loser(const Screen* screen, const Roster* roster, slot_t slot, uint64_t bits) noexcept nogil:
    cdef size_t axis, cell = _loser_cell(roster, slot), axes = roster.values.size()
    if screen.losers[cell].era != screen.era or screen.losers[cell].bits != bits:
        return False
    for axis in range(axes):
        if screen.loser_values[cell * axes + axis] != roster.values[axis][slot]:
            return False
    return roster.facts.place[slot] >= screen.losers[cell].place


cdef inline uint64_t _row_bits(const Roster* roster, slot_t slot) noexcept nogil:
    cdef uint64_t bits = 0
    cdef const Codes* column
    cdef size_t i
    for i in range(roster.set_columns.size()):
        column = roster.set_columns[i].codes
        bits |= code_bit(column, column.codes[slot])
    return bits if bits else UINT64_MAX


cdef uint64_t _mask(const Roster* roster, seat_t seat) noexcept nogil:
    cdef const Clause* clause = sifting_clause(&roster.queries[seat])
    cdef uint64_t mask = 0
    cdef int32_t i
    if clause == NULL:
        return UINT64_MAX
    for i in range(clause.member_count):
        mask |= code_bit(clause.codes, clause.members[i])
    return mask


cdef inline double _framed(const Frame* frame, double value) noexcept nogil:
    return (value - frame.origin) * frame.zoom


cdef inline float _set_terms(Screen* screen, const Roster* roster, slot_t slot) noexcept nogil:
    """Returns the least `u . y + lead` that passes, which is -inf if the row is not tame."""
    cdef Term* terms = screen.terms.data()
    cdef Py_ssize_t axis, i, ranked = roster.ranked
    cdef double y, reach = 0
    for axis in range(ranked):
        y = _framed(&screen.frames[axis], roster.values[axis][slot])
        terms[axis] = Term((2 * axis + (y < 0)) * LANES, <float>fabs(y))
        reach += fabs(y)
    for i in range(<Py_ssize_t>roster.range_axes.size()):
        y = _framed(&screen.frames[ranked + i], roster.values[roster.range_axes[i]][slot])
        terms[ranked + 2 * i] = Term((2 * (ranked + i) + 1) * LANES, <float>y)
        terms[ranked + 2 * i + 1] = Term((2 * (ranked + i) + 2) * LANES, <float>-y)
    if reach < TAME_REACH:
        return <float>-((ranked + 4) * FLOAT_SLACK * reach + UNDERFLOW_SLACK)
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
    cdef Sums feature, sums = _sums_at(features + 2 * roster.ranked * LANES)
    cdef Py_ssize_t _
    for _ in range(roster.ranked):
        feature = _sums_at(features + term.offset)
        _add_products(&sums, &feature, term.value)
        term += 1
    cdef uint32_t passing = quads_at_least(sums.a, sums.b, sums.c, sums.d, floor)
    for _ in range(2 * <Py_ssize_t>roster.range_axes.size()):
        feature = _sums_at(features + term.offset)
        passing &= quads_at_least(feature.a, feature.b, feature.c, feature.d, term.value)
        term += 1
    return passing


cdef inline Py_ssize_t _follow(const Branch* branch, uint32_t lanes, uint64_t bits, int32_t* links) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int lane
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        links[count] = branch.links[lane]
        count += bits == UINT64_MAX or (branch.masks[lane] & bits) != 0
    return count


cdef inline void _spread_terms(const Term* terms, Py_ssize_t ranked, float* factors) noexcept nogil:
    """Rows tested together must read the same features, so each gets a zero for those that it has no use for."""
    cdef float* parts = factors + ranked
    cdef Py_ssize_t axis, feature
    for axis in range(ranked):
        feature = <size_t>terms[axis].offset // LANES
        parts[feature], parts[feature ^ 1] = terms[axis].value, 0
        factors[axis] = terms[axis].value * (1 - 2 * (feature & 1))


cdef void _descend(Screen* screen, Batch* batch, int32_t number, uint32_t rows) noexcept nogil:
    cdef const Branch* branch = &screen.tree.branches[number]
    cdef uint32_t marks[LANES]
    cdef Py_ssize_t lane, found = batch.found
    cdef uint32_t anywhere = 0
    memset(marks, 0, sizeof(marks))
    while rows:
        rows = _test_four_rows(screen, batch, lanes_of(&screen.tree, number, 0), branch.is_leaf, rows, marks)
    for lane in range(LANES):
        anywhere |= marks[lane]
    if not anywhere:
        return
    if branch.is_leaf:
        for lane in range(branch.count):
            screen.found[found], screen.found_rows[found] = branch.links[lane], marks[lane]
            found += marks[lane] != 0
        batch.found = found
        return
    for lane in range(branch.count):
        if marks[lane]:
            _descend(screen, batch, branch.links[lane], marks[lane])


cdef inline uint32_t _test_four_rows(
    Screen* screen, const Batch* batch, const float* features, bint is_leaf, uint32_t rows, uint32_t* marks
) noexcept nogil:
    """Mark each lane with those of the first four rows that pass it, and return the other rows.

    A feature is loaded once for all four, and their sums do not wait for each other. The last row may repeat.
    """
    cdef Py_ssize_t i, ranked = batch.ranked, stride = 2 * LANES if is_leaf else LANES
    cdef const float* factors = screen.factors.data() + (0 if is_leaf else ranked)
    cdef int four[4]
    cdef Sums sums[4]
    cdef Sums lanes = _sums_at(features + 2 * ranked * LANES)
    cdef Py_ssize_t term
    cdef uint32_t last = <uint32_t>1 << highest_bit(rows)
    for i in range(4):
        four[i] = lowest_bit(rows | last)
        rows &= rows - 1
        sums[i] = lanes
    for term in range(ranked if is_leaf else 2 * ranked):
        lanes = _sums_at(features + term * stride)
        for i in range(4):
            _add_products(&sums[i], &lanes, factors[four[i] * 3 * ranked + term])
    for i in range(4):
        _mark(marks, &sums[i], batch.floors[four[i]], <uint32_t>1 << four[i])
    screen.work += 2  # about the cost of two tests of one row
    return rows


cdef inline Sums _sums_at(const float* lanes) noexcept nogil:
    return Sums(quad_at(lanes), quad_at(lanes + 4), quad_at(lanes + 8), quad_at(lanes + 12))


cdef inline void _add_products(Sums* sums, const Sums* lanes, float factor) noexcept nogil:
    sums.a = add_product(sums.a, lanes.a, factor)
    sums.b = add_product(sums.b, lanes.b, factor)
    sums.c = add_product(sums.c, lanes.c, factor)
    sums.d = add_product(sums.d, lanes.d, factor)


cdef inline void _mark(uint32_t* marks, const Sums* sums, float floor, uint32_t bit) noexcept nogil:
    mark_at_least(marks, sums.a, floor, bit)
    mark_at_least(marks + 4, sums.b, floor, bit)
    mark_at_least(marks + 8, sums.c, floor, bit)
    mark_at_least(marks + 12, sums.d, floor, bit)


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
        point[2 * (ranked + i) + 1] = _framed(&screen.frames[ranked + i], clauses[i].high)
        point[2 * (ranked + i) + 2] = -_framed(&screen.frames[ranked + i], clauses[i].low)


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
    """By how much a row at the origin clears the bar, rounded well up."""
    cdef double part, lead = -bar, size = fabs(bar), length = _length(screen, roster, weights)
    cdef Py_ssize_t axis
    if length == 0:
        return INFINITY
    if not isfinite(bar):
        return -bar
    for axis in range(roster.ranked):
        part = weights[axis] * screen.frames[axis].origin
        lead += part
        size += fabs(part)
    lead = max((lead + size * DOUBLE_SLACK) / length, -2 * TAME_REACH)
    return lead + fabs(lead) * (roster.ranked + 4) * FLOAT_SLACK


cdef inline Py_ssize_t _least_patience() noexcept nogil:
    return sized(8, 1)


cdef inline void _note_edit(Screen* screen) noexcept nogil:
    screen.era += 1
    screen.edits += 1
    if 2 * screen.edits > <Py_ssize_t>screen.tree.homes.size():
        screen.patience = _least_patience()


cdef int _size_scratch(Screen* screen) except -1 nogil:
    """`_follow` may write one past what it counts."""
    screen.pending.resize(screen.tree.branches.size() + 1)
    screen.passed.resize(screen.tree.branches.size())
    screen.found.resize(screen.tree.homes.size() + 1)
    return 0


cdef int _fit_frames(Screen* screen, const Roster* roster, const Buffer* buffers, RowIndex* rows) except -1 nogil:
    cdef vector[slot_t] ordinary, winners
    cdef vector[seat_t] seats
    cdef Py_ssize_t i, count = roster.queries.size()
    cdef seat_t seat
    sample_rows(rows, roster, SAMPLE, ordinary)
    for i in range(min(count, <Py_ssize_t>SAMPLE)):
        seat = i * count // min(count, <Py_ssize_t>SAMPLE)
        seats.push_back(seat)
        if buffers[seat].size:
            winners.push_back(buffers[seat].runs[0].entries[buffers[seat].runs[0].entries.size() // 2].slot)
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
