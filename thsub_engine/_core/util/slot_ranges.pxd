# Lists of slots, taken in pieces. The store hands slots out in the order in which they were freed, so rows that come
# and go in order lie in long runs of consecutive slots, which are filled and copied at the speed of memory.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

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
    RUN_BLOCK = 64  # slots that are tested at once


cdef struct Piece:
    const slot_t* slots
    Py_ssize_t count
    bint is_run  # slots[i] is slots[0] + i


cdef inline bint is_block_run(const slot_t* slots) noexcept nogil:
    """Whether these RUN_BLOCK slots are consecutive."""
    cdef slot_t i, stray = 0
    for i in range(RUN_BLOCK):
        stray |= (slots[i] - i) ^ slots[0]
    return stray == 0


cdef inline Piece first_piece(const slot_t* slots, Py_ssize_t count) noexcept nogil:
    """The run with which the list starts, or else what comes before the next run that shows."""
    cdef Py_ssize_t end = 0
    if count < 2:
        return Piece(slots, count, False)
    cdef Py_ssize_t shortest = sized(16, 2)
    while end + RUN_BLOCK <= count and slots[end] - slots[0] == end and is_block_run(slots + end):
        end += RUN_BLOCK
    while end < count and slots[end] - slots[0] == end:
        end += 1
    if end >= shortest:
        return Piece(slots, end, True)
    while end + shortest <= count:
        if slots[end + shortest - 1] - slots[end] == shortest - 1:
            return Piece(slots, end, False)
        end += shortest
    return Piece(slots, count, False)


cdef inline bint is_run(const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef Piece piece = first_piece(slots, count)
    return piece.is_run and piece.count == count


cdef inline bint next_piece(Piece* piece, const slot_t* end) noexcept nogil:
    """Go on to the piece that follows, if there is one before `end`. Start from `before(slots)`."""
    cdef const slot_t* slots = piece.slots + piece.count
    piece[0] = first_piece(slots, end - slots)
    return slots != end


cdef inline Piece before(const slot_t* slots) noexcept nogil:
    return Piece(slots, 0, False)


cdef inline void fill(item_t* by_slot, Piece piece, item_t value) noexcept nogil:
    cdef Py_ssize_t i
    if piece.is_run:
        by_slot += piece.slots[0]
        for i in range(piece.count):
            by_slot[i] = value
    else:
        for i in range(piece.count):
            by_slot[piece.slots[i]] = value


cdef inline void scatter(item_t* by_slot, Piece piece, const item_t* values) noexcept nogil:
    cdef Py_ssize_t i
    if piece.is_run:
        memcpy(by_slot + piece.slots[0], values, piece.count * sizeof(item_t))
    else:
        for i in range(piece.count):
            by_slot[piece.slots[i]] = values[i]


cdef inline void count_up(int64_t* by_slot, Piece piece, int64_t first) noexcept nogil:
    cdef Py_ssize_t i
    if piece.is_run:
        by_slot += piece.slots[0]
        for i in range(piece.count):
            by_slot[i] = first + i
    else:
        for i in range(piece.count):
            by_slot[piece.slots[i]] = first + i


cdef inline bint all_equal(const whole_t* by_slot, const slot_t* slots, Py_ssize_t count) noexcept nogil:
    cdef Piece piece = before(slots)
    cdef whole_t first = by_slot[slots[0]], differing = 0
    cdef const whole_t* run
    cdef Py_ssize_t i
    while differing == 0 and next_piece(&piece, slots + count):
        if piece.is_run:
            run = by_slot + piece.slots[0]
            for i in range(piece.count):
                differing |= run[i] ^ first
        else:
            for i in range(piece.count):
                differing |= by_slot[piece.slots[i]] ^ first
    return differing == 0


cdef inline int sort_by(const int64_t* keys, vector[slot_t]& slots) except -1 nogil:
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
