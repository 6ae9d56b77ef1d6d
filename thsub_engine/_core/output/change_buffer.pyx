"""`ChangeBuffer`: one call's changes, with their rows copied out of the store so that the slots can be reused."""

cimport cython
from cpython.list cimport PyList_New
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport NAN, isnan
from libc.stdint cimport int64_t, uint32_t
from libcpp.algorithm cimport copy_n, fill_n
from libcpp.vector cimport vector

from thsub_engine._core.output.change_log cimport ChangeLog, Line, LoggedStep
from thsub_engine._core.output.delta cimport Delta, new_delta
from thsub_engine._core.store.columns cimport ColumnSet
from thsub_engine._core.store.copied_rows cimport CopiedRows
from thsub_engine._core.table.column cimport Cells, empty_like, new_cells, tag_at, text_cells, word_cells
from thsub_engine._core.table.scalars cimport FLOAT_TAG, INT_TAG, as_real, as_word
from thsub_engine._core.table.sparse cimport rows_between
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.memory cimport add_references, set_collected
from thsub_engine._core.util.platform cimport FAR_AHEAD, prefetch
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.clock cimport Clock
from thsub_engine._core.window.span cimport Span

cdef enum:
    BLOCK_LINES = 64  # small deltas share copies of this many lines, so one that is kept holds no more than that


@cython.final
@cython.freelist(4)
cdef class ChangeBuffer:
    def __cinit__(self, Clock clock not None, tuple key not None):
        self.clock, self.key = clock, key

    cdef ChangeBuffer empty_copy(self):
        """Copy a buffer that has no lines. The two share their columns, until one takes some."""
        cdef ChangeBuffer copy = ChangeBuffer.__new__(ChangeBuffer, self.clock, self.key)
        copy.rows, copy.scores = self.rows, self.scores
        copy.last_schema, copy.has_sums = self.last_schema, self.has_sums
        return copy

    cdef int take(self, ChangeLog log, vector[slot_t]& late, vector[slot_t]& retired) except -1:
        """Move the log and the late rows into this buffer. If it fails, it can be called again."""
        cdef LoggedStep step
        cdef Py_ssize_t count = 0 if log.steps.empty() else log.steps.back().stop
        if self.size == 0:
            self.rows, self.scores = CopiedRows.__new__(CopiedRows), word_cells(FLOAT_TAG, count)
        if not late.empty():
            if self.late_rows is None:
                self.late_rows = CopiedRows.__new__(CopiedRows)
            self.late_rows.write(self.late_size, log.store.columns, log.store.seqs.data(), late.data(), late.size())
            self.late_size += late.size()
            late.clear()
        if log.store.columns.varies:
            _replay_schemas(self, log, retired)
        self.last_schema = log.store.schema()
        if self.steps.capacity() < self.steps.size() + log.steps.size():
            self.steps.reserve(2 * self.steps.size() + log.steps.size())
        _copy_lines(self, log, count)
        for step in log.steps:
            step.stop += self.size
            self.steps.push_back(step)
        self.size += count
        self.names, self.orders, self.has_sums, log.orders_are_shared = log.names, log.orders, log.has_sums, True
        self.spans = log.spans
        log.clear()
        return 0

    cdef Table table(self):
        """Return all lines as one table."""
        cdef dict cells = self.rows.columns(_all_schemas(self), False).copy()
        cells["_score"] = self.scores
        if self.has_sums:
            _move_sums(self, cells)
        cells["_query"], cells["_end"], cells["_op"] = _query_column(self), _end_column(self), _op_column(self)
        return new_table(cells, 0, self.size)

    cdef list deltas(self):
        """Return a delta for each step and query. Its lines are those removed and then those added."""
        cdef list deltas = []
        cdef Py_ssize_t i, start = 0, middle, stop
        cdef const uint32_t* keys = self.keys.data()
        cdef TableCutter cutter = None
        cdef Delta delta
        cdef LoggedStep step
        for i in range(<Py_ssize_t>self.steps.size()):
            step = self.steps[i]
            first, last = self.clock.bounds(step.step, step.pushed)
            schema = self.schemas[i] if self.schemas is not None and i < len(self.schemas) else None
            if cutter is None or schema is not cutter.schema:
                cutter = _new_cutter(self, schema)
            while start < step.stop:
                middle = start
                while middle < step.stop and keys[middle] == keys[start] & ~1U:
                    middle += 1
                stop = middle
                while stop < step.stop and keys[stop] == keys[start] | 1:
                    stop += 1
                removed, added = cutter.cut(start, middle, start), cutter.cut(middle, stop, stop - 1)
                delta = new_delta(self.names[keys[start] >> 1], first, last, removed, added, self.key)
                delta.causes = (<char*>self.reasons.data())[start:middle] if start < middle else b""
                delta.order = self.orders[keys[start] >> 1]
                if (span := self.spans[keys[start] >> 1]) is not None:
                    delta.start = (<Span>span).start_at(step.step)
                if delta.order is not None and not self.tie_breaks.empty():
                    delta.tie_breaks = (<char*>&self.tie_breaks[start])[:(stop - start) * sizeof(int64_t)]
                deltas.append(delta)
                start = stop
        return deltas

    cdef Table late(self):
        if self.late_size:
            return new_table(self.late_rows.columns(self.last_schema, False), 0, self.late_size)
        return new_table(_copy_between(self.rows.columns(self.last_schema, False), 0, 0), 0, 0)


cdef int _copy_lines(ChangeBuffer buffer, ChangeLog log, Py_ssize_t count) except -1:
    cdef Py_ssize_t i, start = buffer.size
    cdef const Line* lines = log.lines.data()
    cdef vector[slot_t] slots
    slots.resize(count)
    buffer.keys.resize(start + count)
    buffer.scores.resize(start + count)
    cdef uint32_t* keys = buffer.keys.data() + start
    cdef double* scores = <double*>buffer.scores.words + start
    cdef slot_t* rows = slots.data()
    for i in range(count):
        keys[i], scores[i], rows[i] = lines[i].key, lines[i].score, lines[i].slot
    buffer.reasons.resize(start + count)
    copy_n(log.reasons.data(), count, buffer.reasons.data() + start)
    if log.store.facts.keyed:
        buffer.tie_breaks.resize(start + count)
        for i in range(count):
            buffer.tie_breaks[start + i] = log.store.facts.tie_break[max(rows[i], 0)]
    return buffer.rows.write(start, log.store.columns, log.store.seqs.data(), rows, count)


cdef int _replay_schemas(ChangeBuffer buffer, ChangeLog log, vector[slot_t]& retired) except -1:
    """Note the columns that were held at each logged step, so that they do not depend on how the rows were batched."""
    cdef ColumnSet columns = log.store.columns
    cdef Py_ssize_t i, stop, counted = 0, earlier = buffer.steps.size()
    buffer.schemas = buffer.schemas or []
    buffer.schemas += [None] * (earlier - len(buffer.schemas))
    for i in range(len(buffer.schemas) - earlier, <Py_ssize_t>log.steps.size()):
        columns.count_written(log.store.seqs.data(), log.steps[i].pushed)
        stop = max(counted, log.steps[i].retired)
        columns.count(retired.data() + counted, stop - counted, False)
        counted = stop
        buffer.schemas.append(columns.held_schema(False))
    return 0


cdef dict _all_schemas(ChangeBuffer buffer):
    cdef dict merged = {}, previous = None
    if buffer.schemas is None:
        return buffer.last_schema
    for schema in buffer.schemas:
        if schema is not previous:
            merged.update(schema or {})
            previous = schema
    return merged | (buffer.last_schema or {})


cdef dict _copy_between(dict columns, Py_ssize_t start, Py_ssize_t stop):
    return {name: rows_between(column, start, stop) for name, column in columns.items()}


@cython.final
@cython.internal
@cython.freelist(4)
cdef class LineBlock:
    """Consecutive lines, whose columns are shared by the tables that are cut from them."""

    cdef Py_ssize_t start, stop
    cdef Cells scores
    cdef dict plain, scored, summed  # the columns of each kind of query; None until needed


@cython.final
@cython.internal
@cython.freelist(4)
cdef class TableCutter:
    """Cuts the tables of deltas from a buffer, such that none keeps many more rows alive than its own."""

    cdef ChangeBuffer buffer
    cdef dict schema
    cdef const int64_t* seqs
    cdef LineBlock whole, current, empty

    cdef Table cut(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t typical):
        """Return these lines, with the columns that suit the query of line `typical`."""
        cdef LineBlock block = self.block_for(start, stop)
        cdef dict columns
        if self.seqs[typical] < 0:
            columns = block.summed = block.summed or {"value": block.scores}
        else:
            columns = block.plain = block.plain or _copy_between(self.whole.plain, block.start, block.stop)
            if not isnan(as_real(self.buffer.scores.words[typical])):
                if block.scored is None:
                    block.scored = columns.copy()
                    block.scored["_score"] = block.scores
                columns = block.scored
        return new_table(columns, start - block.start if start < stop else 0, stop - start)

    cdef LineBlock block_for(self, Py_ssize_t start, Py_ssize_t stop):
        cdef Py_ssize_t least = sized(BLOCK_LINES, 2), most = max(least, 2 * (stop - start))
        if self.buffer.size <= most:
            return self.whole
        if start == stop:
            self.empty = self.empty or self.new_block(0, 0)
            return self.empty
        if self.current is None or stop > self.current.stop:
            self.current = self.new_block(start, min(max(stop, start + least), self.buffer.size))
        return self.current

    cdef LineBlock new_block(self, Py_ssize_t start, Py_ssize_t stop):
        cdef LineBlock block = LineBlock.__new__(LineBlock)
        block.start, block.stop, block.scores = start, stop, rows_between(self.buffer.scores, start, stop)
        return block


cdef TableCutter _new_cutter(ChangeBuffer buffer, dict schema):
    cdef TableCutter cutter = TableCutter.__new__(TableCutter)
    cutter.buffer, cutter.schema, cutter.whole = buffer, schema, LineBlock.__new__(LineBlock)
    cutter.whole.stop, cutter.whole.scores = buffer.size, buffer.scores
    cutter.whole.plain = buffer.rows.columns(schema, True)
    cutter.seqs = (<Cells>buffer.rows.cells["_seq"]).words
    return cutter


cdef int _move_sums(ChangeBuffer buffer, dict cells) except -1:
    """Move each sum's value from `_score` to the column `value`, which the stream may have too."""
    cdef Py_ssize_t i, sums = 0, size = buffer.size
    cdef const int64_t* seqs = (<Cells>cells["_seq"]).words
    cdef Cells scores = word_cells(FLOAT_TAG, size), values = buffer.scores
    for i in range(size):
        scores.words[i] = as_word(NAN) if seqs[i] < 0 else buffer.scores.words[i]
        sums += seqs[i] < 0
    if sums < size or "value" in cells:
        values = rows_between(new_table(cells, 0, size).column("value"), 0, size) if "value" in cells else new_cells()
        values.pad(size)
        values.widen_type(buffer.scores)
        for i in range(size):
            if seqs[i] < 0:
                values.put(i, FLOAT_TAG, buffer.scores.words[i])
    cells["_score"], cells["value"] = scores, values
    return 0


cdef Cells _query_column(ChangeBuffer buffer):
    cdef const uint32_t* keys = buffer.keys.data()
    cdef PyObject** names = PySequence_Fast_ITEMS(buffer.names)
    cdef Py_ssize_t i, runs = 0
    cdef PyObject* previous = NULL
    cdef Buffer[Py_ssize_t] starts  # of the runs of one name
    starts.resize(buffer.size + 1)
    cdef list column = PyList_New(buffer.size)
    cdef PyObject** items = PySequence_Fast_ITEMS(column)
    for i in range(buffer.size):
        items[i], starts[runs] = names[keys[i] >> 1], i
        runs += items[i] != previous
        previous = items[i]
    starts[runs] = buffer.size
    for i in range(runs):  # counting a run's references at once gains 6% on one match
        if i + FAR_AHEAD < runs:
            prefetch(items[starts[i + FAR_AHEAD]])
        add_references(items[starts[i]], starts[i + 1] - starts[i])
    set_collected(column, False)
    return text_cells(column)


cdef Cells _op_column(ChangeBuffer buffer):
    cdef Cells cells = word_cells(INT_TAG, buffer.size)
    cdef const uint32_t* keys = buffer.keys.data()
    cdef int64_t* words = cells.words
    cdef Py_ssize_t i
    for i in range(buffer.size):
        words[i] = 2 * <int64_t>(keys[i] & 1) - 1
    return cells


cdef Cells _end_column(ChangeBuffer buffer):
    cdef Clock clock = buffer.clock
    cdef Cells ends = new_cells()
    cdef size_t i
    if not clock.has_bounds(1):
        ends.pad(buffer.size)
        return ends
    for i in range(buffer.steps.size()):
        if clock.has_bounds(buffer.steps[i].step):
            clock.append_time(ends, clock.end_of(buffer.steps[i].step, buffer.steps[i].pushed))
        else:
            ends.pad(i + 1)
    if ends.size == 1 and ends.words != NULL:
        ends.resize(buffer.size)
        fill_n(ends.words, buffer.size, <int64_t>ends.words[0])
        return ends
    if ends.words == NULL:
        clock.append_time(ends, clock.offset)  # only to give the column its type
    return _repeated(ends, buffer.steps)


cdef Cells _repeated(Cells by_step, vector[LoggedStep]& steps):
    """Repeat each step's cell for each of its lines."""
    cdef Cells cells = empty_like(by_step)
    cdef Py_ssize_t i, start = 0, count
    cells.resize(0 if steps.empty() else steps.back().stop)
    cells.accept(by_step)
    for i in range(<Py_ssize_t>steps.size()):
        count = steps[i].stop - start
        if cells.words != NULL:
            fill_n(cells.words + start, count, by_step.words[i])
        if not cells.tags.empty():
            fill_n(cells.tags.begin() + start, count, tag_at(by_step, i))
        if cells.objects is not None:
            cells.objects[start:start + count] = [by_step.objects[i]] * count
        start += count
    return cells
