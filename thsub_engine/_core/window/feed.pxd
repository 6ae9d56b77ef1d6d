cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.table.scalars cimport Family, wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.window.marks cimport MarkHeap
from thsub_engine._core.window.timeline cimport Timeline
from thsub_engine._core.window.tombstones cimport KeyMarks, Tombstones

# What a row of the batch does to its key: one of the first three, with or without the last.
cdef enum:
    PUTS = 0
    EXPIRES = 1     # it has expired on arrival
    DELETES = 2
    IS_STALE = 4    # set by `find_stale`


# What the values of the two columns are: INTEGER for all numbers, and MISSING before the first.
cdef struct MarkFamilies:
    Family version, expiry


@cython.final
cdef class Feed:
    cdef readonly str version, deleted, expires  # the columns' names; each may be None
    cdef tuple dotted               # those of `deleted` and `expires` that could be paths
    cdef Timeline timeline
    cdef list key_columns           # every derived column of the key, each after those that it is made from
    cdef MarkFamilies families
    cdef wide now                   # the greatest time given to `advance`, or NO_MARK
    cdef readonly int64_t stale     # rows so far
    cdef Array[KeyMarks] marks      # by key code; without a key, by slot
    cdef MarkHeap schedule          # the same numbers under their `due`, and entries that are out of date
    cdef Tombstones tombstones      # or None, without versions

    # Of the batch being pushed, by its row.
    cdef MarkFamilies planned       # `families`, with the batch in
    cdef bint adds                  # the call has `add`
    cdef vector[uint8_t] actions
    cdef vector[wide] versions, expiries
    cdef vector[code_t] codes       # of the keys
    cdef vector[slot_t] stored_rows  # the rows that do not delete; filled only if some row does
    cdef const int64_t* seqs        # the `_seq` of each row, if a cluster has given them; or NULL
    cdef size_t deletions           # how many rows delete
    cdef size_t admitted            # how many rows have been applied

    cdef Table read(self, Table batch, tuple add)
    cdef int place_keys(self) except -1
    cdef int find_stale(self, vector[code_t]& deleted) except -1
    cdef bint read_summed_expiries(self, Table merged) except -1
    cdef Py_ssize_t held_after(self, vector[code_t]& deleted) except -1
    cdef int begin(self, vector[code_t]& deleted) except -1
    cdef int admit(self, const slot_t* slots, Py_ssize_t count) except -1
    cdef void unstage(self) noexcept
    cdef int expire(self) except -1
    cdef int restore_rows(self, Table rows, const slot_t* slots) except -1


cdef inline Py_ssize_t batch_row(Feed feed, Py_ssize_t stored_row) noexcept:
    """Return the position in the pushed batch of a row of the batch that `read` returned."""
    return feed.stored_rows[stored_row] if feed.deletions else stored_row
