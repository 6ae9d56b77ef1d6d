from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdint cimport UINT32_MAX, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memchr, memset
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.memory cimport reset
from thsub_engine._core.util.slot_map cimport SlotMap, entry, erase, insert
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.operators.dominance.codes cimport SAMPLE, Ruler, Span, code_of, make_ruler, span_of
from thsub_engine._core.operators.dominance.workspace cimport Axis, Workspace
from thsub_engine._core.types cimport NO_SLOT, slot_t

cdef enum:
    BLOCK_BITS = 9
    BLOCK = 1 << BLOCK_BITS


cdef struct Count:
    const double* point
    Py_ssize_t total
    Py_ssize_t exact_scans  # of blocks, still to be made; negative once one was not exact


# A column in which a block's box leaves the outcome open.
cdef struct Hurdle:
    const uint8_t* codes
    uint8_t under  # the point's code, less one


cdef inline int _block_bits() noexcept nogil:
    return sized(BLOCK_BITS, 2)


cdef inline int _chapter_bits() noexcept nogil:
    return sized(4, 1)


cdef int enter_rows(Ledger* ledger, SlotMap* lines, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t i, line
    if _next_line(ledger) + count >= UINT32_MAX:
        _rewrite(ledger, lines)
    line = _next_line(ledger)
    _append(ledger, slots, count)
    for i in range(count):
        insert(lines, slots[i])[0] = <int32_t>(line + i)
    return 0


cdef int strike_rows(Ledger* ledger, SlotMap* lines, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef int bits = _block_bits(), chapter_bits = _chapter_bits()
    cdef Py_ssize_t i, line, at, size = 1 << bits
    cdef size_t j, number
    cdef Block* block
    for i in range(count):
        line = <uint32_t>entry(lines, slots[i])[0]
        erase(lines, slots[i])
        number, at = (line >> bits) - ledger.discarded, line & (size - 1)
        if number >> chapter_bits < ledger.chapters.size():
            ledger.chapters[number >> chapter_bits].living -= 1
        block = &ledger.blocks[number]
        block.slots[at] = NO_SLOT
        block.living -= 1
        for j in range(block.gauges.size()):
            block.codes[j * BLOCK + at] = 0
    ledger.rows -= count
    _discard_empty_front(ledger)
    if _next_line(ledger) - (ledger.discarded + ledger.emptied) * size > ledger.rows + ledger.rows // 2 + min(size, 8):
        _rewrite(ledger, lines)
    return 0


cdef Py_ssize_t count_covered(Ledger* ledger, Workspace* space, const double* point, bint* exact) except -1 nogil:
    # A few exact scans cost less than a second count would.
    cdef Count count = Count(point, 0, PY_SSIZE_T_MAX if exact[0] else sized(4, 1))
    cdef Py_ssize_t i, number, bits = _chapter_bits(), size = 1 << _block_bits()
    _close_chapters(ledger, space)
    for number in range(ledger.emptied >> bits, ((<Py_ssize_t>ledger.blocks.size() - 1) >> bits) + 1):
        if <size_t>number < ledger.chapters.size() and _settle_chapter(&ledger.chapters[number], space, &count):
            continue
        for i in range(number << bits, min((number + 1) << bits, <Py_ssize_t>ledger.blocks.size())):
            if ledger.blocks[i].living and <Py_ssize_t>ledger.blocks[i].slots.size() == size:
                _count_by_codes(&ledger.blocks[i], space, &count)
            else:
                _count_plainly(&ledger.blocks[i], space, &count)
    exact[0] = count.exact_scans >= 0
    return count.total


cdef list check_ledger(Ledger* ledger, SlotMap* lines):
    cdef Py_ssize_t i, size = 1 << _block_bits()
    cdef list slots = []
    for i in range(<Py_ssize_t>ledger.blocks.size()):
        living = {slot: at for at, slot in enumerate(<list>ledger.blocks[i].slots) if slot != NO_SLOT}
        assert len(living) == ledger.blocks[i].living, "a block has miscounted its rows"
        for slot, at in living.items():
            assert <uint32_t>entry(lines, slot)[0] == (ledger.discarded + i) * size + at, "a line number is wrong"
        slots.extend(living)
    for i in range(<Py_ssize_t>ledger.chapters.size()):
        assert ledger.chapters[i].living == _living_in_chapter(ledger, i), "a chapter has miscounted its rows"
    assert len(slots) == ledger.rows, "a ledger has miscounted its rows"
    return slots


cdef inline Py_ssize_t _next_line(Ledger* ledger) noexcept nogil:
    if ledger.blocks.empty():
        return ledger.discarded << _block_bits()
    return ((ledger.discarded + ledger.blocks.size() - 1) << _block_bits()) + ledger.blocks.back().slots.size()


cdef int _append(Ledger* ledger, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t taken, size = 1 << _block_bits()
    cdef Block* block
    ledger.rows += count
    while count:
        if ledger.blocks.empty() or <Py_ssize_t>ledger.blocks.back().slots.size() == size:
            ledger.blocks.resize(ledger.blocks.size() + 1)
        block = &ledger.blocks.back()
        if ledger.blocks.size() > 1:
            block.slots.reserve(size)
        taken = min(count, size - <Py_ssize_t>block.slots.size())
        block.slots.insert(block.slots.end(), slots, slots + taken)
        block.living += taken
        slots, count = slots + taken, count - taken
    return 0


cdef int _discard_empty_front(Ledger* ledger) except -1 nogil:
    cdef Py_ssize_t chapters, blocks
    while ledger.emptied + 1 < <Py_ssize_t>ledger.blocks.size() and ledger.blocks[ledger.emptied].living == 0:
        reset(ledger.blocks[ledger.emptied])
        ledger.emptied += 1
    chapters = ledger.emptied >> _chapter_bits()
    blocks = chapters << _chapter_bits()
    if 8 * blocks > <Py_ssize_t>ledger.blocks.size():
        ledger.blocks.erase(ledger.blocks.begin(), ledger.blocks.begin() + blocks)
        chapters = min(chapters, <Py_ssize_t>ledger.chapters.size())
        ledger.chapters.erase(ledger.chapters.begin(), ledger.chapters.begin() + chapters)
        ledger.discarded += blocks
        ledger.emptied -= blocks
    return 0


cdef int _rewrite(Ledger* ledger, SlotMap* lines) except -1 nogil:
    """Close the gaps, and number the rows from 0."""
    cdef vector[slot_t] slots
    cdef size_t i
    cdef Block* block
    cdef slot_t slot
    slots.reserve(ledger.rows)
    for i in range(ledger.blocks.size()):
        block = &ledger.blocks[i]
        for slot in block.slots:
            if slot != NO_SLOT:
                entry(lines, slot)[0] = slots.size()
                slots.push_back(slot)
    ledger.blocks.clear()
    ledger.chapters.clear()
    ledger.discarded = ledger.emptied = ledger.rows = 0
    return _append(ledger, slots.data(), slots.size())


cdef int _close_chapters(Ledger* ledger, Workspace* space) except -1 nogil:
    cdef Py_ssize_t i, number, bits = _chapter_bits()
    cdef Chapter* chapter
    for number in range(ledger.chapters.size(), (<Py_ssize_t>ledger.blocks.size() - 1) >> bits):
        ledger.chapters.resize(number + 1)
        chapter = &ledger.chapters.back()
        chapter.spans.resize(space.width, Span(INFINITY, -INFINITY))
        chapter.living = _living_in_chapter(ledger, number)
        for i in range(number << bits, (number + 1) << bits):
            if ledger.blocks[i].living:
                _take_in(chapter, &ledger.blocks[i], space)
    return 0


cdef Py_ssize_t _living_in_chapter(Ledger* ledger, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t i, living = 0
    for i in range(number << _chapter_bits(), (number + 1) << _chapter_bits()):
        living += ledger.blocks[i].living
    return living


cdef int _take_in(Chapter* chapter, Block* block, Workspace* space) except -1 nogil:
    cdef int j
    if block.gauges.empty():
        _encode_block(block, space)
    for j in range(space.width):
        chapter.spans[j].best = min(chapter.spans[j].best, block.gauges[j].span.best)
        chapter.spans[j].worst = max(chapter.spans[j].worst, block.gauges[j].span.worst)
    return 0


cdef bint _settle_chapter(Chapter* chapter, const Workspace* space, Count* count) noexcept nogil:
    """Returns whether the chapter's box is enough to count it."""
    cdef bint all_covered = True
    cdef int j
    for j in range(space.width):
        if count.point[j] > chapter.spans[j].worst:
            return True
        all_covered &= count.point[j] <= chapter.spans[j].best
    count.total += chapter.living * all_covered
    return all_covered


cdef void _count_plainly(Block* block, Workspace* space, Count* count) noexcept nogil:
    cdef Py_ssize_t total = 0
    cdef slot_t slot
    if block.living:
        for slot in block.slots:
            total += slot != NO_SLOT and _covers(space, count.point, slot)
        count.total += total
        space.tests += block.living


cdef inline bint _covers(const Workspace* space, const double* point, slot_t slot) noexcept nogil:
    cdef const Axis* axes = space.axes.const_data()
    cdef bint covered = True
    cdef int j
    for j in range(space.width):
        covered &= point[j] <= axes[j].values[slot] * axes[j].sign
    return covered


cdef int _encode_block(Block* block, Workspace* space) except -1 nogil:
    """Some row of it is still there, and stands in for those that are not."""
    cdef Py_ssize_t i, size = block.slots.size()
    cdef const slot_t* slots = block.slots.data()
    cdef double values[BLOCK]
    cdef uint8_t* codes
    cdef slot_t filler = NO_SLOT
    cdef Ruler ruler
    cdef Axis axis
    cdef int j
    for i in range(size):
        filler = max(filler, slots[i])
    block.codes.resize(space.width * BLOCK)
    block.gauges.resize(space.width)
    for j in range(space.width):
        axis, codes = space.axes[j], &block.codes[j * BLOCK]
        for i in range(size):
            values[i] = axis.values[filler if slots[i] == NO_SLOT else slots[i]]
        block.gauges[j] = _measure(values, size, axis.sign)
        ruler = block.gauges[j].ruler
        for i in range(size):
            codes[i] = code_of(ruler, values[i]) & -<uint8_t>(slots[i] != NO_SLOT)
    return 0


cdef Gauge _measure(const double* values, Py_ssize_t size, double sign) noexcept nogil:
    cdef double sample[SAMPLE]
    cdef Py_ssize_t i
    cdef Gauge gauge
    gauge.span = span_of(values, size, 1, sign)
    for i in range(SAMPLE):
        sample[i] = values[i * size // SAMPLE]
    gauge.ruler = make_ruler(sample, sign, gauge.span)
    return gauge


cdef int _count_by_codes(Block* block, Workspace* space, Count* count) except -1 nogil:
    cdef const double* point = count.point
    cdef Hurdle hurdles[MAX_WIDTH]
    cdef uint8_t leads[BLOCK]
    cdef Gauge gauge
    cdef int j, undecided = 0
    if block.gauges.empty():
        _encode_block(block, space)
    for j in range(space.width):
        gauge = block.gauges[j]
        if point[j] > gauge.span.worst:
            return 0
        hurdles[undecided] = Hurdle(&block.codes[j * BLOCK], code_of(gauge.ruler, point[j] * space.axes[j].sign) - 1)
        undecided += point[j] > gauge.span.best
    if not undecided:
        count.total += block.living
        return 0
    space.tests += block.living
    count.total += _find_leads(hurdles, undecided, leads)
    count.exact_scans -= 1
    if count.exact_scans >= 0:
        count.total -= _count_near_misses(block, space, point, leads)
    return 0


cdef inline Py_ssize_t _find_leads(const Hurdle* hurdles, int count, uint8_t* leads) noexcept nogil:
    """A row's lead is 0 if a code of it is under the point's, else 1 if one is equal. Returns how many are not 0."""
    cdef uint16_t total = 0
    cdef Py_ssize_t i
    cdef int j
    cdef Hurdle one, other
    memset(leads, 255, BLOCK)
    for j in range(0, count, 2):
        one, other = hurdles[j], hurdles[min(j + 1, count - 1)]
        for i in range(BLOCK):
            leads[i] = min(leads[i], _lead(one, i), _lead(other, i))
    for i in range(BLOCK):
        total += min(leads[i], <uint8_t>1)
    return total


cdef inline uint8_t _lead(Hurdle hurdle, Py_ssize_t row) noexcept nogil:
    return max(hurdle.codes[row], hurdle.under) - hurdle.under


cdef Py_ssize_t _count_near_misses(
    Block* block, const Workspace* space, const double* point, const uint8_t* leads
) noexcept nogil:
    cdef const uint8_t* end = leads + block.slots.size()
    cdef const uint8_t* near = leads
    cdef Py_ssize_t misses = 0
    while (near := <const uint8_t*>memchr(near, 1, end - near)) != NULL:
        misses += not _covers(space, point, block.slots[near - leads])
        near += 1
    return misses
