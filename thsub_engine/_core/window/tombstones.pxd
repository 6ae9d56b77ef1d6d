cimport cython
from libc.stdint cimport uint8_t

from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.table.scalars cimport wide
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.window.marks cimport MarkHeap

cdef enum:
    GONE = 1  # is added to the version of a key that has no row, so that a row of the same version is stale


cdef struct KeyMarks:
    wide version    # the greatest that the key has had, or NO_MARK
    wide due        # when the feed will next look at its row's expiry, or LAST_MARK


@cython.final
cdef class Tombstones:
    cdef CodeColumn keys
    cdef Array[KeyMarks]* marks     # by key code; the feed's
    cdef Array[uint8_t] is_pinned   # by key code
    cdef MarkHeap pinned            # each pinned code once, under a version that it has had

    cdef int make_room(self, size_t count) except -1
    cdef void add(self, code_t code) noexcept
    cdef int forget(self, wide before) except -1
    cdef tuple export(self)
    cdef int restore(self, Table keys, versions) except -1
