"""The cheapest cut of a large batch, for data with a small skyband: one comparison for each value.

The *corner* is, in each column, the worst of k strong rows from the head of the batch. Those rows dominate whatever
lies behind it.
"""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.slot_ranges cimport RANGE_BLOCK, is_block_range
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.operators.dominance.culling cimport GREATEST_K, find_corner
from thsub_engine._core.operators.dominance.workspace cimport Workspace, block_of
from thsub_engine._core.types cimport slot_t

cdef uint64_t LANE_BITS[RANGE_BLOCK]
LANE_BITS[:] = [1 << lane for lane in range(<object>RANGE_BLOCK)]


cdef bint sift(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& left) except -1 nogil:
    cdef Py_ssize_t head = min(count // sized(12, 2), 1024 * space.k), trial = min(count // 2, <Py_ssize_t>RANGE_BLOCK)
    cdef double corner[MAX_WIDTH]
    if space.k > GREATEST_K or head < sized(64, 2) * space.k:
        return False
    find_corner(space, slots, head, corner)
    if corner[0] == INFINITY:
        return False
    corner[0] = nextafter(corner[0], INFINITY)  # so that a row behind it is strictly worse
    left.clear()
    _sift_block(space, corner, slots + count - trial, trial, left)
    if <Py_ssize_t>left.size() * sized(3, 1) > trial:
        return False
    left.clear()
    space.tests += count
    while count > 0:
        _sift_block(space, corner, slots, min(count, <Py_ssize_t>RANGE_BLOCK), left)
        slots, count = slots + RANGE_BLOCK, count - RANGE_BLOCK
    return True


cdef inline int _sift_block(
    const Workspace* space, const double* corner, const slot_t* slots, Py_ssize_t rows, vector[slot_t]& left
) except -1 nogil:
    cdef bint in_a_run = rows == RANGE_BLOCK and is_block_range(slots)
    cdef double scattered[RANGE_BLOCK]
    cdef uint64_t lanes[RANGE_BLOCK]
    cdef const uint64_t* behind = LANE_BITS
    cdef const double* values
    cdef uint64_t kept = 0
    cdef double bound
    cdef Py_ssize_t i
    cdef int j
    for j in range(space.width):
        values = block_of(space.axes.const_data()[j].values, slots, rows, in_a_run, scattered)
        bound = corner[j]
        if space.axes.const_data()[j].sign > 0:
            for i in range(RANGE_BLOCK):
                lanes[i] = behind[i] & -<uint64_t>(values[i] >= bound)
        else:
            for i in range(RANGE_BLOCK):
                lanes[i] = behind[i] & -<uint64_t>(values[i] <= -bound)
        behind = lanes
    for i in range(RANGE_BLOCK // 4):
        kept |= lanes[i] | lanes[i + RANGE_BLOCK // 4] | (lanes[i + RANGE_BLOCK // 2] | lanes[i + 3 * RANGE_BLOCK // 4])
    kept = ~kept & ~<uint64_t>0 >> (RANGE_BLOCK - rows)
    while kept:
        left.push_back(slots[trailing_zeros(kept)])
        kept &= kept - 1
    return 0
