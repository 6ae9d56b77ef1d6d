"""`SpanRows`: narrows the window's steps to a span, by a cursor into the timeline's one queue of live rows.

A span's operators see each row's expiry in the window, and a `now` that is shifted to the span's start. So they prune
by expiry as they do in the window, and a span needs no memory for each row.
"""

cimport cython
from cython.operator cimport dereference, preincrement
from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport binary_search, sort
from libcpp.map cimport map
from libcpp.vector cimport vector

from thsub_engine._core.store.store cimport LIVE, WAITING
from thsub_engine._core.table.scalars cimport wide
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport NEVER, NO_SLOT, Step, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.window.clock cimport BY_COUNT, NO_STEP, Clock, last_step_by, time_of, window_end
from thsub_engine._core.window.expiry_queue cimport ExpiryQueue
from thsub_engine._core.window.span cimport Span, SpanStart
from thsub_engine._core.window.timeline cimport KEPT_SCRATCH, Timeline

ctypedef map[int64_t, vector[slot_t]].iterator BucketIterator

cdef enum:
    LONGEST_JUMP = 1 << 30  # of `now`, in steps, that the top-k's 32-bit expiries can follow


@cython.final
cdef class SpanRows:
    """Make it between steps. A held row whose period does not suit the window is an `InputError`."""

    def __init__(self, Span span not None, Timeline timeline not None):
        self.span, self.timeline, self.store = span, timeline, timeline.store
        self.departs_early = span.cut != 0 or (span.length == 0 and span.clock.lifetime >= LONGEST_JUMP)
        self.follow_store()
        self.start = SpanStart(NO_STEP, NO_STEP)
        if timeline.now != NO_STEP:
            span.find_start(timeline.now, &self.start)
        self.next_start = self.start
        if timeline.held and (span.cut or span.periods is not None):
            _read_held_rows(self)

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.is_early, self.arrivals, self.departures)

    cdef void follow_store(self) noexcept nogil:
        """Copy the store's facts, whose arrays may have moved."""
        self.facts = self.store.facts
        if not (self.facts.keyed or self.is_early.empty()):
            self.facts.is_early = self.is_early.data()
        self.facts.keyed |= self.departs_early

    cdef int mark(self, const slot_t* slots, Py_ssize_t start, Py_ssize_t count, int64_t first_seq) except -1:
        """Note which of the rows just written are before the cut. They are the batch's, from row `start` on."""
        cdef Clock clock = self.span.clock
        cdef Py_ssize_t i
        cdef wide time, cut, low = 0, high = 0
        cdef bint is_early = False
        if self.span.cut == 0:
            return 0
        self.is_early.resize(self.store.facts.capacity)
        self.follow_store()
        for i in range(count):
            time = <wide>(first_seq + i) if clock.measure == BY_COUNT else time_of(clock, start + i)
            if not low <= time < high:  # the times on the same side of the same cut, which spares a division
                is_early = self.span.is_before_cut(time)
                low = window_end(clock, last_step_by(clock, time + clock.size)) - clock.size
                cut = low + self.span.cut
                low, high = low if is_early else cut, cut if is_early else low + clock.slide
            self.is_early[slots[i]] = is_early
        return 0

    cdef int narrow(self, Step* step) except -1 nogil:
        """Change the timeline's step into the span's."""
        self.next_start = self.start
        if step.now >= self.start.until:
            self.span.find_start(step.now, &self.next_start)
        self.departures.clear()
        if self.store.facts.keyed or self.start.expired < step.now:  # otherwise they all left the span before
            self.select(step.departures, step.departed, self.departures)
        cdef size_t shared = self.departures.size()
        if self.next_start.expired > self.start.expired:
            _list_leaving(self)
        if _has_late_arrivals(self, step):
            _drop_late_arrivals(self, step, shared)
        step.departures, step.departed = self.departures.data(), self.departures.size()
        step.now = self.next_start.expired
        return 0

    cdef void finish_step(self) noexcept nogil:
        self.start = self.next_start
        clear_and_cap(self.arrivals, KEPT_SCRATCH)
        clear_and_cap(self.departures, KEPT_SCRATCH)

    cdef int64_t next_departure(self) noexcept nogil:
        """A step before which no row leaves the span, or NEVER if it has none. It may have passed."""
        cdef int64_t expiry = _least_expiry(self)
        if expiry == NEVER:
            return NEVER
        return expiry - self.span.shift - (self.span.cut != 0) if self.span.length else self.start.until

    cdef int select(self, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil:
        """Append those of the rows that were in the span after the last finished step."""
        return _append_between(self, slots, count, self.start.expired, NEVER, kept)


cdef int _read_held_rows(SpanRows rows) except -1:
    """Check and mark the rows that were there before the span."""
    cdef Clock clock = rows.span.clock
    cdef vector[slot_t] slots
    cdef slot_t slot
    rows.store.slots_in(WAITING, LIVE, slots)
    if clock.measure == BY_COUNT:
        for slot in slots:
            rows.mark(&slot, 0, 1, rows.store.seqs[slot])
        return 0
    cells = rows.store.columns.column_at(clock.column, slots.data(), slots.size())
    cdef Table times = new_table({clock.column: cells}, 0, slots.size())
    try:
        clock.read_times(times, &clock.state)
        rows.span.check_times(times, clock.state.family)
        return rows.mark(slots.data(), 0, slots.size(), 0)
    finally:
        clock.forget_times()


cdef inline size_t _seek(ExpiryQueue queue, size_t at, int64_t expired) noexcept nogil:
    """The index of the first row of `in_order`, from `at` on, whose expiry is after `expired`."""
    cdef const int64_t* stamps = queue.store.stamps.data()
    cdef const slot_t* in_order = queue.in_order.data()
    cdef size_t size = queue.in_order.size(), stride = 1
    if queue.holes:
        while at < size and (in_order[at] == NO_SLOT or stamps[in_order[at]] <= expired):
            at += 1
        return at
    while stride:  # a galloping search
        if at + stride <= size and stamps[in_order[at + stride - 1]] <= expired:
            at += stride
            stride *= 2
        else:
            stride //= 2
    return at


cdef inline size_t _first_in_order(SpanRows rows) noexcept nogil:
    """Move the cursor to the first row whose expiry is not wholly before the span, and return it."""
    cdef uint64_t dropped = rows.timeline.live.dropped
    cdef size_t at = max(rows.cursor, dropped + rows.timeline.live.head) - dropped
    at = _seek(rows.timeline.live, at, rows.start.expired)
    rows.cursor = dropped + at
    return at


cdef int64_t _least_expiry(SpanRows rows) noexcept nogil:
    cdef size_t at = _first_in_order(rows)
    cdef int64_t least = NEVER
    cdef BucketIterator bucket = rows.timeline.live.out_of_order.upper_bound(rows.start.expired)
    if at < rows.timeline.live.in_order.size():
        least = rows.store.stamps[rows.timeline.live.in_order[at]]
    return least if bucket == rows.timeline.live.out_of_order.end() else min(least, dereference(bucket).first)


cdef int _list_leaving(SpanRows rows) except -1 nogil:
    """Append to the departures each live row between the span's last start and its next."""
    cdef int64_t last_expiry = rows.next_start.expired + (rows.span.cut != 0)
    cdef size_t first = _first_in_order(rows), stop = _seek(rows.timeline.live, first, last_expiry)
    cdef slot_t* in_order = rows.timeline.live.in_order.data()
    if rows.span.cut or rows.timeline.live.holes:
        _append_leaving(rows, in_order + first, stop - first)
    else:
        rows.departures.insert(rows.departures.end(), in_order + first, in_order + stop)
    cdef BucketIterator bucket = rows.timeline.live.out_of_order.upper_bound(rows.start.expired)
    while bucket != rows.timeline.live.out_of_order.end() and dereference(bucket).first <= last_expiry:
        _append_leaving(rows, dereference(bucket).second.data(), dereference(bucket).second.size())
        preincrement(bucket)
    return 0


cdef int _append_leaving(SpanRows rows, const slot_t* slots, size_t count) except -1 nogil:
    return _append_between(rows, slots, count, rows.start.expired, rows.next_start.expired, rows.departures)


cdef int _append_between(
    SpanRows rows, const slot_t* slots, size_t count, int64_t first, int64_t second, vector[slot_t]& found
) except -1 nogil:
    """Append the rows that are after the first start and not after the second."""
    cdef size_t i, size = found.size()
    cdef int64_t expiry
    found.resize(size + count)
    cdef slot_t* into = found.data()
    for i in range(count):
        if slots[i] != NO_SLOT:
            into[size], expiry = slots[i], expiry_in(rows, slots[i])
            size += (expiry > first) & (expiry <= second)
    found.resize(size)
    return 0


cdef inline bint _are_all_after(SpanRows rows, const Step* step) noexcept nogil:
    """Whether the first arrival's expiry shows that none is before the span."""
    if not (step.arrived and step.one_expiry):
        return False
    return rows.store.stamps[step.arrivals[0]] - (rows.span.cut != 0) > rows.next_start.expired


cdef bint _has_late_arrivals(SpanRows rows, const Step* step) noexcept nogil:
    """Whether some arrival is before the span, which only one that was admitted late can be."""
    cdef Py_ssize_t i
    for i in range(0 if _are_all_after(rows, step) else step.arrived):
        if not is_after(rows, step.arrivals[i], rows.next_start.expired):
            return True
    return False


cdef int _drop_late_arrivals(SpanRows rows, Step* step, size_t first) except -1 nogil:
    """Take those out of the step's arrivals, and out of the departures from `first` on, as they are live already."""
    cdef vector[slot_t] late
    cdef size_t i
    rows.arrivals.clear()
    for i in range(<size_t>step.arrived):
        if is_after(rows, step.arrivals[i], rows.next_start.expired):
            rows.arrivals.push_back(step.arrivals[i])
        else:
            late.push_back(step.arrivals[i])
    step.arrivals, step.arrived = rows.arrivals.data(), rows.arrivals.size()
    sort(late.begin(), late.end())
    for i in range(first, rows.departures.size()):
        rows.departures[first] = rows.departures[i]
        first += not binary_search(late.begin(), late.end(), rows.departures[i])
    rows.departures.resize(first)
    return 0
