"""Which node each pushed row goes to. Keys are a table of one column, and compare as they do in an engine."""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.store.dictionary cimport HASHED, UNKNOWN_CODE, Dictionary
from thsub_engine._core.table.column cimport Cells, new_cells
from thsub_engine._core.store.derived cimport ValueColumn
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport code_t

import numpy as np

cdef enum:
    NOWHERE = -1

# Not the codebook's multiplier, or each node's keys would crowd into one stretch of its hash table.
cdef uint64_t MIXER = 0xD6E8FEB86659FD93ULL


cdef struct Listing:
    int64_t node    # NOWHERE unless the key is listed, and then the directory holds a reference to its code
    int64_t expiry  # the step by which its rows have left the window


@cython.final
cdef class Directory:
    """A hash places only new keys, so nodes may join and leave, and rows may be pushed to chosen nodes, in any mix."""

    cdef ValueColumn column
    cdef Dictionary dictionary
    cdef vector[Listing] listings  # by code
    cdef int64_t closed
    cdef Py_ssize_t sweep_at

    def __cinit__(self):
        self.column = ValueColumn("key")
        self.dictionary, self.closed, self.sweep_at = self.column.dictionary, INT64_MIN, 1024

    def __len__(self):
        return len(self.dictionary)

    def home(self, key):
        """The node of one key, or None."""
        cdef code_t code = self.column.find(key)
        return self.listings[code].node if code != UNKNOWN_CODE and self._is_current(code) else None

    def place(self, Table keys not None, const int64_t[::1] nodes not None, bint sticky):
        """A node for each key, and the positions of the keys that would move. Nothing is changed.

        A key goes to one of `nodes` by its hash, unless it is listed and `sticky`.
        """
        cdef Py_ssize_t i
        cdef code_t code
        cdef list moving = []
        result = np.empty(keys.size, np.int64)
        cdef int64_t[::1] homes = result
        if not nodes.shape[0]:
            raise ValueError("keys need a node to go to")
        try:
            self._stage(keys)
            for i in range(keys.size):
                code = self.column.staged[i]
                if sticky and self._is_current(code):
                    homes[i] = self.listings[code].node
                    continue
                homes[i] = nodes[self._hash(code) * nodes.shape[0] >> 32] if nodes.shape[0] > 1 else nodes[0]
                if self._is_current(code) and homes[i] != self.listings[code].node:
                    moving.append(i)
        finally:
            self.column.unstage(0)
        return result, moving

    def record(self, Table keys not None, const int64_t[::1] homes not None, const int64_t[::1] expiries):
        """List keys at nodes: for good, if there are no `expiries`."""
        cdef Py_ssize_t i
        cdef Listing* listing
        if homes.shape[0] != keys.size or (expiries is not None and expiries.shape[0] != keys.size):
            raise ValueError("each key needs a node and an expiry")
        try:
            self._stage(keys)
            for i in range(keys.size):
                listing = &self.listings[self.column.staged[i]]
                if listing.node == NOWHERE:
                    self.dictionary.entries[self.column.staged[i]].references += 1
                    listing.expiry = INT64_MIN
                listing.node = homes[i]
                listing.expiry = INT64_MAX if expiries is None else max(listing.expiry, expiries[i])
        finally:
            self.column.unstage(0)

    def forget(self, list keys not None, int64_t node):
        """Drop those of these keys that are at this node."""
        cdef code_t code
        for key in keys:
            code = self.column.find(key)
            if code != UNKNOWN_CODE and <size_t>code < self.listings.size() and self.listings[code].node == node:
                self._drop(code)

    def leave(self, int64_t node):
        cdef size_t code
        for code in range(self.listings.size()):
            if self.listings[code].node == node:
                self._drop(code)

    def expire(self, int64_t closed):
        """Say which window has closed. Expired keys are dropped each time that the directory has doubled."""
        cdef size_t code
        self.closed = closed
        if len(self.dictionary) >= self.sweep_at:
            for code in range(self.listings.size()):
                if self.listings[code].node != NOWHERE and not self._is_current(code):
                    self._drop(code)
            self.sweep_at = max(2 * len(self.dictionary), <Py_ssize_t>self.listings.size() // 2) + 1024

    cdef int _stage(self, Table keys) except -1:
        keys = keys.rebased()
        (cells,) = keys.cells.values()
        self.column.stage(<Cells>cells, keys, None)
        self.listings.resize(self.dictionary.entries.size(), Listing(NOWHERE, 0))
        return 0

    cdef inline bint _is_current(self, size_t code) noexcept:
        cdef bint is_listed = code < self.listings.size() and self.listings[code].node != NOWHERE
        return is_listed and self.listings[code].expiry > self.closed

    cdef int _drop(self, code_t code) except -1:
        self.listings[code].node = NOWHERE
        return self.dictionary.release(code)

    cdef int64_t _hash(self, code_t code) except -1:
        """32 bits, the same in every process, which Python's own hash of text is not."""
        cdef uint64_t mixed = self.dictionary.entries[code].word
        cdef Py_UCS4 character
        if self.dictionary.entries[code].form == HASHED:
            key, mixed = self.dictionary.objects[code], 0
            for character in <str>key if type(key) is str else _spelled(key):
                mixed = (mixed ^ <uint64_t>character) * MIXER
        mixed *= MIXER
        return (mixed ^ mixed >> 32) * MIXER >> 32


def deal(Table rows not None, const int64_t[::1] homes not None, int64_t first_id):
    """For each node, its rows, and their ids as counted from `first_id`."""
    cdef unordered_map[int64_t, vector[int32_t]] positions
    cdef vector[int32_t]* theirs = NULL
    cdef Py_ssize_t i
    cdef dict shares = {}
    if homes.shape[0] != rows.size:
        raise ValueError("each row needs a node")
    rows = rows.rebased()
    for i in range(rows.size):
        if i == 0 or homes[i] != homes[i - 1]:
            if not positions.count(homes[i]):
                positions.insert(pair[int64_t, vector[int32_t]](homes[i], vector[int32_t]()))
                shares[homes[i]] = None
            theirs = &positions.at(homes[i])
        theirs.push_back(i)
    for node in shares:
        shares[node] = _share(rows, positions.at(node), first_id)
    return shares


cdef tuple _share(Table rows, vector[int32_t]& positions, int64_t first_id):
    cdef Py_ssize_t i, count = positions.size()
    cdef dict cells = {}
    cdef Cells column
    result = np.empty(count, np.int64)
    cdef int64_t[::1] ids = result
    for i in range(count):
        ids[i] = first_id + positions[i]
    if count == rows.size:
        return rows, result
    for name, source in rows.cells.items():
        cells[name] = column = new_cells()
        column.gather(source, positions.data(), count)
    return new_table(cells, 0, count), result


cdef str _spelled(key):
    """The codebook stands for a time by a tuple that starts with a bare object, whose address is no part of it."""
    return repr(key[1:] if type(key) is tuple and key and type(key[0]) is object else key)
