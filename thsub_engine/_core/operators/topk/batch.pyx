"""The test of screen.pyx for many rows at once, heedless of ranges and sets.

The rows descend the tree together, and each branch is read once for several of them. Where boxes tell little, as with
many columns, a branch stops testing, and what is left is a product of the rows and the queries. That is taken
coarsely, for as long as few rows pass in vain.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t

from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.operators.topk.factors cimport (
    BATCH,
    CoarseLanes,
    Factors,
    Terms,
    coarsen_lanes,
    set_rows,
    terms_for,
    words_of,
)
from thsub_engine._core.operators.topk.lanes cimport (
    LANES,
    TOGETHER,
    Sums,
    Wholes,
    add_dots,
    add_products,
    has_dots,
    no_marks,
    plus,
    shift_in_signs,
    store_unmarked,
    sums_at,
    wholes_at,
)
from thsub_engine._core.operators.topk.losers cimport follows_loser
from thsub_engine._core.operators.topk.query_tree cimport Branch, lanes_of
from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.screen cimport Screen
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    WORD = 32       # rows whose marks share one
    WORDS = 8       # in a batch
    PAIRS = 1024    # gathered before they are handed over
    REST = 15       # batches for which a kind of test is left out, once it has not paid
    VAIN_COST = 32  # of a pair that passed in vain, in what coarseness saves on one term of one row in one leaf

cdef bint HAS_DOTS = has_dots()


cdef struct Descent:
    Screen* screen
    Factors* factors
    Py_ssize_t coarse_rows  # so many in one branch pay for coarsening its lanes
    Py_ssize_t saved        # rows tested coarsely
    take_t take
    void* context
    Py_ssize_t handed
    Py_ssize_t vain
    Py_ssize_t paired
    Pair pairs[PAIRS + BATCH * LANES]


# For each lane, a bit for each row that passed it.
cdef struct Marks:
    uint32_t lanes[WORDS]   # those with any
    uint32_t bits[WORDS][LANES]


cdef Py_ssize_t screen_batch(
    Screen* screen, const Roster* roster, const Batch* batch, Factors* factors, take_t take, void* context
) except -1 nogil:
    """Hand to `take` every query that a row enters or scores NaN in, and count such pairs."""
    cdef uint8_t rows[BATCH + TOGETHER]
    cdef Py_ssize_t row, count = 0
    cdef Descent descent
    for row in range(batch.count):
        rows[count] = batch.count - 1 - row if batch.newest_first else row
        count += not follows_loser(&screen.losers, roster, batch.slots[rows[count]])
    if count == 0:
        return 0
    set_rows(factors, screen.frames.data(), roster, batch.slots, batch.count)
    cdef bint coarse = HAS_DOTS and factors.zoom and roster.ranked >= sized(5, 1) and not screen.fine_batches
    descent.screen, descent.factors, descent.take, descent.context = screen, factors, take, context
    descent.coarse_rows = sized(8, 3) if coarse else BATCH + 1
    descent.saved = descent.handed = descent.vain = descent.paired = 0
    _descend(&descent, screen.tree.root, rows, count)
    _hand_over(&descent)
    screen.fine_batches -= screen.fine_batches > 0
    if descent.saved and VAIN_COST * descent.vain > descent.saved * roster.ranked:
        screen.fine_batches = sized(REST, 1)
    screen.work += descent.handed
    return descent.handed


cdef int _descend(Descent* descent, int32_t number, uint8_t* rows, Py_ssize_t count) except -1 nogil:
    """`rows` has room for some more."""
    cdef Branch* branch = &descent.screen.tree.branches[number]
    cdef Py_ssize_t i
    for i in range(TOGETHER):
        rows[count + i] = rows[0]
    if branch.is_leaf:
        return _test_leaf(descent, number, rows, count)
    if branch.rest == 0:
        return _test_branch(descent, number, rows, count)
    branch.rest -= 1
    for i in range(branch.count):
        _descend(descent, branch.links[i], rows, count)
    return 0


cdef inline int _test_branch(Descent* descent, int32_t number, const uint8_t* rows, Py_ssize_t count) except -1 nogil:
    cdef Branch* branch = &descent.screen.tree.branches[number]
    cdef uint8_t chosen[BATCH + TOGETHER]
    cdef Marks marks
    cdef Py_ssize_t word, lane, size, spared = branch.count * count
    cdef uint32_t bits, lanes = _test_rows(descent, number, False, rows, count, &marks)
    while lanes:
        lane, size = trailing_zeros(lanes), 0
        lanes &= lanes - 1
        for word in range((count + WORD - 1) // WORD):
            bits = marks.bits[word][lane]
            while bits:
                chosen[size] = rows[word * WORD + trailing_zeros(bits)]
                size += 1
                bits &= bits - 1
        spared -= size
        _descend(descent, branch.links[lane], chosen, size)
    if spared < (6 * count if descent.screen.tree.branches[branch.links[0]].is_leaf else count // 2):
        branch.rest = sized(REST, 1) if count >= sized(WORD, 2) else 0
    return 0


cdef inline int _test_leaf(Descent* descent, int32_t number, const uint8_t* rows, Py_ssize_t count) except -1 nogil:
    cdef const int32_t* points = descent.screen.tree.branches[number].links
    cdef Marks marks
    cdef uint32_t bits, lanes
    cdef Py_ssize_t word, lane, paired = descent.paired
    if not _test_rows(descent, number, True, rows, count, &marks):
        return 0
    for word in range((count + WORD - 1) // WORD):
        lanes = marks.lanes[word]
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            bits = marks.bits[word][lane]
            while bits:
                descent.pairs[paired] = Pair(points[lane], rows[word * WORD + trailing_zeros(bits)])
                paired += 1
                bits &= bits - 1
    descent.paired = paired
    return _hand_over(descent) if paired >= PAIRS else 0


cdef inline int _test_rows(
    Descent* descent, int32_t number, bint is_leaf, const uint8_t* rows, Py_ssize_t count, Marks* marks
) except -1 nogil:
    """Returns the lanes that any row passed."""
    cdef const float* features = lanes_of(&descent.screen.tree, number, 0)
    cdef bint coarse = count >= descent.coarse_rows
    cdef const Terms* terms = terms_for(descent.factors, is_leaf, coarse)
    cdef uint32_t anywhere = 0, in_use = (1U << descent.screen.tree.branches[number].count) - 1
    cdef Py_ssize_t word, size, idle
    cdef Wholes failed
    cdef CoarseLanes lanes
    if coarse:
        coarsen_lanes(descent.factors, descent.screen, number, &lanes)
        descent.saved += count
    for word in range((count + WORD - 1) // WORD):
        size = min(count - word * WORD, <Py_ssize_t>WORD)
        if coarse:
            failed = _test_coarsely(descent.factors, terms, &lanes, rows + word * WORD, size)
        else:
            failed = _test_finely(descent.factors, terms, features, is_leaf, rows + word * WORD, size)
        idle = (WORD - size) // TOGETHER * TOGETHER
        marks.lanes[word] = in_use & store_unmarked(marks.bits[word], failed, idle, <uint32_t>-1 >> (WORD - size))
        anywhere |= marks.lanes[word]
    descent.screen.work += 1 + (count // 6 if coarse else count // 2)  # in tests of a row alone
    return anywhere


cdef inline Wholes _test_finely(
    const Factors* factors, const Terms* terms, const float* features, bint is_leaf, const uint8_t* rows, int count
) noexcept nogil:
    """Shifts in a bit for each row, set if it fails. In a leaf -u is just u negated, and is not read."""
    cdef Py_ssize_t i, term, done = 0, stride = 2 * LANES if is_leaf else LANES
    cdef const float* values
    cdef Sums sums[TOGETHER]
    cdef Sums lanes
    cdef Wholes failed = no_marks()
    while done < count:
        lanes = sums_at(features + 2 * factors.for_leaves.count * LANES)
        values = terms.fine.data()
        for i in range(TOGETHER):
            sums[i] = plus(lanes, factors.margins[rows[done + i]])
        for term in range(terms.count):
            lanes = sums_at(features + term * stride)
            for i in range(TOGETHER):
                sums[i] = add_products(sums[i], lanes, values[rows[done + i]])
            values += factors.rows
        for i in range(TOGETHER):
            failed = shift_in_signs(failed, sums[i])
        done += TOGETHER
    return failed


cdef inline Wholes _test_coarsely(
    const Factors* factors, const Terms* terms, const CoarseLanes* features, const uint8_t* rows, int count
) noexcept nogil:
    cdef Py_ssize_t i, word, done = 0
    cdef const uint32_t* values
    cdef Wholes sums[TOGETHER]
    cdef Wholes lanes, failed = no_marks()
    while done < count:
        values = terms.coarse.data()
        for i in range(TOGETHER):
            sums[i] = features.leads
        for word in range(words_of(terms)):
            lanes = wholes_at(features.words + word * LANES)
            for i in range(TOGETHER):
                sums[i] = add_dots(sums[i], lanes, values + rows[done + i])
            values += factors.rows
        for i in range(TOGETHER):
            failed = shift_in_signs(failed, sums[i])
        done += TOGETHER
    return failed


cdef inline int _hand_over(Descent* descent) except -1 nogil:
    descent.vain += descent.take(descent.context, descent.pairs, descent.paired)
    descent.handed += descent.paired
    descent.paired = 0
    return 0
