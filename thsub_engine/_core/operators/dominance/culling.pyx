"""A quick first cut of a batch, with next to no set-up, read straight from the store's columns.

Each value becomes a byte. The strongest row not yet used marks all the rows that its bytes prove it to dominate, and
then the next strongest, for as long as a pass removes enough rows to pay for itself.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint8_t, uint16_t, uint64_t
from libc.string cimport memchr, memcpy, memset
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.platform cimport bit_length, trailing_zeros
from thsub_engine._core.util.slot_ranges cimport RANGE_BLOCK, is_block_range
from thsub_engine._core.operators.dominance.codes cimport SAMPLE, Ruler, code_of, make_ruler, span_of
from thsub_engine._core.operators.dominance.workspace cimport Axis, Workspace, block_of, read_row
from thsub_engine._core.types cimport slot_t

cdef enum:
    LANES = RANGE_BLOCK
    SPENT = 255     # the weakness of a row that is culled, or has had its pass
    PASS_ROWS_PER_OFFER = 1024  # a row that is kept costs later as much as a pass over this many
    PASS_OVERHEAD = 256         # in rows


# A stripe is LANES rows: their weaknesses, their lives, and then their codes by column.
# Weakness follows the sum of a row's codes. A row starts with k lives, and loses one for each dominator.
cdef struct Stripes:
    uint8_t* bytes
    Py_ssize_t count
    int width
    const slot_t* slots
    const Axis* axes
    double* floors  # by column: its best value, oriented, if its values repeat; otherwise NaN


cdef inline uint8_t* _stripe(Stripes stripes, Py_ssize_t number) noexcept nogil:
    return stripes.bytes + number * (stripes.width + 2) * LANES


cdef int cull(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil:
    cdef double floors[MAX_WIDTH]
    cdef Stripes stripes
    if space.k > GREATEST_K:
        kept.insert(kept.end(), slots, slots + count)
        return 0
    _lay_out(&stripes, space, slots, count, floors)
    space.tests += count * _make_passes(stripes, count, space.k)
    return _list_living(stripes, kept)


cdef int find_corner(Workspace* space, const slot_t* slots, Py_ssize_t count, double* corner) except -1 nogil:
    cdef double floors[MAX_WIDTH]
    cdef double values[MAX_WIDTH]
    cdef uint8_t* strongest
    cdef Stripes stripes
    cdef int j
    _lay_out(&stripes, space, slots, count, floors)
    for j in range(space.width):
        corner[j] = -INFINITY
    for _ in range(space.k):
        strongest = _strongest(stripes)
        strongest[0] = SPENT
        read_row(space, _slot_of(stripes, strongest), values)
        for j in range(space.width):
            corner[j] = max(corner[j], values[j])
    return 0


cdef int _lay_out(
    Stripes* stripes, Workspace* space, const slot_t* slots, Py_ssize_t count, double* floors
) except -1 nogil:
    """Encode the rows in the workspace's buffer."""
    cdef Py_ssize_t number = (count + LANES - 1) // LANES, words = number * (space.width + 2) * LANES // 8
    if <Py_ssize_t>space.gathered.size() < words:
        space.gathered.resize(words)
    stripes[0] = Stripes(<uint8_t*>space.gathered.data(), number, space.width, slots, space.axes.data(), floors)
    _encode(stripes[0], space, slots, count)
    return 0


cdef void _encode(Stripes stripes, Workspace* space, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef Ruler rulers[MAX_WIDTH]
    cdef double values[SAMPLE]
    cdef Py_ssize_t i, number, rows
    cdef uint8_t* stripe
    cdef int j
    for j in range(stripes.width):
        for i in range(SAMPLE):
            values[i] = space.axes[j].values[slots[i * (count - 1) // (SAMPLE - 1)]]
        rulers[j] = make_ruler(values, space.axes[j].sign, span_of(values, SAMPLE, 1, space.axes[j].sign))
        stripes.floors[j] = _best_value(space.axes[j], slots, count) if _has_repeats(values) else NAN
    for number in range(stripes.count):
        stripe, rows = _stripe(stripes, number), min(<Py_ssize_t>LANES, count - number * LANES)
        _encode_stripe(stripe, space, rulers, slots + number * LANES, rows)
        memset(stripe + LANES, space.k, LANES)
        if rows < LANES:
            memset(stripe + rows, SPENT, LANES - rows)
            memset(stripe + LANES + rows, 0, LANES - rows)


cdef inline bint _has_repeats(const double* sample) noexcept nogil:
    cdef Py_ssize_t i, repeats = 0
    for i in range(SAMPLE - 2):
        repeats += (sample[i] == sample[i + 1]) | (sample[i] == sample[i + 2])
    return repeats != 0


cdef double _best_value(Axis axis, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef double best = INFINITY, other = INFINITY
    cdef Py_ssize_t i
    for i in range((count + 1) // 2):  # from both ends, for two chains of comparisons that overlap
        best = min(best, axis.values[slots[i]] * axis.sign)
        other = min(other, axis.values[slots[count - 1 - i]] * axis.sign)
    return min(best, other)


cdef inline void _encode_stripe(
    uint8_t* stripe, Workspace* space, const Ruler* rulers, const slot_t* slots, Py_ssize_t rows
) noexcept nogil:
    cdef bint in_a_run = rows == LANES and is_block_range(slots)
    cdef int j, shift = bit_length(space.width - 1)
    cdef double scattered[LANES]
    cdef uint16_t sums[LANES]
    cdef uint8_t codes[LANES]
    cdef const double* values
    cdef Py_ssize_t i
    cdef Ruler ruler
    memset(sums, 0, sizeof(sums))
    for j in range(space.width):
        values, ruler = block_of(space.axes[j].values, slots, rows, in_a_run, scattered), rulers[j]
        for i in range(LANES):
            codes[i] = code_of(ruler, values[i])
        for i in range(LANES):
            sums[i] += codes[i]
        memcpy(stripe + (j + 2) * LANES, codes, LANES)
    for i in range(LANES):
        stripe[i] = <uint16_t>(sums[i] - 1) >> shift


cdef Py_ssize_t _make_passes(Stripes stripes, Py_ssize_t count, Py_ssize_t k) noexcept nogil:
    """Returns how many. A round is judged whole, since no row falls before its k-th dominator."""
    cdef Py_ssize_t before, living = count, passes = 0, length = 2 * k
    cdef uint8_t pivot[MAX_WIDTH]
    cdef uint8_t* strongest = _strongest(stripes)
    while True:
        for _ in range(length):
            if strongest == NULL:
                return passes
            strongest[0] = SPENT
            _read_pivot(stripes, strongest, passes % stripes.width, pivot)
            strongest = _mark_dominated(stripes, pivot)
            passes += 1
        before, living = living, _count_living(stripes)
        if (before - living) * PASS_ROWS_PER_OFFER < length * (count + PASS_OVERHEAD):
            return passes
        length = max(k, passes // 2)


cdef inline uint8_t* _strongest(Stripes stripes) noexcept nogil:
    cdef uint8_t harmless[MAX_WIDTH]
    memset(harmless, 255, MAX_WIDTH)
    return _mark_dominated(stripes, harmless)


cdef inline slot_t _slot_of(Stripes stripes, const uint8_t* weakness) noexcept nogil:
    cdef Py_ssize_t offset = weakness - stripes.bytes
    return stripes.slots[offset // ((stripes.width + 2) * LANES) * LANES + offset % LANES]


cdef void _read_pivot(Stripes stripes, const uint8_t* weakness, int turn, uint8_t* pivot) noexcept nogil:
    """Every row is at least as bad as a floor, so ties there can fall too; but some column has to be strictly worse."""
    cdef slot_t slot = _slot_of(stripes, weakness)
    cdef int j, strict = 0
    for j in range(stripes.width):
        pivot[j] = weakness[(j + 2) * LANES]
        if stripes.axes[j].values[slot] * stripes.axes[j].sign == stripes.floors[j]:
            pivot[j] = 0
        strict |= pivot[j]
    if not strict:
        pivot[turn] = weakness[(turn + 2) * LANES]


cdef uint8_t* _mark_dominated(Stripes stripes, const uint8_t* pivot) noexcept nogil:
    """Returns the weakness of the strongest row left, or NULL."""
    cdef uint8_t beaten[LANES]
    cdef uint8_t* stripe
    cdef uint8_t* best = NULL
    cdef uint8_t code, lives, weakness, least, record = SPENT
    cdef Py_ssize_t number, i, j
    for number in range(stripes.count):
        stripe = _stripe(stripes, number)
        for i in range(LANES):
            beaten[i] = -<uint8_t>(stripe[LANES + i] != 0)
        for j in range(stripes.width):
            code = pivot[j]
            for i in range(LANES):
                beaten[i] &= -<uint8_t>(stripe[(j + 2) * LANES + i] > code)
        least = SPENT
        for i in range(LANES):
            lives = stripe[LANES + i] + beaten[i]
            weakness = stripe[i] | -<uint8_t>(lives == 0)
            stripe[i], stripe[LANES + i] = weakness, lives
            least = min(least, weakness)
        best = stripe if least < record else best
        record = min(record, least)
    if best == NULL:
        return NULL
    return <uint8_t*>memchr(best, record, LANES)


cdef Py_ssize_t _count_living(Stripes stripes) noexcept nogil:
    cdef Py_ssize_t number, i, total = 0
    cdef const uint8_t* lives
    cdef uint8_t living
    for number in range(stripes.count):
        lives, living = _stripe(stripes, number) + LANES, 0
        for i in range(LANES):
            living += lives[i] != 0
        total += living
    return total


cdef int _list_living(Stripes stripes, vector[slot_t]& kept) except -1 nogil:
    cdef Py_ssize_t number, i, at = kept.size()
    cdef const uint8_t* lives
    cdef uint64_t eight, living
    kept.resize(at + _count_living(stripes))
    for number in range(stripes.count):
        lives = _stripe(stripes, number) + LANES
        living = 0
        for i in range(LANES // 8):
            memcpy(&eight, lives + 8 * i, 8)
            # No byte is over GREATEST_K, so the sum sets the top bit of each that is not 0. The product gathers those.
            living |= ((eight + 0x7F7F7F7F7F7F7F7FULL) & 0x8080808080808080ULL) * 0x0002040810204081ULL >> 56 << 8 * i
        while living:
            kept[at] = stripes.slots[number * LANES + trailing_zeros(living)]
            at += 1
            living &= living - 1
    return 0
