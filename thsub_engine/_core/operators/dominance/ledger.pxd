# All the rows of a group, in order of arrival, for counting those that a point is no worse than.
#
# A full block has a bounding box, and so has a full chapter of blocks, which settle them whole on a trend. A block also
# has a byte for each value, which settles all but the rows that are very near the point. Only those are read from the
# store.

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.util.slot_map cimport SlotMap
from thsub_engine._core.operators.dominance.codes cimport Ruler, Span
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport slot_t


# One column of one block.
cdef struct Gauge:
    Span span
    Ruler ruler


cdef cppclass Block:
    vector[slot_t] slots   # NO_SLOT where a row has departed
    vector[uint8_t] codes  # by column; 0 where a row has departed
    vector[Gauge] gauges   # empty, like the codes, until a count first meets the block full
    int32_t living


cdef cppclass Chapter:
    vector[Span] spans  # by column
    int32_t living


cdef cppclass Ledger:
    vector[Block] blocks
    vector[Chapter] chapters  # those that a count has met full
    Py_ssize_t discarded      # blocks taken from the front, in whole chapters; line numbers count their rows too
    Py_ssize_t emptied        # blocks at the front that hold nothing
    Py_ssize_t rows


# `lines` has each row's line number, for all the ledgers of an operator.
cdef int enter_rows(Ledger* ledger, SlotMap* lines, const slot_t* slots, Py_ssize_t count) except -1 nogil
cdef int strike_rows(Ledger* ledger, SlotMap* lines, const slot_t* slots, Py_ssize_t count) except -1 nogil
# How many rows the point dominates or equals. Unless `exact` is set, the count may stay a little too high to save
# time; on return it says whether the count is exact.
cdef Py_ssize_t count_covered(Ledger* ledger, Workspace* space, const double* point, bint* exact) except -1 nogil
# Returns the slots.
cdef list check_ledger(Ledger* ledger, SlotMap* lines)
