# All the rows of a group, mostly in order of arrival, for counting those that a point *covers*: dominates or equals.
#
# The rows lie in blocks of 512, and the blocks in superblocks of 16. A full one of either has a bounding box, which
# on a trend decides it whole. A block also quantises each value to a byte, which decides all but the rows that are
# very near the point. Only those are read from the store.

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.byte_scale cimport ByteScale, ValueSpan
from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.slot_map cimport SlotMap


cdef struct ColumnSummary:
    ValueSpan bounds
    ByteScale scale


cdef cppclass CounterBlock:
    vector[slot_t] slots             # NO_SLOT where a row has departed
    vector[uint8_t] quantized        # by column, then row; 0 where a row has departed
    vector[ColumnSummary] summaries  # by column; empty, like `quantized`, until a count first finds the block full
    int32_t living                   # rows that have not departed


cdef cppclass Superblock:
    vector[ValueSpan] bounds  # by column
    int32_t living


# A row's *ordinal* is its index among all that have been appended since the last compaction.
cdef cppclass DominanceCounter:
    vector[CounterBlock] blocks
    vector[Superblock] superblocks  # those that a count has found full
    Py_ssize_t discarded            # blocks removed from the front, in whole superblocks
    Py_ssize_t emptied              # blocks still at the front that hold no row
    Py_ssize_t rows


# `ordinals` maps a slot to its row's ordinal, for all the counters of an operator.
cdef int add_rows(
    DominanceCounter* counter, Workspace* space, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count
) except -1 nogil
cdef int remove_rows(
    DominanceCounter* counter, SlotMap* ordinals, const slot_t* slots, Py_ssize_t count
) except -1 nogil
cdef int list_rows(DominanceCounter* counter, vector[slot_t]& slots) except -1 nogil
cdef Py_ssize_t count_covered(
    DominanceCounter* counter, Workspace* space, const double* point, bint* exact
) except -1 nogil
cdef list check_counter(DominanceCounter* counter, SlotMap* ordinals)
