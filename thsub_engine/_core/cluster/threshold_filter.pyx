"""An operator that picks, among the rows that enter a node's window, the few that must go to the coordinator.

A row is picked if its score under some threshold's weights reaches that threshold's level. It is also picked if it is
irregular: some of its values are missing, infinite or over `LARGEST_VALUE`, so no bound on scores holds for it.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cython.operator cimport dereference
from libc.math cimport fabs, isnan
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NO_SLOT, Output, Step, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.score cimport score_slot, score_slots

import numpy as np

LARGEST_VALUE = 1e100  # of a regular row, so that no score overflows

cdef double LARGEST = LARGEST_VALUE
cdef uint64_t HASH_MULTIPLIER = 0x9E3779B97F4A7C15ULL  # 2**64 over the golden ratio

cdef enum:
    BLOCK = 64              # rows that are tested together
    KEPT_SCRATCH = 1 << 12  # items that a buffer keeps room for between steps

cdef enum SendState:
    UNSENT
    REACHING  # picked only because it reaches a threshold, so it may yet be held back
    PICKED
    SENT


@cython.final
cdef class ThresholdFilter(Operator):
    """Picks rows by their values in `columns`, and notes which sent rows leave. Rows are named by their `_seq`.

    With `picks_all`, every row that has a value is picked. One regular row in `sample_stride` is sampled, or none if
    that is 0. The filter also keeps a box around the regular rows, which `set_box` must start.
    """

    cdef Pipeline pipeline
    cdef Store store
    cdef Py_ssize_t width
    cdef bint picks_all
    cdef uint64_t sample_bound              # rows whose hash is under this are sampled
    cdef const double[:, ::1] weights       # a row for each threshold
    cdef const double[::1] levels
    cdef vector[double] low, high           # the box
    cdef readonly bint box_has_grown        # since `set_box`
    cdef vector[const double*] columns      # the ranked values, by slot; see `_follow_store`
    cdef vector[uint8_t] states             # a `SendState` for each slot
    cdef vector[slot_t] picked              # since `take_picked`; some may have left again
    cdef unordered_map[int64_t, slot_t] sent
    cdef bint has_marked_sent               # so some sent rows have no state and no slot here
    cdef vector[int64_t] departed           # sent rows that have left since `take_departed`
    cdef vector[int64_t] sample_added, sample_removed  # since `take_sample`
    cdef vector[double] sample_values       # of `sample_added`, row by row

    def __init__(self, Pipeline pipeline not None, list columns not None, bint picks_all, uint64_t sample_stride):
        Operator.__init__(self, Inputs(pipeline.store, columns, [], None, None))
        self.pipeline, self.store, self.width, self.picks_all = pipeline, pipeline.store, len(columns), picks_all
        self.sample_bound = UINT64_MAX // sample_stride if sample_stride else 0
        self.columns.resize(self.width)
        self.low.resize(self.width)
        self.high.resize(self.width)
        self.set_thresholds(np.empty((0, self.width)), np.empty(0))

    @property
    def has_news(self):
        """Whether there is anything to report."""
        cdef size_t sampled = self.sample_added.size() + self.sample_removed.size()
        return self.picked.size() + self.departed.size() + sampled > 0 or self.box_has_grown

    def set_thresholds(self, const double[:, ::1] weights not None, const double[::1] levels not None):
        """Replace the thresholds for the rows to come. The arrays are borrowed."""
        self._check_thresholds(weights, levels)
        self.weights, self.levels = weights, levels

    def box(self):
        return np.array(self.low), np.array(self.high)

    def set_box(self, low, high):
        cdef Py_ssize_t j
        for j, (least, greatest) in enumerate(zip(low[:self.width], high, strict=True)):
            self.low[j], self.high[j] = least, greatest
        self.box_has_grown = False

    def load(self):
        """Treat the rows that are in the window already as arrivals."""
        cdef vector[slot_t] live
        self._live_rows(live)
        self._arrive(live.data(), live.size())

    def rescan(self, const double[:, ::1] weights not None, const double[::1] levels not None):
        """Pick the rows of the window that reach one of these thresholds."""
        cdef vector[slot_t] live
        self._check_thresholds(weights, levels)
        self._live_rows(live)
        self._pick_among(live.data(), live.size(), weights, levels)

    def histogram(self, const double[::1] weights not None, const double[::1] edges not None):
        """Count the window's regular rows by their scores, given the bins' lower edges in rising order."""
        cdef vector[slot_t] live
        cdef vector[int64_t] counts
        cdef Py_ssize_t passed
        cdef double score
        if weights.shape[0] != self.width:
            raise ValueError("there must be one weight for each column")
        counts.resize(edges.shape[0])
        self._live_rows(live)
        for slot in live:
            score, passed = score_slot(&weights[0], self.width, self.columns.data(), slot), 0
            while passed < edges.shape[0] and score >= edges[passed]:
                passed += 1
            if passed and self._is_regular(slot):
                counts[passed - 1] += 1
        return counts

    def count_sent(self):
        """How many rows the coordinator has from here."""
        return self.sent.size() + self.departed.size()

    def count_reaching(self):
        """How many rows are picked only because they reach a threshold."""
        cdef Py_ssize_t count = 0
        for slot in self.picked:
            count += self.states[slot] == REACHING
        return count

    def take_departed(self):
        """The sent rows that have left since the last call."""
        cdef list departed = self.departed
        clear_and_cap(self.departed, KEPT_SCRATCH)
        return departed

    def take_sample(self):
        """The change to the sample since the last call, packed: the rows removed, those added, and their values."""
        change = (
            _packed(self.sample_removed.data(), self.sample_removed.size()),
            _packed(self.sample_added.data(), self.sample_added.size()),
            _packed(self.sample_values.data(), self.sample_values.size()),
        )
        clear_and_cap(self.sample_removed, KEPT_SCRATCH)
        clear_and_cap(self.sample_added, KEPT_SCRATCH)
        clear_and_cap(self.sample_values, KEPT_SCRATCH)
        return change

    def take_picked(self, bint with_reaching):
        """The picked rows, which now count as sent, and their packed values, row by row."""
        cdef vector[slot_t] slots
        cdef vector[double] values
        cdef Py_ssize_t j
        for slot in self.picked:
            if self.states[slot] == REACHING and not with_reaching:
                self.states[slot] = UNSENT
            if self.states[slot] == REACHING or self.states[slot] == PICKED:
                self.states[slot] = SENT
                if self.sent.insert(pair[int64_t, slot_t](self.store.seqs[slot], slot)).second:
                    slots.push_back(slot)
                    for j in range(self.width):
                        values.push_back(self.ranked[j].values[slot])
        clear_and_cap(self.picked, KEPT_SCRATCH)
        return self.store.table_of(slots), _packed(values.data(), values.size())

    def mark_sent(self, list seqs not None):
        """Count some rows of the window as sent, and return the positions of those that were not yet."""
        self.has_marked_sent = True
        return [i for i, seq in enumerate(seqs) if self.sent.insert(pair[int64_t, slot_t](seq, NO_SLOT)).second]

    def fetch(self, list seqs not None):
        """Copy out rows that `take_picked` has given."""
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
        self._follow_store()
        for i in range(step.departed):
            slot = step.departures[i]
            if self.states[slot] != UNSENT or self.has_marked_sent:
                self.states[slot] = UNSENT
                if self.sent.erase(self.store.seqs[slot]):
                    self.departed.push_back(self.store.seqs[slot])
        for i in range(step.departed if self.sample_bound else 0):
            if self._is_sampled(step.departures[i]):
                self.sample_removed.push_back(self.store.seqs[step.departures[i]])
        return self._arrive(step.arrivals, step.arrived)

    cdef int _check_thresholds(self, const double[:, ::1] weights, const double[::1] levels) except -1:
        if weights.shape[1] != self.width or weights.shape[0] != levels.shape[0]:
            raise ValueError("each level needs one weight for each column")
        return 0

    cdef int _follow_store(self) except -1 nogil:
        """Catch up with the store, whose columns move as it grows."""
        cdef Py_ssize_t j
        self.states.resize(self.facts.capacity)
        for j in range(self.width):
            self.columns[j] = self.ranked[j].values
        return 0

    cdef int _live_rows(self, vector[slot_t]& live) except -1:
        self._follow_store()
        return self.pipeline.timeline.live_rows(live)

    cdef int _arrive(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i, j
        for i in range(count if self.sample_bound else 0):
            if self._is_sampled(slots[i]):
                self.sample_added.push_back(self.store.seqs[slots[i]])
                for j in range(self.width):
                    self.sample_values.push_back(self.columns[j][slots[i]])
        return self._pick_among(slots, count, self.weights, self.levels)

    cdef int _pick_among(
        self, const slot_t* slots, Py_ssize_t count, const double[:, ::1] weights, const double[::1] levels
    ) except -1 nogil:
        """Test rows against the box and the thresholds, a block at a time so that the loops vectorise."""
        cdef double[BLOCK] scores
        cdef int64_t[BLOCK] reaches, is_outside
        cdef Py_ssize_t size, i, j
        cdef double low, high, value, level
        while count:
            size = min(count, <Py_ssize_t>BLOCK)
            for i in range(size):
                reaches[i] = is_outside[i] = 0
            for j in range(self.width):
                low, high = self.low[j], self.high[j]
                for i in range(size):
                    value = self.columns[j][slots[i]]
                    is_outside[i] |= not ((value >= low) & (value <= high))
            for j in range(levels.shape[0]):
                score_slots(&weights[j, 0], self.width, self.columns.data(), slots, size, scores)
                level = levels[j]
                for i in range(size):
                    reaches[i] |= scores[i] >= level
            for i in range(size):
                if reaches[i] | is_outside[i] | self.picks_all:
                    self._consider(slots[i], reaches[i] != 0, is_outside[i] != 0)
            slots += size
            count -= size
        return 0

    cdef int _consider(self, slot_t slot, bint reaches, bint is_outside) except -1 nogil:
        """Grow the box for one row, and pick it, as need be."""
        cdef bint is_regular = not is_outside or self._is_regular(slot), has_value = is_regular
        cdef Py_ssize_t j
        cdef double value
        for j in range(self.width if is_outside else 0):
            value = self.columns[j][slot]
            has_value |= not isnan(value)
            if is_regular:
                self.low[j], self.high[j], self.box_has_grown = min(self.low[j], value), max(self.high[j], value), True
        if self.states[slot] == UNSENT and has_value and (reaches or self.picks_all or not is_regular):
            self.picked.push_back(slot)
            self.states[slot] = PICKED if self.picks_all or not is_regular else REACHING
        return 0

    cdef inline bint _is_regular(self, slot_t slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            if not fabs(self.columns[j][slot]) <= LARGEST:
                return False
        return True

    cdef inline bint _is_sampled(self, slot_t slot) noexcept nogil:
        """Decide by a hash of `_seq`. It is mixed twice, since a node's may be any arithmetic series."""
        cdef uint64_t mixed = <uint64_t>(self.store.seqs[slot] + 1) * HASH_MULTIPLIER
        return (mixed ^ mixed >> 32) * HASH_MULTIPLIER <= self.sample_bound and self._is_regular(slot)


cdef bytes _packed(const void* words, size_t count):
    return PyBytes_FromStringAndSize(<const char*>words, sizeof(int64_t) * count)
