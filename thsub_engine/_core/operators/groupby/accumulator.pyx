"""`Accumulator`, which keeps one aggregate of every group, and the three that count."""

from sys import getsizeof

cimport cython
from libc.stdint cimport int32_t, int64_t

from thsub_engine._core.operators.groupby.columns cimport CellColumn
from thsub_engine._core.operators.groupby.records cimport GroupRecord, Members, group_t, is_reaching, touch
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.dictionary cimport WHOLE, Dictionary
from thsub_engine._core.table.column cimport Cells, read_cell, word_cells
from thsub_engine._core.table.scalars cimport INT_TAG, INTEGER, MISSING, Reading
from thsub_engine._core.types cimport MISSING_CODE, code_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.sizes cimport bytes_of

cdef enum:
    BLOCK = 256  # groups estimated at once


cdef class Accumulator:
    """The base of the aggregates. accumulator.pxd describes its methods."""

    cdef int resize(self) except -1:
        return 0

    cdef int clear(self) except -1:
        return 0

    cdef int update(self, Members members, int sign) except -1 nogil:
        return 0

    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1:
        raise NotImplementedError

    cdef bint is_exact(self, double estimate) noexcept:
        return -2.0**53 < estimate < 2.0**53  # a float holds every such integer

    cdef int touch_reaching(self, Members members, double sign, double floor) except -1:
        cdef double[BLOCK] estimates
        cdef const GroupRecord* records = self.records.by_group.data()
        cdef Py_ssize_t i, count, start = 0
        while start < members.count:
            count = min(members.count - start, <Py_ssize_t>BLOCK)
            self.estimate(members.groups + start, count, estimates)
            for i in range(count):
                if is_reaching(&records[members.groups[start + i]], sign * estimates[i], floor):
                    touch(self.records, members.groups[start + i])
            start += count
        return 0

    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count):
        raise NotImplementedError


cdef Cells _integer_cells(Py_ssize_t count):
    cdef Cells cells = word_cells(INT_TAG, count)
    cells.families = 1 << INTEGER
    return cells


@cython.final
cdef class RowCount(Accumulator):
    """`Count()`, which the groups' records have already."""

    def __cinit__(self):
        self.direction = 1

    cdef int touch_reaching(self, Members members, double sign, double floor) except -1:
        cdef const GroupRecord* records = self.records.by_group.data()
        cdef Py_ssize_t i
        for i in range(members.count):
            if is_reaching(&records[members.groups[i]], sign * records[members.groups[i]].rows, floor):
                touch(self.records, members.groups[i])
        return 0

    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1:
        cdef const GroupRecord* records = self.records.by_group.data()
        cdef Py_ssize_t i
        for i in range(count):
            estimates[i] = records[groups[i]].rows
        return 0

    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count):
        cdef Cells cells = _integer_cells(count)
        cdef Py_ssize_t i
        for i in range(count):
            cells.words[i] = self.records.by_group[groups[i]].rows
        return cells


cdef class Counter(Accumulator):
    """The base of the aggregates that keep a count of their own."""

    cdef Array[int32_t] counts  # by group

    def __cinit__(self):
        self.direction = 1

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.counts)

    cdef int resize(self) except -1:
        self.counts.resize(self.extent)
        return 0

    cdef int clear(self) except -1:
        self.counts.release()
        return 0

    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1:
        cdef Py_ssize_t i
        for i in range(count):
            estimates[i] = self.counts[groups[i]]
        return 0

    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count):
        cdef Cells cells = _integer_cells(count)
        cdef Py_ssize_t i
        for i in range(count):
            cells.words[i] = self.counts[groups[i]]
        return cells


@cython.final
cdef class ValueCount(Counter):
    """`Count(column)`."""

    cdef CellColumn column

    def __init__(self, CellColumn column not None):
        self.column = column

    cdef int update(self, Members members, int sign) except -1 nogil:
        cdef Reading reading
        cdef Py_ssize_t i
        with gil:
            for i in range(members.count):
                read_cell(self.column.cells, members.slots[i], &reading)
                self.counts[members.groups[i]] += sign * (reading.family != MISSING)
        return 0


@cython.final
cdef class DistinctCount(Counter):
    """`CountDistinct(column)`."""

    cdef CodeColumn column
    cdef Dictionary pairs  # of a group and a value's code; each row holds a reference

    def __init__(self, CodeColumn column not None):
        self.column, self.pairs = column, Dictionary()

    def __sizeof__(self):
        return Counter.__sizeof__(self) + getsizeof(self.pairs)

    cdef int clear(self) except -1:
        self.pairs = Dictionary()
        return Counter.clear(self)

    cdef int update(self, Members members, int sign) except -1 nogil:
        cdef Py_ssize_t i
        cdef code_t code, pair
        with gil:
            for i in range(members.count):
                code = self.column.view.codes[members.slots[i]]
                if code != MISSING_CODE:
                    pair = self.pairs.code_of(WHOLE, <int64_t>members.groups[i] << 32 | code, None, sign > 0)
                    self.counts[members.groups[i]] += sign * (self.pairs.entries[pair].references == 1)
                    if sign < 0:
                        self.pairs.release(pair)
        return 0
