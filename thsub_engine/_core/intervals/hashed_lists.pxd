cimport cython
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.intervals.cells cimport Interval, Tier

cdef enum:
    OWN_HANDLE = -1  # as a tag: tag the interval with its handle


# Closed intervals, each with a tag. Any call may refit the cells, `stab_many` too, so calls must not overlap.
@cython.final
cdef class HashedLists:
    cdef vector[Tier] tiers              # each holds over twice as many intervals as all after it
    cdef vector[Interval] intervals      # by handle
    cdef int32_t first_free              # the head of the list of free handles, or -1
    cdef Py_ssize_t count
    cdef int64_t extra_searches          # of tiers after the first, since the tiers were last merged
    cdef bint falling, rising            # whether a first cell has ever overflowed, and a last one

    # Needs low <= high. Returns a handle; handles are small numbers, used again once erased.
    cdef int32_t insert(self, double low, double high, int32_t tag) except -1 nogil
    cdef int erase(self, int32_t handle) except -1 nogil


# Inserts a batch, all or none, each tagged with its own handle.
cdef int insert_many(
    HashedLists index, const double* lows, const double* highs, Py_ssize_t count, int32_t* handles
) except -1 nogil

# Appends the tag of each interval that holds each value, in no set order. NaN is in none.
# ends[i] is the size of `tags` after values[i].
cdef int stab_many(
    HashedLists index, const double* values, Py_ssize_t count, vector[int32_t]& tags, size_t* ends
) except -1 nogil

# Raises a LimitError unless so many more intervals fit.
cdef int check_room(HashedLists index, Py_ssize_t count) except -1 nogil
