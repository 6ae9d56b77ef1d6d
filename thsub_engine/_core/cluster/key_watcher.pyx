"""A node's part in finding keys that two nodes hold: how recent its rows are, and when a watched key arrives."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.derived cimport CodeColumn, Derived
from thsub_engine._core.store.dictionary cimport UNKNOWN_CODE
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NO_SLOT, Output, Step, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.slot_ranges cimport Piece, scatter
from thsub_engine._core.window.clock cimport NO_WINDOW
from thsub_engine._core.window.feed cimport Feed
from thsub_engine._core.window.keyed cimport live_slot_of
from thsub_engine._core.window.marks cimport NO_MARK
from thsub_engine._core.window.timeline cimport Timeline

cdef enum:
    KEPT_SCRATCH = 1 << 12  # slots that a buffer keeps room for between steps


@cython.final
cdef class ClusterIds(Derived):
    """Gives rows the cluster's ids as their `_seq`. Without a window, it also notes each key's last batch.

    That is by key, and not by row, since an upsert of an equal row changes nothing here, yet outdates other nodes'.
    """

    cdef Store store
    cdef Timeline timeline
    cdef Feed feed  # or None
    cdef CodeColumn keys  # None unless `batch_numbers` are kept
    cdef const int64_t[::1] ids  # of the next batch's rows
    cdef int64_t batch_number
    cdef vector[int64_t] batch_numbers  # by the key's dictionary code

    def __init__(self, Pipeline pipeline not None):
        self.store, self.timeline, self.feed = pipeline.store, pipeline.timeline, pipeline.change_feed
        self.keys = pipeline.keys if pipeline.clock.measure == NO_WINDOW else None

    def expect(self, const int64_t[::1] ids not None, int64_t batch_number):
        """Give the next batch's ids, which must rise, and its number."""
        self.ids, self.batch_number = ids, batch_number
        if ids.shape[0]:  # a delta has the columns of the rows whose `_seq` is under the count of rows pushed
            self.timeline.clock.state.pushed = max(self.timeline.clock.state.pushed, ids[ids.shape[0] - 1])
        if self.feed is not None:  # it numbers the rows again, since those that delete are not stored
            self.feed.seqs = &ids[0] if ids.shape[0] else NULL

    def locate(self, list keys not None):
        """For each key that has a row or a version here: its position, and the number of its last batch."""
        cdef list found = []
        cdef code_t code
        for position, key in enumerate(keys if self.keys is not None else ()):
            code = self.keys.find(key)
            if live_slot_of(self.timeline, code) != NO_SLOT:
                found.append((position, self.batch_numbers[code]))
            elif self.feed is not None and <size_t>code < self.feed.marks.size():
                if self.feed.marks[code].version != NO_MARK:
                    found.append((position, 0))
        return found

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        if self.keys is not None:
            self.batch_numbers.resize(self.keys.dictionary.entries.size())
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        cdef Py_ssize_t i
        scatter[int64_t](self.store.seqs.data(), piece, &self.ids[start])
        for i in range(piece.count if self.keys is not None else 0):
            self.batch_numbers[self.keys.codes[piece.slots[i]]] = self.batch_number


def held_columns(Pipeline pipeline not None):
    """Name the columns that the held rows have."""
    return tuple(pipeline.store.schema() or pipeline.store.columns.by_name) if pipeline.timeline.held else ()


@cython.final
cdef class KeyWatcher(Operator):
    """An operator that notes the rows that enter the window under a watched key, or with `every_key` under any."""

    cdef Store store
    cdef Timeline timeline
    cdef CodeColumn keys
    cdef ClusterIds cluster_ids
    cdef bint every_key
    cdef vector[uint8_t] watched  # by the key's dictionary code, which is pinned meanwhile
    cdef vector[slot_t] arrivals

    def __init__(self, Pipeline pipeline not None, ClusterIds cluster_ids not None, bint every_key):
        if pipeline.keys is None:
            raise ValueError("watching keys needs a key")
        Operator.__init__(self, Inputs(pipeline.store, [], [], None, pipeline.keys))
        self.store, self.timeline, self.keys = pipeline.store, pipeline.timeline, pipeline.keys
        self.cluster_ids, self.every_key = cluster_ids, every_key
        if every_key:
            self.timeline.live_rows(self.arrivals)

    @property
    def has_news(self):
        return not self.arrivals.empty()

    def look_up(self, list keys not None):
        """For each key that is in the window: its position, and a pair that is greater the more recent its row is.

        The others are watched from now on.
        """
        cdef list held = []
        cdef code_t code
        cdef slot_t slot
        for position, key in enumerate(keys):
            code, slot = self.keys.find(key), NO_SLOT
            if code != UNKNOWN_CODE and <size_t>code < self.timeline.by_key.size():
                slot = self.timeline.by_key[code].live
            if slot != NO_SLOT:
                held.append((position, self._recency(code, slot)))
                self._unwatch(code)
            elif not self.every_key and (code == UNKNOWN_CODE or not self._is_watched(code)):
                code = self.keys.pin(key)
                self.watched.resize(max(self.watched.size(), <size_t>code + 1))
                self.watched[code] = True
        return held

    def take_arrivals(self):
        """The rows that have come since the last call, which must be made after each step."""
        rows = self.store.table_of(self.arrivals)
        clear_and_cap(self.arrivals, KEPT_SCRATCH)
        return rows

    def close(self):
        cdef size_t code
        for code in range(self.watched.size()):
            self._unwatch(code)

    cdef int run(self, const Step* step, Output* out) except -1 nogil:
        cdef const code_t* codes = self.keys.view.codes
        cdef Py_ssize_t i
        for i in range(step.arrived):
            if self.every_key or self._is_watched(codes[step.arrivals[i]]):
                self.arrivals.push_back(step.arrivals[i])
        return 0

    cdef object _recency(self, code_t code, slot_t slot):
        if self.facts.windowed:
            return self.timeline.times[slot], self.store.seqs[slot]
        return self.cluster_ids.batch_numbers[code], 0

    cdef inline bint _is_watched(self, size_t code) noexcept nogil:
        return code < self.watched.size() and self.watched[code]

    cdef int _unwatch(self, code_t code) except -1:
        if self._is_watched(code):
            self.watched[code] = False
            self.keys.unpin(code)
        return 0
