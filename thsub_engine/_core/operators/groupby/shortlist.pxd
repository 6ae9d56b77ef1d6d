cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.accumulator cimport Accumulator
from thsub_engine._core.operators.groupby.records cimport GroupRecords, Members, group_t
from thsub_engine._core.operators.groupby.tie_breaker cimport TieBreaker


@cython.final
cdef class Shortlist:
    cdef Accumulator ranked
    cdef double sign                # a group's score is its estimate times this
    cdef Py_ssize_t k
    cdef list bounds                # (count, low, high): a group whose count is outside those has no score
    cdef TieBreaker tie_breaker
    cdef GroupRecords* records
    cdef uint8_t bit                # its own, in the records

    cdef double floor               # every group that scores this much is listed
    cdef double threshold           # and exactly those that score this much are chosen; never below the floor
    cdef object floor_tie, threshold_tie  # at just that score, the last `by` value that reaches it; None if all do
    cdef vector[group_t] listed
    cdef Py_ssize_t chosen          # how many: at least k, unless the threshold is minus infinity

    cdef Py_ssize_t spare           # how many groups beyond k the threshold is set for
    cdef Py_ssize_t depth           # how many the floor is set for
    cdef int64_t listed_changes     # since the threshold was set
    cdef int64_t moves              # of rows, since the depth was reviewed

    cdef vector[double] scores, sorted_scores  # scratch

    cdef int start(self, GroupRecords* records, int number) except -1
    cdef int touch_risen(self, Members arrived, Members departed) except -1
    cdef int update(self) except -1
    cdef int check(self) except -1
