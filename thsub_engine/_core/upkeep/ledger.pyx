from libc.stdint cimport UINT32_MAX, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memchr, memset
from libcpp.vector cimport vector

from thsub_engine._core.dominance cimport MAX_WIDTH
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.upkeep.codes cimport SAMPLE, Ruler, code_of, make_ruler, span_of
from thsub_engine._core.upkeep.slotmap cimport SlotMap, entry, erase, insert
from thsub_engine._core.upkeep.workspace cimport Axis, Workspace
from thsub_engine._core.vocabulary cimport NO_SLOT, slot_t

cdef enum:
    BLOCK_BITS = 9
    BLOCK = 1 << BLOCK_BITS


# A column in which a block's box leaves the outcome open.
cdef struct Hurdle:
    const uint8_t* codes
    uint8_t under  # the point's code, less one


cdef inline int _block_bits() noexcept nogil:
    return sized(BLOCK_BITS, 2)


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
    cdef int bits = _block_bits()
    cdef Py_ssize_t i, line, at, size = 1 << bits
    cdef size_t j
    cdef Block* block
    for i in range(count):
        line = <uint32_t>entry(lines, slots[i])[0]
        erase(lines, slots[i])
        block, at = &ledger.blocks[(line >> bits) - ledger.discarded], line & (size - 1)
        block.slots[at] = NO_SLOT
        block.living -= 1
        for j in range(block.gauges.size()):
            block.codes[j * BLOCK + at] = 0
    ledger.rows -= count
    _discard_empty_front(ledger)
    if _next_line(ledger) - (ledger.discarded + ledger.emptied) * size > ledger.rows + ledger.rows // 2 + min(size, 8):
        _rewrite(ledger, lines)
    return 0


cdef Py_ssize_t count_covered(Ledger* ledger, Workspace* space, const double* point, bint exact) except -1 nogil:
    cdef Py_ssize_t i, total = 0, size = 1 << _block_bits()
    cdef Block* block
    cdef slot_t slot
    for i in range(ledger.emptied, <Py_ssize_t>ledger.blocks.size()):
        block = &ledger.blocks[i]
        if <Py_ssize_t>block.slots.size() == size:
            if block.gauges.empty():
                _encode_block(block, space)
            total += _count_in_block(block, space, point, exact)
        else:
            space.tests += block.living
            for slot in block.slots:
                total += slot != NO_SLOT and _covers(space, point, slot)
    return total


cdef list check_ledger(Ledger* ledger, SlotMap* lines):
    cdef Py_ssize_t i, size = 1 << _block_bits()
    cdef list slots = []
    for i in range(<Py_ssize_t>ledger.blocks.size()):
        living = {slot: at for at, slot in enumerate(<list>ledger.blocks[i].slots) if slot != NO_SLOT}
        assert len(living) == ledger.blocks[i].living, "a block has miscounted its rows"
        for slot, at in living.items():
            assert <uint32_t>entry(lines, slot)[0] == (ledger.discarded + i) * size + at, "a line number is wrong"
        slots.extend(living)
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
    while ledger.emptied + 1 < <Py_ssize_t>ledger.blocks.size() and ledger.blocks[ledger.emptied].living == 0:
        ledger.emptied += 1
    if 16 * ledger.emptied > <Py_ssize_t>ledger.blocks.size():
        ledger.blocks.erase(ledger.blocks.begin(), ledger.blocks.begin() + ledger.emptied)
        ledger.discarded += ledger.emptied
        ledger.emptied = 0
    return 0


cdef int _rewrite(Ledger* ledger, SlotMap* lines) except -1 nogil:
    """Close the gaps, and number the rows from 0."""
    cdef vector[slot_t] slots
    cdef size_t i
    cdef slot_t slot
    slots.reserve(ledger.rows)
    for i in range(ledger.blocks.size()):
        for slot in ledger.blocks[i].slots:
            if slot != NO_SLOT:
                entry(lines, slot)[0] = slots.size()
                slots.push_back(slot)
    ledger.blocks.clear()
    ledger.discarded = ledger.emptied = ledger.rows = 0
    return _append(ledger, slots.data(), slots.size())


cdef inline bint _covers(const Workspace* space, const double* point, slot_t slot) noexcept nogil:
    cdef const Axis* axes = space.axes.const_data()
    cdef bint covered = True
    cdef int j
    for j in range(space.width):
        covered &= point[j] <= axes[j].values[slot] * axes[j].sign
    return covered


cdef int _encode_block(Block* block, Workspace* space) except -1 nogil:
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
    if filler == NO_SLOT:
        return 0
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


cdef Py_ssize_t _count_in_block(Block* block, Workspace* space, const double* point, bint exact) noexcept nogil:
    cdef Hurdle hurdles[MAX_WIDTH]
    cdef uint8_t leads[BLOCK]
    cdef Py_ssize_t total
    cdef Gauge gauge
    cdef int j, count = 0
    if block.living == 0:
        return 0
    for j in range(space.width):
        gauge = block.gauges[j]
        if point[j] > gauge.span.worst:
            return 0
        hurdles[count] = Hurdle(&block.codes[j * BLOCK], code_of(gauge.ruler, point[j] * space.axes[j].sign) - 1)
        count += point[j] > gauge.span.best
    if count == 0:
        return block.living
    space.tests += block.living
    total = _find_leads(hurdles, count, leads)
    return total - _count_near_misses(block, space, point, leads) if exact else total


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
