from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport tie_t
from thsub_engine._core.operators.topk.query_set cimport QuerySet
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.tuning cimport sized

# Twice a row's slot, plus BUFFERED if the row may have entered some buffer. The departure of any other row is not
# dispatched (1.2x, 1,000 queries with a slide of 1).
ctypedef uint32_t row_ref_t

cdef enum:
    BUFFERED = 1


cdef struct BoxSide:
    double low
    double high


# A node of the k-d tree. In memory it is followed by its box, a BoxSide for each column, and a leaf by its refs.
cdef struct RowNode:
    RowNode* children[2]    # NULL in a leaf
    double split            # rows before (split, split_tie), by value in `column` and then tie-break, go first
    int64_t split_tie
    int32_t column
    int32_t count           # rows at or under the node
    int32_t room            # refs that a leaf has memory for
    bint loose              # a leaf that has lost rows since its box was measured
    RowNode* parent
    tie_t best_tie          # no row here wins a tie against this


cdef struct RowTree:
    RowNode* root           # NULL if it has no rows
    RowNode* unfinished     # a subtree being built, so that a failed allocation leaks nothing


# A compaction of the queue that is under way. It reads its tombstones, then its refs, and then moves those refs.
cdef cppclass Compaction:
    vector[uint64_t] live       # a bit for each slot
    Py_ssize_t tombstones       # how many there were when it began; later ones are left to the next
    Py_ssize_t refs             # likewise, from `head` on
    Py_ssize_t done             # of its `tombstones + 2 * refs` turns
    Py_ssize_t first_kept       # among those refs


cdef cppclass RowIndex:
    Array[row_ref_t] queue      # from `head` on: the rows not in the tree, in order of arrival
    Py_ssize_t head
    Py_ssize_t count            # rows in the queue and the tree
    Array[slot_t] tombstones    # rows that have departed, but whose refs are still in the queue
    unique_ptr[Compaction] compaction
    RowTree tree
    float scans                 # about how many refills there were while the present rows arrived
    Py_ssize_t arrivals         # since the last of those
    Py_ssize_t scanned          # refs that searches have read from the queue since it was last emptied


cdef int resize_queue(RowIndex* rows, Py_ssize_t count) except -1 nogil
cdef int remove_each(
    RowIndex* rows, const QuerySet* queries, const slot_t* slots, Py_ssize_t count, vector[slot_t]& buffered
) except -1 nogil
cdef int compact_queue(RowIndex* rows) except -1 nogil
cdef int prepare_search(RowIndex* rows, const QuerySet* queries) except -1 nogil
cdef int list_rows(RowIndex* rows, const QuerySet* queries, vector[row_ref_t]& refs) except -1 nogil
cdef int sample_rows(RowIndex* rows, const QuerySet* queries, Py_ssize_t count, vector[slot_t]& slots) except -1 nogil
cdef void tighten(RowNode* leaf, const QuerySet* queries) noexcept nogil
cdef void free_tree(RowTree* tree) noexcept nogil
cdef int check_tree(const RowTree* tree, const QuerySet* queries) except -1


cdef inline row_ref_t ref_to(slot_t slot) noexcept nogil:
    return <row_ref_t>slot << 1


cdef inline slot_t slot_of(row_ref_t ref) noexcept nogil:
    return ref >> 1


cdef inline BoxSide* box_of(const RowNode* node) noexcept nogil:
    return <BoxSide*>(node + 1)


cdef inline row_ref_t* refs_of(const RowNode* leaf, const QuerySet* queries) noexcept nogil:
    return <row_ref_t*>(box_of(leaf) + queries.values.size())


cdef inline bint is_leaf(const RowNode* node) noexcept nogil:
    return node.children[0] == NULL


cdef inline Py_ssize_t queued(const RowIndex* rows) noexcept nogil:
    return rows.queue.size() - rows.head


cdef inline void record_scans(RowIndex* rows, float scans) noexcept nogil:
    """Count more scans of the rows, and let earlier ones fade as the rows are replaced."""
    rows.scans = rows.scans * rows.count / (rows.count + rows.arrivals + 1) + scans
    rows.arrivals = 0


cdef inline bint scans_often(const RowIndex* rows) noexcept nogil:
    """Whether scans cost more than the tree would. A row's stay in the tree costs about 48 scans of it."""
    return rows.scans > sized(48, 2)


cdef inline row_ref_t* add_rows(RowIndex* rows, const slot_t* slots, Py_ssize_t count) except NULL nogil:
    """Queue at least one row. Returns their refs, for the caller to mark as BUFFERED."""
    cdef Py_ssize_t i
    if rows.queue.size() + count > rows.queue.capacity():
        resize_queue(rows, count)
    if count == 1:  # unlike `resize`, this is inlined
        rows.queue.push_back(0)
    else:
        rows.queue.resize(rows.queue.size() + count)
    cdef row_ref_t* refs = rows.queue.data() + rows.queue.size() - count
    for i in range(count):
        refs[i] = ref_to(slots[i])
    rows.count += count
    rows.arrivals += count
    return refs


cdef inline int shrink_queue(RowIndex* rows) except -1 nogil:
    """Give back the memory of a queue that is under a quarter full, unless it is small."""
    return resize_queue(rows, 0) if <Py_ssize_t>rows.queue.capacity() > 4 * queued(rows) + 256 else 0


cdef inline int remove_rows(
    RowIndex* rows, const QuerySet* queries, const slot_t* slots, Py_ssize_t count, vector[slot_t]& buffered
) except -1 nogil:
    """Remove rows, and list those that some buffer may hold. The queue's first rows go at once (1.16x, one query)."""
    cdef const row_ref_t* refs = rows.queue.data() + rows.head
    cdef row_ref_t differences = 0
    cdef Py_ssize_t i, listed = 0
    buffered.clear()
    if count > queued(rows) or not rows.tombstones.empty():
        return remove_each(rows, queries, slots, count, buffered)
    for i in range(count):
        differences |= refs[i] ^ ref_to(slots[i])
    if differences > BUFFERED:
        return remove_each(rows, queries, slots, count, buffered)
    rows.head += count
    rows.count -= count
    if differences:
        buffered.resize(count)
        for i in range(count):
            buffered[listed] = slots[i]
            listed += refs[i] & BUFFERED
        buffered.resize(listed)
    return 0
