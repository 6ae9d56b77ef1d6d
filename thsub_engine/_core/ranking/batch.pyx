"""The test of screen.pyx for many rows at once, heedless of ranges and sets.

The rows descend the tree together, and each branch is read once for several of them. Where boxes tell little, as with
many columns, a branch stops testing, and what is left is a float32 product of the rows and the queries.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.instructions cimport trailing_zeros
from thsub_engine._core.ranking.lanes cimport (
    LANES,
    TOGETHER,
    Marks,
    Sums,
    add_products,
    no_marks,
    plus,
    shift_in_signs,
    store_unmarked,
    sums_at,
)
from thsub_engine._core.ranking.losers cimport follows_loser
from thsub_engine._core.ranking.query_tree cimport Branch, lanes_of
from thsub_engine._core.ranking.roster cimport Roster
from thsub_engine._core.ranking.screen cimport Frame, Screen, framed, is_tame, margin_of
from thsub_engine._core.tuning cimport sized

cdef enum:
    WORD = 32       # rows whose marks share one
    PAIRS = 1024    # gathered before they are handed over
    REST = 15       # batches that a branch lets through untested, once its test has not paid


cdef struct Descent:
    Screen* screen
    Py_ssize_t ranked
    Py_ssize_t stride       # the next three are by term, and then by row
    const float* margins
    const float* signed_values  # y
    const float* parts      # the positive and negative parts of each y
    take_t take
    void* context
    Py_ssize_t handed
    Py_ssize_t paired
    Pair pairs[PAIRS + WORD * LANES]


cdef Py_ssize_t screen_batch(
    Screen* screen, const Roster* roster, const Batch* batch, vector[float]& factors, take_t take, void* context
) except -1 nogil:
    """Hand to `take` every query that a row enters or scores NaN in, and count such pairs."""
    cdef uint8_t rows[BATCH + TOGETHER]
    cdef Py_ssize_t row, count = 0, stride = batch.count, ranked = roster.ranked
    cdef Descent descent
    if factors.size() < <size_t>((3 * ranked + 1) * stride):
        factors.resize((3 * ranked + 1) * stride)
    descent.screen, descent.ranked, descent.stride = screen, ranked, stride
    descent.margins, descent.signed_values = factors.data(), factors.data() + stride
    descent.parts = factors.data() + (ranked + 1) * stride
    descent.take, descent.context, descent.handed, descent.paired = take, context, 0, 0
    _set_factors(screen.frames.data(), roster, batch, factors.data())
    for row in range(batch.count):
        rows[count] = row
        count += not follows_loser(&screen.losers, roster, batch.slots[row])
    if count:
        _descend(&descent, screen.tree.root, rows, count)
        _hand_over(&descent)
    screen.work += descent.handed
    return descent.handed


cdef void _set_factors(const Frame* frames, const Roster* roster, const Batch* batch, float* margins) noexcept nogil:
    cdef Py_ssize_t axis, row, count = batch.count, ranked = roster.ranked
    cdef float* values = margins + count
    cdef float* parts = values + ranked * count
    cdef float reaches[BATCH]
    cdef double column[BATCH]
    cdef Frame frame
    cdef bint all_tame = True
    for row in range(count):
        reaches[row] = 0
    for axis in range(ranked):
        frame = frames[axis]
        for row in range(count):
            column[row] = roster.values[axis][batch.slots[row]]
        for row in range(count):
            values[axis * count + row] = <float>framed(&frame, column[row])
            reaches[row] += fabs(values[axis * count + row])
    for row in range(count):
        margins[row] = margin_of(reaches[row], ranked)
        all_tame &= is_tame(reaches[row])
    for row in range(0 if all_tame else count):
        if not is_tame(reaches[row]):
            margins[row] = INFINITY
            for axis in range(ranked):
                values[axis * count + row] = 0
    for axis in range(ranked):
        _split_signs(values + axis * count, count, parts + 2 * axis * count, parts + (2 * axis + 1) * count)


cdef inline void _split_signs(const float* values, Py_ssize_t count, float* above, float* below) noexcept nogil:
    """Rows tested together must read the same features, so each gets a zero for those that it has no use for."""
    cdef Py_ssize_t row
    cdef float value, part
    for row in range(count):
        value = values[row]
        part = value if value > 0 else 0
        above[row], below[row] = part, part - value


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
    cdef const float* features = lanes_of(&descent.screen.tree, number, 0)
    cdef uint32_t marks[BATCH >> 5][LANES]
    cdef uint8_t chosen[BATCH + TOGETHER]
    cdef Py_ssize_t word, lane, size, words = (count + WORD - 1) // WORD, spared = branch.count * count
    cdef uint32_t bits, lanes = 0
    for word in range(words):
        lanes |= _test_rows(descent, features, False, rows + word * WORD, count - word * WORD, marks[word])
    lanes &= (1 << branch.count) - 1
    while lanes:
        lane, size = trailing_zeros(lanes), 0
        lanes &= lanes - 1
        for word in range(words):
            bits = marks[word][lane]
            while bits:
                chosen[size] = rows[word * WORD + trailing_zeros(bits)]
                size += 1
                bits &= bits - 1
        spared -= size
        _descend(descent, branch.links[lane], chosen, size)
    if spared < (4 * count if descent.screen.tree.branches[branch.links[0]].is_leaf else count // 2):
        branch.rest = sized(REST, 1) if count >= sized(WORD, 2) else 0
    return 0


cdef inline int _test_leaf(Descent* descent, int32_t number, const uint8_t* rows, Py_ssize_t count) except -1 nogil:
    cdef const Branch* leaf = &descent.screen.tree.branches[number]
    cdef const float* features = lanes_of(&descent.screen.tree, number, 0)
    cdef uint32_t marks[LANES]
    cdef uint32_t bits, lanes
    cdef Py_ssize_t lane, paired
    while count > 0:
        lanes = _test_rows(descent, features, True, rows, count, marks) & ((1 << leaf.count) - 1)
        paired = descent.paired
        while lanes:
            lane = trailing_zeros(lanes)
            bits = marks[lane]
            descent.pairs[paired] = Pair(leaf.links[lane], rows[trailing_zeros(bits)])
            paired += 1
            marks[lane] = bits = bits & (bits - 1)
            lanes ^= <uint32_t>(bits == 0) << lane  # one loop for lanes and rows: one unforeseen jump
        descent.paired = paired
        if paired >= PAIRS:
            _hand_over(descent)
        rows += WORD
        count -= WORD
    return 0


cdef inline uint32_t _test_rows(
    Descent* descent, const float* features, bint is_leaf, const uint8_t* rows, Py_ssize_t count, uint32_t* passed
) noexcept nogil:
    """Give each lane a bit for each of the first WORD rows that passes it. Returns the lanes that have any.

    In a leaf -u is just u negated, and is not read. Lanes that are not in use get any bits.
    """
    cdef Py_ssize_t i, _, done = 0, stride = descent.stride, ranked = descent.ranked
    cdef const float* factors
    cdef const float* feature
    cdef size_t together[TOGETHER]
    cdef Sums sums[TOGETHER]
    cdef Sums lanes
    cdef Marks failed = no_marks()
    count = min(count, <Py_ssize_t>WORD)
    while done < count:
        lanes = sums_at(features + 2 * ranked * LANES)
        for i in range(TOGETHER):
            together[i] = rows[done + i]
            sums[i] = plus(lanes, descent.margins[together[i]])
        feature, factors = features, descent.signed_values if is_leaf else descent.parts
        for _ in range(ranked if is_leaf else 2 * ranked):
            lanes = sums_at(feature)
            for i in range(TOGETHER):
                sums[i] = add_products(sums[i], lanes, factors[together[i]])
            feature += 2 * LANES if is_leaf else LANES
            factors += stride
        for i in range(TOGETHER):
            failed = shift_in_signs(failed, sums[i])
        done += TOGETHER
    descent.screen.work += done // 2  # half the cost of a row alone
    return store_unmarked(passed, failed, WORD - done, <uint32_t>-1 >> (WORD - count))


cdef inline int _hand_over(Descent* descent) except -1 nogil:
    descent.take(descent.context, descent.pairs, descent.paired)
    descent.handed += descent.paired
    descent.paired = 0
    return 0
