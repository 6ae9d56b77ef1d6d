"""Drops the arrivals that can never enter the band.

A *pane* is the arrivals that expire in the same step. Without a key no row leaves early, so a row that k rows of its
own pane dominate is outside the band for all its life. Three filters find such rows, each dearer and sharper than the
last: by one corner, by pivots over quantised values, and by the one-shot skyband. The first two read the store's
columns in place. Gain: 1.8x for a skyline of 4 columns that slides by 1,000.
"""

from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from thsub_engine._core.operators.dominance.byte_scale cimport (
    SCALE_SAMPLE, ByteScale, byte_of, fit_byte_scale, value_range,
)
from thsub_engine._core.operators.dominance.workspace cimport OrientedColumn, Workspace, load_values, read_row
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, RowWithCount
from thsub_engine._core.pareto.skyband cimport find_skyband
from thsub_engine._core.util.platform cimport bit_length, trailing_zeros
from thsub_engine._core.util.slot_ranges cimport RANGE_BLOCK, all_equal, is_block_range, sort_by
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    FILTERED_ROWS = 1 << 16  # at a time, which bounds the scratch
    LANES = RANGE_BLOCK      # rows in one vectorised loop
    MAX_LIVES = 64           # with a greater k, only the one-shot skyband is used
    SPENT = 255              # the sum of a row that is dropped, or has been a pivot
    KEPT_ROW_COST = 1024     # what a row that is kept costs later, in rows compared with a pivot
    PIVOT_OVERHEAD = 256     # of one pivot, likewise

cdef uint64_t LANE_BITS[LANES]
LANE_BITS[:] = [1 << lane for lane in range(<object>LANES)]


# A pane, quantised, in stripes of LANES rows. A stripe has a byte for each row's sum (scaled; lower is stronger), then
# one for each row's lives, and then the rows' bytes by column. A row starts with k lives, and each dominator takes one.
cdef struct QuantizedPane:
    uint8_t* bytes
    Py_ssize_t count                # of stripes
    int width
    const slot_t* slots
    const OrientedColumn* columns
    double* floors                  # by column: its best value, oriented, if its values repeat; otherwise NaN


cdef int filter_arrivals(Workspace* space, const Step* step, vector[slot_t]& kept) except -1 nogil:
    """Set `kept` to the arrivals that may ever be in the band. Return False, and set nothing, if that would not pay."""
    cdef const uint8_t* is_early = space.facts.is_early
    cdef vector[slot_t] alike
    cdef Py_ssize_t i, count
    cdef uint8_t side
    if (space.facts.keyed and is_early == NULL) or not worth_filtering(space, step.arrived):
        return False
    if is_early == NULL:
        _filter_panes(space, step.arrivals, step.arrived, step.one_expiry, kept)
        return True
    alike.resize(step.arrived)  # a span's start cuts each pane in two
    for side in range(2):
        count = 0
        for i in range(step.arrived):
            alike[count] = step.arrivals[i]
            count += is_early[step.arrivals[i]] != side
        _filter_panes(space, alike.data(), count, step.one_expiry, kept)
    return True


cdef int _filter_panes(
    Workspace* space, const slot_t* slots, Py_ssize_t count, bint one_expiry, vector[slot_t]& kept
) except -1 nogil:
    """Filter the rows of each expiry apart. Gain: 2.1x where the slide does not divide the window's size."""
    cdef const int64_t* expiry = space.facts.expiry
    cdef Py_ssize_t start = 0, end
    cdef vector[slot_t] ordered
    if worth_filtering(space, count) and (one_expiry or all_equal[int64_t](expiry, slots, count)):
        return filter_pane(space, slots, count, kept)
    ordered.assign(slots, slots + count)
    sort_by(expiry, ordered)
    for end in range(1, count + 1):
        if end == count or expiry[ordered[end]] != expiry[ordered[start]]:
            if worth_filtering(space, end - start):
                filter_pane(space, &ordered[start], end - start, kept)
            else:
                kept.insert(kept.end(), ordered.begin() + start, ordered.begin() + end)
            start = end
    return 0


cdef bint worth_filtering(const Workspace* space, Py_ssize_t count) noexcept nogil:
    """Whether there are enough rows, beside k, for most of them to be outside their own skyband."""
    return count >= sized(16, 3) + sized(8, 1) * space.k


cdef int filter_pane(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil:
    """Append these rows to `kept`, in order, less most of those that are outside their skyband."""
    cdef Py_ssize_t start, size, left
    cdef vector[slot_t] survivors
    while count:
        start, size = kept.size(), min(count, max(sized(FILTERED_ROWS, 24), 32 * space.k))
        if _filter_by_corner(space, slots, size, survivors):
            _filter_by_bytes(space, survivors.data(), survivors.size(), kept)
        else:
            _filter_by_bytes(space, slots, size, kept)
        # The one-shot skyband repays its set-up if many rows are left, or if they are a small share. Gain: 1.5x.
        left = kept.size() - start
        if left > sized(1024, 8) or (left >= sized(16, 2) and left * sized(16, 2) <= size):
            _keep_skyband(space, kept, start)
        slots, count = slots + size, count - size
    return 0


cdef int _keep_skyband(Workspace* space, vector[slot_t]& slots, Py_ssize_t start) except -1 nogil:
    """Of the rows from `start` on, keep exactly those in their skyband."""
    cdef vector[RowWithCount] band
    cdef Points rows
    cdef size_t i
    load_values(space, slots.data() + start, slots.size() - start, &rows)
    find_skyband(rows, space.k, band, &space.tests)
    for i in range(band.size()):
        slots[start + i] = slots[start + band[i].row]
    slots.resize(start + band.size())
    return 0


cdef inline const double* _block_of(
    const double* column, const slot_t* slots, Py_ssize_t rows, bint consecutive, double* scratch
) noexcept nogil:
    """Return LANES values that start with those of these rows: the column's own, or else copies in `scratch`."""
    cdef Py_ssize_t i
    if consecutive:
        return column + slots[0]
    for i in range(rows):
        scratch[i] = column[slots[i]]
    for i in range(rows, LANES):
        scratch[i] = 0
    return scratch


cdef bint _filter_by_corner(
    Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& left
) except -1 nogil:
    """Set `left` to the rows that are not behind a *corner*, or return False if over a third would be left.

    The corner is, in each column, the worst of k strong rows from the first twelfth of the pane. So those k dominate
    whatever is behind it. Gain: 1.14x on 2 columns with a slide of 50,000.
    """
    cdef Py_ssize_t head = min(count // sized(12, 2), 1024 * space.k), trial = min(count // 2, <Py_ssize_t>LANES)
    cdef double corner[MAX_WIDTH]
    if space.k > MAX_LIVES or head < sized(64, 2) * space.k:
        return False
    _find_corner(space, slots, head, corner)
    if corner[0] == INFINITY:
        return False
    corner[0] = nextafter(corner[0], INFINITY)  # so that a row behind it is strictly worse
    left.clear()
    _filter_block(space, corner, slots + count - trial, trial, left)
    if <Py_ssize_t>left.size() * sized(3, 1) > trial:
        return False
    left.clear()
    space.tests += count
    while count > 0:
        _filter_block(space, corner, slots, min(count, <Py_ssize_t>LANES), left)
        slots, count = slots + LANES, count - LANES
    return True


cdef inline int _filter_block(
    const Workspace* space, const double* corner, const slot_t* slots, Py_ssize_t rows, vector[slot_t]& left
) except -1 nogil:
    """Append to `left` those of up to LANES rows that are better than the corner in some column."""
    cdef bint consecutive = rows == LANES and is_block_range(slots)
    cdef double scattered[LANES]
    cdef uint64_t lanes[LANES]
    cdef const uint64_t* behind = LANE_BITS
    cdef const double* values
    cdef uint64_t kept = 0
    cdef double bound
    cdef Py_ssize_t i
    cdef int j
    for j in range(space.width):
        values = _block_of(space.columns.const_data()[j].values, slots, rows, consecutive, scattered)
        bound = corner[j]
        if space.columns.const_data()[j].sign > 0:
            for i in range(LANES):
                lanes[i] = behind[i] & -<uint64_t>(values[i] >= bound)
        else:
            for i in range(LANES):
                lanes[i] = behind[i] & -<uint64_t>(values[i] <= -bound)
        behind = lanes
    for i in range(LANES // 4):
        kept |= lanes[i] | lanes[i + LANES // 4] | (lanes[i + LANES // 2] | lanes[i + 3 * LANES // 4])
    kept = ~kept & ~<uint64_t>0 >> (LANES - rows)
    while kept:
        left.push_back(slots[trailing_zeros(kept)])
        kept &= kept - 1
    return 0


cdef inline uint8_t* _stripe(QuantizedPane pane, Py_ssize_t number) noexcept nogil:
    return pane.bytes + number * (pane.width + 2) * LANES


cdef int _filter_by_bytes(
    Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept
) except -1 nogil:
    """Append these rows to `kept`, in order, less most of those that k others of them dominate.

    The strongest row not yet used is the pivot: it takes a life from each row whose bytes are all worse. That repeats
    while it pays. Gain: 1.1x to 1.5x over the one-shot pivot filter, which needs a copy of the rows and a sample.
    """
    cdef double floors[MAX_WIDTH]
    cdef QuantizedPane pane
    if space.k > MAX_LIVES:
        kept.insert(kept.end(), slots, slots + count)
        return 0
    _quantize_pane(&pane, space, slots, count, floors)
    space.tests += count * _apply_pivots(pane, count, space.k)
    return _list_living(pane, kept)


cdef int _find_corner(Workspace* space, const slot_t* slots, Py_ssize_t count, double* corner) except -1 nogil:
    """Set `corner` to each column's worst oriented value among k strong ones of these rows."""
    cdef double floors[MAX_WIDTH]
    cdef double values[MAX_WIDTH]
    cdef uint8_t* strongest
    cdef QuantizedPane pane
    cdef int j
    _quantize_pane(&pane, space, slots, count, floors)
    for j in range(space.width):
        corner[j] = -INFINITY
    for _ in range(space.k):
        strongest = _strongest(pane)
        strongest[0] = SPENT
        read_row(space, _slot_of(pane, strongest), values)
        for j in range(space.width):
            corner[j] = max(corner[j], values[j])
    return 0


cdef int _quantize_pane(
    QuantizedPane* pane, Workspace* space, const slot_t* slots, Py_ssize_t count, double* floors
) except -1 nogil:
    """Quantise the rows into the workspace's buffer."""
    cdef Py_ssize_t number = (count + LANES - 1) // LANES, words = number * (space.width + 2) * LANES // 8
    if <Py_ssize_t>space.loaded.size() < words:
        space.loaded.resize(words)
    pane[0] = QuantizedPane(<uint8_t*>space.loaded.data(), number, space.width, slots, space.columns.data(), floors)
    _fill_stripes(pane[0], space, slots, count)
    return 0


cdef void _fill_stripes(QuantizedPane pane, Workspace* space, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef ByteScale scales[MAX_WIDTH]
    cdef double values[SCALE_SAMPLE]
    cdef double sign
    cdef Py_ssize_t i, number, rows
    cdef uint8_t* stripe
    cdef int j
    for j in range(pane.width):
        for i in range(SCALE_SAMPLE):
            values[i] = space.columns[j].values[slots[i * (count - 1) // (SCALE_SAMPLE - 1)]]
        sign = space.columns[j].sign
        scales[j] = fit_byte_scale(values, sign, value_range(values, SCALE_SAMPLE, 1, sign))
        pane.floors[j] = _best_value(space.columns[j], slots, count) if _has_repeats(values) else NAN
    for number in range(pane.count):
        stripe, rows = _stripe(pane, number), min(<Py_ssize_t>LANES, count - number * LANES)
        _fill_stripe(stripe, space, scales, slots + number * LANES, rows)
        memset(stripe + LANES, space.k, LANES)
        if rows < LANES:
            memset(stripe + rows, SPENT, LANES - rows)
            memset(stripe + LANES + rows, 0, LANES - rows)


cdef inline bint _has_repeats(const double* sample) noexcept nogil:
    """Whether near neighbours in the sample are ever equal."""
    cdef Py_ssize_t i, repeats = 0
    for i in range(SCALE_SAMPLE - 2):
        repeats += (sample[i] == sample[i + 1]) | (sample[i] == sample[i + 2])
    return repeats != 0


cdef double _best_value(OrientedColumn column, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef double best = INFINITY, other = INFINITY
    cdef Py_ssize_t i
    for i in range((count + 1) // 2):  # from both ends, for two chains of comparisons that overlap
        best = min(best, column.values[slots[i]] * column.sign)
        other = min(other, column.values[slots[count - 1 - i]] * column.sign)
    return min(best, other)


cdef inline void _fill_stripe(
    uint8_t* stripe, Workspace* space, const ByteScale* scales, const slot_t* slots, Py_ssize_t rows
) noexcept nogil:
    cdef bint consecutive = rows == LANES and is_block_range(slots)
    cdef int j, shift = bit_length(space.width - 1)
    cdef double scattered[LANES]
    cdef uint16_t sums[LANES]
    cdef uint8_t quantized[LANES]
    cdef const double* values
    cdef Py_ssize_t i
    cdef ByteScale scale
    memset(sums, 0, sizeof(sums))
    for j in range(space.width):
        values, scale = _block_of(space.columns[j].values, slots, rows, consecutive, scattered), scales[j]
        for i in range(LANES):
            quantized[i] = byte_of(scale, values[i])
        for i in range(LANES):
            sums[i] += quantized[i]
        memcpy(stripe + (j + 2) * LANES, quantized, LANES)
    for i in range(LANES):
        stripe[i] = <uint16_t>(sums[i] - 1) >> shift


cdef Py_ssize_t _apply_pivots(QuantizedPane pane, Py_ssize_t count, Py_ssize_t k) noexcept nogil:
    """Apply pivots in rounds, and return how many. A round is judged whole, since no row drops before its k-th."""
    cdef Py_ssize_t before, living = count, passes = 0, length = 2 * k
    cdef uint8_t pivot[MAX_WIDTH]
    cdef uint8_t* strongest = _strongest(pane)
    while True:
        for _ in range(length):
            if strongest == NULL:
                return passes
            strongest[0] = SPENT
            _read_pivot(pane, strongest, passes % pane.width, pivot)
            strongest = _apply_pivot(pane, pivot)
            passes += 1
        before, living = living, _count_living(pane)
        if (before - living) * KEPT_ROW_COST < length * (count + PIVOT_OVERHEAD):
            return passes
        length = max(k, passes // 2)


cdef inline uint8_t* _strongest(QuantizedPane pane) noexcept nogil:
    """Return the sum of the strongest row not yet used, by applying a pivot that dominates nothing."""
    cdef uint8_t harmless[MAX_WIDTH]
    memset(harmless, 255, MAX_WIDTH)
    return _apply_pivot(pane, harmless)


cdef inline slot_t _slot_of(QuantizedPane pane, const uint8_t* row_sum) noexcept nogil:
    cdef Py_ssize_t offset = row_sum - pane.bytes
    return pane.slots[offset // ((pane.width + 2) * LANES) * LANES + offset % LANES]


cdef void _read_pivot(QuantizedPane pane, const uint8_t* row_sum, int turn, uint8_t* pivot) noexcept nogil:
    """Copy a row's bytes to `pivot`.

    A value that is its column's best becomes 0, so that rows which tie there are dropped too. But one column must still
    prove them strictly worse. Gain: 1.3x on columns of five values.
    """
    cdef slot_t slot = _slot_of(pane, row_sum)
    cdef int j, strict = 0
    for j in range(pane.width):
        pivot[j] = row_sum[(j + 2) * LANES]
        if pane.columns[j].values[slot] * pane.columns[j].sign == pane.floors[j]:
            pivot[j] = 0
        strict |= pivot[j]
    if not strict:
        pivot[turn] = row_sum[(turn + 2) * LANES]


cdef uint8_t* _apply_pivot(QuantizedPane pane, const uint8_t* pivot) noexcept nogil:
    """Take a life from each row that the pivot dominates. Return the sum of the strongest row left, or NULL."""
    cdef uint8_t dominated[LANES]
    cdef uint8_t* stripe
    cdef uint8_t* best = NULL
    cdef uint8_t byte, lives, row_sum, least, record = SPENT
    cdef Py_ssize_t number, i, j
    for number in range(pane.count):
        stripe = _stripe(pane, number)
        for i in range(LANES):
            dominated[i] = -<uint8_t>(stripe[LANES + i] != 0)
        for j in range(pane.width):
            byte = pivot[j]
            for i in range(LANES):
                dominated[i] &= -<uint8_t>(stripe[(j + 2) * LANES + i] > byte)
        least = SPENT
        for i in range(LANES):
            lives = stripe[LANES + i] + dominated[i]
            row_sum = stripe[i] | -<uint8_t>(lives == 0)
            stripe[i], stripe[LANES + i] = row_sum, lives
            least = min(least, row_sum)
        best = stripe if least < record else best
        record = min(record, least)
    if best == NULL:
        return NULL
    return <uint8_t*>memchr(best, record, LANES)


cdef Py_ssize_t _count_living(QuantizedPane pane) noexcept nogil:
    cdef Py_ssize_t number, i, total = 0
    cdef const uint8_t* lives
    cdef uint8_t living
    for number in range(pane.count):
        lives, living = _stripe(pane, number) + LANES, 0
        for i in range(LANES):
            living += lives[i] != 0
        total += living
    return total


cdef int _list_living(QuantizedPane pane, vector[slot_t]& kept) except -1 nogil:
    cdef Py_ssize_t number, i, at = kept.size()
    cdef const uint8_t* lives
    cdef uint64_t eight, living
    kept.resize(at + _count_living(pane))
    for number in range(pane.count):
        lives = _stripe(pane, number) + LANES
        living = 0
        for i in range(LANES // 8):
            memcpy(&eight, lives + 8 * i, 8)
            # No byte is over MAX_LIVES, so the sum sets the top bit of each that is not 0. The product gathers those.
            living |= ((eight + 0x7F7F7F7F7F7F7F7FULL) & 0x8080808080808080ULL) * 0x0002040810204081ULL >> 56 << 8 * i
        while living:
            kept[at] = pane.slots[number * LANES + trailing_zeros(living)]
            at += 1
            living &= living - 1
    return 0
