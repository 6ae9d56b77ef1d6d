# Visits each block of a list once, the last block first and the others in a scattered order.
#
# Read in order, a trend would make every row a new best, and so an insert (6x, 2 queries on falling scores).

cdef enum:
    BLOCK_ROWS = 64
    JUMP_BITS = 7       # at most 2 ** 7 jumps, since each costs cache misses


cdef struct BlockOrder:
    Py_ssize_t start    # the current block is [start, stop)
    Py_ssize_t stop
    Py_ssize_t length   # of the list
    Py_ssize_t block    # the length of a block
    Py_ssize_t turn
    Py_ssize_t turns    # the number of blocks, rounded up to a power of two so that any odd stride visits them all
    int shift           # 2 ** shift adjacent blocks are visited between two jumps


cdef inline BlockOrder block_order(Py_ssize_t length, Py_ssize_t block) noexcept nogil:
    cdef int bits = 0
    while block << bits < length:
        bits += 1
    return BlockOrder(0, 0, length, block, 0, <Py_ssize_t>1 << bits, max(bits - JUMP_BITS, 0))


cdef inline bint next_block(BlockOrder* order) noexcept nogil:
    """Move to the next block. Returns False when there is none."""
    cdef Py_ssize_t within, number, stride = ((order.turns >> order.shift) * 633 >> 10) | 1  # 633 / 1024: golden ratio
    while order.turn < order.turns:
        within = order.turn & ((1 << order.shift) - 1)
        number = (order.turn - within) * stride + within
        order.stop = order.length - (number & (order.turns - 1)) * order.block
        order.start = max(order.stop - order.block, 0)
        order.turn += 1
        if order.stop > 0:
            return True
    return False
