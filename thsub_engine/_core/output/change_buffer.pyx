"""One call's changes, with their rows copied out of the store, so that the slots can be used again."""

cimport cython
from cpython.list cimport PyList_New
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp.algorithm cimport fill_n
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, new_cells, word_cells
from thsub_engine._core.output.change_log cimport ChangeLog, Line, Section
from thsub_engine._core.window.clock cimport Clock
from thsub_engine._core.output.delta cimport new_delta
from thsub_engine._core.table.scalars cimport FLOAT_TAG, INT_TAG, NONE_TAG, OBJECT_TAG, as_word
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport NO_SLOT, slot_t

cdef extern from "Python.h":
    ctypedef struct PyVarObject:
        pass
    void PyObject_GC_UnTrack(void* container)
    void Py_SET_SIZE(PyVarObject* items, Py_ssize_t size)

cdef enum:
    MOST_SHARED = 1 << 16  # cells of a constant column


@cython.final
@cython.freelist(4)
cdef class ChangeBuffer:
    def __cinit__(self, Clock clock not None, tuple key not None):
        self.clock, self.key, self.cells, self.scores = clock, key, {}, word_cells(FLOAT_TAG, 0)

    cdef int take(self, ChangeLog log, vector[slot_t]& late) except -1:
        """Empty the log and the list of late rows into this. If it fails, it can be called again."""
        cdef Section section
        if not late.empty():
            if self.late_cells is None:
                self.late_cells = {}
            log.store.copy_out(self.late_cells, self.late_size, late.data(), late.size())
            self.late_size += late.size()
            late.clear()
        if log.sections.empty() and self.cells:
            return 0
        cdef Py_ssize_t count = 0 if log.sections.empty() else log.sections.back().stop
        if self.sections.capacity() < self.sections.size() + log.sections.size():
            self.sections.reserve(2 * self.sections.size() + log.sections.size())
        self.sums += _copy_lines(self, log, count)
        for section in log.sections:
            section.stop += self.size
            self.sections.push_back(section)
        self.size += count
        self.names = log.names
        log.clear()
        return 0

    cdef Table table(self):
        cdef dict cells = self.cells.copy()
        cells["_score"] = self.scores
        if self.sums:
            _move_sums(self, cells)
        cells["_query"], cells["_end"], cells["_op"] = _query_column(self), _end_column(self), _op_column(self)
        return new_table(cells, 0, self.size)

    cdef list deltas(self):
        cdef list deltas = []
        cdef Py_ssize_t start = 0, middle, stop
        cdef const uint32_t* keys = self.keys.data()
        cdef Section section
        cdef Shapes shapes = None
        cdef dict before, after
        for section in self.sections:
            first, last = self.clock.bounds(section.step, section.pushed)
            if shapes is None or section.pushed > shapes.good_until:
                shapes = Shapes(self, section.pushed)
            while start < section.stop:
                middle = start
                while middle < section.stop and keys[middle] == keys[start] & ~1U:
                    middle += 1
                stop = middle
                while stop < section.stop and keys[stop] == keys[start] | 1:
                    stop += 1
                before, after = shapes.of_line(self, start), shapes.of_line(self, stop - 1)
                deltas.append(new_delta(
                    self.names[keys[start] >> 1], first, last,
                    new_table(before, start, middle - start), new_table(after, middle, stop - middle), self.key,
                ))
                start = stop
        return deltas

    cdef Table late(self):
        if self.late_size:
            return new_table(self.late_cells, 0, self.late_size)
        return new_table(self.cells, 0, 0)


@cython.final
@cython.internal
cdef class Shapes:
    """The columns of a window's deltas. One that first came later is left out, as it is if rows come singly."""

    cdef dict plain, scored, summed
    cdef int64_t good_until

    def __cinit__(self, ChangeBuffer change_buffer, int64_t pushed):
        self.plain, self.good_until = change_buffer.cells, 1LL << 62
        for name, cells in change_buffer.cells.items():
            if (<Cells>cells).since >= pushed and name != "_seq":
                self.good_until = min(self.good_until, (<Cells>cells).since)
                self.plain = {other: kept for other, kept in self.plain.items() if other != name}

    cdef dict of_line(self, ChangeBuffer change_buffer, Py_ssize_t line):
        cdef double score = (<double*>change_buffer.scores.words)[line]
        if score != score:
            return self.plain
        if change_buffer.sums and (<Cells>change_buffer.cells["_seq"]).words[line] < 0:
            if self.summed is None:
                self.summed = {"value": change_buffer.scores}
            return self.summed
        if self.scored is None:
            self.scored = self.plain.copy()
            self.scored["_score"] = change_buffer.scores
        return self.scored


cdef Py_ssize_t _copy_lines(ChangeBuffer change_buffer, ChangeLog log, Py_ssize_t count) except -1:
    """Returns how many are sums."""
    cdef Py_ssize_t i, sums = 0, start = change_buffer.size
    cdef const Line* lines = log.lines.data()
    cdef vector[slot_t] slots
    cdef Cells column
    slots.resize(count)
    change_buffer.keys.resize(start + count)
    change_buffer.scores.resize(start + count)
    cdef uint32_t* keys = change_buffer.keys.data() + start
    cdef double* scores = <double*>change_buffer.scores.words + start
    cdef slot_t* rows = slots.data()
    for i in range(count):
        keys[i], scores[i], rows[i] = lines[i].key, lines[i].score, max(lines[i].slot, 0)
        sums += lines[i].slot == NO_SLOT
    log.store.copy_out(change_buffer.cells, start, rows, 0 if sums == count else count)
    if not sums:
        return 0
    for name, column in change_buffer.cells.items():
        if name == "_seq":
            column.own_words(start + count)
            column.size = start + count
            for i in range(count):
                if lines[i].slot == NO_SLOT:
                    column.words[start + i] = -1
        elif sums == count:
            if start == 0:
                column.reset()
            column.pad(start + count)
        else:
            for i in range(count):
                if lines[i].slot == NO_SLOT:
                    column.put(start + i, NONE_TAG, 0)
    return sums


cdef int _move_sums(ChangeBuffer change_buffer, dict cells) except -1:
    """In the one table, a sum's value goes under `value`, and it has no score."""
    cdef Py_ssize_t i
    if change_buffer.sums == change_buffer.size:
        cells["_seq"] = _constant_column(INT_TAG, -1, change_buffer.size)
        cells["_score"], cells["value"] = _constant_column(FLOAT_TAG, as_word(NAN), change_buffer.size), change_buffer.scores
        return 0
    cdef Cells scores = word_cells(FLOAT_TAG, change_buffer.size), values = new_cells()
    cdef const int64_t* seqs = (<Cells>cells["_seq"]).words
    cdef vector[slot_t] every
    fill_n(scores.words, change_buffer.size, as_word(NAN))
    cells["_score"] = scores
    if "value" in cells:
        every.resize(change_buffer.size)
        for i in range(change_buffer.size):
            every[i] = i
        values.gather(cells["value"], every.data(), change_buffer.size)
    values.pad(change_buffer.size)
    for i in range(change_buffer.size):
        if seqs[i] < 0:
            values.put(i, FLOAT_TAG, change_buffer.scores.words[i])
        else:
            scores.words[i] = change_buffer.scores.words[i]
    cells["value"] = values
    return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class NameLoan:
    """A list of names that borrows its references from the log's, which is only ever appended to.

    Counting a reference would miss the cache once for each line, and again when the table is freed.
    """

    cdef list names, column

    def __dealloc__(self):
        if self.column is not None:
            Py_SET_SIZE(<PyVarObject*>self.column, 0)


cdef Cells _query_column(ChangeBuffer change_buffer):
    cdef Cells cells = new_cells()
    cdef NameLoan loan = NameLoan.__new__(NameLoan)
    cdef const uint32_t* keys = change_buffer.keys.data()
    cdef Py_ssize_t i
    loan.names, loan.column = change_buffer.names, PyList_New(change_buffer.size)
    PyObject_GC_UnTrack(<void*>loan.column)  # the collector must not count these references
    cdef PyObject** names = PySequence_Fast_ITEMS(loan.names) if change_buffer.size else NULL
    cdef PyObject** column = PySequence_Fast_ITEMS(loan.column)
    for i in range(change_buffer.size):
        column[i] = names[keys[i] >> 1]
    cells.objects, cells.lender, cells.tag, cells.size = loan.column, loan, OBJECT_TAG, change_buffer.size
    return cells


cdef dict shared_constants = {}


cdef Cells _constant_column(uint8_t tag, int64_t word, Py_ssize_t size):
    """Tables never change, so all but the longest share their words."""
    cdef Cells cells, shared = shared_constants.get((tag, word))
    if shared is None or shared.size < size:
        shared = word_cells(tag, size if size > MOST_SHARED else min(2 * size, <Py_ssize_t>MOST_SHARED))
        fill_n(shared.words, shared.size, word)
        if size <= MOST_SHARED:
            shared_constants[tag, word] = shared
    cells = new_cells()
    cells.words, cells.lender, cells.tag, cells.size = shared.words, shared, tag, size
    return cells


cdef Cells _op_column(ChangeBuffer change_buffer):
    cdef Cells cells = word_cells(INT_TAG, change_buffer.size)
    cdef const uint32_t* keys = change_buffer.keys.data()
    cdef int64_t* words = cells.words
    cdef Py_ssize_t i
    for i in range(change_buffer.size):
        words[i] = 2 * <int64_t>(keys[i] & 1) - 1
    return cells


cdef Cells _end_column(ChangeBuffer change_buffer):
    cdef Cells ends = new_cells(), cells = new_cells()
    cdef vector[slot_t] sections
    cdef Py_ssize_t start = 0
    cdef size_t i
    if not change_buffer.clock.has_bounds(1):
        cells.pad(change_buffer.size)
        return cells
    for i in range(change_buffer.sections.size()):
        if change_buffer.clock.has_bounds(change_buffer.sections[i].step):
            change_buffer.clock.append_time(ends, change_buffer.clock.end_of(change_buffer.sections[i].step, change_buffer.sections[i].pushed))
        else:
            ends.pad(i + 1)
    if change_buffer.sections.empty():
        change_buffer.clock.append_time(ends, change_buffer.clock.offset)  # only to give the empty column its type
    if ends.tags.empty() and ends.words != NULL:
        cells = word_cells(ends.tag, change_buffer.size)
        for i in range(change_buffer.sections.size()):
            fill_n(cells.words + start, change_buffer.sections[i].stop - start, ends.words[i])
            start = change_buffer.sections[i].stop
        return cells
    for i in range(change_buffer.sections.size()):
        sections.resize(change_buffer.sections[i].stop, i)
    cells.gather(ends, sections.data(), change_buffer.size)
    return cells
