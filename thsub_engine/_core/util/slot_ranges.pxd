# Reads and writes arrays that are indexed by slot, for a list of slots.
#
# The store reuses slots in the order in which they were freed, so rows that come and go in order lie in slot ranges:
# consecutive slots, filled or copied whole (1.2x on a count window). So a list is taken in pieces, ranges or not:
#
#     cdef Piece piece = before(slots)
#     while next_piece(&piece, slots + count):
#         fill(by_slot, piece, value)

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport FAR_AHEAD, prefetch
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t

ctypedef fused item_t:
    uint8_t
    int32_t
    int64_t
    double

ctypedef fused whole_t:
    uint8_t
    int64_t

cdef enum:
    RANGE_BLOCK = 64        # slots that one vectorised loop tests
    SHORTEST_RANGE = 16     # fewer consecutive slots are not worth a piece of their own


# A part of a list of slots.
cdef struct Piece:
    const slot_t* slots
    Py_ssize_t count
    bint is_range  # slots[i] is slots[0] + i


cdef inline bint is_block_range(const slot_t* slots) noexcept nogil:
    """Whether these RANGE_BLOCK slots are consecutive."""
    cdef slot_t i, differing = 0
    for i in range(RANGE_BLOCK):
        differing |= (slots[i] - i) ^ slots[0]
    return differing == 0


cdef inline Piece first_piece(const slot_t* slots, Py_ssize_t count) noexcept nogil:
    """The slot range with which the list starts, or else the slots before what looks like the next range."""
    cdef Py_ssize_t end = 0
    if count < 2:
        return Piece(slots, count, False)
    cdef Py_ssize_t shortest = sized(SHORTEST_RANGE, 2)
    while end + RANGE_BLOCK <= count and slots[end] - slots[0] == end and is_block_range(slots + end):
        end += RANGE_BLOCK
    while end < count and slots[end] - slots[0] == end:
        end += 1
    if end >= shortest:
        return Piece(slots, end, True)
    while end + shortest <= count:
        if slots[end + shortest - 1] - slots[end] == shortest - 1:
            return Piece(slots, end, False)
        end += shortest
    return Piece(slots, count, False)


cdef inline bint is_range(const slot_t* slots, Py_ssize_t count) noexcept nogil:
    """Whether the whole list is one slot range."""
    cdef Piece piece = first_piece(slots, count)
    return piece.is_range and piece.count == count


cdef inline bint next_piece(Piece* piece, const slot_t* end) noexcept nogil:
    """Move to the next piece, and say whether there is one before `end`."""
    cdef const slot_t* slots = piece.slots + piece.count
    piece[0] = first_piece(slots, end - slots)
    return slots != end


cdef inline Piece before(const slot_t* slots) noexcept nogil:
    """The empty piece from which `next_piece` starts."""
    return Piece(slots, 0, False)


cdef inline item_t* _scattered(item_t* by_slot, Piece piece, Py_ssize_t i) noexcept nogil:
    """The place of the piece's i-th slot. A later one's is prefetched, since writes that miss hardly overlap."""
    if i + FAR_AHEAD < piece.count:
        prefetch(by_slot + piece.slots[i + FAR_AHEAD])
    return by_slot + piece.slots[i]


cdef inline void fill(item_t* by_slot, Piece piece, item_t value) noexcept nogil:
    cdef Py_ssize_t i
    if piece.is_range:
        by_slot += piece.slots[0]
        for i in range(piece.count):
            by_slot[i] = value
    else:
        for i in range(piece.count):
            _scattered(by_slot, piece, i)[0] = value


cdef inline void scatter(item_t* by_slot, Piece piece, const item_t* values) noexcept nogil:
    cdef Py_ssize_t i
    if piece.is_range:
        memcpy(by_slot + piece.slots[0], values, piece.count * sizeof(item_t))
    else:
        for i in range(piece.count):
            _scattered(by_slot, piece, i)[0] = values[i]


cdef inline void count_up(int64_t* by_slot, Piece piece, int64_t first) noexcept nogil:
    """Number the piece's slots from `first` up."""
    cdef Py_ssize_t i
    if piece.is_range:
        by_slot += piece.slots[0]
        for i in range(piece.count):
            by_slot[i] = first + i
    else:
        for i in range(piece.count):
            _scattered[int64_t](by_slot, piece, i)[0] = first + i


cdef inline bint all_equal(const whole_t* by_slot, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    """Whether these slots, of which there is at least one, all have the same value."""
    cdef Piece piece = before(slots)
    cdef whole_t first = by_slot[slots[0]], differing = 0
    cdef const whole_t* values
    cdef Py_ssize_t i
    while differing == 0 and next_piece(&piece, slots + count):
        if piece.is_range:
            values = by_slot + piece.slots[0]
            for i in range(piece.count):
                differing |= values[i] ^ first
        else:
            for i in range(piece.count):
                differing |= by_slot[piece.slots[i]] ^ first
    return differing == 0


cdef inline int sort_by(const int64_t* keys, vector[slot_t]& slots) except -1 nogil:
    """Sort slots by `keys[slot]`. They are often in order already, and checking for that is 5x on `rows()`."""
    cdef vector[pair[int64_t, slot_t]] keyed
    cdef size_t i
    cdef bint in_order = True
    for i in range(1, slots.size()):
        in_order &= keys[slots[i - 1]] <= keys[slots[i]]
    if in_order:
        return 0
    keyed.resize(slots.size())
    for i in range(slots.size()):
        keyed[i].first, keyed[i].second = keys[slots[i]], slots[i]
    sort(keyed.begin(), keyed.end())
    for i in range(slots.size()):
        slots[i] = keyed[i].second
    return 0
