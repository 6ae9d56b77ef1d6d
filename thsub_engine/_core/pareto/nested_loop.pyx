"""The two loops of Dominance Analyses Reduction (Mohamud et al.), which `thsub_engine.dar` drives."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from libcpp.vector cimport vector

import numpy as np

from thsub_engine._core.errors import LimitError

cdef enum:
    EMPTY = -1
    SLOTS_FOR_EACH = 8  # most look-ups miss, and in a sparse table they end at once
    UNKNOWN = 2  # a relation is 1 if the first object dominates, -1 if the second does, and 0 if neither

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


cdef struct Region:
    size_t start
    uint32_t size


@cython.final
cdef class PairTable:
    """Open hash tables: one from an object's values to its number, and one for each object, of its partners.

    An object meets all its partners in a row, so its own table stays in the cache.
    """

    cdef const double[:, ::1] objects
    cdef vector[int32_t] numbers
    cdef int number_shift
    cdef vector[Region] regions    # by number: its table in `partners`
    cdef vector[int32_t] partners  # a number, shifted over two bits that hold the relation plus one

    def __cinit__(
        self,
        const double[:, ::1] objects not None,
        const int64_t[::1] first not None,
        const int64_t[::1] second not None,
        const int8_t[::1] relations not None,
    ):
        """The objects are distinct, with no -0.0, and each is in a pair."""
        cdef Py_ssize_t i
        cdef size_t total = 0
        self.objects = objects
        self.number_shift = 63 - max(1, len(objects)).bit_length()
        self.numbers.resize(<size_t>1 << (64 - self.number_shift), EMPTY)
        self.regions.resize(objects.shape[0])
        for i in range(first.shape[0]):
            self.regions[first[i]].size += SLOTS_FOR_EACH
            self.regions[second[i]].size += SLOTS_FOR_EACH
        for i in range(objects.shape[0]):
            self.numbers[self._object_slot(&objects[i, 0])] = i
            self.regions[i].start = total
            total += self.regions[i].size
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
        cdef const int32_t* table = self.partners.data() + self.regions[a].start
        cdef size_t size = self.regions[a].size, slot = (<uint64_t>b * GOLDEN >> 32) * size >> 32
        while table[slot] != EMPTY and table[slot] >> 2 != b:
            slot = slot + 1 if slot + 1 < size else 0
        return self.regions[a].start + slot

    cdef inline int _recall(self, int32_t a, int32_t b) noexcept nogil:
        cdef int32_t entry = self.partners[self._partner_slot(a, b)]
        return UNKNOWN if entry == EMPTY else (entry & 3) - 1


@cython.final
cdef class NestedLoop:
    """One window's skyline. Each object in turn meets the later ones that are left, until one dominates it."""

    cdef readonly int64_t compared, recalled
    cdef vector[int32_t] logged  # two positions and a relation for each comparison
    cdef int64_t log_room
    cdef const double[:, ::1] points
    cdef const int32_t[::1] numbers
    cdef PairTable table
    cdef vector[int32_t] following  # by position: the next that is left

    def __cinit__(self, const double[:, ::1] points not None, PairTable table, const int32_t[::1] numbers, log_room):
        """`numbers` are the points' in `table`, if there is one. With `log_room` None, nothing is logged."""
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
    """Both directions in one pass."""
    cdef bint better = False, worse = False
    cdef Py_ssize_t j
    for j in range(width):
        better |= a[j] < b[j]
        worse |= a[j] > b[j]
    return <int>better - <int>worse
