"""Puts what operators wrote in the order that users see: by window, subscription, sign, group and rank.

The order depends only on the rows, never on slots, codes or threads, so chunking and checkpoints leave no trace.
"""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.sorting cimport key_of, row_at, sort_by_keys
from thsub_engine._core.util.memory cimport clear_and_cap, reset
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport NO_SLOT, Change, Codes, Output, code_t, query_t

cdef enum:
    KEPT_SCRATCH = 1 << 18
    BLOCK = 256


@cython.final
cdef class ChangeLog:
    def __init__(self, Store store not None):
        self.store, self.names, self.spare_ids = store, [], []

    def open(self, CodeColumn grouping):
        """An id for a new query. The caller keeps `grouping` alive until `close`."""
        cdef size_t count = self.orders.size()
        if not self.spare_ids:
            self.groupings.resize(count + 1)
            self.reported.resize(count + 1)
            self.orders.resize(count + 1)
            self.spare_ids.append(count)
        cdef query_t query = self.spare_ids.pop()
        self.groupings[query] = &grouping.view if grouping is not None else NULL
        self.reported[query], self.orders[query] = NAN, 0
        self.grouped += grouping is not None
        return query

    def enlist(self, query_t query, name, query_t replaced=-1):
        """Give a query the last place in the order, or that of the one that it replaces."""
        if replaced >= 0:
            self.orders[query] = self.orders[replaced]
            self.queries[self.orders[query]] = query
            return
        self.queries.resize(len(self.names) + 1, -1)
        self.names.append(name)
        self.orders[query] = self.queries.size() - 1
        self.queries[self.orders[query]] = query
        self.listed += 1

    def close(self, query_t query):
        if not self.queries.empty() and self.queries[self.orders[query]] == query:
            self.queries[self.orders[query]] = -1
            self.listed -= 1
        self.grouped -= self.groupings[query] != NULL
        self.groupings[query] = NULL
        self.spare_ids.append(query)

    def announced(self, query_t query):
        """The value that a sum last announced, or None."""
        return self.reported[query] if self.reported[query] == self.reported[query] else None

    def set_announced(self, query_t query, value):
        self.reported[query] = NAN if value is None else value

    cdef int close_gaps(self) except -1:
        """Renumber the order if most of it is gaps. No line may be pending."""
        cdef vector[query_t] kept
        cdef size_t i
        if <Py_ssize_t>self.queries.size() < 2 * self.listed + sized(64, 1):
            return 0
        kept.reserve(self.listed)
        self.names = [self.names[i] for i in range(self.queries.size()) if self.queries[i] >= 0]
        for i in range(self.queries.size()):
            if self.queries[i] >= 0:
                self.orders[self.queries[i]] = kept.size()
                kept.push_back(self.queries[i])
        self.queries.swap(kept)
        return 0

    cdef int arrange(self, Output* out, vector[Line]& lines) except -1 nogil:
        """Append the output to `lines`, in order."""
        cdef size_t start = lines.size(), count = out.removed.size() + out.added.size()
        lines.resize(start + count)
        cdef Line* fresh = lines.data() + start
        if <size_t>sized(8, 1) < self.queries.size() < 2 * count:
            _distribute(self, out, fresh)
        else:
            _convert(self, out.removed, 0, fresh)
            _convert(self, out.added, 1, fresh + out.removed.size())
            _sort_by_key(self, fresh, count)
        return _sort_runs(self, fresh, count)

    cdef int seal(self, Output* out, int64_t step, int64_t pushed) except -1 nogil:
        """Log one window's output, all or nothing."""
        cdef size_t i, start = 0 if self.sections.empty() else self.sections.back().stop
        cdef bint any_sum = False
        self.lines.resize(start)
        self.arrange(out, self.lines)
        self.sections.push_back(Section(step, pushed, self.lines.size()))
        cdef const Line* lines = self.lines.data()
        for i in range(start, self.lines.size()):
            any_sum |= lines[i].slot == NO_SLOT
        if any_sum:
            self.has_sums = True
            for i in range(start, self.lines.size()):
                if lines[i].slot == NO_SLOT:
                    self.reported[self.queries[lines[i].key >> 1]] = lines[i].score if lines[i].key & 1 else NAN
        return 0

    cdef void clear(self) noexcept nogil:
        clear_and_cap(self.lines, KEPT_SCRATCH)
        clear_and_cap(self.sections, KEPT_SCRATCH)
        if self.spare_lines.size() > KEPT_SCRATCH:
            clear_and_cap(self.spare_lines, 0)
            reset(self.order)
        self.has_sums = False


cdef inline void _convert(ChangeLog log, vector[Change]& changes, uint32_t sign, Line* lines) noexcept nogil:
    cdef const uint32_t* orders = log.orders.data()
    cdef const Change* source = changes.data()
    cdef size_t i
    for i in range(changes.size()):
        lines[i] = Line(2 * orders[source[i].query] + sign, source[i].slot, source[i].score)


cdef int _distribute(ChangeLog log, Output* out, Line* lines) except -1 nogil:
    """A counting sort straight from the output, for when most queries have changed."""
    cdef const uint32_t* orders = log.orders.data()
    cdef vector[Change]* side
    cdef const Change* changes
    cdef uint32_t sign, key
    cdef size_t i
    log.counts.clear()
    log.counts.resize(2 * log.queries.size())
    cdef uint32_t* counts = log.counts.data()
    for sign in range(2):
        side = &out.added if sign else &out.removed
        changes = side.data()
        for i in range(side.size()):
            counts[2 * orders[changes[i].query] + sign] += 1
    _turn_into_starts(log.counts)
    for sign in range(2):
        side = &out.added if sign else &out.removed
        changes = side.data()
        for i in range(side.size()):
            key = 2 * orders[changes[i].query] + sign
            lines[counts[key]] = Line(key, changes[i].slot, changes[i].score)
            counts[key] += 1
    return 0


cdef inline void _turn_into_starts(vector[uint32_t]& counts) noexcept nogil:
    cdef uint32_t* items = counts.data()
    cdef uint32_t size, total = 0
    cdef size_t i
    for i in range(counts.size()):
        size = items[i]
        items[i] = total
        total += size


cdef int _sort_by_key(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    """Stable, so that rows which came in order stay so."""
    cdef size_t i, j
    cdef Line line
    cdef bint in_order = True
    for i in range(1, count):
        in_order &= lines[i - 1].key <= lines[i].key
    if in_order:
        return 0
    if count > <size_t>sized(24, 3):
        return _radix_sort(log, lines, count)
    for i in range(1, count):
        line, j = lines[i], i
        while j and lines[j - 1].key > line.key:
            lines[j] = lines[j - 1]
            j -= 1
        lines[j] = line
    return 0


cdef int _radix_sort(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    cdef int bits = bit_length(2 * log.queries.size() - 1), widest = min(bit_length(count) + 1, 16)
    cdef int passes = (bits + widest - 1) // widest, width = (bits + passes - 1) // passes, turn, shift
    cdef uint32_t mask = (1 << width) - 1, size
    cdef size_t i
    cdef Line* source = lines
    cdef Line* target = _spare_lines(log, count)
    cdef uint32_t* counts
    for turn in range(passes):
        shift = turn * width
        log.counts.clear()
        log.counts.resize(min(<size_t>mask, (2 * log.queries.size() - 1) >> shift) + 1)
        counts = log.counts.data()
        for i in range(count):
            counts[source[i].key >> shift & mask] += 1
        _turn_into_starts(log.counts)
        for i in range(count):
            size = source[i].key >> shift & mask
            target[counts[size]] = source[i]
            counts[size] += 1
        source, target = target, source
    if source != lines:
        copy_n(source, count, lines)
    return 0


cdef inline Line* _spare_lines(ChangeLog log, size_t count) except NULL nogil:
    if log.spare_lines.size() <= count:
        log.spare_lines.resize(count + 1)
    return log.spare_lines.data()


cdef int _sort_runs(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    """Order each run of lines with one key. Most are in order already, and are passed over without a branch."""
    cdef size_t followers[BLOCK]  # lines with the key of the one before
    cdef size_t i, listed, stop, start = 1, settled = 0
    while start < count:
        listed, stop = 0, min(start + BLOCK, count)
        for i in range(start, stop):
            followers[listed] = i
            listed += lines[i - 1].key == lines[i].key
        for i in range(listed):
            if followers[i] >= settled and not _surely_follows(log, lines + followers[i]):
                settled = _sort_run_around(log, lines, count, followers[i])
        start = max(stop, settled)
    return 0


cdef inline bint _surely_follows(ChangeLog log, const Line* line) noexcept nogil:
    cdef const Line* earlier = line - 1
    if log.grouped and log.groupings[log.queries[line.key >> 1]] != NULL:
        return False
    if line.score == line.score:
        return earlier.score > line.score
    return log.store.seqs[earlier.slot] < log.store.seqs[line.slot]


cdef Py_ssize_t _sort_run_around(ChangeLog log, Line* lines, size_t count, size_t at) except -1 nogil:
    """Returns where the run stops."""
    cdef const Codes* grouping = log.groupings[log.queries[lines[at].key >> 1]]
    cdef size_t start = at, stop = at
    while start and lines[start - 1].key == lines[at].key:
        start -= 1
    while stop < count and lines[stop].key == lines[at].key:
        stop += 1
    if lines[at].score == lines[at].score:
        _sort_by_rank(log, lines + start, stop - start)
    else:
        _sort_by_number(log, lines + start, stop - start, log.store.seqs.data())
    if grouping != NULL:
        _gather_groups(log, lines + start, stop - start, grouping.codes)
    return stop


cdef inline bint _is_short(size_t count) noexcept nogil:
    return count <= <size_t>sized(48, 3)


cdef int _sort_by_rank(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    cdef size_t i, at, start = 0
    cdef Line line
    if _is_short(count):
        for i in range(1, count):
            line, at = lines[i], i
            while at and lines[at - 1].score < line.score:
                lines[at] = lines[at - 1]
                at -= 1
            lines[at] = line
    else:
        log.order.keys.resize(count)
        for i in range(count):
            log.order.keys[i] = ~key_of(lines[i].score)
        _apply_keys(log, lines, count)
    for i in range(1, count + 1):
        if i == count or lines[i].score != lines[start].score:
            if i - start > 1:
                _sort_by_number(log, lines + start, i - start, log.store.facts.tie_break)
            start = i
    return 0


cdef int _sort_by_number(ChangeLog log, Line* lines, size_t count, const int64_t* numbers) except -1 nogil:
    """`numbers` is by slot, and none is negative."""
    cdef size_t i
    log.order.keys.resize(count)
    for i in range(count):
        log.order.keys[i] = numbers[lines[i].slot]
    return _apply_keys(log, lines, count)


cdef int _apply_keys(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    cdef Line* spare = _spare_lines(log, count)
    cdef size_t i
    if count < <size_t>sized(1 << 16, 100):
        sort_by_keys(&log.order)
    else:
        with nogil:  # it may start threads
            sort_by_keys(&log.order)
    copy_n(lines, count, spare)
    for i in range(count):
        lines[i] = spare[row_at(&log.order, i)]
    return 0


cdef int _gather_groups(ChangeLog log, Line* lines, size_t count, const code_t* codes) except -1 nogil:
    """A counting sort. Groups go in the order of their first rows."""
    cdef Line* spare = _spare_lines(log, count)
    cdef uint32_t key = lines[0].key
    cdef code_t greatest = 0
    cdef size_t i
    for i in range(count):
        spare[i] = Line(codes[lines[i].slot], lines[i].slot, lines[i].score)
        greatest = max(greatest, <code_t>spare[i].key)
    if log.group_numbers.size() <= <size_t>greatest:
        log.group_numbers.resize(greatest + 1)
    log.counts.clear()
    log.counts.resize(count + 1)
    cdef int32_t* numbers = log.group_numbers.data()
    cdef uint32_t* counts = log.counts.data()
    cdef int32_t number, groups = 0
    for i in range(count):
        number = numbers[spare[i].key]
        groups += number == 0
        number = numbers[spare[i].key] = number if number else groups
        counts[number] += 1
    _turn_into_starts(log.counts)
    for i in range(count):
        number = numbers[spare[i].key]
        lines[counts[number]] = Line(key, spare[i].slot, spare[i].score)
        counts[number] += 1
    for i in range(count):
        numbers[spare[i].key] = 0
    return 0
