from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.query_index cimport QueryIndex
from thsub_engine._core.operators.topk.query_set cimport QuerySet
from thsub_engine._core.operators.topk.row_index cimport row_ref_t, slot_of
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BATCH_ROWS = 256  # so that a row's position fits in a byte


cdef struct RowBatch:
    Py_ssize_t count
    bint newest_first               # for arrivals, whose last raise the thresholds soonest (1.7x, rising scores)
    slot_t slots[BATCH_ROWS]
    row_ref_t* refs[BATCH_ROWS]     # where to mark a row as BUFFERED; not set for departures


# The numbers that a node's features are multiplied by: by term, then by row. Each array is filled on first use.
cdef cppclass TermMatrix:
    Py_ssize_t count                # terms
    vector[float] floats
    vector[uint32_t] quantized      # INTS_PER_WORD terms to a word


# A batch's rows, scaled. It is scratch for `find_pairs`.
cdef cppclass BatchTerms:
    Py_ssize_t rows
    vector[float] margins           # by row
    TermMatrix for_leaves           # y, to multiply u
    TermMatrix for_inner            # max(y, 0) and max(-y, 0), to multiply u and -u
    float scale                     # takes y to small integers; 0 if some row is extreme
    float norm                      # the greatest of any row


# A row that may beat a query's threshold.
cdef struct CandidatePair:
    int32_t point                   # in the index
    int32_t row                     # in the batch


# Takes some pairs, and may raise thresholds. Returns how many were false positives, if it counts them.
ctypedef int (*pair_handler_t)(void* context, const CandidatePair* pairs, Py_ssize_t count) except -1 nogil

cdef Py_ssize_t find_pairs(
    QueryIndex* index, const QuerySet* queries, const RowBatch* batch, BatchTerms* terms, pair_handler_t handler,
    void* context,
) except -1 nogil


cdef inline Py_ssize_t full_batch() noexcept nogil:
    return sized(BATCH_ROWS, 5)


cdef inline void add_block(RowBatch* batch, row_ref_t* refs, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, start = batch.count
    for i in range(count):
        batch.slots[start + i] = slot_of(refs[i])
    for i in range(count):
        batch.refs[start + i] = refs + i
    batch.count += count
