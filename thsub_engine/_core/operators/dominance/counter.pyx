"""Edits a `DominanceCounter`, and counts the rows that a point covers. `counter.pxd` describes the structure."""

from libc.math cimport INFINITY
from libc.stdint cimport UINT32_MAX, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memchr, memset

from thsub_engine._core.operators.dominance.byte_scale cimport (
    SCALE_SAMPLE, ByteScale, ValueSpan, byte_of, fit_byte_scale, value_range,
)
from thsub_engine._core.operators.dominance.workspace cimport OrientedColumn, Workspace
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.types cimport NO_SLOT, slot_t
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.slot_map cimport SlotMap, entry, erase, insert
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BLOCK_BITS = 9
    BLOCK = 1 << BLOCK_BITS
    SUPERBLOCK_BITS = 4
    FREE_EXACT_SCANS = 4  # blocks that a bound counts exactly anyway, since that costs less than a second count
    MANY_ROWS = 1 << 18   # from which no step visits every row, since that would be a pause
    BLOCKS_AHEAD = 12     # between a prefetch and the count of a block
    MOVED_A_DEPARTURE = 8


# A column in which a block's bounding box does not decide the outcome.
cdef struct ByteTest:
    const uint8_t* quantized  # the block's
    uint8_t under             # the point's byte, less one


cdef inline int _block_bits() noexcept nogil:
    return sized(BLOCK_BITS, 2)


cdef inline int _superblock_bits() noexcept nogil:
    return sized(SUPERBLOCK_BITS, 1)


cdef inline bint _is_large(DominanceCounter* counter) noexcept nogil:
    return counter.rows >= sized(MANY_ROWS, 24)


cdef int add_rows(
    DominanceCounter* counter, Workspace* space, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    _number_rows(counter, ordinals, slots, count)
    if _is_large(counter) and count < counter.rows:
        _box_superblocks(counter, space)
    return 0


cdef int _number_rows(
    DominanceCounter* counter, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t i, ordinal
    if _next_ordinal(counter) + count >= UINT32_MAX:
        _compact(counter, ordinals)
    ordinal = _next_ordinal(counter)
    _append(counter, slots, count)
    for i in range(count):
        insert(ordinals, slots[i])[0] = <int32_t>(ordinal + i)
    return 0


cdef int remove_rows(
    DominanceCounter* counter, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t size = 1 << _block_bits(), allowed = MOVED_A_DEPARTURE * count
    _take_out(counter, ordinals, slots, count)
    while allowed > 0 and _count_gaps(counter) > counter.rows // 2 + min(size, 8):
        if not _is_large(counter) or allowed > counter.rows:
            return _compact(counter, ordinals)
        _move_first_block(counter, ordinals)
        allowed -= size
    return 0


cdef inline Py_ssize_t _count_gaps(DominanceCounter* counter) noexcept nogil:
    return _next_ordinal(counter) - ((counter.discarded + counter.emptied) << _block_bits()) - counter.rows


cdef int _move_first_block(DominanceCounter* counter, SlotMap* ordinals) except -1 nogil:
    """Close the first block's gaps, by moving its rows to the end."""
    cdef vector[slot_t] slots
    _list_block(&counter.blocks[counter.emptied], slots)
    _take_out(counter, ordinals, slots.data(), slots.size())
    return _number_rows(counter, ordinals, slots.data(), slots.size())


cdef int _take_out(DominanceCounter* counter, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef int bits = _block_bits(), superblock_bits = _superblock_bits()
    cdef Py_ssize_t i, ordinal, at, size = 1 << bits
    cdef size_t j, number
    cdef CounterBlock* block
    for i in range(count):
        ordinal = <uint32_t>entry(ordinals, slots[i])[0]
        erase(ordinals, slots[i])
        number, at = (ordinal >> bits) - counter.discarded, ordinal & (size - 1)
        if number >> superblock_bits < counter.superblocks.size():
            counter.superblocks[number >> superblock_bits].living -= 1
        block = &counter.blocks[number]
        block.slots[at] = NO_SLOT
        block.living -= 1
        for j in range(block.summaries.size()):
            block.quantized[j * BLOCK + at] = 0
    counter.rows -= count
    return _discard_empty_front(counter)


cdef int list_rows(DominanceCounter* counter, vector[slot_t]& slots) except -1 nogil:
    """Append the rows."""
    cdef size_t i
    slots.reserve(counter.rows)
    for i in range(counter.blocks.size()):
        _list_block(&counter.blocks[i], slots)
    return 0


cdef inline int _list_block(CounterBlock* block, vector[slot_t]& slots) except -1 nogil:
    cdef slot_t slot
    for slot in block.slots:
        if slot != NO_SLOT:
            slots.push_back(slot)
    return 0


cdef Py_ssize_t count_covered(
    DominanceCounter* counter, Workspace* space, const double* point, bint* exact
) except -1 nogil:
    """Count the rows that the point dominates or equals.

    Unless `exact` is set, rows whose bytes tie with the point's may be counted untested, for a close upper bound.
    On return `exact` says whether the count is exact.
    """
    cdef Py_ssize_t i, number, covered, total = 0, bits = _superblock_bits(), size = 1 << _block_bits()
    cdef Py_ssize_t exact_scans = counter.blocks.size() if exact[0] else sized(FREE_EXACT_SCANS, 1)
    _box_superblocks(counter, space)
    for number in range(counter.emptied >> bits, ((<Py_ssize_t>counter.blocks.size() - 1) >> bits) + 1):
        # Superblocks prevent a cliff: on a trend, a window of 1M rows is 5x slower without them.
        if <size_t>number < counter.superblocks.size():
            covered = _count_by_box(&counter.superblocks[number], space, point)
            if covered >= 0:
                total += covered
                continue
        for i in range(number << bits, min((number + 1) << bits, <Py_ssize_t>counter.blocks.size())):
            _prefetch_blocks(counter, i, point)
            if counter.blocks[i].living and <Py_ssize_t>counter.blocks[i].slots.size() == size:
                total += _count_by_bytes(&counter.blocks[i], space, point, &exact_scans)  # gain: 2x
            else:
                total += _count_by_values(&counter.blocks[i], space, point)
    exact[0] = exact_scans >= 0
    return total


cdef inline void _prefetch_blocks(DominanceCounter* counter, size_t i, const double* point) noexcept nogil:
    """Prefetch a later block's summaries, and a nearer one's bytes if those will be read."""
    cdef CounterBlock* block
    cdef Py_ssize_t j, at
    if i + BLOCKS_AHEAD >= counter.blocks.size():
        return
    block = &counter.blocks[i + BLOCKS_AHEAD]
    for at in range(0, <Py_ssize_t>(block.summaries.size() * sizeof(ColumnSummary)), 64):
        prefetch(<const char*>block.summaries.data() + at)
    block = &counter.blocks[i + BLOCKS_AHEAD // 2]
    for j in range(<Py_ssize_t>block.summaries.size()):
        if block.summaries[j].bounds.best < point[j] <= block.summaries[j].bounds.worst:
            for at in range(0, BLOCK, 64):
                prefetch(&block.quantized[j * BLOCK + at])


cdef list check_counter(DominanceCounter* counter, SlotMap* ordinals):
    """Assert the invariants, and return the slots."""
    cdef Py_ssize_t i, size = 1 << _block_bits()
    cdef list slots = []
    for i in range(<Py_ssize_t>counter.blocks.size()):
        living = {slot: at for at, slot in enumerate(<list>counter.blocks[i].slots) if slot != NO_SLOT}
        assert len(living) == counter.blocks[i].living, "a block has miscounted its rows"
        for slot, at in living.items():
            assert <uint32_t>entry(ordinals, slot)[0] == (counter.discarded + i) * size + at, "a wrong ordinal"
        slots.extend(living)
    for i in range(<Py_ssize_t>counter.superblocks.size()):
        assert counter.superblocks[i].living == _living_in_superblock(counter, i), "a superblock has miscounted"
    assert len(slots) == counter.rows, "a counter has miscounted its rows"
    return slots


cdef inline Py_ssize_t _next_ordinal(DominanceCounter* counter) noexcept nogil:
    if counter.blocks.empty():
        return counter.discarded << _block_bits()
    return ((counter.discarded + counter.blocks.size() - 1) << _block_bits()) + counter.blocks.back().slots.size()


cdef int _append(DominanceCounter* counter, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t taken, size = 1 << _block_bits()
    cdef CounterBlock* block
    counter.rows += count
    while count:
        if counter.blocks.empty() or <Py_ssize_t>counter.blocks.back().slots.size() == size:
            counter.blocks.resize(counter.blocks.size() + 1)
        block = &counter.blocks.back()
        if counter.blocks.size() > 1:
            block.slots.reserve(size)
        taken = min(count, size - <Py_ssize_t>block.slots.size())
        block.slots.insert(block.slots.end(), slots, slots + taken)
        block.living += taken
        slots, count = slots + taken, count - taken
    return 0


cdef int _discard_empty_front(DominanceCounter* counter) except -1 nogil:
    """Free the empty blocks at the front, and erase them once they are an eighth of all."""
    cdef Py_ssize_t superblocks, blocks
    while counter.emptied + 1 < <Py_ssize_t>counter.blocks.size() and counter.blocks[counter.emptied].living == 0:
        reset(counter.blocks[counter.emptied])
        counter.emptied += 1
    superblocks = counter.emptied >> _superblock_bits()
    blocks = superblocks << _superblock_bits()
    if 8 * blocks > <Py_ssize_t>counter.blocks.size():
        counter.blocks.erase(counter.blocks.begin(), counter.blocks.begin() + blocks)
        superblocks = min(superblocks, <Py_ssize_t>counter.superblocks.size())
        counter.superblocks.erase(counter.superblocks.begin(), counter.superblocks.begin() + superblocks)
        counter.discarded += blocks
        counter.emptied -= blocks
    return 0


cdef int _compact(DominanceCounter* counter, SlotMap* ordinals) except -1 nogil:
    """Close the gaps that departures have left, and number the rows from 0."""
    cdef vector[slot_t] slots
    cdef size_t i
    list_rows(counter, slots)
    for i in range(slots.size()):
        entry(ordinals, slots[i])[0] = i
    counter.blocks.clear()
    counter.superblocks.clear()
    counter.discarded = counter.emptied = counter.rows = 0
    return _append(counter, slots.data(), slots.size())


cdef int _box_superblocks(DominanceCounter* counter, Workspace* space) except -1 nogil:
    """Give each superblock that has become full its bounding box."""
    cdef Py_ssize_t i, number, bits = _superblock_bits()
    cdef Superblock* superblock
    for number in range(counter.superblocks.size(), (<Py_ssize_t>counter.blocks.size() - 1) >> bits):
        counter.superblocks.resize(number + 1)
        superblock = &counter.superblocks.back()
        superblock.bounds.resize(space.width, ValueSpan(INFINITY, -INFINITY))
        superblock.living = _living_in_superblock(counter, number)
        for i in range(number << bits, (number + 1) << bits):
            if counter.blocks[i].living:
                _extend_box(superblock, &counter.blocks[i], space)
    return 0


cdef Py_ssize_t _living_in_superblock(DominanceCounter* counter, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t i, living = 0
    for i in range(number << _superblock_bits(), (number + 1) << _superblock_bits()):
        living += counter.blocks[i].living
    return living


cdef int _extend_box(Superblock* superblock, CounterBlock* block, Workspace* space) except -1 nogil:
    """Extend the superblock's box over one of its blocks."""
    cdef int j
    if block.summaries.empty():
        _quantize_block(block, space)
    for j in range(space.width):
        superblock.bounds[j].best = min(superblock.bounds[j].best, block.summaries[j].bounds.best)
        superblock.bounds[j].worst = max(superblock.bounds[j].worst, block.summaries[j].bounds.worst)
    return 0


cdef Py_ssize_t _count_by_box(Superblock* superblock, const Workspace* space, const double* point) noexcept nogil:
    """Count a superblock by its bounding box, or return -1 if that does not decide it."""
    cdef bint all_covered = True
    cdef int j
    for j in range(space.width):
        if point[j] > superblock.bounds[j].worst:
            return 0
        all_covered &= point[j] <= superblock.bounds[j].best
    return superblock.living if all_covered else -1


cdef Py_ssize_t _count_by_values(CounterBlock* block, Workspace* space, const double* point) noexcept nogil:
    cdef Py_ssize_t total = 0
    cdef slot_t slot
    for slot in block.slots:
        total += slot != NO_SLOT and _covers(space, point, slot)
    space.tests += block.living
    return total


cdef inline bint _covers(const Workspace* space, const double* point, slot_t slot) noexcept nogil:
    cdef const OrientedColumn* columns = space.columns.const_data()
    cdef bint covered = True
    cdef int j
    for j in range(space.width):
        covered &= point[j] <= columns[j].values[slot] * columns[j].sign
    return covered


cdef int _quantize_block(CounterBlock* block, Workspace* space) except -1 nogil:
    """Fill `summaries` and `quantized`. The block must have a living row, whose values stand in for departed ones."""
    cdef Py_ssize_t i, size = block.slots.size()
    cdef const slot_t* slots = block.slots.data()
    cdef double values[BLOCK]
    cdef uint8_t* quantized
    cdef slot_t filler = NO_SLOT
    cdef ByteScale scale
    cdef OrientedColumn column
    cdef int j
    for i in range(size):
        filler = max(filler, slots[i])
    block.quantized.resize(space.width * BLOCK)
    block.summaries.resize(space.width)
    for j in range(space.width):
        column, quantized = space.columns[j], &block.quantized[j * BLOCK]
        for i in range(size):
            values[i] = column.values[filler if slots[i] == NO_SLOT else slots[i]]
        block.summaries[j] = _summarize(values, size, column.sign)
        scale = block.summaries[j].scale
        for i in range(size):
            quantized[i] = byte_of(scale, values[i]) & -<uint8_t>(slots[i] != NO_SLOT)
    return 0


cdef ColumnSummary _summarize(const double* values, Py_ssize_t size, double sign) noexcept nogil:
    cdef double sample[SCALE_SAMPLE]
    cdef Py_ssize_t i
    cdef ColumnSummary summary
    summary.bounds = value_range(values, size, 1, sign)
    for i in range(SCALE_SAMPLE):
        sample[i] = values[i * size // SCALE_SAMPLE]
    summary.scale = fit_byte_scale(sample, sign, summary.bounds)
    return summary


cdef Py_ssize_t _count_by_bytes(
    CounterBlock* block, Workspace* space, const double* point, Py_ssize_t* exact_scans
) except -1 nogil:
    """Count the rows whose bytes are nowhere below the point's. While `exact_scans` last, test those that tie."""
    cdef ByteTest tests[MAX_WIDTH]
    cdef uint8_t margins[BLOCK]
    cdef ColumnSummary summary
    cdef int j, undecided = 0
    if block.summaries.empty():
        _quantize_block(block, space)
    for j in range(space.width):
        summary = block.summaries[j]
        if point[j] > summary.bounds.worst:
            return 0
        tests[undecided].quantized = &block.quantized[j * BLOCK]
        tests[undecided].under = byte_of(summary.scale, point[j] * space.columns[j].sign) - 1
        undecided += point[j] > summary.bounds.best
    if not undecided:
        return block.living
    space.tests += block.living
    cdef Py_ssize_t possible = _find_margins(tests, undecided, margins)
    exact_scans[0] -= 1
    return possible - (_count_near_misses(block, space, point, margins) if exact_scans[0] >= 0 else 0)


cdef inline Py_ssize_t _find_margins(const ByteTest* tests, int count, uint8_t* margins) noexcept nogil:
    """Set each row's margin, the least by which one of its bytes exceeds `under`, and count those that are not 0.

    So 0 means that the row is better than the point somewhere, 2 or more that it is covered, and 1 that it may be.
    """
    cdef uint16_t total = 0
    cdef Py_ssize_t i
    cdef int j
    cdef ByteTest one, other
    memset(margins, 255, BLOCK)
    for j in range(0, count, 2):
        one, other = tests[j], tests[min(j + 1, count - 1)]
        for i in range(BLOCK):
            margins[i] = min(margins[i], _margin(one, i), _margin(other, i))
    for i in range(BLOCK):
        total += min(margins[i], <uint8_t>1)
    return total


cdef inline uint8_t _margin(ByteTest test, Py_ssize_t row) noexcept nogil:
    return max(test.quantized[row], test.under) - test.under


cdef Py_ssize_t _count_near_misses(
    CounterBlock* block, const Workspace* space, const double* point, const uint8_t* margins
) noexcept nogil:
    """Count the rows of margin 1 that the point does not cover."""
    cdef const uint8_t* end = margins + block.slots.size()
    cdef const uint8_t* near = margins
    cdef Py_ssize_t misses = 0
    while (near := <const uint8_t*>memchr(near, 1, end - near)) != NULL:
        misses += not _covers(space, point, block.slots[near - margins])
        near += 1
    return misses
