"""Finds, among the rows that enter a node's window, the few that must go to the coordinator, without copying the rest.

A row is picked if it reaches a threshold, or is odd: thresholds cannot speak for it, because some of its values are
missing, infinite or huge. Scores have the engine's bits.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cython.operator cimport dereference
from libc.math cimport INFINITY, fabs
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.pipeline cimport Pipeline
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NO_SLOT, Output, Step, slot_t

import numpy as np

LARGEST = 1e100  # thresholds speak only for rows whose values are no larger, so that no sum overflows

cdef double ORDINARY = LARGEST
cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL

cdef enum:
    BLOCK = 64
    KEPT_SCRATCH = 1 << 12

cdef enum Mark:
    UNSENT
    REACHING  # picked only for a threshold, which a flood undoes
    PICKED
    SENT


@cython.final
cdef class Sifter(Operator):
    """With `everything`, every row is picked. One ordinary row in `sample` is noted, or none if that is 0.

    Ordinary rows outside `low` and `high` make the box grow.
    """

    cdef Pipeline pipeline
    cdef Store store
    cdef Py_ssize_t width
    cdef uint64_t sample_bound
    cdef bint samples, everything
    cdef dict position_of               # threshold -> its place in the next three
    cdef list thresholds
    cdef vector[double] weights, levels
    cdef vector[double] low, high
    cdef readonly bint has_strays       # rows have come outside the box, which now holds them
    cdef vector[uint8_t] marks          # by slot
    cdef vector[slot_t] picked          # since `send`; some may have left again
    cdef vector[int64_t] gone
    cdef unordered_map[int64_t, slot_t] sent  # by `_seq`
    cdef bint has_adopted               # some sent rows have no mark and no slot
    cdef vector[int64_t] sampled, unsampled   # since `sample`
    cdef vector[double] sampled_values

    def __init__(self, Pipeline pipeline not None, list columns not None, bint everything, uint64_t sample, low, high):
        if not 0 < len(columns) <= MAX_WIDTH:
            raise ValueError(f"a sifter takes 1 to {MAX_WIDTH} columns")
        Operator.__init__(self, pipeline.store.inputs(columns, [], None, None))
        self.pipeline, self.store, self.width = pipeline, pipeline.store, len(columns)
        self.everything, self.samples, self.sample_bound = everything, sample > 0, UINT64_MAX // max(sample, 1ULL)
        self.position_of, self.thresholds = {}, []
        self.set_box(low, high)

    @property
    def has_news(self):
        cdef size_t rows = self.picked.size() + self.gone.size() + self.sampled.size() + self.unsampled.size()
        return rows > 0 or self.has_strays

    @property
    def admits_all(self):
        return -INFINITY in <list>self.levels

    def bind(self, threshold, weights, double level):
        cdef vector[double] given
        for weight in weights:
            given.push_back(weight)
        if <Py_ssize_t>given.size() != self.width or threshold in self.position_of:
            raise ValueError("a threshold must be new, and have one weight for each column")
        self.weights.insert(self.weights.end(), given.begin(), given.end())
        self.levels.push_back(level)
        self.position_of[threshold] = len(self.thresholds)
        self.thresholds.append(threshold)

    def relevel(self, threshold, double level):
        """Returns whether the level fell."""
        cdef Py_ssize_t at = self.position_of[threshold]
        fell = level < self.levels[at]
        self.levels[at] = level
        return fell

    def unbind(self, threshold):
        cdef Py_ssize_t j, at = self.position_of[threshold], last = len(self.thresholds) - 1
        for j in range(self.width):
            self.weights[at * self.width + j] = self.weights[last * self.width + j]
        self.levels[at], self.thresholds[at] = self.levels[last], self.thresholds[last]
        self.position_of[self.thresholds[at]] = at
        del self.position_of[threshold], self.thresholds[last]
        self.weights.resize(last * self.width)
        self.levels.pop_back()

    def box(self):
        return np.array(self.low), np.array(self.high)

    def set_box(self, low, high):
        if not len(low) == len(high) == self.width:
            raise ValueError("the box needs two bounds for each column")
        self.low.resize(self.width)
        self.high.resize(self.width)
        for j in range(self.width):
            self.low[j], self.high[j] = low[j], high[j]
        self.has_strays = False

    def load(self):
        """Take the rows that are in the window already."""
        cdef vector[slot_t] live
        self.pipeline.timeline.live_rows(live)
        self._arrive(live.data(), live.size())

    def sift_window(self, thresholds):
        """Look again at the rows of the window, with only these thresholds, unless they have been unbound."""
        cdef vector[slot_t] live
        cdef vector[Py_ssize_t] positions
        for name in thresholds:
            if name in self.position_of:
                positions.push_back(self.position_of[name])
        self.pipeline.timeline.live_rows(live)
        self._sift(live.data(), live.size(), positions.data(), positions.size())

    def histogram(self, const double[::1] weights not None, const double[::1] edges not None):
        """How many of the window's ordinary rows score in each bin, given the bins' lower edges in rising order."""
        cdef vector[slot_t] live
        cdef vector[int64_t] counts
        cdef Py_ssize_t j, at
        cdef double score
        if weights.shape[0] != self.width:
            raise ValueError("there must be one weight for each column")
        counts.resize(edges.shape[0])
        self.pipeline.timeline.live_rows(live)
        for slot in live:
            score, at = 0, 0
            for j in range(self.width):
                score += weights[j] * self.ranked[j].values[slot]
            while at < edges.shape[0] and score >= edges[at]:
                at += 1
            if at and self._is_ordinary(slot):
                counts[at - 1] += 1
        return counts

    def count_sent(self):
        """How many rows are sent and not withdrawn."""
        return self.sent.size() + self.gone.size()

    def count_reaching(self):
        """How many rows are picked only for a threshold."""
        cdef Py_ssize_t count = 0
        for slot in self.picked:
            count += self.marks[slot] == REACHING
        return count

    def withdraw(self):
        """The `_seq` of each sent row that has left since the last call."""
        cdef list gone = self.gone
        clear_and_cap(self.gone, KEPT_SCRATCH)
        return gone

    def sample(self):
        """The `_seq` of the sampled rows that have left since the last call; of those come; and their values."""
        change = (
            _packed(self.unsampled.data(), self.unsampled.size()),
            _packed(self.sampled.data(), self.sampled.size()),
            _packed(self.sampled_values.data(), self.sampled_values.size()),
        )
        clear_and_cap(self.unsampled, KEPT_SCRATCH)
        clear_and_cap(self.sampled, KEPT_SCRATCH)
        clear_and_cap(self.sampled_values, KEPT_SCRATCH)
        return change

    def send(self, bint with_reaching):
        """The picked rows, which now count as sent, and their ranked values, row by row."""
        cdef vector[slot_t] slots
        cdef vector[double] values
        cdef Py_ssize_t j
        cdef int64_t seq
        for slot in self.picked:
            if self.marks[slot] == REACHING and not with_reaching:
                self.marks[slot] = UNSENT
            if self.marks[slot] == REACHING or self.marks[slot] == PICKED:
                self.marks[slot], seq = SENT, self.store.seqs[slot]
                if self.sent.insert(pair[int64_t, slot_t](seq, slot)).second:
                    slots.push_back(slot)
                    for j in range(self.width):
                        values.push_back(self.ranked[j].values[slot])
        clear_and_cap(self.picked, KEPT_SCRATCH)
        return self.store.table_of(slots), _packed(values.data(), values.size())

    def adopt(self, list seqs not None):
        """Count some rows of the window as sent, and return the positions of those that were not."""
        self.has_adopted = True
        return [i for i, seq in enumerate(seqs) if self.sent.insert(pair[int64_t, slot_t](seq, NO_SLOT)).second]

    def fetch(self, list seqs not None):
        """Rows that `send` has given."""
        cdef vector[slot_t] slots
        for seq in seqs:
            found = self.sent.find(seq)
            if found == self.sent.end() or dereference(found).second == NO_SLOT:
                raise KeyError(seq)
            slots.push_back(dereference(found).second)
        return self.store.table_of(slots)

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        cdef Py_ssize_t i
        cdef slot_t slot
        self.marks.resize(self.facts.capacity)
        for i in range(step.departed):
            slot = step.departures[i]
            if self.marks[slot] != UNSENT or self.has_adopted:
                self.marks[slot] = UNSENT
                if self.sent.erase(self.store.seqs[slot]):
                    self.gone.push_back(self.store.seqs[slot])
        for i in range(step.departed if self.samples else 0):
            if self._is_sampled(step.departures[i]):
                self.unsampled.push_back(self.store.seqs[step.departures[i]])
        return self._arrive(step.arrivals, step.arrived)

    cdef int _arrive(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i, j
        for i in range(count if self.samples else 0):
            if self._is_sampled(slots[i]):
                self.sampled.push_back(self.store.seqs[slots[i]])
                for j in range(self.width):
                    self.sampled_values.push_back(self.ranked[j].values[slots[i]])
        return self._sift(slots, count, NULL, self.levels.size())

    cdef int _sift(
        self, const slot_t* slots, Py_ssize_t count, const Py_ssize_t* positions, Py_ssize_t tests
    ) except -1 nogil:
        """Test rows against the thresholds at some `positions`, or with NULL against the first so many."""
        cdef double[MAX_WIDTH][BLOCK] values
        cdef int64_t[BLOCK] reached, strayed
        cdef Py_ssize_t start = 0, size, i, j, test
        cdef const double* column
        cdef double low, high
        self.marks.resize(self.facts.capacity)
        while start < count:
            size = min(count - start, <Py_ssize_t>BLOCK)
            for i in range(size):
                reached[i] = strayed[i] = 0
            for j in range(self.width):
                column, low, high = self.ranked[j].values, self.low[j], self.high[j]
                for i in range(size):
                    values[j][i] = column[slots[start + i]]
                for i in range(size):
                    strayed[i] |= not ((values[j][i] >= low) & (values[j][i] <= high))
            for test in range(tests):
                self._test(test if positions == NULL else positions[test], values, size, reached)
            for i in range(size):
                if reached[i] | strayed[i] | self.everything:
                    self._pick(slots[start + i], reached[i] != 0, strayed[i] != 0)
            start += size
        return 0

    cdef inline void _test(
        self, Py_ssize_t at, const double[MAX_WIDTH][BLOCK] values, Py_ssize_t size, int64_t* reached
    ) noexcept nogil:
        cdef double[BLOCK] sums
        cdef double level = self.levels[at], weight = self.weights[at * self.width]
        cdef Py_ssize_t i, j
        for i in range(size):
            sums[i] = weight * values[0][i]
        for j in range(1, self.width):
            weight = self.weights[at * self.width + j]
            for i in range(size):
                sums[i] += weight * values[j][i]
        for i in range(size):
            reached[i] |= sums[i] >= level

    cdef int _pick(self, slot_t slot, bint reached, bint strayed) except -1 nogil:
        cdef bint ordinary = not strayed or self._is_ordinary(slot), any_value = ordinary
        cdef Py_ssize_t j
        cdef double value
        for j in range(self.width if strayed else 0):
            value = self.ranked[j].values[slot]
            any_value |= value == value
            if ordinary:
                self.low[j], self.high[j], self.has_strays = min(self.low[j], value), max(self.high[j], value), True
        if self.marks[slot] == UNSENT and any_value and (reached or self.everything or not ordinary):
            self.picked.push_back(slot)
            self.marks[slot] = PICKED if self.everything or not ordinary else REACHING
        return 0

    cdef inline bint _is_ordinary(self, slot_t slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            if not fabs(self.ranked[j].values[slot]) <= ORDINARY:
                return False
        return True

    cdef inline bint _is_sampled(self, slot_t slot) noexcept nogil:
        """A node's ids may be any arithmetic series, so they are mixed well."""
        cdef uint64_t mixed = <uint64_t>(self.store.seqs[slot] + 1) * GOLDEN
        return (mixed ^ mixed >> 32) * GOLDEN <= self.sample_bound and self._is_ordinary(slot)


cdef bytes _packed(const void* words, size_t count):
    return PyBytes_FromStringAndSize(<const char*>words, 8 * count)
