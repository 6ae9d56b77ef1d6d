# One group's rows and every query's buffer over them, and the scratch that a step or a refill collects rows in.
#
# The invariant, between steps: a buffer holds exactly the rows that its query accepts and that beat its threshold,
# and has at least k of them unless it has no threshold. So its first k rows are the answer, and a row that arrives or
# departs concerns only the queries whose threshold it beats.

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.batch cimport BatchTerms
from thsub_engine._core.operators.topk.buffer cimport DepartureTest, QueryBuffer
from thsub_engine._core.operators.topk.order cimport (
    Ties, TopKEntry, heapify, insert_sorted, key_of, ranks_before, sift_down, sort_entries, suits_insertion_sort,
)
from thsub_engine._core.operators.topk.query_index cimport QueryIndex
from thsub_engine._core.operators.topk.query_set cimport QuerySet, TopKQuery, qindex_t, ties_of
from thsub_engine._core.operators.topk.row_index cimport RowIndex
from thsub_engine._core.types cimport Output, slot_t
from thsub_engine._core.util.platform cimport bit_length


cdef cppclass GroupState:
    vector[QueryBuffer] buffers  # by q
    QueryIndex* index           # NULL while the queries are few
    RowIndex rows
    int64_t now                 # its last step
    bint tracks_expiry          # rows depart only by expiring, and soon enough for `TopKEntry.expiry` to say when
    float departure_work        # `QueryIndex.work` for each dispatched departure, when last measured
    float search_work           # the mean cost of refilling one buffer from the k-d tree; 0 if never measured
    float rescan_work           # what each buffer added to the last rescan, by the rows that it was offered


# The best rows offered to one buffer in this step, to be merged in at once. Unordered until it overflows.
cdef struct PendingInserts:
    size_t start            # in `StepScratch.pool`
    Py_ssize_t size
    Py_ssize_t capacity     # of its part of the pool
    Py_ssize_t limit        # the most rows that it keeps
    qindex_t q
    bint is_sorted          # otherwise, once it has overflowed, it is a heap
    bint overflowed         # so the threshold has risen, perhaps past entries of the buffer
    bint raised             # it is listed in `StepScratch.raised`


# What the parts of a step share. An operator has one, which serves each of its groups in turn.
cdef cppclass StepScratch:
    GroupState* group
    const QuerySet* queries
    Output* out
    vector[PendingInserts] pending  # one for each buffer that the step has touched
    vector[TopKEntry] pool          # their entries
    size_t pooled                   # how much of the pool is taken
    vector[qindex_t] raised         # queries whose thresholds have risen since the index was updated
    vector[qindex_t] underfull      # queries whose buffers need a refill
    vector[qindex_t] touched        # queries whose buffers the step must visit
    vector[slot_t] departures       # the step's departures that some buffer may hold
    bint purges                     # those were not dispatched, so buffers must drop them by `departure_test`
    DepartureTest departure_test
    vector[uint8_t] marks           # owns `departure_test.marks`
    BatchTerms terms


cdef enum:
    FIRST_CAPACITY = 4      # of a `PendingInserts`, and the factor by which it grows
    SPARE_SHARE_BITS = 9    # a few queries each keep one spare row for every 2 ** 9 rows of the group


cdef inline Py_ssize_t spare_rows(const GroupState* group, const TopKQuery* query) noexcept nogil:
    """How many rows beyond k a refill or a trim leaves in the query's buffer.

    Spare rows in proportion to the group make refills rare (1.6x to 3.4x, 1 to 3 queries on drifting values). The
    share halves as the queries double. A `spare` of 1 marks an engine whose rows never depart, which needs no share.
    """
    cdef Py_ssize_t share = group.rows.count >> (SPARE_SHARE_BITS + bit_length(group.buffers.size() >> 2))
    return query.spare + (share if query.spare > 1 else 0)


cdef inline PendingInserts* pending_of(StepScratch* scratch, qindex_t q) except NULL nogil:
    """The query's pending inserts, made if need be. The step will visit every buffer that has them."""
    cdef QueryBuffer* buffer = &scratch.group.buffers[q]
    cdef const TopKQuery* query = &scratch.queries.members[q]
    cdef Py_ssize_t limit
    if not buffer.pending:
        limit = query.k + spare_rows(scratch.group, query)
        scratch.pending.push_back(PendingInserts(0, 0, 0, limit, q, False, False, False))
        buffer.pending = <int32_t>scratch.pending.size()
    return &scratch.pending[buffer.pending - 1]


cdef inline int offer(StepScratch* scratch, qindex_t q, slot_t slot, double score) except -1 nogil:
    """Add a row that beats the query's threshold to its pending inserts. That may raise the threshold."""
    cdef PendingInserts* pending = pending_of(scratch, q)
    if pending.size == pending.limit:
        return _replace_worst(scratch, pending, TopKEntry(score, slot, 0))
    if pending.size == pending.capacity:
        _grow_pending(scratch, pending)
    scratch.pool[pending.start + pending.size] = TopKEntry(score, slot, 0)
    pending.size += 1
    return 0


cdef inline int _grow_pending(StepScratch* scratch, PendingInserts* pending) except -1 nogil:
    cdef Py_ssize_t i, capacity = min(FIRST_CAPACITY * max(pending.capacity, 1), pending.limit)
    if scratch.pool.size() < scratch.pooled + capacity:
        scratch.pool.resize(scratch.pooled + scratch.pooled // 2 + capacity)
    for i in range(pending.size):
        scratch.pool[scratch.pooled + i] = scratch.pool[pending.start + i]
    pending.start, pending.capacity = scratch.pooled, capacity
    scratch.pooled += capacity
    return 0


cdef inline int _replace_worst(StepScratch* scratch, PendingInserts* pending, TopKEntry entry) except -1 nogil:
    """Drop the worst of the full pending inserts and `entry`. It becomes the threshold."""
    cdef Ties ties = ties_of(scratch.queries)
    cdef TopKEntry* entries = &scratch.pool[pending.start]
    if not pending.overflowed:
        pending.is_sorted = suits_insertion_sort(pending.size)  # sorted, not a heap (1.16x, rising scores)
        if pending.is_sorted:
            sort_entries(entries, pending.size, ties)
        else:
            heapify(entries, pending.size, ties)
    cdef TopKEntry worst = entries[pending.size - 1 if pending.is_sorted else 0]
    if ranks_before(&worst, &entry, ties):
        worst = entry
    elif pending.is_sorted:
        insert_sorted(entries, pending.size - 1, entry, ties)
    else:
        sift_down(entries, pending.size, 0, entry, ties)
    scratch.group.buffers[pending.q].threshold = key_of(&worst, ties)
    if not pending.raised:
        scratch.raised.push_back(pending.q)
    pending.overflowed = pending.raised = True
    return 0
