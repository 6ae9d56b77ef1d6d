# Rows with their scores, and their order: best first, and by place in a tie.

from libc.stdint cimport int64_t, uint32_t

from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t


cdef struct Entry:
    double score
    slot_t slot
    uint32_t stamp  # the low half of the row's expiry, on a board that is dated


cdef inline void prefetch_entries(const Entry* entries, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(min(count // 4 + 1, 64) if count else 0):
        prefetch(entries + 4 * line)


cdef inline bint is_ahead(const Entry* entry, const Entry* other, const int64_t* places) noexcept nogil:
    if entry.score == other.score:
        return places[entry.slot] < places[other.slot]
    return entry.score > other.score


cdef inline Py_ssize_t count_ahead(
    const Entry* entries, Py_ssize_t count, const Entry* row, const int64_t* places
) noexcept nogil:
    """How many of the sorted entries outrank the row."""
    cdef Py_ssize_t higher = count_higher(entries, count, row.score)
    if higher == count or entries[higher].score != row.score or entries[higher].slot == row.slot:
        return higher
    return higher + bisect(entries + higher, count - higher, row, places)


cdef inline Py_ssize_t count_higher(const Entry* entries, Py_ssize_t count, double score) noexcept nogil:
    """An eight-way search. Its probes do not wait for each other, as a bisection's do."""
    cdef Py_ssize_t i, stride, passed, higher = 0, left = count
    while left > 0:
        stride = left // 8 + 1
        passed = 0
        for i in range(1, 8):
            passed += (i * stride <= left) & (entries[higher + min(i * stride, left) - 1].score > score)
        higher += passed * stride
        left = min(left - passed * stride, stride - 1)
    return higher


cdef inline Py_ssize_t bisect(
    const Entry* entries, Py_ssize_t count, const Entry* row, const int64_t* places
) noexcept nogil:
    cdef const Entry* first = entries
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        first += half * is_ahead(&first[half - 1], row, places)
        count -= half
    return first - entries + is_ahead(first, row, places)


cdef inline bint are_few(Py_ssize_t count) noexcept nogil:
    """So few are quicker to keep in order than in a heap."""
    return count <= 3 or count <= sized(128, 3)


cdef inline void insert_sorted(Entry* entries, Py_ssize_t count, Entry entry, const int64_t* places) noexcept nogil:
    """There is room for one more."""
    while count and entries[count - 1].score < entry.score:
        entries[count] = entries[count - 1]
        count -= 1
    while count and is_ahead(&entry, &entries[count - 1], places):
        entries[count] = entries[count - 1]
        count -= 1
    entries[count] = entry


cdef inline void sift(Entry* heap, Py_ssize_t count, Py_ssize_t at, Entry entry, const int64_t* places) noexcept nogil:
    """Put an entry in a heap, in place of the one `at`. A heap has its worst entry first."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        child += is_ahead(&heap[child], &heap[min(child + 1, count - 1)], places)
        if is_ahead(&heap[child], &entry, places):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = entry


cdef inline void make_heap(Entry* entries, Py_ssize_t count, const int64_t* places) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count // 2 - 1, -1, -1):
        sift(entries, count, at, entries[at], places)


cdef inline void sort_entries(Entry* entries, Py_ssize_t count, const int64_t* places) noexcept nogil:
    cdef Py_ssize_t i
    cdef Entry entry
    if are_few(count):
        for i in range(1, count):
            insert_sorted(entries, i, entries[i], places)
        return
    make_heap(entries, count, places)
    for i in range(count - 1, 0, -1):
        entry = entries[i]
        entries[i] = entries[0]
        sift(entries, i, 0, entry, places)
