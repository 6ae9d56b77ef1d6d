"""`ChangeLog`: puts what operators wrote in the order that users see: by step, subscription, sign, group and rank.

The order depends only on the rows, never on slots, dictionary codes or threads. So it is the same however the rows
were batched, and after a checkpoint.
"""

cimport cython
from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Inputs, Operator
from thsub_engine._core.output.delta cimport RESUBSCRIBED
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.types cimport NO_SLOT, Change, Codes, Output, code_t, query_t
from thsub_engine._core.util.memory cimport clear_and_cap, reset
from thsub_engine._core.util.row_order cimport RowOrder, RowToSort, compare_ties_by_call, sort_ties
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.sorting cimport key_of, row_at, sort_by_keys
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    KEPT_SCRATCH = 1 << 18  # lines
    FEW_GAPS = 64           # in the order of subscription; not worth closing
    FEW_QUERIES = 8         # too few for a counting sort to gain
    PARALLEL_SORT = 1 << 16  # lines from which `sort_by_keys` may start threads


@cython.final
cdef class ChangeLog:
    def __init__(self, Store store not None):
        self.store, self.names, self.orders, self.spans, self.spare_ids = store, [], [], [], []

    def open(self, CodeColumn grouping, bint is_sum=False):
        """Return an id for a new query. The caller keeps `grouping` alive until `close`."""
        cdef size_t count = self.positions.size()
        if not self.spare_ids:
            self.groupings.resize(count + 1)
            self.row_orders.resize(count + 1)
            self.announced.resize(count + 1)
            self.positions.resize(count + 1)
            self.spare_ids.append(count)
        cdef query_t query = self.spare_ids.pop()
        self.groupings[query] = &grouping.view if grouping is not None else NULL
        self.announced[query], self.positions[query] = NAN, 0
        self.grouped += grouping is not None
        self.has_sums |= is_sum
        return query

    def order_as(self, query_t query, source not None):
        """Order a query's equal scores as an `Operator` or some `Inputs` do, which must live until `close`."""
        cdef Inputs inputs = (<Operator>source).inputs if isinstance(source, Operator) else source
        self.row_orders[query] = &inputs.order
        self.ordered += 1

    def enlist(self, query_t query, name, tuple order, query_t replaced=-1, span=None):
        """Give a query the last position in the order of subscription, or that of the one that it replaces."""
        if replaced >= 0:
            self.positions[query] = self.positions[replaced]
            self.queries[self.positions[query]] = query
            if self.orders[self.positions[query]] != order or self.spans[self.positions[query]] is not span:
                if self.orders_are_shared:
                    self.orders, self.spans, self.orders_are_shared = self.orders.copy(), self.spans.copy(), False
                self.orders[self.positions[query]], self.spans[self.positions[query]] = order, span
            return
        self.queries.resize(len(self.names) + 1, -1)
        self.orders[len(self.names):] = [order]
        self.spans[len(self.names):] = [span]
        self.names.append(name)
        self.positions[query] = self.queries.size() - 1
        self.queries[self.positions[query]] = query
        self.listed += 1

    def close(self, query_t query):
        """Free a query's id and its position."""
        if not self.queries.empty() and self.queries[self.positions[query]] == query:
            self.queries[self.positions[query]] = -1
            self.listed -= 1
        self.grouped -= self.groupings[query] != NULL
        self.ordered -= self.row_orders[query] != NULL
        self.groupings[query] = NULL
        self.row_orders[query] = NULL
        self.spare_ids.append(query)

    def announced_value(self, query_t query):
        """Return the value that a sum last announced, or None."""
        return None if isnan(self.announced[query]) else self.announced[query]

    def set_announced(self, query_t query, value):
        self.announced[query] = NAN if value is None else value

    def __sizeof__(self):
        by_query = bytes_of(self.queries, self.positions, self.groupings, self.row_orders, self.announced)
        scratch = bytes_of(self.lines, self.reasons, self.steps, self.spare_lines, self.starts, self.group_numbers)
        return object.__sizeof__(self) + by_query + scratch + bytes_of(self.order.keys, self.order.entries)

    cdef int close_gaps(self) except -1:
        """Renumber the positions if most are of queries that have left. No line may be pending."""
        cdef vector[query_t] kept
        cdef size_t i
        if <Py_ssize_t>self.queries.size() < 2 * self.listed + sized(FEW_GAPS, 1):
            return 0
        kept.reserve(self.listed)
        listed = [i for i in range(self.queries.size()) if self.queries[i] >= 0]
        self.names, self.orders, self.spans = [
            [by_position[i] for i in listed] for by_position in (self.names, self.orders, self.spans)
        ]
        for i in range(self.queries.size()):
            if self.queries[i] >= 0:
                self.positions[self.queries[i]] = kept.size()
                kept.push_back(self.queries[i])
        self.queries.swap(kept)
        return 0

    cdef int arrange(self, Output* out, vector[Line]& lines) except -1 nogil:
        """Append the output to `lines`, in order."""
        if self.parent is not None:
            with gil:
                return _arrange_by_parent(self, out, lines)
        cdef size_t start = lines.size(), count = out.removed.size() + out.added.size()
        lines.resize(start + count)
        cdef Line* fresh = lines.data() + start
        if <size_t>sized(FEW_QUERIES, 1) < self.queries.size() < 2 * count:
            _counting_sort(self, out, fresh)
        else:
            _convert(self, out.removed, 0, fresh)
            _convert(self, out.added, 1, fresh + out.removed.size())
            _sort_by_key(self, fresh, count)
        return _sort_each_key(self, fresh, count)

    cdef int seal(self, Output* out, int64_t step, int64_t pushed, Py_ssize_t retired) except -1 nogil:
        """Log one step's output, all or nothing. Its reasons are those of a subscription, until `note_reasons`."""
        cdef size_t i, start = 0 if self.steps.empty() else self.steps.back().stop
        self.lines.resize(start)
        self.arrange(out, self.lines)
        self.reasons.resize(self.lines.size(), RESUBSCRIBED)
        self.steps.push_back(LoggedStep(step, pushed, retired, self.lines.size()))
        cdef const Line* lines = self.lines.data()
        if self.has_sums:
            for i in range(start, self.lines.size()):
                if lines[i].slot == NO_SLOT:
                    self.announced[self.queries[lines[i].key >> 1]] = lines[i].score if lines[i].key & 1 else NAN
        return 0

    cdef void forget_retired(self) noexcept:
        """Note that the timeline's retired rows are about to lose their order."""
        cdef size_t i
        for i in range(self.steps.size()):
            self.steps[i].retired = 0

    cdef void clear(self) noexcept nogil:
        """Drop the logged steps."""
        clear_and_cap(self.lines, KEPT_SCRATCH)
        clear_and_cap(self.reasons, KEPT_SCRATCH)
        clear_and_cap(self.steps, KEPT_SCRATCH)
        if self.spare_lines.size() > KEPT_SCRATCH:
            clear_and_cap(self.spare_lines, 0)
            reset(self.order)


cdef int _arrange_by_parent(ChangeLog log, Output* out, vector[Line]& lines) except -1:
    cdef Store stream = log.parent.store
    log.parent.store = log.store
    try:
        return log.parent.arrange(out, lines)
    finally:
        log.parent.store = stream


cdef inline void _convert(ChangeLog log, vector[Change]& changes, uint32_t sign, Line* lines) noexcept nogil:
    cdef const uint32_t* positions = log.positions.data()
    cdef const Change* source = changes.data()
    cdef size_t i
    for i in range(changes.size()):
        lines[i] = Line(2 * positions[source[i].query] + sign, source[i].slot, source[i].score)


cdef int _counting_sort(ChangeLog log, Output* out, Line* lines) except -1 nogil:
    """Convert the output and sort it by key in one go. It gains 10% when most of 5,000 matches change."""
    cdef const uint32_t* positions = log.positions.data()
    cdef vector[Change]* side
    cdef const Change* changes
    cdef uint32_t sign, key
    cdef size_t i
    log.starts.clear()
    log.starts.resize(2 * log.queries.size() + 1)
    cdef uint32_t* starts = log.starts.data()
    for sign in range(2):
        side = &out.added if sign else &out.removed
        changes = side.data()
        for i in range(side.size()):
            starts[2 * positions[changes[i].query] + sign + 1] += 1
    for i in range(1, log.starts.size()):
        starts[i] += starts[i - 1]
    for sign in range(2):
        side = &out.added if sign else &out.removed
        changes = side.data()
        for i in range(side.size()):
            key = 2 * positions[changes[i].query] + sign
            lines[starts[key]] = Line(key, changes[i].slot, changes[i].score)
            starts[key] += 1
    return 0


cdef int _sort_by_key(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    cdef size_t i
    cdef bint in_order = True
    for i in range(1, count):
        in_order &= lines[i - 1].key <= lines[i].key
    if in_order:  # gains 63% on one match
        return 0
    log.order.keys.resize(count)
    for i in range(count):
        log.order.keys[i] = lines[i].key
    return _permute(log, lines, count)


cdef int _sort_each_key(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    """Order the lines of each key. Passing over those already in order gains 11% on top-k, and 43% on a match."""
    cdef size_t i = 1
    while i < count:
        if not _surely_follows(log, lines + i):
            i = _sort_key_around(log, lines, count, i)
        else:
            i += 1
    return 0


cdef inline bint _surely_follows(ChangeLog log, const Line* line) noexcept nogil:
    """Whether a line is known to belong after the one before it. Without `per` or `order_by`, it does not branch."""
    cdef const Line* earlier = line - 1
    cdef const int64_t* seqs = log.store.seqs.data()
    if (log.grouped or log.ordered) and earlier.key == line.key:
        if log.groupings[log.queries[line.key >> 1]] != NULL:
            return False
        if _row_order(log, line) != NULL and not (earlier.score > line.score or earlier.score < line.score):
            return compare_ties_by_call(_row_order(log, line), earlier.slot, line.slot) < 0
    cdef bint came_later = seqs[max(earlier.slot, 0)] < seqs[max(line.slot, 0)]
    return (earlier.key != line.key) | (earlier.score > line.score) | ((line.score != line.score) & came_later)


cdef inline const RowOrder* _row_order(ChangeLog log, const Line* line) noexcept nogil:
    return log.row_orders[log.queries[line.key >> 1]] if log.ordered else NULL


cdef Py_ssize_t _sort_key_around(ChangeLog log, Line* lines, size_t count, size_t at) except -1 nogil:
    """Order the lines that have the key of line `at`, and return where they stop."""
    cdef const Codes* grouping = log.groupings[log.queries[lines[at].key >> 1]]
    cdef size_t start = at, stop = at
    while start and lines[start - 1].key == lines[at].key:
        start -= 1
    while stop < count and lines[stop].key == lines[at].key:
        stop += 1
    if isnan(lines[at].score):
        _sort_ties(log, lines + start, stop - start, log.store.seqs.data())
    else:
        _sort_by_rank(log, lines + start, stop - start)
    if grouping != NULL:
        _gather_groups(log, lines + start, stop - start, grouping.codes)
    return stop


cdef int _sort_by_rank(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    """Sort by falling score, and then the ties."""
    cdef size_t i, start = 0
    log.order.keys.resize(count)
    for i in range(count):
        log.order.keys[i] = ~key_of(lines[i].score)
    _permute(log, lines, count)
    for i in range(1, count + 1):
        if i == count or lines[i].score != lines[start].score:
            if i - start > 1:
                _sort_ties(log, lines + start, i - start, log.store.facts.tie_break)
            start = i
    return 0


cdef int _sort_ties(ChangeLog log, Line* lines, size_t count, const int64_t* numbers) except -1 nogil:
    """Sort lines of one score by their query's row order, or else by `numbers[slot]`, none of which is negative."""
    cdef const RowOrder* row_order = _row_order(log, lines)
    cdef size_t i
    if row_order != NULL:
        log.tied_rows.resize(count)
        for i in range(count):
            log.tied_rows[i] = RowToSort(lines[i].slot, row_order)
        sort_ties(log.tied_rows)
        for i in range(count):
            lines[i].slot = log.tied_rows[i].slot
        clear_and_cap(log.tied_rows, KEPT_SCRATCH)
        return 0
    log.order.keys.resize(count)
    for i in range(count):
        log.order.keys[i] = numbers[lines[i].slot]
    return _permute(log, lines, count)


cdef int _gather_groups(ChangeLog log, Line* lines, size_t count, const code_t* codes) except -1 nogil:
    """Bring each group's lines together, with the groups in the order of their first lines."""
    cdef code_t greatest = 0
    cdef int32_t groups = 0
    cdef int32_t* number
    cdef size_t i
    for i in range(count):
        greatest = max(greatest, codes[lines[i].slot])
    log.group_numbers.resize(max(log.group_numbers.size(), <size_t>greatest + 1))
    log.order.keys.resize(count)
    for i in range(count):
        number = &log.group_numbers[codes[lines[i].slot]]
        groups += number[0] == 0
        log.order.keys[i] = number[0] = number[0] if number[0] else groups
    for i in range(count):
        log.group_numbers[codes[lines[i].slot]] = 0
    return _permute(log, lines, count) if <size_t>groups < count else 0


cdef int _permute(ChangeLog log, Line* lines, size_t count) except -1 nogil:
    """Sort the lines by `log.order.keys`, keeping the order of equal ones."""
    cdef size_t i
    if log.spare_lines.size() < count:
        log.spare_lines.resize(count)
    cdef Line* spare = log.spare_lines.data()
    if count < <size_t>sized(PARALLEL_SORT, 100):
        sort_by_keys(&log.order)
    else:
        with nogil:
            sort_by_keys(&log.order)
    copy_n(lines, count, spare)
    for i in range(count):
        lines[i] = spare[row_at(&log.order, i)]
    return 0
