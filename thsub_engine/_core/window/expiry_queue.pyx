"""A priority queue of slots by their stamps, at 4 bytes and O(1) a row while they come in order."""

cimport cython
from cython.operator cimport dereference, preincrement
from libc.stdint cimport int64_t, uint32_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport Store
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport NO_SLOT, slot_t

ctypedef map[int64_t, vector[slot_t]].iterator StrayIterator


@cython.final
cdef class ExpiryQueue:
    def __init__(self, Store store not None):
        self.store = store

    cdef int push(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        cdef const int64_t* stamps = self.store.stamps.data()
        cdef Py_ssize_t start = 0, stop
        while start < count:
            stop = start + 1
            while stop < count and stamps[slots[stop]] == stamps[slots[start]]:
                stop += 1
            self.push_alike(slots + start, stop - start)
            start = stop
        return 0

    cdef int push_alike(self, const slot_t* slots, Py_ssize_t count) except -1 nogil:
        """One or more rows with the same stamp."""
        cdef int64_t stamp = self.store.stamps[slots[0]]
        cdef vector[slot_t]* into
        cdef uint32_t spot
        cdef Py_ssize_t i
        if self.head == self.queue.size() or stamp >= self.last_stamp:
            into, spot = &self.queue, self.dropped + self.queue.size()
            self.last_stamp = stamp
        else:
            into = bucket_of(self.strays, stamp)
            spot = into.size()
        if count == 1:
            into.push_back(slots[0])
        else:
            into.insert(into.end(), <slot_t*>slots, <slot_t*>slots + count)
        if self.spots != NULL:
            for i in range(count):
                self.spots[0][slots[i]] = spot + i
        return 0

    cdef void remove(self, slot_t slot) noexcept nogil:
        cdef uint32_t spot = self.spots[0][slot], at = spot - self.dropped
        if self.head <= at < self.queue.size() and self.queue[at] == slot:
            self.queue[at] = NO_SLOT
            self.holes += 1
            _tidy(self)
            return
        cdef StrayIterator found = self.strays.find(self.store.stamps[slot])
        cdef vector[slot_t]* strays = &dereference(found).second
        strays[0][spot] = strays.back()
        self.spots[0][strays.back()] = spot
        strays.pop_back()
        if strays.empty():
            self.strays.erase(found)

    cdef int take(self, int64_t limit, vector[slot_t]& slots) except -1 nogil:
        """Move every row with a stamp up to `limit` to the end of `slots`."""
        cdef size_t before = slots.size(), stop = _copy_queued(self, limit, slots)
        self.holes -= stop - self.head - (slots.size() - before)
        self.head = stop
        _tidy(self)
        if not self.strays.empty():
            _copy_strays(self, limit, slots)
        while not self.strays.empty() and dereference(self.strays.begin()).first <= limit:
            self.strays.erase(self.strays.begin())
        return 0

    cdef int peek(self, int64_t limit, vector[slot_t]& slots) except -1 nogil:
        _copy_queued(self, limit, slots)
        _copy_strays(self, limit, slots)
        return 0

    cdef void clear(self) noexcept nogil:
        self.queue.clear()
        self.strays.clear()
        self.head = self.holes = 0


cdef extern from *:
    # Cython does not know that a map's subscript can throw.
    vector[slot_t]* bucket_of "[](auto& strays, int64_t stamp) { return &strays[stamp]; }"(
        map[int64_t, vector[slot_t]]& strays, int64_t stamp
    ) except + nogil


cdef inline Py_ssize_t _copy_queued(ExpiryQueue schedule, int64_t limit, vector[slot_t]& slots) except -1 nogil:
    """Returns where in the queue it stopped."""
    cdef const int64_t* stamps = schedule.store.stamps.data()
    cdef slot_t* queue = schedule.queue.data()
    cdef size_t stop = schedule.head, size = schedule.queue.size()
    if schedule.holes:
        while stop < size and (queue[stop] == NO_SLOT or stamps[queue[stop]] <= limit):
            if queue[stop] != NO_SLOT:
                slots.push_back(queue[stop])
            stop += 1
        return stop
    cdef size_t stride = 1
    while stride:  # galloping: the cost follows the logarithm of the rows taken
        if stop + stride <= size and stamps[queue[stop + stride - 1]] <= limit:
            stop += stride
            stride *= 2
        else:
            stride //= 4 if stride > 2 else 2
    if stop == schedule.head + 1:
        slots.push_back(queue[schedule.head])
    elif stop > schedule.head:
        slots.insert(slots.end(), queue + schedule.head, queue + stop)
    return stop


cdef int _copy_strays(ExpiryQueue schedule, int64_t limit, vector[slot_t]& slots) except -1 nogil:
    cdef StrayIterator at = schedule.strays.begin()
    while at != schedule.strays.end() and dereference(at).first <= limit:
        slots.insert(slots.end(), dereference(at).second.begin(), dereference(at).second.end())
        preincrement(at)
    return 0


cdef inline void _tidy(ExpiryQueue schedule) noexcept nogil:
    """Keep the head off holes, and the queue's waste under a fixed share."""
    cdef size_t size = schedule.queue.size()
    while schedule.holes and schedule.queue[schedule.head] == NO_SLOT:
        schedule.head += 1
        schedule.holes -= 1
    if schedule.head == size:
        schedule.queue.clear()
        schedule.head = 0
    elif 3 * (schedule.head + schedule.holes) > size and size > <size_t>sized(64, 0):
        _compact(schedule)


cdef void _compact(ExpiryQueue schedule) noexcept nogil:
    cdef size_t i, kept = 0
    cdef slot_t slot
    if schedule.holes == 0:
        schedule.queue.erase(schedule.queue.begin(), schedule.queue.begin() + schedule.head)
        schedule.dropped += schedule.head
    else:
        for i in range(schedule.head, schedule.queue.size()):
            slot = schedule.queue[i]
            if slot != NO_SLOT:
                schedule.queue[kept] = slot
                schedule.spots[0][slot] = schedule.dropped + kept
                kept += 1
        schedule.queue.erase(schedule.queue.begin() + kept, schedule.queue.end())
    schedule.head = schedule.holes = 0
