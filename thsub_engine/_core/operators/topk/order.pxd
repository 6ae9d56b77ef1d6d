# How rows rank: by score, highest first, and then as util/row_order.pxd says. Also searching and sorting in that order.
#
# Thresholds and bounds must keep a position among equal scores. A `tie_t` is one, in either of two forms:
#
# - With no columns to order by, it is a copy of a row's tie-break, and may outlive the row.
# - With such columns it *names a row*: twice its slot, plus 1 for the position just after it. Whatever keeps one must
#   replace it when that row departs, since the slot will be used again.
#
# Other files compare bare scores only to skip rows that are strictly better or worse.

from libc.stdint cimport int64_t, uint32_t

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.row_order cimport RowOrder, compare_ties_by_call
from thsub_engine._core.util.tuning cimport sized

ctypedef int64_t tie_t
ctypedef const RowOrder* Ties

cdef extern from "<cstdint>":
    const tie_t BEST_TIE "INT64_MIN"    # wins against any row's
    const tie_t WORST_TIE "INT64_MAX"   # loses against any row's


# A row with its score in one query.
cdef struct TopKEntry:
    double score
    slot_t slot
    uint32_t expiry  # the low 32 bits, in a buffer of a group that `tracks_expiry`


# A position in a query's order, such as a threshold. No row need be there.
cdef struct SortKey:
    double score
    tie_t tie


cdef inline bint names_rows(Ties ties) noexcept nogil:
    return not ties.terms.empty()


cdef inline tie_t tie_of(Ties ties, slot_t slot) noexcept nogil:
    return 2 * <tie_t>slot if names_rows(ties) else ties.facts.tie_break[slot]


cdef inline tie_t tie_after(slot_t slot) noexcept nogil:
    """The position that this row wins against, and no row behind it does. Only where ties name rows."""
    return 2 * <tie_t>slot + 1


cdef inline bint wins_tie(Ties ties, tie_t tie, tie_t other) noexcept nogil:
    if not names_rows(ties) or min(tie, other) == BEST_TIE or max(tie, other) == WORST_TIE:
        return tie < other
    cdef int sign = compare_ties_by_call(ties, tie >> 1, other >> 1)
    return sign < 0 if sign else tie & 1 < other & 1


cdef inline tie_t better_tie(Ties ties, tie_t tie, tie_t other) noexcept nogil:
    return tie if wins_tie(ties, tie, other) else other


cdef inline SortKey key_of(const TopKEntry* entry, Ties ties) noexcept nogil:
    return SortKey(entry.score, tie_of(ties, entry.slot))


cdef inline bint ranks_before(const TopKEntry* entry, const TopKEntry* other, Ties ties) noexcept nogil:
    """Compare two rows."""
    if entry.score == other.score:
        return wins_tie(ties, tie_of(ties, entry.slot), tie_of(ties, other.slot))
    return entry.score > other.score


cdef inline bint beats(double score, slot_t slot, SortKey threshold, Ties ties) noexcept nogil:
    """Whether a row ranks strictly before a threshold. A NaN score never does."""
    if not score >= threshold.score:
        return False
    return score > threshold.score or wins_tie(ties, tie_of(ties, slot), threshold.tie)


cdef inline bint key_beats(SortKey key, SortKey threshold, Ties ties) noexcept nogil:
    """`beats` for a bound on some rows."""
    return key.score > threshold.score or (key.score == threshold.score and wins_tie(ties, key.tie, threshold.tie))


cdef inline Py_ssize_t count_before(
    const TopKEntry* entries, Py_ssize_t count, const TopKEntry* row, Ties ties
) noexcept nogil:
    """Count the sorted entries that rank before a row, by bisection."""
    cdef const TopKEntry* first = entries
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        first += half * ranks_before(&first[half - 1], row, ties)
        count -= half
    return first - entries + (count != 0 and ranks_before(first, row, ties))


cdef inline bint suits_insertion_sort(Py_ssize_t count) noexcept nogil:
    """Whether insertion beats a heap for so many entries (1.3x, rising scores; the heap gains 1.7x at k = 2,000)."""
    return count <= sized(128, 3)


cdef inline void insert_sorted(TopKEntry* entries, Py_ssize_t count, TopKEntry entry, Ties ties) noexcept nogil:
    """Add an entry to `count` sorted ones, which have room for it."""
    while count and entries[count - 1].score < entry.score:
        entries[count] = entries[count - 1]
        count -= 1
    while count and ranks_before(&entry, &entries[count - 1], ties):
        entries[count] = entries[count - 1]
        count -= 1
    entries[count] = entry


cdef inline void sift_down(TopKEntry* heap, Py_ssize_t count, Py_ssize_t at, TopKEntry entry, Ties ties) noexcept nogil:
    """Replace the entry `at` of a heap, whose root is its worst entry."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        child += ranks_before(&heap[child], &heap[min(child + 1, count - 1)], ties)
        if ranks_before(&heap[child], &entry, ties):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = entry


cdef inline void heapify(TopKEntry* entries, Py_ssize_t count, Ties ties) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count // 2 - 1, -1, -1):
        sift_down(entries, count, at, entries[at], ties)


cdef inline void sort_entries(TopKEntry* entries, Py_ssize_t count, Ties ties) noexcept nogil:
    """Sort best first."""
    cdef Py_ssize_t i
    cdef TopKEntry entry
    if suits_insertion_sort(count):
        for i in range(1, count):
            insert_sorted(entries, i, entries[i], ties)
        return
    heapify(entries, count, ties)
    for i in range(count - 1, 0, -1):
        entry = entries[i]
        entries[i] = entries[0]
        sift_down(entries, i, 0, entry, ties)


cdef inline void prefetch_entries(const TopKEntry* entries, Py_ssize_t count) noexcept nogil:
    """Prefetch up to 64 cache lines, of four entries each. The first ten take no unpredictable branch."""
    cdef Py_ssize_t line
    for line in range(10):
        prefetch(entries + min(4 * line, count))
    for line in range(10, min(count // 4 + 1, 64)):
        prefetch(entries + 4 * line)
