from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport TopKEntry
from thsub_engine._core.operators.topk.query_set cimport QuerySet, qindex_t
from thsub_engine._core.types cimport Output, Step, slot_t
from thsub_engine._core.util.memory cimport release

cdef enum:
    SMALL_GROUP_ROWS = 32   # the most rows, before and after a step, that these functions take
    INLINE_ROWS = 2         # so many need no allocation


# Its rows are in the first query's order. Those that take no part in that query come last, with a NaN score.
cdef cppclass SmallGroup:
    int32_t size
    int32_t first_query_version     # unless this is the `QuerySet`'s, the order and scores are stale
    vector[TopKEntry] spilled       # holds the rows once they have been more than INLINE_ROWS
    TopKEntry inline_rows[INLINE_ROWS]


cdef int step_small_group(SmallGroup* small, const QuerySet* queries, const Step* step, Output* out) except -1 nogil
cdef int answer_small_group(SmallGroup* small, const QuerySet* queries, qindex_t q, Output* out) except -1 nogil
cdef int fill_small_group(
    SmallGroup* small, const QuerySet* queries, const slot_t* slots, Py_ssize_t count
) except -1 nogil
cdef int check_small_group(SmallGroup* small, const QuerySet* queries) except -1


cdef inline TopKEntry* rows_of(SmallGroup* small) noexcept nogil:
    return &small.inline_rows[0] if small.spilled.empty() else small.spilled.data()


cdef inline Py_ssize_t list_slots(SmallGroup* small, slot_t* slots) noexcept nogil:
    """Write the rows' slots, and count them."""
    cdef const TopKEntry* rows = rows_of(small)
    cdef Py_ssize_t i
    for i in range(small.size):
        slots[i] = rows[i].slot
    return small.size


cdef inline void clear_small_group(SmallGroup* small) noexcept nogil:
    small.size = 0
    release(small.spilled)
