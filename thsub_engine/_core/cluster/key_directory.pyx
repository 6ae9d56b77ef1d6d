"""Chooses and remembers the node of each pushed key, and numbers groups. Both compare by the engine's `Dictionary`."""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn, PairColumn, ValueColumn
from thsub_engine._core.store.dictionary cimport HASHED, UNKNOWN_CODE, WHOLE, Dictionary
from thsub_engine._core.table.sparse cimport rows_at
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport MISSING_CODE, code_t

import numpy as np

cdef enum:
    NO_NODE = -1
    LEAST_GROWTH = 1024  # keys by which the directory grows, at least, between two purges of expired ones

# Not the dictionary's multiplier, or each node's keys would crowd into one stretch of its hash table.
cdef uint64_t HASH_MULTIPLIER = 0xD6E8FEB86659FD93ULL


cdef struct KeyListing:
    int64_t node    # NO_NODE unless the key is listed, and then the directory has pinned its code
    int64_t expiry  # the step by which its rows have left the window


cdef class KeyCoder:
    """Gives dictionary codes to the keys of tables' rows."""

    cdef list parts                     # a `ValueColumn` for each column of the key
    cdef list columns                   # those, and the `PairColumn`s that join them, in the order of staging
    cdef CodeColumn keys                # the last of `columns`, which has a code for each whole key

    def __cinit__(self, tuple key not None):
        self.parts = [ValueColumn(name) for name in key]
        self.columns = list(self.parts)
        for part in self.parts:
            if self.keys is None:
                self.keys = part
            else:
                self.keys = PairColumn(self.keys, part)
                self.columns.append(self.keys)
        if self.keys is None:
            raise ValueError("a key needs a column")

    cdef int _stage(self, Table rows) except -1:
        cdef CodeColumn column
        rows = rows.rebased()
        for column in self.columns:
            column.stage(rows.column(column.name), rows, None)
        return 0

    cdef int _unstage(self) except -1:
        cdef CodeColumn column
        for column in self.columns:
            column.unstage(0)
        return 0

    cdef inline int _pin(self, Py_ssize_t row) except -1:
        """Keep a staged row's code, until `keys.unpin`."""
        cdef CodeColumn column
        for column in self.columns:
            column.dictionary.entries[column.staged[row]].references += column.staged[row] != MISSING_CODE
        return 0


@cython.final
cdef class GroupNumbers(KeyCoder):
    """Numbers the groups in a node's answer, so that the coordinator has a key for each. A key cannot be missing."""

    cdef vector[uint8_t] is_written  # by code; all false between calls

    def follow(self, Table removed not None, Table added not None):
        """Take a delta. Return the numbers of the groups that it ends, and those of `added`, packed as int32."""
        cdef vector[code_t] written, old, gone
        cdef code_t code
        self._codes(added, written, True)
        self._codes(removed, old, False)
        self.is_written.resize(self.keys.dictionary.entries.size())
        for code in written:
            self.is_written[code] = True
        for code in old:
            if not self.is_written[code]:
                gone.push_back(code)
            self.keys.unpin(code)
        for code in written:
            self.is_written[code] = False
        return _packed(gone), _packed(written)

    cdef int _codes(self, Table rows, vector[code_t]& codes, bint pins) except -1:
        cdef Py_ssize_t i
        codes.resize(rows.size)
        try:
            self._stage(rows)
            for i in range(rows.size):
                codes[i] = self.keys.staged[i]
                if pins:
                    self._pin(i)
        finally:
            self._unstage()
        return 0


cdef bytes _packed(vector[code_t]& codes):
    return (<char*>codes.data())[:codes.size() * sizeof(code_t)] if codes.size() else b""


@cython.final
cdef class KeyDirectory(KeyCoder):
    """A map from keys to nodes. A hash places only new keys, so nodes may join and leave, and be named in pushes."""

    cdef vector[KeyListing] listings    # by code
    cdef int64_t closed                 # the step of the last closed window
    cdef Py_ssize_t purge_at            # so many keys

    def __cinit__(self, tuple key not None):
        self.closed, self.purge_at = INT64_MIN, LEAST_GROWTH

    def __len__(self):
        return len(self.keys.dictionary)

    def node_of(self, key):
        """The node of one key, or None."""
        cdef code_t code = self.keys.find(key)
        return self.listings[code].node if code != UNKNOWN_CODE and self._is_current(code) else None

    def place(self, Table rows not None, const int64_t[::1] nodes not None, bint may_move):
        """Return a node for each row, and the positions of the rows whose keys would move. Nothing is changed.

        A listed key stays where it is, unless it `may_move`. The others go to one of `nodes`, by their hash.
        """
        cdef Py_ssize_t i
        cdef code_t code
        cdef list moving = []
        result = np.empty(rows.size, np.int64)
        cdef int64_t[::1] targets = result
        if not nodes.shape[0]:
            raise ValueError("keys need a node to go to")
        try:
            self._stage(rows)
            for i in range(rows.size):
                code = self.keys.staged[i]
                if not may_move and self._is_current(code):
                    targets[i] = self.listings[code].node
                    continue
                targets[i] = nodes[self._hash(i) * nodes.shape[0] >> 32] if nodes.shape[0] > 1 else nodes[0]
                if self._is_current(code) and targets[i] != self.listings[code].node:
                    moving.append(i)
        finally:
            self._unstage()
        return result, moving

    def record(self, Table rows not None, const int64_t[::1] targets not None, const int64_t[::1] expiries):
        """List each row's key at its target node: for good, if there are no `expiries`."""
        cdef Py_ssize_t i
        cdef KeyListing* listing
        if targets.shape[0] != rows.size or (expiries is not None and expiries.shape[0] != rows.size):
            raise ValueError("each row needs a node and an expiry")
        try:
            self._stage(rows)
            for i in range(rows.size):
                listing = &self.listings[self.keys.staged[i]]
                if listing.node == NO_NODE:
                    self._pin(i)
                    listing.expiry = INT64_MIN
                listing.node = targets[i]
                listing.expiry = INT64_MAX if expiries is None else max(listing.expiry, expiries[i])
        finally:
            self._unstage()

    def forget(self, list keys not None, int64_t node):
        """Drop those of these keys that are at this node."""
        cdef code_t code
        for key in keys:
            code = self.keys.find(key)
            if code != UNKNOWN_CODE and <size_t>code < self.listings.size() and self.listings[code].node == node:
                self._drop(code)

    def leave(self, int64_t node):
        """Drop all the keys that are at a node."""
        cdef size_t code
        for code in range(self.listings.size()):
            if self.listings[code].node == node:
                self._drop(code)

    def expire(self, int64_t closed):
        """Note which window has closed. Expired keys are purged each time that the directory has doubled."""
        cdef size_t code
        self.closed = closed
        if len(self) >= self.purge_at:
            for code in range(self.listings.size()):
                if self.listings[code].node != NO_NODE and not self._is_current(code):
                    self._drop(code)
            self.purge_at = max(2 * len(self), <Py_ssize_t>self.listings.size() // 2) + LEAST_GROWTH

    cdef int _stage(self, Table rows) except -1:
        KeyCoder._stage(self, rows)
        self.listings.resize(self.keys.dictionary.entries.size(), KeyListing(NO_NODE, 0))
        return 0

    cdef inline bint _is_current(self, size_t code) noexcept:
        cdef bint is_listed = code < self.listings.size() and self.listings[code].node != NO_NODE
        return is_listed and self.listings[code].expiry > self.closed

    cdef int _drop(self, code_t code) except -1:
        self.listings[code].node = NO_NODE
        return self.keys.unpin(code)

    cdef int64_t _hash(self, Py_ssize_t row) except -1:
        """Hash a staged row's key to 32 bits that are the same in every process, as Python's hash of text is not."""
        cdef uint64_t mixed = 0
        cdef Py_UCS4 character
        cdef CodeColumn part
        cdef code_t code
        for part in self.parts:
            code = part.staged[row]
            if part.dictionary.entries[code].form == HASHED:
                for character in _stable_text(part.dictionary.objects[code]):
                    mixed = (mixed ^ <uint64_t>character) * HASH_MULTIPLIER
            else:
                mixed ^= <uint64_t>part.dictionary.entries[code].word
            mixed *= HASH_MULTIPLIER
        return (mixed ^ mixed >> 32) * HASH_MULTIPLIER >> 32


cdef str _stable_text(value):
    """Spell a dictionary's object. A time is a tuple that starts with a bare object, whose address is left out."""
    if type(value) is str:
        return value
    return repr(value[1:] if type(value) is tuple and value and type(value[0]) is object else value)


def comparable_values(Table rows not None, str name not None):
    """A hashable for each value of a column. Two are equal if an engine would put their rows in one group.

    They hold within this process only.
    """
    cdef ValueColumn column = ValueColumn(name)
    cdef Dictionary dictionary = column.dictionary
    cdef code_t code
    rows = rows.rebased()
    column.stage(rows.column(name), rows, None)
    cdef list by_code = [None] * <Py_ssize_t>dictionary.entries.size()
    for code in range(MISSING_CODE + 1, len(by_code)):
        if dictionary.entries[code].form == HASHED:
            by_code[code] = dictionary.objects[code]
        elif dictionary.entries[code].form == WHOLE:
            by_code[code] = dictionary.entries[code].word
        else:
            by_code[code] = float, dictionary.entries[code].word
    return [by_code[code] for code in column.staged]


def split_by_node(Table rows not None, const int64_t[::1] targets not None, int64_t first_id):
    """Divide rows among their target nodes: for each node, its rows and their ids, counted from `first_id`.

    Doing this with NumPy makes a push of 100 rows 1.26 times as slow.
    """
    cdef unordered_map[int64_t, vector[int32_t]] positions
    cdef vector[int32_t]* of_node = NULL
    cdef Py_ssize_t i
    cdef dict shares = {}
    if targets.shape[0] != rows.size:
        raise ValueError("each row needs a node")
    rows = rows.rebased()
    for i in range(rows.size):
        if i == 0 or targets[i] != targets[i - 1]:
            if not positions.count(targets[i]):
                positions.insert(pair[int64_t, vector[int32_t]](targets[i], vector[int32_t]()))
                shares[targets[i]] = None
            of_node = &positions.at(targets[i])
        of_node.push_back(i)
    for node in shares:
        shares[node] = _share(rows, positions.at(node), first_id)
    return shares


cdef tuple _share(Table rows, vector[int32_t]& positions, int64_t first_id):
    cdef Py_ssize_t i, count = positions.size()
    cdef dict cells = {}
    result = np.empty(count, np.int64)
    cdef int64_t[::1] ids = result
    for i in range(count):
        ids[i] = first_id + positions[i]
    if count == rows.size:
        return rows, result
    for name, source in rows.cells.items():
        cells[name] = rows_at(source, positions.data(), count)
    return new_table(cells, 0, count), result
