"""Published nested-loop skylines, kept for comparison. Their time is rows x skyline.

Block nested loops (BNL; Börzsönyi, Kossmann and Stocker, "The skyline operator") takes rows as they come, compares
each with the skyline so far, and evicts those that it dominates. Sort-filter-skyline (SFS; Chomicki, Godfrey, Gryz and
Liang, "Skyline with presorting") first sorts them so that none dominates an earlier one. Here equal rows go through
either as one.

`NestedLoop` and `PairTable` are Dominance Analyses Reduction (Mohamud et al.), which `thsub_engine.dar` drives.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport SCAN, Points, scan_dominated, scan_dominators
from thsub_engine._core.pareto.ranks cimport RankedPoints, column_of, rank_points
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns, sort_by_keys
from thsub_engine._core.util.threads cimport check_interrupt

import numpy as np

from thsub_engine._core.errors import LimitError

cdef enum:
    FIRST_SCAN = 8      # the skyline's first rows stop most others, so they are scanned apart; gain: 2.1x for BNL
    EMPTY = -1
    SLOTS_FOR_EACH = 8  # hash slots for each partner: most look-ups miss, and in a sparse table they end at once
    UNKNOWN = 2         # a relation is 1 if the first object dominates, -1 if the second does, and 0 if neither

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL  # 2**64 over the golden ratio, for Fibonacci hashing


cdef cppclass SkylineSoFar:
    vector[double] blocks   # of SCAN rows each, by column
    vector[int32_t] rows    # where each came from
    int width


cdef int classic_skyline(Points points, bint presorted, uint8_t* on_front) except -1 nogil:
    cdef vector[int32_t] first_equal
    cdef const double* point
    cdef Py_ssize_t i, row
    cdef SkylineSoFar front
    cdef Sorted order
    front.width = points.width
    _find_equals(points, first_equal)
    if presorted:
        _sort_by_rank_sum(points, &order)
    for i in range(points.count):
        row = row_at(&order, i) if presorted else i
        point = points.values + row * points.width
        on_front[row] = False
        if first_equal[row] == row and not _is_dominated(&front, point):
            if not presorted:
                _evict(&front, point)
            _admit(&front, point, row)
        if i % 256 == 255:
            check_interrupt()
    for row in front.rows:
        on_front[row] = True
    for row in range(points.count):
        on_front[row] = on_front[first_equal[row]]
    return 0


cdef int _find_equals(Points points, vector[int32_t]& first_equal) except -1 nogil:
    """Set first_equal[row] to the lowest row with the same values."""
    cdef Py_ssize_t i, first = 0
    cdef Sorted order
    sort_by_all_columns(points.values, points.count, points.width, &order)
    first_equal.resize(points.count)
    for i in range(points.count):
        first = first_equal[row_at(&order, i)] = first if order.tied[i] else row_at(&order, i)
    return 0


cdef int _sort_by_rank_sum(Points points, Sorted* order) except -1 nogil:
    """Sort by the sum of ranks. A sum of the values themselves could round to a tie, or be inf - inf."""
    cdef RankedPoints ranked
    cdef Py_ssize_t i
    rank_points(points, &ranked)
    order.keys.resize(points.count)
    for i in range(points.count):
        order.keys[i] = column_of(&ranked, 0)[i]
    return sort_by_keys(order)


cdef inline double* _entry(SkylineSoFar* front, Py_ssize_t at) noexcept nogil:
    """Return the first value of row `at`. The others follow SCAN apart."""
    return front.blocks.data() + (at - at % SCAN) * front.width + at % SCAN


cdef bint _is_dominated(SkylineSoFar* front, const double* point) noexcept nogil:
    cdef Py_ssize_t start = 0, stop = FIRST_SCAN, size = front.rows.size()
    while start < size:
        if scan_dominators(_entry(front, start), SCAN, min(stop, size) - start, point, front.width, NULL):
            return True
        start, stop = stop, stop - stop % SCAN + SCAN
    return False


cdef void _evict(SkylineSoFar* front, const double* point) noexcept nogil:
    """Remove the rows that the point dominates. It goes backwards, so the last row, which fills a gap, is tested."""
    cdef Py_ssize_t block, at, rows, size = front.rows.size()
    cdef uint8_t hits[SCAN]
    cdef int j
    for block in range((size + SCAN - 1) // SCAN - 1, -1, -1):
        rows = min(SCAN, size - block * SCAN)
        if not scan_dominated(_entry(front, block * SCAN), SCAN, rows, point, front.width, hits):
            continue
        for at in range(block * SCAN + rows - 1, block * SCAN - 1, -1):
            if hits[at % SCAN]:
                for j in range(front.width):
                    _entry(front, at)[j * SCAN] = _entry(front, front.rows.size() - 1)[j * SCAN]
                front.rows[at] = front.rows.back()
                front.rows.pop_back()


cdef int _admit(SkylineSoFar* front, const double* point, int32_t row) except -1 nogil:
    cdef size_t at = front.rows.size()
    cdef int j
    if at * front.width == front.blocks.size():
        front.blocks.resize((at + SCAN) * front.width)
    for j in range(front.width):
        _entry(front, at)[j * SCAN] = point[j]
    front.rows.push_back(row)
    return 0


# One object's hash table, as a range of `PairTable.partners`.
cdef struct PartnerRange:
    size_t start
    uint32_t size


@cython.final
cdef class PairTable:
    """Remembers which of two objects dominates, for the pairs that are compared often.

    One hash table maps an object's values to its number. Each object has another for its partners, which stays in
    cache while that object is compared.
    """

    cdef const double[:, ::1] objects
    cdef vector[int32_t] numbers   # the hash table of objects
    cdef int number_shift          # turns a hash into a slot of it
    cdef vector[PartnerRange] ranges    # by number: its table in `partners`
    cdef vector[int32_t] partners  # a number, shifted over two bits that hold the relation plus one

    def __cinit__(
        self,
        const double[:, ::1] objects not None,
        const int64_t[::1] first not None,
        const int64_t[::1] second not None,
        const int8_t[::1] relations not None,
    ):
        """Store each pair's relation. The objects are distinct, with no -0.0, and each is in a pair."""
        cdef Py_ssize_t i
        cdef size_t total = 0
        self.objects = objects
        self.number_shift = 63 - max(1, len(objects)).bit_length()
        self.numbers.resize(<size_t>1 << (64 - self.number_shift), EMPTY)
        self.ranges.resize(objects.shape[0])
        for i in range(first.shape[0]):
            self.ranges[first[i]].size += SLOTS_FOR_EACH
            self.ranges[second[i]].size += SLOTS_FOR_EACH
        for i in range(objects.shape[0]):
            self.numbers[self._object_slot(&objects[i, 0])] = i
            self.ranges[i].start = total
            total += self.ranges[i].size
        self.partners.resize(total, EMPTY)
        for i in range(first.shape[0]):
            self.partners[self._partner_slot(first[i], second[i])] = second[i] << 2 | (1 + relations[i])
            self.partners[self._partner_slot(second[i], first[i])] = first[i] << 2 | (1 - relations[i])

    def identify(self, const double[:, ::1] points not None):
        """Each point's number, or -1 if it is in no pair. The points are as wide as the objects."""
        found = np.empty(points.shape[0], np.int32)
        cdef int32_t[::1] numbers = found
        cdef Py_ssize_t i
        for i in range(points.shape[0]):
            numbers[i] = self.numbers[self._object_slot(&points[i, 0])]
        return found

    cdef inline size_t _object_slot(self, const double* point) noexcept nogil:
        cdef size_t j, slot, width = self.objects.shape[1]
        cdef uint64_t bits, mixed = 0
        for j in range(width):
            memcpy(&bits, point + j, sizeof(bits))
            mixed = (mixed ^ bits ^ (mixed >> 29) ^ (bits >> 32)) * GOLDEN
        slot = mixed >> self.number_shift
        while self.numbers[slot] != EMPTY and memcmp(&self.objects[self.numbers[slot], 0], point, width * sizeof(bits)):
            slot = (slot + 1) & (self.numbers.size() - 1)
        return slot

    cdef inline size_t _partner_slot(self, int32_t a, int32_t b) noexcept nogil:
        cdef const int32_t* table = self.partners.data() + self.ranges[a].start
        cdef size_t size = self.ranges[a].size, slot = (<uint64_t>b * GOLDEN >> 32) * size >> 32
        while table[slot] != EMPTY and table[slot] >> 2 != b:
            slot = slot + 1 if slot + 1 < size else 0
        return self.ranges[a].start + slot

    cdef inline int _recall(self, int32_t a, int32_t b) noexcept nogil:
        cdef int32_t entry = self.partners[self._partner_slot(a, b)]
        return UNKNOWN if entry == EMPTY else (entry & 3) - 1


@cython.final
cdef class NestedLoop:
    """Finds one window's skyline: each object is compared with the later ones left, until one dominates it."""

    cdef readonly int64_t compared, recalled
    cdef vector[int32_t] logged  # two positions and a relation for each comparison
    cdef int64_t log_room  # comparisons that may still be logged, or -1 for no log
    cdef const double[:, ::1] points
    cdef const int32_t[::1] numbers
    cdef PairTable table
    cdef vector[int32_t] following  # by position: the next that is left

    def __cinit__(self, const double[:, ::1] points not None, PairTable table, const int32_t[::1] numbers, log_room):
        """Take the points, and their `numbers` in `table` if there is one. A `log_room` of None logs nothing."""
        cdef int32_t i
        self.points, self.table, self.numbers = points, table, numbers
        self.log_room = -1 if log_room is None else log_room
        self.following.resize(points.shape[0])
        for i in range(points.shape[0]):
            self.following[i] = i + 1

    def run(self):
        """The positions of the skyline."""
        mask = np.zeros(self.points.shape[0], np.uint8)
        cdef uint8_t[::1] survives = mask
        cdef int32_t i = 0
        while i < self.points.shape[0]:
            survives[i] = self._survives(i)
            i = self.following[i]
            PyErr_CheckSignals()
        return np.flatnonzero(mask)

    def log(self):
        """A row for each comparison: two positions and their relation."""
        if self.logged.empty():
            return np.empty((0, 3), np.int32)
        return np.array(<int32_t[:self.logged.size()]>self.logged.data()).reshape(-1, 3)

    cdef int _survives(self, int32_t i) except -1:
        cdef int32_t before = i, j = self.following[i], count = self.points.shape[0]
        cdef int32_t number = EMPTY if self.table is None else self.numbers[i]
        cdef int relation
        while j < count:
            relation = UNKNOWN
            if number != EMPTY and self.numbers[j] != EMPTY:
                relation = self.table._recall(number, self.numbers[j])
            if relation == UNKNOWN:
                relation = _compare(&self.points[i, 0], &self.points[j, 0], self.points.shape[1])
                self.compared += 1
            else:
                self.recalled += 1
            if self.log_room >= 0:
                self._record(i, j, relation)
            if relation < 0:
                return False
            if relation > 0:
                self.following[before] = self.following[j]
            else:
                before = j
            j = self.following[j]
        return True

    cdef int _record(self, int32_t i, int32_t j, int relation) except -1:
        if self.log_room == 0:
            raise LimitError("the log of comparisons is full; log fewer or smaller windows, or raise its limit")
        self.log_room -= 1
        self.logged.push_back(i)
        self.logged.push_back(j)
        self.logged.push_back(relation)
        return 0


cdef inline int _compare(const double* a, const double* b, Py_ssize_t width) noexcept nogil:
    """Return the relation of `a` to `b`."""
    cdef bint better = False, worse = False
    cdef Py_ssize_t j
    for j in range(width):
        better |= a[j] < b[j]
        worse |= a[j] > b[j]
    return <int>better - <int>worse
