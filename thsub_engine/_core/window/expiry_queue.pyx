"""A priority queue of slots by their stamps. A row costs 4 bytes and O(1), or O(log n) if it comes out of order."""

cimport cython
from cython.operator cimport dereference, preincrement
from libc.stdint cimport int64_t, uint32_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NO_SLOT, slot_t
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized

ctypedef map[int64_t, vector[slot_t]].iterator BucketIterator

cdef enum:
    SHORTEST_COMPACTED = 64
    COMPACTED_AT_ONCE = 256


@cython.final
cdef class ExpiryQueue:
    def __init__(self, Store store not None):
        self.store = store

    def __sizeof__(self):
        cdef size_t size = bytes_of(self.in_order, self.out_of_order)
        cdef BucketIterator at = self.out_of_order.begin()
        while at != self.out_of_order.end():
            size += bytes_of(dereference(at).second)
            preincrement(at)
        return object.__sizeof__(self) + size

    cdef int push(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        cdef const int64_t* stamps = self.store.stamps.data()
        cdef Py_ssize_t start = 0, stop
        while start < count:
            stop = start + 1
            while stop < count and stamps[slots[stop]] == stamps[slots[start]]:
                stop += 1
            self.push_same_stamp(slots + start, stop - start)
            start = stop
        return 0

    cdef int push_same_stamp(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        """Add one or more rows that have the same stamp."""
        cdef int64_t stamp = self.store.stamps[slots[0]]
        cdef vector[slot_t]* bucket
        cdef uint32_t position
        cdef Py_ssize_t i
        if self.head == self.in_order.size() or stamp >= self.last_stamp:
            position, self.last_stamp = self.dropped + self.in_order.size(), stamp
            if count == 1:  # with the two like it here and in the timeline: 1.2x at a slide of one row
                self.in_order.push_back(slots[0])
            else:
                self.in_order.append(slots, slots + count)
        else:
            bucket = bucket_of(self.out_of_order, stamp)
            position = bucket.size()
            bucket.insert(bucket.end(), <slot_t*>slots, <slot_t*>slots + count)
        if self.positions != NULL:
            for i in range(count):
                self.positions[0][slots[i]] = position + i
        return 0

    cdef void remove(self, slot_t slot) noexcept nogil:
        """Remove a row before its stamp is due. This needs `positions`."""
        cdef uint32_t position = self.positions[0][slot], at = position - self.dropped
        if self.head <= at < self.in_order.size() and self.in_order[at] == slot:
            self.in_order[at] = NO_SLOT
            self.holes += 1
            _skip_holes(self)
            return
        cdef BucketIterator found = self.out_of_order.find(self.store.stamps[slot])
        cdef vector[slot_t]* bucket = &dereference(found).second
        bucket[0][position] = bucket.back()
        self.positions[0][bucket.back()] = position
        bucket.pop_back()
        if bucket.empty():
            self.out_of_order.erase(found)

    cdef int take(self, int64_t limit, vector[slot_t]& slots) except -1 nogil:
        """Move every row with a stamp up to `limit` to the end of `slots`."""
        cdef size_t before = slots.size(), stop = _copy_in_order(self, limit, slots)
        self.holes -= stop - self.head - (slots.size() - before)
        self.head = stop
        _skip_holes(self)
        _copy_out_of_order(self, limit, slots)
        while not self.out_of_order.empty() and dereference(self.out_of_order.begin()).first <= limit:
            self.out_of_order.erase(self.out_of_order.begin())
        return 0

    cdef int peek(self, int64_t limit, vector[slot_t]& slots) except -1 nogil:
        """Copy the rows that `take` would move."""
        _copy_in_order(self, limit, slots)
        _copy_out_of_order(self, limit, slots)
        return 0

    cdef void clear(self) noexcept nogil:
        self.head, self.holes = self.in_order.size(), 0
        _drop_front(self)
        self.out_of_order.clear()


cdef extern from *:
    # Cython does not know that a map's subscript can throw.
    vector[slot_t]* bucket_of "[](auto& buckets, int64_t stamp) { return &buckets[stamp]; }"(
        map[int64_t, vector[slot_t]]& buckets, int64_t stamp
    ) except + nogil


cdef inline Py_ssize_t _copy_in_order(ExpiryQueue queue, int64_t limit, vector[slot_t]& slots) except -1 nogil:
    """Append the rows of `in_order` with stamps up to `limit`, and return the index after them."""
    cdef const int64_t* stamps = queue.store.stamps.data()
    cdef slot_t* in_order = queue.in_order.data()
    cdef size_t stop = queue.head, size = queue.in_order.size()
    if queue.holes:
        while stop < size and (in_order[stop] == NO_SLOT or stamps[in_order[stop]] <= limit):
            if in_order[stop] != NO_SLOT:
                slots.push_back(in_order[stop])
            stop += 1
        return stop
    cdef size_t stride = 1
    while stride:  # a galloping search: 1.3x against a scan, at a slide of 1,000 rows
        if stop + stride <= size and stamps[in_order[stop + stride - 1]] <= limit:
            stop += stride
            stride *= 2
        else:
            stride //= 4 if stride > 2 else 2
    if stop == queue.head + 1:
        slots.push_back(in_order[queue.head])
    elif stop > queue.head:
        slots.insert(slots.end(), in_order + queue.head, in_order + stop)
    return stop


cdef inline int _copy_out_of_order(ExpiryQueue queue, int64_t limit, vector[slot_t]& slots) except -1 nogil:
    cdef BucketIterator at = queue.out_of_order.begin()
    while at != queue.out_of_order.end() and dereference(at).first <= limit:
        slots.insert(slots.end(), dereference(at).second.begin(), dereference(at).second.end())
        preincrement(at)
    return 0


cdef inline void _skip_holes(ExpiryQueue queue) noexcept nogil:
    """Move the head past holes. Cut off the front, or go on compacting, if that is a third of `in_order`."""
    cdef size_t size = queue.in_order.size()
    while queue.holes and queue.in_order[queue.head] == NO_SLOT:
        queue.head += 1
        queue.holes -= 1
    if queue.head == size:
        _drop_front(queue)
    elif queue.head < queue.gap_start:
        _compact(queue)
    elif 3 * (queue.head + queue.holes) > size and size > <size_t>sized(SHORTEST_COMPACTED, 0):
        if queue.head > queue.holes:
            _drop_front(queue)
        else:
            queue.gap_start = queue.gap_stop = size


cdef inline void _drop_front(ExpiryQueue queue) noexcept nogil:
    if queue.head == queue.in_order.size():
        queue.in_order.clear()
    else:
        queue.in_order.drop_front(queue.head)
    queue.dropped += queue.head
    queue.head = queue.gap_start = 0


cdef void _compact(ExpiryQueue queue) noexcept nogil:
    """Move a few rows from before the gap to after it. A long queue is compacted over many calls, with no pause."""
    cdef slot_t* in_order = queue.in_order.data()
    cdef size_t stop = queue.gap_start - min(queue.gap_start - queue.head, <size_t>sized(COMPACTED_AT_ONCE, 2))
    cdef slot_t slot
    while queue.gap_start > stop:
        queue.gap_start -= 1
        slot, in_order[queue.gap_start] = in_order[queue.gap_start], NO_SLOT
        if slot != NO_SLOT:
            queue.gap_stop -= 1
            in_order[queue.gap_stop] = slot
            queue.positions[0][slot] = queue.dropped + queue.gap_stop
    if stop == queue.head:
        queue.holes -= queue.gap_stop - queue.head
        queue.head = queue.gap_stop
